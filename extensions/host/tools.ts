/**
 * Runs children's tool calls through the top agent's pipeline, so that its gates see them, and makes
 * the file tools and the shell act where the addon says once the gates have agreed.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { fileURLToPath } from "node:url";
import type { Api, Model } from "@earendil-works/pi-ai";
import { contentText } from "@earendil-works/pi-ai";
import * as Pi from "@earendil-works/pi-coding-agent";
import { unlessAborted } from "./meter.ts";
import { noUsage } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { letStandInsYield, STAND_IN } from "./runtime.ts";
import { commandAt, exportToProcess, spawnAt } from "./shell.ts";
import type { Live } from "./top.ts";

type Result = Pi.AgentToolResult<unknown>;
type Params = { path?: string; command?: string };
type Execute = Pi.ToolDefinition["execute"];

const PLACED = ["read", "bash", "edit", "write", "grep", "find", "ls"] as const;
const SEARCH = ["grep", "find", "ls"];
/** Lets a killed command hand over its output, without waiting for a gate that is still asking. */
const ABORT_GRACE_MS = 200;

/** A tool call in progress, whose context can run other tools. */
export interface Origin {
  id: string;
  ctx: Pi.ExtensionToolContext;
}

/** On whose behalf a call passes through the top agent's pipeline. */
export interface Hop {
  agent: string;
  origin: Origin;
  name: string;
  model?: Model<Api>;
  ticket?: number | null;
  /** Only the gates are asked. */
  dry?: boolean;
  /** A script reads the result, not a model. */
  scripted?: boolean;
  /** Gets a recursion tool's result before the user's hooks do. */
  onOutput?: (output: P.ToolOutput) => void;
}

/** Pi names a call that a tool makes `<calling id>/<n>`. */
export function isNested(id: string): boolean {
  return /\/\d+$/.test(id);
}

export class Tools {
  /** The definitions of Pi's own tools, as they were before they were wrapped. */
  readonly builtIn = new Map<string, Pi.ToolDefinition>();
  /** Each agent's latest shell call. */
  readonly shells = new Map<string, Origin>();
  private readonly live: Live;
  private readonly hops = new AsyncLocalStorage<Hop & { tool?: object }>();
  private readonly wrappedInPlace = new WeakSet<object>();
  private wrapped = false;
  private exported = false;
  /** How Pi names this extension as the source of a tool. */
  private source?: string;
  /** Tools that another extension took over after they were wrapped. */
  private readonly taken = new Set<string>();

  constructor(live: Live) {
    this.live = live;
    live.pi.on("tool_result", (event) => this.countUsage(event));
  }

  /** The id rules out a call of the top agent that merely started inside a child's hook. */
  hop(id: string): (Hop & { tool?: object }) | undefined {
    const hop = this.hops.getStore();
    return hop && id.startsWith(`${hop.origin.id}/`) ? hop : undefined;
  }

  facts(ctx: Pi.ExtensionToolContext): P.ToolFacts[] {
    const { pi } = this.live;
    this.wrap();
    const all = this.current();
    const active = new Set(pi.getActiveTools());
    const callable = new Set(ctx.tools.map((tool) => tool.name));
    return all.map(({ name, annotations, sourceInfo, parameters }) => ({
      name,
      active: active.has(name),
      callable: callable.has(name),
      readOnly: annotations?.readOnlyHint === true,
      owner: this.builtIn.has(name) ? null : sourceInfo.path,
      hasPath: (parameters as { required?: string[] }).required?.includes("path") ?? false,
    }));
  }

  async forward(hop: Hop, params: Params, signal: AbortSignal | undefined): Promise<Result> {
    const { ctx } = hop.origin;
    const tool = this.isForeign(hop.name) ? this.wrapInPlace(ctx, hop.name) : undefined;
    const known = typeof params.path === "string" && this.live.core.unmap(hop.agent, plainPath(params.path));
    const outcome = this.hops.run({ ...hop, tool }, () =>
      ctx.executeTool(hop.name, known ? { ...params, path: known } : params, {
        signal: signal ?? new AbortController().signal,
      }),
    );
    const result = outcome.then(({ result, isError }): Result => ({ ...result, usage: undefined, isError }));
    const aborted = (): Result => ({
      content: [{ type: "text", text: "Operation aborted" }],
      details: {},
      isError: true,
    });
    return unlessAborted(result, signal, ABORT_GRACE_MS, aborted);
  }

  /** Pi rebuilds its tools when an extension adds one, which undoes a wrapping in place. */
  unconfined({ toolCallId, toolName }: Pi.ToolCallEvent): string | undefined {
    const hop = this.hop(toolCallId);
    if (!hop || !this.isForeign(toolName) || hop.origin.ctx.tools.includes(hop.tool as never)) return undefined;
    return `${toolName} could not be confined to this child's files. Call it again, directly.`;
  }

  /** Gives the top agent's own shell the commands, also where another extension owns it. */
  async wrapForTop(): Promise<void> {
    this.wrap();
    if (this.exported || !this.isForeign("bash")) return;
    this.exported = true;
    exportToProcess(await this.live.core.place("top", { tool: "bash", path: null, command: "", loose: false }));
  }

  /** Pi would add a tool's usage to the starting call's, which a background child outlives. */
  private countUsage({ toolCallId, toolName, usage }: Pi.ToolResultEvent): Pi.ToolResultEventResult | undefined {
    if (!usage || !this.hop(toolCallId)) return undefined;
    this.live.pi.appendUsage({ kind: "rlm", provider: "tool", model: toolName, usage });
    return { usage: noUsage() };
  }

