// Generated from src/entry/addon by `npm run declare`.

import type * as P from "./extensions/host/protocol.d.ts";

/** A result, or a promise of it where the work has to wait. */
export type Soon<T> = T | Promise<T>;

/** A `T` as JSON text. */
export type Json<T> = string & { of?: T };

/** The list of children and changes, and the user's actions on them. A failure comes as lines to show. */
export declare class Browser {
  /** Reads the session's older children and the checkout's changes. */
  load(): Soon<P.Line[]>
  /** At most `height` rows around the cursor, after `step`. */
  page(height: number, step?: P.Move): P.Page
  /** A child's transcript, or a map's result. */
  read(id: string, whole: boolean): Soon<P.Line[]>
  /** Gives the diff, or what came of another action. */
  act(action: P.Action, id: string, message?: string): Soon<P.Line[]>
}

/** The supervisor of one Pi session. */
export declare class Core {
  /** The heading of a call. In `args`, `items` is their number. */
  viewHeading(tool: string, args: object, expanded: boolean): P.Line[]
  /** The text of a result. */
  viewAnswer(text: string, beneathTree: boolean): P.Line[]
  /** The calls of one turn as one tree. */
  viewTurn(calls: Json<P.TurnCall[]>): P.Line[]
  /** Each result in a message from the background. */
  viewResults(message: string): P.Line[][]
  /** For each call in progress, its `CallView` as JSON, or without `tree` one line of text. */
  viewProgress(calls: Array<number>, tree: boolean): Array<string | undefined | null>
  /** The view of a call that has just ended, by the id in its result. */
  viewEnded(id: string): P.CallView | null
  /** Whether this session has ever had a child. */
  hasDelegated(): boolean
  /** The footer, and the panel of running work that no call has `drawn`. */
  viewStatus(own: P.UserSpend | null, drawn: string[]): { running: number; footer: P.Line; panel: P.Line[] }
  /** The reduction mode, the bytes saved and the last error. */
  viewReduction(): P.Line[]
  /** The checks of `ypi doctor`. */
  viewDoctor(tools: P.ToolFacts[]): Soon<P.Line[]>
  /** The check of `ypi doctor` that only a running Pi can make, as JSON. */
  checkChildren(tools: P.ToolFacts[]): string
  /** The limits that `setLimit` changes. */
  limits(): P.Setting[]
  /** Changes a limit for the rest of the session, and says so. Throws for a bad name or value. */
  setLimit(name: string, value: string): string
  /** A new browser, which lists only what memory holds until it is loaded. */
  browse(): Browser
  /** `run` gets each command with the number by which `reply` answers it. */
  constructor(session: Json<P.Session>, run: (numbered: Json<[number, P.Command]>) => void)
  /** Answers a command, with a value or with the reason for its failure. */
  reply(id: number, value: unknown, error?: string): void
  /** What the adapter has to set up for the top agent. */
  needs(): P.Needs
  /** The section of the top agent's system prompt. A user's prompt also renews the default limits. */
  beginPrompt(byUser: boolean, tools: string[], facts: P.ToolFacts[]): string
  /** The system prompt that a child is sent. `rewritten` is the top agent's, if an extension replaced it. */
  childPrompt(own: string, rewritten?: string | undefined | null): string
  /** Ends all delegation, because Pi is not as expected. The first call gives the message for the user. */
  reportUnsupported(version: string, cause: string): string | null
  /** A path that a shell can create if it can work in a workspace. */
  trialFile(): string
  /** Runs a recursion tool. Its failures are error results, never exceptions. */
  call(tool: string, args: unknown, caller: Json<P.Caller>): Soon<P.ToolOutput>
  /** Stops what a call in progress waits for. */
  cancel(call: number): void
  /** Stops every child, background ones too. */
  cancelAll(): void
  /** Waits until a model request may leave. `outgrown` is the cap that cut off an earlier attempt. */
  reserve(agent: string, request: Json<P.Request>, outgrown?: number | null): Soon<P.Permit>
  /** Tells the meter that the provider has answered a request with a status. */
  responded(id: number, response: Json<P.Response>): void
  /** Tells the meter that the model has begun to write, and what the provider has counted so far. */
  began(id: number, inputTokens: number, cached: number): void
  /** Whether the user's own requests to a provider have to share its limits with children. */
  isBusy(provider: string): boolean
  /** Counts the cost of a finished request, and says what follows, if anything. */
  settle(id: number, settlement: Json<P.Settlement>): P.Sequel | null
  /** The usage to add to Pi's totals. Each part is handed out once. */
  takeUsage(): P.ModelUsage[]
  /** Applies the user's command rules. Gives the reason to block the line, or null. */
  judge(call: P.CommandCall): Soon<string | null>
  /** A command line with its paths as the gates know them, or null if it names no workspace. */
  unmapText(text: string): string | null
  /** Undoes `unmapText` in a line that hooks may have changed since. */
  remap(typed: string, hooked: string): string
  /** A path in a workspace as the gates know it, or null for any other path. */
  unmap(path: string): string | null
  /** Where an agent's call of a file tool or of the shell acts. Throws if it may not run. */
  place(agent: string, use: P.ToolUse, typed?: string): Soon<P.Placement>
  /** What the model should read in place of a tool's output, or null. */
  reduce(agent: string, output: P.ShellOutput): Soon<string | null>
  /** Takes the agent definitions as they are now. */
  setDefinitions(files: Json<P.DefinitionFile[]>): void
  /** Looks at a child's turn. Gives what it has to read before its next request, or null. */
  afterTurn(agent: string, calls: Json<P.ToolCallEnd[]>): string | null
  /** What the title of an agent's dialog begins with, or null if the agent has been stopped. */
  dialogPrefix(agent: string): string | null
  /** Notes the tool that a child is running. */
  setActivity(agent: string, activity?: string | undefined | null): void
  /** Resolves when the top agent has a new message from the background, or none is to come. */
  drain(): Soon<null>
  /** Stops every child, waits for their edits to be kept, and closes all files. */
  shutdown(): Soon<null>
}

/** Decides when the top agent of a bounded run may take a turn. */
export declare class Turns {
  constructor(limits: unknown)
  /** Whether the next turn is allowed. */
  start(): boolean
  /** Whether it has to wait for the provider's quota. */
  isPaused(): boolean
  /** Takes the stop reason of a message, and says whether that used up a turn. */
  count(stop: string): boolean
  /** Takes whether the agent was aborted, and says whether the user did that. */
  settle(aborted: boolean): boolean
}

/** The declarations of the recursion tools, as a JSON array. */
export declare function tools(): string
