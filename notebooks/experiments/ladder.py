# %% [markdown]
# # Experiment: from the paper's recipe to the default
#
# Each rung keeps the changes before it and adds its own. The rung below the first is the run of
# {doc}`discovery`. Two controls then replace the trained slots in the finished recipe.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_split = "train"
photos = None  # a folder of further training photographs, absolute or under the data root
split = "val"
backbone = "vit_small_patch16_224.dino"  # of the first rung
seed = 0
changes = {}  # settings to hold fixed on every rung, such as {"steps": 50}
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import cache, partial
from pathlib import Path

import pandas as pd

from cwlib import CyclicWalks, Segmenter, preset
from cwlib.backbone import Backbone
from cwlib.baselines import spherical_kmeans
from cwlib.book import RECORDS, check_parameters
from cwlib.experiments import Experiment, Split
from cwlib.masks import to_labels

check_parameters(In)
training = Split.load(dataset, train_split, data, photos)
test = Split.load(dataset, split, data)
load_backbone = cache(partial(Backbone, device=device))

# What each rung takes from the default recipe.
RUNGS = {
    "Short schedule": "train_size views patches steps batch_size learning_rate warmup decay",
    "DINOv2 features": "backbone final_norm",
    "Position mean removed": "centre",
    "Learned initial slots": "initial_slots",
    "No W-P-W loss": "alpha",
    "Softer walks and target": "temperature target_temperature threshold",
    "Eight slots": "slots",
    "Edges refined": "refine",
    "Objects from attention walks": "split merge",
}


# %%
class Clusters(CyclicWalks):
    """The head, with each image's k-means centres in place of its slots."""

    def slots(self, parts, generator=None):
        return spherical_kmeans(parts[0], self.settings.slots, self.settings.seed)[None]


def predict(experiment, case):
    settings, model = experiment.settings, experiment.model
    if not (settings.refine or settings.split):
        return {"Slots": to_labels(model.masks(case.features[None])[0], case.image.size)}
    models = {"Slots": model, **(controls(model) if settings.split else {})}
    inputs = case.image, case.features, case.attention
    return {
        name: Segmenter(head, backbone=experiment.backbone).from_features(*inputs).objects
        for name, head in models.items()
    }


@cache
def controls(model):
    counts = {"k-means in place of slots": model.settings.slots, "No slots": 1}
    heads = {
        name: Clusters(model.settings.replace(slots=count), model.width)
        for name, count in counts.items()
    }
    for head in heads.values():
        head.position_mean = model.position_mean
    return heads


# %%
default, tables = preset("default", seed=seed), {}
recipe = preset("paper", dataset, backbone=backbone, size=default.size, seed=seed)
for number, (rung, names) in enumerate(RUNGS.items(), start=1):
    recipe = recipe.replace(**{name: getattr(default, name) for name in names.split()})
    settings = recipe.replace(**changes)
    frozen = load_backbone(settings.backbone, final_norm=settings.final_norm)
    folder = Path(records or RECORDS, "ladder")
    experiment = Experiment(folder, Path(runs), f"{number}. {rung}", settings, frozen, training)
    record = experiment.discovery(partial(predict, experiment), test, "standard", settings.refine)
    tables[rung] = pd.DataFrame(record["scores"]).T
assert recipe == default, "The rungs must end at the default recipe."
pd.concat(tables).round(1)
