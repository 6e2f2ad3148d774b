# %% [markdown]
# # Experiment: fine-tuning the backbone
#
# Table A1: the backbone frozen, trained at the head's rate, trained at a quarter of it, and trained
# at the head's rate with a moving average of all weights. The paper does not give the average's
# decay. All four see the same views.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
protocols = "authors standard"
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
ema = 0.999
seeds = 5
changes = {}  # any other settings
device = "auto"  # auto, cpu, cuda or cuda:N
records = None  # where records go; None is the book's folder
runs = "runs"  # where checkpoints and models go

# %%
from cwlib.book import check_parameters
from cwlib.book.study import Study, means
from cwlib.experiments import Split

check_parameters(In)
scale = {
    "backbone": backbone,
    "size": size,
    "views": views,
    "steps": steps,
    "batch_size": batch_size,
}
study = Study("finetune", records, runs, device, changes, **scale)
frozen = study.settings("paper", dataset)
tuned = frozen.replace(method="walks+backbone")
recipes = {
    "Frozen": frozen,
    "1-Fine-tune": tuned,
    "2-Learning-rate": tuned.replace(backbone_rate=0.25),
    "3-EMA": tuned.replace(ema=ema),
}
training, test = Split.join(Split.each(train_on, data)), Split.load(dataset, "val", data)
means(study.discover(recipes, training, range(seeds), test, protocols.split()))
