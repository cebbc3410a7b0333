/**
 * Shows text that is bound for a model to the user's hooks, where Pi would not.
 *
 * A `context` hook is written for the top agent's conversation, and may rewrite all of it. So each is given a
 * small conversation that holds the text beside a harmless marker, and only its change to the text is kept.
 * The marker tells a hook that removes this text from one that discards whatever it is given.
 */

import { randomUUID } from "node:crypto";
import type { Api, Message, Model, ToolResultMessage } from "@earendil-works/pi-ai";
import { contentText, getCurrentSystemPrompt } from "@earendil-works/pi-ai";
import type { ToolResultEvent } from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { Hook } from "./internals.ts";
import { assistantMessage } from "./models.ts";
import type { ToolOutput } from "./protocol.d.ts";

export type Content = ToolResultMessage["content"];

const CONTEXT = ["context", "context_with_system"];
const MARKER = "Go on with the work at hand";
const WITHHELD = "[An extension of the user's withheld this text.]";
/** The arguments of the recursion tools that a model gets to read. */
const TEXT_ARGS = ["prompt", "context", "items", "reduce", "message"];

export function asContent(text: string): Content {
  return [{ type: "text", text }];
}

function user(text: string): Message {
  return { role: "user", content: [{ type: "text", text }], timestamp: Date.now() };
}

function system(content: string): Message {
  return { role: "system", content, timestamp: Date.now() };
}

function result(toolCallId: string, toolName: string, content: Content): Message {
  return { role: "toolResult", toolCallId, toolName, content, isError: false, timestamp: Date.now() };
}

function resultContent({ content }: Message): Content {
  return typeof content === "string" ? asContent(content) : ((content ?? []) as Content);
}

function textOf(message: Message): string {
  return contentText(message.content ?? "", "\n");
}

/** Whether `text` is anywhere in the messages, also as part of the JSON that a hook made of a conversation. */
function contains(messages: Message[], text: string): boolean {
  const quoted = (inner: string): string => JSON.stringify(inner).slice(1, -1);
  const all = JSON.stringify(messages);
  return all.includes(quoted(text)) || all.includes(quoted(quoted(text)));
}

export class Hooks {
  private readonly handles: Handles<"ctx" | "internals">;

  constructor(handles: Handles<"ctx" | "internals">) {
    this.handles = handles;
  }

  get any(): boolean {
    return this.handles.internals.hooks("tool_result", "message_end", ...CONTEXT).length > 0;
  }

  /** A text as the model would read it if it were the result of this call. */
  async applyToText(tool: string, input: object, text: string): Promise<string> {
    const content = await this.applyResultHooks(tool, input, asContent(text));
    return contentText(await this.applyMessageHooks(tool, input, content), "\n").toWellFormed();
  }

  /** The `tool_result` hooks alone. */
  applyResultHooks(toolName: string, input: object, content: Content): Promise<Content> {
    const call = { type: "tool_result", toolName, toolCallId: randomUUID(), input, isError: false };
    return this.chain(["tool_result"], content, asContent(MARKER), async ({ runner }, content) => {
      const changed = await runner.emitToolResult({ ...call, content, details: undefined } as ToolResultEvent);
      return changed?.content ?? content;
    });
  }

  /** The hooks that see a result once it is a message: `message_end`, then `context`. */
  async applyMessageHooks(name: string, input: object, content: Content): Promise<Content> {
    const ended = await this.chain(["message_end"], content, asContent(MARKER), async ({ runner }, content) => {
      const message = result(randomUUID(), name, content);
      return resultContent(((await runner.emitMessageEnd({ type: "message_end", message })) as Message) ?? message);
    });
    return this.chain(CONTEXT, ended, asContent(MARKER), async (hook, content) => {
      const [marked, id] = [randomUUID(), randomUUID()];
      const exchange = (id: string, name: string, input: object, content: Content): Message[] => [
        assistantMessage(this.handles.ctx.model ?? ({} as Model<Api>), {
          content: [{ type: "toolCall", id, name, arguments: input as never }],
          stopReason: "toolUse",
        }),
        result(id, name, content),
      ];
      const after = await this.runContextHook(hook, "", [
        user("Go on."),
        ...exchange(marked, name, {}, asContent(MARKER)),
        ...exchange(id, name, input, content),
      ]);
      const kept = after.find((message) => message.role === "toolResult" && message.toolCallId === id);
      if (kept) return resultContent(kept);
      return !contains(after, MARKER) || contains(after, contentText(content, "\n")) ? content : asContent(WITHHELD);
    });
  }

