"""The fast bilateral solver (Barron and Poole, 2016), for a batch of images at once."""

import warnings

import torch
from torch import Tensor

# A cell's side in pixels, in luma and in chroma, as PEEKABOO sets them.
SPACE, LUMA, CHROMA = 16, 16, 8
CONFIDENCE, SMOOTHNESS = 0.999, 256.0
BALANCING_STEPS, SOLVER_STEPS, TOLERANCE = 10, 25, 1e-5

# Full-range BT.601, as in JPEG.
_YUV = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
# Each axis has a spare last cell, so that a step off its end finds nothing and cannot wrap round.
_CHROMAS = 256 // CHROMA + 1
_COLOURS = (256 // LUMA + 1) * _CHROMAS**2


class BilateralSolver:
    r"""Smooths maps within regions of like colour.

    Each pixel falls into one cell of a grid over position and colour, which gives the splat
    matrix :math:`S`. With :math:`B` a [1, 2, 1] blur along each of the five axes, balanced by
    :math:`D_n` and :math:`D_m`, a target :math:`t` of confidence :math:`c` becomes
    :math:`S^\top y`, where

    .. math:: \big(\lambda (D_m - D_n B D_n) + \operatorname{diag}(Sc)\big)\, y = S (c\, t).

    The images' systems form one block-diagonal matrix, which is built once for any number of
    targets.

    Args:
        guides: (B, H, W, 3) RGB from 0 to 255, on any device.
    """

    def __init__(self, guides: Tensor) -> None:
        self.shape = guides.shape[:3]
        self.vertex, self.image, neighbours = _grid(guides)
        count = len(self.image)
        present = (neighbours.flatten() + 1).nonzero()[:, 0].int()
        rows, columns = (
            present // neighbours.shape[1],
            neighbours.flatten().index_select(0, present),
        )
        starts = torch.cat([rows.new_zeros(1), torch.bincount(rows).cumsum(0)])
        own = rows == columns
        weights = 1 + 9.0 * own  # The centre takes 2 from each of the five axes.
        blur = _sparse(starts, columns, weights, count)

        mass = torch.bincount(self.vertex, minlength=count).float()
        scale = torch.ones_like(mass)
        for _ in range(BALANCING_STEPS):
            scale = (scale * mass / (blur @ scale)).sqrt()
        self.weight = CONFIDENCE * mass
        # D_m is the balanced blur's row sums, so its own entry cancels. Leaving both out keeps
        # the diagonal exact in float32.
        links = SMOOTHNESS * scale.index_select(0, rows) * scale.index_select(0, columns) * ~own
        self.diagonal = _sparse(starts, columns, links, count) @ torch.ones_like(mass) + self.weight
        entries = self.diagonal.index_select(0, rows).mul_(own).sub_(links)
        self.matrix = _sparse(starts, columns, entries, count)
        firsts = torch.searchsorted(self.image, torch.arange(len(guides) + 1).to(self.image))
        self.sums = _sparse(firsts, torch.arange(count).to(firsts), torch.ones_like(mass), count)

    def __call__(self, target: Tensor, steps: int = SOLVER_STEPS) -> Tensor:
        """Smooth a (B, H, W) target, by conjugate gradients with a Jacobi preconditioner."""
        splat = torch.bincount(self.vertex, target.flatten().float(), len(self.image))
        right = CONFIDENCE * splat.float()
        solution = right / self.weight
        residual = right - self.matrix @ solution
        enough = TOLERANCE**2 * (self.sums @ (right.square() / self.diagonal))
        direction = residual / self.diagonal
        size = self.sums @ (residual * direction)
        for _ in range(steps):
            # Each image stops for itself, so its result does not depend on the rest of the batch.
            active = size > enough
            bent = self.matrix @ direction
            length = self._each((size / (self.sums @ (direction * bent))).where(active, 0))
            solution.addcmul_(length, direction)
            residual.addcmul_(length, bent, value=-1)
            scaled = residual / self.diagonal
            previous, size = size, self.sums @ (residual * scaled)
            direction = scaled.addcmul_(self._each((size / previous).where(active, 0)), direction)
        return solution.index_select(0, self.vertex).view(self.shape)

    def _each(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.image)


def _grid(guides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's vertex, each vertex's image, and its (V, 11) neighbours and self, or -1.

    Sorting the pixels' cells would cost more than the solve. Each image's colours are numbered
    first, which leaves a table of colours by places that is small enough to index directly.
    """
    batch, height, width, _ = guides.shape
    device = guides.device
    cell = torch.tensor([[LUMA], [CHROMA], [CHROMA]], device=device)
    matrix = torch.tensor(_YUV, device=device) / cell
    # The nudge keeps greys, which lie exactly on cell walls, from scattering by rounding error.
    offset = torch.tensor([[0], [128], [128]], device=device) / cell + 1e-4
    cells = torch.addmm(offset, matrix, guides.reshape(-1, 3).float().T).int()
    colour = cells[2].add_(cells[1], alpha=_CHROMAS).add_(cells[0], alpha=_CHROMAS**2)
    image, y, x = (torch.arange(n, dtype=torch.int32, device=device) for n in guides.shape[:3])
    colour.view(batch, -1).add_(image[:, None], alpha=_COLOURS)
    colours, colour_number = _number(colour, batch * _COLOURS)

    across = (width - 1) // SPACE + 2
    places = across * ((height - 1) // SPACE + 2)
    key = colour_number.index_select(0, colour).view(batch, height, width).mul_(places)
    key = key.add_(y[:, None] // SPACE * across + x // SPACE).flatten()
    # The spare last colour is where the number -1, of a colour that does not occur, leads.
    keys, number = _number(key, (len(colours) + 1) * places)

    colour, place = colours.index_select(0, keys // places), keys % places
    # In rising order, as a compressed sparse row needs its columns.
    moves = [(-(_CHROMAS**2), 0), (-_CHROMAS, 0), (-1, 0), (0, -across), (0, -1)]
    moves += [(0, 0), *((-hue, -far) for hue, far in reversed(moves))]
    hue, far = torch.tensor(moves, dtype=torch.int32, device=device).T
    neighbours = number[
        colour_number[colour[:, None] + hue].mul_(places).add_(place[:, None] + far)
    ]
    return number.index_select(0, key), colour // _COLOURS, neighbours


def _number(keys: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The distinct keys below ``limit``, and a table of each one's rank, with -1 elsewhere."""
    seen = torch.zeros(limit, dtype=torch.bool, device=keys.device)
    distinct = seen.index_put_((keys,), seen.new_ones(())).nonzero()[:, 0]
    table = torch.full((limit,), -1, dtype=torch.int32, device=keys.device)
    table[distinct] = torch.arange(len(distinct)).to(table)
    return distinct.int(), table


def _sparse(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        shape = len(starts) - 1, width
        return torch.sparse_csr_tensor(
            starts.int(), columns.int(), values, shape, check_invariants=False
        )
