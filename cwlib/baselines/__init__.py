"""The methods that the papers compare with. Settings name the trainable ones."""

from cwlib.baselines.graphs import lost, maskcut, tokencut
from cwlib.baselines.kmeans import kmeans_masks, one_segment, spherical_kmeans

__all__ = ["kmeans_masks", "lost", "maskcut", "one_segment", "spherical_kmeans", "tokencut"]
