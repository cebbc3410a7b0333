/**
 * Every use of Pi's private parts, which any release of Pi may change: its model runtime, and the runner of
 * its extensions. The constructor checks that each is there. If `missingPart` is set, nothing may be delegated.
 */

import type { Api, AssistantMessageEventStream, Context, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { ExtensionRunner } from "@earendil-works/pi-coding-agent";
import type { PriceSources } from "./protocol.d.ts";

export type Stream = (
  model: Model<Api>,
  context: Context,
  options?: SimpleStreamOptions,
) => AssistantMessageEventStream;

export type Verdict = Pi.ToolCallEventResult | undefined;

/** One handler of another extension. `runner` runs it alone, and throws what it throws. */
export interface Hook {
  extension: string;
  runner: Pick<ExtensionRunner, "emitToolResult" | "emitMessageEnd" | "emitContext">;
}

interface ProviderEntry {
  models?: { id: string; cost?: unknown }[];
  modelOverrides?: Record<string, { cost?: unknown }>;
}

type Dialog = (...args: unknown[]) => Promise<unknown>;
type Public<T> = Pick<T, keyof T>;
type Runner = Public<ExtensionRunner> & { extensions: Pi.Extension[]; uiContext: Record<string, Dialog> };
type Runtime = Public<Pi.ModelRuntime> & {
  config: { getProvider(id: string): ProviderEntry | undefined };
  builtins: Map<string, unknown>;
  prepareRequest(): unknown;
};

/** Marks this product's wrapper of one of Pi's own tools. The symbol is the same after `/reload`. */
export const WRAPPER = Symbol.for("pi-recursive.wrapper");

/** An event that never comes. By a handler for it, `run.ts` shows that its hooks are not the user's. */
const OWN_EXTENSION = "pi-recursive:own";

/** The functions that are used, by their paths. */
const RUNTIME_PARTS = ["streamSimple", "prepareRequest", "config.getProvider", "builtins.has"];
const RUNNER_PARTS = [
  ...["emitToolCall", "emitToolResult", "emitMessageEnd", "emitContext", "emitError", "createToolContext"],
  ...["getAllRegisteredTools", "getToolDefinition", "extensions.0.handlers.get", "extensions.0.tools.has"],
];

function findMissing(name: string, holder: unknown, parts: string[]): string | undefined {
  const at = (path: string): unknown => path.split(".").reduce((it, key) => Object(it)[key], holder);
  const part = parts.find((path) => typeof at(path) !== "function");
  return part && `it has no ${name}${holder ? `.${part}` : ""}`;
}

/** A context does not hold its runner, but asks it for `hasUI`. */
function runnerOf(ctx: Pi.ExtensionContext): unknown {
  const prototype = ExtensionRunner?.prototype;
  if (!prototype) return undefined;
  const { hasUI } = prototype;
  let runner: unknown;
  prototype.hasUI = function (this: unknown) {
    runner = this;
    return false;
  };
  try {
    void ctx.hasUI;
  } finally {
    prototype.hasUI = hasUI;
  }
  return runner;
}

export class Internals {
  /** Names the first part that is missing. */
  readonly missingPart?: string;
  private readonly runner: Runner;
  private readonly runtime: Runtime;
  private readonly original: Stream;

  constructor(ctx: Pi.ExtensionContext) {
    this.runner = runnerOf(ctx) as Runner;
    this.runtime = (ctx.modelRegistry as unknown as { runtime: Runtime }).runtime;
    this.original = this.runtime?.streamSimple;
    this.missingPart =
      findMissing("ExtensionRunner", this.runner, RUNNER_PARTS) ??
      findMissing("modelRegistry.runtime", this.runtime, RUNTIME_PARTS);
  }

  /** The user's providers and logins. */
  get modelRuntime(): Pi.ModelRuntime {
    return this.runtime as unknown as Pi.ModelRuntime;
  }

  /** Sends a request as Pi would without this product. */
  readonly stream: Stream = (...request) => this.original.apply(this.runtime, request);

  /** Makes `send` send the top agent's requests. Returns what undoes that. */
  intercept(send: Stream): () => void {
    const { runtime, original } = this;
    if (this.missingPart) return () => {};
    // Another extension may have wrapped this function meanwhile, so it may stay in place after it is undone.
    let current = send;
    const intercepting: Stream = (...request) => current(...request);
    runtime.streamSimple = intercepting;
    return () => {
      current = this.stream;
      if (runtime.streamSimple === intercepting) runtime.streamSimple = original;
    };
  }

  /** The same providers and logins, with every request sent by `send`. One that takes another way is stopped. */
  runtimeWith(send: Stream, onBypass: () => void): Pi.ModelRuntime {
    const runtime = Object.create(this.runtime);
    // A virtual model only routes: Pi comes back here with the model that it chose.
    runtime.streamSimple = ((model, ...rest) =>
      model.api === "pi-virtual" ? this.original.call(runtime, model, ...rest) : send(model, ...rest)) as Stream;
    runtime.prepareRequest = () => {
      onBypass();
      throw new Error("The request did not pass the meter");
    };
    return runtime;
  }

  /** What the user's `models.json`, other extensions and Pi's catalogue say of a model's price. */
  priceSources({ provider, id }: Model<Api>): PriceSources {
    const { runtime } = this;
    const configured = runtime.config.getProvider(provider);
    const entries = [configured, runtime.getRegisteredProviderConfig(provider) as ProviderEntry];
    const definitions = entries.flatMap((entry) => entry?.models?.find((model) => model.id === id) ?? []);
    return {
      definitionsHaveCost: definitions.map(({ cost }) => Boolean(cost)),
      overrideHasCost: Boolean(configured?.modelOverrides?.[id]?.cost),
      builtInProvider: runtime.builtins.has(provider),
    };
  }

  /** Puts `around` before and after all `tool_call` handlers, in whatever order their extensions loaded. */
  aroundGates(around: (event: Pi.ToolCallEvent, gates: () => Promise<Verdict>) => Promise<Verdict>): void {
    const { runner } = this;
    if (typeof runner?.emitToolCall !== "function") return;
    const gates = Object.getPrototypeOf(runner).emitToolCall;
    runner.emitToolCall = (event) => around(event, () => gates.call(runner, event));
  }

  /** Puts `around` before each dialog that any extension opens. Without a UI, those return at once. */
  aroundDialogs(around: (kind: string, args: unknown[], show: Dialog) => Promise<unknown>): void {
    const ui = this.runner?.hasUI?.() ? this.runner.uiContext : undefined;
    for (const kind of ["select", "confirm", "input", "editor", "custom"]) {
      const show = ui?.[kind];
      if (ui && show) ui[kind] = (...args) => around(kind, args, show);
    }
  }

  /** Asks the gates about a call that runs elsewhere. */
  askGates(event: Pi.ToolCallEvent): Promise<Verdict> {
    return this.runner.emitToolCall(event);
  }

  /** The other extensions' handlers of these events, in the order in which Pi runs them. */
  hooks(...events: string[]): Hook[] {
    const others = this.runner.extensions.filter(
      ({ tools, handlers }) => !tools.has("rlm_query") && !handlers.has(OWN_EXTENSION),
    );
    const emitError = ({ error }: Pi.ExtensionError): never => {
      throw new Error(error);
    };
    return events.flatMap((event) =>
      others.flatMap((extension) =>
        (extension.handlers.get(event) ?? []).map((handler) => {
          const extensions = [{ ...extension, handlers: new Map([[event, [handler]]]) }];
          const runner = Object.assign(Object.create(this.runner), { extensions, emitError });
          return { extension: extension.path, runner };
        }),
      ),
    );
  }

  /** A context for running a tool outside any call. */
  toolContext(id: string): Pi.ExtensionToolContext {
    return this.runner.createToolContext(id, undefined);
  }

  /** The object whose `execute` Pi calls for a tool. One that Pi's SDK was given has no extension. */
  definition(name: string): Pick<Pi.ToolDefinition, "execute"> | undefined {
    return this.runner.getToolDefinition(name) ?? this.toolContext(name).tools.find((tool) => tool.name === name);
  }

  /**
   * Pi gives a tool's name to the first extension that has it, and none can give a name back. So a wrapper would
   * hide the sandboxed `bash` that a later extension registers. This removes the wrapper when another tool takes its name.
   */
  dropWrappersOfReplacedTools(): void {
    const { runner } = this;
    const list = runner.getAllRegisteredTools;
    runner.getAllRegisteredTools = () => {
      for (const { tools } of runner.extensions) {
        for (const [name, { definition }] of tools) {
          const hasSameName = (other: Pi.Extension): boolean => other.tools !== tools && other.tools.has(name);
          if (WRAPPER in definition && runner.extensions.some(hasSameName)) tools.delete(name);
        }
      }
      return list.call(runner);
    };
  }
}
