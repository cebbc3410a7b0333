// What single providers need of a request. Each is Pi's provider of that name, with a model at the scripted server.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PRICE, story, world } from "../kit/index.ts";

/** The requests of one child and of a map's two pieces. */
async function delegate(t, provider: string, fields = {}) {
  const model = `${provider}/local`;
  const calls = [
    ["rlm_query", { prompt: "Child", model }],
    ["rlm_map", { prompt: "Piece", items: ["a", "b"], model }],
  ];
  const w = await world(t, story({ Start: { calls }, Child: "done", Piece: "done" }));
  const config = JSON.parse(w.read("../agent/models.json"));
  const { baseUrl, api, apiKey } = config.providers.scripted;
  config.providers[provider] = { baseUrl, apiKey, models: [{ id: "local", baseUrl, api, cost: PRICE, ...fields }] };
  w.write({ "../agent/models.json": JSON.stringify(config) });
  const run = await w.pi("Start");
  const requests = w.model.requests.filter((request) => request.model === "local");
  assert.equal(requests.length, 3, run.answer);
  return requests;
}

test("OpenCode gets a session with every request", async (t) => {
  const requests = await delegate(t, "opencode-go");
  assert.deepEqual(
    requests.map(({ headers }) => Boolean(headers["x-opencode-session"])),
    [true, true, true],
  );
});

test("Copilot is told that an agent began the request", async (t) => {
  const requests = await delegate(t, "github-copilot");
  assert.deepEqual(
    requests.map(({ headers }) => headers["x-initiator"]),
    ["agent", "agent", "agent"],
  );
});

test("where thinking cannot be off, a map thinks as little as a child", async (t) => {
  const requests = await delegate(t, "thinking", { reasoning: true, thinkingLevelMap: { off: null, minimal: null } });
  assert.deepEqual(
    requests.map(({ raw }) => JSON.parse(raw).reasoning_effort),
    ["low", "low", "low"],
  );
});
