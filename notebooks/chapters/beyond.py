# %% [markdown]
# # Beyond the paper
#
# ```{note}
# Everything in this chapter is cwlib's own, and none of it is a claim of the paper. The `paper`
# presets use none of it.
# ```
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
from cwlib.book import check_parameters, display, results
from cwlib.book.photos import examples
from cwlib.images import View

check_parameters(In)
results.include(records)
torch.set_grad_enabled(False)
segmenter = Segmenter(device=device, precision="float32")


def show(name, names):
    found = [segmenter(sample.image()) for sample in examples(names, dataset, data)]
    rows = [[result.image, result.overlay(result.regions), result.overlay()] for result in found]
    labels = [f"{len(result.slots)} and {len(result)}" for result in found]
    display.figure(name, display.gallery(rows, ["Image", "Regions", "Objects"], labels))


show("examples", "astronaut coins flower")
show("failures", "coffee rocket grass")

# %% [markdown]
# ```{glue:figure} examples
# :alt: Three photographs, each beside its regions and its objects.
#
# The default model gives two levels: *regions*, which are slots, and the *objects* that subdivide
# them. Their counts are on the left.
# ```
#
# ## One change at a time
#
# Each rung of {doc}`../experiments/ladder` keeps the changes above it. The ladder describes the
# recipe and did not select it; the {doc}`../model-card` says how settings were chosen. With one seed,
# a difference of a point or two may be noise.

# %% tags=["remove-cell", "nbval-check-output"]
start = results.last_stage(results.own("discovery-coarse"))
start = start.query("Protocol == 'standard' and Method == 'Slots'")
rungs = results.own("ladder")
ladder = pd.concat(
    [start[:1].assign(recipe="0. The paper's recipe"), rungs.query("Method == 'Slots'")]
)
ladder = ladder.assign(Gain=ladder["mBO-i"].diff().map("{:+.1f}".format, na_action="ignore"))
names = {"recipe": "Rung", "masks": "Masks", "Gain": "Gain in mBO-i"}
columns = ["FG-ARI", "mBO-i", "mBO-c", "mIoU", "masks"]
display.table("ladder", ladder[["recipe", *columns, "Gain"]].rename(columns=names))
last = rungs[rungs["recipe"] == rungs["recipe"].max()]
display.table("controls", last[["Method", *columns]].rename(columns=names))
display.numbers(ladder_images=ladder["Images"].iloc[-1])

# %% tags=["remove-cell"]
fig, axes = display.chart(3.4, ncols=2, sharey=True)
for axis, metric, colour in zip(axes, ["mBO-i", "FG-ARI"], ["C0", "C1"], strict=True):
    axis.bar_label(axis.barh(ladder["recipe"], ladder[metric], color=colour), fmt="%.1f", padding=2)
    axis.set(xlabel=metric, xlim=(0, 1.2 * ladder[metric].max()))
axes[0].invert_yaxis()
display.figure("ladder-chart", fig)

# %% [markdown]
# ```{glue:figure} ladder-chart
# :alt: Bar charts of mBO-i and FG-ARI for each rung from the paper's recipe to the default.
#
# From the paper's recipe to the default.
# ```
#
# :::{table} **Measured** on {glue:text}`ladder_images`, standard protocol, one seed. Rungs 0 and 1 use DINO ViT-S/16 and the rest DINOv2 ViT-S/14. Rung 0 is tested at 320 pixels, and the rest at 448.
# ```{glue:md} ladder
# :format: myst
# ```
# :::
#
# 1. **Short schedule.** 600 steps of 32, at 224 pixels, on 128 random patches of one view an image, from
#    PyTorch's default weights.
# 2. **DINOv2** with registers {cite:p}`darcet2023`, after its final LayerNorm.
# 3. **Position mean removed.** Features also encode where a patch is, which tempts slots to split
#    top from bottom. We subtract the training mean at each position.
# 4. **Learned initial slots**, in place of Gaussian draws.
# 5. **No W-P-W loss.** It rewards using every slot, whether or not the picture has that many things.
# 6. **Softer walks and target**: $\tau = 0.2$, $\tau_S = 0.1$, $\gamma = 0.3$.
# 7. **Eight slots**, as a ceiling and not a quota: the last rung drops those that it does not need.
# 8. **Edges refined.** Each pixel repeatedly averages the masks of neighbours of like colour
#    {cite:p}`araslanov2020`, coarse to fine, up to the photograph's own size.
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
# T_{ij} \propto A_{ij} \sum_k \sqrt{M_{ik} M_{jk}}, \qquad
# O_{ij} = \sum_n \sqrt{(T^2)_{in} \, (T^2)_{jn}},
# $$
#
# where $M = M_{x,\hat s}$, and $O_{ij}$ is the overlap of the two-step walks from $i$ and $j$.
#
# ```{literalinclude} ../../cwlib/grouping.py
# :pyobject: walk_overlap
# ```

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
fig = display.gallery(rows, ["Start", "Cosine of features", "Attention", "Overlap of walks"])
display.mark_starts(fig, starts, segmenter.backbone.patch)
display.figure("third-walk", fig)

