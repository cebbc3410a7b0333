name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  # Each week, against the newest Pi, whose private parts may have changed.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      # The tests fetch jj and their other programs from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: |
          rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt
          rustup default 1.100
      - uses: Swatinem/rust-cache@v2
      - if: github.event_name == 'schedule'
        name: Take the newest Pi
        run: npm install --save-dev --save-exact --package-lock-only @earendil-works/pi-coding-agent@latest
      - run: npm test

  compile:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - name: Install Rust
        run: |
          rustup toolchain install 1.100 --profile minimal
          rustup default 1.100
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --locked
