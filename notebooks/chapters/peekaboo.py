# %% [markdown]
# # PEEKABOO
#
# Can one linear layer learn to find the salient object from nothing but its own guesses, and does
# hiding parts of the image help it?
#
# **Sometimes, and we found no clear gain from hiding.** On some seeds the released recipe comes close to its
# reported scores. On others it marks everything, or nothing.

# %% tags=["parameters", "hide-input"] mystnb={"code_prompt_show": "Parameters"}
dataset = None  # ecssd, duts or dut-omron draws the comparison from that dataset
data = None  # the data root
device = "cpu"
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
import pandas as pd
import torch
from torch.nn.functional import interpolate

from cwlib import Finder, peekaboo, preset
from cwlib.backbone import Backbone
from cwlib.bilateral import BilateralSolver
from cwlib.book import ROOT, check_parameters, display, results
from cwlib.book.photos import examples, photo
from cwlib.images import Whole
from cwlib.peekaboo import Peekaboo, holes
from cwlib.peekaboo.holes import Hidden, Squashed

check_parameters(In)
results.include(records)
files = {"FOUND": "found", "PEEKABOO,\nfrom a guess": "peekaboo-found-start"}
files |= {f"PEEKABOO,\nseed {seed}": f"peekaboo-seed-{seed}" for seed in (3, 0)}
heads = {
    name: Peekaboo.load(ROOT / f"book/models/{file}.safetensors") for name, file in files.items()
}
backbone = Backbone.of(heads["FOUND"].settings, device=device, precision="float32")
start = ["#Backbone's keys", "*One linear layer", "Mask, refined by the solver"]
chains = {
    "The image": ["Image", *start, "=Match it"],
    "Its hidden copy": ["Image with holes", *start, "=Match it, and the one above"],
}

cat = photo("chelsea").image()
rows = [[1.0 * holes.generate(kind, seed, 224) for seed in range(4)] for kind in holes.SHARES]
for row, kind in zip(rows, holes.SHARES, strict=True):
    row.append(Hidden(Squashed(224), kind, 3).pixels(cat))

# %% [markdown]
# ## The method

# %% tags=["remove-input"]
display.flow(
    chains,
    "PEEKABOO ([Zunair and Ben Hamza, 2024](https://arxiv.org/abs/2407.17628)) trains 385 numbers, which both branches share. Its supplement says 770, but the released head has one output.",
)
display.figure(
    display.gallery(rows, labels=["Light", "Heavy"]),
    "Four light and four heavy masks of streaks and holes, and a cat with each kind applied.",
    "After the supplement's Figure 1, with generated masks: light is hidden. The authors draw heavy ones from NVIDIA's irregular masks, and the setting `holes` takes a folder of such files.",
)

# %% [markdown]
# The targets come from $\zeta$, which moves a hard mask onto the photograph's edges with the fast
# bilateral solver ([Barron and Poole, 2016](https://arxiv.org/abs/1511.03296)). That is one sparse linear system over cells of like position
# and colour, which [`BilateralSolver`](#cwlib.bilateral.BilateralSolver) solves for a whole batch.

# %% tags=["hide-input"]
image = photo("flower").image()
seen = backbone.look(Squashed(448).pixels(image)[None], ["keys", "heads"])
guide = torch.tensor(Squashed(224).pixels(image), device=backbone.device)[None]
solver, guess = BilateralSolver(guide), peekaboo.found_seed(seen["keys"], seen["heads"])
large = interpolate(guess[None].float(), scale_factor=8, mode="bilinear")[0]
stages = [guide, large, solver(large), peekaboo.solve(large, solver), peekaboo.zeta(guess, solver)]

# %% tags=["remove-input"]
titles = ["Guide", "Enlarged", "Solved", "Cut, filled", r"$\zeta$"]
display.figure(
    display.gallery([[stage[0] for stage in stages]], titles),
    "A flower, a coarse mask of it, and that mask smoothed, cut and shrunk again.",
    r"The stages of $\zeta$.",
)

# %% [markdown]
# Let $z$ be the logits of the image, $z'$ those of its hidden copy, and $m = [z > 0]$. With the binary cross-entropy and the
# mean squared error, the loss is
#
# $$
# \begin{aligned}
# &1.5\,\mathrm{BCE}(z, \zeta(m)) \\
# &+ \mathrm{BCE}(z', \zeta(m')) \\
# &+ \mathrm{MSE}(\zeta(m), \zeta(m')) \\
# &+ 4\,\mathrm{BCE}(z, m).
# \end{aligned}
# $$
#
# Two things follow. The third term, the only one that ties the branches together, compares two
# constants:

# %% tags=["nbval-check-output"]
hidden = backbone.look(Hidden(Squashed(448), "heavy").pixels(image)[None], ["keys"])["keys"]
model = Peekaboo(preset("peekaboo"), backbone.width).to(backbone.device)
for name, term in model.terms(seen["keys"], seen["heads"], guide, hidden).items():
    print(f"{name}: has a gradient: {term.requires_grad}")
    assert term.requires_grad == (name != "consistency")

