import math

import pytest
import torch
from torch.testing import assert_close

from cwlib import walks
from cwlib.slots import InitialSlots, SlotAttention, compete

# Cosines: first and second 0.8, first and third 0, second and third 0.6.
PARTS = torch.tensor([[2.0, 0.0], [4.0, 3.0], [0.0, 5.0]])
SLOTS = torch.eye(2)


def test_transition_by_hand():
    near = 1 / (1 + math.exp(-2))
    middle = 1 / (1 + math.exp(-0.4))
    expected = [[near, 1 - near], [middle, 1 - middle], [1 - near, near]]
    assert_close(walks.transition(PARTS, SLOTS, 0.5), torch.tensor(expected))


def test_target_by_hand():
    stay = 1 / (1 + math.exp(-2))
    expected = [[stay, 1 - stay, 0], [1 - stay, stay, 0], [0, 0, 1]]
    assert_close(walks.target(PARTS, 0.7, 0.1), torch.tensor(expected))


@pytest.mark.parametrize("threshold", [1, 1.5])
def test_target_at_a_threshold_of_one_is_the_identity(threshold):
    assert_close(walks.target(torch.randn(7, 5), threshold, 0.1), torch.eye(7))


def test_cross_entropy_by_hand():
    walk = torch.tensor([[0.5, 0.5], [0.25, 0.75]])
    expected = -(math.log(0.5001) + math.log(0.7501)) / 2
    assert walks.cross_entropy(walk, torch.eye(2)) == pytest.approx(expected)


def test_walks_are_stochastic_matrices():
    parts, slots = torch.randn(2, 11, 5), torch.randn(2, 3, 5)
    assert_close(walks.whole_parts_whole(parts, slots, 0.1).sum(-1), torch.ones(2, 3))
    assert_close(walks.parts_whole_parts(parts, slots, 0.1).sum(-1), torch.ones(2, 11))


def test_position_codes_are_most_alike_for_neighbours():
    similarity = walks.cosine(*[walks.position_codes(3, 5, 16)] * 2)[0].view(3, 5)
    assert similarity[0, 0] > similarity[0, 1] > similarity[1, 1] > similarity[2, 2]
    assert similarity[0, 1] == pytest.approx(similarity[1, 0])


def test_slots_compete_by_hand():
    scores = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log()
    assert_close(compete(scores), torch.tensor([[0.6, 0.4], [1 / 3, 2 / 3]]))


def test_slot_attention_follows_its_slots_and_ignores_patch_order():
    head, features, slots = SlotAttention(13), torch.randn(2, 11, 13), torch.randn(2, 3, 13)
    shuffled = head(features[:, torch.randperm(11)], slots[:, [2, 0, 1]])
    assert_close(shuffled, head(features, slots)[:, [2, 0, 1]])


def test_gaussian_slots_vary_only_with_a_generator():
    initial = InitialSlots(3, 13, learned=False)
    assert torch.equal(initial(1)[0], initial(2)[1])
    drawn = initial(2, torch.Generator().manual_seed(1))
    assert not torch.equal(drawn[0], drawn[1])
