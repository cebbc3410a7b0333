/**
 * Runs rlm_query and rlm_map against llama.cpp's own server, through Pi's own provider for it. The top
 * agent is scripted and its children are real, small models: this checks the plumbing, and measures how well such a model labels rows.
 *
 * Needs micromamba (or llama-server on PATH) and Python. Server and model are kept in .tools/.
 */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, renameSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { after, test } from "node:test";
import { asCsv, queries } from "../bench/queries.ts";
import { call, type Json, seeded, story, type ToolResult, until, world } from "../tests/kit/index.ts";
import { freePort } from "../tests/kit/registry.ts";
import { provide } from "./programs.ts";
import { root, run } from "./shell.ts";

/** The larger model labels the queries only with `--larger`, since on a small machine that takes hours. */
const IS_LARGER = process.argv.includes("--larger");
const REPOSITORIES = {
  smollm: "HuggingFaceTB/SmolLM2-135M-Instruct",
  ...(IS_LARGER && { larger: "HuggingFaceTB/SmolLM2-1.7B-Instruct" }),
};
const SLOTS = 2;
/** Pi keeps 4,096 tokens of a window free, so one much smaller than this leaves no room for an answer. */
const WINDOW = 8192;

/** What the server said about one completion. */
interface Exchange {
  status: number;
  body: string;
}

function provideModel(): string {
  const [models, python] = [join(root, ".tools", "models"), join(root, ".tools", "gguf")];
  for (const [name, repository] of Object.entries(REPOSITORIES)) {
    const file = join(models, `${name}.gguf`);
    if (existsSync(file)) continue;
    mkdirSync(models, { recursive: true });
    run("python3", ["-m", "venv", python]);
    // Version 2 of the hub's client fails on a very long HF_HUB_ETAG_TIMEOUT.
    run(join(python, "bin", "pip"), ["install", "-q", "gguf", "ml_dtypes", "safetensors", "huggingface_hub<2"]);
    run(join(python, "bin", "python"), ["scripts/smollm.py", repository, `${file}.new`]);
    renameSync(`${file}.new`, file);
  }
  return models;
}

async function startServer(): Promise<string> {
  provide([{ name: "llama-server", conda: "llama.cpp" }]);
  const [models, port] = [provideModel(), await freePort()];
  const flags = `--offline --host 127.0.0.1 --port ${port} -np ${SLOTS} -c ${SLOTS * WINDOW} --temp 0`;
  const server = spawn("llama-server", ["--models-dir", models, ...flags.split(" ")], { stdio: "ignore" });
  after(() => server.kill());
  const url = `http://127.0.0.1:${port}`;
  await until(
    () =>
      fetch(`${url}/props?model=smollm`).then(
        ({ ok }) => ok,
        () => false,
      ),
    "llama-server",
  );
  return url;
}

