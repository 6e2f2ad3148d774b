# Every run behind the book, by name: its notebook, and its parameters at each scale. `book` is for
# a CPU, `gpu` is for minutes on an H100, and `paper` is the papers' own: make experiments SCALE=...
# Names that start with a dot hold shared values. The chapters' text describes the `book` runs.
.voc: &voc {train_on: "voc:train@205 folder:photos@1200", tests: "voc:val@217"}
.coco: &coco {dataset: coco, train_on: "voc:train@205 folder:photos@1200 coco:train@40", tests: "coco:val@100"}
.all-voc: &all-voc {train_on: "voc:trainaug@10582", tests: "voc:val@1449"}
.all-coco: &all-coco {dataset: coco, train_on: "coco:train@118287", tests: "coco:val@5000"}
.dino: &dino {backbone: vit_small_patch16_224.dino}
# 80,000 views of 196 patches, tested on 400.
.table: &table {<<: *dino, views: 2, steps: 625, changes: {warmup: 60}}
.backbones: &backbones
  DINO B/16: vit_base_patch16_224.dino
  DINOv2 S/14: vit_small_patch14_dinov2.lvd142m
  DINOv2 S/14 with registers: vit_small_patch14_reg4_dinov2.lvd142m
  DINOv2 B/14: vit_base_patch14_dinov2.lvd142m
.pixels: &pixels {size: 32, train_size: 32, channels: 16, steps: 1200, learning_rate: 1e-3}
.tokens: &tokens {<<: *pixels, anneal: 600}
.rivals: &rivals {<<: *dino, views: 2, batch_size: 16, changes: {warmup: 100}, seeds: 1, figures: false}
# Twice the pixels give ViT-S/16 the patches of ViT-S/8, in training and in tests.
.doubled: &doubled {<<: *dino, size: 448, test_size: 640}
.hiding: &hiding
  <<: *dino
  train_on: duts:train@10553
  tests: ecssd:test@1000 duts:test@5019
  size: 448
  test_size: 0
  views: 1

discovery-coarse:
  notebook: discovery
  book: &converged
    <<: [*voc, *dino]
    views: 2
    steps: 10000
    stages: [100, 300, 600, 1000, 1500, 2000, 2500, 3000, 4000, 5000, 6000, 7000, 8000, 9000]
discovery-voc:
  notebook: discovery
  book: {<<: [*doubled, *converged]}
  paper: {<<: *all-voc, seeds: 5}
default:
  notebook: default
  book: {<<: *voc, tests: "voc:val@217 coco:val@100"}
  paper: {<<: *all-voc, tests: "voc:val@1449 coco:val@5000"}
default-start:
  notebook: default
  book: {<<: *voc, tests: "voc:val@217 coco:val@100", protocols: standard, steps: 1, seeds: 1}
default-shipped:
  notebook: default
  book: &file {model: cwlib/inference/default.safetensors, tests: "voc:val@217 scenes:test@100", protocols: standard, precision: float32}
default-bfloat16: {notebook: default, book: {<<: *file, tests: "voc:val@217", precision: bfloat16}}
# The views are those that `cwlib train` makes.
adapt-scenes:
  notebook: default
  book: {recipe: adapt, train_on: "scenes:train@96", tests: "scenes:test@100", protocols: standard}
adapt-coco:
  notebook: default
  book: {recipe: adapt, train_on: "coco:train@40", tests: "coco:val@100", protocols: standard, views: 3, seeds: 1}
grouping:
  notebook: default
  book: {<<: *voc, recipe: grouping, tests: "voc:val@217 coco:val@100"}
  paper: {<<: *all-voc, recipe: grouping, tests: "voc:val@1449 coco:val@5000"}
grouping-model: {notebook: default, book: {<<: *file, model: book/models/grouping.safetensors, tests: "coco:val@100"}}
ladder:
  notebook: ladder
  book: *voc
  paper: *all-voc
protocol:
  notebook: protocol
  book: {tests: "voc:val@217 coco:val@100"}
  paper: {tests: "voc:val@1449 coco:val@5000"}

peekaboo-variants:
  notebook: peekaboo
  book:
    <<: *dino
    train_on: duts:train@800
    images: 200
    tests: ecssd:test@1000 voc:val@217
    size: 448
    views: 1
    steps: 200
    batch_size: 10
  paper:
    train_on: duts:train@10553
    tests: ecssd:test@1000 duts:test@5019 dut-omron:test@5168 voc07:trainval@5011 voc12:trainval@11540 coco20k:test@19817
