# conda env create -f environment.yml && conda activate pvlib-sam3
name: pvlib-sam3
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .[dev]  # the dependencies are listed once, in pyproject.toml
