/** The pool of workspaces of a benchmark's world. */

import { type World, YPI } from "../tests/kit/index.ts";

/** Discards every change, and removes all that the product keeps for the checkout. */
export function emptyPool(w: World): void {
  const changes: { id: string }[] = JSON.parse(w.sh(`'${YPI}' jobs list --json`));
  if (changes.length > 0) w.sh(`'${YPI}' jobs discard ${changes.map(({ id }) => id).join(" ")}`);
  w.sh(`'${YPI}' cleanup --force --age 0 && rm -rf "$PI_CODING_AGENT_DIR/recursive/workspaces"`);
}

/** What the checkout and the pool take on disk. A file that is a hard link into the checkout counts there. */
export function diskMegabytes(w: World): { checkout: number; pool: number } {
  const sizes = w.sh('pool="$PI_CODING_AGENT_DIR/recursive/workspaces"; mkdir -p "$pool"; du -sk "$PWD" "$pool"');
  const [checkout, pool] = sizes.split("\n").map((line) => Number.parseInt(line, 10) / 1024);
  return { checkout, pool };
}
