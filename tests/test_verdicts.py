import pandas as pd
import pytest

from cwlib.book.verdicts import judge

FULL = {"Method": "Frozen", "dataset": "VOC", "Images": "VOC val", "Protocol": "authors"}
FULL |= {"backbone": "vit_small_patch8_224.dino", "steps": 10, "tested on": 1449, "FG-ARI": 28.0}
FULL |= {"Input": "DINO S/8", "Budget": "10 steps"}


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
