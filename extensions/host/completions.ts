/** The model calls of a child or a map that has no tools, and so needs no Pi session. */

import { setMaxListeners } from "node:events";
import type { Message, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type { Host } from "./host.ts";
import type { Stream } from "./internals.ts";
import { synthetic } from "./models.ts";
import type * as P from "./protocol.d.ts";

/**
 * Providers leave listeners on a request's signal, which keep the request in memory. A signal for each request would
 * cost a map of small pieces 3% of its rate, so requests share one until their texts are this long together.
 */
const BATCH_LENGTH = 8192;

interface Batch {
  stop: AbortController;
  length: number;
  running: number;
}

export class Completions {
  private readonly host: Host;
  private readonly stream: Stream;
  /** Those with a request in flight. */
  private readonly batches = new Set<Batch>();
  private latest?: Batch;

  constructor(host: Host, agent: string) {
    this.host = host;
    this.stream = host.streamFor(agent);
  }

  async complete({ model: facts, system, messages: texts }: Extract<P.Command, { do: "complete" }>): Promise<P.Reply> {
    const model = this.host.models.find(facts);
    const messages = texts.map((text, index): Message => {
      const content = [{ type: "text" as const, text }];
      return index % 2 ? synthetic(model, { content }) : { role: "user", content, timestamp: Date.now() };
    });
    const { timeoutMs, transport, thinkingBudgets, identity } = this.host.live.request?.options ?? {};
    const reasoning = (
      facts.thinking === "off" || !model.reasoning ? undefined : facts.thinking
    ) as SimpleStreamOptions["reasoning"];
    const batch = this.join(texts.reduce((length, text) => length + text.length, 0));
    // No piece is sent twice, so a cache entry would cost more and save nothing.
    const options = {
      timeoutMs,
      transport,
      thinkingBudgets,
      identity,
      reasoning,
      signal: batch.stop.signal,
      cacheRetention: "none" as const,
    };
    const answer = await this.stream(model, { systemPrompt: system, messages }, options).result();
    if (--batch.running === 0) this.batches.delete(batch);
    return this.host.meter.reply(answer);
  }

  abort(): void {
    for (const { stop } of this.batches) stop.abort();
  }

  private join(length: number): Batch {
    if (!this.latest || this.latest.length >= BATCH_LENGTH) {
      this.latest = { stop: new AbortController(), length: 0, running: 0 };
      setMaxListeners(0, this.latest.stop.signal);
    }
    this.latest.length += length;
    this.latest.running++;
    this.batches.add(this.latest);
    return this.latest;
  }
}
