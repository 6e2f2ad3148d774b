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
stages = 1  # score after all of the steps, half of them, a quarter and so on
seed = 0
changes = {}  # any other settings, such as {"temperature": 0.3}
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial
from pathlib import Path

import pandas as pd

from cwlib.backbone import Backbone
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.book import RECORDS, check_parameters, given
from cwlib.experiments import Experiment, Split
from cwlib.masks import to_labels
from cwlib.settings import preset

check_parameters(In)
chosen = given(backbone=backbone, size=size, train_size=size, views=views, slots=slots, steps=steps)
settings = preset(recipe, dataset, **(chosen | {"seed": seed} | changes)).for_training()

test = Split.load(dataset, split, data)
training = Split.load(dataset, train_split, data, photos)
frozen = Backbone.of(settings, device=device)
folder = Path(records or RECORDS, "discovery")
experiment = Experiment(folder, Path(runs), recipe, settings, frozen, training)

# %% [markdown]
# Training starts only when a missing record needs the model. The model of the last step is the one
# that is scored, so no checkpoint is chosen on the reported split.


# %%
def predict(stage, case):
    masks = {
        "Cyclic Walks": stage.model.masks(case.features[None])[0].cpu(),
        "k-means": kmeans_masks(case.features.cpu(), settings.slots, settings.temperature, seed),
        "One segment": one_segment(case.features.cpu()),
    }
    return {method: to_labels(soft, case.image.size) for method, soft in masks.items()}


for stage in experiment.stages(stages):
    stage.curve()
    method = partial(predict, stage)
    results = {name: stage.discovery(method, test, name) for name in ("standard", "authors")}
pd.concat({name: pd.DataFrame(record["scores"]).T for name, record in results.items()}).round(1)
