name: publish

# Off until the repository's variable PUBLISH_TO_PYPI is "true"; docs/development.md has the steps.
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    if: vars.PUBLISH_TO_PYPI == 'true'
    uses: ./.github/workflows/test.yml

  publish:
    needs: test
    strategy:
      max-parallel: 1 # lidar-models comes last, once the names that it needs are ours
      matrix:
        package: [linkconv, serialize-pc, rangeview, lasermix, mmae3d, lidar-models]
    runs-on: ubuntu-latest
    environment: pypi-${{ matrix.package }}
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the package's version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" packages/${{ matrix.package }}/pyproject.toml
      - run: pip install build && python -m build --outdir dist packages/${{ matrix.package }}
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true
