/** Draws recursion calls and background results in the conversation. */

import { contentText } from "@earendil-works/pi-ai";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { Box, type Component, truncateToWidth } from "@earendil-works/pi-tui";
import type { Core } from "../../index.d.ts";
import type { CallView, Line } from "../host/protocol.d.ts";
import { cached, layOut } from "./layout.ts";

export type CallArguments = Parameters<NonNullable<Pi.ToolRenderers["renderCall"]>>;
export type ResultArguments = Parameters<NonNullable<Pi.ToolRenderers["renderResult"]>>;
type Options = Pick<Pi.MessageRenderOptions, "expanded" | "keyHint">;

/** The rows of an answer and of a diff until the user expands them. */
const ANSWER_ROWS = 6;
const DIFF_ROWS = 12;
/** How many of the results that arrive together are shown until then. */
const RESULTS = 4;

function preview(lines: Line[], most: number, width: number, theme: Pi.Theme, options: Options): string[] {
  const rows = layOut(options.expanded ? lines : lines.slice(0, most + 2), width, theme);
  if (options.expanded || rows.length <= most + 1) return rows;
  const hint = `${theme.fg("muted", "… ")}${options.keyHint("app.tools.expand", "to expand")}`;
  return [...rows.slice(0, most), truncateToWidth(hint, width)];
}

export class Calls {
  /** By the id of each call in progress, the child or map that it draws. */
  readonly drawn = new Map<string, string>();
  private readonly core: Core;

  constructor(core: Core) {
    this.core = core;
  }

  heading(tool: string, ...[args, theme, { expanded }]: CallArguments): Component {
    // A prompt or a list can be megabytes long, and this runs at every tick.
    const brief = (value: unknown): unknown => {
      if (typeof value === "string") return value.slice(0, expanded ? 20_000 : 1000);
      return Array.isArray(value) ? value.length : value === true;
    };
    return cached((width) => {
      const briefed = Object.entries(args ?? {}).flatMap(([name, value]) =>
        /^\w+$/.test(name) ? [[name, brief(value)]] : [],
      );
      return layOut(this.core.viewHeading(tool, Object.fromEntries(briefed), expanded), width, theme);
    });
  }

  noteDrawn(...[{ details }, { isPartial }, , { toolCallId }]: ResultArguments): void {
    const { id } = (details ?? {}) as Partial<CallView>;
    if (id && isPartial) this.drawn.set(toolCallId, id);
    else this.drawn.delete(toolCallId);
  }

  result(...drawing: ResultArguments): Component {
    const [result, , theme, context] = drawing;
    const { tree = [], diff = [] } = (result.details ?? {}) as Partial<CallView>;
    this.noteDrawn(...drawing);
    return cached((width) => {
      const answer = this.core.viewAnswer(contentText(result.content, "\n"), tree.length > 0);
      const parts = [
        preview(answer, ANSWER_ROWS, width, theme, context),
        preview(diff, DIFF_ROWS, width, theme, context),
      ];
      return [...layOut(tree, width, theme), ...parts.flatMap((rows) => (rows.length ? ["", ...rows] : []))];
    });
  }

  message(...[message, options, theme]: Parameters<Pi.MessageRenderer>): Component {
    const box = new Box(options.outputPad, 1, (text) => theme.bg("customMessageBg", text));
    const results = this.core.viewResults(contentText(message.content, "\n"));
    const shown = options.expanded ? results : results.slice(0, RESULTS);
    const rest: Line[][] =
      shown.length < results.length ? [[{ body: [["muted", `… ${results.length - shown.length} more`]] }]] : [];
    const draw = (width: number) => (lines: Line[]) => ["", ...preview(lines, ANSWER_ROWS, width, theme, options)];
    box.addChild(cached((width) => [...shown, ...rest].flatMap(draw(width)).slice(1)));
    return box;
  }
}
