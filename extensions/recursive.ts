/** Registers the recursion tools, and gives each Pi session a supervisor in the addon. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { loadAddon } from "./host/addon.ts";
import { Top } from "./host/top.ts";
import { registerUi } from "./ui/index.ts";

const PRESENT = "pi-recursive:present";

export default function recursive(pi: ExtensionAPI): void {
  // The ypi launcher brings one copy, and the user may have installed another.
  const roll = { present: false };
  pi.events.emit(PRESENT, roll);
  if (roll.present) return;

  const addon = loadAddon(pi);
  if (!addon) return;
  pi.events.on(PRESENT, (later) => Object.assign(later as object, { present: true }));
  const top = new Top(pi, addon);
  for (const declaration of JSON.parse(addon.tools())) top.register(declaration);
  registerUi(pi, top);
}
