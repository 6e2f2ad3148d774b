# conda env create -f environment.yml && conda activate cwlib && make book VENV=$CONDA_PREFIX
name: cwlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch>=2.11
  - torchvision
  - timm>=1.0.20
  - safetensors
  - contourpy>=1.2
  - filelock>=3.12
  - numpy>=2
  - scipy
  - pillow>=11
  - pycocotools
  - platformdirs
  - tqdm
  - jupyter-book>=1.0,<2
  - jupytext
  - papermill
  - ipykernel
  - nbval
  - pytest
  - matplotlib-base
  - seaborn
  - pandas
  - scikit-learn
  - scikit-image
  - pooch
  - make
  - pip
  - pip:
      - --editable .[test]
