# %% [markdown]
# # Did the claims hold?
#
# This page is generated from the records. Our runs are smaller than the papers', and DINO ViT-S/16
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
    runs = "peekaboo-variants peekaboo-released peekaboo-found", "saliency"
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
units = {"objects": "FG-ARI on VOC", "walks": "FG-ARI on VOC", "peekaboo": "IoU on ECSSD"}
for name, outcome in main.items():
    display.figure(
        f"{name}-chart", display.claim(outcome.table, units.get(name, "Training, images a second"))
    )

# %% tags=["remove-cell", "nbval-check-output"]
for name, outcome in main.items():
    display.passage(
        name,
        f"We measure **{outcome.measured}** where the paper reports {outcome.reported}, and the "
        f"order {plain(outcome.order)}.<br><small>{plain(outcome.setting)}: {outcome.verdict}.</small>",
    )


MOVI = {name: objects(name) for name in ("MOVi-C", "MOVi-E")}
KINDS = {"walks": "only", "temperature": "Temperature", "slots": "slots", "threshold": "Threshold"}
TUNED = ["Frozen", "1-Fine-tune", "2-Learning-rate", "3-EMA"]
tuned = claim("Table A1", "VOC", "FG-ARI", TUNED, variants, "finetune", "finetune")
walks = [
    *(
        (f"Table 1, {d} IoU", "table-1", f"extraction-{d.lower()}", two_slots(d))
        for d in ("Birds", "Dogs", "Cars", "Flowers")
    ),
    (
        "Table 1, ECSSD in their place",
        "table-1",
        "extraction",
        two_slots("ECSSD", "extraction-ecssd", ["k-means"]),
    ),
    (
        "Table A2, VOC FG-ARI",
        "voc-scores",
        "discovery-voc",
        objects("VOC", "discovery-coarse discovery-voc", [WALKS]),
    ),
    ("Figure 4, VOC FG-ARI", "figure-4", "comparison-voc", objects("VOC", "comparison-voc")),
    ("Figure 4, COCO FG-ARI", "figure-4", "comparison-coco", objects("COCO")),
    *((f"Figure 4, {d} FG-ARI", "figure-4", f"comparison-{d.lower()}", MOVI[d]) for d in MOVI),
    (
        "Table A3, ClevrTex FG-ARI",
        "figure-4",
        "comparison-clevrtex",
        objects("ClevrTex", item="Table A3"),
    ),
    *(
        (f"Table 2, {d} mIoU", "table-2", f"semantic-{n}", categories(d, f"semantic-{n}"))
        for d, n in {"VOC": "voc", "COCO-Stuff-27": "stuff27", "COCO-Stuff-3": "stuff3"}.items()
    ),
    *(
        (f"Table 3, {d} {name}", "table-3", f"ablation-{d.lower()}", ablated(d, kind))
        for d in ("VOC", "COCO")
        for name, kind in KINDS.items()
    ),
    ("Table A1, VOC FG-ARI", "table-a1", "finetune", tuned),
    ("Table 4, images trained a second", "table-4", "speed", main["speed"]),
    ("Table 4, images inferred a second", "table-4", "speed", cost("inference", "Inference")),
    ("Table 4, MB of memory", "table-4", "speed", cost("peak MiB", "Memory (MB)", least=True)),
]
hiding = [
    ("Slides, ECSSD IoU", "saliency-scores", "peekaboo-variants", main["peekaboo"]),
    ("Slides, DUTS-TE IoU", "saliency-scores", "peekaboo-variants", peekaboo("DUTS-TE", ["FOUND"])),
    (
        "Section 3, images inferred a second",
        "saliency-cost",
        "speed",
        timed("saliency", "inference", ["PEEKABOO", "TokenCut"]),
    ),
]
for paper, items in {"walks-results": walks, "peekaboo-results": hiding}.items():
    lines = []
    for item, section, runs, outcome in items:
        run.plan("paper", [runs])  # Fails on a name that would run nothing.
        command = f"<small>`make experiments SCALE=paper ONLY={runs}`</small>"
        measured = f"**{outcome.measured}**<br><small>{plain(outcome.setting)}</small>"
        order = f"<br><small>Order {plain(outcome.order)}</small>" * bool(outcome.order)
        lines.append(
            {
                "Result": Markup(f"{{ref}}`{item} <{section}>`<br>{command}"),
                "Measured": Markup(measured) if outcome.measured else None,
                "Reported": outcome.reported or None,
                "Verdict": Markup(f"**{outcome.verdict}**{order}"),
            }
        )
    display.table(paper, pd.DataFrame(lines))

counts = {name: progress(results.planned(name)) for name in run.plan("book") if name != "speed"}
waiting = [
    f"`{name}` ({done} of {total})" for name, (done, total) in counts.items() if done < total
]
display.passage(
    "waiting",
    f"These runs of the book's own scale still lack models: {', '.join(waiting)}."
    if waiting
    else "Every run of the book's own scale is on record.",
)

# %% [markdown]
# ## The main claims
#
# Hatched bars are **reported**, and solid ones **measured**, under the same protocol.
#
# ### Cyclic Walks finds objects better than DINOSAUR and k-means
#
# ```{glue:md} objects
# :format: myst
# ```
#
# ```{glue:figure} objects-chart
# :alt: Reported and measured FG-ARI on VOC for Cyclic Walks, DINOSAUR and k-means.
# ```
#
# ### Both of its walks are needed
#
# ```{glue:md} walks
# :format: myst
# ```
#
# ```{glue:figure} walks-chart
# :alt: Reported and measured FG-ARI on VOC with both walks, and with each alone.
# ```
#
# ### It trains faster than methods with a decoder
#
# ```{glue:md} speed
# :format: myst
# ```
#
# ```{glue:figure} speed-chart
# :alt: Training speeds of five methods, reported on an RTX A5000 and measured here.
# ```
#
# ### PEEKABOO finds the salient object better than LOST and TokenCut, and as well as FOUND
#
# ```{glue:md} peekaboo
# :format: myst
# ```
#
# ```{glue:figure} peekaboo-chart
# :alt: Reported and measured IoU on ECSSD for PEEKABOO, FOUND, TokenCut and LOST.
# ```
#
# ## Every result
#
# *Reproduced* means within 2 points at full size, and *differs* that one figure is not. *Stand-in only*
# means another backbone, budget or test set, and *not run* that no record has the paper's protocol. *Order* says whether the paper's method led those that it is
# said to lead; a baseline that has not learned is not counted. Spreads are standard deviations over
# seeds. Each command makes its row at full size.
#
# ```{glue:md} waiting
# :format: myst
# ```
#
# ### Cyclic Walks
#
# ```{glue:md} walks-results
# :format: myst
# ```
#
# ### PEEKABOO
#
# We have the supplement and the authors' slides, but not the main paper.
#
# ```{glue:md} peekaboo-results
# :format: myst
# ```
#
# ### Diagrams and galleries
#
# These make no measurable claim. Galleries show generated scenes or freely licensed photographs.
#
# | Figure | Verdict |
# |---|---|
# | {ref}`Figure 1 <figure-1>`, {doc}`Figure 2 <chapters/walks>`, {ref}`Figure A1 <figure-a1>`, {ref}`Figure A7 <figure-a7>` | redrawn |
# | {ref}`Figures 3a and A2 <figure-3a>`; {ref}`Figures 3b and A3 to A6 <figure-3b>` | redrawn on other images |
# | PEEKABOO's {ref}`Figure 1 <peekaboo-figure-1>` and {ref}`Figure 2 <peekaboo-figure-2>` | redrawn, with generated holes and other images |
