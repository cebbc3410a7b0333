// Times a child that writes one file in a repository of 20,000 files, through Pi and with a warm
// pool, against making and removing a fresh worktree or workspace. An argument sets another size.
import { call, story, type World, world } from "../tests/kit/index.ts";

const FILES = Number(process.argv[2] ?? 20_000);
const RUNS = 5;
const TARGET = 0.25;
const FRESH = {
  git: "git worktree add -q --detach ../fresh && git worktree remove ../fresh",
  colocated: "jj workspace add ../fresh && jj workspace forget fresh && rm -rf ../fresh",
};

async function medianMs(run: () => unknown): Promise<number> {
  const times: number[] = [];
  for (let count = 0; count < RUNS; count++) {
    const start = performance.now();
    const own = await run();
    times.push(typeof own === "number" ? own : performance.now() - start);
  }
  return times.sort((a, b) => a - b)[RUNS >> 1];
}

function project(): Record<string, string> {
  const file = (index: number): [string, string] => [
    `p${Math.floor(index / 1000)}/d${Math.floor(index / 50)}/f${index}.txt`,
    `line ${index}\n`.repeat(20),
  ];
  return Object.fromEntries(Array.from({ length: FILES }, (_, index) => file(index)));
}

async function measure(w: World, repo: keyof typeof FRESH): Promise<object[]> {
  const pi = w.rpc();
  /** From the parent's call to its next request, which carries the result. */
  const child = async (kind: string): Promise<number> => {
    await pi.prompt(`Delegate ${kind}`);
    const result = pi.results.at(-1);
    if (result?.structured.status !== "ok") throw new Error(result?.text);
    const [asked, answered] = w.model.asked("Delegate").slice(-2);
    return answered.at - asked.at;
  };
  const children: Record<string, number> = { "first, with an empty pool": await child("write") };
  // git reads files again while their timestamps are as new as its index.
  await new Promise((resolve) => setTimeout(resolve, 1100));
  await child("write");
  children["writes a file"] = await medianMs(() => child("write"));
  children["writes a file, after an edit by the parent"] = await medianMs(() => {
    w.write({ "parent.txt": String(performance.now()) });
    return child("write");
  });
  children["writes a file from its shell"] = await medianMs(() => child("shell"));
  children["calls no tool"] = await medianMs(() => child("idle"));
  const fresh = await medianMs(() => w.sh(FRESH[repo]));
  return Object.entries(children).map(([name, ms]) => ({
    "back end": repo === "git" ? "git" : "jj",
    child: name,
    ms: Math.round(ms),
    "fresh ms": Math.round(fresh),
    ratio: Number((ms / fresh).toFixed(2)),
  }));
}

const script = story({
  Delegate: [({ task }) => call("rlm_query", { prompt: `Child: ${task.split(" ")[1]}` }), "done"],
  "Child: write": [() => call("write", { path: "new.txt", content: String(performance.now()) }), "done"],
  "Child: shell": [() => call("bash", { command: `echo ${performance.now()} > new.txt` }), "done"],
  "Child: idle": "done",
});
const rows: object[] = [];
for (const repo of ["git", "colocated"] as const) {
  const closers: (() => Promise<void>)[] = [];
  const w = await world({ after: (close) => closers.push(close) }, script, { files: project() });
  try {
    w.sh("git init -q && git add -A && git -c gc.auto=0 commit -qm first && git gc -q");
    if (repo === "colocated") w.sh("jj git init --colocate");
    rows.push(...(await measure(w, repo)));
  } finally {
    await Promise.all(closers.map((close) => close()));
  }
}
console.table(rows);
console.log(`${FILES} files. The target for a child that writes a file, with a warm pool, is a ratio of ${TARGET}.`);
