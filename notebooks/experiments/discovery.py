# %% [markdown]
# # Experiment: the paper's recipe
#
# Trains Cyclic Walks and scores it under both protocols, beside k-means on the same features and a
# single segment. {doc}`../running` has the commands. A stopped run resumes, and a result whose
# record exists is not measured again.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_split = "train"  # the paper trains on VOC's trainaug
photos = None  # a folder of further training photographs, absolute or under the data root
split = "val"  # the split to score
recipe = "paper"  # paper, or as-written
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
slots = None
steps = None
seed = 0
changes = {}  # any other settings, such as {"temperature": 0.3}
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from cwlib import datasets
from cwlib.backbone import Backbone
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.book import RECORDS, check_parameters
from cwlib.masks import to_labels
from cwlib.records import Experiment, Split
from cwlib.settings import preset
from cwlib.training import train

check_parameters(In)
given = dict(backbone=backbone, size=size, train_size=size, views=views, slots=slots, steps=steps)
given = {name: value for name, value in given.items() if value is not None}
settings = preset(recipe, dataset, **(given | {"seed": seed} | changes))

test = Split(dataset, split, datasets.load(dataset, split, data))
training = Split(dataset, train_split, datasets.load(dataset, train_split, data))
if photos:
    extra = datasets.folder(datasets.data_root(data) / photos)
    training = Split(dataset, f"{train_split} + photos", [*training.samples, *extra])

frozen = Backbone.of(settings, device=device)
experiment = Experiment(Path(records or RECORDS), "discovery", recipe, settings, frozen, training)

# %% [markdown]
# Training starts only when a missing record needs the model. The model of the last step is the one
# that is scored, so no checkpoint is chosen on the reported split.


# %%
@cache
def trained():
    stem = Path(runs, experiment.run)
    run = train(settings, training.samples, frozen, checkpoint=stem.with_suffix(".checkpoint"))
    run.model.save(stem.with_suffix(".safetensors"), overwrite=True)
    print("The model is in", stem.with_suffix(".safetensors"))
    return run


def curve():
    run = trained()
    spans = np.array_split(np.arange(settings.steps), min(settings.steps, 100))
    losses = {
        int(span[-1]) + 1: round(float(np.take(run.losses, span).mean()), 5) for span in spans
    }
    return {"training_seconds": round(run.seconds, 1), "losses": losses}


def predict(case):
    masks = {
        "Cyclic Walks": trained().model.masks(case.features[None])[0],
        "k-means": kmeans_masks(case.features, settings.slots, settings.temperature, seed),
        "One segment": one_segment(case.features),
    }
    return {method: to_labels(soft, case.pixels.shape) for method, soft in masks.items()}


experiment.record("training", test, "none", curve)
results = {name: experiment.discovery(predict, test, name) for name in ("standard", "authors")}
pd.concat({name: pd.DataFrame(record["scores"]).T for name, record in results.items()}).round(1)
