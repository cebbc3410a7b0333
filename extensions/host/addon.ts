/** Finds and loads the Rust addon. */

import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export type Addon = typeof import("../../index.d.ts") & {
  /** This package's directory, and its `ypi` program. */
  package: string;
  binary: string;
};

/** Without the addon, the user gets one message and Pi still starts. */
export function loadAddon(pi: ExtensionAPI): Addon | undefined {
  const root = join(fileURLToPath(import.meta.url), "..", "..", "..");
  const native = join(root, "native");
  try {
    const addon = createRequire(import.meta.url)(join(native, "recursive.node"));
    return { ...addon, package: root, binary: join(native, process.platform === "win32" ? "ypi.exe" : "ypi") };
  } catch (error) {
    const text = `pi-recursive cannot load its addon: ${String(error).split("\n")[0]}. Run \`npm run build\` in ${root}.`;
    pi.on("session_start", (_, ctx) => (ctx.hasUI ? ctx.ui.notify(text, "error") : console.error(text)));
    return undefined;
  }
}
