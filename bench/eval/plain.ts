/**
 * The one extension that the evaluation adds to plain Pi. It gives the model nothing: it keeps an installed
 * pi-recursive out, stops Pi before the first request past its share, and writes down how the run went.
 */

import { writeFileSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Outcome } from "./agents.ts";

export default function plain(pi: ExtensionAPI): void {
  const { share, file } = JSON.parse(process.env.EVAL_RUN ?? "");
  pi.events.on("pi-recursive:present", (roll) => Object.assign(roll as object, { present: true }));

  const note = (ctx: ExtensionContext, error?: string): number => {
    const outcome: Outcome = { answer: "", usd: 0, children: 0, error };
    let [usd, tokens] = [0, 0];
    for (const entry of ctx.sessionManager.getEntries()) {
      const paid = entry.type === "message" ? entry.message : entry;
      if ("usage" in paid && paid.usage) [usd, tokens] = [usd + paid.usage.cost.total, tokens + paid.usage.totalTokens];
      if ("role" in paid && paid.role === "assistant") {
        outcome.answer = paid.content.map((part) => (part.type === "text" ? part.text : "")).join("");
        outcome.error = error ?? paid.errorMessage;
      }
    }
    writeFileSync(file, JSON.stringify({ ...outcome, usd: usd === 0 && tokens > 0 ? null : usd }));
    return usd;
  };
  pi.on("before_provider_request", (_, ctx) => {
    if (note(ctx, "It ended during a request") < share) return;
    note(ctx, "Budget exceeded");
    process.exit(1);
  });
  pi.on("agent_settled", (_, ctx) => void note(ctx));
}
