/** Questions to the user, in Pi's own dialogs, which RPC clients show too. */

import type { Handles } from "../host/handles.ts";
import type { ChosenLimit } from "../host/session.ts";

/** The first choice, which Enter takes, is the safe one. */
export async function mayDiscard({ ctx }: Handles<"ctx">, id: string, files?: string): Promise<boolean> {
  const title = `Discard the edits of ${id}? This cannot be undone.${files ? `\n${files}` : ""}`;
  return (await ctx.ui.select(title, ["Keep them", "Discard them"])) === "Discard them";
}

/** The entry lets the limit outlast /reload, which makes a new supervisor. */
export function setLimit({ core, pi }: Handles<"core" | "pi">, name: string, value: string): string {
  const said = core.setLimit(name, value);
  pi.appendEntry<ChosenLimit>("rlm-limit", { name, value, process: performance.timeOrigin });
  return said;
}

export async function editLimits(handles: Handles<"pi" | "ctx" | "core">): Promise<void> {
  const { core, ctx } = handles;
  for (;;) {
    const limits = core.limits();
    const rows = limits.map(({ key, value }) => `${key.padEnd(13)}${value}`);
    const limit = limits[rows.indexOf((await ctx.ui.select("Limits for this session", rows)) ?? "")];
    if (!limit) return;
    for (let title = `${limit.key}, now ${limit.value}`; ;) {
      const value = await ctx.ui.input(`${title}\n${limit.meaning}`);
      try {
        if (value?.trim()) setLimit(handles, limit.key, value);
        break;
      } catch (error) {
        title = (error as Error).message;
      }
    }
  }
}
