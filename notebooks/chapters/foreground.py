# %% [markdown]
# # A better foreground
#
# ```{note}
# Everything in this chapter is cwlib's own, and none of it is a claim of either paper.
# ```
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


titles = ["Image", "First guess", "Trained head", "Edges refined", "Result"]
shown = {"stages": "flower china astronaut", "failures": "rocket coins"}
for name, photos in shown.items():
    rows = [stages(sample.image()) for sample in examples(photos, dataset, data)]
    display.figure(name, display.gallery(rows, titles))

# %% [markdown]
# ```{glue:figure} stages
# :alt: Three photographs, each with a rough first guess, the head's mask, its refinement, and a cut-out with a box.
#
# From the first guess to the cut-out and its box.
# ```
#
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
# 4. **Rivals are dropped.** On a new photograph, {doc}`walks along the attention <beyond>` group the
#    patches. A group whose mean logit is below 0.7 of the best group's is removed, and the box goes
#    round the largest piece of one group.
# 5. **The subject stays whole.** The {doc}`things head <things>` grows a mask from the foreground, and the box takes in what it finds above and
#    below. If that thing holds the foreground and runs off the bottom, as in a portrait, the mask takes in all of it.
#
# ```{literalinclude} ../../cwlib/salient.py
# :pyobject: SalientHead.target
# :dedent:
# ```
#
# ## Results

# %% tags=["remove-cell", "nbval-check-output"]
rows = results.saliency(results.own("foreground-seeds", task="saliency"))
display.measured("seeds", results.each_seed(rows, "cwlib"), ["Seed", "Outcome"], ["IoU", "Area"])
every = results.scores("foreground", "saliency").query("Method == 'Default'")
final = every[every["Budget"].notna()].assign(Method="cwlib")
columns = ["Acc", "IoU", "IoU, small", "IoU, large", "maxF", "maxF (authors)", "MAE"]
display.measured("results", final, ["Method"], [*columns, "CorLoc", "CorLoc, own box"])
first = rows[(rows["seed"] == 0) & ~rows["Images"].str.contains("train")].replace(
    {"Default": "Rivals dropped, mask sharpened"}
)
first = first.sort_values("Method", key=lambda names: names.str[0].map("FTER".index), kind="stable")
display.measured("steps", first, ["Method"], ["IoU", "IoU, small", "IoU, large", "CorLoc"])
whole = every[every["Budget"].isna()]
shown = ["Acc", "IoU", "IoU (authors)", "maxF", "maxF (authors)", "CorLoc"]
whole = whole.rename(columns={"recipe": "Model"}).reindex(
    columns=["run", "Model", "Images", *shown]
)
display.table("whole", results.over_seeds(whole, ["Images", "Model"], shown))
published = results.reported_by_dataset("Saliency", "IoU", "CorLoc")
display.table("published", published[["Method", "ECSSD IoU", "DUTS-TE IoU", "VOC07 CorLoc"]])
shipped = results.own("foreground-whole", task="saliency").set_index("dataset")
best = published.set_index("Method").max()
gains = {
    "ecssd": shipped.loc["ECSSD", "IoU (authors)"] - best["ECSSD IoU"],
    "duts": shipped.loc["DUTS-TE", "IoU (authors)"] - best["DUTS-TE IoU"],
    "voc": shipped.loc["VOC07", "CorLoc"] - best["VOC07 CorLoc"],
}
assert min(gains.values()) > 0
timed = results.curve(rows["curve"].iloc[0])
display.numbers(
    **gains,
    seconds=f"{timed['training_seconds']:.0f}",
)

# %% [markdown]
# {doc}`../experiments/foreground` trains on 800 images of DUTS-TR and 205 of VOC `train`, which took
# {glue:text}`seconds` seconds on one CPU core from cached features. Settings were chosen on those
# images' labels, and ECSSD and VOC `val` were scored once, afterwards. *Small* objects cover less than a
# tenth of the image, and *large* ones more than six tenths.
#
# ```{glue:md} results
# :format: myst
# ```
#
# ```{glue:md} seeds
# :format: myst
# ```
#
# *CorLoc* boxes the mask's largest piece, as the papers do. *Own box* is the one that
# {func}`cwlib.foreground` returns. With 217 images, CorLoc has a standard error of about three points.
#
# Each stage earns its place:
#
# ```{glue:md} steps
# :format: myst
# ```
#
# ## On whole test sets
#
# The model that ships was scored on all of ECSSD, DUTS-TE and VOC 2007 `trainval`. It was neither trained nor
# tuned on an image of DUTS-TE. Of VOC07's 5,011, it was trained on the 205 that are also in VOC 2012 `train`, and their
# labels helped to choose its settings. *IoU (authors)* counts only the pure white of a grey truth mask, as FOUND's and
# PEEKABOO's code does, so it is the one to compare. ECSSD was scored with step 5 of the recipe. DUTS-TE, VOC07 and the five seeds
# above were scored without it.
#
# :::{table} **Measured** under the native protocol, with DINOv2 ViT-S/14 at 1,024 patches.
# ```{glue:md} whole
# :format: myst
# ```
# :::
#
# :::{table} **Reported** on the same images, with DINO backbones: by PEEKABOO's slides, and in the last row by FOUND's paper.
# ```{glue:md} published
# :format: myst
# ```
# :::
#
# It is ahead of the best of those rows by {glue:text}`ecssd` points on ECSSD, {glue:text}`duts` on DUTS-TE and
# {glue:text}`voc` on VOC07. Part of that is the newer backbone. MOVE and SEMPART are said to reach about 71 and 75 on
# DUTS-TE, which we have not confirmed, so we do not claim the best score.
#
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
#
# ```{glue:figure} failures
# :alt: Two photographs on which the mask or the box is wrong.
#
# Thin structures are lost, and a box among equals is arbitrary.
# ```
#
# ## What we learned
#
# A guess that knows which side is the foreground, and a rule that returns to it, make self-training
# safe. Colour edges supply most of the rest. {doc}`photos` puts the model to use.
