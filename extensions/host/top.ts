/**
 * The top agent's session: its events, and the supervisor that serves it.
 *
 * Each file costs Pi's loader over half a millisecond, so this and `internals.ts` are all that the entry point
 * imports, and they hold only what the first request needs. `Host`, `Delegation` and `Ui` load when they are wanted.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Context, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import {
  CONFIG_DIR_NAME,
  getAgentDir,
  SessionManager,
  SettingsManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import type { Core } from "../../index.d.ts";
import type { ChosenLimit } from "../ui/dialogs.ts";
import type { Ui } from "../ui/ui.ts";
import type { Delegation } from "./delegation.ts";
import type { Host } from "./host.ts";
import { Internals, type Stream, type Verdict } from "./internals.ts";
import type { Command, Needs, Session } from "./protocol.d.ts";

/** The name of this product's section of the system prompt. */
export const SECTION = "recursion";
/** The tools whose calls the UI draws. */
export const DRAWN = /^rlm_(query|map|jobs)$/;

/** Pi's own tools that act on files, and so have to be placed in a workspace. */
export const PLACED = ["read", "bash", "edit", "write", "grep", "find", "ls"];

export const UNMETERED = "it sends model requests past the meter";

/** By then the first request has left, and a real model is still thinking. */
const PRELOAD_MS = 300;

export type Addon = typeof import("../../index.d.ts") & {
  /** This package's directory, and its `ypi` program. */
  package: string;
  binary: string;
};

/** One Pi session, from its start to its shutdown. */
export interface Live {
  pi: Pi.ExtensionAPI;
  ctx: Pi.ExtensionContext;
  core: Core;
  needs: Needs;
  internals: Internals;
  /** Ends all delegation, because Pi did something that could pass a limit or a gate by. */
  distrust(cause: string): void;
  /** The message that said so. */
  distrusted?: string;
  /** The arguments of recursion tools that a `tool_call` hook has changed, perhaps to put a secret back. */
  rewritten: WeakSet<object>;
  /** Whether a request has passed through here since the top agent's last answer. */
  asked?: boolean;
  /** The top agent's latest request: its conversation, and the options that carry the user's hooks. */
  request?: { context: Context; options: SimpleStreamOptions };
  /** What its system prompt is built from. */
  prompt?: Pi.BuildSystemPromptOptions;
  host?: Host;
  loading?: Promise<Host>;
  preload?: NodeJS.Timeout;
}

/** The key `recursive` of Pi's settings: with a trusted project's merged in, and as the user wrote it. */
export function ownSettings(pi: Pi.ExtensionAPI, cwd: string): { merged: unknown; global: unknown } {
  const own = (settings: object): unknown => (settings as { recursive?: unknown }).recursive;
  const merged = own(pi.getSettings());
  const global = merged === undefined ? undefined : own(SettingsManager.create(cwd, getAgentDir()).getGlobalSettings());
  return { merged, global };
}

