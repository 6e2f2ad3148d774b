# %% [markdown]
# # A method of your own
#
# How does an idea of yours get cwlib's cache, checkpoints and records, and a row beside the baselines?
#
# A method is a class with layers, a loss and masks. This one keeps the slots, and asks only that each
# patch lie close to its slot, as in k-means.

# %% tags=["parameters"]
train_on = "scenes:train"  # or, say, folder:holiday, under the data root
tests = "scenes:val"
records = None  # where its records go; None is a temporary folder
device = "cpu"

# %% tags=["remove-cell"]
from cwlib.book import check_parameters, display, results

check_parameters(In)

# %%
import torch

from cwlib import walks
from cwlib.slot_method import SlotMethod


class SoftMeans(SlotMethod):
    own_settings = {"sharpness": 10.0}

    def build(self):
        self.build_slots(self.width)

    def cosines(self, features, generator=None):
        parts = self.parts(features)  # (B, h, w, D) to (B, N, D)
        return walks.cosine(self.slots(parts, generator), parts)  # (B, K, N)

    def loss(self, features, generator=None):
        scores = self.settings.sharpness * self.cosines(features, generator)
        return -scores.logsumexp(dim=1).mean()

    @torch.no_grad()
    def masks(self, features):
        scores = self.settings.sharpness * self.cosines(features)
        return scores.softmax(dim=1).unflatten(2, features.shape[1:3])


small = dict(backbone="vit_small_patch16_224.dino", size=112, train_size=112, views=2)
settings = SoftMeans.recipe("paper", steps=300, batch_size=16, warmup=100, sharpness=20, **small)

# %% [markdown]
# `recipe` takes a [preset](../recipes.md) and any changes, your own settings among them. Those
# settings are all that the rest of cwlib needs:

# %% tags=["remove-output"]
import tempfile

from cwlib.book.study import compare

scratch = tempfile.TemporaryDirectory()
records, runs = records or f"{scratch.name}/records", f"{scratch.name}/runs"
compare(settings, train_on, tests, records=records, runs=runs, device=device, precision="float32")

# %% tags=["remove-cell"]
results.include(records)
rows = results.named(results.last_stage(results.scores("comparison")))
mine = rows[rows["Method"] == "SoftMeans"]
rows = rows[rows["test"].isin(mine["test"]) & (rows["Protocol"] == "standard")]

floor = rows.loc[rows["Method"] == "One segment", "mBO-i"].max()
if (train_on, tests) == ("scenes:train", "scenes:val"):
    assert mine["mBO-i"].min() > floor + results.LEARNED

# %% tags=["remove-input"]
display.measured(rows, ["Method"], ["mBO-i", "FG-ARI"])

# %% [markdown]
# Run again with the same `records`, it is trained again only [if its code computes something
# else](../running.md#when-a-result-is-reused). To see it in [Against the baselines](comparison.ipynb), give that chapter the same `records`.
#
# ## Your images, your backbone
#
# [`cwlib.train`](#cwlib.train) takes a folder, a list of paths or images, or a torch `Dataset`. Any module that maps
# (B, 3, H, W) images to a (B, D, h, w) grid can be the backbone.

# %% tags=["remove-output"]
import cwlib

images = torch.utils.data.TensorDataset(torch.rand(8, 3, 64, 64))
module = torch.nn.Conv2d(3, 32, 8, stride=8)
run = cwlib.train(settings.replace(steps=10), images, module, progress=False)
run.model.save(file := f"{runs}/mine.safetensors", overwrite=True)

# %% tags=["nbval-check-output"]
model = SoftMeans.load(file)
found = cwlib.Segmenter(model, backbone=module)(images[0][0])
print(type(model).__name__, model.settings.sharpness, found.objects.shape)

# %% [markdown]
# A file holds weights and settings, and never code, so only `SoftMeans.load` reads this one.
#
# ## What else a class can set
#
# | To | Set |
# |---|---|
# | change a part of Cyclic Walks | subclass [`cwlib.CyclicWalks`](#cwlib.CyclicWalks), and override `loss`, `slots` or `steps` |
# | read pixels in place of features | `reads = "pixels"` |
# | train on other views, or on several | `sources` |
# | follow a schedule | `self.step`, or `before_step` |
# | give some layers another learning rate | `rate` |
# | run as a CUDA graph | `class Mine(SlotMethod, replayable=True)` |
#
# Draw random numbers from the `generator` that `loss` is given, or a run will not resume exactly. cwlib cannot know
# which of its settings your class reads, so it refuses none of them.