# In float32, like their checkpoints in book/checkpoints, which another precision would not find.
peekaboo-released: {notebook: peekaboo, book: {<<: *hiding, precision: float32, only: "Random start, as released"}}
peekaboo-found: {notebook: peekaboo, book: {<<: *hiding, precision: float32, only: "FOUND's start, no hidden branch"}}
peekaboo-untrained: {notebook: peekaboo, book: {<<: *dino, tests: "ecssd:test@1000", test_size: 0, precision: float32, only: Untrained}}
foreground-seeds:
  notebook: foreground
  book: {train_on: "duts:train@800 voc:train@205", tests: "ecssd:test@1000 voc:val@217 voc:train@205"}
foreground-whole:
  notebook: foreground
  book: {model: &shipped cwlib/inference/foreground.safetensors, tests: "ecssd:test@1000 duts:test@5019 voc07:trainval@5011"}
  paper: {model: *shipped, tests: "dut-omron:test@5168 voc12:trainval@11540 coco20k:test@19817"}
things-coco:
  notebook: things
  book: &things {train_on: "folder:photos@1200 duts:train@800", tests: "coco:val@100", seeds: 1}
  paper: {<<: *things, tests: "coco:val@5000", maskcut: vit_base_patch8_224.dino, maskcut_size: 480}
things-maskcut-480:
  notebook: things
  book: {tests: "coco:val@100", only: Untrained, maskcut_size: 480}
things-voc07:
  notebook: things
  book: {model: cwlib/inference/things.safetensors, tests: "voc07:trainval@5011"}

extraction-ecssd:
  notebook: extraction
  book:
    <<: *table
    dataset: duts
    train_on: duts:train@800
    tests: ecssd:test@1000 voc:val@217
    recipe: paper
    size: 256
    views: 1
    seeds: 3
    figures: false
extraction-birds: {notebook: extraction, paper: {dataset: birds}}
extraction-dogs: {notebook: extraction, paper: {dataset: dogs}}
extraction-cars: {notebook: extraction, paper: {dataset: cars}}
extraction-flowers: {notebook: extraction, paper: {dataset: flowers}}

comparison-scenes:
  notebook: comparison
  book:
    <<: *rivals
    dataset: scenes
    train_on: scenes:train@96
    tests: scenes:val@24
    protocols: standard
    size: 112
    steps: 300
    stages: 1
    each:
      dinosaur-mlp: {patches: 10, steps: 600, learning_rate: 1e-3}
      slot-attention: {<<: *pixels, channels: 32}
      slate: *tokens
      bo-qsa: *tokens
comparison-voc:
  notebook: comparison
  book:
    <<: [*voc, *rivals]
    recipe: paper dinosaur-mlp dinosaur
    steps: 5000
    stages: [125, 250, 500, 1000, 1500, 2000, 2500, 3000, 4000]
    each: {dinosaur-mlp: {patches: 20}}
  paper: *all-voc
comparison-coco: {notebook: comparison, paper: *all-coco}
comparison-movi-c:
  notebook: comparison
  paper: {dataset: movi-c, train_on: "movi-c:train", protocols: standard}
comparison-movi-e:
  notebook: comparison
  paper: {dataset: movi-e, train_on: "movi-e:train", protocols: standard}
comparison-clevrtex:
  notebook: comparison
  paper: {dataset: clevrtex, train_on: "clevrtex:train@40000", tests: "clevrtex:test@5000", protocols: standard}

semantic-voc:
  notebook: semantic
  book: {<<: [*voc, *table], seeds: 3}
  paper: *all-voc
semantic-stuff27:
  notebook: semantic
  book: {<<: [*coco, *table], dataset: cocostuff27, tests: "cocostuff27:json@100", seeds: 1}
  paper: {dataset: cocostuff27, train_on: "cocostuff27:train", tests: "cocostuff27:val@2175"}
semantic-stuff3:
  notebook: semantic
  book: {<<: [*coco, *table], dataset: cocostuff3, tests: "cocostuff3:json@100", seeds: 1}
  paper: {dataset: cocostuff3, train_on: "cocostuff3:train@35228", tests: "cocostuff3:val@1432"}

