/** Schemas, prompts and answers at and past their limits. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { call, isChild, story, world } from "../kit/index.ts";
import { task } from "./tasks-kit.ts";

const HUGE = `First words.\n${"a line of a very long prompt\n".repeat(250_000)}Last words.`;
const described = (bytes) => ({ type: "integer", description: "word ".repeat(bytes / 5) });

/** Makes the calls in one turn. What they are given costs the top agent nothing, and fits its window. */
const start = (calls) => [
  { calls, tokens: { input: 100, output: 100 } },
  { text: "done", tokens: { input: 100 } },
];

test("a prompt of 7 MB is handed over as a file, and is never sent whole", async (t) => {
  const w = await world(
    t,
    story({
      "First words": call("bash", { command: 'wc -c < "$RLM_PROMPT_FILE"' }),
      Start: start([
        ["rlm_query", { prompt: HUGE }],
        ["rlm_map", { prompt: HUGE, items: ["a", "b", "c", "d"], tools: "read" }],
      ]),
    }),
  );
  const { results } = await w.pi("Start");
  const [query, map] = ["answer", "total"].map((key) => results.find(({ structured }) => key in structured).structured);
  assert.equal(Number(query.answer), HUGE.length);
  assert.deepEqual([map.status, map.ok], ["ok", 4]);
  assert.ok(w.model.requests.filter(isChild).every(({ raw, task }) => raw.length < 50_000 && /Last words/.test(task)));
});

test("a prompt or a schema that cannot fit is refused once, and nothing is sent", async (t) => {
  const items = ["x".repeat(500)];
  const cases = [
    ["rlm_map", { prompt: "Count", items, schema: described(1e6) }, /Bad schema: it has \d+ bytes, and the limit is/],
    ["rlm_map", { prompt: "Count", items, schema: described(1e5), model: "small" }, /The schema has \d+ bytes/],
    ["rlm_query", { prompt: "Count", schema: described(1e5), model: "small" }, /The schema has \d+ bytes/],
    ["rlm_map", { prompt: HUGE, items }, /The prompt has \d+ bytes, which do not fit the window/],
    ["rlm_map", { prompt: "Count", items, reduce: HUGE }, /The prompt has \d+ bytes/],
    ["rlm_query", { prompt: HUGE, tools: "none" }, /The prompt has \d+ bytes/],
  ];
  const w = await world(t, story({ Start: start(cases.map(([tool, args]) => [tool, args])) }));
  await w.pi("Start");
  const { results } = w.model.requests.at(-1);
  for (const [index, [, , refusal]] of cases.entries()) assert.match(results[index], refusal);
  assert.equal(w.model.requests.filter(isChild).length, 0);
});

test("a deep answer with one wrong leaf is a mismatch, and a bottomless schema is refused", async (t) => {
  const operator = (op) => ({ properties: { args: { items: { $ref: "#" } }, op: { const: op } }, type: "object" });
  const schema = { oneOf: [{ type: "number" }, ...["+", "-", "*", "/"].map(operator)] };
  const bottomless = JSON.parse(`${'{"not":'.repeat(1000)}{}${"}".repeat(1000)}`);
  const w = await world(
    t,
    story({
      "fits this schema": `${'{"op":"+","args":[1,'.repeat(12)}"two"${"]}".repeat(12)}`,
      Start: start([schema, bottomless].map((schema) => ["rlm_query", { prompt: "Parse", schema, tools: "none" }])),
    }),
  );
  await w.pi("Start");
  const [deep, refused] = w.model.requests.at(-1).results;
  assert.match(deep, /does not fit the schema/);
  assert.match(refused, /nested more than 100 deep|nesting depth/);
});

test("a cycle among many tasks is named in a short error", async (t) => {
  const w = await world(t, () => "", { repo: "git" });
  const count = 20_000;
  const line = (_, index) => JSON.stringify({ id: `t${index}`, body: "x", blocked_by: [`t${(index + 1) % count}`] });
  w.write({ "tasks.jsonl": Array.from({ length: count }, line).join("\n") });
  const { stderr } = await task(w, "import", "tasks.jsonl");
  assert.match(stderr, /would block each other: t0 → t1 → .* → \(\d+ more\) → .* → t19999/);
  assert.ok(stderr.length < 500);
});
