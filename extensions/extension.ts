/** Registers the recursion tools, how they are drawn, and `/rlm`, and passes Pi's events to the current session. */

import type * as Pi from "@earendil-works/pi-coding-agent";
import { VERSION } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import { RECURSION_TOOLS, refuseUnchecked } from "./host/gates.ts";
import { type Addon, Session } from "./host/session.ts";
import type { Ui } from "./ui/ui.ts";

/** On this channel of Pi's event bus, a loaded copy fills in the `Presence` that it is sent. */
const PRESENT = "pi-recursive:present";
const SUBCOMMANDS = ["doctor", "limits", "set", "read", "steer", "cancel", "diff", "apply", "undo", "discard"];

export type Presence = { present?: boolean; addon?: Addon; session?: Session };

export function isLoaded(pi: Pi.ExtensionAPI): boolean {
  const presence: Presence = {};
  pi.events.emit(PRESENT, presence);
  return presence.present === true;
}

export class Extension {
  private readonly pi: Pi.ExtensionAPI;
  private session?: Session;
  private ui?: Ui;
  private uiLoading?: Promise<Ui>;
  private uiWanted = false;
  private readonly undrawn: ((ui: Ui) => void)[] = [];

  constructor(pi: Pi.ExtensionAPI, addon: Addon) {
    this.pi = pi;
    pi.events.on(PRESENT, (asked) => Object.assign(asked as Presence, { present: true, addon, session: this.session }));
    pi.on("session_start", (event, ctx) => this.start(addon, event, ctx));
    pi.on("before_agent_start", (event) => this.session?.beginPrompt(event));
    pi.on("message_end", ({ message }) => this.session?.topAgent.checkAnswer(message));
    pi.on("session_shutdown", () => this.stop());
    pi.on("tool_call", (event, ctx) => {
      if (this.session?.gates.hasSeen(event)) return undefined;
      this.session?.reportUnsupported("it runs tools past the command rules");
      return refuseUnchecked(pi, ctx, event, this.session ? `it does not work with Pi ${VERSION}` : "it did not start");
    });
    for (const declaration of JSON.parse(addon.tools())) this.registerTool(declaration);

    pi.registerToolRenderer((tool, next): Pi.ToolRenderers | undefined => {
      if (!RECURSION_TOOLS.test(tool) || (this.session && this.session.handles.ctx.mode !== "tui")) return next();
      if (tool === "rlm_query")
        return {
          renderShell: "self",
          renderCall: (...call) => this.draw((ui) => ui.turns.heading(...call)),
          renderResult: (...result) => this.draw((ui) => ui.turns.result(...result)),
        };
      return {
        renderCall: (...call) => this.draw((ui) => ui.calls.heading(tool, ...call)),
        renderResult: (...result) => this.draw((ui) => ui.calls.result(...result)),
      };
    });
    pi.registerMessageRenderer("rlm-result", (...message) => this.draw((ui) => ui.calls.message(...message)));
    pi.registerCommand("rlm", {
      description: "Browse children and their changes, change limits, or check the installation",
      getArgumentCompletions: (prefix) =>
        SUBCOMMANDS.filter((it) => it.startsWith(prefix) && it !== prefix).map((value) => ({ value, label: value })),
      handler: async (args) => (await this.loadUi())?.command(args),
    });
  }

  private registerTool(declaration: Omit<Pi.ToolDefinition, "execute">): void {
    this.pi.registerTool({
      ...declaration,
      // Pi then lets MCP servers finish connecting first, so that children get their tools.
      reachesTools: ({ prompt }) => (prompt === undefined ? [] : "all"),
      execute: async (...call) => {
        const { session } = this;
        if (!session) throw new Error("pi-recursive has no session");
        const { ctx, internals } = session.handles;
        if (internals.missingPart) throw new Error(session.unsupported);
        if (ctx.hasUI && RECURSION_TOOLS.test(declaration.name)) void this.loadUi()?.then((ui) => ui.keepRefreshing());
        return (await session.loadHost()).delegation.call(declaration.name, ...call);
      },
    });
  }

  private async start(addon: Addon, { reason }: Pi.SessionStartEvent, ctx: Pi.ExtensionContext): Promise<void> {
    if (this.session) await this.stop();
    const { pi } = this;
    this.session = new Session(pi, ctx, addon);
    const { core, needs } = this.session.handles;
    if (!needs.recursion) pi.setActiveTools(pi.getActiveTools().filter((name) => !/^rlm_(query|map)$/.test(name)));
    if (needs.task_tool) this.registerTool(JSON.parse(needs.task_tool));
    await this.session.start(reason);
    if (ctx.hasUI && (this.uiWanted || core.hasDelegated())) await this.loadUi();
  }

  private async stop(): Promise<void> {
    const { session } = this;
    await session?.answerDoctor();
    this.session = this.uiLoading = undefined;
    this.ui?.stop();
    await session?.close();
  }

  private loadUi(): Promise<Ui> | undefined {
    const { session } = this;
    this.uiWanted = true;
    if (!session) return undefined;
    this.uiLoading ??= Promise.all([import("./ui/ui.ts"), session.loadHost()]).then(([{ Ui }, { models, tools }]) => {
      this.ui = new Ui({ ...session.handles, models, tools });
      for (const draw of this.undrawn.splice(0)) draw(this.ui);
      if (this.session === session) this.ui.start();
      return this.ui;
    });
    return this.uiLoading;
  }

  /** Pi draws a resumed or reloaded conversation before the session starts, so a component may have to wait. */
  private draw(make: (ui: Ui) => Component): Component {
    if (this.ui) return make(this.ui);
    let made: Component | undefined;
    this.undrawn.push((ui) => {
      made = make(ui);
    });
    void this.loadUi();
    return {
      render: (width) => made?.render(width) ?? [],
      invalidate: () => made?.invalidate(),
    };
  }
}
