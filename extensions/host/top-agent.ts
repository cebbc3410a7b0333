/** Intercepts the requests of the agent that the user talks to, and keeps what its children inherit from it. */

import type { AssistantMessage, Context, SimpleStreamOptions } from "@earendil-works/pi-ai";
import * as Pi from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { Stream } from "./internals.ts";

/** The name of this product's section of the system prompt. */
export const SECTION = "recursion";
export const UNMETERED = "it sends model requests past the meter";

/** Whether a message is an answer that a model gave. */
export function isAnswer(message: Pi.MessageEndEvent["message"]): boolean {
  return message.role === "assistant" && message.stopReason !== "error" && message.stopReason !== "aborted";
}

/** An agent's latest request, and the answer to it once there is one. */
export interface Exchange {
  context: Context;
  answer?: AssistantMessage;
}

type Parts = Handles<"pi" | "ctx" | "core" | "needs" | "internals" | "reportUnsupported">;

/** What other parts may read of the top agent. */
export type Inherited = Readonly<Pick<TopAgent, "request" | "requests" | "prompt" | "prompts" | "childSettings">>;

export class TopAgent {
  /** Its latest request: the conversation, and the options that carry the user's hooks. */
  request?: Exchange & { options: SimpleStreamOptions };
  /** What its system prompt is built from. */
  prompt?: Pi.BuildSystemPromptOptions;
  /** How many requests and prompts it has had. */
  requests = 0;
  prompts = 0;
  readonly stopIntercepting: () => void;
  private readonly parts: Parts;
  private settings?: Pi.SettingsManager;
  private send: Stream;
  private queued?: Stream;
  private requestedSinceAnswer = false;

  constructor(parts: Parts) {
    this.parts = parts;
    const { pi, ctx, core, needs, internals, reportUnsupported } = parts;
    this.send = internals.stream;
    this.stopIntercepting = internals.intercept((model, context, options) => {
      this.requestedSinceAnswer = true;
      const isOwn = options?.onPayload && options.sessionId === ctx.sessionManager.getSessionId();
      if (isOwn) [this.request, this.requests] = [{ context, options }, this.requests + 1];
      const queued = isOwn && this.send === internals.stream && core.isBusy(model.provider) ? this.queued : undefined;
      return (queued ?? this.send)(model, context, options);
    });
    if (needs.metered || needs.serve)
      pi.on("before_provider_request", () => void (this.request || reportUnsupported(UNMETERED)));
  }

  sendWith(send: Stream): void {
    this.send = send;
  }

  /** `send` takes its requests while children use the same provider, so that they cannot use up its rate limit. */
  queueWith(send: Stream): void {
    this.queued = send;
  }

  /** Adds this product's section to the system prompt. */
  setPrompt(options: Pi.BeforeAgentStartEvent["systemPromptOptions"], section: string): void {
    options.sections[SECTION] = section;
    if (options.forceSystemPrompt !== undefined)
      options.forceSystemPrompt += `\n\n<${SECTION}>\n${section}\n</${SECTION}>`;
    this.prompt = options;
    this.prompts += 1;
    this.settings = undefined;
  }

  /** The user's settings as of this prompt, in a copy that no child can write back. */
  childSettings(): Pi.SettingsManager {
    this.settings ??= Pi.SettingsManager.inMemory({ ...this.parts.pi.getSettings(), steeringMode: "all" });
    return this.settings;
  }

  /** An answer to a request that was not intercepted shows that Pi has another way to send them. */
  checkAnswer(message: Pi.MessageEndEvent["message"]): void {
    if (isAnswer(message) && !this.requestedSinceAnswer) this.parts.reportUnsupported(UNMETERED);
    if (message.role !== "assistant") return;
    this.requestedSinceAnswer = false;
    if (this.request) this.request.answer = message;
  }
}
