// What `ypi task run` says and records: before it spends, in its commits, and afterwards.

import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, story, world, YPI } from "../kit/index.ts";
import { json, obedient, plan, statuses, task } from "./tasks-kit.ts";

test("a check whose program does not exist costs nothing, unless the task could create it", async (t) => {
  const w = await world(t, obedient(), { repo: "git", files: { ".gitignore": "node_modules\n", "web/a": "" } });
  w.write({ "node_modules/.bin/lint": "#!/bin/sh\n" });
  w.sh("chmod +x node_modules/.bin/lint");
  const create = (file: string) => `printf '#!/bin/sh\\n' > ${file}; chmod +x ${file}`;
  await plan(w, [
    { body: "touch a", check: "cd web && CI=1 no-such-program -q" },
    { body: "touch b", check: "./verify.sh", paths: ["b"] },
    { body: "touch c", check: ".venv/bin/pytest" },
    { body: "touch d", check: "lint" },
    { body: create("web/new.sh"), check: "cd web && ./new.sh", paths: ["web"] },
    { body: "touch f", check: "umask && node_modules/.bin/lint" },
    { body: "touch g", check: "no-such-program || test -e g" },
  ]);
  const { results } = await json(w, "run", "-j", "2");
  const errors = Object.fromEntries(results.map(({ id, error }) => [id, error]));
  assert.match(errors.t1, /needs the program no-such-program, which does not exist/);
  assert.match(errors.t2, /program \.\/verify\.sh/);
  assert.match(errors.t3, /program \.venv\/bin\/pytest/);
  assert.match(errors.t4, /Name it as node_modules\/\.bin\/lint/);
  assert.deepEqual([await statuses(w), w.model.count], [["todo", "todo", "todo", "todo", "done", "done", "done"], 6]);

  await task(w, "update", "t1", "t2", "t3", "t4", "--check", "");
  const run = await task(w, "run", "--check", "pytset");
  assert.match(run.stdout, /program pytset.*\nt2 was not started, as the run ended first: touch b\n/);
  assert.deepEqual([run.code, w.model.count], [1, 6]);
});

for (const repo of ["git", "jj"] as const) {
  test(`${repo}: a commit's message holds the whole task`, async (t) => {
    const w = await world(t, obedient(), { repo });
    const long = `touch a # ${"and so on ".repeat(9)}to the end`;
    await plan(w, [{ body: `${long}\nMore.` }, { body: "touch b\r\n\r\n# Why\r\nBecause.\r\n" }, { body: "touch c" }]);
    const { results } = await json(w, "run", "--no-check");
    const show = repo === "git" ? "git log -1 --format=%B" : "jj log --no-graph -T description -r";
    assert.deepEqual(
      results.map(({ commit }) => w.sh(`${show} ${commit}`).trimEnd()),
      [
        `${long.slice(0, 72)}…\n\n${long}\nMore.\n\nTask: t1`,
        "touch b\n\n# Why\nBecause.\n\nTask: t2",
        "touch c\n\nTask: t3",
      ],
    );
  });
}

test("jj: a task that is longer than a command line lands", async (t) => {
  const w = await world(t, obedient(), { repo: "jj" });
  await plan(w, [{ body: `touch a\n${"long ".repeat(40_000)}end`, check: "true" }]);
  assert.equal((await json(w, "run")).results[0].error, null);
  assert.match(w.sh("jj log --no-graph -T description -r main"), /long end\n\nTask: t1\n$/);
});

test("the run names what it did not start, and the trace, the cost and the transcripts show it", async (t) => {
  const script = story({
    "has not landed": [call("rlm_query", { prompt: "Advise again" }), "Gave up"],
    Delegate: [call("rlm_query", { prompt: "Advise" }), "Asked"],
    Advise: "Some advice",
    Write: [call("write", { path: "a", content: "a" }), "Written"],
  });
  const w = await world(t, script, { repo: "git" });
  await plan(w, [
    { body: "Delegate", check: "false" },
    { body: "Write", check: "true" },
    { body: "Later", check: "true", blocked_by: ["t1", "t2"] },
  ]);
  const run = await task(w, "run", "-i", "2");
  assert.match(run.stdout, /\nt3 was not started, as it waits for t1 \(failed\): Later\n1 landed, 1 failed, 1 not/);

  const ypi = async (...args: string[]) => (await w.run(YPI, args)).stdout;
  const { cost, calls } = JSON.parse(await ypi("cost", "--json"));
  assertDollars(cost, w.model.bill);
  assert.equal(calls, 4);
  assert.match(
    await ypi("trace"),
    /\n├─ t1 +failed .*Delegate.*\n│ {2}├─ t1\/c1 +ok .*Advise\n│ {2}└─ t1\/2\/c1 +ok .*Advise again\n└─ t2 +ok .*Write\n$/,
  );
  assert.equal((await ypi("trace", "--list")).trim().split("\n").length, 1);
  assert.equal((await ypi("sessions", "list")).match(/\.jsonl/g).length, 4);
  assert.match(await ypi("sessions", "read", "t2"), /assistant: Written/);
  assert.match(await ypi("sessions", "grep", "some advice"), /Some advice/);
});

test("what a worker or a child leaves running gets SIGTERM and time to end, then SIGKILL", async (t) => {
  const daemon = (name: string, trap: string) =>
    `setsid bash -c 'trap "${trap}" TERM; echo $$ > ~/out/${name}.pid; while :; do sleep 0.05; done' &> /dev/null &
    until test -s ~/out/${name}.pid; do sleep 0.01; done`;
  const polite = (name: string) => daemon(name, `sleep 0.2 && echo saved > ~/out/${name}; exit`);
  const script = story({
    Work: [call("bash", { command: polite("worker") }), call("rlm_query", { prompt: "Build" }), "Done"],
    Build: [call("bash", { command: `${polite("child")}\n${daemon("deaf", "")}` }), "Built"],
  });
  const w = await world(t, script, { repo: "git" });
  w.sh("mkdir ~/out");
  await plan(w, [{ body: "Work", check: "true" }]);
  assert.equal((await task(w, "run")).code, 0);
  assert.equal(w.sh("cat ~/out/worker ~/out/child"), "saved\nsaved\n");
  assert.doesNotMatch(w.sh('ps -o stat= -p "$(cat ~/out/*.pid | paste -sd, -)" || true'), /^[^Z]/m);
});
