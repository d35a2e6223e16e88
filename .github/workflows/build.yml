name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test-linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  test-windows:
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: "3.12"
          activate-environment: true
      - run: uv pip install --constraints constraints.txt --editable . --group dev
        env:
          CMAKE_ARGS: -DLLAVA_BUILD=OFF
      # The virtual PC needs Linux. Without CI set, its tests are skipped.
      - run: env -u CI python -m pytest

  installer-linux:
    if: github.ref_type == 'tag'
    needs: test-linux
    env:
      SYSTEM: linux
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: &debian
      image: debian:12
      options: --privileged # the check of the .deb mounts a Debian root
    steps: &build-installer
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: The tag names this version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: packaging/build-"$SYSTEM"
      - run: packaging/check "$SYSTEM"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.SYSTEM }}
          path: dist/gguf-tuner*
          if-no-files-found: error

  installer-windows:
    if: github.ref_type == 'tag'
    needs: [test-linux, test-windows]
    env:
      SYSTEM: windows
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container: *debian
    steps: *build-installer

  release:
    needs: [installer-linux, installer-windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum gguf-tuner* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes gguf-tuner* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
