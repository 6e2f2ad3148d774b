"""Times cwlib beside the plain implementation: ``python -m cwlib.benchmark``."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from cwlib import records
from cwlib.benchmark import methods, processes, speed_ups, steps
from cwlib.benchmark.harness import Bench, Row
from cwlib.errors import CwlibError

GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "inference": steps.inference,  # First, since training leaves the allocator in another state.
    "training": steps.training,
    "memory": steps.memory,
    "losses": steps.losses,
    "scoring": steps.scoring,
    "solver": steps.solver,
    "methods": methods.discovery,
    "saliency": methods.saliency,
    "things": methods.things,
    "commands": processes.commands,
    "interfaces": processes.interfaces,
    "runs": processes.runs,
    "speed-ups": speed_ups.each_off,
}


@contextmanager
def _bench(**options: Any) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, CWLIB_CACHE=scratch):
        yield Bench(Path(scratch), **options)


def run(folder: Path, groups: Sequence[str] = (), **options: Any) -> list[dict[str, Any]]:
    """Each group's record. One that ``folder`` has for this hardware and these options is kept.

    Args:
        folder: Where records go.
        groups: Names in ``GROUPS``; by default, all, but ``speed-ups`` only on a GPU.
        **options: Those of :class:`~cwlib.benchmark.harness.Bench`.
    """
    if unknown := sorted(set(groups) - GROUPS.keys()):
        raise CwlibError(f"There is no benchmark {unknown[0]!r}; there are {', '.join(GROUPS)}.")
    found = []
    with _bench(**options) as bench:
        for group in groups or [name for name in GROUPS if bench.gpu or name != "speed-ups"]:
            if not (path := folder / f"{group}-{bench.name}.json").exists():
                record = {"task": "benchmark", "group": group, **bench.description, "rows": []}
                for row in GROUPS[group](bench):
                    print(row, flush=True)
                    record["rows"].append(row)
                records.write(path, record, bench.backbone)
            found.append(records.read(path))
    return found


def main() -> None:
    """The command."""
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"default: all of {', '.join(GROUPS)}")
    add("--out", type=Path, default=Path("book/records/speed"), help="default: %(default)s")
    add("--photos", help="a folder of photographs; by default, generated scenes")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--size", type=int, default=224, help="side of ViT-S/8's input; default: %(default)s")
    add("--scale", type=float, default=1.0, help="multiplies every count of images and steps")
    add("--profile", type=Path, metavar="FILE", help="only write a training step's profile")
    options = vars(parser.parse_args())
    out, groups, profile = (options.pop(name) for name in ("out", "groups", "profile"))
    try:
        if profile:
            with _bench(**options) as bench:
                profile.write_text(speed_ups.profile(bench), encoding="utf-8")
        else:
            print(f"{len(run(out, groups, **options))} records are in {out}")
    except CwlibError as error:
        parser.exit(1, f"{error}\n")
