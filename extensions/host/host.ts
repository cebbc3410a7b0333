/** What the top agent's own requests and tools need, and what reaches it from children: their results and their spend. */

import { contentText, createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { SettingsManager } from "@earendil-works/pi-coding-agent";
import { matchesKey } from "@earendil-works/pi-tui";
import type { Delegation } from "./delegation.ts";
import { Hooks } from "./hooks.ts";
import type { Stream } from "./internals.ts";
import { finish, Meter } from "./meter.ts";
import { Models, synthetic } from "./models.ts";
import { Tools } from "./tools.ts";
import { type Live, UNMETERED } from "./top.ts";

/** Long work shows in Pi's footer as it goes, without an entry in the session for each request. */
const USAGE_REPORT_MS = 2000;

export class Host {
  readonly live: Live;
  readonly hooks: Hooks;
  readonly models: Models;
  readonly meter: Meter;
  readonly tools: Tools;
  /** Sends the top agent's requests, where they are not simply Pi's. */
  topStream?: Stream;
  /** Messages that wait in the top agent's queue. */
  private readonly queued = new Set<unknown>();
  private settings?: { prompt: unknown; manager: SettingsManager };
  private usageTimer?: NodeJS.Timeout;
  private loading?: Promise<Delegation>;

  constructor(live: Live) {
    this.live = live;
    this.hooks = new Hooks(live);
    this.models = new Models(live.internals);
    this.tools = new Tools(live, this.hooks);
    this.meter = new Meter(live, live.internals.stream, this.models, () => {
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

  delegation(): Promise<Delegation> {
    this.loading ??= import("./delegation.ts").then(({ Delegation }) => new Delegation(this));
    return this.loading;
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
      execute: async (...call) => ({ ...(await (await this.delegation()).call(name, ...call)), terminate: true }),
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

  /** A model runtime whose requests all go to `send`. */
  through(send: Stream): Pi.ModelRuntime {
    return this.live.internals.through(send, () => this.live.distrust(UNMETERED));
  }

  streamFor(agent: string): Stream {
    const runtime = this.through(this.meter.streamFor(agent));
    return (...request) => runtime.streamSimple(...request);
  }

  /** Gives the top agent a message. */
  send(text: string, wake: boolean): boolean {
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
}
