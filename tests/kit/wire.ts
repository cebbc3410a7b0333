/** The two wire formats of the scripted model. */

import type { ServerResponse } from "node:http";

export interface Message {
  role: string;
  text: string;
}

export interface Tokens {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
}

type Content = string | null | undefined | { type: string; text?: string; content?: Content }[];

interface Body {
  model: string;
  system?: Content;
  messages: { role: string; content: Content }[];
  tools?: { name?: string; function?: { name: string } }[];
  max_tokens?: number;
  max_completion_tokens?: number;
}

function textOf(content: Content): string {
  return typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("");
}

export function parseRequest(body: Body) {
  const all = body.messages.flatMap(({ role, content }): Message[] => {
    const results = Array.isArray(content) ? content.filter((part) => part.type === "tool_result") : [];
    const rest = results.length > 0 && !textOf(content) ? [] : [{ role, text: textOf(content) }];
    return [...results.map((result) => ({ role: "tool", text: textOf(result.content) })), ...rest];
  });
  const isSystem = ({ role }: Message): boolean => role === "system" || role === "developer";
  return {
    model: body.model,
    system: [textOf(body.system), ...all.filter(isSystem).map(({ text }) => text)].join(""),
    messages: all.filter((message) => !isSystem(message)),
    tools: (body.tools ?? []).map((tool) => tool.function?.name ?? tool.name ?? ""),
    maxTokens: body.max_completion_tokens ?? body.max_tokens ?? Number.POSITIVE_INFINITY,
  };
}

interface Streamed {
  anthropic: boolean;
  number: number;
  text: string;
  calls: [string, object][];
  cut: boolean;
  fault?: "drop" | "hang";
  tokens?: Tokens;
}

/** The events up to the end of the text, and those after it. */
function openai({ number, text, calls, cut, tokens }: Streamed): [object[], object[]] {
  const chunk = (delta: object, finish_reason: string | null = null): object => ({
    id: `r${number}`,
    choices: [{ index: 0, delta, finish_reason }],
  });
  const tool_calls = calls.map(([name, args], index) => ({
    ...{ index, id: `call_${number}_${index}`, type: "function" },
    function: { name, arguments: JSON.stringify(args) },
  }));
  const usage = tokens && {
    prompt_tokens: tokens.input + tokens.cacheRead + tokens.cacheWrite,
    completion_tokens: tokens.output,
    prompt_tokens_details: { cached_tokens: tokens.cacheRead, cache_write_tokens: tokens.cacheWrite },
  };
  const end = chunk(calls.length > 0 ? { tool_calls } : {}, cut ? "length" : calls.length > 0 ? "tool_calls" : "stop");
  return [[chunk({ role: "assistant", content: text })], [{ ...end, usage }]];
}

function anthropic({ number, text, calls, cut, fault, tokens }: Streamed): [object[], object[]] {
  const block = (index: number, content_block: object, delta: object): object[] => [
    { type: "content_block_start", index, content_block },
    { type: "content_block_delta", index, delta },
    { type: "content_block_stop", index },
  ];
  const known = fault ? undefined : tokens;
  const usage = {
    input_tokens: known?.input ?? 0,
    cache_read_input_tokens: known?.cacheRead,
    cache_creation_input_tokens: known?.cacheWrite,
  };
  const stop_reason = cut ? "max_tokens" : calls.length > 0 ? "tool_use" : "end_turn";
  return [
    [
      { type: "message_start", message: { id: `r${number}`, role: "assistant", content: [], usage } },
      ...(text ? block(0, { type: "text", text: "" }, { type: "text_delta", text }) : []),
    ],
    [
      ...calls.flatMap(([name, args], index) =>
        block(
          index + 1,
          { type: "tool_use", id: `call_${number}_${index}`, name, input: {} },
          { type: "input_json_delta", partial_json: JSON.stringify(args) },
        ),
      ),
      { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: tokens?.output ?? 0 } },
      { type: "message_stop" },
    ],
  ];
}

function lines(events: object[]): string {
  return events
    .map((event) => `${"type" in event ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`)
    .join("");
}

/** An error that comes after the status 200. */
export function streamFailure(response: ServerResponse, isAnthropic: boolean, type: string): void {
  const [error, message] = [
    { type, message: type },
    { id: "r", role: "assistant", content: [], usage: { input_tokens: 100 } },
  ];
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(
    lines(
      isAnthropic
        ? [
            { type: "message_start", message },
            { type: "error", error },
          ]
        : [{ error }],
    ),
  );
}

export function streamAnswer(response: ServerResponse, answer: Streamed): void {
  const [head, tail] = (answer.anthropic ? anthropic : openai)(answer);
  response.writeHead(200, { "content-type": "text/event-stream" });
  if (!answer.fault) response.end(`${lines([...head, ...tail])}${answer.anthropic ? "" : "data: [DONE]\n\n"}`);
  else response.write(lines(head), () => answer.fault === "drop" && setTimeout(() => response.destroy(), 20));
}
