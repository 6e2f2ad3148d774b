# %% [markdown]
# # Did the claims hold?
#
# This page is generated from the records. Most of our runs are smaller than the papers', and DINO ViT-S/16
# stands in for their ViT-S/8, so they can support a claim or cast doubt on it, but not settle it.

# %% tags=["parameters", "remove-cell"]
enough_steps = 10_000  # Cyclic Walks says that it reaches its best within so many
records = None  # a folder of your own records, to show beside the book's

# %% tags=["remove-cell"]
from dataclasses import replace

import pandas as pd

from cwlib.book import check_parameters, display, results, run
from cwlib.book.display import Markup, plain
from cwlib.book.estimates import progress
from cwlib.book.verdicts import judge, timed

check_parameters(In)
results.include(records)

# %% tags=["remove-cell"]
WALKS = "Cyclic Walks"
RIVALS = ["DINOSAUR", "BO-QSA", "SLATE", "Slot Attention"]


def discovery(rows, dataset):
    protocol = "authors" if dataset in ("VOC", "COCO") else "standard"
    rows = results.named(rows[results.learned(rows) | rows["recipe"].eq("paper")])
    return results.last_stage(rows[(rows["Protocol"] == protocol) & (rows["dataset"] == dataset)])


def variants(rows, dataset):
    rows = rows[(rows["Protocol"] == "authors") & (rows["dataset"] == dataset)]
    return rows.assign(Method=rows["recipe"])


def oracle(rows, dataset):
    rows = rows[(rows["Method"] == "Oracle") & (rows["dataset"] == dataset)]
    return rows.assign(Method=rows["recipe"].replace(results.METHODS | {"Untrained": "k-means"}))


def salient(rows, dataset):
    rows = results.saliency(rows[rows["dataset"] == dataset])
    return rows.assign(Method=rows["Name"], IoU=rows.get("IoU (authors)"))


def semantic(rows, dataset):
    return rows[(rows["recipe"] == "paper") & (rows["dataset"] == dataset)]


def claim(item, dataset, score, methods, view, notebooks, runs, task="discovery"):
    every = pd.concat([results.scores(name, task) for name in notebooks.split()], ignore_index=True)
    own = results.own(*runs.split(), task=task) if runs else every[:0]
    steps = 500 if item == "Saliency" else enough_steps
    return judge(item, dataset, score, methods, view(every, dataset), view(own, dataset), steps)


def objects(dataset, runs="", methods=(WALKS, *RIVALS, "k-means"), item="Table A2"):
    return claim(item, dataset, "FG-ARI", methods, discovery, "discovery comparison", runs)


def ablated(dataset, kind):
    names = results.reported("Table 3").query("Dataset == @dataset")["Method"]
    methods = ["Full model", *names[names.str.contains(kind)]]
    return claim(
        "Table 3", dataset, "FG-ARI", methods, variants, "ablation", f"ablation-{dataset.lower()}"
    )


def two_slots(dataset, runs="", rivals=RIVALS):
    return claim(
        "Table 1", dataset, "IoU", [WALKS, *rivals], oracle, "extraction", runs, "saliency"
    )


def categories(dataset, runs):
    return claim("Table 2", dataset, "mIoU", [WALKS], semantic, "semantic", runs, "semantic")


def peekaboo(dataset, rivals):
    runs = "peekaboo-released peekaboo-found peekaboo-untrained", "saliency"
    return claim("Saliency", dataset, "IoU", ["PEEKABOO", *rivals], salient, "peekaboo", *runs)


def cost(column, score, least=False):
    claims = results.reported("Table 4").query("Score == @score").set_index("Method")["Value"]
    found = timed("methods", column, [WALKS, *RIVALS], least, claims)
    return replace(found, reported=f"{claims[WALKS]:,.0f} on an RTX A5000")


main = {
    "objects": objects("VOC", "discovery-coarse discovery-voc", [WALKS, "DINOSAUR", "k-means"]),
    "walks": ablated("VOC", "only"),
    "speed": cost("training", "Training"),
    "peekaboo": peekaboo("ECSSD", ["FOUND", "TokenCut", "LOST"]),
}


