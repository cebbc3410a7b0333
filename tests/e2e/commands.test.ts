/** The commands in a bare terminal, where each starts a headless Pi of its own. */

import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import {
  assertDollars,
  call,
  type Options,
  ROOT,
  type Script,
  story,
  until,
  type World,
  world,
  YPI,
} from "../kit/index.ts";

/** A world with the commands on PATH. */
async function terminal(t, script: Script, options: Options = {}) {
  const w = await world(t, script, options);
  const bin = join(w.dir, "bin");
  mkdirSync(bin);
  for (const name of ["ypi", "rlm_query", "rlm_map", "rlm_cost", "rlm_sessions", "rlm_cleanup"]) {
    symlinkSync(YPI, join(bin, name));
  }
  w.env.PATH = `${bin}:${w.env.PATH}`;
  return { w, sh: (line: string, env = {}) => w.run("bash", ["-o", "pipefail", "-c", line], env) };
}

const seen = ({ code, stdout, stderr }) => ({ code, stdout, stderr });
const echoContext: Script = ({ task }) => /<context.*?>\n(.*)\n<\/context>/s.exec(task)?.[1] ?? "no context";
const sentinel = (w: World, job) => until(() => existsSync(job.sentinel) && w.read(job.sentinel));

test("a pipe is the context, stdout is the answer, and rlm_cost is the provider's bill", async (t) => {
  const { w, sh } = await terminal(t, echoContext);
  assert.equal((await sh("rlm_cost")).stdout, "$0.000000\n");
  assert.match((await sh("rlm_cost --json")).stdout, /^\{"cost": 0(\.0)?, "tokens": 0, "calls": 0\}\n$/);
  const run = await sh("echo 'one two' | rlm_query '- Repeat it'");
  assert.deepEqual(seen(run), { code: 0, stdout: "one two\n", stderr: "" });
  assert.equal(w.model.count, 1);
  assert.match(w.model.requests[0].task, /- Repeat it/);
  assert.equal((await sh("rlm_cost")).stdout, `$${w.model.bill.toFixed(6)}\n`);
  const { cost, ...counts } = JSON.parse((await sh("rlm_cost --json")).stdout);
  assertDollars(cost, w.model.bill);
  assert.deepEqual(Object.keys(counts), ["tokens", "calls"]);
  assert.equal(counts.calls, 1);
});

test("an unknown cost is not zero", async (t) => {
  const { sh } = await terminal(t, () => "yes");
  await sh("rlm_query --model scripted/unpriced Hello");
  assert.equal((await sh("rlm_cost")).stdout, "unknown\n");
  assert.equal(JSON.parse((await sh("rlm_cost --json")).stdout).cost, null);
});

test("the tool's parameters are flags, and their files may be saved as on Windows", async (t) => {
  const { w, sh } = await terminal(t, () => '```json\n{ "n": 3 }\n```');
  const utf16 = (text: string) => Buffer.from(`\ufeff${text}\r\n`, "utf16le");
  w.write({ "s.json": utf16('{"type":"object"}'), "p.txt": utf16(`Count é ${"x".repeat(300_000)}`) });
  const run = await sh(
    "rlm_query --tools none --model other --schema s.json --prompt-file p.txt --context-file <(echo abc)",
  );
  assert.deepEqual(seen(run), { code: 0, stdout: '{"n":3}\n', stderr: "" });
  const [{ model, tools, task }] = w.model.requests;
  assert.deepEqual([model, tools], ["other", []]);
  assert.match(task, /^<context>\nabc\n<\/context>\n\nCount é x{300000}/);
  assert.equal(JSON.parse((await sh("rlm_query --json --context text Count")).stdout).status, "ok");
});

