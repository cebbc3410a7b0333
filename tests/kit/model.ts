/**
 * A scripted model on loopback, in the wire formats of Anthropic, OpenAI and Google. It keeps its own bill,
 * which is what tests compare the product's figures with.
 */

import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { PromptCache } from "./cache.ts";
import type { Json } from "./process.ts";
import type { RateLimit } from "./rate-limit.ts";
import {
  eventLines,
  FORMATS,
  type FormatName,
  formatAt,
  type Message,
  type Parsed,
  type Tokens,
} from "./wire/index.ts";

/** Dollars for a million tokens. */
export const PRICE = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75 };

/** How often a model that writes at a set speed sends text. */
const TICK_MS = 50;

/** How a provider behaves. Without this, the model has no cache and no limit, and writes at once. */
export interface Provider {
  price: Tokens;
  limit?: RateLimit;
  firstTokenMs?: number;
  tokensPerSecond?: number;
}

export interface Request {
  model: string;
  system: string;
  tools: string[];
  messages: Message[];
  /** The text of the last user message. */
  task: string;
  /** How many answers the model has given since that message. */
  turn: number;
  /** The tool results that follow its last answer. */
  results: string[];
  maxTokens: number;
  headers: IncomingHttpHeaders;
  /** The body as it was sent. */
  raw: string;
  /** When it arrived and when its answer ended, by `performance.now()`. */
  at: number;
  ended?: number;
  /** Whether the provider's limit refused it. */
  refused?: boolean;
  /** What it was billed for. */
  tokens?: Tokens;
}

export type Call = [name: string, args: object];

export interface Answer {
  text?: string;
  calls?: Call[];
  /** What to bill. By default a token is four bytes. Output beyond the request's cap is cut off. */
  tokens?: Partial<Tokens>;
  /** Milliseconds before the answer. */
  delay?: number;
  /** Reject the request with this HTTP status, and `text` as the message. */
  status?: number;
  /** The headers of that rejection. */
  headers?: Record<string, string>;
  /** Accept the request, and send an error of this type before any text. Nothing is billed. */
  streamError?: string;
  /** After the first text: cut the connection, or never go on. Or cut it before any header. Only a `Provider` bills these. */
  fault?: "drop" | "hang" | "close";
  /** Report no usage, but bill all the same. */
  silent?: boolean;
}

export type Reply = string | Answer;
export type Script = (request: Request) => Reply | Promise<Reply>;

export function call(name: string, args: object): Answer {
  return { calls: [[name, args]] };
}

/**
 * A script as a story: for each phrase that a task may hold, the model's answers in turn. After the
 * last, it repeats its tool results, so they travel up the tree.
 */
export function story(parts: Record<string, Reply | Script | (Reply | Script)[]>): Script {
  return (request) => {
    const phrase = Object.keys(parts).find((phrase) => request.task.includes(phrase));
    if (phrase === undefined) return { status: 400, text: `The script has no part for: ${request.task.slice(0, 200)}` };
    const part = parts[phrase];
    const step = typeof part === "function" ? part : ([part].flat()[request.turn] ?? request.results.join("\n"));
    return typeof step === "function" ? step(request) : step;
  };
}

export class ScriptedModel {
  script: Script;
  provider?: Provider;
  /** Every request, unless `keep` is off. */
  requests: Request[] = [];
  keep = true;
  count = 0;
  /** Dollars billed in all, and for requests that `isChild` picks. */
  bill = 0;
  childBill = 0;
  /** The most requests that were open at once. */
  peak = 0;
  url = "";
  private open = 0;
  private readonly cache = new PromptCache();
  private readonly server = createServer((incoming, response) => {
    const chunks: Buffer[] = [];
    incoming.on("data", (chunk) => chunks.push(chunk));
    incoming.on(
      "end",
      () => void this.answer(incoming.url ?? "", incoming.headers, Buffer.concat(chunks).toString(), response),
    );
  });

  constructor(script: Script) {
    this.script = script;
  }

