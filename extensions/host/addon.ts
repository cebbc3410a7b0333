/** Finds and loads the Rust addon: a checkout's own build, or else npm's prebuilt package. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

// An import would go through Pi's loader, which is slow enough to show in Pi's start-up.
const { existsSync } = process.getBuiltinModule("node:fs");
const { createRequire } = process.getBuiltinModule("node:module");
const { join } = process.getBuiltinModule("node:path");

export type Addon = typeof import("../../index.d.ts") & {
  /** This package's directory, and its `ypi` program. */
  package: string;
  binary: string;
};

/** Without the addon Pi still starts, and missing.ts builds it or tells the user what to do. */
export function loadAddon(pi: ExtensionAPI): Addon | undefined {
  const root = join(import.meta.dirname, "..", "..");
  const load = createRequire(import.meta.filename);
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
