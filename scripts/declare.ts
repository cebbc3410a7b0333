/** Generates index.d.ts and protocol.d.ts from the Rust source. With `--check`, fails if index.d.ts is stale. */

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generateTypeDef } from "@napi-rs/cli";
import { root, run } from "./shell.ts";

const HEADER = `// Generated from src/entry/addon by \`npm run declare\`.

import type * as P from "./extensions/host/protocol.d.ts";

/** A result, or a promise of it where the work has to wait. */
export type Soon<T> = T | Promise<T>;

/** A \`T\` as JSON text. */
export type Json<T> = string & { of?: T };

`;

const typeDefDir = mkdtempSync(join(tmpdir(), "declare-"));
run("cargo", ["check", "--locked", "--lib"], { env: { NAPI_TYPE_DEF_TMP_FOLDER: typeDefDir } });
const { dts } = await generateTypeDef({ typeDefDir, cwd: root, dtsHeader: HEADER });
rmSync(typeDefDir, { recursive: true });

const file = join(root, "index.d.ts");
if (!process.argv.includes("--check")) {
  writeFileSync(file, dts);
  run("cargo", ["test", "--locked", "--lib", "addon::protocol"], { env: { DECLARE: "1" } });
} else if (readFileSync(file, "utf8") !== dts) {
  console.error("index.d.ts is stale: run `npm run declare`.");
  process.exit(1);
}
