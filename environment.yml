# conda env create -f environment.yml. pyproject.toml lists the dependencies, and lock.txt their versions.
name: basketlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  - pip:
      - --constraint lock.txt
      - --editable .[notebooks,app,cluster,test]
