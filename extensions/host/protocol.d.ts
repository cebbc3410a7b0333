// Generated from the Rust types by `npm run declare`.

export type JsonValue = unknown;

/**
 * A child or a map, as models and users name it.
 */
export type ChildId = string;

/**
 * An entry of the list that `/rlm` opens. It is named after a child, a map or a change.
 */
export type EntryId = string;

/**
 * US dollars, counted in millionths of a millionth. JSON shows it as dollars.
 */
export type Usd = number;

/**
 * What the user wrote.
 */
export type Sources = { env: Record<string, string | undefined>,
/**
 * The key `recursive` of Pi's settings, with a trusted project's merged in.
 */
merged: unknown,
/**
 * The same key of the user's own settings, whose command rules a project cannot replace.
 */
global: unknown,
/**
 * A settings file that has command rules but is not JSON, so that Pi has ignored it.
 */
unparsed: string | null, };

/**
 * Dollars for a million tokens.
 */
export type Rates = { input: number, output: number, cacheRead: number, cacheWrite: number,
/**
 * These rates hold for requests with more input tokens than this.
 */
inputTokensAbove?: number, };

/**
 * Where a model's rates can have come from. Pi fills in zeros when nobody stated them.
 */
export type PriceSources = {
/**
 * One entry for each definition of the model, by the user or by an extension.
 */
definitionsHaveCost: Array<boolean>, overrideHasCost: boolean, builtInProvider: boolean, };

export type Model = { provider: string, id: string, api: string,
/**
 * The thinking level, or `off`.
 */
thinking: string, contextWindow: number, maxTokens: number,
/**
 * The base rates, then those of tiers and of the models that the provider may fall back on.
 */
rates: Array<Rates>, priceSources: PriceSources, subscription: boolean, takesImages: boolean, };

/**
 * A model request that is about to leave.
 */
export type Request = { model: Model,
/**
 * The provider's own count for the start of the conversation, from its last answer.
 */
countedTokens: number,
/**
 * The size of the rest.
 */
bytes: number,
/**
 * How much of that is the last message.
 */
lastBytes: number, images: number,
/**
 * The output cap that Pi asked for, as it does for a summary.
 */
maxTokens: number | null,
/**
 * The user's setting: tokens by thinking level.
 */
thinkingBudgets: JsonValue,
/**
 * Whether the model has no thinking budget, and thinks within its output cap.
 */
thinksAdaptively: boolean,
/**
 * Whether the model is known to ignore an output cap.
 */
ignoresCap: boolean,
/**
 * Whether the user signed in to the provider, instead of giving a key.
 */
signedIn: boolean,
/**
 * The names of the fields that the user adds to each payload.
 */
sampling: Array<string>,
/**
 * The faster service that the user's settings or hooks ask for, such as `priority`.
 */
tier: string | null,
/**
 * Whether cache entries are kept for an hour, which doubles the price of writing them.
 */
longCache: boolean,
/**
 * How many requests a local server takes at once.
 */
slots: number | null, };

export type Cost = { input: Usd, output: Usd, cacheRead: Usd, cacheWrite: Usd, total: Usd, };

/**
 * Tokens and their cost, in Pi's own shape.
 */
export type Usage = { input: number, output: number, cacheRead: number, cacheWrite: number, totalTokens: number, cost: Cost, };

export type Command = { "do": "resolve", pattern: string, provider: string | null, thinking: string, } | { "do": "turn", child: ChildId, setup: Setup | null, message: string, } | { "do": "complete", child: ChildId, model: Model, system: string, messages: Array<Array<string>>,
/**
 * The cap that cut off the last attempt.
 */
outgrown: number | null, } | { "do": "send", agent: ChildId, text: string, wake: boolean, } | { "do": "abort", child: ChildId, } | { "do": "close", child: ChildId, } | { "do": "tool", agent: ChildId,
/**
 * Without one, the agent's latest shell call serves.
 */
call: number | null, name: string, args: JsonValue, shell_call: number | null,
/**
 * Only asks the gates. Another extension's `read` may hold a gate of its own, so it does run.
 */
dry: boolean, } | { "do": "check", child: ChildId, call: number, command: string, } | { "do": "hasHooks" } | { "do": "applyHooks", tool: string, input: JsonValue, text: string, } | { "do": "confirm", agent: ChildId, title: string, message: string, } | { "do": "notify", text: string, } | { "do": "release", call: number, };

