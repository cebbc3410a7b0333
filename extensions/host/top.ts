/**
 * The top agent's session: its events, and the supervisor that serves it.
 *
 * Each file costs Pi's loader over half a millisecond, so this is the only one that the entry point imports,
 * and it holds only what the first request needs. `Host`, `Delegation` and `Ui` load when they are wanted.
 */

import type { Context, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { getAgentDir, SessionManager, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import type { Core } from "../../index.d.ts";
import type { ChosenLimit } from "../ui/dialogs.ts";
import type { Ui } from "../ui/ui.ts";
import type { Delegation } from "./delegation.ts";
import type { Host } from "./host.ts";
import type { Command, Needs, Session } from "./protocol.d.ts";
import type { Stream } from "./runtime.ts";

/** The name of this product's section of the system prompt. */
export const SECTION = "recursion";
/** The tools whose calls the UI draws. */
export const DRAWN = /^rlm_(query|map|jobs)$/;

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
  /** Pi's model runtime, and its own `streamSimple`, which this session has replaced. */
  runtime: Pi.ModelRuntime;
  original: Stream;
  /** The top agent's latest request: its conversation, and the options that carry the user's hooks. */
  request?: { context: Context; options: SimpleStreamOptions };
  /** What its system prompt is built from. */
  prompt?: Pi.BuildSystemPromptOptions;
  host?: Host;
  loading?: Promise<Host>;
  preload?: NodeJS.Timeout;
}

function own(settings: object): unknown {
  return (settings as { recursive?: unknown }).recursive;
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
  private readonly pi: Pi.ExtensionAPI;
  private readonly addon: Addon;

  constructor(pi: Pi.ExtensionAPI, addon: Addon) {
    this.pi = pi;
    this.addon = addon;
    pi.on("session_start", (event, ctx) => this.start(event, ctx));
    pi.on("before_agent_start", (event) => this.beginPrompt(event));
    pi.on("tool_call", (event) => this.judge(event));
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
    // Extensions reach the runtime only through this private field.
    const { runtime } = ctx.modelRegistry as unknown as { runtime: Pi.ModelRuntime };
    const [needs, original] = [core.needs(), runtime.streamSimple];
    const live: Live = { pi, ctx, core, needs, runtime, original };
    const intercept: Stream = (...request) =>
      box.run ? this.stream(live, ...request) : original.apply(runtime, request);
    runtime.streamSimple = intercept;
    this.live = live;
    this.release = () => {
      box.run = undefined;
      if (runtime.streamSimple === intercept) runtime.streamSimple = original;
    };
    if (!needs.recursion) pi.setActiveTools(pi.getActiveTools().filter((name) => !/^rlm_(query|map)$/.test(name)));
    if (needs.task_tool) this.register(JSON.parse(needs.task_tool));
    if (needs.serve) (await this.host()).serve();
    for (const entry of reason === "startup" ? [] : ctx.sessionManager.getEntries()) {
      const limit = entry.type === "custom" && entry.customType === "rlm-limit" && (entry.data as ChosenLimit);
      if (limit && limit.process === performance.timeOrigin) core.setLimit(limit.name, limit.value);
    }
    if (ctx.hasUI && (this.uiWanted || core.hasDelegated())) await this.loadUi();
  }

  private session({ cwd, sessionManager, hasUI }: Pi.ExtensionContext): Session {
    const agentDir = getAgentDir();
    const merged = own(this.pi.getSettings());
    const global = merged === undefined ? undefined : own(SettingsManager.create(cwd, agentDir).getGlobalSettings());
    const sessionFile = sessionManager.getSessionFile() ?? null;
    // A Pi that serves one command has no session of its own, but its children have transcripts.
    const sessions = sessionFile || !process.env.YPI_LAUNCH ? sessionManager : SessionManager.create(cwd);
    return {
      id: sessionManager.getSessionId(),
      cwd,
      agentDir,
      sessionDir: sessions.getSessionDir(),
      sessionFile,
      continued: sessionManager.getEntries().some((entry) => entry.type === "message"),
      hasUi: hasUI,
      package: this.addon.package,
      binary: this.addon.binary,
      settings: { env: process.env, merged, global } as Session["settings"],
    };
  }

  private stream(live: Live, ...request: Parameters<Stream>): ReturnType<Stream> {
    const [, context, options] = request;
    if (options?.onPayload && options.sessionId === live.ctx.sessionManager.getSessionId()) {
      live.request = { context, options };
    }
    live.preload ??= setTimeout(() => void this.delegation(live).catch(() => {}), PRELOAD_MS).unref();
    return (live.host?.topStream ?? live.original).apply(live.runtime, request);
  }

  private async beginPrompt(event: Pi.BeforeAgentStartEvent): Promise<void> {
    const { live } = this;
    if (!live) return;
    if (live.needs.shell) await (await this.host()).tools.wrapForTop();
    const options = event.systemPromptOptions;
    const section = live.core.beginPrompt(event.messageType === "user", this.pi.getActiveTools());
    options.sections[SECTION] = section;
    if (options.forceSystemPrompt !== undefined) options.forceSystemPrompt += `\n\n${section}`;
    live.prompt = options;
  }

  private async judge(event: Pi.ToolCallEvent): Promise<Pi.ToolCallEventResult | undefined> {
    const { live } = this;
    const ruled = live?.needs.rules && event.toolName === "bash";
    const reason =
      live?.host?.tools.unconfined(event) ?? (ruled ? await live.core.judge(String(event.input.command)) : null);
    return reason ? { block: true, reason } : undefined;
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
    this.live = this.uiLoading = undefined;
    this.ui?.stop();
    await live?.core.shutdown();
    live?.host?.reportUsage();
    release?.();
  }
}
