/** What the user can do in /rlm. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { call, story, until, world } from "../kit/index.ts";
import { NO_TMUX, terminal } from "../kit/terminal.ts";

const options = { skip: NO_TMUX };

test("the user follows a transcript, steers the child and cancels it", options, async (t) => {
  const step = Promise.withResolvers<void>();
  const script = story({
    Delegate: call("rlm_query", { prompt: "Survey the files" }),
    "Survey the files": [
      call("bash", { command: "for i in {1..3000}; do echo again; done" }),
      () => step.promise.then(() => call("bash", { command: "echo second step" })),
    ],
    "Only the tests": () => new Promise(() => {}),
  });
  const pi = await terminal(await world(t, script, { repo: "git" }));
  await pi.enter("Delegate.");
  await pi.shows("● c1 running");
  await pi.enter("/rlm");
  await pi.shows("s steer  c cancel", /Output reduction: children · [\d.]+ kB saved of [\d.]+ kB · no error/);
  await pi.press("Enter");
  await pi.shows("▌ Survey the files", "bash for i in");
  await pi.press("s");
  await pi.shows("Message for c1");
  await pi.enter("Only the tests");
  await pi.shows("c1 gets the message");
  step.resolve();
  await pi.shows("→ second step", "▌ Only the tests");
  await pi.press("c");
  await pi.shows("○ c1 cancelled", "[c1 cancelled");
});

test("changes of earlier sessions are viewed, applied and, after a question, discarded", options, async (t) => {
  const writes = (path: string) => [call("write", { path, content: "from a child\n" }), "Written."];
  const script = story({
    Delegate: ["one", "two", "three"].map((name) => call("rlm_query", { prompt: `Write ${name}` })),
    "Write one": writes("one.txt"),
    "Write two": writes("two.txt"),
    "Write three": writes("three.txt"),
    "What now": "Nothing.",
  });
  const w = await world(t, script, { repo: "git" });
  await w.pi("Delegate.");
  w.write({ "three.txt": "from the user\n" });
  const kept = () => w.sh("git for-each-ref refs/rlm").split("\n").length - 1;
  const pi = await terminal(w);
  await pi.enter("/rlm");
  await pi.shows("changes 3", /› ± \w+ Write one · 1 file to apply .* ago/);
  await pi.press("d");
  await pi.shows("+from a child");
  await pi.press("a");
  await pi.shows("You applied", "changes 2", /› ± \w+ Write one · applied/);
  assert.equal(w.read("one.txt"), "from a child\n");

  await pi.press("Down", "x");
  await pi.shows("This cannot be undone", "1 file: two.txt");
  await pi.press("Enter");
  await pi.shows("changes 2");
  assert.equal(kept(), 2);
  await pi.press("x");
  await pi.shows("This cannot be undone");
  await pi.press("Down", "Enter");
  await pi.shows("You discarded", "changes 1");
  assert.ok(!existsSync(join(w.project, "two.txt")));

  await pi.press("a");
  await pi.shows(/conflict[^─]*three\.txt/i, "changes 1");
  assert.deepEqual([w.read("three.txt"), kept()], ["from the user\n", 1]);
  await pi.press("Escape");
  await pi.hides("esc close");
  await pi.enter("What now?");
  await pi.shows("Nothing.");
  assert.match(w.model.asked("What now")[0].raw, /The user applied .*one\.txt.*The user discarded .*two\.txt/);
});

test("the changes of a map's pieces are applied together", options, async (t) => {
  const writes = (name: string) => [call("write", { path: `${name}.txt`, content: name }), "Written."];
  const script = story({
    Delegate: [call("rlm_map", { prompt: "Write it", items: ["alpha", "beta"], tools: "write" }), "All done."],
    alpha: writes("alpha"),
    beta: writes("beta"),
  });
  const w = await world(t, script, { repo: "jj" });
  const pi = await terminal(w);
  await pi.enter("Delegate.");
  await pi.shows("All done.", "2 changes in /rlm");
  await pi.enter("/rlm");
  await pi.shows("[all 3]");
  await pi.press("Home", "d");
  await pi.shows("+alpha", "+beta");
  await pi.press("a");
  await pi.shows("You applied the edits of m1 to 2 files", "changes 0");
  assert.deepEqual([w.read("alpha.txt"), w.read("beta.txt")], ["alpha", "beta"]);
});

test("a limit that is changed in the browser holds, and a bad value is asked again", options, async (t) => {
  const w = await world(t, story({ Delegate: [call("rlm_query", { prompt: "Anything" }), "All done."] }));
  const pi = await terminal(w);
  await pi.enter("/rlm");
  await pi.shows("No children yet");
  await pi.press("l");
  await pi.shows(/budget +\$20\.00 for each prompt/);
  await pi.press("Down", "Enter");
  await pi.shows("maxCalls, now off");
  await pi.enter("a few");
  await pi.shows('Bad setting maxCalls: got "a few"');
  await pi.enter("0");
  await pi.shows(/maxCalls +0/);
  await pi.press("Escape");
  await pi.shows("No children yet");
  await pi.press("Escape");
  await pi.hides("esc close");
  await pi.enter("Delegate.");
  await pi.shows("Max calls exceeded", "All done.");
  assert.equal(w.model.asked("Anything").length, 0);
});

test("edits that /reload or a kill interrupted are in the browser", options, async (t) => {
  const hangs = (path: string) => [call("write", { path, content: "half\n" }), () => new Promise<string>(() => {})];
  const starts = (prompt: string) => [call("rlm_query", { prompt, background: true }), "Started."];
  const script = story({ One: starts("First job"), Two: starts("Second job"), First: hangs("a"), Second: hangs("b") });
  const w = await world(t, script, { repo: "git" });
  const pi = await terminal(w);
  await pi.enter("One.");
  await pi.shows("Started.", "● c1 First job");
  await until(() => w.model.asked("First").length === 2);
  await pi.enter("/reload");
  await pi.shows("Reloaded");
  await pi.hides(/In the background|1 running/);
  await pi.enter("Two.");
  await pi.shows("● c2 Second job");
  await until(() => w.model.asked("Second").length === 2);
  await pi.close();

  const again = await terminal(w, ["--continue"], 60);
  await again.shows("Recovered");
  await again.enter("/rlm");
  await again.shows("changes 2", "○ c1 First job · cancelled", "○ c2 Second job", /› ± \w+ Second job/);
  await again.press("a");
  await again.shows("You applied");
  assert.equal(w.read("b"), "half\n");
});
