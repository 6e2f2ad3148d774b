# %% [markdown]
# # Experiment: ablations
#
# Table 3 and section 5.4: the paper's recipe with one setting changed at a time. MoCo v3 and MSN
# are not in timm, so each takes a checkpoint file and the name of a DINO model of the same shape, as
# in `backbones: {MSN: [vit_small_patch16_224.dino, msn.pth.tar]}`. Use MoCo v3's ViT-B, since its
# ViT-S has twice as many heads as timm's.

# %% tags=["parameters"]
dataset = "voc"  # voc, coco or scenes: decides the slots and loss weights, and is scored
data = None  # the data root; None takes CWLIB_DATA, or ./data
train_on = "voc:trainaug"  # dataset:split; their labels are not read
protocols = "authors standard"
backbone = None  # a timm ViT; None keeps the recipe's value, here and below
size = None  # side of the images in pixels
views = None  # cached views of each image; 0 runs the backbone on fresh views
steps = None
batch_size = None
backbones = {"MAE": "vit_base_patch16_224.mae"}  # label: timm name, or [timm name, file]
only = None  # run only the variants whose names hold this text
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
study = Study("ablation", records, runs, device, changes, **scale)
full = study.settings("paper", dataset)
variants = {"Full model": {}, "P-W-P only": {"alpha": 0}, "W-P-W only": {"beta": 0}}
variants |= {f"Temperature {t}": {"temperature": t} for t in (0.07, 0.3, 1)}
variants |= {f"{k} slots": {"slots": k} for k in ((10, 12, 13) if dataset == "coco" else (5, 6, 7))}
variants |= {f"Threshold {g}": {"threshold": float(g)} for g in ("-inf", "0.3", "1")}
if dataset != "coco":
    variants["With reconstruction"] = {"method": "walks+pixels"}
for label, source in backbones.items():
    name, file = (source, "") if isinstance(source, str) else source
    variants[f"Backbone {label}"] = {"backbone": name, "weights": file}
recipes = {
    name: full.replace(**change) for name, change in variants.items() if (only or "") in name
}
training, test = Split.join(Split.each(train_on, data)), Split.load(dataset, "val", data)

# %%
means(study.discover(recipes, training, range(seeds), test, protocols.split()))
