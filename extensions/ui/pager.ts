/** Lines in a window that scrolls: a transcript or a diff. */

import type { Theme } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import type { Line } from "../host/protocol.d.ts";
import { cached, layOut } from "./layout.ts";

export class Pager {
  /** Infinity keeps the end in view as lines are added. */
  private first: number;
  private lastFirst = 0;
  private content: Component = cached(() => []);
  private readonly theme: Theme;

  constructor(theme: Theme, follow: boolean) {
    this.theme = theme;
    this.first = follow ? Number.POSITIVE_INFINITY : 0;
  }

  set(lines: Line[]): void {
    this.content = cached((width) => layOut(lines, width, this.theme));
  }

  invalidate(): void {
    this.content.invalidate();
  }

  scroll(by: number): void {
    const first = Math.max(0, Math.min(this.first, this.lastFirst) + by);
    this.first = by > 0 && first >= this.lastFirst ? Number.POSITIVE_INFINITY : first;
  }

  /** At most `height` rows, and where they lie in the whole. */
  window(width: number, height: number): { rows: string[]; place: string } {
    const all = this.content.render(width);
    this.lastFirst = Math.max(0, all.length - height);
    const first = Math.min(this.first, this.lastFirst);
    const place = this.lastFirst > 0 ? `${first + 1}-${first + height}/${all.length}` : "";
    return { rows: all.slice(first, first + height), place };
  }
}
