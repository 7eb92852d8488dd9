name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CKPTCHECK_WERROR: "ON"

jobs:
  check:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        script: [test, lint]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/ckptcheck/tidy
          key: ${{ matrix.script }}-${{ github.sha }}
          restore-keys: ${{ matrix.script }}-
      - run: ci/${{ matrix.script }}

  merge-request:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/ckptcheck/coverage
          key: merge-request-${{ github.sha }}
          restore-keys: merge-request-
      - run: ci/merge-request "$BASE"
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - if: ${{ !cancelled() }}
        run: ci/comment build-merge-request/comment.md
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: merge-request
          path: |
            build-merge-request
            build-coverage/html

  # It runs only if the repository variable GPU_RUNNER names a runner's label, and never for a pull request.
  gpu:
    if: vars.GPU_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.GPU_RUNNER }}
    steps:
      - uses: actions/checkout@v4
      - run: ci/gpu
