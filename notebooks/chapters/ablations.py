# %% [markdown]
# # What matters in the recipe
#
# The paper's Table 3 has its own settings ahead of every alternative. Do they come out ahead for us?
#
# **Mostly on VOC, and not on COCO,** under the authors' protocol. One of the two walks does nearly all the work. No variant moves the mean
# FG-ARI as far as the full model's best seed is from its worst.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
protocol = "authors"  # or standard, for the chart
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd

from cwlib.book import check_parameters, display, results

check_parameters(In)
results.include(records)
claimed = results.reported_by_dataset("Table 3", "FG-ARI")
order = {name: place for place, name in enumerate(claimed["Method"])}

# %% [markdown]
# ## One change at a time
#
# [The ablation experiment](../experiments/ablation.ipynb) changes one setting of the released recipe in each run. Ours see 80,000 views each, with a
# shortened warm-up, which is about where [the long run](discovery.ipynb) peaks.
# In place of MoCo v3, MAE and MSN, the book's runs name four other backbones.
# *P-W-P* is the [walk](walks.ipynb) from parts to the whole and back, and *W-P-W* the other.

# %% tags=["remove-input"]
shown = results.own("ablation-voc", "ablation-coco").rename(columns={"recipe": "Variant"})
other = (
    shown.query("Protocol == 'standard' and dataset == 'VOC'").groupby("Variant")["FG-ARI"].mean()
)
kinds = "slots", "Threshold", "Backbone"
assert all(other.filter(like=kind).max() > other["Full model"] for kind in kinds)
shown = shown[shown["Protocol"] == protocol]
means = shown.pivot_table("FG-ARI", "Variant", "dataset")
behind = means.loc["Full model"] - means
if protocol == "authors":
    assert behind.loc["P-W-P only"].abs().max() < 2 < behind.loc["W-P-W only"].min()
    voc = shown[shown["dataset"] == "VOC"].pivot_table("FG-ARI", "Variant", "seed")
    full = voc.loc["Full model"]
    assert voc.loc["W-P-W only"].max() < voc.loc["P-W-P only"].min()
    ahead = behind.lt(0).drop("Full model")
    assert list(ahead.index[ahead["VOC"]]) == ["P-W-P only"]
    assert behind["VOC"]["With reconstruction"] < 1
    assert ahead["COCO"].sum() > behind["COCO"].gt(0).sum()
    assert (voc.loc["P-W-P only"] > full).sum() == 2
    backbones = behind.filter(like="Backbone", axis=0)
    assert behind.abs().max(axis=None) < full.max() - full.min()
    assert voc.count(axis=1).eq(3).all()
    assert voc.loc["Temperature 0.07"].max() < full.min()
    assert voc.loc["Temperature 0.3"].between(full.min(), full.max()).all()
    assert (voc.loc["Temperature 1"] < full).all()
    assert behind["COCO"]["Temperature 0.07"] < 0 < behind["COCO"]["Temperature 0.3"]
    assert behind["COCO"].idxmax() == "Temperature 1"
    assert behind["VOC"].filter(like="slots").dropna().is_monotonic_increasing
    assert behind["COCO"].filter(like="slots").max() < 0
    assert behind.filter(like="Threshold", axis=0).abs().max(axis=None) < 2
    assert len(backbones) == 4 and behind["VOC"].idxmax() == "Backbone DINOv2 B/14"
    plain, registers = (voc.loc[f"Backbone DINOv2 S/14{end}"] for end in ("", " with registers"))
    assert (registers > plain).all()
    assert list(backbones.index[backbones["COCO"] < 0]) == [registers.name]
    assert backbones.notna().all(axis=None)
names = pd.Index(sorted(shown["Variant"].unique(), key=lambda name: order.get(name, 99)))
fig, axes = display.chart(0.24 * len(names) + 1.2, ncols=2, sharey=True)
for axis, metric in zip(
    axes, ["FG-ARI", "mBO-i" if protocol == "standard" else "mBO"], strict=True
):
    for number, (dataset, part) in enumerate(shown.groupby("dataset", sort=False)):
        gain = part[metric] - part.loc[part["Variant"] == "Full model", metric].mean()
        places = names.get_indexer(part["Variant"]) + 0.3 * number - 0.15
        axis.plot(gain, places, "os"[number % 2], ms=4, label=dataset)
    axis.axvline(0, color="0.5", lw=1)
    axis.grid(axis="y", color="0.92")
    axis.set_xlabel(f"Change in {metric}")