/** A settings file that has command rules but is not JSON. Pi takes it for an empty one, and only warns. */
export function unparsedRules(ctx: Pi.ExtensionContext): string | undefined {
  const dirs = [getAgentDir(), ...(ctx.isProjectTrusted() ? [join(ctx.cwd, CONFIG_DIR_NAME)] : [])];
  return dirs
    .map((dir) => join(dir, "settings.json"))
    .find((file) => {
      let text = "";
      try {
        text = readFileSync(file, "utf8");
        JSON.parse(text.replace(/^\ufeff/, ""));
        return false;
      } catch {
        // UTF-16, which Pi cannot read either, has a NUL beside each letter.
        return /\b(deny|ask)["']?\s*:/.test(text.replaceAll("\0", ""));
      }
    });
}

/** The command line in the arguments of a tool, be it Pi's shell or another extension's. */
export function commandOf(input: object): string | undefined {
  const { command, cmd } = input as Record<string, unknown>;
  const line = command ?? cmd;
  if (!Array.isArray(line)) return typeof line === "string" ? line.toWellFormed() : undefined;
  return line.map((word) => quoted(String(word).toWellFormed())).join(" ");
}

/** A word for a shell line. */
export function quoted(word: string): string {
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** Whether a message is an answer that a model gave. */
export function isAnswer(message: Pi.MessageEndEvent["message"]): boolean {
  return message.role === "assistant" && message.stopReason !== "error" && message.stopReason !== "aborted";
}

/** The addon keeps its callback for good, so that reaches the session only through a box which is emptied at the end. */
function relay(box: { run?: (id: number, command: Command) => void }): (numbered: string) => void {
  return (numbered) => box.run?.(...(JSON.parse(numbered) as [number, Command]));
}

export class Top {
  live?: Live;
  private ui?: Ui;
  private uiLoading?: Promise<Ui>;
  private uiWanted = false;
  /** Undoes what `start` left with the addon and with Pi, which both outlive a session. */
  private release?: () => void;
  /** The tool calls that came by way of `judge`. */
  private readonly judged = new WeakSet<object>();
  private readonly pi: Pi.ExtensionAPI;
  private readonly addon: Addon;

  constructor(pi: Pi.ExtensionAPI, addon: Addon) {
    this.pi = pi;
    this.addon = addon;
    pi.on("session_start", (event, ctx) => this.start(event, ctx));
    pi.on("before_agent_start", (event) => this.beginPrompt(event));
    pi.on("tool_call", (event, ctx) => (this.judged.has(event) ? undefined : this.unjudged(event, ctx)));
    pi.on("message_end", ({ message }) => {
      const { live } = this;
      if (!live || message.role !== "assistant") return;
      if (isAnswer(message) && !live.asked) live.distrust(UNMETERED);
      live.asked = false;
    });
    pi.on("session_shutdown", () => this.stop());
  }

  host(live: Live | undefined = this.live): Host | Promise<Host> {
    if (!live) throw new Error("pi-recursive has no session");
    live.loading ??= import("./host.ts").then(({ Host }) => {
      live.host = new Host(live);
      return live.host;
    });
    return live.host ?? live.loading;
  }

  private async delegation(live: Live | undefined = this.live): Promise<Delegation> {
    return (await this.host(live)).delegation();
  }

  loadUi(): Promise<Ui> | undefined {
    const { live } = this;
    this.uiWanted = true;
    this.uiLoading ??=
      live &&
      Promise.all([import("../ui/ui.ts"), this.host(live)]).then(([{ Ui }, host]) => {
        this.ui = new Ui(host);
        if (this.live === live) this.ui.start();
        return this.ui;
      });
    return this.uiLoading;
  }

  /** Pi draws a resumed or reloaded conversation before the session starts, so a component may have to wait. */
  drawn(make: (ui: Ui) => Component): Component {
    if (this.ui) return make(this.ui);
    let made: Component | undefined;
    void this.loadUi();
    return {
      render: (width) => {
        made ??= this.ui && make(this.ui);
        return made?.render(width) ?? [];
      },
      invalidate: () => made?.invalidate(),
    };
  }

  register(declaration: Omit<Pi.ToolDefinition, "execute">): void {
    this.pi.registerTool({
      ...declaration,
      // Pi then lets MCP servers finish connecting first, so that children get their tools.
      reachesTools: ({ prompt }) => (prompt === undefined ? [] : "all"),
      execute: async (...call) => {
        if (this.live?.internals.fault) throw new Error(this.live.distrusted);
        if (this.live?.ctx.hasUI && DRAWN.test(declaration.name)) void this.loadUi()?.then((ui) => ui.wake());
        return (await this.delegation()).call(declaration.name, ...call);
      },
    });
  }

  private async start({ reason }: Pi.SessionStartEvent, ctx: Pi.ExtensionContext): Promise<void> {
    if (this.live) await this.stop();
    const { pi } = this;
    const box: Parameters<typeof relay>[0] = { run: (id, command) => void this.run(live, id, command) };
    const core = new this.addon.Core(JSON.stringify(this.session(ctx)), relay(box));
    const [needs, internals] = [core.needs(), new Internals(ctx)];
    const live: Live = {
      pi,
      ctx,
      core,
      needs,
      internals,
      rewritten: new WeakSet(),
      distrust: (cause) => this.distrust(live, cause),
    };
    const restore = internals.intercept((...request) => this.stream(live, ...request));
    internals.aroundGates((event, gates) => this.judge(event, gates));
    this.live = live;
    this.release = () => {
      box.run = undefined;
      restore();
    };
    if (internals.fault) live.distrust(internals.fault);
    if (needs.metered || needs.serve)
      pi.on("before_provider_request", () => void (live.request || live.distrust(UNMETERED)));
    if (!needs.recursion) pi.setActiveTools(pi.getActiveTools().filter((name) => !/^rlm_(query|map)$/.test(name)));
    if (needs.task_tool) this.register(JSON.parse(needs.task_tool));
    if (needs.serve) (await this.host()).serve();
    for (const entry of reason === "startup" ? [] : ctx.sessionManager.getEntries()) {
      const limit = entry.type === "custom" && entry.customType === "rlm-limit" && (entry.data as ChosenLimit);
      if (limit && limit.process === performance.timeOrigin) core.setLimit(limit.name, limit.value);
    }
    if (ctx.hasUI && (this.uiWanted || core.hasDelegated())) await this.loadUi();
  }

  private session(ctx: Pi.ExtensionContext): Session {
    const { cwd, sessionManager, hasUI } = ctx;
    const sessionFile = sessionManager.getSessionFile() ?? null;
    // A Pi that serves one command has no session of its own, but its children have transcripts.
    const sessions = sessionFile || !process.env.YPI_LAUNCH ? sessionManager : SessionManager.create(cwd);
    return {
      id: sessionManager.getSessionId(),
      cwd,
      agentDir: getAgentDir(),
      sessionDir: sessions.getSessionDir(),
      sessionFile,
      continued: sessionManager.getEntries().some((entry) => entry.type === "message"),
      hasUi: hasUI,
      package: this.addon.package,
      binary: this.addon.binary,
      settings: {
        env: process.env,
        ...ownSettings(this.pi, cwd),
        unparsed: unparsedRules(ctx) ?? null,
      } as Session["settings"],
    };
  }

  private distrust(live: Live, cause: string): void {
    const text = live.core.reportUnsupported(VERSION, cause);
    if (!text) return;
    live.distrusted = text;
    // The top agent of such a Pi may not reach a model without the meter either.
    if (live.needs.metered || live.needs.serve) {
      console.error(text);
      process.exit(1);
    }
    if (live.ctx.hasUI) live.ctx.ui.notify(text, "error");
    else console.error(text);
  }

  private stream(live: Live, ...request: Parameters<Stream>): ReturnType<Stream> {
    const [, context, options] = request;
    live.asked = true;
    if (options?.onPayload && options.sessionId === live.ctx.sessionManager.getSessionId()) {
      live.request = { context, options };
    }
    live.preload ??= setTimeout(() => void this.delegation(live).catch(() => {}), PRELOAD_MS).unref();
    return (live.host?.topStream ?? live.internals.stream)(...request);
  }

  private async beginPrompt(event: Pi.BeforeAgentStartEvent): Promise<void> {
    const { live } = this;
    if (!live) return;
    if (live.needs.shell && !live.internals.fault) await (await this.host()).tools.wrapForTop();
    const options = event.systemPromptOptions;
    const isReplaced = ({ name, sourceInfo }: Pi.ToolInfo): boolean =>
      PLACED.includes(name) && sourceInfo.source !== "builtin";
    const facts = this.pi.getAllTools().some(isReplaced) ? await (await this.host(live)).tools.facts() : [];
    const section = live.core.beginPrompt(event.messageType === "user", this.pi.getActiveTools(), facts);
    options.sections[SECTION] = section;
    if (options.forceSystemPrompt !== undefined)
      options.forceSystemPrompt += `\n\n<${SECTION}>\n${section}\n</${SECTION}>`;
    live.prompt = options;
  }

  /** The user's rules hold for a command as it was typed, and as the `tool_call` hooks leave it. */
  private async judge(event: Pi.ToolCallEvent, gates: () => Promise<Verdict>): Promise<Verdict> {
    const { live } = this;
    if (!live) return gates();
    this.judged.add(event);
    const { toolName: tool, input } = event;
    const typed = commandOf(input);
    const given = DRAWN.test(tool) && JSON.stringify(input);
    const verdict = await gates();
    if (verdict?.block) return verdict;
    if (given && given !== JSON.stringify(input)) live.rewritten.add(input);
    if (!live.internals.fault) live.host?.tools.prepare(tool, input, typed);
    const hooked = commandOf(input);
    if (!live.needs.rules || hooked === undefined) return verdict;
    const reason = await live.core.judge({ tool, typed: typed ?? hooked, hooked });
    return reason ? { block: true, reason } : verdict;
  }

  private async unjudged(event: Pi.ToolCallEvent, ctx: Pi.ExtensionContext): Promise<Verdict> {
    this.live?.distrust("it runs tools past the command rules");
    const cause = this.live ? `it does not work with Pi ${VERSION}` : "it did not start";
    return (await import("./missing.ts")).refuseUnjudged(this.pi, ctx, event, cause);
  }

  private async run(live: Live, id: number, command: Command): Promise<void> {
    try {
      if (command.do !== "notify") return live.core.reply(id, await (await this.delegation(live)).run(command));
      if (live.ctx.hasUI) live.ctx.ui.notify(command.text, "warning");
      else console.error(`pi-recursive: ${command.text}`);
      live.core.reply(id, null);
    } catch (error) {
      live.core.reply(id, null, error instanceof Error ? error.message : String(error));
    }
  }

  private async stop(): Promise<void> {
    const { live, release } = this;
    // `ypi doctor` asks at the end, when the other extensions have registered their tools.
    const { YPI_DOCTOR } = process.env;
    if (live && YPI_DOCTOR)
      console.error(`${YPI_DOCTOR}${live.core.checkChildren(await (await this.host(live)).tools.facts())}`);
    this.live = this.uiLoading = undefined;
    this.ui?.stop();
    await live?.core.shutdown();
    live?.host?.reportUsage();
    release?.();
  }
}
