/** Runs clippy for macOS on arm64 and Windows on x64, from Linux. Nothing is linked, and nothing is run. */

import { mkdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { condaEnvironment } from "./programs.ts";
import { root, run } from "./shell.ts";

/** Rust's name for each platform, and Zig's. Zig has Windows' headers only in MinGW's form, which serves for a check. */
const TARGETS = { "aarch64-apple-darwin": "aarch64-macos", "x86_64-pc-windows-msvc": "x86_64-windows-gnu" };

const bin = condaEnvironment("cross", ["rust", "zig", ...Object.keys(TARGETS).map((target) => `rust-std-${target}`)]);
const dir = join(root, "target", "cross");
mkdirSync(dir, { recursive: true });

function script(name: string, body: string): string {
  writeFileSync(join(dir, name), `#!/usr/bin/env bash\n${body}\n`, { mode: 0o755 });
  return join(dir, name);
}

for (const [target, forZig] of Object.entries(TARGETS)) {
  // The crates' C is compiled as for Clang or cl, so only the options that Zig shares with those are passed on.
  const compile = `for word; do case $word in -I) ;; -[IDEcov]*|-std=*|--version|[!-]*) words+=("$word");; -Fo*) words+=(-o "\${word#-Fo}");; esac
[[ $word = -I ]] && words+=(-I); done
exec zig cc -target ${forZig} -w -g0 -fno-sanitize=undefined "\${words[@]}"`;
  const archive = `case $1$2 in *-out:*) exec zig lib "$@";; *) exec zig ar "$@";; esac`;
  const env = {
    PATH: [bin, process.env.PATH].join(delimiter),
    CARGO_TARGET_DIR: dir,
    TARGET_CC: script(`cc-${target}`, compile),
    TARGET_AR: script("ar", archive),
    SDKROOT: dir,
  };
  console.log(`\n$ cargo clippy --target ${target}`);
  // conda-forge's Rust, which has other platforms' libraries, lags behind the version that the project asks for.
  const options = ["--locked", "--ignore-rust-version", "--features=blake3/pure", `--target=${target}`];
  run("cargo", ["clippy", ...options, "--", "-D", "warnings"], { env });
}
