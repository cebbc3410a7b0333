/** Turns Pi's models, requests and answers into the facts that the addon decides on. */

import type { Api, AssistantMessage, Context, Message, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import { isContextOverflow, isRetryableAssistantError } from "@earendil-works/pi-ai";
import { resolveCliModel } from "@earendil-works/pi-coding-agent";
import type { Internals } from "./internals.ts";
import type * as P from "./protocol.d.ts";

type Kind = "input" | "output" | "cacheRead" | "cacheWrite";
type Compat = {
  supportsMaxOutputTokens?: boolean;
  forceAdaptiveThinking?: boolean;
  allowedFallbackModels?: { cost?: P.Rates }[];
};

export class Models {
  private readonly internals: Internals;
  /** The models that were described, since one named on the command line may be in no catalogue. */
  private readonly known = new Map<string, Model<Api>>();
  private readonly slots = new Map<string, Promise<number | null>>();

  constructor(internals: Internals) {
    this.internals = internals;
  }

  describe(model: Model<Api>, thinking: string): P.Model {
    const { provider, id, api, cost } = model;
    const fallbacks = (model.compat as Compat | undefined)?.allowedFallbackModels ?? [];
    this.known.set(`${provider}/${id}`, model);
    return {
      provider,
      id,
      api,
      thinking,
      contextWindow: model.contextWindow ?? 0,
      maxTokens: model.maxTokens ?? 0,
      rates: cost ? [cost, ...(cost.tiers ?? []), ...fallbacks.flatMap((it) => it.cost ?? [])] : [],
      priceSources: this.internals.priceSources(model),
      takesImages: model.input?.includes("image") ?? false,
      subscription: this.internals.modelRuntime.isUsingSubscription(provider),
    };
  }

  find({ provider, id }: P.Model): Model<Api> {
    const model = this.known.get(`${provider}/${id}`);
    if (!model) throw new Error(`Unknown model ${provider}/${id}`);
    return model;
  }

  resolve(pattern: string, provider: string | null, thinking: string): P.Model {
    const { modelRuntime } = this.internals;
    const known = provider ? undefined : this.known.get(pattern);
    if (known) return this.describe(known, thinking);
    const found = resolveCliModel({ cliModel: pattern, cliProvider: provider ?? undefined, modelRuntime });
    // For an id that it does not know, Pi makes up a model with another one's prices.
    if (!found.model || !modelRuntime.getModel(found.model.provider, found.model.id)) {
      throw new Error(`Unknown model "${pattern}". ${found.error ?? "`pi --list-models` shows the known ones."}`);
    }
    if (!modelRuntime.hasConfiguredAuth(found.model.provider)) {
      throw new Error(`The model "${pattern}" needs a login. Run /login ${found.model.provider}, or set its API key.`);
    }
    return this.describe(found.model, found.thinkingLevel ?? thinking);
  }

  /** How many requests Pi's llama.cpp server takes at once. */
  slotsOf(model: Model<Api>): Promise<number | null> | null {
    if (model.provider !== "llama.cpp") return null;
    const ask = async (): Promise<number | null> => {
      const auth = (await this.internals.modelRuntime.getAuth(model))?.auth;
      const url = `${(auth?.baseUrl ?? model.baseUrl).replace(/\/v1\/?$/, "")}/props?model=${encodeURIComponent(model.id)}`;
      const response = await fetch(url, {
        headers: { authorization: `Bearer ${auth?.apiKey}` },
        signal: AbortSignal.timeout(5000),
      });
      return ((await response.json()) as { total_slots?: number }).total_slots ?? null;
    };
    const slots = this.slots.get(model.id) ?? ask().catch(() => null);
    this.slots.set(model.id, slots);
    return slots;
  }

  request(model: Model<Api>, context: Context, options: SimpleStreamOptions, slots: number | null): P.Request {
    const { messages } = context;
    const counted = messages.findLastIndex((message) => countedTokens(message, model) > 0);
    const size = { bytes: Buffer.byteLength(context.systemPrompt ?? ""), images: 0 };
    let before = size.bytes;
    for (const message of messages.slice(counted + 1)) {
      before = size.bytes;
      measure(message, size);
    }
    const compat = model.compat as Compat | undefined;
    return {
      model: this.describe(model, options.reasoning ?? "off"),
      countedTokens: counted < 0 ? 0 : countedTokens(messages[counted], model),
      ...size,
      lastBytes: size.bytes - before,
      maxTokens: options.maxTokens ?? null,
      thinkingBudgets: options.thinkingBudgets ?? null,
      thinksAdaptively: compat?.forceAdaptiveThinking === true,
      ignoresCap: compat?.supportsMaxOutputTokens === false,
      signedIn: this.internals.modelRuntime.isUsingOAuth(model.provider),
      sampling: [
        model.samplingParams,
        options.samplingParams,
        ...Object.values(model.samplingParamsByThinkingLevel ?? {}),
      ].flatMap((fields) => Object.keys(fields ?? {})),
      tier: null,
      longCache: (options.cacheRetention ?? process.env.PI_CACHE_RETENTION) === "long",
      slots,
    };
  }
}

/** The provider's count of everything up to the end of this message, if it is an answer of `model`. */
function countedTokens(message: Message, model: Model<Api>): number {
  if (message.role !== "assistant" || message.model !== model.id || message.provider !== model.provider) return 0;
  return message.stopReason === "error" || message.stopReason === "aborted" ? 0 : usageOf(message).totalTokens;
}

/** Pi takes an extension's usage as it comes: estimates with fractions, or NaN where a price is missing. */
export function usageOf({ usage }: AssistantMessage): P.Usage {
  const tokens = byKind((kind) => Math.max(0, Math.ceil(usage?.[kind])));
  const costs = byKind((kind) => usage?.cost?.[kind]);
  const sum = (parts: Record<Kind, number>): number => Object.values(parts).reduce((total, part) => total + part);
  return { ...tokens, totalTokens: sum(tokens), cost: { ...costs, total: usage?.cost?.total || sum(costs) } };
}

export function inputTokens(message: AssistantMessage): number {
  const { totalTokens, output } = usageOf(message);
  return totalTokens - output;
}

function byKind(of: (kind: Kind) => number): Record<Kind, number> {
  const part = (kind: Kind): number => of(kind) || 0;
  return { input: part("input"), output: part("output"), cacheRead: part("cacheRead"), cacheWrite: part("cacheWrite") };
}

function measure(message: Message, size: { bytes: number; images: number }): void {
  const { content } = message;
  const parts =
    message.role === "system" ? [message] : typeof content === "string" ? [{ type: "text", text: content }] : content;
  for (const part of parts as { type?: string; text: string }[]) {
    if (part.type === "image") size.images += 1;
    else size.bytes += 32 + Buffer.byteLength(part.type === "text" ? part.text : JSON.stringify(part));
  }
}

export function stopOf(message: AssistantMessage): P.Stop {
  if (message.stopReason === "length" || message.stopReason === "aborted") return message.stopReason;
  if (message.stopReason !== "error") return "done";
  if (isContextOverflow(message)) return "overflow";
  return isRetryableAssistantError(message) ? "transient" : "error";
}

export function noUsage(): P.Usage {
  const nothing = byKind(() => 0);
  return { ...nothing, totalTokens: 0, cost: { ...nothing, total: 0 } };
}

/** An answer that no provider gave. */
export function assistantMessage(model: Model<Api>, fields: Partial<AssistantMessage>): AssistantMessage {
  const { api, provider, id } = model;
  const empty = { content: [], usage: noUsage(), timestamp: Date.now() };
  return { role: "assistant", api, provider, model: id, stopReason: "stop", ...empty, ...fields };
}