axes[0].set_yticks(range(len(names)), names.str.replace(" with registers", ", registers"), size=9)
axes[0].set_ylim(len(names) - 0.5, -0.5)
fig.legend(handles=axes[0].lines[:-1], loc="outside upper right", ncols=2, frameon=False)
display.figure(
    fig,
    "For each variant and seed, the change in FG-ARI and mBO from the full model, for each test set.",
    f"Each mark is one seed, against the mean of the full model, under the [{protocol} protocol](../protocols.md).",
)

# %% [markdown]
# P-W-P alone is about as good as both walks, and better in two seeds of three. W-P-W alone is behind it in
# every seed. The paper has W-P-W ahead of P-W-P, and both together ahead of either.
#
# The rest is in FG-ARI under the authors' protocol. VOC has three seeds. COCO has one, so its results are hints.
#
# - **Temperature.** On VOC, every seed of 0.07 is behind the full model's worst, 1 is behind seed for seed, and 0.3 is within
#   the full model's range. On COCO, 0.3 and 1 hurt, as in the paper, and 0.07 does not.
# - **Slots.** On VOC each further slot lowers the mean, as in the paper. On COCO, 10 to 13 all beat the released 7.
# - **Threshold.** It moves the mean by less than two points, where the paper reports three to ten.
# - **Reconstruction.** Rebuilding the pixels as well moves VOC's mean by less than a point, as in the paper.
# - **Backbone.** On VOC, DINO S/16 has the best mean. Registers help DINOv2 S/14 in every seed. A larger backbone does
#   not help there at this budget, and DINOv2 B/14 is last of all the variants. On COCO, only DINOv2 S/14 with registers is ahead of DINO S/16.
#
# The order is fragile: under the standard protocol, the same models on VOC put a slot count, a threshold and a backbone ahead of the full model.
#
# Some of the runs are in bfloat16 and some in float32, as each record says. A seed that ran in both is shown in float32.

# %% tags=["remove-input", "nbval-check-output"]
rows = results.scores("ablation").rename(columns={"recipe": "Variant"})
rows = rows.sort_values("Variant", key=lambda names: names.map(order).fillna(99), kind="stable")
rows = rows.sort_values("dataset", ascending=False, kind="stable")
display.measured(rows, ["Variant"], ["FG-ARI", "mBO-i", "mBO"])
display.table(
    claimed.rename(columns={"Method": "Variant"}),
    "**Reported** FG-ARI in the paper's Table 3 and section 5.4, under the authors' protocol. It does not describe the decoder of its reconstruction loss; [`Reconstructing`](#cwlib.variants.Reconstructing) is ours.",
)

# %% [markdown]
# ## Training the backbone too
#
# The paper's Table A1 tries three ways, and [the fine-tuning experiment](../experiments/finetune.ipynb) repeats them: at the head's
# learning rate, at a quarter of it, and with a moving average of the weights.

# %% tags=["remove-input", "nbval-check-output"]
tuned = results.scores("finetune").assign(Backbone=lambda rows: rows["recipe"])
tuned = tuned.sort_values("Backbone", key=lambda names: names.replace("Frozen", "0"), kind="stable")
display.measured(tuned, ["Backbone"], ["FG-ARI", "mBO-i", "mBO"])
claimed = results.reported_by_dataset("Table A1", "FG-ARI")
display.table(
    claimed.rename(columns={"Method": "Backbone"}), "**Reported** FG-ARI in the paper's Table A1."
)
own = results.own("finetune").set_index("recipe")
assert own["mBO-i"].idxmax() == own["masks"].idxmax() == "Frozen"

# %% [markdown]
# As in the paper, every way of training the backbone is worse than freezing it, in mBO-i, and slots
# merge. With one seed and so few steps, the order of the three means little.
#
# ## What we learned
#
# The P-W-P walk at the paper's temperature on a frozen backbone is the recipe. cwlib's own
# recipes [drop the other walk from the loss](beyond.ipynb).
