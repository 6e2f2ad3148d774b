import numpy as np
import pytest
import torch

from cwlib.benchmark.scipy_solver import bilateral_solve
from cwlib.bilateral import BilateralSolver
from cwlib.book.photos import photo


def problem(height, width):
    names = "coffee", "astronaut", "coins"
    guides = np.stack([np.array(photo(name).image().resize((width, height))) for name in names])
    y, x = np.indices((height, width))
    return guides, np.stack([x > width / 3, y > height / 2, x + y < width]).astype(np.float32)


@pytest.mark.parametrize("shape", [(96, 96), (37, 130), (1, 20)])
def test_it_converges_to_a_direct_sparse_solve(shape):
    guides, targets = problem(*shape)
    result = BilateralSolver(torch.tensor(guides))(torch.tensor(targets), steps=1000)
    for guide, target, ours in zip(guides, targets, result.numpy(), strict=True):
        gap = np.abs(ours - bilateral_solve(guide, target, direct=True))
        # A colour on a cell's wall can fall either way in float32.
        assert np.quantile(gap, 0.995) < 2e-3


def test_25_steps_match_scipys_conjugate_gradients():
    guides, targets = problem(224, 224)
    result = BilateralSolver(torch.tensor(guides))(torch.tensor(targets))
    for guide, target, ours in zip(guides, targets, result.numpy(), strict=True):
        assert np.abs(ours - bilateral_solve(guide, target)).mean() < 1e-3
        assert np.abs(ours - target).mean() > 0.02


def test_an_image_does_not_depend_on_its_batch():
    guides, targets = map(torch.tensor, problem(64, 80))
    targets[0] = 0
    together = BilateralSolver(guides)(targets)
    assert not together[0].any()
    torch.testing.assert_close(together[2:], BilateralSolver(guides[2:])(targets[2:]))


def test_extreme_colours_are_not_neighbours_and_a_mask_moves_to_their_edge():
    guide = torch.zeros(1, 32, 64, 3)
    guide[:, :, 24:] = 255
    target = (torch.arange(64) >= 30).float().expand(1, 32, 64)
    result = BilateralSolver(guide)(target)[0]
    assert result[:, :24].abs().max() == 0 and result[:, 24:].min() > 0.7
