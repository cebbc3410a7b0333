/** Customer queries with their intents: the CSV that `BANKING77` names, or else made-up rows of that file's shape. */

import { readFileSync } from "node:fs";
import { seeded } from "../tests/kit/index.ts";

export interface Query {
  text: string;
  intent: string;
}

const THINGS = [
  "card",
  "transfer",
  "top_up",
  "refund",
  "pin",
  "cash",
  "account",
  "exchange",
  "payment",
  "debit",
  "limit",
];
const TROUBLES = ["not_arrived", "declined", "pending", "fee_charged", "not_recognised", "cancelled", "how_to_change"];

function madeUp(): Query[] {
  const random = seeded(77);
  return THINGS.flatMap((thing) => TROUBLES.map((trouble) => `${thing}_${trouble}`)).flatMap((intent) =>
    Array.from({ length: 40 }, (_, n) => ({
      text: `Day ${n + 1}, about my ${intent.replaceAll("_", " ")}${", please".repeat(random() * 4)}`,
      intent,
    })),
  );
}

export function queries(): Query[] {
  if (!process.env.BANKING77) return madeUp();
  const rows = readFileSync(process.env.BANKING77, "utf8").matchAll(/^(?:"((?:[^"]|"")*)"|([^",\n]*)),(.+?)\r?$/gm);
  return [...rows]
    .slice(1)
    .map(([, quoted, plain, intent]) => ({ text: (plain ?? quoted.replaceAll('""', '"')).trim(), intent }));
}

export function asCsv(rows: Query[]): string {
  return `text,category\n${rows.map(({ text, intent }) => `"${text.replaceAll('"', '""')}",${intent}\n`).join("")}`;
}
