# %% [markdown]
# # Experiment: the paper's recipe
#
# Trains Cyclic Walks and scores it beside k-means on the same features and a single segment.
# [Running experiments](../running.md) has the commands. A stopped run resumes, and a result is not measured again
# while its record still holds.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes: decides the slots, views and loss weights
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "{dataset}:train"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
protocols = "authors standard"  # also spot
recipe = "paper"  # paper, as-written or both
stages = 1  # score after all of the steps, half of them and so on; or a list of steps
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
slots = None
seed = 0  # the first seed
seeds = 1  # how many
model_file = None  # a new file for the first model
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from cwlib.book.study import UNTRAINED, Study, means

study = Study("discovery", globals())
recipes = {name: study.recipe(name) for name in recipe.split()}
*experiments, untrained = study.experiments(recipes | {UNTRAINED: study.recipe("paper")})

# %% [markdown]
# Training starts only when a missing record needs the model. Every stage gets its own records.

# %%
found = list(study.discover([untrained]))
for experiment in experiments:
    for stage in experiment.stages(stages):
        found += study.discover([stage])
study.save(experiments[0])
means(found)
