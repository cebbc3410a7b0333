// Each archive in tests/fixtures/stores holds what one released format left behind: an agent directory and a git
// project. An archive never changes, and every later version has to open it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { call, ROOT, story, world, YPI } from "../kit/index.ts";

test("all that format 1 stored opens whole", async (t) => {
  const script = story({
    "Repeat it": "new answer",
    Again: call("rlm_map", { prompt: "Repeat it", items: ["first", "second"] }),
    Recall: ({ messages }) => messages[0].text,
  });
  const w = await world(t, script);
  // Runs and changes are found by their checkout's path, so it has to be the same one.
  const dir = "/tmp/stored-format-1";
  w.sh(
    `rm -rf ${dir}; tar -xzf ${ROOT}/tests/fixtures/stores/format-1.tar.gz --no-same-owner -C /tmp; cp ../agent/*.json ${dir}/agent`,
  );
  // As if it had just been pruned, or its age would count against it.
  w.write({ [`${dir}/agent/recursive/pruned`]: "" });
  const ypi = async (...args) => {
    const run = await w.run(YPI, args, { PI_CODING_AGENT_DIR: `${dir}/agent` }, `${dir}/project`);
    assert.equal(run.code, 0, run.stderr);
    return run.stdout;
  };

  assert.equal(JSON.parse(await ypi("cost", "--json")).calls, 3);
  assert.match(await ypi("trace"), /c1 +ok .*\$0\.\d+ +Write the note[\s\S]*m2 +failed/);
  assert.match(await ypi("task", "list"), /t1 +done.*Land this\nt2 +todo.*Do this later/);
  const { receipts } = JSON.parse(await ypi("task", "show", "t1", "--json"));
  assert.deepEqual([receipts[0].outcome, receipts[0].envelope.answer], ["landed", "Landed."]);
  assert.equal(await ypi("run", "--branch", "notes", "Recall"), "Remember 7\n");
  assert.match(await ypi("-p", "Again"), /1 reused[\s\S]*kept answer[\s\S]*new answer/);
  await ypi("jobs", "apply", "c1");
  assert.equal(w.read(`${dir}/project/note.txt`), "from a child\n");
  w.sh(`rm -r ${dir}`);
});
