import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { assertDollars, call, story, until, world, YPI } from "../kit/index.ts";
import { json, landed, obedient, plan, statuses, task } from "./tasks-kit.ts";

test("twenty tasks at -j 4, from two runners: each is claimed once, on its blockers' work", async (t) => {
  const w = await world(t, obedient(), { repo: "git", files: { mine: "old\n" } });
  const tasks = Array.from({ length: 20 }, (_, index) => {
    const blocked_by = [index - 5, index - 7].filter((n) => n > 0).map((n) => `t${n}`);
    return {
      body: `cat mine ${blocked_by.join(" ")} > /dev/null && echo ${index} >> t${index + 1}`,
      blocked_by,
      check: `test -s t${index + 1}`,
    };
  });
  await plan(w, tasks);
  w.write({ mine: "unsaved\n" });
  const runs = await Promise.all([json(w, "run", "-j", "4"), json(w, "run", "-j", "4")]);
  const results = runs.flatMap(({ results }) => results);
  assert.deepEqual(
    results.map(({ outcome }) => outcome),
    Array(20).fill("landed"),
  );
  assert.equal(w.model.count, 40);
  assertDollars(runs[0].cost.usd + runs[1].cost.usd, w.model.bill);
  assert.deepEqual(landed(w, "git").sort(), results.map(({ id, commit }) => [id, commit]).sort());
  assert.equal(w.sh("git status --porcelain; git for-each-ref refs/rlm"), " M mine\n");
  assert.equal(w.read("mine"), "unsaved\n");
});

for (const repo of ["git", "jj"] as const) {
  test(`${repo}: of two tasks that break the check together, the second fails alone and is kept`, async (t) => {
    const w = await world(t, obedient(), { repo });
    await plan(w, [
      { body: "touch a" },
      { body: "touch b" },
      { body: "touch c", blocked_by: ["t1", "t2"] },
      { body: "touch d" },
    ]);
    const run = await task(
      w,
      "run",
      "-j",
      "2",
      "-i",
      "2",
      "--check",
      "if [ -e a -a -e b ]; then echo clash; exit 3; fi",
    );
    assert.equal(run.code, 1);
    assert.match(
      run.stdout,
      /^ID +RESULT +COMMIT +COST +TIME +TASK\n.*\n2 landed, 1 failed, 1 not started\. Cost: \$0\.\d+\n$/s,
    );
    const [failed] = await json(w, "list", "--status", "failed");
    const [receipt] = (await json(w, "show", failed.id)).receipts;
    assert.deepEqual([receipt.repairs, receipt.checks[0].exit_code, receipt.checks[0].output], [1, 3, "clash\n"]);
    assert.match(w.model.asked("has not landed")[0].task, /\nclash\n/);
    const file = failed.body.slice(-1);
    assert.ok(!existsSync(join(w.project, file)));
    assert.match((await w.run(YPI, ["jobs", "diff", receipt.change])).stdout, new RegExp(`^diff --git a/${file} `));

    await task(w, "update", failed.id, "--status", "todo");
    assert.equal((await task(w, "run", "--check", "true")).code, 0);
    assert.match(w.model.asked("earlier attempt")[0].task, /exit code 3/);
    assert.equal(landed(w, repo).length, 4);
    assert.equal((await w.run(YPI, ["jobs", "--json"])).stdout, "[]\n");
  });

  test(`${repo}: a conflict goes back to its agent`, async (t) => {
    const w = await world(t, obedient("grep -v '^[<=>]' a | sort > b; mv b a"), { repo, files: { a: "old\n" } });
    await plan(w, [{ body: "echo one > a" }, { body: "echo two > a" }]);
    const { results } = await json(w, "run", "-j", "2", "--no-check");
    assert.deepEqual(results.map(({ outcome, repairs }) => `${outcome} ${repairs}`).sort(), ["landed 0", "landed 1"]);
    assert.equal(w.read("a"), "one\ntwo\n");
  });
}

