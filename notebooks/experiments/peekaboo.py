# %% [markdown]
# # Experiment: PEEKABOO
#
# Trains the released recipe and its ablations on several seeds, with FOUND, and scores them beside
# LOST and TokenCut. Every variant is run twice: from a random head, as released, and from FOUND's
# first guess. With no parameters this is the released scale.

# %% tags=["parameters"]
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "duts:train"  # dataset:split; their labels are not read
tests = "ecssd:test duts:test dut-omron:test voc07:trainval voc12:trainval coco20k:test"
images = None  # train on only the first so many
holes = None  # a folder of mask files, in place of the generated heavy holes
only = None  # run only the variants whose names hold this text
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring; 0 is each image's own
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
seed = 0  # the first seed
seeds = 5  # how many
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import torch

from cwlib import peekaboo, preset, saliency
from cwlib.baselines import lost, tokencut
from cwlib.book.experiments import measure
from cwlib.book.study import UNTRAINED, Study, means
from cwlib.images import whole
from cwlib.masks import enlarge

study = Study("peekaboo", globals())
ablations = {
    "as released": {},
    "no hidden branch": {"holes": "none"},
    "soft consistency": {"consistency": "soft"},
    "light holes": {"holes": "light"},
}
guessing = preset("peekaboo", seed_steps=preset("found").seed_steps)
recipes = {
    f"{start}, {name}": study.recipe(guessing, **first, **variant)
    for start, first in {"Random start": {"seed_steps": 0}, "FOUND's start": {}}.items()
    for name, variant in ablations.items()
}
experiments = study.experiments(recipes | {UNTRAINED: study.recipe("peekaboo")})

# %% [markdown]
# FOUND is this recipe with its first guess and without the hidden branch. The solver is applied to
# the test masks of FOUND and of PEEKABOO as released.

# %%
SOLVED = "Random start, as released", "FOUND's start, no hidden branch"


@torch.no_grad()
def predict(chosen, case):
    keys, image, masks = case.seen["keys"], case.image, {}
    for place, experiment in enumerate(chosen):
        if experiment.recipe == UNTRAINED:
            grids = {"LOST": lost(keys[0]), "TokenCut": tokencut(keys[0])}
            grids["FOUND's first guess"] = peekaboo.found_seed(keys, case.seen["heads"])[0]
            covered = whole(experiment.settings.size, 1).covers(image)
            for name, grid in grids.items():
                masks[place, name] = enlarge(grid, covered)[: image.height, : image.width]
        else:
            masks[place, "Head"] = experiment.model.mask(keys, image).numpy()
    if solved := [p for p, e in enumerate(chosen) if e.recipe in SOLVED and case.mask is not None]:
        soft = torch.stack([torch.from_numpy(masks[place, "Head"]) for place in solved])
        for place, mask in zip(solved, peekaboo.refine(soft.to(keys), image), strict=True):
            masks[place, "Head + solver"] = enlarge(mask, image.size)
    return masks


def evaluate(chosen, samples):
    backbone, side = chosen[0].backbone, chosen[0].settings.size
    return saliency.evaluate(partial(predict, chosen), samples, backbone, side, ["keys", "heads"])


for experiment in experiments:
    if experiment.recipe != UNTRAINED:
        experiment.curve()
means(
    record
    for test in study.tests
    for record in measure(experiments, "saliency", test, "native", evaluate)
)
