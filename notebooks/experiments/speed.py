# %% [markdown]
# # Experiment: the speed of a training step
#
# Times the fast step beside the plain one in a single run. The plain step works as the authors'
# does: in float32, with the backbone and its explicit attention on every step, and with dense
# matrices. Both include the backward pass, clipping and the optimiser, and the fast step includes
# reading the cache. Run it on an otherwise idle machine; each run adds a record.

# %% tags=["parameters"]
dataset = "scenes"  # voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
backbone = "vit_small_patch16_224.dino"
size = 448  # with this backbone, the 784 patches of ViT-S/8 at 224
slots = 4
steps = 5  # timed steps of each kind, after one to warm up
seed = 0
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder

# %%
import dataclasses
import statistics
import time
from pathlib import Path

import pandas as pd
import torch

from cwlib import CyclicWalks, datasets, preset
from cwlib.backbone import Backbone
from cwlib.batches import Batches
from cwlib.book import RECORDS, check_parameters
from cwlib.cache import render
from cwlib.images import View
from cwlib.records import write
from cwlib.training import Run

check_parameters(In)
settings = preset("paper", backbone=backbone, train_size=size, views=1, slots=slots, seed=seed)
samples = datasets.load(dataset, "train", data)[:32]
frozen = Backbone.of(settings, device=device)
explicit = Backbone.of(settings, device=device, precision="float32")
for block in explicit.vit.blocks:
    block.attn.fused_attn = False


# %%
def fresh_run(batch_size, dtype):
    model = CyclicWalks(settings.replace(batch_size=batch_size), frozen.width)
    return Run(model.to(frozen.device), dtype)


def plain_step(batch_size):
    run = fresh_run(batch_size, torch.float32)
    pixels = torch.tensor(render([(sample, View(size)) for sample in samples[:batch_size]]))
    images = ((pixels.to(frozen.device) - frozen.mean) / frozen.std).permute(0, 3, 1, 2)

    def step(number):
        patches = explicit.vit.forward_features(images)[:, explicit.vit.num_prefix_tokens :]
        return run.step(number, [(patches.unflatten(1, (size // frozen.patch, -1)),)], plain=True)

    return step


def fast_step(batch_size):
    run = fresh_run(batch_size, frozen.dtype)
    batches = Batches(samples, frozen, run.model, progress=True)
    return lambda number: run.step(number, batches.step(number))


def images_a_second(step, batch_size):
    seconds = []
    for number in range(1 + steps):
        began = time.perf_counter()
        step(number).item()  # Reading the loss waits for the device.
        seconds.append(time.perf_counter() - began)
    return batch_size / statistics.median(seconds[1:])


# %%
kinds = [("Plain", plain_step, 8), ("Fast", fast_step, 8), ("Fast", fast_step, 128)]
rows = [
    {"step": name, "batch": batch, "images a second": images_a_second(make(batch), batch)}
    for name, make, batch in kinds
]
record = {"task": "speed", "dataset": dataset, "images": len(samples), "timed steps": steps}
record |= {"patches": (size // frozen.patch) ** 2, "rows": rows}
path = Path(records or RECORDS, "speed", f"step-{time.strftime('%Y%m%d-%H%M%S')}.json")
write(path, record | {"settings": dataclasses.asdict(settings)}, frozen)
pd.DataFrame(rows).round(1)
