/** OpenAI's responses. */

import { type Body, blocksOf, type Format, textOf, toBlock, withSystem } from "./format.ts";

export const responses: Format = {
  parse({ model, input, tools = [], max_output_tokens }) {
    const all = input.map((item: Body) => {
      if (item.type === "function_call_output") return { role: "tool", text: textOf(item.output) };
      return { role: item.role ?? "assistant", text: textOf(item.content) };
    });
    // Each call of an answer is an item of its own.
    const isSameAnswer = (index: number): boolean =>
      all[index].role === "assistant" && all[index - 1]?.role === "assistant";
    return {
      model,
      ...withSystem(
        "",
        all.filter((_: Body, index: number) => !isSameAnswer(index)),
      ),
      tools: [...tools, ...input.flatMap((item: Body) => item.tools ?? [])].map((tool: Body) => tool.name),
      maxTokens: max_output_tokens ?? Number.POSITIVE_INFINITY,
      get blocks() {
        return [...tools.map((tool: Body) => toBlock("tool", tool)), ...input.flatMap(blocksOf)];
      },
    };
  },

  events({ number, parts, calls, cut, tokens, tier }) {
    const [id, text] = [`r${number}`, parts.join("")];
    const item = (state: string, output_index: number, item: object): object => ({
      type: `response.output_item.${state}`,
      output_index,
      item,
    });
    const message = { type: "message", id: `msg_${number}`, role: "assistant" };
    const usage = tokens && {
      input_tokens: tokens.input + tokens.cacheRead + tokens.cacheWrite,
      output_tokens: tokens.output,
      input_tokens_details: { cached_tokens: tokens.cacheRead, cache_write_tokens: tokens.cacheWrite },
    };
    const status = cut ? "incomplete" : "completed";
    const incomplete_details = cut ? { reason: "max_output_tokens" } : undefined;
    return {
      head: [
        { type: "response.created", response: { id } },
        ...(text ? [item("added", 0, { ...message, content: [] })] : []),
      ],
      parts: text ? parts.map((delta) => ({ type: "response.output_text.delta", output_index: 0, delta })) : [],
      tail: [
        ...(text ? [item("done", 0, { ...message, content: [{ type: "output_text", text }] })] : []),
        ...calls.flatMap(([name, args], index) => {
          const call = { type: "function_call", id: `fc_${number}_${index}`, call_id: `call_${number}_${index}`, name };
          return [
            item("added", index + 1, { ...call, arguments: "" }),
            item("done", index + 1, { ...call, arguments: JSON.stringify(args) }),
          ];
        }),
        { type: `response.${status}`, response: { id, status, incomplete_details, usage, service_tier: tier } },
      ],
    };
  },

  failure: (code) => [
    { type: "response.created", response: { id: "r" } },
    { type: "response.failed", response: { id: "r", status: "failed", error: { code, message: code } } },
  ],
};
