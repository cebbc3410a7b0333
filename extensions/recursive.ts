/** Loads the Rust addon, and registers the recursion tools, how they are drawn, and `/rlm`. */

import type { ExtensionAPI, ToolRenderers } from "@earendil-works/pi-coding-agent";
import type { Addon } from "./host/top.ts";

const PRESENT = "pi-recursive:present";
const SUBCOMMANDS = ["doctor", "limits", "set", "read", "steer", "cancel", "diff", "apply", "discard"];

export default async function recursive(pi: ExtensionAPI): Promise<void> {
  // The ypi launcher brings one copy, and the user may have installed another.
  if (isPresent(pi)) return;

  const addon = loadAddon(pi);
  if (!addon) return;
  // Pi's loader takes an absolute path sooner than it resolves a relative one.
  const { DRAWN, Top }: typeof import("./host/top.ts") = await import(`${import.meta.dirname}/host/top.ts`);
  const top = new Top(pi, addon);
  pi.events.on(PRESENT, (later) => Object.assign(later as object, { present: true, top }));
  for (const declaration of JSON.parse(addon.tools())) top.register(declaration);

  pi.registerToolRenderer((tool, next): ToolRenderers | undefined => {
    if (!DRAWN.test(tool) || (top.live && top.live.ctx.mode !== "tui")) return next();
    return {
      renderCall: (...call) => top.drawn((ui) => ui.calls.heading(tool, ...call)),
      renderResult: (...result) => top.drawn((ui) => ui.calls.result(...result)),
    };
  });
  pi.registerMessageRenderer("rlm-result", (...message) => top.drawn((ui) => ui.calls.message(...message)));
  pi.registerCommand("rlm", {
    description: "Browse children and their changes, change limits, or check the installation",
    getArgumentCompletions: (prefix) =>
      SUBCOMMANDS.filter((name) => name.startsWith(prefix) && name !== prefix).map((value) => ({
        value,
        label: value,
      })),
    handler: async (args) => (await top.loadUi())?.command(args),
  });
}

function isPresent(pi: ExtensionAPI): boolean {
  const roll = { present: false };
  pi.events.emit(PRESENT, roll);
  return roll.present;
}

/** A checkout's own build, or else npm's prebuilt package. Without either, Pi still starts. */
function loadAddon(pi: ExtensionAPI): Addon | undefined {
  // An import would go through Pi's loader, which is slow enough to show in Pi's start-up.
  const { join } = process.getBuiltinModule("node:path");
  const load = process.getBuiltinModule("node:module").createRequire(import.meta.filename);
  const root = join(import.meta.dirname, "..");
  try {
    const own = join(root, "native");
    const native = process.getBuiltinModule("node:fs").existsSync(own) ? own : load("../npm/prebuilt.cjs").directory();
    const addon = load(join(native, "recursive.node"));
    return { ...addon, package: root, binary: join(native, process.platform === "win32" ? "ypi.exe" : "ypi") };
  } catch (error) {
    pi.on("tool_call", async (event, ctx) => {
      // A build may have ended since, or another copy may have loaded.
      if (isPresent(pi)) return undefined;
      return (await import("./host/missing.ts")).refuseUnjudged(pi, ctx, event, "its addon is not loaded");
    });
    const off = pi.on("session_start", async (event, ctx) => {
      off();
      await (await import("./host/missing.ts")).recover({ pi, event, ctx, root, error });
    });
    return undefined;
  }
}
