name: newest

# The kernels use internals of torch and Numba, so a release of either can break them with no change here.
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      - run: pip install hatch
      # The upgrade gets past any upper bound of the other libraries.
      - run: hatch run newest:pip install --upgrade torch numba
      - run: hatch run newest:pip show torch numba numpy
      - run: hatch run newest:test-cpu
