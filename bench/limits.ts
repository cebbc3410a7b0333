/** Children and maps under a provider's rate limits, and under a small budget; and what is counted for dead requests. */

import { DatabaseSync } from "node:sqlite";
import {
  CATALOGUE,
  type Call,
  call,
  RateLimit,
  type RateLimitOptions,
  type Request,
  until,
} from "../tests/kit/index.ts";
import { inWorld, round, startPi, verdict } from "./measure.ts";
import { ours, type Product, peers } from "./products.ts";

const PERIOD_MS = 4000;
const FIRST_TOKEN_MS = 300;
const tasks = (count: number): string[] => Array.from({ length: count }, (_, n) => `Child task ${n}`);
const isChild = ({ task }: Request): boolean => task.includes("Child task");
const log = (bytes: number) => ({
  "input.log": Array.from({ length: bytes / 50 }, (_, n) => `${`${n} served`.padEnd(49)}\n`).join(""),
});
const map = (bytes?: number): Call[] => [["rlm_map", { prompt: "Child task", file: "input.log", bytes }]];
const top = (calls: Call[], { turn }: Request) => (turn ? "done" : { calls });

/** The least time in which a limit lets these weights pass, in their order. */
function leastMs({ most, ms, kind }: RateLimitOptions, weights: number[]): number {
  if (kind === "bucket") return (Math.max(0, weights.reduce((sum, weight) => sum + weight) - most) * ms) / most;
  let [windows, used] = [0, 0];
  for (const weight of weights)
    [windows, used] = used + weight > most ? [windows + 1, weight] : [windows, used + weight];
  return windows * ms;
}

function limited(model: string, product: Product, limit: RateLimitOptions, calls: Call[]) {
  const catalogue = { model, limit: new RateLimit(limit), firstTokenMs: FIRST_TOKEN_MS };
  const script = (request: Request) => (isChild(request) ? "answer" : top(calls, request));
  return inWorld(
    script,
    { repo: "git", files: { ...log(1e6), ...product.wide }, product: ["-e", product.path], catalogue },
    async (world) => {
      await startPi(world, "Top").ended;
      const all = world.model.requests;
      const done = all.filter((request) => isChild(request) && !request.refused);
      const weights = [all[0], ...done].map(({ tokens }) => (limit.unit === "requests" ? 1 : (tokens?.input ?? 0)));
      const ms = Math.max(...done.map(({ ended }) => ended ?? 0)) - all[1].at;
      // Those that left before the first refusal could arrive are no choice of the product's.
      const later = all.filter(({ at }) => at > (all.find(({ refused }) => refused)?.at ?? 0) + 1000);
      const refused = later.filter(({ refused }) => refused).length / Math.max(1, later.length);
      return {
        finished: done.length,
        "time, against the least": round(ms / (leastMs(limit, weights) + FIRST_TOKEN_MS), 2),
        refused: round(refused, 2),
      };
    },
  );
}

/** `--rates` or `--budgets` runs only that half. */
const unless = <T>(flag: string, models: T[]): T[] => (process.argv.includes(flag) ? [] : models);

const rows = [];
for (const model of unless("--budgets", [CATALOGUE.anthropic, CATALOGUE.responses, CATALOGUE.google])) {
  for (const kind of ["window", "bucket"] as const) {
    const requests: RateLimitOptions = { unit: "requests", most: 10, ms: PERIOD_MS, kind };
    for (const product of model === CATALOGUE.anthropic ? [ours, ...peers] : [ours])
      rows.push({
        model,
        kind,
        job: "64 children",
        product: product.name,
        ...(await limited(model, product, requests, product.calls(tasks(64)))),
      });
    const tokens: RateLimitOptions = { unit: "tokens", most: 40_000, ms: PERIOD_MS, kind };
    rows.push({
      model,
      kind,
      job: "50 pieces",
      product: ours.name,
      ...(await limited(model, ours, tokens, map(20_000))),
    });
  }
}
console.table(rows);
const own = rows.filter(({ product }) => product === ours.name);
const [slowest, refused] = (["time, against the least", "refused"] as const).map((column) =>
  Math.max(...own.map((row) => row[column])),
);
if (own.length > 0) {
  verdict("the slowest, against the least time", slowest, "at most 1.15", slowest <= 1.15);
  verdict("the largest share of refused requests", refused, "at most 0.1", refused <= 0.1);
}

/** Runs children that take two turns, or a map. Gives their time and bill, and what the product has counted. */
function spend(model: string, calls: Call[], env: Record<string, string>, answerTokens: number, bytes = 0) {
  const script = (request: Request) => {
    if (!isChild(request)) return top(calls, request);
    return request.tools.length > 0 && request.turn === 0
      ? { ...call("bash", { command: "true" }), text: "word".repeat(50) }
      : "word".repeat(answerTokens);
  };
  const catalogue = { model, firstTokenMs: 1000, tokensPerSecond: 100 };
  return inWorld(script, { env, files: log(bytes), catalogue }, async (world) => {
    await startPi(world, "Top").ended;
    const { requests } = world.model;
    await until(() => requests.every(({ tokens }) => tokens));
    const db = new DatabaseSync(`${world.agentDir}/recursive/store.sqlite`);
    const { usd, estimated_usd } = JSON.parse(String(db.prepare("SELECT totals FROM runs").get()?.totals)).spend;
    db.close();
    const price = world.model.provider?.price;
    const dead = requests
      .filter((request) => isChild(request) && request.turn === 1)
      .flatMap(({ tokens }) => Object.entries(tokens ?? {}));
    const deadBill = dead.reduce((sum, [kind, count]) => sum + (count * (price?.[kind as "input"] ?? 0)) / 1e6, 0);
    const isOk = !/Budget exceeded/.test(`${requests.at(-1)?.results}`);
    const bill = world.model.childBill;
    return {
      ms: (requests.at(-1)?.at ?? 0) - requests[1].at,
      bill,
      isOk,
      deadRatio: (usd + estimated_usd - (bill - deadBill)) / deadBill,
    };
  });
}

for (const model of unless("--rates", [CATALOGUE.anthropic, CATALOGUE.responses])) {
  const jobs: Record<string, [Call[], number, number]> = {
    "16 children": [ours.calls(tasks(16)), 300, 0],
    "64 children": [ours.calls(tasks(64)), 300, 0],
    "100 small pieces": [map(500), 50, 50_000],
    "2 large pieces": [map(), 100, 190_000],
  };
  for (const [name, [calls, answerTokens, bytes]] of Object.entries(jobs)) {
    const free = await spend(model, calls, { RLM_BUDGET: "off" }, answerTokens, bytes);
    const budget = (free.bill / 0.7).toFixed(3);
    const tight = await spend(model, calls, { RLM_BUDGET: budget }, answerTokens, bytes);
    const speed = tight.isOk ? free.ms / tight.ms : 0;
    verdict(`${model}, ${name} under $${budget}, speed against no budget`, speed, "at least 0.5", speed >= 0.5);
  }
  const { deadRatio } = await spend(model, ours.calls(tasks(64)), { RLM_TIMEOUT: "12" }, 4000);
  verdict(
    `${model}, counted for 64 cancelled requests, against their bill`,
    deadRatio,
    "1 to 2",
    deadRatio >= 1 && deadRatio <= 2,
  );
}
