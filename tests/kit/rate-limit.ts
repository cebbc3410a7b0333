/** A provider's limit on requests or input tokens, with the refusal and the headers that each provider gives. */

import type { FormatName } from "./wire/index.ts";

export interface RateLimitOptions {
  unit: "requests" | "tokens";
  most: number;
  ms: number;
  /** A window counts what came in the last `ms`. A bucket holds `most`, and fills evenly in `ms`. */
  kind: "window" | "bucket";
}

export interface Verdict {
  headers: Record<string, string>;
  refusal?: string;
}

export class RateLimit {
  private readonly options: RateLimitOptions;
  private accepted: { at: number; weight: number }[] = [];
  private missing = 0;
  private filledAt = 0;

  constructor(options: RateLimitOptions) {
    this.options = options;
  }

  judge(format: FormatName, tokens: number, now: number): Verdict {
    const { unit, most } = this.options;
    const weight = unit === "tokens" ? tokens : 1;
    const wait = weight > most ? 0 : this.msUntilRoomFor(weight, now);
    if (wait === 0 && weight <= most) {
      this.accepted.push({ at: now, weight });
      this.missing += weight;
    }
    const headers = this.stated(format, now);
    if (weight > most) return { headers, refusal: `Request too large on ${unit} per min` };
    if (wait === 0) return { headers };
    const seconds = (wait / 1000).toFixed(3);
    if (format === "google")
      return {
        headers,
        refusal: `You exceeded your current quota, please check your plan and billing details. Quota exceeded for metric: ${unit} per minute. Please retry in ${seconds}s.`,
      };
    const after: Verdict["headers"] =
      format === "anthropic"
        ? { "retry-after": String(Math.ceil(wait / 1000)) }
        : { "retry-after-ms": String(Math.ceil(wait)) };
    return { headers: { ...headers, ...after }, refusal: `Rate limit reached for ${unit} per min` };
  }

  private used(now: number): number {
    const { most, ms, kind } = this.options;
    this.accepted = this.accepted.filter(({ at }) => at > now - ms);
    [this.missing, this.filledAt] = [Math.max(0, this.missing - ((now - this.filledAt) * most) / ms), now];
    return kind === "bucket" ? this.missing : this.accepted.reduce((sum, { weight }) => sum + weight, 0);
  }

  private msUntilRoomFor(weight: number, now: number): number {
    const { most, ms, kind } = this.options;
    let excess = this.used(now) + weight - most;
    if (excess <= 0) return 0;
    if (kind === "bucket") return (excess * ms) / most;
    const last = this.accepted.find((request) => {
      excess -= request.weight;
      return excess <= 0;
    });
    return (last?.at ?? now) + ms - now;
  }

  private stated(format: FormatName, now: number): Verdict["headers"] {
    const { unit, most } = this.options;
    const [remaining, reset] = [String(Math.floor(most - this.used(now))), Math.ceil(this.msUntilRoomFor(most, now))];
    if (format === "google") return {};
    const name = (part: string): string =>
      format === "anthropic"
        ? `anthropic-ratelimit-${unit === "tokens" ? "input-tokens" : unit}-${part}`
        : `x-ratelimit-${part}-${unit}`;
    const when = format === "anthropic" ? new Date(Date.now() + reset).toISOString() : `${reset}ms`;
    return { [name("limit")]: String(most), [name("remaining")]: remaining, [name("reset")]: when };
  }
}