  /** Pi's tools as of now. An extension can register one at any time, in a command say. */
  private current(): Pi.ToolInfo[] {
    const all = this.live.pi.getAllTools();
    for (const { name, sourceInfo } of all) {
      if (sourceInfo.path !== this.source && this.builtIn.delete(name)) this.taken.add(name);
    }
    return all;
  }

  /** Puts stand-ins in place of Pi's own tools, at the first need. */
  private wrap(): void {
    if (this.wrapped) return;
    this.wrapped = true;
    const { pi, ctx } = this.live;
    const settings = Pi.SettingsManager.inMemory(pi.getSettings());
    const shell = { commandPrefix: settings.getShellCommandPrefix(), shellPath: settings.getShellPath() };
    const create = {
      read: () => Pi.createReadToolDefinition(ctx.cwd, { autoResizeImages: settings.getImageAutoResize() }),
      bash: (placement?: P.Placement) =>
        Pi.createBashToolDefinition(ctx.cwd, {
          ...shell,
          spawnHook: (spawn) => (placement ? spawnAt(placement, spawn) : spawn),
        }),
      edit: () => Pi.createEditToolDefinition(ctx.cwd),
      write: () => Pi.createWriteToolDefinition(ctx.cwd),
      grep: () => Pi.createGrepToolDefinition(ctx.cwd),
      find: () => Pi.createFindToolDefinition(ctx.cwd),
      ls: () => Pi.createLsToolDefinition(ctx.cwd),
    } as Record<string, (placement?: P.Placement) => Pi.ToolDefinition>;
    const active = pi.getActiveTools();
    letStandInsYield();
    for (const { name, sourceInfo } of pi.getAllTools()) {
      if (sourceInfo.source !== "builtin" || !PLACED.includes(name as never)) continue;
      const definition = create[name]();
      this.builtIn.set(name, definition);
      pi.registerTool({
        ...definition,
        ...{ [STAND_IN]: true },
        // An inactive tool cannot be called at all, and read-only children need these.
        exposure: SEARCH.includes(name) && !active.includes(name) ? "deferred" : "direct",
        execute: this.placed(name, (placement) => (name === "bash" ? create.bash(placement) : definition).execute),
      });
    }
    pi.setActiveTools(active);
    this.source = pi.getAllTools().find(({ name }) => this.builtIn.has(name))?.sourceInfo.path;
  }

  private isForeign(name: string): boolean {
    if (!PLACED.includes(name as never)) return false;
    this.current();
    return !this.builtIn.has(name);
  }

  /** Another extension's tool cannot be registered again, so its entry in Pi's list is wrapped. */
  private wrapInPlace(ctx: Pi.ExtensionToolContext, name: string): object | undefined {
    const tool = ctx.tools.find((tool) => tool.name === name);
    if (!tool || this.wrappedInPlace.has(tool)) return tool;
    this.wrappedInPlace.add(tool);
    const own = tool.execute as Execute;
    const placed = this.placed(name, (placement) => (id, params, ...rest) => {
      const { command } = params as Params;
      return own(
        id,
        name === "bash" ? { ...(params as Params), command: commandAt(placement, command ?? "") } : params,
        ...rest,
      );
    });
    tool.execute = ((id, params, signal, onUpdate, toolCtx) => {
      const hop = this.hop(id);
      return hop ? placed(id, params, signal, onUpdate, hop.origin.ctx) : own(id, params, signal, onUpdate, toolCtx);
    }) as Execute as typeof tool.execute;
    return tool;
  }

  /** Output is reduced here, so that the user's `tool_result` hooks see all that the model will. */
  private placed(name: string, executeAt: (placement: P.Placement) => Execute): Execute {
    return async (id, given, signal, onUpdate, ctx) => {
      const { core } = this.live;
      const hop = this.hop(id);
      if (hop?.dry && this.builtIn.has(name)) return { content: [], details: {} };
      const agent = hop?.agent ?? "top";
      const params = given as Params;
      const command = name === "bash" ? (params.command ?? "") : null;
      const path = name === "bash" ? null : plainPath(params.path || ".");
      const loose = this.taken.has(name) && !params.path;
      const placement = await core.place(agent, { tool: name, path, command, loose });
      signal?.throwIfAborted();
      if (name === "bash") this.shells.set(agent, hop && this.isForeign(name) ? hop.origin : { id, ctx });
      const there = hop
        ? Object.create(ctx, { cwd: { value: placement.cwd }, model: { value: hop.model ?? ctx.model } })
        : ctx;
      const mapped = placement.path ? { ...params, path: placement.path } : params;
      const running = executeAt(placement)(id, mapped, signal, hop ? undefined : onUpdate, there);
      if ((hop ? hop.scripted : isNested(id)) || (name !== "bash" && !SEARCH.includes(name))) return running;
      // Pi throws the output of a command that timed out.
      const result = await running.catch(
        (error: Error): Result => ({ content: [{ type: "text", text: error.message }], details: {}, isError: true }),
      );
      const exitCode = (result.structuredContent as { exit_code?: number } | undefined)?.exit_code ?? null;
      const fullOutput = (result.details as Pi.BashToolDetails | undefined)?.fullOutputPath ?? null;
      const text = await core.reduce(agent, {
        tool: name,
        command,
        exitCode,
        fullOutput,
        text: contentText(result.content, "\n"),
      });
      return text === null ? result : { ...result, content: [{ type: "text", text }] };
    };
  }
}

function plainPath(path: string): string {
  return path.startsWith("file://") ? fileURLToPath(path) : path;
}
