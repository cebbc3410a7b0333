import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { call, seeded, story, world, YPI } from "../kit/index.ts";
import { json, landed, plan, statuses, task } from "./tasks-kit.ts";

const unused = () => ({ status: 400 });

test("ready follows blockers and priorities, and list shows what blocks what", async (t) => {
  const w = await world(t, unused, { repo: "git" });
  assert.equal((await task(w, "add", "Parse")).stdout, "t1\n");
  await task(w, "add", "- Show\nmore", "--blocked-by", "t1");
  await task(w, "add", "Urgent", "--priority", "5");
  await task(w, "add", "Ship", "--blocked-by", "t2,t3");
  assert.equal((await task(w, "ready")).stdout, "t3  Urgent\nt1  Parse\n");
  assert.match((await task(w, "update", "t1", "--blocked-by", "t4")).stderr, /block each other: t1 → t4 → t2 → t1/);
  assert.match((await task(w, "add", "Lost", "--blocked-by", "t9")).stderr, /no task t9/);
  await task(w, "update", "t3", "--status", "done", "--response", "Easy", "--commit", "abc");
  const { response, commit } = await json(w, "show", "t3");
  assert.deepEqual([response, commit], ["Easy", "abc"]);
  assert.deepEqual((await task(w, "list")).stdout.split("\n"), [
    "ID  STATUS  WAITS FOR  BLOCKS  TASK",
    "t1  todo               t2      Parse",
    "t2  todo    t1         t4      - Show",
    "t3  done                       Urgent",
    "t4  todo    t2                 Ship",
    "",
  ]);
});

test("ready stays right through any series of updates", async (t) => {
  const [w, random] = [await world(t, unused, { repo: "git" }), seeded(3)];
  const pick = () => `t${1 + Math.floor(random() * 6)}`;
  await plan(w, [
    { body: "a", blocked_by: ["t2", "t3", "t3"] },
    { body: "b", status: "done" },
    ...Array(4).fill({ body: "c" }),
  ]);
  for (let step = 0; step < 40; step++) {
    const tasks = await json(w, "list");
    const isDone = (id: string) => tasks.find((task) => task.id === id).status === "done";
    assert.deepEqual(
      await json(w, "ready"),
      tasks.filter((task) => task.status === "todo" && task.blocked_by.every(isDone)),
    );
    await task(
      w,
      "update",
      pick(),
      ...(random() < 0.3 ? ["--blocked-by", `${pick()},${pick()}`] : ["--status", random() < 0.5 ? "done" : "todo"]),
    );
  }
});

test("a ledger is shared by worktrees, moves with its repository, and stays out of a copy", async (t) => {
  const w = await world(t, unused, { repo: "git" });
  const ids = await Promise.all(Array.from({ length: 8 }, () => task(w, "add", "One of many")));
  assert.equal(new Set(ids.map(({ stdout }) => stdout)).size, 8);
  const count = async (dir: string) =>
    JSON.parse((await w.run(YPI, ["task", "list", "--json"], {}, join(w.dir, dir))).stdout).length;
  w.sh("git worktree add -q ../linked && cp -r . ../copy");
  assert.deepEqual([await count("linked"), await count("copy")], [8, 0]);
  w.sh("mv ../project ../moved");
  assert.equal(await count("moved"), 8);
});

