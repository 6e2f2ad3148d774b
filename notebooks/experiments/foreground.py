# %% [markdown]
# # Experiment: the default foreground model
#
# Trains the `foreground` recipe once for each seed, and scores each model on every test set. The
# first seed is also scored with parts of the pipeline taken away. With `model_file` set, this also
# writes that seed's model, which is how the one in the package was made.

# %% tags=["parameters"]
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "duts:train voc:train"  # dataset:split; their labels are not read
tests = "ecssd:test voc:val"  # tune on duts:train and voc:train
model = None  # score this file, and train nothing; absolute, or from the checkout
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
seed = 0  # the first seed
seeds = 5  # how many
model_file = None  # a new file for the first model
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import torch

from cwlib import Finder, saliency
from cwlib.book.experiments import measure
from cwlib.book.study import Study, means
from cwlib.masks import enlarge, refine

study = Study("foreground", globals())
experiments = study.experiments({"foreground": study.recipe("foreground")}, finished=True)
for experiment in [] if model else experiments:
    experiment.curve()
study.save(experiments[0])


# %%
@torch.no_grad()
def predict(chosen, case):
    seen, groups, masks = case.seen, Finder.groups(case.seen), {}
    for place, experiment in enumerate(chosen):
        head = experiment.model
        found = Finder(head, backbone=experiment.backbone).from_features(case.image, seen, groups)
        masks[place, "Default"] = found.soft, found.box
        if not model and head.settings.seed == 0:
            soft = head(seen["features"], seen["keys"]).sigmoid()
            parts = {
                "First guess": head.guess(seen["features"][0], seen["heads"][0]).sigmoid(),
                "Trained head": soft[0],
                "Edges refined": refine(soft, case.image, near=True)[0],
            }
            masks |= {(place, name): enlarge(m, case.image.size) for name, m in parts.items()}
    return masks


def evaluate(chosen, samples):
    backbone, side = chosen[0].backbone, chosen[0].settings.size
    outputs = ["features", "keys", "heads", "attention"]  # 3.7 MB an image, which are not kept
    return saliency.evaluate(
        partial(predict, chosen), samples, backbone, side, outputs, cache=False
    )


means(
    record
    for test in study.tests
    for record in measure(experiments, "saliency", test, "native", evaluate)
)
