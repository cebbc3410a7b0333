/** The screen that `/rlm` opens: it turns keys into the addon's moves and actions, and draws its pages. */

import type { KeybindingsManager, Theme } from "@earendil-works/pi-coding-agent";
import {
  type Component,
  type Keybinding,
  matchesKey,
  parseKey,
  type TUI,
  type TuiMouseEvent,
  type TuiMouseEventResult,
  visibleWidth,
} from "@earendil-works/pi-tui";
import type { Browser } from "../../index.d.ts";
import type { Handles } from "../host/handles.ts";
import type { Action, Line, Move, Page, Span } from "../host/protocol.d.ts";
import { editLimits, mayDiscard } from "./dialogs.ts";
import { layOut } from "./layout.ts";
import { Pager } from "./pager.ts";

const KEYS: Record<Action, string> = {
  read: "enter",
  steer: "s",
  cancel: "c",
  diff: "d",
  apply: "a",
  undo: "u",
  discard: "x",
};
const MOVES: Record<string, Move> = { left: "fold", right: "unfold", tab: "filter" };
const FAR = 1_000_000;
/** The rows that Pi keeps for its footer and a line of the conversation, and those around the list. */
const PI_ROWS = 7;
const FRAME_ROWS = 9;
/** The columns that all hints take on one line, and those beside them for the place in a text. */
const HINT_COLUMNS = 76;
const PLACE_COLUMNS = 16;
const REREAD_MS = 1000;

interface Parts extends Handles<"pi" | "ctx" | "core"> {
  list: Browser;
  tui: TUI;
  theme: Theme;
  keys: KeybindingsManager;
  done(): void;
}

interface Opened {
  pager: Pager;
  id: string;
  what: "read" | "diff";
  whole: boolean;
  /** When to read a transcript again, while its child runs. */
  due?: number;
}

export class BrowserScreen implements Component {
  readonly capturesViewportInput = true;
  private readonly parts: Parts;
  private page: Page;
  private opened?: Opened;
  /** What came of the last action. */
  private notice: Line[];
  private busy = false;

  constructor(parts: Parts, notice: Line[]) {
    this.parts = parts;
    this.notice = notice;
    this.page = parts.list.page(this.height() - FRAME_ROWS);
  }

  tick(): void {
    const { opened } = this;
    if (opened?.due !== undefined && Date.now() >= opened.due) void this.fill(opened);
    else if (this.page.stale && !this.busy) void this.work(async () => void (await this.parts.list.load()));
    this.move();
  }

  invalidate(): void {
    this.opened?.pager.invalidate();
  }

  render(width: number): string[] {
    const { theme } = this.parts;
    const draw = (lines: Line[]): string[] => layOut(lines, width - 2, theme).map((row) => ` ${row}`);
    const rule = theme.fg("border", "─".repeat(width));
    const notice = draw(this.notice).slice(0, 4);
    const { opened, page } = this;
    if (opened) {
      const { rows, place } = opened.pager.window(width - 2, Math.max(1, this.height() - 5 - notice.length));
      const own = page.subject?.id === opened.id ? page.rows[page.cursor] : { body: [["muted", opened.id] as Span] };
      const hints = this.hints(opened.what === "read" ? [["e", opened.whole ? "shorten" : "expand"]] : [], "back");
      const bottom = draw(hints.with(-1, { ...hints.at(-1), tail: [["dim", place]] }));
      return [rule, ...draw([own]), rule, ...rows.map((row) => ` ${row}`), ...notice, rule, ...bottom];
    }
    const rows = layOut(page.rows, width - 3, theme).map((row, index) => {
      if (!page.subject || index !== page.cursor) return `  ${row}`;
      const rest = " ".repeat(Math.max(0, width - 2 - visibleWidth(row)));
      return theme.bg("selectedBg", `${theme.fg("accent", "›")} ${row}${rest}`);
    });
    const about = notice.length
      ? [...notice, "", ""].slice(0, Math.max(3, notice.length))
      : draw(page.subject?.about ?? []);
    const general: [string, string][] = [
      ["tab", "filter"],
      ["l", "limits"],
    ];
    const bottom = draw([...this.parts.core.viewReduction(), ...this.hints(general, "close")]);
    return [rule, ...draw([page.tabs]), ...rows, theme.fg("borderMuted", "─".repeat(width)), ...about, rule, ...bottom];
  }