/**
 * How to create a child's session.
 */
export type Setup = { call: number, model: Model,
/**
 * The tools that the model sees.
 */
declared: Array<string>,
/**
 * The tools that only a script or a search reaches.
 */
hidden: Array<string>,
/**
 * A section for Pi's system prompt, or with `bare` the whole of it.
 */
section: string, bare: boolean,
/**
 * The start of the first message, which siblings may share. It is sent as a block of its own.
 */
opening: string,
/**
 * A file that goes with the first message, and its media type.
 */
image: [string, string] | null,
/**
 * Continued if it exists.
 */
transcript: string | null,
/**
 * The agent whose conversation the child starts from.
 */
fork: ChildId | null, };

export type Stop = "done" | "length" | "overflow" | "blocked" | "transient" | "error" | "aborted" | "refused";

/**
 * How a model's turn ended.
 */
export type Reply = { text: string, stop: Stop, error: string | null,
/**
 * For `Complete`: the cap that cut the answer off, if a higher one may help.
 */
outgrown?: number, };

/**
 * Who calls a tool, and what the top agent has at that moment.
 */
export type Caller = { agent: ChildId, call: number,
/**
 * Set when the call comes from a shell command.
 */
shell_call: number | null, model: Model | null, tools: Array<ToolFacts>,
/**
 * Changes with the top agent's system prompt.
 */
prompt_version: number,
/**
 * Changes with each request of the calling agent.
 */
conversation_version: number, };

/**
 * What came of `Command::Check`.
 */
export type CheckRun = {
/**
 * False if a gate or a rule has refused it.
 */
ran: boolean,
/**
 * As the shell gave it, whatever a hook has made of the result.
 */
exitCode: number | null, text: string, };

/**
 * A file as Pi's parser has read it.
 */
export type DefinitionFile = { path: string, frontmatter: JsonValue, body: string,
/**
 * Why it cannot be used.
 */
error: string | null, };

export type ToolCallEnd = {
/**
 * The tool's name and its arguments.
 */
call: string, error: string | null, };

export type Status = "running" | "ok" | "failed" | "timeout" | "budget" | "cancelled";

/**
 * One call, as far as it has come.
 */
export type TurnCall = {
/**
 * These two are from its `CallView`, once it has one.
 */
status: Status | null, rows: Array<Line>, task: string,
/**
 * The text of its error.
 */
refusal: string | null, };

/**
 * One of the top agent's tools.
 */
export type ToolFacts = { name: string,
/**
 * Declared to the model.
 */
active: boolean,
/**
 * Reachable from other tools.
 */
callable: boolean, readOnly: boolean,
/**
 * The extension that owns it, unless that is Pi or this one.
 */
owner: string | null,
/**
 * Whether it can be made to act in a workspace: a file tool that requires the parameter `path`, or
 * a shell that can write where workspaces lie.
 */
placeable: boolean, };

/**
 * A tool's result: text for the model, and the same for a script.
 */
export type ToolOutput = { text: string, structured: JsonValue, isError: boolean, };

/**
 * The Pi session that a supervisor serves.
 */
export type Session = { id: string, cwd: string, agentDir: string, sessionDir: string,
/**
 * `None` under `--no-session`.
 */
sessionFile: string | null,
/**
 * Whether the session has run before, so that its limits may be partly used.
 */
continued: boolean, hasUi: boolean,
/**
 * This package's directory, and its `ypi` program.
 */
package: string, binary: string, settings: Sources, };

export type Needs = {
/**
 * Whether it may delegate at all.
 */
recursion: boolean,
/**
 * Whether its own tools need wrapping before any child exists.
 */
shell: boolean,
/**
 * Whether there are command rules to apply.
 */
rules: boolean,
/**
 * Whether its requests pass the meter.
 */
metered: boolean,
/**
 * Whether it works in a workspace, so that its tools are confined like a child's.
 */
confined: boolean,
/**
 * Whether it only serves one shell command, with no model.
 */
serve: boolean,
/**
 * The declaration of `rlm_task` as JSON, in a repository that has tasks.
 */
task_tool: string | null, };

