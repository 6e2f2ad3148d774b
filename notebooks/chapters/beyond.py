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


def gallery(names):
    found = segmenter([sample.image() for sample in examples(names, dataset, data)])
    rows = [[result.image, result.overlay(result.regions), result.overlay()] for result in found]
    labels = [f"{len(result.slots)} and {len(result)}" for result in found]
    return display.gallery(rows, ["Image", "Regions", "Objects"], labels)


# %% tags=["remove-input"]
display.figure(
    gallery("astronaut coins chelsea"),
    "Three photographs, each beside its regions and its objects.",
    "The default model gives two levels: *objects*, which are slots, and *regions*, which join objects that look alike. Their counts are on the left.",
)

# %% [markdown]
# ## Teaching the slots
#
# The paper's walk asks a patch to return to one that *looks like* it, so its slots find categories. We keep the walk, and ask the
# patch to return to its own *object*, as a teacher sees it. For two pixels $i$ and $j$ of one group $g$, the loss is
#
# $$
# -\log \Big(\epsilon + |g| \sum_k \frac{M_{ik} M_{jk}}{\sum_n M_{nk}} \Big).
# $$
#
# That is P-W-P with a target that spreads evenly over the group, and it needs no matching of slots to groups.
#
# 1. **The teacher** is the [things head](things.ipynb), which learned from [the backbone's attention](#a-third-walk) and has seen no label. Its best masks that fit together are the groups,
#    and the rest is one background. It sees 448 pixels, and the slots train on collages of 336.
# 2. **Slots start from seeds.** A copy of that head, which goes on learning from the groups, proposes 15 slots. One more is the background.
# 3. **They compete** for the patches in two rounds, and draw their own edges at a quarter of a patch. Each learns a score. That and the proposals have losses of their own, and the walk's share of the gain below was not measured.
# 4. **W-P-W merges them.** Two slots that share an object cost nothing in the loss, and the walk then goes between them.
#    A slot whose score times its salience is below `split` drops out.
# 5. **Edges are refined**, and objects with like features form the regions.
#
# All but the regions runs on the device, on a batch, and [`Segmenter.slots`](#cwlib.Segmenter.slots) gives masks and vectors that carry gradients.
#
# ## Results

# %% tags=["remove-cell"]
runs = {"default": "Default", "default-start": "One step", "grouping": "Grouping"}
own, semantic = (
    pd.concat(results.own(run, task=task).assign(Model=name) for run, name in runs.items())
    for task in ("discovery", "semantic")
)
columns = ["mBO-i", "FG-ARI", "mBO-c"]
ours = own[own["Model"] == "Default"]
rows = own[own["Protocol"] == "standard"]
rival = rows.query("Model == 'Default' and Method == 'Few objects, k-means'")
shown = rows[~rows["Method"].str.contains("k-means")]
shown = pd.concat([shown, rival.assign(Model="k-means", Method="Few objects")])
shown = shown.sort_values("Method", key=lambda m: m.str[0].map("OFR".index), kind="stable")
mean = shown.groupby(["Model", "split", "Method"])[[*columns, "masks"]].mean()
gain, learned = ((mean.loc["Default"] - mean.loc[m]).dropna() for m in ("Grouping", "One step"))
assert (gain.loc[["voc:val", "coco:val"], columns] > 0).all(axis=None)
learned = learned.loc[("voc:val", "Objects")]
assert 2 * learned["mBO-i"] < gain.loc[("voc:val", "Objects"), "mBO-i"] and learned["masks"] < 0
timed = results.curve(ours["curve"].iloc[0])
hardware = "{threads} of the {cores} cores of an {device}".format(**timed["hardware"])
others = results.scores("default").query("Method == 'Objects' and not outdated")
known = results.own(*runs, "default-shipped", "grouping-model", "adapt-scenes", "adapt-coco")
others = others[~others["run"].isin(known["run"]) | ~others["test"].isin(known["test"])]

# %% tags=["remove-input", "nbval-check-output"]
display.say(
    f"[The default experiment](../experiments/default.ipynb) trains one recipe for both datasets ({results.about(ours)}), without labels and without any COCO image. From cached features that took {timed['training_seconds'] / 60:.1f} minutes on {hardware}. The tables give the mean and standard deviation over {ours['seed'].nunique()} seeds."
)