test("an import gives the same ledger, or names its bad line and changes nothing", async (t) => {
  const [w, other] = [await world(t, unused, { repo: "git" }), await world(t, unused, { repo: "git" })];
  await plan(w, [{ body: "'a' \"b\" $(c)\n\u2028é", blocked_by: ["t2"], paths: ["src/**"] }, { body: "Second" }]);
  await task(w, "start", "t2");
  await task(w, "finish", "t2", "--no-check");
  const exported = (await task(w, "export")).stdout;
  assert.match(exported, /"receipts":\[\{"outcome":"landed"/);
  for (const [line, cause] of [
    ['{"id":"x","body":"Cut', /line 3/],
    ['{"id":"x","body":"b","blockedBy":["t1"]}', /line 3: unknown field `blockedBy`/],
    ['{"id":"x","body":"b","blocked_by":["y"]}', /line 3: There is no task y/],
    ['{"id":"x","body":"b","blocked_by":["x"]}', /line 3: These tasks would block each other/],
    ['{"id":"x","body":"b","priority":"high"}', /line 3: .*in priority/],
    ['{"id":"t1","body":"b"}', /line 3: t1 is also on line 1/],
  ]) {
    other.write({ "../bad": `${exported}${line}\n{"id":"z","body":"Fine"}\n` });
    assert.match((await task(other, "import", "../bad")).stderr, cause);
    assert.deepEqual(await json(other, "list"), []);
  }
  other.write({
    "../good": `\ufeff${exported.replaceAll("\n", "\r\n\r\n")}`,
    "../new": '{"id":"t1","body":"New","paths":null}',
  });
  assert.deepEqual(await json(other, "import", "../good"), { imported: 2 });
  assert.deepEqual(await json(other, "import", "../good"), { imported: 0 });
  assert.match((await task(other, "import", "../new")).stderr, /A different task t1 exists/);
  assert.equal((await task(other, "export")).stdout, exported);
  assert.deepEqual(await json(other, "import", "../new", "--replace"), { imported: 1 });
});

for (const repo of ["git", "jj", "colocated"] as const) {
  test(`${repo}: what is saved while finish runs is kept as a change`, async (t) => {
    const w = await world(t, unused, { repo, files: { a: "old\n" } });
    await plan(w, [{ body: "First" }]);
    const { workspace } = await json(w, "start", "t1");
    w.write({ [`${workspace}/a`]: "landed\n" });
    const { stderr } = await task(w, "finish", "t1", "--check", `echo late > '${workspace}/a'`);
    assert.equal(w.read("a"), "landed\n");
    w.sh(`'${YPI}' jobs apply ${stderr.match(/ypi jobs diff (\w+)/)[1]}`);
    assert.equal(w.read("a"), "late\n");
  });

  test(`${repo}: start, preflight and finish land work done by hand`, async (t) => {
    const w = await world(t, unused, { repo, files: { a: "old\n", mine: "old\n" } });
    await plan(w, [{ body: "First", check: "grep -q one a", paths: ["a"] }, { body: "Second" }]);
    const [one, two] = [(await json(w, "start", "t1")).workspace, (await json(w, "start", "t2")).workspace];
    w.write({
      [`${one}/a`]: "wrong\n",
      [`${one}/stray`]: "",
      [`${two}/a`]: "two\n",
      a: "unsaved\n",
      mine: "unsaved\n",
    });
    const { needs } = await json(w, "preflight", "t1");
    assert.match(needs.join("\n"), /outside the task's paths \(a\): stray.*\n.*in the way: a/);
    w.sh(`rm ${one}/stray; echo old > a`);
    assert.equal((await task(w, "preflight", "t1")).code, 0);
    assert.match((await task(w, "finish", "t1")).stderr, /failed with exit code 1/);
    w.write({ [`${one}/a`]: "one\n" });
    assert.match((await w.run(YPI, ["task", "finish", "t1"], {}, one)).stdout, /^Landed t1 on main/);
    assert.deepEqual([w.read("a"), w.read("mine")], ["one\n", "unsaved\n"]);

    assert.match((await task(w, "finish", "t2")).stderr, /t2 has no check/);
    assert.match((await task(w, "finish", "t2", "--no-check")).stderr, /Conflict in a/);
    assert.match(w.read(`${two}/a`), /^<{7}/);
    assert.equal((await task(w, "finish", "t2", "--no-check")).code, 1);
    w.write({ [`${two}/a`]: "one\ntwo\n" });
    await task(w, "finish", "t2", "--no-check");
    assert.deepEqual([await statuses(w), w.read("a")], [["done", "done"], "one\ntwo\n"]);
    assert.deepEqual(
      landed(w, repo),
      (await json(w, "list")).map(({ id, commit }) => [id, commit]),
    );
  });
}

test("rlm_task is declared only where there are tasks, and a check passes the gates", async (t) => {
  const add = (check: string) => call("rlm_task", { action: "add", body: "More", blocked_by: ["t1"], check });
  const w = await world(
    t,
    story({ Hello: "Hi", Plan: [add("rm -rf x"), add("touch ran"), call("rlm_task", { action: "list" })] }),
    {
      repo: "git",
      settings: { recursive: { deny: ["rm"] } },
    },
  );
  await task(w, "list");
  await w.pi("Hello");
  assert.ok(!w.model.requests[0].tools.includes("rlm_task"));
  await task(w, "add", "First");
  const { results, answer } = await w.pi("Plan");
  assert.match(results[0].text, /not allowed/);
  assert.equal(answer, "t1 [todo] First\nt2 [todo after t1] More");
  assert.equal((await json(w, "show", "t2")).check, "touch ran");
  assert.ok(!existsSync(join(w.project, "ran")));
});

test("tasks that one turn adds are numbered in its order, so each may wait for the one before", async (t) => {
  const add = (n) => [
    "rlm_task",
    { action: "add", body: `Step ${n}`, blocked_by: [`t${n}`], ...(n % 2 && { check: "true" }) },
  ];
  const steps = [1, 2, 3, 4, 5, 6];
  const w = await world(t, story({ Plan: [{ calls: steps.map(add) }] }), { repo: "git" });
  await task(w, "add", "First");
  const { answer } = await w.pi("Plan");
  assert.equal(answer, steps.map((n) => `t${n + 1} [todo after t${n}] Step ${n}`).join("\n"));
});

test("a worker's shell reads the ledger but cannot change it, and a mistyped option is no task", async (t) => {
  const command = "ypi task list; ypi task add x --check 'git push'; ypi task update t1 --status done";
  const w = await world(t, story({ Try: [call("bash", { command })] }), { repo: "colocated" });
  await plan(w, [{ body: "Try", check: "true" }]);
  const { answer } = (await json(w, "run")).results[0].envelope;
  assert.match(answer, /^t1 +in_progress +Try$/m);
  assert.equal(answer.match(/^Refused: this agent may only read tasks/gm).length, 2);
  assert.ok(w.model.requests[0].tools.includes("rlm_task"));
  assert.match((await task(w, "add", "--chek")).stderr, /no option --chek/);
  assert.deepEqual(await statuses(w), ["done"]);
});

test("a plan that has grown can be imported again after its tasks are done", async (t) => {
  const w = await world(t, () => "unused", { repo: "git" });
  w.write({ "../plan": '{"id":"a","body":"First"}\n' });
  await task(w, "import", "../plan");
  await task(w, "update", "a", "--status", "done", "--response", "Fine");
  w.write({ "../plan": '{"id":"a","body":"First"}\n{"id":"b","body":"Second"}\n' });
  assert.deepEqual(await json(w, "import", "../plan"), { imported: 1 });
  assert.deepEqual(
    (await json(w, "list")).map(({ status }) => status),
    ["done", "todo"],
  );
});