# %% tags=["remove-cell", "nbval-check-output"]
print(f"mean overlap {overlap.mean():.3f}")

# %% [markdown]
# ```{glue:figure} third-walk
# :alt: For two starting patches, heat maps of feature likeness, attention and the overlap of walks.
#
# Three views of what goes with the marked patch, each scaled to its own range.
# ```
#
# Patches are joined by average linkage until groups differ by more than the setting `split`, so the
# picture decides how many there are. A group that the class token attends to is parted into its
# separate pieces. These are the **objects**. Each then goes to the slot that its patches walk to;
# slots that win nothing vanish, and slots with like features merge. These are the **regions**.
#
# How much of this is the trained head's doing? Two controls replace it:
#
# :::{table} **Measured** as the ladder is: objects with the trained slots, with each image's k-means centres as slots, and from attention alone.
# ```{glue:md} controls
# :format: myst
# ```
# :::
#
# For objects, next to none: attention alone scores as well, and at the same `split` it needs fewer
# masks. What the trained slots add is the regions, and a vector for each.
#
# ## Results

# %% tags=["remove-cell", "nbval-check-output"]
own = results.own("default")
rows = own[own["Protocol"] == "standard"]
for number, split in enumerate(["voc:val", "coco:val"]):
    part = rows[rows["split"] == split]
    part = part.sort_values("Method", key=lambda m: m.str[0].map("OFR".index), kind="stable")
    scores = results.over_seeds(part, ["Method"], ["FG-ARI", "mBO-i", "mBO-c", "mIoU"])
    display.table(f"results-{number}", scores)
    display.numbers(**{f"images_{number}": part["Images"].iloc[0]})
subsets = rows[rows["Images"].str.contains("object") & rows["Method"].isin(["Regions", "Objects"])]
subsets = subsets.sort_values("Images", ascending=False, kind="stable")
display.table(
    "subsets", results.over_seeds(subsets, ["Images", "Method"], ["FG-ARI", "mBO-i", "mIoU"])
)
semantic = results.own("default", task="semantic")
semantic = semantic.replace({"walks": "Walks across the collection", "kmeans": "k-means (A3.2)"})
display.table(
    "semantic", results.over_seeds(semantic, ["Images", "Method"], ["mIoU", "Pixel accuracy"])
)
few = own[(own["Method"] == "Few objects") & own["split"].str.endswith(":val")]
few = few.sort_values("Images", ascending=False, kind="stable")
reported = results.reported_by_score("Discovery").astype({"Masks": int})
reported = reported.sort_values("Dataset", ascending=False, kind="stable")
columns = ["FG-ARI", "mBO-i", "mBO-c"]
for protocol in ("standard", "spot"):
    part = few[few["Protocol"] == protocol]
    display.table(f"few-{protocol}", results.over_seeds(part, ["Images"], columns))
    part = reported[reported["Protocol"] == protocol]
    display.table(f"published-{protocol}", part[["Method", "Dataset", *columns, "Masks", "Source"]])
others = results.scores("default").query("Method == 'Objects' and not outdated")
known = results.own("default", "default-shipped")
others = others[~others["run"].isin(known["run"]) | ~others["test"].isin(known["test"])]
display.measured("others", others, ["Method"], columns)
ours, theirs = (
    few.groupby(["dataset", "Protocol"])[columns].mean(),
    reported.groupby(["Dataset", "Protocol"])[columns].max(),
)
lead = ours - theirs.loc[ours.index]
assert lead.loc["VOC", "mBO-i"].abs().max() < 2 < lead.loc["COCO", "mBO-i"].min()
assert lead.loc["VOC", "mBO-c"].max() < 0 and lead.loc["COCO", "FG-ARI"].min() < 0
gaps = few[few["dataset"] == "VOC"].groupby("Protocol")["mBO-i"].mean()
display.numbers(rim=gaps["standard"] - gaps["spot"])
timed = results.curve(rows["curve"].iloc[0])
display.numbers(
    about=results.about(rows),
    seeds=rows["seed"].nunique(),
    minutes=timed["training_seconds"] / 60,
    hardware="{threads} of the {cores} cores of an {device}".format(**timed["hardware"]),
)

