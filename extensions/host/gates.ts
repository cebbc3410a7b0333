/** Watches each tool call pass the user's `tool_call` hooks, which are called gates, and applies the command rules. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext, ToolCallEvent } from "@earendil-works/pi-coding-agent";
import { CONFIG_DIR_NAME, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { Verdict } from "./internals.ts";
import { commandOf } from "./shell.ts";

export const RECURSION_TOOLS = /^rlm_(query|map|jobs)$/;
/** Pi's own tools that act on files, and so have to act in a child's workspace. */
export const WORKSPACE_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"];

export class Gates {
  private readonly seen = new WeakSet<ToolCallEvent>();
  /** By the arguments of a call, what they were before the gates. */
  private readonly before = new WeakMap<object, { typed?: string; rewritten: boolean }>();

  /** `onPassed` gets the name of each tool that the gates have let pass. */
  constructor(
    { core, needs, internals }: Handles<"core" | "needs" | "internals">,
    onPassed: (tool: string) => void,
    agentOf: (call: string) => string,
  ) {
    internals.aroundGates(async (event, askGates) => {
      this.seen.add(event);
      const { toolName: tool, input } = event;
      const typed = commandOf(input);
      const given = RECURSION_TOOLS.test(tool) && JSON.stringify(input);
      const verdict = await askGates();
      if (verdict?.block) return verdict;
      this.before.set(input, { typed, rewritten: given !== false && given !== JSON.stringify(input) });
      onPassed(tool);
      // The rules hold for a command as it was typed, and as the gates leave it.
      const hooked = commandOf(input);
      if (!needs.rules || hooked === undefined) return verdict;
      const reason = await core.judge({ agent: agentOf(event.toolCallId), tool, typed: typed ?? hooked, hooked });
      return reason ? { block: true, reason } : verdict;
    });
  }

  hasSeen(event: ToolCallEvent): boolean {
    return this.seen.has(event);
  }

  /** The command line in these arguments, as it was before the gates. */
  typedCommand(args: object): string | undefined {
    return this.before.get(args)?.typed;
  }

  /** Whether a gate has changed these arguments of a recursion tool, perhaps to put a secret back. */
  hasRewritten(args: object): boolean {
    return this.before.get(args)?.rewritten === true;
  }
}

/** Blocks a command that cannot be checked against the user's rules, if there are any. */
export function refuseUnchecked(pi: ExtensionAPI, ctx: ExtensionContext, event: ToolCallEvent, cause: string): Verdict {
  if (commandOf(event.input) === undefined) return undefined;
  const hasRules = Object.values(ownSettings(pi, ctx.cwd)).some((own) => {
    const { deny, ask } = Object(own);
    return [deny, ask].flat().some(Boolean);
  });
  const reason = `No command may run: pi-recursive cannot apply the user's \`deny\` and \`ask\` rules, because ${cause}. Tell the user; \`ypi doctor\` gives the fix.`;
  return hasRules || unparsedRules(ctx) ? { block: true, reason } : undefined;
}

/** The key `recursive` of Pi's settings: with a trusted project's merged in, and as the user wrote it. */
export function ownSettings(pi: ExtensionAPI, cwd: string): { merged: unknown; global: unknown } {
  const own = (settings: object): unknown => (settings as { recursive?: unknown }).recursive;
  const merged = own(pi.getSettings());
  const global = merged === undefined ? undefined : own(SettingsManager.create(cwd, getAgentDir()).getGlobalSettings());
  return { merged, global };
}

/** A settings file that has command rules but is not JSON. Pi takes it for an empty one, and only warns. */
export function unparsedRules(ctx: ExtensionContext): string | undefined {
  const dirs = [getAgentDir(), ...(ctx.isProjectTrusted() ? [join(ctx.cwd, CONFIG_DIR_NAME)] : [])];
  return dirs
    .map((dir) => join(dir, "settings.json"))
    .find((file) => {
      let text = "";
      try {
        text = readFileSync(file, "utf8");
        JSON.parse(text.replace(/^\ufeff/, ""));
        return false;
      } catch {
        // UTF-16, which Pi cannot read either, has a NUL beside each letter.
        return /\b(deny|ask)["']?\s*:/.test(text.replaceAll("\0", ""));
      }
    });
}
