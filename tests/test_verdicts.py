import pandas as pd
import pytest

from cwlib.book.verdicts import judge

FULL = {"Method": "Frozen", "dataset": "VOC", "Images": "VOC val", "Protocol": "authors"}
FULL |= {"backbone": "vit_small_patch8_224.dino", "steps": 10, "tested on": 1449, "FG-ARI": 28.0}
FULL |= {"Input": "DINO S/8", "Budget": "10 steps", "views seen": 10}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ([{}], "reproduced"),
        ([{}, {"steps": 9, "FG-ARI": 1.0}], "reproduced"),
        ([{"FG-ARI": 27.5}], "differs"),
        ([{}, {"Method": "3-EMA"}], "differs"),
        ([{"steps": 9}], "stand-in only"),
        ([{"tested on": 217}], "stand-in only"),
        ([{"Protocol": "standard"}], "stand-in only"),
        ([{"backbone": "vit_small_patch16_224.dino"}], "stand-in only"),
        ([{"dataset": "COCO", "tested on": 5000}], "stand-in only"),
        ([], "not run"),
    ],
)
def test_the_rule(changes, verdict):
    rows = pd.DataFrame([FULL | change for change in changes])
    outcome = judge("Table A1", rows, "FG-ARI", "Frozen", 10, "authors")
    assert (outcome.verdict, outcome.claimed) == (verdict, "FG-ARI. VOC: 29.6.")


def test_runs_of_several_lengths_are_not_averaged():
    longer = {"Budget": "9 steps", "views seen": 9, "FG-ARI": 2.0}
    rows = pd.DataFrame([FULL | {"steps": 1, "views seen": 1}, FULL | {"steps": 9} | longer])
    measured = judge("Table A1", rows, "FG-ARI", "Frozen", 10, "authors").measured
    assert measured == "VOC val, authors protocol, DINO S/8, 9 steps: 2.0."
