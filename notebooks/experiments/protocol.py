# %% [markdown]
# # Experiment: what the protocol does to a score
#
# The standard protocol and the authors' differ in the window and in the truth. This scores the same
# methods while those change one at a time.

# %% tags=["parameters"]
data = None  # the data root; None takes CWLIB_DATA, or ./data
tests = "voc:val coco:val"  # dataset:split
model = "book/models/paper-voc.safetensors"  # of Cyclic Walks; absolute, or from the checkout
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder

# %%
from collections import defaultdict

import numpy as np

from cwlib import metrics, protocols
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.book.experiments import measure
from cwlib.book.study import Study, means
from cwlib.masks import to_labels

study = Study("protocol", globals())
experiments = study.experiments({})


# %%
def evaluate(chosen, samples):
    (experiment,), scores = chosen, defaultdict(lambda: defaultdict(list))
    head, settings = experiment.model, experiment.settings
    for window in ("standard", "authors"):
        for case, truth in protocols.cases(samples, experiment.backbone, settings.size, window):
            masks = {"Cyclic Walks": head.masks_of(case.features, case.image)}
            masks["k-means"] = kmeans_masks(case.features, settings.slots, settings.temperature)
            masks["One segment"] = one_segment(case.features)
            truths = {"1 The standard protocol": truth.instances}
            if window == "authors":
                truths = {"2 The authors' window": truth.instances, "3 Classes": truth.classes}
                truths["4 The authors' labels"] = truth.authors
            for method, soft in masks.items():
                labels = to_labels(soft, case.image.size)
                for step, known in truths.items():
                    scores[method][step].append(metrics.fg_ari(metrics.contingency(known, labels)))
    return {(0, m): {k: 100 * np.mean(v) for k, v in row.items()} for m, row in scores.items()}


means(
    record
    for test in study.tests
    for record in measure(experiments, "protocol", test, "both", evaluate)
)
