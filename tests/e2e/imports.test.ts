/** The files of extensions/ import in one direction. Imports of types and lazy imports count too. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { test } from "node:test";

const EXTENSIONS = join(import.meta.dirname, "..", "..", "extensions");
/** From the top down. */
const FOLDERS = [".", "ui", "host"];

function importsOf(file: string): string[] {
  const found = readFileSync(join(EXTENSIONS, file), "utf8").matchAll(/\b(?:from|import)[ (]*"(\.[^"]*)"/g);
  return [...found].map(([, path]) => relative(EXTENSIONS, join(EXTENSIONS, dirname(file), path)));
}

const files = readdirSync(EXTENSIONS, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const imports = new Map(files.map((file) => [file, importsOf(file).filter((other) => files.includes(other))]));

test("no file of the adapter imports itself, directly or through others", () => {
  const cleared = new Set<string>();
  const visit = (file: string, path: string[]): void => {
    assert.ok(!path.includes(file), `A cycle: ${[...path.slice(path.indexOf(file)), file].join(" -> ")}`);
    if (cleared.has(file)) return;
    for (const next of imports.get(file) ?? []) visit(next, [...path, file]);
    cleared.add(file);
  };
  assert.ok(imports.get("recursive.ts")?.length, "No imports were found");
  for (const file of files) visit(file, []);
});

test("no folder of the adapter imports from one above it", () => {
  const depth = (file: string): number => FOLDERS.indexOf(dirname(file));
  for (const [file, others] of imports) {
    assert.notEqual(depth(file), -1, `${file} is in no known folder`);
    for (const other of others) assert.ok(depth(other) >= depth(file), `${file} imports ${other}`);
  }
});
