# %% [markdown]
# # The two walks
#
# What can train slots, if there are no labels and nothing is reconstructed?

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # voc, coco or scenes shows that dataset's first image
data = None  # the data root
device = "cpu"

# %% tags=["hide-input"]
import pandas as pd
import torch
from PIL import Image

from cwlib import Segmenter, preset, walks
from cwlib.book import ROOT, check_parameters, display
from cwlib.book.photos import examples
from cwlib.images import View
from cwlib.inference.results import PALETTE

check_parameters(In)
torch.set_grad_enabled(False)
segmenter = Segmenter(ROOT / "book/models/grouping.safetensors", device=device, precision="float32")
pixels = View(448).pixels(examples("coffee", dataset, data)[0].image())
batch = segmenter.model.parts(segmenter.backbone(pixels[None]))
parts, slots = batch[0].cpu(), segmenter.model.slots(batch)[0].cpu()

# %% tags=["remove-input"]
chains = {
    "The network": [
        "Image",
        "#Backbone",
        "<i>N</i> parts",
        "*Slot attention",
        "<i>K</i> slots, the whole",
    ],
    "Whole, parts, whole": ["A slot", "Any patch", "Any slot", "=Is it the same slot?"],
    "Parts, whole, parts": ["A patch", "Any slot", "Any patch", "=Is it a similar patch?"],
}
display.flow(chains, "The method in one picture, after the paper's Figure 2.")

# %% [markdown]
# ## One step
#
# Put a walker on a vector of one set, and let it step to another set, preferring vectors that point
# the same way. With $f$ scaling to unit length, the chances are (equation 4)
#
# $$
# M_{a,b} = \operatorname{softmax}\left(f(a) f(b)^\top / \tau\right).
# $$

# %% tags=["remove-input"]
display.source(walks.transition)

# %% [markdown]
# The step up from the patches $x$ to the finished slots $\hat s$, $M_{x,\hat s}$, is the segmentation. The temperature $\tau$ sets
# how decided it is.

# %% tags=["nbval-check-output"]
paper = preset("paper")
up = walks.transition(parts, slots, paper.temperature)
print(f"A patch steps to its favourite slot with a mean chance of {up.amax(dim=1).mean():.3f}.")

# %% tags=["remove-cell"]
temperatures = [0.03, 0.1, 0.3, 1]
palette = torch.tensor(PALETTE[: len(slots)] / 255).float()
blends = [(walks.transition(parts, slots, t) @ palette).view(32, 32, 3) for t in temperatures]
titles = ["Image", *(rf"$\tau$ = {t}" for t in temperatures)]

# %% tags=["remove-input"]
display.figure(
    display.gallery([[pixels, *blends]], titles),
    "A photograph and four maps of its slots, which fade from sharp colours to uniform grey.",
    "Each patch mixes the slots' colours by its chance of stepping to them.",
)

# %% [markdown]
# ## Whole, parts, whole
#
# Start at a slot, step down to a patch and up again. If slots cover different things, the walker
# returns to its own, so the loss of this *W-P-W* walk is a cross-entropy, CE, with the identity matrix $I$ (equation 5):
#
# $$
# \begin{aligned}
# M_{wpw} &= M_{\hat s,x} M_{x,\hat s}, \\
# L_{wpw} &= \operatorname{CE}(M_{wpw}, I).
# \end{aligned}
# $$

# %% tags=["remove-input"]
display.source(walks.whole_parts_whole)

# %% [markdown]
# ## Parts, whole, parts
#
# The *P-W-P* walk starts at a patch. A few slots cannot send a thousand walkers each back to its own patch, so it
# is enough to land on a *similar* one. The target $S$ keeps the pairs whose cosine
# $F = f(x) f(x)^\top$ reaches a threshold $\gamma$ (equation 6):
#
# $$
# \begin{aligned}
# M_{pwp} &= M_{x,\hat s} M_{\hat s,x}, \\
# S_{ij} &\propto [F_{ij} \ge \gamma] \, e^{F_{ij} / \tau_S}, \\
# L_{pwp} &= \operatorname{CE}(M_{pwp}, S).
# \end{aligned}
# $$

