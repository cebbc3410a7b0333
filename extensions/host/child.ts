/** A child as a Pi session in this process. It loads nothing from disk: all that it has is the top agent's. */

import { readFile } from "node:fs/promises";
import type { AssistantMessage, ImageContent, Message, ToolResultMessage } from "@earendil-works/pi-ai";
import { contentText } from "@earendil-works/pi-ai";
import * as Pi from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { Hooks } from "./hooks.ts";
import type { Meter } from "./meter.ts";
import type { Models } from "./models.ts";
import type * as P from "./protocol.d.ts";
import { isNested, type RunningCall, type Tools } from "./tools.ts";
import { type Exchange, type Inherited, isAnswer, SECTION, UNMETERED } from "./top-agent.ts";

type Parts = Handles<"pi" | "ctx" | "core" | "internals" | "reportUnsupported"> & {
  top: Inherited;
  hooks: Hooks;
  models: Models;
  meter: Meter;
  tools: Tools;
};

type Messages = Pi.AgentSession["messages"];

/** These reach other tools, so they run inside the child. No script may call a model past the meter. */
const LOCAL_TOOLS: Record<string, () => Pi.ExtensionFactory> = {
  codemode: () => Pi.createCodemodeExtension({ models: false }),
  tool_search: () => Pi.createToolSearchExtension(),
};
/** Sections of the top agent's prompt that speak of tools which the child has its own set of. */
const OWN_SECTIONS = [SECTION, "codemode"];

export class Child {
  latest?: Exchange;
  requests = 0;
  private session?: Pi.AgentSession;
  /** The start of its first message, until that is sent. */
  private opening = "";
  private images: ImageContent[] = [];
  private answers: AssistantMessage[] = [];
  /** The results of the latest answer's tool calls. */
  private results: ToolResultMessage[] = [];
  private scripts = false;
  private aborted = false;
  private readonly closing = new AbortController();
  private readonly running = new Set<Promise<unknown>>();
  private readonly parts: Parts;
  private readonly id: string;

  constructor(id: string, parts: Parts) {
    this.parts = parts;
    this.id = id;
  }

  async open(setup: P.Setup, via: RunningCall, parents?: Exchange): Promise<void> {
    const [forked, parentsAnswer] = [parents?.context.messages ?? [], parents?.answer];
    const { ctx, top, models, meter, reportUnsupported } = this.parts;
    const { cwd } = ctx;
    const sessionManager = setup.transcript
      ? Pi.SessionManager.open(setup.transcript, undefined, cwd)
      : Pi.SessionManager.inMemory(cwd);
    for (const message of forked) sessionManager.appendMessage(message);
    let requestedSinceAnswer = false;
    const modelRuntime = meter.runtimeFor(
      this.id,
      (_, context, options) => {
        requestedSinceAnswer = true;
        this.requests += 1;
        if (options?.sessionId === sessionManager.getSessionId()) this.latest = { context };
      },
      // The parent's answer holds the provider's count of all that a fork starts with.
      (messages) =>
        parentsAnswer && startsWith(messages, forked) ? messages.toSpliced(forked.length, 0, parentsAnswer) : messages,
    );
    const localTools = setup.declared.filter((name) => name in LOCAL_TOOLS);
    this.scripts = localTools.includes("codemode");
    if (this.scripts) addScriptWorkers(1);
    const customTools = this.forwarders(setup, via);
    const { session } = await Pi.createAgentSession({
      cwd,
      model: models.find(setup.model),
      thinkingLevel: setup.model.thinking as Pi.CreateAgentSessionOptions["thinkingLevel"],
      modelRuntime,
      sessionManager,
      settingsManager: top.childSettings(),
      resourceLoader: await this.resources(setup, localTools),
      customTools,
      // Naming only these keeps Pi's own tools, which no gate would see, out of the session.
      tools: [...customTools.map((tool) => tool.name), ...localTools],
    });
    this.session = session;
    this.applyHooks(session);
    this.opening = setup.opening;
    if (setup.image)
      this.images = [{ type: "image", data: await readFile(setup.image[0], "base64"), mimeType: setup.image[1] }];
    const { transformContext } = session.agent;
    const finish = setup.bare ? withToolsOfHistory : this.promptFinisher(session);
    session.agent.transformContext = async (given, signal) => {
      const messages = (await transformContext?.(given, signal)) ?? given;
      return withParentsPrompt(messages, forked) ?? finish(messages);
    };
    session.subscribe((event) => {
      if (event.type === "message_start" && event.message.role === "user" && this.opening) {
        // Pi takes a prompt only as one text, and a cache entry can end only where a block does.
        const images = Array.from(event.message.content as ImageContent[]).filter(({ type }) => type === "image");
        const texts = [this.opening, contentText(event.message.content, "").slice(this.opening.length)];
        [event.message.content, this.opening] = [
          [...texts.map((text) => ({ type: "text" as const, text })), ...images],
          "",
        ];
      }
      if (event.type === "message_end" && event.message.role === "assistant") {
        this.answers.push(event.message);
        if (this.latest) this.latest.answer = event.message;
        if (isAnswer(event.message) && !requestedSinceAnswer) {
          reportUnsupported(UNMETERED);
          this.abort();
        }
        requestedSinceAnswer = false;
      }
      if (event.type === "turn_end") this.afterTurn(event.toolResults);
      // A summary after the last answer would serve nobody. Pi makes it before the next prompt, if one comes.
      const answered = !session.state.isStreaming && this.answers.at(-1)?.stopReason === "stop";
      if (event.type === "compaction_start" && answered) session.abortCompaction();
    });
  }

