"""Versioned safetensors files, for models and checkpoints. Nothing is ever pickled."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from cwlib.errors import CwlibError
from cwlib.runtime.files import atomic

VERSIONS = {"model": 1, "checkpoint": 1}


def write(path: Path, kind: str, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    """Store tensors, and a JSON header under the metadata key ``cwlib``."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"kind": kind, "version": VERSIONS[kind], "sha256": digest(tensors), **header}
    header["seal"] = _seal(tensors, header)
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"cwlib": json.dumps(header)}))


def read(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and header that :func:`write` stored."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("cwlib", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise CwlibError(f"{path} is missing, damaged or not a cwlib {kind}: {error}") from error
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise CwlibError(f"{path} is not a cwlib {kind}.")
    if isinstance(header.get("version"), int) and header["version"] > VERSIONS[kind]:
        raise CwlibError(
            f"{path} has {kind} format {header['version']}, and this release reads up to "
            f"{VERSIONS[kind]}; upgrade cwlib."
        )
    seal = _seal(tensors, header)  # Files from before 0.7.0 have none.
    if header.get("sha256") != digest(tensors) or header.get("seal", seal) != seal:
        raise CwlibError(f"{path} is damaged: its contents do not match their checksum.")
    return tensors, header


def _seal(tensors: dict[str, Tensor], header: dict[str, Any]) -> str:
    """SHA-256 of all that :func:`digest` leaves out: the header, and the names and shapes."""
    layout = {name: [str(value.dtype), *value.shape] for name, value in tensors.items()}
    rest = {name: value for name, value in header.items() if name != "seal"}
    return hashlib.sha256(json.dumps([rest, layout], sort_keys=True).encode()).hexdigest()


def digest(tensors: dict[str, Tensor]) -> str:
    """SHA-256 of the tensors' bytes, in order of name."""
    result = hashlib.sha256()
    for name in sorted(tensors):
        result.update(tensors[name].cpu().numpy().tobytes())
    return result.hexdigest()
