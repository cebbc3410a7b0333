/**
 * What happens when the addon does not load. A copy from git has the source and no addon, after its
 * install and again after each update, and can count on no install script, so it is built here.
 * Anything else gets one message. Until it loads, no command runs that the user's rules would have to judge.
 */

import { spawn, spawnSync } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { ExtensionAPI, ExtensionContext, SessionStartEvent } from "@earendil-works/pi-coding-agent";
import { isLoaded } from "./extension.ts";
import { refuseUnchecked } from "./host/gates.ts";

interface MissingAddon {
  pi: ExtensionAPI;
  root: string;
  error: unknown;
  /** Loads the extension again. */
  retry(pi: ExtensionAPI): Promise<void>;
}

const NAME = "pi-recursive";

export function startWithoutAddon(missing: MissingAddon): void {
  const { pi } = missing;
  // A build may have ended since, or another copy may have loaded.
  pi.on("tool_call", (event, ctx) =>
    isLoaded(pi) ? undefined : refuseUnchecked(pi, ctx, event, "its addon is not loaded"),
  );
  const off = pi.on("session_start", (event, ctx) => {
    off();
    return recover(missing, event, ctx);
  });
}

async function recover(missing: MissingAddon, event: SessionStartEvent, ctx: ExtensionContext): Promise<void> {
  const { pi, root } = missing;
  const anotherCopy = pi.getAllTools().some(({ name }) => name === "rlm_query");
  if (anotherCopy) return;
  const obstacle = whyNotBuild(missing);
  if (obstacle) return giveUp(ctx, `is off. ${obstacle}`);

  tell(ctx, "is building its Rust addon, which takes a few minutes, once.", "info");
  if (!ctx.hasUI) {
    const failure = await build(root, true);
    return failure ? giveUp(ctx, failure) : joinSession(missing, event, ctx);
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

/** A Pi that was started for a shell command or a bounded run must not reach a model without the meter. */
function giveUp(ctx: ExtensionContext, text: string): void {
  const { serve, run } = JSON.parse(process.env.YPI_LAUNCH || "{}");
  if (serve || run) {
    console.error(`${NAME} ${text}`);
    process.exit(1);
  }
  tell(ctx, text, "error");
}

function tell(ctx: ExtensionContext, text: string, level: "info" | "error"): void {
  if (ctx.hasUI) ctx.ui.notify(`${NAME} ${text}`, level);
  else console.error(`${NAME} ${text}`);
}

function whyNotBuild({ root, error }: MissingAddon): string | undefined {
  const cause = (error instanceof Error ? error.message : String(error)).split("\n")[0];
  const manifest = join(root, "Cargo.toml");
  const unloadable = `Its addon does not load (${cause}).`;
  if (!existsSync(manifest)) {
    const explained = (error as NodeJS.ErrnoException).code === "NO_PREBUILT";
    return explained
      ? cause
      : `${unloadable} Install it again, or from the source (docs/reference/install.md in ${root}).`;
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
async function joinSession(
  { pi, retry }: MissingAddon,
  event: SessionStartEvent,
  ctx: ExtensionContext,
): Promise<void> {
  type Handler = (event: SessionStartEvent, ctx: ExtensionContext) => unknown;
  const missed: Handler[] = [];
  const on = (name: "session_start", handler: Handler): unknown => {
    if (name === "session_start") missed.push(handler);
    return pi.on(name, handler as () => void);
  };
  await retry({ ...pi, on } as ExtensionAPI);
  for (const handler of missed) await handler(event, ctx);
}
