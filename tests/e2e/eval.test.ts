import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { grade, TASKS } from "../../bench/eval/tasks.ts";
import { line, tickets, WORDINGS } from "../../bench/eval/tickets.ts";
import { assertDollars, call, isChild, ROOT, until, world } from "../kit/index.ts";

const EVAL = [join(ROOT, "bench/eval.ts"), "--model", "scripted/main", "--kb", "20"];
const evaluate = (w, ...args) => w.run("node", [...EVAL, ...args]);

/** Works out the answer from the text alone, as a perfect reader would. */
function solve(question, text) {
  const read = [...text.matchAll(/^(T\d+) (customer-\d+): (.*)\.$/gm)];
  const about = (topic) => read.filter((ticket) => WORDINGS[topic][1].some((end) => ticket[3].endsWith(end)));
  if (question.includes("dangerous")) return about("hazard").map((ticket) => ticket[1]);
  if (question.includes("how many")) return [about("overcharged").length];
  return about("overcharged").flatMap((first) =>
    about("leaving").flatMap((later) =>
      later[2] === first[2] && later.index > first.index ? `${first[1]}-${later[1]}` : [],
    ),
  );
}

test("the tickets follow from the seed, have the size asked for, and their text holds each answer", () => {
  const text = (seed, bytes) => tickets(seed, bytes).map(line).join("");
  assert.equal(text(1, 20_000), text(1, 20_000));
  assert.notEqual(text(1, 20_000), text(2, 20_000));
  assert.ok(Math.abs(text(1, 1e6).length / 1e6 - 1) < 0.1, `${text(1, 1e6).length} bytes`);
  for (let seed = 1; seed <= 30; seed++) {
    const made = tickets(seed, seed * 3000);
    assert.equal(TASKS.find.truth(made).length, 1);
    assert.ok(TASKS.pair.truth(made).length >= 5);
    for (const task of Object.values(TASKS)) {
      assert.equal(grade(task, `ANSWER: ${solve(task.question, text(seed, seed * 3000))}`, made).score, 1);
    }
  }
});

test("scores reward what is right, and not hedging", () => {
  const topics = ["overcharged", "leaving", "hazard", "leaving", "overcharged"];
  const made = topics.map((topic, at) => ({ id: `T${at + 1}`, customer: "one", topic }));
  for (const [task, reply, score] of [
    ["find", "Not T1.\n**Answer:** `t3`", 1],
    ["find", "ANSWER: T1\nNo, rather:\nANSWER:\nT3", 1],
    ["find", "ANSWER: T30", 0],
    ["find", "ANSWER: T1, T2, T3", 0.5],
    ["find", "T3", 0],
    ["count", "ANSWER: 2.", 1],
    ["count", "ANSWER: 4", 0.5625],
    ["count", "ANSWER: 2 or 3", 0],
    ["pair", "ANSWER: T1 – T4, T1-T2, T1-T2", 1],
    ["pair", "ANSWER: T1-T2, T5-T4", 0.5],
    ["pair", "ANSWER: none", 0],
  ]) {
    assert.equal(grade(TASKS[task], reply, made).score, score, reply);
  }
});

test("both agents are scored, their costs are the bill, and plain Pi is plain", async (t) => {
  const script = (request) => {
    const { task, turn, tools, results } = request;
    if (isChild(request)) return `ANSWER: ${solve(task, task)}`;
    if (tools.includes("rlm_query")) {
      return turn ? results[0] : call("rlm_query", { prompt: task, context_file: "tickets.txt", tools: "none" });
    }
    if (turn === 0) return call("read", { path: "tickets.txt" });
    return `ANSWER: ${task.includes("how many") ? solve(task, results[0])[0] + 1 : solve(task, results[0])}`;
  };
  const w = await world(t, script, { settings: { packages: [ROOT] } });
  const { code, stderr, events: rows } = await evaluate(w, "--budget", "$3", "--json");
  assert.equal(code, 0, stderr);
  assert.deepEqual(
    rows.map(({ task, agent, score, children, error }) => [task, agent, score, children, error]),
    ["find", "count", "pair"].flatMap((task) => [
      [task, "plain Pi", task === "count" ? 0.75 : 1, 0, undefined],
      [task, "pi-recursive", 1, 1, undefined],
    ]),
  );
  assertDollars(
    rows.reduce((sum, row) => sum + row.usd, 0),
    w.model.bill,
  );
  assert.doesNotMatch(w.model.requests[0].raw, /rlm_|<recursion>/);

  const table = await evaluate(w, "--budget", "3", "--tasks", "count", "--rounds", "2");
  assert.match(
    table.stdout,
    /^all +plain Pi +0\.75 +\$0\.\d+ +[\d.]+ s +0\nall +pi-recursive +1\.00 +\$0\.\d+ +[\d.]+ s +2$/m,
  );
});

test("agents that never finish stay within the budget", async (t) => {
  const w = await world(t, () => call("bash", { command: "true" }));
  const { events: rows } = await evaluate(w, "--budget", "0.2", "--tasks", "find", "--json");
  assert.deepEqual(
    rows.map(({ score, error }) => [score, /^Budget exceeded/.test(error)]),
    [
      [0, true],
      [0, true],
    ],
  );
  assert.ok(w.model.bill > 0.1 && w.model.bill <= 0.2, `$${w.model.bill}`);
});

test("the time limit and an interrupt each end a run", async (t) => {
  const w = await world(t, () => ({ text: "Thinking", fault: "hang" }));
  const { events: rows } = await evaluate(w, "--budget", "1", "--tasks", "find", "--minutes", "0.05", "--json");
  assert.deepEqual(
    rows.map(({ error }) => /^Timeout exceeded/.test(error)),
    [true, true],
  );

  const before = w.model.count;
  const running = w.start("node", [...EVAL, "--budget", "1"]);
  await until(() => w.model.count > before);
  running.process.kill("SIGINT");
  assert.deepEqual([(await running.ended).code, w.model.count], [130, before + 1]);
});

test("bad options spend nothing", async (t) => {
  const w = await world(t, () => "ANSWER: 1");
  for (const [args, message] of [
    [[], /name a model and a budget/],
    [["--budget", "lots"], /--budget is "lots"/],
    [["--budget", "1", "--tasks", "sum"], /no task "sum"/],
    [["--budget", "1", "--model", "nowhere/nothing"], /made no request.*nowhere/],
  ]) {
    const { code, stderr } = await evaluate(w, ...args);
    assert.equal(code, 1);
    assert.match(stderr, message);
  }
  assert.equal(w.model.count, 0);
});
