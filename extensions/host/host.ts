/** Creates the parts that delegation needs, and carries out the addon's commands with them. It owns the children. */

import { Child } from "./child.ts";
import { Completions } from "./completions.ts";
import { Delegation } from "./delegation.ts";
import { Dialogs } from "./dialogs.ts";
import type { Gates } from "./gates.ts";
import type { Handles } from "./handles.ts";
import { Hooks } from "./hooks.ts";
import { Inbox } from "./inbox.ts";
import { Meter } from "./meter.ts";
import { Models } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { Tools } from "./tools.ts";
import type { Inherited } from "./top-agent.ts";

export interface Host {
  hooks: Hooks;
  models: Models;
  meter: Meter;
  tools: Tools;
  delegation: Delegation;
  run(command: Exclude<P.Command, { do: "notify" }>): unknown;
}

export function createHost(handles: Handles, top: Inherited, gates: Gates): Host {
  const hooks = new Hooks(handles);
  const models = new Models(handles.internals);
  const meter = new Meter({ ...handles, models, top });
  const tools = new Tools({ ...handles, gates, hooks });
  const children = new Map<string, Child>();
  const requestsOf = (agent: string): number => children.get(agent)?.requests ?? top.requests;
  const delegation = new Delegation({ ...handles, gates, hooks, models, meter, tools, top, requestsOf });
  const completions = new Completions({ models, meter, top });
  const dialogs = new Dialogs({ ...handles, tools });
  const inbox = new Inbox({ ...handles, meter });

  async function turn(id: string, setup: P.Setup | null, message: string): Promise<P.Reply> {
    const child = (!setup && children.get(id)) || new Child(id, { ...handles, top, hooks, models, meter, tools });
    if (setup) {
      children.set(id, child);
      const forked = setup.fork === "top" ? top.request : children.get(setup.fork ?? "")?.latest;
      await child.open(setup, delegation.runningCall(setup.call), forked);
    }
    return child.turn(message);
  }

  async function close(id: string): Promise<void> {
    const child = children.get(id);
    children.delete(id);
    tools.shellCalls.delete(id);
    await child?.close();
  }

  const run: Host["run"] = (command) => {
    switch (command.do) {
      case "resolve":
        return models.resolve(command.pattern, command.provider, command.thinking);
      case "turn":
        return turn(command.child, command.setup, command.message);
      case "complete":
        return completions.complete(command);
      case "send":
        if (command.agent === "top") return inbox.send(command.text, command.wake);
        return children.get(command.agent)?.steer(command.text) ?? false;
      case "abort":
        completions.abort(command.child);
        return children.get(command.child)?.abort();
      case "close":
        return close(command.child);
      case "tool":
        return delegation.runTool(command);
      case "check":
        return children.get(command.child)?.check(command.command, delegation.runningCall(command.call));
      case "hasHooks":
        return hooks.any;
      case "applyHooks":
        return hooks.applyToText(command.tool, command.input as object, command.text);
      case "confirm":
        return dialogs.confirm(command.agent, command.title, command.message);
      case "release":
        return delegation.release(command.call);
    }
  };
  return { hooks, models, meter, tools, delegation, run };
}
