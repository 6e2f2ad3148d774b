"""A library call leaves the process as it found it. Run as a script, this file is that process."""

import ctypes
import gc
import os
import random
import subprocess
import sys

import numpy as np
import torch

import cwlib
from cwlib import datasets, protocols
from cwlib.backbone import Backbone


def state():
    generators = (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
    )
    modes = torch.get_num_threads(), torch.is_grad_enabled(), gc.isenabled()
    return generators, modes, torch.distributed.is_initialized()


def work():
    asked, real = [], ctypes.CDLL.__getattr__
    ctypes.CDLL.__getattr__ = lambda library, name: asked.append(name) or real(library, name)
    frozen, scenes = [[]], datasets.scenes(2)
    gc.freeze()
    before = state()
    cwlib.segment(scenes[0].image())
    cwlib.foreground(scenes[0].image())
    settings = cwlib.preset("grouping", size=28, train_size=28, steps=20, batch_size=2)
    backbone = Backbone.of(settings)
    cwlib.train(settings, scenes, backbone, checkpoint=os.environ["CWLIB_CACHE"] + "/run")
    scores = protocols.evaluate(lambda _: {"": np.zeros((320, 320), int)}, scenes, backbone, 28)
    assert scores[""]["scored"] == 2
    assert state() == before and "mallopt" not in asked
    assert not any(each is frozen for each in gc.get_objects())


def test_nothing_changes_and_nothing_waits_for_someone_elses_job():
    job = {"WORLD_SIZE": "2", "RANK": "0", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, __file__], env=os.environ | job, check=True, timeout=300)


if __name__ == "__main__":
    work()
