"""The head of PEEKABOO and FOUND, its loss, and the refinement that it learns from."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import interpolate, mse_loss, normalize

from cwlib.bilateral import BilateralSolver
from cwlib.images import NATIVE_PATCH, whole
from cwlib.masks import enlarge, guide
from cwlib.method import Method, Source
from cwlib.peekaboo.holes import Hidden, Shifted, Squashed, digest
from cwlib.settings import Settings

REFINED_WEIGHT, SHARPENING_WEIGHT, SEED_COSINE = 1.5, 4.0, 0.3


class Peekaboo(Method, name="peekaboo"):
    """One linear layer on (B, h, w, D) attention keys, which learns from its own refined masks."""

    @classmethod
    def files(cls, settings: Settings) -> str:
        return digest(settings.holes)

    def build(self) -> None:
        self.head = nn.Linear(self.width, 1)

    def sources(self, rng: np.random.Generator, patch: int) -> list[Source]:
        view = Squashed.random(self.settings.train_size, rng)
        # The solver sees as many pixels along a patch as with ViT-S/8, whatever the backbone.
        small = dataclasses.replace(view, size=view.size // patch * NATIVE_PATCH)
        sources: list[Source] = [(view, ("keys", "heads")), (small, ("pixels",))]
        if self.settings.holes != "none":
            kind = Hidden if self.settings.views else Shifted
            sources.append((kind.random(view, self.settings.holes, rng), ("keys",)))
        return sources

    def forward(self, keys: Tensor) -> Tensor:
        """(B, h, w) logits of the foreground."""
        return self.head(keys)[..., 0].float()

    @torch.no_grad()
    def mask(self, keys: Tensor, image: Image.Image) -> Tensor:
        """The (H, W) soft mask of a whole image, on the CPU, from its (1, h, w, D) keys."""
        logits = enlarge(self(keys)[0], whole(self.settings.size, 1).covers(image))
        return torch.from_numpy(logits[: image.height, : image.width]).sigmoid()

    def terms(
        self, keys: Tensor, heads: Tensor, guides: Tensor, hidden: Tensor | None = None
    ) -> dict[str, Tensor]:
        r"""The weighted terms of the loss, with logits :math:`z`, and :math:`z'` when hidden.

        .. math::
            1.5\,\mathrm{BCE}(z, \zeta(m)) + \mathrm{BCE}(z', \zeta(m'))
            + \mathrm{MSE}(\zeta(m), \zeta(m')) + 4\,\mathrm{BCE}(z, m),

        where :math:`m = [z > 0]`. For the first ``seed_steps`` steps, FOUND's
        :math:`\mathrm{BCE}(z, \zeta(\text{seed}))` takes the place of the last term.

        Args:
            keys: (B, h, w, D).
            heads: (B, h, w, heads), the class token's attention.
            guides: (B, 8 h, 8 w, 3), the unhidden pixels.
            hidden: (B, h, w, D), the keys of the copy with holes.
        """
        logits = self(keys)
        other = None if hidden is None else self(hidden)
        with torch.autocast(keys.device.type, enabled=False):
            solver = BilateralSolver(guides)
            refined = zeta(logits > 0, solver)
            terms = {"refined": REFINED_WEIGHT * bce(logits, refined)}
            if other is not None:
                refined_other = zeta(other > 0, solver)
                terms["hidden"] = bce(other, refined_other)
                if self.settings.consistency == "released":
                    terms["consistency"] = mse_loss(refined, refined_other)
                else:
                    terms["consistency"] = mse_loss(logits.sigmoid(), other.sigmoid())
            if self.step < self.settings.seed_steps:
                terms["seed"] = bce(logits, zeta(found_seed(keys, heads), solver))
            else:
                terms["sharpening"] = SHARPENING_WEIGHT * bce(logits, (logits > 0).float())
        return terms

    def loss(self, *inputs: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The sum of :meth:`terms`."""
        return torch.stack(list(self.terms(*inputs).values())).sum()


def found_seed(keys: Tensor, heads: Tensor) -> Tensor:
    """FOUND's first guess, (B, h, w) bool: all that is unlike the least attended patch.

    Heads count for more the fewer patches they attend to.

    Args:
        keys: (B, h, w, D).
        heads: (B, h, w, heads), the class token's attention.
    """
    attention = heads.flatten(1, 2)
    spread = (attention > attention.mean(dim=(1, 2), keepdim=True)).float().mean(dim=1) + 1e-10
    weight = (spread.sum(dim=1, keepdim=True) / spread).log()[:, None]  # (B, 1, heads)
    by_head = keys.flatten(1, 2).unflatten(-1, (heads.shape[-1], -1))
    unit = normalize((by_head * weight[..., None]).flatten(2), dim=-1)
    least = (attention * weight).sum(dim=-1).argmin(dim=1)
    likeness = unit @ unit[torch.arange(len(unit)), least, :, None]
    return likeness.view(keys.shape[:3]) <= SEED_COSINE


def zeta(masks: Tensor, solver: BilateralSolver) -> Tensor:
    r""":math:`\zeta`: enlarge (B, h, w) bool masks, :func:`solve`, and shrink to 0 or 1.

    Both resizings are bilinear, and every patch that is then above 0 is kept. A mask whose
    solution is not trusted stays as it was.
    """
    large = interpolate(masks[:, None].float(), solver.shape[1:], mode="bilinear")[:, 0]
    solved, trusted = _solve(large, solver)
    small = interpolate(solved[:, None].float(), masks.shape[1:], mode="bilinear")[:, 0] > 0
    return small.where(trusted, masks).float()


def refine(masks: Tensor, image: Image.Image) -> Tensor:
    """:func:`solve`, with the arguments and result of :func:`cwlib.masks.refine`."""
    pixels = torch.tensor(np.array(guide(image)), device=masks.device)
    solver = BilateralSolver(pixels[None])
    large = interpolate(masks[:, None], pixels.shape[:2], mode="bilinear") > 0.5
    return torch.cat([solve(mask, solver) for mask in large]).float()


def solve(masks: Tensor, solver: BilateralSolver) -> Tensor:
    """The released refinement of (B, H, W) masks from 0 to 1, as bool.

    The solver's result is cut at 0.5 and its holes are filled. The largest region is then called
    background, even if it is the object. A result whose IoU with the input is 0.5 or less is not
    trusted, and is dropped for the input.
    """
    solved, trusted = _solve(masks, solver)
    return solved.where(trusted, masks > 0.5)


def _solve(masks: Tensor, solver: BilateralSolver) -> tuple[Tensor, Tensor]:
    cut, masks = (solver(masks) > 0.5).cpu().numpy(), masks > 0.5
    with ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        result = torch.from_numpy(np.stack(list(pool.map(_tidy, cut)))).to(masks.device)
    both, either = (x.count_nonzero(dim=(1, 2)) for x in (result & masks, result | masks))
    return result, (2 * both > either)[:, None, None]


def _tidy(mask: np.ndarray) -> np.ndarray:
    # One labelling finds the holes, where binary_fill_holes would dilate until nothing changes.
    gaps, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    filled = gaps[1:-1, 1:-1] != gaps[0, 0]
    if 2 * np.count_nonzero(filled) <= filled.size:
        return filled
    pieces, _ = ndimage.label(filled)
    return pieces != np.bincount(pieces.ravel()).argmax()
