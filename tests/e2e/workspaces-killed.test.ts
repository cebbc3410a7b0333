import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { call, PI, seeded, story, until, world, YPI } from "../kit/index.ts";

/**
 * Each round is a Pi with two children. One writes a file and goes on thinking, so it is always
 * interrupted. The other writes, ends and is applied. The kill comes a random while after a random
 * one of these steps, so it falls into making, capturing and applying alike.
 */
for (const [repo, rounds, seed] of [
  ["git", 20, 1],
  ["colocated", 15, 2],
  ["jj", 15, 3],
] as const) {
  test(`${repo}: ${rounds} kills lose no edit, and the next start says what it recovered`, async (t) => {
    const random = seeded(seed);
    const written = new Set<string>();
    let [round, steps] = [0, 0];
    const nameIn = ({ task }) => task.match(/file (\S+)/)[1];
    const edit = (tool) => (request) => {
      steps++;
      const path = nameIn(request);
      return tool === "write"
        ? call(tool, { path, content: `${path}\n` })
        : call(tool, { command: `echo ${path} > ${path}` });
    };
    const then = (answer) => (request) => {
      steps++;
      written.add(nameIn(request));
      return answer;
    };
    const script = story({
      Start: [
        () => ({
          calls: [
            ["rlm_query", { prompt: `Linger over file slow-${round}.txt` }],
            ["rlm_query", { prompt: `Finish file quick-${round}.txt`, apply: true }],
          ],
        }),
      ],
      Linger: [edit("bash"), then({ fault: "hang" })],
      Finish: [edit("write"), then("done")],
      Rest: "ok",
    });
    const w = await world(t, script, { files: { "a.txt": "a\n" }, repo });

    const untold = () => [...written].filter((name) => name.startsWith("slow") && !told.includes(name));
    let told = "";
    for (round = 1; round <= rounds; round++) {
      steps = 0;
      const pi = w.start(PI, [...w.loads, "-p", "Start"]);
      pi.process.stdin.end();
      const after = 1 + Math.floor(random() * 4);
      await until(() => steps >= after);
      await sleep(random() ** 2 * 250);
      pi.process.kill("SIGKILL");
      told += (await pi.ended).stderr;
      if (untold().length === 0) continue;
      // A Pi that is over in an instant must still tell of it.
      told += (await w.pi("Rest")).stderr;
      assert.deepEqual(untold(), [], told);
    }
    assert.match(told, /Recovered the edits/);

    const changes = JSON.parse(w.sh(`'${YPI}' jobs list --all --json`));
    const captured = changes.flatMap((change) => change.files);
    assert.deepEqual(
      [...written].filter((name) => !captured.includes(name)),
      [],
    );
    assert.equal(new Set(captured).size, captured.length);
    const waiting = changes.filter((change) => !change.applied).map((change) => change.id);
    w.sh(`'${YPI}' jobs apply ${waiting.join(" ")}`);
    for (const name of written) assert.equal(w.read(name), `${name}\n`);
    assert.ok(!existsSync(join(w.project, ".rlm-apply")));
    const pool = join(w.agentDir, "recursive", "workspaces");
    assert.deepEqual(
      readdirSync(pool, { recursive: true }).filter((name) => name.endsWith(".lease")),
      [],
    );
    w.sh(repo === "git" ? "git fsck --no-dangling" : "jj status");
  });
}
