"""Python commands, a few at a time and against a deadline, each with a log and a saved outcome."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from cwlib.book import ROOT
from cwlib.runtime.files import atomic

# Seconds that a job has to stop by itself, and bytes of its log that are kept.
GRACE, LOG_BYTES = 10, 100_000


@dataclass(frozen=True)
class Job:
    """A name, the arguments of ``python``, and changes to the environment."""

    name: str
    arguments: Sequence[object]
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Journal:
    """The logs and outcomes in ``folder``. An outcome counts only under the same ``key``."""

    folder: Path
    key: str

    def log(self, job: Job) -> Path:
        """The file with the end of what a job printed."""
        return self.folder / f"{job.name}.log"

    def outcome(self, job: Job) -> tuple[str, float]:
        """One of "done", "failed", "cut short" and "not started", and the last try's seconds."""
        path = self.folder / f"{job.name}.json"
        saved = json.loads(path.read_bytes()) if path.exists() else {}
        return tuple(saved["outcome"]) if saved.get("key") == self.key else ("not started", 0)

    def run(self, jobs: Sequence[Job], at_once: int, seconds: float) -> None:
        """Start each job that is not done, in order, and stop them all within ``seconds``."""
        self.folder.mkdir(parents=True, exist_ok=True)
        deadline, stop = time.monotonic() + seconds - GRACE, Event()
        waiting = [job for job in jobs if self.outcome(job)[0] != "done"]
        with ThreadPoolExecutor(at_once) as pool:
            try:
                list(pool.map(lambda job: self._run(job, deadline, stop), waiting))
            finally:
                stop.set()

    def _run(self, job: Job, deadline: float, stop: Event) -> None:
        if stop.is_set() or (began := time.monotonic()) > deadline:
            return
        command = [sys.executable, "-u", *map(str, job.arguments)]
        with self.log(job).open("wb") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=ROOT, env={**os.environ, **job.env},
                process_group=0,
            )  # fmt: skip
        while process.poll() is None and time.monotonic() < deadline and not stop.wait(0.1):
            pass
        state = {None: "cut short", 0: "done"}.get(process.returncode, "failed")
        for number in signal.SIGINT, signal.SIGKILL:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE)
        self.log(job).write_bytes(self.log(job).read_bytes()[-LOG_BYTES:])
        outcome = state, round(time.monotonic() - began)
        with atomic(self.folder / f"{job.name}.json") as scratch:
            scratch.write_text(json.dumps({"key": self.key, "outcome": outcome}))
        print("{}: {}, {} s".format(job.name, *outcome), flush=True)
