# %% [markdown]
# # Experiment: foreground extraction with two slots
#
# Table 1, and Figures 3a and A2. The paper keeps the slot that best overlaps the true mask, which is
# an oracle. Beside it is a choice without labels: the slot to which the class token attends more.

# %% tags=["parameters"]
dataset = "birds"  # birds, dogs, cars, flowers, duts or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "{dataset}:train"  # dataset:split; their labels are not read
tests = "{dataset}:test"  # dataset:split
images = None  # train on only the first so many
recipe = "paper dinosaur slot-attention slate bo-qsa"
each = {}  # settings for one recipe, such as {"slate": {"steps": 1000}}
figures = True
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels, in training and scoring
test_size = None  # in place of size, in scoring
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
seed = 0  # the first seed
seeds = 5  # how many
model_file = None  # a new file for the first model
changes = {}  # any other settings, such as {"learning_rate": 1e-4}
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # auto, float32 or bfloat16
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from functools import partial

from torch.nn.functional import interpolate

from cwlib import metrics, saliency
from cwlib.baselines import kmeans_masks
from cwlib.book.experiments import measure
from cwlib.book.study import UNTRAINED, Study, means
from cwlib.masks import enlarge

study = Study("extraction", globals())
recipes = {name: study.recipe(name, slots=2) for name in recipe.split()}
experiments = study.experiments(recipes | {UNTRAINED: study.recipe("paper", slots=2)})
study.save(experiments[0])


# %%
def predict(chosen, case):
    features, looks, found = case.seen["features"][0], case.seen["heads"].mean(dim=-1), {}
    for place, experiment in enumerate(chosen):
        if experiment.recipe == UNTRAINED:
            masks = kmeans_masks(features, 2, experiment.settings.temperature)
        else:
            masks = experiment.model.masks_of(features, case.image)
        small = interpolate(masks[None], looks.shape[1:], mode="bilinear")[0]
        attended = int(((small * looks).sum(dim=(1, 2)) / small.sum(dim=(1, 2))).argmax())
        soft = [enlarge(mask, case.image.size) for mask in masks]
        found[place, "Label-free"] = soft[attended]
        if case.mask is not None:
            found[place, "Oracle"] = max(soft, key=lambda mask: metrics.iou(case.mask, mask > 0.5))
    return found


def evaluate(chosen, samples):
    backbone, side, outputs = chosen[0].backbone, chosen[0].settings.size, ["features", "heads"]
    return saliency.evaluate(partial(predict, chosen), samples, backbone, side, outputs)


means(
    record
    for test in study.tests
    for name in study.recipes
    for record in measure(
        [e for e in experiments if e.recipe == name], "saliency", test, "native", evaluate
    )
)

# %% tags=["remove-input"]
if figures:
    from cwlib.book import display, galleries

    first = experiments[0]
    fig = galleries.extraction(first.model, first.backbone, study.tests[0].samples[:4])
    display.figure(fig, "Four test images and their two slots.")
