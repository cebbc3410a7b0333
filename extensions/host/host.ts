/** Carries out the addon's commands with Pi's APIs, and takes tool calls to the addon. */

import { setMaxListeners } from "node:events";
import type { Message, SimpleStreamOptions } from "@earendil-works/pi-ai";
import { contentText, createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { SettingsManager } from "@earendil-works/pi-coding-agent";
import { matchesKey } from "@earendil-works/pi-tui";
import { watch } from "../ui/watch.ts";
import { Child } from "./child.ts";
import { finish, Meter } from "./meter.ts";
import { Models, synthetic } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { PrivateRuntime, type Stream } from "./runtime.ts";
import { type Origin, Tools } from "./tools.ts";
import type { Live } from "./top.ts";

type Of<Name> = Extract<P.Command, { do: Name }>;
type Call = Parameters<Pi.ToolDefinition["execute"]>;

/** Long work shows in Pi's footer as it goes, without an entry in the session for each request. */
const USAGE_REPORT_MS = 2000;

export class Host {
  readonly live: Live;
  readonly runtime: PrivateRuntime;
  readonly models: Models;
  readonly meter: Meter;
  readonly tools: Tools;
  /** Sends the top agent's requests, where they are not simply Pi's. */
  topStream?: Stream;
  private readonly children = new Map<string, Child>();
  private readonly maps = new Map<string, { stop: AbortController; stream: Stream }>();
  private readonly origins = new Map<number, Origin>();
  /** Messages that wait in the top agent's queue. */
  private readonly queued = new Set<unknown>();
  private calls = 0;
  private settings?: { prompt: unknown; manager: SettingsManager };
  private usageTimer?: NodeJS.Timeout;

  constructor(live: Live) {
    this.live = live;
    this.runtime = new PrivateRuntime(live);
    this.models = new Models(this.runtime);
    this.tools = new Tools(live);
    this.meter = new Meter(live, this.runtime.stream, this.models, () => {
      this.usageTimer ??= setTimeout(() => this.reportUsage(), USAGE_REPORT_MS).unref();
    });
    live.pi.on("message_end", ({ message }) => void (message.role === "custom" && this.queued.delete(message.content)));
    live.pi.on("agent_before_settle", (_, ctx) => this.drain(ctx));
    live.pi.on("agent_settled", ({ aborted }, { mode }) => {
      if (aborted) live.core.cancelAll();
      this.reportUsage();
      // Esc empties the queue in Pi's terminal interface, and gives back only what the user typed.
      const dropped = mode === "tui" ? [...this.queued] : [];
      this.queued.clear();
      for (const text of dropped) this.tell(String(text), !aborted);
    });
    if (live.needs.metered) this.topStream = this.streamFor("top");
  }

  async call(tool: string, ...[id, args, signal, onUpdate, ctx]: Call): Promise<Pi.AgentToolResult<unknown>> {
    const { core, pi } = this.live;
    const hop = this.tools.hop(id);
    const call = ++this.calls;
    const caller: P.Caller = {
      agent: hop?.agent ?? "top",
      call,
      ticket: hop?.ticket ?? null,
      model: ctx.model ? this.models.describe(ctx.model, pi.getThinkingLevel()) : null,
      tools: this.tools.facts(ctx),
    };
    signal?.throwIfAborted();
    this.origins.set(call, { id, ctx });
    if (tool === "rlm_serve") this.tools.shells.set("top", { id, ctx });
    const cancel = (): void => core.cancel(call);
    if (signal) setMaxListeners(0, signal);
    signal?.addEventListener("abort", cancel);
    const watched = hop ? undefined : watch(this.live, call, onUpdate);
    const output = await core.call(tool, args, JSON.stringify(caller));
    const { text, structured, isError } = output;
    signal?.removeEventListener("abort", cancel);
    if (caller.agent === "top") this.reportUsage();
    hop?.onOutput?.(output);
    return {
      content: [{ type: "text", text }],
      details: watched?.(output) ?? {},
      structuredContent: (structured ?? undefined) as never,
      isError,
    };
  }

  run(command: Exclude<P.Command, Of<"notify">>): unknown {
    switch (command.do) {
      case "resolve":
        return this.models.resolve(command.pattern, command.provider, command.thinking);
      case "turn":
        return this.turn(command);
      case "complete":
        return this.complete(command);
      case "send":
        return this.send(command);
      case "abort":
        this.maps.get(command.child)?.stop.abort();
        return this.children.get(command.child)?.abort();
      case "close":
        return this.close(command.child);
      case "tool":
        return this.tool(command);
      case "confirm":
        return this.live.ctx.ui.confirm(command.title, command.message);
      case "release":
        return this.origins.delete(command.call);
    }
  }

  /** Adds what children have spent to Pi's own totals. */
  reportUsage(): void {
    clearTimeout(this.usageTimer);
    this.usageTimer = undefined;
    try {
      for (const spent of this.live.core.takeUsage()) this.live.pi.appendUsage({ kind: "rlm", ...spent });
    } catch {
      // The session is gone, or its file cannot be written. Neither may cost an answer.
    }
  }

  /** The user's settings as of this prompt, in a copy that no child can write back. */
  childSettings(): SettingsManager {
    const { pi, prompt } = this.live;
    if (!this.settings || this.settings.prompt !== prompt) {
      this.settings = { prompt, manager: SettingsManager.inMemory({ ...pi.getSettings(), steeringMode: "all" }) };
    }
    return this.settings.manager;
  }

  /** Stands in for the model of a Pi that serves one shell command: it makes the one call that the command needs. */
  serve(): void {
    const name = "rlm_serve";
    this.live.pi.registerTool({
      ...{ name, label: name, description: name, parameters: { type: "object", properties: {} } as never },
      annotations: { readOnlyHint: true },
      execute: async (...call) => ({ ...(await this.call(name, ...call)), terminate: true }),
    });
    this.topStream = (model, { messages }) => {
      const stream = createAssistantMessageEventStream();
      const blocked = messages.find((message) => message.role === "toolResult");
      const call = synthetic(model, {
        stopReason: "toolUse",
        content: [{ type: "toolCall", id: name, name, arguments: {} }],
      });
      finish(
        stream,
        blocked ? synthetic(model, { stopReason: "aborted", errorMessage: contentText(blocked.content, "\n") }) : call,
      );
      return stream;
    };
  }

  /** A Pi that exits when its agent rests waits for background children first. Pi's own abort cannot end that wait. */
  private async drain(ctx: Pi.ExtensionContext): Promise<void> {
    const { core, needs } = this.live;
    if (ctx.hasUI && !needs.metered) return;
    const stopListening = ctx.ui.onTerminalInput((key) => void (matchesKey(key, "escape") && core.cancelAll()));
    await core.drain();
    stopListening();
  }

  private streamFor(agent: string): Stream {
    const runtime = this.runtime.through(this.meter.streamFor(agent));
    return (...request) => runtime.streamSimple(...request);
  }

  private origin(call: number): Origin {
    const origin = this.origins.get(call);
    if (!origin) throw new Error("The call that started this child is gone");
    return origin;
  }

  private async turn({ child: id, setup, message }: Of<"turn">): Promise<P.Reply> {
    const child = (!setup && this.children.get(id)) || new Child(this, id);
    if (setup) {
      this.children.set(id, child);
      const parent =
        setup.fork === "top" ? this.live.request?.context : this.children.get(setup.fork ?? "")?.conversation;
      await child.open(setup, this.origin(setup.call), parent?.messages ?? []);
    }
    return child.turn(message);
  }

  private async complete({ child, model: facts, system, messages: texts }: Of<"complete">): Promise<P.Reply> {
    let map = this.maps.get(child);
    if (!map) {
      map = { stop: new AbortController(), stream: this.streamFor(child) };
      setMaxListeners(0, map.stop.signal);
      this.maps.set(child, map);
    }
    const model = this.models.find(facts);
    const messages = texts.map((text, index): Message => {
      const content = [{ type: "text" as const, text }];
      return index % 2 ? synthetic(model, { content }) : { role: "user", content, timestamp: Date.now() };
    });
    const { timeoutMs, transport, thinkingBudgets, identity } = this.live.request?.options ?? {};
    const reasoning = (
      facts.thinking === "off" || !model.reasoning ? undefined : facts.thinking
    ) as SimpleStreamOptions["reasoning"];
    // Providers leave listeners on a request's signal, so none gets the map's own.
    const stop = new AbortController();
    const abort = (): void => stop.abort();
    map.stop.signal.addEventListener("abort", abort);
    // No piece is sent twice, so a cache entry would cost more and save nothing.
    const options = {
      timeoutMs,
      transport,
      thinkingBudgets,
      identity,
      reasoning,
      signal: stop.signal,
      cacheRetention: "none" as const,
    };
    const answer = await map.stream(model, { systemPrompt: system, messages }, options).result();
    map.stop.signal.removeEventListener("abort", abort);
    return this.meter.reply(answer);
  }

  private send({ agent, text, wake }: Of<"send">): boolean {
    if (agent !== "top") return this.children.get(agent)?.steer(text) ?? false;
    this.reportUsage();
    if (wake && !this.live.ctx.isIdle()) this.queued.add(text);
    this.tell(text, wake);
    return true;
  }

  private tell(text: string, wake: boolean): void {
    this.live.pi.sendMessage(
      { customType: "rlm-result", content: text, display: true },
      { triggerTurn: wake, deliverAs: "steer" },
    );
  }

  private async close(id: string): Promise<void> {
    const child = this.children.get(id);
    for (const known of [this.children, this.maps, this.tools.shells]) known.delete(id);
    await child?.close();
  }

  private async tool({ agent, call, name, args, ticket, dry }: Of<"tool">): Promise<P.ToolOutput> {
    const origin = call === null ? this.tools.shells.get(agent) : this.origin(call);
    if (!origin)
      throw new Error(
        "This shell belongs to another extension, so its commands cannot pass the gates. Use the tool instead.",
      );
    let own: P.ToolOutput | undefined;
    const onOutput = (output: P.ToolOutput): void => {
      own = output;
    };
    const result = await this.tools.forward(
      { agent, origin, name, ticket, dry, scripted: true, onOutput },
      args as object,
      undefined,
    );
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
