/** The UI of one session: the footer, the panel of background work, Esc, and the one timer that moves them. */

import type { Usage } from "@earendil-works/pi-ai";
import type { CustomEditor, Theme } from "@earendil-works/pi-coding-agent";
import { type Component, getKeybindings, type TUI } from "@earendil-works/pi-tui";
import type { Host } from "../host/host.ts";
import type { Line, UserSpend } from "../host/protocol.d.ts";
import type { Live } from "../host/top.ts";
import { Calls } from "./calls.ts";
import { command } from "./command.ts";
import { cached, layOut, paint } from "./layout.ts";

const KEY = "rlm";
const TERMINAL_TICK_MS = 250;
const PROGRAM_TICK_MS = 2000;

export class Ui {
  readonly calls: Calls;
  readonly live: Live;
  /** The browser, while it is open. */
  browser?: { tick(): void };
  footer: Line = {};
  readonly host: Host;
  private tui?: TUI;
  private panel: { lines: Line[]; component?: Component } = { lines: [] };
  private running = 0;
  private status?: string;
  private own = { leaf: null as string | null, usd: 0 };
  private timer?: NodeJS.Timeout;
  private started = false;
  private unhook?: () => void;

  constructor(host: Host) {
    this.host = host;
    this.live = host.live;
    this.calls = new Calls(host.live.core);
  }

  start(): void {
    const { pi, ctx } = this.live;
    this.started = true;
    pi.on("agent_start", () => this.wake());
    if (ctx.mode === "tui") {
      ctx.ui.setWidget(KEY, (tui, theme) => {
        this.tui = tui;
        this.panel.component = cached((width) => this.drawPanel(width, theme));
        return this.panel.component;
      });
      ctx.ui.onTerminalInput((data) => void this.hookEscape(data));
    }
    this.wake();
  }

  stop(): void {
    this.started = false;
    clearTimeout(this.timer);
  }

  command(args: string): Promise<void> {
    return command(this, args).finally(() => this.wake());
  }

  /** Keeps the screen up to date until nothing runs any more. */
  wake(): void {
    if (this.timer || !this.started) return;
    const tick = (): void => {
      this.timer = undefined;
      this.refresh();
      if (this.running > 0 || this.browser || !this.live.ctx.isIdle()) this.wake();
    };
    this.timer = setTimeout(tick, this.tui ? TERMINAL_TICK_MS : PROGRAM_TICK_MS).unref();
  }

  refresh(): void {
    const { core, ctx } = this.live;
    const { running, footer, panel } = core.viewStatus(this.ownSpend(), [...this.calls.drawn.values()]);
    this.running = running;
    this.footer = footer;
    const spans = [...(footer.lead ?? []), ...(footer.body ?? [])];
    const status = core.hasDelegated() ? paint(spans, this.tui && ctx.ui.theme) : undefined;
    if (status !== this.status) ctx.ui.setStatus(KEY, status);
    this.status = status;
    const lines = this.browser ? [] : panel;
    if (JSON.stringify(lines) !== JSON.stringify(this.panel.lines)) {
      this.panel.lines = lines;
      this.panel.component?.invalidate();
      this.tui?.requestRender();
    }
    this.browser?.tick();
  }

  private drawPanel(width: number, theme: Theme): string[] {
    if (this.panel.lines.length === 0) return [];
    const key = getKeybindings().getKeys("app.interrupt")[0];
    const hint = `${key ? ` · ${key} cancels` : ""} · /rlm to browse`;
    const title: Line = { lead: [["muted", "In the background"]], body: [["dim", hint]] };
    return layOut([title, ...this.panel.lines], width - 2, theme).map((row) => ` ${row}`);
  }

  /** A bounded run meters the top agent too, so there it has no spend of its own. */
  private ownSpend(): UserSpend | null {
    const { ctx, needs } = this.live;
    if (needs.metered) return null;
    const leaf = ctx.sessionManager.getLeafId();
    if (leaf !== this.own.leaf) {
      type Entry = { kind?: string; usage?: Usage; message?: { usage?: Usage } };
      const entries = (ctx.sessionManager.getEntries() as Entry[]).filter(({ kind }) => kind !== "rlm");
      const usd = entries.reduce((sum, entry) => sum + ((entry.message ?? entry).usage?.cost?.total || 0), 0);
      this.own = { leaf, usd };
    }
    return { usd: this.own.usd, model: ctx.model ? this.host.models.describe(ctx.model, "off") : null };
  }

  /**
   * Pi tells no extension of Esc while its agent is idle. Only the editor knows whether this key is an
   * interrupt, or closes autocomplete or leaves a Vim mode, so its handler is wrapped for this one key.
   */
  private hookEscape(data: string): void {
    const { core, ctx } = this.live;
    if (!this.started || !getKeybindings().matches(data, "app.interrupt") || !ctx.isIdle()) return;
    this.unhook?.();
    const editor = (this.tui as { getFocusedComponent?(): unknown }).getFocusedComponent?.() as CustomEditor | null;
    if (!editor?.actionHandlers || editor.getText().trimStart().startsWith("!")) return;
    const { onEscape } = editor;
    this.unhook = () => {
      editor.onEscape = onEscape;
      this.unhook = undefined;
    };
    editor.onEscape = () => {
      this.unhook?.();
      core.cancelAll();
      onEscape?.();
    };
    queueMicrotask(() => this.unhook?.());
  }
}
