/** Every use of Pi's model runtime, which extensions can reach only through a private field. */

import type { Api, AssistantMessageEventStream, Context, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type { ModelRegistry, ModelRuntime } from "@earendil-works/pi-coding-agent";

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
  private interceptor?: Stream;
  private installed?: Stream;

  constructor(registry: ModelRegistry) {
    this.shared = (registry as unknown as { runtime: ModelRuntime }).runtime;
    this.original = this.shared.streamSimple;
    this.stream = this.original.bind(this.shared);
  }

  /** Routes the top agent's requests through `interceptor`, until `release`. */
  intercept(interceptor: Stream): void {
    this.interceptor = interceptor;
    this.installed = (...request) => (this.interceptor ?? this.stream)(...request);
    this.shared.streamSimple = this.installed;
  }

  release(): void {
    this.interceptor = undefined;
    if (this.shared.streamSimple === this.installed) this.shared.streamSimple = this.original;
  }

  /** The same providers and logins, with every request sent by `send`. */
  through(send: Stream): ModelRuntime {
    const runtime: ModelRuntime = Object.create(this.shared);
    // A virtual model only routes: Pi comes back here with the model that it chose.
    runtime.streamSimple = (model, ...rest) =>
      model.api === "pi-virtual" ? this.original.call(runtime, model, ...rest) : send(model, ...rest);
    return runtime;
  }

  /**
   * False for a model that the user or an extension defined without a `cost`. Pi's catalogue has zeros
   * for routers and prepaid plans too, so there only a model's name says that it is free.
   */
  statesPrice(model: Model<Api>): boolean {
    const { config, builtins } = this.shared as unknown as {
      config: { getProvider(id: string): ProviderEntry | undefined };
      builtins: Map<string, unknown>;
    };
    const entries = [
      config.getProvider(model.provider),
      this.shared.getRegisteredProviderConfig(model.provider) as ProviderEntry,
    ];
    const defined = entries.flatMap((entry) => entry?.models?.find(({ id }) => id === model.id) ?? []);
    if (entries[0]?.modelOverrides?.[model.id]?.cost) return true;
    if (defined.length > 0) return defined.some(({ cost }) => cost);
    return !builtins.has(model.provider) || model.id.endsWith("free");
  }
}
