# %% [markdown]
# # Object discovery
#
# Does the paper's recipe find the objects in real photographs as well as the paper reports?
#
# **Not quite, in our run.** On the paper's own score, FG-ARI, it peaks early, above k-means on the same features but
# below the reported figure. It then wanders, and ends about level with k-means. That is one seed, and
# [seeds differ widely](ablations.ipynb).

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # voc, coco or scenes draws the gallery from that dataset
data = None  # the data root
model_file = None  # a model that the experiment wrote; None is the one measured here
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd
import torch
from PIL import Image

from cwlib import Segmenter
from cwlib.baselines import kmeans_masks
from cwlib.book import ROOT, check_parameters, display, results
from cwlib.book.photos import examples
from cwlib.images import View
from cwlib.inference.results import overlay
from cwlib.masks import to_labels

check_parameters(In)
results.include(records)

# %% tags=["remove-cell"]
stages = results.named(results.scores("discovery"))
stages = stages.sort_values(
    "Method", key=lambda names: names.str[0].map("CkO".index), kind="stable"
)

watched = stages[stages["Budget"].notna() & (stages["Protocol"] == "authors")]
watched = watched[watched.groupby("series")["steps"].transform("nunique") > 1]
ends = {"Last": "steps", "Best, chosen on the test split": "FG-ARI"}
each_seed = watched.groupby(["series", "Images", "seed"])
kept = [watched.loc[each_seed[by].idxmax()].assign(Checkpoint=name) for name, by in ends.items()]
kept = pd.concat(kept).assign(run=lambda rows: rows["series"])
kept["Budget"] = kept.groupby("series")["Budget"].transform("first")

reported = results.reported_by_score("Discovery").query(
    "Dataset == 'VOC' and Protocol == 'authors'"
)
along = results.named(results.own("discovery-coarse"))
best = (
    along.query("Protocol == 'authors' and Method == 'Cyclic Walks'").nlargest(1, "FG-ARI").iloc[0]
)
first = results.last_stage(along).groupby(["Protocol", "Method"])["FG-ARI"].mean()
assert first["authors", "k-means"] + 2 < best["FG-ARI"] < reported["FG-ARI"].iloc[0] - 2
assert abs(first["authors", "Cyclic Walks"] - first["authors", "k-means"]) < 3

# %% [markdown]
# ## The run
#
# [The discovery experiment](../experiments/discovery.ipynb) trains the authors' released settings for PASCAL VOC
# ([Everingham et al., 2010](https://doi.org/10.1007/s11263-009-0275-4)), without any tuning, for the 10,000 steps within which the paper says that its best score
# comes. The text describes the run `discovery-coarse`, which departs from theirs in three ways:
#
# - DINO ViT-S/16 stands in for ViT-S/8 at the same 224 and 320 pixels, so it has a quarter of the patches.
#   `discovery-voc` doubles the sides to match their patches, and has not been run.
# - It trains on 1,200 photographs from VOC 2007 and 205 from VOC 2012 `train`, not on `trainaug`'s
#   10,582, and sees two fixed random views of each.
# - It is scored on the 217 images of `val` that date from 2007, not on all 1,449.
#
# ## Scores
#
# *FG-ARI* asks whether pairs of object pixels are grouped as the truth groups them. *mBO* gives each
# true object its best overlap with a mask: each instance in mBO-i, and each class in mBO-c. The authors' code and the rest of the field crop and
# label the images differently, so we use both [protocols](../protocols.md).

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    reported[["Method", "FG-ARI", "Source"]],
    "**Reported** by the paper, on all of VOC val with DINO ViT-S/8, under the authors' protocol.",
)
display.measured(results.last_stage(stages), ["Method"], ["FG-ARI", "mBO-i", "mBO-c", "mBO"])
display.measured(kept, ["Checkpoint"], ["FG-ARI", "mBO"])
display.say(f"""Under the authors' own protocol the last step has an FG-ARI of {first["authors", "Cyclic Walks"]:.1f}, and k-means {first["authors", "k-means"]:.1f}.
They report {reported["FG-ARI"].iloc[0]:.1f} for the checkpoint that is best on the test split. Chosen that way, ours has {best["FG-ARI"]:.1f}, at step
{best["steps"]:,}. We do not know which difference explains the rest, so this is a failure to
reproduce at our scale and not a refutation. [The status page](../status.ipynb) has the command for the full run.

Calling the whole image one segment scores an FG-ARI of {first["standard", "One segment"]:.1f}
under the standard protocol, because it is perfect on every image with a single object. Never read
FG-ARI without mBO. The rest of VOC `val` has more such images, so FG-ARI on ours does not compare with the whole set's.""")

# %% tags=["remove-input"]
along = along[along["Method"] == "Cyclic Walks"]
curve = results.curve(along.loc[along["steps"].idxmax(), "curve"])["losses"]
fig, (left, right) = display.chart(2.6, ncols=2, sharex=True)
left.plot([int(step) for step in curve], list(curve.values()))
left.set(xlabel="Step", ylabel="Loss")
along = along[along["Protocol"] == "authors"]
right.plot(along["steps"], along["FG-ARI"], marker="o", ms=4, label="Cyclic Walks")
right.axhline(first["authors", "k-means"], color="0.4", ls="--", label="k-means")
right.set(xlabel="Step", ylabel="FG-ARI")
right.legend(frameon=False)
display.figure(
    fig,
    "The training loss, and FG-ARI beside that of k-means, over 10,000 steps.",
    "The loss, and FG-ARI under the authors' protocol, along the run.",
)

# %% [markdown]
# ## What the slots see

# %% tags=["hide-input"]
file = model_file or ROOT / "book/models/paper-voc.safetensors"
segmenter = Segmenter(file, device=device, precision="float32")
settings, rows, decided = segmenter.model.settings, [], []
for sample in examples("astronaut coffee china flower chelsea", dataset, data):
    pixels = View(settings.size).pixels(sample.image())
    image, features = Image.fromarray(pixels), segmenter.backbone(pixels[None])
    masks = segmenter.model.masks(features)[0]
    clusters = kmeans_masks(features[0], settings.slots, settings.temperature)
    tinted = [overlay(image, to_labels(soft, image.size)) for soft in (masks, clusters)]
    rows.append([image, *masks, *tinted])
    decided.append(masks.amax(dim=0).mean())
titles = ["Image", *(f"Slot {k + 1}" for k in range(settings.slots)), "Masks", "k-means"]

# %% tags=["remove-input"]
display.figure(
    display.gallery(rows, titles),
    "Five photographs, each with four slot heat maps, the resulting masks, and those of k-means.",
    "The last step's model on photographs that it has not seen: the chance of stepping to each slot, from 0 (black) to 1 (light), the likeliest slot, and k-means.",
)

# %% tags=["remove-cell", "nbval-check-output"]
print(f"Mean chance of the likeliest slot: {torch.stack(decided).mean():.3f}")

# %% [markdown]
# ## What we learned
#
# The slots do follow things in the picture, but little better than clustering the features. The paper's
# appendix A7 names two more limits: four slots are there however simple the picture, so a flower is
# cut up, and nothing tells two objects of one kind apart. [Beyond the paper](beyond.ipynb) takes on all
# three, after the rest of the paper's results.
