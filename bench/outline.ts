// Times `ypi read` on a file of 5,000 lines in each language, process start included.
// Each file repeats a test fixture. Files given as arguments are timed as they are, instead.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";

const LINES = 5000;
const RUNS = 21;
const TARGET_MS = 50;
const ypi: string = join(import.meta.dirname, "../target/release/ypi");
const fixtures: string = join(import.meta.dirname, "../tests/fixtures/outline");

function lineCount(text: string): number {
  return text.split("\n").length - 1;
}

function repeated(fixture: string, directory: string): string {
  const text = readFileSync(join(fixtures, fixture), "utf8");
  const path = join(directory, basename(fixture, ".txt"));
  writeFileSync(path, text.repeat(Math.ceil(LINES / lineCount(text))));
  return path;
}

function medianMs(path: string): number {
  const times = Array.from({ length: RUNS }, (): number => {
    const start = performance.now();
    execFileSync(ypi, ["read", path]);
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[RUNS >> 1] ?? Number.NaN;
}

const scratch: string = mkdtempSync(join(tmpdir(), "outline-"));
try {
  const given = process.argv.slice(2);
  const paths = given.length > 0 ? given : readdirSync(fixtures).map((name) => repeated(name, scratch));
  const rows = paths.map((path) => ({
    file: basename(path),
    lines: lineCount(readFileSync(path, "utf8")),
    "median ms": Number(medianMs(path).toFixed(1)),
  }));
  console.table(rows);
  const slowest = Math.max(...rows.map((row) => row["median ms"]));
  console.log(`Slowest: ${slowest} ms. The target for ${LINES} lines is ${TARGET_MS} ms.`);
} finally {
  rmSync(scratch, { recursive: true });
}
