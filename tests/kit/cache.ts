/**
 * A provider's prompt cache, by its documented rules. A token is four bytes. An entry can be read once the answer to
 * the request that wrote it has begun, and has at least 1,024 tokens.
 *
 * - Anthropic: an entry ends at a marked block. A request looks for one at each of its marks, of which it may have
 *   four, and at the 20 blocks before each. A write costs extra.
 * - OpenAI from GPT-5.6 on: likewise, but it looks any way back, and the last message is marked unless the mode is
 *   `explicit`. Each `prompt_cache_key` has its own entries.
 * - Older OpenAI models, and Google: any common start is found, in steps of 128 tokens, and a write costs nothing.
 */

import { createHash } from "node:crypto";
import type { Block, FormatName, Tokens } from "./wire/index.ts";

const LEAST_TOKENS = 1024;
const STEP_BYTES = 128 * 4;
const LOOKBACK = 20;

export interface Cached {
  tokens: Omit<Tokens, "output">;
  /** Makes the request's entries readable. */
  write(): void;
}

interface Prompt {
  format: FormatName;
  model: string;
  blocks: Block[];
  key?: string;
  mode?: string;
  chargesForWrites: boolean;
}

export class PromptCache {
  private readonly entries = new Set<string>();

  look({ format, model, blocks, key, mode, chargesForWrites }: Prompt): Cached {
    const whole = blocks.map(({ text }) => text).join("");
    const steps = (): Block[] =>
      Array.from({ length: whole.length / STEP_BYTES }, (_, step) => ({
        text: whole.slice(step * STEP_BYTES, (step + 1) * STEP_BYTES),
        isMarked: true,
      }));
    const [hash, hasImplicitMark] = [
      createHash("sha1").update(`${model} ${key}`),
      format === "responses" && mode !== "explicit",
    ];
    let bytes = 0;
    const ends = (chargesForWrites ? blocks : steps()).map(({ text, isMarked }, index, all) => {
      bytes += text.length;
      const id = hash.update(`${text}\0`).copy().digest("hex");
      return { id, tokens: Math.ceil(bytes / 4), isMarked: isMarked || (hasImplicitMark && index === all.length - 1) };
    });
    if (format === "anthropic" && ends.filter(({ isMarked }) => isMarked).length > 4)
      throw new Error("A maximum of 4 blocks with cache_control may be provided");
    const reach = format === "anthropic" ? LOOKBACK : ends.length;
    const isNearMark = (index: number): boolean =>
      ends.slice(index, index + reach + 1).some(({ isMarked }) => isMarked);
    const cacheRead = ends.findLast(({ id }, index) => this.entries.has(id) && isNearMark(index))?.tokens ?? 0;
    const written = ends.filter(({ isMarked, tokens }) => isMarked && tokens >= LEAST_TOKENS && tokens > cacheRead);
    const cacheWrite = chargesForWrites && written.length > 0 ? written[written.length - 1].tokens - cacheRead : 0;
    return {
      tokens: { input: Math.ceil(whole.length / 4) - cacheRead - cacheWrite, cacheRead, cacheWrite },
      write: () => {
        for (const { id } of written) this.entries.add(id);
      },
    };
  }
}
