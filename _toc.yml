format: jb-book
root: book/chapters/index
parts:
  - caption: Understand
    chapters:
      - file: book/chapters/slots
      - file: book/chapters/walks
      - file: book/chapters/training
  - caption: Reproduce
    chapters:
      - file: book/status
      - file: book/chapters/discovery
      - file: book/chapters/comparison
      - file: book/chapters/extraction
      - file: book/chapters/semantic
      - file: book/chapters/ablations
      - file: book/chapters/peekaboo
      - file: book/chapters/differences
  - caption: Go further
    chapters:
      - file: book/chapters/beyond
      - file: book/chapters/foreground
      - file: book/chapters/things
      - file: book/chapters/efficiency
  - caption: Use it
    chapters:
      - file: book/chapters/photos
      - file: book/command
      - file: book/chapters/own
      - file: book/running
        sections:
          - file: book/experiments/discovery
          - file: book/experiments/comparison
          - file: book/experiments/extraction
          - file: book/experiments/semantic
          - file: book/experiments/ablation
          - file: book/experiments/finetune
          - file: book/experiments/peekaboo
          - file: book/experiments/protocol
          - file: book/experiments/default
          - file: book/experiments/ladder
          - file: book/experiments/foreground
          - file: book/experiments/things
          - file: book/experiments/speed
      - file: book/gpu
  - caption: Look it up
    chapters:
      - file: book/recipes
      - file: book/datasets
      - file: book/protocols
      - file: book/model-card
      - file: book/api
        sections:
          - file: book/api/segmenting
          - file: book/api/things
          - file: book/api/salient
          - file: book/api/scoring
          - file: book/api/settings
          - file: book/api/training
          - file: book/api/methods
          - file: book/api/images
          - file: book/api/walks
          - file: book/api/others
      - file: book/development
      - file: book/references
