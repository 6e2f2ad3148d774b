# %% [markdown]
# # Foreground from two slots
#
# With only two slots, does one take the object and the other the background, and can we tell which
# without looking at the answer?
#
# **Yes, on a stand-in.** The paper's Table 1 uses Birds, Dogs, Cars and Flowers, which we have not run.
# ECSSD takes their place.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # birds, dogs, cars, flowers or ecssd draws the gallery from that dataset
data = None  # the data root
model_file = None  # a two-slot model; None is the first seed measured here
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import torch

from cwlib import CyclicWalks
from cwlib.backbone import Backbone
from cwlib.book import ROOT, check_parameters, display, galleries, results
from cwlib.book.photos import examples
from cwlib.images import View

check_parameters(In)
results.include(records)
model = CyclicWalks.load(model_file or ROOT / "book/models/two-slots.safetensors")
backbone = Backbone.of(model.settings, device=device, precision="float32")
samples = examples("flower coffee chelsea rocket", dataset, data)

# %% tags=["remove-cell", "nbval-check-output"]
masks = model.masks(backbone(View(224).pixels(samples[0].image())[None]))
print(f"Mean chance of the likelier slot: {torch.mean(masks.amax(dim=1)):.2f}")
rows = results.scores("extraction", "saliency").dropna(subset="IoU")
names = results.METHODS | {"Untrained": "k-means"}
rows = rows.assign(Slot=rows["Method"], Method=rows["recipe"].replace(names))
rows["Method"] += ", " + rows["Slot"].str.lower()
own = results.own("extraction-ecssd", task="saliency").query("dataset == 'ECSSD'")
own = own.groupby(["recipe", "Method"])[["IoU", "IoU, small"]].mean()
gain = own.loc["paper", "Oracle"] - own.loc["Untrained", "Oracle"]
assert gain["IoU, small"] > gain["IoU"] > 3
assert abs(own.loc["paper", "IoU"].diff().iloc[-1]) < 1

# %% [markdown]
# ## Two slots

# %% tags=["remove-input"]
display.figure(
    galleries.extraction(model.to(backbone.device), backbone, samples),
    "Four photographs, each with the heat maps of two slots and the regions that they cover.",
    "After the paper's Figures 3a and A2, on other photographs.",
)

# %% [markdown]
# ## Scores
#
# The paper scores, on each image, the slot that best overlaps the true mask. That is an *oracle*: it
# cannot be used on a new photograph. [The extraction experiment](../experiments/extraction.ipynb) also makes a *label-free*
# choice, the slot to which the backbone's class token attends more. It trains the released settings
# on 80,000 views of DUTS-TR images, with a shortened warm-up. As released, a view is the whole image at 256 patches, with
# colours from -1 to 1.

# %% tags=["remove-input", "nbval-check-output"]
display.measured(rows, ["Method"], ["IoU", "IoU, small", "Dice"])
display.table(
    results.reported_by_dataset("Table 1", "IoU"),
    "**Reported** IoU in the paper's Table 1, with the oracle and DINO ViT-S/8. Birds are cropped to their annotated box.",
)

# %% [markdown]
# ## What we learned
#
# Here the trained slots clearly beat k-means on the same features, most of all on small objects, and
# the oracle adds nothing to the label-free choice. [PEEKABOO](peekaboo.ipynb) compares them with methods made for
# this task.
