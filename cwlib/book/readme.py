"""Write the README's results from the records: ``python -m cwlib.book.readme``."""

import pandas as pd

from cwlib.book import ROOT, results
from cwlib.book.display import markdown

README = ROOT / "README.md"
START, END = "<!-- make notebooks writes from here -->\n", "<!-- to here -->\n"


def _objects() -> str:
    paper = results.named(results.own("discovery-coarse"))
    ours = results.own("default").query("split in ('voc:val', 'coco:val')")
    rows = pd.concat([ours, results.last_stage(paper)]).query("Protocol == 'standard'")
    names = {"Objects": "cwlib", "Few objects": "cwlib, at most 6 or 7 objects"}
    names |= {"Cyclic Walks": "Cyclic Walks", "k-means": "k-means on its features"}
    names |= {"One segment": "One segment"}
    rows = pd.concat(rows[rows["Method"] == old].assign(Method=new) for old, new in names.items())
    rows = rows.sort_values("dataset", ascending=False, kind="stable")
    rows["Objects"] = rows["Images"] + ": " + rows["Method"]
    table = results.over_seeds(rows, ["Objects"], ["mBO-i", "FG-ARI", "mBO-c"])
    spot = ours.query("Protocol == 'spot' and Method == 'Few objects' and dataset == 'VOC'")
    published = results.reported_by_score("Discovery").query("Dataset == 'VOC'").set_index("Method")
    along = paper.query("Protocol == 'authors' and Method == 'Cyclic Walks'")
    return f"""{markdown(table)}

That is the [standard protocol](book/protocols.md), over {ours["seed"].nunique()} seeds for cwlib
and one for Cyclic Walks, after {along["steps"].max():,} steps. mBO is each object's, or class's,
best overlap with a mask, and FG-ARI says whether objects' pixels are grouped rightly.

- **Read FG-ARI beside mBO.** On an image of one object it is 0 or 100, which is why one segment
  scores so well. The rest of VOC val has many such images, so FG-ARI on ours does not compare
  with the whole set's.
- **The reported images were not wholly unseen**; see the [model card](cwlib/MODEL_CARD.md).
- **SPOT and its successors use another protocol.** Under theirs, cwlib's mBO-i at 6 objects is
  {spot["mBO-i"].mean():.1f} on these VOC images, and SPOT-M reports
  {published.loc["SPOT-M", "mBO-i"]} on the whole set.
- **Cyclic Walks reports** an FG-ARI of {published.loc["Cyclic Walks", "FG-ARI"]} under its own
  protocol, for the checkpoint that is best on the test split. Chosen so, ours has
  {along["FG-ARI"].max():.1f}, and its last has {results.last_stage(along)["FG-ARI"].mean():.1f}."""


def _things() -> str:
    rows = results.own("things-coco", "things-maskcut-480", task="detection")
    rows = rows.sort_values("AP", ascending=False).drop_duplicates("Method")
    title = f"Things in {rows['Images'].iloc[0]}, one seed"
    rows[title] = rows["Method"] + ", " + rows["Input"]
    return markdown(rows.loc[rows["Method"] != "Teacher", [title, "AP", "AP50"]])


def _salient() -> str:
    rows = results.own("foreground-whole", task="saliency").set_index("dataset")
    claimed = results.reported_by_dataset("Saliency", "IoU", "CorLoc").set_index("Method")
    lines = [
        (
            f"{score} on {name} ({rows.loc[name, 'tested on']:,})",
            rows.loc[name, score.replace("IoU", "IoU (authors)")],
            claimed.loc["PEEKABOO", f"{name} {score}"],
        )
        for name, score in {"ECSSD": "IoU", "DUTS-TE": "IoU", "VOC07": "CorLoc"}.items()
    ]
    columns = ["The salient object, whole test sets", "cwlib, measured", "PEEKABOO, reported"]
    runs = results.own_saliency("peekaboo-released", "peekaboo-found")
    peekaboo, found = (results.each_seed(runs, name) for name in ("PEEKABOO", "FOUND"))
    worked = peekaboo.loc[peekaboo["Outcome"] == "Found", "IoU (authors)"]
    return f"""{markdown(pd.DataFrame(lines, columns=columns))}

IoU counts grey truth masks as PEEKABOO's code does, and 1,405 of the VOC07 images were in
training, without labels. The labels of 205 of those helped to choose settings.
Trained here for the released {peekaboo["Budget"].iloc[0]}, with DINO ViT-S/16, PEEKABOO has an IoU
of {results.summary(worked)} on ECSSD on {len(worked)} of {len(peekaboo)} seeds, and the rest
collapse. FOUND has {results.summary(found["IoU (authors)"])} over all {len(found)}."""


def _speed() -> str:
    rows = results.timings("training", "inference", "commands")
    rows = rows[rows["off"].map(len) == 0].drop_duplicates(["Hardware", "name"], keep="last")
    plain = rows["plain"].map(" (plain: {:,.1f})".format).where(rows["group"] != "commands", "")
    rows["cell"] = rows["cwlib"].map("{:,.1f}".format) + plain
    tasks = {"Training, cached features": "Cached features, batch 128"}
    tasks |= {"Inference, batch 8": "Inference, batch 8"}
    tasks |= {"cwlib segment": r"cwlib segment, [\d,]+ photos"}
    cells = {
        task: rows[rows["name"].str.fullmatch(pattern)].set_index("Hardware")["cell"]
        for task, pattern in tasks.items()
    }
    table = pd.DataFrame(cells).rename_axis("Images a second").reset_index()
    return f"""{markdown(table)}

Training and inference use ViT-S/8. *Plain* works as the authors' code does, with no cache."""


def current(text: str) -> str:
    """The README, with what lies between its two marks made from the records."""
    before, after = text.partition(START)[0], text.partition(END)[2]
    parts = _objects(), _things(), _salient(), _speed()
    return "\n".join([before + START, *(f"{part}\n" for part in parts), END + after])


if __name__ == "__main__":
    README.write_text(current(README.read_text(encoding="utf-8")), encoding="utf-8")
