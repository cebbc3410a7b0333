import assert from "node:assert/strict";
import { globSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { seeded, world, YPI } from "../kit/index.ts";
import { json, landed, obedient, task } from "./tasks-kit.ts";

const KILLS = Number(process.env.KILLS ?? 25);

/**
 * Kills come a random time after a random mark of progress, so that they fall in every phase on a machine of any
 * speed: the start, a request of the agent, its last answer, the check, or the move of the target.
 */
for (const repo of ["git", "jj"] as const) {
  test(`${repo}: after ${KILLS} kills, each task has landed once`, async (t) => {
    const random = seeded(Number(process.env.SEED ?? 6) + repo.length);
    const w = await world(t, obedient(), { repo, files: { mine: "old\n" } });
    w.write({ mine: "unsaved\n", "../checks": "" });
    const check = `echo >> ${w.dir}/checks`;
    const isMoving = () => globSync("recursive/workspaces/*/move.json", { cwd: w.agentDir }).length > 0;
    let [added, midMove] = [0, 0];
    for (let kill = 0; kill < KILLS; kill++) {
      while (added - landed(w, repo).length < 2) {
        added++;
        await task(w, "add", `echo ${added} > t${added}`, ...(added > 2 ? ["--blocked-by", `t${added - 2}`] : []));
      }
      const marks = [
        () => performance.now(),
        () => w.model.count,
        () => w.model.bill,
        () => w.read("../checks"),
        isMoving,
      ];
      const mark = marks[Math.floor(random() * marks.length)];
      const [before, delay] = [mark(), random() ** 2 * (repo === "jj" ? 900 : 300) * (mark === isMoving ? 0.2 : 1)];
      const running = w.start(YPI, ["task", "run", "-j", "2", "--check", check]);
      while (mark() === before && running.code === undefined) await sleep(2);
      await sleep(delay);
      running.process.kill("SIGKILL");
      await running.ended;
      if (isMoving()) midMove++;
      assert.equal(w.read("mine"), "unsaved\n");
      if (random() < 0.5) continue;
      const commits = new Map((await json(w, "list", "--status", "done")).map(({ id, commit }) => [id, commit]));
      assert.deepEqual(commits, new Map(landed(w, repo)));
    }
    const last = await task(w, "run", "-j", "2", "--check", check);
    assert.equal(last.code, 0, last.stdout + last.stderr);
    const tasks = await json(w, "export");
    t.diagnostic(
      `${added} tasks, ${tasks.flatMap(({ receipts }) => receipts).length} attempts, ${midMove} kills in mid-move`,
    );
    assert.deepEqual(
      tasks.map(({ status }) => status),
      Array(added).fill("done"),
    );
    assert.deepEqual(landed(w, repo).sort(), tasks.map(({ id, commit }) => [id, commit]).sort());
    for (const { id } of tasks) assert.equal(w.read(id), `${id.slice(1)}\n`);
    assert.equal(w.sh(repo === "git" ? "git status --porcelain" : "jj diff --summary").trim(), "M mine");
    assert.equal((await w.run(YPI, ["jobs", "--json"])).stdout, "[]\n");
  });
}