test("failures, limits and timeouts have their exit codes, and leave stdout empty", async (t) => {
  const { sh } = await terminal(t, story({ Fail: { status: 400, text: "no such luck" }, Hang: { fault: "hang" } }));
  for (const [line, code, message] of [
    ["rlm_query Fail", 1, /no such luck/],
    ["RLM_TIMEOUT=1 rlm_query Hang", 124, /^Timeout exceeded/],
    ["rlm_query --budget 0.0000001 Hang", 1, /^Budget exceeded/],
    ["RLM_MAX_CALLS=0 rlm_query Hang", 1, /^Max calls exceeded/],
    ["RLM_DEPTH=3 rlm_query Hang", 1, /^Max depth exceeded/],
    ["RLM_DEPTH=deep rlm_query Hang", 1, /^Bad setting RLM_DEPTH/],
    ["RLM_BUDGET=lots rlm_query Hang", 1, /^Bad setting RLM_BUDGET/],
    ["rlm_query", 1, /Usage: rlm_query/],
    ["rlm_query --frok Hang", 1, /no option --frok/],
    ["rlm_query --schema '{' Hang", 1, /schema is not JSON/],
    ["rlm_query --context-file missing.txt Hang", 1, /missing\.txt/],
    ["YPI_PI_BIN=/no/pi rlm_query Hang", 1, /^YPI_PI_BIN is \/no\/pi/],
    ["YPI_PI_BIN=false rlm_query Hang", 1, /^Pi ended before/],
    ["true | rlm_map Hang", 1, /the input is empty/],
  ] as const) {
    const run = await sh(line);
    assert.deepEqual([line, run.code, run.stdout], [line, code, ""]);
    assert.match(run.stderr, message);
  }
});

test("a writing child's change goes to stderr, and --patch prints it", async (t) => {
  const script = story({ Edit: [call("bash", { command: "echo new > a.txt" }), "done"] });
  const { w, sh } = await terminal(t, script, { repo: "git", files: { "a.txt": "old\n" } });
  const run = await sh("rlm_query Edit");
  assert.equal(run.stdout, "done\n");
  const id = /change (\w+) not applied/.exec(run.stderr)?.[1];
  assert.equal(w.read("a.txt"), "old\n");

  assert.match((await sh("rlm_cleanup --age 0")).stdout, /^idle workspace .*Dry run/s);
  assert.match((await sh("rlm_cleanup --age 0 --force")).stdout, /^idle workspace .*Removed/s);
  assert.equal((await sh("rlm_cleanup --age 0")).stdout, "Nothing to remove.\n");
  assert.match((await sh(`ypi jobs diff ${id}`)).stdout, /^\+new$/m);

  assert.equal((await sh("rlm_query --patch Edit | git apply")).code, 0);
  assert.equal(w.read("a.txt"), "new\n");
});

test("an interrupt cancels the child, keeps its edits and ends Pi", async (t) => {
  const script = story({ Edit: [call("write", { path: "a.txt", content: "new\n" }), { fault: "hang" }] });
  const { w } = await terminal(t, script, { repo: "git" });
  const run = w.start(YPI, ["query", "--context", "none", "Edit"]);
  await until(() => w.model.count === 2);
  run.process.kill("SIGINT");
  // Pi shares the command's stderr, so this waits for both.
  await run.ended;
  assert.deepEqual([run.code, run.stdout], [130, ""]);
  assert.match(run.stderr, /c1 cancelled .* change \w+ not applied/);
});

test("a slow pipeline is awaited, and a caller's silent pipe is not", async (t) => {
  const { w, sh } = await terminal(t, echoContext);
  const callersFifo = "mkfifo fifo; exec 3<>fifo; rlm_query Repeat <fifo 3>&-; exit $?";
  const named = w.start(YPI, ["query", "--context-file", "-", "Repeat"]);
  const meant = w.start(YPI, ["query", "Repeat"], { RLM_STDIN: "1" });
  const [slow, socket, fifo, timed] = await Promise.all([
    sh("{ sleep 8; echo late; } | rlm_query Repeat"),
    w.start(YPI, ["query", "Repeat"]).ended,
    sh(callersFifo),
    sh("mkfifo never; rlm_query --timeout 1 --context-file /dev/fd/3 Repeat 3<>never"),
  ]);
  assert.deepEqual(seen(slow), { code: 0, stdout: "late\n", stderr: "" });
  for (const run of [socket, fifo]) {
    assert.deepEqual([run.code, run.stdout], [0, "no context\n"]);
    assert.match(run.stderr, /open but silent/);
  }
  assert.equal(timed.code, 124);
  for (const run of [named, meant]) {
    run.process.stdin.end("at last");
    assert.equal((await run.ended).stdout, "at last\n");
  }
});

test("input that comes after the child has started without it is an error", async (t) => {
  const { w } = await terminal(t, () => ({ fault: "hang" }));
  const run = w.start(YPI, ["query", "Repeat"]);
  await until(() => w.model.count === 1);
  run.process.stdin.write("late");
  assert.equal((await run.ended).code, 1);
  assert.match(run.stderr, /Standard input arrived after .*--context-file -/s);
});

