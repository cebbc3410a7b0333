/** `rlm_map`: its rate beside a bare loop over Pi's `streamSimple`, its memory, and its first request. */

import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { call, type Request, type Running, type World } from "../tests/kit/index.ts";
import { inWorld, median, megabytes, round, startPi, verdict } from "./measure.ts";

const PIECES = 10_000;
const ROUNDS = 9;

/** The least that could do the job: 64 workers, and no limits, retries or results file. */
const BARE_LOOP = `pi.registerTool({ name: "bare", label: "bare", description: "bare", parameters: { type: "object", properties: {} },
  async execute(_id, _args, _signal, _update, ctx) {
    const lines = (await import("node:fs")).readFileSync("input.log", "utf8").trimEnd().split("\\n");
    await Promise.all(Array.from({ length: 64 }, async () => {
      for (let line; (line = lines.pop()); ) {
        const messages = [{ role: "user", content: line + "\\nCount", timestamp: Date.now() }];
        await ctx.modelRegistry.streamSimple(ctx.model, { systemPrompt: "Answer.", messages }).result();
      }
    }));
    return { content: [{ type: "text", text: "done" }], details: {} };
  } });`;

function writeLog(world: World, lines: number): void {
  for (let from = 0; from < lines; from += 10_000) {
    const block = Array.from(
      { length: 10_000 },
      (_, n) => `${`${from + n} INFO served /items/${(n * 7919) % 1000} `.padEnd(99, "-")}\n`,
    );
    appendFileSync(join(world.project, "input.log"), block.join(""));
  }
}

/** Runs one tool call over a log of `lines` lines of 100 bytes. */
function measure(tool: string, args: object, lines: number) {
  const top: Request[] = [];
  let [pi, mb, first, pieces]: [Running | undefined, number, number, number] = [undefined, 0, 0, 0];
  const script = (request: Request) => {
    if (request.task !== "Top") {
      first ||= request.at;
      return `${++pieces % 7}`;
    }
    // A model that answered at once would leave Pi no time to finish loading.
    if (top.push(request) === 1) return { ...call(tool, args), delay: 300 };
    mb = megabytes(pi as Running, "VmHWM");
    return "done";
  };
  const options = { env: { RLM_BUDGET: "2000" }, ...(tool === "bare" ? { extensions: [BARE_LOOP], product: [] } : {}) };
  return inWorld(script, options, async (world) => {
    world.model.keep = false;
    writeLog(world, lines);
    pi = startPi(world, "Top");
    await pi.ended;
    if (!/^done$|, 0 failed\./.test(top[1].results[0])) throw new Error(top[1].results[0]);
    const started = top[0].ended ?? 0;
    return { pieces, seconds: (top[1].at - started) / 1000, mb, firstMs: first - started };
  });
}

const rates: Record<string, number[]> = { rlm_map: [], bare: [] };
for (let pass = 0; pass < ROUNDS; pass++) {
  for (const [tool, args] of [
    ["rlm_map", { prompt: "Count", file: "input.log", lines: 1 }],
    ["bare", {}],
  ] as const) {
    const { pieces, seconds } = await measure(tool, args, PIECES);
    rates[tool].push(pieces / seconds);
  }
}
const [ours, bare] = [median(rates.rlm_map), median(rates.bare)];
console.log(`${PIECES} pieces: ${round(ours, 0)} a second; a bare loop makes ${round(bare, 0)}.`);
verdict("rate, against the bare loop", ours / bare, "at least 0.8", ours >= 0.8 * bare);

if (!process.argv.includes("--quick")) {
  const whole = { prompt: "Count", file: "input.log" };
  const [small, large] = [await measure("rlm_map", whole, 1e6), await measure("rlm_map", whole, 1e7)];
  const row = ({ pieces, seconds, mb, firstMs }: typeof small) => ({
    pieces,
    seconds: round(seconds),
    "peak MB": round(mb, 0),
    "first request, ms": round(firstMs),
  });
  console.table({ "100 MB": row(small), "1 GB": row(large) });
  verdict("memory for 1 GB, against 100 MB", large.mb / small.mb, "at most 1.2", large.mb <= 1.2 * small.mb);
  verdict("first request, ms", large.firstMs, "at most 200", large.firstMs <= 200);
}
