// Times children that write one file in a repository of 20,000 files, through Pi, against making
// and removing a fresh worktree or workspace. An argument sets another size.
import { call, story, type World, world } from "../tests/kit/index.ts";

const FILES = Number(process.argv[2] ?? 20_000);
const RUNS = 5;
const TARGET = 0.25;
const FRESH = {
  git: "git worktree add -q --detach ../fresh && git worktree remove ../fresh",
  colocated: "jj workspace add ../fresh && jj workspace forget fresh && rm -rf ../fresh",
};

/** After one run that is not counted, so that each case follows its own kind. */
async function medianMs(run: () => number | Promise<number>): Promise<number> {
  await run();
  const times: number[] = [];
  for (let count = 0; count < RUNS; count++) times.push(await run());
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
    const captured = result?.text.includes("new.txt");
    if (result?.structured.status !== "ok" || captured === (kind === "idle")) throw new Error(result?.text);
    const [asked, answered] = w.model.asked("Delegate").slice(-2);
    return answered.at - asked.at;
  };
  const first = await child("write");
  // git reads files again while their timestamps are as new as its index.
  await new Promise((resolve) => setTimeout(resolve, 1100));
  const fresh = await medianMs(() => {
    const start = performance.now();
    w.sh(FRESH[repo]);
    return performance.now() - start;
  });
  const row = (name: string, ms: number, hasTarget: boolean) => ({
    "back end": repo === "git" ? "git" : "jj",
    child: name,
    ms: Math.round(ms),
    "fresh ms": Math.round(fresh),
    ratio: Number((ms / fresh).toFixed(2)),
    target: hasTarget ? (ms <= TARGET * fresh ? "met" : "missed") : "",
  });
  const rows = [row("write, with an empty pool", first, false)];
  const situations: Record<string, () => unknown> = {
    "right after another": () => {},
    "after an edit by the parent": () => w.write({ "p0/d0/f0.txt": String(performance.now()) }),
    // A workspace that has been idle for over a minute has all its files checked.
    "after a pause": () => w.sh('touch -t 202001010000 "$PI_CODING_AGENT_DIR"/recursive/workspaces/*/slots/*.idle'),
  };
  for (const [situation, arrange] of Object.entries(situations)) {
    for (const kind of ["write", "shell"]) {
      const ms = await medianMs(() => {
        arrange();
        return child(kind);
      });
      rows.push(row(`${kind}, ${situation}`, ms, true));
    }
  }
  return [...rows, row("no tool", await medianMs(() => child("idle")), false)];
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
