/** The two agents that the evaluation compares. Both get the same model, prompt, file, money and time. */

import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/shell.ts";

export interface Trial {
  prompt: string;
  /** Where the agent works, and a directory beside it for the evaluation's own files. */
  cwd: string;
  scratch: string;
  model: string;
  share: number;
  seconds: number;
  signal: AbortSignal;
}

export interface Outcome {
  answer: string;
  /** Null if the cost is not known. */
  usd: number | null;
  children: number;
  error?: string;
}

function run(program: string, args: string[], { cwd, signal }: Trial, env: object, timeout = 0) {
  return new Promise<{ stdout: string; stderr: string; late: boolean }>((resolve) => {
    const options = { cwd, timeout, maxBuffer: Infinity, env: { ...process.env, ...env } };
    const stop = (): boolean => child.kill();
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      signal.removeEventListener("abort", stop);
      resolve({ stdout, stderr: stderr.trim() || (error?.message ?? ""), late: child.killed && !signal.aborted });
    });
    signal.addEventListener("abort", stop);
    child.stdin?.end();
  });
}

const PI = process.env.YPI_PI_BIN || join(root, "node_modules", ".bin", "pi");

async function plain(trial: Trial): Promise<Outcome> {
  const file = join(trial.scratch, "outcome.json");
  const args = [
    "-e",
    join(import.meta.dirname, "plain.ts"),
    "--no-session",
    "--model",
    trial.model,
    "-p",
    trial.prompt,
  ];
  const env = { EVAL_RUN: JSON.stringify({ share: trial.share, file }) };
  const { stderr, late } = await run(PI, args, trial, env, trial.seconds * 1000);
  if (!existsSync(file) && !late) throw new Error(`Pi made no request: ${stderr}`);
  const outcome = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : { answer: "", usd: 0, children: 0 };
  return late ? { ...outcome, error: "Timeout exceeded" } : outcome;
}

async function recursive(trial: Trial): Promise<Outcome> {
  const limits = ["--budget", trial.share.toFixed(6), "--timeout", String(trial.seconds)];
  const args = ["run", "--envelope", "--model", trial.model, ...limits, trial.prompt];
  const { stdout, stderr } = await run(join(root, "native", "ypi"), args, trial, {});
  if (!stdout.startsWith("{")) throw new Error(`ypi run gave no result: ${stderr}`);
  const { answer, cost, children, error } = JSON.parse(stdout);
  return { answer: answer ?? "", usd: cost.usd, children, error: error ?? undefined };
}

export const AGENTS = { "plain Pi": plain, "pi-recursive": recursive };
