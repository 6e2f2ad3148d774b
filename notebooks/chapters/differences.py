# %% [markdown]
# # Papers, code and protocols
#
# Where does each paper differ from its released code, and how much of a score is the way it was taken?

# %% tags=["parameters", "remove-cell"]
shown = "birds voc coco cocostuff27 movi-c movi-e clevrtex"  # the datasets in the table of presets
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd

from cwlib import preset
from cwlib.book import check_parameters, display, results

check_parameters(In)
results.include(records)

rows = [
    {
        "Dataset": results.DATASETS[name],
        "Slots": f"{(paper := preset('paper', name)).slots}, {preset('as-written', name).slots}, {preset('slate', name).slots}",
        "\N{GREEK SMALL LETTER ALPHA}, \N{GREEK SMALL LETTER BETA}": f"{paper.alpha:g}, {paper.beta:g}",
        "Pixels": f"{paper.train_size}, {paper.size}",
        "View": paper.crop + ", flipped" * paper.flip,
    }
    for name in shown.split()
]
presets = pd.DataFrame(rows)

rows = results.own("protocol", task="protocol").set_index(["Images", "Method"])
steps = rows.filter(regex="^[0-9] ").stack().unstack("Method").rename_axis(["Images", "With"])
steps = steps.reset_index().sort_values("Images", ascending=False, kind="stable")
on = {
    "COCO" if "COCO" in name else "VOC": part.set_index("With").drop(columns="Images")
    for name, part in steps.groupby("Images")
}
assert on["COCO"].iloc[-1].idxmax() == "One segment" == on["VOC"].iloc[-1].idxmin()
found = results.own_saliency("peekaboo-variants").query("Name == 'FOUND'")
usual = found["maxF"].mean()
theirs = found["maxF (authors)"].mean()

# %% [markdown]
# ## Cyclic Walks
#
# The released code is [on GitHub](https://github.com/ZhangLab-DeepNeuroCogLab/Parts-Whole-Object-Centric-Learning), and we read it at `c5e13b3`.
# Where the text is silent, `as-written` keeps the released value.
#
# | | `paper` (as released) | `as-written` |
# |---|---|---|
# | Features<br>`final_norm` | before the final LayerNorm | the same |
# | Before the walks<br>`project` | nothing | a linear layer on features, and one on slots |
# | Target<br>`target_temperature` | softmax of $F / \tau$ | softmax of $F$ |
# | Cross-entropy<br>`average` | mean over all entries, with $10^{-4}$ in the logarithm | the same |
# | Position codes in the target<br>`position_target` | on MOVi | never |
# | Slots on MOVi-C and MOVi-E<br>`slots` | 10 and 11 | 11 and 24 |
# | Optimiser<br>`weight_decay` | Adam | AdamW, with PyTorch's decay of 0.01 |
# | Clipped at 1<br>`clip` | the largest entry | the norm |
#
# The text keeps pairs with $F > \gamma$ and the code those with $F \ge \gamma$, which differ only on
# exact ties, so there is no setting for it. The released code keeps the best checkpoint on the split
# that is then reported; cwlib scores the last step.
#
# As released, weights start Xavier-uniform, with Kaiming's before the ReLU on the slots, zero biases and an
# orthogonal recurrence. Birds, Dogs, Cars and Flowers have colours from -1 to 1, in place of DINO's own scaling.
# cwlib still departs from that code in these ways:
#
# | | The code | cwlib |
# |---|---|---|
# | Order of the training images on VOC, COCO and MOVi | fixed | shuffled in each epoch |
# | First step of the warm-up | a rate of 0 | a rate of one step's share |
# | Mixed precision | float16 | bfloat16, or float32 |
# | Initial slots in tests | drawn afresh | one fixed draw |
# | Test images | enlarged bilinearly | bicubically |
# | MOVi's masks | scored at 128 pixels, resized bilinearly | at 320, without mixing labels |
# | COCO-Stuff's and ClevrTex's recipes | none | those of COCO and MOVi |
#
# ## The presets

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    presets,
    "The presets, after the paper's Figure A1. *Slots* are as released, as written, and for the pixel baselines. *Pixels* are in training and in tests. Dogs, Cars and Flowers are as Birds.",
)

