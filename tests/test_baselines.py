import math

import pytest
import torch
from torch.testing import assert_close

from cwlib import CwlibError, preset, train
from cwlib.baselines.layers import TransformerDecoder, dropout
from cwlib.book.experiments import Experiment, Split
from cwlib.method import Method
from cwlib.methods import create
from cwlib.semantic import instances

SMALL = {"size": 32, "train_size": 32, "views": 1, "batch_size": 4, "warmup": 2}
BASELINES = ["slot-attention", "slate", "bo-qsa", "dinosaur", "dinosaur-mlp"]


@pytest.mark.parametrize("method", [*BASELINES, "walks+pixels"])
def test_each_learns_moves_every_parameter_and_reloads(method, backbone, scenes, tmp_path):
    recipe = method if method in BASELINES else "paper"
    rate = 3e-3 if method in BASELINES[:3] else 4e-4
    options = {"backbone": backbone.name, "steps": 20, "weight_decay": 0, "learning_rate": rate}
    options |= {} if method.startswith("dinosaur") else {"channels": 8}
    settings = preset(recipe, method=method, **SMALL, **options)
    run = train(settings, scenes, backbone, progress=False)
    assert sum(run.losses[-3:]) < 0.95 * sum(run.losses[:3])
    start = create(settings, 384).state_dict()
    assert not [name for name, p in run.model.named_parameters() if torch.equal(p, start[name])]

    run.model.save(path := tmp_path / "model.safetensors")
    case = torch.randn(2, 2, 384), scenes[0].image()
    masks = Method.load(path).masks_of(*case)
    assert len(masks) == settings.slots
    assert_close(masks.sum(dim=0), torch.ones_like(masks[0]))
    assert_close(masks, run.model.masks_of(*case))


def test_dinosaurs_mlp_starts_with_positions_that_are_alike_for_neighbours():
    torch.manual_seed(0)
    places = create(preset("dinosaur-mlp"), 384).positions(14, 14).detach().view(14, 14, -1)
    # For waves of N(0, 1) cycles, the cosine at a distance d is exp(-2 (pi d)^2).
    for row, column in (0, 1), (3, 0), (13, 13):
        expected = math.exp(-2 * (math.pi * math.hypot(row, column) / 14) ** 2)
        found = torch.cosine_similarity(places[0, 0], places[row, column], dim=0)
        assert found.item() == pytest.approx(expected, abs=0.15)


def test_the_decoder_sees_the_slots_and_not_the_future():
    decoder, tokens, slots = TransformerDecoder(16), torch.randn(1, 6, 16), torch.randn(1, 3, 16)
    later = tokens.clone()
    later[:, 4] = torch.randn(16)
    moved = (decoder(tokens, slots)[0] - decoder(later, slots)[0]).abs().amax(dim=-1)[0] > 1e-6
    assert moved.tolist() == [False] * 4 + [True] * 2
    assert not torch.allclose(decoder(tokens, slots)[0], decoder(tokens, -slots)[0])


@torch.no_grad()
def test_the_decoder_keeps_images_apart_and_copies_no_weight_for_each_token():
    decoder, tokens, slots = TransformerDecoder(64), torch.randn(2, 50, 64), torch.randn(2, 3, 64)
    assert_close([x[1:] for x in decoder(tokens, slots)], decoder(tokens[1:], slots[1:]))
    with torch.autograd.profiler.profile(record_shapes=True) as profile, torch.autocast("cpu"):
        decoder(tokens, slots)
    shapes = [shape for event in profile.function_events for shape in event.input_shapes]
    assert [2, 50, 64] in shapes
    assert [50, 64, 64] not in shapes


def test_reading_the_slots_is_multi_head_attention():
    block, tokens, slots = (
        TransformerDecoder(16).blocks[0],
        torch.randn(2, 5, 16),
        torch.randn(2, 3, 16),
    )
    read, attention = block.cross(*(x.transpose(0, 1) for x in (tokens, slots, slots)))
    assert_close(block._read(tokens, slots, dropout(0, None)), (read.transpose(0, 1), attention.mT))


def test_dropout_keeps_the_mean_and_draws_from_its_generator_alone():
    state, ones = torch.get_rng_state(), torch.ones(200, 100)
    dropped = dropout(0.1, torch.Generator().manual_seed(0))(ones)
    assert [dropped.eq(0).float().mean(), dropped.mean()] == pytest.approx([0.1, 1], abs=0.01)
    assert torch.equal(torch.get_rng_state(), state)


