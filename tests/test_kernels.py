import os
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from cwlib import fast, walks

kernels = pytest.importorskip("cwlib.kernels")


@pytest.mark.parametrize(
    ("patches", "slots", "width", "threshold"),
    [(70, 3, 100, 0.6), (64, 4, 64, -torch.inf), (131, 17, 24, 0.3), (5, 1, 8, 1.0)],
)
def test_the_kernel_equals_the_plain_equations(monkeypatch, patches, slots, width, threshold):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(fast, "untested_paths", lambda device: True)
    monkeypatch.setattr(fast, "_tiles", None)
    assert kernels.BLOCK == 64  # The sizes above lie on both sides of it.

    centres = torch.randn(2, 4, width)[:, torch.randint(4, (patches,))]
    unit = normalize(centres + 0.7 * torch.randn(2, patches, width), dim=-1).to(device)
    logits = (3 * torch.randn(2, slots, patches)).to(device)
    steps = up, down = [logits.softmax(dim=axis).requires_grad_() for axis in (1, 2)]
    ours = fast.parts_whole_parts_loss(up, down, unit, threshold, 0.1)
    plain = walks.cross_entropy(up.mT @ down, walks.target(unit, threshold, 0.1))
    assert_close(ours, plain)
    assert_close(
        *(torch.autograd.grad(loss, steps) for loss in (ours, plain)), rtol=1e-3, atol=1e-6
    )


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from cwlib.kernels import _sweep

sizes = {"patches": 784, "slots": 5, "width": 384, "padded": 16, "block": 64}
types = dict.fromkeys(_sweep.arg_names, "*fp32") | dict.fromkeys(sizes, "constexpr")
types |= {"unit": "*bf16", "threshold": "fp32", "sharpness": "fp32"}
source = triton.compiler.ASTSource(_sweep, types, sizes)
print(triton.compile(source, GPUTarget("cuda", 90, 32)).metadata.shared)
"""


def test_the_kernel_compiles_for_an_h100_and_fits_its_shared_memory(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    assert 0 < int(subprocess.check_output([sys.executable, "-c", COMPILE], env=env)) < 227 * 1024
