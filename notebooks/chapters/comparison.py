# %% [markdown]
# # Against the baselines
#
# Does Cyclic Walks find objects better, and learn sooner, than methods that rebuild their input?
#
# **Sooner, but not clearly better.** On VOC, in batches of 16, its masks overlap objects better after 2,000 views than those of DINOSAUR's MLP
# do after 80,000. By then the MLP has caught up in FG-ARI, and k-means is ahead of both. No other baseline on record has
# learned to segment photographs, so none counts as beaten.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = "scenes"  # or voc, coco, movi-c, movi-e or clevrtex, for the galleries
data = None  # the data root
images = 12  # how many of its images the galleries choose from
model_files = {}  # by name, the experiment's models; empty is the paper's recipe as run here
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
from cwlib import datasets
from cwlib.backbone import Backbone
from cwlib.book import ROOT, check_parameters, display, galleries, results
from cwlib.book.photos import examples
from cwlib.slot_method import SlotMethod

check_parameters(In)
results.include(records)
chains = {
    "Slot Attention": ["Pixels", "*CNN", "*Slots", "*Broadcast decoder", "=The pixels"],
    "SLATE": ["Pixels", "*Discrete VAE", "*Slots", "*Transformer", "=The VAE's tokens"],
    "BO-QSA": ["Pixels", "*CNN", "*Slots from learned queries", "*Transformer", "=A VAE's tokens"],
    "DINOSAUR": ["Pixels", "#DINO", "*Slots", "*MLP or transformer", "=The features"],
    "Cyclic Walks": ["Pixels", "#DINO", "*Slots", "=Two walks"],
}

# %% [markdown]
# ## Five methods

# %% tags=["remove-input"]
display.flow(chains, "What teaches the slots, after the paper's Figure 1.")

# %% [markdown]
# Slot Attention ([Locatello et al., 2020](https://arxiv.org/abs/2006.15055)), SLATE ([Singh et al., 2022](https://arxiv.org/abs/2110.11405)), BO-QSA ([Jia et al., 2023](https://arxiv.org/abs/2210.08990)) and
# DINOSAUR ([Seitzer et al., 2022](https://arxiv.org/abs/2209.14860)) share cwlib's slot attention and training loop.
# [The comparison experiment](../experiments/comparison.ipynb) scores each several times during one run. DINOSAUR and Cyclic Walks
# read the same cached features, though the MLP decodes only a few random patches in each step, and
# [starts with smooth positions](differences.ipynb#the-baselines). The three methods that
# rebuild pixels are narrowed and see tiny images, so that a CPU can train them at all.
#
# ## Generated scenes

# %% tags=["remove-input", "nbval-check-output"]
rows = results.scores("comparison")
rows = results.named(rows.assign(Learned=results.learned(rows)))
final = results.last_stage(rows)
final = final.assign(
    Learned=final["Learned"].map({True: "yes", False: "no"}).where(final["Budget"].notna())
)
scenes = final["dataset"] == "scenes"
display.measured(final[scenes], ["Method", "Learned"], ["FG-ARI", "mBO-i"])
made = results.own("comparison-scenes")
made = results.named(made[results.learned(made)]).set_index("Method").drop("One segment")["FG-ARI"]
assert (made.idxmin(), made.idxmax()) == ("Cyclic Walks", "k-means")
display.say(
    f"A run has *learned* once its [mBO-i](../protocols.md) is {results.LEARNED} points above that of a single segment. One that has not stays out of the charts and the verdicts."
)

# %% [markdown]
# Those that have learned part the shapes from each other better than Cyclic Walks, which puts
# them all in one slot, and none matches k-means.
#
# ## Photographs
#
# The paper's DINOSAUR has the transformer decoder. Ours has not learned by 40,000 views, where its records end.
# Cyclic Walks is tested on a finer grid than it was trained on, as released, and the decoders are not.

# %% tags=["remove-input", "nbval-check-output"]
display.measured(final[~scenes], ["Method", "Learned"], ["FG-ARI", "mBO-i", "mBO"])
display.table(
    results.reported_by_dataset("Table A2", "FG-ARI"),
    "**Reported** FG-ARI in the paper's Table A2, after 250,000 steps of 128 with DINO ViT-S/8, under the authors' protocol but for the first row.",
)
display.table(
    results.reported_by_dataset("Table A3", "FG-ARI"),
    "**Reported** FG-ARI in the paper's Table A3.",
)

