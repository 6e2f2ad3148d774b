"""Test, time and train on one GPU, and put the records in the book. It needs no Jupyter."""

import argparse
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from cwlib import records
from cwlib.book import RECORDS, ROOT, exit_with, run
from cwlib.book.jobs import Job, Journal
from cwlib.datasets import data_root
from cwlib.errors import CwlibError
from cwlib.runtime.devices import SPEED_UPS, choose_device
from cwlib.runtime.files import atomic

PARTS = "tests", "benchmark", "experiments"
# Each process that shares the GPU is given this much of its memory, and two cores.
JOB_BYTES = 12 * 2**30
# The benchmark's groups for each process, and any changes to its environment.
TIMINGS: dict[str, tuple[str, dict[str, str]]] = {
    "steps": ("inference training memory", {}),
    "runs": ("runs", {}),
    "commands": ("commands", {}),
    "without": ("inference training memory", {"CWLIB_OFF": "all"}),
    "speed-ups": ("speed-ups", {}),
    "methods": ("methods saliency", {}),
    "solver": ("solver", {}),
}


def jobs(options: argparse.Namespace) -> dict[str, list[Job]]:
    """The jobs of each part, most valuable first."""
    shared = {"OMP_NUM_THREADS": "2", "TQDM_MININTERVAL": "10"}
    out, on = options.out.resolve(), ("--device", options.device)
    data = {"CWLIB_DATA": str(data_root().resolve()), "CWLIB_UNTESTED_GPU": "1"}
    timing = ["-m", "cwlib.benchmark", *on, "--size", options.size, "--scale", options.scale]
    pytest = ["-m", "pytest", "-o", "addopts=", "-q", "--tb=short", "-p", "no:nbval"]
    gpu = [*pytest, "tests/test_gpu.py", "-k"]
    tests = [Job("profile", [*timing, "--profile", out / "profile.txt"], shared | data)]
    tests += [
        Job(f"test-{name}", [*gpu, f"test_speed_up and {name}"], shared) for name in SPEED_UPS
    ]
    tests += [
        Job("test-equations", [*pytest, "tests/test_kernels.py"], shared),
        Job("test-methods", [*gpu, "every_other_method"], shared),
        Job("test-rest", [*gpu, "not (test_speed_up or every_other_method)"], shared),
    ]
    timing += ["--out", out / "records/speed", *["--photos", options.photos] * bool(options.photos)]
    train = ["-m", "cwlib.book.run", "--plain", "--scale", "gpu", "--plan", options.plan.resolve()]
    train += [*on, "--records", out / "records", "--runs", options.runs.resolve()]
    return {
        "tests": tests,
        "benchmark": [
            Job(f"time-{name}", [*timing, *groups.split()], data | changes)
            for name, (groups, changes) in TIMINGS.items()
        ],
        "experiments": [
            Job(name, [*train, name], shared | data) for name in run.plan("gpu", (), options.plan)
        ],
    }


def report(parts: dict[str, list[Job]], journal: Journal, machine: str) -> str:
    """Markdown: the first speed-up whose tests fail, and what became of each job."""
    states = {job.name: journal.outcome(job)[0] for job in parts["tests"]}
    failed = [name for name in SPEED_UPS if states[f"test-{name}"] == "failed"]
    lines = [f"# {machine}, torch {torch.__version__}", ""]
    if failed:
        lines.append(
            f"The first speed-up that fails is **{failed[0]}**: see logs/test-{failed[0]}.log. "
            f"`CWLIB_OFF={failed[0]}` turns it off."
        )
    for part, each in parts.items():
        lines += ["", f"| {part.title()} | Outcome | Seconds |", "|---|---|---|"]
        lines += ["| {} | {} | {} |".format(job.name, *journal.outcome(job)) for job in each]
    return "\n".join([*lines, "", "profile.txt has the profile of one training step.", ""])


