# %% [markdown]
# # What reproduced
#
# Which of the two papers' tables and figures hold up? This page is generated from the records.
#
# | Verdict | Means |
# |---|---|
# | reproduced | At full size, every figure that was run is within 2 points of the claim. A diagram was redrawn. |
# | differs | At full size, one is not. |
# | stand-in only | It was run with another backbone, budget, protocol or test set. |
# | not run | The code exists, and there is no record. |
#
# A gallery takes the verdict of the scores that it illustrates. To run an item in full, put the name
# under its verdict into `make experiments SCALE=paper ONLY=...`.

# %% tags=["parameters", "remove-cell"]
enough_steps = 10_000  # Cyclic Walks says that it reaches its best within so many

# %% tags=["remove-cell"]
import pandas as pd

from cwlib.book import check_parameters, display, results, run
from cwlib.book.display import Markup
from cwlib.book.verdicts import Outcome, judge, timed

check_parameters(In)

# %% tags=["remove-cell", "nbval-check-output"]
compared = results.last_stage(results.scores("comparison"))
compared["Method"] = compared["recipe"].map(results.METHODS).fillna(compared["Method"])
longer = results.last_stage(results.scores("discovery")).query("Method == 'Cyclic Walks'")
compared = pd.concat([longer, compared[compared["dataset"] != "scenes"]], ignore_index=True)
two = results.saliency("extraction").query("Method == 'Oracle'")
two = two.assign(Method=two["recipe"].replace(results.METHODS))
ablated, tuned = (results.scores(name) for name in ("ablation", "finetune"))
salient = results.saliency("peekaboo").dropna(subset="Name")


def discovery(item, rows, shown):
    return judge(item, rows, "FG-ARI", shown, enough_steps, "authors")


def gallery(claim, like, drawn):
    return Outcome(claim, "Nothing." if like.verdict == "not run" else drawn, like.verdict)


def diagram(claim):
    return Outcome(claim, "Redrawn.", "reproduced")


table_1 = judge("Table 1", two, "IoU", "Cyclic Walks", enough_steps)
table_a2 = discovery(
    "Table A2", compared[compared["dataset"] != "ClevrTex"], "Cyclic Walks; DINOSAUR"
)
movi = discovery("Table A2", compared[compared["dataset"].str.startswith("MOVi")], "Cyclic Walks")
figure_4 = Outcome(
    "It leads every baseline in FG-ARI on four datasets.",
    "As Table A2, with k-means and five baselines. See the chapter for their budgets.",
    table_a2.verdict,
)
on_photos, on_scenes = "Drawn on other photographs.", "Drawn on generated scenes."
walks = {
    "Figure 1": ("comparison", "", diagram("The baselines rebuild their input, and it does not.")),
    "Figure 2": ("walks", "", diagram("The network and its two walks.")),
    "Table 1": ("extraction", "extraction", table_1),
    "Figure 3a": (
        "extraction",
        "extraction",
        gallery("Two slots part object from ground.", table_1, on_photos),
    ),
    "Figure 3b": (
        "comparison",
        "comparison-voc",
        gallery("Slots find objects in VOC.", table_a2, on_scenes),
    ),
    "Figure 4": ("comparison", "comparison", figure_4),
    "Table 2": (
        "semantic",
        "semantic",
        judge(
            "Table 2", results.scores("semantic", "semantic"), "mIoU", "Cyclic Walks", enough_steps
        ),
    ),
    "Table 3": (
        "ablations",
        "ablation",
        discovery(
            "Table 3",
            ablated.assign(Method=ablated["recipe"]),
            "Full model; P-W-P only; W-P-W only",
        ),
    ),
    "Table 4": (
        "efficiency",
        "speed",
        timed(
            "It is the fastest of five methods, in training and inference.",
            "methods",
            "training",
            lambda rows: {rows["training"].idxmax(), rows["inference"].idxmax()} == {"paper"},
        ),
    ),
    "Table A1": (
        "ablations",
        "finetune",
        discovery(
            "Table A1",
            tuned.assign(Method=tuned["recipe"]),
            "Frozen; 1-Fine-tune; 2-Learning-rate; 3-EMA",
        ),
    ),
    "Table A2": ("comparison", "comparison", table_a2),
    "Table A3": (
        "comparison",
        "comparison-clevrtex",
        discovery(
            "Table A3", compared[compared["dataset"] == "ClevrTex"], "Cyclic Walks; DINOSAUR"
        ),
    ),
    "Figure A1": ("differences", "", diagram("Slots and image size for each dataset.")),
    "Figure A2": ("extraction", "extraction", gallery("More foregrounds.", table_1, on_photos)),
    "Figure A3": (
        "comparison",
        "comparison-voc",
        gallery("Successes on VOC.", table_a2, on_scenes),
    ),
    "Figure A4": (
        "comparison",
        "comparison-voc",
        gallery("Spare slots go to edges.", table_a2, on_scenes),
    ),
    "Figure A5": (
        "comparison",
        "comparison-voc",
        gallery("Clustering parts instances.", table_a2, on_photos),
    ),
    "Figure A6": (
        "comparison",
        "comparison-movi",
        gallery("Slots find objects in MOVi.", movi, "Drawn by the experiment."),
    ),
    "Figure A7": ("semantic", "", diagram("Three uses of the slots.")),
}
scores = judge("Saliency", salient.assign(Method=salient["Name"]), "IoU", "PEEKABOO; FOUND", 500)
peekaboo = {
    "Figure 1": (
        "peekaboo",
        "",
        Outcome("Masks of streaks and holes.", "Generated ones.", "stand-in only"),
    ),
    "Figure 2": (
        "peekaboo",
        "peekaboo",
        gallery("Its masks are better than FOUND's.", scores, on_photos),
    ),
    "Section 3": (
        "efficiency",
        "speed",
        timed(
            "It is faster than TokenCut.",
            "saliency",
            "inference",
            lambda rows: rows["inference"]["PEEKABOO"] > rows["inference"]["TokenCut"],
        ),
    ),
    "Results (slides)": ("peekaboo", "peekaboo", scores),
}

for paper, items in {"walks": walks, "peekaboo": peekaboo}.items():
    lines = []
    for item, (chapter, runs, outcome) in items.items():
        run.plan("paper", runs.split())  # Fails on a name that would run nothing.
        first = [f"{{doc}}`{item} <chapters/{chapter}>`", f"**{outcome.verdict}**"]
        lines.append(
            (
                Markup("<br>".join(first + [f"`{runs}`"] * bool(runs))),
                outcome.claimed,
                outcome.measured,
            )
        )
    display.table(paper, pd.DataFrame(lines, columns=["Item, verdict, run", "Claimed", "Measured"]))

# %% [markdown]
# ## Cyclic Walks
#
# ```{glue:md} walks
# :format: myst
# ```
#
# ## PEEKABOO
#
# We have the supplement and the authors' slides, but not the main paper, so its tables have no numbers
# here.
#
# ```{glue:md} peekaboo
# :format: myst
# ```
#
# ## What we learned
#
# None of the book's own runs is at full size, so none can confirm or refute a score. At small scale, Cyclic
# Walks is light and quick to learn, but does not reach its FG-ARI. Our baselines are undertrained, and
# none counts as beaten. PEEKABOO's released recipe depends on
# its seed.
