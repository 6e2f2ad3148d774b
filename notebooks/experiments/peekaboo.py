# %% [markdown]
# # Experiment: PEEKABOO
#
# Trains the released recipe and its ablations on several seeds, with FOUND, and scores them beside
# LOST and TokenCut. Every variant is run twice: from a random head, as released, and from FOUND's
# first guess. With no parameters this is the released scale.

# %% tags=["parameters"]
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "duts:train"  # dataset:split; its labels are not read
images = None  # train on only the first so many
tests = "ecssd:test duts:test dut-omron:test voc07:trainval voc12:trainval coco20k:test"
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the training views; a test image gets as many patches
test_size = None  # in place of size, for the test images
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
holes = None  # a folder of mask files, in place of the generated heavy holes
only = None  # run only the variants whose names hold this text, without LOST and TokenCut
seeds = 5
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import torch

from cwlib import peekaboo, preset, saliency
from cwlib.baselines import lost, tokencut
from cwlib.book import check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split, score_together
from cwlib.masks import enlarge

check_parameters(In)
scale = {"backbone": backbone, "size": test_size or size, "train_size": size, "views": views}
scale |= {"steps": steps, "batch_size": batch_size, "holes": holes}
study = Study("peekaboo", records, runs, device, changes, **scale)
released = study.settings("peekaboo")
ablations = {
    "as released": {},
    "soft consistency": {"consistency": "soft"},
    "light holes": {"holes": "light"},
    "no hidden branch": {"holes": "none"},
}
first_guess = min(preset("found").seed_steps, released.steps)
recipes = {
    f"{start}, {name}": released.replace(seed_steps=seed_steps, **change)
    for start, seed_steps in {"Random start": 0, "FOUND's start": first_guess}.items()
    for name, change in ablations.items()
    if (only or "") in f"{start}, {name}"
}

training, test_sets = Split.join(Split.each(train_on, data, images)), Split.each(tests, data)
frozen, experiments = study.backbone(released), study.experiments(recipes, training, range(seeds))

# %% [markdown]
# FOUND is this recipe with its first guess and without the hidden branch. The solver is applied to
# the test masks of FOUND and of the two unablated recipes.


# %%
@torch.no_grad()
def predict(chosen, case):
    keys, masks = case.seen["keys"], {}
    for place, experiment in enumerate(chosen):
        if experiment.recipe == "Untrained":
            masks[place, "LOST"], masks[place, "TokenCut"] = lost(keys[0]), tokencut(keys[0])
            masks[place, "FOUND's first guess"] = peekaboo.found_seed(keys, case.seen["heads"])[0]
        else:
            masks[place, "Head"] = experiment.model(keys)[0].sigmoid()
    solved = [p for p, e in enumerate(chosen) if e.recipe in SOLVED and case.mask is not None]
    if solved:
        refined = peekaboo.refine(torch.stack([masks[p, "Head"] for p in solved]), case.image)
        masks |= {(place, "Head + solver"): m for place, m in zip(solved, refined, strict=True)}
    return {name: enlarge(mask, case.image.size) for name, mask in masks.items()}


def evaluate(test, chosen):
    method = partial(predict, chosen)
    return saliency.evaluate(method, test.samples, frozen, released.size, ["keys", "heads"])


SOLVED = (
    "Random start, as released",
    "FOUND's start, as released",
    "FOUND's start, no hidden branch",
)
for experiment in experiments:
    experiment.curve()
experiments += study.experiments({} if only else {"Untrained": released}, training, [0])
means(
    record
    for test in test_sets
    for record in score_together(experiments, "saliency", test, "native", partial(evaluate, test))
)
