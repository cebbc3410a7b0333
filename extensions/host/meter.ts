/** Sends a model request between the addon's `reserve` and `settle`, with the user's hooks on it. */

import type {
  AssistantMessage,
  AssistantMessageEventStream,
  Message,
  SimpleStreamOptions,
} from "@earendil-works/pi-ai";
import { contentText, createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type { ModelRuntime } from "@earendil-works/pi-coding-agent";
import { cacheOptions, markShared } from "./cache.ts";
import type { Handles } from "./handles.ts";
import type { Stream } from "./internals.ts";
import { assistantMessage, inputTokens, type Models, noUsage, stopOf, usageOf } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { type Inherited, UNMETERED } from "./top-agent.ts";

/** How long a provider has to notice an abort. */
const ABORT_GRACE_MS = 300;
/** Long work shows in Pi's footer as it goes, without an entry in the session for each request. */
const USAGE_REPORT_MS = 2000;

const UNSENT: P.Settlement = {
  usage: noUsage(),
  stop: "refused",
  error: null,
  streamed: false,
  wrote: false,
  bytes: 0,
  quietMs: 0,
};

type Parts = Handles<"pi" | "core" | "internals" | "reportUnsupported"> & { models: Models; top: Inherited };
type Request = Required<Parameters<Stream>>;
/** The stream that gets the partial answers of all attempts. */
type Output = { stream: AssistantMessageEventStream; started?: boolean };
/** With `outgrown`, a cut-off answer is not asked for again here, because the addon decides when. */
export type MeteredOptions = SimpleStreamOptions & { outgrown?: number | null };
/** The messages by which a request's size is judged, if not those that it sends. */
type Sized = (messages: Message[]) => Message[];
type RequestHooks = SimpleStreamOptions & { transformHeaders?: unknown };

export function endStream(stream: AssistantMessageEventStream, message: AssistantMessage): AssistantMessageEventStream {
  const reason = message.stopReason;
  if (reason === "error" || reason === "aborted") stream.push({ type: "error", reason, error: message });
  else stream.push({ type: "done", reason: reason as "stop", message });
  return stream;
}

export class Meter {
  private readonly parts: Parts;
  private readonly refusals = new WeakMap<AssistantMessage, string>();
  private readonly outgrownCaps = new WeakMap<AssistantMessage, number>();
  private readonly overflows = new WeakSet<AssistantMessage>();
  /** By model, the service tier that its last payload asked for. */
  private readonly tiers = new Map<string, string | null>();
  private usageTimer?: NodeJS.Timeout;

  constructor(parts: Parts) {
    this.parts = parts;
  }

  /** A model runtime whose requests are all charged to `agent`. */
  runtimeFor(agent: string, onRequest?: (...request: Request) => void, sized?: Sized): ModelRuntime {
    const { internals, reportUnsupported } = this.parts;
    const send: Stream = (model, context, options = {}) => {
      onRequest?.(model, context, options);
      const stream = createAssistantMessageEventStream();
      // Nobody watches a child write, so only the top agent's stream carries more than its last event.
      this.send(agent, [model, context, options], agent === "top" ? { stream } : undefined, sized)
        .catch((error) => assistantMessage(model, { stopReason: "error", errorMessage: String(error) }))
        .then((message) => endStream(stream, message));
      return stream;
    };
    return internals.runtimeWith(send, () => reportUnsupported(UNMETERED));
  }

  streamFor(agent: string): Stream {
    const runtime = this.runtimeFor(agent);
    return (...request) => runtime.streamSimple(...request);
  }

  /** Adds what children have spent to Pi's own totals. */
  reportUsage(): void {
    clearTimeout(this.usageTimer);
    this.usageTimer = undefined;
    try {
      for (const spent of this.parts.core.takeUsage()) this.parts.pi.appendUsage({ kind: "rlm", ...spent });
    } catch {
      // The session is gone, or its file cannot be written. An answer must not fail for either.
    }
  }

  reply(message: AssistantMessage): P.Reply {
    const [refusal, outgrown] = [this.refusals.get(message), this.outgrownCaps.get(message)];
    const text = contentText(message.content, "");
    const stop = this.overflows.has(message) ? "overflow" : stopOf(message);
    return {
      text,
      stop: refusal ? "refused" : stop,
      error: refusal ?? message.errorMessage ?? null,
      ...(outgrown && { outgrown }),
    };
  }

  private async send(
    agent: string,
    [model, context, options]: Request,
    out?: Output,
    sized?: Sized,
  ): Promise<AssistantMessage> {
    const { core, models, top } = this.parts;
    const hooks: RequestHooks | undefined = out ? options : top.request?.options;
    if (!hooks) throw new Error("pi-recursive cannot see the top agent's requests, so it cannot apply their hooks");
    const { onPayload, onResponse, transformHeaders } = hooks;
    // Pi tells Copilot that the user began any request that ends with a prompt, and Copilot charges for those.
    const isByAgent = model.provider === "github-copilot" && agent !== "top";
    const headers = isByAgent ? { ...options.headers, "X-Initiator": "agent" } : options.headers;
    const request = models.request(
      model,
      { ...context, messages: sized?.(context.messages) ?? context.messages },
      options,
      await models.slotsOf(model),
    );
    const name = `${model.provider}/${model.id}`;
    let cutOff: AssistantMessage | undefined;
    const given = (options as MeteredOptions).outgrown;
    for (let outgrown = given ?? null; ;) {
      request.tier = this.tiers.get(name) ?? null;
      const permit = await this.reserve(agent, request, outgrown, out && options.signal);
      if ("refusal" in permit) {
        // Pi retries an error whose text holds "timeout" or "500", but never an abort.
        const message = cutOff ?? assistantMessage(model, { stopReason: "aborted", errorMessage: permit.refusal });
        this.refusals.set(message, permit.refusal);
        return message;
      }
      let isMisquoted = false;
      const finishPayload: RequestHooks["onPayload"] = async (given, ...rest) => {
        if (permit.cache.shared) markShared(given, model, permit.cache, request.signedIn);
        const payload = ((await onPayload?.(given, ...rest)) ?? given) as { speed?: string; service_tier?: string };
        // Only now is it known whether a setting or a hook asks for a tier that has other prices.
        const tier = payload.speed ?? payload.service_tier ?? null;
        this.tiers.set(name, tier);
        isMisquoted = tier !== null && request.tier === null;
        if (isMisquoted) throw new Error("The request was not sent");
        return payload;
      };
      const hooked = {
        ...options,
        ...(!out && cacheOptions(model, permit.cache, hooks.sessionId)),
        ...{ onPayload: finishPayload, onResponse, transformHeaders, headers },
        maxTokens: permit.cap ?? options.maxTokens,
        // A retry inside the provider's client would bypass the meter.
        maxRetries: 0,
      };
      const { message, settlement } = await this.attempt(permit.id, [model, context, hooked], out);
      const sequel = core.settle(permit.id, JSON.stringify(settlement));
      this.usageTimer ??= setTimeout(() => this.reportUsage(), USAGE_REPORT_MS).unref();
      if (isMisquoted) continue;
      if (sequel?.do === "overflow") this.overflows.add(message);
      if (!sequel || sequel.do === "overflow") return message;
      if (sequel.do === "raise" && given !== undefined) {
        this.outgrownCaps.set(message, sequel.cap);
        return message;
      }
      if (sequel.do === "raise") [outgrown, cutOff] = [sequel.cap, { ...message, usage: noUsage() }];
    }
  }

  /** The addon ends a child's wait when that child is stopped, but only `signal` tells of the top agent's Esc. */
  private async reserve(
    agent: string,
    request: P.Request,
    outgrown: number | null,
    signal?: AbortSignal,
  ): Promise<P.Permit> {
    const { core } = this.parts;
    const permit = core.reserve(agent, JSON.stringify(request), outgrown);
    if (!signal || !(permit instanceof Promise)) return permit;
    return unlessAborted(permit, signal, 0, () => {
      void permit.then((late) => "id" in late && core.settle(late.id, JSON.stringify(UNSENT)));
      return { refusal: "Request was aborted" };
    });
  }

  /** Never throws, so that every reservation is settled. */
  private async attempt(id: number, [model, context, options]: Request, out?: Output) {
    const { signal, onResponse } = options;
    let accepted: boolean | undefined;
    let partial: AssistantMessage | undefined;
    let [hasBegun, heardAt] = [false, performance.now()];
    const respond = (response: P.Response): void => {
      accepted = response.status < 300;
      this.parts.core.responded(id, JSON.stringify(response));
    };
    const read = async (): Promise<AssistantMessage> => {
      const stream = this.parts.internals.stream(model, context, {
        ...options,
        onResponse: (response, ...rest) => {
          respond(response);
          return onResponse?.(response, ...rest);
        },
      });
      for await (const event of stream) {
        if (!("partial" in event)) break;
        partial = event.partial;
        // Some of Pi's providers report no response, and one may start its stream before it has one.
        if (accepted === undefined && event.type !== "start") respond({ status: 200, headers: {} });
        if (event.type !== "start") {
          if (!hasBegun) this.parts.core.began(id, inputTokens(partial), usageOf(partial).cacheRead);
          [hasBegun, heardAt] = [true, performance.now()];
        }
        if (out && !(event.type === "start" && out.started)) out.stream.push(event);
        if (out) out.started = true;
      }
      return stream.result();
    };
    const aborted = (): AssistantMessage => ({ ...(partial ?? assistantMessage(model, {})), stopReason: "aborted" });
    if (signal?.aborted) return { message: aborted(), settlement: UNSENT };
    const message = await unlessAborted(read(), signal, ABORT_GRACE_MS, aborted).catch((error) =>
      assistantMessage(model, { stopReason: "error", errorMessage: String(error) }),
    );
    const stop = stopOf(message);
    const settlement: P.Settlement = {
      usage: usageOf(message),
      stop,
      error: message.errorMessage?.toWellFormed() ?? null,
      streamed: accepted ?? partial !== undefined,
      wrote: message.content?.length > 0,
      bytes: stop === "done" && message.usage?.output ? 0 : Buffer.byteLength(JSON.stringify(message.content ?? "")),
      quietMs: Math.ceil(performance.now() - heardAt),
    };
    return { message, settlement };
  }
}

/** `work`, or `instead()` if it is still running `graceMs` after an abort. */
export function unlessAborted<T>(
  work: Promise<T>,
  signal: AbortSignal | undefined,
  graceMs: number,
  instead: () => T,
): Promise<T> {
  return new Promise((resolve, reject) => {
    let timer: NodeJS.Timeout | undefined;
    const giveUp = (): void => {
      timer = setTimeout(() => resolve(instead()), graceMs);
    };
    if (signal?.aborted) giveUp();
    else signal?.addEventListener("abort", giveUp, { once: true });
    work.then(resolve, reject).finally(() => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
    });
  });
}
