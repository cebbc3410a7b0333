// Measures the output reducer: bytes and facts on the corpus beside Hypa, then speed and memory.
//
//   cargo build --release
//   python3 -m venv .tools/hypa && .tools/hypa/bin/pip install hypa==1.2.0   (optional)
//   node bench/reduce.ts [corpus] [latency] [throughput]
//
// YPI and HYPA name other binaries. A debug build gives the same figures for the corpus.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { gunzipSync } from "node:zlib";

interface Case {
  name: string;
  command: string;
  exit: number;
  /** It is no build or test: its point is what it lists. */
  data?: boolean;
  facts: string[];
  path: string;
}

const root = join(import.meta.dirname, "..");
const ypi = process.env.YPI ?? join(root, "target/release/ypi");
const hypa = process.env.HYPA ?? join(root, ".tools/hypa/bin/hypa");
const scratch = fs.mkdtempSync(join(tmpdir(), "reduce-"));
const env = { PATH: process.env.PATH, HOME: scratch };

function cases(set: string): Case[] {
  const dir = join(root, "tests/corpus", set);
  const lines = fs.readFileSync(join(dir, "cases.jsonl"), "utf8").trim().split("\n");
  return lines.map((line) => JSON.parse(line)).map((one) => ({ ...one, path: unpacked(dir, `${one.name}.txt`) }));
}

/** The path of a capture. A huge one is stored compressed. */
function unpacked(dir: string, name: string): string {
  if (fs.existsSync(join(dir, name))) return join(dir, name);
  fs.writeFileSync(join(scratch, name), gunzipSync(fs.readFileSync(join(dir, `${name}.gz`))));
  return join(scratch, name);
}

function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

function ours({ command, exit, path }: Case): string {
  const args = ["reduce", "--command", command, "--exit", `${exit}`];
  return spawnSync(ypi, args, { env, input: fs.readFileSync(path), encoding: "utf8" }).stdout;
}

/** Hypa picks its filter by running the command, so each program is a script that replays the capture once. */
function theirs({ command, exit, path }: Case): string {
  const cwd = fs.mkdtempSync(join(scratch, "case-"));
  const replay = `#!/bin/sh\n[ -e '${cwd}/ran' ] || cat '${path}'\ntouch '${cwd}/ran'\nexit ${exit}\n`;
  fs.mkdirSync(join(cwd, "tests"));
  for (const step of command.split(" && ")) {
    const program = step.replace(/^\w+=\S+ /, "").split(" ")[0];
    const file = join(cwd, program.includes("/") ? "" : "bin", program);
    fs.mkdirSync(dirname(file), { recursive: true });
    if (program !== "cd") fs.writeFileSync(file, replay, { mode: 0o755 });
  }
  const PATH = `${join(cwd, "bin")}:${env.PATH}`;
  const result = spawnSync(hypa, ["-c", command], { cwd, env: { ...env, PATH }, encoding: "utf8" });
  if (!fs.existsSync(join(cwd, "ran"))) throw new Error(`Hypa did not run ${command}: ${result.stderr}`);
  return result.stdout + result.stderr;
}

/** Gives the benefit of the doubt to a reducer that rewords: half of the fact's words occur somewhere. */
function mayBeReworded(fact: string, text: string): boolean {
  const present = new Set(text.toLowerCase().match(/\w+/g));
  const words = fact.toLowerCase().match(/\w+/g) ?? [];
  return 2 * words.filter((word) => present.has(word)).length >= words.length;
}

