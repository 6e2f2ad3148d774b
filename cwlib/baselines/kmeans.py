"""Methods that need no training, against which a learned one has to earn its place."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from cwlib.cyclic_walks import CyclicWalks
from cwlib.walks import transition


def spherical_kmeans(points: Tensor, count: int, seed: int = 0, rounds: int = 50) -> Tensor:
    """(N, D) points to (count, D) unit centres, by cosine, from a k-means++ start."""
    points = normalize(points, dim=-1)
    generator = torch.Generator().manual_seed(seed)
    distance = torch.full((len(points),), 2.0)
    chosen = []
    for _ in range(count):
        chosen.append(int(torch.multinomial(distance.clamp_min(1e-12), 1, generator=generator)))
        distance = distance.minimum(1 - (points @ points[chosen[-1]]).cpu())
    centres = points[chosen]
    for _ in range(rounds):
        members = one_hot((points @ centres.T).argmax(dim=1), count).T.to(points)
        moved = normalize(members @ points, dim=-1).where(members.any(1, keepdim=True), centres)
        if torch.equal(moved, centres):
            break
        centres = moved
    return centres


def kmeans_masks(features: Tensor, count: int, temperature: float, seed: int = 0) -> Tensor:
    """(h, w, D) features to (count, h, w) soft masks, with k-means centres in place of slots."""
    parts = features.flatten(0, 1)
    up = transition(parts, spherical_kmeans(parts, count, seed), temperature)
    return up.T.unflatten(1, features.shape[:2])


def one_segment(features: Tensor) -> Tensor:
    """(h, w, D) features to the (1, h, w) mask that covers everything."""
    return features.new_ones(1, *features.shape[:2])


class Clusters(CyclicWalks):
    """A control: Cyclic Walks with each image's k-means centres in place of its slots."""

    @classmethod
    def like(cls, model: CyclicWalks, slots: int) -> "Clusters":
        """With a model's settings and mean features, and so many ``slots``."""
        control = cls(model.settings.replace(slots=slots, project=False), model.width)
        control.position_mean = model.position_mean
        return control

    def slots(self, parts: Tensor, generator: torch.Generator | None = None) -> Tensor:
        count, seed = self.settings.slots, self.settings.seed
        return torch.stack([spherical_kmeans(image, count, seed) for image in parts])
