"""What the kernels' launchers share."""

from typing import Any

import torch
import triton


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run a kernel on its first tensor's device, which need not be the current one."""
    with torch.accelerator.device_index(arguments[0].device.index):
        kernel[grid](*arguments, **options)


def padded(size: int) -> int:
    """The side of a block that holds ``size``: a power of two, and enough for a product."""
    return max(16, triton.next_power_of_2(size))


def shared_memory(device: torch.device) -> int:
    """The bytes that one program may use. The interpreter gets the least of any GPU's."""
    if device.type != "cuda":
        return 99 * 1024
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin
