import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { provide } from "../../scripts/programs.ts";
import { call, ROOT, story, world } from "../kit/index.ts";

const script = story({ Delegate: call("rlm_query", { prompt: "What is 2 + 2?" }), "2 + 2": "4" });
const install = (w, ...args) => w.run(join(ROOT, "install.sh"), ["--no-build", ...args]);
const stage = (w) =>
  w.run("node", [join(ROOT, "scripts/stage.ts"), "--prebuilt", "prebuilt", "--out", join(w.project, "out")]);

test("install.sh links commands that work, and removes only those", async (t) => {
  const w = await world(t, script, { files: { "my bin/other": "" } });
  assert.match((await install(w, "my bin")).stdout, /Linked ypi .* into my bin\./);
  assert.equal((await install(w, "my bin")).code, 0);
  assert.equal((await w.run("my bin/ypi", ["--mode", "json", "-p", "Delegate."])).results[0].structured.answer, "4");
  assert.equal((await w.run("my bin/rlm_query", ["What is 2 + 2?"])).stdout, "4\n");
  assert.equal((await install(w, "--uninstall", "my bin")).code, 0);
  assert.deepEqual(readdirSync(join(w.project, "my bin")), ["other"]);
});

test("install.sh replaces no other program, and needs a checkout", async (t) => {
  const w = await world(t, script, { files: { "bin/rlm_cost": "theirs" } });
  const refused = await install(w, "bin");
  assert.deepEqual([refused.code, readdirSync(join(w.project, "bin"))], [1, ["rlm_cost"]]);
  assert.match(refused.stderr, /bin\/rlm_cost exists and is not from this checkout/);
  await install(w, "--uninstall", "bin");
  assert.equal(w.read("bin/rlm_cost"), "theirs");
  assert.match((await w.run("sh", ["-c", 'sh < "$0"', join(ROOT, "install.sh")])).stderr, /only in a checkout/);
});

test("a release stages a package for each platform of its workflow", async (t) => {
  const w = await world(t, script);
  const workflow = readFileSync(join(ROOT, ".github/workflows/release.yml"), "utf8");
  const platforms = [...workflow.matchAll(/\{ platform: ([\w-]+)/g)].map(([, platform]) => platform).sort();
  assert.equal(platforms.length, 8);
  for (const platform of platforms) w.write({ [`prebuilt/${platform}/recursive.node`]: platform });
  assert.match((await stage(w)).stderr, /darwin-arm64\/ypi is missing/);

  for (const platform of platforms)
    w.write({ [`prebuilt/${platform}/ypi${/win32/.test(platform) ? ".exe" : ""}`]: "" });
  const names = platforms.map((platform) => `pi-recursive-${platform}`);
  const staged = (await stage(w)).stdout.trim().split("\n");
  assert.deepEqual(
    staged.map((dir) => basename(dir)),
    [...names, "pi-recursive", "ypi"],
  );
  const manifest = (name) => JSON.parse(w.read(`out/${name}/package.json`));
  assert.deepEqual(Object.keys(manifest("pi-recursive").optionalDependencies), names);
  const { os, cpu, libc } = manifest("pi-recursive-linux-arm64-musl");
  assert.deepEqual([os, cpu, libc], [["linux"], ["arm64"], ["musl"]]);
  assert.equal(statSync(join(w.project, "out/pi-recursive-darwin-x64/ypi")).mode & 0o777, 0o755);

  // Here every platform's package is within reach, as under a package manager that ignores `libc`.
  const find =
    "const { directory, platform } = require('pi-recursive/npm/prebuilt.cjs'); [directory(), platform()].join()";
  const [found, platform] = (await w.run("node", ["-p", find], { NODE_PATH: "out" })).stdout.trim().split(",");
  assert.equal(basename(found), `pi-recursive-${platform}`);
});

test("the workflows pass actionlint", (t) => {
  const has = (name) => !spawnSync(name, ["--version"]).error;
  if (!["actionlint", "micromamba", "mamba", "conda"].some(has)) return t.skip("needs actionlint, or micromamba");
  process.env.PATH += `:${join(ROOT, ".tools", "bin")}`;
  provide([{ name: "actionlint", conda: "actionlint" }]);
  const files = readdirSync(join(ROOT, ".github/workflows")).map((name) => join(".github/workflows", name));
  const { status, stdout } = spawnSync("actionlint", files, { cwd: ROOT, encoding: "utf8" });
  assert.deepEqual([status, stdout], [0, ""]);
});
