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
    if header.get("kind") != kind:
        raise CwlibError(f"{path} is not a cwlib {kind}.")
    if header["version"] > VERSIONS[kind]:
        raise CwlibError(
            f"{path} has {kind} format {header['version']}, and this release reads up to "
            f"{VERSIONS[kind]}; upgrade cwlib."
        )
    if header["sha256"] != digest(tensors):
        raise CwlibError(f"{path} is damaged: its contents do not match their checksum.")
    return tensors, header


def digest(tensors: dict[str, Tensor]) -> str:
    """SHA-256 of the tensors' bytes, in order of name."""
    result = hashlib.sha256()
    for name in sorted(tensors):
        result.update(tensors[name].cpu().numpy().tobytes())
    return result.hexdigest()
