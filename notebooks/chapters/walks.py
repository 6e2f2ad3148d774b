# %% [markdown]
# # The two walks
#
# What can train slots, if there are no labels and nothing is reconstructed?
#
# ```{glue:figure} overview
# :alt: An image passes through a frozen backbone to parts and through slot attention to the whole. Two round trips between them give the two losses.
#
# The method in one picture, after the paper's Figure 2.
# ```
#
# ## One step
#
# Put a walker on a vector of one set, and let it step to another set, preferring vectors that point
# the same way. With $f$ scaling to unit length, the chances are (equation 4)
#
# $$
# M_{a,b} = \operatorname{softmax}\left(f(a) f(b)^\top / \tau\right).
# $$
#
# ```{literalinclude} ../../cwlib/walks.py
# :pyobject: transition
# ```
#
# The step up from patches to slots, $M_{x,\hat s}$, is the segmentation. The temperature $\tau$ sets
# how decided it is.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # voc, coco or scenes shows that dataset's first image
data = None  # the data root
device = "cpu"

# %% tags=["hide-input"]
import pandas as pd
import torch
from PIL import Image

from cwlib import Segmenter, preset, walks
from cwlib.book import check_parameters, display
from cwlib.book.photos import examples
from cwlib.images import View
from cwlib.inference.results import PALETTE

check_parameters(In)
torch.set_grad_enabled(False)
segmenter = Segmenter(device=device, precision="float32")
pixels = View(448).pixels(examples("coffee", dataset, data)[0].image())
batch = segmenter.model.parts(segmenter.backbone(pixels[None]))
parts, slots = batch[0].cpu(), segmenter.model.slots(batch)[0].cpu()

# %% tags=["nbval-check-output"]
paper = preset("paper")
up = walks.transition(parts, slots, paper.temperature)
print(f"A patch steps to its favourite slot with a mean chance of {up.amax(dim=1).mean():.3f}.")

# %% tags=["remove-cell"]
chains = {
    "The network": ["Image", "#Backbone", "$N$ parts", "*Slot\nattention", "$K$ slots,\nthe whole"],
    "Whole, parts, whole": ["A slot", "Any patch", "Any slot", "=Is it the\nsame slot?"],
    "Parts, whole, parts": ["A patch", "Any slot", "Any patch", "=Is it a\nsimilar patch?"],
}
display.figure("overview", display.flow(chains))
temperatures = [0.03, 0.1, 0.3, 1]
palette = torch.tensor(PALETTE[: len(slots)] / 255).float()
blends = [(walks.transition(parts, slots, t) @ palette).view(32, 32, 3) for t in temperatures]
titles = ["Image", *(rf"$\tau$ = {t}" for t in temperatures)]
display.figure("temperature", display.gallery([[pixels, *blends]], titles))

# %% [markdown]
# ```{glue:figure} temperature
# :alt: A photograph and four maps of its slots, which fade from sharp colours to uniform grey.
#
# Each patch mixes the slots' colours by its chance of stepping to them.
# ```
#
# ## Whole, parts, whole
#
# Start at a slot, step down to a patch and up again. If slots cover different things, the walker
# returns to its own, so the loss asks for the identity matrix (equation 5):
#
# $$
# M_{wpw} = M_{\hat s,x} M_{x,\hat s}, \qquad L_{wpw} = \operatorname{CE}(M_{wpw}, I).
# $$
#
# ```{literalinclude} ../../cwlib/walks.py
# :pyobject: whole_parts_whole
# ```
#
# ## Parts, whole, parts
#
# Now start at a patch. A few slots cannot send a thousand walkers each back to its own patch, so it
# is enough to land on a *similar* one. The target $S$ keeps the pairs whose cosine
# $F = f(x) f(x)^\top$ reaches a threshold $\gamma$ (equation 6):
#
# $$
# M_{pwp} = M_{x,\hat s} M_{\hat s,x}, \qquad
# S_{ij} \propto [F_{ij} \ge \gamma] \, e^{F_{ij} / \tau_S}, \qquad
# L_{pwp} = \operatorname{CE}(M_{pwp}, S).
# $$
#
# ```{literalinclude} ../../cwlib/walks.py
# :pyobject: target
# ```
#
# The paper's text has $\tau_S = 1$ and its released code $\tau_S = \tau$; {doc}`differences` lists
# such differences.

