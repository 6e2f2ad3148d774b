# %% [markdown]
# # Experiment: the default model
#
# Trains the `default` recipe, or another of cwlib's own for objects, once for each seed, and scores each model on every test set beside
# k-means with the same features, refinement and number of masks. With `model_file` set, it also
# writes the first seed's model, which is how the one in the package was made.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "{dataset}:train"  # dataset:split; their labels are not read
tests = "voc:val coco:val"  # tune on train, and report val
protocols = "standard spot"
recipe = "default"  # or adapt, or grouping
model = None  # score this file, and train nothing; absolute, or from the checkout
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
slots = None
seed = 0  # the first seed
seeds = 3  # how many
model_file = None  # a new file for the first model
changes = {}  # any other settings, such as {"split": 0.12}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
import zlib
from functools import partial
from hashlib import sha256

import numpy as np
from scipy.ndimage import maximum_filter
from torch.nn.functional import one_hot

from cwlib import Segmenter
from cwlib.baselines import kmeans_masks
from cwlib.book import categories
from cwlib.book.experiments import Split, discover, measure
from cwlib.book.study import Study, means
from cwlib.cyclic_walks import CyclicWalks
from cwlib.masks import refine, to_labels
from cwlib.protocols import truth

study = Study("default", globals())
experiments = study.experiments({recipe: study.recipe(recipe)}, finished=True)
study.save(experiments[0])

# %% [markdown]
# Published slot methods use 6 masks on VOC and 7 on COCO, so the objects are also scored with that
# limit. On each image, k-means gets as many clusters as the row beside it has masks.


# %%
def predict(most, made, experiment, case):
    # Both protocols and the subsets show the same window, which is segmented once.
    if (key := (experiment.model, most, sha256(case.image.tobytes()).digest())) not in made:
        made[key] = {k: zlib.compress(v) for k, v in labelled(most, experiment, case).items()}
    shape = case.image.size
    return {k: np.frombuffer(zlib.decompress(v), "B").reshape(shape) for k, v in made[key].items()}


def labelled(most, experiment, case):
    segmenter = Segmenter(experiment.model, backbone=experiment.backbone)
    seen = case.image, case.features, case.attention
    result = segmenter.from_features(*seen, keys=case.keys)
    few = segmenter.from_features(*seen, most, case.keys)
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
def semantic(classes, chosen, samples):
    (experiment,) = chosen
    plain = experiment.model
    if isinstance(plain, CyclicWalks):
        plain = CyclicWalks(experiment.settings.replace(split=0), experiment.backbone.width)
        plain.restore(experiment.model.state_dict())
    models = {"walks": (experiment.model, "walks"), "kmeans": (plain, "kmeans")}
    return categories.score(experiment, models, samples, classes)


# %% [markdown]
# Two subsets of the first test set try the paper's two limitations: images with a single object,
# and images in which two objects of one class touch. VOC leaves an unlabelled rim between objects,
# so a gap of up to 7 pixels counts as touching.


# %%
def kinds(sample):
    known = truth(sample, "standard")
    masks = [known.instances == number for number in np.unique(known.instances) if number > 0]
    if len(masks) == 1:
        yield "one object"
    for mask in masks:
        others = maximum_filter(mask, 15) & ~mask & (known.instances > 0)
        if known.classes[mask].max() in known.classes[others]:
            yield "like objects touch"


first, subsets = study.tests[0], {}
for sample in first.samples:
    for kind in sorted(set(kinds(sample))):
        subsets.setdefault(kind, []).append(sample)
subsets = [Split(first.dataset, f"{first.split}, {k}", chosen) for k, chosen in subsets.items()]

# %%
found, scored = [], [(test, name) for test in study.tests for name in study.protocols]
for experiment in experiments:
    if not model:
        experiment.curve()
    made = {}
    for test, name in [*scored, *((subset, "standard") for subset in subsets)]:
        most = 7 if test.dataset == "coco" else 6
        found += discover([experiment], test, name, partial(predict, most, made))
    for test in study.tests:
        if classes := categories.CLASSES.get(test.dataset):
            found += measure([experiment], "semantic", test, "standard", partial(semantic, classes))
means(found)
