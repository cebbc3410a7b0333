/** What the scripts share: the checkout's root, and running a program to its end. */

import { spawnSync } from "node:child_process";
import { join } from "node:path";

export const root = join(import.meta.dirname, "..");

/** Ends this script if the program fails. Its output goes to stderr unless `stdout` is set. */
export function run(
  command: string,
  args: string[],
  options: { env?: NodeJS.ProcessEnv; stdout?: boolean } = {},
): void {
  const { status, error } = spawnSync(command, args, {
    cwd: root,
    stdio: ["ignore", options.stdout ? 1 : 2, 2],
    env: { ...process.env, ...options.env },
  });
  if (status === 0) return;
  console.error(`Failed: ${command} ${args.join(" ")}${error ? ` (${error.message})` : ""}`);
  process.exit(status ?? 1);
}
