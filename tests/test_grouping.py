import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cwlib import grouping


def grid(*rows):
    return torch.tensor([[int(cell) for cell in row] for row in rows])


def objects(groups, salient, most=255):
    """The objects of a picture whose patches attend only to their own group."""
    same = (groups.flatten()[:, None] == groups.flatten()).float()
    overlap = grouping.walk_overlap(same + 1e-3, torch.ones(1, len(same)))
    found = grouping.objects(overlap, 0.1 + 2 * salient.float(), 0.09, most)
    assert found.sum(dim=0).eq(1).all()
    return found.argmax(dim=0).view_as(groups)


def same_partition(a, b):
    pairs = torch.stack([a, b]).flatten(1).unique(dim=1).shape[1]
    return pairs == len(a.unique()) == len(b.unique())


def test_overlap_by_hand():
    # One step is [[3/4, 1/4], [1/4, 3/4]], and two are [[5/8, 3/8], [3/8, 5/8]].
    attention = torch.tensor([[3.0, 1.0], [1.0, 3.0]])
    assert grouping.walk_overlap(attention, torch.ones(1, 2))[0].tolist() == pytest.approx(
        [1, 15**0.5 / 4]
    )
    assert_close(grouping.walk_overlap(attention, torch.eye(2)), torch.eye(2))


def test_touching_objects_of_one_slot_are_parted_by_attention():
    groups = grid("000000", "011220", "011220", "000000")
    assert same_partition(objects(groups, groups > 0), groups)


def test_separate_pieces_are_parted_only_when_salient_and_within_the_limit():
    groups = grid("1100110110", "1100110110", "0000000001")
    parted = grid("1100220330", "1100220330", "0000000003")  # The speck joins its neighbour.
    assert same_partition(objects(groups, groups > 0), parted)
    assert same_partition(objects(groups, groups < 0), groups)
    assert [len(objects(groups, groups > 0, most).unique()) for most in (1, 2, 3)] == [1, 2, 3]


@pytest.mark.parametrize("groups", [grid("0"), grid("000", "000")])
def test_a_featureless_picture_is_one_object(groups):
    assert not objects(groups, groups == 0).any()


def test_unused_slots_drop_out_and_like_ones_merge_into_the_larger():
    masks = torch.eye(3)[[0, 1, 1, 2]].T
    up = torch.eye(5)[[4, 2, 2, 0]].T
    parts = torch.tensor([[1, 0], [0.96, 0.28], [0.96, 0.28], [0, 1]])
    assert np.array_equal(grouping.regions(masks, up, parts, 0.01), [4, 2, 0])
    assert np.array_equal(grouping.regions(masks, up, parts, 0.2), [2, 2, 0])
