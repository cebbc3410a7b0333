/** A child as a Pi session in this process. It loads nothing from disk: all that it has is the top agent's. */

import type { AssistantMessage, Context, Message, ToolResultMessage } from "@earendil-works/pi-ai";
import { contentText } from "@earendil-works/pi-ai";
import * as Pi from "@earendil-works/pi-coding-agent";
import type { Host } from "./host.ts";
import type * as P from "./protocol.d.ts";
import { isNested, type Origin } from "./tools.ts";
import { isAnswer, SECTION, UNMETERED } from "./top.ts";

/** These reach other tools, so they run inside the child. No script may call a model past the meter. */
const RELAYS: Record<string, () => Pi.ExtensionFactory> = {
  codemode: () => Pi.createCodemodeExtension({ models: false }),
  tool_search: () => Pi.createToolSearchExtension(),
};
/** Sections of the top agent's prompt that speak of tools which the child has its own set of. */
const OWN_SECTIONS = [SECTION, "codemode"];

export class Child {
  /** The conversation as of its latest request. */
  conversation?: Context;
  private session?: Pi.AgentSession;
  private answers: AssistantMessage[] = [];
  /** The results of the latest answer's tool calls. */
  private results: ToolResultMessage[] = [];
  private scripts = false;
  private aborted = false;
  private readonly running = new Set<Promise<unknown>>();
  private readonly host: Host;
  private readonly id: string;

  constructor(host: Host, id: string) {
    this.host = host;
    this.id = id;
  }

  async open(setup: P.Setup, origin: Origin, forked: Message[]): Promise<void> {
    const { live, models, meter } = this.host;
    const { cwd } = live.ctx;
    const sessionManager = setup.transcript
      ? Pi.SessionManager.open(setup.transcript, undefined, cwd)
      : Pi.SessionManager.inMemory(cwd);
    for (const message of forked) sessionManager.appendMessage(message);
    const send = meter.streamFor(this.id);
    let asked = false;
    const modelRuntime = this.host.through((model, context, options) => {
      asked = true;
      if (options?.sessionId === sessionManager.getSessionId()) this.conversation = context;
      return send(model, context, options);
    });
    const relays = setup.declared.filter((name) => name in RELAYS);
    this.scripts = relays.includes("codemode");
    if (this.scripts) addScriptWorkers(1);
    const customTools = this.forwarders(setup, origin);
    const { session } = await Pi.createAgentSession({
      cwd,
      model: models.find(setup.model),
      thinkingLevel: setup.model.thinking as Pi.CreateAgentSessionOptions["thinkingLevel"],
      modelRuntime,
      sessionManager,
      settingsManager: this.host.childSettings(),
      resourceLoader: await this.resources(setup, relays),
      customTools,
      // Naming only these keeps Pi's own tools, which no gate would see, out of the session.
      tools: [...customTools.map((tool) => tool.name), ...relays],
    });
    this.session = session;
    this.applyHooks(session);
    if (!setup.bare) this.finishPrompt(session);
    session.subscribe((event) => {
      if (event.type === "message_end" && event.message.role === "assistant") {
        this.answers.push(event.message);
        if (isAnswer(event.message) && !asked) {
          live.distrust(UNMETERED);
          this.abort();
        }
        asked = false;
      }
      if (event.type === "turn_end") this.results = event.toolResults;
      // A summary after the last answer would serve nobody. Pi makes it before the next prompt, if one comes.
      const answered = !session.state.isStreaming && this.answers.at(-1)?.stopReason === "stop";
      if (event.type === "compaction_start" && answered) session.abortCompaction();
    });
  }

  async turn(message: string): Promise<P.Reply> {
    this.answers = [];
    if (!this.aborted) await this.session?.prompt(message, { expandPromptTemplates: false });
    const replies = this.answers.map((answer) => this.host.meter.reply(answer));
    let last = replies.at(-1) ?? { text: "", stop: "aborted", error: null };
    if (last.stop === "done" && this.results.length > 0) {
      // No answer followed the results: a tool or a gate ended the run with `terminate`.
      const text = this.results.map(({ content }) => contentText(content, "\n")).join("\n");
      const failed = this.results.some(({ isError }) => isError);
      last = failed ? { text: "", stop: "blocked", error: text } : { ...last, text };
    }
    return last.stop === "done" ? last : { ...last, text: replies.findLast((reply) => reply.text)?.text ?? "" };
  }

  /** False if it is at rest. */
  steer(text: string): boolean {
    if (!this.session?.isStreaming) return false;
    this.session.agent.steer({ role: "user", content: [{ type: "text", text }], timestamp: Date.now() });
    return true;
  }

  abort(): void {
    this.aborted = true;
    void this.session?.abort();
  }

  async close(): Promise<void> {
    this.aborted = true;
    if (this.scripts) addScriptWorkers(-1);
    this.session?.dispose();
    await Promise.allSettled(this.running);
  }

  /**
   * A result passes the `context` hooks once, before it enters the conversation, so no summary or fork can
   * bring up what they hid. A forwarded call has passed the other hooks, but one of `RELAYS` has not.
   */
  private applyHooks({ agent }: Pi.AgentSession): void {
    const { hooks, live } = this.host;
    const { beforeToolCall, afterToolCall } = agent;
    agent.beforeToolCall = async (call, signal) => {
      const { id: toolCallId, name: toolName } = call.toolCall;
      const event = { type: "tool_call", toolName, toolCallId, input: call.args } as Pi.ToolCallEvent;
      const verdict = toolName in RELAYS ? await live.internals.askGates(event) : undefined;
      return verdict?.block ? verdict : beforeToolCall?.(call, signal);
    };
    agent.afterToolCall = async (call, signal) => {
      const own = await afterToolCall?.(call, signal);
      if (!hooks.any) return own;
      const [{ name }, input] = [call.toolCall, call.args as object];
      const content = own?.content ?? call.result.content;
      const result = name in RELAYS ? await hooks.asResult(name, input, content) : content;
      return { ...own, content: await hooks.inContext(name, input, result) };
    };
  }

