/**
 * An npm registry on loopback that holds this checkout's packages, and machines that install from it.
 * Other packages come through the registry that npm is configured with; our own names never do.
 */

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { until } from "./process.ts";
import { PI, ROOT, type World } from "./world.ts";

const TOOLS = join(ROOT, "tests", "packages");
export const BUN = join(TOOLS, "node_modules", ".bin", "bun");

/** Installs verdaccio and Bun, unless they are there. */
function provideTools(): void {
  const lock = readFileSync(join(TOOLS, "package-lock.json"), "utf8");
  const installed = join(TOOLS, "node_modules", ".installed-lock.json");
  if (existsSync(installed) && readFileSync(installed, "utf8") === lock) return;
  execFileSync("npm", ["ci", "--ignore-scripts=false", "--include=optional"], { cwd: TOOLS, stdio: "pipe" });
  writeFileSync(installed, lock);
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

export function which(program: string): string {
  return execFileSync("sh", ["-c", 'command -v "$0"', program], { encoding: "utf8" }).trim();
}

/**
 * Leaves on the world's PATH only a shell, git and these programs, so there is no Rust unless it is asked
 * for. Pi may then install packages, and npm runs no install script.
 */
export function equip(w: World, programs: Record<string, string>): void {
  const bin = join(w.dir, "bin");
  rmSync(bin, { recursive: true, force: true });
  mkdirSync(bin);
  const basics = Object.fromEntries(["sh", "bash", "cat", "git"].map((name) => [name, which(name)]));
  for (const [name, path] of Object.entries({ ...basics, ...programs })) symlinkSync(path, join(bin, name));
  Object.assign(w.env, {
    PATH: bin,
    // With any value Pi leaves its model catalogue alone, and with this one it still installs packages.
    PI_OFFLINE: "0",
    PI_SKIP_VERSION_CHECK: "1",
    DO_NOT_TRACK: "1",
    ...{ npm_config_ignore_scripts: "true", npm_config_audit: "false", npm_config_update_notifier: "false" },
  });
}

export const NODE_AND_NPM = { node: process.execPath, npm: which("npm"), npx: which("npx") };
export const WITH_PI = { ...NODE_AND_NPM, pi: PI };

export interface Registry {
  /** What points npm and Bun at it. */
  env: Record<string, string>;
  /** The staged packages' directories. */
  staged: string[];
  close(): Promise<void>;
}

/** Starts the registry, and stages and publishes the packages. */
export async function openRegistry(): Promise<Registry> {
  provideTools();
  const dir = mkdtempSync(join(tmpdir(), "rlm-registry-"));
  const host = `127.0.0.1:${await freePort()}`;
  const url = `http://${host}/`;
  const ours = { access: "$all", publish: "$all", storage: join(dir, "ours") };
  const config = {
    storage: join(ROOT, ".tools", "registry"),
    listen: host,
    max_body_size: "500mb",
    web: { enable: false },
    auth: { htpasswd: { file: join(dir, "htpasswd") } },
    uplinks: {
      upstream: { url: execFileSync("npm", ["config", "get", "registry"], { encoding: "utf8" }).trim(), maxage: "1d" },
    },
    packages: { ypi: ours, "pi-recursive*": ours, "**": { access: "$all", proxy: "upstream" } },
    log: { type: "stdout", level: "fatal" },
  };
  writeFileSync(join(dir, "config.yaml"), JSON.stringify(config));
  const verdaccio = join(TOOLS, "node_modules", ".bin", "verdaccio");
  const server = spawn(process.execPath, ["--no-warnings", verdaccio, "-c", join(dir, "config.yaml")], {
    stdio: ["ignore", 2, 2],
  });
  const ended = once(server, "exit");
  const close = async (): Promise<void> => {
    server.kill("SIGKILL");
    await ended;
    rmSync(dir, { recursive: true, force: true });
  };

  try {
    const run = promisify(execFile);
    const stage = await run(process.execPath, [join(ROOT, "scripts", "stage.ts"), "--out", join(dir, "staged")]);
    const staged = stage.stdout.trim().split("\n");
    await until(() => fetch(`${url}-/ping`).catch(() => false), "the registry");
    const env = { npm_config_registry: url, npm_config_cache: join(dir, "cache"), BUN_CONFIG_REGISTRY: url };
    const flags = [`--registry=${url}`, `--//${host}/:_authToken=none`];
    const publishing = { env: { HOME: dir, PATH: `${dirname(process.execPath)}:${process.env.PATH}`, ...env } };
    for (const one of staged) await run("npm", ["publish", one, "--no-update-notifier", ...flags], publishing);
    return { env: { ...env, BUN_INSTALL_CACHE_DIR: join(dir, "bun-cache") }, staged, close };
  } catch (error) {
    await close();
    throw error;
  }
}
