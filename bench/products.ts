/** How each product is asked to run children. */

import { join } from "node:path";
import { type Call, PI_PACKAGE, ROOT } from "../tests/kit/index.ts";
import { agentCall, peer } from "./peers.ts";

export interface Product {
  name: string;
  path: string;
  /** The calls of one turn that run these tasks and wait for them. A fork starts from the parent's conversation. */
  calls(tasks: string[], fork?: boolean): Call[];
  /** The files that let it run 64 children at once, where it does not by default. */
  wide?: Record<string, string>;
  /** So slow that one round tells enough. */
  once?: boolean;
}

export const ours: Product = {
  name: "pi-recursive",
  path: ROOT,
  calls: (tasks, fork) => tasks.map((prompt) => ["rlm_query", { prompt, fork }]),
};

export const peers: Product[] = [
  {
    name: "@tintinweb/pi-subagents",
    path: peer("@tintinweb/pi-subagents"),
    calls: (tasks, inherit_context) => tasks.map((prompt) => agentCall(prompt, { inherit_context })),
  },
  {
    name: "pi-subagents",
    path: peer("pi-subagents"),
    wide: {
      "../agent/extensions/subagent/config.json": JSON.stringify({
        globalConcurrencyLimit: 64,
        parallel: { maxTasks: 64, concurrency: 64 },
      }),
    },
    once: true,
    calls: ([task, ...more], fork) => {
      const tasks = [task, ...more].map((task) => ({ agent: "delegate", task }));
      const work = more.length > 0 ? { workflow: "parallel", args: { tasks } } : tasks[0];
      return [["subagent", { async: false, ...(fork && { context: "fork" }), ...work }]];
    },
  },
];

export const piExample: Product = {
  name: "Pi's subprocess example",
  path: join(PI_PACKAGE, "examples", "extensions", "subagent", "index.ts"),
  once: true,
  calls: (tasks) => tasks.map((task) => ["subagent", { agent: "plain", task }]),
};
