/**
 * Lays out the npm packages in dist/, and prints their directories in the order to publish them.
 *
 * By default the one prebuilt package is this machine's, from native/. `--prebuilt DIR` takes one from
 * each subdirectory of DIR, named as in PLATFORMS. The manifests name only what was staged with them,
 * so an install never asks a registry for a package that the release did not put there.
 */

import { chmodSync, cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import prebuilt from "../npm/prebuilt.cjs";
import { root } from "./shell.ts";

const PLATFORMS = ["linux-%-gnu", "linux-%-musl", "darwin-%", "win32-%-msvc"].flatMap((system) =>
  ["x64", "arm64"].map((cpu) => system.replace("%", cpu)),
);
const PI = "@earendil-works/pi-coding-agent";
/** Pi supplies these to extensions, and asks that they be peers of any version. */
const PEERS = [PI, "@earendil-works/pi-ai", "@earendil-works/pi-tui"];
const COMMANDS = ["query", "map", "cost", "sessions", "cleanup"];

const { values: flags } = parseArgs({ options: { prebuilt: { type: "string" }, out: { type: "string" } } });
const source = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const { version, license, repository, description, keywords } = source;
const engines = { node: ">=26.0.0" };

function stop(message: string): never {
  console.error(message);
  process.exit(1);
}

/** Makes one package's directory, with copies of these paths of the checkout. */
function stage(name: string, manifest: object, paths: string[] = []): string {
  const dir = resolve(flags.out ?? join(root, "dist"), name);
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  for (const path of ["LICENSE", ...paths]) cpSync(join(root, path), join(dir, path), { recursive: true });
  const whole = { name, version, license, repository, ...manifest };
  writeFileSync(join(dir, "package.json"), `${JSON.stringify(whole, null, 2)}\n`);
  return dir;
}

function stagePrebuilt(platform: string, from: string): string {
  if (!PLATFORMS.includes(platform)) stop(`"${platform}" is not one of ${PLATFORMS.join(", ")}.`);
  const [os, cpu, abi] = platform.split("-");
  const files = ["recursive.node", os === "win32" ? "ypi.exe" : "ypi"];
  const absent = files.find((file) => !existsSync(join(from, file)));
  if (absent) stop(`${join(from, absent)} is missing. \`npm run build\` makes it on ${platform}.`);
  const dir = stage(`pi-recursive-${platform}`, {
    description: `The addon and the ypi program of pi-recursive for ${platform}`,
    main: files[0],
    os: [os],
    cpu: [cpu],
    libc: os === "linux" ? [abi === "gnu" ? "glibc" : abi] : undefined,
    preferUnplugged: true,
  });
  for (const file of files) {
    cpSync(join(from, file), join(dir, file));
    // Build artifacts lose their modes on the way here.
    chmodSync(join(dir, file), 0o755);
  }
  return dir;
}

function stageExtension(platforms: string[], manual: string[]): string {
  const manifest = {
    description,
    keywords,
    type: source.type,
    types: source.types,
    engines,
    pi: source.pi,
    peerDependencies: Object.fromEntries(PEERS.map((name) => [name, "*"])),
    peerDependenciesMeta: Object.fromEntries(PEERS.map((name) => [name, { optional: true }])),
    optionalDependencies: Object.fromEntries(platforms.map((platform) => [`pi-recursive-${platform}`, version])),
  };
  return stage(source.name, manifest, ["extensions", "npm/prebuilt.cjs", "SYSTEM_PROMPT.md", source.types, ...manual]);
}

function stageCommands(manual: string[]): string {
  const commands = [["ypi", ""], ...COMMANDS.map((command) => [`rlm_${command}`, `"${command}"`])];
  const manifest = {
    description: "The Pi coding agent with pi-recursive, and recursion as shell commands",
    keywords: keywords.filter((word: string) => word !== "pi-package"),
    engines,
    bin: Object.fromEntries(commands.map(([name]) => [name, `bin/${name}.cjs`])),
    dependencies: { [PI]: source.devDependencies[PI], [source.name]: version },
  };
  const dir = stage("ypi", manifest, ["npm/launch.cjs", ...manual]);
  for (const [name, subcommand] of commands) {
    const file = join(dir, manifest.bin[name]);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `#!/usr/bin/env node\nrequire("../npm/launch.cjs")(${subcommand});\n`, { mode: 0o755 });
  }
  return dir;
}

const crate = readFileSync(join(root, "Cargo.toml"), "utf8").match(/^version = "(.*)"/m)?.[1];
if (crate !== version) stop(`Cargo.toml has version ${crate} and package.json has ${version}. Make them equal.`);

const { prebuilt: given } = flags;
const platforms = given ? readdirSync(given) : [prebuilt.platform()];
if (platforms.length === 0) stop(`${given} is empty.`);
const manual = ["README.md", "CHANGELOG.md", "docs"].filter((path) => existsSync(join(root, path)));
const staged = [
  ...platforms.map((platform) => stagePrebuilt(platform, given ? join(given, platform) : join(root, "native"))),
  stageExtension(platforms, manual),
  stageCommands(manual),
];
console.log(staged.join("\n"));
