# %% [markdown]
# # Speed and memory
#
# Efficiency is the paper's headline. How much does leaving out the decoder save, and how much more can be
# saved without changing the equations?
#
# Every timing here comes from one benchmark, which times cwlib beside the plain implementation in the
# same run, as medians after a warm-up. Each machine has a tab. `python -m cwlib.benchmark` adds yours, and on a GPU so does
# [`make gpu`](../gpu.md).

# %% tags=["parameters", "remove-cell"]
rate = "images a second"  # the unit in which more is better
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd

from cwlib.book import check_parameters, display, results
from cwlib.runtime.devices import SPEED_UPS

check_parameters(In)
results.include(records)


def beside_plain(caption, *groups):
    rows = results.timings(*groups).astype({"plain": float})
    for side, pattern in {"cwlib": r"A step of (\d+)", "plain": r"\(plain: (\d+)\)"}.items():
        rows[side] /= rows["name"].str.extract(pattern)[0].astype(float).fillna(1)
    rows["name"] = rows["name"].str.replace(r" \(plain: \d+\)", ", for each image", regex=True)
    ratio = rows["cwlib"] / rows["plain"]
    rows["Times better"] = ratio.where(rows["unit"] == rate, 1 / ratio)
    if rows["unit"].nunique() > 1:
        rows["name"] += " (" + rows["unit"] + ")"
    else:
        caption = f"In {rows['unit'].iloc[0]}. {caption}"
    rows = rows[["Hardware", "name", "cwlib", "plain", "Times better"]].dropna(axis=1, how="all")
    display.timed(rows.rename(columns={"name": "Task", "plain": "Plain"}), caption)


# %% [markdown]
# ## The five methods

# %% tags=["remove-input", "nbval-check-output"]
rows = results.timings("methods")
rows["Method"], rows["parameters"] = rows["name"].map(results.METHODS), rows["parameters"] // 1000
names = {"training": "Training", "inference": "Inference", "peak MiB": "MiB"}
names |= {"parameters": "Weights (1,000s)", "batch": "Batch"}
display.timed(
    rows[["Hardware", "Method", *names]].rename(columns=names),
    "Training and inference in images a second, at 224 pixels with 4 slots and no cache. MiB is a first step's peak, without the weights.",
)
claimed = results.reported_by_score("Table 4").drop(columns=["Dataset", "Protocol", "Source"])
display.table(
    claimed[["Method", "Training", "Inference", "Memory (MB)", "Parameters (thousands)"]],
    "**Reported** in the paper's Table 4, on an RTX A5000 with a batch of 8. Training and inference are in images a second.",
    0,
)
each = rows.pivot_table(["training", "inference", "peak MiB"], "Hardware", "Method")
gains = each["training", "Cyclic Walks"] / each["training", "DINOSAUR"]
assert gains.min() > 1 and each["peak MiB"].idxmin(axis=1).eq("Cyclic Walks").all()
assert each["inference"].idxmax(axis=1).isin(["SLATE", "BO-QSA"]).all()
sizes = rows.groupby("Method")["parameters"].first() - claimed.set_index("Method").iloc[:, 0]
assert sizes[["Cyclic Walks", "DINOSAUR"]].abs().max() <= 3
display.say(f"""Cyclic Walks trains at least {gains.min():.1f} times as fast as DINOSAUR, and in the least memory, as the paper says. It is not
the fastest in inference here. SLATE's and BO-QSA's masks need neither a ViT nor their decoder, and we
time only what masks need.""")

# %% [markdown]
# The counts for Cyclic Walks and DINOSAUR, which leave out the frozen backbone, are within 3,000 of the
# paper's. It gives no widths for the other three. Ours have 64 channels, with slots 64 wide in Slot
# Attention and 192 in the other two, and so fewer parameters. Our convolutional encoder also works at a
# quarter of the image's side.
#
# [Against the baselines](comparison.ipynb) plots the scores against time.
#
# ## The same equations, faster
#
# The plain step works as the authors' does: float32, explicit attention, dense matrices, and the backbone
# on every step. [Training](training.ipynb) explains what cwlib does in its place. The backbone is ViT-S/8 with random
# weights, except in the row that names DINO, whose targets are sparser.

# %% tags=["remove-input", "nbval-check-output"]
beside_plain("The paper's loss, 4 slots and all 784 patches.", "training", "inference")

# %% [markdown]
# In float32, over half of a cached step is four matrix products for each patch, which run near the
# processor's limit. The command and the notebooks also have glibc keep freed memory during training, in place of
# faulting it in again. One row shows how much that alone gives the plain step. Page faults also make the
# times of small batches vary from run to run.
#
# PyTorch's fused attention gains nothing from bfloat16 on a CPU without AMX, so there the backbone attends with
# plain products, a tile at a time. CPUs with AMX keep PyTorch's, and have not been measured.
#
# Inference is [`cwlib.Segmenter.slot_labels`](#cwlib.Segmenter.slot_labels), from pixels in memory to each pixel's slot.
#
# The loss works on a few rows at a time, so its memory grows with the number of patches and not with its
# square. A CPU stores targets only from 300 to 1,024 patches, and in float16 if over a quarter of the
# entries are not zero. A step's memory is given for each image, since a CPU's plain step has only 8.

# %% tags=["remove-input", "nbval-check-output"]
beside_plain("PyTorch's peak above what it held before; on a GPU, reserved memory.", "memory")

