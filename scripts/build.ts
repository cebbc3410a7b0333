/** Builds the addon and the `ypi` program, and puts both in native/. `--debug` builds faster and runs slower. */

import { copyFileSync, mkdirSync, renameSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { root, run } from "./shell.ts";

const debug = process.argv.includes("--debug");
run("cargo", ["build", "--locked", ...(debug ? [] : ["--release"])]);

const built = resolve(root, process.env.CARGO_TARGET_DIR ?? "target", debug ? "debug" : "release");
const libraries: Record<string, string> = { darwin: "libpi_recursive.dylib", win32: "pi_recursive.dll" };
const program = process.platform === "win32" ? "ypi.exe" : "ypi";
mkdirSync(join(root, "native"), { recursive: true });
for (const [from, to] of [
  [join(built, libraries[process.platform] ?? "libpi_recursive.so"), join(root, "native", "recursive.node")],
  [join(built, program), join(root, "native", program)],
]) {
  const [source, copy] = [statSync(from), statSync(to, { throwIfNoEntry: false })];
  if (copy && copy.size === source.size && copy.mtimeMs >= source.mtimeMs) continue;
  // Writing over a library would crash a Pi that has it loaded.
  copyFileSync(from, `${to}.new`);
  renameSync(`${to}.new`, to);
}
