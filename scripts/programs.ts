/** Installs the programs that tests need and the machine lacks into .tools/, from conda-forge or crates.io. */

import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { root, run } from "./shell.ts";

interface Program {
  name: string;
  conda: string;
  crate?: string;
}

const tools = join(root, ".tools");

export const TEST_PROGRAMS: Program[] = [
  { name: "jj", conda: "jujutsu", crate: "jj-cli@0.40.0" },
  { name: "rg", conda: "ripgrep", crate: "ripgrep" },
  { name: "fd", conda: "fd-find", crate: "fd-find" },
  { name: "tmux", conda: "tmux" },
];

function has(name: string): boolean {
  return !spawnSync(name, ["--version"], { stdio: "ignore" }).error;
}

/** scripts/run.js has put .tools/bin on PATH. */
export function provide(programs: Program[]): void {
  const conda = ["micromamba", "mamba", "conda"].find(has);
  mkdirSync(join(tools, "bin"), { recursive: true });
  for (const { name, conda: pkg, crate } of programs.filter(({ name }) => !has(name))) {
    const prefix = join(tools, pkg);
    if (conda) {
      if (!existsSync(join(prefix, "bin", name)))
        run(conda, ["create", "-y", "-q", "-p", prefix, "-c", "conda-forge", pkg]);
      symlinkSync(join(prefix, "bin", name), join(tools, "bin", name));
    } else if (crate) {
      run("cargo", ["install", "--locked", "--root", tools, "--bin", name, crate]);
    } else {
      console.error(`The tests need ${name}. Install it, or micromamba, which can fetch it.`);
      process.exit(1);
    }
  }
}
