/** Sends a model request between the addon's `reserve` and `settle`, with the user's hooks on it. */

import type {
  Api,
  AssistantMessage,
  AssistantMessageEventStream,
  Context,
  Model,
  SimpleStreamOptions,
} from "@earendil-works/pi-ai";
import { contentText, createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type { Stream } from "./internals.ts";
import { type Models, noUsage, stopOf, synthetic, usageOf } from "./models.ts";
import type * as P from "./protocol.d.ts";
import type { Live } from "./top.ts";

/** How long a provider has to notice an abort. */
const ABORT_GRACE_MS = 300;

export function finish(stream: AssistantMessageEventStream, message: AssistantMessage): void {
  const reason = message.stopReason;
  if (reason === "error" || reason === "aborted") stream.push({ type: "error", reason, error: message });
  else stream.push({ type: "done", reason: reason as "stop", message });
}

export class Meter {
  private readonly live: Live;
  private readonly stream: Stream;
  private readonly models: Models;
  private readonly onSettled: () => void;
  private readonly refusals = new WeakMap<AssistantMessage, string>();

  constructor(live: Live, stream: Stream, models: Models, onSettled: () => void) {
    this.live = live;
    this.stream = stream;
    this.models = models;
    this.onSettled = onSettled;
  }

  /** Nobody watches a child write, so only the top agent's stream carries more than its last event. */
  streamFor(agent: string): Stream {
    return (model, context, options = {}) => {
      const stream = createAssistantMessageEventStream();
      this.send(agent, model, context, options, agent === "top" ? { stream } : undefined)
        .catch((error) => synthetic(model, { stopReason: "error", errorMessage: String(error) }))
        .then((message) => finish(stream, message));
      return stream;
    };
  }

  reply(message: AssistantMessage): P.Reply {
    const refusal = this.refusals.get(message);
    const text = contentText(message.content, "");
    return { text, stop: refusal ? "refused" : stopOf(message), error: refusal ?? message.errorMessage ?? null };
  }

  private async send(
    agent: string,
    model: Model<Api>,
    context: Context,
    options: SimpleStreamOptions,
    watcher?: Watcher,
  ) {
    const { core, request: top } = this.live;
    const hooks: Hooks | undefined = watcher ? options : top?.options;
    if (!hooks) throw new Error("pi-recursive cannot see the top agent's requests, so it cannot apply their hooks");
    const { onPayload, onResponse, transformHeaders } = hooks;
    const request = this.models.request(model, context, options, await this.models.slotsOf(model));
    let cutOff: AssistantMessage | undefined;
    for (let outgrown: number | null = null; ; ) {
      const permit = await core.reserve(agent, JSON.stringify(request), outgrown);
      if ("refusal" in permit) {
        // Pi retries an error whose text holds "timeout" or "500", but never an abort.
        const message = cutOff ?? synthetic(model, { stopReason: "aborted", errorMessage: permit.refusal });
        this.refusals.set(message, permit.refusal);
        return message;
      }
      // A retry inside the provider's client would pass the meter by.
      const hooked = { ...options, onPayload, onResponse, transformHeaders, maxTokens: permit.cap, maxRetries: 0 };
      const { message, settlement } = await this.attempt(model, context, hooked, watcher);
      outgrown = core.settle(permit.id, JSON.stringify(settlement));
      this.onSettled();
      if (outgrown === null) return message;
      cutOff = { ...message, usage: noUsage() };
    }
  }

  /** Never throws, so that every reservation is settled. */
  private async attempt(model: Model<Api>, context: Context, options: SimpleStreamOptions, watcher?: Watcher) {
    const { signal, onResponse } = options;
    let accepted: boolean | undefined;
    let partial: AssistantMessage | undefined;
    const read = async (): Promise<AssistantMessage> => {
      const stream = this.stream(model, context, {
        ...options,
        onResponse: (response, ...rest) => {
          accepted = response.status < 300;
          return onResponse?.(response, ...rest);
        },
      });
      for await (const event of stream) {
        if (!("partial" in event)) break;
        partial = event.partial;
        if (watcher && !(event.type === "start" && watcher.started)) watcher.stream.push(event);
        if (watcher) watcher.started = true;
      }
      return stream.result();
    };
    const unsent = signal?.aborted;
    const aborted = (): AssistantMessage => ({ ...(partial ?? synthetic(model, {})), stopReason: "aborted" });
    const message = unsent
      ? aborted()
      : await unlessAborted(read(), signal, ABORT_GRACE_MS, aborted).catch((error) =>
          synthetic(model, { stopReason: "error", errorMessage: String(error) }),
        );
    const settlement: P.Settlement = {
      usage: usageOf(message),
      stop: unsent ? "refused" : stopOf(message),
      error: message.errorMessage?.toWellFormed() ?? null,
      streamed: accepted ?? partial !== undefined,
      bytes: message.usage?.output ? 0 : Buffer.byteLength(JSON.stringify(message.content ?? "")),
    };
    return { message, settlement };
  }
}

interface Watcher {
  stream: AssistantMessageEventStream;
  started?: boolean;
}

type Hooks = SimpleStreamOptions & { transformHeaders?: unknown };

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
