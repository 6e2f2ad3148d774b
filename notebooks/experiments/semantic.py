# %% [markdown]
# # Experiment: semantic segmentation
#
# Table 2, by the paper's appendix A3.2: each slot's pooled feature is clustered over the test set,
# and the clusters are matched to the classes. The control puts k-means centres in place of slots.

# %% tags=["parameters"]
dataset = "voc"  # voc, cocostuff27, cocostuff3 or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
slots = None
seed = 0  # the first seed
seeds = 5  # how many
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch.nn.functional import normalize

from cwlib import metrics, protocols
from cwlib.baselines import spherical_kmeans
from cwlib.book.study import Study, means
from cwlib.experiments import measure
from cwlib.masks import to_labels
from cwlib.walks import transition

study = Study("semantic", globals())
experiments = study.experiments({"paper": study.recipe("paper")})
CLASSES = {"voc": 21, "cocostuff27": 27, "cocostuff3": 3, "scenes": 5}


# %%
@torch.no_grad()
def score(experiment, samples, classes):
    model, settings, truths = experiment.model, experiment.settings, []
    found = {"Cyclic Walks": [], "k-means": []}
    for case, truth in protocols.cases(samples, experiment.backbone, settings.size, "standard"):
        truths.append(truth.classes.astype("int8"))
        parts = model.parts(case.features[None])[0]
        wholes = model.slots(parts[None])[0], spherical_kmeans(parts, settings.slots, settings.seed)
        for rows, centres in zip(found.values(), wholes, strict=True):
            up = transition(parts, centres, settings.temperature).T
            pooled = normalize(transition(centres, parts, settings.temperature) @ parts, dim=-1)
            labels = to_labels(up.unflatten(1, case.features.shape[:2]), case.image.size)
            rows.append((labels, pooled.cpu().numpy()))

    for method, rows in found.items():
        labels, pooled = zip(*rows, strict=True)
        clusters = KMeans(
            min(classes, len(rows) * settings.slots), n_init=10, random_state=settings.seed
        )
        category = clusters.fit_predict(np.concatenate(pooled)).reshape(len(rows), -1)
        named = (of[slot] for of, slot in zip(category, labels, strict=True))
        miou, accuracy = metrics.semantic(truths, named)
        yield method, {"mIoU": 100 * miou, "Pixel accuracy": 100 * accuracy}


def evaluate(classes, chosen, samples):
    return {(n, m): row for n, e in enumerate(chosen) for m, row in score(e, samples, classes)}


means(
    record
    for test in study.tests
    for record in measure(
        experiments, "semantic", test, "standard", partial(evaluate, CLASSES[test.dataset])
    )
)
