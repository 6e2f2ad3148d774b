# %% [markdown]
# # Your own photographs
#
# What does the default model find in your pictures? Set `folder` and run this notebook, or copy its
# lines. The library installs without the book, with `pip install .` in a checkout.

# %% tags=["parameters"]
folder = None  # a folder of your photographs; None uses built-in ones
most = 8  # how many of them to show
categories = 3  # including the background
model_file = None  # a model from `cwlib train`; None is the default model
device = "cpu"

# %% tags=["remove-cell"]
from cwlib.book import check_parameters, display

check_parameters(In)

# %%
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import cwlib
from cwlib import datasets

if folder:
    photos = [sample.source for sample in datasets.folder(folder)]
else:
    photos = load_sample_images().images  # A pagoda and a flower.
photo = photos[0]

# %% [markdown]
# ## One photograph
#
# `cwlib.segment(photo)` takes a path, a PIL image, an array or a (C, H, W) tensor, or a list or batch of them. A [`Segmenter`](#cwlib.Segmenter) does the
# same with a model, device and precision of your choice. The result shows itself: the photograph,
# its regions and its objects.

# %% mystnb={"image": {"alt": "A photograph, its regions and its objects."}}
segment = cwlib.Segmenter(model_file, device=device, precision="float32")
result = segment(photo)
result

# %% [markdown]
# Every array has the photograph's own size. Objects cover the whole picture, background included,
# and are numbered from the largest.

# %% tags=["nbval-check-output"]
for name in ("objects", "regions", "masks", "boxes", "slots", "salience"):
    print(f"result.{name}:", getattr(result, name).shape)

# %% [markdown]
# `scores` says how much each object is like a thing, and `salience` is the backbone's attention to it, relative to the
# picture's mean. Here are the two most salient, which their masks and boxes cut out.

# %%
subjects = (-result.salience).argsort()[:2]
cutouts = []
for number in subjects:
    cutout = result.image.copy()
    cutout.putalpha(Image.fromarray(result.masks[number]))
    cutouts.append(ImageOps.pad(cutout.crop(result.boxes[number].tolist()), (300, 300)))

# %% tags=["remove-input"]
titles = [f"salience {result.salience[number]:.1f}" for number in subjects]
display.figure(
    display.gallery([cutouts], titles),
    "Salient objects, each cut out.",
    "The most salient objects.",
)

# %% [markdown]
# ## Just the subject
#
# `cwlib.foreground(photo)`, or a [`Finder`](#cwlib.Finder), gives one mask for the salient object, with
# its soft form, a box and a cut-out.

# %% mystnb={"image": {"alt": "The photograph's subject, cut out."}}
subject = cwlib.Finder(device=device, precision="float32")(photos[-1])
print(subject.mask.shape, subject.soft.dtype, subject.box)
subject

# %% [markdown]
# ## Things, and the one under a point
#
# `cwlib.detect(photo)`, or a [`Detector`](#cwlib.Detector), leaves out the background and gives each [thing](things.ipynb) a
# score. `cwlib.analyse(photo)` gives objects, things and the subject for the cost of one pass.

# %% mystnb={"image": {"alt": "The photograph in grey, with its confident things tinted."}}
things = cwlib.Detector(device=device, precision="float32")(photo)
print(things.above(0.15).scores.round(1))
things

# %% mystnb={"image": {"alt": "The thing at the middle of the photograph, cut out."}}
x, y = things.image.width // 2, things.image.height // 2
None if things.at(x, y) is None else ImageOps.contain(things.pick(x, y), (300, 300))

# %% [markdown]
# ## Fewer or more objects
#
# `max_objects` sets a ceiling. For more objects, lower the model's `split` setting.

# %%
coarse = segment(photo, max_objects=2)
finer = cwlib.Segmenter(model_file, backbone=segment.backbone)
finer.model.settings = finer.model.settings.replace(split=0.002)
row = [found.overlay() for found in (coarse, result, finer(photo))]

# %% tags=["remove-input"]
display.figure(
    display.gallery([row], ["max_objects=2", "Default", "split=0.002"]),
    "The same photograph with few, the default number and many objects.",
    "Three levels of detail.",
)

# %% [markdown]
# ## A collection
#
# [`cwlib.categorise`](#cwlib.categorise) gives like objects one label across all photographs, with 0 for the
# background. It works best with ten or more objects for each category. Without a folder, the
# collection here is two photographs, each whole and as a mirrored close-up.

# %%
if not folder:
    photos += [pixels[30:-30, 560:80:-1] for pixels in photos]
found = segment(photos)
labels = cwlib.categorise(found, categories)

# %% tags=["remove-cell"]
tinted = [one.overlay(label) for one, label in zip(found[:most], labels, strict=False)]
rows = [tinted[start : start + 2] for start in range(0, len(tinted), 2)]

# %% tags=["remove-input"]
display.figure(
    display.gallery(rows),
    "A collection of photographs, in which each kind of subject has its own colour.",
    "One colour for each category. Light blue is the background.",
)

# %% [markdown]
# ## What we learned
#
# One call gives masks, boxes and slot vectors. For whole folders, and to train on your own pictures,
# use [the command line](../command.md). The [model card](../model-card.md) says what not to expect.
