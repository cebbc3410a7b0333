/** Puts the marks of the prompt cache where the addon says, in the payload of each wire format that has marks. */

import type { Api, Model, SimpleStreamOptions } from "@earendil-works/pi-ai";
import type { CacheMarks } from "./protocol.d.ts";

type Block = { type?: string; text?: string; cache_control?: object; cachePoint?: object };
type Message = { role?: string; content?: string | Block[] };
type Payload = { messages?: Message[]; input?: Message[]; tools?: Block[]; prompt_cache_options?: object };

/** In these formats, a session's id only chooses the cache. The others may keep a conversation under it. */
const STATELESS = ["openai-responses", "azure-openai-responses", "openai-completions", "mistral-conversations"];
const BREAKPOINT = { prompt_cache_breakpoint: { mode: "explicit" } };

/** `sessionId` is the top agent's, whose cache its forks read. */
export function cacheOptions(model: Model<Api>, marks: CacheMarks, sessionId?: string): SimpleStreamOptions {
  const retention: SimpleStreamOptions = marks.end ? {} : { cacheRetention: marks.shared ? "short" : "none" };
  return STATELESS.includes(model.api) && sessionId ? { ...retention, sessionId } : retention;
}

/** Pi marks the tools, the system prompt and the last message. This adds the block before that message's last. */
export function markShared(given: unknown, model: Model<Api>, marks: CacheMarks, signedIn: boolean): void {
  const payload = given as Payload;
  const messages = [payload.messages, payload.input].find(Array.isArray) as Message[] | undefined;
  const blocks = messages?.findLast(({ role }) => role === "user")?.content;
  if (!messages || !Array.isArray(blocks)) return;
  const [last, shared] = [blocks.at(-1), blocks.filter(({ text }) => text).at(-2)];
  const compat = model.compat as { supportsExplicitPromptCacheMode?: boolean } | undefined;
  if (last?.cache_control && shared) {
    shared.cache_control = last.cache_control;
    if (!marks.end) delete last.cache_control;
    // A request may have four marks, and the one on the system prompt covers the tools too.
    for (const tool of payload.tools ?? []) delete tool.cache_control;
  } else if (last?.cachePoint && shared) {
    if (!marks.end) blocks.pop();
    blocks.splice(blocks.indexOf(shared) + 1, 0, last);
  } else if (compat?.supportsExplicitPromptCacheMode && payload.input && !signedIn) {
    const system = messages.find(({ content }) => content);
    if (shared) Object.assign(shared, BREAKPOINT);
    if (typeof system?.content === "string")
      system.content = [{ type: "input_text", text: system.content, ...BREAKPOINT }];
    if (!marks.end) payload.prompt_cache_options = { ...payload.prompt_cache_options, mode: "explicit" };
  }
}
