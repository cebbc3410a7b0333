import assert from "node:assert/strict";
import { test } from "node:test";
import { call, story, world } from "../kit/index.ts";

test("a read-only child computes in its shell, and writes nothing", async (t) => {
  const computed = {
    "awk -F, 'NR > 1 && $2 > 3 { sum += $2 } END { print sum }' \"$CONTEXT\"": "9",
    'n=$(wc -l < "$CONTEXT"); [ $n -gt 1 ] && echo $((n - 1))': "3",
    "git ls-files | xargs grep -c a": "1",
    "git diff --name-only $(git rev-parse HEAD)": "notes.txt",
    "test -f notes.txt && date -u +%Z": "UTC",
  };
  const refused = [
    `awk 'BEGIN { print 1 > "made" }'`,
    "echo made | xargs touch",
    "x='a[$(touch made)]'; echo $((x))",
    "[ a > made ]",
  ];
  const commands = [...Object.keys(computed), ...refused];
  const script = story({
    Start: [call("rlm_query", { prompt: "Compute", tools: "read", context: "item,count\na,3\nb,4\nc,5\n" }), "done"],
    Compute: [{ calls: commands.map((command) => ["bash", { command }]) }, "done"],
  });
  const w = await world(t, script, { files: { "notes.txt": "old\n" }, repo: "git" });
  w.write({ "notes.txt": "a\n" });
  await w.pi("Start");
  const results = w.model.asked("Compute")[1].results.map((text) => text.trim());
  assert.equal(results.length, commands.length);
  assert.deepEqual(results.slice(0, -refused.length), Object.values(computed));
  for (const text of results.slice(-refused.length)) assert.match(text, /this shell is read-only/);
  assert.equal(w.sh("git status --short"), " M notes.txt\n");
});