test("a closed stdout is no failure, and a full disk is one", async (t) => {
  const { sh } = await terminal(t, () => "word\n".repeat(12_000));
  for (const line of ["rlm_query Talk | true", "rlm_query Talk <&- >&- 2>&-", "rlm_sessions read --last | true"]) {
    assert.deepEqual(seen(await sh(line)), { code: 0, stdout: "", stderr: "" });
  }
  if (!existsSync("/dev/full")) return;
  const full = await sh("rlm_query Talk > /dev/full");
  assert.equal(full.code, 1);
  assert.match(full.stderr, /Cannot write the output/);
});

test("a gigabyte from a pipe reaches the child whole, and is gone afterwards", async (t) => {
  const { w, sh } = await terminal(t, story({ Measure: call("bash", { command: 'wc -c < "$CONTEXT"' }) }));
  const run = await sh("head -c 1000000000 <(yes 'a line of a very large log') | rlm_query Measure");
  assert.deepEqual([run.code, run.stdout.trim()], [0, "1000000000"]);
  assert.deepEqual(w.files("../agent/recursive/scratch"), []);
});

test("rlm_map prints a JSON line for each piece, or what reduce makes of them", async (t) => {
  const { sh } = await terminal(
    t,
    (request) => {
      if (request.task.includes("Combine")) return "all together";
      return request.task.includes("poison") ? { status: 400, text: "cannot" } : echoContext(request);
    },
    { files: { "a.txt": "A\n", "b.txt": "B\n" } },
  );
  const piped = await sh("seq 4 | rlm_map --lines 2 Repeat");
  assert.equal(piped.stderr, "");
  assert.deepEqual(
    piped.events.map((row) => [row.index, row.first_line, row.status, row.answer]),
    [
      [0, 1, "ok", "1\n2"],
      [1, 3, "ok", "3\n4"],
    ],
  );
  const reduced = await sh("RLM_SHARED_SESSIONS=0 rlm_map --glob '*.txt' Repeat --reduce Combine");
  assert.deepEqual(seen(reduced), { code: 0, stdout: "all together\n", stderr: "" });
  const failed = await sh("RLM_SHARED_SESSIONS=0 rlm_map --item fine --item poison Repeat");
  assert.deepEqual([failed.code, ...failed.events.map((row) => row.status)], [1, "ok", "failed"]);
  assert.match(failed.stderr, /1 of 2 pieces failed/);
});

test("an --async job leaves a sentinel with its exit code, however it ends", async (t) => {
  const { w, sh } = await terminal(
    t,
    story({ Repeat: echoContext, Fail: { status: 400, text: "no such luck" }, Hang: { fault: "hang" } }),
  );
  const start = async (line: string) => JSON.parse((await sh(line)).stdout);
  const done = await start("echo piped | rlm_query --async Repeat");
  assert.deepEqual(Object.keys(done), ["job_id", "output", "sentinel", "pid"]);
  assert.deepEqual([await sentinel(w, done), w.read(done.output)], ["0\n", "piped\n"]);

  const failed = await start("rlm_query --async Fail");
  assert.equal(await sentinel(w, failed), "1\n");
  assert.match(w.read(failed.output), /no such luck/);

  for (const [signal, code] of [
    ["SIGTERM", "130\n"],
    ["SIGKILL", "137\n"],
  ]) {
    const job = await start("rlm_query --async Hang");
    assert.equal(existsSync(job.sentinel), false);
    process.kill(job.pid, signal);
    assert.equal(await sentinel(w, job), code);
  }
  await until(() => w.sh("ls ../agent/recursive/scratch") === "", "the killed job's Pi to end");

  const refused = await sh("RLM_MAX_CALLS=0 rlm_query --async Repeat");
  assert.deepEqual([refused.code, await sentinel(w, JSON.parse(refused.stdout))], [1, "1\n"]);
  assert.match(refused.stderr, /^Max calls exceeded/);
});

test("a terminal shows progress", async (t) => {
  if (process.platform !== "linux") return t.skip("needs util-linux's script");
  const { sh } = await terminal(t, () => ({ text: "the answer", delay: 700 }));
  const run = await sh("TERM=xterm script -qec 'stty cols 100; rlm_query Hello' /dev/null");
  assert.match(run.stdout, /c1 · \$0\.00 · scripted\/main.*the answer/s);
});

