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

# %% tags=["remove-cell", "nbval-check-output"]
rows = [
    {
        "Dataset": results.DATASETS[name],
        "Pixels, training": (paper := preset("paper", name)).train_size,
        "Pixels, test": paper.size,
        "View": paper.crop + ", flipped" * paper.flip,
        "Slots, released": paper.slots,
        "Slots, as written": preset("as-written", name).slots,
        "Slots, pixel baselines": preset("slate", name).slots,
        "\N{GREEK SMALL LETTER ALPHA}": paper.alpha,
        "\N{GREEK SMALL LETTER BETA}": paper.beta,
    }
    for name in shown.split()
]
display.table("presets", pd.DataFrame(rows))

rows = results.own("protocol", task="protocol").set_index(["Images", "Method"])
steps = rows.filter(regex="^[0-9] ").stack().unstack("Method").rename_axis(["Images", "With"])
steps = steps.reset_index().sort_values("Images", ascending=False, kind="stable")
display.table("steps", steps.assign(With=steps["With"].str[2:]))
found = results.saliency(results.own("peekaboo-variants", task="saliency")).query("Name == 'FOUND'")
display.numbers(usual=found["maxF"].mean(), theirs=found["maxF (authors)"].mean())

# %% [markdown]
# ## Cyclic Walks
#
# The released code is ZhangLab-DeepNeuroCogLab/Parts-Whole-Object-Centric-Learning at `c5e13b3`.
# Where the text is silent, `as-written` keeps the released value.
#
# | | `paper` (as released) | `as-written` | Setting |
# |---|---|---|---|
# | Features | before the final LayerNorm | the same | `final_norm` |
# | Before the walks | nothing | a linear layer on features, and one on slots | `project` |
# | Target | softmax of $F / \tau$ | softmax of $F$ | `target_temperature` |
# | Cross-entropy | mean over all entries, with $10^{-4}$ in the logarithm | the same | `average` |
# | Position codes in the target | on MOVi | never | `position_target` |
# | Slots on MOVi-C and MOVi-E | 10 and 11 | 11 and 24 | `slots` |
# | Optimiser | Adam | AdamW, with PyTorch's decay of 0.01 | `weight_decay` |
# | Clipped at 1 | the largest entry | the norm | `clip` |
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
# (figure-a1)=
# ## The presets
#
# :::{table} The presets, after the paper's Figure A1. Dogs, Cars and Flowers are as Birds.
# ```{glue:md} presets
# :format: myst
# ```
# :::
#
# ## The baselines
#
# Cyclic Walks released no baselines. Ours take its slots, views and optimiser, and their own inputs keep one size in
# training and tests. SLATE and BO-QSA follow YuLiu-LY/BO-QSA at `b653df0` in their rates, dropout and annealing,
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
#
# ## PEEKABOO
#
# The released code is hasibzunair/peekaboo at `b0b3ae9`. We have only the paper's supplement.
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
# FOUND's code, valeoai/FOUND at `1ad22ba`, shares the views, $\zeta$ and the schedule. cwlib departs from both in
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
# {doc}`../experiments/protocol` keeps the methods fixed, and goes from the standard protocol to the
# authors' {doc}`one change at a time <../protocols>`.
#
# :::{table} **Measured** FG-ARI on the `val` images, with the model of {doc}`discovery` (DINO ViT-S/16, four slots, one seed). Each row keeps the changes above it.
# ```{glue:md} steps
# :format: myst
# ```
# :::
#
# On VOC, scoring the unlabelled rim as a segment lifts Cyclic Walks and sinks the single segment. On COCO,
# dropping each image's first object leaves many images with one object or none, and an image with none
# counts as perfect. A single segment then outscores both methods.
#
# The definition of the F-measure matters too. The same FOUND masks on ECSSD have a maximum of
# {glue:text}`usual` by the usual one and {glue:text}`theirs` by the authors'.
#
# ## What we learned
#
# A protocol can move a score further than the gaps between the methods in these papers. Compare two
# numbers only when they name the same one.
