# From the repository's root: conda env create -f envs/environment.yaml
name: slidebag
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint pins.txt
      - --editable ..
