/** Shows the dialogs that children cause one at a time, each with the child's name. */

import type { ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { Tools } from "./tools.ts";

type Parts = Handles<"ctx" | "core" | "internals"> & { tools: Pick<Tools, "currentCall"> };

/** Where each kind of dialog takes its options. */
const OPTIONS_AT: Record<string, number> = { select: 2, confirm: 2, input: 2 };

export class Dialogs {
  private readonly parts: Parts;
  private last: Promise<unknown> = Promise.resolve();

  constructor(parts: Parts) {
    this.parts = parts;
    parts.internals.aroundDialogs((kind, args, show) => {
      const call = parts.tools.currentCall();
      if (!call || call.agent === "top") return show(...args);
      return this.inTurn(call.agent, (name) => {
        const [named, at] = [
          args.with(0, typeof args[0] === "string" ? `${name}${args[0]}` : args[0]),
          OPTIONS_AT[kind],
        ];
        // The dialog closes when its child is stopped.
        if (at) named[at] = { signal: call.signal, ...(args[at] as ExtensionUIDialogOptions) };
        return show(...named);
      });
    });
  }

  /** A question of the addon's own. */
  async confirm(agent: string, title: string, message: string): Promise<boolean> {
    return (await this.inTurn(agent, (name) => this.parts.ctx.ui.confirm(`${name}${title}`, message))) === true;
  }

  /** A child that has been stopped while it waited asks nothing, as if the user had said no. */
  private inTurn(agent: string, show: (name: string) => Promise<unknown>): Promise<unknown> {
    const shown = this.last.then(() => {
      const name = this.parts.core.dialogPrefix(agent);
      return name === null ? undefined : show(name);
    });
    this.last = shown.catch(() => {});
    return shown;
  }
}
