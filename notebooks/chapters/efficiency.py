# %% [markdown]
# # Speed and memory
#
# Efficiency is the paper's headline. How much does leaving out the decoder save, and how much more can be
# saved without changing the equations?
#
# Every timing here comes from one benchmark, which times cwlib beside the plain implementation in the
# same run, as medians after a warm-up. It ran on two CPUs: an older one with AVX2, in float32, and a newer
# one with AVX-512 bfloat16. **On a GPU, only one whole training run has been timed.** This command
# measures the rest, without Jupyter, and its records then appear below:
#
# ```sh
# python -m cwlib.book.gpu benchmark
# ```

# %% tags=["parameters", "remove-cell"]
rate = "images a second"  # the unit in which more is better
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd

from cwlib.book import check_parameters, display, results
from cwlib.runtime.devices import SPEED_UPS

check_parameters(In)
results.include(records)

# %% tags=["remove-cell", "nbval-check-output"]
rows = results.timings("methods")
rows["Method"], rows["parameters"] = rows["name"].map(results.METHODS), rows["parameters"] // 1000
names = {"parameters": "Parameters (thousands)", "training": "Training", "peak MiB": "Memory (MiB)"}
names |= {"inference": "Inference", "batch": "Batch"}
caption = "Training and inference are in images a second, at 224 pixels with 4 slots and no cache. Memory is a first step's peak, without the weights."
display.timed("table-4", rows[["Hardware", "Method", *names]].rename(columns=names), caption)
claimed = results.reported_by_score("Table 4").drop(columns=["Dataset", "Protocol", "Source"])
display.table("reported", claimed, decimals=0)

rows = results.timings("saliency")
names = {
    "name": "Method",
    "parameters": "Parameters",
    "training": "Training",
    "inference": "Inference",
}
caption = "Images a second: training on cached views, and inference from one JPEG file to its mask."
display.timed("saliency", rows[["Hardware", *names]].rename(columns=names), caption)


def beside_plain(name, caption, *groups):
    rows = results.timings(*groups).astype({"plain": float})
    ratio = rows["cwlib"] / rows["plain"]
    rows["Times better"] = ratio.where(rows["unit"] == rate, 1 / ratio)
    names = {"name": "Task", "unit": "Unit", "cwlib": "cwlib", "plain": "Plain"}
    rows = rows[["Hardware", *names, "Times better"]].dropna(axis=1, how="all")
    display.timed(name, rows.rename(columns=names), caption)


beside_plain("steps", "The paper's loss, 4 slots and all 784 patches.", "training", "inference")
beside_plain(
    "memory", "PyTorch's peak above what it held before; on a GPU, reserved memory.", "memory"
)
beside_plain(
    "runs",
    "Whole processes, timed once, with an empty cache. The last number is the side of the views.",
    "runs",
)
beside_plain(
    "commands",
    "On JPEG files of 500 by 375 pixels, or enlarged to 12 megapixels. Plain is timm's bare float32 pass of ViT-S/8.",
    "commands",
    "interfaces",
)
beside_plain(
    "losses", "With its gradients, for 4 slots and DINO's features at 784 patches.", "losses"
)
beside_plain("helpers", "The plain solver is SciPy's, one image at a time.", "scoring", "solver")

if (rows := results.timings("speed-ups")).empty:
    display.table("speed-ups", pd.DataFrame({"Speed-up": SPEED_UPS, "Gain": "not measured"}))
else:
    rows["Gain"] = rows["cwlib"] / rows["plain"]
    names = {"speed-up": "Speed-up", "name": "Task", "cwlib": "With", "plain": "Without"}
    caption = "Images a second, with every speed-up and without that one alone."
    display.timed("speed-ups", rows[["Hardware", *names, "Gain"]].rename(columns=names), caption)

# %% tags=["remove-cell", "nbval-check-output"]
headlines = {
    "cwlib's objects": ("default", "discovery", "Objects", "FG-ARI", "mBO-i"),
    "cwlib's regions": ("default", "discovery", "Regions", "mBO-c"),
    "cwlib's categories": ("default", "semantic", "walks", "mIoU"),
    "cwlib's foreground": ("foreground", "saliency", "Default", "IoU", "CorLoc"),
}
pairs = {name: results.by_precision(*which) for name, which in headlines.items()}
rows = pd.concat(pairs, names=["Method"]).reset_index("Method")
rows = rows[~rows["Images"].str.contains("object|train")]
display.numbers(inputs=" and ".join(rows["Input"].unique()))
display.table("precisions", rows.drop(columns="Input"))

