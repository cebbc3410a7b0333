/** Real programs under test: their output, and for Pi its events. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

// biome-ignore lint/suspicious/noExplicitAny: tests look freely into what Pi prints
export type Json = any;

export interface ToolResult {
  name: string;
  text: string;
  isError: boolean;
  structured: Json;
}

/** Resolves with the first truthy value of `probe`. */
export async function until<T>(
  probe: () => T | Promise<T>,
  what = String(probe),
  seconds = 60,
): Promise<NonNullable<T>> {
  for (const started = Date.now(); Date.now() - started < seconds * 1000; await sleep(10)) {
    const value = await probe();
    if (value) return value;
  }
  throw new Error(`Waited ${seconds} s for ${what}`);
}

export class Running {
  readonly process: ChildProcessWithoutNullStreams;
  stdout = "";
  stderr = "";
  /** The exit code once it has ended; null after a signal. */
  code?: number | null;
  readonly ended: Promise<this>;
  private parsed: Json[] = [];
  private parsedTo = 0;

  constructor(command: string, args: string[], cwd: string, env: NodeJS.ProcessEnv) {
    this.process = spawn(command, args, { cwd, env });
    this.process.stdin.on("error", () => {});
    for (const name of ["stdout", "stderr"] as const) {
      this.process[name].setEncoding("utf8").on("data", (text) => {
        this[name] += text;
      });
    }
    this.ended = new Promise((resolve, reject) => {
      this.process.on("error", reject).on("close", (code) => {
        this.code = code;
        resolve(this);
      });
    });
  }

  /** The JSON lines of its output so far. */
  get events(): Json[] {
    const end = this.stdout.lastIndexOf("\n") + 1;
    const lines = this.stdout.slice(this.parsedTo, end).split("\n");
    this.parsed = this.parsed.concat(lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line)));
    this.parsedTo = end;
    return this.parsed;
  }

  /** Drops its output so far, which a long run could not hold. */
  forget(): void {
    this.stdout = this.stdout.slice(this.parsedTo);
    [this.parsed, this.parsedTo] = [[], 0];
  }

  /** The results of the top agent's own tool calls, as they ended. */
  get results(): ToolResult[] {
    const ends = this.events.filter((event) => event.type === "tool_execution_end" && !event.parentToolCallId);
    return ends.map(({ toolName, isError, result }) => ({
      name: toolName,
      isError,
      text: textOf(result),
      structured: result.structuredContent,
    }));
  }

  /** The top agent's last words. */
  get answer(): string {
    return textOf(
      this.events.findLast((event) => event.type === "message_end" && event.message.role === "assistant")?.message,
    );
  }

  /** Sends a command to a Pi in RPC mode, and gives the data of its response. */
  async send(command: object): Promise<Json> {
    const id = `command-${performance.now()}`;
    this.process.stdin.write(`${JSON.stringify({ id, ...command })}\n`);
    return (await this.event((event) => event.id === id && event.type === "response")).data;
  }

  /** Sends a prompt to a Pi in RPC mode, and waits for the agent to come to rest. */
  async prompt(message: string): Promise<void> {
    const from = this.events.length;
    await this.send({ type: "prompt", message });
    await this.event((event) => event.type === "agent_settled", from);
  }

  event(matches: (event: Json) => boolean, from = 0): Promise<Json> {
    return until(() => {
      const found = this.events.slice(from).find(matches);
      if (!found && this.code !== undefined) throw new Error(`It ended before ${matches}: ${this.stderr}`);
      return found;
    }, String(matches));
  }
}

function textOf(message?: { content: { text?: string }[] }): string {
  return (message?.content ?? []).map((part) => part.text ?? "").join("");
}
