/** Runs the benchmarks that are named, or all of them but the soak. */

import { provide, TEST_PROGRAMS } from "../scripts/programs.ts";
import { run } from "../scripts/shell.ts";

const ALL = [
  "recursion",
  "bill",
  "limits",
  "map",
  "labels",
  "workspaces",
  "projects",
  "commands",
  "interfaces",
  "tasks",
  "reduce",
  "outline",
];
const named = process.argv.slice(2);

provide(TEST_PROGRAMS);
for (const name of named.length > 0 ? named : ALL) {
  console.log(`\n## ${name}`);
  run("node", [`bench/${name}.ts`], { stdout: true });
}
