import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Top } from "../host/top.ts";

export function registerUi(_pi: ExtensionAPI, _top: Top): void {}
