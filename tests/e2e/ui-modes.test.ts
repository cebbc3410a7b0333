/** The UI where there is no terminal, and the demo. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { type Call, call, PI, ROOT, story, until, world } from "../kit/index.ts";
import { NO_TMUX, Terminal } from "../kit/terminal.ts";

test("progress in JSON mode is one short line, sent only when the work moves on", async (t) => {
  const answer = Promise.withResolvers<string>();
  const many = Array.from({ length: 100 }, (): Call => ["rlm_query", { prompt: "Part ".repeat(200), tools: "none" }]);
  const script = story({
    Delegate: call("rlm_query", { prompt: "Fan out" }),
    "Fan out": [{ calls: many, tokens: { output: 100 } }, () => answer.promise],
    Part: "Fine.",
  });
  const w = await world(t, script);
  const run = w.start(PI, [...w.loads, "--mode", "json", "-p", "Delegate."]);
  run.process.stdin.end();
  const updates = () => run.events.filter(({ type }) => type === "tool_execution_update");
  const texts = () => updates().map(({ partialResult }) => partialResult.content[0].text);
  await until(() => texts().some((text) => /^c1 running · children: 100 ok · \$0\.\d+$/.test(text)));
  answer.resolve("Done.");
  await run.ended;
  assert.equal(new Set(texts()).size, texts().length);
  assert.ok(updates().every((update) => JSON.stringify(update).length < 400));
  const { result } = run.events.findLast(({ type }) => type === "tool_execution_end");
  assert.equal(result.details.tree.length, 11);
  assert.ok(JSON.stringify(result.details).length < 4000);
  assert.equal(run.stderr, "");
});

test("print mode prints only the answer, and no grandchild's task is kept where words are not", async (t) => {
  const script = story({
    Delegate: [call("rlm_query", { prompt: "Pass it on" }), "All done."],
    "Pass it on": [call("rlm_query", { prompt: "A private task" }), "Passed."],
    "A private task": "Fine.",
  });
  const w = await world(t, script, { env: { RLM_SHARED_SESSIONS: "0" } });
  const run = await w.run(PI, [...w.loads, "-p", "Delegate."]);
  assert.deepEqual([run.stdout, run.stderr, run.code], ["All done.\n", "", 0]);
  const lines = w.files("../agent/sessions").flatMap((file) => w.read(file).trim().split("\n"));
  const { details } = lines.map((line) => JSON.parse(line).message).find((message) => message?.details?.tree);
  assert.match(JSON.stringify(details), /1 more: 1 ok/);
  assert.doesNotMatch(JSON.stringify(details), /private/);
  assert.match((await w.run(PI, [...w.loads, "-p", "/rlm"])).stderr, /No children yet/);
});

test("an RPC client gets a plain footer, and /rlm as text and subcommands", async (t) => {
  const script = story({
    Delegate: call("rlm_query", { prompt: "Write it" }),
    "Write it": [call("write", { path: "a.txt", content: "new\n" }), "Written."],
  });
  const w = await world(t, script, { repo: "git" });
  const pi = w.rpc();
  await pi.prompt("Delegate.");
  await pi.event(({ statusText }) => /^rlm \$\S+ of \$20\.00 · you \$\S+ · 1 change in \/rlm$/.test(statusText));
  const rlm = async (args: string) => {
    const from = pi.events.length;
    await pi.send({ type: "prompt", message: `/rlm ${args}` });
    const { notifyType, message } = await pi.event(({ method }) => method === "notify", from);
    return `${notifyType}: ${message}`;
  };
  assert.match(await rlm(""), /✓ c1 Write it · 1 file to apply.*Output reduction: children/s);
  assert.match(await rlm("read c1"), /write a\.txt.*Written\./s);
  assert.match(await rlm("diff c1"), /^\+new$/m);
  assert.match(await rlm("apply c1"), /^info: You applied/);
  assert.equal(w.read("a.txt"), "new\n");
  assert.match(await rlm("apply c1"), /^error: c1 has no change/);
  assert.match(await rlm("read c9"), /^error: There is no child or change c9/);
  assert.match(await rlm("set RLM_TIMEOUT 90"), /^info: timeout is 1m 30s/);
  assert.match(await rlm("set budget lots"), /^error: Bad setting budget/);
  assert.match(await rlm("set deny rm"), /^error: "deny" is not a limit/);
  assert.match(await rlm("aply c1"), /Usage: \/rlm/);
  assert.match(await rlm("doctor"), /✓ addon.*✓ git/s);
  assert.ok(!pi.stdout.includes("\\u001b"));
  pi.process.stdin.end();
  assert.equal((await pi.ended).code, 0);
});

const DEMO = join(ROOT, "scripts", "demo.ts");

test("the demo shows a map, a tree and a change as text, and says that its model is scripted", async (t) => {
  const { stdout, stderr, code } = await (await world(t, () => "")).run(process.execPath, [DEMO]);
  assert.deepEqual([stderr, code], ["", 0]);
  for (const part of [/model is scripted/, /█{20} 12000\/12000/, /└ ✓ c\d/, /^\+.*sum \+ price, 0/m, /^325 orders/m]) {
    assert.match(stdout, part);
  }
});

test("on a terminal the demo is Pi itself", { skip: NO_TMUX }, async (t) => {
  const demo = new Terminal(await world(t, () => ""), [process.execPath, DEMO], 50);
  await demo.shows("325 orders failed", "model is scripted", "1 change in /rlm");
  await demo.press("C-d");
  await until(() => demo.ended);
});