# %% [markdown]
# *mBO-i* is each true object's best overlap with a mask, and *mBO-c* each class's; [Protocols and scores](../protocols.md) defines them and FG-ARI.
# Read FG-ARI beside mBO: on VOC [a single segment](discovery.ipynb) scores much of it. More masks flatter mBO, so *few objects* is held to 6 masks on VOC and 7 on COCO
# ([Lin et al., 2014](https://arxiv.org/abs/1405.0312)), as published slot methods are. There are three controls:
#
# - *One step* is one seed of the recipe after a single step, and so shows what the things head brings.
# - *Grouping* [clusters the attention](#a-third-walk), at 448 pixels. Its COCO scores are in bfloat16, and all others in float32.
# - *k-means* has the default's features and, image by image, its number of masks. Its edges are refined too.

# %% tags=["remove-input", "nbval-check-output"]
for split in ("voc:val", "coco:val"):
    part = shown[shown["split"] == split]
    display.table(
        results.over_seeds(part, ["Method", "Model"], columns),
        f"**Measured** on {part['Images'].iloc[0]}, standard protocol, DINOv2 ViT-S/14 with registers.",
    )
display.say(
    f"Most of the gain in mBO-i is the things head's. On VOC, training adds {learned['mBO-i']:.1f} to the objects' mBO-i and {learned['FG-ARI']:.1f} to their FG-ARI, with fewer masks."
)
display.measured(others, ["Method"], columns)

# %% tags=["remove-cell"]
few = ours[(ours["Method"] == "Few objects") & ours["split"].str.endswith(":val")]
few = few.sort_values("Images", ascending=False, kind="stable")
reported = results.reported_by_score("Discovery").astype({"Masks": int})
reported = reported.sort_values("Dataset", ascending=False, kind="stable")
means = few.groupby(["dataset", "Protocol"])[columns].mean()
lead = means - reported.groupby(["Dataset", "Protocol"])[columns].max().loc[means.index]
assert (lead["mBO-i"] > 2).all() and -2 < lead.loc[("VOC", "spot"), "mBO-c"] < 0
rim = means.loc[("VOC", "standard"), "mBO-i"] - means.loc[("VOC", "spot"), "mBO-i"]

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
# Like with like, cwlib's mBO-i is ahead of the best of them on both datasets. Its mBO-c on VOC is just behind SPOT-M's. Compare these with care. Our images are subsets, and the COCO one is not a random sample. Our
# backbone is DINOv2, we refine edges, and we did not run the other methods ourselves.
#
# ## The paper's two limitations
#
# Are they gone? Two subsets of the VOC images put them to the test.

# %% tags=["remove-input", "nbval-check-output"]
subsets = shown[
    shown["split"].str.contains("object") & shown["Model"].isin(["Default", "Grouping"])
]
for images, part in reversed(list(subsets[subsets["Method"] != "Few objects"].groupby("Images"))):
    table = results.over_seeds(part, ["Method", "Model"], columns[:2])
    display.table(table, f"**Measured** on {images}.")
touching = mean.loc[("Default", "voc:val, like objects touch"), "mBO-i"]
assert touching["Objects"] > touching["Regions"] + 5
assert mean.loc[("Default", "voc:val, one object", "Objects"), "masks"] < 4

# %% [markdown]
# A picture of one object gets fewer masks than the paper's four slots. Where like objects touch, the objects
# score above the regions, which do not part them.
#
# ## One category, one colour
#
# The paper's appendix A3.2 runs k-means over the slots of a whole collection. On VOC, sky, grass and
# walls then use up clusters, though the benchmark counts them all as one background.
# [`cwlib.categorise`](#cwlib.categorise) instead links each object to its ten nearest in the collection, and lets
# its score and the class token's attention spread along the links. What stays unattended is background, and the
# rest is clustered by the structure of the links, in which small or doubtful objects only follow. Labels only match the clusters to classes, for
# scoring.

# %% tags=["remove-input", "nbval-check-output"]
semantic = semantic.query("Model == 'Default' or Method == 'walks'")
semantic = semantic.replace({"walks": "Walks", "kmeans": "k-means (A3.2)"})
display.table(
    results.over_seeds(semantic, ["Method", "Model"], ["mIoU", "Pixel accuracy"]),
    f"**Measured** on {semantic['Images'].iloc[0]} with 21 categories and the standard protocol. Masks counts the categories in an image.",
)

