/** Each feature through each entry point, on a small input and on one far above the usual. The model answers at once. */

import { answerEach, type Call, call, isChild, type Reply, type Request, type World, YPI } from "../tests/kit/index.ts";
import { inWorld, median, round, startPi } from "./measure.ts";

interface Job {
  tool: "rlm_query" | "rlm_map" | "rlm_read";
  args: object;
  /** The same as a command. */
  shell: string;
  /** How many of them run side by side. */
  copies?: number;
  rounds?: number;
}

const query = (copies: number): Job => ({
  ...{ tool: "rlm_query", args: { prompt: "Answer" }, copies, rounds: copies > 1 ? 1 : 9 },
  shell: copies > 1 ? `seq ${copies} | xargs -n 1 -P 64 ypi query Answer` : "ypi query Answer",
});
const map = (file: string, rounds: number): Job => ({
  ...{ tool: "rlm_map", args: { prompt: "Answer", file, reduce: "Answer", fresh: true }, rounds },
  shell: `ypi map Answer --file ${file} --reduce Answer --fresh`,
});
const refactor = (glob: string): Job => ({
  ...{ tool: "rlm_map", args: { prompt: "Edit", glob, tools: "write", apply: true } },
  shell: `ypi map Edit --glob '${glob}' --tools write --apply`,
});
const TOTAL = "SELECT sum(value) FROM results";
const each = (file: string): Job => ({
  ...{ tool: "rlm_map", args: { prompt: "Judge", file, each: true, sql: TOTAL, fresh: true } },
  shell: `ypi map Judge --file ${file} --each --sql '${TOTAL}' --fresh`,
});
const checked = (attempts: number): Job => ({
  ...{ tool: "rlm_query", args: { prompt: "Mend", check: "test -f mended", attempts }, rounds: 3 },
  shell: `ypi query Mend --check 'test -f mended' --attempts ${attempts}`,
});

const JOBS: Record<string, Job> = {
  "1 child": query(1),
  "64 children": query(64),
  "640 children": query(640),
  "a context of 200 MB": {
    tool: "rlm_query",
    args: { prompt: "Answer", context_file: "../big.log" },
    shell: "ypi query Answer < ../big.log",
  },
  "a map over 1 MB": map("../small.log", 3),
  "a map over 200 MB": map("../big.log", 1),
  "each and sql, 10,000 records": each("../small.log"),
  "each and sql, 100,000 records": each("../medium.log"),
  "a child with a check": checked(1),
  "4 attempts": checked(4),
  "40 attempts": checked(40),
  "edit and apply 1 file": { ...refactor("src/f1.js"), rounds: 3 },
  "edit and apply 30 files": refactor("src/f[1-3][0-9].js"),
  "outline of 300 files": { tool: "rlm_read", args: { path: "src" }, shell: "ypi read src", rounds: 3 },
};

const files = Object.fromEntries(
  Array.from({ length: 300 }, (_, file) => [
    `src/f${file}.js`,
    Array.from({ length: 20 }, (_, n) => `export function f${file}_${n}(a, b) {\n  return a * ${n} + b;\n}\n`).join(""),
  ]),
);

let step: Reply = "";
let rounds = 0;
let top: Request[] = [];

function script(request: Request): Reply {
  if (!isChild(request)) return top.push(request) > rounds ? "done" : step;
  if (request.task.startsWith("Judge")) return answerEach(() => 1)(request);
  if (request.task.startsWith("Mend") && request.turn === 0) return call("write", { path: "mended", content: "" });
  const glob = request.task.match(/^Rewrite (\S+)/)?.[1];
  if (glob && request.turn === 0) return call("bash", { command: `sed -i s/a/c/ ${glob}` });
  const path = request.task.match(/Your piece is (.*?):/)?.[1];
  return path && request.turn === 0 ? call("write", { path, content: `// ${performance.now()}\n` }) : "answer";
}

/** From the top agent's answer to its next request. */
async function inAgent(reply: Reply, job: Job, run: () => Promise<{ code?: number | null }>): Promise<number> {
  [step, rounds, top] = [reply, job.rounds ?? 1, []];
  const { code } = await run();
  const failure = top
    .flatMap(({ results }) => results)
    .find((text) => /exceeded|exited with|Script failed|[1-9] failed/.test(text));
  if (code !== 0 || failure) throw new Error(failure ?? `Exit code ${code}`);
  return median(top.slice(1).map(({ at }, turn) => at - (top[turn].ended ?? 0)));
}

async function timeInterfaces(world: World, job: Job): Promise<Record<string, number>> {
  const { tool, args, shell, copies = 1 } = job;
  const calls = Array.from({ length: copies }, (): Call => [tool, args]);
  const code = `await Promise.all(Array.from({ length: ${copies} }, () => tools.${tool}(${JSON.stringify(args)})));`;
  const pi =
    (...more: string[]) =>
    () =>
      startPi(world, "Go", [...world.loads, ...more]).ended;
  const times: Record<string, number> = {
    tool: await inAgent({ calls }, job, pi()),
    codemode: await inAgent(call("codemode", { code }), job, pi("--tools", "+codemode")),
    "agent's shell": await inAgent(call("bash", { command: `${shell} > /dev/null` }), job, pi()),
    "ypi run": await inAgent({ calls }, job, () => world.run(YPI, ["run", "Go"])),
  };
  // Many commands in a bare terminal would each start a Pi; that is what rlm_map is for.
  if (copies === 1) {
    const started = performance.now();
    const { code, stderr } = await world.run("bash", ["-c", shell.replace("ypi", YPI)]);
    if (code !== 0) throw new Error(stderr);
    times["bare terminal"] = performance.now() - started;
  }
  return Object.fromEntries(Object.entries(times).map(([entry, ms]) => [entry, round(ms, ms < 100 ? 1 : 0)]));
}

const env = { YPI_SHELL_HELPER: "1", RLM_BUDGET: "1000", RLM_MAX_AGENTS: "1000" };
await inWorld(script, { repo: "git", files, env }, async (world) => {
  world.model.keep = false;
  world.sh(
    `awk 'BEGIN { for (i = 0; i < 2e6; i++) printf "%09d INFO %084d\\n", i, i }' > ../big.log; head -c 1000000 ../big.log > ../small.log; head -100000 ../big.log > ../medium.log`,
  );
  const table: Record<string, object> = {};
  for (const [name, job] of Object.entries(JOBS)) table[name] = await timeInterfaces(world, job);
  for (const glob of ["src/f1.js", "src/*.js"]) {
    world.sh("git checkout -q .");
    const { change } = JSON.parse((await world.run(YPI, ["query", "--json", `Rewrite ${glob}`])).stdout);
    world.sh(`${YPI} jobs apply ${change.id}`);
    const started = performance.now();
    world.sh(`${YPI} jobs undo ${change.id}`);
    table[`undo ${change.files.length} files`] = { "bare terminal": round(performance.now() - started, 0) };
  }
  console.log("Milliseconds. A bare terminal includes the start of Pi.");
  console.table(table);
});
