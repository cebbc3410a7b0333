/** What the shell commands add to the tools, and how they cope with a large ledger and a large pipe. */

import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { call, isChild, type Reply, type Request, type World, YPI } from "../tests/kit/index.ts";
import { inWorld, median, round, startPi, verdict } from "./measure.ts";

const ROUNDS = 60;
const ROWS = 1_000_000;
const env = { YPI_SHELL_HELPER: "1" };

/** The top agent takes each step in turn, again and again. A step lasts from its answer to its next request. */
async function steps(kinds: Record<string, Reply>, rounds: number): Promise<Record<string, number>> {
  const names = Object.keys(kinds);
  const script = (request: Request): Reply => {
    if (isChild(request)) return "answer";
    return request.turn < rounds * names.length ? kinds[names[request.turn % names.length]] : "done";
  };
  return inWorld(script, { env, repo: "git" }, async (world) => {
    await startPi(world, "Go").ended;
    const top = world.model.requests.filter((request) => !isChild(request));
    const failed = top.flatMap(({ results }) => results).find((result) => /exited with code/.test(result));
    if (failed) throw new Error(failed);
    const times = top.slice(1).map(({ at }, turn) => at - (top[turn].ended ?? 0));
    const of = (index: number): number => round(median(times.filter((_, turn) => turn % names.length === index)));
    return Object.fromEntries(names.map((name, index) => [name, of(index)]));
  });
}

function medianMs(world: World, args: string[], runs: number): number {
  const once = (): number => {
    const start = performance.now();
    execFileSync(YPI, args, { cwd: world.project, env: world.env, maxBuffer: 1 << 30 });
    return performance.now() - start;
  };
  return round(median(Array.from({ length: runs }, once)));
}

/** Copies the one child of a real run, and its request, many times. */
function inflate(world: World): void {
  const store = new DatabaseSync(join(world.agentDir, "recursive", "store.sqlite"));
  const upTo = (last: number): string =>
    `WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ${last})`;
  store.exec(`
    ${upTo(ROWS)} INSERT INTO spend SELECT first.* FROM n, (SELECT * FROM spend LIMIT 1) AS first;
    ${upTo(10_000)} INSERT INTO children SELECT run, i, json_set(record, '$.id', 'c' || i) FROM n, children;
    ${upTo(10_000)} INSERT INTO runs SELECT i, cwd, session_file, started, updated - i, totals FROM n, runs;`);
  store.close();
}

const bash = (command: string): Reply => call("bash", { command });
const query = await steps(
  {
    "rlm_query tool": call("rlm_query", { prompt: "Answer" }),
    "bash: rlm_query": bash("rlm_query Answer"),
    "bash: rlm_cost": bash("rlm_cost"),
    "bash: true": bash("true"),
    "a tool that does nothing": call("rlm_jobs", { action: "cost" }),
  },
  ROUNDS,
);
const pipe = await steps(
  {
    "bash: 1 GB into rlm_query": bash("head -c 1000000000 /dev/zero | rlm_query Answer"),
    "bash: 1 GB into a file": bash("head -c 1000000000 /dev/zero | cat > ../big; rm ../big"),
  },
  3,
);
const bare = await inWorld(
  () => "answer",
  {},
  async (world) => {
    const start = performance.now();
    await world.run(YPI, ["query", "Answer"]);
    const first = round(performance.now() - start);
    inflate(world);
    return {
      "rlm_query in a bare terminal, Pi's start included": first,
      "rlm_cost, a million ledger rows": medianMs(world, ["cost"], 51),
      "ypi trace, 10,000 children": medianMs(world, ["trace"], 3),
      "ypi trace --html, 10,000 children": medianMs(world, ["trace", "--html", "-"], 3),
    };
  },
);

console.table(Object.entries({ ...query, ...pipe, ...bare }).map(([step, ms]) => ({ step, "median ms": ms })));
const added = query["bash: rlm_query"] - query["rlm_query tool"];
const own = added - (query["bash: true"] - query["a tool that does nothing"]);
verdict("Milliseconds that the command rlm_query adds to the tool", own, "at most 10", own <= 10);
console.log(`With Pi's start of a shell for it: ${round(added)}`);
const cost = bare["rlm_cost, a million ledger rows"];
verdict("Milliseconds for rlm_cost", cost, "at most 10", cost <= 10);
