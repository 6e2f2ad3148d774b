# %% [markdown]
# # Experiment: what the protocol does to a score
#
# The two protocols for object discovery differ in the window, in the truth and in which images
# count. This scores the same methods while those change one at a time.

# %% tags=["parameters"]
tests = "voc:val coco:val"  # dataset:split
data = None  # the data root; None takes CWLIB_DATA, or ./data
model_file = None  # a Cyclic Walks model; None is the book's run of the paper's recipe
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder

# %%
from collections import defaultdict
from functools import partial

import numpy as np

from cwlib import CyclicWalks, metrics, protocols, storage
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.book import ROOT, check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split
from cwlib.masks import to_labels

check_parameters(In)
study = Study("protocol", records, "runs", device, {})
model = CyclicWalks.load(model_file or ROOT / "book/models/paper-voc.safetensors")
settings, recipe = model.settings, f"model {storage.digest(model.state_dict())[:8]}"
frozen = study.backbone(settings)
model.to(frozen.device)


# %%
def measure(test):
    scores = defaultdict(lambda: defaultdict(list))
    for window in ("standard", "authors"):
        for case, truth in protocols.cases(test.samples, frozen, settings.size, window, True):
            masks = {"Cyclic Walks": model.masks_of(case.features, case.image)}
            masks["k-means"] = kmeans_masks(case.features, settings.slots, settings.temperature)
            masks["One segment"] = one_segment(case.features)
            steps = {"1 The standard protocol": truth.instances}
            if window == "authors":
                steps = {"2 The authors' window": truth.instances, "3 Classes": truth.classes}
                steps |= {"4 The authors' labels": truth.authors, "5 All images": truth.authors}
            for method, soft in masks.items():
                labels = to_labels(soft, case.image.size)
                for step, known in steps.items():
                    if known.max() > 0 or step == "5 All images":
                        scores[method][step].append(
                            metrics.fg_ari(metrics.contingency(known, labels))
                        )
    return {
        "scores": {m: {k: 100 * np.mean(v) for k, v in row.items()} for m, row in scores.items()}
    }


(experiment,) = study.experiments({recipe: settings}, Split("none", "none", []), [settings.seed])
means(
    experiment.record("protocol", test, "both", partial(measure, test))
    for test in Split.each(tests, data)
)
