import pytest
import torch
from torch.testing import assert_close

from cwlib import walks
from cwlib.cyclic_walks import CyclicWalks
from cwlib.errors import CwlibError
from cwlib.masks import to_labels
from cwlib.method import uniform
from cwlib.runtime import storage
from cwlib.settings import preset


def test_the_head_has_the_released_number_of_parameters():
    assert sum(p.numel() for p in CyclicWalks(preset("paper"), 384).parameters()) == 1_924_608


def test_masks_are_the_step_from_patches_to_slots_whatever_the_batch():
    model, features = CyclicWalks(preset("paper"), 13), torch.randn(3, 5, 7, 13)
    parts = features[2:].flatten(1, 2)
    expected = walks.transition(parts, model.attention(parts, model.initial(1)), 0.1)
    assert_close(model.masks(features)[2], expected[0].T.view(4, 5, 7))


def test_masks_are_enlarged_before_the_argmax():
    masks = torch.tensor([[[1.0, 0.4]], [[0.0, 0.6]]])
    assert to_labels(masks, (4, 1)).tolist() == [[0, 0, 0, 1]]


def test_the_position_mean_is_interpolated_to_other_grids():
    model = CyclicWalks(preset("paper", centre=True), 1)
    model.position_mean = torch.tensor([[[0.0], [4.0]]])
    assert model.parts(torch.zeros(1, 1, 4, 1)).flatten().tolist() == [0, -1, -3, -4]


@pytest.fixture
def saved(tmp_path):
    model = CyclicWalks(preset("as-written", centre=True, seed=4), 13)
    model.position_mean = torch.randn(2, 3, 13)
    model.save(tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def test_one_file_restores_a_model(saved):
    model, path = saved
    loaded, features = CyclicWalks.load(path), torch.randn(1, 5, 7, 13)
    assert loaded.settings == model.settings
    assert torch.equal(loaded.masks(features), model.masks(features))
    with pytest.raises(CwlibError, match="exists"):
        model.save(path)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_damaged_files_are_refused(saved, damage):
    _, path = saved
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CwlibError, match="damaged"):
        CyclicWalks.load(path)


def test_newer_files_are_refused(saved, monkeypatch):
    model, path = saved
    with monkeypatch.context() as patch:
        patch.setitem(storage.VERSIONS, "model", 99)
        model.save(path, overwrite=True)
    with pytest.raises(CwlibError, match="upgrade cwlib"):
        CyclicWalks.load(path)


def test_without_a_generator_every_device_gets_the_cpus_draws():
    states = []
    for device in ("cpu", "meta"):
        torch.manual_seed(1)
        assert uniform([3], None, torch.empty(0, device=device)).device.type == device
        states.append(torch.get_rng_state())
    assert torch.equal(*states)
