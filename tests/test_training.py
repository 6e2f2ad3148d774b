import re
import shutil

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from cwlib.backbone import Backbone
from cwlib.cli import heap
from cwlib.cyclic_walks import CyclicWalks
from cwlib.errors import CwlibError
from cwlib.methods import create
from cwlib.runtime.files import cache_root
from cwlib.settings import preset
from cwlib.training import Run, learning_rate, train
from cwlib.training.batches import Batches


def interrupt(_):
    raise KeyboardInterrupt


def test_schedules_by_hand():
    paper = preset("paper")
    assert learning_rate(paper, 2_499) == pytest.approx(2e-4 * 0.5 ** (2_499 / 50_000))
    assert learning_rate(paper, 100_000) == pytest.approx(1e-4)
    assert learning_rate(paper.replace(decay="cosine"), 125_000) == pytest.approx(2e-4)


@pytest.mark.parametrize("change", [{}, {"views": 0}, {"centre": True, "patches": 5}])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(tiny, scenes, backbone, tmp_path, change):
    arguments, path = (tiny.replace(**change), scenes, backbone), tmp_path / "run"
    unbroken = train(*arguments)
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, checkpoint=path, checkpoint_seconds=0, watch=interrupt)
    seen = []
    resumed = train(*arguments, checkpoint=path, watch=lambda run: seen.append(len(run.losses)))
    assert seen == [20]
    assert resumed.losses == unbroken.losses
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)


def test_handing_memory_back_skips_no_step(tiny, scenes, backbone, monkeypatch):
    expected = train(tiny, scenes, backbone).losses
    monkeypatch.setattr(heap, "KEPT_STEPS", 7)
    seen = []
    run = heap.train(tiny, scenes, backbone, watch=lambda run: seen.append(len(run.losses)))
    assert run.losses == expected and seen == [10, 20]


def test_a_checkpoint_is_only_used_by_its_own_run(tiny, scenes, backbone, tmp_path):
    first = train(tiny, scenes, backbone, checkpoint=tmp_path / "run")
    others = {"seed=0": (tiny.replace(seed=1), scenes), "other images": (tiny, scenes[1:])}
    for cause, (settings, samples) in others.items():
        with pytest.raises(CwlibError, match=f"made with {cause}"):
            train(settings, samples, backbone, checkpoint=tmp_path / "run")
    longer = train(tiny.replace(steps=25), scenes, backbone, checkpoint=tmp_path / "run")
    assert (longer.losses[:20], len(longer.losses)) == (first.losses, 25)


def test_a_refused_or_finished_checkpoint_caches_no_view(tiny, scenes, backbone, tmp_path):
    tiny, path = tiny.replace(steps=2), tmp_path / "run"
    first = train(tiny, scenes, backbone, checkpoint=path, probe=[1.0])
    shutil.rmtree(cache_root())
    with pytest.raises(CwlibError, match="made with seed=0"):
        train(tiny.replace(seed=1), scenes, backbone, checkpoint=path, probe=[1.0])
    again = train(tiny, scenes, backbone, checkpoint=path, probe=[1.0])
    assert_close(again.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)
    assert not list(cache_root().rglob("*.npy"))
    longer = train(tiny.replace(steps=3), scenes, backbone, checkpoint=path, probe=[1.0])
    assert (len(longer.losses), len(list(cache_root().rglob("*.npy")))) == (3, 10)


def test_training_lowers_the_loss(tiny, scenes, backbone):
    features, *_ = next(Batches(scenes, backbone, CyclicWalks(tiny, 384), False).epoch())
    settings = tiny.replace(initial_slots="learned", steps=40)  # Gaussian slots start slowly.
    trained = train(settings, scenes, backbone).model
    assert trained.loss(features) < 0.7 * CyclicWalks(settings, 384).loss(features)


