# %% [markdown]
# # Your own photographs
#
# What does the default model find in your pictures? Set `folder` and run this notebook, or copy its
# lines. The library installs without the book, with `pip install .` in a checkout.

# %% tags=["parameters"]
folder = None  # a folder of your photographs; None uses built-in ones
most = 9  # how many of them to show
categories = 4  # including the background
model_file = None  # a model from `cwlib train`; None is the default model
device = "cpu"

# %% tags=["hide-input"]
from PIL import Image, ImageOps

import cwlib
from cwlib import datasets
from cwlib.book import check_parameters, display
from cwlib.book.photos import examples
from cwlib.images import View

check_parameters(In)
samples = datasets.folder(folder) if folder else examples("astronaut")
photo = samples[0].source

# %% [markdown]
# ## One photograph
#
# `cwlib.segment(photo)` takes a path, a PIL image, an array or a (C, H, W) tensor, or a list or batch of them. A {class}`~cwlib.Segmenter` does the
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
# `salience` is the backbone's attention to each object, relative to the picture's mean. Here it picks
# the subjects, which their masks and boxes then cut out.

# %% tags=["remove-output"]
subjects = [number for number in range(len(result)) if result.salience[number] > 0.7][:4]
cutouts = []
for number in subjects:
    cutout = result.image.copy()
    cutout.putalpha(Image.fromarray(result.masks[number]))
    cutouts.append(ImageOps.pad(cutout.crop(result.boxes[number].tolist()), (300, 300)))
titles = [f"salience {result.salience[number]:.1f}" for number in subjects]
display.figure("cutouts", display.gallery([cutouts], titles))

# %% [markdown]
# ```{glue:figure} cutouts
# :alt: Salient objects, each cut out.
#
# The largest salient objects.
# ```
#
# ## Just the subject
#
# `cwlib.foreground(photo)`, or a {class}`~cwlib.Finder`, gives one mask for the salient object, with
# its soft form, a box and a cut-out.

# %% mystnb={"image": {"alt": "The photograph's subject, cut out."}}
subject = cwlib.Finder(device=device, precision="float32")(photo)
print(subject.mask.shape, subject.soft.dtype, subject.box)
subject

# %% [markdown]
# ## Things, and the one under a point
#
# `cwlib.detect(photo)`, or a {class}`~cwlib.Detector`, leaves out the background and gives each {doc}`thing <things>` a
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
# `max_objects` sets a ceiling. For finer objects, lower the model's `split` setting.

# %% tags=["remove-output"]
coarse = segment(photo, max_objects=3)
finer = cwlib.Segmenter(model_file, backbone=segment.backbone)
finer.model.settings = finer.model.settings.replace(split=0.04)
row = [found.overlay() for found in (coarse, result, finer(photo))]
display.figure("levels", display.gallery([row], ["max_objects=3", "Default", "split=0.04"]))

# %% [markdown]
# ```{glue:figure} levels
# :alt: The same photograph with few, the default number and many objects.
#
# Three levels of detail.
# ```
#
# ## A collection
#
# {func}`cwlib.categorise` gives like objects one label across all photographs, with 0 for the
# background. It works best with ten or more objects for each category. Without a folder, the
# collection here is three photographs, each whole and as a mirrored close-up.

# %% tags=["hide-input"]
if folder:
    collection = [sample.source for sample in samples]
else:
    whole = [sample.image() for sample in examples("chelsea flower coffee")]
    close = [View(400, share=0.9, flip=True).pixels(image) for image in whole]
    collection = [*whole, *close]

# %% tags=["remove-output"]
found = [segment(image) for image in collection]
labels = cwlib.categorise(found, categories)

# %% tags=["remove-cell"]
tinted = [one.overlay(label) for one, label in zip(found[:most], labels, strict=False)]
rows = [tinted[start : start + 3] for start in range(0, len(tinted), 3)]
display.figure("collection", display.gallery(rows))

# %% [markdown]
# ```{glue:figure} collection
# :alt: A collection of photographs, in which each kind of subject has its own colour.
#
# One colour for each category. Light blue is the background.
# ```
#
# ## What we learned
#
# One call gives masks, boxes and slot vectors. For whole folders, and to train on your own pictures,
# use {doc}`../command`. The {doc}`../model-card` says what not to expect.
