/** The questions about the tickets, their true answers, and a score from 0 to 1 for an agent's reply. */

import type { Ticket } from "./tickets.ts";

export const INPUT = "tickets.txt";

interface Task {
  question: string;
  /** What an answer is made of. */
  item: RegExp;
  truth(tickets: Ticket[]): string[];
  score(given: string[], truth: string[]): number;
}

/** The F1 score: items left out and items made up both cost. */
function overlap(given: string[], truth: string[]): number {
  const named = new Set(given);
  return (2 * truth.filter((item) => named.has(item)).length) / (named.size + truth.length);
}

const OVERCHARGED = "that too much money was taken from them";

export const TASKS: Record<string, Task> = {
  find: {
    question: "Exactly one ticket reports a product that was dangerous in use. Give its id, such as T12.",
    item: /T\d+/g,
    truth: (tickets) => tickets.filter(({ topic }) => topic === "hazard").map(({ id }) => id),
    score: overlap,
  },
  count: {
    question: `In how many tickets does the customer report ${OVERCHARGED}? Give just the number.`,
    item: /\d[\d,]*/g,
    truth: (tickets) => [String(tickets.filter(({ topic }) => topic === "overcharged").length)],
    score: (given, [truth]) =>
      given.length === 1 ? 0.75 ** Math.abs(Number(given[0].replaceAll(",", "")) - Number(truth)) : 0,
  },
  pair: {
    question: `Find every pair of tickets from one customer where the earlier reports ${OVERCHARGED} and the later says that they are leaving. List them as in T12-T345, T67-T89.`,
    item: /T\d+-T\d+/g,
    truth: (tickets) =>
      [...Map.groupBy(tickets, ({ customer }) => customer).values()].flatMap((own) =>
        own.flatMap((first, at) =>
          own
            .slice(at + 1)
            .filter((later) => first.topic === "overcharged" && later.topic === "leaving")
            .map((later) => `${first.id}-${later.id}`),
        ),
      ),
    score: overlap,
  },
};

export function prompt({ question }: Task): string {
  return `${INPUT} holds support tickets, one a line, oldest first. Their wording varies, so go by meaning. ${question} End your reply with a line that starts with "ANSWER:" and holds only the answer.`;
}

export function grade(task: Task, reply: string, tickets: Ticket[]) {
  const last = [...reply.matchAll(/ANSWER\W*?:[\s*`]*(.*)/gi)].at(-1)?.[1] ?? "";
  const given =
    last
      .toUpperCase()
      .replace(/\s*[-–]\s*/g, "-")
      .match(task.item) ?? [];
  const truth = task.truth(tickets);
  return { score: task.score(given, truth), given, truth };
}