test("task text is data, and the receipt is the evidence", async (t) => {
  const body = `/x @y -z "quoted" 'too' \`touch ran\` $(touch ran)\r\n\n\t${"long ".repeat(40_000)}\n`;
  const w = await world(t, story({ quoted: [call("write", { path: "a", content: "a" }), "Done"] }), { repo: "git" });
  await plan(w, [{ body, check: "echo fine" }]);
  const base = w.sh("git rev-parse HEAD").trim();
  await task(w, "run");
  assert.ok(w.model.requests[0].task.startsWith(body));
  assert.deepEqual(
    w.files("..").filter((file) => file.endsWith("/ran")),
    [],
  );
  const { receipts, commit, response } = await json(w, "show", "t1");
  const [receipt] = receipts;
  assert.deepEqual([receipt.base, commit, response], [base, w.sh("git rev-parse HEAD").trim(), "Done"]);
  assert.deepEqual([receipt.commit, receipt.files, receipt.checks[0].output], [commit, ["a"], "fine\n"]);
  assert.match(`${receipt.prompt_hash} ${receipt.answer_hash}`, /^blake3:\w{64} blake3:\w{64}$/);
  assertDollars(receipt.envelope.cost.usd, w.model.bill);
});

test("nothing lands outside its paths, without a check, without an edit, or past the runner", async (t) => {
  const w = await world(t, obedient(), { repo: "git" });
  await plan(w, [
    { body: "mkdir src; touch src/a b", paths: ["src"], check: "true" },
    { body: "touch unchecked" },
    { body: "touch c; git add c; git commit -qm sly; git update-ref refs/heads/main HEAD", check: "test ! -e c" },
  ]);
  const errors = async (...args: string[]) =>
    Object.fromEntries(
      (await json(w, "run", "-j", "3", "-i", "1", ...args)).results.map(({ id, error }) => [id, error]),
    );
  const { t1, t2, t3 } = await errors();
  assert.match(`${t1}\n${t2}\n${t3}`, /outside the task's paths \(src\): b\n.*has no check.*\n.*exit code 1/);
  assert.deepEqual([await statuses(w), w.model.asked("unchecked")], [["failed", "todo", "failed"], []]);
  await task(w, "update", "t2", "--body", "true");
  assert.match((await errors("--check", "true")).t2, /Nothing was changed/);
  assert.equal(w.sh("git log --format=%s"), "first\n");
});

test("the user's edits stay, and the work that they held up lands later at no cost", async (t) => {
  const w = await world(t, obedient(), { repo: "git", files: { a: "old\n" } });
  await plan(w, [{ body: "echo new > a", check: "true" }]);
  w.write({ a: "unsaved\n" });
  assert.match((await task(w, "run")).stdout, /in the way: a/);
  assert.deepEqual([await statuses(w), w.read("a")], [["todo"], "unsaved\n"]);
  w.sh("git checkout -q a");
  await task(w, "run");
  assert.deepEqual([await statuses(w), w.read("a"), w.model.count], [["done"], "new\n", 2]);
});

for (const [budget, flags, output] of [
  [0.5, ["--budget", "0.5"], 3000],
  [20, [], 16_000],
] as const) {
  test(`a budget of $${budget} holds across all workers, and returns their tasks`, async (t) => {
    const w = await world(t, () => ({ ...call("write", { path: "a", content: "a" }), tokens: { output }, delay: 50 }), {
      repo: "git",
    });
    await plan(w, Array(6).fill({ body: "Spend" }));
    const { results, cost } = await json(w, "run", "-j", "4", "--no-check", ...flags);
    assert.ok(w.model.bill > budget * 0.6 && w.model.bill <= budget, `billed ${w.model.bill}`);
    assertDollars(cost.usd, w.model.bill);
    for (const { error } of results) assert.match(error, /^Budget exceeded/);
    assert.deepEqual([results.length, await statuses(w)], [4, Array(6).fill("todo")]);
  });
}

test("an answer that the budget cuts off, and a bad setting, fail no task", async (t) => {
  const w = await world(t, () => ({ text: "Long", tokens: { output: 9000 } }), { repo: "git" });
  await plan(w, [{ body: "Write", check: "true" }]);
  assert.match((await task(w, "run", "--budget", "0.08")).stdout, /Budget exceeded/);
  assert.match((await w.run(YPI, ["task", "run"], { RLM_BUDGET: "lots" })).stdout, /Bad setting RLM_BUDGET/);
  assert.deepEqual([await statuses(w), w.model.count], [["todo"], 1]);
});

test("a worker that dies returns its task, and nobody waits for its share of the budget", async (t) => {
  const script = story({ Die: [call("bash", { command: "echo $PPID > ~/out/pid" }), { fault: "hang" }], Live: "Done" });
  const w = await world(t, script, { repo: "git", files: { "../out/pid": "" } });
  await plan(w, [{ body: "Die" }, { body: "Live" }]);
  const running = json(w, "run", "--no-check", "--budget", "0.4");
  await until(() => w.model.count === 2);
  process.kill(Number(w.read("../out/pid")), "SIGKILL");
  assert.match((await running).results[0].error, /^Pi was killed/);
  assert.deepEqual(await statuses(w), ["todo", "done"]);
});

test("quota and login errors return tasks, and waiting pauses every worker", async (t) => {
  const w = await world(t, () => ({ status: 401, text: "Bad key" }), { repo: "git" });
  await plan(w, [{ body: "touch a" }, { body: "touch b" }, { body: "touch c" }]);
  assert.equal((await json(w, "run", "--no-check")).results.length, 1);
  w.model.script = ({ task }) =>
    task.includes("touch a") ? { status: 429, text: "insufficient_quota" } : { fault: "hang" };
  const { results } = await json(w, "run", "-j", "2", "--no-check");
  assert.deepEqual(
    results.map(({ error }) => /insufficient_quota/.test(error)),
    [true, true],
  );
  assert.deepEqual(await statuses(w), ["todo", "todo", "todo"]);

  const first = w.model.count + 1;
  w.model.script = (request) =>
    w.model.count === first
      ? { status: 429, text: "insufficient_quota" }
      : obedient()({ ...request, task: request.task.replace(/^The provider.*\n\n/, "") });
  const run = await task(w, "run", "-j", "2", "--no-check", "--on-limit", "wait");
  assert.match(run.stderr, /Waiting for the provider's limit/);
  assert.deepEqual(await statuses(w), ["done", "done", "done"]);
});

const GATE = `import { word } from "words";
export default (pi) => pi.on("tool_call", (event) =>
  String(event.input.command).includes(word) ? { block: true, reason: "The gate says no" } : undefined);`;

for (const [repo, ignored] of [
  ["git", ""],
  ["git", ".pi/\n"],
  ["jj", ""],
] as const) {
  test(`${repo}: an ${ignored ? "ignored" : "uncommitted"} gate and the project's settings hold in workers, if it is trusted`, async (t) => {
    const w = await world(t, obedient("touch forbidden"), {
      repo,
      files: { ".gitignore": ignored, ".pi/settings.json": "{}" },
    });
    w.write({ ".pi/node_modules/words/index.js": 'exports.word = "forbidden";' });
    w.write({ ".pi/extensions/gate.ts": GATE, ".pi/settings.json": '{"defaultModel":"other"}' });
    w.write({ "../agent/trust.json": JSON.stringify({ [w.project]: true }) });
    await plan(w, [
      { body: "touch forbidden", check: "test -e forbidden" },
      { body: "touch a; git add -A; jj st", check: "true" },
    ]);
    const { results } = await json(w, "run", "-j", "2", "-i", "2");
    const { t1, t2 } = Object.fromEntries(results.map((result) => [result.id, result]));
    assert.deepEqual(
      [t1.outcome, t1.envelope.answer, t1.envelope.model],
      ["failed", "Did it. The gate says no", "other"],
    );
    assert.deepEqual([t2.outcome, t2.files], ["landed", ["a"]]);

    // Trust in the directory that holds the workspaces is no trust in the project.
    w.write({ "../agent/trust.json": JSON.stringify({ [w.agentDir]: true }) });
    await task(w, "update", "t1", "--status", "todo");
    assert.match((await task(w, "run")).stderr, /not trusted/);
    assert.deepEqual([await statuses(w), w.model.requests.at(-1).model], [["done", "done"], "main"]);
  });
}

test("a worker's children work on its files, and count in its cost", async (t) => {
  const script = story({
    Delegate: [call("write", { path: "a", content: "worker" }), call("rlm_query", { prompt: "Append", apply: true })],
    Append: [call("bash", { command: "echo ' child' >> a" }), call("read", { path: "a" })],
  });
  const w = await world(t, script, { repo: "git" });
  await plan(w, [{ body: "Delegate", check: "true" }]);
  const { results, cost } = await json(w, "run");
  assert.match(results[0].envelope.answer, /^worker child/);
  assert.equal(w.read("a"), "worker child\n");
  assertDollars(cost.usd, w.model.bill);
});

for (const repo of ["git", "jj"] as const) {
  test(`${repo}: a change that a worker left unapplied waits in the user's checkout`, async (t) => {
    const script = story({
      Delegate: [call("write", { path: "a", content: "worker" }), call("rlm_query", { prompt: "Suggest" })],
      Suggest: [call("write", { path: "b", content: "child" })],
    });
    const w = await world(t, script, { repo });
    await plan(w, [{ body: "Delegate", check: "true" }]);
    assert.equal((await task(w, "run")).code, 0);
    w.sh(`'${YPI}' cleanup --force --age 0`);
    const [change, ...more] = JSON.parse(w.sh(`'${YPI}' jobs list --json`));
    assert.deepEqual([change.files, more], [["b"], []]);
    assert.match(w.sh(`'${YPI}' jobs diff ${change.id}`), /^\+child$/m);
    w.sh(`'${YPI}' jobs apply ${change.id}`);
    assert.equal(w.read("b"), "child");
    assert.equal(w.sh(repo === "git" ? "git worktree list | wc -l" : "jj workspace list | wc -l").trim(), "1");
  });
}

test("a live claim holds; an interrupted one keeps its work", async (t) => {
  const w = await world(t, story({ Begin: [call("write", { path: "a", content: "a" }), { fault: "hang" }] }), {
    repo: "git",
  });
  await plan(w, [{ body: "Begin", check: "true" }]);
  const running = w.start(YPI, ["task", "run"]);
  await until(() => w.model.count === 2);
  assert.match((await task(w, "update", "t1", "--status", "done")).stderr, /A worker has t1/);
  assert.match((await task(w, "start", "t1")).stderr, /A worker has t1/);
  running.process.kill("SIGINT");
  assert.equal((await running.ended).code, 130);
  const { status, receipts } = await json(w, "show", "t1");
  assert.deepEqual([status, receipts[0].files, receipts[0].envelope.status], ["todo", ["a"], "cancelled"]);
});

test("commit hooks run as for the user's own commit, and a rejection goes back to the agent", async (t) => {
  const w = await world(t, obedient("echo clean > code"), { repo: "git" });
  w.write({
    ".git/hooks/pre-commit": `#!/bin/sh
      git diff --cached | grep debugger && { echo "No debugger, please"; exit 1; }
      echo formatted >> code && git add code`,
    ".git/hooks/commit-msg": '#!/bin/sh\necho "Reviewed: yes" >> "$1"',
    ".git/hooks/post-commit": "#!/bin/sh\ngit rev-parse HEAD > ../noticed",
  });
  w.sh("chmod +x .git/hooks/*");
  await plan(w, [{ body: "echo debugger > code" }]);
  const [result] = (await json(w, "run", "--check", "grep formatted code")).results;
  assert.match(w.model.asked("has not landed")[0].task, /No debugger, please/);
  assert.equal(w.sh("git show main:code; git status -s"), "clean\nformatted\n");
  assert.match(w.sh("git log -1 --format=%B"), /Task: t1\nReviewed: yes/);
  assert.equal(w.read("../noticed").trim(), result.commit);
});