function corpus(): void {
  const reducers = Object.entries(fs.existsSync(hypa) ? { ours, hypa: theirs } : { ours });
  const entries = fs.readdirSync(join(root, "tests/corpus"), { withFileTypes: true });
  const sets = entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
  const all = sets.flatMap((set) => cases(set).map((one) => ({ ...one, group: one.data ? "data" : set })));
  const results = reducers.flatMap(([reducer, reduce]) =>
    all.map((one) => {
      const text = reduce(one).replaceAll(scratch, "/home/dev");
      const words = stripVTControlCharacters(text).replace(/\s+/g, " ");
      const changed = one.facts.filter((fact) => !words.includes(fact));
      const lost = changed.filter((fact) => !mayBeReworded(fact, words));
      if (lost.length > 0) console.log(`${reducer} loses ${lost.length} in ${one.name}, such as: ${lost[0]}`);
      const sizes = { before: fs.statSync(one.path).size, after: Buffer.byteLength(text) };
      return { ...one, ...sizes, reducer, facts: one.facts.length, changed: changed.length, lost: lost.length };
    }),
  );
  const row = (set: string, reducer: string, group: typeof results) => {
    const own = group.filter((one) => one.reducer === reducer);
    const sum = (key: "before" | "after" | "facts" | "changed" | "lost", of = own) =>
      of.reduce((total, one) => total + one[key], 0);
    const left = (of: typeof results) =>
      of.length === 0 ? "none" : `${((100 * sum("after", of)) / sum("before", of)).toFixed(1)}%`;
    return {
      set,
      reducer,
      captures: own.length,
      bytes: sum("before"),
      left: left(own),
      "of those up to 50 KB": left(own.filter((one) => one.before <= 50 * 1024)),
      "of failing runs": left(own.filter((one) => one.exit !== 0)),
      "median left": `${median(own.map((one) => (100 * one.after) / one.before)).toFixed(0)}%`,
      facts: sum("facts"),
      "not verbatim": sum("changed"),
      lost: sum("lost"),
    };
  };
  const groups = Map.groupBy(results, (one) => one.group);
  // The flood alone would decide a pooled figure.
  groups.set(
    "builds and tests",
    results.filter((one) => !one.data && !one.group.endsWith("-flood")),
  );
  console.table([...groups].flatMap(([set, group]) => reducers.map(([reducer]) => row(set, reducer, group))));
}

/** A fresh process each time, so parsing the rules and saving the output are included. */
function latency(): void {
  const time = (args: string[], input: Buffer): number => {
    const start = performance.now();
    spawnSync(ypi, args, { env, input });
    return performance.now() - start;
  };
  const costs = cases("tuning").map(({ command, path }) => {
    const input = fs.readFileSync(path);
    const pairs = Array.from({ length: 25 }, () => [
      time(["reduce", "--command", command], input),
      time(["--version"], input),
    ]);
    return median(pairs.map(([reduce, start]) => reduce - start));
  });
  const [typical, worst] = [median(costs), Math.max(...costs)].map((ms) => ms.toFixed(2));
  console.log(`One result, less the start of the process: median ${typical} ms, worst ${worst} ms`);
}

async function throughput(): Promise<void> {
  const generate = (line: (index: number) => string): Buffer =>
    Buffer.from(Array.from({ length: 100_000 }, (_, index) => `${line(index)}\n`).join(""));
  const word = (index: number): string => index.toString(26).replace(/\d/g, (digit) => "qrstuvwxyz"[+digit]);
  const captures = (names: RegExp): Buffer => {
    const chosen = cases("tuning").filter((one) => names.test(one.name));
    return Buffer.concat(Array(100).fill(Buffer.concat(chosen.map((one) => fs.readFileSync(one.path)))));
  };
  const inputs: [string, string, Buffer][] = [
    ["a log", "./import", generate((i) => `2027-01-02 14:15:${i % 60} INFO wrote batch ${i} with ${i % 97} rows`)],
    ["no two lines alike", "./import", generate((i) => `copied src/${word(i)}/index.ts to build/${word(i)}.js`)],
    ["cargo's captures", "cargo test", captures(/^cargo/)],
    ["the JavaScript captures", "npm test", captures(/^(jest|vitest|node|tsc)/)],
  ];
  const file = join(scratch, "input");
  const rows = [];
  for (const [input, command, block] of inputs) {
    fs.rmSync(file, { force: true });
    let size = 0;
    for (; size < 1e9; size += block.length) fs.appendFileSync(file, block);
    const stdin = fs.openSync(file, "r");
    const start = performance.now();
    const child = spawn(ypi, ["reduce", "--command", command], { env, stdio: [stdin, "ignore", "inherit"] });
    let peak = "not measured";
    const watch = setInterval(() => {
      const status = `/proc/${child.pid}/status`;
      if (fs.existsSync(status)) peak = /VmHWM:\s*(.*)/.exec(fs.readFileSync(status, "utf8"))?.[1] ?? peak;
    }, 100);
    await once(child, "exit");
    rows.push({ input, "MB/s": Math.round(size / 1000 / (performance.now() - start)), "peak memory": peak });
    clearInterval(watch);
    fs.closeSync(stdin);
    fs.rmSync(join(scratch, ".pi"), { recursive: true });
  }
  console.log("1 GB, saving the full output included:");
  console.table(rows);
}

try {
  const asked = process.argv.slice(2);
  for (const [name, measure] of Object.entries({ corpus, latency, throughput })) {
    if (asked.length === 0 || asked.includes(name)) await measure();
  }
} finally {
  fs.rmSync(scratch, { recursive: true });
}
