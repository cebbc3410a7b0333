/** Delivers the results of background children to the top agent, and makes a Pi that would exit wait for them. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { matchesKey } from "@earendil-works/pi-tui";
import type { Handles } from "./handles.ts";
import type { Meter } from "./meter.ts";

type Parts = Handles<"pi" | "ctx" | "core" | "needs"> & { meter: Meter };

export class Inbox {
  private readonly parts: Parts;
  /** Messages that wait in the top agent's queue. */
  private readonly queued = new Set<unknown>();

  constructor(parts: Parts) {
    this.parts = parts;
    const { pi, core, meter } = parts;
    pi.on("message_end", ({ message }) => void (message.role === "custom" && this.queued.delete(message.content)));
    pi.on("agent_before_settle", (_, ctx) => this.waitForChildren(ctx));
    pi.on("agent_settled", ({ aborted }, { mode }) => {
      if (aborted) core.cancelAll();
      meter.reportUsage();
      // Esc empties the queue in Pi's terminal interface, and gives back only what the user typed.
      const dropped = mode === "tui" ? [...this.queued] : [];
      this.queued.clear();
      for (const text of dropped) this.deliver(String(text), !aborted);
    });
  }

  send(text: string, wake: boolean): true {
    this.parts.meter.reportUsage();
    if (wake && !this.parts.ctx.isIdle()) this.queued.add(text);
    this.deliver(text, wake);
    return true;
  }

  private deliver(content: string, triggerTurn: boolean): void {
    const message = { customType: "rlm-result", content, display: true };
    this.parts.pi.sendMessage(message, { triggerTurn, deliverAs: "steer" });
  }

  /** Pi's own abort cannot end this wait, so Esc is read here. */
  private async waitForChildren(ctx: ExtensionContext): Promise<void> {
    const { core, needs } = this.parts;
    if (ctx.hasUI && !needs.metered) return;
    const stopListening = ctx.ui.onTerminalInput((key) => void (matchesKey(key, "escape") && core.cancelAll()));
    await core.drain();
    stopListening();
  }
}
