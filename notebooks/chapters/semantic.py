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
start = ["Features\nand slots", "Each patch's\nlikeliest slot"]
chains = {
    "Foreground extraction": [*start, "Two slots:\nkeep one"],
    "Object discovery": [*start, "Every slot\nis an object"],
    "Semantic segmentation": [
        *start,
        "Pool each\nslot's features",
        "k-means over\nall images",
        "Match clusters\nto classes",
    ],
}
display.figure("uses", display.flow(chains))

# %% tags=["remove-cell", "nbval-check-output"]
rows = results.scores("semantic", "semantic")
display.measured("scores", rows, ["Method"], scores)
display.table("reported", results.reported_by_dataset("Table 2", "mIoU"))

# %% [markdown]
# (figure-a7)=
# ## Three tasks
#
# ```{glue:figure} uses
# :alt: Three tasks that start from the same assignment of patches to slots.
#
# Three uses of one model, after the paper's Figure A7.
# ```
#
# (table-2)=
# ## Scores
#
# The authors released no code for this task, so {doc}`../experiments/semantic` follows their appendix
# A3.2. Labels are used only to match clusters to classes. The *k-means* rows put each image's own
# cluster centres in place of the slots.
#
# The book's COCO-Stuff {cite:p}`caesar2016` runs use 100 images, whose maps are painted from COCO's JSON files. They label crowds, which
# the official maps can leave out, and the images are not the curated list.
#
# ```{glue:md} scores
# :format: myst
# ```
#
# :::{table} **Reported** mIoU in the paper's Table 2, on the full sets.
# ```{glue:md} reported
# :format: myst
# ```
# :::
#
# ## What we learned
#
# The clusters go to whatever is common in the collection. On VOC that is likely to be kinds of background, which the
# benchmark counts as one class.
# {doc}`beyond` sets the background aside first, and does far better on VOC.
