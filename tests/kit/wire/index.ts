/** The wire formats of the scripted model, and how their events are written. */

import { anthropic } from "./anthropic.ts";
import { chat } from "./chat.ts";
import { google } from "./google.ts";
import { responses } from "./responses.ts";

export type { Block, Message, Parsed, Tokens } from "./format.ts";

export const FORMATS = { anthropic, chat, google, responses };
export type FormatName = keyof typeof FORMATS;

export function formatAt(url: string): FormatName {
  if (url.includes(":streamGenerateContent")) return "google";
  return url.includes("/messages") ? "anthropic" : url.includes("/responses") ? "responses" : "chat";
}

export function eventLines(events: object[]): string {
  const line = (event: object): string =>
    `${"type" in event ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
  return events.map(line).join("");
}
