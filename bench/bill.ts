/** What children cost at a provider with a prompt cache, beside the peers. The bill is the server's, without the top agent's. */

import { CATALOGUE, type Call, call, PRICE, type Request } from "../tests/kit/index.ts";
import { inWorld, round, startPi, verdict } from "./measure.ts";
import { ours, type Product, peers } from "./products.ts";

const prose = (tokens: number, topic: string): string =>
  Array.from(
    { length: tokens / 20 },
    (_, n) => `${`Clause ${n} of the ${topic} binds both parties`.padEnd(79, " and")}\n`,
  ).join("");
const tasks = (count: number, text = ""): string[] =>
  Array.from({ length: count }, (_, n) => `Child task ${n}. ${text}`);
const files = { "contract.txt": prose(10_000, "contract"), "notes.txt": prose(200, "notes") };
const read = (path: string) => call("read", { path });

interface Job {
  prompt: string;
  children: number;
  calls(product: Product): Call[];
  /** The calls that a child makes before it answers. */
  turns(product: Product): object[];
}

const JOBS: Record<string, Job> = {
  "8 forks of 25,000 tokens": {
    prompt: `Top\n${prose(25_000, "talk")}`,
    children: 8,
    calls: (product) => product.calls(tasks(8), true),
    turns: () => [],
  },
  // A peer's child has no way to be handed a file, so it reads it.
  "8 questions on 10,000 tokens": {
    prompt: "Top",
    children: 8,
    calls: (product) =>
      product === ours
        ? tasks(8).map((prompt) => ["rlm_query", { prompt, context_file: "contract.txt", tools: "none" }])
        : product.calls(tasks(8, "See contract.txt.")),
    turns: (product) => (product === ours ? [] : [read("contract.txt")]),
  },
  "32 siblings of 3 turns": {
    prompt: "Top",
    children: 32,
    calls: (product) => product.calls(tasks(32)),
    turns: () => [read("notes.txt"), read("notes.txt")],
  },
};

function bill(model: string, product: Product, job: Job): Promise<{ dollars: number; seconds: number }> {
  const [children, answer] = [[] as Request[], "word".repeat(50)];
  let answered = 0;
  const script = (request: Request) => {
    if (!request.task.includes("Child task")) return request.turn ? "done" : { calls: job.calls(product) };
    children.push(request);
    const step = job.turns(product)[request.turn];
    answered += step ? 0 : 1;
    return step ?? answer;
  };
  const catalogue = { model, firstTokenMs: 1000, tokensPerSecond: 100 };
  const options = {
    repo: "git" as const,
    files: { ...files, ...product.wide },
    product: ["-e", product.path],
    catalogue,
  };
  return inWorld(script, options, async (world) => {
    const pi = await startPi(world, job.prompt).ended;
    if (answered < job.children)
      throw new Error(`${product.name} ran ${answered} children: ${world.model.requests.at(-1)?.results} ${pi.stderr}`);
    const price = world.model.provider?.price ?? PRICE;
    const costs = children.flatMap(({ tokens }) =>
      Object.entries(tokens ?? {}).map(([kind, count]) => count * price[kind as "input"]),
    );
    const seconds = (Math.max(...children.map(({ ended }) => ended ?? 0)) - children[0].at) / 1000;
    return { dollars: costs.reduce((sum, cost) => sum + cost) / 1e6, seconds };
  });
}

for (const model of [CATALOGUE.anthropic, CATALOGUE.responses]) {
  for (const [name, job] of Object.entries(JOBS)) {
    const rows = [];
    for (const product of [ours, ...peers]) {
      const { dollars, seconds } = await bill(model, product, job);
      rows.push({ product: product.name, dollars: round(dollars, 4), seconds: round(seconds) });
    }
    console.table(rows);
    const ratio = rows[0].dollars / Math.min(...rows.slice(1).map(({ dollars }) => dollars));
    verdict(`${model}, ${name}, against the cheapest peer`, ratio, "at most 0.5", ratio <= 0.5);
  }
}
