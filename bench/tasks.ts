// Times the ledger's commands on 10,000 tasks, and what `ypi run` adds to `pi -p`. Process start is included.
// The commands that are compared take turns, so that a busy machine slows them alike.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { PI, ROOT, type World, world } from "../tests/kit/index.ts";

const TASKS = 10_000;
/** A start of Pi varies by more than `ypi run` adds to it. */
const STARTS = 41;
const ypi: string = join(ROOT, "target/release/ypi");
const closers: (() => Promise<void>)[] = [];
const make = (): Promise<World> => world({ after: (close) => closers.push(close) }, () => "ok", { repo: "git" });

async function time(commands: Record<string, () => unknown>, rounds = 21): Promise<void> {
  const times = Object.values(commands).map((): number[] => []);
  for (let round = 0; round <= rounds; round++) {
    for (const [index, command] of Object.values(commands).entries()) {
      const start = performance.now();
      await command();
      if (round > 0) times[index].push(performance.now() - start);
    }
  }
  const row = (command: string, index: number): object => {
    const sorted = times[index].sort((a, b) => a - b).map((ms) => Number(ms.toFixed(1)));
    return { command, "median ms": sorted[rounds >> 1], "least ms": sorted[0] };
  };
  console.table(Object.keys(commands).map(row));
}

async function ledger(shape: string, blockers: (n: number) => number[], done: number): Promise<void> {
  const w = await make();
  const task = (args: string, input?: string): string =>
    execFileSync(ypi, ["task", ...args.split(" ")], {
      cwd: w.project,
      env: w.env,
      input,
      maxBuffer: 2 ** 28,
    }).toString();
  const tasks = Array.from({ length: TASKS }, (_, n) => ({
    id: `t${n}`,
    body: `Port module ${n} to the new interface\n\n${"Keep its behaviour, and add a test for each case. ".repeat(4)}`,
    status: n < done ? "done" : "todo",
    priority: n % 3,
    check: `npm test -- module-${n}`,
    blocked_by: blockers(n).flatMap((blocker) => (blocker >= 0 ? `t${blocker}` : [])),
  }));
  task("import", JSON.stringify(tasks));
  console.log(
    `${TASKS} tasks, ${shape}: ${JSON.parse(task("ready --json")).length} are ready. The target for ready is 20 ms.`,
  );
  await time(Object.fromEntries(["ready", "ready --json", "list", "show t5"].map((args) => [args, () => task(args)])));
}

try {
  await ledger("each with two blockers", (n) => [n - 100, n - 137], 2000);
  await ledger("with no blockers", () => [], 0);
  const w = await make();
  const answers =
    (command: string, ...args: string[]) =>
    async (): Promise<void> =>
      assert.equal((await w.run(command, [...args, "Hello"])).stdout, "ok\n");
  console.log("One prompt, with a model that answers at once. The target is 30 ms more than pi -p.");
  const ways = {
    "pi -p": answers(PI, "-p"),
    "pi -p, with the extension": answers(PI, ...w.loads, "-p"),
    "ypi run": answers(ypi, "run"),
  };
  await time(ways, STARTS);
} finally {
  for (const close of closers) await close();
}