  handleInput(data: string): void {
    const { keys, tui, done } = this.parts;
    const is = (binding: Keybinding): boolean => keys.matches(data, binding);
    const key = is("tui.select.confirm") ? "enter" : (parseKey(data) ?? "");
    const { opened } = this;
    const leap = Math.max(1, this.height() - (opened ? 6 : FRAME_ROWS));
    const steps: [boolean, number][] = [
      [is("tui.select.up") || key === "k", -1],
      [is("tui.select.down") || key === "j", 1],
      [is("tui.select.pageUp"), -leap],
      [is("tui.select.pageDown") || key === "space", leap],
      [matchesKey(data, "home"), -FAR],
      [matchesKey(data, "end"), FAR],
    ];
    const by = steps.find(([pressed]) => pressed)?.[1];
    const action = this.actions().find((action) => KEYS[action] === key);
    if (!this.busy) this.notice = [];
    if (is("tui.select.cancel") || key === "q") {
      if (!opened) done();
      this.opened = undefined;
    } else if (by) this.scroll(by);
    else if (!opened && Object.hasOwn(MOVES, key)) this.move(MOVES[key]);
    else if (opened?.what === "read" && key === "e") {
      opened.whole = !opened.whole;
      void this.fill(opened);
    } else if (!opened && key === "l") void this.work(() => editLimits(this.parts));
    else if (action) void this.work(() => this.act(action));
    tui.requestRender();
  }

  handleMouse({ wheelDelta }: TuiMouseEvent): TuiMouseEventResult | undefined {
    if (!wheelDelta) return undefined;
    this.scroll(Math.round(wheelDelta));
    return { handled: true };
  }

  private scroll(by: number): void {
    if (this.opened) this.opened.pager.scroll(by);
    else this.move({ by });
    this.parts.tui.requestRender();
  }

  private height(): number {
    const { rows, columns } = this.parts.tui.terminal;
    return Math.max(FRAME_ROWS + 1, rows - PI_ROWS - (Math.ceil(HINT_COLUMNS / columns) - 1));
  }

  private move(step?: Move): void {
    this.page = this.parts.list.page(this.height() - FRAME_ROWS, step);
    this.parts.tui.requestRender();
  }

  /** The entry that is open may have left the list. No key may act on another one then. */
  private actions(): Action[] {
    const { opened, page } = this;
    if (opened && opened.id !== page.subject?.id) return [];
    return page.subject?.actions.filter((action) => action !== opened?.what) ?? [];
  }

  /** As many lines as it takes for no hint to be cut. */
  private hints(more: [string, string][], leave: string): Line[] {
    const all = [...this.actions().map((action) => [KEYS[action], action]), ...more, ["esc", leave]];
    const [lines, room]: [Span[][], number] = [
      [],
      this.parts.tui.terminal.columns - 2 - (this.opened ? PLACE_COLUMNS : 0),
    ];
    let used = room;
    for (const [key, what] of all) {
      const width = key.length + what.length + 3;
      if (used + width > room) {
        lines.push([]);
        used = 0;
      }
      lines.at(-1)?.push(["accent", key], ["muted", ` ${what}  `]);
      used += width;
    }
    return lines.map((body) => ({ body }));
  }

  /** One action at a time, so that a key pressed twice does not act twice. */
  private async work(action: () => Promise<void>): Promise<void> {
    if (this.busy) return;
    this.busy = true;
    await action().catch((error) => {
      this.notice = [{ body: [["error", String(error)]], wrap: true }];
    });
    this.busy = false;
    this.move();
  }

  private async fill(opened: Opened): Promise<void> {
    const { list, tui } = this.parts;
    const running = this.page.subject?.id === opened.id && this.page.subject.actions.includes("cancel");
    opened.due = undefined;
    opened.pager.set(await (opened.what === "read" ? list.read(opened.id, opened.whole) : list.act("diff", opened.id)));
    if (running) opened.due = Date.now() + REREAD_MS;
    tui.requestRender();
  }

  private async act(action: Action): Promise<void> {
    const { list, ctx, theme } = this.parts;
    if (!this.page.subject) return;
    const { id, changes, actions } = this.page.subject;
    if (action === "read" || action === "diff") {
      const opened = { pager: new Pager(theme, actions.includes("cancel")), id, what: action, whole: false };
      await this.fill(opened);
      this.opened = opened;
      return;
    }
    const message = action === "steer" ? await ctx.ui.input(`Message for ${id}`) : undefined;
    if (action === "steer" && !message?.trim()) return;
    if (action === "discard" && !(await mayDiscard(this.parts, id, changes))) return;
    this.notice = [{ body: [["muted", "Working…"]] }];
    this.notice = await list.act(action, id, message);
    if (action === "apply" || action === "undo" || action === "discard") {
      this.opened = undefined;
      this.notice.push(...(await list.load()));
    }
  }
}
