# %% [markdown]
# # Beyond the paper
#
# > Everything in this chapter is cwlib's own, and none of it is a claim of the paper. The `paper`
# > presets use none of it.
#
# Can a model without a decoder beat k-means, find as many masks as the picture needs, and tell two
# objects of one kind apart?

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # voc, coco or scenes draws the galleries from that dataset
data = None  # the data root
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd
import torch

from cwlib import Segmenter, grouping, walks
from cwlib.book import ROOT, check_parameters, display, results
from cwlib.book.photos import examples
from cwlib.images import View

check_parameters(In)
results.include(records)
torch.set_grad_enabled(False)
segmenter = Segmenter(device=device, precision="float32")


def gallery(names, segment=segmenter):
    found = segment([sample.image() for sample in examples(names, dataset, data)])
    rows = [[result.image, result.overlay(result.regions), result.overlay()] for result in found]
    labels = [f"{len(result.slots)} and {len(result)}" for result in found]
    return display.gallery(rows, ["Image", "Regions", "Objects"], labels)


# %% tags=["remove-input"]
display.figure(
    gallery("astronaut coins flower"),
    "Three photographs, each beside its regions and its objects.",
    "The default model gives two levels: *regions*, which are slots, and the *objects* that subdivide them. Their counts are on the left.",
)

# %% [markdown]
# ## One change at a time
#
# Each rung of [the ladder experiment](../experiments/ladder.ipynb) keeps the changes above it. The ladder describes the
# recipe and did not select it; the [model card](../model-card.md) says how settings were chosen. With one seed,
# a difference of a point or two may be noise. *mBO-i* is each true object's best overlap with a mask, and *mBO-c* each
# class's; [Protocols and scores](../protocols.md) defines them and FG-ARI.

# %% tags=["remove-cell"]
start = results.last_stage(results.own("discovery-coarse"))
start = start.query("Protocol == 'standard' and Method == 'Slots'")
rungs = results.own("ladder")
ladder = pd.concat(
    [start[:1].assign(recipe="0. The paper's recipe"), rungs.query("Method == 'Slots'")]
)
names = {"recipe": "Rung", "masks": "Masks"}
columns = ["mBO-i", "FG-ARI", "mBO-c", "masks"]
last = rungs[rungs["recipe"] == rungs["recipe"].max()]
gains = ladder["mBO-i"].diff().to_numpy()
assert gains[9] == max(gains[1:]) and last["mBO-i"].max() - last["mBO-i"].min() < 2
assert all(gains[rung] < 0 < gains[rung] + gains[rung + 1] for rung in (2, 4)) and gains[7] < 0

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    ladder[["recipe", *columns]].rename(columns=names),
    f"**Measured** on {ladder['Images'].iloc[-1]}, standard protocol, one seed. Rungs 0 and 1 use DINO ViT-S/16 and the rest DINOv2 ViT-S/14. Rung 0 is tested at 320 pixels, and the rest at 448.",
)

# %% [markdown]
# 1. **Short schedule.** 600 steps of 32, at 224 pixels, on 128 random patches of one view an image, from
#    PyTorch's default weights.
# 2. **DINOv2** with registers ([Darcet et al., 2023](https://arxiv.org/abs/2309.16588)), after its final LayerNorm.
# 3. **Position mean removed.** Features also encode where a patch is, which tempts slots to split
#    top from bottom. We subtract the training mean at each position.
# 4. **Learned initial slots**, in place of Gaussian draws.
# 5. **No W-P-W loss.** It rewards using every slot, whether or not the picture has that many things.
# 6. **Softer walks and target**: $\tau = 0.2$, $\tau_S = 0.1$, $\gamma = 0.3$.
# 7. **Eight slots**, as a ceiling and not a quota: the last rung drops those that it does not need.
# 8. **Edges refined.** Each pixel repeatedly averages the masks of neighbours of like colour
#    ([Araslanov and Roth, 2020](https://arxiv.org/abs/2005.08104)), coarse to fine, up to the photograph's own size.
# 9. **Objects from attention walks**, which need a section of their own.
#
# Not every change helps when it is made. DINOv2 and learned slots each lose ground, which the next
# rung more than wins back. Eight slots make worse masks on their own, but on the tuning images they
# made better regions than six once unused slots could drop out.
#
# ## A third walk
#
# Two sheep have nearly the same features, so comparing features rarely parts them. But
# inside the backbone, a patch *attends* mostly to its own sheep. Attention $A$, averaged over the
# heads of the last two blocks, is already a matrix of steps from patch to patch, so we walk along it, as far as both ends share a slot:
#
# $$
# \begin{aligned}
# T_{ij} &\propto A_{ij} \sum_k \sqrt{M_{ik} M_{jk}}, \\
# O_{ij} &= \sum_n \sqrt{(T^2)_{in} \, (T^2)_{jn}},
# \end{aligned}
# $$
#
# where $M = M_{x,\hat s}$, and $O_{ij}$ is the overlap of the two-step walks from $i$ and $j$.

