# %% [markdown]
# # Experiment: speed and memory
#
# Runs the benchmark behind [Speed and memory](../chapters/efficiency.ipynb), as `python -m cwlib.benchmark` does. Run it
# on an otherwise idle machine. A group that has a record for this hardware is not timed again.
#
# ```sh
# python data_scripts/fetch.py photos
# papermill book/experiments/speed.ipynb out.ipynb --log-output -p photos photos
# ```
#
# Expect one record for each group in `book/records/speed`, and a tab for your machine in that chapter after `make book`.

# %% tags=["parameters"]
groups = ""  # such as "training inference things"; by default, all
photos = None  # a folder of photographs, absolute or under the data root; None generates scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
size = 224  # side of ViT-S/8's input
repeats = 5  # timed calls, after one to warm up
scale = 1.0  # multiplies every count of images and steps
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder

# %%
import pandas as pd

from cwlib import benchmark
from cwlib.book.study import Study
from cwlib.datasets import data_root

study = Study("speed", globals())
options = {"device": device, "size": size, "repeats": repeats, "scale": scale}
options["photos"] = photos and str(data_root(data) / photos)
found = benchmark.run(study.folder, groups.split(), **options)
pd.DataFrame(row for record in found for row in record["rows"]).round(1)
