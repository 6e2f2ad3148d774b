# %% [markdown]
# # Ranked things
#
# > Everything in this chapter is cwlib's own, and none of it is a claim of either paper.
#
# Slots cover the sky and the floor, and have no confidence. Can a head that has seen no label say which
# parts of a photograph are things, and how sure it is?

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # coco or voc draws the galleries from that dataset
data = None  # the data root
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import numpy as np
from PIL import Image

from cwlib import Detector, Finder
from cwlib.book import check_parameters, display, results
from cwlib.book.photos import examples
from cwlib.images import Whole
from cwlib.inference.results import overlay
from cwlib.things import collages, teacher
from cwlib.things.ranking import rank, sharpness

check_parameters(In)
results.include(records)
detector = Detector(device=device, precision="float32")
salient, taught = Finder(backbone=detector.backbone).model, []


def tinted(image, known):
    labels, levels = np.array(Image.fromarray(known).resize(image.size, 0))[..., :2].T
    return overlay(image, np.where(levels > 0.3 * 255, labels - 1, 255).T.astype("B"), bare=255)


def row(image):
    view = Whole(detector.model.settings.size, detector.backbone.patch)
    seen = detector.backbone.look(view.pixels(image)[None], detector.outputs)
    taught.append((image, known := teacher.teach(image, seen, salient)))
    return [image, tinted(image, known), detector.from_features(image, seen).overlay()]


found, failures = (
    display.gallery(
        [row(s.image()) for s in examples(names, dataset, data)],
        ["Image", "Teacher", "Trained head"],
    )
    for names in ("astronaut coffee flower", "coins rocket")
)

rng = np.random.default_rng(2)
made = collages.collage(lambda: taught[rng.integers(3)], rng)
picture, answers = (collages.Half(collages.SIDE, side).pixels(made) for side in (False, True))
lesson = [picture, tinted(Image.fromarray(picture), answers)]

# %% tags=["remove-input"]
display.figure(
    found,
    "Three photographs, each with the teacher's confident things and the trained head's.",
    "The confident things. All else stays grey.",
)

# %% [markdown]
# ## A teacher that needs no training
#
# [Walks along the attention](beyond.ipynb#a-third-walk) join the patches into a tree. Its 60 longest-lived groups, and their
# connected pieces, are the candidates. Each is scored by a product:
#
# | Factor | Is | Counts against |
# |---|---|---|
# | *stay*² | The chance that a step along the attention from inside ends inside | A part of something |
# | *inland* | The share of the outline that is not the image's border | Sky and floor |
# | *compact* | A square's perimeter over the mask's | Scattered patches |
# | $\sigma(\bar z / 4)$ | From the mean [foreground](foreground.ipynb) logit $\bar z$ | Background |
# | *apart*$^{1/2}$ | The share of the patches round it that are background | A head on its body |
# | *life*$^{1/4}$ | How long the group lasts in the tree | An accident of the cut |
#
# The ten best that do not overlap are moved onto the photograph's edges.
#
# ## Collages
#
# The teacher is right about large, clear things. Tiles shrink those, and pasted copies crowd them together, so
# the head meets the small and touching things that its teacher would miss.

# %% tags=["remove-input"]
display.figure(
    display.gallery([lesson], ["Collage", "Its answers"]),
    "A picture tiled from several photographs with small cut-outs pasted on, and its tinted things.",
    "A training picture, here made from the three photographs above.",
)

# %% [markdown]
# ## The head and its score
#
# From each seed patch, the head grows a mask in three rounds. A round weighs, for every patch, the chances that a walk
# from the mask reaches it and comes back, its distance, and its likeness. The head then predicts the teacher's score for that
# thing, lowered as the mask's IoU with it falls.
#
# On a new photograph, a quarter of the patches are seeds, and each mask keeps only the piece round its seed. Then:

# %% tags=["remove-input"]
display.source(sharpness)
display.source(rank)

# %% [markdown]
# No step looks at the other scores of the photograph unless the masks overlap, so scores compare across photographs. They
# order the things, and are not probabilities.
#
# ## Results
#
# *AP* is [average precision](../protocols.md#things), which rewards ranking the right masks first.

# %% tags=["remove-cell"]
rows = results.scores("things", "detection")
published = results.reported("Things")
published = published.pivot_table("Value", ["Method", "Dataset"], "Score", sort=False).reset_index()
own = results.own("things-coco", "things-maskcut-480", task="detection")
best = own.groupby("Method")["AP"].max()
assert best["cwlib"] > best["Teacher"] > best["MaskCut"]
timed = results.timings("things")
wide = timed.pivot_table("seconds", ["Hardware", "name"], "pixels", sort=False).reset_index()
small = wide[wide["Hardware"] == wide["Hardware"].iloc[0]].set_index("name")["500 x 375"]
gain = best["cwlib"] / best["MaskCut"]
faster = small["MaskCut at 960"] / small["detect"]

# %% [markdown]
# [The things experiment](../experiments/things.ipynb) trains on one collage for each of 1,200 VOC 2007 photographs and 800 of DUTS-TR. The labels of 120
# images from COCO `train2017` compared about twenty forms of the teacher's score and thirty of the last steps, and fitted no weight. COCO
# `val` and VOC07 were scored once, afterwards.

# %% tags=["remove-input", "nbval-check-output"]
display.measured(rows, ["Method"], ["AP", "AP50", "box AP50", "AR"])
display.say(
    f"cwlib has {gain:.1f} times the AP of MaskCut ([Wang et al., 2023](https://arxiv.org/abs/2301.11320)) at its better size. Our MaskCut has DINO ViT-B/16 for ViT-B/8, which at 960 pixels sees the same patches, and the bilateral solver for a CRF. It has no score, so its masks count in the order found."
)

# %% [markdown]
# The published figures are for other images, so they do not compare exactly. Our 100 from COCO are not a random sample, and
# of VOC07 `trainval`'s 5,011, the head was trained on 1,200 without their labels.

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    published[["Method", "AP", "AP50", "box AP50", "Dataset"]],
    "**Reported**, on all of COCO `val` and on VOC07 `test`. CutLER trains a whole detector on ImageNet.",
)
display.say(
    f"From a JPEG file to every mask, `detect` is {faster:.1f} times as fast as MaskCut at the paper's number of patches. The methods took turns on one core, while another job used the other."
)
display.timed(
    wide.rename(columns={"name": "Method"}),
    "Seconds a photograph, over 8 small and 3 large ones.",
    2,
)

# %% [markdown]
# ## Failures

# %% tags=["remove-input"]
display.figure(
    failures,
    "Rows of coins and a rocket between towers, with what the teacher and the head find.",
    "Many like things, and thin ones, are joined or missed.",
)

# %% [markdown]
# Recall is the limit. A thing of fewer than about four patches is seldom found, one that something hides in the middle becomes two,
# and a rider and a horse can be one. A collar can part a head from its body, as it does the astronaut's; [`pick`](#cwlib.Things.pick) mends that only where the two overlap. A wall or a bush that stands out can score highly.
#
# ## What we learned
#
# A thing is what a walk does not leave. That rule finds the clear ones, and collages of them teach the rest. [Your own photographs](photos.ipynb) picks a thing by a point, and
# [The command line](../command.md) writes pseudo-labels.
