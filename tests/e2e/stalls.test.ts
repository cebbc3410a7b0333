// No child hangs or loops, and slow work that makes progress is left alone.

import assert from "node:assert/strict";
import { test } from "node:test";
import { call, isChild, story, until, world } from "../kit/index.ts";

const bash = (command, more = {}) => call("bash", { command, ...more });
const run = async (t, child, env = {}, args = {}) => {
  const top = story({ Start: call("rlm_query", { prompt: "Work", ...args }) });
  const w = await world(
    t,
    (request) => (isChild(request) ? child(request, w.model.requests.filter(isChild).length) : top(request)),
    { repo: "git" },
  );
  return { ...(await w.pi("Start", env)).results[0], requests: w.model.requests.filter(isChild) };
};

test("a command without a timeout gets RLM_COMMAND_TIMEOUT, and one with its own keeps that", async (t) => {
  const steps = story({ Work: [bash("sleep 600"), bash("sleep 2; echo slow", { timeout: 60 })] });
  const { requests, structured } = await run(t, steps, { RLM_COMMAND_TIMEOUT: "1s" });
  assert.match(requests[1].results[0], /timed out after 1 seconds[\s\S]*RLM_COMMAND_TIMEOUT/);
  assert.equal(structured.answer.trim(), "slow");
});

for (const [what, step] of [
  ["command", () => bash("echo took $RANDOM ms; false")],
  ["call of a tool that does not exist", () => call("nothing", {})],
  ["call, between others that change nothing", () => ({ calls: [...bash("ls").calls, ...bash("false").calls] })],
]) {
  test(`a child that repeats a failing ${what} is warned, then stopped at the tenth`, async (t) => {
    const { requests, structured, text } = await run(t, step);
    assert.deepEqual([structured.status, requests.length], ["failed", 10]);
    assert.match(requests[3].task, /failed 3 times/);
    assert.match(text, /^Stopped, because the same call failed 10 times/);
  });
}

test("a test that goes on failing between edits, or fails differently each time, is progress", async (t) => {
  const editing = (_, count) =>
    count > 30 ? "done" : count % 2 ? bash("false") : call("write", { path: "a", content: `${count}` });
  const polling = (_, count) => (count > 15 ? "done" : bash("echo >> n; wc -l < n; false"));
  for (const child of [editing, polling]) assert.equal((await run(t, child)).structured.answer, "done");
});

for (const [what, env] of [
  ["budget", { RLM_BUDGET: "0.3" }],
  ["time", { RLM_TIMEOUT: "8" }],
]) {
  test(`near the end of its ${what} a child is told to wrap up`, async (t) => {
    const child = ({ task }, count) =>
      task.includes("Wrap up") ? "Half is done." : { ...bash(`echo ${count}`), delay: what === "time" ? 400 : 0 };
    const { structured, text } = await run(t, child, env);
    assert.deepEqual([structured.answer, structured.status], ["Half is done.", what === "time" ? "timeout" : "budget"]);
    assert.match(text, /told to wrap up, so its work may be incomplete/);
  });
}

test("wait with a timeout gives what has ended, and the rest arrives later", async (t) => {
  const start = (prompt) => ["rlm_query", { prompt, background: true }];
  const script = story({
    "Result of": ({ task }) => task,
    Slow: () => until(() => w.model.requests.some(({ raw }) => raw.includes("Still running"))).then(() => "late"),
    Start: [{ calls: [start("Slow")] }, call("rlm_jobs", { action: "wait", timeout: 0.3 }), "waiting"],
  });
  const w = await world(t, script);
  const { results, answer } = await w.pi("Start");
  assert.deepEqual([results[1].isError, results[1].structured.jobs[0].id], [false, "c1"]);
  assert.match(answer, /^Result of c1.*\nlate/);
});
