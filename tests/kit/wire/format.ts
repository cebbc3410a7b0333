/** What each wire format of the scripted model has to provide. */

// biome-ignore lint/suspicious/noExplicitAny: a request's body is read freely
export type Body = any;

export interface Message {
  role: string;
  text: string;
}

export interface Tokens {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
}

/** A part of the prompt as the provider's cache sees it. `isMarked` asks for a cache entry that ends with it. */
export interface Block {
  text: string;
  isMarked: boolean;
}

export interface Parsed {
  model: string;
  system: string;
  tools: string[];
  messages: Message[];
  maxTokens: number;
  blocks: Block[];
}

export interface Streamed {
  number: number;
  model: string;
  /** The text, in the parts in which it is sent. */
  parts: string[];
  calls: [string, object][];
  cut: boolean;
  tier?: string;
  /** The usage at the end, and what of it is reported at the start. */
  tokens?: Tokens;
  early?: Tokens;
}

export interface Format {
  parse(body: Body, url: string): Parsed;
  /** The events before the text, those of each part of it, and those after it. */
  events(answer: Streamed): { head: object[]; parts: object[]; tail: object[] };
  /** The events of an error that comes after the status 200. */
  failure(type: string): object[];
  /** What follows the last event. */
  ending?: string;
}

export function textOf(content: Body): string {
  return typeof content === "string" ? content : (content ?? []).map((part: Body) => part.text ?? "").join("");
}

export function toBlock(role: string, part: Body): Block {
  const { cache_control, prompt_cache_breakpoint, ...rest } =
    typeof part === "string" ? ({ text: part } as Body) : part;
  return {
    text: `${role}:${rest.text ?? JSON.stringify(rest)}`,
    isMarked: Boolean(cache_control ?? prompt_cache_breakpoint),
  };
}

/** The blocks of a message, with one more for its other fields if it has any. */
export function blocksOf({ role, content, ...rest }: Body): Block[] {
  const parts = [content ?? [], Object.keys(rest).length > 0 ? rest : []].flat();
  return parts.map((part) => toBlock(role, part));
}

/** Takes the system messages out of a conversation. */
export function withSystem(first: string, all: Message[]): Pick<Parsed, "system" | "messages"> {
  const isSystem = ({ role }: Message): boolean => role === "system" || role === "developer";
  return {
    system: [first, ...all.filter(isSystem).map(({ text }) => text)].join(""),
    messages: all.filter((message) => !isSystem(message)),
  };
}
