"""Result records: one small JSON file for each measurement."""

import json
import os
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from cwlib import __version__
from cwlib.backbone import Backbone
from cwlib.errors import CwlibError
from cwlib.runtime import distributed
from cwlib.runtime.devices import speed_ups
from cwlib.runtime.files import atomic

VERSION = 1


def hardware(backbone: Backbone) -> dict[str, Any]:
    """What ``backbone`` runs on."""
    device = backbone.device
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    counts: dict[str, Any] = {"cores": os.cpu_count(), "threads": torch.get_num_threads()}
    if device.type == "cpu":
        counts["instructions"] = torch.backends.cpu.get_cpu_capability()
    precision = str(backbone.dtype).removeprefix("torch.")
    return {"device": name, **counts, "precision": precision, "processes": distributed.count()}


def write(path: Path, record: Mapping[str, Any], backbone: Backbone) -> None:
    """Store a record, with the date, versions, and the hardware and speed-ups of ``backbone``."""
    context: dict[str, Any] = {"hardware": hardware(backbone), "cwlib": __version__}
    context["torch"] = torch.__version__
    used = dict.fromkeys([*record.get("speed-ups", ()), *speed_ups(backbone.device)])
    context |= {"device type": backbone.device.type, "speed-ups": list(used)}
    context["date"] = datetime.now(UTC).isoformat(timespec="seconds")
    with atomic(path) as scratch:
        text = json.dumps({"version": VERSION, **record, **context}, indent=1, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8")


def read(path: Path) -> dict[str, Any]:
    """One record."""
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = record["version"] > VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CwlibError(f"{path} is not a readable result record: {error}") from error
    if newer:
        raise CwlibError(f"{path} has record format {record['version']}; upgrade cwlib.")
    return record
