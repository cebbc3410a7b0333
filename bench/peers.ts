/** The products that the benchmarks compare with. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { run } from "../scripts/shell.ts";
import { type Call, ROOT } from "../tests/kit/index.ts";

const peers = join(ROOT, "bench", "peers");

/** The directory of a peer's package, which is installed on first use. */
export function peer(name: string): string {
  if (!existsSync(join(peers, "node_modules"))) run("npm", ["ci", "--prefix", peers, "--loglevel=error"]);
  return join(peers, "node_modules", name);
}

/** The call that runs a child of `@tintinweb/pi-subagents` and waits for it. */
export function agentCall(prompt: string, more: object = {}): Call {
  return [
    "Agent",
    { prompt, description: "bench", subagent_type: "general-purpose", run_in_background: false, ...more },
  ];
}