# %% tags=["remove-input"]
display.source(grouping.walk_overlap)

# %% tags=["remove-cell"]
pixels = View(448).pixels(examples("astronaut", dataset, data)[0].image())
features, attention = segmenter.backbone.attend(pixels[None])
parts = segmenter.model.parts(features)[0]
overlap = grouping.walk_overlap(attention[0, 1:], segmenter.model.masks(features)[0].flatten(1))
starts, rows = [(8, 14), (26, 22)], []
for row, column in starts:
    maps = [
        m[32 * row + column] for m in (walks.cosine(parts, parts), attention[0, 1:].sqrt(), overlap)
    ]
    rows.append([pixels, *(((m - m.min()) / (m.max() - m.min())).view(32, 32) for m in maps)])
fig = display.gallery(rows, ["Start", "Features", "Attention", "Walks"])
display.mark_starts(fig, starts, segmenter.backbone.patch)

# %% tags=["remove-cell", "nbval-check-output"]
print(f"Mean overlap of two walks: {overlap.mean():.3f}")

# %% tags=["remove-input"]
display.figure(
    fig,
    "For two starting patches, heat maps of feature likeness, attention and the overlap of walks.",
    "What goes with the marked patch by the cosine of features, by attention, and by the overlap of walks, each scaled to its own range.",
)

# %% [markdown]
# Patches are joined by average linkage until groups differ by more than the setting `split`, so the
# picture decides how many there are. A group that the class token attends to is parted into its
# separate pieces. These are the **objects**. Each then goes to the slot that its patches walk to;
# slots that win nothing vanish, and slots with like features merge. These are the **regions**.
#
# How much of this is the trained head's doing? Two controls replace it:

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    last[["Method", *columns]].rename(columns=names),
    "**Measured** as the ladder is: objects with the trained slots, with each image's k-means centres as slots, and from attention alone.",
)

# %% [markdown]
# For objects, next to none: attention alone scores as well, and at the same `split` it needs fewer
# masks. What the trained slots add is the regions, and a vector for each.
#
# ## Results

# %% tags=["remove-cell"]
own = results.own("default")
rows = own[own["Protocol"] == "standard"]
subsets = rows[rows["Images"].str.contains("object") & rows["Method"].isin(["Regions", "Objects"])]
semantic = results.own("default", task="semantic")
semantic = semantic.replace({"walks": "Walks across the collection", "kmeans": "k-means (A3.2)"})
few = own[(own["Method"] == "Few objects") & own["split"].str.endswith(":val")]
few = few.sort_values("Images", ascending=False, kind="stable")
reported = results.reported_by_score("Discovery").astype({"Masks": int})
reported = reported.sort_values("Dataset", ascending=False, kind="stable")
columns = ["mBO-i", "FG-ARI", "mBO-c"]
others = results.scores("default").query("Method == 'Objects' and not outdated")
known = results.own("default", "default-shipped", "objects", "objects-start")
others = others[~others["run"].isin(known["run"]) | ~others["test"].isin(known["test"])]
ours, theirs = (
    few.groupby(["dataset", "Protocol"])[columns].mean(),
    reported.groupby(["Dataset", "Protocol"])[columns].max(),
)
lead = ours - theirs.loc[ours.index]
assert lead.loc["VOC", "mBO-i"].abs().max() < 2 < lead.loc["COCO", "mBO-i"].min()
assert lead.loc["VOC", "mBO-c"].max() < 0 and lead.loc["COCO", "FG-ARI"].min() < 0
gaps = few[few["dataset"] == "VOC"].groupby("Protocol")["mBO-i"].mean()
rim = gaps["standard"] - gaps["spot"]
timed = results.curve(rows["curve"].iloc[0])
minutes = timed["training_seconds"] / 60
hardware = "{threads} of the {cores} cores of an {device}".format(**timed["hardware"])

# %% tags=["remove-input", "nbval-check-output"]
display.say(
    f"[The default experiment](../experiments/default.ipynb) trains one recipe for both datasets ({results.about(rows)}), without labels and without any COCO image. From cached features that took {minutes:.1f} minutes on {hardware}. The tables give the mean and standard deviation over {rows['seed'].nunique()} seeds. VOC's standard scores are in float32, and the rest [in bfloat16](efficiency.ipynb#does-bfloat16-change-the-scores)."
)

