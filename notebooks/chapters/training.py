# %% [markdown]
# # Training
#
# Do the walks really teach slots to find objects, and what does it cost?
#
# ## A short run
#
# We train the paper's head and loss on generated scenes, whose true masks are exact and never shown
# to it. The backbone is a real DINO ViT-S/16. To fit in a minute, the run is short, its batches are small, and it sees one fixed
# view of each image.

# %% tags=["parameters"]
dataset = "scenes"  # or voc or coco, under the data root
data = None
backbone = "vit_small_patch16_224.dino"
slots = 4
steps = 200
seed = 0
device = "cpu"

# %% tags=["hide-input"]
import copy

import numpy as np
import pandas as pd
import torch
from PIL import Image

from cwlib import CyclicWalks, datasets, preset, protocols, train
from cwlib.backbone import Backbone
from cwlib.baselines import kmeans_masks
from cwlib.book import check_parameters, display
from cwlib.inference.results import overlay
from cwlib.masks import to_labels

check_parameters(In)

# %%
settings = preset("paper", dataset, backbone=backbone, slots=slots, seed=seed)
settings = settings.replace(
    steps=steps, batch_size=16, warmup=30, decay="cosine", views=1, size=224
)
frozen = Backbone.of(settings, device=device, precision="float32")
heads = {0: CyclicWalks(settings, frozen.width).to(frozen.device)}


def keep(run):
    if len(run.losses) % (steps // 200 * 10 or 10) == 0 or len(run.losses) == steps:
        heads[len(run.losses)] = copy.deepcopy(run.model)


run = train(settings, datasets.load(dataset, "train", data), frozen, watch=keep, progress=False)

# %% tags=["remove-cell"]
fig, axis = display.chart(2.0)
axis.plot(range(1, steps + 1), run.losses)
axis.set(xlabel="Step", ylabel="Loss")

held_out = datasets.load(dataset, "val", data)


def predict(case):
    masks = {f"Step {step}": head.masks(case.features[None])[0] for step, head in scored.items()}
    masks["k-means"] = kmeans_masks(case.features, slots, settings.temperature)
    return {name: to_labels(soft, case.image.size) for name, soft in masks.items()}


def frame(head):
    labels = [to_labels(head.masks(case.features[None])[0], case.image.size) for case in shown]
    tinted = [overlay(case.image, each) for case, each in zip(shown, labels, strict=True)]
    return Image.fromarray(np.hstack(tinted)).resize((720, 240))


shown = [case for case, _ in protocols.cases(held_out[:3], frozen, settings.size, "standard")]
frames = {step: frame(head) for step, head in heads.items()}
scored = {step: heads[step] for step in (0, *list(heads)[3:7:3], steps)}
scores = protocols.evaluate(predict, held_out, frozen, settings.size, progress=False)
table = pd.DataFrame(scores).T[["mBO-i", "FG-ARI", "ARI", "masks"]]

# %% tags=["remove-input"]
display.figure(
    fig,
    "The training loss, which falls and then levels off.",
    "The loss cannot reach zero: it is a cross-entropy against a target that has entropy of its own.",
)

# %% tags=["remove-input"]
display.film(
    frames,
    "Three held-out images, tinted by slot",
    "**Move the slider** to watch slots form on held-out images.",
)

# %% tags=["remove-input"]
display.table(
    table.rename(columns={"masks": "Masks"}).reset_index(names="Head"),
    f"**Measured** on {len(held_out)} held-out images ({dataset}) with {backbone}, under the [standard protocol](../protocols.md).",
)

# %% [markdown]
# *mBO-i* is each true shape's best overlap with a mask. *ARI* asks whether pairs of pixels are grouped as the truth
# groups them, and *FG-ARI* asks that of the shapes' pixels alone.
#
# Even untrained slots follow the shapes a little, since masks are walks on DINO's features. Training parts the
# shapes from the ground. But it ends with all shapes in one slot, so mBO-i does not rise, FG-ARI
# falls to almost nothing, and the spare slots go to the shapes' edges, a failure that the paper also
# shows. k-means does better. [Beyond the paper](beyond.ipynb) returns to this.
#
# Training amplifies rounding, so its end differs a little between processors. The tests therefore
# check the first loss exactly, and the rest with a margin.

# %% tags=["nbval-check-output"]
print(f"first loss: {run.losses[0]:.3f}")
if (dataset, backbone, slots, steps, seed) == ("scenes", "vit_small_patch16_224.dino", 4, 200, 0):
    assert run.losses[-1] < 0.9 * run.losses[0]
    assert scores[f"Step {steps}"]["FG-ARI"] < scores["Step 0"]["FG-ARI"] / 2

# %% [markdown]
# ## The fast path
#
# The equations of the last two chapters are in the library as written, but training does not run
# them. It gets the same numbers with these savings.
#
# **The backbone is frozen**, so a view's features never change. They are computed once and
# [cached on disk](../running.md). The price is a fixed set of random views, `views` for each image;
# `views=0` draws fresh ones on every step, as the paper does.
#
# **There are far fewer slots than patches.** Since $q\,(x W_k^\top)^\top = (q W_k)\,x^\top$, the
# key matrix can act on $K$ queries and not on $N$ patches. So can the value matrix, and so can the
# last layer of the input MLP, but for one scale factor for each patch.
#
# **The P-W-P loss reads $N \times N$ matrices, but its gradients are $N \times K$.** With
# $R = S / M_{pwp}$, entry by entry and up to the averaging,
#
# $$
# \begin{aligned}
# \partial L / \partial M_{x,\hat s} &= -R \, M_{\hat s,x}^\top, \\
# \partial L / \partial M_{\hat s,x} &= -M_{x,\hat s}^\top R .
# \end{aligned}
# $$
#
# [`cwlib.fast`](#cwlib.fast) makes a few rows of $S$ and $M_{pwp}$ at a time, adds their part of the loss and
# of both gradients, and throws them away.

# %%
exact = copy.deepcopy(run.model).double()
features = frozen(protocols.view("standard", 224).pixels(held_out[0].image())[None]).double()
quick, plain = (
    torch.autograd.grad(loss(features), list(exact.parameters()))
    for loss in (exact.loss, exact.plain_loss)
)
gap = max((a - b).abs().max().item() for a, b in zip(quick, plain, strict=True))
assert gap < 1e-10  # The gradients agree to ten decimal places.

# %% [markdown]
# A cached view also keeps its target. Usually few entries are not zero, and a CPU then takes the walk
# only there. [Speed and memory](efficiency.ipynb) measures what all this saves.
#
# ## What we learned
#
# The walks alone make slots that follow what is alike in a picture, which need not be one object each. Nearly all of the plain step's time goes into recomputing
# frozen features, and without that a CPU is enough for real experiments. [Object discovery](discovery.ipynb) is one.
