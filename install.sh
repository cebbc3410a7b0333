#!/bin/sh
# Builds this checkout and links its commands into a directory. It installs no published copy of
# this project.
set -eu

usage="Usage: ./install.sh [--no-build] [--uninstall] [DIRECTORY]    (default: ~/.local/bin)"
commands="ypi rlm_query rlm_map rlm_cost rlm_sessions rlm_cleanup"

stop() {
  printf '%s\n' "$@" >&2
  exit 1
}

bin="$HOME/.local/bin"
build=yes
uninstall=
for argument; do
  case $argument in
    --no-build) build= ;;
    --uninstall) uninstall=yes ;;
    -h | --help) echo "$usage" && exit ;;
    -* | "") stop "Unknown argument \"$argument\"." "$usage" ;;
    *) bin=$argument ;;
  esac
done

root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
program="$root/native/ypi"
[ -f "$root/extensions/recursive.ts" ] || stop "install.sh works only in a checkout. Clone the repository, and run it there."

ours() {
  [ "$(readlink "$bin/$1")" = "$program" ]
}

if [ "$uninstall" ]; then
  for name in $commands; do
    if ours "$name"; then rm "$bin/$name" && printf 'Removed %s\n' "$bin/$name"; fi
  done
  exit
fi

for name in $commands; do
  if { [ -e "$bin/$name" ] || [ -L "$bin/$name" ]; } && ! ours "$name"; then
    stop "$bin/$name exists and is not from this checkout. Remove it, or name another directory."
  fi
done

if [ "$build" ]; then
  command -v cargo >/dev/null || stop "The build needs Rust, and cargo is not on PATH. Install it from https://rustup.rs."
  command -v npm >/dev/null || stop "The build needs Node and npm, and npm is not on PATH. Install it from https://nodejs.org."
  (cd "$root" && npm run -s build)
fi
[ -x "$program" ] || stop "$program is missing. Run this again without --no-build."

mkdir -p "$bin"
for name in $commands; do ln -sf "$program" "$bin/$name"; done
printf '%s\n' "Linked $commands into $bin." "They run from $root, so keep it there."

found=$(command -v ypi || true)
if [ -z "$found" ]; then
  printf 'Add %s to your PATH.\n' "$bin"
elif [ "$(readlink "$found")" != "$program" ]; then
  printf 'Another ypi comes first on your PATH: %s. Remove it, or put %s before it.\n' "$found" "$bin"
fi
