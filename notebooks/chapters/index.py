# %% [markdown]
# # Finding objects by walking in circles
#
# ```{glue:figure} walk
# :name: fig-walk
#
# **Point at the photograph**, touch it, or focus it and use the arrow keys. A walker leaves that
# patch for one of a few *slots*, then steps back down to a patch. The photograph stays bright where
# it tends to land. Nobody labelled anything: why does it come home to the same object?
# ```

# %% tags=["parameters", "remove-cell"]
device = "cpu"

# %% tags=["remove-cell"]
import torch
from PIL import Image

from cwlib import Segmenter, walks
from cwlib.book import check_parameters, display, results
from cwlib.book.photos import photo
from cwlib.images import View

check_parameters(In)
torch.set_grad_enabled(False)
segmenter = Segmenter(device=device, precision="float32")
model, shown = segmenter.model, {}
for caption, name in {"Astronaut": "astronaut", "Coffee": "coffee", "Pagoda": "china"}.items():
    pixels = View(448).pixels(photo(name).image())
    parts = model.parts(segmenter.backbone(pixels[None]))
    shown[caption] = (
        Image.fromarray(pixels),
        walks.cosine(model.slots(parts), parts).view(-1, 32, 32),
    )
display.walk_figure("walk", shown, temperature=0.08)

# %% tags=["remove-cell", "nbval-check-output"]
print([f"{cosines.amax(dim=0).mean():.2f}" for _, cosines in shown.values()])
paper = results.named(results.last_stage(results.own("discovery-coarse")))
paper = paper.query("Protocol == 'standard'").set_index("Method")
ours = results.own("default").query("Protocol == 'standard' and Method == 'Few objects'")
ours = ours[ours["Images"] == paper["Images"].iloc[0]]
released, salient = (
    results.saliency(results.own(name, task="saliency"))
    for name in ("peekaboo-variants", "foreground-seeds")
)
released = results.each_seed(released, "PEEKABOO")
display.numbers(
    images=paper["Images"].iloc[0],
    paper=paper.loc["Cyclic Walks", "mBO-i"],
    kmeans=paper.loc["k-means", "mBO-i"],
    ours=ours["mBO-i"].mean(),
    worked=f"{(released['Outcome'] == 'Found').sum()} of {len(released)}",
    iou=results.each_seed(salient, "cwlib")["IoU"].mean(),
    reported=results.reported_by_dataset("Saliency", "IoU").set_index("Method")["ECSSD"][
        "PEEKABOO"
    ],
)

# %% [markdown]
# *Object-centric Learning with Cyclic Walks between Parts and Whole* {cite:p}`wang2023` trains a
# small network so that such walks return to where they began, or to somewhere like it. That is the
# whole training signal: no labels, and no decoder that redraws the image. This book explains the
# method with the code that runs it, measures it, and then improves it.
#
# **What we found.** On {glue:text}`images`, under the standard protocol, the paper's recipe after
# 10,000 steps (DINO ViT-S/16, four masks) has a mean best overlap with the true objects of
# {glue:text}`paper`, beside {glue:text}`kmeans` for plain k-means on the same features, and its FG-ARI is below the
# paper's figure.
# cwlib's default model (DINOv2 ViT-S/14, at most six masks) reaches
# {glue:text}`ours`.
#
# A second paper, *PEEKABOO* {cite:p}`zunair2024`, looks for the one salient object. At our budget its
# released recipe found it on {glue:text}`worked` seeds. cwlib's own head does on every seed, with an IoU
# of {glue:text}`iou` on ECSSD's 1,000 images, where PEEKABOO reports {glue:text}`reported`. Both of our
# models train in minutes on a CPU, and you can use them now:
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
# | understand the method | {doc}`slots`, {doc}`walks`, {doc}`training` |
# | see what reproduced | {doc}`../status`, then {doc}`discovery` and {doc}`peekaboo` |
# | see what beats them, and where that fails | {doc}`beyond`, {doc}`foreground`, {doc}`efficiency` |
# | segment your own photographs | {doc}`photos`, {doc}`../command` |
# | try a method of your own | {doc}`own` |
# | rerun anything at full size | {doc}`../running` |
#
# Every chapter is a notebook that the tests run again. Measured scores come from stored records,
# and figures from papers are always marked as *reported*.
