/** OpenAI's chat completions. */

import { type Body, blocksOf, type Format, textOf, toBlock, withSystem } from "./format.ts";

export const chat: Format = {
  parse: ({ model, messages, tools = [], max_completion_tokens, max_tokens }) => ({
    model,
    ...withSystem(
      "",
      messages.map(({ role, content }: Body) => ({ role, text: textOf(content) })),
    ),
    tools: tools.map((tool: Body) => tool.function.name),
    maxTokens: max_completion_tokens ?? max_tokens ?? Number.POSITIVE_INFINITY,
    get blocks() {
      return [...tools.map((tool: Body) => toBlock("tool", tool)), ...messages.flatMap(blocksOf)];
    },
  }),

  events({ number, parts, calls, cut, tokens }) {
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
    const end = calls.length > 0 ? chunk({ tool_calls }, "tool_calls") : chunk({}, cut ? "length" : "stop");
    return {
      head: [],
      parts: parts.map((content) => chunk({ role: "assistant", content })),
      tail: [{ ...end, usage }],
    };
  },

  failure: (type) => [{ error: { type, message: type } }],
  ending: "data: [DONE]\n\n",
};
