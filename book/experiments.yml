# Every run behind the book, by name: its notebook, and its parameters at each scale. `book` is for
# a CPU, `gpu` is for minutes on an H100, and `paper` is the papers' own: make experiments SCALE=...
# Names that start with a dot hold shared values.
.small: &small
  backbone: vit_small_patch16_224.dino
  size: 224
  views: 1
  train_on: voc:train coco:train
  steps: 150
  batch_size: 12
  changes: {warmup: 15}
  seeds: 3
.scored: &scored {<<: *small, protocols: standard}
.backbones: &backbones
  DINO B/16: vit_base_patch16_224.dino
  DINOv2 S/14: vit_small_patch14_dinov2.lvd142m
  DINOv2 S/14 with registers: vit_small_patch14_reg4_dinov2.lvd142m
  DINOv2 B/14: vit_base_patch14_dinov2.lvd142m
.pixels: &pixels {size: 32, train_size: 32, channels: 16, steps: 1200, batch_size: 16, warmup: 100, learning_rate: 0.001}
.compared: &compared
  <<: *scored
  steps: 240
  batch_size: 8
  seeds: 1
  stages: 4
  figures: false
  each: &each {dinosaur-mlp: {patches: 32}, slot-attention: {<<: *pixels, channels: 32}, slate: *pixels, bo-qsa: *pixels}

discovery:
  notebook: discovery
  book: {photos: photos, backbone: vit_small_patch16_224.dino, size: 448, views: 2, steps: 2000}
  paper: {train_split: trainaug}
default:
  notebook: default
  book: {photos: photos}
  paper: {train_split: trainaug}
ladder:
  notebook: ladder
  book: {photos: photos}
  paper: {train_split: trainaug}
protocol:
  notebook: protocol
  book: {}
  paper: {}

peekaboo:
  notebook: peekaboo
  book:
    {images: 200, tests: "ecssd:test voc:val", backbone: vit_small_patch16_224.dino, size: 448, views: 1, steps: 200, batch_size: 10}
  paper: {test_size: 352} # About the patches of an ECSSD image at its native size.
foreground:
  notebook: foreground
  book: {tests: "ecssd:test voc:val voc:train"}
  paper: {tests: "ecssd:test duts:test dut-omron:test voc:val voc07:trainval voc12:trainval coco20k:test"}

extraction-ecssd:
  notebook: extraction
  book:
    dataset: duts
    images: 200
    tests: ecssd:test voc:val
    methods: paper
    backbone: vit_small_patch16_224.dino
    size: 256
    test_size: 448
    views: 1
    steps: 300
    batch_size: 12
    changes: {warmup: 30}
    seeds: 3
    figures: false
extraction-birds: {notebook: extraction, paper: {dataset: birds}}
extraction-dogs: {notebook: extraction, paper: {dataset: dogs}}
extraction-cars: {notebook: extraction, paper: {dataset: cars}}
extraction-flowers: {notebook: extraction, paper: {dataset: flowers}}

comparison-scenes:
  notebook: comparison
  book:
    <<: *compared
    dataset: scenes
    train_on: scenes:train
    size: 112
    each: {<<: *each, dinosaur-mlp: {patches: 10, steps: 1200, learning_rate: 0.001}}
comparison-voc:
  notebook: comparison
  book: *compared
  paper: {}
comparison-coco:
  notebook: comparison
  book: {<<: *compared, dataset: coco, methods: paper dinosaur dinosaur-mlp, stages: 1}
  paper: {dataset: coco, train_on: "coco:train"}
comparison-movi-c:
  notebook: comparison
  paper: {dataset: movi-c, train_on: "movi-c:train", protocols: standard}
comparison-movi-e:
  notebook: comparison
  paper: {dataset: movi-e, train_on: "movi-e:train", protocols: standard}
comparison-clevrtex:
  notebook: comparison
  paper: {dataset: clevrtex, train_on: "clevrtex:train", split: test, protocols: standard}

semantic-voc:
  notebook: semantic
  book: *small
  paper: {}
semantic-stuff27:
  notebook: semantic
  book: {<<: *small, dataset: cocostuff27, split: json}
  paper: {dataset: cocostuff27, train_on: "cocostuff27:train"}
semantic-stuff3:
  notebook: semantic
  book: {<<: *small, dataset: cocostuff3, split: json}
  paper: {dataset: cocostuff3, train_on: "cocostuff3:train"}

