name: ci

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # Some of the lab's servers come from Debian, and its kubelet needs root and namespaces.
    container: { image: "rust:1.95-bookworm", options: --privileged }
    steps:
      - run: apt-get update -qq && apt-get install -y -qq python3-venv bzip2 && rustup component add clippy rustfmt
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - run: .ci/run
