# %% [markdown]
# # Experiment: Cyclic Walks against the baselines
#
# Figure 4, Tables A2 and A3, and the convergence claim of section 5.5. Every method is trained by
# the same loop, and scored when it has had all of its steps, half of them, a quarter and so on. The
# notebook ends with Figures 3b, A3, A4, A5 and A6 for this dataset.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco, movi-c, movi-e, clevrtex or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
protocols = "authors standard"  # the authors' is defined for voc and coco
recipe = "paper dinosaur dinosaur-mlp slot-attention slate bo-qsa"
each = {}  # settings for one recipe, such as {"slate": {"steps": 1000}}
stages = 8  # score after all of the steps, half of them and so on; or a list of steps
figures = True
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
from cwlib.book.study import UNTRAINED, Study, means

study = Study("comparison", globals())
recipes = {name: study.recipe(name) for name in recipe.split()}
*experiments, untrained = study.experiments(recipes | {UNTRAINED: study.recipe("paper")})

# %%
found, finished = list(study.discover([untrained])), {}
for experiment in experiments:
    for stage in experiment.stages(stages):
        found += study.discover([stage])
    finished.setdefault(experiment.recipe, stage)
means(found)

# %% tags=["remove-input"]
if figures:
    from cwlib.book import display, galleries

    models = {name: experiment.model for name, experiment in finished.items()}
    samples = study.tests[0].samples
    best, worst = galleries.discovery(models, untrained.backbone, samples)
    instances = galleries.clustered(next(iter(models.values())), untrained.backbone, samples[:5])
    for name, fig in {"The best": best, "The worst": worst, "Instances": instances}.items():
        display.figure(fig, name, name)
