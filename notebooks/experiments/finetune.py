# %% [markdown]
# # Experiment: fine-tuning the backbone
#
# Table A1: the backbone frozen, trained at the head's rate, trained at a quarter of it, and trained
# at the head's rate with a moving average of all weights. The paper does not give the average's
# decay. All four see the same views.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes: decides the slots, views and loss weights
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
protocols = "authors standard"  # also spot
ema = 0.999  # the decay of the moving average
only = None  # run only the variants whose names hold this text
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
from cwlib.book.study import Study, means

study = Study("finetune", globals())
tuned = {"method": "walks+backbone"}
recipes = {
    "Frozen": study.recipe("paper"),
    "1-Fine-tune": study.recipe("paper", **tuned),
    "2-Learning-rate": study.recipe("paper", **tuned, backbone_rate=0.25),
    "3-EMA": study.recipe("paper", **tuned, ema=ema),
}
means(study.discover(study.experiments(recipes)))
