/** What happens when Pi is not as this product expects, or when its addon is missing. */

import assert from "node:assert/strict";
import { chmodSync, cpSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { call, isChild, PI_PACKAGE, ROOT, story, world, YPI } from "../kit/index.ts";

const { version } = JSON.parse(readFileSync(join(PI_PACKAGE, "package.json"), "utf8"));
const NAMED = new RegExp(`Pi ${version} is not as pi-recursive .* expects .*npm install -g \\S+@${version}`, "g");
const settings = { recursive: { deny: ["touch denied"] } };
const bash = (command) => call("bash", { command });

/** A copy of the real Pi with `edits` made to its code. Gives its program. */
function altered(w, edits) {
  const copy = join(w.dir, "altered");
  for (const part of ["dist/bundle", "dist/modes/interactive/theme", "package.json"])
    cpSync(join(PI_PACKAGE, part), join(copy, part), { recursive: true });
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
  const files = w.files(join(copy, "dist/bundle"));
  for (const [from, to] of edits) {
    const found = files.filter((file) => w.read(file).match(from));
    assert.ok(found.length > 0, `Pi has no ${from}`);
    for (const file of found) w.write({ [file]: w.read(file).replace(from, to) });
  }
  chmodSync(join(copy, "dist/bundle/cli.js"), 0o755);
  return join(copy, "dist/bundle/cli.js");
}

const SENDS = /modelRuntime\.streamSimple(?=\(\w+,context,requestOptions\))/;
const RENAMED = [
  /ModelRegistry=class\{runtime;.*?getRegisteredProviderIds\(\)\{.*?\}/s,
  (all) => all.replace("{runtime;", "{models;").replaceAll("this.runtime", "this.models"),
];
const ALTERATIONS = {
  "renames modelRegistry.runtime": [RENAMED],
  "renames another field": [
    [/this\.builtins\b/g, "this.shipped"],
    [/([;{])builtins(?=[;=])/, "$1shipped"],
  ],
  "sends through another method": [[SENDS, "modelRuntime.stream"]],
};

for (const [what, edits] of Object.entries(ALTERATIONS)) {
  test(`a Pi that ${what} delegates nothing, runs nothing bounded, keeps the rules and says why once`, async (t) => {
    const steps = [call("rlm_query", { prompt: "Child" }), call("rlm_map", { prompt: "Child", items: ["a"] })];
    const w = await world(
      t,
      story({ Start: [...steps, bash("touch denied"), bash("touch allowed")], "": "unmetered" }),
      { settings },
    );
    const YPI_PI_BIN = altered(w, edits);
    const run = await w.run(YPI_PI_BIN, [...w.loads, "--mode", "json", "-p", "Start"]);
    assert.equal(run.stderr.match(NAMED)?.length, 1, run.stderr);
    for (const { text } of run.results.slice(0, 2)) assert.match(text, new RegExp(NAMED.source));
    assert.match(run.results[2].text, /rule `touch denied` denies/);
    assert.deepEqual([w.sh("ls"), w.model.count], ["allowed\n", 5]);

    w.write({ "../bin/.keep": "" });
    symlinkSync(YPI, join(w.dir, "bin/rlm_query"));
    for (const [program, ...args] of [
      [YPI, "run", "--budget", "1", "Go"],
      [join(w.dir, "bin/rlm_query"), "Go"],
    ]) {
      const bounded = await w.run(program, args, { YPI_PI_BIN });
      assert.deepEqual([bounded.code, bounded.stderr.match(NAMED)?.length, w.model.count], [1, 1, 5], bounded.stderr);
    }
  });
}

test("ypi doctor names a Pi that fails the probe", async (t) => {
  const w = await world(t, () => "");
  const run = await w.run(YPI, ["doctor"], { YPI_PI_BIN: altered(w, [RENAMED]) });
  assert.equal(run.code, 1);
  assert.match(run.stdout, /^fault +children +Pi .* has no modelRegistry\.runtime/m);
});

const IN_CHILD = "(Object.hasOwn(modelRuntime,'config')?modelRuntime.streamSimple.bind(modelRuntime):OTHER)";
for (const [what, other, requests] of [
  ["another method", "modelRuntime.stream.bind(modelRuntime)", 0],
  ["another runtime", "modelRuntime.stream.bind(Object.getPrototypeOf(modelRuntime))", 1],
]) {
  test(`if only a child's requests go through ${what}, it is stopped, and no other starts`, async (t) => {
    const child = call("rlm_query", { prompt: "Child" });
    const w = await world(t, story({ Start: [child, child], Child: bash("ls") }));
    const pi = altered(w, [[SENDS, IN_CHILD.replace("OTHER", other)]]);
    const run = await w.run(pi, [...w.loads, "--mode", "json", "-p", "Start"]);
    assert.equal(run.stderr.match(NAMED)?.length, 1, run.stderr);
    assert.deepEqual(
      run.results.map(({ isError, text }) => isError && text.includes("past the meter")),
      [true, true],
    );
    assert.equal(w.model.requests.filter(isChild).length, requests);
  });
}

test("a Pi that asks its gates in another way runs no command while there are rules", async (t) => {
  const w = await world(t, story({ Start: bash("touch denied") }), { settings });
  const pi = altered(w, [[/runner\.emitToolCall\(/, "Object.getPrototypeOf(runner).emitToolCall.call(runner,"]]);
  const run = await w.run(pi, [...w.loads, "--mode", "json", "-p", "Start"]);
  assert.match(run.answer, /^No command may run: .* does not work with Pi/);
  assert.deepEqual([w.sh("ls"), run.stderr.match(NAMED)?.length], ["", 1]);
});

test("without its addon, damaged or still being built, no command runs if there are rules", async (t) => {
  const w = await world(t, story({ Start: bash("touch denied") }), { settings, product: ["-e", "../copy"] });
  for (const name of ["package.json", "extensions", "Cargo.toml"])
    cpSync(join(ROOT, name), join(w.dir, "copy", name), { recursive: true });
  // The build lasts as long as the Pi that started it.
  const build = "const { ppid } = process; setInterval(() => process.ppid === ppid || process.exit(), 50);";
  w.write({ "../copy/scripts/build.ts": build, "../bin/cargo": "#!/bin/sh\n" });
  chmodSync(join(w.dir, "bin/cargo"), 0o755);
  const building = w.rpc({ PATH: `${w.dir}/bin:${w.env.PATH}` });
  await building.prompt("Start");
  assert.match(building.stdout, /is building/);
  w.write({ "../copy/native/recursive.node": "damaged" });
  for (const { answer } of [building, await w.pi("Start")])
    assert.match(answer, /^No command may run: .* addon is not loaded/);
  assert.equal(w.sh("ls"), "");

  assert.match((await w.pi("Start", {}, ["-e", ROOT])).answer, /rule `touch denied` denies/);
  w.write({ "../agent/settings.json": JSON.stringify({ defaultProvider: "scripted", defaultModel: "main" }) });
  await w.pi("Start");
  assert.equal(w.sh("ls"), "denied\n");
});

test("no command runs while a settings file that has rules is not JSON", async (t) => {
  const w = await world(t, story({ Start: bash("touch denied") }));
  const broken = '{ "recursive": { "deny": ["touch denied",] } }';
  const run = (...args) => w.pi("Start", {}, ["--model", "scripted/main", ...args]);
  for (const file of ["../agent/settings.json", ".pi/settings.json"]) {
    for (const text of [broken, Buffer.from(`\ufeff${JSON.stringify(settings)}`, "utf16le")]) {
      w.write({ "../agent/settings.json": "{}", [file]: text });
      assert.match((await run("--approve")).answer, /settings\.json is not JSON, so its `deny` and `ask` rules/);
      assert.equal(w.sh("ls"), "");
    }
  }
  // Neither an untrusted project's file nor one without rules is a reason to refuse.
  w.write({ "../agent/settings.json": '{ "theme": "dark", }' });
  await run("--no-approve");
  assert.equal(w.sh("ls"), "denied\n");
});