def test_bo_qsa_trains_its_queries_by_the_last_round_alone():
    model, images = create(preset("bo-qsa", channels=4, slots=2), 8), torch.randn(1, 3, 8, 8)
    head = model.attention
    keys, values = head.read(model.encoder(images).flatten(2).mT)

    def step(slots):
        shares = (head.query(slots) @ keys.mT).softmax(dim=1)
        return head.update(slots, shares @ values / (1 + shares.sum(dim=2, keepdim=True)))

    inner, slots = (
        step(step(model.initial(1))).detach().requires_grad_(),
        model.bind(images, None, None)[0],
    )
    assert_close(slots, step(inner))
    (expected,) = torch.autograd.grad(step(inner).sum(), inner)
    assert_close(torch.autograd.grad(slots.sum(), model.initial.mean)[0], expected[0])


def test_bo_qsas_query_noise_fades_by_step_30_000():
    model, images = create(preset("bo-qsa", channels=4, iterations=1), 8), torch.randn(1, 3, 8, 8)
    for step, noisy in ((0, True), (30_000, False)):
        model.before_step(step)
        first, second = (model.bind(images, None, g)[1] for g in (None, torch.Generator()))
        assert torch.equal(first, second) != noisy


@pytest.mark.parametrize("recipe", ["slate", "bo-qsa"])
def test_the_released_rates(recipe):
    model = create(preset(recipe, channels=4), 8)
    rates = [model.settings.learning_rate * model.rate(n) for n in ("decoder.", "paint.0.bias")]
    assert rates == pytest.approx([1e-4, 3e-4])


def test_fine_tuning_rates_and_average(backbone, scenes):
    settings = preset("paper", method="walks+backbone", backbone=backbone.name, steps=1, **SMALL)

    def moved(**changes):
        model = train(settings.replace(**changes), scenes, backbone, progress=False).model
        start = create(settings, 384).state_dict()
        names = "vit.blocks.0.mlp.fc1.weight", "attention.v.weight"
        return [(model.state_dict()[name] - start[name]).abs().max().item() for name in names]

    # Adam's first step moves a weight by the learning rate, which the warm-up halves.
    assert moved(backbone_rate=0.25) == pytest.approx([0.5e-4, 2e-4], rel=0.02)
    assert moved(ema=0.9) == pytest.approx([2e-5, 2e-5], rel=0.02)


def test_stages_end_where_an_unbroken_run_does(backbone, scenes, tiny, tmp_path):
    whole = Experiment(tmp_path, tmp_path, "paper", tiny, backbone, Split("scenes", "", scenes))
    stages = whole.stages(3)
    assert [stage.settings.steps for stage in stages] == [5, 10, 20]
    assert stages[-1].run.losses == train(tiny, scenes, backbone, progress=False).losses
    assert stages[0].run.seconds < stages[-1].run.seconds


def test_a_cosines_stages_are_whole_runs(backbone, scenes, tiny, tmp_path):
    settings, images = tiny.replace(decay="cosine", steps=4), Split("scenes", "", scenes)
    for stage in Experiment(tmp_path, tmp_path, "", settings, backbone, images).stages(2):
        assert stage.run.losses == train(stage.settings, scenes, backbone).losses


def test_instances_part_distant_patches_of_one_slot():
    slot = torch.zeros(6, 12)
    slot[:, :2] = slot[:, 10:] = 1
    labels = instances(torch.stack([1 - slot, slot]), 3, reach=1)
    assert len({labels[0, 0], labels[0, 5], labels[0, 11]}) == 3
    assert (labels[:, 2:10] == labels[0, 5]).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"centre": True}, "centre would have no effect"), ({"channels": 6}, "multiples of 4")],
)
def test_settings_that_a_method_cannot_use_are_refused(change, cause):
    with pytest.raises(CwlibError, match=cause):
        create(preset("slate", **change), 384)


def test_restoring_slate_leaves_its_schedule():
    model = create(preset("slate", channels=4), 8)
    model.before_step(15_000)
    model.restore(model.state_dict())
    assert model.fading.item() == pytest.approx(0.5)