# %% [markdown]
# More masks flatter mBO, so *few objects* is held to 6 masks on VOC and 7 on COCO
# ([Lin et al., 2014](https://arxiv.org/abs/1405.0312)), as published slot methods are. Each k-means row has the same features, the same
# refinement and, image by image, the same number of clusters as the row above it. Read FG-ARI
# beside mBO: on VOC it is little more than [a single segment scores](discovery.ipynb).

# %% tags=["remove-input", "nbval-check-output"]
for split in ("voc:val", "coco:val"):
    part = rows[rows["split"] == split]
    part = part.sort_values("Method", key=lambda m: m.str[0].map("OFR".index), kind="stable")
    display.table(
        results.over_seeds(part, ["Method"], columns), f"**Measured** on {part['Images'].iloc[0]}."
    )
    assert part.groupby("Method")["mBO-i"].mean().idxmax() == "Objects"
display.measured(others, ["Method"], columns)

# %% [markdown]
# ## Beside published scores

# %% tags=["remove-input", "nbval-check-output"]
display.say(
    f"Published scores follow [two protocols](../protocols.md). SPOT ([Kakogeorgiou et al., 2024](https://arxiv.org/abs/2312.00648)) counts VOC's unlabelled rim as background, which lowers our own mBO-i there by {rim:.1f} points, and it keeps COCO's crowds. So each is set only beside *few objects* under its own rule."
)
notes = {
    "spot": "with DINO ViT-B/16.",
    "standard": "or under one close to it. [CODA](https://arxiv.org/abs/2601.01224) decodes with Stable Diffusion, and FT-DINOSAUR fine-tunes DINOv2 ViT-B/14.",
}
for protocol, note in notes.items():
    part = results.over_seeds(few[few["Protocol"] == protocol], ["Images"], columns)
    display.table(part, f"**Measured** under the `{protocol}` protocol.")
    part = reported[reported["Protocol"] == protocol]
    part = part.assign(Method=part["Method"] + ", " + part["Dataset"])
    display.noted(
        part[["Method", *columns, "Masks", "Source"]],
        ["Source"],
        f"**Reported** under it on the full validation sets, {note}",
    )

# %% [markdown]
# Like with like, cwlib's mBO-i on VOC is level with the best of them, and its mBO-c is behind. On COCO its mBO-i is
# ahead, and its FG-ARI is behind the best. Compare these with care. Our images are subsets, and the COCO one is not a random sample. Our
# backbone is DINOv2, we refine edges, and we did not run the other methods ourselves.
#
# ## The paper's two limitations
#
# Are they gone? Two subsets of the VOC images put them to the test.

# %% tags=["remove-input", "nbval-check-output"]
for images, part in reversed(list(subsets.groupby("Images"))):
    display.table(results.over_seeds(part, ["Method"], columns[:2]), f"**Measured** on {images}.")
touching = subsets[subsets["Images"].str.contains("touch")].groupby("Method")["mBO-i"].mean()
assert touching["Objects"] > touching["Regions"] + 10

# %% [markdown]
# Pictures of one object get fewer masks, though their background still takes several. Where like objects
# touch, the objects score far above the regions, which cannot part them.
#
# ## One category, one colour
#
# The paper's appendix A3.2 runs k-means over the slots of a whole collection. On VOC, sky, grass and
# walls then use up clusters, though the benchmark counts them all as one background.
# [`cwlib.categorise`](#cwlib.categorise) instead links each object to its ten nearest in the collection, and lets
# the class token's attention spread along the links. What stays unattended is background, and the
# rest is clustered by the structure of the links. Labels only match the clusters to classes, for
# scoring.

# %% tags=["remove-input", "nbval-check-output"]
table = results.over_seeds(semantic, ["Method"], ["mIoU", "Pixel accuracy"])
display.table(
    table,
    f"**Measured** on {semantic['Images'].iloc[0]} with 21 categories, the default model and the standard protocol. Masks counts the categories in an image.",
)

# %% [markdown]
# ## Failures

# %% tags=["remove-input"]
display.figure(
    gallery("coffee rocket grass"),
    "Three photographs on which the regions and objects are wrong.",
    "Chosen to show three kinds of failure. Things that belong together in use, such as a cup, its saucer and spoon, can be one object. Thin things against a plain sky keep a halo a patch wide. A picture with no object, only texture, is still cut into pieces.",
)