# %% [markdown]
# And nothing says which side is the foreground. FOUND ([Siméoni et al., 2023](https://arxiv.org/abs/2212.07834)) is the same recipe
# without the hidden branch, but for its first 100 steps it learns from a first guess: everything
# unlike the patch that the class token attends to least.
#
# ## What happens
#
# We train both methods as long as their released code does, on all of DUTS-TR ([Wang et al., 2017](http://saliencydetection.net/duts/)), and test at
# each image's own size, about 1,900 patches. DINO ViT-S/16 at 448 pixels stands in for ViT-S/8 at 224, and each image has
# one fixed view and one pattern of holes. The [smaller departures](differences.ipynb#peekaboo) are listed apart.
#
# *IoU* is the overlap with the true mask, and *Area* the share of the image called foreground. Take the share of the objects that a run marks, less that
# of the background. Above 25 points it has *found* them, below -25 it has *inverted*, and between those it has *collapsed*.

# %% tags=["remove-cell"]
everything = results.saliency(results.scores("peekaboo", "saliency"))
everything = everything.sort_values(["dataset", "recipe"], ascending=[True, False], kind="stable")
released = results.own_saliency("peekaboo-released", "peekaboo-found", "peekaboo-untrained")
variants = results.own_saliency("peekaboo-variants")
# A reader's records are in neither, so they join every table.
released_shown = everything[~everything["run"].isin(variants["run"])]
variants_shown = everything[~everything["run"].isin(released["run"])]
seeds = results.each_seed(released, "PEEKABOO")
assert set(seeds["Outcome"]) == {"Collapsed", "Found"}
assert released.loc[released["Name"] == "FOUND", "Outcome"].eq("Found").all()

# %% tags=["remove-input", "nbval-check-output"]
display.measured(
    results.each_seed(released_shown, "PEEKABOO"), ["Seed", "Outcome"], ["IoU", "Area"]
)

# %% [markdown]
# These collapses show in the area, which needs no labels, so you can notice one and try another seed. FOUND finds the object on every seed.
#
# ## Against the other methods
#
# LOST ([Siméoni et al., 2021](https://arxiv.org/abs/2109.14279)) and TokenCut ([Wang et al., 2022](https://arxiv.org/abs/2202.11539)) need no training. All methods here share
# the backbone and the [evaluator](../protocols.md#the-salient-object). *IoU (authors)* is the one to compare with the reported figures.

# %% tags=["remove-input", "nbval-check-output"]
named = released_shown.assign(Method=released_shown["Name"]).dropna(subset="Method")
worked = named.query("Method == 'PEEKABOO' and Outcome == 'Found'")
worked = worked.assign(Method="PEEKABOO, without the seeds that fail")
two = results.scores("extraction", "saliency").query("recipe == 'paper' and Method == 'Label-free'")
two = two[two["dataset"].isin(everything["dataset"])].assign(Method="Two-slot Cyclic Walks")
scores = ["IoU", "IoU (authors)", "maxF (authors)", "CorLoc"]
display.measured(pd.concat([worked, named, two[two["CorLoc"].isna()]]), ["Method"], scores)
reported = results.reported_by_dataset("Saliency", "IoU", "CorLoc")
display.table(
    reported[["Method", "ECSSD IoU", "DUTS-TE IoU", "VOC07 CorLoc"]],
    "**Reported** in the authors' slides, on the full sets. FOUND and PEEKABOO use DINO ViT-S/8, and LOST and TokenCut ViT-S/16.",
)
kept = released[released["Outcome"] == "Found"]
own = kept.pivot_table("IoU (authors)", "Name", "dataset")
claimed = reported.set_index("Method").rename(columns=lambda name: name.removesuffix(" IoU"))
gaps = (own - claimed.reindex_like(own)).abs().max(axis=1)
assert gaps[["FOUND", "PEEKABOO"]].max() < 4
coarser = variants[variants["dataset"] == "ECSSD"].groupby("Name")["IoU"].mean() - claimed["ECSSD"]
assert all(abs(coarser[name]) < gaps[name] for name in ("LOST", "TokenCut"))
ours, theirs = (each.loc["PEEKABOO"] - each.loc["FOUND"] for each in (own, claimed))
leads = (
    f"{ours[name]:+.1f} on {name} (reported: {theirs[name]:+.1f})" for name in own.columns[::-1]
)
spread = released.query("Name == 'FOUND' and dataset == 'DUTS-TE'")["IoU (authors)"].std()
assert ((ours * theirs).dropna() > 0).all() and 0 < ours["DUTS-TE"] < spread
display.say(f"""FOUND lands within {gaps["FOUND"]:.1f} points of its reported IoU on both sets, so the stand-ins cost a few points at most.
PEEKABOO lands within {gaps["PEEKABOO"]:.1f} on the {seeds["Outcome"].eq("Found").sum()} seeds of {len(seeds)} that work. Their lead over FOUND is {" and ".join(leads)}.
Both have the reported sign, but the gain is smaller than the spread of FOUND's seeds.

LOST and TokenCut were published with a quarter of these patches, and come closer to their figures at the 784 below.""")

