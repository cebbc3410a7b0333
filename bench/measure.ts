/** What the benchmarks share. Times are taken at the scripted model, so no product reports on itself. */

import { readFileSync } from "node:fs";
import { type Options, PI, type Running, type Script, ScriptedModel, World } from "../tests/kit/index.ts";

export function median(values: number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export function round(value: number, digits = 1): number {
  return Number(value.toFixed(digits));
}

/** A figure of a process from Linux's /proc, in MB: `VmHWM` is its peak memory and `VmRSS` its current. */
export function megabytes(running: Running, field: "VmHWM" | "VmRSS"): number {
  const status = readFileSync(`/proc/${running.process.pid}/status`, "utf8");
  return Number(status.match(new RegExp(`${field}:\\s*(\\d+)`))?.[1]) / 1024;
}

export async function inWorld<T>(script: Script, options: Options, work: (world: World) => Promise<T>): Promise<T> {
  const world = new World(await new ScriptedModel(script).listen(), options);
  try {
    return await work(world);
  } finally {
    await world.close();
  }
}

/** Starts `pi -p`, which prints only its answer. */
export function startPi(world: World, prompt: string, loads = world.loads): Running {
  const running = world.start(PI, [...loads, "-p", prompt]);
  running.process.stdin.end();
  return running;
}

export function verdict(what: string, value: number, target: string, met: boolean): void {
  console.log(`${what}: ${round(value, 2)} (target ${target}: ${met ? "met" : "MISSED"})`);
}