def show(name, unit, alt):
    outcome = main[name]
    display.say(
        f"We measure **{outcome.measured}** where the paper reports {outcome.reported}, and the "
        f"order {plain(outcome.order)}.<br><small>{plain(outcome.setting)}: {outcome.verdict}.</small>"
    )
    display.figure(display.claim(outcome.table, unit), alt)


MOVI = {name: objects(name) for name in ("MOVi-C", "MOVi-E")}
KINDS = {"walks": "only", "temperature": "Temperature", "slots": "slots", "threshold": "Threshold"}
TUNED = ["Frozen", "1-Fine-tune", "2-Learning-rate", "3-EMA"]
tuned = claim("Table A1", "VOC", "FG-ARI", TUNED, variants, "finetune", "finetune")
walks = [
    *(
        (f"Table 1, {d} IoU", "extraction.ipynb#scores", f"extraction-{d.lower()}", two_slots(d))
        for d in ("Birds", "Dogs", "Cars", "Flowers")
    ),
    (
        "Table 1, ECSSD in their place",
        "extraction.ipynb#scores",
        "extraction",
        two_slots("ECSSD", "extraction-ecssd", ["k-means"]),
    ),
    (
        "Table A2, VOC FG-ARI",
        "discovery.ipynb#scores",
        "discovery-voc",
        objects("VOC", "discovery-coarse discovery-voc", [WALKS]),
    ),
    (
        "Figure 4, VOC FG-ARI",
        "comparison.ipynb#photographs",
        "comparison-voc",
        objects("VOC", "comparison-voc", [WALKS, *RIVALS, "DINOSAUR (MLP)", "k-means"]),
    ),
    ("Figure 4, COCO FG-ARI", "comparison.ipynb#photographs", "comparison-coco", objects("COCO")),
    *(
        (
            f"Figure 4, {d} FG-ARI",
            "comparison.ipynb#photographs",
            f"comparison-{d.lower()}",
            MOVI[d],
        )
        for d in MOVI
    ),
    (
        "Table A3, ClevrTex FG-ARI",
        "comparison.ipynb#photographs",
        "comparison-clevrtex",
        objects("ClevrTex", item="Table A3"),
    ),
    *(
        (
            f"Table 2, {d} mIoU",
            "semantic.ipynb#scores",
            f"semantic-{n}",
            categories(d, f"semantic-{n}"),
        )
        for d, n in {"VOC": "voc", "COCO-Stuff-27": "stuff27", "COCO-Stuff-3": "stuff3"}.items()
    ),
    *(
        (
            f"Table 3, {d} {name}",
            "ablations.ipynb#one-change-at-a-time",
            f"ablation-{d.lower()}",
            ablated(d, kind),
        )
        for d in ("VOC", "COCO")
        for name, kind in KINDS.items()
    ),
    ("Table A1, VOC FG-ARI", "ablations.ipynb#training-the-backbone-too", "finetune", tuned),
    (
        "Table 4, images trained a second",
        "efficiency.ipynb#the-five-methods",
        "speed",
        main["speed"],
    ),
    (
        "Table 4, images inferred a second",
        "efficiency.ipynb#the-five-methods",
        "speed",
        cost("inference", "Inference"),
    ),
    (
        "Table 4, MB of memory",
        "efficiency.ipynb#the-five-methods",
        "speed",
        cost("peak MiB", "Memory (MB)", least=True),
    ),
]
hiding = [
    (
        "Slides, ECSSD IoU",
        "peekaboo.ipynb#against-the-other-methods",
        "peekaboo-variants",
        main["peekaboo"],
    ),
    (
        "Slides, DUTS-TE IoU",
        "peekaboo.ipynb#against-the-other-methods",
        "peekaboo-variants",
        peekaboo("DUTS-TE", ["FOUND"]),
    ),
    (
        "Section 3, images inferred a second",
        "efficiency.ipynb#the-salient-object",
        "speed",
        timed("saliency", "inference", ["PEEKABOO", "TokenCut"]),
    ),
]