def import_records(folder: Path, book: Path = RECORDS) -> int:
    """Copy the records of a results folder into the book, and count the new ones.

    Nothing is copied unless all can be read, and none replaces a later record of its name.
    """
    if not (paths := sorted(folder.glob("records/*/[!.]*.json"))):
        raise CwlibError(f"{folder} has no records/*/*.json; give the folder that make gpu wrote.")
    dates = {path: records.read(path)["date"] for path in paths}
    places = {path: book / path.parent.name / path.name for path in paths}
    new = [p for p, to in places.items() if not to.exists() or records.read(to)["date"] < dates[p]]
    for path in new:
        with atomic(places[path]) as scratch:
            shutil.copyfile(path, scratch)
    return len(new)


def _key(machine: str, options: argparse.Namespace) -> str:
    setting = machine, torch.__version__, options.size, options.scale, options.photos
    digest = hashlib.sha256(repr([setting, os.environ.get("CWLIB_OFF")]).encode())
    patterns = "cwlib/**/*.py", "tests/*.py", "book/experiments/*.ipynb"
    for path in [options.plan, *sorted(p for pattern in patterns for p in ROOT.glob(pattern))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _parser() -> argparse.ArgumentParser:
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(PARTS)}, or how jobs' names start")
    add("--out", type=Path, default=Path("runs/gpu"), help="the results; default: %(default)s")
    add("--import", dest="source", type=Path, metavar="DIR", help="only import such a folder")
    add("--minutes", type=float, default=7.9, help="for each part; default: %(default)s")
    add("--photos", type=lambda path: Path(path).resolve(), help="to time on, in place of scenes")
    add("--device", default="cuda", help="cuda, cuda:N, or cpu to rehearse")
    add("--runs", type=Path, default=Path("runs"), help="where checkpoints and models go")
    add("--book", type=Path, default=RECORDS, help="where the records are imported to")
    add("--plan", type=Path, default=run.PLAN, help="another file like book/experiments.yml")
    add("--size", type=int, default=224, help="the benchmark's")
    add("--scale", type=float, default=1.0, help="the benchmark's")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The command. Its status is 0 once every job that was asked for is done."""
    options, unfinished = _parser().parse_args(argv), []
    if not options.source:
        unfinished = _measure(options)
    if options.source or any(options.out.glob("records/*/*.json")):
        count = import_records(options.source or options.out, options.book)
        print(f"{count} new records are in {options.book}; make book shows them.")
    if unfinished:
        print(f"Not done: {', '.join(unfinished)}. The same command carries on.")
    return int(bool(unfinished))


def _measure(options: argparse.Namespace) -> list[str]:
    device, parts = choose_device(options.device), jobs(options)
    machine, at_once = "CPU", max(1, (os.cpu_count() or 1) // 2)
    if device.type == "cuda":
        found = torch.cuda.get_device_properties(device)
        machine, at_once = found.name, max(1, min(at_once, found.total_memory // JOB_BYTES))
    names = tuple(options.names or PARTS)
    known = [*PARTS, *(job.name for each in parts.values() for job in each)]
    if unknown := [name for name in names if not any(k.startswith(name) for k in known)]:
        raise CwlibError(f"There is no {unknown[0]!r}; there are {', '.join(known)}.")
    journal, unfinished = Journal(options.out / "logs", _key(machine, options)), []
    for part, each in parts.items():
        chosen = [job for job in each if part.startswith(names) or job.name.startswith(names)]
        try:
            journal.run(chosen, 1 if part == "benchmark" else at_once, 60 * options.minutes)
        finally:
            with atomic(options.out / "report.md") as scratch:
                scratch.write_text(report(parts, journal, machine), encoding="utf-8")
        unfinished += [job.name for job in chosen if journal.outcome(job)[0] != "done"]
    print(f"The report is {options.out / 'report.md'}")
    return unfinished


if __name__ == "__main__":
    exit_with(main)
