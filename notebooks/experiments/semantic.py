# %% [markdown]
# # Experiment: semantic segmentation
#
# Table 2, by the paper's appendix A3.2: each slot's pooled feature is clustered over the test set,
# and the clusters are matched to the classes. The control puts k-means centres in place of slots.
# The rows with true classes skip the clustering, and so score the masks alone.

# %% tags=["parameters"]
dataset = "voc"  # voc, cocostuff27, cocostuff3 or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
slots = None
seed = 0  # the first seed
seeds = 5  # how many
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

from cwlib.baselines.kmeans import Clusters
from cwlib.book import categories
from cwlib.book.experiments import measure
from cwlib.book.study import Study, means

study = Study("semantic", globals())
experiments = study.experiments({"paper": study.recipe("paper")})


# %%
def evaluate(classes, chosen, samples):
    (experiment,) = chosen
    control = Clusters.like(experiment.model, experiment.settings.slots)
    models = {"Cyclic Walks": (experiment.model, "kmeans"), "k-means": (control, "kmeans")}
    models |= {f"{name}, true classes": (model, "truth") for name, (model, _) in models.items()}
    return categories.score(experiment, models, samples, classes)


found = []
for experiment in experiments:
    for test in study.tests:
        method = partial(evaluate, categories.CLASSES[test.dataset])
        found += measure([experiment], "semantic", test, "standard", method)
means(found)
