"""What the parameters of the experiment notebooks mean, and the dry run."""

import json

import papermill
import pytest

from cwlib import CwlibError, preset
from cwlib.book import ROOT, estimates, parameters, run
from cwlib.book.parameters import Images
from cwlib.book.study import dry_run

NOTEBOOKS = [path.stem for path in sorted(ROOT.glob("book/experiments/*.ipynb"))]
TRAINING = [name for name in NOTEBOOKS if name not in ("protocol", "speed")]
SHARED = "data train_on tests size test_size views steps batch_size seed seeds changes"


@pytest.mark.parametrize("notebook", NOTEBOOKS)
def test_each_parameter_is_one_that_the_study_knows(notebook):
    declared = papermill.inspect_notebook(ROOT / f"book/experiments/{notebook}.ipynb").keys()
    assert {"data", "device", "records"} <= declared <= parameters.KINDS.keys()
    assert notebook not in TRAINING or set(SHARED.split()) <= declared


@pytest.mark.parametrize("notebook", TRAINING)
def test_a_seed_and_numbers_as_text_reach_every_recipe(notebook):
    changes = {"seed": 7, "learning_rate": "1e-4", "final_norm": "true"}
    study = dry_run(notebook, {"changes": changes, "seeds": 2, "steps": 1e4})
    assert list(study.seeds) == list(dry_run(notebook, {"seed": 7, "seeds": 2}).seeds) == [7, 8]
    for settings in map(study.recipes.get, study.trained):
        assert (settings.learning_rate, settings.final_norm) == (1e-4, True)
        assert settings.steps == 10_000


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("figures", "false", False),
        ("figures", "No", False),
        ("figures", 1, True),
        ("ema", "1e-4", 1e-4),
        ("steps", "none", None),
        ("stages", "[1e2, 300]", [100, 300]),
        ("stages", "3", 3),
        ("only", 5, "5"),
        ("holes", "none", "none"),
        ("changes", "{alpha: 0}", {"alpha": 0}),
    ],
)
def test_text_means_what_it_says(name, text, value):
    found = parameters.meant(name, text, parameters.KINDS[name])
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("notebook", "values", "cause"),
    [
        ("comparison", {"figures": "maybe"}, "figures must be true or false"),
        ("comparison", {"steps": 2.5}, "steps must be a whole number"),
        ("comparison", {"each": {"slate": {"alpha": 0}}}, "alpha would have no effect"),
        ("comparison", {"each": {"slait": {}}}, "no recipe 'slait'"),
        ("discovery", {"changes": {"holes": "light"}}, "holes would have no effect"),
        ("discovery", {"changes": {"refine": True}}, "refine would have no effect"),
        ("discovery", {"changes": {"temprature": 1}}, "no setting 'temprature'"),
        ("discovery", {"seed": 1, "changes": {"seed": 2}}, "seed is given both"),
        ("discovery", {"tests": "voc"}, "should be dataset:split"),
        ("extraction", {"changes": {"slots": 3}}, "slots would have no effect"),
        ("ablation", {"only": "P-W-P", "changes": {"alpha": 2}}, "alpha would have no effect"),
        ("ablation", {"only": "nothing"}, "No recipe's name holds"),
        (
            "foreground",
            {"model": "cwlib/inference/foreground.safetensors", "steps": 3},
            "steps would have",
        ),
    ],
)
def test_what_would_be_ignored_is_refused(notebook, values, cause):
    with pytest.raises(CwlibError, match=cause):
        dry_run(notebook, values)


def test_a_change_renames_only_the_runs_that_read_it():
    plain = dry_run("comparison", {}).recipes
    changed = dry_run("comparison", {"changes": {"channels": 8}}).recipes
    assert {name for name in plain if plain[name] != changed[name]} == {
        "slot-attention",
        "slate",
        "bo-qsa",
    }
    assert dry_run("comparison", {"steps": 3}).recipes["Untrained"] == plain["Untrained"]


def test_the_peekaboo_experiment_holds_the_released_recipes():
    recipes = dry_run("peekaboo", {}).recipes
    assert recipes["Random start, as released"] == preset("peekaboo")
    assert recipes["FOUND's start, no hidden branch"] == preset("found")


