#!/bin/sh
# Builds native/ for a release, on a machine or in a container of the platform "$1".
set -eu

case $1 in
  *-gnu)
    dnf install -y gcc
    PATH="/opt/glibc-node:$PATH"
    ;;
  *-musl)
    apk add --no-cache build-base curl
    # Rust links musl statically by default, and then cannot make a shared library.
    export RUSTFLAGS="-C target-feature=-crt-static"
    ;;
  *-msvc)
    # Users then need no Visual C++ runtime.
    export RUSTFLAGS="-C target-feature=+crt-static"
    ;;
esac

if ! command -v rustup >/dev/null; then
  curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --default-toolchain none
  PATH="$HOME/.cargo/bin:$PATH"
fi
RUSTUP_TOOLCHAIN=$(node -p 'fs.readFileSync("Cargo.toml", "utf8").match(/rust-version = "(.*)"/)[1]')
export RUSTUP_TOOLCHAIN
rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
node scripts/build.ts

test "$(node -p 'require("./npm/prebuilt.cjs").platform()')" = "$1"
node -e 'JSON.parse(require("./native/recursive.node").tools())'
native/ypi --version
