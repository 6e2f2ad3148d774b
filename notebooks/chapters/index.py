# %% [markdown]
# # Finding objects by walking in circles
#
# cwlib is a book that you can run, and a small PyTorch library, for finding the objects in a photograph without labels.

# %% tags=["parameters", "remove-cell"]
device = "cpu"

# %% tags=["remove-cell"]
import torch
from PIL import Image

from cwlib import Segmenter, walks
from cwlib.book import ROOT, check_parameters, display, results
from cwlib.book.photos import photo
from cwlib.images import View

check_parameters(In)
torch.set_grad_enabled(False)
segmenter = Segmenter(ROOT / "book/models/grouping.safetensors", device=device, precision="float32")
model, shown = segmenter.model, {}
for caption, name in {"Astronaut": "astronaut", "Coffee": "coffee", "Pagoda": "china"}.items():
    pixels = View(448).pixels(photo(name).image())
    parts = model.parts(segmenter.backbone(pixels[None]))
    shown[caption] = (
        Image.fromarray(pixels),
        walks.cosine(model.slots(parts), parts).view(-1, 32, 32),
    )
cosines = shown["Astronaut"][1].flatten(1) / 0.08
still = (cosines.softmax(dim=0)[:, 9 * 32 + 16] @ cosines.softmax(dim=1)).view(32, 32)

# %% tags=["remove-input"]
display.walk_figure(
    shown,
    still,
    "**Point at the photograph**, tap it, or use the arrow keys. A walker leaves that patch for one of a few *slots*, then steps back down to a patch. The photograph stays bright where it tends to land. Nobody labelled anything: why does it come home to the same object?",
    temperature=0.08,
)

# %% tags=["remove-cell", "nbval-check-output"]
print(
    "Mean cosine of a patch and its slot:",
    [f"{cosines.amax(dim=0).mean():.2f}" for _, cosines in shown.values()],
)

# %% [markdown]
# *Object-centric Learning with Cyclic Walks between Parts and Whole* ([Wang et al., 2023](https://arxiv.org/abs/2302.08023)) trains a
# small network so that such walks return to where they began, or to somewhere like it. That is the
# whole training signal: no labels, and no decoder that redraws the image. This book explains the
# method with the code that runs it, measures it, and then improves it.

# %% tags=["remove-input", "nbval-check-output"]
rows = results.named(results.last_stage(results.own("discovery-coarse")))
paper = rows.query("Protocol == 'standard'").groupby("Method")["mBO-i"].mean()
ours = results.own("default").query("Protocol == 'standard' and Method == 'Few objects'")
ours = ours.loc[ours["Images"] == rows["Images"].iloc[0], "mBO-i"].mean()
released, salient = (
    results.each_seed(results.own_saliency(run), name)
    for run, name in {"peekaboo-released": "PEEKABOO", "foreground-seeds": "cwlib"}.items()
)
reported = results.reported_by_dataset("Saliency", "IoU").set_index("Method")["ECSSD"]["PEEKABOO"]
assert ours > paper.max() + 10 and salient["IoU"].min() > reported
display.say(f"""**What we found.** [mBO](../protocols.md) is each true object's best overlap with a mask, out of 100. On {rows["Images"].iloc[0]}, under
the [standard protocol](../protocols.md), the paper's recipe (DINO ViT-S/16, four masks) has {paper["Cyclic Walks"]:.1f}, and plain k-means on
the same features {paper["k-means"]:.1f}. cwlib's default model (DINOv2 ViT-S/14, at most six masks) has {ours:.1f}.

A second paper, *PEEKABOO* ([Zunair and Ben Hamza, 2024](https://arxiv.org/abs/2407.17628)), looks for the one salient object. Its
released recipe found it on {released["Outcome"].eq("Found").sum()} of our {len(released)} seeds. cwlib's own head does on every seed, with an overlap (IoU)
of {salient["IoU"].mean():.1f} on ECSSD's 1,000 images, where PEEKABOO reports {reported:.1f}.""")

# %% [markdown]
# From cached features, both heads train in minutes on a CPU. After `pip install .` in a checkout:
#
# ```python
# import cwlib
#
# cwlib.segment("photo.jpg").overlay().save("objects.png")
# cwlib.foreground("photo.jpg").cutout().save("subject.png")
# ```
#
# | To | Read |
# |---|---|
# | understand the method | [Slot attention](slots.ipynb), [the two walks](walks.ipynb), [Training](training.ipynb) |
# | see what reproduced | [Did the claims hold?](../status.ipynb), then [Object discovery](discovery.ipynb) and [PEEKABOO](peekaboo.ipynb) |
# | see what beats them, and where that fails | [Beyond the paper](beyond.ipynb), [A better foreground](foreground.ipynb), [Ranked things](things.ipynb), [Speed and memory](efficiency.ipynb) |
# | segment your own photographs | [Your own photographs](photos.ipynb), [the command line](../command.md) |
# | try a method of your own | [A method of your own](own.ipynb) |
# | rerun anything at full size | [Running experiments](../running.md) |
# | cite cwlib, or find its code and licence | [Citing](../references.md#citing-cwlib) |
#
# Every chapter is a notebook that the tests run again. Measured scores come from stored records,
# and figures from papers are always marked as *reported*.