def test_a_subset_is_its_list_and_a_short_set_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parameters, "SUBSETS", tmp_path)
    (tmp_path / "scenes-val-2.txt").write_text("scene-1-5\r\nscene-1-3\r\n")
    (subset,) = Images.parse("scenes:val@2")
    assert [sample.name for sample in subset.load(None).samples] == ["scene-1-5", "scene-1-3"]
    with pytest.raises(CwlibError, match=r"needs 25 images, and .* has 24"):
        Images("scenes", "val", 25).load(None)
    assert Images.parse("'folder:/my photos/a@b'") == [Images("folder", "/my photos/a@b")]


def test_the_lists_name_the_books_images(benchmarks):
    lists = sorted(parameters.SUBSETS.iterdir())
    for dataset, split, size in (path.stem.split("-") for path in lists):
        assert len(Images(dataset, split, int(size)).load(benchmarks).samples) == int(size)
    assert len(lists) == 6


def test_the_dry_run_gives_disk_and_missing_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    values = "{train_on: 'voc:trainaug@10582', tests: 'voc:val@1449', views: 8, steps: 10000}"
    (tmp_path / "plan.yml").write_text(f"big: {{notebook: discovery, book: {values}}}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CWLIB_DATA", "nowhere")
    assert run.main(["--plan", "plan.yml", "--dry-run"]) == 0
    text = capsys.readouterr().out
    name, done, _, total, hours, size, *missing = text.splitlines()[1].split()
    assert (name, done, total, missing) == ("big", "0", "1", ["voc:trainaug", "voc:val"])
    # 84,656 views of 0.60 MB with targets of 0.31, and 1,449 images in two windows of 1.23.
    assert float(size) == pytest.approx(80.6, abs=0.1) and float(hours) > 1
    assert "fetch.py voc" in text
    assert [path.name for path in tmp_path.iterdir()] == ["plan.yml"]


def test_estimates_are_for_float32_whatever_made_the_records(tmp_path, monkeypatch):
    settings = preset("paper", steps=10, batch_size=5, views=1)
    (tmp_path / "any").mkdir()
    gains = {"float32": 1, "bfloat16": 3}
    monkeypatch.setattr(estimates, "RECORDS", tmp_path)
    monkeypatch.setattr(estimates, "_rate", lambda _, precision="float32": gains[precision])
    monkeypatch.setattr(estimates, "_head_rates", estimates._head_rates.__wrapped__)
    for precision, seconds in (("float32", 40), ("bfloat16", 25), ("float32", 900)):
        record = {"version": 1, "settings": settings.values(), "training_seconds": seconds}
        record["hardware"] = {"precision": precision, "threads": 2}
        (tmp_path / f"any/training-run-{seconds}.json").write_text(json.dumps(record))
    # The middle run takes 25 x 3 seconds of two cores for 50 views.
    assert estimates._head_seconds(settings) == pytest.approx(3)


@pytest.mark.parametrize("scale", ["book", "gpu", "paper"])
def test_every_planned_run_is_accepted_by_its_notebook(scale):
    for name, (notebook, values) in run.plan(scale).items():
        assert notebook == "speed" or dry_run(notebook, values).recipes, name
    with pytest.raises(CwlibError, match="no 'ablaton'"):
        run.plan(scale, ["ablaton"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {notebook: speed, book: {}}\na: {notebook: speed, book: {}}", "'a' is given twice"),
        ("a: {notebook: speed, book: {size: 1, size: 2}}", "'size' is given twice"),
        ("a: {notebook: speed, Book: {}}", "not notebook, Book"),
        ("a: {notebook: speed}", "a should have notebook and any of"),
    ],
)
def test_a_plan_that_would_drop_a_run_is_refused(tmp_path, text, cause):
    (tmp_path / "plan.yml").write_text(text)
    with pytest.raises(CwlibError, match=cause):
        run.plan("book", file=tmp_path / "plan.yml")


def test_a_repeated_line_of_a_list_counts_once(tmp_path):
    (tmp_path / "list").write_text("b\na\n\nb \n")
    assert parameters.lines(tmp_path / "list") == ["b", "a"]