test("rlm_sessions and ypi trace show a finished run, and keep its words as text", async (t) => {
  const hostile = "<script>alert(1)</script>\u001b[31m";
  const { w, sh } = await terminal(
    t,
    story({ Outer: [call("rlm_query", { prompt: `Inner ${hostile}` }), "outer answer"], Inner: `needle ${hostile}` }),
  );
  assert.match((await sh("ypi trace")).stderr, /^No child has run here yet/);
  await sh("rlm_query Outer");
  const trace = JSON.parse((await sh("ypi trace --json")).stdout);
  const [outer] = trace.children;
  assertDollars(trace.cost_usd, w.model.bill);
  assertDollars(outer.own_cost_usd + outer.children[0].cost_usd, w.model.bill);
  const tree = (await sh(`ypi trace ${trace.id.slice(0, 4)}`)).stdout;
  assert.match(tree, /2 calls.*\n└─ c1 +ok .* tok +\$0\.\d+ +Outer\n {3}└─ c2 +ok .* Inner/);
  await sh("ypi trace --html run.html");
  assert.match(w.read("run.html"), /<pre>needle &lt;script&gt;alert\(1\)/);
  assert.doesNotMatch(w.read("run.html"), /<script|https?:/);

  const [first, second] = [`${trace.id}_d1_c1.jsonl`, `${trace.id}_d2_c2.jsonl`];
  const row = (name: string) => `  ${name} +\\d+ bytes +[1-9] msgs  \\d{4}-\\d\\d-\\d\\dT[\\d:]{8}  ok `;
  const list = `^Sessions for trace ${trace.id}:\n\n${row(first)}.* Outer\n${row(second)}`;
  assert.match((await sh("rlm_sessions --trace")).stdout, new RegExp(list));
  assert.match(
    (await sh(`rlm_sessions read ${first}`)).stdout,
    /^=== Session: \S+ ===\n {4}cwd: \S+\n\nuser: .*\nassistant: \[rlm_query\] \{.*\n\[rlm_query result\]: .*\nassistant: outer answer\n\n$/s,
  );
  const last = (await sh("rlm_sessions read --last")).stdout;
  assert.match(last, /^assistant: needle/m);
  assert.ok(!last.includes("\u001b"));
  assert.ok((await sh("rlm_sessions grep -t 'NEED.E'")).stdout.includes(`--- ${second} ---\nassistant: needle`));
  assert.deepEqual(seen(await sh("rlm_sessions grep --absent")), { code: 0, stdout: "", stderr: "" });
  const unshared = await sh("RLM_SHARED_SESSIONS=0 rlm_sessions read --last");
  assert.deepEqual([unshared.code, unshared.stdout], [0, ""]);
  w.write({ "cut.jsonl": `${w.read(outer.transcript)}{"type":"mess` });
  assert.match((await sh("rlm_sessions read cut.jsonl")).stdout, /outer answer\n\ngap: Line \d+ is not JSON/);
});

test("ypi is Pi with the extension, and leaves Pi its own commands", async (t) => {
  const { w, sh } = await terminal(t, story({ Go: call("bash", { command: "rlm_query Sum" }), Sum: "4" }), {
    files: { "extra/extensions/none.ts": "export default () => {};" },
  });
  assert.deepEqual(seen(await sh("ypi -p Go")), { code: 0, stdout: "4\n\n", stderr: "" });
  assert.equal((await sh("ypi install ./extra")).code, 0);
  assert.match(w.read("../agent/settings.json"), /extra/);
  assert.match((await sh("ypi help pi")).stdout, /--no-session/);
  assert.match((await sh("rlm_map --help")).stdout, /Usage: rlm_map .*Examples:/s);
  const complete = "COMP_WORDS=(rlm_query --pat); COMP_CWORD=1; _rlm_query rlm_query --pat rlm_query; echo $COMPREPLY";
  assert.equal((await sh(`source <(ypi completions bash); ${complete}`)).stdout, "--patch\n");
});

test("ypi takes --quiet, and RLM_MODEL chooses the top agent's model unless --model does", async (t) => {
  const { w, sh } = await terminal(t, story({ Go: call("rlm_query", { prompt: "Sum" }), Sum: "4" }));
  for (const [line, model] of [
    ["RLM_PROVIDER=scripted RLM_MODEL=other ypi -q -p Go", "other"],
    ["RLM_MODEL=other ypi --quiet --model scripted/free -p Go", "free"],
    ["RLM_PROVIDER=scripted ypi -p Go", "main"],
  ]) {
    const before = w.model.count;
    assert.deepEqual([line, (await sh(line)).code], [line, 0]);
    assert.deepEqual(
      w.model.requests.slice(before).map((request) => request.model),
      [model, model, model],
    );
  }
});

test("PI_TRACE_FILE has the lines of ypi 0.6, two for each child", async (t) => {
  const script = story({
    Go: [call("rlm_query", { prompt: "Edit" }), call("rlm_jobs", { action: "apply", id: "c1" }), "done"],
    Edit: [call("write", { path: "a.txt", content: "new\n" }), "done"],
    Hang: { fault: "hang" },
  });
  const { w, sh } = await terminal(t, script, { repo: "git" });
  const env = { PI_TRACE_FILE: join(w.dir, "trace.log") };
  await sh("ypi -p Go; RLM_SHARED_SESSIONS=0 RLM_TIMEOUT=3 rlm_query --tools none Hang", env);
  assert.equal(w.read("a.txt"), "new\n");
  const lines = w.read(env.PI_TRACE_FILE).split("\n");
  assert.match(lines[0], /^\[\d\d:\d\d:\d\d\.\d{3}\] depth=0→1 PID=\d+ call=1 trace=\w+ .*prompt: Edit$/);
  assert.match(lines[1], /^\[\d{4}-\S+\] depth=0 COMPLETED exit=0 elapsed=\d+s call=1 /);
  const { cost, tokens } = JSON.parse(lines[1].split("cost=")[1]);
  assert.ok(cost > 0 && tokens > 0);
  assert.match(lines.slice(2).join("\n"), /^.* prompt: \n.* COMPLETED exit=124 .*\n$/);
});

test("ypi doctor passes a sound installation, and names each fault with its fix", async (t) => {
  const { w, sh } = await terminal(t, () => "");
  const sound = await sh("ypi doctor");
  assert.equal(sound.code, 0, sound.stdout);
  assert.match(sound.stdout, /^(ok .*\n){11}$/);
  assert.match(sound.stdout, /confinement +in force/);
  assert.match((await sh("RLM_CONFINE=0 ypi doctor")).stdout, /^warning +confinement +Off, as you have set/m);

  const old = "../node_modules/@mariozechner/pi-coding-agent/cli.js";
  w.write({ [old]: "#!/bin/sh\necho 0.73.1\n", "../agent/recursive/store.sqlite": "not a database".repeat(99) });
  w.sh(`chmod +x ${old}; ln -s ${old} ../bin/pi`);
  const run = await sh("RLM_TIMEOUT=soon ypi doctor --json");
  const found = JSON.parse(run.stdout).filter(({ health }) => health !== "ok");
  assert.deepEqual([run.code, ...found.map(({ name }) => name)], [1, "pi on PATH", "settings", "store"]);
  assert.match(found[0].detail, /npm uninstall -g @mariozechner\/pi-coding-agent/);
  assert.match(found[1].detail, /RLM_TIMEOUT/);
  assert.match(found[2].detail, /Move .*store\.sqlite away/);
});

test("a temporary directory too long for a socket's path does no harm", async (t) => {
  const { w, sh } = await terminal(t, () => "fine");
  const TMPDIR = join(w.dir, "long".repeat(30));
  mkdirSync(TMPDIR);
  assert.deepEqual(seen(await sh("rlm_query Hello", { TMPDIR })), { code: 0, stdout: "fine\n", stderr: "" });
});

test("if the addon does not load, no model is asked", async (t) => {
  const { w, sh } = await terminal(t, () => "unmetered");
  for (const name of ["package.json", "extensions"])
    cpSync(join(ROOT, name), join(w.dir, "copy", name), { recursive: true });
  w.write({ "../copy/native/recursive.node": "damaged" });
  const run = await sh("rlm_query Hello", { YPI_PACKAGE_DIR: join(w.dir, "copy") });
  assert.deepEqual([run.code, w.model.count], [1, 0]);
  assert.match(run.stderr, /addon does not load/);
});

test("the leftovers of a dead Pi, whose number an ancestor now has, stop nothing", async (t) => {
  const { w, sh } = await terminal(t, () => "fine");
  w.write({ [`../pi-recursive-${process.pid}-0a1b2c3d/socket`]: "" });
  assert.deepEqual(seen(await sh("rlm_query Hello", { TMPDIR: w.dir })), { code: 0, stdout: "fine\n", stderr: "" });
});
