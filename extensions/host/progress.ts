/** Reports the progress of the top agent's calls. All of them share one timer, which runs only while they do. */

import type { AgentToolUpdateCallback } from "@earendil-works/pi-coding-agent";
import type { Core } from "../../index.d.ts";

export const TERMINAL_TICK_MS = 250;
/** Pi repeats a call's arguments in each progress event, so programs get few. */
export const PROGRAM_TICK_MS = 2000;

export class Progress {
  private readonly core: Core;
  private readonly inTerminal: boolean;
  private readonly calls = new Map<number, { onUpdate: AgentToolUpdateCallback; last?: string }>();
  private timer?: NodeJS.Timeout;

  constructor(core: Core, inTerminal: boolean) {
    this.core = core;
    this.inTerminal = inTerminal;
  }

  add(call: number, onUpdate: AgentToolUpdateCallback): void {
    if (this.calls.size === 0)
      this.timer = setInterval(() => this.report(), this.inTerminal ? TERMINAL_TICK_MS : PROGRAM_TICK_MS).unref();
    this.calls.set(call, { onUpdate });
  }

  remove(call: number): void {
    this.calls.delete(call);
    if (this.calls.size === 0) clearInterval(this.timer);
  }

  private report(): void {
    const views = this.core.viewProgress([...this.calls.keys()], this.inTerminal);
    for (const [index, call] of [...this.calls.values()].entries()) {
      const view = views[index];
      if (!view || view === call.last) continue;
      call.last = view;
      if (this.inTerminal) call.onUpdate({ content: [], details: JSON.parse(view) });
      else call.onUpdate({ content: [{ type: "text", text: view }], details: {} });
    }
  }
}
