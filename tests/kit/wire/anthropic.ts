/** Anthropic's messages. */

import { type Body, blocksOf, type Format, textOf, toBlock, withSystem } from "./format.ts";

function start(id: string, model: string, usage: object): object {
  return { type: "message_start", message: { id, model, role: "assistant", content: [], usage } };
}

export const anthropic: Format = {
  parse({ model, system = [], messages, tools = [], max_tokens }) {
    const all = messages.flatMap(({ role, content }: Body) => {
      const results = Array.isArray(content) ? content.filter((part) => part.type === "tool_result") : [];
      const rest = results.length > 0 && !textOf(content) ? [] : [{ role, text: textOf(content) }];
      return [...results.map((result) => ({ role: "tool", text: textOf(result.content) })), ...rest];
    });
    return {
      model,
      ...withSystem(textOf(system), all),
      tools: tools.map((tool: Body) => tool.name),
      maxTokens: max_tokens,
      get blocks() {
        const head = [
          ...tools.map((tool: Body) => toBlock("tool", tool)),
          ...blocksOf({ role: "system", content: system }),
        ];
        return [...head, ...messages.flatMap(blocksOf)];
      },
    };
  },

  events({ number, model, parts, calls, cut, tokens, early }) {
    const usage = {
      input_tokens: early?.input ?? 0,
      cache_read_input_tokens: early?.cacheRead,
      cache_creation_input_tokens: early?.cacheWrite,
    };
    const open = (index: number, content_block: object): object => ({
      type: "content_block_start",
      index,
      content_block,
    });
    const add = (index: number, delta: object): object => ({ type: "content_block_delta", index, delta });
    const close = (index: number): object => ({ type: "content_block_stop", index });
    const hasText = parts.some(Boolean);
    const stop_reason = cut ? "max_tokens" : calls.length > 0 ? "tool_use" : "end_turn";
    return {
      head: [start(`r${number}`, model, usage), ...(hasText ? [open(0, { type: "text", text: "" })] : [])],
      parts: hasText ? parts.map((text) => add(0, { type: "text_delta", text })) : [],
      tail: [
        ...(hasText ? [close(0)] : []),
        ...calls.flatMap(([name, args], index) => [
          open(index + 1, { type: "tool_use", id: `call_${number}_${index}`, name, input: {} }),
          add(index + 1, { type: "input_json_delta", partial_json: JSON.stringify(args) }),
          close(index + 1),
        ]),
        { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: tokens?.output ?? 0 } },
        { type: "message_stop" },
      ],
    };
  },

  failure: (type) => [start("r", "", { input_tokens: 100 }), { type: "error", error: { type, message: type } }],
};
