/** What the tests share that work in installed and built projects, with real toolchains. */

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  chmodSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  rmSync,
  symlinkSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, dirname, join } from "node:path";
import { after } from "node:test";
import { providePython, WHEELHOUSE } from "../../scripts/programs.ts";
import { type Call, call, PI, ROOT, type World, world, YPI } from "../kit/index.ts";

export interface Setting {
  repo: "git" | "jj" | "colocated";
  /** Without it, `RLM_CONFINE=0` is set. */
  confined: boolean;
  /** If the tests run as root, everything in the world runs as the user nobody. */
  ordinary?: boolean;
}

export function named({ repo, confined, ordinary }: Setting): string {
  return [repo, confined ? "confined" : "RLM_CONFINE=0", ...(ordinary ? ["ordinary user"] : [])].join(", ");
}

const NOBODY = 65_534;
const AS_NOBODY = [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups"];
const output = (command: string, ...args: string[]) => execFileSync(command, args, { encoding: "utf8" }).trim();

const copies = new Map<string, string>();
after(() => {
  for (const [dir, copy] of copies) if (copy !== dir) rmSync(dirname(copy), { recursive: true, force: true });
});

/** `dir`, or if the user nobody cannot enter it, a copy of these entries of it. Files are hard links where possible. */
function reachable(dir: string, entries = readdirSync(dir)): string {
  if (!copies.has(dir)) {
    copies.set(dir, dir);
    if (spawnSync("setpriv", [...AS_NOBODY, "test", "-x", dir]).status !== 0) {
      const copy = join(mkdtempSync(join(tmpdir(), "rlm-programs-")), basename(dir));
      chmodSync(dirname(copy), 0o755);
      mkdirSync(copy);
      copies.set(dir, copy);
      const sources = entries.map((entry) => join(dir, entry));
      if (spawnSync("cp", ["-al", ...sources, copy]).status !== 0) output("cp", "-af", ...sources, copy);
    }
  }
  return copies.get(dir);
}

const prefixes = {
  python: output(providePython(), "-c", "import os, sys; print(os.path.realpath(sys.base_prefix))"),
  rust: realpathSync(output("rustc", "--print", "sysroot")),
};
const PRODUCT = readdirSync(ROOT).filter(
  (name) => !["target", "tests", "bench"].includes(name) && !name.startsWith("."),
);

/** Links to the programs that projects need, past any version manager, since a world has a home of its own. */
function linkPrograms(w: World, reach: typeof reachable): string {
  const bin = join(w.dir, "bin");
  mkdirSync(bin);
  const link = (name: string, file: string) => symlinkSync(file, join(bin, name));
  const found = (name: string) => realpathSync(w.sh(`command -v ${name}`).trim());
  link("python3", join(reach(prefixes.python), "bin", "python3"));
  for (const name of ["cargo", "rustc", "rustdoc"]) link(name, join(reach(prefixes.rust, ["bin", "lib"]), "bin", name));
  for (const name of ["node", "jj", "uv", "make", "rg"]) {
    const file = found(name);
    const beside = readdirSync(dirname(dirname(file))).filter((entry) =>
      ["lib", basename(dirname(file))].includes(entry),
    );
    link(name, join(reach(dirname(dirname(file)), beside), basename(dirname(file)), basename(file)));
  }
  link("npm", join(reach(dirname(dirname(found("npm")))), "bin", "npm-cli.js"));
  return bin;
}

/**
 * A world with Python, Rust and Node, whose installers need no network. `files` are given the project's path, and
 * become its first commit after `prepare` has run.
 */
export async function project(t, setting: Setting, files: (root: string) => Record<string, string>, prepare = "true") {
  const w = await world(t, () => "No script");
  const drops = setting.ordinary && process.getuid() === 0;
  const reach = drops ? reachable : (dir: string) => dir;
  const moved = (path: string) => path.replace(ROOT, () => reach(ROOT, PRODUCT));
  const wheels = reach(WHEELHOUSE);
  Object.assign(w.env, {
    PATH: [linkPrograms(w, reach), moved(dirname(PI)), "/usr/local/bin", "/usr/bin", "/bin"].join(delimiter),
    ...{ PIP_NO_INDEX: "1", PIP_FIND_LINKS: wheels, PIP_DISABLE_PIP_VERSION_CHECK: "1" },
    ...{ npm_config_offline: "true", npm_config_audit: "false", npm_config_update_notifier: "false" },
    RLM_CONFINE: setting.confined ? undefined : "0",
  });
  if (!drops) w.env.PATH += delimiter + process.env.PATH;
  w.write({ "../.config/uv/uv.toml": `no-index = true\nfind-links = ["${wheels}"]\n`, ...files(w.project) });
  if (drops) {
    const start = w.start.bind(w);
    w.start = (command, args, ...rest) => start("setpriv", [...AS_NOBODY, ...[command, ...args].map(moved)], ...rest);
    w.sh = (line) =>
      execFileSync("setpriv", [...AS_NOBODY, "bash", "-c", line], {
        cwd: w.project,
        env: w.env,
        encoding: "utf8",
        stdio: "pipe",
      });
    output("chown", "-Rh", `${NOBODY}:${NOBODY}`, w.dir);
  }
  if (setting.ordinary) assert.notEqual(w.sh("id -u"), "0\n");
  const commit =
    setting.repo === "git"
      ? "git init -q -b main && git add -A && git commit -qm first"
      : `jj git init --${setting.repo === "jj" ? "no-" : ""}colocate && jj commit -m first && jj bookmark create main -r @-`;
  w.sh(`${prepare} && ${commit}`);
  return w;
}

/** A command for `bash`, or any tool call. */
export type Step = string | Call;

export function answerFor(step: Step) {
  return typeof step === "string" ? call("bash", { command: step }) : call(...step);
}

/**
 * Runs children side by side in one Pi. A stage gives some of them a step each, and begins when the stage before has
 * ended and `between` has run. Gives the tools' results in the same shape, and the parent's result for each child.
 */
export async function children(w: World, stages: Record<string, Step>[], between = (_stage: number) => {}) {
  const names = [...new Set(stages.flatMap(Object.keys))];
  const said = stages.map((): Record<string, string> => ({}));
  const ended = stages.map(() => Promise.withResolvers<void>());
  w.model.script = async ({ task, turn, results }) => {
    if (task === "Delegate")
      return turn > 0 ? "Done" : { calls: names.map((name): Call => ["rlm_query", { prompt: `You are <${name}>` }]) };
    const name = task.match(/You are <(.*)>/)[1];
    const own = stages.flatMap((stage, index) => (name in stage ? [index] : []));
    if (turn > 0) {
      const last = own[turn - 1];
      said[last][name] = results.join("\n");
      if (Object.keys(stages[last]).every((other) => other in said[last])) {
        between(last);
        ended[last].resolve();
      }
    }
    await ended[(own[turn] ?? stages.length) - 1]?.promise;
    return turn < own.length ? answerFor(stages[own[turn]][name]) : `I was <${name}>`;
  };
  const pi = w.start(PI, [...w.loads, "--mode", "json", "-p", "Delegate"]);
  pi.process.stdin.end();
  // A child that fails would keep its siblings waiting.
  pi.process.stdout.on("data", () => {
    if (pi.results.length > 0) for (const { resolve } of ended) resolve();
  });
  await pi.ended;
  const results = Object.fromEntries(
    names.map((name) => [name, pi.results.find(({ text }) => text.includes(`I was <${name}>`))]),
  );
  assert.ok(Object.values(results).every(Boolean), `${pi.results.map(({ text }) => text).join("\n")}\n${pi.stderr}`);
  return { said, results };
}

/** Runs tasks of one pass each, whose agents take one step, and gives their results by name. */
export async function tasks(w: World, steps: Record<string, Step>, check: string) {
  w.model.script = ({ task, turn, results }) => (turn > 0 ? results.join("\n") : answerFor(steps[task.split("\n")[0]]));
  for (const body of Object.keys(steps)) assert.equal((await w.run(YPI, ["task", "add", body])).code, 0);
  const run = await w.run(YPI, ["task", "run", "-j", "2", "-i", "1", "--json", "--check", check]);
  assert.ok(run.stdout, run.stderr);
  return Object.fromEntries(JSON.parse(run.stdout).results.map((result) => [result.title, result]));
}

/**
 * What is the user's: each file of the checkout and of `others`, and the repository's refs, index, configuration and
 * hooks. Bytecode that Python caches for installed packages is left out, and so are the product's own refs.
 */
export function belongings(w: World, { repo }: Setting, others: string[] = []): Map<string, string> {
  const all = new Map<string, string>();
  const walk = (dir: string) => {
    for (const entry of readdirSync(dir, { withFileTypes: true })) {
      const path = join(dir, entry.name);
      if (/\/project\/\.(git|jj)$|\/site-packages\/(.*\/)?__pycache__$/.test(path)) continue;
      if (entry.isSymbolicLink()) all.set(path, `-> ${readlinkSync(path)}`);
      else all.set(path, entry.isFile() ? createHash("sha1").update(readFileSync(path)).digest("hex") : "");
      if (entry.isDirectory()) walk(path);
    }
  };
  for (const dir of [w.project, ...others]) walk(dir);
  const git = repo === "jj" ? ".jj/repo/store/git" : ".git";
  const jj = "jj --ignore-working-copy";
  const questions = [
    `git --git-dir ${git} for-each-ref | grep -v '\trefs/\\(rlm\\|jj\\)/'; cat ${git}/config; ls ${git}/hooks`,
    ...(repo === "jj" ? [] : ["cat .git/HEAD .git/info/exclude; git ls-files -s; git stash list"]),
    ...(repo === "git"
      ? []
      : [`${jj} log -r '::(@ | bookmarks() | tags())' -T 'commit_id ++ bookmarks ++ tags'; ${jj} config list --repo`]),
  ];
  for (const question of questions) all.set(question, w.sh(`{ ${question}; } 2> /dev/null; true`));
  return all;
}

/** What differs between two results of `belongings`. */
export function differences(before: Map<string, string>, now: Map<string, string>): string[] {
  return [...new Set([...before.keys(), ...now.keys()])].filter((key) => before.get(key) !== now.get(key));
}
