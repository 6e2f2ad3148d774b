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
split = "val"  # the split to score
protocols = "authors standard"  # the authors' is defined for voc and coco
methods = "paper dinosaur dinosaur-mlp slot-attention slate bo-qsa"  # recipes
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
each = {}  # settings for one recipe, such as {"slate": {"steps": 1000}}
stages = 8
seeds = 5
figures = True
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from cwlib.baselines import kmeans_masks, one_segment
from cwlib.book import check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split, discover
from cwlib.masks import to_labels

check_parameters(In)
scale = {
    "backbone": backbone,
    "size": size,
    "views": views,
    "steps": steps,
    "batch_size": batch_size,
}
study = Study("comparison", records, runs, device, changes, **scale)
training, test = Split.join(Split.each(train_on, data)), Split.load(dataset, split, data)
paper = study.settings("paper", dataset)
(untrained,) = study.experiments({"Untrained": paper}, training, [0])


def predict(case):
    features = case.features.cpu()
    masks = {"k-means": kmeans_masks(features, paper.slots, paper.temperature)}
    masks["One segment"] = one_segment(features)
    return {method: to_labels(soft, case.image.size) for method, soft in masks.items()}


# %%
found, finished = [untrained.discovery(predict, test, name) for name in protocols.split()], {}
for recipe in methods.split():
    settings = study.settings(recipe, dataset).replace(**each.get(recipe, {}))
    for experiment in study.experiments({recipe: settings}, training, range(seeds)):
        for stage in experiment.stages(stages):
            stage.curve()
            found += [discover([stage], test, name)[0] for name in protocols.split()]
        finished.setdefault(recipe, stage)
means(found)

# %%
if figures:
    import matplotlib.pyplot as plt

    from cwlib.book import galleries

    models = {recipe: experiment.model for recipe, experiment in finished.items()}
    galleries.discovery(models, untrained.backbone, test.samples)
    galleries.clustered(next(iter(models.values())), untrained.backbone, test.samples[:5])
    plt.show()
