// Measures the output reducer: bytes and facts on the corpus beside Hypa, then speed and memory.
//
//   cargo build --release
//   python3 -m venv .tools/hypa && .tools/hypa/bin/pip install hypa==1.2.0   (optional)
//   node bench/reduce.ts [corpus] [latency] [throughput]
//
// YPI names another binary. A debug build gives the same figures for the corpus.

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
  facts: string[];
  path: string;
}

const root = join(import.meta.dirname, "..");
const ypi = process.env.YPI ?? join(root, "target/release/ypi");
const hypa = join(root, ".tools/hypa/bin/hypa");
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

/** The least that whole lines can leave: a short output, or else the lines that hold the facts and the saved file's. */
function floor({ facts, path }: Case): number {
  const output = fs.readFileSync(path);
  if (output.length < 1024) return output.length;
  const lines = stripVTControlCharacters(output.toString())
    .split("\n")
    .filter((line) => line.trim() !== "");
  const words = lines.map((line) => line.trim().replace(/\s+/g, " "));
  const text = words.join(" ");
  const lineAt = words.flatMap((line, index) => Array<number>(line.length + 1).fill(index));
  const needed = new Set<number>();
  const cost = (of: number[]) =>
    of.reduce((total, index) => total + (needed.has(index) ? 0 : Buffer.byteLength(lines[index]) + 1), 0);
  let bytes = "[Full output: /home/dev/.pi/agent/recursive/outputs/92cdb1dbe83f.log]\n".length;
  for (const fact of facts.toSorted((a, b) => b.length - a.length)) {
    const places = [];
    for (let at = text.indexOf(fact); at >= 0; at = text.indexOf(fact, at + 1)) {
      places.push([...new Set(lineAt.slice(at, at + fact.length))]);
    }
    const cheapest = places.reduce((best, place) => (cost(place) < cost(best) ? place : best));
    bytes += cost(cheapest);
    for (const index of cheapest) needed.add(index);
  }
  return Math.min(bytes, output.length);
}

function corpus(): void {
  const reducers = Object.entries(fs.existsSync(hypa) ? { ours, hypa: theirs } : { ours });
  const entries = fs.readdirSync(join(root, "tests/corpus"), { withFileTypes: true });
  const sets = entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
  const rows = sets.flatMap((set) =>
    reducers.map(([reducer, reduce]) => {
      const results = cases(set).map((one) => {
        const text = reduce(one).replaceAll(scratch, "/home/dev");
        const words = stripVTControlCharacters(text).replace(/\s+/g, " ");
        const changed = one.facts.filter((fact) => !words.includes(fact));
        const lost = changed.filter((fact) => !mayBeReworded(fact, words));
        if (lost.length > 0) console.log(`${reducer} loses ${lost.length} in ${one.name}, such as: ${lost[0]}`);
        const before = fs.statSync(one.path).size;
        return {
          exit: one.exit,
          before,
          floor: floor(one),
          after: Buffer.byteLength(text),
          facts: one.facts.length,
          changed: changed.length,
          lost: lost.length,
        };
      });
      const sum = (key: keyof (typeof results)[0], of = results) => of.reduce((total, one) => total + one[key], 0);
      const left = (of: typeof results, key: "after" | "floor" = "after") =>
        of.length === 0 ? "none" : `${((100 * sum(key, of)) / sum("before", of)).toFixed(1)}%`;
      return {
        set,
        reducer,
        captures: results.length,
        bytes: sum("before"),
        floor: left(results, "floor"),
        left: left(results),
        "of those over 4 KB": left(results.filter((one) => one.before > 4096)),
        "of those up to 50 KB": left(results.filter((one) => one.before <= 50 * 1024)),
        "their floor": left(
          results.filter((one) => one.before <= 50 * 1024),
          "floor",
        ),
        "of failing runs": left(results.filter((one) => one.exit !== 0)),
        "median left": `${median(results.map((one) => (100 * one.after) / one.before)).toFixed(0)}%`,
        facts: sum("facts"),
        "not verbatim": sum("changed"),
        lost: sum("lost"),
      };
    }),
  );
  console.table(rows);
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
