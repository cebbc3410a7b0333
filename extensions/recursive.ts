/**
 * The entry point: loads the Rust addon and starts the extension with it.
 *
 * Imports run one way, which tests/e2e/imports.test.ts checks: from this folder to `ui/`, and from both to `host/`.
 */

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Extension, isLoaded } from "./extension.ts";
import type { Addon } from "./host/session.ts";

const ROOT = join(import.meta.dirname, "..");

export default async function recursive(pi: ExtensionAPI): Promise<void> {
  // The ypi launcher brings one copy, and the user may have installed another.
  if (isLoaded(pi)) return;
  let addon: Addon;
  try {
    addon = loadAddon();
  } catch (error) {
    return (await import("./missing-addon.ts")).startWithoutAddon({ pi, root: ROOT, error, retry: recursive });
  }
  new Extension(pi, addon);
}

/** A checkout's own build, or else npm's prebuilt package. */
function loadAddon(): Addon {
  const load = createRequire(import.meta.filename);
  const own = join(ROOT, "native");
  const native = existsSync(own) ? own : load("../npm/prebuilt.cjs").directory();
  const binary = join(native, process.platform === "win32" ? "ypi.exe" : "ypi");
  return { ...load(join(native, "recursive.node")), package: ROOT, binary };
}