# %% [markdown]
# (table-4)=
# ## The five methods
#
# ```{glue:md} table-4
# :format: myst
# ```
#
# :::{table} **Reported** in the paper's Table 4, on an RTX A5000 with a batch of 8.
# ```{glue:md} reported
# :format: myst
# ```
# :::
#
# Cyclic Walks trains about twice as fast as DINOSAUR and in the least memory, as the paper says. It is not
# the fastest in inference here. SLATE's and BO-QSA's masks need neither a ViT nor their decoder, and we
# time only what masks need.
#
# The counts for Cyclic Walks and DINOSAUR, which leave out the frozen backbone, are within 3,000 of the
# paper's. It gives no widths for the other three. Ours have 64 channels, with slots 64 wide in Slot
# Attention and 192 in the other two, and so fewer parameters. Our convolutional encoder also works at a
# quarter of the image's side.
#
# {doc}`comparison` plots the scores against time.
#
# ## The same equations, faster
#
# The plain step works as the authors' does: float32, explicit attention, dense matrices, and the backbone
# on every step. {doc}`training` explains what cwlib does in its place. The backbone is ViT-S/8 with random
# weights, except in the row that names DINO, whose targets are sparser.
#
# ```{glue:md} steps
# :format: myst
# ```
#
# In float32, over half of a cached step is four matrix products for each patch, which run near the
# processor's limit. The command and the notebooks also have glibc keep freed memory during training, in place of
# faulting it in again. One row shows how much that alone gives the plain step. Page faults also make the
# times of small batches vary from run to run.
#
# PyTorch's fused attention gains nothing from bfloat16 on a CPU without AMX, so there the backbone attends with
# plain products, a tile at a time. CPUs with AMX keep PyTorch's, and have not been measured.
#
# Inference is {meth}`cwlib.Segmenter.slot_labels`, from pixels in memory to each pixel's slot.
#
# The loss works on a few rows at a time, so its memory grows with the number of patches and not with its
# square. A CPU stores targets only from 300 to 1,024 patches, and in float16 if over a quarter of the
# entries are not zero. The first row sets 128 images against
# 8, since the plain step's time is measured at that size.
#
# ```{glue:md} memory
# :format: myst
# ```
#
# Each stored form stays only while it is 1.3 times as fast as the tiled loss. The Triton kernel has not been timed
# against it, and the plain form is the reference that tests compare with.
#
# ```{glue:md} losses
# :format: myst
# ```
#
# The cache is read from disk as it is needed, so a process's memory hardly depends on the number of images.
#
# ```{glue:md} runs
# :format: myst
# ```
#
# The H100's run had {doc}`every speed-up <../gpu>` on, and found Python's bytecode and Triton's kernels already
# compiled. Its memory is the host's.
#
# ## Commands, scores and the solver
#
# ```{glue:md} commands
# :format: myst
# ```
#
# The default models read 1,024 patches where the bare pass reads 784. That is 1.4 times the arithmetic, so
# they can match it only in bfloat16, and the backbone is most of their time. Fewer patches, merged
# tokens and 8-bit weights each cost accuracy on the tuning splits, and are not used. A single photograph
# waits mostly for Python's imports, and a large one for its edges and its files.
#
# ```{glue:md} helpers
# :format: myst
# ```
#
# The solver's gain comes from sharing work across a batch, so it is smaller for one small image.
#
# (saliency-cost)=
# ## The salient object
#
# The cost discussion of PEEKABOO's supplement, measured. All but the last use ViT-S/8 at 784 patches.
#
# ```{glue:md} saliency
# :format: myst
# ```
#
# The backbone is nearly all of every method's inference. TokenCut's eigenvector is the one visible extra, as
# the supplement says. Its other comparisons, with FreeSOLO, SelfMask and the rest, were not run.
#
# (precisions)=
# ## Does bfloat16 change the scores?
#
# Each record names its precision. These runs were made in both with the same seeds, from pixels through
# training to scores: in float32 on the older CPU, and in bfloat16 on the newer one with a later release.
#
# :::{table} **Measured**, as the mean and standard deviation over seeds. The backbone is {glue:text}`inputs`.
# ```{glue:md} precisions
# :format: myst
# ```
# :::
#
# cwlib's objects, regions and foreground move by less than a point. Its categories lose three, and are lower
# on every seed. That score rests on one clustering of the whole collection, which small changes upset: on
# the tuning split, precision moved it both ways.
#
# ## On a GPU
#
# {doc}`../gpu` describes the speed-ups, and {doc}`../running` covers several GPUs.
#
# ```{glue:md} speed-ups
# :format: myst
# ```
#
# ## What we learned
#
# Leaving out the decoder helps, but the frozen backbone is most of what remains. Computing its features
# once is worth far more, and it is what makes this book's experiments possible on a CPU.