# %% [markdown]
# ## One change at a time
#
# The two methods differ both in their start and in the hidden branch. To tell these apart, a [much shorter run](../experiments/peekaboo.ipynb) trains
# four variants from both starts, and tests them at 784 patches. There a seed can also invert.

# %% tags=["remove-cell"]
rows = variants[(variants["dataset"] == "ECSSD") & (variants["Method"] == "Head")]
rows = rows.sort_values("recipe", ascending=False, kind="stable")
outcomes, iou = rows.groupby(["recipe", "Outcome"]).size(), rows.groupby("recipe")["IoU"].mean()
assert set(outcomes["Random start, as released"].index) == {"Collapsed", "Found", "Inverted"}
assert rows.loc[rows["recipe"].str.startswith("FOUND"), "Outcome"].eq("Found").all()
guessed = iou.filter(like="FOUND").rename(lambda name: name.partition(", ")[2])
assert guessed["soft consistency"] < guessed["as released"] < guessed["no hidden branch"] - 2
assert abs(guessed["light holes"] - guessed["no hidden branch"]) < 1
assert (
    outcomes["Random start, soft consistency"]["Found"]
    < outcomes["Random start, as released"]["Found"]
)
boxes = variants.groupby("recipe")["CorLoc"].mean()
assert boxes["FOUND's start, as released"] > boxes["FOUND's start, no hidden branch"]

# %% tags=["remove-input"]
fig, axis = display.chart(3.0)
for outcome, marker in (("Found", "o"), ("Collapsed", "s"), ("Inverted", "X")):
    chosen = rows[rows["Outcome"] == outcome]
    places = chosen["recipe"].map(list(rows["recipe"].unique()).index) + 0.08 * (chosen["seed"] - 2)
    axis.plot(chosen["IoU"], places, marker, label=outcome)
axis.set_yticks(range(rows["recipe"].nunique()), rows["recipe"].unique())
axis.set(xlabel="IoU on ECSSD", xlim=(-2, 100), ylim=(rows["recipe"].nunique() - 0.5, -0.5))
axis.grid(axis="y", color="0.92")
fig.legend(loc="outside upper right", ncols=3, frameon=False, handletextpad=0)
display.figure(
    fig,
    "IoU for five seeds of eight variants. Random starts scatter, and FOUND's start keeps them together.",
    "Each mark is one seed.",
)

# %% tags=["remove-input", "nbval-check-output"]
ablated = variants_shown[
    variants_shown["Method"].isin(["Head", "LOST", "TokenCut"])
    & (variants_shown["dataset"] == "ECSSD")
]
labels = ablated["recipe"].where(ablated["Method"] == "Head", ablated["Method"])
display.measured(ablated.assign(Variant=labels), ["Variant"], ["IoU", "maxF", "Area"])
located = pd.concat([variants_shown.assign(Method=variants_shown["Name"]), two]).dropna(
    subset=["Method", "CorLoc"]
)
display.measured(located, ["Method"], ["CorLoc"])

# %% [markdown]
# - **The start decides.** From FOUND's first guess, no seed of any variant fails.
# - **Hiding does not help the masks here.** From that start, heavy holes cost IoU, since the head marks less of each
#   object, and light ones change nothing. Heavy holes do raise CorLoc, the share of images whose box finds an object, which is the direction of
#   the authors' figures. Fresh holes on every step, as released, might differ.
# - **A consistency term with a gradient is worse.** Two branches agree most easily by marking nothing,
#   and from a random start more seeds then fail.
#
# ## Side by side

# %% tags=["remove-input"]
finders = [Finder(head, backbone=backbone) for head in heads.values()]
rows = []
for sample in examples("flower rocket coffee chelsea", dataset, data):
    image = sample.image()
    seen = backbone.look(Whole(448, backbone.patch).pixels(image)[None], ["keys"])
    rows.append([image, *(1.0 * finder.from_features(image, seen).mask for finder in finders)])
display.figure(
    display.gallery(rows, ["Image", *heads]),
    "Four photographs with the masks of FOUND and of three PEEKABOO runs, the last of which marks the background.",
    "After the supplement's Figure 2: light is foreground. The heads are from the shorter run, where seed 3 is the released recipe's best and seed 0 has inverted.",
)

# %% [markdown]
# The supplement also discusses cost, which [Speed and memory](efficiency.ipynb#the-salient-object) measures.
#
# ## What we learned
#
# Learning from refined masks works once something has said what the foreground is. In these runs, that
# first guess matters far more than the holes. [A better foreground](foreground.ipynb) starts from a better one.
