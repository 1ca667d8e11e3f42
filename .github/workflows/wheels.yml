name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .github/workflows/wheels.yml
      - MANIFEST.in
      - pyproject.toml
      - setup.py
      - src/gaussx/*.pyx
      - src/gaussx/_kernel_parts/**
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag matches gaussx.__version__
        if: github.ref_type == 'tag'
        run: python3 tools/check_release_tag.py "$GITHUB_REF_NAME"
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: release-sdist
          path: dist/*.tar.gz

  # Built from the sdist and not from the checkout, which checks that the sdist is complete.
  wheels:
    needs: sdist
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: release-sdist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel~=4.4"
      - run: python -m cibuildwheel --output-dir wheelhouse gaussx-*.tar.gz
        shell: bash
      - uses: actions/upload-artifact@v6
        with:
          name: release-${{ matrix.runner }}
          path: wheelhouse/*.whl

  audit:
    needs: wheels
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: release-*
          merge-multiple: true
          path: dist
      - run: python3 tools/audit_wheels.py dist/*.whl

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: audit
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: release-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
