/** Installs the programs that tests need and the machine lacks into .tools/, from conda-forge, crates.io or PyPI. */

import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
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
  { name: "make", conda: "make" },
  { name: "git-lfs", conda: "git-lfs" },
  { name: "uv", conda: "uv" },
];

/** What the tests' Python projects install. They use no index, so that they need no network. */
const WHEELS = ["colorama==0.4.6", "pip==25.2", "pytest==8.4.2", "setuptools==80.9.0"];
export const WHEELHOUSE = join(tools, "wheels");

function has(name: string): boolean {
  return !spawnSync(name, ["--version"], { stdio: "ignore" }).error;
}

function conda(): string | undefined {
  return ["micromamba", "mamba", "conda"].find(has);
}

/** The `bin` of an environment that holds these packages of conda-forge. */
export function condaEnvironment(name: string, packages: string[]): string {
  const prefix = join(tools, name);
  if (!existsSync(join(prefix, "bin")))
    run(conda() ?? "micromamba", ["create", "-y", "-q", "-p", prefix, "-c", "conda-forge", ...packages]);
  return join(prefix, "bin");
}

/** The path of the program `name` of `pkg`. */
function fromConda(pkg: string, name: string): string {
  return join(condaEnvironment(pkg, [pkg]), name);
}

/**
 * A Python that has `venv` and pip, with WHEELHOUSE filled. That of conda-forge is preferred: a system's often lacks
 * those modules, and a version manager's does not run from a copy, which tests make for an ordinary user.
 */
export function providePython(): string {
  const python = conda() ? fromConda("python", "python3") : "python3";
  const filled = join(WHEELHOUSE, `${WHEELS.join(" ")}.txt`);
  if (!existsSync(filled)) {
    const venv = mkdtempSync(join(tmpdir(), "wheels-"));
    run(python, ["-m", "venv", venv]);
    run(join(venv, "bin", "pip"), ["download", "-q", "--only-binary=:all:", "-d", WHEELHOUSE, ...WHEELS]);
    rmSync(venv, { recursive: true });
    writeFileSync(filled, "");
  }
  return python;
}

/** scripts/run.js has put .tools/bin on PATH. */
export function provide(programs: Program[]): void {
  const installer = conda();
  mkdirSync(join(tools, "bin"), { recursive: true });
  for (const { name, conda: pkg, crate } of programs.filter(({ name }) => !has(name))) {
    if (installer) {
      symlinkSync(fromConda(pkg, name), join(tools, "bin", name));
    } else if (crate) {
      run("cargo", ["install", "--locked", "--root", tools, "--bin", name, crate]);
    } else {
      console.error(`The tests need ${name}. Install it, or micromamba, which can fetch it.`);
      process.exit(1);
    }
  }
}
