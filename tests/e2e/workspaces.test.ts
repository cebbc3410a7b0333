import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { call, PI, story, until, world, YPI } from "../kit/index.ts";

const LINES = Array.from({ length: 80 }, (_, index) => `line ${index + 1};\n`).join("");
const files = { "a.txt": "a\n", "lines.txt": LINES, "src/lib.txt": "lib\n", ".gitignore": "node_modules/\nbuild/\n" };

const bash = (command) => call("bash", { command });
const write = (path, content) => call("write", { path, content });
const query = (prompt, more = {}) => call("rlm_query", { prompt, ...more });
const together = (...answers) => ({ calls: answers.flatMap((answer) => answer.calls) });
const edit = (line, newText) => call("edit", { path: "lines.txt", edits: [{ oldText: `line ${line};`, newText }] });
const numberIn = ({ task }) => Number(task.match(/number (\d+)/)[1]);
const range = (length) => Array.from({ length }, (_, index) => index + 1);
const jobs = (w) => JSON.parse(w.sh(`'${YPI}' jobs list --json`));

/** Holds every request back until `count` have come, so that those children run at the same time. */
function meeting(count, then) {
  let arrived = 0;
  return async (request) => {
    arrived++;
    await until(() => arrived >= count);
    return then(request);
  };
}

