import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Core } from "../../index.d.ts";
import type { Internals } from "./internals.ts";
import type { Needs } from "./protocol.d.ts";

/** The ways to reach Pi and the addon, which stay the same for a whole session. A part names those that it uses. */
export type Handles<Used extends keyof All = keyof All> = Readonly<Pick<All, Used>>;

interface All {
  pi: ExtensionAPI;
  ctx: ExtensionContext;
  core: Core;
  needs: Needs;
  internals: Internals;
  /** Ends all delegation, because Pi did something that could bypass a limit or a gate. */
  reportUnsupported(cause: string): void;
}