# %% [markdown]
# ## The baselines
#
# Cyclic Walks released no baselines. Ours take its slots, views and optimiser, and their own inputs keep one size in
# training and tests. SLATE and BO-QSA follow [YuLiu-LY/BO-QSA](https://github.com/YuLiu-LY/BO-QSA) at `b653df0` in their rates, dropout and annealing,
# and BO-QSA in its query noise, DropPath and $\epsilon = 1$. These differ:
#
# | | Their code | cwlib |
# |---|---|---|
# | Warm-up | 10,000 steps, and none for the VAE | 5,000 for all |
# | Dropout in self-attention | for each pair of tokens | for each key |
# | BO-QSA's encoder | at full size | at a quarter of the side |
# | BO-QSA's widths | 256, with 1,024 tokens | 192, with 4,096 |
# | Encoders and decoders start from | Xavier and Kaiming weights | PyTorch's defaults |
# | DINOSAUR's decoder, in OCLF at `0a97292` | 8 heads, no final norm, slots 256 wide | 4 heads, a final norm that starts at the features' scale, slots as wide as the features |
# | Its MLP's first positions, in OCLF at `a3ce3fa` | noise of size 0.02 | plane waves, with which a short run gets past stripes |
#
# ## PEEKABOO
#
# The released code is [hasibzunair/peekaboo](https://github.com/hasibzunair/peekaboo) at `b0b3ae9`. We have only the paper's supplement.
#
# | | The supplement | The code, and the `peekaboo` preset |
# |---|---|---|
# | Head | 770 parameters | 385 |
# | Optimiser | Adam | AdamW |
# | Backbone | DINO ViT-S/8 | its 300-epoch checkpoint, which timm does not have |
# | Consistency term | part of the loss | has no gradient |
# | After the solver | not described | the largest region is called background, so a very large object is left unrefined |
# | Maximum F-measure | not defined | $\beta^2 = 0.09$, with the best threshold for each image |
#
# FOUND's code, [valeoai/FOUND](https://github.com/valeoai/FOUND) at `1ad22ba`, shares the views, $\zeta$ and the schedule. cwlib departs from both in
# these ways:
#
# | | The code | cwlib |
# |---|---|---|
# | Holes | 951 mask files | generated unless given files; fresh views turn and shift 128 patterns |
# | Steps | 501, with a short batch at the end of each epoch | 500 full batches |
# | Blur | OpenCV's Gaussian | Pillow's approximation |
# | Grey truth masks | only pure white counts | cut at one half; *IoU (authors)* counts as the code does |
# | CorLoc's box | round whole patches | round the enlarged mask |
# | Test images | at any size | patches grow beyond 8 pixels where there would be over 6,400 |
#
# ## What a protocol does to a score
#
# [The protocol experiment](../experiments/protocol.ipynb) keeps the methods fixed, and goes from the standard protocol to the
# authors' [one change at a time](../protocols.md).

# %% tags=["remove-input", "nbval-check-output"]
for images, part in steps.groupby("Images", sort=False):
    caption = f"**Measured** FG-ARI on {images}, with the model of [Object discovery](discovery.ipynb) (DINO ViT-S/16, four slots, one seed). Each row keeps the changes above it."
    display.table(part.drop(columns="Images").assign(With=part["With"].str[2:]), caption)

# %% [markdown]
# On VOC, scoring the unlabelled rim as a segment lifts Cyclic Walks and sinks the single segment. On COCO,
# dropping each image's first object leaves many images with one object or none, and an image with none
# counts as perfect. A single segment then outscores both methods.

# %% tags=["remove-input", "nbval-check-output"]
display.say(
    f"The definition of the F-measure matters too. The same FOUND masks on ECSSD have a maximum of {usual:.1f} by the usual one and {theirs:.1f} by the authors'."
)

# %% [markdown]
# ## What we learned
#
# A protocol can move a score further than the gaps between the methods in these papers. Compare two
# numbers only when they name the same one.
