// What macOS and Windows rely on, as far as Linux can run it.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { call, story, world, YPI } from "../kit/index.ts";

const bash = (command) => call("bash", { command });

test("programs whose environment is hidden, as those of macOS are, end with their child", async (t) => {
  const leave = (name, how) => bash(`${how} > /dev/null 2>&1 & echo $! > ~/out/${name}`);
  const script = story({
    Start: [leave("own", "env -i sleep 999"), call("rlm_query", { prompt: "Leave" })],
    Leave: [leave("orphan", "env -i sleep 999"), leave("nested", `env -i sh -c 'sleep 999; :'`), "left"],
  });
  const w = await world(t, script, { repo: "git", files: { "../out/keep": "" } });
  await w.rpc().prompt("Start");
  const isAlive = (name) => /^[^Z]/.test(w.sh(`ps -o stat= -p $(cat ~/out/${name}) || :`));
  const alive = ["own", "orphan", "nested"].map(isAlive);
  w.sh("kill $(cat ~/out/own)");
  assert.deepEqual(alive, [true, false, false]);
});

for (const repo of ["git", "jj"]) {
  test(`on ${repo}, all works with no confinement and long directories behind a link, as /var is on macOS`, async (t) => {
    const script = story({
      Inner: [bash("echo inner > b.txt"), "done"],
      Outer: [
        ({ task }) => call("write", { path: task.match(/Outer (\S+)/)[1], content: "new\n" }),
        bash("rlm_query --apply Inner < /dev/null && mktemp"),
        "done",
      ],
    });
    const w = await world(t, script, { repo, files: { "a.txt": "old\n" } });
    const [link, long] = [join(w.dir, "link"), "folders/".repeat(15)];
    w.sh(`ln -s ${w.dir} ${link} && mkdir -p ../${long}`);
    const env = { RLM_CONFINE: "0", TMPDIR: join(link, long), PI_CODING_AGENT_DIR: join(link, "agent") };
    const args = ["query", "--check", "grep new a.txt", "--json", `Outer ${link}/project/a.txt`];
    const run = await w.run(YPI, args, { ...env, PWD: join(link, "project") }, join(link, "project"));
    const { change } = JSON.parse(run.stdout);
    assert.deepEqual([change?.files, w.read("a.txt")], [["a.txt", "b.txt"], "old\n"], run.stderr);
    await w.run(YPI, ["jobs", "apply", change.id]);
    assert.deepEqual([w.read("a.txt"), w.read("b.txt")], ["new\n", "inner\n"]);
  });
}

test("a child's shell names its model and its time, and a terminal's RLM_DEPTH counts", async (t) => {
  const w = await world(t, story({ Look: [bash("echo $RLM_PROVIDER $RLM_MODEL $RLM_TIMEOUT; type rlm_query")] }), {
    repo: "git",
  });
  const run = await w.run(YPI, ["query", "--timeout", "100", "Look"], { RLM_DEPTH: "2" });
  assert.match(run.stdout, /^scripted main (9\d|100)\n.*rlm_query: not found/);
  const { stderr } = await w.run(YPI, ["query", "Look"], { RLM_SYSTEM_PROMPT: "missing.md" });
  assert.equal(stderr.match(/cannot read missing.md/g).length, 1);
});
