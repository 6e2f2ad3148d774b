"""Categories across a collection, so that like objects get one label in every photograph."""

import warnings
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from scipy import sparse
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.manifold import spectral_embedding
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from torch import Tensor

from cwlib.errors import CwlibError, expect
from cwlib.inference.results import Segmentation, label_areas

NEIGHBOURS = 10
# Objects whose smoothed log salience is lower than this are background.
BACKGROUND = -0.3
# The same where objects have scores, whose roots, from this least one, weigh the salience.
SCORED_BACKGROUND, LEAST_SCORE = -1.2, 0.01
# An object helps to shape the categories if its score times the root of its share is above this.
CLEAR = 0.02


def categorise(
    results: Sequence[Segmentation], count: int, *, method: str = "walks", seed: int = 0
) -> list[np.ndarray]:
    """Sort the objects of all results into ``count`` categories: (H, W) uint8 labels for each.

    Args:
        results: One for each photograph.
        count: The number of categories, from 2 to 256.
        method: ``"walks"`` links each object to its nearest neighbours in the collection, spreads
            salience along the links to find the background (category 0), and clusters the rest
            spectrally. Where objects have scores, those weigh the salience, and a small or doubtful
            object takes the category of the nearest clear one. ``"kmeans"`` is the paper's
            appendix A3.2, which has no background.
        seed: For k-means.
    """
    for result in results if isinstance(results, Sequence) else [None]:
        expect("results", result, Segmentation, "a list of Segmentation, as from segment")
    expect("count", count, Integral, "a whole number")
    if not 2 <= count <= 256:
        raise CwlibError(f"count must be from 2 to 256, not {count}.")
    if method not in ("walks", "kmeans"):
        raise CwlibError(f"method must be 'walks' or 'kmeans', not {method!r}.")
    if not results:
        return []
    features = np.concatenate([result.features for result in results])
    if method == "kmeans":
        category = _kmeans(features, count, seed)
    else:
        salient = _salient(features, results)
        clear = salient & np.concatenate([_clear(result) for result in results])
        clear = clear if clear.any() else salient
        category = np.zeros(len(features), int)
        category[clear] = 1 + _spectral(features[clear], count - 1, seed)
        if (rest := salient & ~clear).any():
            nearest = pairwise_distances_argmin(features[rest], features[clear])
            category[rest] = category[clear][nearest]
    tables = np.split(category.astype(np.uint8), np.cumsum([len(r) for r in results])[:-1])
    return [table[result.objects] for table, result in zip(tables, results, strict=True)]


def instances(masks: Tensor, count: int, reach: float = 0.3) -> np.ndarray:
    """The paper's appendix A5.4: (K, h, w) slot masks to (h, w) labels of ``count`` instances.

    Patches are clustered agglomeratively by their slot and their position. The paper gives no
    weights, so a change of slot counts as much as ``reach`` times the image's side.
    """
    slot = np.eye(len(masks))[masks.argmax(dim=0).cpu().numpy()] * reach / np.sqrt(2)
    place = np.moveaxis(np.indices(slot.shape[:2]), 0, -1) / max(slot.shape[:2])
    points = np.concatenate([slot, place], axis=-1).reshape(-1, len(masks) + 2)
    return AgglomerativeClustering(count).fit_predict(points).reshape(slot.shape[:2])


def _links(features: np.ndarray, neighbours: int) -> sparse.csr_matrix:
    nearest = kneighbors_graph(features, min(neighbours, NEIGHBOURS), include_self=True)
    return (nearest + nearest.T) / 2


def _salient(features: np.ndarray, results: Sequence[Segmentation]) -> np.ndarray:
    salience = np.concatenate([result.salience for result in results])
    scored = [result.scores for result in results if result.scores is not None]
    if len(scored) < len(results):
        return _spread(features, salience) > BACKGROUND
    scores = np.concatenate(scored)
    smooth = _spread(features, salience * np.sqrt(scores.clip(LEAST_SCORE)))
    return (smooth > SCORED_BACKGROUND) & (scores > 0)


def _clear(result: Segmentation) -> np.ndarray:
    if result.scores is None:
        return np.ones(len(result), bool)
    areas = label_areas(result.objects, len(result))
    return result.scores * np.sqrt(areas / areas.sum()) > CLEAR


def _spread(features: np.ndarray, salience: np.ndarray) -> np.ndarray:
    # In a small collection even the nearest objects are unrelated, so fewer of them count.
    step = normalize(_links(features, 1 + len(features) // 50), "l1")
    smooth = own = np.log(salience + 1e-6)
    for _ in range(10):
        smooth = 0.2 * own + 0.8 * (step @ smooth)
    return smooth


def _spectral(features: np.ndarray, count: int, seed: int) -> np.ndarray:
    # A graph needs several objects in each category; with fewer, cluster the features themselves.
    if len(features) >= NEIGHBOURS * count:
        with warnings.catch_warnings():
            # Islands in the graph are simply well-separated categories.
            warnings.filterwarnings("ignore", "Graph is not fully connected")
            links = _links(features, NEIGHBOURS)
            features = normalize(
                spectral_embedding(links, n_components=count, drop_first=False, random_state=seed)
            )
    return _kmeans(features, count, seed)


def _kmeans(features: np.ndarray, count: int, seed: int) -> np.ndarray:
    distinct, index = np.unique(features, axis=0, return_inverse=True)
    if len(distinct) <= count:
        return index
    return KMeans(count, n_init=10, random_state=seed).fit_predict(features)
