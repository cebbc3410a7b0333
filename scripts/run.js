// Runs one of the project's TypeScript scripts on a fresh checkout. It installs the dependencies,
// among them a Node that is new enough for Pi, so this file alone has to run on any Node.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const modules = join(root, "node_modules");
const node = join(modules, "node", "bin", process.platform === "win32" ? "node.exe" : "node");

/** @type {(command: string, args: string[], options: import("node:child_process").SpawnSyncOptions) => void} */
const run = (command, args, options) => {
  const { status, error } = spawnSync(command, args, options);
  if (error) console.error(`Cannot run ${command}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
};

const lock = readFileSync(join(root, "package-lock.json"), "utf8");
const installed = join(modules, ".installed-lock.json");
if (!existsSync(installed) || readFileSync(installed, "utf8") !== lock) {
  const shell = process.platform === "win32";
  run("npm", ["ci", "--include=dev", "--loglevel=error"], { cwd: root, stdio: ["ignore", 2, 2], shell });
  if (!existsSync(node)) {
    // Install scripts are turned off, and the package `node` gets its program with one.
    run("npm", ["rebuild", "node", "--ignore-scripts=false"], { cwd: root, stdio: ["ignore", 2, 2], shell });
  }
  writeFileSync(installed, lock);
}

const PATH = [join(modules, ".bin"), join(root, ".tools", "bin"), process.env.PATH].join(delimiter);
run(node, process.argv.slice(2), { stdio: "inherit", env: { ...process.env, PATH } });
