/**
 * The top agent's session: its events, and the supervisor that serves it.
 *
 * This file loads at start-up, so it holds only what the first request needs. The rest is in
 * `Host`, which loads while the model thinks.
 */

import type { Api, Context, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { getAgentDir, SessionManager, SettingsManager } from "@earendil-works/pi-coding-agent";
import { matchesKey } from "@earendil-works/pi-tui";
import type { Core } from "../../index.d.ts";
import type { Addon } from "./addon.ts";
import type { Host } from "./host.ts";
import type { Command, Needs } from "./protocol.d.ts";
import { PrivateRuntime } from "./runtime.ts";

/** The name of this product's section of the system prompt. */
const SECTION = "recursion";

/** By then the first request has left, and a real model is still thinking. */
const PRELOAD_MS = 300;

/** One Pi session, from its start to its shutdown. */
export interface Live {
  pi: Pi.ExtensionAPI;
  addon: Addon;
  ctx: Pi.ExtensionContext;
  core: Core;
  needs: Needs;
  runtime: PrivateRuntime;
  /** The top agent's latest request: its conversation, and the options that carry the user's hooks. */
  request?: { context: Context; options: SimpleStreamOptions };
  /** What its system prompt is built from. */
  prompt?: Pi.BuildSystemPromptOptions;
  host?: Host;
  loading?: Promise<Host>;
}

function own(settings: object): unknown {
  return (settings as { recursive?: unknown }).recursive;
}

export class Top {
  live?: Live;
  /** What the addon's callback sees. The addon keeps that callback, so this is emptied at the end. */
  private current: { live?: Live } = {};
  private readonly pi: Pi.ExtensionAPI;
  private readonly addon: Addon;

  constructor(pi: Pi.ExtensionAPI, addon: Addon) {
    this.pi = pi;
    this.addon = addon;
    pi.on("session_start", (_, ctx) => this.start(ctx));
    pi.on("before_agent_start", (event) => this.beginPrompt(event));
    pi.on("tool_call", (event) => this.judge(event));
    pi.on("agent_before_settle", (_, ctx) => this.drain(ctx));
    pi.on("agent_settled", (event) => {
      if (event.aborted) this.live?.core.cancelAll();
      this.live?.host?.reportUsage();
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

  register(declaration: Omit<Pi.ToolDefinition, "execute">): void {
    this.pi.registerTool({
      ...declaration,
      // Pi then lets MCP servers finish connecting first, so that children get their tools.
      reachesTools: ({ prompt }) => (prompt === undefined ? [] : "all"),
      execute: async (...call) => (await this.host()).call(declaration.name, ...call),
    });
  }

  private async start(ctx: Pi.ExtensionContext): Promise<void> {
    if (this.live) await this.stop();
    const { pi, addon } = this;
    const { cwd, sessionManager } = ctx;
    const agentDir = getAgentDir();
    const merged = own(pi.getSettings());
    const global = merged === undefined ? undefined : own(SettingsManager.create(cwd, agentDir).getGlobalSettings());
    const sessionFile = sessionManager.getSessionFile() ?? null;
    const session = {
      id: sessionManager.getSessionId(),
      cwd,
      agentDir,
      // A Pi that serves one command has no session of its own, but its children have transcripts.
      sessionDir: (sessionFile || !process.env.YPI_LAUNCH
        ? sessionManager
        : SessionManager.create(cwd)
      ).getSessionDir(),
      sessionFile,
      continued: sessionManager.getEntries().some((entry) => entry.type === "message"),
      hasUi: ctx.hasUI,
      package: addon.package,
      binary: addon.binary,
      settings: { env: { ...process.env }, merged, global },
    };
    const current: { live?: Live } = {};
    const core = new addon.Core(session, this.runner(current));
    const live: Live = { pi, addon, ctx, core, needs: core.needs(), runtime: new PrivateRuntime(ctx.modelRegistry) };
    current.live = live;
    [this.live, this.current] = [live, current];
    live.runtime.intercept((model, context, options) => this.stream(live, model, context, options));
    if (!live.needs.recursion) pi.setActiveTools(pi.getActiveTools().filter((name) => !/^rlm_(query|map)$/.test(name)));
    if (live.needs.task_tool) this.register(JSON.parse(live.needs.task_tool));
    if (live.needs.serve) (await this.host()).serve();
  }

  private stream(live: Live, model: Model<Api>, context: Context, options?: SimpleStreamOptions) {
    if (options?.onPayload && options.sessionId === live.ctx.sessionManager.getSessionId()) {
      live.request = { context, options };
    }
    if (!live.loading) setTimeout(() => void Promise.resolve(this.host(live)).catch(() => {}), PRELOAD_MS).unref();
    return (live.host?.topStream ?? live.runtime.stream)(model, context, options);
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

  /** A Pi that exits when its agent rests waits for background children first. Pi's own abort cannot end that wait. */
  private async drain(ctx: Pi.ExtensionContext): Promise<void> {
    const { live } = this;
    if (!live || (ctx.hasUI && !live.needs.metered)) return;
    const stopListening = ctx.ui.onTerminalInput((key) => void (matchesKey(key, "escape") && live.core.cancelAll()));
    await live.core.drain();
    stopListening();
  }

  private async judge(event: Pi.ToolCallEvent): Promise<Pi.ToolCallEventResult | undefined> {
    const { live } = this;
    const ruled = live?.needs.rules && event.toolName === "bash";
    const reason =
      live?.host?.tools.unconfined(event) ?? (ruled ? await live.core.judge(String(event.input.command)) : null);
    return reason ? { block: true, reason } : undefined;
  }

  private runner(current: { live?: Live }): (numbered: string) => void {
    return (numbered) => current.live && void this.run(current.live, ...(JSON.parse(numbered) as [number, Command]));
  }

  private async run(live: Live, id: number, command: Command): Promise<void> {
    try {
      if (command.do !== "notify") return live.core.reply(id, await (await this.host(live)).run(command));
      if (live.ctx.hasUI) live.ctx.ui.notify(command.text, "warning");
      else console.error(`pi-recursive: ${command.text}`);
      live.core.reply(id, null);
    } catch (error) {
      live.core.reply(id, null, error instanceof Error ? error.message : String(error));
    }
  }

  private async stop(): Promise<void> {
    const { live, current } = this;
    this.live = undefined;
    await live?.core.shutdown();
    live?.host?.reportUsage();
    live?.runtime.release();
    current.live = undefined;
  }
}
