# %% [markdown]
# # Experiment: ablations
#
# Table 3 and section 5.4: the paper's recipe with one setting changed at a time. MoCo v3 and MSN
# are not in timm, so each takes a checkpoint file and the name of a DINO model of the same shape, as
# in `backbones: {MSN: [vit_small_patch16_224.dino, msn.pth.tar]}`. Use MoCo v3's ViT-B, since its
# ViT-S has twice as many heads as timm's.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes: decides the slots, views and loss weights
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
tests = "{dataset}:val"  # dataset:split
protocols = "authors standard"  # also spot
backbones = {"MAE": "vit_base_patch16_224.mae"}  # label: timm name, or [timm name, file]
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

study = Study("ablation", globals())
variants = {"Full model": {}, "P-W-P only": {"alpha": 0}, "W-P-W only": {"beta": 0}}
variants |= {f"Temperature {t}": {"temperature": t} for t in (0.07, 0.3, 1)}
variants |= {f"{k} slots": {"slots": k} for k in ((10, 12, 13) if dataset == "coco" else (5, 6, 7))}
variants |= {f"Threshold {g}": {"threshold": float(g)} for g in ("-inf", "0.3", "1")}
if dataset != "coco":
    variants["With reconstruction"] = {"method": "walks+pixels"}
for label, source in (backbones or {}).items():
    name, file = (source, "") if isinstance(source, str) else source
    variants[f"Backbone {label}"] = {"backbone": name, "weights": file}
experiments = study.experiments(
    {name: study.recipe("paper", **variant) for name, variant in variants.items()}
)

# %%
means(study.discover(experiments))
