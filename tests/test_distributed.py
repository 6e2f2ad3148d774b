"""Run as a script, this file is the worker that the test starts with and without torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cwlib import datasets, preset, protocols, saliency, train
from cwlib.backbone import Backbone
from cwlib.book.experiments import Experiment, Split, discover
from cwlib.runtime import distributed


def work(folder):
    distributed.join()
    # Learned slots leave no random draw, and 5 and 3 do not divide between two processes.
    sizes = {"size": 48, "train_size": 48, "views": 1, "batch_size": 3, "steps": 1}
    settings = preset(
        "paper", backbone="vit_small_patch16_224.dino", initial_slots="learned", **sizes
    )
    backbone = Backbone.of(settings, device="cpu", precision="float32")
    look, seen, _ = backbone.look, [], backbone.reference  # The probes' passes are not counted.
    backbone.look = lambda pixels, outputs: seen.append(len(pixels)) or look(pixels, outputs)
    training, test = (Split("scenes", "", datasets.scenes(5, seed)) for seed in (0, 1))
    experiment = Experiment(
        folder, folder, "paper", settings.replace(clip="none"), backbone, training
    )
    train(settings, training.samples, backbone)
    protocols.evaluate(lambda case: {"": np.zeros((320, 320), int)}, test.samples, backbone, 48)
    gradients = [parameter.grad for parameter in experiment.run.model.parameters()]
    result = {"gradients": gradients, "losses": experiment.run.losses}
    result["discovery"] = discover([experiment], test, "standard")[0]["scores"]["Slots"]
    result["views"] = sum(distributed.gather(seen))

    def predict(case):
        return {"red": np.array(case.image)[..., 0] / 255}

    result["saliency"] = saliency.evaluate(predict, test.samples, backbone, 48)["red"]
    if distributed.count() > 1:  # As `cwlib train` does.
        adapt = preset("adapt", train_size=42, steps=2, batch_size=2)
        result["adapted"] = train(adapt, training.samples[:2]).model.state_dict()
    torch.save(result, folder / f"{distributed.rank()}.pt")


def test_two_processes_give_the_gradients_and_scores_of_one(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    for name, launch in (("one", []), ("two", [*torchrun, "--nproc-per-node=2"])):
        hidden = {"CWLIB_CACHE": str(tmp_path / name), "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *launch, __file__, tmp_path / name]
        subprocess.run(command, env=os.environ | hidden, check=True, timeout=300)
    one = torch.load(tmp_path / "one/0.pt")
    for rank in (0, 1):
        two = torch.load(tmp_path / f"two/{rank}.pt")
        assert_close(two["gradients"], one["gradients"], rtol=1e-3, atol=1e-4)
        assert two["losses"] == pytest.approx(one["losses"], rel=1e-5)
        assert two["discovery"] == pytest.approx(one["discovery"], abs=0.05)
        assert two["saliency"] == one["saliency"]
        assert (two["discovery"]["scored"], two["views"]) == (5, 10)
    assert_close(two["adapted"], torch.load(tmp_path / "two/0.pt")["adapted"], rtol=0, atol=0)


if __name__ == "__main__":
    work(Path(sys.argv[1]))
