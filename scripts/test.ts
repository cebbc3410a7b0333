/** Every check and every test, on a machine that has only Rust, Node and git. */

import { provide, providePython, TEST_PROGRAMS } from "./programs.ts";
import { run } from "./shell.ts";

provide(TEST_PROGRAMS);
providePython();
// A run can be repeated. Set another seed to explore.
process.env.PROPTEST_RNG_SEED ??= "1";
const steps: [string, ...string[]][] = [
  ["cargo", "fmt", "--check"],
  ["biome", "ci", "--colors=off", "--error-on-warnings"],
  ["tsc"],
  ["node", "scripts/declare.ts", "--check"],
  ["cargo", "clippy", "--locked", "--all-targets", "--", "-D", "warnings"],
  ["cargo", "test", "--locked"],
  ["node", "scripts/build.ts"],
  ["node", "--test", "--test-concurrency=2", "--test-timeout=900000", "--test-reporter=spec", "tests/e2e/*.test.ts"],
];
for (const [command, ...args] of steps) {
  console.log(`\n$ ${command} ${args.join(" ")}`);
  run(command, args, { stdout: true });
}
