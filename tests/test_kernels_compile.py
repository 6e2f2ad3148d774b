"""Run as a script, this file compiles every kernel for a GPU that need not be present."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")


def shared_memory(capability, room):
    from triton.backends.compiler import GPUTarget

    from cwlib import CyclicWalks, preset
    from cwlib.fast import kernels
    from cwlib.fast.kernels import launch

    target, used = GPUTarget("cuda", capability, 32), {}
    answers = {"device": lambda: 0, "stream": lambda _: 0, "target": lambda: target}
    driver = SimpleNamespace(**{f"get_current_{name}": call for name, call in answers.items()})
    triton.runtime.driver.set_active(driver)

    def compile_only(kernel, grid, *arguments, **options):
        size = kernel.warmup(*arguments, grid=grid, **options).metadata.shared
        used[kernel.__name__] = max(size, used.get(kernel.__name__, 0))

    launch.launch, kernels.LEAST_SHARED = compile_only, room
    kernels.usable, kernels.product_dtype = lambda *_: True, lambda _: torch.bfloat16
    for slots in (4, kernels.MAX_SLOTS):
        model, features = CyclicWalks(preset("paper", slots=slots), 384), torch.ones(2, 8, 16, 384)
        with torch.autocast("cpu", torch.bfloat16):
            loss = model.loss(features.half())
        loss.backward()
    kernels.norms.add_and_norm(features, features.bfloat16(), model.attention.norm_inputs)
    return used


@pytest.mark.parametrize(("capability", "kib"), [(90, 227), (86, 99)])
def test_every_kernel_compiles_and_fits_in_shared_memory(tmp_path, capability, kib):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, __file__, str(capability), str(kib * 1024)]
    used = json.loads(subprocess.check_output(command, env=env))
    assert len(used) == 8 and 0 < max(used.values()) <= kib * 1024


if __name__ == "__main__":
    print(json.dumps(shared_memory(*map(int, sys.argv[1:]))))
