# %% [markdown]
# # From slots to categories
#
# Slots divide one image. Do they also sort a whole collection into categories?
#
# **Not at our scale.** On VOC the score is far below the paper's, and the slots do no better than
# k-means. On COCO-Stuff they are level with it in 27 classes, and far behind in three.

# %% tags=["parameters", "remove-cell"]
scores = ["mIoU", "Pixel accuracy"]
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
from cwlib.book import check_parameters, display, results

check_parameters(In)
results.include(records)
start = ["Features and slots", "Each patch's likeliest slot"]
chains = {
    "Foreground extraction": [*start, "Two slots: keep one"],
    "Object discovery": [*start, "Every slot is an object"],
    "Semantic segmentation": [
        *start,
        "Pool each slot's features",
        "k-means over all images",
        "Match clusters to classes",
    ],
}

rows = results.scores("semantic", "semantic")
own = results.own("semantic-voc", "semantic-stuff27", "semantic-stuff3", task="semantic")
own = own.groupby(["dataset", "Method"])["mIoU"].mean().unstack()
lead = own.drop(columns="k-means").iloc[:, 0] - own["k-means"]
assert lead["VOC"] < 1 and abs(lead["COCO-Stuff-27"]) < 2 and lead["COCO-Stuff-3"] < -10

# %% [markdown]
# ## Three tasks

# %% tags=["remove-input"]
display.flow(chains, "Three uses of one model, after the paper's Figure A7.")

# %% [markdown]
# ## Scores
#
# The authors released no code for this task, so [the semantic experiment](../experiments/semantic.ipynb) follows their appendix
# A3.2. Labels are used only to match clusters to classes, and *mIoU* is then the classes' mean overlap. The *k-means* rows put each image's own
# cluster centres in place of the slots.
#
# The book's COCO-Stuff ([Caesar et al., 2016](https://arxiv.org/abs/1612.03716)) runs use 100 images, whose maps are painted from COCO's JSON files. They label crowds, which
# the official maps can leave out, and the images are not the curated list. With three classes that matters most: all slots are
# clustered, also those on things that are neither sky, plant nor ground.

# %% tags=["remove-input", "nbval-check-output"]
display.measured(rows, ["Method"], scores)
display.table(
    results.reported_by_dataset("Table 2", "mIoU"),
    "**Reported** mIoU in the paper's Table 2, on the full sets.",
)

# %% [markdown]
# ## What we learned
#
# The clusters go to whatever is common in the collection. On VOC that is likely to be kinds of background, which the
# benchmark counts as one class.
# [Beyond the paper](beyond.ipynb) sets the background aside first, and does far better on VOC.
