/** The model calls of children and maps that have no tools, and so need no Pi session. */

import type { Message, ModelThinkingLevel } from "@earendil-works/pi-ai";
import { clampThinkingLevel } from "@earendil-works/pi-ai";
import type { Meter, MeteredOptions } from "./meter.ts";
import { assistantMessage, type Models } from "./models.ts";
import type * as P from "./protocol.d.ts";
import type { Inherited } from "./top-agent.ts";

type Parts = { models: Models; meter: Meter; top: Inherited };

export class Completions {
  private readonly parts: Parts;
  /** The requests in flight, each with its child or map. */
  private readonly running = new Map<AbortController, string>();

  constructor(parts: Parts) {
    this.parts = parts;
  }

  async complete(command: Extract<P.Command, { do: "complete" }>): Promise<P.Reply> {
    const { models, meter, top } = this.parts;
    const model = models.find(command.model);
    const messages = command.messages.map((blocks, index): Message => {
      const content = blocks.map((text) => ({ type: "text" as const, text }));
      return index % 2 ? assistantMessage(model, { content }) : { role: "user", content, timestamp: Date.now() };
    });
    const { timeoutMs, transport, thinkingBudgets, identity } = top.request?.options ?? {};
    const level = clampThinkingLevel(model, command.model.thinking as ModelThinkingLevel);
    const reasoning = level === "off" ? undefined : level;
    // Some providers require a session, and others remember by it which transport works.
    const sessionId = `${top.request?.options.sessionId}-${command.child}`;
    const controller = new AbortController();
    const options: MeteredOptions = {
      outgrown: command.outgrown,
      timeoutMs,
      transport,
      thinkingBudgets,
      identity,
      reasoning,
      sessionId,
      signal: controller.signal,
    };
    const send = meter.streamFor(command.child);
    this.running.set(controller, command.child);
    const stream = send(model, { systemPrompt: command.system, messages }, options);
    return meter.reply(await stream.result().finally(() => this.running.delete(controller)));
  }

  abort(child: string): void {
    for (const [controller, owner] of this.running) if (owner === child) controller.abort();
  }
}