ablation-voc:
  notebook: ablation
  book: {<<: [*voc, *table], seeds: 3, backbones: *backbones}
  paper: *all-voc
ablation-coco:
  notebook: ablation
  book: {<<: [*coco, *table], seeds: 1, backbones: *backbones}
  paper: *all-coco
finetune:
  notebook: finetune
  book:
    <<: *dino
    train_on: voc:train@205 coco:train@40
    tests: voc:val@217
    protocols: standard
    size: 224
    views: 1
    steps: 60
    batch_size: 4
    changes: {warmup: 6}
    ema: 0.9
    seeds: 1
  paper: *all-voc
speed:
  notebook: speed
  book: {photos: photos}
  paper: {}

# The gpu scale, most valuable first. `make gpu` gives each run a process, several at a time.
.gpu: &gpu {<<: [*voc, *dino], views: 4, seeds: 1}
.rival: &rival {<<: *gpu, steps: 8000, batch_size: 64, stages: 3, changes: {warmup: 500}, figures: false}
.on-pixels: &on-pixels {size: 64, train_size: 64, channels: 32, learning_rate: 1e-3}
.on-tokens: &on-tokens {<<: *on-pixels, anneal: 3000}
.painter: &painter {<<: *rival, each: {slot-attention: *on-pixels, slate: *on-tokens, bo-qsa: *on-tokens}}
.shapes: &shapes {<<: *painter, dataset: scenes, train_on: "scenes:large@1024", tests: "scenes:val@24", protocols: standard}
.voc-table: &voc-table {<<: *gpu, steps: 5000, backbones: {}}
.coco-table: &coco-table {<<: [*coco, *voc-table]}

discovery-long: {notebook: discovery, gpu: {<<: [*voc, *doubled], views: 8, steps: 40000, stages: 5}}
comparison-voc-dinosaur: {notebook: comparison, gpu: {<<: *rival, recipe: paper dinosaur}}
comparison-voc-mlp: {notebook: comparison, gpu: {<<: *rival, recipe: dinosaur-mlp}}
comparison-scenes-slot-attention: {notebook: comparison, gpu: {<<: *shapes, recipe: slot-attention}}
comparison-scenes-slate: {notebook: comparison, gpu: {<<: *shapes, recipe: slate}}
comparison-scenes-bo-qsa: {notebook: comparison, gpu: {<<: *shapes, recipe: bo-qsa}}
comparison-voc-slot-attention: {notebook: comparison, gpu: {<<: *painter, recipe: slot-attention}}
comparison-voc-slate: {notebook: comparison, gpu: {<<: *painter, recipe: slate}}
comparison-voc-bo-qsa: {notebook: comparison, gpu: {<<: *painter, recipe: bo-qsa}}
ablation-voc-full: {notebook: ablation, gpu: {<<: *voc-table, only: Full}}
ablation-voc-walks: {notebook: ablation, gpu: {<<: *voc-table, only: only}}
ablation-voc-temperature: {notebook: ablation, gpu: {<<: *voc-table, only: Temperature}}
ablation-voc-slots: {notebook: ablation, gpu: {<<: *voc-table, only: slots}}
ablation-voc-threshold: {notebook: ablation, gpu: {<<: *voc-table, only: Threshold}}
ablation-voc-reconstruction: {notebook: ablation, gpu: {<<: *voc-table, only: reconstruction}}
ablation-coco-full: {notebook: ablation, gpu: {<<: *coco-table, only: Full}}
ablation-coco-walks: {notebook: ablation, gpu: {<<: *coco-table, only: only}}
ablation-coco-temperature: {notebook: ablation, gpu: {<<: *coco-table, only: Temperature}}
ablation-coco-slots: {notebook: ablation, gpu: {<<: *coco-table, only: slots}}
ablation-coco-threshold: {notebook: ablation, gpu: {<<: *coco-table, only: Threshold}}
finetune-voc:
  notebook: finetune
  gpu: {<<: *gpu, steps: 1000, batch_size: 64, changes: {warmup: 100}, ema: 0.99}
.fresh: &fresh {<<: *hiding, train_on: "duts:train@800", tests: "ecssd:test@1000 voc:val@217", views: 0}
peekaboo-fresh: {notebook: peekaboo, gpu: {<<: *fresh, only: "Random start, as released"}}
peekaboo-fresh-found: {notebook: peekaboo, gpu: {<<: *fresh, only: "FOUND's start, no hidden branch"}}
