/**
 * Runs children's tool calls through the top agent's pipeline, so that its gates see them, and makes
 * the file tools and the shell act where the addon says once the gates have agreed.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { Api, Model } from "@earendil-works/pi-ai";
import { contentText } from "@earendil-works/pi-ai";
import * as Pi from "@earendil-works/pi-coding-agent";
import { type Gates, WORKSPACE_TOOLS } from "./gates.ts";
import type { Handles } from "./handles.ts";
import { asContent, type Hooks } from "./hooks.ts";
import { WRAPPER } from "./internals.ts";
import { unlessAborted } from "./meter.ts";
import { noUsage } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { commandAt, exportToProcess, quoted, spawnAt } from "./shell.ts";

type Parts = Handles<"pi" | "ctx" | "core" | "needs" | "internals"> & { gates: Gates; hooks: Hooks };
type Result = Pi.AgentToolResult<unknown>;
type Params = { timeout?: number; path?: string; command?: string; pattern?: string };
type Execute = Pi.ToolDefinition["execute"];

/** Pi's search tools, each with the shell line that does the same. */
const SEARCH: Record<string, (path: string, pattern: string) => string> = {
  grep: (path, pattern) => `grep -r ${pattern} ${path}`,
  find: (path, pattern) => `find ${path} -name ${pattern}`,
  ls: (path) => `ls ${path}`,
};
const DEFAULT_TIMEOUT = "[rlm: That is the limit for a command that names no timeout (RLM_COMMAND_TIMEOUT).";
/** How long another extension's shell may take to show that it runs here. */
const TRIAL_SECONDS = 10;
/** Lets a killed command hand over its output, without waiting for a gate that is still asking. */
const ABORT_GRACE_MS = 200;

/** A tool call in progress, whose context can run other tools. */
export interface RunningCall {
  id: string;
  ctx: Pi.ExtensionToolContext;
}

/** A call that passes through the top agent's pipeline on behalf of `agent`. */
export interface ForwardedCall {
  agent: string;
  /** The call whose context runs it. */
  via: RunningCall;
  name: string;
  model?: Model<Api>;
  shell_call?: number | null;
  /** A shell line as the agent typed it. The gates get it with the checkout's paths. */
  typed?: string;
  /** Only the gates are asked. */
  dry?: boolean;
  /** A script reads the result, not a model. */
  scripted?: boolean;
  /** Gets the result of a recursion tool, or of a dry call, before the user's hooks do. */
  onOutput?: (output: P.ToolOutput) => void;
  /** Gets the exit code of a command that has run, also before those hooks. It is null if the command was stopped. */
  onExit?: (code: number | null) => void;
  signal?: AbortSignal;
}

/** Pi names a call that a tool makes `<calling id>/<n>`. */
export function isNested(id: string): boolean {
  return /\/\d+$/.test(id);
}

export class Tools {
  /** The definitions of Pi's own tools, as they were before they were wrapped. */
  readonly builtIn = new Map<string, Pi.ToolDefinition>();
  /** Each agent's latest shell call. */
  readonly shellCalls = new Map<string, RunningCall>();
  private readonly parts: Parts;
  private readonly forwarding = new AsyncLocalStorage<ForwardedCall>();
  /** The definitions of other extensions' tools that are wrapped, each with its own `execute`. */
  private readonly foreign = new WeakMap<object, Execute>();
  /** Whether each such shell can work in a workspace. */
  private readonly trials = new WeakMap<object, Promise<boolean>>();
  private wrapped = false;
  private exported = false;
  /** How Pi names this extension as the source of a tool. */
  private source?: string;

  constructor(parts: Parts) {
    this.parts = parts;
    parts.pi.on("tool_result", (event) => this.countUsage(event));
  }

  /** The id rules out a call of the top agent that merely started inside a child's hook. */
  forwarded(id: string): ForwardedCall | undefined {
    const call = this.forwarding.getStore();
    return call && id.startsWith(`${call.via.id}/`) ? call : undefined;
  }

  /** The call on whose behalf the code that asks is running, if any. */
  currentCall(): ForwardedCall | undefined {
    return this.forwarding.getStore();
  }

  async facts(): Promise<P.ToolFacts[]> {
    const { pi, internals } = this.parts;
    if (internals.missingPart) return [];
    this.wrap();
    const isLocal = !this.isForeign("bash") || (await this.runsLocally());
    const all = this.current();
    const active = new Set(pi.getActiveTools());
    const callable = new Set(internals.toolContext("facts").tools.map((tool) => tool.name));
    return all.map(({ name, annotations, sourceInfo, parameters }) => ({
      name,
      active: active.has(name),
      callable: callable.has(name),
      readOnly: annotations?.readOnlyHint === true,
      owner: this.builtIn.has(name) ? null : sourceInfo.path,
      placeable:
        name === "bash" ? isLocal : ((parameters as { required?: string[] }).required?.includes("path") ?? false),
    }));
  }

