/** Google's generateContent. */

import { type Body, blocksOf, type Format, type Tokens, textOf, toBlock } from "./format.ts";

function usage(tokens: Tokens | undefined, candidatesTokenCount = tokens?.output): object | undefined {
  const promptTokenCount = tokens && tokens.input + tokens.cacheRead;
  return tokens && { promptTokenCount, cachedContentTokenCount: tokens.cacheRead, candidatesTokenCount };
}

export const google: Format = {
  parse({ systemInstruction, contents, tools, generationConfig }, url) {
    const declared = tools?.[0].functionDeclarations ?? [];
    return {
      model: url.match(/models\/([^:]+)/)?.[1] ?? "",
      system: textOf(systemInstruction?.parts),
      messages: contents.flatMap(({ role, parts }: Body) => {
        const results = parts.flatMap((part: Body) => part.functionResponse?.response ?? []);
        if (results.length > 0)
          return results.map(({ output, error }: Body) => ({ role: "tool", text: output ?? error }));
        return { role: role === "model" ? "assistant" : role, text: textOf(parts) };
      }),
      tools: declared.map((tool: Body) => tool.name),
      maxTokens: generationConfig?.maxOutputTokens ?? Number.POSITIVE_INFINITY,
      get blocks() {
        const messages = [systemInstruction ?? [], contents]
          .flat()
          .map(({ role, parts }) => ({ role, content: parts }));
        return [...declared.map((tool: Body) => toBlock("tool", tool)), ...messages.flatMap(blocksOf)];
      },
    };
  },

  events({ parts, calls, cut, tokens, early }) {
    const chunk = (parts: object[], usageMetadata?: object, finishReason?: string): object => ({
      candidates: [{ content: { role: "model", parts }, finishReason }],
      usageMetadata,
    });
    const called = calls.map(([name, args]) => ({ functionCall: { name, args } }));
    return {
      head: [],
      parts: parts.filter(Boolean).map((text) => chunk([{ text }], usage(early, 0))),
      tail: [chunk(called, usage(tokens), cut ? "MAX_TOKENS" : "STOP")],
    };
  },

  failure: (message) => [{ error: { code: 503, status: "UNAVAILABLE", message } }],
};
