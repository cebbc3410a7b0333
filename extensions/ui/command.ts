/** `/rlm`: the browser on a terminal, and each of its actions as a subcommand for every mode. */

import type { Handles } from "../host/handles.ts";
import type { Action, Line, Setting, Tone } from "../host/protocol.d.ts";
import type { Tools } from "../host/tools.ts";
import { BrowserScreen } from "./browser.ts";
import { editLimits, mayDiscard, setLimit } from "./dialogs.ts";
import { layOut } from "./layout.ts";

const USAGE =
  "Usage: /rlm [doctor | limits | set NAME VALUE | read ID | steer ID MESSAGE | cancel ID | diff ID | apply ID | undo ID | discard ID]";
const ACTIONS = ["read", "steer", "cancel", "diff", "apply", "undo", "discard"];
const PLAIN = { columns: 100, rows: 50 };

export type CommandParts = Handles<"pi" | "ctx" | "core"> & { tools: Pick<Tools, "facts"> };

/** The footer and the panel, whose timer also updates an open browser. */
interface Status {
  readonly footer: Line;
  refresh(): void;
  setBrowser(browser?: BrowserScreen): void;
}

function show({ ctx }: Handles<"ctx">, lines: Line[]): void {
  const terminal = ctx.mode === "tui";
  const rows = terminal ? layOut(lines, process.stdout.columns - 2, ctx.ui.theme) : layOut(lines, PLAIN.columns);
  const text = rows.map((row) => row.trimEnd()).join("\n");
  const failed = !terminal && lines.some(({ body }) => body?.[0]?.[0] === "error");
  if (ctx.hasUI) ctx.ui.notify(text, failed ? "error" : "info");
  else console.error(text);
}

export async function command(parts: CommandParts, status: Status, args: string): Promise<void> {
  const { pi, ctx, core, tools } = parts;
  const [, name, id, rest] = /^(\S*)\s*(\S*)\s*(.*)$/s.exec(args.trim()) ?? [];
  const say = (text: string, tone: Tone = "text"): void => show(parts, [{ body: [[tone, text]], wrap: true }]);
  if (name === "doctor") return show(parts, await core.viewDoctor(await tools.facts()));
  try {
    if (name === "set" && rest) return say(setLimit(parts, id, rest));
  } catch (error) {
    return say((error as Error).message, "error");
  }
  if (name === "limits" && ctx.hasUI) return editLimits(parts);
  const asLine = ({ key, value }: Setting): Line => ({ body: [["text", `${key}: ${value}`]] });
  if (name === "limits") return show(parts, core.limits().map(asLine));
  if (name && !(ACTIONS.includes(name) && id && Boolean(rest) === (name === "steer"))) return say(USAGE);

  const list = core.browse();
  const errors = await list.load();
  if (name === "discard" && !ctx.hasUI) return say("Discarding asks first. Without a UI, use `ypi jobs discard`.");
  if (name === "discard" && !(await mayDiscard(parts, id))) return;
  if (name) return show(parts, [...errors, ...(await list.act(name as Action, id, rest))]);
  status.refresh();
  if (ctx.mode !== "tui") {
    const { tabs, rows } = list.page(PLAIN.rows);
    return show(parts, [...errors, tabs, ...rows, status.footer, ...core.viewReduction()]);
  }
  await ctx.ui
    .custom<void>((tui, theme, keys, done) => {
      const screen = new BrowserScreen({ pi, ctx, core, list, tui, theme, keys, done }, errors);
      status.setBrowser(screen);
      return screen;
    })
    .finally(() => status.setBrowser(undefined));
}
