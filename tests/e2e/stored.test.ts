// Each archive in tests/fixtures/stores holds what one released format left behind: an agent directory and a
// project. An archive never changes, and every later version has to open it.

import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { test } from "node:test";
import { call, ROOT, story, world, YPI } from "../kit/index.ts";

function unpack(t, w, name: string) {
  // Runs and changes are found by their checkout's path, so it has to be the same one.
  const dir = `/tmp/stored-${name}`;
  w.sh(
    `rm -rf ${dir}; tar -xzf ${ROOT}/tests/fixtures/stores/${name}.tar.gz --no-same-owner -C /tmp; cp ../agent/*.json ${dir}/agent`,
  );
  t.after(() => rmSync(dir, { recursive: true, force: true }));
  // As if it had just been pruned, or its age would count against it.
  w.write({ [`${dir}/agent/recursive/pruned`]: "" });
  const ypi = async (...args) => {
    const run = await w.run(YPI, args, { PI_CODING_AGENT_DIR: `${dir}/agent` }, `${dir}/project`);
    assert.equal(run.code, 0, run.stderr);
    return run.stdout;
  };
  return { dir, ypi };
}

test("all that format 1 stored opens whole", async (t) => {
  const script = story({
    "Repeat it": "new answer",
    Again: call("rlm_map", { prompt: "Repeat it", items: ["first", "second"] }),
    Recall: ({ messages }) => messages[0].text,
  });
  const w = await world(t, script);
  const { dir, ypi } = unpack(t, w, "format-1");

  assert.equal(JSON.parse(await ypi("cost", "--json")).calls, 3);
  assert.match(await ypi("trace"), /c1 +ok .*\$0\.\d+ +Write the note[\s\S]*m2 +failed/);
  assert.match(await ypi("task", "list"), /t1 +done.*Land this\nt2 +todo.*Do this later/);
  const { receipts } = JSON.parse(await ypi("task", "show", "t1", "--json"));
  assert.deepEqual([receipts[0].outcome, receipts[0].envelope.answer], ["landed", "Landed."]);
  assert.equal(await ypi("run", "--branch", "notes", "Recall"), "Remember 7\n");
  assert.match(await ypi("-p", "Again"), /1 reused[\s\S]*kept answer[\s\S]*new answer/);
  await ypi("jobs", "apply", "c1");
  assert.equal(w.read(`${dir}/project/note.txt`), "from a child\n");
  await ypi("jobs", "undo", "c1");
  assert.ok(!existsSync(`${dir}/project/note.txt`));
});

// Each of these holds an unapplied change (a.txt, note.txt), an idle workspace, the workspace of a child whose Pi was
// killed (b.txt, gone.txt, killed.txt), and that of task t1, started by hand (c.txt, hand.txt). The user has not
// committed mine.txt and untracked.txt.
for (const [format, repo] of [1, 2].flatMap((format) => ["git", "jj", "colocated"].map((repo) => [format, repo]))) {
  test(`${repo}: the changes and workspaces of format ${format} are recovered, applied and finished`, async (t) => {
    const script = story({
      Delegate: call("rlm_query", { prompt: "Gather", apply: true }),
      Gather: call("bash", { command: "cat *.txt > gathered" }),
    });
    const w = await world(t, script);
    const { dir, ypi } = unpack(t, w, `format-${format}-${repo}`);
    const sh = (line: string) => w.sh(`cd ${dir}/project && ${line}`);

    const changes = JSON.parse(await ypi("jobs", "list", "--json"));
    assert.deepEqual(changes.map(({ files }) => files.join(" ")).sort(), [
      "a.txt note.txt",
      "b.txt gone.txt killed.txt",
    ]);
    const note = changes.find(({ files }) => files.includes("note.txt"));
    assert.match(await ypi("jobs", "diff", note.id), /^\+from a child$/m);
    await ypi("jobs", "apply", ...changes.map(({ id }) => id));
    assert.ok(!existsSync(`${dir}/project/gone.txt`));

    const workspace = (await ypi("task", "start", "t1")).trim();
    assert.equal(w.read(`${workspace}/hand.txt`), "by hand\n");
    await ypi("task", "finish", "t1");
    const { status, receipts } = JSON.parse(await ypi("task", "show", "t1", "--json"));
    assert.deepEqual([status, receipts[0].files], ["done", ["c.txt", "hand.txt"]]);
    assert.equal(sh(repo === "git" ? "git show main:hand.txt" : "jj file show -r main hand.txt"), "by hand\n");

    const all = "a\nchild\nb\nkilled\nc\nhand\nby hand\nfrom a killed child\nuncommitted\nfrom a child\nuntracked\n";
    assert.equal(sh("cat *.txt"), all);
    await ypi("-p", "Delegate");
    assert.equal(sh("cat gathered"), all);

    await ypi("cleanup", "--force", "--age", "0");
    assert.equal(await ypi("jobs", "list", "--json"), "[]\n");
    if (repo !== "jj") assert.equal(sh("git worktree list --porcelain | grep ^worktree"), `worktree ${dir}/project\n`);
    if (repo !== "git") assert.match(sh("jj workspace list"), /^default: .*\n$/);
    sh(repo === "git" ? "git fsck --no-dangling" : "jj status");
  });
}
