// What each command of the `ypi` package does: it tells the Rust program where npm put the extension
// and Pi, and then becomes that program.

const { accessSync, constants, existsSync } = require("node:fs");
const { dirname, join } = require("node:path");

/** Pi exports no manifest, so `require.resolve` cannot find its program. */
function bundledPi() {
  const name = "@earendil-works/pi-coding-agent";
  const manifests = (require.resolve.paths(name) ?? []).map((dir) => join(dir, name, "package.json"));
  const manifest = manifests.find(existsSync);
  return manifest && join(dirname(manifest), require(manifest).bin.pi);
}

/**
 * npm only warns about `engines`, and on an old Node Pi ends in a syntax error.
 * @type {(range: string) => void}
 */
function requireNode(range) {
  const least = range.replace(">=", "");
  const [have, need] = [process.versions.node, least].map((version) => {
    const [major, minor] = version.split(".").map(Number);
    return major * 1000 + minor;
  });
  if (have < need)
    throw new Error(`It needs Node ${least} or later, and ${process.execPath} is ${process.versions.node}.`);
}

/** @type {(error: unknown) => never} */
function fail(error) {
  console.error(`ypi cannot start. ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}

/**
 * Where a process cannot be replaced, this one waits, passes signals on and ends as the program does.
 * @type {(program: string, args: string[]) => void}
 */
function standIn(program, args) {
  const child = require("node:child_process").spawn(program, args, { stdio: "inherit", env: process.env });
  /** @type {NodeJS.Signals[]} */
  const signals = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"];
  // On Windows the console tells the program itself, and `kill` would end it with no time to clean up.
  for (const signal of signals) process.on(signal, () => process.platform === "win32" || child.kill(signal));
  child.on("error", fail).on("exit", (code, signal) => {
    if (!signal) process.exit(code);
    process.exitCode = 128 + require("node:os").constants.signals[signal];
    process.removeAllListeners(signal).kill(process.pid, signal);
  });
}

/** @type {(...subcommand: string[]) => void} */
module.exports = (...subcommand) => {
  try {
    const manifest = require.resolve("pi-recursive/package.json");
    const extension = dirname(manifest);
    const windows = process.platform === "win32";
    const program = join(require(join(extension, "npm", "prebuilt.cjs")).directory(), windows ? "ypi.exe" : "ypi");
    const args = [...subcommand, ...process.argv.slice(2)];
    if (!process.env.YPI_PI_BIN && args[0] !== "doctor") requireNode(require(manifest).engines.node);
    Object.assign(process.env, {
      YPI_PACKAGE_DIR: extension,
      YPI_BUNDLED_PI: bundledPi() ?? "",
      YPI_NODE: process.execPath,
    });
    // A failed `execve` aborts the process instead of throwing.
    accessSync(program, constants.X_OK);
    if (process.execve && !windows) process.execve(program, [program, ...args], process.env);
    else standIn(program, args);
  } catch (error) {
    fail(error);
  }
};