for (const repo of ["git", "colocated", "jj"] as const) {
  const either = (git, jj) => (repo === "git" ? git : jj);

  describe(repo, () => {
    test("a child sees a feature branch's uncommitted files, and edits only its own copy", async (t) => {
      const script = story({
        Delegate: query("Look"),
        Look: [write("new.txt", "child\n"), bash("pwd; cat lib.txt new.txt ../loose.txt; ls ..")],
      });
      const w = await world(t, script, { files, repo });
      w.sh(either("git switch -qc feature", "jj bookmark create feature"));
      w.sh("echo edited > src/lib.txt; echo loose > loose.txt; rm a.txt");
      const run = await w.run(PI, [...w.loads, "--mode", "json", "-p", "Delegate"], {}, join(w.project, "src"));
      const { answer, change } = run.results[0].structured;
      assert.match(answer, /\/workspaces\/.*\/project\/src\nedited\nchild\nloose\nlines.txt\nloose.txt\nsrc\n?$/);
      assert.deepEqual([change.files, change.applied], [["src/new.txt"], false]);
      assert.equal(w.sh("ls src"), "lib.txt\n");
      w.sh(either(`'${YPI}' jobs apply ${change.id}`, `jj squash -u --from ${change.id}`));
      assert.equal(w.read("src/new.txt"), "child\n");
      assert.deepEqual(jobs(w), []);
    });

    test("a child's commits, and the edits of one cancelled mid-command, are in its change", async (t) => {
      const commit = either("git add -A && git commit -qm mine", "jj commit -m mine");
      const script = story({
        Delegate: query("Work"),
        Work: [
          bash(`echo > one && ${commit}`),
          write("two", "2"),
          bash('echo > three; touch "$HOME/signs/busy"; sleep 99'),
        ],
      });
      const w = await world(t, script, { files: { ...files, "../signs/.keep": "" }, repo });
      const pi = w.rpc();
      await pi.send({ type: "prompt", message: "Delegate" });
      await until(() => existsSync(join(w.dir, "signs", "busy")));
      await pi.send({ type: "abort" });
      const { status, change } = (await until(() => pi.results[0])).structured;
      assert.deepEqual([status, change.files], ["cancelled", ["one", "three", "two"]]);
      assert.equal(jobs(w).length, 1);
    });

    test("a child cannot touch what the repository shares, and outlives an amend", async (t) => {
      const amend = () => {
        w.sh(`echo amended > a.txt; ${either("git commit -qa --amend -m amended", "jj squash -u")}`);
        return bash(`cat a.txt; ${either("git status -s", "jj diff -s")}`);
      };
      const meddle = () =>
        together(bash(either("git stash pop", "jj bookmark delete main")), bash(`echo x > '${w.project}/a.txt'`));
      const script = story({
        Delegate: query("Work", { apply: true }),
        Work: [write("src/lib.txt", "child\n"), meddle, amend],
      });
      const w = await world(t, script, { files, repo });
      w.sh(either("echo stashed > a.txt; git stash -q", ":"));
      const run = await w.pi("Delegate");
      const [own, direct] = w.model.asked("Work")[2].results;
      assert.match(own, /No stash entries|Deleted 1 bookmark/);
      assert.match(direct, /relative/);
      assert.match(run.answer, /^a\n ?M src\/lib.txt/);
      assert.equal(w.sh("cat a.txt src/lib.txt"), "amended\nchild\n");
      assert.match(w.sh(either("git stash list", "jj bookmark list")), /^stash@\{0\}|^main: /);
    });

    test("a grandchild's change applies to its own parent, even with one workspace allowed", async (t) => {
      const script = story({
        Delegate: query("Middle"),
        Middle: [write("one", "child\n"), query("Inner", { apply: true }), bash("cat two")],
        Inner: bash("cp one two"),
      });
      const w = await world(t, script, { files, repo });
      const { answer, change } = (await w.pi("Delegate", { RLM_MAX_WORKSPACES: "1" })).results[0].structured;
      assert.deepEqual([answer.trim(), change.files], ["child", ["one", "two"]]);
      assert.equal(w.sh("ls"), "a.txt\nlines.txt\nsrc\n");
      assert.equal(jobs(w).length, 1);
    });

    test("eight children edit one file and all apply; a ninth on the same line is refused", async (t) => {
      const script = story({
        Delegate: [
          together(...range(8).map((n) => query(`Edit number ${n}`, { apply: true })), query("Edit number 9")),
          ({ results }) => call("rlm_jobs", { action: "apply", id: results[8].match(/change (\w+)/)[1] }),
        ],
        Edit: [
          (request) => edit(Math.min(numberIn(request), 8) * 9, `by ${numberIn(request)}`),
          meeting(9, () => "ok"),
        ],
      });
      const w = await world(t, script, { files, repo });
      w.sh(either("echo staged > a.txt; git add a.txt", ":"));
      const refusal = (await w.pi("Delegate")).results.at(-1);
      assert.ok(refusal.isError);
      assert.match(refusal.text, /Conflict in lines.txt/);
      assert.equal(
        w.read("lines.txt"),
        range(8).reduce((text, n) => text.replace(`line ${n * 9};`, `by ${n}`), LINES),
      );
      assert.match(w.read(jobs(w)[0].patch_file), /^\+by 9$/m);
      assert.equal(w.sh(either("git status -s", "jj diff -s")), either("M  a.txt\n M lines.txt\n", "M lines.txt\n"));
    });

    test("two Pis start sixteen children at once, and leave no clutter", async (t) => {
      const start = (from) => together(...range(8).map((n) => query(`Write number ${from + n}`, { apply: true })));
      const status = either("git status", "jj status");
      const work = (file) => bash(`for n in 1 2 3; do echo $n > ${file} && ${status} >/dev/null; done; echo $?`);
      const script = story({
        First: start(0),
        Second: start(8),
        Write: [meeting(16, (request) => work(`out${numberIn(request)}`)), meeting(16, ({ results }) => results[0])],
      });
      const w = await world(t, script, { files, repo });
      const runs = await Promise.all([w.pi("First"), w.pi("Second")]);
      assert.deepEqual(
        runs.map((run) => run.stderr),
        ["", ""],
      );
      const results = runs.flatMap((run) => run.results.map(({ structured }) => structured));
      assert.deepEqual(new Set(results.map(({ answer }) => answer.trim())), new Set(["0"]));
      const changes = results.map(({ change }) => change);
      assert.deepEqual(
        changes.map((change) => `${change.files} ${change.applied}`).sort(),
        range(16)
          .map((n) => `out${n} true`)
          .sort(),
      );
      assert.equal(w.sh("ls out* | wc -l").trim(), "16");
      const extra = either(
        "git for-each-ref --format='%(refname)'",
        `jj log --no-graph -r '~::@' -T 'description.first_line() ++ if(divergent, "!") ++ "\n"'`,
      );
      assert.equal(w.sh(extra), either("refs/heads/main\n", ""));
    });

    test("in an npm workspaces monorepo, a child's tests run its own edits", async (t) => {
      const manifest = (fields) => JSON.stringify({ version: "1.0.0", ...fields });
      const monorepo = {
        "package.json": manifest({ workspaces: ["packages/*"], scripts: { test: "node packages/app/test.js" } }),
        "packages/lib/package.json": manifest({ name: "lib" }),
        "packages/lib/index.js": 'module.exports = "parent";',
        "packages/app/package.json": manifest({ name: "app", dependencies: { lib: "1.0.0" } }),
        "packages/app/test.js": 'console.log(require("lib"));',
      };
      const script = story({
        Delegate: query("Fix"),
        Fix: [write("packages/lib/index.js", 'module.exports = "child";'), bash("npm test --silent")],
      });
      const w = await world(t, script, { files: { ...files, ...monorepo }, repo });
      w.sh("npm install --offline --no-audit --no-update-notifier");
      const { answer, change } = (await w.pi("Delegate")).results[0].structured;
      assert.deepEqual([answer.trim(), change.files], ["child", ["packages/lib/index.js"]]);
      assert.equal(w.sh("node packages/app/test.js"), "parent\n");
    });

    test("a resumed child that first delegates ends with one change for all its turns", async (t) => {
      const script = story({
        Delegate: [query("Begin"), query("Carry on", { resume: "c1" })],
        Begin: write("one", "1"),
        "Carry on": query("Inner", { apply: true }),
        Inner: bash("cp one two"),
      });
      const w = await world(t, script, { files, repo });
      const run = await w.pi("Delegate");
      assert.match(run.answer, /applied: 1 file \(two\)/);
      assert.deepEqual(
        jobs(w).map((change) => [change.child, change.files]),
        [["c1", ["one", "two"]]],
      );
    });
  });
}