ablation-voc:
  notebook: ablation
  book: {<<: *scored, backbones: *backbones}
  paper: {}
ablation-coco:
  notebook: ablation
  book: {<<: *scored, dataset: coco, backbones: *backbones}
  paper: {dataset: coco, train_on: "coco:train"}
finetune:
  notebook: finetune
  book: {<<: *scored, steps: 60, batch_size: 4, changes: {warmup: 6}, ema: 0.9, seeds: 1}
  paper: {}
speed:
  notebook: speed
  book: {photos: photos}
  paper: {}

# The gpu scale, most valuable first. `make gpu` gives each run a process, several at a time.
.gpu: &gpu
  backbone: vit_small_patch16_224.dino
  size: 224
  views: 4
  train_on: folder:photos voc:train coco:train
  seeds: 1
.rival: &rival {<<: *gpu, steps: 8000, batch_size: 64, stages: 3, changes: {warmup: 500}, figures: false}
.on-pixels: &on-pixels {size: 64, train_size: 64, channels: 32, learning_rate: 0.001}
.painter: &painter {<<: *rival, each: {slot-attention: *on-pixels, slate: *on-pixels, bo-qsa: *on-pixels}}
.shapes: &shapes {<<: *painter, dataset: scenes, train_on: "scenes:large", protocols: standard}
.voc: &voc {<<: *gpu, steps: 5000, backbones: {}, changes: {size: 320}}
.coco: &coco {<<: *voc, dataset: coco}
.hiding: &hiding {tests: "ecssd:test voc:val", backbone: vit_small_patch16_224.dino, size: 448}

# The authors test on 40 by 40 patches what they train on 28 by 28.
discovery-long:
  notebook: discovery
  gpu: {photos: photos, backbone: vit_small_patch16_224.dino, size: 448, views: 8, steps: 40000, stages: 5, changes: {size: 640}}
comparison-voc-dinosaur: {notebook: comparison, gpu: {<<: *rival, methods: paper dinosaur}}
comparison-voc-mlp: {notebook: comparison, gpu: {<<: *rival, methods: dinosaur-mlp}}
comparison-scenes-slot-attention: {notebook: comparison, gpu: {<<: *shapes, methods: slot-attention}}
comparison-scenes-slate: {notebook: comparison, gpu: {<<: *shapes, methods: slate}}
comparison-scenes-bo-qsa: {notebook: comparison, gpu: {<<: *shapes, methods: bo-qsa}}
comparison-voc-slot-attention: {notebook: comparison, gpu: {<<: *painter, methods: slot-attention}}
comparison-voc-slate: {notebook: comparison, gpu: {<<: *painter, methods: slate}}
comparison-voc-bo-qsa: {notebook: comparison, gpu: {<<: *painter, methods: bo-qsa}}
ablation-voc-full: {notebook: ablation, gpu: {<<: *voc, only: Full}}
ablation-voc-walks: {notebook: ablation, gpu: {<<: *voc, only: only}}
ablation-voc-temperature: {notebook: ablation, gpu: {<<: *voc, only: Temperature}}
ablation-voc-slots: {notebook: ablation, gpu: {<<: *voc, only: slots}}
ablation-voc-threshold: {notebook: ablation, gpu: {<<: *voc, only: Threshold}}
ablation-voc-reconstruction: {notebook: ablation, gpu: {<<: *voc, only: reconstruction}}
ablation-coco-full: {notebook: ablation, gpu: {<<: *coco, only: Full}}
ablation-coco-walks: {notebook: ablation, gpu: {<<: *coco, only: only}}
ablation-coco-temperature: {notebook: ablation, gpu: {<<: *coco, only: Temperature}}
ablation-coco-slots: {notebook: ablation, gpu: {<<: *coco, only: slots}}
ablation-coco-threshold: {notebook: ablation, gpu: {<<: *coco, only: Threshold}}
finetune-voc:
  notebook: finetune
  gpu: {<<: *gpu, steps: 1000, batch_size: 64, changes: {warmup: 100}, ema: 0.99}
peekaboo-fresh: {notebook: peekaboo, gpu: {<<: *hiding, only: "Random start, as released"}}
peekaboo-found: {notebook: peekaboo, gpu: {<<: *hiding, only: "FOUND's start, no hidden branch"}}
