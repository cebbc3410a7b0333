/** Takes calls of the recursion tools to the addon, and keeps each call's context for the tools of its children. */

import { setMaxListeners } from "node:events";
import { contentText, createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { loadDefinitions } from "./definitions.ts";
import type { Gates } from "./gates.ts";
import type { Handles } from "./handles.ts";
import { asContent, type Hooks } from "./hooks.ts";
import type { Stream } from "./internals.ts";
import { endStream, type Meter } from "./meter.ts";
import { assistantMessage, type Models } from "./models.ts";
import { Progress } from "./progress.ts";
import type * as P from "./protocol.d.ts";
import { isNested, type RunningCall, type Tools } from "./tools.ts";
import type { Inherited } from "./top-agent.ts";

type Parts = Handles<"pi" | "ctx" | "core"> & {
  gates: Gates;
  hooks: Hooks;
  models: Models;
  meter: Meter;
  tools: Tools;
  top: Inherited;
  requestsOf(agent: string): number;
};
type Call = Parameters<Pi.ToolDefinition["execute"]>;
type ToolCommand = Extract<P.Command, { do: "tool" }>;

export class Delegation {
  private readonly parts: Parts;
  private readonly progress: Progress;
  private readonly running = new Map<number, RunningCall>();
  private numbered = 0;

  constructor(parts: Parts) {
    this.parts = parts;
    this.progress = new Progress(parts.core, parts.ctx.mode === "tui");
  }

  async call(tool: string, ...[id, given, signal, onUpdate, ctx]: Call): Promise<Pi.AgentToolResult<unknown>> {
    const { pi, core, gates, hooks, models, meter, tools, top, requestsOf } = this.parts;
    const forwarded = tools.forwarded(id);
    const call = ++this.numbered;
    const facts = await tools.facts();
    const byProgram = (forwarded ? forwarded.scripted === true : isNested(id)) || gates.hasRewritten(given as object);
    const args = hooks.any ? await hooks.applyToArgs(given as Record<string, unknown>, byProgram) : given;
    const caller: P.Caller = {
      agent: forwarded?.agent ?? "top",
      call,
      shell_call: forwarded?.shell_call ?? null,
      model: ctx.model ? models.describe(ctx.model, pi.getThinkingLevel()) : null,
      tools: facts,
      prompt_version: top.prompts,
      conversation_version: requestsOf(forwarded?.agent ?? "top"),
    };
    if (Object(given).agent) loadDefinitions(this.parts);
    signal?.throwIfAborted();
    this.running.set(call, { id, ctx });
    if (tool === "rlm_serve") tools.shellCalls.set("top", { id, ctx });
    const cancel = (): void => core.cancel(call);
    // Pi gives all the calls of a turn one signal.
    if (signal) setMaxListeners(0, signal);
    signal?.addEventListener("abort", cancel);
    if (onUpdate && !forwarded) this.progress.add(call, onUpdate);
    const output = await core.call(tool, args, JSON.stringify(caller));
    signal?.removeEventListener("abort", cancel);
    this.progress.remove(call);
    if (caller.agent === "top") meter.reportUsage();
    forwarded?.onOutput?.(output);
    // A shell command has to get the real patch. What it prints passes the hooks anyway.
    const { text, structured, isError } = forwarded?.onOutput ? output : await hooks.applyToDiff(output);
    const child = Object(output.structured).id;
    const details = (!forwarded && typeof child === "string" && core.viewEnded(child)) || {};
    return { content: asContent(text), details, structuredContent: (structured ?? undefined) as never, isError };
  }

  runningCall(call: number): RunningCall {
    const running = this.running.get(call);
    if (!running) throw new Error("The call that started this child is gone");
    return running;
  }

  release(call: number): void {
    this.running.delete(call);
  }

  async runTool({ agent, call, name, args, shell_call, dry }: ToolCommand): Promise<P.ToolOutput> {
    const { tools } = this.parts;
    const via = call === null ? tools.shellCalls.get(agent) : this.runningCall(call);
    if (!via)
      throw new Error("No shell call of this agent is known, so the gates cannot be asked. Use the tool instead.");
    let own: P.ToolOutput | undefined;
    const onOutput = (output: P.ToolOutput): void => {
      own = output;
    };
    const result = await tools.forward({ agent, via, name, shell_call, dry, scripted: true, onOutput }, args as object);
    if (dry && own && !result.isError) return own;
    const text = contentText(result.content, "\n");
    // Pi drops the structured result whenever a hook returns content. Words that a hook changed stay changed.
    const kept =
      own?.structured && own.text !== text ? { ...own.structured, answer: text, value: undefined } : own?.structured;
    return { text, structured: result.structuredContent ?? kept ?? null, isError: result.isError === true };
  }

  /** For a Pi that serves one shell command: returns what replaces its model, and makes the one call that is needed. */
  serve(): Stream {
    const name = "rlm_serve";
    this.parts.pi.registerTool({
      ...{ name, label: name, description: name, parameters: { type: "object", properties: {} } as never },
      annotations: { readOnlyHint: true },
      execute: async (...call) => ({ ...(await this.call(name, ...call)), terminate: true }),
    });
    return (model, { messages }) => {
      const blocked = messages.find((message) => message.role === "toolResult");
      const content = [{ type: "toolCall" as const, id: name, name, arguments: {} }];
      const answer = blocked
        ? assistantMessage(model, { stopReason: "aborted", errorMessage: contentText(blocked.content, "\n") })
        : assistantMessage(model, { stopReason: "toolUse", content });
      return endStream(createAssistantMessageEventStream(), answer);
    };
  }
}
