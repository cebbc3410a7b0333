/**
 * Eight children of ten turns in a large repository, with an empty pool, beside `@tintinweb/pi-subagents`.
 *
 * node bench/workspaces.ts [read] [write] [--files N] [--rounds N] [--model-ms N] [--jj]
 */

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { type Call, type Request, ROOT, type World } from "../tests/kit/index.ts";
import { inWorld, median, round, startPi, verdict } from "./measure.ts";
import { agentCall, peer } from "./peers.ts";
import { diskMegabytes, emptyPool } from "./pool.ts";

const CHILDREN = 8;
/** The last turn is the answer. */
const TURNS = 10;
const PEER = "@tintinweb/pi-subagents";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    files: { type: "string", default: "20000" },
    rounds: { type: "string", default: "5" },
    "model-ms": { type: "string", default: "0" },
    jj: { type: "boolean" },
  },
});
const [files, rounds, delay] = [values.files, values.rounds, values["model-ms"]].map(Number);

const path = (file: number): string => `p${Math.floor(file / 1000)}/d${Math.floor(file / 50)}/f${file}.txt`;
const content = (file: number): string => `title ${file}\n${`line ${file}\n`.repeat(19)}`;
/** Each of a child's turns has a file of its own, and they are spread over the tree. */
const fileOf = (child: number, turn: number): number =>
  Math.floor(((child * TURNS + turn) * files) / (CHILDREN * TURNS));

interface Part {
  /** A child's call, and what its result has to hold. */
  step(file: number, turn: number): [Call, RegExp];
  isolation?: "worktree";
  target: number;
}

const read = (file: number): [Call, RegExp] => [["read", { path: path(file) }], new RegExp(`title ${file}\n`)];
const edit = (file: number): [Call, RegExp] => [
  ["edit", { path: path(file), edits: [{ oldText: "title", newText: `edited at ${performance.now()}` }] }],
  /^Successfully/,
];
const write = (file: number): [Call, RegExp] => [
  ["write", { path: `${path(file)}.new`, content: `written at ${performance.now()}\n` }],
  /^Successfully/,
];
const PARTS: Record<string, Part> = {
  read: { step: read, target: 1 },
  write: { step: (file, turn) => [read, edit, write][turn % 3](file), isolation: "worktree", target: 0.25 },
};

/** The milliseconds from the answer that starts the children to the request that carries their results, in a new Pi. */
async function fanOut(w: World, part: Part, ours: boolean): Promise<number> {
  const prompts = Array.from({ length: CHILDREN }, (_, child) => `Child task ${child}`);
  const calls = prompts.map(
    (prompt): Call => (ours ? ["rlm_query", { prompt }] : agentCall(prompt, { isolation: part.isolation })),
  );
  const top: Request[] = [];
  w.model.script = (request) => {
    const { task, turn, results } = request;
    if (request.messages[0].text === "Top") return top.push(request) === 1 ? { calls } : "done";
    const step = (at: number) => part.step(fileOf(Number(task.match(/Child task (\d+)/)?.[1]), at), at);
    if (turn > 0 && !step(turn - 1)[1].test(results[0])) return `A call failed: ${results[0]}`;
    return turn < TURNS - 1 ? { calls: [step(turn)[0]], delay } : { text: "All calls worked", delay };
  };
  const pi = await startPi(w, "Top", ["-e", ours ? ROOT : peer(PEER)]).ended;
  const kept = !part.isolation ? /./ : ours ? /change \w+ not applied: 6 files/ : /pi-agent-/;
  const good = top[1]?.results.filter((result) => result.includes("All calls worked") && kept.test(result));
  if (good?.length !== CHILDREN) throw new Error(`Not every child succeeded: ${top[1]?.results} ${pi.stderr}`);
  return top[1].at - (top[0].ended ?? 0);
}

async function measure(w: World, name: string, part: Part): Promise<void> {
  const [own, other, pools]: number[][] = [[], [], []];
  for (let pass = 0; pass < rounds; pass++) {
    own.push(await fanOut(w, part, true));
    pools.push(diskMegabytes(w).pool);
    emptyPool(w);
    w.sh("sync");
    other.push(await fanOut(w, part, false));
    w.sh("git for-each-ref --format='delete %(refname)' 'refs/heads/pi-agent-*' | git update-ref --stdin; sync");
  }
  const row = (product: string, times: number[]) => ({
    product,
    "median ms": round(median(times), 0),
    least: round(Math.min(...times), 0),
    most: round(Math.max(...times), 0),
  });
  console.table([
    { ...row("pi-recursive", own), "pool afterwards, MB": round(median(pools)) },
    row(`${PEER}, ${part.isolation ? "in worktrees" : "without isolation"}`, other),
  ]);
  const ratio = median(own) / median(other);
  verdict(`children that ${name}, against the peer`, ratio, `at most ${part.target}`, ratio <= part.target);
}

const tree = Object.fromEntries(Array.from({ length: files }, (_, file) => [path(file), content(file)]));
await inWorld(
  () => "No script",
  { files: tree },
  async (w) => {
    w.model.keep = false;
    w.sh("git init -q -b main && git add -A && git -c gc.auto=0 commit -qm first && git gc -q");
    // git reads files again while their timestamps are as new as its index.
    await sleep(1100);
    w.sh(`git status${values.jj ? " && jj git init --colocate" : ""}`);
    // The first start fills Pi's cache of compiled extensions.
    for (const product of [ROOT, peer(PEER)]) await startPi(w, "Top", ["-e", product]).ended;
    console.log(
      `${files} files in ${round(diskMegabytes(w).checkout)} MB; ${rounds} rounds; the model takes ${delay} ms a turn.`,
    );
    for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) {
      if (!(name in PARTS)) throw new Error(`The parts are ${Object.keys(PARTS).join(", ")}, not ${name}`);
      await measure(w, name, PARTS[name]);
    }
  },
);
