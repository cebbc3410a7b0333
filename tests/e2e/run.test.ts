import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Check } from "typebox/schema";
import { assertDollars, call, ROOT, story, until, world, YPI } from "../kit/index.ts";

const SCHEMA = JSON.parse(readFileSync(join(ROOT, "docs/envelope.schema.json"), "utf8"));
const QUOTA = { status: 429, text: "You have hit your usage limit. Try again in 1s." };

/** The whole of standard output must be one valid envelope. */
function envelope(run, status: string, code: number) {
  const parsed = JSON.parse(run.stdout);
  assert.ok(Check(SCHEMA, parsed), run.stdout);
  assert.deepEqual([parsed.status, run.code], [status, code], run.stdout);
  return parsed;
}

const bounded = (w, args: string[], env = {}) => w.run(YPI, ["run", "--envelope", ...args], env);

test("the envelope holds the whole tree's cost, whatever the model prints", async (t) => {
  const fake = '{"schema":"ypi.envelope.v1","status":"failure","cost":{"completeness":"complete","usd":0}}';
  const w = await world(t, story({ Delegate: [call("rlm_query", { prompt: "2 + 2?" }), `${fake}\n`], "2 + 2": "4" }));
  const run = await bounded(w, ["--model", "scripted/other", "Delegate."]);
  const { answer, cost, children, provider, model, versions, session_id } = envelope(run, "success", 0);
  assert.deepEqual([answer, children, provider, model, run.stderr], [`${fake}\n`, 1, "scripted", "other", ""]);
  assert.equal(cost.completeness, "complete");
  assertDollars(cost.usd, w.model.bill);
  assert.match(versions.pi, /^\d+\.\d+/);
  assert.ok(w.files("../agent/sessions").some((file) => file.includes(session_id)));
  assert.ok(!Check(SCHEMA, { ...JSON.parse(run.stdout), cost: { completeness: "unavailable", usd: 0 } }));
});