  /** A search tool that the top agent has only by way of its shell passes the gates and hooks as that too. */
  async forward(call: ForwardedCall, params: Params, signal?: AbortSignal): Promise<Result> {
    if (!(call.name in SEARCH) || this.parts.pi.getActiveTools().includes(call.name))
      return this.run(call, params, signal);
    const line = { command: SEARCH[call.name](quoted(params.path || "."), quoted(params.pattern ?? "")) };
    const asked = await this.run({ ...call, name: "bash", dry: true }, line, signal);
    if (asked.isError) return asked;
    const result = await this.run(call, params, signal);
    const content = await this.parts.hooks.applyResultHooks("bash", line, result.content);
    return content === result.content ? result : { ...result, content, structuredContent: undefined };
  }

  private async run(call: ForwardedCall, params: Params, signal?: AbortSignal): Promise<Result> {
    const { core } = this.parts;
    this.wrapForeign(call.name);
    const typed = call.name === "bash" && typeof params.command === "string" ? params.command : undefined;
    const path = typeof params.path === "string" && core.unmap(plainPath(params.path));
    const command = typed && core.unmapText(typed);
    const known = { ...params, ...(path && { path }), ...(command && { command }) };
    const outcome = this.forwarding.run({ ...call, typed, signal }, () =>
      call.via.ctx.executeTool(call.name, known, { signal: signal ?? new AbortController().signal }),
    );
    const result = outcome.then(({ result, isError }): Result => ({ ...result, usage: undefined, isError }));
    return unlessAborted(result, signal, ABORT_GRACE_MS, () => errorResult("Operation aborted"));
  }

  /** Gives the top agent's own shell the commands, also where another extension owns it. */
  async wrapForTop(): Promise<void> {
    this.wrap();
    if (this.exported || !this.isForeign("bash")) return;
    this.exported = true;
    exportToProcess(await this.parts.core.place("top", { tool: "bash", path: null, command: "", unplaceable: false }));
  }

  /** Pi would add a tool's usage to the starting call's, which a background child outlives. */
  private countUsage({ toolCallId, toolName, usage }: Pi.ToolResultEvent): Pi.ToolResultEventResult | undefined {
    if (!usage || !this.forwarded(toolCallId)) return undefined;
    this.parts.pi.appendUsage({ kind: "rlm", provider: "tool", model: toolName, usage });
    return { usage: noUsage() };
  }

  /** Pi's tools as of now. An extension can register one at any time, in a command say. */
  private current(): Pi.ToolInfo[] {
    const all = this.parts.pi.getAllTools();
    for (const { name, sourceInfo } of all) {
      if (sourceInfo.path !== this.source) this.builtIn.delete(name);
    }
    return all;
  }

  /** Puts wrappers in place of Pi's own tools, at the first need. */
  private wrap(): void {
    if (this.wrapped) return;
    this.wrapped = true;
    const { pi, ctx } = this.parts;
    const settings = Pi.SettingsManager.inMemory(pi.getSettings());
    const shell = { commandPrefix: settings.getShellCommandPrefix(), shellPath: settings.getShellPath() };
    const create = {
      read: () => Pi.createReadToolDefinition(ctx.cwd, { autoResizeImages: settings.getImageAutoResize() }),
      bash: (at?: P.Placement) =>
        Pi.createBashToolDefinition(ctx.cwd, { ...shell, spawnHook: at && ((spawn) => spawnAt(at, spawn)) }),
      edit: () => Pi.createEditToolDefinition(ctx.cwd),
      write: () => Pi.createWriteToolDefinition(ctx.cwd),
      grep: () => Pi.createGrepToolDefinition(ctx.cwd),
      find: () => Pi.createFindToolDefinition(ctx.cwd),
      ls: () => Pi.createLsToolDefinition(ctx.cwd),
    } as Record<string, (at?: P.Placement) => Pi.ToolDefinition>;
    const active = pi.getActiveTools();
    this.parts.internals.dropWrappersOfReplacedTools();
    for (const { name, sourceInfo } of pi.getAllTools()) {
      if (sourceInfo.source !== "builtin" || !WORKSPACE_TOOLS.includes(name)) continue;
      const definition = create[name]();
      this.builtIn.set(name, definition);
      pi.registerTool({
        ...definition,
        ...{ [WRAPPER]: true },
        // An inactive tool cannot be called at all, and the read-only children of an agent with a shell get these.
        exposure: name in SEARCH && !active.includes(name) && active.includes("bash") ? "deferred" : "direct",
        execute: this.withPlacement(name, (at) => (name === "bash" ? create.bash(at) : definition).execute),
      });
    }
    pi.setActiveTools(active);
    this.source = pi.getAllTools().find(({ name }) => this.builtIn.has(name))?.sourceInfo.path;
  }

  private isForeign(name: string): boolean {
    if (!this.wrapped || !WORKSPACE_TOOLS.includes(name)) return false;
    this.current();
    return !this.builtIn.has(name);
  }

