/** Reports the progress of the top agent's calls. All of them share one timer, which runs only while they do. */

import type { AgentToolUpdateCallback } from "@earendil-works/pi-coding-agent";
import type { ToolOutput } from "../host/protocol.d.ts";
import type { Live } from "../host/top.ts";

const TERMINAL_TICK_MS = 250;
/** Pi repeats a call's arguments in each progress event, so programs get few. */
const PROGRAM_TICK_MS = 2000;

interface Watched {
  calls: Map<number, { onUpdate: AgentToolUpdateCallback; last?: string }>;
  timer: NodeJS.Timeout;
}

const sessions = new WeakMap<Live, Watched>();

function report(live: Live, { calls }: Watched, tree: boolean): void {
  const views = live.core.viewProgress([...calls.keys()], tree);
  for (const [index, call] of [...calls.values()].entries()) {
    const view = views[index];
    if (!view || view === call.last) continue;
    call.last = view;
    call.onUpdate(
      tree ? { content: [], details: JSON.parse(view) } : { content: [{ type: "text", text: view }], details: {} },
    );
  }
}

function begin(live: Live): Watched {
  const tree = live.ctx.mode === "tui";
  const timer = setInterval(() => report(live, watched, tree), tree ? TERMINAL_TICK_MS : PROGRAM_TICK_MS).unref();
  const watched: Watched = { calls: new Map(), timer };
  sessions.set(live, watched);
  return watched;
}

/** Reports the progress of a call. The function that it returns ends that, and gives the result's details. */
export function watch(live: Live, call: number, onUpdate?: AgentToolUpdateCallback): (output: ToolOutput) => object {
  if (onUpdate) (sessions.get(live) ?? begin(live)).calls.set(call, { onUpdate });
  return ({ structured }) => {
    const watched = sessions.get(live);
    if (watched?.calls.delete(call) && watched.calls.size === 0) {
      clearInterval(watched.timer);
      sessions.delete(live);
    }
    const id = (structured as { id?: unknown } | null)?.id;
    return (typeof id === "string" && live.core.viewEnded(id)) || {};
  };
}
