/** 10,000 children in one Pi, with random provider faults and cancellations. Resources must stay flat, and the books right. */

import { readdirSync } from "node:fs";
import {
  type Call,
  call,
  type Options,
  type Reply,
  type Request,
  type Running,
  seeded,
  type World,
} from "../tests/kit/index.ts";
import { inWorld, megabytes, round, verdict } from "./measure.ts";

const CHILDREN = Number(process.argv[2] ?? 10_000);
const BATCH = 50;
const random = seeded(2027);
let started = 0;

function child({ turn, task }: Request): Reply {
  const luck = random();
  if (task.startsWith("Hang")) return { text: "so far", fault: "hang" };
  if (luck < 0.04) return { status: luck < 0.02 ? 429 : 500 };
  if (luck < 0.05) return { status: 400 };
  if (luck < 0.07) return { text: "half", fault: "drop" };
  if (turn > 0 || luck > 0.3) return "done";
  return luck < 0.09
    ? call("bash", { command: "nohup sleep 999 >/dev/null 2>&1 &" })
    : call("rlm_jobs", { action: "cost" });
}

/** Each prompt starts a batch, of which one hangs in the background until it is cancelled. */
function script(request: Request): Reply {
  if (request.task.includes("<rlm>")) return child(request);
  if (request.task !== "Batch" || request.turn > 1) return "ok";
  if (request.turn === 1) return call("rlm_jobs", { action: "cancel", id: request.results[0].split(" ")[0] });
  started += BATCH;
  const rest = Array.from(
    { length: BATCH - 1 },
    (): Call => ["rlm_query", { prompt: "Work", context: "some context" }],
  );
  return { calls: [["rlm_query", { prompt: "Hang", background: true }], ...rest] };
}

function sample(world: World, pi: Running) {
  const kilobytes = (path: string): number => Number.parseInt(world.sh(`du -sk ${path}`), 10);
  return {
    children: started,
    "RSS, MB": round(megabytes(pi, "VmRSS"), 0),
    "live heap, MB": round(Number(world.read("../heap")) / 2 ** 20),
    files: readdirSync(`/proc/${pi.process.pid}/fd`).length,
    threads: readdirSync(`/proc/${pi.process.pid}/task`).length,
    processes: Number(
      world.sh(
        `grep -lsa 'HOME=${world.dir}' /proc/[0-9]*/environ | xargs -n1 dirname | xargs -I{} cat {}/comm 2>/dev/null | grep -c '^sleep$' || true`,
      ),
    ),
    "scratch and workspaces, KB": kilobytes("--exclude 'store.sqlite*' ../agent/recursive"),
    "store, KB": kilobytes("-c ../agent/recursive/store.sqlite* | tail -1"),
  };
}

// Pi sends its whole conversation with each request, so each batch gets a new branch of it, as a user's /tree would.
const REWIND = `pi.registerCommand("rewind", { handler: (_, ctx) => ctx.navigateTree(ctx.sessionManager.getEntries().find((entry) => entry.message?.role === "user").id) });`;
const WEIGH = `process.getBuiltinModule("node:v8").setFlagsFromString("--expose-gc");
  const gc = process.getBuiltinModule("node:vm").runInNewContext("gc");
  pi.registerCommand("weigh", { handler: async () => (gc(), process.getBuiltinModule("node:fs").writeFileSync("../heap", String(process.memoryUsage().heapUsed))) });`;
const options: Options = {
  repo: "git",
  files: { "a.txt": "a\n" },
  env: { RLM_BUDGET: "off" },
  extensions: [REWIND, WEIGH],
};

/** Pi holds every call and result of a session, so only with `renews` is all growth the product's. */
async function soak(world: World, renews: boolean): Promise<void> {
  world.model.keep = false;
  const pi = world.rpc();
  const samples = [];
  let cost = 0;
  for (started = 0; started < CHILDREN;) {
    await pi.prompt("Batch");
    await pi.send({ type: "prompt", message: "/rewind" });
    pi.forget();
    if (started % (CHILDREN / 10) !== 0) continue;
    await pi.send({ type: "prompt", message: "/weigh" });
    samples.push(sample(world, pi));
    if (renews || started === CHILDREN) cost += (await pi.send({ type: "get_session_stats" })).cost;
    if (renews) await pi.send({ type: "new_session" });
  }
  console.log(renews ? "With /new after each row:" : "In one session:");
  console.table(samples);
  console.log(`Pi's total is $${cost.toFixed(6)}; the bill is $${world.model.bill.toFixed(6)}.`);
  verdict("difference, $", Math.abs(cost - world.model.bill), "0", Math.abs(cost - world.model.bill) < 1e-6);
}

for (const renews of [false, true]) await inWorld(script, options, (world) => soak(world, renews));
