"""Launching a kernel."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run a kernel on its first tensor's device, which need not be the current one."""
    with torch.accelerator.device_index(arguments[0].device.index):
        kernel[grid](*arguments, **options)
