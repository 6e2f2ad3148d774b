import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cwlib import walks
from cwlib.cyclic_walks import CyclicWalks
from cwlib.fast import attention, loss, tiles
from cwlib.settings import preset
from cwlib.training.batches import Batches

RECIPES = {
    "released": preset("paper"),
    "as written": preset("as-written"),
    "position target": preset("paper", "movi-c", patches=23),
    "rows": preset("paper", average="rows", initial_slots="learned", slots=3, iterations=2),
    "no threshold": preset("paper", threshold=-float("inf"), temperature=0.07),
    "threshold of one": preset("paper", threshold=1),
    "one walk": preset("paper", beta=0),
    "one slot": preset("paper", slots=1),
}


def clustered(batch, height, width, depth):
    """Features round a few centres, so that the threshold keeps some pairs and drops others."""
    centres = torch.randn(4, depth, dtype=torch.float64)
    features = centres[torch.randint(4, (batch, height, width))]
    return features + 0.6 * torch.randn_like(features)


def value_and_gradients(model, loss, features):
    value = loss(features, torch.Generator().manual_seed(3))
    return [value, *torch.autograd.grad(value, list(model.parameters()))]


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_fast_path_matches_the_equations(recipe, tiled, monkeypatch):
    if tiled:
        monkeypatch.setattr(loss, "TILE_ROWS", 10)
        monkeypatch.setattr(attention, "BAND", 5)
        monkeypatch.setitem(tiles.ENTRIES, "cpu", 900)
    model = CyclicWalks(RECIPES[recipe], 12).double()
    with torch.no_grad():  # LayerNorms start as the identity, which would hide mistakes.
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    features = clustered(5, 5, 7, 12)
    assert_close(
        value_and_gradients(model, model.loss, features),
        value_and_gradients(model, model.plain_loss, features),
        rtol=1e-9,
        atol=1e-11,
    )


def test_bfloat16_stays_close_to_float32():
    model = CyclicWalks(preset("paper", target_temperature=0.3), 64)
    features = clustered(3, 5, 7, 64).float()
    exact = torch.cat([g.flatten() for g in value_and_gradients(model, model.loss, features)])
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(features, torch.Generator().manual_seed(3))
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])
    assert loss.item() == pytest.approx(exact[0].item(), rel=0.01)
    assert torch.cosine_similarity(gradient, exact[1:], dim=0) > 0.99


def test_features_that_need_a_gradient_get_it():
    model = CyclicWalks(preset("paper"), 12).double()
    features = clustered(2, 3, 5, 12).requires_grad_()
    fast_path, plain = (
        torch.autograd.grad(loss(features), features) for loss in (model.loss, model.plain_loss)
    )
    assert_close(fast_path, plain)


class Largest(TorchDispatchMode):
    entries = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.entries = max(self.entries, result.numel())
        return result


def test_no_tensor_has_a_row_and_a_column_for_every_patch():
    model, features = CyclicWalks(preset("paper"), 8), torch.randn(1, 40, 40, 8)
    with Largest() as tiled:
        model.loss(features).backward()
    with Largest() as plain:
        model.plain_loss(features).backward()
    assert plain.entries >= 1600**2
    assert tiled.entries <= loss.TILE_ROWS * 1600


@pytest.mark.parametrize(("size", "threshold"), [(288, 0.9), (304, -1)])
def test_stored_targets_give_the_plain_loss_and_gradients(backbone, scenes, tiny, size, threshold):
    settings = tiny.replace(train_size=size, slots=3, threshold=threshold, views=1)
    model = CyclicWalks(settings, 384)
    for _ in ("computed", "read back"):
        (chunk,) = Batches(scenes, backbone, model, False).step(0)
        shares = (walks.target(chunk[0].flatten(1, 2), threshold, 0.1) > 0).float().mean((1, 2))
        assert [isinstance(goal, np.ndarray) for goal in chunk[-1]] == (shares > 0.25).tolist()
        ours = model.loss(chunk[0], torch.Generator().manual_seed(0), chunk[1])
        plain = model.plain_loss(chunk[0], torch.Generator().manual_seed(0))
        gradients = [torch.autograd.grad(loss, [*model.parameters()]) for loss in (ours, plain)]
        torch.testing.assert_close(ours, plain, rtol=1e-4, atol=0)
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kinds", ["sss", "ddd", "dsd", "sds"])
def test_a_batch_may_mix_sparse_and_dense_targets(kinds):
    goals = walks.target(torch.randn(3, 11, 4, dtype=torch.float64), 0.2, 0.1)
    steps = up, down = [torch.rand(3, 5, 11, dtype=torch.float64).requires_grad_() for _ in "ud"]
    forms = {"s": csr_array, "d": np.asarray}
    stored = [forms[kind](goal) for kind, goal in zip(kinds, goals.numpy(), strict=True)]
    losses = loss.sparse_loss(up, down, stored), walks.cross_entropy(up.mT @ down, goals)
    torch.testing.assert_close(*((x, torch.autograd.grad(x, steps)) for x in losses))
