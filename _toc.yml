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
      - file: book/chapters/discovery
  - caption: Go further
    chapters:
      - file: book/chapters/beyond
  - caption: Use it
    chapters:
      - file: book/chapters/photos
      - file: book/command
      - file: book/running
        sections:
          - file: book/experiments/discovery
          - file: book/experiments/default
          - file: book/experiments/ladder
          - file: book/experiments/speed
  - caption: Look it up
    chapters:
      - file: book/recipes
      - file: book/protocols
      - file: book/model-card
      - file: book/api
      - file: book/development
      - file: book/references
