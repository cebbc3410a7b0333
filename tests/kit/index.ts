/** The test kit. Pi, git and jj are real; only the model is scripted. */

import assert from "node:assert/strict";

export * from "./model.ts";
export * from "./process.ts";
export * from "./rate-limit.ts";
export * from "./world.ts";

export function assertDollars(actual: number, expected: number): void {
  assert.ok(expected > 0 && Math.abs(actual - expected) < 1e-8, `$${actual} is not $${expected}`);
}

/** Numbers in [0, 1) that follow from `seed`. */
export function seeded(seed: number): () => number {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return state / 2 ** 32;
  };
}
