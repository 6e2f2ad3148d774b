# %% [markdown]
# # Experiment: the default model
#
# Trains the default recipe once for each seed, and scores each model on every test set beside
# k-means with the same features, refinement and number of masks. With `model_file` set, it also
# writes the first seed's model, which is how the one in the package was made.

# %% tags=["parameters"]
dataset = "voc"  # the training images, whose labels are not read: voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_split = "train"
photos = None  # a folder of further training photographs, absolute or under the data root
tests = "voc coco"  # the datasets to score on
split = "val"  # tune on train, and report val
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
slots = None
steps = None
seed = 0  # the first seed
seeds = 3  # how many
changes = {}  # any other settings, such as {"split": 0.12}
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go
model_file = None  # a new file for the first seed's model

# %%
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter
from torch.nn.functional import one_hot

from cwlib import Segmenter, categorise, metrics, preset, protocols
from cwlib.backbone import Backbone
from cwlib.baselines import kmeans_masks
from cwlib.book import RECORDS, check_parameters, given
from cwlib.experiments import Experiment, Split
from cwlib.masks import refine, to_labels
from cwlib.model import CyclicWalks

check_parameters(In)
settings = preset("default", **(given(backbone=backbone, slots=slots, steps=steps) | changes))
training = Split.load(dataset, train_split, data, photos)
test_sets = [Split.load(name, split, data) for name in tests.split()]
frozen = Backbone.of(settings, device=device)
folder = Path(records or RECORDS, "default")
experiments = [
    Experiment(folder, Path(runs), "default", settings.replace(seed=number), frozen, training)
    for number in range(seed, seed + seeds)
]
if model_file:
    experiments[0].model.save(model_file, half=True)

# %% [markdown]
# Published slot methods use 6 masks on VOC and 7 on COCO, so the objects are also scored with that
# limit. On each image, k-means gets as many clusters as the row beside it has masks.


# %%
def predict(experiment, most, case):
    segmenter = Segmenter(experiment.model, backbone=frozen)
    result = segmenter.from_features(case.image, case.features, case.attention)
    few = segmenter.from_features(case.image, case.features, case.attention, most)
    labels = {"Objects": result.objects, "Few objects": few.objects, "Regions": result.regions}

    parts = experiment.model.parts(case.features[None]).view_as(case.features)
    for name, ours in list(labels.items()):
        soft = kmeans_masks(parts, int(ours.max()) + 1, 1.0, experiment.settings.seed)
        hard = one_hot(soft.argmax(dim=0)).permute(2, 0, 1).float()
        labels[f"{name}, k-means"] = to_labels(refine(hard, case.image), case.image.size)
    return labels


# %% [markdown]
# Semantic segmentation pools one table over the test set and matches categories to classes one to
# one. The paper's appendix A3.2 is k-means over each slot's pooled features, and is run here on the
# same slots with the same refinement.


# %%
def semantic(experiment, test, classes):
    plain = CyclicWalks(experiment.settings.replace(split=0), frozen.width)
    plain.restore(experiment.model.state_dict())
    models = {"walks": experiment.model, "kmeans": plain}
    segmenters = {method: Segmenter(model, backbone=frozen) for method, model in models.items()}

    results, truths = {method: [] for method in models}, []
    for case, truth in protocols.cases(test.samples, frozen, settings.size, "standard", True, True):
        truths.append(truth.classes.astype("int16"))
        for method, segmenter in segmenters.items():
            results[method] += [segmenter.from_features(case.image, case.features, case.attention)]

    scores = {}
    for method, found in results.items():
        labels = categorise(found, classes, method=method, seed=experiment.settings.seed)
        miou, accuracy = metrics.semantic(truths, labels)
        masks = sum(len(np.unique(image)) for image in labels) / len(labels)
        scores[method] = {"mIoU": 100 * miou, "Pixel accuracy": 100 * accuracy, "masks": masks}
    return {"classes": classes, "scores": scores}


# %% [markdown]
# Two subsets of the first test set try the paper's two limitations: images with a single object,
# and images in which two objects of one class touch. VOC leaves an unlabelled rim between objects,
# so a gap of up to 7 pixels counts as touching.


# %%
def kinds(sample):
    truth = protocols.truth(sample, "standard")
    masks = [truth.instances == number for number in np.unique(truth.instances) if number > 0]
    if len(masks) == 1:
        yield "one object"
    for mask in masks:
        others = maximum_filter(mask, 15) & ~mask & (truth.instances > 0)
        if truth.classes[mask].max() in truth.classes[others]:
            yield "like objects touch"


first, subsets = test_sets[0], {}
for sample in first.samples:
    for kind in sorted(set(kinds(sample))):
        subsets.setdefault(kind, []).append(sample)
subsets = [Split(first.dataset, f"{split}, {kind}", chosen) for kind, chosen in subsets.items()]

# %%
tables = {}
for experiment in experiments:
    experiment.curve()
    for test in [*test_sets, *subsets]:
        predictor = partial(predict, experiment, 7 if test.dataset == "coco" else 6)
        found = [experiment.discovery(predictor, test, "standard", attention=True)]
        if test in test_sets and (classes := {"voc": 21, "scenes": 5}.get(test.dataset)):
            measure = partial(semantic, experiment, test, classes)
            found.append(experiment.record("semantic", test, "standard", measure))
        scores = {name: row for record in found for name, row in record["scores"].items()}
        tables[f"{test.dataset} {test.split}", experiment.settings.seed] = pd.DataFrame(scores).T
pd.concat(tables).groupby(level=[0, 2], sort=False).mean().round(1)
