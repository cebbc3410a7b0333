/** Shows a tree, a map and a change with no API key. Pi, git and the children are real; the model is a script. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import type { CallView } from "../extensions/host/protocol.d.ts";
import { layOut } from "../extensions/ui/layout.ts";
import { type Answer, answerEach, call, PI, ScriptedModel, story, World } from "../tests/kit/index.ts";

const NOTE = "This demo's model is scripted and its dollars are made up. Pi, git and the children are real.";
const PROMPT = "Some orders fail. Count them in orders.log, and fix the cause.";
const CHECK = 'import { total } from "./cart.mjs";\nconsole.log("an empty cart costs", total([]));\n';
const CART = "export function total(prices) {\n  return prices.reduce((sum, price) => sum + price);\n}\n";
const TOTAL = "SELECT sum(value) AS failed FROM results";
const FAILURE = "TypeError: Reduce of empty array";

const interactive = Boolean(process.stdin.isTTY && process.stdout.isTTY);

/** Slow enough to watch, where somebody does. */
function slowly(seconds: number, answer: Answer): Answer {
  return { ...answer, delay: interactive ? seconds * 1000 : 0 };
}

const script = story({
  [PROMPT]: [
    {
      calls: [
        ["rlm_map", { prompt: "Did this order fail?", file: "orders.log", each: true, lines: 100, sql: TOTAL }],
        ["rlm_query", { prompt: "Find out why orders fail, and fix it" }],
      ],
    },
    ({ results }) =>
      `${JSON.parse(results[0].split("\n")[0]).failed} orders failed. The fix is not in your files yet: /rlm shows it and applies it.\n\n${NOTE}`,
  ],
  "Did this order fail?": (request) =>
    slowly(0.5 + Math.random(), { text: answerEach((order) => order.includes(FAILURE))(request) }),
  "Find out why orders fail": [
    slowly(1, {
      calls: [
        ["rlm_query", { prompt: "Read how a cart is added up", tools: "read" }],
        ["rlm_query", { prompt: "Reproduce the failure" }],
      ],
    }),
    slowly(1, call("edit", { path: "cart.mjs", edits: [{ oldText: "sum + price)", newText: "sum + price, 0)" }] })),
    slowly(1, call("bash", { command: "node check.mjs" })),
    ({ results }) => slowly(1, { text: `The sum had no starting value. Now ${results[0].trim()}.` }),
  ],
  "Read how a cart": [slowly(1, call("read", { path: "cart.mjs" })), slowly(1, { text: "By a bare reduce." })],
  "Reproduce the failure": [
    slowly(1, call("bash", { command: `${interactive ? "sleep 3; " : ""}node check.mjs` })),
    slowly(1, { text: "An empty cart throws." }),
  ],
  "": `I have no more lines. ${NOTE} Try /rlm, or leave with Ctrl+D.`,
});

const orders = Array.from({ length: 12_000 }, (_, order) => `order ${order} ${order % 37 ? "paid" : FAILURE}\n`);
const world = new World(await new ScriptedModel(script).listen(), {
  repo: "git",
  files: { "orders.log": orders.join(""), "cart.mjs": CART, "check.mjs": CHECK },
  env: { RLM_CONCURRENCY: "16" },
  settings: { quietStartup: true },
  extensions: [`pi.on("session_start", (_, ctx) => ctx.ui.notify(${JSON.stringify(NOTE)}));`],
});

try {
  if (interactive) {
    const { TERM, COLORTERM } = process.env;
    const options = { cwd: world.project, env: { ...world.env, TERM, COLORTERM }, stdio: "inherit" as const };
    [process.exitCode] = await once(spawn(PI, [...world.loads, PROMPT], options), "exit");
  } else {
    console.log(`${NOTE}\n\n> ${PROMPT}`);
    const run = await world.pi(PROMPT);
    for (const { message } of run.events.filter(({ type }) => type === "message_end")) {
      if (message.role !== "toolResult") continue;
      const { tree = [], diff = [] }: Partial<CallView> = message.details ?? {};
      console.log(["", message.toolName, ...layOut([...tree, ...diff], 80).map((row) => row.trimEnd())].join("\n"));
    }
    console.log(`\n${run.answer.split("\n")[0]}`);
    const failures = run.results.filter(({ isError }) => isError).map(({ text }) => `${text}\n`);
    process.stderr.write(run.stderr + failures.join(""));
    process.exitCode = run.code === 0 && run.results.length > 0 && failures.length === 0 ? 0 : 1;
  }
} finally {
  await world.close();
}
