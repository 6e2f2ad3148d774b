# %% [markdown]
# # Experiment: ranked things
#
# Trains the `things` recipe once for each seed, and gives its class-agnostic AP beside that of its
# teacher and of MaskCut. With `model_file` set, this also writes the first seed's model, which is how
# the one in the package was made.

# %% tags=["parameters"]
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "duts:train"  # dataset:split; their labels are not read
tests = "coco:val"  # tune on coco:train; a set with boxes alone gets box AP
model = None  # score this file, and train nothing; absolute, or from the checkout
images = None  # train on only the first so many
only = None  # things, or Untrained for MaskCut alone
maskcut = "vit_base_patch16_224.dino"  # its backbone
maskcut_size = 960  # which gives ViT-B/16 the 3,600 patches of the paper's ViT-B/8 at 480
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # collages for each training image; None keeps the recipe's value, here and below
steps = None
batch_size = None
seed = 0  # the first seed
seeds = 3  # how many
model_file = None  # a new file for the first model
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import numpy as np
from PIL import Image

from cwlib import Detector, evaluation, salient
from cwlib.benchmark.methods import maskcut_annotations
from cwlib.book.experiments import measure
from cwlib.book.study import UNTRAINED, Study, means
from cwlib.images import View, Whole
from cwlib.scoring import coco, detection
from cwlib.things.teacher import teach

study = Study("things", globals())
rival = study.recipe("paper", backbone=maskcut, size=maskcut_size, final_norm=False)
experiments = study.experiments({"things": study.recipe("things"), UNTRAINED: rival})
heads = [each for each in experiments if each.recipe != UNTRAINED]
rivals = [each for each in experiments if each.recipe == UNTRAINED]
for experiment in [] if model else heads:
    experiment.curve()
if heads:
    study.save(heads[0])


# %%
def taught(image, seen, head):
    labels, levels = np.array(Image.fromarray(teach(image, seen, head)).resize(image.size, 0)).T
    for number in np.unique(labels[labels > 0]):
        score = levels[labels == number].max() / 255
        yield coco.annotation(number == labels.T, 0, 0, image.size, score=score)


def of_heads(chosen, samples):
    backbone = chosen[0].backbone
    detectors = [Detector(each.model, backbone=backbone) for each in chosen]
    foreground = salient.SalientHead.load(salient.SHIPPED).to(backbone.device)
    view = Whole(chosen[0].settings.size, backbone.patch)
    shown = evaluation.shown(samples, backbone, view, Detector.outputs, True, cache=False)
    for sample, image, seen in shown:
        for place, detector in enumerate(detectors):
            found = detector.from_features(image, seen).annotations()
            yield (place, "cwlib"), detection.score(sample, found)
        if not model:
            yield (0, "Teacher"), detection.score(sample, [*taught(image, seen, foreground)])


def of_maskcut(chosen, samples):
    view = View(chosen[0].settings.size, share=None)
    shown = evaluation.shown(samples, chosen[0].backbone, view, ["keys"], True, cache=False)
    for sample, image, seen in shown:
        yield (0, "MaskCut"), detection.score(sample, maskcut_annotations(seen["keys"][0], image))


def evaluate(rows, chosen, samples):
    return evaluation.means(samples, chosen[0].backbone, partial(rows, chosen), detection.summarise)


means(
    record
    for test in study.tests
    for group, rows in ((heads, of_heads), (rivals, of_maskcut))
    for record in measure(group, "detection", test, "class-agnostic", partial(evaluate, rows))
)