/** Passes everything on to the server, and notes its completions and how many were open at once. */
async function tap(server: string) {
  const seen = { url: "", exchanges: [] as Exchange[], peak: 0 };
  let open = 0;
  const proxy = createServer((incoming, outgoing) => {
    const { url = "", method, headers } = incoming;
    const exchange = { status: 0, body: "" };
    if (url.endsWith("/completions")) {
      seen.exchanges.push(exchange);
      seen.peak = Math.max(seen.peak, ++open);
      outgoing.on("close", () => open--);
    }
    const onward = request(server + url, { method, headers, agent: false }, (response) => {
      exchange.status = response.statusCode ?? 0;
      response.on("data", (chunk) => {
        exchange.body += chunk;
      });
      response.pipe(outgoing.writeHead(exchange.status, response.headers));
    });
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  seen.url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  return seen;
}

/** From llama.cpp's own `timings`, which neither Pi nor this product reads. */
function tokensOf({ status, body }: Exchange): number {
  if (status !== 200) return 0;
  const line = body.split("\n").findLast((line) => line.includes('"timings"')) ?? assert.fail(body);
  const { cache_n, prompt_n, predicted_n } = JSON.parse(line.slice("data:".length)).timings;
  return cache_n + prompt_n + predicted_n;
}

const server = await startServer();

/** Has the top agent make one call, and checks what holds for every call. */
async function delegate(t: test.TestContext, tool: string, args: object, files: Record<string, string> = {}) {
  const seen = await tap(server);
  const script = story({ Go: [call(tool, args), call("rlm_jobs", { action: "cost" }), "Done."] });
  const w = await world(t, script, {
    files,
    env: { LLAMA_BASE_URL: seen.url, RLM_CHILD_MODEL: "llama.cpp/smollm", RLM_TIMEOUT: "3h", RLM_MAX_OUTPUT: "512" },
    // What /llama does for a user.
    extensions: [
      `pi.on("session_start", (_, ctx) => ctx.modelRegistry.refresh({ providers: ["llama.cpp"], allowNetwork: true }));`,
    ],
  });
  const [result, cost]: ToolResult[] = (await w.pi("Go.")).results;
  const counted = seen.exchanges.reduce((sum, exchange) => sum + tokensOf(exchange), 0);
  const refused = seen.exchanges.filter(({ status }) => status !== 200);
  t.diagnostic(`requests ${seen.exchanges.length}, refused ${refused.length}, at once ${seen.peak} of ${SLOTS} slots`);
  t.diagnostic(`tokens: ours ${cost.structured.tokens}, the server's ${counted}`);
  // A small model may leave some records without a usable answer.
  assert.ok(result.structured?.status === "ok" || "each" in args, result.text);
  assert.equal(cost.structured.tokens, counted);
  assert.ok(seen.peak <= SLOTS);
  const { results_file } = result.structured;
  const rows: Json[] = results_file
    ? w
        .read(results_file)
        .trim()
        .split("\n")
        .map((row) => JSON.parse(row))
    : [];
  return { result: result.structured, rows, refused, peak: seen.peak, requests: seen.exchanges.length };
}

test("rlm_query", async (t) => {
  const { result } = await delegate(t, "rlm_query", { prompt: "What is the capital of France?", tools: "none" });
  t.diagnostic(`answer: ${result.answer}`);
  assert.notEqual(result.answer, "");
});

test("rlm_map fills the server's slots, and no more", async (t) => {
  const items = ["Spain", "Italy", "Japan", "Peru", "Kenya", "Norway", "Egypt", "Canada"];
  const { rows, peak } = await delegate(t, "rlm_map", { prompt: "What is the capital of this country?", items });
  assert.deepEqual([rows.length, peak], [items.length, SLOTS]);
});

test("rlm_map splits a piece that overflows the real window", async (t) => {
  // To this model each digit is a token, so the text is three times as long as its size suggests.
  const random = seeded(1);
  const lines = Array.from({ length: 760 }, () => `${Math.floor(1e9 + random() * 9e9)}\n`);
  const args = { prompt: "Is this a list of numbers? Answer yes or no.", file: "digits.txt" };
  const { rows, refused } = await delegate(t, "rlm_map", args, { "digits.txt": lines.join("") });
  t.diagnostic(`pieces: ${rows.map((row) => `${row.first_line}-${row.last_line}`).join(", ")}`);
  assert.match(refused[0]?.body ?? "nothing was refused", /exceeds the available context size/);
  assert.deepEqual(
    [...rows.map((row) => row.first_line), lines.length + 1],
    [1, ...rows.map((row) => row.last_line + 1)],
  );
});

for (const lines of [1, 5, 25]) {
  test(`rlm_map labels 100 queries in groups of ${lines}`, async (t) => {
    const [byIntent, random] = [Object.values(Object.groupBy(queries(), ({ intent }) => intent)), seeded(1)];
    const chosen = byIntent.filter((_, index) => index % 19 === 0).flatMap((all = []) => all.slice(0, 20));
    const asked = chosen
      .map((query) => ({ query, place: random() }))
      .sort((a, b) => a.place - b.place)
      .map(({ query }) => query);
    const schema = { enum: [...new Set(chosen.map(({ intent }) => intent))] };
    const model = IS_LARGER ? "llama.cpp/larger" : "llama.cpp/smollm";
    const args = { prompt: "Which intent does the bank customer's query have?", model, schema };
    const each = { ...args, file: "queries.csv", each: true, columns: ["text"], lines };
    const { rows, requests } = await delegate(t, "rlm_map", each, { "queries.csv": asCsv(asked) });
    const [right, failed] = [
      rows.filter(({ record, value }) => value === record.category),
      rows.filter(({ error }) => error),
    ];
    t.diagnostic(
      `right ${right.length}, without an answer ${failed.length}, of ${rows.length}, in ${requests} requests`,
    );
    assert.deepEqual(
      rows.map(({ record }) => record.text),
      asked.map(({ text }) => text),
    );
  });
}
