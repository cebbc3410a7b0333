/** The commands in an agent's shell, where they join its tree over the socket. */

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, statSync } from "node:fs";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { assertDollars, call, seeded, story, until, type World, world, YPI } from "../kit/index.ts";

const env = { YPI_SHELL_HELPER: "1" };
const bash = (command: string) => call("bash", { command });
const firstText = (run) => run.results[0].text.trim();

/** Starts a Pi whose agent waits in its shell, and returns that shell's socket and token. */
async function waitingAgent(w: World) {
  const pi = w.rpc(env);
  await pi.send({ type: "prompt", message: "Wait" });
  await until(() => existsSync(join(w.project, "address")));
  const [YPI_SOCKET, YPI_TOKEN] = w.read("address").trim().split(" ");
  return { pi, address: { YPI_SOCKET, YPI_TOKEN } };
}
const Wait = bash('echo "$YPI_SOCKET $YPI_TOKEN" > new; mv new address; while [ -e address ]; do sleep 0.1; done');

test("xargs -P 32 runs 32 children at once, all on the agent's bill", async (t) => {
  const { promise: allThere, resolve } = Promise.withResolvers<void>();
  let arrived = 0;
  const w = await world(
    t,
    story({
      Go: bash("seq 32 | xargs -n 1 -P 32 rlm_query Double | sort -n | xargs; rlm_cost --json"),
      Double: async ({ task }) => {
        if (++arrived === 32) resolve();
        await allThere;
        return String(2 * Number(/Double (\d+)/.exec(task)?.[1]));
      },
    }),
    { env },
  );
  const [numbers, cost] = firstText(await w.pi("Go")).split("\n");
  assert.equal(numbers, Array.from({ length: 32 }, (_, index) => 2 * index + 2).join(" "));
  assert.equal(JSON.parse(cost).calls, 32);
  assertDollars(JSON.parse(cost).cost, w.model.childBill);
  assertDollars(w.sessionCost(), w.model.bill);
  assert.match(w.model.requests[0].system, /rlm_query "Fix this".*Source: \//);
});

test("the agent's gates see the command's call and its child's tools", async (t) => {
  const gate = `pi.on("tool_call", ({ input }) =>
    /^Forbidden|^cat secret/.test(input.prompt ?? input.command ?? "") ? { block: true, reason: "gate says no" } : undefined);`;
  const script = story({ Go: bash("rlm_query Forbidden; echo $?; rlm_query Peek"), Peek: bash("cat secret") });
  const w = await world(t, script, { env, extensions: [gate], repo: "git", files: { secret: "hidden" } });
  assert.equal(firstText(await w.pi("Go")), "gate says no\n1\ngate says no");
});

test("in a child's workspace, paths start from the command's directory", async (t) => {
  const commands = `cd 'sub [1]'; echo edited > a.txt; rlm_query --context-file a.txt Repeat
    rlm_map --glob '*.txt' Repeat; rlm_map --fresh --file a.txt Repeat; echo piped | rlm_query Repeat; rlm_query Repeat`;
  const script = story({
    Go: call("rlm_query", { prompt: "Work", context: "inherited" }),
    Work: bash(commands),
    Repeat: ({ task }) => /<context.*?>\n(.*)\n/.exec(task)?.[1] ?? "",
  });
  const w = await world(t, script, { env, repo: "git", files: { "sub [1]/a.txt": "old\n", "top.txt": "top\n" } });
  const [file, glob, chunk, ...rest] = (await w.pi("Go")).results[0].structured.answer.trim().split("\n");
  assert.deepEqual([file, ...rest], ["edited", "piped", "inherited"]);
  for (const { source, answer } of [JSON.parse(glob), JSON.parse(chunk)]) {
    assert.deepEqual([source, answer], ["sub [1]/a.txt", "edited"]);
  }
});

test("--fork and --resume carry a conversation, and rlm_sessions sees it at once", async (t) => {
  const commands = "rlm_query --fork Recall; rlm_query --resume c1 Again; rlm_sessions read --last; ypi trace";
  const script = story({
    Go: bash(commands),
    Recall: ({ raw }) => `knows: ${raw.includes("marmalade")}`,
    Again: ({ raw }) => `remembers: ${raw.includes("knows: true")}`,
  });
  const w = await world(t, script, { env });
  for (const args of [[], ["--no-session"]]) {
    const text = firstText(await w.pi("Go, marmalade", {}, args));
    assert.match(text, /^knows: true\nremembers: true\n.*\nuser: Again.*└─ c1 +ok/s);
  }
});

test("CONTEXT and RLM_CHILD_MODEL can be set for one command", async (t) => {
  const commands = [
    "rlm_query Repeat",
    "CONTEXT=b.txt RLM_CHILD_MODEL=other rlm_query Repeat",
    "echo piped | CONTEXT=b.txt rlm_query Repeat",
    "CONTEXT=b.txt rlm_map Repeat --reduce Repeat",
  ];
  const script = story({
    Go: bash("echo own | rlm_query Inner"),
    Inner: bash(commands.join("; ")),
    Repeat: ({ task, model }) => `${model}:${/\b(own|second|piped)$/m.exec(task)?.[1]}`,
  });
  const w = await world(t, script, { env, repo: "git", files: { "b.txt": "second\n" } });
  assert.match(firstText(await w.pi("Go")), /^main:own\nother:second\nmain:piped\nmain:second$/m);
});

test("no change to its environment lifts a child's limits", async (t) => {
  const lifts = [
    "env -u RLM_DEPTH -u RLM_MAX_DEPTH",
    "env RLM_DEPTH=0 RLM_MAX_DEPTH=9",
    "env -u YPI_TOKEN",
    "env -u YPI_SOCKET",
    "env -i",
  ];
  const script = story({
    Go: call("rlm_query", { prompt: "Leaf" }),
    Leaf: {
      calls: [
        ...lifts.map((lift) => `exec ${lift} ${YPI} query Escaped`),
        `env -i ${YPI} query --async Escaped; exit $?`,
        `env -u RLM_DEPTH ${YPI} -p Escaped`,
        `${YPI} run Escaped`,
        "rlm_query Escaped",
      ].map((command) => ["bash", { command }]),
    },
  });
  const w = await world(t, script, { env: { ...env, RLM_MAX_DEPTH: "1" }, repo: "git" });
  mkdirSync(join(w.dir, "t"));
  await w.pi("Go", { TMPDIR: join(w.dir, "t") });
  const expected = [/^Max depth/, /^Max depth/, /^Refused: YPI_TOKEN/, /^Refused: .* beneath an agent/];
  expected.push(expected[3], expected[3], /^Refused: a new Pi/, /Refused: a new Pi/, /command not found/);
  const { results } = w.model.asked("Leaf")[1];
  for (const [index, refusal] of expected.entries()) assert.match(results[index], refusal);
  assert.equal(w.model.asked("Escaped").length, 0);
});

test("a command's variables lower the limits, and never raise them", async (t) => {
  const commands = `RLM_BUDGET=0.0000001 rlm_query Hi; rlm_query --timeout 3 Hang; echo $?
    RLM_MAX_CALLS=off rlm_query Hi; RLM_MAX_CALLS=99 rlm_query Hi; RLM_MAX_CALLS=off rlm_query Hi`;
  const script = story({ Go: bash(commands), Hi: "hello", Hang: { fault: "hang" } });
  const w = await world(t, script, { env: { ...env, RLM_MAX_CALLS: "3" } });
  const text = firstText(await w.pi("Go"));
  assert.match(text, /^Budget exceeded.*\nTimeout exceeded.*\n124\n.*hello\nMax calls exceeded.*\nMax calls exceeded/s);
});

test("a headless agent outlasts its --async jobs, and --notify tells it the result", async (t) => {
  const script = story({
    "Result of a shell job": ({ task }) => `heard: ${task.split("\n")[1]}`,
    Quiet: [bash("echo in | rlm_query --async Slow"), "finished"],
    Told: [bash("rlm_query --async --notify $$ Slow"), "waiting"],
    Parent: call("rlm_query", { prompt: "Told" }),
    Slow: { text: "slow answer", delay: 1000 },
  });
  const w = await world(t, script, { env, repo: "git" });
  const quiet = await w.pi("Quiet");
  const job = JSON.parse(firstText(quiet));
  await until(() => existsSync(job.sentinel));
  assert.deepEqual([quiet.answer, w.read(job.sentinel), w.read(job.output)], ["finished", "0\n", "slow answer\n"]);
  assert.equal((await w.pi("Told")).answer, "heard: slow answer");
  assert.match((await w.pi("Parent")).answer, /^heard: slow answer/);
});

test("a job whose agent is stopped, or whose Pi is killed, still leaves its sentinel", async (t) => {
  const script = story({
    Go: call("rlm_query", { prompt: "Work" }),
    Work: [bash("rlm_query --async Hang"), { fault: "hang" }],
    Hang: { fault: "hang" },
  });
  for (const [stop, code] of [
    [(pi) => pi.send({ type: "abort" }), "130\n"],
    [(pi) => pi.process.kill("SIGKILL"), "1\n"],
  ] as const) {
    const w = await world(t, script, { env, repo: "git" });
    const pi = w.rpc();
    await pi.send({ type: "prompt", message: "Go" });
    const { sentinel } = JSON.parse(await until(() => w.model.asked("Work")[1]?.results[0]));
    await stop(pi);
    assert.equal(await until(() => existsSync(sentinel) && w.read(sentinel)), code);
  }
});

test("interrupting or killing a command cancels its child", async (t) => {
  const w = await world(t, story({ Wait, Hang: { fault: "hang" } }));
  const { address } = await waitingAgent(w);
  const statuses = async () =>
    JSON.parse((await w.run(YPI, ["trace", "--json"], address)).stdout).children.map(({ status }) => status);
  for (const [index, signal] of (["SIGINT", "SIGKILL"] as const).entries()) {
    const run = w.start(YPI, ["query", "--context", "none", "Hang"], address);
    await until(() => w.model.asked("Hang").length > index);
    run.process.kill(signal);
    assert.equal((await run.ended).code, signal === "SIGINT" ? 130 : null);
    await until(async () => (await statuses())[index] === "cancelled");
  }
});

test("a wrong token is refused, and another user cannot open the socket", async (t) => {
  const w = await world(t, story({ Wait }));
  const { address } = await waitingAgent(w);
  for (const args of [["query", "Hi"], ["cost"], ["sessions"]]) {
    const run = await w.run(YPI, args, { ...address, YPI_TOKEN: "0".repeat(32) });
    assert.deepEqual([run.code, run.stdout], [1, ""]);
    assert.match(run.stderr, /^Refused: YPI_TOKEN/);
  }
  assert.equal(w.model.count, 1);
  assert.equal(statSync(dirname(address.YPI_SOCKET)).mode & 0o777, 0o700);
  // Only root can become another user.
  if (process.getuid?.() !== 0) return;
  const attempt = `process.setgid(65534); process.setuid(65534);
    net.connect(process.argv[1], () => process.exit()).on("error", ({ code }) => console.log(code))`;
  assert.equal(spawnSync(process.execPath, ["-e", attempt, address.YPI_SOCKET]).stdout.toString(), "EACCES\n");
});

test("malformed requests get an error, and Pi goes on", async (t) => {
  const w = await world(t, (request) => (request.task === "Wait" && request.turn === 0 ? Wait : "fine"));
  const { pi, address } = await waitingAgent(w);
  const random = seeded(5);
  const pick = <T>(choices: T[]): T => choices[Math.floor(random() * choices.length)];
  const noise = () => Buffer.from(Array.from({ length: random() * 200 }, () => random() * 256));
  const odd = () => pick([null, -1, 1e99, "", "\0", "\ud800", true, [], [[]], {}, { type: 7 }, "x".repeat(5000)]);
  const request = () => ({
    ...{ do: "call", tool: pick(["rlm_query", "rlm_map", "rlm_jobs", "bash", "rlm_serve"]), stdin: random() < 0.5 },
    args: { prompt: "Hi", [pick(["prompt", "tools", "schema", "lines", "items", "model", "resume", "action"])]: odd() },
    env: { [pick(["RLM_TIMEOUT", "RLM_BUDGET", "RLM_MAX_DEPTH"])]: pick(["", "-1", "1e30", "18446744073709551615"]) },
    ...(random() < 0.3 ? { [pick(["do", "tool", "args", "env", "cwd", "stdin", "notify"])]: odd() } : {}),
  });
  const frames = () =>
    pick([Buffer.alloc(4), Buffer.from([255, 255, 255, 255]), Buffer.from([0, 0, 0, 9, 1]), noise()]);
  const exchange = (bytes: Buffer) =>
    new Promise<string>((resolve) => {
      let reply = "";
      const socket = connect(address.YPI_SOCKET).on("error", () => {});
      socket.on("data", (data) => (reply += data)).on("close", () => resolve(reply));
      socket.end(bytes);
    });
  for (let round = 0; round < 500; round++) {
    const whole = Buffer.concat([Buffer.from(`${address.YPI_TOKEN}\n${JSON.stringify(request())}\n`), frames()]);
    const flipped = whole.map((byte) => (random() < 0.01 ? random() * 256 : byte)) as Buffer;
    const bytes = pick([whole, whole, flipped, whole.subarray(0, random() * whole.length), noise()]);
    const { done } = JSON.parse((await exchange(bytes)).trim().split("\n").at(-1) ?? "");
    assert.doesNotMatch(done.text, /Internal error/, bytes.toString());
  }
  assert.equal((await w.run(YPI, ["query", "Hi"], address)).stdout, "fine\n");
  assert.equal(pi.stderr, "");
});
