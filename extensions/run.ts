/**
 * Loaded only by `ypi run` and `ypi task run`, beside the product. It hands Pi the prompt as plain text, and tells
 * the runner what happens, in the same way with and without the TUI. See src/headless/run/pass.rs.
 */

import { appendFileSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type ExtensionAPI, hasTrustRequiringProjectResources, VERSION } from "@earendil-works/pi-coding-agent";
import type { Turns } from "../index.d.ts";
import type { Presence } from "./extension.ts";

interface Pass {
  /** The message on Pi's command line that stands for the prompt. */
  placeholder: string;
  /** Files. Without a prompt, Pi only starts and leaves. */
  prompt: string | null;
  events: string;
  /** In the prompt, the output of a check follows these words. */
  checkOutput: string;
  /** The argument of `Turns`. */
  turnLimits: unknown;
  runner: number;
}

const POLL_MS = 200;

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

export default function run(pi: ExtensionAPI): void {
  // The agent's shell must not learn where the events go, yet `/reload` runs this again.
  const kept = globalThis as { ypiPass?: Pass & { turns?: Turns; takenOver?: boolean } };
  kept.ypiPass ??= JSON.parse(process.env.YPI_PASS ?? "null");
  delete process.env.YPI_PASS;
  const pass = kept.ypiPass;
  if (!pass) return;
  // See OWN_EXTENSION in host/internals.ts.
  pi.on("pi-recursive:own" as "agent_start", () => {});
  const report = (type: string, facts: object = {}): void =>
    appendFileSync(pass.events, `${JSON.stringify({ type, ...facts })}\n`);
  const product = (): Presence => {
    const presence: Presence = {};
    pi.events.emit("pi-recursive:present", presence);
    return presence;
  };

  // Without its runner, nobody would stop this Pi at the timeout.
  const parent = process.ppid;
  const watch = setInterval(() => {
    if (process.ppid === parent && isAlive(pass.runner)) return;
    clearInterval(watch);
    process.kill(process.pid, "SIGTERM");
  }, POLL_MS).unref();

  pi.on("session_start", (_, ctx) => {
    const { addon } = product();
    pass.turns ??= addon && new addon.Turns(pass.turnLimits);
    report("start", {
      session: ctx.sessionManager.getSessionId(),
      file: ctx.sessionManager.getSessionFile(),
      provider: ctx.model?.provider,
      model: ctx.model?.id,
      version: VERSION,
      guarded: hasTrustRequiringProjectResources(ctx.cwd),
      trusted: ctx.isProjectTrusted(),
      settings: (pi.getSettings() as { recursive?: unknown }).recursive,
    });
  });

  pi.on("input", async (event, ctx) => {
    if (event.text !== pass.placeholder) return { action: "continue" };
    const session = pass.turns && product().session;
    if (!session) report("unmetered");
    if (pass.prompt === null || !session) {
      if (ctx.hasUI) ctx.shutdown();
      return { action: "handled" };
    }
    const [words, ...rest] = readFileSync(pass.prompt, "utf8").split(pass.checkOutput);
    const { hooks } = await session.loadHost();
    const applyHooks = (output: string): Promise<string> =>
      hooks.applyToText("bash", { command: "cat" }, output).catch((error: Error) => error.message);
    const text = rest.length > 0 ? words + pass.checkOutput + (await applyHooks(rest.join(pass.checkOutput))) : words;
    // Pi would expand a first word that names a skill or a template.
    const expands = text.startsWith("/") && pi.getCommands().some(({ name }) => text.split(/\s/, 1)[0] === `/${name}`);
    return { action: "transform", text: expands ? ` ${text}` : text };
  });

  pi.on("turn_start", async (_, ctx) => {
    if (pass.turns?.start() === false) {
      report("out_of_turns");
      return ctx.abort();
    }
    while (pass.turns?.isPaused() && !ctx.signal?.aborted) await sleep(POLL_MS);
  });

  pi.on("tool_execution_start", ({ toolName, args }) => {
    const subject = String(args?.command ?? args?.path ?? args?.prompt ?? "");
    report("tool", { name: toolName, subject: subject.slice(0, 200).toWellFormed() });
  });

  pi.on("message_end", ({ message }) => {
    if (message.role !== "assistant") return;
    const { stopReason: stop, provider, model, usage } = message;
    const text = message.content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
    const error = message.errorMessage?.toWellFormed();
    const counts = pass.turns?.count(stop) ?? false;
    report("reply", {
      text: text.toWellFormed(),
      stop,
      error,
      provider,
      model,
      counts,
      tokens: usage?.totalTokens ?? 0,
    });
  });

  pi.on("agent_settled", ({ aborted }, ctx) => {
    const byUser = pass.turns?.settle(aborted) ?? aborted;
    report("settled", { aborted: byUser });
    pass.takenOver ||= byUser;
    if (ctx.hasUI && !pass.takenOver) ctx.shutdown();
  });

  pi.on("session_shutdown", () => clearInterval(watch));
}
