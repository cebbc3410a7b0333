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
import type { Hooks } from "./hooks.ts";
import { STAND_IN } from "./internals.ts";
import { unlessAborted } from "./meter.ts";
import { noUsage } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { commandAt, exportToProcess, spawnAt } from "./shell.ts";
import { type Live, PLACED, quoted } from "./top.ts";

type Result = Pi.AgentToolResult<unknown>;
type Params = { path?: string; command?: string; pattern?: string };
type Execute = Pi.ToolDefinition["execute"];

/** Pi's search tools, each with the shell line that does the same. */
const SEARCH: Record<string, (path: string, pattern: string) => string> = {
  grep: (path, pattern) => `grep -r ${pattern} ${path}`,
  find: (path, pattern) => `find ${path} -name ${pattern}`,
  ls: (path) => `ls ${path}`,
};
/** How long another extension's shell may take to show that it runs here. */
const TRIAL_SECONDS = 10;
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
  shell_call?: number | null;
  /** A shell line as the agent typed it. The gates get it with the checkout's paths. */
  typed?: string;
  /** Only the gates are asked. */
  dry?: boolean;
  /** A script reads the result, not a model. */
  scripted?: boolean;
  /** Gets the result of a recursion tool, or of a dry call, before the user's hooks do. */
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
  private readonly hooks: Hooks;
  private readonly hops = new AsyncLocalStorage<Hop>();
  /** The definitions of other extensions' tools that are wrapped, each with its own `execute`. */
  private readonly foreign = new WeakMap<object, Execute>();
  /** Whether each such shell can work in a workspace. */
  private readonly trials = new WeakMap<object, Promise<boolean>>();
  /** Commands as they were before the `tool_call` hooks, by the arguments of their calls. */
  private readonly typed = new WeakMap<object, string | undefined>();
  private wrapped = false;
  private exported = false;
  /** How Pi names this extension as the source of a tool. */
  private source?: string;

  constructor(live: Live, hooks: Hooks) {
    this.live = live;
    this.hooks = hooks;
    live.pi.on("tool_result", (event) => this.countUsage(event));
  }

  /** The id rules out a call of the top agent that merely started inside a child's hook. */
  hop(id: string): Hop | undefined {
    const hop = this.hops.getStore();
    return hop && id.startsWith(`${hop.origin.id}/`) ? hop : undefined;
  }

  async facts(): Promise<P.ToolFacts[]> {
    const { pi, internals } = this.live;
    if (internals.fault) return [];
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
  async forward(hop: Hop, params: Params, signal: AbortSignal | undefined): Promise<Result> {
    if (!(hop.name in SEARCH) || this.live.pi.getActiveTools().includes(hop.name)) return this.run(hop, params, signal);
    const line = { command: SEARCH[hop.name](quoted(params.path || "."), quoted(params.pattern ?? "")) };
    const asked = await this.run({ ...hop, name: "bash", dry: true }, line, signal);
    if (asked.isError) return asked;
    const result = await this.run(hop, params, signal);
    const content = await this.hooks.asResult("bash", line, result.content);
    return content === result.content ? result : { ...result, content, structuredContent: undefined };
  }

  private async run(hop: Hop, params: Params, signal: AbortSignal | undefined): Promise<Result> {
    const { core } = this.live;
    this.wrapForeign(hop.name);
    const typed = hop.name === "bash" && typeof params.command === "string" ? params.command : undefined;
    const path = typeof params.path === "string" && core.unmap(plainPath(params.path));
    const command = typed && core.unmapText(typed);
    const known = { ...params, ...(path && { path }), ...(command && { command }) };
    const outcome = this.hops.run({ ...hop, typed }, () =>
      hop.origin.ctx.executeTool(hop.name, known, { signal: signal ?? new AbortController().signal }),
    );
    const result = outcome.then(({ result, isError }): Result => ({ ...result, usage: undefined, isError }));
    const aborted = (): Result => ({
      content: [{ type: "text", text: "Operation aborted" }],
      details: {},
      isError: true,
    });
    return unlessAborted(result, signal, ABORT_GRACE_MS, aborted);
  }

  /** The gates have let a call pass, and it is about to run. */
  prepare(name: string, params: object, typed: string | undefined): void {
    this.typed.set(params, typed);
    this.wrapForeign(name);
  }

  /** Gives the top agent's own shell the commands, also where another extension owns it. */
  async wrapForTop(): Promise<void> {
    this.wrap();
    if (this.exported || !this.isForeign("bash")) return;
    this.exported = true;
    exportToProcess(await this.live.core.place("top", { tool: "bash", path: null, command: "", unplaceable: false }));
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
      if (sourceInfo.path !== this.source) this.builtIn.delete(name);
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
    this.live.internals.letStandInsYield();
    for (const { name, sourceInfo } of pi.getAllTools()) {
      if (sourceInfo.source !== "builtin" || !PLACED.includes(name)) continue;
      const definition = create[name]();
      this.builtIn.set(name, definition);
      pi.registerTool({
        ...definition,
        ...{ [STAND_IN]: true },
        // An inactive tool cannot be called at all, and the read-only children of an agent with a shell get these.
        exposure: name in SEARCH && !active.includes(name) && active.includes("bash") ? "deferred" : "direct",
        execute: this.placed(name, (placement) => (name === "bash" ? create.bash(placement) : definition).execute),
      });
    }
    pi.setActiveTools(active);
    this.source = pi.getAllTools().find(({ name }) => this.builtIn.has(name))?.sourceInfo.path;
  }

  private isForeign(name: string): boolean {
    if (!this.wrapped || !PLACED.includes(name)) return false;
    this.current();
    return !this.builtIn.has(name);
  }

  /** Another extension's tool cannot be registered again, so its definition is wrapped where it is. */
  private wrapForeign(name: string): object | undefined {
    const definition = this.isForeign(name) ? this.live.internals.definition(name) : undefined;
    if (!definition || this.foreign.has(definition)) return definition;
    const own = definition.execute.bind(definition);
    this.foreign.set(definition, own);
    const placed = this.placed(name, (placement) => async (id, params, ...rest) => {
      if (name !== "bash") return own(id, params, ...rest);
      // Such a shell may ignore the directory in its context.
      const moves = placement.cwd !== this.live.ctx.cwd && (await this.runsLocally());
      const command = commandAt(placement, (params as Params).command ?? "");
      return own(
        id,
        { ...(params as Params), command: `${moves ? `cd ${quoted(placement.cwd)} || exit\n` : ""}${command}` },
        ...rest,
      );
    });
    definition.execute = (id, params, signal, onUpdate, ctx) => {
      const hop = this.hop(id);
      if (hop || this.live.needs.confined) return placed(id, params, signal, onUpdate, ctx ?? hop?.origin.ctx);
      if (name === "bash" && ctx) this.shells.set("top", { id, ctx });
      return own(id, params, signal, onUpdate, ctx);
    };
    return definition;
  }

  /** Tries once whether another extension's shell can write where workspaces lie. A remote or sandboxed one cannot. */
  private runsLocally(): Promise<boolean> {
    const { core, internals } = this.live;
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

  /** Output is reduced here, so that the user's `tool_result` hooks see all that the model will. */
  private placed(name: string, executeAt: (placement: P.Placement) => Execute): Execute {
    return async (id, given, signal, onUpdate, ctx) => {
      const { core } = this.live;
      const hop = this.hop(id);
      const isForeign = this.isForeign(name);
      if (hop?.dry && !(isForeign && name === "read")) return { content: [], details: {} };
      const agent = hop?.agent ?? "top";
      const params = { ...(given as Params) };
      const typed = name === "bash" ? (hop?.typed ?? this.typed.get(given as Params)) : undefined;
      if (typed) params.command = core.remap(typed, params.command ?? "");
      const command = name === "bash" ? (params.command ?? "") : null;
      const path = name === "bash" ? null : plainPath(params.path || ".");
      const unplaceable = isForeign && (name === "bash" ? !(await this.runsLocally()) : !params.path);
      const placement = await core.place(agent, { tool: name, path, command, unplaceable }, typed);
      signal?.throwIfAborted();
      if (name === "bash") this.shells.set(agent, { id, ctx });
      const there = hop
        ? Object.create(ctx, { cwd: { value: placement.cwd }, model: { value: hop.model ?? ctx.model } })
        : ctx;
      const mapped = placement.path ? { ...params, path: placement.path } : params;
      const running = executeAt(placement)(id, mapped, signal, hop ? undefined : onUpdate, there);
      if (hop?.dry)
        hop.onOutput?.({ text: contentText((await running).content, "\n"), structured: null, isError: false });
      if ((hop ? hop.scripted : isNested(id)) || (name !== "bash" && !(name in SEARCH))) return running;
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
