# %% [markdown]
# # Experiment: semantic segmentation
#
# Table 2, by the paper's appendix A3.2: each slot's pooled feature is clustered over the test set,
# and the clusters are matched to the classes. The control puts k-means centres in place of slots.

# %% tags=["parameters"]
dataset = "voc"  # voc, cocostuff27, cocostuff3 or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
split = "val"  # the split to score
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
seeds = 5
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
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
from cwlib.book import check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split
from cwlib.masks import to_labels
from cwlib.walks import transition

check_parameters(In)
scale = {
    "backbone": backbone,
    "size": size,
    "views": views,
    "steps": steps,
    "batch_size": batch_size,
}
study = Study("semantic", records, runs, device, changes, **scale)
settings = study.settings("paper", dataset)
classes = {"voc": 21, "cocostuff27": 27, "cocostuff3": 3, "scenes": 5}[dataset]
training, test = Split.join(Split.each(train_on, data)), Split.load(dataset, split, data)


# %%
@torch.no_grad()
def measure(experiment):
    model, seed, truths = experiment.model, experiment.settings.seed, []
    found = {"Cyclic Walks": [], "k-means": []}
    for case, truth in protocols.cases(
        test.samples, experiment.backbone, settings.size, "standard"
    ):
        truths.append(truth.classes.astype("int8"))
        parts = model.parts(case.features[None])[0]
        wholes = model.slots(parts[None])[0], spherical_kmeans(parts, settings.slots, seed)
        for rows, slots in zip(found.values(), wholes, strict=True):
            up = transition(parts, slots, settings.temperature).T.unflatten(
                1, case.features.shape[:2]
            )
            pooled = normalize(transition(slots, parts, settings.temperature) @ parts, dim=-1)
            rows.append((to_labels(up, case.image.size), pooled.cpu().numpy()))

    scores = {}
    for method, rows in found.items():
        labels, pooled = zip(*rows, strict=True)
        category = KMeans(classes, n_init=10, random_state=seed).fit_predict(np.concatenate(pooled))
        named = (of[slot] for of, slot in zip(category.reshape(len(rows), -1), labels, strict=True))
        miou, accuracy = metrics.semantic(truths, named)
        scores[method] = {"mIoU": 100 * miou, "Pixel accuracy": 100 * accuracy}
    return {"classes": classes, "scores": scores}


means(
    experiment.record("semantic", test, "standard", partial(measure, experiment))
    for experiment in study.experiments({"paper": settings}, training, range(seeds))
)