/**
 * Where a request asks the provider to end an entry of its prompt cache.
 */
export type CacheMarks = {
/**
 * After the text that it shares with other requests.
 */
shared: boolean,
/**
 * After its last message, as Pi does.
 */
end: boolean, };

export type Permit = { id: number, cap: number | null, cache: CacheMarks, } | { refusal: string, };

/**
 * How a request went. The default is one of which nothing is known.
 */
export type Settlement = { usage: Usage, stop: Stop, error: string | null,
/**
 * Whether the provider began to answer.
 */
streamed: boolean,
/**
 * Whether the model wrote anything.
 */
wrote: boolean,
/**
 * The size of what it wrote.
 */
bytes: number,
/**
 * How long ago the last of that arrived.
 */
quietMs: number, };

/**
 * What follows a request that did not simply end.
 */
export type Sequel = { "do": "wait" } | { "do": "raise", cap: number, } | { "do": "overflow" };

/**
 * The status and headers of a provider's response. Some of Pi's providers report none.
 */
export type Response = { status: number,
/**
 * By their names in lower case.
 */
headers: { [key in string]: string }, };

export type ModelUsage = { provider: string, model: string, usage: Usage, };

/**
 * A call of a file tool or of the shell, after the gates have let it pass.
 */
export type ToolUse = { tool: string, path: string | null, command: string | null,
/**
 * The tool is another extension's, and this call of it cannot be made to act in a workspace.
 */
unplaceable: boolean, };

/**
 * A call of any tool that takes a command line.
 */
export type CommandCall = { agent: ChildId, tool: string,
/**
 * The line as the agent typed it, and as the user's `tool_call` hooks left it.
 */
typed: string, hooked: string, };

/**
 * Where that call acts.
 */
export type Placement = { cwd: string, path: string | null,
/**
 * Variables for the shell; null removes one.
 */
env: { [key in string]: string | null },
/**
 * A directory to put first on the shell's PATH.
 */
bin: string | null,
/**
 * A program and its first arguments, which take a shell and a command, and run that in the workspace's environment.
 */
launcher: Array<string> | null,
/**
 * The seconds that a command may take if it names no timeout of its own.
 */
timeout: number | null, };

/**
 * A tool's output as the model would read it.
 */
export type ShellOutput = { tool: string, command: string | null, exitCode: number | null, text: string, fullOutput: string | null, };

/**
 * What a piece of text is, from which the theme gives its colour.
 */
export type Tone = "title" | "text" | "output" | "muted" | "dim" | "accent" | "success" | "warning" | "error" | "added" | "removed";

export type Span = [Tone, string];

export type Line = {
/**
 * Never cut.
 */
lead?: Array<Span>,
/**
 * These share the room that is left, and the longest are cut first.
 */
body?: Array<Span>,
/**
 * Set against the right edge.
 */
tail?: Array<Span>,
/**
 * The body goes on in further lines instead of being cut.
 */
wrap?: boolean, };

/**
 * The `details` of a result. They stay in the session file, so they are bounded and need nothing else.
 */
export type CallView = { id: ChildId, tree: Array<Line>,
/**
 * These two stand for it in a tree that it shares with the other calls of its turn.
 */
status: Status, brief: Array<Line>, diff?: Array<Line>, };

/**
 * The user's own conversation, which no limit counts.
 */
export type UserSpend = { usd: Usd, model: Model | null, };

export type Setting = { key: string, value: string, meaning: string, };

export type Move = { "by": number } | "fold" | "unfold" | "filter";

export type Action = "read" | "steer" | "cancel" | "diff" | "apply" | "undo" | "discard";

/**
 * The entry under the cursor.
 */
export type Subject = { id: EntryId, about: Array<Line>, actions: Array<Action>,
/**
 * Its changes, in words.
 */
changes: string, };

export type Page = { tabs: Line, rows: Array<Line>,
/**
 * The index in `rows` of the subject.
 */
cursor: number, subject: Subject | null,
/**
 * A change has been captured since `load`.
 */
stale: boolean, };
