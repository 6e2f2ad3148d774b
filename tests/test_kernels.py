"""With a GPU the kernels run on it, in bfloat16. Without one they run in Triton's interpreter."""

import copy
from functools import partial
from unittest.mock import Mock

import pytest
import timm
import torch
from torch.nn.functional import normalize

from cwlib import fast, walks
from cwlib.backbone import Backbone, fused
from cwlib.backbone.fused import FusedViT
from cwlib.cyclic_walks import CyclicWalks
from cwlib.fast import head, kernels
from cwlib.runtime.devices import autocast
from cwlib.settings import preset
from cwlib.training.batches import Batches

pytest.importorskip("triton")
GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")


@pytest.fixture(autouse=True)
def only_kernels(monkeypatch):
    if not GPU:
        monkeypatch.setattr(kernels, "usable", lambda *_: True)
        monkeypatch.setattr("cwlib.fast.kernels.attention.PROGRAMS", 4)
    monkeypatch.setattr(fast.loss, "_tile", None)
    monkeypatch.setattr(fast.attention, "_attend", None)


def mixed():
    return autocast(DEVICE, torch.bfloat16 if GPU else torch.float32)


def assert_near(ours, exact, bfloat16):
    error = (ours.cpu().double() - exact).norm() / exact.norm()
    assert error < (bfloat16 if GPU else 2e-4)


def clustered(*shape):
    """Features round a few centres, so that a threshold keeps some pairs and drops others."""
    centres = torch.randn(4, shape[-1], dtype=torch.float64)
    return centres[torch.randint(4, shape[:-1])] + 0.4 * torch.randn(shape)


@pytest.mark.parametrize(
    ("patches", "slots", "width", "threshold", "rows"),
    [
        (70, 3, 100, 0.6, 1024),
        (64, 4, 64, -torch.inf, 1024),
        (131, 17, 24, 0.3, 70),
        (5, 1, 8, 1.0, 1024),
    ],
)
def test_the_loss_equals_the_plain_equations(monkeypatch, patches, slots, width, threshold, rows):
    monkeypatch.setattr(fast.loss, "KERNEL_ROWS", rows)
    unit = normalize(clustered(2, patches, width), dim=-1)
    logits = 3 * torch.randn(2, slots, patches, dtype=torch.float64)
    steps = up, down = [logits.softmax(dim=axis).requires_grad_() for axis in (1, 2)]
    plain = walks.cross_entropy(up.mT @ down, walks.target(unit, threshold, 0.1))
    with mixed():
        moved = (x.to(DEVICE, torch.float32) for x in (up, down, unit))
        ours = fast.parts_whole_parts_loss(*moved, threshold, 0.1)
    assert_near(ours, plain, 2e-3)
    for pair in zip(*(torch.autograd.grad(loss, steps) for loss in (ours, plain)), strict=True):
        assert_near(*pair, 0.02)


CASES = {
    "released": (preset("paper"), (3, 5, 7, 40)),
    "compiled as one graph": (preset("paper"), (3, 5, 7, 40)),
    "as written, with maps multiplied first": (preset("as-written", slots=7), (2, 9, 8, 20)),
    "position target": (preset("paper", "movi-e", patches=23, slots=17), (2, 5, 7, 136)),
    "several programs and blocks for an image": (preset("paper"), (2, 13, 11, 8)),
}
if GPU:
    CASES["the paper's sizes"] = preset("paper"), (40, 28, 28, 384)
    CASES["the widest"] = preset("paper", slots=16), (2, 33, 35, 1024)
    CASES["the most slots"] = preset("paper", slots=32), (2, 9, 9, 512)


@pytest.mark.parametrize("case", CASES)
def test_every_gradient_equals_that_of_the_plain_equations(case, monkeypatch):
    settings, shape = CASES[case]
    exact = CyclicWalks(settings.replace(temperature=0.3), shape[-1]).double()
    with torch.no_grad():  # LayerNorms start as the identity, which would hide mistakes.
        for parameter in exact.parameters():
            parameter += torch.randn_like(parameter) * min(
                0.2, shape[-1] ** (-0.5 * (parameter.ndim - 1))
            )
    model, features = copy.deepcopy(exact).to(DEVICE, torch.float32), clustered(*shape)
    model.compiled = case.startswith("compiled")
    traced = partial(torch.compile, head._both_walks, fullgraph=True, backend="aot_eager")
    monkeypatch.setattr(head, "_compiled", compiler := Mock(wraps=traced))
    torch.manual_seed(1)
    plain = exact.plain_loss(features)
    torch.manual_seed(1)
    with mixed():
        ours = model.loss(features.to(DEVICE, torch.float32))
    assert compiler.called == model.compiled
    assert_near(ours, plain, 5e-3)
    (ours + plain).backward()
    for (name, parameter), known in zip(model.named_parameters(), exact.parameters(), strict=True):
        if name != "attention.norm_slots.bias":  # The softmax over slots cancels it.
            assert_near(parameter.grad, known.grad, 0.25)
    whole = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, exact))
    assert_near(*whole, 0.1)


def test_held_targets_give_the_loss_of_the_chosen_views(monkeypatch):
    monkeypatch.setattr("cwlib.fast.targets.PATCHES", [35])
    model, views = CyclicWalks(preset("paper"), 24).to(DEVICE), clustered(5, 5, 7, 24).float()
    views, chosen = views.to(DEVICE), torch.tensor([4, 1, 1], device=DEVICE)
    with mixed():
        held = model.held(views)
        right, wrong = (model.loss(views[chosen], derived=(held, n)) for n in (chosen, chosen - 1))
        assert right == model.loss(views[chosen]) != wrong
        assert CyclicWalks(preset("paper", patches=9), 24).to(DEVICE).held(views) is None


def test_a_batch_comes_with_the_held_targets_of_its_own_views(tiny, scenes, monkeypatch):
    monkeypatch.setattr("cwlib.fast.targets.PATCHES", [9])
    monkeypatch.setattr("cwlib.training.batches.speed_ups", lambda _: ["resident"])
    monkeypatch.setattr(Batches, "_fits", lambda *_: True)
    backbone = Backbone.of(tiny, device=DEVICE, precision="auto" if GPU else "float32")
    model = CyclicWalks(tiny, backbone.width).to(DEVICE)
    ((features, (held, chosen)),) = Batches(scenes, backbone, model, progress=False).step(1)
    assert len(held) == 10 and chosen.tolist() != sorted(chosen.tolist())
    unit = normalize(features.flatten(1, 2).double().cpu(), dim=-1)
    assert_near(held[chosen], walks.target(unit, tiny.threshold, tiny.temperature), 0.1)


def test_the_fused_vit_equals_timms(monkeypatch):
    monkeypatch.setattr(fused, "KERNEL_TOKENS", 0)
    monkeypatch.setattr(fused, "_add_and_norm", None)
    options = {"depth": 3, "num_heads": 3, "init_values": 0.5, "reg_tokens": 4}
    vit = timm.models.VisionTransformer(40, 8, embed_dim=48, **options)
    for parameter in vit.requires_grad_(False).eval().parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    exact = vit.forward_features(images := torch.randn(2, 3, 40, 40))
    with mixed():
        joined = FusedViT(vit.to(DEVICE), kernels.product_dtype(images := images.to(DEVICE)))
        assert_near(joined(images, [])[0], exact, 0.01)
