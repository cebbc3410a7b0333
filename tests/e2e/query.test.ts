import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, story, world } from "../kit/index.ts";

test("a child answers, and Pi's total is the provider's bill", async (t) => {
  const w = await world(t, story({ Delegate: call("rlm_query", { prompt: "What is 2 + 2?" }), "2 + 2": "4" }));
  const run = await w.pi("Delegate.");
  assert.equal(run.stderr, "");
  assert.match(run.answer, /^4\n\n\[c1 ok · \$0\.\d+\]$/);
  const { cost_usd, tokens, ...rest } = run.results[0].structured;
  assert.deepEqual(rest, { id: "c1", status: "ok", answer: "4" });
  assert.ok(tokens > 0);
  assertDollars(cost_usd, w.model.childBill);
  assertDollars(w.sessionCost(), w.model.bill);
});