  async listen(): Promise<this> {
    this.server.keepAliveTimeout = 600_000;
    await new Promise<void>((resolve) => this.server.listen(0, "127.0.0.1", 4096, resolve));
    this.url = `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
    return this;
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  /** The requests whose task holds `phrase`. */
  asked(phrase: string): Request[] {
    return this.requests.filter((request) => request.task.includes(phrase));
  }

  private async answer(
    url: string,
    headers: IncomingHttpHeaders,
    raw: string,
    response: ServerResponse,
  ): Promise<void> {
    const at = performance.now();
    const [format, body] = [formatAt(url), JSON.parse(raw)];
    const parsed = FORMATS[format].parse(body, url);
    const { model, system, tools, messages, maxTokens } = parsed;
    const asked = messages.findLastIndex(({ role }) => role === "user");
    const request: Request = {
      ...{ model, system, tools, messages, maxTokens },
      task: messages[asked]?.text ?? "",
      turn: messages.slice(asked).filter(({ role }) => role === "assistant").length,
      results: messages
        .slice(messages.findLastIndex(({ role }) => role === "assistant"))
        .flatMap(({ role, text }) => (role === "tool" ? text : [])),
      headers,
      raw,
      at,
    };
    const number = ++this.count;
    if (this.keep) this.requests.push(request);
    this.peak = Math.max(this.peak, ++this.open);
    response.on("close", () => this.open--);
    const reject = (status: number, message: string): void => {
      response.writeHead(status, { "content-type": "application/json" });
      response.end(JSON.stringify({ error: { type: "scripted", code: status, message } }));
    };
    let cached: ReturnType<PromptCache["look"]> | undefined;
    const reply = await Promise.try(() => {
      cached = this.provider && this.lookInCache(format, parsed, body, this.provider);
      const input = Object.values(cached?.tokens ?? {}).reduce((sum, tokens) => sum + tokens, 0);
      // Anthropic does not count what it reads from its cache.
      const counted = input - (format === "anthropic" ? (cached?.tokens.cacheRead ?? 0) : 0);
      const { headers, refusal } = this.provider?.limit?.judge(format, counted, at) ?? {};
      response.setHeaders(new Map(Object.entries(headers ?? {})));
      request.refused = refusal !== undefined;
      return refusal ? { status: 429, text: refusal } : this.script(request);
    }).catch((error): Answer => ({ status: 400, text: `The script threw: ${error}` }));
    const answer = typeof reply === "string" ? ({ text: reply } as Answer) : reply;
    const { text = "", calls = [], status, streamError, fault } = answer;
    const delay = answer.delay ?? (status ? 0 : this.provider?.firstTokenMs);
    if (delay) await sleep(delay, undefined, { ref: false });
    if (status) {
      response.setHeaders(new Map(Object.entries(answer.headers ?? {})));
      return reject(status, text || "scripted failure");
    }
    const { events, failure, ending = "" } = FORMATS[format];
    response.setHeader("content-type", "text/event-stream");
    if (streamError) return void response.end(eventLines(failure(streamError)));

    const written = Math.ceil((text.length + JSON.stringify(calls).length) / 4);
    const input = cached?.tokens ?? { input: Math.ceil(raw.length / 4), cacheRead: 0, cacheWrite: 0 };
    const tokens: Tokens = { ...input, output: written, ...answer.tokens };
    const cut = tokens.output > maxTokens;
    if (cut) tokens.output = maxTokens;
    const shown = cut ? text.slice(0, Math.ceil(this.provider ? maxTokens * 4 : text.length / 2)) : text;
    const speed = this.provider?.tokensPerSecond;
    const parts = speed
      ? (shown.match(new RegExp(`[^]{1,${Math.ceil((speed * TICK_MS) / 250)}}`, "g")) ?? [])
      : [shown];
    const reported = answer.silent ? undefined : tokens;
    const stream = events({
      ...{ number, model, parts, cut, calls: cut ? [] : calls, tier: body.service_tier },
      ...{ tokens: reported, early: fault && !this.provider ? undefined : reported },
    });
    const charge = (output: number): void => this.charge(request, { ...tokens, output }, body.service_tier);
    if (response.destroyed || fault === "close") {
      if (this.provider) charge(format === "google" ? tokens.output : 0);
      return void response.destroy();
    }
    cached?.write();
    if (format === "chat" && !body.stream) {
      await sleep(speed ? (tokens.output * 1000) / speed : 0);
      charge(tokens.output);
      request.ended = performance.now();
      const choices = [{ index: 0, finish_reason: "stop", message: { role: "assistant", content: shown } }];
      const usage = { prompt_tokens: tokens.input + tokens.cacheRead, completion_tokens: tokens.output };
      return void response.setHeader("content-type", "application/json").end(JSON.stringify({ model, choices, usage }));
    }
    let [pending, sent] = [eventLines(stream.head), 0];
    for (const part of stream.parts) {
      pending += eventLines([part]);
      sent += 1;
      if (!speed) continue;
      response.write(pending);
      pending = "";
      await sleep(TICK_MS);
      if (response.destroyed) break;
    }
    request.ended = performance.now();
    // Google finishes an answer that nobody reads any more.
    const isStopped = response.destroyed && format !== "google";
    if (this.provider || !fault)
      charge(isStopped ? Math.floor((tokens.output * sent) / Math.max(1, parts.length)) : tokens.output);
    if (!fault) response.end(pending + eventLines(stream.tail) + ending);
    else response.write(pending, () => fault === "drop" && setTimeout(() => response.destroy(), 20));
  }

  private lookInCache(format: FormatName, { model, blocks }: Parsed, body: Json, { price }: Provider) {
    const [key, mode] = [body.prompt_cache_key, body.prompt_cache_options?.mode];
    return this.cache.look({ format, model, blocks, key, mode, chargesForWrites: price.cacheWrite > 0 });
  }

  private charge(request: Request, tokens: Tokens, tier?: string): void {
    const prices = Object.entries(this.provider?.price ?? PRICE).filter(([kind]) => kind in tokens);
    const cost = prices.reduce((sum, [kind, price]) => sum + (tokens[kind as keyof Tokens] * price) / 1e6, 0);
    request.tokens = tokens;
    this.bill += cost * (tier === "priority" ? 2 : 1);
    if (isChild(request)) this.childBill += cost * (tier === "priority" ? 2 : 1);
  }
}

/** Whether a request comes from a child or a map of this product. A fork is told so in a message. */
export function isChild({ system, messages }: Request): boolean {
  const isFork = messages.some(({ role, text }) => role === "user" && text.includes("a child of the agent above"));
  return isFork || system.includes("all that your parent sees") || system.includes("one step of a larger job");
}

/** The numbered records in a request of a map with `each`. */
export function recordsOf({ task }: Request): string[] {
  const list = task.slice(task.lastIndexOf("<context>\n[1] ") + "<context>".length, -"\n</context>".length);
  return list
    .split(/\n\[\d+\] /)
    .slice(1)
    .map((record) => record.replaceAll("\n    ", "\n"));
}

/** A model that answers such a request, with `judge`'s value for each record. */
export function answerEach(judge: (record: string) => unknown): (request: Request) => string {
  return (request) =>
    JSON.stringify(Object.fromEntries(recordsOf(request).map((record, index) => [index + 1, judge(record)])));
}
