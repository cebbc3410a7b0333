/**
 * A scripted model on loopback, in the OpenAI and the Anthropic wire format. It keeps its own bill,
 * which is what tests compare the product's figures with.
 */

import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type Message, parseRequest, streamAnswer, streamFailure, type Tokens } from "./wire.ts";

/** Dollars for a million tokens. */
export const PRICE = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75 };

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
  /** After the first text: cut the connection, or never go on. Nothing is billed. */
  fault?: "drop" | "hang";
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
    const anthropic = url.includes("/messages");
    const parsed = parseRequest(JSON.parse(raw));
    const { messages } = parsed;
    const asked = messages.findLastIndex(({ role }) => role === "user");
    const request: Request = {
      ...parsed,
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
    const reply = await Promise.try(this.script, request).catch(
      (error): Answer => ({ status: 400, text: `The script threw: ${error}` }),
    );
    const {
      text = "",
      calls = [],
      delay,
      status,
      headers: rejection,
      streamError,
      fault,
      silent,
      tokens: stated,
    } = typeof reply === "string" ? ({ text: reply } as Answer) : reply;
    if (delay) await sleep(delay, undefined, { ref: false });
    if (response.destroyed) return;
    if (status) {
      response.writeHead(status, { "content-type": "application/json", ...rejection });
      response.end(JSON.stringify({ error: { type: "scripted", message: text || "scripted failure" } }));
      return;
    }
    if (streamError) return streamFailure(response, anthropic, streamError);
    const written = Math.ceil((text.length + JSON.stringify(calls).length) / 4);
    const tokens: Tokens = {
      input: Math.ceil(raw.length / 4),
      output: written,
      cacheRead: 0,
      cacheWrite: 0,
      ...stated,
    };
    const cut = tokens.output > request.maxTokens;
    if (cut) tokens.output = request.maxTokens;
    if (!fault) {
      const cost = Object.entries(PRICE).reduce(
        (sum, [kind, price]) => sum + (tokens[kind as keyof Tokens] * price) / 1e6,
        0,
      );
      this.bill += cost;
      if (isChild(request)) this.childBill += cost;
    }
    const shown = cut ? text.slice(0, Math.ceil(text.length / 2)) : text;
    request.ended = performance.now();
    streamAnswer(response, {
      anthropic,
      number,
      text: shown,
      calls: cut ? [] : calls,
      cut,
      fault,
      tokens: silent ? undefined : tokens,
    });
  }
}

/** Whether a request comes from a child or a map of this product. */
export function isChild({ system }: Request): boolean {
  return system.includes("all that your parent sees") || system.includes("one step of a larger job");
}
