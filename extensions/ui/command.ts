/** `/rlm`: the browser on a terminal, and each of its actions as a subcommand for every mode. */

import type { Action, Line, Tone } from "../host/protocol.d.ts";
import { BrowserScreen } from "./browser.ts";
import { editLimits, mayDiscard, setLimit } from "./dialogs.ts";
import { layOut } from "./layout.ts";
import type { Ui } from "./ui.ts";

const USAGE =
  "Usage: /rlm [doctor | limits | set NAME VALUE | read ID | steer ID MESSAGE | cancel ID | diff ID | apply ID | discard ID]";
const ACTIONS = ["read", "steer", "cancel", "diff", "apply", "discard"];
const PLAIN = { columns: 100, rows: 50 };

function tell({ live: { ctx } }: Ui, lines: Line[]): void {
  const terminal = ctx.mode === "tui";
  const rows = terminal ? layOut(lines, process.stdout.columns - 2, ctx.ui.theme) : layOut(lines, PLAIN.columns);
  const text = rows.map((row) => row.trimEnd()).join("\n");
  const failed = !terminal && lines.some(({ body }) => body?.[0]?.[0] === "error");
  if (ctx.hasUI) ctx.ui.notify(text, failed ? "error" : "info");
  else console.error(text);
}

export async function command(ui: Ui, args: string): Promise<void> {
  const { core, ctx } = ui.live;
  const [, name, id, rest] = /^(\S*)\s*(\S*)\s*(.*)$/s.exec(args.trim()) ?? [];
  const say = (text: string, tone: Tone = "text"): void => tell(ui, [{ body: [[tone, text]], wrap: true }]);
  if (name === "doctor") return tell(ui, await core.viewDoctor(await ui.host.tools.facts()));
  try {
    if (name === "set" && rest) return say(setLimit(ui.live, id, rest));
  } catch (error) {
    return say((error as Error).message, "error");
  }
  if (name === "limits" && ctx.hasUI) return editLimits(ui.live);
  if (name === "limits")
    return tell(
      ui,
      core.limits().map(({ key, value }) => ({ body: [["text", `${key}: ${value}`]] })),
    );
  if (name && !(ACTIONS.includes(name) && id && Boolean(rest) === (name === "steer"))) return say(USAGE);

  const list = core.browse();
  const trouble = await list.load();
  if (name === "discard" && !ctx.hasUI) return say("Discarding asks first. Without a UI, use `ypi jobs discard`.");
  if (name === "discard" && !(await mayDiscard(ui.live, id))) return;
  if (name) return tell(ui, [...trouble, ...(await list.act(name as Action, id, rest))]);
  ui.refresh();
  if (ctx.mode !== "tui") {
    const { tabs, rows } = list.page(PLAIN.rows);
    return tell(ui, [...trouble, tabs, ...rows, ui.footer, ...core.viewReduction()]);
  }
  await ctx.ui
    .custom<void>((tui, theme, keys, done) => {
      const screen = new BrowserScreen({ live: ui.live, list, tui, theme, keys, done }, trouble);
      ui.browser = screen;
      ui.refresh();
      ui.wake();
      return screen;
    })
    .finally(() => {
      ui.browser = undefined;
    });
}
