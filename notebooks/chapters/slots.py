# %% [markdown]
# # Slot attention
#
# How can a thousand patches be summed up in a handful of vectors, one for each thing in the
# picture?
#
# ## Parts
#
# A frozen, self-supervised vision transformer ([Caron et al., 2021](https://arxiv.org/abs/2104.14294); [Darcet et al., 2023](https://arxiv.org/abs/2309.16588)) turns an image into $N$
# feature vectors $x \in \mathbb{R}^{N \times D}$, one for each patch. The paper calls them the
# *parts*. This chapter and the next look inside the book's [grouping model](beyond.ipynb#one-change-at-a-time), which has the
# paper's architecture.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # voc, coco or scenes shows that dataset's first image
data = None  # the data root
device = "cpu"

# %% tags=["hide-input"]
import torch

from cwlib import Segmenter, fast
from cwlib.book import ROOT, check_parameters, display
from cwlib.book.photos import examples
from cwlib.images import View
from cwlib.slots import SlotAttention, compete

check_parameters(In)
torch.set_grad_enabled(False)
segmenter = Segmenter(ROOT / "book/models/grouping.safetensors", device=device, precision="float32")
backbone, model = segmenter.backbone, segmenter.model
pixels = View(448).pixels(examples("astronaut", dataset, data)[0].image())

# %% tags=["nbval-check-output"]
features = backbone(pixels[None])
parts = model.parts(features)
print("patch grid", tuple(features.shape[1:3]), "and parts", tuple(parts.shape[1:]))

# %% tags=["remove-cell"]
centred = parts[0] - parts[0].mean(dim=0)
components = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:3].T
components = components * components.pow(3).sum(dim=0).sign()  # An SVD's signs are arbitrary.
colours = (0.5 + components / (4 * components.std(dim=0))).clamp(0, 1).view(32, 32, 3)
likeness = torch.cosine_similarity(parts[0], parts[0, 8 * 32 + 14], dim=-1).view(32, 32)
titles = ["Image", "Principal components", "Cosine with a patch"]
fig = display.gallery([[pixels, colours, likeness]], titles)
fig.axes[2].plot(14, 8, "o", color="tab:cyan")

# %% tags=["remove-input"]
display.figure(
    fig,
    "A photograph, its patch features shown as colours, and a heat map of likeness to one patch.",
    "Patches of one thing already have similar features. What is missing is a decision about which patches belong together.",
)

# %% [markdown]
# ## Competition
#
# Slot attention ([Locatello et al., 2020](https://arxiv.org/abs/2006.15055)) keeps $K$ vectors $s$, the *slots*. It is cross-attention
# with one change: the softmax runs over the slots, so that they compete for each patch. Each slot
# then takes the weighted mean of the patches that it won (the paper's equations 1 and 2):
#
# $$
# \begin{aligned}
# a_{kn} &= \operatorname{softmax}_k \frac{q(s_k) \cdot k(x_n)}{\sqrt{D}}, \\
# \tilde s_k &= \sum_n \frac{a_{kn}}{\sum_{n'} a_{kn'}} \, v(x_n).
# \end{aligned}
# $$
#
# Here $q$, $k$ and $v$ are learned linear maps, and $D$ is the length of a feature.

# %% tags=["remove-input"]
display.source(compete)

# %% [markdown]
# A gated recurrent unit folds that mean into the slot, $s \leftarrow \mathrm{GRU}(s, \tilde s)$
# (equation 3), and the contest is held three times:

# %% tags=["remove-input"]
display.source(SlotAttention.forward)

# %% [markdown]
# To watch it, we run the rounds by hand and keep each slot's share of every patch.

# %%
head, slots = model.attention, model.initial(1)
inputs = head.norm_inputs(head.encode(parts))
shares = []
for _ in range(head.iterations):
    scores = head.query(slots) @ head.k(inputs).mT
    shares.append(scores.softmax(dim=1).view(-1, 32, 32))
    slots = head.update(slots, compete(scores) @ head.v(inputs))

# %% tags=["remove-cell"]
titles = [f"Slot {number + 1}" for number in range(len(shares[0]))]
rows = [*shares, model.masks(features)[0]]

# %% tags=["remove-input"]
display.figure(
    display.gallery(rows, titles, ["1", "2", "3", "Masks"]),
    "A grid of heat maps, one column for each slot and one row for each round of attention.",
    "Each slot's share of each patch in each round, from 0 (black) to 1 (light). The last row is not attention: it compares the finished slots with the features directly, as [the two walks](walks.ipynb) explains, and it is what the method uses as masks.",
)

# %% [markdown]
# ## Where slots start
#
# Nothing in the equations tells slots apart except their first values: shuffle those, and the
# result is shuffled alike. The paper draws them from one learned Gaussian, so a slot has no fixed
# role. With `initial_slots="learned"`, as here, each has its own starting vector and can specialise.

# %% tags=["nbval-check-output"]
shuffled = head(parts, model.initial(1).flip(1))
assert torch.allclose(shuffled.flip(1), slots, atol=1e-3)  # The order is irrelevant.
quick = fast.slot_attention(head, parts, model.initial(1))
assert torch.allclose(quick, slots, atol=1e-3)  # The fast path agrees.
print("largest share of a patch, by round:", [f"{s.amax(dim=0).mean():.2f}" for s in shares])

# %% [markdown]
# ## What we learned
#
# Slots compete for patches, and end as $K$ vectors that the paper calls the *whole*. Nothing so far
# makes them mean anything. Earlier methods train them by decoding the image or its features
# ([Seitzer et al., 2022](https://arxiv.org/abs/2209.14860)); [the two walks](walks.ipynb) does without a decoder.