  async turn(message: string): Promise<P.Reply> {
    this.answers = [];
    if (!this.aborted)
      await this.session?.prompt(this.opening + message, {
        expandPromptTemplates: false,
        images: this.images.splice(0),
      });
    const replies = this.answers.map((answer) => this.parts.meter.reply(answer));
    let last = replies.at(-1) ?? { text: "", stop: "aborted", error: null };
    if (last.stop === "done" && this.results.length > 0) {
      // No answer followed the results: a tool or a gate ended the run with `terminate`.
      const text = this.results.map(({ content }) => contentText(content, "\n")).join("\n");
      const failed = this.results.some(({ isError }) => isError);
      last = failed ? { text: "", stop: "blocked", error: text } : { ...last, text };
    }
    return { ...last, text: [...replies, last].findLast(({ text }) => text.trim())?.text ?? "" };
  }

  async check(command: string, via: RunningCall): Promise<P.CheckRun> {
    const { tools, hooks } = this.parts;
    let exitCode: number | null | undefined;
    const onExit = (code: number | null): void => {
      exitCode = code;
    };
    const running = tools.forward({ agent: this.id, via, name: "bash", onExit }, { command }, this.closing.signal);
    this.running.add(running);
    const { content } = await running.finally(() => this.running.delete(running));
    const text = contentText(await hooks.applyMessageHooks("bash", { command }, content), "\n").toWellFormed();
    return { ran: exitCode !== undefined, exitCode: exitCode ?? null, text };
  }

  private afterTurn(results: ToolResultMessage[]): void {
    this.results = results;
    if (results.length === 0) return;
    const calls = this.answers.at(-1)?.content.filter((part) => part.type === "toolCall");
    const ends = results.map(
      ({ toolCallId, toolName, isError, content }): P.ToolCallEnd => ({
        call: `${toolName} ${JSON.stringify(calls?.find(({ id }) => id === toolCallId)?.arguments)}`,
        error: isError ? contentText(content, "\n").toWellFormed() : null,
      }),
    );
    const notice = this.parts.core.afterTurn(this.id, JSON.stringify(ends));
    if (notice) this.steer(notice);
  }

