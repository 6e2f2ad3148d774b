import pytest
import torch

from cwlib import CwlibError
from cwlib.runtime import distributed
from cwlib.runtime.devices import SPEED_UPS, choose_device, speed_ups

GPU = torch.device("cuda")


@pytest.fixture
def third_of_four(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")


def test_under_torchrun_cuda_is_the_processes_own(third_of_four):
    chosen = [str(choose_device(name)) for name in ("auto", "cuda", GPU, "cuda:1", "cpu")]
    assert chosen == ["cuda:2", "cuda:2", "cuda:2", "cuda:1", "cpu"]


def test_joining_the_others_touches_no_gpu(third_of_four, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda b, **_: calls.append(b))
    monkeypatch.setattr(distributed.atexit, "register", lambda _: None)
    monkeypatch.setattr(distributed, "_joined", 1)
    assert distributed.count() == 1
    distributed.join()
    assert distributed.count() == 4 and calls == ["cpu:gloo,cuda:nccl"]


@pytest.mark.parametrize(
    ("off", "gone"),
    [("", []), ("graphs", ["graphs"]), (" ahead, gelu ", ["ahead", "gelu"]), ("all", SPEED_UPS)],
)
def test_each_speed_up_can_be_turned_off_alone(off, gone, monkeypatch):
    monkeypatch.setenv("CWLIB_UNTESTED_GPU", "1")
    monkeypatch.setenv("CWLIB_OFF", off)
    assert set(SPEED_UPS) - set(speed_ups(GPU)) == set(gone)
    assert speed_ups(torch.device("cpu")) == []


def test_all_but_processes_are_on_by_default(monkeypatch):
    monkeypatch.delenv("CWLIB_UNTESTED_GPU", raising=False)
    assert set(SPEED_UPS) - set(speed_ups(GPU)) == {"processes"}


def test_a_misspelt_speed_up_is_refused(monkeypatch):
    monkeypatch.setenv("CWLIB_OFF", "graph")
    with pytest.raises(CwlibError, match="not 'graph'"):
        speed_ups(GPU)