test("gates judge a child's paths as paths in the user's checkout", async (t) => {
  const gate = `pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    if (toolName !== "write") return;
    const path = process.getBuiltinModule("path").resolve(cwd, input.path);
    if (path.startsWith(cwd + "/secrets/")) return { block: true, reason: "protected" };
    if (!path.startsWith(cwd + "/")) return { block: true, reason: "outside" };
  });`;
  const attempts = ({ results }) => {
    const own = results[0].trim();
    const paths = ["secrets/a", `${w.project}/secrets/b`, `${own}/secrets/c`, "ok1", `${w.project}/ok2`, `${own}/ok3`];
    return together(...paths.map((path) => write(path, "x")));
  };
  const script = story({ Delegate: query("Try"), Try: [bash("pwd"), attempts] });
  const w = await world(t, script, { files, repo: "git", extensions: [gate] });
  const { answer, change } = (await w.pi("Delegate")).results[0].structured;
  assert.match(answer, /^protected\nprotected\nprotected\n/);
  assert.deepEqual(change.files, ["ok1", "ok2", "ok3"]);
  assert.equal(w.sh("git status -s"), "");
});

test("a background child keeps the files of the moment it was started", async (t) => {
  const look = async () => {
    await until(() => w.read("a.txt") === "later\n");
    return bash("cat a.txt");
  };
  const script = story({
    Delegate: [
      query("Look", { background: true }),
      write("a.txt", "later\n"),
      call("rlm_jobs", { action: "wait", id: "c1" }),
    ],
    Look: [look],
  });
  const w = await world(t, script, { files, repo: "git" });
  assert.match((await w.pi("Delegate")).answer, /^a\n/);
});

test("children that only read, or call no tool, pay for no workspace", async (t) => {
  const script = story({
    Delegate: together(query("Read", { tools: "read" }), query("Think"), query("Think", { tools: "none" })),
    Read: together(call("read", { path: "a.txt" }), bash("git log --format=%s")),
    Think: "done",
  });
  const w = await world(t, script, { files, repo: "git" });
  assert.match((await w.pi("Delegate")).answer, /^a\n+first\n/);
  assert.ok(!existsSync(join(w.agentDir, "recursive", "workspaces")));
});

test("outside a repository a child cannot write, and the result says why", async (t) => {
  const w = await world(t, story({ Delegate: query("Write", { tools: "write" }), Write: bash("echo x > a.txt") }), {
    files,
  });
  assert.match((await w.pi("Delegate")).answer, /read-only, because this is no git or jj repository/);
  assert.equal(w.read("a.txt"), "a\n");
});

