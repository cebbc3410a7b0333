/** What this product needs of Pi's private parts: its model runtime, and its list of extensions' tools. */

import type { Api, AssistantMessageEventStream, Context, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import { type Extension, ExtensionRunner, type ModelRuntime } from "@earendil-works/pi-coding-agent";
import type { Live } from "./top.ts";

export type Stream = (
  model: Model<Api>,
  context: Context,
  options?: SimpleStreamOptions,
) => AssistantMessageEventStream;

interface ProviderEntry {
  models?: { id: string; cost?: unknown }[];
  modelOverrides?: Record<string, { cost?: unknown }>;
}

export class PrivateRuntime {
  readonly shared: ModelRuntime;
  /** Sends a request as Pi would without this product. */
  readonly stream: Stream;
  private readonly original: Stream;

  constructor({ runtime, original }: Live) {
    this.shared = runtime;
    this.original = original;
    this.stream = original.bind(runtime);
  }

  /** The same providers and logins, with every request sent by `send`. */
  through(send: Stream): ModelRuntime {
    const runtime: ModelRuntime = Object.create(this.shared);
    // A virtual model only routes: Pi comes back here with the model that it chose.
    runtime.streamSimple = (model, ...rest) =>
      model.api === "pi-virtual" ? this.original.call(runtime, model, ...rest) : send(model, ...rest);
    return runtime;
  }

  /** Where a model's rates come from. A model that the user or an extension defined may have no `cost`. */
  pricing(model: Model<Api>): { priceStated: boolean; catalogued: boolean } {
    const { config, builtins } = this.shared as unknown as {
      config: { getProvider(id: string): ProviderEntry | undefined };
      builtins: Map<string, unknown>;
    };
    const entries = [
      config.getProvider(model.provider),
      this.shared.getRegisteredProviderConfig(model.provider) as ProviderEntry,
    ];
    const defined = entries.flatMap((entry) => entry?.models?.find(({ id }) => id === model.id) ?? []);
    const overridden = Boolean(entries[0]?.modelOverrides?.[model.id]?.cost);
    const catalogued = defined.length === 0 && builtins.has(model.provider);
    return {
      priceStated: overridden || (defined.length > 0 ? defined.some(({ cost }) => cost) : !catalogued),
      catalogued,
    };
  }
}

/** Marks a tool that only stands in for one of Pi's own. The symbol is the same after `/reload`. */
export const STAND_IN = Symbol.for("pi-recursive.standIn");

/**
 * Pi gives a tool's name to the first extension that has it, and none can give a name back. So a stand-in would
 * hide the sandboxed `bash` that a later extension registers. This makes it go when another tool takes its name.
 */
export function letStandInsYield(): void {
  const { prototype } = ExtensionRunner;
  const list = prototype.getAllRegisteredTools;
  if (STAND_IN in list) return;
  function yielding(this: ExtensionRunner): ReturnType<typeof list> {
    const { extensions } = this as unknown as { extensions: Extension[] };
    for (const { tools } of extensions) {
      for (const [name, { definition }] of tools) {
        const isRival = (other: Extension): boolean => other.tools !== tools && other.tools.has(name);
        if (STAND_IN in definition && extensions.some(isRival)) tools.delete(name);
      }
    }
    return list.call(this);
  }
  prototype.getAllRegisteredTools = Object.assign(yielding, { [STAND_IN]: true });
}
