# %% [markdown]
# # Experiment: from the paper's recipe to the grouping
#
# Each rung keeps the changes before it and adds its own. The rung below the first is the run of
# [the discovery experiment](discovery.ipynb). Two controls then replace the trained slots in the finished recipe.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes: decides the slots, views and loss weights
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "{dataset}:train"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
protocols = "standard"
first_backbone = "vit_small_patch16_224.dino"  # of the first rung
only = None  # run only the variants whose names hold this text
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
seed = 0  # the first seed
seeds = 1  # how many
changes = {}  # other settings to hold fixed on every rung
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import cache

from cwlib import Segmenter, preset
from cwlib.baselines.kmeans import Clusters
from cwlib.book.study import Study, means
from cwlib.masks import to_labels

study = Study("ladder", globals())
# What each rung takes from the grouping recipe.
RUNGS = {
    "Short schedule": "size crop views patches steps batch_size learning_rate warmup decay "
    "initial_weights",
    "DINOv2 features": "backbone final_norm",
    "Position mean removed": "centre",
    "Learned initial slots": "initial_slots",
    "No W-P-W loss": "alpha",
    "Softer walks and target": "temperature target_temperature threshold",
    "Eight slots": "slots",
    "Edges refined": "refine",
    "Objects from attention walks": "split merge",
}
last, recipes = preset("grouping"), {}
reached = preset("paper", dataset, backbone=first_backbone)
for number, (rung, names) in enumerate(RUNGS.items(), start=1):
    reached = reached.replace(**{name: getattr(last, name) for name in names.split()})
    recipes[f"{number}. {rung}"] = study.recipe(reached)
assert reached == last, "The rungs must end at the grouping recipe."
experiments = study.experiments(recipes, finished=True)


# %%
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
    return {name: Clusters.like(model, count) for name, count in counts.items()}


# %%
means(study.discover(experiments, predict=predict))