# %% tags=["remove-input"]
display.source(walks.target)

# %% [markdown]
# The bracket is 1 if it holds and 0 if not, and $\tau_S$ is the target's temperature. The paper's text has $\tau_S = 1$ and its released code $\tau_S = \tau$; [Papers, code and protocols](differences.ipynb) lists
# such differences.

# %% tags=["remove-cell"]
starts = [(9, 15), (24, 9), (28, 29)]
matrices = [walks.target(parts, gamma, paper.temperature) for gamma in (0.3, 0.7)]
matrices.append(walks.parts_whole_parts(parts, slots, paper.temperature))
scaled = [
    (matrix / matrix.amax(1, keepdim=True)).sqrt().view(32, 32, 32, 32) for matrix in matrices
]
titles = ["Start", r"$S$, $\gamma$ = 0.3", r"$S$, $\gamma$ = 0.7", "Walk"]
fig = display.gallery([[pixels, *(matrix[start] for matrix in scaled)] for start in starts], titles)
display.mark_starts(fig, starts, segmenter.backbone.patch)


small = View(336).pixels(image := Image.fromarray(pixels))
fewer = segmenter.model.parts(segmenter.backbone(small[None]))[0]
shown = {"The photograph": (image, walks.cosine(fewer, fewer).view(-1, 24, 24))}

# %% tags=["remove-input"]
still = walks.target(fewer, 0.7, 0.3)[7 * 24 + 12].view(24, 24).sqrt()
display.walk_figure(
    shown,
    still,
    "**Point at the photograph and move the sliders.** It stays bright where $S$ sends a walker from the marked patch. The threshold decides which patches count, and the temperature how evenly they share.",
    temperature=0.3,
    threshold=0.7,
)

# %% tags=["remove-input"]
display.figure(
    fig,
    "For three starting patches, heat maps of the target at two thresholds and of the walk.",
    "One row of $S$ and of $M_{pwp}$ for each marked patch (square roots, scaled to the largest). The target is local. A walk through a few slots cannot be, and the best that it can do is to spread over the thing that the patch belongs to.",
)

# %% [markdown]
# ## What each walk notices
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

# %%
tau, goal = paper.temperature, walks.target(toy, paper.threshold, paper.temperature)
losses = {
    name: (
        walks.cross_entropy(walks.whole_parts_whole(toy, pair, tau), torch.eye(2)).item(),
        walks.cross_entropy(walks.parts_whole_parts(toy, pair, tau), goal).item(),
    )
    for name, pair in solutions.items()
}
table = [(name, abs(wpw), pwp) for name, (wpw, pwp) in losses.items()]
both, some = losses.values()
assert max(abs(both[0]), abs(some[0])) < 0.1 and some[1] > both[1] + 1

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

# %% tags=["remove-input"]
display.figure(
    display.gallery(rows, titles, ["All", "Two objects"]),
    "Two solutions for a toy scene. Both give an identity matrix, but one leaves most patches undecided.",
    "Both solutions bring every slot home. In the second, the background and the third object belong to neither slot (the middle colour is one half), and no walk from a slot ever visits them.",
)

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    pd.DataFrame(table, columns=["Slots take", "W-P-W", "P-W-P"]),
    "The two losses on the toy scene, averaged over rows.",
    decimals=2,
)

# %% [markdown]
# W-P-W is content with both. P-W-P starts a walker on every patch, so it notices what was left out. The head in this
# chapter's pictures was trained on P-W-P alone, which [in our runs](ablations.ipynb) loses little.
#
# ## What we learned
#
# One walk keeps slots apart, and the other makes them cover the picture. The paper minimises
# $L = \alpha L_{wpw} + \beta L_{pwp}$ (equation 7), with weights $\alpha$ and $\beta$, which [Training](training.ipynb) now does.
