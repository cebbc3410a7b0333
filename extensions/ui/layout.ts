/** Colours the addon's lines and fits them to a width. */

import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { type Component, sliceByColumn, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type { Line, Span, Tone } from "../host/protocol.d.ts";

const COLOURS: Record<Tone, ThemeColor> = {
  title: "toolTitle",
  text: "text",
  output: "toolOutput",
  muted: "muted",
  dim: "dim",
  accent: "accent",
  success: "success",
  warning: "warning",
  error: "error",
  added: "toolDiffAdded",
  removed: "toolDiffRemoved",
};
/** A line gives up its tail rather than leave its body less than this. */
const LEAST_BODY = 24;
/** The one lead that a wrapped line repeats. */
const QUOTE = "▌";

/** Without a theme, the text is plain. */
export function paint(spans: Span[], theme?: Theme): string {
  const one = ([tone, text]: Span): string =>
    theme ? theme.fg(COLOURS[tone] ?? "text", tone === "title" ? theme.bold(text) : text) : text;
  return spans.map(one).join("");
}

function widthOf(spans: Span[]): number {
  return spans.reduce((sum, [, text]) => sum + visibleWidth(text), 0);
}

/** Cuts the longest spans until all fit. Pi's own truncation would reset the background. */
function share(spans: Span[], room: number): Span[] {
  const widths = spans.map(([, text]) => visibleWidth(text));
  let most = room;
  for (const [index, width] of widths.toSorted((a, b) => a - b).entries()) {
    most = Math.floor(room / (spans.length - index));
    if (width > most) break;
    room -= width;
  }
  const cut = (text: string): string => (most > 0 ? `${sliceByColumn(text, 0, most - 1, true).trimEnd()}…` : "");
  return spans.map(([tone, text], index) => [tone, widths[index] > most ? cut(text) : text]);
}

function fit({ lead = [], body = [], tail = [], wrap }: Line, width: number, theme?: Theme): string[] {
  const [start, indent] = [paint(lead, theme), widthOf(lead)];
  const room = width - indent;
  if (room < 2) return [paint(share(lead, width), theme)];
  if (wrap) {
    const margin = start.includes(QUOTE) ? start : " ".repeat(indent);
    return wrapTextWithAnsi(paint(body, theme), room).map((text, index) => (index ? margin : start) + text);
  }
  const end = room - widthOf(tail) < Math.min(LEAST_BODY, widthOf(body)) ? [] : tail;
  const middle = share(body, room - widthOf(end));
  const gap = end.length ? " ".repeat(room - widthOf(end) - widthOf(middle)) : "";
  return [start + paint(middle, theme) + gap + paint(end, theme)];
}

export function layOut(lines: Line[], width: number, theme?: Theme): string[] {
  return lines.flatMap((line) => fit(line, width, theme));
}

/** A component that draws again only for a new width, or when it is invalidated. */
export function cached(draw: (width: number) => readonly string[]): Component {
  let drawn: { width: number; rows: string[] } | undefined;
  return {
    render(width) {
      if (drawn?.width !== width) drawn = { width, rows: [...draw(width)] };
      return drawn.rows;
    },
    invalidate() {
      drawn = undefined;
    },
  };
}
