// Runs one of the project's TypeScript scripts on a fresh checkout, once it has installed the dependencies.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const modules = join(root, "node_modules");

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
  writeFileSync(installed, lock);
}

const PATH = [join(modules, ".bin"), join(root, ".tools", "bin"), process.env.PATH].join(delimiter);
run(process.execPath, process.argv.slice(2), { stdio: "inherit", env: { ...process.env, PATH } });
