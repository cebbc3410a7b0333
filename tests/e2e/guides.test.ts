// Runs the commands of each guide, and compares what they print with the page. UPDATE_GUIDES=1 rewrites the pages.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { test } from "node:test";
import { answerEach, call, ROOT, story, world } from "../kit/index.ts";

const bash = (command) => call("bash", { command });
const write = (path, content) => call("write", { path, content });
const cart = (sum) => `export function total(prices) {\n  return prices.reduce((sum, price) => ${sum});\n}\n`;
const testOf = (condition) => `import * as it from "./index.mjs";\nprocess.exit(${condition} ? 0 : 1);\n`;
const entry = (n) => {
  const time = new Date(Date.UTC(2027, 0, 4) + n * 400).toISOString();
  if (n % 250) return `${time} INFO GET /orders/${n} 200\n`;
  const cause = n > 150_000 && n % 750 ? "ENOSPC: no space left on device" : "connect ETIMEDOUT db:5432";
  return `${time} ERROR GET /orders/${n} 500\nError: ${cause}\n    at save (orders.js:41)\n`;
};
const TICKETS = { "The app crashes on": "bug", "I was charged twice for": "billing", "How do I export": "question" };
const ticket = (n) =>
  `${n + 1},user${n + 1}@example.com,${Object.keys(TICKETS)[((n * n) % 7) % 3]} order ${1000 + n},${5 + (n % 40)}\n`;
const many = (count, line) => Array.from({ length: count }, (_, n) => line(n)).join("");
const PLAN = [
  { id: "parse", body: "Parse ISO dates", check: "grep -q parse dates.mjs" },
  { id: "due", body: "Show due dates", blocked_by: ["parse"] },
];

const GUIDES = {
  "delegate.md": {
    files: { "cart.mjs": cart("sum + price") },
    script: {
      "Review this": [bash("grep -q ', 0)' cart.mjs"), "The fix is right, and the tests pass."],
      "Resolve the": [write("cart.mjs", cart("sum + price.amount, 0")), "I kept both edits."],
      "An empty cart": [
        write("cart.mjs", cart("sum + price, 0")),
        "The sum had no starting value. It now starts at 0.",
      ],
    },
  },
  "large-log.md": {
    files: { "app.log": many(200_000, entry) },
    script: {
      "Its cause": answerEach((text) => (text.includes("ENOSPC") ? "disk full" : "database timeout")),
      "Write a short report": "The database timed out all day. From 16:41 the disk was full too.",
      "What went wrong": "Timeouts, and a full disk.",
    },
  },
  "label-csv.md": {
    files: { "tickets.csv": `id,customer,text,minutes\n${many(2000, ticket)}` },
    script: { "What kind": answerEach((text) => Object.entries(TICKETS).find(([words]) => text.includes(words))[1]) },
  },
  "parallel-fixes.md": {
    files: Object.fromEntries(
      ["api", "web", "dates"].flatMap((name) => [
        [`${name}/index.mjs`, "export const works = false;\n"],
        [`${name}/test.mjs`, testOf("it.works")],
      ]),
    ),
    script: {
      "attempt 2 of": [write("dates/index.mjs", "export const works = true;\n"), "1900 is no longer a leap year."],
      "leap year": () => new Promise(() => {}),
      "this package": [bash(`echo 'export const works = true;' > "$(cat "$CONTEXT")/index.mjs"`), "Fixed an import."],
    },
  },
  "tasks-in-ci.md": {
    files: { "plan.jsonl": PLAN.map((task) => `${JSON.stringify(task)}\n`).join("") },
    script: {
      "Parse ISO": [write("dates.mjs", "export const parse = Date.parse;\n"), "Done."],
      "Show due": [bash("echo 'export const due = String;' >> dates.mjs"), "Done."],
    },
  },
};

const ID = /\b[0-9a-f]{12}\b/g;
const COMMAND = /^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)/gm;
/** Without what differs from run to run: ids, dollars, times, and the spaces that align them. */
const steady = (text) => text.replace(/\b[0-9a-f]{6,40}\b|\$[\d.]+|\b[\d.]+ ?m?s\b/g, "#").replace(/ +/g, " ");

for (const name of readdirSync(join(ROOT, "docs", "guides"))) {
  test(`the commands of ${name} print what it shows`, async (t) => {
    const { files, script } = GUIDES[name];
    const w = await world(t, story(script), { repo: "git", files });
    await w.run(join(ROOT, "install.sh"), ["--no-build"]);
    const PATH = `${join(w.dir, ".local", "bin")}${delimiter}${w.env.PATH}`;
    const path = join(ROOT, "docs", "guides", name);
    const [page, outputs] = [readFileSync(path, "utf8"), []];
    // A command that names a change means the first one that was printed.
    let change = "";
    for (const [, written] of page.matchAll(COMMAND)) {
      const command = written.replace(ID, change);
      const { stdout } = await w.run("bash", ["-c", `exec 2>&1; ${command}`], { PATH });
      change ||= stdout.match(ID)?.[0] ?? "";
      outputs.push(`$ ${command}\n${stdout.replaceAll(w.agentDir, "~/.pi/agent")}`);
    }
    const actual = page.replace(COMMAND, () => outputs.shift());
    if (process.env.UPDATE_GUIDES) writeFileSync(path, actual);
    else assert.equal(steady(actual), steady(page));
  });
}
