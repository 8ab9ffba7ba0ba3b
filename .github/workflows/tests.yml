name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run needs root on Debian, and starts a Docker engine of its own, whose folder cannot be on an overlay.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
      volumes: [/tmp]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: bash .ci/run
