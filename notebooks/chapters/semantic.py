# %% [markdown]
# # From slots to categories
#
# Slots divide one image. Do they also sort a whole collection into categories?
#
# **Not at our scale.** The scores are below the paper's, and the slots are level with k-means.
# Most is lost in clustering the collection, and not in the masks.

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
ours, ceiling = own["Cyclic Walks"], own["Cyclic Walks, true classes"]
claimed = results.reported_by_dataset("Table 2", "mIoU")
paper = claimed.set_index("Method").loc["Cyclic Walks", own.index]
assert (ours - own["k-means"]).abs().max() < 2 and (ceiling - ours > 100 - ceiling).all()
assert (ours < paper).all()

# %% [markdown]
# ## Three tasks

# %% tags=["remove-input"]
display.flow(chains, "Three uses of one model, after the paper's Figure A7.")

# %% [markdown]
# ## Scores
#
# The authors released no code for this task, so [the semantic experiment](../experiments/semantic.ipynb) follows their appendix
# A3.2. Labels are used only to match clusters to classes, and *mIoU* is then the classes' mean overlap. The *k-means* rows put each image's own
# cluster centres in place of the slots. The rows with *true classes* read the labels in place of clustering, and give
# each mask its commonest class. They show how good the masks are, and are no result of the method.
#
# The book's COCO-Stuff ([Caesar et al., 2016](https://arxiv.org/abs/1612.03716)) runs use 100 images, whose maps are painted from COCO's JSON files. They label crowds, which
# the official maps can leave out, and the images are not the curated list. With three classes that matters most: all slots are
# clustered, and most lie on what is neither sky, plant nor ground. That score is unstable. If two
# clusters go to those, the three classes share the last one, and the score about halves.

# %% tags=["remove-input", "nbval-check-output"]
display.measured(rows, ["Method"], scores)
display.table(claimed, "**Reported** mIoU in the paper's Table 2, on the full sets.")

# %% [markdown]
# ## What we learned
#
# The masks would allow far more. But the clusters go to whatever is common in the collection.
# On VOC that is likely to be kinds of background, which the benchmark counts as one class.
# [Beyond the paper](beyond.ipynb) sets the background aside first, and does far better on VOC.
