import json

import pandas as pd
import pytest

from cwlib import preset
from cwlib.book import RECORDS, results
from cwlib.book.verdicts import judge, order

FULL = {"Method": "Frozen", "dataset": "VOC", "Images": "VOC val", "test": "", "run": "a"}
FULL |= {"faithful": True, "outdated": False, "steps": 10, "tested on": 1449, "trained on": 10582}
FULL |= {"Input": "DINO S/8", "Budget": "10 steps", "FG-ARI": 28.0}


def outcome(changes):
    rows = pd.DataFrame([FULL | change for change in changes], columns=list(FULL))
    rows = rows.astype({"faithful": bool, "outdated": bool})
    return judge("Table A1", "VOC", "FG-ARI", ["Frozen", "3-EMA"], rows, rows, 10)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([{}], "reproduced"),
        ([{}, {"run": "b", "steps": 9, "FG-ARI": 1.0}], "reproduced"),
        ([{}, {"run": "b", "faithful": False, "steps": 99, "FG-ARI": 1.0}], "reproduced"),
        ([{}, {"run": "b", "outdated": True, "FG-ARI": 1.0}], "reproduced"),
        ([{}, {"Method": "Cyclic Walks, as-written", "FG-ARI": 1.0}], "reproduced"),
        ([{"FG-ARI": 27.5}], "differs"),
        ([{}, {"Method": "3-EMA"}], "differs"),
        ([{"steps": 9}], "stand-in only"),
        ([{"tested on": 217}], "stand-in only"),
        ([{"trained on": 1464}], "stand-in only"),
        ([{"faithful": False}], "stand-in only"),
        ([{"dataset": "COCO", "tested on": 5000}], "stand-in only"),
        ([], "not run"),
    ],
)
def test_the_rule(changes, verdict):
    assert (outcome(changes).verdict, outcome(changes).reported) == (verdict, "29.6")


def test_seeds_are_averaged_and_runs_are_not():
    found = outcome([{}, {"FG-ARI": 30.0}, {"run": "b", "steps": 20, "FG-ARI": 2.0}])
    assert (found.measured, found.setting) == ("2.0", "VOC val, DINO S/8, 10 steps, 1 seed")
    assert outcome([{}, {"FG-ARI": 30.0}]).measured.split() == ["29.0", "±", "1.4"]


@pytest.mark.parametrize("other", [{"steps": 20, "Budget": "20 steps"}, {"Input": "DINO B/8"}])
def test_a_rival_is_taken_at_the_same_setting_if_it_has_one(other):
    rival = {"Method": "3-EMA", "FG-ARI": 20.0}
    other = rival | other | {"run": "b", "FG-ARI": 40.0}
    assert outcome([{}, rival, other]).order == "held, ahead of 3-EMA (20.0)"
    assert outcome([{}, other]).order == "did not hold, behind 3-EMA (40.0)"


@pytest.mark.parametrize(
    ("rival", "expected"),
    [
        (28.0, "held, ahead of 3-EMA (28.0); seeds vary by more than the gap to 3-EMA"),
        (30.0, "did not hold, behind 3-EMA (30.0); seeds vary by more than the gap to 3-EMA"),
        (27.0, "held, ahead of 3-EMA (27.0)"),
    ],
)
def test_a_gap_within_the_seeds_spread_is_named(rival, expected):
    assert outcome([{}, {"FG-ARI": 30.0}, {"Method": "3-EMA", "FG-ARI": rival}]).order == expected


@pytest.mark.parametrize(
    ("values", "least", "expected"),
    [
        ([3, 2, 1], False, "held, ahead of b (2.0)"),
        ([3, 1, 2], False, "held for the lead only, ahead of c (2.0), b (1.0)"),
        ([2, 3, None], False, "did not hold, behind b (3.0); c not measured"),
        ([2, 3, 1], True, "did not hold, behind c (1.0)"),
        ([2, None, None], False, "is untested"),
    ],
)
def test_the_order(values, least, expected):
    measured, reported = (pd.Series(each, list("abc"), float) for each in (values, [9, 8, 7]))
    assert order(measured, reported, least) == expected


def test_no_other_record_changes_what_the_text_describes(tmp_path, monkeypatch):
    expected = results.own("semantic-voc", task="semantic")
    (tmp_path / "semantic").mkdir()
    for path in RECORDS.glob("semantic/semantic-voc-*.json"):
        record = json.loads(path.read_bytes())
        written = preset("as-written", **record["changes"]).values()
        others = [{}, {}, {"recipe": "as-written", "settings": written}]
        others += [
            {"settings": record["settings"] | change} for change in ({"slots": 5}, {"seed": 9})
        ]
        others += [
            {part: record[part] | {"images": 7, "digest": ""}} for part in ("training", "test")
        ]
        for number, other in enumerate(others):
            text = json.dumps(record | other | {"date": ["1999", "2999"][number % 2]})
            (tmp_path / f"semantic/{number}{path.name}").write_text(text)
    monkeypatch.setattr(results, "RECORDS", tmp_path)
    assert len(expected) and results.own("semantic-voc", task="semantic").equals(expected)


def test_a_head_that_marks_everything_or_nothing_has_collapsed():
    shares = [(85, 2), (54, 99), (99, 100), (0.1, 0.2), (55, 50), (12, 0), (None, None)]
    rows = pd.DataFrame(shares, columns=["on objects", "on background"])
    outcomes = results.saliency(rows.assign(recipe="Mine", Method="Head"))["Outcome"]
    assert list(outcomes) == ["Found", "Inverted", *["Collapsed"] * 4, ""]
