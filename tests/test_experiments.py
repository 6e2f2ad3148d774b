import json
import os
import shutil

import nbformat
import papermill
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

from cwlib import CyclicWalks, benchmark, records
from cwlib.book import assigned, results, run

TINY = {"backbone": "vit_small_patch16_224.dino", "size": 32, "views": 1, "steps": 2}
TINY |= {"batch_size": 2, "seeds": 1}
NARROW = {"changes": {"channels": 4}}
ON_SCENES = {**TINY, "train_on": "scenes:tiny", "tests": "scenes:tiny"}


@pytest.fixture(scope="module")
def kernel():
    """One for all the notebooks, since its imports take longer than most of them."""
    yield (manager := AsyncKernelManager())
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.fixture
def execute(kernel, tmp_path):
    reset = f"%cd -q {tmp_path}\n%env CWLIB_CACHE={os.environ['CWLIB_CACHE']}\n"
    reset += "%reset -f\n%reset -f in"

    def execute(name, **parameters):
        parameters |= {"records": str(tmp_path / "records"), "device": "cpu"}
        notebook = nbformat.read(run.source(name), 4)
        (declared,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
        if "dataset" in assigned(declared.source):
            parameters["dataset"] = "scenes"
        notebook.cells.insert(0, nbformat.v4.new_code_cell(reset))
        papermill.execute_notebook(notebook, None, parameters, progress_bar=False, km=kernel)
        return [records.read(path) for path in sorted(tmp_path.glob(f"records/{name}/*.json"))]

    return execute


def test_a_misspelt_parameter_stops_papermill(execute):
    with pytest.raises(papermill.PapermillExecutionError, match="no parameter 'slot'"):
        execute("discovery", slot=3)


def test_the_discovery_experiment_records_both_protocols_and_skips_a_rerun(
    execute, tmp_path, backbone
):
    options = {"backbone": backbone.name, "size": 48, "views": 1, "slots": 3, "steps": 2, "seed": 7}
    splits = {"train_on": "scenes:tiny", "tests": "scenes:tiny"}
    first = execute("discovery", **options, **splits)
    assert [r.get("protocol") for r in first] == ["authors"] * 2 + ["standard"] * 2 + [None]
    assert {name: first[-1]["settings"][name] for name in options} == options
    shutil.rmtree(tmp_path / "runs")
    assert execute("discovery", **options, **splits) == first
    assert not (tmp_path / "runs").exists()

    rows = results.named(results.scores("discovery", folder=tmp_path / "records"))
    assert set(rows["Method"]) == {"Cyclic Walks", "k-means", "One segment"}
    assert set(rows.loc[rows["Method"] == "Cyclic Walks", "Changes"]) == {"slots=3, views=1"}


def test_a_repeat_in_another_precision_is_set_beside_its_run_and_is_no_new_seed(
    tmp_path, monkeypatch
):
    model = results.load("foreground", "saliency")[0]
    monkeypatch.setattr(results, "RECORDS", tmp_path)
    (tmp_path / "made").mkdir()
    runs = [(0, "float32", 10), (1, "float32", 20), (2, "float32", 90), (0, "bfloat16", 11)]
    for day, (seed, precision, iou) in enumerate([*runs, (1, "bfloat16", 25), (3, "bfloat16", 7)]):
        record = model | {"date": f"2030-01-0{day + 1}", "hardware": {"precision": precision}}
        record |= {"settings": model["settings"] | {"seed": seed}, "scores": {"M": {"IoU": iou}}}
        (tmp_path / f"made/{9 - day}.json").write_text(json.dumps(record))
        if day < 3:
            assert results.by_precision("made", "saliency", "M", "IoU").empty
    assert results.scores("made", "saliency")["IoU"].tolist() == [10, 20, 90, 7]
    (row,) = results.by_precision("made", "saliency", "M", "IoU", "CorLoc").itertuples()
    assert (row.Score, row.Seeds) == ("IoU", 2)
    assert [row.float32.split(), row.bfloat16.split()] == [
        ["15.0", "±", "7.1"],
        ["18.0", "±", "9.9"],
    ]


@pytest.mark.parametrize("recipe", ["default", "grouping"])
def test_the_default_experiment(execute, tmp_path, recipe):
    options = {"tests": "scenes:tiny", "seeds": 1, "steps": 2, "model_file": "new.safetensors"}
    options |= {"recipe": recipe, "train_on": "scenes:tiny"}
    found = execute("default", changes={"size": 84, "train_size": 42}, **options)
    spot, *_, discovery, semantic, _ = found
    assert (spot["protocol"], discovery["protocol"]) == ("spot", "standard")
    assert discovery["scores"]["Few objects"]["masks"] <= 6
    assert semantic["scores"].keys() == {"walks", "kmeans"}
    assert (tmp_path / "new.safetensors").exists()


def test_the_ladder_experiment(execute):
    found = execute(
        "ladder", size=112, steps=1, batch_size=2, train_on="scenes:tiny", tests="scenes:tiny"
    )
    assert sorted(r["recipe"][0] for r in found if "scores" in r) == list("123456789")


def test_the_speed_experiment(execute):
    # The first only times `cwlib train` and a chapter, which have their own tests.
    # test_make_gpu.py runs the next four, and the next test the last.
    others = {"interfaces", "speed-ups", "inference", "training", "memory", "things"}
    groups = benchmark.GROUPS.keys() - others
    found = execute("speed", groups=" ".join(groups), size=32, repeats=1, scale=0.01)
    assert {record["group"] for record in found if record["rows"]} == groups


def test_the_benchmark_of_things(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark.methods, "MASKCUT", TINY["backbone"])  # It spares a download.
    (record,) = benchmark.run(tmp_path, ["things"], size=32, repeats=1, scale=0.01, device="cpu")
    assert len({(row["name"], row["pixels"]) for row in record["rows"] if row["seconds"]}) == 8


def test_the_peekaboo_experiment(execute):
    found = execute("peekaboo", images=2, **ON_SCENES)
    scores = {record["recipe"]: record["scores"] for record in found if "scores" in record}
    assert len(scores) == 9 and {"LOST", "TokenCut"} < scores["Untrained"].keys()
    assert scores["Random start, as released"].keys() == {"Head", "Head + solver"}


def test_the_foreground_experiment(execute):
    options = {"train_on": "scenes:tiny", "tests": "scenes:tiny", "steps": 2, "seeds": 2}
    found = execute("foreground", changes={"size": 56, "train_size": 56}, **options)
    assert sorted(len(record["scores"]) for record in found if "scores" in record) == [1, 4]


def test_the_things_experiment(execute):
    options = {name: value for name, value in ON_SCENES.items() if name != "backbone"}
    options |= {"maskcut": TINY["backbone"], "maskcut_size": 64, "size": 84, "images": 3}
    found = execute("things", **options)
    assert {name for r in found for name in r.get("scores", ())} == {"cwlib", "Teacher", "MaskCut"}


def test_the_extraction_experiment(execute):
    found = execute("extraction", images=4, **ON_SCENES, **NARROW)
    assert len(found) == 6
    assert all(r["scores"]["Oracle"]["IoU"] >= r["scores"]["Label-free"]["IoU"] for r in found)


def test_the_comparison_experiment(execute):
    options = {
        "protocols": "standard",
        "recipe": "paper dinosaur-mlp bo-qsa",
        "stages": 2,
        **NARROW,
    }
    found = execute("comparison", each={"bo-qsa": {"steps": 4}}, **options, **ON_SCENES)
    stages = [(r["recipe"], r["settings"]["steps"]) for r in found if r["task"] == "training"]
    assert [steps for _, steps in sorted(stages)] == [2, 4, 1, 2, 1, 2]


def test_the_semantic_experiment(execute):
    (record,) = execute("semantic", **ON_SCENES | {"tests": "scenes:val"})
    accuracy = {name: row["Pixel accuracy"] for name, row in record["scores"].items()}
    assert len(accuracy) == 4
    for name in "Cyclic Walks", "k-means":
        assert accuracy[name] < accuracy[f"{name}, true classes"]


def test_the_ablation_experiment(execute):
    found = execute("ablation", protocols="standard", backbones={}, **ON_SCENES)
    assert len({record["run"] for record in found}) == 13


def test_the_finetune_experiment(execute):
    found = execute("finetune", protocols="standard", **ON_SCENES)
    assert len({record["run"] for record in found}) == 4


def test_the_protocol_experiment(execute, tmp_path, tiny):
    CyclicWalks(tiny, 384).save(tmp_path / "model.safetensors")
    (record,) = execute("protocol", tests="scenes:val", model=str(tmp_path / "model.safetensors"))
    # Every scene has several objects, though they may be of one class.
    assert record["scores"]["One segment"]["1 The standard protocol"] == 0
    assert record["scores"]["One segment"]["3 Classes"] > 0


def test_a_missing_dataset_does_not_stop_the_other_runs(tmp_path, monkeypatch, capfd):
    good = json.dumps({**ON_SCENES, "dataset": "scenes", "records": "records"})
    text = "a: {notebook: semantic, book: {data: none}}\n\nc: {notebook: semantik, book: }\n"
    text += f"b: {{notebook: semantic, book: {good}}}"
    (tmp_path / "plan.yml").write_text(text, "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    assert run.main(["--plan", "plan.yml"]) == 1
    errors = capfd.readouterr().err
    assert "fetch.py voc" in errors and "no notebook 'semantik'" in errors
    assert len(list(tmp_path.glob("records/semantic/*.json"))) == 1