# %% [markdown]
# ## Other kinds of image
#
# [`cwlib train`](../command.md#cwlib-train), which is the `adapt` recipe, starts from the default model and repeats the lesson on your images.
# Each view is one image with a few of the teacher's things pasted in. Crowded collages of the generated scenes taught it to cut large shapes up.

# %% tags=["remove-input", "nbval-check-output"]
after = results.own("adapt-scenes", "adapt-coco")
before = pd.concat([results.own("default-shipped"), ours.query("seed == 0 and dataset == 'COCO'")])
both = pd.concat([before.assign(Model="Default"), after.assign(Model="Adapted")])
both = both[both["split"].isin(["scenes:test", "coco:val"])]
both = both.query("Method == 'Objects' and Protocol == 'standard'")
both = both.sort_values("Images", ascending=False, kind="stable")
scenes, coco = (after[after["split"] == split] for split in ("scenes:test", "coco:val"))
display.table(
    results.over_seeds(both, ["Images", "Model"], columns[:2]),
    f"**Measured** for the objects, standard protocol. It was adapted to other generated scenes ({results.about(scenes)}, {scenes['seed'].nunique()} seeds), or to {coco['trained on'].iloc[0]} images of COCO `train2017` (one seed).",
)
change = both.pivot_table(columns[:2], "split", "Model").T.groupby(level=0).diff(-1).dropna()
assert (change["scenes:test"] > 0).all() and change["coco:val"].min() < 0

# %% [markdown]
# It gains on the scenes, which are unlike its training images. On a few everyday photographs it loses mBO, so keep the default for those.
#
# ## Failures

# %% tags=["remove-input"]
display.figure(
    gallery("coffee rocket"),
    "Two photographs on which the regions and objects are wrong.",
    "Chosen to show two kinds of failure. What the slots are unsure of, such as the saucer, comes out ragged. Things that look alike, such as the towers, can be one object.",
)

# %% [markdown]
# There are also only 15 slots for things, so in a crowd some share one, as the coins above do.
#
# ## One change at a time
#
# How far does the paper's own target go? [The ladder experiment](../experiments/ladder.ipynb) leads from its recipe to cwlib's `grouping`, and each rung keeps the changes above it.
# The ladder describes that recipe and did not select it. With one seed, a difference of a point or two may be noise.

# %% tags=["remove-cell"]
start = results.last_stage(results.own("discovery-coarse"))
start = start.query("Protocol == 'standard' and Method == 'Slots'")
rungs = results.own("ladder")
ladder = pd.concat(
    [start[:1].assign(recipe="0. The paper's recipe"), rungs.query("Method == 'Slots'")]
)
names = {"recipe": "Rung", "masks": "Masks"}
columns = [*columns, "masks"]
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
grouped = Segmenter(ROOT / "book/models/grouping.safetensors", backbone=segmenter.backbone).model
pixels = View(448).pixels(examples("astronaut", dataset, data)[0].image())
features, attention = segmenter.backbone.attend(pixels[None])
parts = grouped.parts(features)[0]
overlap = grouping.walk_overlap(attention[0, 1:], grouped.masks(features)[0].flatten(1))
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
# separate pieces. These are the objects. Each then goes to the slot that its patches walk to;
# slots that win nothing vanish, and slots with like features merge. These are the regions.
#
# How much of this is the trained head's doing? Two controls replace it:

# %% tags=["remove-input", "nbval-check-output"]
display.table(
    last[["Method", *columns]].rename(columns=names),
    "**Measured** as the ladder is: objects with the trained slots, with each image's k-means centres as slots, and from attention alone.",
)

# %% [markdown]
# For objects, next to none: attention alone scores as well, and at the same `split` it needs fewer
# masks. That is why the default model learns from the attention. The grouping has no limit of slots, so it can
# suit a crowd: in a checkout, `cwlib.Segmenter("book/models/grouping.safetensors")` is that model.
#
# ## What we learned
#
# Better features and a gentler loss make better slots, but the paper's target can only teach categories. The
# backbone's attention knows which patches are one object, and slots that walk back to such groups find objects better than the
# groups do. Try them on [your own photographs](photos.ipynb).
