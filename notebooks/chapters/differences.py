# %% [markdown]
# # Papers, code and protocols
#
# Where does each paper differ from its released code, and how much of a score is the way it was taken?

# %% tags=["parameters", "remove-cell"]
shown = "birds voc coco cocostuff27 movi-c movi-e clevrtex"  # the datasets in the table of presets

# %% tags=["remove-cell"]
import pandas as pd

from cwlib import preset
from cwlib.book import check_parameters, display, results

check_parameters(In)

# %% tags=["remove-cell", "nbval-check-output"]
rows = [
    {
        "Dataset": results.DATASETS[name],
        "Pixels": (paper := preset("paper", name)).size,
        "Slots, released": paper.slots,
        "Slots, as written": preset("as-written", name).slots,
        "Slots, pixel baselines": preset("slate", name).slots,
        "\N{GREEK SMALL LETTER ALPHA}": paper.alpha,
        "\N{GREEK SMALL LETTER BETA}": paper.beta,
    }
    for name in shown.split()
]
display.table("presets", pd.DataFrame(rows))

blocks = {}
for record in results.load("protocol", "protocol"):
    test = f"{results.DATASETS[record['test']['dataset']]} ({record['test']['images']:,})"
    blocks[test] = pd.DataFrame(record["scores"]).sort_index()
steps = pd.concat(blocks, names=["Images", "With"]).reset_index()
display.table("steps", steps.assign(With=steps["With"].str[2:]))
found = results.at_book_scale(results.saliency("peekaboo")).query("Name == 'FOUND'")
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
# :::{table} The presets, after the paper's Figure A1. Dogs, Cars and Flowers are as Birds. No source gives COCO-Stuff's weights or anything for ClevrTex, so they follow COCO and MOVi.
# ```{glue:md} presets
# :format: myst
# ```
# :::
#
# ## PEEKABOO
#
# The released code is hasibzunair/peekaboo at `b0b3ae9`. We have only the paper's supplement.
#
# | | The supplement | The code, and the `peekaboo` preset |
# |---|---|---|
# | Head | 770 parameters | 385 |
# | Optimiser | Adam | AdamW |
# | Consistency term | part of the loss | has no gradient |
# | After the solver | not described | the largest region is called background, so a very large object is left unrefined |
# | Maximum F-measure | not defined | $\beta^2 = 0.09$, with the best threshold for each image |
#
# cwlib departs from that code in three small ways. It generates its holes unless given files, and for
# fresh views it turns and shifts 128 such patterns. It skips
# a random enlargement that the squashing would undo. And it cuts grey truth masks at one half, where
# the code counts only pure white.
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