# %% [markdown]
# A herd of small animals is also often a few masks and not one each, since an object needs several
# patches of its own.
#
# ## Teaching the slots
#
# The paper's walk asks a patch to return to one that *looks like* it, so its slots find categories. The `objects`
# recipe asks it to return to its own *object*, as a teacher sees it. For two pixels $i$ and $j$ of one group $g$, the loss is
#
# $$
# -\log \Big(\epsilon + |g| \sum_k \frac{M_{ik} M_{jk}}{\sum_n M_{nk}} \Big).
# $$
#
# That is P-W-P with a target that spreads evenly over the group, and it needs no matching of slots to groups.
#
# 1. **The teacher** is the [things head](things.ipynb), which has seen no label. Its best masks that fit together are the groups,
#    and the rest is one background. It sees 448 pixels, and the slots train on collages of 336.
# 2. **Slots start from seeds.** A copy of that head, which goes on learning from the groups, proposes 15 slots. One more is the background.
# 3. **They compete** for the patches in two rounds, and draw their own edges at a quarter of a patch. Each learns a score. That and the proposals have losses of their own, and the walk's share of the gain below was not measured.
# 4. **W-P-W merges them.** Two slots that share an object cost nothing in the loss, and the walk then goes between them.
#    A slot whose score times its salience is below `split` drops out.
#
# All of that runs on the device, on a batch, and [`Segmenter.slots`](#cwlib.Segmenter.slots) gives masks and vectors that carry gradients.
# Edges are then refined, and objects with like features form the regions. The default model is still the one above; in a checkout,
# `cwlib.Segmenter("book/models/objects.safetensors")` is this one.

# %% tags=["remove-input"]
taught = Segmenter(ROOT / "book/models/objects.safetensors", backbone=segmenter.backbone)
display.figure(
    gallery("astronaut coffee chelsea", taught),
    "Three photographs, each beside the regions and objects of the taught slots.",
    "The taught slots' regions and objects, with their counts on the left. The saucer shows a failure: what the slots are unsure of comes out ragged.",
)

# %% tags=["remove-cell"]
runs = {"default": "Default", "objects-start": "One step", "objects": "Taught"}
both, kinds = (
    pd.concat(results.own(run, task=task).assign(Model=name) for run, name in runs.items())
    for task in ("discovery", "semantic")
)
spot = both.query("Protocol == 'spot' and Model == 'Taught' and Method == 'Few objects'")
both = both[both["Protocol"] == "standard"]
rival = both.query("Model == 'Taught' and Method == 'Few objects, k-means'")
shown = both[~both["Method"].str.contains("k-means")]
shown = pd.concat([shown, rival.assign(Model="k-means", Method="Few objects")])
shown = shown.sort_values("Method", key=lambda m: m.str[0].map("OFR".index), kind="stable")
mean = shown.groupby(["Model", "split", "Method"])[[*columns, "masks"]].mean()
gain, learned = (
    (mean.loc["Taught"] - mean.loc[model]).dropna() for model in ("Default", "One step")
)
single = mean.xs(("voc:val, one object", "Objects"), level=[1, 2])["masks"]
assert (gain.loc[["voc:val", "coco:val"], columns] > 0).all(axis=None)
assert (spot.groupby("dataset")["mBO-i"].mean() > theirs.xs("spot", level=1)["mBO-i"] + 2).all()

# %% tags=["remove-input", "nbval-check-output"]
for split in ("voc:val", "coco:val"):
    part = shown[shown["split"] == split]
    display.table(
        results.over_seeds(part, ["Method", "Model"], columns),
        f"**Measured** on {part['Images'].iloc[0]}, standard protocol, DINOv2 ViT-S/14 with registers.",
    )
display.say(
    f"*Taught* covers {spot['seed'].nunique()} seeds ({results.about(spot)}). k-means has its features and its number of masks. *One step* is one seed of the same recipe after a single step, and so shows what the things head brings. Training adds {learned.loc[('voc:val', 'Objects'), 'mBO-i']:.1f} to the objects' mBO-i on VOC, and {learned.loc[('coco:val', 'Objects'), 'mBO-i']:.1f} on COCO. A VOC picture of one object gets {single['Taught']:.1f} masks, against the default's {single['Default']:.1f}."
)
display.table(
    results.over_seeds(spot.sort_values("Images", ascending=False), ["Images"], columns),
    "**Measured** for few taught objects under the `spot` protocol. Their mBO-i is ahead of the published scores above, with the same cautions.",
)
display.table(
    results.over_seeds(kinds.query("Method == 'walks'"), ["Model"], ["mIoU", "Pixel accuracy"]),
    f"**Measured** with `categorise` on {kinds['Images'].iloc[0]}, 21 categories, standard protocol. The slots' scores help to find the background.",
)

# %% [markdown]
# ## What we learned
#
# Better features and a gentler loss make better slots, but the largest gain needs no training: the
# backbone's attention knows which patches are one object, and a short walk reads that out. A head that such groups have taught, and
# slots that walk back to its objects, then do better still. Try them on [your own photographs](photos.ipynb).
