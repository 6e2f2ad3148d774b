# %% [markdown]
# # Experiment: foreground extraction with two slots
#
# Table 1, and Figures 3a and A2. The paper keeps the slot that best overlaps the true mask, which is
# an oracle. Beside it is a choice without labels: the slot to which the class token attends more.

# %% tags=["parameters"]
dataset = "birds"  # birds, dogs, cars, flowers, duts or scenes: its train split is learned from
data = None  # the data root; None takes CWLIB_DATA, or ./data
images = None  # train on only the first so many
tests = None  # dataset:split; None is the dataset's test split
methods = "paper dinosaur slot-attention slate bo-qsa"  # recipes
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
test_size = None  # in place of size, for the test images
each = {}  # settings for one recipe, such as {"slate": {"steps": 1000}}
seeds = 5
figures = True
model_file = None  # a new file for the first model
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

import matplotlib.pyplot as plt
from torch.nn.functional import interpolate

from cwlib import metrics, saliency
from cwlib.baselines import kmeans_masks
from cwlib.book import check_parameters, galleries
from cwlib.book.study import Study, means
from cwlib.experiments import Split, score_together
from cwlib.masks import enlarge

check_parameters(In)
scale = {
    "backbone": backbone,
    "size": size,
    "views": views,
    "steps": steps,
    "batch_size": batch_size,
}
scale |= {"size": test_size or size, "train_size": size, "slots": 2}
study = Study("extraction", records, runs, device, changes, **scale)
training = Split.load(dataset, "train", data, limit=images)
test_sets = Split.each(tests or f"{dataset}:test", data)
recipes = {
    name: study.settings(name, dataset).replace(**each.get(name, {})) for name in methods.split()
}
paper = study.settings("paper", dataset)
experiments = study.experiments(recipes, training, range(seeds))
experiments += study.experiments({"k-means": paper}, training, [0])
if model_file:
    experiments[0].model.save(model_file, half=True)


# %%
def predict(chosen, case):
    features, looks, found = case.seen["features"][0], case.seen["heads"].mean(dim=-1), {}
    for place, experiment in enumerate(chosen):
        if experiment.recipe == "k-means":
            masks = kmeans_masks(features, 2, paper.temperature)
        else:
            masks = experiment.model.masks_of(features, case.image)
        small = interpolate(masks[None], looks.shape[1:], mode="bilinear")[0]
        attended = int(((small * looks).sum(dim=(1, 2)) / small.sum(dim=(1, 2))).argmax())
        soft = [enlarge(mask, case.image.size) for mask in masks]
        found[place, "Label-free"] = soft[attended]
        if case.mask is not None:
            found[place, "Oracle"] = max(soft, key=lambda mask: metrics.iou(case.mask, mask > 0.5))
    return found


def evaluate(test, chosen):
    frozen, outputs = study.backbone(paper), ["features", "heads"]
    return saliency.evaluate(partial(predict, chosen), test.samples, frozen, paper.size, outputs)


means(
    record
    for test in test_sets
    for record in score_together(experiments, "saliency", test, "native", partial(evaluate, test))
)

# %%
if figures:
    galleries.extraction(experiments[0].model, study.backbone(paper), test_sets[0].samples[:4])
    plt.show()