# %% [markdown]
# Each stored form stays only while it is 1.3 times as fast as the tiled loss. The Triton kernel has not been timed
# against it, and the plain form is the reference that tests compare with.

# %% tags=["remove-input", "nbval-check-output"]
beside_plain("With its gradients, for 4 slots and DINO's features at 784 patches.", "losses")

# %% [markdown]
# The cache is read from disk as it is needed, so a process's memory hardly depends on the number of images.

# %% tags=["remove-input", "nbval-check-output"]
beside_plain(
    "Whole processes, timed once, with an empty cache. A task's last number is the side of its views.",
    "runs",
)

# %% [markdown]
# The H100's run had [every speed-up](../gpu.md) on, and found Python's bytecode and Triton's kernels already
# compiled. Its memory is the host's.
#
# ## Commands, scores and the solver

# %% tags=["remove-input", "nbval-check-output"]
beside_plain(
    "On JPEG files of 500 by 375 pixels, or enlarged to 12 megapixels. Plain is timm's bare float32 pass of ViT-S/8.",
    "commands",
    "interfaces",
)

# %% [markdown]
# `segment` reads 784 patches, as the bare pass does. `foreground` reads 1,024, which is 1.4 times the arithmetic.
# The backbone is most of their time. Fewer patches, merged
# tokens and 8-bit weights each cost accuracy on the tuning splits, and are not used. A single photograph
# waits mostly for Python's imports, and a large one for its edges and its files.

# %% tags=["remove-input", "nbval-check-output"]
beside_plain("The plain solver is SciPy's, one image at a time.", "scoring", "solver")

# %% [markdown]
# The solver's gain comes from sharing work across a batch, so it is smaller for one small image.
#
# ## The salient object
#
# The cost discussion of PEEKABOO's supplement, measured. All but the last use ViT-S/8 at 784 patches.

# %% tags=["remove-input", "nbval-check-output"]
rows = results.timings("saliency")
names = {
    "name": "Method",
    "inference": "Inference",
    "training": "Training",
    "parameters": "Weights",
}
display.timed(
    rows[["Hardware", *names]].rename(columns=names),
    "Images a second: inference from one JPEG file to its mask, and training on cached views.",
)
each = rows.pivot_table("inference", "Hardware", "name")
slower = each["PEEKABOO"] / each["TokenCut"]
assert slower.min() > 1
display.say(
    f"TokenCut's eigenvector makes it {slower.min():.1f} to {slower.max():.1f} times as slow as PEEKABOO, which is the direction that the supplement gives. Its other comparisons, with FreeSOLO, SelfMask and the rest, were not run."
)

# %% [markdown]
# ## Does bfloat16 change the scores?
#
# Each record names its precision. The foreground's runs were made in both with the same seeds, from pixels through
# training to scores, and its bfloat16 is that of the CPU with AVX-512. The other rows score the one default model in each. Their
# bfloat16 is emulated, on the CPU with AVX2.

# %% tags=["remove-input", "nbval-check-output"]
headlines = {
    "Objects": ("default", "discovery", "Objects", "FG-ARI", "mBO-i"),
    "Regions": ("default", "discovery", "Regions", "mBO-c"),
    "Categories": ("default", "semantic", "walks", "mIoU"),
    "Foreground": ("foreground", "saliency", "Default", "IoU", "CorLoc"),
}
pairs = {name: results.by_precision(*which) for name, which in headlines.items()}
rows = pd.concat(pairs, names=["Method"]).reset_index("Method")
rows = rows[~rows["Images"].str.contains("object|train")]
means = rows[["float32", "bfloat16"]].map(lambda text: float(text.split()[0]))
lost, pooled = means["float32"] - means["bfloat16"], rows["Method"] == "Categories"
rows["Score"] = rows["Method"] + ", " + rows["Score"]
rows["On"] = rows["Images"] + ", " + rows["Protocol"]
display.table(
    rows[["Score", "float32", "bfloat16", "On", "Seeds"]],
    "**Measured** for cwlib's models, as the mean and standard deviation over seeds. The backbone is DINOv2 ViT-S/14 with registers.",
)
display.say(f"""Objects, regions and the foreground move by {lost[~pooled].abs().max():.1f} points at most. Categories move by {lost[pooled].abs().max():.1f}. That score rests on one
clustering of the whole collection, which small changes upset: on the tuning split, precision moved it both ways.""")

# %% [markdown]
# ## On a GPU
#
# [On a GPU](../gpu.md) describes the speed-ups, and [Running experiments](../running.md) covers several GPUs.

# %% tags=["remove-input", "nbval-check-output"]
if (rows := results.timings("speed-ups")).empty:
    display.table(pd.DataFrame({"Speed-up": SPEED_UPS, "Gain": "not measured"}))
else:
    rows["Gain"] = rows["cwlib"] / rows["plain"]
    names = {"speed-up": "Speed-up", "Gain": "Gain", "cwlib": "With", "plain": "Without"}
    display.timed(
        rows[["Hardware", *names, "name"]].rename(columns=names | {"name": "Task"}),
        "Images a second, with every speed-up and without that one alone.",
    )

# %% [markdown]
# ## What we learned
#
# Leaving out the decoder helps, but the frozen backbone is most of what remains. Computing its features
# once is worth far more, and it is what makes this book's experiments possible on a CPU.
