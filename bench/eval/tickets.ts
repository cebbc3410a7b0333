/**
 * The evaluation's input: support tickets, made from a seed. A ticket's topic has many wordings and no
 * keyword, and its opening words often deny another topic, so searching misleads and reading does not.
 */

import { seeded } from "../../tests/kit/index.ts";

/** Any first half goes with any second half. */
export const WORDINGS = {
  late: [
    ["My order", "The kettle I paid for", "What I bought last month", "The box"],
    ["has still not turned up", "is two weeks overdue", "never left your warehouse", "missed its promised date again"],
  ],
  damaged: [
    ["The lamp", "The heater", "What came out of the box", "The mirror"],
    ["was in three pieces", "has a crack down one side", "looks as if it had been dropped", "came badly dented"],
  ],
  login: [
    ["Your site", "The app", "My account page", "The sign-in form"],
    ["rejects my password", "will not let me in", "keeps saying that I do not exist", "never sends the code"],
  ],
  praise: [
    ["Your courier", "The new charger", "Everything about the last order", "Your help desk"],
    ["made my week", "could not have been better", "deserves five stars", "is why I will never leave"],
  ],
  overcharged: [
    ["My statement shows that", "According to my bank,", "I see that", "For a single order"],
    [
      "you took the money twice",
      "two equal payments went out",
      "I paid more than the price",
      "an extra sum left my card",
    ],
  ],
  leaving: [
    ["After all these years", "As of today", "I have thought it over, and", "Please note that"],
    ["I am done with you", "I want my account closed", "I will be shopping elsewhere", "my membership should end"],
  ],
  hazard: [
    ["The heater", "The lamp", "The new charger", "The kettle I paid for"],
    ["gave my arm a jolt", "left a black mark on the wall", "filled the room with fumes", "melted its own plug"],
  ],
};

export type Topic = keyof typeof WORDINGS;

/** Each with the topic that it denies, and so never opens. */
const OPENINGS: [string, Topic?][] = [
  ["Hello."],
  ["Good morning."],
  ["Writing once more."],
  ["A short note."],
  ["I was not charged twice, as I first feared.", "overcharged"],
  ["The price on my statement is right.", "overcharged"],
  ["I am not leaving.", "leaving"],
  ["Do not close my account.", "leaving"],
  ["Nothing is unsafe, and there was no smoke or fire.", "hazard"],
  ["Delivery was quick.", "late"],
];

export interface Ticket {
  id: string;
  customer: string;
  topic: Topic;
  text: string;
}

const BYTES_PER_TICKET = 85;
const EVERYDAY: Topic[] = ["late", "damaged", "login", "praise"];

export function line({ id, customer, text }: Ticket): string {
  return `${id} ${customer}: ${text}\n`;
}

/** About `bytes` of tickets, 100 at least. Just one reports a hazard, and some customers leave after an overcharge. */
export function tickets(seed: number, bytes: number): Ticket[] {
  // Neighbouring seeds would otherwise begin alike.
  const random = seeded(Math.imul(seed, 0x9e3779b1));
  const below = (limit: number): number => Math.floor(random() * limit);
  const pick = <T>(from: T[]): T => from[below(from.length)];
  const total = Math.max(100, Math.round(bytes / BYTES_PER_TICKET));
  const anyone = (): string => `customer-${1 + below(total / 4)}`;

  const made = Array.from({ length: total }, () => {
    const chance = random();
    const topic: Topic = chance < 0.02 ? "overcharged" : chance < 0.03 ? "leaving" : pick(EVERYDAY);
    return { customer: anyone(), topic };
  });
  const places = new Set<number>();
  while (places.size < 11) places.add(below(total));
  const [hazard, ...paired] = places;
  made[hazard].topic = "hazard";
  for (let at = 0; at < paired.length; at += 2) {
    const customer = anyone();
    made[Math.min(paired[at], paired[at + 1])] = { customer, topic: "overcharged" };
    made[Math.max(paired[at], paired[at + 1])] = { customer, topic: "leaving" };
  }
  return made.map(({ customer, topic }, index) => ({
    id: `T${index + 1}`,
    customer,
    topic,
    text: `${pick(OPENINGS.filter(([, denied]) => denied !== topic))[0]} ${WORDINGS[topic].map(pick).join(" ")}.`,
  }));
}