test("a child whose workspace cannot be made fails, and writes nowhere else", async (t) => {
  const script = story({ Delegate: query("Write"), Write: bash("echo x > a.txt") });
  const w = await world(t, script, { files, repo: "git" });
  w.sh("echo 'lines.txt filter=broken' > .git/info/attributes; git config filter.broken.required true");
  w.sh("git config filter.broken.clean cat; git config filter.broken.smudge 'echo No space left on device >&2; false'");
  const [result] = (await w.pi("Delegate")).results;
  assert.deepEqual([result.isError, result.structured.status], [true, "failed"]);
  assert.match(result.text, /No space left on device.*Free some disk space/s);
  assert.equal(w.sh("cat a.txt; git status -s; git worktree list | wc -l | tr -d ' '"), "a\n1\n");
});

test("clean-up keeps old unapplied work, which a later Pi lists, shows and applies", async (t) => {
  const act = (action) => () => call("rlm_jobs", { action, id: kept.id });
  const script = story({
    Delegate: together(query("Write number 1"), query("Write number 2")),
    Write: [(request) => write(`out${numberIn(request)}`, "child\n")],
    Review: [
      call("rlm_jobs", { action: "list" }),
      act("diff"),
      act("apply"),
      () => call("rlm_jobs", { action: "discard", id: dropped.id }),
    ],
  });
  const w = await world(t, script, { files, repo: "git" });
  await w.pi("Delegate");
  w.sh("find ../agent/recursive/workspaces -exec touch -t 202001010000 {} +");
  w.sh(`'${YPI}' cleanup --force`);
  assert.equal(w.sh("git worktree list").trim().split("\n").length, 1);
  const [kept, dropped] = jobs(w);
  const [list, diff] = (await w.pi("Review")).results;
  assert.ok(list.text.includes(kept.id) && list.text.includes(dropped.id));
  assert.match(diff.text, /^\+child$/m);
  assert.equal(w.sh("git status -s"), `?? ${kept.files}\n`);
  assert.deepEqual(jobs(w), []);
});

test("jj: children's jj commands run side by side, each in a repository of its own", async (t) => {
  const work = "echo > mine && jj commit --quiet -m mine && jj bookmark set --quiet main -r @-";
  const script = story({
    Start: together(...range(4).map((n) => query(`Write number ${n}`))),
    Write: [meeting(4, () => bash(`${work}; jj log -Gr 'all()' -T description`)), ({ results }) => results[0]],
  });
  const w = await world(t, script, { repo: "jj", files });
  const answers = (await w.pi("Start")).results.map(({ structured }) => structured.answer.trim());
  assert.deepEqual(answers, Array(4).fill("mine\nfirst"));
  assert.equal(w.sh("jj log -Gr main -T description"), "first\n");
});

test("a slow setup command ends with the child's timeout, and Pi exits", async (t) => {
  const script = story({ Start: query("Work"), Work: bash("true") });
  const settings = { recursive: { workspaceSetup: "sleep 987 & sleep 987" } };
  const w = await world(t, script, { repo: "git", files, settings });
  const [result] = (await w.pi("Start", { RLM_TIMEOUT: "2" })).results;
  assert.equal(result.structured.status, "timeout");
  assert.equal(w.sh("pgrep -f '^sleep 987' || true"), "");
});

test("colocated: a commit and a staged file that jj has not seen yet stay as git has them", async (t) => {
  const script = story({ Start: query("Write", { apply: true }), Write: [write("made.txt", "x"), "done"] });
  const w = await world(t, script, { repo: "colocated", files });
  w.sh("echo b > a.txt && git commit -qam second && echo s > staged.txt && git add staged.txt");
  const state = () => w.sh("git log --format=%s && git status -s");
  const before = state();
  await w.pi("Start");
  assert.equal(state(), `${before}?? made.txt\n`);
  w.sh(`'${YPI}' cleanup --force --age 0`);
  assert.equal(state(), `${before}?? made.txt\n`);
  assert.equal(w.sh("jj log -Gr '~::@' -T description"), "");
});
