/** `rlm_map` with `each`: its bill and time beside LOTUS, a rerun after a small edit, and a million records. */

import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { condaEnvironment } from "../scripts/programs.ts";
import { run } from "../scripts/shell.ts";
import {
  answerEach,
  call,
  isChild,
  PRICE,
  type Request,
  ROOT,
  type Running,
  type World,
  YPI,
} from "../tests/kit/index.ts";
import { inWorld, megabytes, round, startPi, verdict } from "./measure.ts";
import { asCsv, queries } from "./queries.ts";

const LOTUS = ["backoff", "faiss-cpu", "litellm", "numpy", "pandas<3", "pillow", "pydantic", "tiktoken", "tqdm"];
const rows = queries();
const intents = new Map(rows.map(({ text, intent }) => [text, intent]));
const prompt = `Which intent does the query have? Answer with one of: ${[...new Set(intents.values())].join(", ")}.`;
const label = answerEach((text) => intents.get(text) ?? rows[0].intent);
const files = { "queries.csv": asCsv(rows) };

function provideLotus(): string {
  const dir = join(ROOT, ".tools", "lotus");
  if (!existsSync(join(dir, "ready"))) {
    // LOTUS needs pandas 2, which has no build for the latest Python.
    run(join(condaEnvironment("python-3.12", ["python=3.12"]), "python3"), ["-m", "venv", dir]);
    run(join(dir, "bin", "pip"), ["install", "-q", ...LOTUS]);
    run(join(dir, "bin", "pip"), ["install", "-q", "--no-deps", "--ignore-requires-python", "lotus-ai==1.2.4"]);
    writeFileSync(join(dir, "ready"), "");
  }
  return join(dir, "bin", "python");
}

/** Start-up is left out: the time runs from the first request to the end of the last. */
async function measured(world: World, running: Promise<Running>) {
  const [from, before] = [world.model.count, world.model.bill];
  const { code, stderr } = await running;
  if (code !== 0) throw new Error(stderr);
  const requests = world.model.requests.slice(from);
  const seconds = (Math.max(...requests.map(({ ended }) => ended ?? 0)) - requests[0].at) / 1000;
  return { requests: requests.length, dollars: round(world.model.bill - before, 4), seconds: round(seconds) };
}

const python = provideLotus();
for (const tokensPerSecond of [undefined, 100]) {
  await inWorld(
    (request) => (isChild(request) ? label(request) : rows[0].intent),
    { files },
    async (world) => {
      world.model.provider = { price: { ...PRICE, cacheWrite: 0 }, firstTokenMs: 1000, tokensPerSecond };
      const map = () =>
        measured(world, world.run(YPI, ["map", "--file", "queries.csv", "--each", "--columns", "text", prompt]));
      const script = [
        join(ROOT, "bench", "peers", "lotus_map.py"),
        `${world.model.url}/v1`,
        "main",
        "queries.csv",
        prompt,
      ];
      const ours = await map();
      const lotus = await measured(world, world.run(python, script, { LITELLM_LOCAL_MODEL_COST_MAP: "True" }));
      const added = rows.flatMap((row, index) =>
        index % 100 ? [row] : [row, { ...row, text: `${row.text} Thanks!` }],
      );
      world.write({ "queries.csv": asCsv(added) });
      const rerun = await map();
      console.log(
        `The model begins after 1 s, and writes ${tokensPerSecond ? `${tokensPerSecond} tokens a second` : "at once"}.`,
      );
      console.table({ rlm_map: ours, LOTUS: lotus, "rlm_map after 1% more rows": rerun });
      verdict("bill, against LOTUS", ours.dollars / lotus.dollars, "at most 0.2", ours.dollars <= 0.2 * lotus.dollars);
      verdict("time, against LOTUS", ours.seconds / lotus.seconds, "at most 0.1", ours.seconds <= 0.1 * lotus.seconds);
      verdict(
        "the rerun's bill, in percent",
        (100 * rerun.dollars) / ours.dollars,
        "at most 2",
        rerun.dollars <= 0.02 * ours.dollars,
      );
    },
  );
}

function scale(records: number) {
  const top: Request[] = [];
  let [pi, mb]: [Running | undefined, number] = [undefined, 0];
  const args = {
    prompt: "Which intent?",
    file: "many.csv",
    each: true,
    columns: ["text"],
    schema: { type: "string" },
    sql: "SELECT count(value) AS n FROM results",
  };
  const script = (request: Request) => {
    if (isChild(request)) return label(request);
    mb = megabytes(pi as Running, "VmHWM");
    return top.push(request) === 1 ? call("rlm_map", args) : "done";
  };
  return inWorld(script, { env: { RLM_BUDGET: "2000" }, files: { "many.csv": "id,text\n" } }, async (world) => {
    world.model.keep = false;
    for (let from = 0; from < records; from += 10_000)
      appendFileSync(
        join(world.project, "many.csv"),
        Array.from({ length: 10_000 }, (_, n) => `${from + n},Where is my order ${from + n}?\n`).join(""),
      );
    pi = startPi(world, "Top");
    await pi.ended;
    if (!top[1].results[0].startsWith(`{"n":${records}}`)) throw new Error(top[1].results[0]);
    return { seconds: round((top[1].at - top[0].at) / 1000), "peak MB": round(mb, 0) };
  });
}

const [small, large] = [await scale(1e5), await scale(1e6)];
console.table({ "100,000 records": small, "1,000,000 records": large });
verdict(
  "time for ten times the records",
  large.seconds / small.seconds,
  "about 10",
  large.seconds <= 12 * small.seconds,
);