# %% tags=["remove-cell"]
starts = [(9, 15), (24, 9), (28, 29)]
matrices = [walks.target(parts, gamma, paper.temperature) for gamma in (0.3, 0.7)]
matrices.append(walks.parts_whole_parts(parts, slots, paper.temperature))
scaled = [
    (matrix / matrix.amax(1, keepdim=True)).sqrt().view(32, 32, 32, 32) for matrix in matrices
]
titles = ["Start", r"Target, $\gamma$ = 0.3", r"Target, $\gamma$ = 0.7", "Walk"]
fig = display.gallery([[pixels, *(matrix[start] for matrix in scaled)] for start in starts], titles)
display.mark_starts(fig, starts, segmenter.backbone.patch)
display.figure("target", fig)

small = View(336).pixels(image := Image.fromarray(pixels))
fewer = segmenter.model.parts(segmenter.backbone(small[None]))[0]
shown = {"The photograph": (image, walks.cosine(fewer, fewer).view(-1, 24, 24))}
display.walk_figure("live-target", shown, temperature=0.3, threshold=0.7)

# %% [markdown]
# ```{glue:figure} live-target
#
# **Point at the photograph and move the sliders.** It stays bright where $S$ sends a walker from the
# marked patch. The threshold decides which patches count, and the temperature how evenly they share.
# ```
#
# ```{glue:figure} target
# :alt: For three starting patches, heat maps of the target at two thresholds and of the walk.
#
# One row of $S$ and of $M_{pwp}$ for each marked patch (square roots, scaled to the largest). The
# target is local. A walk through a few slots cannot be, and the best that it can do is to spread
# over the thing that the patch belongs to.
# ```
#
# ## Why one walk is not enough
#
# Take a toy scene with a background and three objects, whose features have something in common, and
# give it two slots. In one solution the slots take the background and the objects. In the other they
# take one object each and ignore the rest.

# %%
scene = torch.zeros(12, 12, dtype=torch.long)
scene[1:5, 1:5], scene[2:5, 7:11], scene[7:11, 4:9] = 1, 2, 3
kinds = torch.eye(5)[:4]
kinds[1:, 4] = 0.6  # what the objects share
toy = kinds[scene.flatten()]
solutions = {
    "Background and objects": torch.stack([kinds[0], kinds[1:].mean(dim=0)]),
    "Two objects only": kinds[1:3],
}

# %% tags=["remove-output", "nbval-check-output"]
tau, goal = paper.temperature, walks.target(toy, paper.threshold, paper.temperature)
losses = {
    name: (
        walks.cross_entropy(walks.whole_parts_whole(toy, pair, tau), torch.eye(2)).item(),
        walks.cross_entropy(walks.parts_whole_parts(toy, pair, tau), goal).item(),
    )
    for name, pair in solutions.items()
}
rows = [(name, abs(wpw), pwp) for name, (wpw, pwp) in losses.items()]
display.table("toy-losses", pd.DataFrame(rows, columns=["Slots take", "W-P-W", "P-W-P"]), 2)

# %% tags=["remove-cell"]
rows = [
    [
        PALETTE[scene],
        *walks.transition(toy, pair, tau).T.view(2, 12, 12),
        walks.whole_parts_whole(toy, pair, tau),
    ]
    for pair in solutions.values()
]
titles = ["Scene", "Step to slot 1", "Step to slot 2", "$M_{wpw}$"]
display.figure("toy", display.gallery(rows, titles, list(solutions)))

# %% [markdown]
# ```{glue:figure} toy
# :alt: Two solutions for a toy scene. Both give an identity matrix, but one leaves most patches undecided.
#
# Both solutions bring every slot home. In the second, the background and the third object belong to
# neither slot (the middle colour is one half), and no walk from a slot ever visits them.
# ```
#
# :::{table} The two losses on the toy scene, averaged over rows.
# ```{glue:md} toy-losses
# :format: myst
# ```
# :::
#
# W-P-W is content with both. P-W-P starts a walker on every patch, so it notices what was left out.
#
# ## What we learned
#
# One walk keeps slots apart, and the other makes them cover the picture. The paper minimises
# $L = \alpha L_{wpw} + \beta L_{pwp}$ (equation 7), which {doc}`training` now does.