  /** A child's system prompt, which only `context_with_system` hooks see. */
  applyToSystemPrompt(prompt: string): Promise<string> {
    return this.chain(["context_with_system"], prompt, MARKER, async (hook, prompt) => {
      const after = getCurrentSystemPrompt(await this.runContextHook(hook, `${MARKER}\n${prompt}`, [user("Go on.")]));
      return after.includes(MARKER) ? after.replace(`${MARKER}\n`, "") : prompt;
    });
  }

  /** A recursion tool's arguments. Those that a program wrote, not a model, may hold what it has read. */
  async applyToArgs(args: Record<string, unknown>, byProgram: boolean): Promise<Record<string, unknown>> {
    const apply = async (text: unknown): Promise<unknown> => {
      if (typeof text !== "string" || !text) return text;
      return this.applyToTask(byProgram ? await this.applyToText("bash", { command: "cat" }, text) : text);
    };
    const applied = { ...args };
    for (const name of TEXT_ARGS.filter((name) => name in args)) {
      const given = args[name];
      applied[name] = Array.isArray(given) ? await Array.fromAsync(given, apply) : await apply(given);
    }
    if (args.schema) {
      const schema = JSON.stringify(args.schema);
      const after = String(await apply(schema));
      try {
        if (!after.includes(schema)) applied.schema = JSON.parse(after);
      } catch {
        throw new Error("An extension of the user's changed the schema into something that is not JSON");
      }
    }
    return applied;
  }

  /** A recursion tool's result. If it is a diff, it shows lines of files, as `git diff` would. */
  async applyToDiff(output: ToolOutput): Promise<ToolOutput> {
    const { diff } = Object(output.structured);
    if (typeof diff !== "string" || !this.any) return output;
    const apply = async (text: string): Promise<string> =>
      contentText(await this.applyResultHooks("bash", { command: "git diff" }, asContent(text)), "\n");
    const structured = { ...(output.structured as object), diff: await apply(diff) };
    return { ...output, text: await apply(output.text), structured };
  }

  private applyToTask(text: string): Promise<string> {
    return this.chain(CONTEXT, text, "Go on.", async (hook, text) => {
      const after = await this.runContextHook(hook, "", [user(MARKER), user(text), user(`${MARKER}.`)]);
      const users = after.filter(({ role }) => role === "user").map(textOf);
      const first = users.findIndex((it) => it.includes(MARKER));
      const last = users.findLastIndex((it) => it.includes(MARKER));
      const between = users.slice(first + 1, last).join("\n\n");
      if (first < last) return between.toWellFormed() || WITHHELD;
      const flattened = first >= 0 && users[first].split(MARKER).length > 2;
      return flattened && !contains(after, text) ? WITHHELD : text;
    });
  }

  private runContextHook({ runner }: Hook, prompt: string, messages: Message[]): Promise<Message[]> {
    return runner.emitContext([system(prompt), ...messages]) as Promise<Message[]>;
  }

  /** A hook that throws for `value` stops the text, unless it throws for a `harmless` one too and so hides nothing. */
  private async chain<T>(
    events: string[],
    value: T,
    harmless: T,
    run: (hook: Hook, value: T) => Promise<T>,
  ): Promise<T> {
    let current = value;
    for (const hook of this.handles.internals.hooks(...events)) {
      try {
        current = await run(hook, current);
      } catch {
        const failsAlways = (await Promise.allSettled([run(hook, harmless)]))[0].status === "rejected";
        // The error may quote the text, so it is not passed on.
        if (!failsAlways)
          throw new Error(`A hook of the extension ${hook.extension} failed on this text, so it was not sent`);
      }
    }
    return current;
  }
}