# %% [markdown]
# {doc}`../experiments/default` trains one recipe for both datasets ({glue:text}`about`), without
# labels and without any COCO image. From cached features that took {glue:text}`minutes` minutes on
# {glue:text}`hardware`. The tables give the mean and standard deviation over {glue:text}`seeds`
# seeds. VOC's standard scores are in float32, and the rest {ref}`in bfloat16 <precisions>`.
#
# More masks flatter mBO, so *few objects* is held to 6 masks on VOC and 7 on COCO
# {cite:p}`lin2014`, as published slot methods are. Each k-means row has the same features, the same
# refinement and, image by image, the same number of clusters as the row above it. Read FG-ARI
# beside mBO: on VOC it is little more than {doc}`a single segment scores <discovery>`.
#
# :::{table} **Measured** on {glue:text}`images_0`.
# ```{glue:md} results-0
# :format: myst
# ```
# :::
#
# :::{table} **Measured** on {glue:text}`images_1`.
# ```{glue:md} results-1
# :format: myst
# ```
# :::
#
# ```{glue:md} others
# :format: myst
# ```
#
# ## Beside published scores
#
# Published scores follow {doc}`two protocols <../protocols>`. SPOT {cite:p}`kakogeorgiou2024` counts VOC's
# unlabelled rim as background, which lowers our own mBO-i there by {glue:text}`rim` points, and it keeps COCO's crowds.
# So each is set only beside *few objects* under its own rule.
#
# :::{table} **Measured** under the `spot` protocol.
# ```{glue:md} few-spot
# :format: myst
# ```
# :::
#
# :::{table} **Reported** under it, on the full validation sets, with DINO ViT-B/16.
# ```{glue:md} published-spot
# :format: myst
# ```
# :::
#
# :::{table} **Measured** under the `standard` protocol.
# ```{glue:md} few-standard
# :format: myst
# ```
# :::
#
# :::{table} **Reported** under it or one close to it, on the full validation sets. CODA {cite:p}`nguyen2026` decodes with Stable Diffusion, and FT-DINOSAUR fine-tunes DINOv2 ViT-B/14.
# ```{glue:md} published-standard
# :format: myst
# ```
# :::
#
# Like with like, cwlib's mBO-i on VOC is level with the best of them, and its mBO-c is behind. On COCO its mBO-i is
# ahead, and its FG-ARI is behind the best. Compare these with care. Our images are subsets, and the COCO one is not a random sample. Our
# backbone is DINOv2, we refine edges, and we did not run the other methods ourselves.
#
# ## The paper's two limitations
#
# Are they gone? Two subsets of the VOC images put them to the test.
#
# :::{table} **Measured** on images with a single object, and on those where two objects of one class touch.
# ```{glue:md} subsets
# :format: myst
# ```
# :::
#
# Pictures of one object get fewer masks, though their background still takes several. Where like objects
# touch, the objects score far above the regions, which cannot part them.
#
# ## One category, one colour
#
# The paper's appendix A3.2 runs k-means over the slots of a whole collection. On VOC, sky, grass and
# walls then use up clusters, though the benchmark counts them all as one background.
# {func}`cwlib.categorise` instead links each object to its ten nearest in the collection, and lets
# the class token's attention spread along the links. What stays unattended is background, and the
# rest is clustered by the structure of the links. Labels only match the clusters to classes, for
# scoring.
#
# :::{table} **Measured** with 21 categories, the default model and the standard protocol. Masks counts the categories in an image.
# ```{glue:md} semantic
# :format: myst
# ```
# :::
#
# ## Failures
#
# ```{glue:figure} failures
# :alt: Three photographs on which the regions and objects are wrong.
#
# Chosen to show three kinds of failure. Things that belong together in use, such as a cup, its
# saucer and spoon, can be one object. Thin things against a plain sky keep a halo a patch wide. A picture with
# no object, only texture, is still cut into pieces.
# ```
#
# A herd of small animals is also often a few masks and not one each, since an object needs several
# patches of its own.
#
# ## What we learned
#
# Better features and a gentler loss make better slots, but the largest gain needs no training: the
# backbone's attention knows which patches are one object, and a short walk reads that out. Try it
# on {doc}`your own photographs <photos>`.