def lines(items):
    rows = []
    for item, section, runs, outcome in items:
        run.plan("paper", [runs])  # Fails on a name that would run nothing.
        scores = [f"Measured **{outcome.measured}**"] * bool(outcome.measured)
        scores += [f"Reported {outcome.reported}"] * bool(outcome.reported)
        notes = [f"Order {outcome.order}."] * bool(outcome.order)
        notes += [f"{outcome.setting}."] * bool(outcome.setting)
        notes = f"{plain(' '.join(notes))}{'<br>' * bool(notes)}`make experiments SCALE=paper ONLY={runs}`"
        rows.append(
            {
                "Result": Markup(f"[{item}](chapters/{section})<br>**{outcome.verdict}**"),
                "Score": Markup(f"{'. '.join(scores)}<br><small>{notes}</small>"),
            }
        )
    display.table(pd.DataFrame(rows))


# %% [markdown]
# ## The main claims
#
# Hatched bars are **reported**, and solid ones **measured**, under the same [protocol](protocols.md), which also defines the scores.
#
# ### Cyclic Walks finds objects better than DINOSAUR and k-means

# %% tags=["remove-input"]
show(
    "objects",
    "FG-ARI on VOC",
    "Reported and measured FG-ARI on VOC for Cyclic Walks, DINOSAUR and k-means.",
)

# %% [markdown]
# ### Both of its walks are needed

# %% tags=["remove-input"]
show(
    "walks",
    "FG-ARI on VOC",
    "Reported and measured FG-ARI on VOC with both walks, and with each alone.",
)

# %% [markdown]
# ### It trains faster than methods with a decoder

# %% tags=["remove-input"]
show(
    "speed",
    "Images a second",
    "Training speeds of five methods, reported on an RTX A5000 and measured here.",
)

# %% [markdown]
# ### PEEKABOO finds the salient object better than LOST and TokenCut, and as well as FOUND

# %% tags=["remove-input"]
show(
    "peekaboo",
    "IoU on ECSSD",
    "Reported and measured IoU on ECSSD for PEEKABOO, FOUND, TokenCut and LOST.",
)
seeds = results.each_seed(results.own_saliency("peekaboo-released"), "PEEKABOO")
worked = seeds.loc[seeds["Outcome"] == "Found", "IoU (authors)"]
display.say(
    f"In the book's run, {len(worked)} of {len(seeds)} seeds have {results.summary(worked)}, and "
    "[the rest collapse](chapters/peekaboo.ipynb#what-happens)."
)

# %% [markdown]
# ## Every result
#
# *Reproduced* means within 2 points at full size, and *differs* that one figure is not. *Stand-in only*
# means another backbone, budget or test set, and *not run* that no record has the paper's protocol. *Order* says whether the paper's method led those that it is
# said to lead; a baseline that has not learned is not counted. Spreads are standard deviations over
# seeds. Each command makes its row at full size.

# %% tags=["remove-input", "nbval-check-output"]
counts = {name: progress(results.planned(name)) for name in run.plan("book") if name != "speed"}
waiting = [
    f"`{name}` ({done} of {total})" for name, (done, total) in counts.items() if done < total
]
display.say(
    f"These runs of the book's own scale still lack models: {', '.join(waiting)}."
    if waiting
    else "Every run of the book's own scale is on record."
)

# %% [markdown]
# ### Cyclic Walks

# %% tags=["remove-input", "nbval-check-output"]
lines(walks)

# %% [markdown]
# ### PEEKABOO
#
# We have the supplement and the authors' slides, but not the main paper.

# %% tags=["remove-input", "nbval-check-output"]
lines(hiding)

# %% [markdown]
# ### Diagrams and galleries
#
# These make no measurable claim. Galleries show generated scenes or freely licensed photographs.
#
# | Figure | Verdict |
# |---|---|
# | [Figure 1](chapters/comparison.ipynb#five-methods), [Figure 2](chapters/walks.ipynb), [Figure A1](chapters/differences.ipynb#the-presets), [Figure A7](chapters/semantic.ipynb#three-tasks) | redrawn |
# | [Figures 3a and A2](chapters/extraction.ipynb#two-slots); [Figures 3b and A3 to A6](chapters/comparison.ipynb#successes-failures-and-instances) | redrawn on other images |
# | PEEKABOO's [Figure 1](chapters/peekaboo.ipynb#the-method) and [Figure 2](chapters/peekaboo.ipynb#side-by-side) | redrawn, with generated holes and other images |
