/** What the tests of tasks share. */

import assert from "node:assert/strict";
import { call, type Json, type Script, type World, YPI } from "../kit/index.ts";

export function task(w: World, ...args: string[]) {
  return w.run(YPI, ["task", ...args]);
}

export async function json(w: World, ...args: string[]): Promise<Json> {
  const run = await task(w, ...args, "--json");
  assert.ok(run.stdout, run.stderr);
  return JSON.parse(run.stdout);
}

/** Adds tasks t1, t2 and so on. */
export async function plan(w: World, tasks: object[]): Promise<void> {
  w.write({ "../plan.json": JSON.stringify(tasks.map((task, index) => ({ id: `t${index + 1}`, ...task }))) });
  assert.equal((await task(w, "import", "../plan.json")).stderr, "");
}

export async function statuses(w: World): Promise<string[]> {
  return (await json(w, "list")).map(({ status }) => status);
}

/** An agent that runs its task's first line as a command, and `repair` when the work comes back. */
export function obedient(repair = "true"): Script {
  return ({ task, turn, results }) => {
    if (turn > 0) return `Did it. ${results}`;
    return call("bash", { command: task.includes("has not landed") ? repair : task.split("\n")[0] });
  };
}

/** The commits on main that tasks made, oldest first, as [task, commit]. */
export function landed(w: World, repo: string): string[][] {
  const log =
    repo === "git"
      ? w.sh("git log --reverse --format='%H%n%B' main")
      : w.sh(
          `jj log --ignore-working-copy --no-graph --reversed -r ::main -T 'commit_id ++ "\\n" ++ description ++ "\\n"'`,
        );
  return [...log.matchAll(/^([0-9a-f]{40})\n(?:(?![0-9a-f]{40}$).*\n)+?\nTask: (\S+)/gm)].map(([, commit, id]) => [
    id,
    commit,
  ]);
}
