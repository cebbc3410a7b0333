/** Command lines: reads one from a tool's arguments, and starts one as its placement says. */

import { delimiter } from "node:path";
import type { BashSpawnContext } from "@earendil-works/pi-coding-agent";
import type { Placement } from "./protocol.d.ts";

/** The command line in the arguments of a tool, be it Pi's shell or another extension's. */
export function commandOf(input: object): string | undefined {
  const { command, cmd } = input as Record<string, unknown>;
  const line = command ?? cmd;
  if (!Array.isArray(line)) return typeof line === "string" ? line.toWellFormed() : undefined;
  return line.map((word) => quoted(String(word).toWellFormed())).join(" ");
}

/** A word for a shell line. */
export function quoted(word: string): string {
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** For Pi's own shell tool. */
export function spawnAt(placement: Placement, spawn: BashSpawnContext): BashSpawnContext {
  return {
    ...spawn,
    command: launched(placement, spawn.command),
    env: shellEnv(spawn.env, placement.env, placement.bin),
  };
}

/** For a shell that another extension starts: a command that sets the environment itself. */
export function commandAt(placement: Placement, command: string): string {
  const { env, bin } = placement;
  const lines = Object.entries(env).map(([name, value]) =>
    value == null ? `unset ${name}` : `export ${name}=${quoted(value)}`,
  );
  return `${[...lines, ...(bin ? [`export PATH=${quoted(bin)}:"$PATH"`] : [])].join("; ")}\n${launched(placement, command)}`;
}

/** Lets every shell that this process starts reach the supervisor. */
export function exportToProcess({ env: { YPI_SOCKET, YPI_TOKEN }, bin }: Placement): void {
  Object.assign(process.env, shellEnv(process.env, { YPI_SOCKET, YPI_TOKEN }, bin));
}

/** `$0` is the shell that runs the line. */
function launched({ launcher }: Placement, command: string): string {
  return launcher ? `exec ${launcher.map(quoted).join(" ")} "$0" ${quoted(command)}` : command;
}

function shellEnv(base: NodeJS.ProcessEnv, changes: Placement["env"], bin?: string | null): NodeJS.ProcessEnv {
  const env = Object.fromEntries(Object.entries({ ...base, ...changes }).filter(([, value]) => value != null));
  const path = Object.keys(env).find((name) => name.toUpperCase() === "PATH") ?? "PATH";
  return (bin ? { ...env, [path]: `${bin}${delimiter}${env[path]}` } : env) as NodeJS.ProcessEnv;
}
