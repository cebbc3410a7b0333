/** Questions to the user, in Pi's own dialogs, which RPC clients show too. */

import type { Live } from "../host/top.ts";

/** The first choice, which Enter takes, is the safe one. */
export async function mayDiscard({ ctx }: Live, id: string, files?: string): Promise<boolean> {
  const title = `Discard the edits of ${id}? This cannot be undone.${files ? `\n${files}` : ""}`;
  return (await ctx.ui.select(title, ["Keep them", "Discard them"])) === "Discard them";
}

export async function editLimits({ core, ctx }: Live): Promise<void> {
  for (;;) {
    const limits = core.limits();
    const rows = limits.map(({ key, value }) => `${key.padEnd(13)}${value}`);
    const limit = limits[rows.indexOf((await ctx.ui.select("Limits for this session", rows)) ?? "")];
    if (!limit) return;
    for (let title = `${limit.key}, now ${limit.value}`; ; ) {
      const value = await ctx.ui.input(`${title}\n${limit.meaning}`);
      try {
        if (value?.trim()) core.setLimit(limit.key, value);
        break;
      } catch (error) {
        title = (error as Error).message;
      }
    }
  }
}