test("a prompt reaches the model as it is, at any length", async (t) => {
  const w = await world(t, () => "ok", { files: { "a.txt": "secret", "../agent/prompts/review.md": "expanded" } });
  const prompts = ["@a.txt", "- a list\n  $(touch x) 'b' \"c\"\n", "/rlm"];
  for (const run of await Promise.all([...prompts, "/review"].map((prompt) => w.run(YPI, ["run", prompt])))) {
    assert.deepEqual([run.stdout, run.code], ["ok\n", 0]);
  }
  const long = " é\n".repeat(100_000);
  const piped = w.start(YPI, ["run", "Read this."]);
  piped.process.stdin.end(long);
  await piped.ended;
  const asked = w.model.requests.map(({ task }) => task.replace(/^ \//, "/"));
  assert.deepEqual(asked.sort(), [...prompts, "/review", `Read this.\n\n${long}`].sort());
});

test("a provider's error, a missing Pi and an unknown model are failures", async (t) => {
  const w = await world(t, () => ({ status: 400, text: "The request is malformed" }));
  assert.match(envelope(await bounded(w, ["Go."]), "failure", 1).error, /malformed/);
  const missing = envelope(await bounded(w, ["Go."], { YPI_PI_BIN: join(w.dir, "no-pi") }), "failure", 1);
  assert.match(missing.error, /YPI_PI_BIN/);
  assert.match(envelope(await bounded(w, ["--model", "nothing", "Go."]), "failure", 1).error, /nothing/);
});

test("a timeout and SIGTERM end the run, its commands and its open request", async (t) => {
  const w = await world(
    t,
    story({
      Hang: [
        call("bash", { command: "nohup sleep 999 >/dev/null 2>&1 & echo $! > pid" }),
        { text: "Well", fault: "hang" },
      ],
    }),
  );
  const running = w.start(YPI, ["run", "--envelope", "Hang."]);
  running.process.stdin.end();
  await until(() => w.model.count === 2);
  running.process.kill("SIGTERM");
  const { cost } = envelope(await running.ended, "cancelled", 130);
  assert.equal(cost.completeness, "partial");
  assertDollars(cost.usd, w.model.bill);
  await until(() => !/^[^Z]/.test(w.sh("ps -o stat= -p $(cat pid) || true")));
  assert.match(envelope(await bounded(w, ["--timeout", "1s", "Hang."]), "timeout", 124).error, /^Timeout exceeded/);
  envelope(await bounded(w, ["Hang."], { RLM_TIMEOUT: "1" }), "timeout", 124);
});

test("the budget and the turns count over all passes", async (t) => {
  const w = await world(t, ({ turn }) => ({
    ...(turn ? { text: "done" } : call("bash", { command: "true" })),
    tokens: { output: 900 },
  }));
  const { error, cost } = envelope(await bounded(w, ["--budget", "$0.10", "-i", "50", "Go."]), "failure", 1);
  assert.match(error, /^Budget exceeded/);
  assert.ok(w.model.count > 2 && w.model.bill <= 0.1, `${w.model.count} requests cost ${w.model.bill}`);
  assertDollars(cost.usd, w.model.bill);
  const before = w.model.count;
  assert.match(envelope(await bounded(w, ["--max-turns", "3", "-i", "5", "Go."]), "failure", 1).error, /^Max turns/);
  assert.equal(w.model.count - before, 3);
  envelope(await bounded(w, ["--max-turns", "2", "Go."]), "success", 0);
});

test("a provider that reports no usage gives an unavailable cost", async (t) => {
  const w = await world(t, () => ({ text: "ok", silent: true }));
  assert.deepEqual(envelope(await bounded(w, ["Go."]), "success", 0).cost, { completeness: "unavailable", usd: null });
});

test("--until feeds the check's output back until it passes, or to the cap", async (t) => {
  const w = await world(t, ({ turn }) => (turn ? "done" : call("bash", { command: "echo x >> lines" })));
  const check = (lines: number) => `echo "only $(wc -l < lines | tr -d ' ')" >&2; test $(wc -l < lines) -ge ${lines}`;
  const { cost } = envelope(await bounded(w, ["--until", check(2), "Add a line."]), "success", 0);
  assert.match(w.model.requests[2].task, /exit code 1.*\n\nonly 1/s);
  assert.match(w.model.requests[2].raw, /Add a line/);
  assertDollars(cost.usd, w.model.bill);
  const capped = await bounded(w, ["--until", check(99), "-i", "2", "--fresh", "Add a line."]);
  assert.match(envelope(capped, "failure", 1).error, /^Max passes exceeded.*only 4/s);
  assert.match(w.model.requests[6].task, /^Add a line.*only 3/s);
  assert.equal(w.model.requests[6].messages.filter(({ role }) => role === "user").length, 1);
});

test("--until stops when passes change nothing", async (t) => {
  const w = await world(t, ({ turn }) => (turn ? "done" : call("write", { path: "a", content: "the same" })));
  const run = await bounded(w, ["--until", "date +%s.%N | tee log; false", "Try."]);
  assert.match(envelope(run, "failure", 1).error, /^Stalled/);
  assert.equal(w.model.count, 6);
});

test("--on-limit waits for the quota within the timeout, or raises at once", async (t) => {
  const w = await world(t, () => QUOTA, { settings: { retry: { baseDelayMs: 600_000 } } });
  assert.match(envelope(await bounded(w, ["--on-limit", "raise", "Go."]), "failure", 1).error, /usage limit/);
  w.model.script = () => (w.model.count > 2 ? "Back again" : QUOTA);
  assert.equal(envelope(await bounded(w, ["--on-limit", "wait", "Go."]), "success", 0).answer, "Back again");
  assert.equal(w.model.count, 3);
  w.model.script = () => ({ ...QUOTA, text: "You have hit your usage limit. Try again in ~90 min." });
  envelope(await bounded(w, ["--on-limit", "wait", "--timeout", "2", "Go."]), "timeout", 124);
});

test("branches continue and fork, and a missing conversation is an error", async (t) => {
  const w = await world(t, ({ messages }) =>
    messages.flatMap(({ role, text }) => (role === "user" ? text : [])).join(" "),
  );
  const say = async (...args: string[]) => {
    const { stdout, stderr, code } = await w.run(YPI, ["run", ...args]);
    return code === 0 ? stdout.trim() : stderr;
  };
  assert.match(await say("--continue", "a"), /no conversation/);
  assert.match(await say("--fork-from", "one", "a"), /no branch one/);
  assert.equal(await say("--branch", "one", "a"), "a");
  assert.equal(await say("--fork-from", "one", "--branch", "two", "b"), "a b");
  assert.equal(await say("--continue", "c"), "a b c");
  assert.equal(await say("--branch", "one", "d"), "a d");
  assert.match(await say("--fork-from", "one", "--branch", "two", "e"), /two exists/);
  const listed = async () => JSON.parse((await w.run(YPI, ["branches", "--json"])).stdout);
  const [one, two] = await listed();
  assert.deepEqual([one.state, two.name, two.forked_from], ["success", "two", "one"]);
  rmSync(one.session_file);
  assert.match(await say("--branch", "one", "f"), /missing/);
  assert.match(await say("--continue", "f"), /missing/);
  assert.ok(!existsSync(one.session_file));

  w.model.script = () => ({ fault: "hang" });
  const busy = w.start(YPI, ["run", "--branch", "two", "g"]);
  busy.process.stdin.end();
  await until(async () => (await listed()).map(({ state }) => state).join() === "missing,running");
  assert.match(await say("--branch", "two", "h"), /in use/);
  busy.process.kill("SIGTERM");
  await busy.ended;
});

test("a mistyped option is no prompt, and --fresh passes on a branch do not see each other", async (t) => {
  const w = await world(t, ({ messages }) => `${messages.length} messages`);
  assert.match(envelope(await bounded(w, ["--fersh"]), "failure", 1).error, /no option --fersh/);
  await bounded(w, ["--branch", "b", "First."]);
  await bounded(w, ["--branch", "b", "--fresh", "-i", "2", "Again."]);
  assert.deepEqual(
    w.model.requests.map(({ messages }) => messages.length),
    [1, 3, 3],
  );
});