  /** Sends the system prompt as the user's extensions would have it, with paths that hold in a workspace. */
  private finishPrompt(session: Pi.AgentSession): void {
    const { hooks, live } = this.host;
    const { transformContext } = session.agent;
    const rewritten = live.prompt?.forceSystemPrompt?.toWellFormed();
    let latest: { version: string; finished?: string } | undefined;
    session.agent.transformContext = async (given, signal) => {
      const messages = (await transformContext?.(given, signal)) ?? given;
      // Pi builds `systemPrompt` anew at each use, and adds a system message whenever it has changed.
      const version = messages.flatMap(({ role, timestamp }) => (role === "system" ? [timestamp] : [])).join();
      if (latest?.version !== version) {
        const own = session.systemPrompt;
        const finished = await hooks.systemPrompt(live.core.childPrompt(own, rewritten));
        latest = { version, finished: finished === own ? undefined : finished };
      }
      const { finished } = latest;
      if (finished === undefined) return messages;
      const first = messages.findIndex(({ role }) => role === "system");
      // Later system messages stay for the tools that they add or remove.
      return messages.flatMap((message, index): typeof messages => {
        if (message.role !== "system") return [message];
        const { sections: _, ...rest } = message;
        if (index === first) return [{ ...rest, content: finished }];
        return rest.toolsAdded?.length || rest.toolsRemoved?.length ? [{ ...rest, content: "" }] : [];
      });
    };
  }

  private forwarders(setup: P.Setup, origin: Origin): Pi.ToolDefinition[] {
    const { live, tools, models } = this.host;
    const infos = new Map(live.pi.getAllTools().map((info) => [info.name, info]));
    const given = new Set([...setup.declared, ...setup.hidden]);
    const callable = origin.ctx.tools.filter(({ name }) => given.has(name) && !(name in RELAYS));
    return callable.map((tool) => {
      const { name } = tool;
      const { exposure, namespace, annotations, promptGuidelines } = infos.get(name) ?? {};
      return {
        ...tool,
        ...{ namespace, annotations, promptGuidelines, promptSnippet: tools.builtIn.get(name)?.promptSnippet },
        exposure: setup.declared.includes(name) ? "direct" : exposure,
        execute: (id, given, signal) => {
          const params = given as Record<string, string | undefined>;
          live.core.setActivity(
            this.id,
            `${name} ${String(params.command ?? params.path ?? params.action ?? "").slice(0, 200)}`,
          );
          const hop = { agent: this.id, origin, name, model: models.find(setup.model), scripted: isNested(id) };
          const result = tools.forward(hop, params, signal).finally(() => {
            this.running.delete(result);
            if (this.running.size === 0) live.core.setActivity(this.id, null);
          });
          this.running.add(result);
          return result;
        },
      };
    });
  }

  private async resources({ bare, section }: P.Setup, relays: string[]): Promise<Pi.ResourceLoader> {
    const top = bare ? undefined : this.host.live.prompt;
    const sections = Object.entries(top?.sections ?? {}).filter(([name]) => !OWN_SECTIONS.includes(name));
    const added = [...sections, [SECTION, section]].map(([name, text]) => `<${name}>\n${text}\n</${name}>`);
    const extensions =
      relays.length > 0
        ? await loadRelays(relays)
        : { extensions: [], errors: [], runtime: Pi.createExtensionRuntime() };
    return {
      getExtensions: () => extensions,
      getSkills: () => ({ skills: top?.skills ?? [], diagnostics: [] }),
      getPrompts: () => ({ prompts: [], diagnostics: [] }),
      getThemes: () => ({ themes: [], diagnostics: [] }),
      getAgentsFiles: () => ({ agentsFiles: top?.contextFiles ?? [] }),
      getSystemPrompt: () => (bare ? section : top?.customPrompt),
      getSystemPromptSource: () => undefined,
      getAppendSystemPrompt: () =>
        bare ? [] : [top?.appendSystemPrompt ?? "", ...(top?.promptGuidelines ?? []), ...added].filter(Boolean),
      getAppendSystemPromptSources: () => [],
      extendResources: () => {},
      reload: async () => {},
    };
  }
}

/** Pi runs two scripts at once in a process. A child brings its own room, since its parent's script may be waiting for it. */
function addScriptWorkers(count: number): void {
  const workers = Number(process.env.PI_CODEMODE_MAX_WORKERS);
  process.env.PI_CODEMODE_MAX_WORKERS = String((Number.isInteger(workers) && workers > 0 ? workers : 2) + count);
}

async function loadRelays(names: string[]): Promise<Pi.LoadExtensionsResult> {
  const agentDir = Pi.getAgentDir();
  const loader = new Pi.DefaultResourceLoader({
    cwd: agentDir,
    agentDir,
    settingsManager: Pi.SettingsManager.inMemory({}, { projectTrusted: false }),
    ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
    extensionFactories: names.map((name) => RELAYS[name]()),
  });
  await loader.reload();
  return loader.getExtensions();
}
