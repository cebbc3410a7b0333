import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertDollars, call, story, until, world } from "../kit/index.ts";

const ask = (args) => call("rlm_query", args);

function isAlive(w, file) {
  return /^[^Z]/.test(w.sh(`ps -o stat= -p "$(cat ${file})" || true`).trim());
}

/** A tree that would never end: it keeps growing, one child hangs in a request, one in its shell, and one in a gate. */
async function growingTree(t, env = {}) {
  const children = [
    { prompt: "Hang" },
    { prompt: "Sleep" },
    { prompt: "Gated" },
    { prompt: "Grow" },
    { prompt: "Grow", background: true },
  ];
  const w = await world(
    t,
    story({
      Result: "stopped",
      Start: [{ calls: children.map((args) => ["rlm_query", args]) }, call("rlm_jobs", { action: "wait" }), "stopped"],
      "Wrap up": () => ({ ...ask({ prompt: "Grow" }), delay: 40 }),
      Hang: { text: "so far", fault: "hang" },
      Sleep: call("bash", { command: "echo $$ > sleeper; exec sleep 999" }),
      Gated: call("read", { path: "gated" }),
      Grow: () => ({ ...ask({ prompt: "Grow" }), delay: 40 }),
    }),
    {
      env: { RLM_UNSAFE_NO_JJ_WRITE: "1", ...env },
      extensions: [
        `pi.on("tool_call", ({ input }) => input.path === "gated" ? new Promise(() => {}) : undefined);
         pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });`,
      ],
    },
  );
  const pi = w.rpc();
  await pi.send({ type: "prompt", message: "Start" });
  await until(() => w.model.asked("depth 3 of 3").length > 3 && w.sh("cat sleeper 2>/dev/null || true"));
  return { w, pi };
}

async function assertStopped(w) {
  await sleep(100);
  const requests = w.model.count;
  assert.equal(isAlive(w, "sleeper"), false);
  await sleep(500);
  assert.equal(w.model.count, requests);
}

test("Esc stops a growing tree, keeps partial answers, and starts no new request", async (t) => {
  const { w, pi } = await growingTree(t);
  await pi.send({ type: "abort" });
  await assertStopped(w);
  const waited = pi.results.filter(({ structured }) => structured.status !== "running");
  assert.deepEqual(
    waited.map(({ structured }) => structured.status),
    Array(4).fill("cancelled"),
  );
  assert.equal(waited.find(({ structured }) => structured.id === "c1").structured.answer, "so far");
  assert.equal(w.model.asked("Start").length, 1);
});

test("/new stops a growing tree, and its spend stays with the old session", async (t) => {
  const { w, pi } = await growingTree(t);
  await pi.send({ type: "new_session" });
  await assertStopped(w);
  assert.equal((await pi.send({ type: "get_session_stats" })).cost, 0);
  assert.ok(w.sessionCost() > w.model.bill * 0.8 && w.sessionCost() < w.model.bill + 1e-9);
});

test("quitting stops a growing tree", async (t) => {
  const { w, pi } = await growingTree(t);
  pi.process.kill("SIGTERM");
  await pi.ended;
  await assertStopped(w);
  assert.deepEqual(w.files("../agent/recursive/scratch"), []);
});

test("RLM_TIMEOUT stops a growing tree, background children too", async (t) => {
  const { w, pi } = await growingTree(t, { RLM_TIMEOUT: "12s" });
  await until(() => pi.answer === "stopped" && pi.events.at(-1).type !== "message_end");
  await sleep(500);
  await assertStopped(w);
  for (const { text, structured } of pi.results.slice(1, 5))
    assert.deepEqual([structured.status, text.split(":")[0]], ["timeout", "Timeout exceeded"]);
});

