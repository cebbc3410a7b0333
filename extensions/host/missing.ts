/**
 * What happens when the addon does not load. A copy from git has the source and no addon, after its
 * install and again after each update, and can count on no install script, so it is built here.
 * Anything else gets one message. Until it loads, no command runs that the user's rules would have to judge.
 */

import { spawn, spawnSync } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { ExtensionAPI, ExtensionContext, SessionStartEvent, ToolCallEvent } from "@earendil-works/pi-coding-agent";
import recursive from "../recursive.ts";
import type { Verdict } from "./internals.ts";
import { commandOf, ownSettings, unparsedRules } from "./top.ts";

/** The session that started without the addon. */
interface Missing {
  pi: ExtensionAPI;
  event: SessionStartEvent;
  ctx: ExtensionContext;
  root: string;
  error: unknown;
}

const NAME = "pi-recursive";

export async function recover(missing: Missing): Promise<void> {
  const { pi, ctx, root } = missing;
  const anotherCopy = pi.getAllTools().some(({ name }) => name === "rlm_query");
  if (anotherCopy) return;
  const obstacle = whyNotBuild(missing);
  if (obstacle) return giveUp(ctx, `is off. ${obstacle}`);

  tell(ctx, "is building its Rust addon, which takes a few minutes, once.", "info");
  if (!ctx.hasUI) {
    const failure = await build(root, true);
    return failure ? giveUp(ctx, failure) : joinSession(missing);
  }
  // A user at the screen can work meanwhile.
  let open = true;
  pi.on("session_shutdown", () => {
    open = false;
  });
  ctx.ui.setStatus(NAME, `building ${NAME}`);
  void build(root, false).then((failure) => {
    if (!open) return;
    ctx.ui.setStatus(NAME, undefined);
    tell(ctx, failure ?? "is built. Run /reload to use it.", failure ? "error" : "info");
  });
}

/** Blocks a command that cannot be judged, if the user has rules for commands. */
export function refuseUnjudged(pi: ExtensionAPI, ctx: ExtensionContext, event: ToolCallEvent, cause: string): Verdict {
  if (commandOf(event.input) === undefined) return undefined;
  const hasRules = Object.values(ownSettings(pi, ctx.cwd)).some((own) => {
    const { deny, ask } = Object(own);
    return [deny, ask].flat().some(Boolean);
  });
  const reason = `No command may run: ${NAME} cannot apply the user's \`deny\` and \`ask\` rules, because ${cause}. Tell the user; \`ypi doctor\` gives the fix.`;
  return hasRules || unparsedRules(ctx) ? { block: true, reason } : undefined;
}

/** A Pi that was started for a shell command or a bounded run must not reach a model without the meter. */
function giveUp(ctx: ExtensionContext, text: string): void {
  const { serve, run } = JSON.parse(process.env.YPI_LAUNCH || "{}");
  if (!serve && !run) {
    tell(ctx, text, "error");
    return;
  }
  console.error(`${NAME} ${text}`);
  process.exit(1);
}

function tell(ctx: ExtensionContext, text: string, level: "info" | "error"): void {
  if (ctx.hasUI) ctx.ui.notify(`${NAME} ${text}`, level);
  else console.error(`${NAME} ${text}`);
}

function whyNotBuild({ root, error }: Missing): string | undefined {
  const cause = (error instanceof Error ? error.message : String(error)).split("\n")[0];
  const manifest = join(root, "Cargo.toml");
  const unloadable = `Its addon does not load (${cause}).`;
  if (!existsSync(manifest)) {
    const explained = (error as NodeJS.ErrnoException).code === "NO_PREBUILT";
    return explained ? cause : `${unloadable} Install it again, or from the source (docs/install.md in ${root}).`;
  }
  const native = join(root, "native");
  if (existsSync(join(native, "recursive.node")))
    return `${unloadable} Delete ${native} and start Pi again to rebuild it.`;
  if (spawnSync("cargo", ["--version"], { stdio: "ignore" }).status === 0) return undefined;
  const version = readFileSync(manifest, "utf8").match(/^rust-version = "(.*)"/m)?.[1];
  return `A copy from git builds its own addon, and cargo is not on PATH. Install Rust ${version} or later (https://rustup.rs) and start Pi again.`;
}

/** Resolves with what went wrong, if anything. Only a build that is `awaited` keeps Pi alive. */
function build(root: string, awaited: boolean): Promise<string | undefined> {
  const log = join(root, "target", "build.log");
  mkdirSync(dirname(log), { recursive: true });
  const output = openSync(log, "w");
  const child = spawn(process.execPath, [join(root, "scripts", "build.ts")], {
    stdio: ["ignore", output, output],
    // Pi's single-file build is a Bun that runs scripts only when told so.
    env: { ...process.env, BUN_BE_BUN: "1", CARGO_TERM_COLOR: "never" },
  });
  closeSync(output);
  if (!awaited) child.unref();
  return new Promise((resolve) => {
    const failed = (cause: string): void =>
      resolve(`is off. Its addon did not build (${cause}). Mend what ${log} reports, and start Pi again.`);
    const firstError = (): string | undefined =>
      existsSync(log) ? readFileSync(log, "utf8").match(/^error.*/m)?.[0] : undefined;
    child.on("error", (error) => failed(error.message));
    child.on("exit", (code, signal) => (code === 0 ? resolve(undefined) : failed(firstError() ?? `${signal ?? code}`)));
  });
}

/** Loads the extension again, and gives it the start of the session, which it has missed. */
async function joinSession({ pi, event, ctx }: Missing): Promise<void> {
  type Handler = (event: SessionStartEvent, ctx: ExtensionContext) => unknown;
  const missed: Handler[] = [];
  const on = (name: "session_start", handler: Handler): unknown => {
    if (name === "session_start") missed.push(handler);
    return pi.on(name, handler as () => void);
  };
  await recursive({ ...pi, on } as ExtensionAPI);
  for (const handler of missed) await handler(event, ctx);
}