# %% tags=["remove-input"]
own = results.own("comparison-voc", "discovery-coarse")
learned, transformer = results.learned(own), own["recipe"] == "dinosaur"
assert own.loc[transformer, "views seen"].max() == 40_000 and not learned[transformer].any()
ends = results.named(results.last_stage(own[own["Budget"].isna() | (own["batch_size"] == 16)]))
ends = ends.pivot_table("FG-ARI", "Method", "Protocol")
assert (ends.loc["Cyclic Walks"] < ends.loc["DINOSAUR (MLP)"]).all()
assert (ends.loc["DINOSAUR (MLP)"] < ends.loc["k-means"]).all()
own = results.named(own[learned & (own["Protocol"] == "standard")])
trained, fixed = own[own["Budget"].notna()].copy(), own[own["Budget"].isna()]
seconds = [results.curve(name)["training_seconds"] for name in trained["curve"]]
trained["Seconds of training"] = seconds
fig, axes = display.chart(4.6, nrows=2, ncols=2, sharex="col", sharey="row")
for line, metric in zip(axes, ["mBO-i", "FG-ARI"], strict=True):
    for axis, along in zip(line, ["views seen", "Seconds of training"], strict=True):
        for (_, part), marker in zip(trained.groupby("series"), "osD^vP", strict=False):
            label = f"{part['Method'].iloc[0]}, batch {part['batch_size'].iloc[0]}"
            axis.semilogx(part[along], part[metric], marker=marker, ms=4, label=label)
        for (method, part), style in zip(fixed.groupby("Method"), [":", "--"], strict=True):
            axis.axhline(part[metric].mean(), color="0.4", ls=style, label=method)
        axis.set_xlabel(along.capitalize() if metric == "FG-ARI" else "")
    line[0].set_ylabel(metric)
fig.legend(handles=axes[0, 0].lines, loc="outside upper center", ncols=2, frameon=False)
display.figure(
    fig,
    "Scores on VOC against views and against seconds, beside those of k-means and a single segment.",
    "Convergence on VOC, under the standard protocol. Time leaves out the cached backbone, and is from one core of a shared machine. The runs had different processors and precisions, so their times do not compare.",
)
walks = trained[trained["Method"] == "Cyclic Walks"]
assert walks.loc[walks["mBO-i"].idxmax(), "steps"] <= 2000
small = walks[walks["batch_size"] == 16]
assert small["mBO-i"].iloc[-1] < fixed["mBO-i"].max() - 3
mlp = trained[trained["Method"] == "DINOSAUR (MLP)"]
assert (small["views seen"].iloc[0], mlp["views seen"].iloc[-1]) == (2_000, 80_000)
assert small["mBO-i"].min() > mlp["mBO-i"].max()

# %% [markdown]
# The paper says that it needs 10,000 steps where the others need 100,000. Ours is at its best sooner still. But its
# masks are walks on DINO's own features, and it stays close to k-means on those, or with small batches falls behind. A single segment's high FG-ARI comes
# from the images that have one object.
#
# ## Successes, failures and instances

# %% tags=["hide-input"]
files = model_files or {"Cyclic Walks": ROOT / "book/models/paper-voc.safetensors"}
models = {name: SlotMethod.load(file) for name, file in files.items()}
first = next(iter(models.values()))
backbone = Backbone.of(first.settings, device=device, precision="float32")
models = {name: model.to(backbone.device) for name, model in models.items()}
best, worst = galleries.discovery(models, backbone, datasets.load(dataset, "val", data)[:images], 2)
photos = examples("coins astronaut coffee flower", None if dataset == "scenes" else dataset, data)
instances = galleries.clustered(first, backbone, photos)

# %% [markdown]
# The benchmarks' images cannot be shown here, so these are the model of [Object discovery](discovery.ipynb) on generated
# scenes. The `dataset` parameter redraws them on VOC or MOVi, and the experiment draws them with every
# baseline.

# %% tags=["remove-input"]
display.figure(
    best,
    "Two scenes, each with four slots, the masks and the truth.",
    "After Figures 3b, A3 and A6: the images with the highest mBO-i, which is on the left.",
)

# %% tags=["remove-input"]
display.figure(
    worst,
    "Two scenes in which several shapes share one slot.",
    "After Figure A4: the images with the lowest.",
)

# %% tags=["remove-input"]
display.figure(
    instances,
    "Four photographs with their slots, and with clusters of slot and position.",
    "After Figure A5: [`instances`](#cwlib.semantic.instances) clusters patches by slot and position. With a fixed number of clusters, it cuts the background as readily as it parts objects.",
)

# %% [markdown]
# ## What we learned
#
# With no decoder to train, Cyclic Walks has useful masks within minutes on one core. Whether the baselines would
# pass it needs the full runs, which [Did the claims hold?](../status.ipynb) lists. [What matters in the recipe](ablations.ipynb) asks which settings matter.
