/** One child with and without tool calls, 64 children and start-up, beside the peers: all at default settings, in a git repository, in one run. */

import { once } from "node:events";
import { call, type Options, PI, type Request, type Running } from "../tests/kit/index.ts";
import { inWorld, median, megabytes, round, startPi, verdict } from "./measure.ts";
import { ours, type Product, peers, piExample } from "./products.ts";

const TRIPS = 40;
const CHILDREN = 64;
const MODEL_MS = 500;
const ROUNDS = 7;
const STARTS = 41;
const EMPTY = ["-e", "../empty.ts"];

const others = [...peers, piExample];

const files = {
  "a.txt": "a\n",
  "../agent/agents/plain.md": "---\nname: plain\ndescription: Does the task\n---\n",
  "../empty.ts": "export default () => {};",
};
const options = (product: Product): Options => ({ repo: "git", files, product: ["-e", product.path] });

/** The milliseconds between each answer that starts children and the top agent's next request, and Pi's peak memory. */
function turns(
  product: Product,
  count: number,
  children: number,
  delay: number,
  toolCalls = 0,
): Promise<{ gaps: number[]; mb: number }> {
  const top: Request[] = [];
  let [pi, mb, answered]: [Running | undefined, number, number] = [undefined, 0, 0];
  const script = (request: Request) => {
    const isChild = request.messages[0].text !== "Top";
    if (isChild && request.turn < toolCalls) return call("read", { path: "a.txt" });
    if (isChild) return { text: `answer-${++answered}`, delay };
    if (top.push(request) <= count)
      return { calls: product.calls(Array.from({ length: children }, (_, n) => `Child task ${top.length}.${n}`)) };
    mb = megabytes(pi as Running, "VmHWM");
    return "done";
  };
  return inWorld(script, options(product), async (world) => {
    pi = startPi(world, "Top");
    await pi.ended;
    // Under this load, a peer that starts a process for each child may lose one or two.
    if (answered < count * children * (product.once ? 0.9 : 1))
      throw new Error(`${product.name} ran ${answered} children: ${top.at(-1)?.results[0]} ${pi.stderr}`);
    return { gaps: top.slice(1, count + 1).map((request, index) => request.at - (top[index].ended ?? 0)), mb };
  });
}

/** From the start of the process to its first request, and that request's size. Runs alternate, so drift hits all alike. */
function startUps(
  loads: Record<string, string[]>,
  starts: number,
): Promise<Record<string, { ms: number; bytes: number }>> {
  return inWorld(
    () => "hello",
    options(ours),
    async (world) => {
      const times = Object.values(loads).map((): number[] => []);
      const sizes: number[] = [];
      for (let start = 0; start <= starts; start++) {
        for (const [index, load] of Object.values(loads).entries()) {
          const [started, first] = [performance.now(), world.model.count];
          await startPi(world, "Top", load).ended;
          // The first start fills Pi's cache of compiled extensions.
          if (start > 0) times[index].push(world.model.requests[first].at - started);
          sizes[index] = Buffer.byteLength(world.model.requests[first].raw);
        }
      }
      const added = (index: number) => ({
        ms: median(times[index].map((ms, start) => ms - times[0][start])),
        bytes: sizes[index] - sizes[0],
      });
      return Object.fromEntries(Object.keys(loads).map((name, index) => [name, added(index)]));
    },
  );
}

/** How much later than with an empty extension Pi takes input, which in RPC mode is its answer to a first command. */
function untilReady(): Promise<number> {
  return inWorld(
    () => "hello",
    options(ours),
    async (world) => {
      const time = async (load: string[]): Promise<number> => {
        const [started, pi] = [performance.now(), world.start(PI, [...load, "--mode", "rpc"])];
        pi.process.stdin.write('{"type":"get_state"}\n');
        while (!pi.stdout.includes('"get_state"')) await once(pi.process.stdout, "data");
        const ms = performance.now() - started;
        pi.process.stdin.end();
        await pi.ended;
        return ms;
      };
      const added: number[] = [];
      for (let start = 0; start < STARTS; start++) added.push((await time(world.loads)) - (await time(EMPTY)));
      return median(added);
    },
  );
}

const quick = process.argv.includes("--quick");
const products = [ours, ...others.filter(({ once }) => !quick || !once)];
const figures = products.map(() => ({
  trips: [] as number[],
  working: [] as number[],
  fans: [] as number[],
  mbs: [] as number[],
}));
for (let pass = 0; pass < ROUNDS; pass++) {
  for (const [index, product] of products.entries()) {
    if (product.once && pass > 0) continue;
    figures[index].trips.push(...(await turns(product, TRIPS, 1, 0)).gaps);
    figures[index].working.push(...(await turns(product, product.once ? 3 : 10, 1, 0, 10)).gaps);
    const { gaps, mb } = await turns(product, 1, CHILDREN, MODEL_MS);
    figures[index].fans.push(gaps[0] - MODEL_MS);
    figures[index].mbs.push(mb);
  }
}
const loading = (some: Product[]) => Object.fromEntries(some.map(({ name, path }) => [name, ["-e", path]]));
// A few starts show the peers' hundreds of milliseconds; it takes many to show ten.
const starts = {
  ...(await startUps({ "plain Pi": [], ...loading(products.slice(1)) }, 5)),
  ...(await startUps({ "plain Pi": [], "an empty extension": EMPTY, ...loading([ours]) }, STARTS)),
};

const rows = products.map(({ name }, index) => ({
  name,
  "one child, ms": round(median(figures[index].trips)),
  "a child of ten calls, ms": round(median(figures[index].working)),
  "64 children, ms beyond the model": round(median(figures[index].fans), 0),
  "Pi's peak MB": round(median(figures[index].mbs), 0),
  "start-up, ms": round(starts[name].ms),
  "bytes a request": starts[name].bytes,
}));
console.table(rows);
const [own, ...rest] = rows;
for (const column of ["one child, ms", "a child of ten calls, ms", "64 children, ms beyond the model"] as const) {
  const [fastest] = rest.toSorted((a, b) => a[column] - b[column]);
  verdict(
    `${column}, against ${fastest.name}`,
    own[column] / fastest[column],
    "at most 0.5",
    own[column] <= fastest[column] / 2,
  );
  if (column.startsWith("64"))
    verdict(
      "peak memory, against the same",
      own["Pi's peak MB"] / fastest["Pi's peak MB"],
      "under 1",
      own["Pi's peak MB"] < fastest["Pi's peak MB"],
    );
}
const ready = await untilReady();
const empty = starts["an empty extension"].ms;
const asking = starts[ours.name].ms - empty;
verdict("until Pi takes input, ms beyond an empty extension", ready, "at most 10", ready <= 10);
verdict("until its first request, ms beyond an empty extension", asking, "at most 10", asking <= 10);
console.log(`An empty extension adds ${round(empty)} ms.`);