  /** Another extension's tool cannot be registered again, so its definition is wrapped where it is. */
  wrapForeign(name: string): object | undefined {
    const definition = this.isForeign(name) ? this.parts.internals.definition(name) : undefined;
    if (!definition || this.foreign.has(definition)) return definition;
    const own = definition.execute.bind(definition);
    this.foreign.set(definition, own);
    const placed = this.withPlacement(name, (placement) => async (id, params, ...rest) => {
      if (name !== "bash") return own(id, params, ...rest);
      // Such a shell may ignore the directory in its context.
      const moves = placement.cwd !== this.parts.ctx.cwd && (await this.runsLocally());
      const cd = moves ? `cd ${quoted(placement.cwd)} || exit\n` : "";
      const command = cd + commandAt(placement, (params as Params).command ?? "");
      return own(id, { ...(params as Params), command }, ...rest);
    });
    definition.execute = (id, params, signal, onUpdate, ctx) => {
      const call = this.forwarded(id);
      if (call || this.parts.needs.confined) return placed(id, params, signal, onUpdate, ctx ?? call?.via.ctx);
      if (name === "bash" && ctx) this.shellCalls.set("top", { id, ctx });
      return own(id, params, signal, onUpdate, ctx);
    };
    return definition;
  }

  /** Tries once whether another extension's shell can write where workspaces lie. A remote or sandboxed one cannot. */
  private runsLocally(): Promise<boolean> {
    const { core, internals } = this.parts;
    const definition = this.wrapForeign("bash");
    if (!definition) return Promise.resolve(false);
    const attempt = async (): Promise<boolean> => {
      const [id, file, signal] = ["rlm-trial", core.trialFile(), AbortSignal.timeout(TRIAL_SECONDS * 1000)];
      const params = { command: `: > ${quoted(file)}`, timeout: TRIAL_SECONDS };
      const ran = this.foreign.get(definition)?.(id, params, signal, undefined, internals.toolContext(id));
      await unlessAborted<unknown>(Promise.resolve(ran), signal, 0, () => undefined);
      return existsSync(file);
    };
    const trial = this.trials.get(definition) ?? attempt().catch(() => false);
    this.trials.set(definition, trial);
    return trial;
  }

  /** Runs a tool where the addon says, and reduces its output before the user's `tool_result` hooks see it. */
  private withPlacement(name: string, executeAt: (placement: P.Placement) => Execute): Execute {
    return async (id, given, signal, onUpdate, ctx) => {
      const { core } = this.parts;
      const call = this.forwarded(id);
      const isForeign = this.isForeign(name);
      if (call?.dry && !(isForeign && name === "read")) return { content: [], details: {} };
      const agent = call?.agent ?? "top";
      const params = { ...(given as Params) };
      const typed = name === "bash" ? (call?.typed ?? this.parts.gates.typedCommand(given as Params)) : undefined;
      if (typed) params.command = core.remap(typed, params.command ?? "");
      const command = name === "bash" ? (params.command ?? "") : null;
      const path = name === "bash" ? null : plainPath(params.path || ".");
      const unplaceable = isForeign && (name === "bash" ? !(await this.runsLocally()) : !params.path);
      const placement = await core.place(agent, { tool: name, path, command, unplaceable }, typed);
      signal?.throwIfAborted();
      if (name === "bash") this.shellCalls.set(agent, { id, ctx });
      const there = call
        ? Object.create(ctx, { cwd: { value: placement.cwd }, model: { value: call.model ?? ctx.model } })
        : ctx;
      const timeout = params.timeout == null && placement.timeout;
      const mapped = { ...params, ...(placement.path && { path: placement.path }), ...(timeout && { timeout }) };
      const running = executeAt(placement)(id, mapped, signal, call ? undefined : onUpdate, there);
      if (call?.dry)
        call.onOutput?.({ text: contentText((await running).content, "\n"), structured: null, isError: false });
      if ((call ? call.scripted : isNested(id)) || (name !== "bash" && !(name in SEARCH))) return running;
      const advice = call?.onExit ? "" : " If it needs longer, pass timeout.";
      // Pi throws the output of a command that timed out.
      const result = await running.catch(({ message }: Error) =>
        errorResult(
          timeout && /timed out/.test(message.slice(-500)) ? `${message}\n${DEFAULT_TIMEOUT}${advice}]` : message,
        ),
      );
      const exitCode = (result.structuredContent as { exit_code?: number } | undefined)?.exit_code ?? null;
      // Another extension's shell may give no code.
      call?.onExit?.(exitCode ?? (result.isError ? null : 0));
      const fullOutput = (result.details as Pi.BashToolDetails | undefined)?.fullOutputPath ?? null;
      const text = contentText(result.content, "\n");
      const reduced = await core.reduce(agent, { tool: name, command, exitCode, fullOutput, text });
      return reduced === null ? result : { ...result, content: asContent(reduced) };
    };
  }
}

function errorResult(text: string): Result {
  return { content: asContent(text), details: {}, isError: true };
}

function plainPath(path: string): string {
  return path.startsWith("file://") ? fileURLToPath(path) : path;
}
