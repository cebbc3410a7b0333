/** Compares plain Pi with pi-recursive on generated long inputs, with a real model and real money: docs/development/eval.md. */

import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { AGENTS, type Outcome } from "./eval/agents.ts";
import { grade, INPUT, prompt, TASKS } from "./eval/tasks.ts";
import { line, tickets } from "./eval/tickets.ts";

const USAGE = `Usage: npm run eval -- --model PROVIDER/ID --budget DOLLARS
       [--tasks find,count,pair] [--kb 1000] [--rounds 1] [--seed 1] [--minutes 15] [--json]`;

interface Row extends Omit<Outcome, "answer"> {
  task: string;
  seed: number;
  agent: string;
  score: number;
  seconds: number;
}

function readOptions() {
  const text = (fallback: string) => ({ type: "string", default: fallback }) as const;
  const { values } = parseArgs({
    options: {
      ...{ model: text(""), budget: text(""), tasks: text(Object.keys(TASKS).join()), kb: text("1000") },
      ...{ rounds: text("1"), seed: text("1"), minutes: text("15"), json: { type: "boolean" } },
    },
  });
  if (!values.model || !values.budget) throw new Error(`This spends money, so name a model and a budget.\n${USAGE}`);
  const number = (name: "budget" | "kb" | "rounds" | "seed" | "minutes", most: number, whole = false): number => {
    const value = Number(values[name].replace(/^\$/, ""));
    if (value > 0 && value <= most && (!whole || Number.isInteger(value))) return value;
    throw new Error(`--${name} is "${values[name]}". Give a ${whole ? "whole " : ""}number above 0, up to ${most}.`);
  };
  const tasks = [...new Set(values.tasks.trim().split(/[\s,]+/))];
  const unknown = tasks.find((name) => !Object.hasOwn(TASKS, name));
  if (unknown !== undefined) throw new Error(`There is no task "${unknown}".\n${USAGE}`);
  return {
    ...{ model: values.model, json: values.json, tasks, budget: number("budget", 100_000), kb: number("kb", 200_000) },
    ...{ rounds: number("rounds", 1000, true), seed: number("seed", 1e9, true), minutes: number("minutes", 1440) },
  };
}

function show({ task, agent, score, usd, seconds, children, error }: Omit<Row, "seed">): void {
  const cost = usd === null ? "unknown" : `$${usd.toFixed(4)}`;
  const cause = error?.split("\n")[0] ?? "";
  columns(task, agent, score.toFixed(2), cost, `${seconds.toFixed(1)} s`, String(children), cause);
}

function columns(task: string, agent: string, ...rest: string[]): void {
  const figures = rest.slice(0, 4).map((cell) => cell.padStart(10));
  console.log(`${task.padEnd(7)}${agent.padEnd(12)}${figures.join("")}  ${rest[4] ?? ""}`.trimEnd());
}

/** The mean score, and the sums of the rest. */
function total(agent: string, rows: Row[]): Omit<Row, "seed"> {
  const sum = (field: "score" | "usd" | "seconds" | "children"): number =>
    rows.reduce((sum, row) => sum + (row[field] ?? 0), 0);
  const usd = rows.some((row) => row.usd === null) ? null : sum("usd");
  return {
    task: "all",
    agent,
    score: sum("score") / rows.length,
    usd,
    seconds: sum("seconds"),
    children: sum("children"),
  };
}

async function main(scratch: string, signal: AbortSignal): Promise<void> {
  const { model, budget, tasks, kb, rounds, seed: firstSeed, minutes, json } = readOptions();
  const agents = Object.entries(AGENTS);
  const runs = rounds * tasks.length * agents.length;
  console.error(`${runs} runs of ${model} on ${kb} KB, with $${(budget / runs).toFixed(4)} each: $${budget} in all.`);
  if (!json) columns("task", "agent", "score", "cost", "time", "children");

  const rows: Row[] = [];
  let left = budget;
  for (let seed = firstSeed; seed < firstSeed + rounds; seed++) {
    const made = tickets(seed, kb * 1000);
    for (const task of tasks) {
      for (const [agent, attempt] of agents) {
        const share = Math.min(budget / runs, left);
        if (share < 1e-6)
          throw new Error(`The budget is spent after ${rows.length} of ${runs} runs. Give a larger one.`);
        const cwd = join(scratch, "work");
        rmSync(scratch, { recursive: true, force: true });
        mkdirSync(cwd, { recursive: true });
        writeFileSync(join(cwd, INPUT), made.map(line).join(""));

        const started = performance.now();
        const trial = {
          prompt: prompt(TASKS[task]),
          cwd,
          scratch,
          model,
          share,
          signal,
          seconds: Math.ceil(minutes * 60),
        };
        const { answer, ...outcome } = await attempt(trial);
        signal.throwIfAborted();
        const seconds = (performance.now() - started) / 1000;
        const row = { task, seed, agent, ...grade(TASKS[task], answer, made), ...outcome, seconds };
        // A run whose cost is not known may have used all its share.
        left -= row.usd ?? share;
        rows.push(row);
        if (json) console.log(JSON.stringify(row));
        else show(row);
      }
    }
  }
  if (json) return;
  for (const [agent] of agents)
    show(
      total(
        agent,
        rows.filter((row) => row.agent === agent),
      ),
    );
}

const interrupt = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupt.abort(new Error("Interrupted.")));
const scratch = mkdtempSync(join(tmpdir(), "rlm-eval-"));
try {
  await main(join(scratch, "run"), interrupt.signal);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = interrupt.signal.aborted ? 130 : 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
