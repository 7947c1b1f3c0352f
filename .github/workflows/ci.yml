name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: "0"
      CHROMIUM: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # A fixed toolchain tests `rust-version`, and keeps new lints from failing unrelated changes.
      - name: Install the oldest supported Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"

      # The runner has no micromamba, so .ci/run compiles cargo-deny. The cache saves those minutes.
      - uses: actions/cache@v4
        with:
          path: target/cargo-deny
          key: cargo-deny-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('.ci/run') }}

      - run: .ci/run

      # The runner's user lacks CAP_NET_RAW, so .ci/run leaves these tests out.
      - name: Test the packet clock as root
        run: >-
          cargo --config 'target."cfg(unix)".runner = "sudo"'
          test --locked --lib --test it -- --ignored with_packets
