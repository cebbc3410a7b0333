/** One Pi session, from its start to its shutdown: creates its supervisor in the addon, and the parts that serve it. */

import type * as Pi from "@earendil-works/pi-coding-agent";
import { getAgentDir, SessionManager, VERSION } from "@earendil-works/pi-coding-agent";
import { loadDefinitions } from "./definitions.ts";
import { Gates, ownSettings, unparsedRules, WORKSPACE_TOOLS } from "./gates.ts";
import type { Handles } from "./handles.ts";
import type { Host } from "./host.ts";
import { Internals } from "./internals.ts";
import type * as P from "./protocol.d.ts";
import { TopAgent } from "./top-agent.ts";

/** The addon's exports, this package's directory, and its `ypi` program. */
export type Addon = typeof import("../../index.d.ts") & { package: string; binary: string };

/** A limit that the user chose. It holds only in the `process` that began at that time. */
export type ChosenLimit = { name: string; value: string; process: number };

type Receiver = { run?: (id: number, command: P.Command) => void };

/** The addon never frees its callback, so that refers to the session only through a `receiver`, which is emptied. */
function callbackFor(receiver: Receiver): (numbered: string) => void {
  return (numbered) => receiver.run?.(...(JSON.parse(numbered) as [number, P.Command]));
}

function describe(pi: Pi.ExtensionAPI, ctx: Pi.ExtensionContext, addon: Addon): P.Session {
  const { cwd, sessionManager, hasUI } = ctx;
  const sessionFile = sessionManager.getSessionFile() ?? null;
  // A Pi that serves one command has no session of its own, but its children have transcripts.
  const sessions = sessionFile || !process.env.YPI_LAUNCH ? sessionManager : SessionManager.create(cwd);
  return {
    id: sessionManager.getSessionId(),
    cwd,
    agentDir: getAgentDir(),
    sessionDir: sessions.getSessionDir(),
    sessionFile,
    continued: sessionManager.getEntries().some((entry) => entry.type === "message"),
    hasUi: hasUI,
    package: addon.package,
    binary: addon.binary,
    settings: { env: process.env, ...ownSettings(pi, cwd), unparsed: unparsedRules(ctx) ?? null },
  };
}

export class Session {
  readonly handles: Handles;
  readonly topAgent: TopAgent;
  readonly gates: Gates;
  /** What the user was told by `reportUnsupported`. */
  unsupported?: string;
  private readonly receiver: Receiver = { run: (id, command) => void this.run(id, command) };
  private host?: Host;
  private hostLoading?: Promise<Host>;

  constructor(pi: Pi.ExtensionAPI, ctx: Pi.ExtensionContext, addon: Addon) {
    const core = new addon.Core(JSON.stringify(describe(pi, ctx, addon)), callbackFor(this.receiver));
    const internals = new Internals(ctx);
    this.handles = { pi, ctx, core, needs: core.needs(), internals, reportUnsupported: this.reportUnsupported };
    this.topAgent = new TopAgent(this.handles);
    this.gates = new Gates(
      this.handles,
      (tool) => this.host?.tools.wrapForeign(tool),
      (call) => this.host?.tools.forwarded(call)?.agent ?? "top",
    );
    if (internals.missingPart) this.reportUnsupported(internals.missingPart);
  }

  async start(reason: Pi.SessionStartEvent["reason"]): Promise<void> {
    const { ctx, core, needs } = this.handles;
    if (needs.serve) this.topAgent.sendWith((await this.loadHost()).delegation.serve());
    else if (needs.metered) this.topAgent.sendWith((await this.loadHost()).meter.streamFor("top"));
    for (const entry of reason === "startup" ? [] : ctx.sessionManager.getEntries()) {
      const limit = entry.type === "custom" && entry.customType === "rlm-limit" && (entry.data as ChosenLimit);
      if (limit && limit.process === performance.timeOrigin) core.setLimit(limit.name, limit.value);
    }
  }

  /** Loads on first use, so that a session which never delegates starts sooner. */
  loadHost(): Promise<Host> {
    this.hostLoading ??= import("./host.ts").then(({ createHost }) => {
      this.host = createHost(this.handles, this.topAgent, this.gates);
      if (!this.handles.internals.missingPart) this.topAgent.queueWith(this.host.meter.streamFor("top"));
      return this.host;
    });
    return this.hostLoading;
  }

  async beginPrompt({ messageType, systemPromptOptions }: Pi.BeforeAgentStartEvent): Promise<void> {
    const { pi, core, needs, internals } = this.handles;
    if (needs.shell && !internals.missingPart) await (await this.loadHost()).tools.wrapForTop();
    const isReplaced = ({ name, sourceInfo }: Pi.ToolInfo): boolean =>
      WORKSPACE_TOOLS.includes(name) && sourceInfo.source !== "builtin";
    const facts = pi.getAllTools().some(isReplaced) ? await (await this.loadHost()).tools.facts() : [];
    loadDefinitions(this.handles);
    this.topAgent.setPrompt(systemPromptOptions, core.beginPrompt(messageType === "user", pi.getActiveTools(), facts));
  }

  readonly reportUnsupported = (cause: string): void => {
    const { ctx, core, needs } = this.handles;
    const text = core.reportUnsupported(VERSION, cause);
    if (!text) return;
    this.unsupported = text;
    // The top agent of such a Pi may not reach a model without the meter either.
    const mustExit = needs.metered || needs.serve;
    if (ctx.hasUI && !mustExit) ctx.ui.notify(text, "error");
    else console.error(text);
    if (mustExit) process.exit(1);
  };

  /** `ypi doctor` gets its answer at the end, when the other extensions have registered their tools. */
  async answerDoctor(): Promise<void> {
    const prefix = process.env.YPI_DOCTOR;
    if (prefix) console.error(prefix + this.handles.core.checkChildren(await (await this.loadHost()).tools.facts()));
  }

  async close(): Promise<void> {
    await this.handles.core.shutdown();
    this.host?.meter.reportUsage();
    this.receiver.run = undefined;
    this.topAgent.stopIntercepting();
  }

  private async run(id: number, command: P.Command): Promise<void> {
    const { ctx, core } = this.handles;
    try {
      if (command.do !== "notify") return core.reply(id, await (await this.loadHost()).run(command));
      if (ctx.hasUI) ctx.ui.notify(command.text, "warning");
      else console.error(`pi-recursive: ${command.text}`);
      core.reply(id, null);
    } catch (error) {
      core.reply(id, null, error instanceof Error ? error.message : String(error));
    }
  }
}
