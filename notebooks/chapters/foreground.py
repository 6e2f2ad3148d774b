# %% [markdown]
# # A better foreground
#
# > Everything in this chapter is cwlib's own, and none of it is a claim of either paper.
#
# Can a small head, trained without labels, beat PEEKABOO's reported scores on every seed?

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # ecssd, duts, dut-omron or voc draws the galleries from that dataset
data = None  # the data root
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import numpy as np
import torch
from PIL import ImageDraw

from cwlib import Finder
from cwlib.book import check_parameters, display, results
from cwlib.book.photos import examples
from cwlib.images import Whole
from cwlib.masks import refine
from cwlib.salient import SalientHead

check_parameters(In)
results.include(records)
torch.set_grad_enabled(False)
finder = Finder(device=device, precision="float32")


def stages(image):
    view = Whole(finder.model.settings.size, finder.backbone.patch)
    seen = finder.backbone.look(view.pixels(image)[None], [*finder.outputs, "heads"])
    guess = finder.model.guess(seen["features"][0], seen["heads"][0]).sigmoid()
    head = finder.model(seen["features"], seen["keys"]).sigmoid()
    found = finder.from_features(image, seen)
    cutout = found.cutout()
    if found.box:
        ImageDraw.Draw(cutout).rectangle(found.box, outline="#0173b2", width=image.width // 100)
    return [image, guess, head[0], refine(head, image, near=True)[0], cutout]


def gallery(names):
    rows = [stages(sample.image()) for sample in examples(names, dataset, data)]
    return display.gallery(rows, ["Image", "First guess", "Head", "Refined", "Result"])


# %% tags=["remove-input"]
display.figure(
    gallery("flower china astronaut"),
    "Three photographs, each with a rough first guess, the head's mask, its refinement, and a cut-out with a box.",
    "From the first guess to the cut-out and its box.",
)

# %% [markdown]
# ## The recipe
#
# The head is two layers on the features and keys of DINOv2 ViT-S/14, 49,281 numbers in all. As in
# FOUND, it learns from a first guess and then from itself.
#
# 1. **The first guess is a walk.** From each patch, step to a similar one. A patch is foreground if
#    the walker tends to land where the class token looks, and not on the image's border.
# 2. **Colour does the teaching.** A backbone's features bleed about half a patch past an object. Each
#    target is moved onto the photograph's edges, so the head learns to take that halo off.
# 3. **A failed mask cannot teach itself.** If the class token attends no more to the head's foreground
#    than to its background, the first guess is the target again. That rules out empty, full and
#    inverted masks as resting points.
# 4. **Rivals are dropped.** On a new photograph, [walks along the attention](beyond.ipynb#a-third-walk) group the
#    patches. A group whose mean logit is below 0.7 of the best group's is removed, and the box goes
#    round the largest piece of one group.
# 5. **The subject stays whole.** The [things head](things.ipynb) grows a mask from the foreground, and the box takes in what it finds above and
#    below. If that thing holds the foreground and runs off the bottom, as in a portrait, the mask takes in all of it.

# %% tags=["remove-input"]
display.source(SalientHead.target)

# %% [markdown]
# ## Results
#
# *IoU* is the overlap with the true mask, and *CorLoc* the share of images whose box is right; see the
# [definitions](../protocols.md#the-salient-object). The tables in this section leave out step 5, and those of the next include it.

# %% tags=["remove-cell"]
rows = results.own_saliency("foreground-seeds")
every = results.scores("foreground", "saliency").query("Method == 'Default'")
final = every[every["Budget"].notna()].assign(Method="cwlib")
first = rows[(rows["seed"] == 0) & ~rows["Images"].str.contains("train")].replace(
    {"Default": "Rivals dropped, mask sharpened"}
)
first = first.sort_values("Method", key=lambda names: names.str[0].map("FTER".index), kind="stable")
whole = every[every["Budget"].isna()]
shown = ["IoU (authors)", "CorLoc", "IoU", "maxF (authors)"]
whole = whole.reindex(columns=["run", "Images", "recipe", *shown])
by = ["Images", *["recipe"] * (whole["recipe"].nunique() > 1)]
published = results.reported_by_dataset("Saliency", "IoU", "CorLoc")
shipped = results.own("foreground-whole", task="saliency").set_index("dataset")
best = published.set_index("Method").max()
gains = {
    "ecssd": shipped.loc["ECSSD", "IoU (authors)"] - best["ECSSD IoU"],
    "duts": shipped.loc["DUTS-TE", "IoU (authors)"] - best["DUTS-TE IoU"],
    "voc": shipped.loc["VOC07", "CorLoc"] - best["VOC07 CorLoc"],
}
assert min(gains.values()) > 0
seeds = results.each_seed(rows, "cwlib")
assert seeds["Outcome"].eq("Found").all() and seeds["IoU"].min() > best["ECSSD IoU"]
assert first.query("dataset == 'ECSSD'")["IoU"].is_monotonic_increasing
timed = results.curve(rows["curve"].iloc[0])
seconds = f"{timed['training_seconds']:.0f}"

# %% tags=["remove-input", "nbval-check-output"]
display.say(
    f"[The foreground experiment](../experiments/foreground.ipynb) trains on 800 images of DUTS-TR and 205 of VOC `train`, which took {seconds} seconds on one CPU core from cached features. Settings were chosen on those images' labels, and ECSSD and VOC `val` were scored once, afterwards. *Small* objects cover less than a tenth of the image, and *large* ones more than six tenths."
)
display.measured(
    final, ["Method"], ["IoU", "IoU, small", "IoU, large", "maxF", "CorLoc", "CorLoc, own box"]
)
display.measured(seeds, ["Seed", "Outcome"], ["IoU", "Area"])

# %% [markdown]
# *CorLoc* boxes the mask's largest piece, as the papers do. *Own box* is the one that
# [`cwlib.foreground`](#cwlib.foreground) returns. With 217 images, CorLoc has a standard error of about three points.
#
# Each stage earns its place:

# %% tags=["remove-input", "nbval-check-output"]
display.measured(first, ["Method"], ["IoU", "CorLoc", "IoU, small"])

# %% [markdown]
# ## On whole test sets
#
# The model that ships was scored on all of ECSSD, DUTS-TE and VOC 2007 `trainval`. It was neither trained nor
# tuned on an image of DUTS-TE. Of VOC07's 5,011, it was trained on the 205 that are also in VOC 2012 `train`, and their
# labels helped to choose its settings. The things head of step 5 was trained on 1,200 others, without their labels.
# *IoU (authors)* counts only the pure white of a grey truth mask, as FOUND's and PEEKABOO's code does, so it is the one to compare.

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    results.over_seeds(whole, by, shown),
    "**Measured** under the native protocol, with DINOv2 ViT-S/14 at 1,024 patches.",
)
display.table(
    published[["Method", "ECSSD IoU", "DUTS-TE IoU", "VOC07 CorLoc"]],
    "**Reported** on the same images, with DINO backbones: by PEEKABOO's slides, and in the last row by FOUND's paper.",
)
display.say(
    f"It is ahead of the best of those rows by {gains['ecssd']:.1f} points on ECSSD, {gains['duts']:.1f} on DUTS-TE and {gains['voc']:.1f} on VOC07. Part of that is the newer backbone. MOVE and SEMPART are said to reach about 71 and 75 on DUTS-TE, which we have not confirmed, so we do not claim the best score."
)

# %% [markdown]
# ## Failures

# %% tags=["nbval-check-output"]
for name, pixels in {
    "grey": np.full((300, 400), 0.5),
    "gradient": np.indices((300, 400))[1] / 400,
}.items():
    print(name, finder(pixels))

# %% [markdown]
# An image whose colour is flat or changes evenly has no foreground. Other pictures get an answer,
# which can be wrong:

# %% tags=["remove-input"]
display.figure(
    gallery("rocket coins"),
    "Two photographs on which the mask or the box is wrong.",
    "Thin structures are lost, and a box among equals is arbitrary.",
)

# %% [markdown]
# ## What we learned
#
# A guess that knows which side is the foreground, and a rule that returns to it, make self-training
# safe. Colour edges supply most of the rest. [Your own photographs](photos.ipynb) puts the model to use.