@pytest.mark.parametrize("change", [{"project": True}, {"initial_slots": "learned", "alpha": 0}])
def test_every_parameter_gets_a_gradient(tiny, change):
    model = CyclicWalks(tiny.replace(**change), 13)
    model.loss(torch.randn(2, 3, 5, 13)).backward()
    # That bias moves all slots' scores alike, which the softmax over slots cancels.
    silent = {name for name, p in model.named_parameters() if p.grad.abs().max() < 1e-6}
    assert silent <= {"attention.norm_slots.bias"}


def test_seeds_and_slot_counts_share_the_cache(tiny, scenes, backbone):
    runs = [train(tiny.replace(steps=1, seed=s, slots=2 + s), scenes, backbone) for s in (0, 1)]
    assert runs[0].losses != runs[1].losses
    assert len(list(cache_root().rglob("*.npy"))) == 10


@pytest.mark.parametrize(("views", "distinct"), [(1, 5), (0, 10)])
def test_an_epoch_shows_each_image_once_and_fresh_views_differ(
    tiny, scenes, backbone, views, distinct
):
    model = CyclicWalks(tiny.replace(views=views, batch_size=5), 384)
    batches = Batches(scenes, backbone, model, False)
    first, second = (torch.cat([x for x, *_ in batches.step(step)]) for step in (0, 1))
    assert len(first.unique(dim=0)) == 5
    assert len(torch.cat([first, second]).unique(dim=0)) == distinct


def test_chunks_add_up_to_the_batch_and_the_gradient_is_clipped():
    settings = preset("paper", batch_size=5, initial_slots="learned", beta=1e6)
    features = torch.randn(5, 3, 4, 8).double()
    runs = [Run(CyclicWalks(settings, 8).double()) for _ in range(2)]
    assert_close(runs[0].step(0, [(features,)]), runs[1].step(0, zip(features.split(2))))
    whole, chunked = (torch.cat([p.grad.flatten() for p in r.model.parameters()]) for r in runs)
    assert_close(whole, chunked)
    assert whole.abs().max() == pytest.approx(1)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tiny, scenes, backbone, tmp_path):
    def spoil(run):
        run.model.initial.mean.data.fill_(torch.nan)

    options = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(CwlibError, match="finite by step 20"):
        train(tiny, scenes, backbone, watch=spoil, **options)
    assert train(tiny, scenes, backbone, **options).losses == train(tiny, scenes, backbone).losses


def test_training_runs_in_bfloat16(tiny, scenes, backbone):
    settings = tiny.replace(steps=2, centre=True, patches=5)
    mixed = Backbone.of(settings, device="cpu", precision="bfloat16")
    losses, exact = (train(settings, scenes, frozen).losses for frozen in (mixed, backbone))
    assert losses != exact
    assert losses == pytest.approx(exact, rel=0.02)


class Program(TorchDispatchMode):
    """The operations of a call, with the shapes of their tensors and the values of all else."""

    def __enter__(self):
        self.lines = []
        super().__enter__()
        return self.lines

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = tree_map_only(torch.Tensor, lambda tensor: tuple(tensor.shape), args)
        self.lines.append(f"{function}{given}")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "settings",
    [
        preset("grouping", patches=7),
        preset("paper", "movi-c"),
        *(preset(name) for name in ("slot-attention", "slate", "bo-qsa", "dinosaur")),
        preset("dinosaur-mlp", patches=7),
    ],
    ids=lambda settings: settings.method,
)
def test_a_replayable_loss_is_one_program_that_never_waits_for_the_device(settings):
    narrow = {} if "channels" in settings.unread() else {"channels": 4}
    model, programs = create(settings.replace(**narrow), 8), []
    for step in (0, 9999):
        model.before_step(step)
        inputs = torch.randn((3, 8, 8, 3) if model.reads == "pixels" else (3, 4, 5, 8))
        with Program() as lines:
            loss = model.loss(inputs, generator=torch.Generator().manual_seed(step))
            torch.autograd.grad(loss, list(model.parameters()))
        programs.append(lines)
    assert model.replayable and programs[0] == programs[1]
    assert not [line for line in programs[0] if re.match("aten.(_local_scalar|nonzero|lift)", line)]
