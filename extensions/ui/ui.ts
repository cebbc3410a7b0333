/** The UI of one session: the footer, the panel of background work, Esc, and the one timer that refreshes them. */

import type { Message, Usage } from "@earendil-works/pi-ai";
import type { CustomEditor, Theme } from "@earendil-works/pi-coding-agent";
import { type Component, getKeybindings, type TUI } from "@earendil-works/pi-tui";
import type { Handles } from "../host/handles.ts";
import type { Models } from "../host/models.ts";
import { PROGRAM_TICK_MS, TERMINAL_TICK_MS } from "../host/progress.ts";
import type { Line, UserSpend } from "../host/protocol.d.ts";
import { Calls } from "./calls.ts";
import { type CommandParts, command } from "./command.ts";
import { cached, layOut, paint } from "./layout.ts";
import { Turns } from "./turn.ts";

const KEY = "rlm";

type Parts = CommandParts & Handles<"needs"> & { models: Pick<Models, "describe"> };

export class Ui {
  readonly calls: Calls;
  readonly turns: Turns;
  footer: Line = {};
  private readonly parts: Parts;
  /** The browser, while it is open. */
  private browser?: { tick(): void };
  private tui?: TUI;
  private panel: { lines: Line[]; component?: Component } = { lines: [] };
  private running = 0;
  private status?: string;
  private own = { leaf: null as string | null, usd: 0 };
  private timer?: NodeJS.Timeout;
  private started = false;
  private unhook?: () => void;

  constructor(parts: Parts) {
    this.parts = parts;
    this.calls = new Calls(parts.core);
    this.turns = new Turns({ ...parts, calls: this.calls });
  }

  start(): void {
    const { pi, ctx } = this.parts;
    this.started = true;
    pi.on("agent_start", () => this.keepRefreshing());
    if (ctx.mode === "tui") {
      pi.on("message_update", ({ message }) => this.turns.note(message as Message));
      pi.on("message_end", ({ message }) => this.turns.note(message as Message));
      ctx.ui.setWidget(KEY, (tui, theme) => {
        this.tui = tui;
        this.panel.component = cached((width) => this.drawPanel(width, theme));
        return this.panel.component;
      });
      ctx.ui.onTerminalInput((data) => void this.hookEscape(data));
    }
    this.keepRefreshing();
  }

  stop(): void {
    this.started = false;
    clearTimeout(this.timer);
  }

  command(args: string): Promise<void> {
    return command(this.parts, this, args).finally(() => this.keepRefreshing());
  }

  setBrowser(browser?: { tick(): void }): void {
    this.browser = browser;
    if (browser) this.refresh();
    this.keepRefreshing();
  }

  /** Keeps the screen up to date until nothing runs any more. */
  keepRefreshing(): void {
    if (this.timer || !this.started) return;
    const tick = (): void => {
      this.timer = undefined;
      this.refresh();
      if (this.running > 0 || this.browser || !this.parts.ctx.isIdle()) this.keepRefreshing();
    };
    this.timer = setTimeout(tick, this.tui ? TERMINAL_TICK_MS : PROGRAM_TICK_MS).unref();
  }

  refresh(): void {
    const { core, ctx } = this.parts;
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
    const title: Line = {
      body: [
        ["muted", "In the background"],
        ["dim", hint],
      ],
      wrap: true,
    };
    return layOut([title, ...this.panel.lines], width - 2, theme).map((row) => ` ${row}`);
  }

  /** A bounded run meters the top agent too, so there it has no spend of its own. */
  private ownSpend(): UserSpend | null {
    const { ctx, needs } = this.parts;
    if (needs.metered) return null;
    const leaf = ctx.sessionManager.getLeafId();
    if (leaf !== this.own.leaf) {
      type Entry = { kind?: string; usage?: Usage; message?: { usage?: Usage } };
      const entries = (ctx.sessionManager.getEntries() as Entry[]).filter(({ kind }) => kind !== "rlm");
      const usd = entries.reduce((sum, entry) => sum + ((entry.message ?? entry).usage?.cost?.total || 0), 0);
      this.own = { leaf, usd };
    }
    return { usd: this.own.usd, model: ctx.model ? this.parts.models.describe(ctx.model, "off") : null };
  }

  /**
   * Pi tells no extension of Esc while its agent is idle. Only the editor knows whether this key is an
   * interrupt, or closes autocomplete or leaves a Vim mode, so its handler is wrapped for this one key.
   */
  private hookEscape(data: string): void {
    const { core, ctx } = this.parts;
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
