/** Registers the UI. This file loads at start-up; all that draws loads when there is first something to draw. */

import type { ExtensionAPI, ToolRenderers } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import type { Top } from "../host/top.ts";
import type { ChosenLimit } from "./dialogs.ts";
import type { Ui } from "./ui.ts";

const DRAWN = /^rlm_(query|map|jobs)$/;
const SUBCOMMANDS = ["doctor", "limits", "set", "read", "steer", "cancel", "diff", "apply", "discard"];

export function registerUi(pi: ExtensionAPI, top: Top): void {
  let ui: Ui | undefined;
  let loading: Promise<Ui> | undefined;
  let wanted = false;

  function load(): Promise<Ui> | undefined {
    const { live } = top;
    wanted = true;
    loading ??=
      live &&
      Promise.all([import("./ui.ts"), top.host(live)]).then(([{ Ui }, host]) => {
        ui = new Ui(host);
        if (top.live === live) ui.start();
        return ui;
      });
    return loading;
  }

  /** Pi draws a resumed or reloaded conversation before the session starts. */
  function late(make: (ui: Ui) => Component): Component {
    if (ui) return make(ui);
    let made: Component | undefined;
    void load();
    return {
      render(width) {
        made ??= ui && make(ui);
        return made?.render(width) ?? [];
      },
      invalidate: () => made?.invalidate(),
    };
  }

  pi.registerToolRenderer((tool, next): ToolRenderers | undefined => {
    if (!DRAWN.test(tool) || (top.live && top.live.ctx.mode !== "tui")) return next();
    return {
      renderCall: (...call) => late((ui) => ui.calls.heading(tool, ...call)),
      renderResult: (...result) => late((ui) => ui.calls.result(...result)),
    };
  });
  pi.registerMessageRenderer("rlm-result", (...message) => late((ui) => ui.calls.message(...message)));
  pi.registerCommand("rlm", {
    description: "Browse children and their changes, change limits, or check the installation",
    getArgumentCompletions: (prefix) =>
      SUBCOMMANDS.filter((name) => name.startsWith(prefix) && name !== prefix).map((value) => ({
        value,
        label: value,
      })),
    handler: async (args) => (await load())?.command(args),
  });
  pi.on("session_start", async ({ reason }, ctx) => {
    for (const entry of reason === "startup" ? [] : ctx.sessionManager.getEntries()) {
      const limit = entry.type === "custom" && entry.customType === "rlm-limit" && (entry.data as ChosenLimit);
      if (limit && limit.process === performance.timeOrigin) top.live?.core.setLimit(limit.name, limit.value);
    }
    if (ctx.hasUI && (wanted || top.live?.core.hasDelegated())) await load();
  });
  pi.on("agent_start", () => ui?.wake());
  pi.on("tool_execution_start", ({ toolName }, ctx) => {
    if (ctx.hasUI && DRAWN.test(toolName)) void load()?.then((ui) => ui.wake());
  });
  pi.on("session_shutdown", () => {
    ui?.stop();
    loading = undefined;
  });
}