test("/reload stops background children, and the limits and ids go on", async (t) => {
  const script = story({
    Start: [ask({ prompt: "Grow", background: true }), "started"],
    Grow: () => ({ ...call("ls", {}), delay: 40 }),
    Again: {
      calls: [
        ["rlm_query", { prompt: "Quick" }],
        ["rlm_query", { prompt: "Quick" }],
      ],
    },
    Quick: "done",
  });
  const w = await world(t, script, {
    env: { RLM_MAX_CALLS: "2" },
    extensions: [`pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });`],
  });
  const pi = w.rpc();
  await pi.prompt("Start");
  await until(() => w.model.asked("Grow").length > 2);
  await pi.send({ type: "prompt", message: "/again" });
  await sleep(100);
  const requests = w.model.asked("Grow").length;
  await pi.prompt("Again");
  await sleep(300);
  assert.equal(w.model.asked("Grow").length, requests);
  assert.match(pi.answer, /^done\n\n\[c2 ok.*\nMax calls exceeded/);
});

test("what a child leaves running ends with it, and the top agent's own processes stay", async (t) => {
  const leave = (file, how) => call("bash", { command: `${how} sleep 999 >/dev/null 2>&1 & echo $! > ${file}` });
  const script = story({
    Start: [leave("own", "nohup"), ask({ prompt: "Leave" })],
    Leave: [leave("one", "nohup"), leave("two", "setsid"), "left"],
  });
  const w = await world(t, script, { env: { RLM_UNSAFE_NO_JJ_WRITE: "1", YPI_SHELL_HELPER: "1" } });
  const pi = w.rpc();
  await pi.prompt("Start");
  const alive = ["own", "one", "two"].map((file) => isAlive(w, file));
  w.sh("kill $(cat own)");
  assert.deepEqual(alive, [true, false, false]);
});

test("once the last child has finished, nothing of the product keeps Node's event loop alive", async (t) => {
  const probe = `pi.on("session_shutdown", () => { process.exit = () => {}; process.once("beforeExit", () => console.error("drained")); });`;
  const calls = [
    ["rlm_query", { prompt: "Child", background: true }],
    ["rlm_map", { prompt: "Child", items: ["a"] }],
  ];
  const script = story({
    Result: "all done",
    Start: [{ calls }, "waiting"],
    "<rlm>": [call("bash", { command: "echo hi" }), "done"],
    Child: "done",
  });
  const w = await world(t, script, { extensions: [probe], env: { RLM_TIMEOUT: "1h" } });
  const run = await w.pi("Start");
  assert.deepEqual([run.code, run.stderr, run.answer], [0, "drained\n", "all done"]);
  assertDollars(w.sessionCost(), w.model.bill);
});

test("sessions that have ended are freed, with all that their children left", async (t) => {
  const weigh = `process.getBuiltinModule("node:v8").setFlagsFromString("--expose-gc");
    const gc = process.getBuiltinModule("node:vm").runInNewContext("gc");
    globalThis.sessions ??= [];
    pi.on("session_start", (_, ctx) => void sessions.push(new WeakRef(ctx.sessionManager)));
    pi.registerCommand("weigh", { handler: async () => {
      gc();
      const kept = new Set(sessions.flatMap((session) => session.deref() ?? []));
      process.getBuiltinModule("node:fs").writeFileSync("kept", String(kept.size));
    } });`;
  const script = story({ Start: call("rlm_query", { prompt: "Look" }), Look: call("bash", { command: "ls" }) });
  const w = await world(t, script, { extensions: [weigh] });
  const pi = w.rpc();
  for (let session = 0; session < 8; session++) {
    await pi.prompt("Start");
    await pi.send({ type: "new_session" });
  }
  assert.equal(w.model.asked("Look").length, 16);
  // A few linger in Pi and Node. A leak would keep all nine.
  await until(async () => {
    await pi.send({ type: "prompt", message: "/weigh" });
    return Number(w.read("kept")) <= 4;
  });
});

test("after /reload a change's state is kept current, and a resume says what the child would miss", async (t) => {
  const jobs = (action) => call("rlm_jobs", { action, id: "c1" });
  const again = (more) => ask({ prompt: "Again", resume: "c1", ...more });
  const context = "x".repeat(20_000);
  const script = story({
    Start: [ask({ prompt: "Edit", context }), again({ tools: "read" })],
    Edit: [call("write", { path: "made", content: "x" })],
    Next: [jobs("apply"), jobs("result"), again(), again({ context })],
    Again: "resumed",
  });
  const extensions = ['pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });'];
  const w = await world(t, script, { repo: "git", extensions });
  const pi = w.rpc();
  await pi.prompt("Start");
  await pi.send({ type: "prompt", message: "/again" });
  await pi.prompt("Next");
  const [, blind, , result, bare, resumed] = pi.results;
  assert.match(blind.text, /^c1 would not see its own change/);
  assert.equal(result.structured.results[0].change.applied, true);
  assert.match(bare.text, /^The context of c1 is no longer held/);
  assert.equal(resumed.structured.answer, "resumed");
});
