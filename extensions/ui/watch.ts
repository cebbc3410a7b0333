import type { AgentToolUpdateCallback } from "@earendil-works/pi-coding-agent";
import type { ToolOutput } from "../host/protocol.d.ts";
import type { Live } from "../host/top.ts";

/** Reports the progress of a call. The function that it returns ends that, and gives the result's details. */
export function watch(_live: Live, _call: number, _onUpdate?: AgentToolUpdateCallback): (output: ToolOutput) => object {
  return () => ({});
}
