/** Takes tool calls to the addon, and carries out its commands with Pi's APIs. */

import { setMaxListeners } from "node:events";
import { contentText } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { watch } from "../ui/watch.ts";
import { Child } from "./child.ts";
import { Completions } from "./completions.ts";
import { asContent } from "./hooks.ts";
import type { Host } from "./host.ts";
import type * as P from "./protocol.d.ts";
import { isNested, type Origin } from "./tools.ts";

type Of<Name> = Extract<P.Command, { do: Name }>;
type Call = Parameters<Pi.ToolDefinition["execute"]>;

export class Delegation {
  private readonly host: Host;
  private readonly children = new Map<string, Child>();
  private readonly maps = new Map<string, Completions>();
  private readonly origins = new Map<number, Origin>();
  private calls = 0;

  constructor(host: Host) {
    this.host = host;
  }

  async call(tool: string, ...[id, given, signal, onUpdate, ctx]: Call): Promise<Pi.AgentToolResult<unknown>> {
    const { core, pi, rewritten } = this.host.live;
    const hop = this.host.tools.hop(id);
    const call = ++this.calls;
    const { hooks } = this.host;
    const tools = await this.host.tools.facts();
    const byProgram = (hop ? hop.scripted === true : isNested(id)) || rewritten.has(given as object);
    const args = hooks.any ? await hooks.args(given as Record<string, unknown>, byProgram) : given;
    const caller: P.Caller = {
      agent: hop?.agent ?? "top",
      call,
      shell_call: hop?.shell_call ?? null,
      model: ctx.model ? this.host.models.describe(ctx.model, pi.getThinkingLevel()) : null,
      tools,
    };
    signal?.throwIfAborted();
    this.origins.set(call, { id, ctx });
    if (tool === "rlm_serve") this.host.tools.shells.set("top", { id, ctx });
    const cancel = (): void => core.cancel(call);
    if (signal) setMaxListeners(0, signal);
    signal?.addEventListener("abort", cancel);
    const watched = hop ? undefined : watch(this.host.live, call, onUpdate);
    const output = await core.call(tool, args, JSON.stringify(caller));
    signal?.removeEventListener("abort", cancel);
    if (caller.agent === "top") this.host.reportUsage();
    hop?.onOutput?.(output);
    // A shell command has to get the real patch. What it prints passes the hooks anyway.
    const { text, structured, isError } = hop?.onOutput ? output : await hooks.diff(output);
    return {
      content: asContent(text),
      details: watched?.(output) ?? {},
      structuredContent: (structured ?? undefined) as never,
      isError,
    };
  }

  run(command: Exclude<P.Command, Of<"notify">>): unknown {
    switch (command.do) {
      case "resolve":
        return this.host.models.resolve(command.pattern, command.provider, command.thinking);
      case "turn":
        return this.turn(command);
      case "complete":
        return this.complete(command);
      case "send":
        return this.send(command);
      case "abort":
        this.maps.get(command.child)?.abort();
        return this.children.get(command.child)?.abort();
      case "close":
        return this.close(command.child);
      case "tool":
        return this.tool(command);
      case "hasHooks":
        return this.host.hooks.any;
      case "applyHooks":
        return this.host.hooks.screen(command.tool, command.input as object, command.text);
      case "confirm":
        return this.host.live.ctx.ui.confirm(command.title, command.message);
      case "release":
        return this.origins.delete(command.call);
    }
  }

  private origin(call: number): Origin {
    const origin = this.origins.get(call);
    if (!origin) throw new Error("The call that started this child is gone");
    return origin;
  }

  private async turn({ child: id, setup, message }: Of<"turn">): Promise<P.Reply> {
    const child = (!setup && this.children.get(id)) || new Child(this.host, id);
    if (setup) {
      this.children.set(id, child);
      const parent =
        setup.fork === "top" ? this.host.live.request?.context : this.children.get(setup.fork ?? "")?.conversation;
      await child.open(setup, this.origin(setup.call), parent?.messages ?? []);
    }
    return child.turn(message);
  }

  private complete(command: Of<"complete">): Promise<P.Reply> {
    const map = this.maps.get(command.child) ?? new Completions(this.host, command.child);
    this.maps.set(command.child, map);
    return map.complete(command);
  }

  private send({ agent, text, wake }: Of<"send">): boolean {
    return agent === "top" ? this.host.send(text, wake) : (this.children.get(agent)?.steer(text) ?? false);
  }

  private async close(id: string): Promise<void> {
    const child = this.children.get(id);
    for (const known of [this.children, this.maps, this.host.tools.shells]) known.delete(id);
    await child?.close();
  }

  private async tool({ agent, call, name, args, shell_call, dry }: Of<"tool">): Promise<P.ToolOutput> {
    const origin = call === null ? this.host.tools.shells.get(agent) : this.origin(call);
    if (!origin)
      throw new Error("No shell call of this agent is known, so the gates cannot be asked. Use the tool instead.");
    let own: P.ToolOutput | undefined;
    const onOutput = (output: P.ToolOutput): void => {
      own = output;
    };
    const result = await this.host.tools.forward(
      { agent, origin, name, shell_call, dry, scripted: true, onOutput },
      args as object,
      undefined,
    );
    if (dry && own && !result.isError) return own;
    const text = contentText(result.content, "\n");
    // Pi drops the structured result whenever a hook returns content. Words that a hook changed stay changed.
    const kept =
      own?.structured && own.text !== text ? { ...own.structured, answer: text, value: undefined } : own?.structured;
    return {
      text,
      structured: result.structuredContent ?? kept ?? null,
      isError: result.isError === true,
    };
  }
}
