import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, story, until, world } from "../kit/index.ts";

const ask = (args) => call("rlm_query", args);
const jobs = (action, id, more) => call("rlm_jobs", { action, id, ...more });

test("a headless run waits for background children, whose results arrive together and are counted", async (t) => {
  const calls = ["one", "two", "three"].map((name) => ["rlm_query", { prompt: `Slow ${name}`, background: true }]);
  const w = await world(
    t,
    story({
      "Result of": ({ task }) => task,
      Start: [{ calls }, "waiting"],
      Slow: ({ task }) => allAsked.then(() => task.split(/\s/)[1].toUpperCase()),
    }),
  );
  const allAsked = until(() => w.model.count === 5);
  const run = await w.pi("Start");
  assert.deepEqual(
    run.results.map(({ structured }) => structured.status),
    ["running", "running", "running"],
  );
  assert.equal(w.model.asked("Result of").length, 1);
  for (const word of ["ONE", "TWO", "THREE"])
    assert.match(run.answer, new RegExp(`Result of c\\d \\(Slow ${word.toLowerCase()}\\):\n${word}`));
  assertDollars(w.sessionCost(), w.model.bill);
});

test("a background result wakes an idle agent", async (t) => {
  const release = Promise.withResolvers();
  const w = await world(
    t,
    story({
      "Result of": "got it",
      Start: [ask({ prompt: "Slow", background: true }), "idle"],
      Slow: () => release.promise,
    }),
  );
  const pi = w.rpc();
  await pi.prompt("Start");
  release.resolve("late");
  await until(() => pi.answer === "got it");
  assertDollars((await pi.send({ type: "get_session_stats" })).cost, w.model.bill);
});

test("a child does not end before its own background children have reported", async (t) => {
  const script = story({
    "Result of": ({ task }) => `heard ${task.split("\n")[1]}`,
    Start: ask({ prompt: "Middle" }),
    Middle: [ask({ prompt: "Bottom", background: true }), "too early"],
    Bottom: { text: "news", delay: 300 },
  });
  assert.match((await (await world(t, script)).pi("Start")).answer, /^heard news/);
});

test("wait, result, list and cost report a job, and a result that was waited for is not sent again", async (t) => {
  const steps = [
    ask({ prompt: "Slow", background: true }),
    jobs("result", "c1"),
    jobs("wait"),
    jobs("result", "c1"),
    jobs("list"),
    jobs("cost"),
    "end",
  ];
  const w = await world(
    t,
    story({
      "Result of": "again",
      Start: steps,
      Slow: () =>
        run
          .event(({ type, args }) => type === "tool_execution_start" && args.action === "wait")
          .then(() => ({ text: "late", delay: 200 })),
    }),
  );
  const run = w.rpc();
  await run.prompt("Start");
  const [, early, waited, result, list, cost] = run.results;
  assert.match(early.text, /^c1 running/);
  assert.deepEqual([waited.structured.results[0].answer, result.text], ["late", waited.text]);
  assert.match(list.text, /^c1 ok .* Slow$/);
  assertDollars(cost.structured.cost_usd, w.model.childBill);
  assert.equal(run.answer, "end");
});

test("steer reaches a running child, and cancel keeps what it had", async (t) => {
  const steps = [
    ask({ prompt: "Loop", background: true }),
    () => until(() => w.model.asked("Loop").length > 1).then(() => jobs("steer", "c1", { message: "/stop now" })),
    jobs("wait", "c1"),
    ask({ prompt: "Hang", background: true }),
    () => until(() => w.model.asked("Hang").length > 0).then(() => ({ ...jobs("cancel", "c2"), delay: 200 })),
    jobs("steer", "c2", { message: "more" }),
  ];
  const w = await world(
    t,
    story({
      Start: steps,
      "/stop now": "stopped as told",
      Loop: () => ({ ...call("ls", {}), delay: 20 }),
      Hang: { text: "half", fault: "hang" },
    }),
  );
  const { results } = await w.pi("Start");
  assert.match(results[2].text, /^stopped as told/);
  const [{ status, answer }] = results[4].structured.results;
  assert.deepEqual([status, answer, results[4].isError], ["cancelled", "half", false]);
  assert.match(results[5].text, /^c2 has ended/);
});

test("an agent controls only its own descendants", async (t) => {
  const tries = ["cancel", "result", "wait"].map((action) => ["rlm_jobs", { action, id: "c1" }]);
  const script = story({
    Start: [ask({ prompt: "Sibling" }), ask({ prompt: "Nosy" })],
    Sibling: "private",
    Nosy: { calls: [...tries, ["rlm_query", { prompt: "Go on", resume: "c1" }], ["rlm_jobs", { action: "list" }]] },
  });
  assert.match(
    (await (await world(t, script)).pi("Start")).answer,
    /^(c1 is not one of this agent's children.*\n){4}No children/,
  );
});

test("resume continues a child's conversation, also after a restart, and bills only the new turn", async (t) => {
  const script = story({
    Start: [ask({ prompt: "Remember 7", model: "other", context: "ctx" }), ask({ prompt: "Recall", resume: "c1" })],
    Later: ask({ prompt: "Recall", resume: "c1" }),
    Remember: "noted",
    Recall: ({ messages, model }) => `${model} ${messages.length} ${/Remember (\d)/.exec(messages[0].text)[1]}`,
  });
  const w = await world(t, script);
  const [first, second] = (await w.pi("Start")).results.map(({ structured }) => structured);
  assert.deepEqual([second.id, second.answer], ["c1", "other 3 7"]);
  assertDollars(first.cost_usd + second.cost_usd, w.model.childBill);
  assert.match((await w.pi("Later", {}, ["--continue"])).answer, /^other 5 7/);
});

test("a resumed child goes on from its unapplied change, and a gate can stop apply", async (t) => {
  const write = (path) => [call("write", { path, content: "x" }), "written"];
  const gate = `pi.on("tool_call", ({ toolName, input }) => toolName === "rlm_jobs" && input.action === "apply" && process.env.STRICT ? { block: true, reason: "review first" } : undefined);`;
  const script = story({
    Start: [ask({ prompt: "First" }), ask({ prompt: "Second", resume: "c1", apply: true })],
    First: write("a.txt"),
    Second: write("b.txt"),
  });
  const w = await world(t, script, { repo: "git", extensions: [gate] });
  const [, held] = (await w.pi("Start", { STRICT: "1" })).results;
  assert.match(held.text, /^The change is kept, but was not applied\. review first/);
  assert.deepEqual(
    [held.structured.change.files, held.structured.change.applied, w.sh("ls")],
    [["a.txt", "b.txt"], false, ""],
  );
  const [, applied] = (await w.pi("Start")).results;
  assert.deepEqual([applied.structured.change.applied, w.sh("ls")], [true, "a.txt\nb.txt\n"]);
});

test("when the store is lost, a new child does not get an old one's conversation", async (t) => {
  const w = await world(t, story({ Start: ask({ prompt: "Count" }), Count: ({ messages }) => `${messages.length}` }));
  await w.pi("Start");
  w.sh("rm -r ../agent/recursive");
  assert.match((await w.pi("Start", {}, ["--continue"])).answer, /^1\n\n\[c2 ok/);
});
