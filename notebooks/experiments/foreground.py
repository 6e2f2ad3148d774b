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
steps = None  # None keeps the recipe's value
seeds = 5
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go
model_file = None  # a new file for the first seed's model

# %%
from functools import partial

import torch

from cwlib import Finder, saliency
from cwlib.book import check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split, score_together
from cwlib.masks import enlarge, refine

check_parameters(In)
study = Study("foreground", records, runs, device, changes, steps=steps)
settings = study.settings("foreground")
training, test_sets = Split.join(Split.each(train_on, data)), Split.each(tests, data)
frozen = study.backbone(settings)
experiments = study.experiments({"foreground": settings}, training, range(seeds))
for experiment in experiments:
    experiment.curve()
if model_file:
    experiments[0].model.save(model_file, half=True)


# %%
@torch.no_grad()
def predict(chosen, case):
    seen, groups, masks = case.seen, Finder.groups(case.seen), {}
    for place, model in enumerate(experiment.model for experiment in chosen):
        found = Finder(model, backbone=frozen).from_features(case.image, seen, groups)
        masks[place, "Default"] = found.soft, found.box
        if model.settings.seed == 0:
            head = model(seen["features"], seen["keys"]).sigmoid()
            stages = {
                "First guess": model.guess(seen["features"][0], seen["heads"][0]).sigmoid(),
                "Trained head": head[0],
                "Edges refined": refine(head, case.image, near=True)[0],
            }
            masks |= {(place, name): enlarge(m, case.image.size) for name, m in stages.items()}
    return masks


def evaluate(test, chosen):
    outputs = ["features", "keys", "heads", "attention"]
    return saliency.evaluate(partial(predict, chosen), test.samples, frozen, settings.size, outputs)


means(
    record
    for test in test_sets
    for record in score_together(experiments, "saliency", test, "native", partial(evaluate, test))
)