  /** False if it is idle. */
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
    this.closing.abort();
    if (this.scripts) addScriptWorkers(-1);
    this.session?.dispose();
    await Promise.allSettled(this.running);
  }

  /**
   * A result passes the `context` hooks once, before it enters the conversation, so no summary or fork can
   * reveal what they hid. A forwarded call has passed the other hooks, but one of `LOCAL_TOOLS` has not.
   */
  private applyHooks({ agent }: Pi.AgentSession): void {
    const { hooks, internals } = this.parts;
    const { beforeToolCall, afterToolCall } = agent;
    agent.beforeToolCall = async (call, signal) => {
      const { id: toolCallId, name: toolName } = call.toolCall;
      const event = { type: "tool_call", toolName, toolCallId, input: call.args } as Pi.ToolCallEvent;
      const verdict = toolName in LOCAL_TOOLS ? await internals.askGates(event) : undefined;
      return verdict?.block ? verdict : beforeToolCall?.(call, signal);
    };
    agent.afterToolCall = async (call, signal) => {
      const own = await afterToolCall?.(call, signal);
      if (!hooks.any) return own;
      const [{ name }, input] = [call.toolCall, call.args as object];
      const content = own?.content ?? call.result.content;
      const result = name in LOCAL_TOOLS ? await hooks.applyResultHooks(name, input, content) : content;
      return { ...own, content: await hooks.applyMessageHooks(name, input, result) };
    };
  }

  /** Sends the system prompt as the user's extensions would have it, with paths that hold in a workspace. */
  private promptFinisher(session: Pi.AgentSession): (messages: Messages) => Promise<Messages> {
    const { core, hooks, top } = this.parts;
    const rewritten = top.prompt?.forceSystemPrompt?.toWellFormed();
    let latest: { version: string; finished?: string } | undefined;
    return async (messages) => {
      // Pi builds `systemPrompt` anew at each use, and adds a system message whenever it has changed.
      const version = messages.flatMap(({ role, timestamp }) => (role === "system" ? [timestamp] : [])).join();
      if (latest?.version !== version) {
        const own = session.systemPrompt;
        const finished = await hooks.applyToSystemPrompt(core.childPrompt(own, rewritten));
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

  private forwarders(setup: P.Setup, via: RunningCall): Pi.ToolDefinition[] {
    const { pi, core, tools, models } = this.parts;
    const infos = new Map(pi.getAllTools().map((info) => [info.name, info]));
    const given = new Set([...setup.declared, ...setup.hidden]);
    const callable = via.ctx.tools.filter(({ name }) => given.has(name) && !(name in LOCAL_TOOLS));
    return callable.map((tool) => {
      const { name } = tool;
      const { exposure, namespace, annotations, promptGuidelines } = infos.get(name) ?? {};
      return {
        ...tool,
        ...{ namespace, annotations, promptGuidelines, promptSnippet: tools.builtIn.get(name)?.promptSnippet },
        exposure: setup.declared.includes(name) ? "direct" : exposure,
        execute: (id, given, signal) => {
          const params = given as Record<string, string | undefined>;
          const subject = String(params.command ?? params.path ?? params.action ?? "").slice(0, 200);
          core.setActivity(this.id, `${name} ${subject}`);
          const call = { agent: this.id, via, name, model: models.find(setup.model), scripted: isNested(id) };
          const result = tools.forward(call, params, signal).finally(() => {
            this.running.delete(result);
            if (this.running.size === 0) core.setActivity(this.id, null);
          });
          this.running.add(result);
          return result;
        },
      };
    });
  }

  private async resources({ bare, section }: P.Setup, localTools: string[]): Promise<Pi.ResourceLoader> {
    const top = bare ? undefined : this.parts.top.prompt;
    const sections = Object.entries(top?.sections ?? {}).filter(([name]) => !OWN_SECTIONS.includes(name));
    const added = [...sections, [SECTION, section]].map(([name, text]) => `<${name}>\n${text}\n</${name}>`);
    const extensions =
      localTools.length > 0
        ? await loadLocalTools(localTools)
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

/**
 * A fork sends its parent's system prompt and tools, or it could not read its parent's cache. Pi puts the fork's own
 * right after the parent's conversation. Once that has been compacted, this gives nothing.
 */
function withParentsPrompt(messages: Messages, forked: Message[]): Messages | undefined {
  if (!startsWith(messages, forked)) return undefined;
  return messages.filter(({ role }, index) => role !== "system" || index !== forked.length);
}

function startsWith(messages: Messages, forked: Message[]): boolean {
  return forked.length > 0 && forked.every(({ timestamp }, index) => messages[index]?.timestamp === timestamp);
}

/** Bedrock rejects a conversation that has tool calls but declares no tools. */
function withToolsOfHistory(messages: Messages): Messages {
  if (!messages.some(({ role }) => role === "toolResult")) return messages;
  return messages.map((message) => (message.role === "system" ? { ...message, toolsRemoved: undefined } : message));
}

/** Pi runs two scripts at once in a process. A child adds a worker, since its parent's script may be waiting for it. */
function addScriptWorkers(count: number): void {
  const workers = Number(process.env.PI_CODEMODE_MAX_WORKERS);
  process.env.PI_CODEMODE_MAX_WORKERS = String((Number.isInteger(workers) && workers > 0 ? workers : 2) + count);
}

async function loadLocalTools(names: string[]): Promise<Pi.LoadExtensionsResult> {
  const agentDir = Pi.getAgentDir();
  const loader = new Pi.DefaultResourceLoader({
    cwd: agentDir,
    agentDir,
    settingsManager: Pi.SettingsManager.inMemory({}, { projectTrusted: false }),
    ...{ noExtensions: true, noSkills: true, noPromptTemplates: true, noThemes: true, noContextFiles: true },
    extensionFactories: names.map((name) => LOCAL_TOOLS[name]()),
  });
  await loader.reload();
  return loader.getExtensions();
}
