"""``make gpu``, rehearsed on a CPU."""

import json
import os
import subprocess
import sys
from pkgutil import resolve_name

import pytest
import yaml

from cwlib import CwlibError, records
from cwlib.book import ROOT, display, experiments, gpu, results, run, verdicts
from cwlib.book.jobs import GRACE, Job, Journal
from cwlib.runtime.devices import SPEED_UPS

TINY = {"size": 32, "views": 1, "steps": 2, "stages": 2, "batch_size": 2, "seeds": 1}
TINY |= {"dataset": "scenes", "train_on": "scenes:tiny", "tests": "scenes:tiny"}
TINY |= {"protocols": "standard", "each": {}, "changes": {}, "test_size": None}


def test_a_rehearsal_needs_no_jupyter_survives_a_failure_and_resumes(tmp_path):
    plan = {"broken": {"notebook": "discovery", "gpu": {"slot": 3}}}
    for notebook, parameters in dict(run.plan("gpu").values()).items():
        source = (ROOT / f"notebooks/experiments/{notebook}.py").read_text()
        tiny = {name: value for name, value in TINY.items() if f"\n{name} = " in source}
        plan[notebook] = {"notebook": notebook, "gpu": parameters | tiny}
    plan["finetune"]["gpu"]["only"] = "Frozen"  # test_experiments.py has the slow variants.
    (tmp_path / "plan.yml").write_text(yaml.safe_dump(plan, sort_keys=False))
    for name in ("IPython", "papermill", "jupytext", "myst_nb", "nbformat"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "cwlib.book.gpu", "--device", "cpu", "--plan", "plan.yml"]
    command += ["--size", "32", "--scale", "0.002", "--book", "book", "--minutes", "600"]
    command += ["profile", "test-graphs", "time-without", "time-speed-ups", "experiments"]
    paths = os.pathsep.join(map(str, [tmp_path, ROOT / "tests/startup"]))
    env = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    first, second = (
        subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.returncode == 1 and "Not done: broken. " in first.stdout, first.stdout
    assert ": done" not in second.stdout and "\n0 new records" in second.stdout
    out = tmp_path / "runs/gpu"
    assert "no parameter 'slot'" in (out / "logs/broken.log").read_text()
    assert "| broken | failed |" in (out / "report.md").read_text()
    assert "aten::" in (out / "profile.txt").read_text()
    assert {path.name for path in (tmp_path / "book").iterdir()} == {*plan, "speed"} - {"broken"}
    (gains,) = map(records.read, tmp_path.glob("book/speed/speed-ups-*"))
    assert sorted(row["speed-up"] for row in gains["rows"]) == sorted(SPEED_UPS)
    assert {path.suffix for path in out.rglob("*.*")} == {".json", ".log", ".md", ".txt"}


def test_a_run_that_is_cut_short_has_recorded_its_finished_stages(tmp_path, monkeypatch):
    def train(settings, *arguments, **options):
        if settings.steps == 2:
            raise KeyboardInterrupt
        return real(settings, *arguments, **options)

    real = experiments.train
    monkeypatch.setattr(experiments, "train", train)
    notebook, parameters = run.plan("gpu")["comparison-voc-mlp"]
    parameters |= TINY
    parameters |= {"records": str(tmp_path), "runs": str(tmp_path), "device": "cpu"}
    with pytest.raises(KeyboardInterrupt):
        run.in_python(ROOT / f"book/experiments/{notebook}.ipynb", parameters)
    monkeypatch.setattr(results, "RECORDS", tmp_path)
    assert results.scores(notebook).query("recipe != 'Untrained'")["steps"].tolist() == [1]


def test_the_deadline_stops_a_job_and_other_code_runs_it_again(tmp_path):
    scripts = {"quick": "print('x' * 999999)", "slow": "import time; time.sleep(99)", "late": ""}
    jobs, journal = [Job(n, ["-c", text]) for n, text in scripts.items()], Journal(tmp_path, "a")
    journal.run(jobs, 1, GRACE + 3)
    assert [journal.outcome(job)[0] for job in jobs] == ["done", "cut short", "not started"]
    assert journal.log(jobs[0]).stat().st_size * 100 < 16e6
    assert Journal(tmp_path, "b").outcome(jobs[0])[0] == "not started"


def test_the_report_names_the_first_speed_up_that_fails(tmp_path):
    broken = "norms", "compile"
    jobs = [Job(f"test-{name}", ["-c", f"exit({name in broken})"]) for name in SPEED_UPS]
    (journal := Journal(tmp_path, "")).run(jobs, 2, 99)
    assert "that fails is **norms**" in gpu.report({"tests": jobs}, journal, "")


def test_the_jobs_leave_out_no_gpu_test():
    from test_gpu import SIGNS

    assert [*SIGNS, "processes"] == list(SPEED_UPS)
    pytest.importorskip("triton")
    assert all(callable(resolve_name(target)) for target, _ in SIGNS.values())


def test_importing_is_whole_and_keeps_later_records(tmp_path):
    def put(folder, name, date):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_text(json.dumps({"version": 1, "date": date}))

    with pytest.raises(CwlibError, match="has no records"):
        gpu.import_records(tmp_path, tmp_path / "book")
    for name, there in (("a.json", "2001"), ("b.json", "2003")):
        put("records/x", name, "2002")
        put("book/x", name, there)
    (damaged := tmp_path / "records/x/c.json").write_text("{")
    with pytest.raises(CwlibError, match=r"c\.json"):
        gpu.import_records(tmp_path, tmp_path / "book")
    damaged.unlink()
    assert gpu.import_records(tmp_path, tmp_path / "book") == 1
    dates = [records.read(path)["date"] for path in sorted(tmp_path.glob("book/x/*"))]
    assert dates == ["2002", "2003"]


@pytest.mark.parametrize(
    ("device", "context", "tab"),
    [
        ("Tesla T4", {"device type": "cuda", "speed-ups": SPEED_UPS}, ""),
        ("A10G", {"device type": "cuda", "speed-ups": SPEED_UPS[1:]}, ", without ahead"),
        ("Tesla T4", {}, ", without the speed-ups"),
        ("NVIDIA Grace", {"device type": "cpu"}, None),
    ],
)
def test_a_gpus_records_get_their_tab_and_verdicts(device, context, tab, tmp_path, monkeypatch):
    (tmp_path / "speed").mkdir()
    rows = [{"name": "paper", "training": 5.0}, {"name": "slate", "training": 4.0}]
    for date, name, extra in (("2001", device, context), ("2002", "A later CPU", {})):
        hardware = {"device": name, "threads": 2, "precision": "float32"}
        record = {"version": 1, "task": "benchmark", "group": "methods", "hardware": hardware}
        record |= {"date": date, "rows": rows, **extra}
        (tmp_path / f"speed/{date}.json").write_text(json.dumps(record))
    said = []
    monkeypatch.setattr(results, "RECORDS", tmp_path)
    monkeypatch.setattr(display, "say", said.append)
    display.timed(results.timings("methods")[["Hardware", "training"]], "")
    first = "A later CPU, 2 threads, float32" if tab is None else f"{device}, float32{tab}"
    assert said[0].partition("</label>")[0].endswith(f">{first}")
    names = ["Cyclic Walks", "SLATE"]
    found = [verdicts.timed("methods", "training", names, least).verdict for least in (False, True)]
    assert found == (["stand-in only"] * 2 if tab is None else ["reproduced", "differs"])
