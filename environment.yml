# conda env create -f environment.yml && conda activate cwlib && make book VENV=$CONDA_PREFIX
name: cwlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  # conda-forge's PyTorch does not install on this Python.
  - pip:
      - --editable .[test]
