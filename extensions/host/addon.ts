/** Finds and loads the Rust addon: a checkout's own build, or else npm's prebuilt package. */

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export type Addon = typeof import("../../index.d.ts") & {
  /** This package's directory, and its `ypi` program. */
  package: string;
  binary: string;
};

/** Without the addon Pi still starts, and missing.ts builds it or tells the user what to do. */
export function loadAddon(pi: ExtensionAPI): Addon | undefined {
  const root = join(fileURLToPath(import.meta.url), "..", "..", "..");
  const load = createRequire(import.meta.url);
  try {
    const own = join(root, "native");
    const native = existsSync(own) ? own : load("../../npm/prebuilt.cjs").directory();
    const addon = load(join(native, "recursive.node"));
    return { ...addon, package: root, binary: join(native, process.platform === "win32" ? "ypi.exe" : "ypi") };
  } catch (error) {
    const off = pi.on("session_start", async (event, ctx) => {
      off();
      await (await import("./missing.ts")).recover({ pi, event, ctx, root, error });
    });
    return undefined;
  }
}
