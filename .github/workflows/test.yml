name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch's CPU build is a tenth of the size

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, command: test }
          - { os: ubuntu-latest, command: "oldest:test" }
          # The emulated CUDA tests are run on x86-64 Linux alone.
          - { os: ubuntu-24.04-arm, command: test-cpu }
          - { os: macos-latest, command: test-cpu }
          - { os: windows-latest, command: test-cpu }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
      - run: pip install hatch
      - run: hatch run ${{ matrix.command }}

  docs:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install hatch
      - run: hatch run docs
      - uses: actions/upload-artifact@v4
        with:
          name: api-reference
          path: docs/reference
