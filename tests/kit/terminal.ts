/**
 * Pi's own terminal interface in a real terminal: tmux, with a server of its own in the world's directory.
 * With SHOW_SCREENS=1, every screen that a test waited for is printed.
 */

import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "./process.ts";
import { PI, type World } from "./world.ts";

/** The reason to skip a test that needs a terminal, or false. */
export const NO_TMUX = spawnSync("tmux", ["-V"]).status !== 0 && "tmux is not installed";

export class Terminal {
  private readonly world: World;
  private readonly socket: string;
  private static count = 0;

  constructor(world: World, command: string[], rows: number) {
    this.world = world;
    this.socket = join(world.dir, `tmux-${++Terminal.count}`);
    world.write({ "../tmux.conf": "set -s escape-time 0\nset -s extended-keys on\nset -g status off\n" });
    const size = ["-x", "80", "-y", String(rows)];
    this.tmux("-f", join(world.dir, "tmux.conf"), "new-session", "-d", "-c", world.project, ...size, ...command);
    // The socket lies in the world's directory, so the terminal has to close first.
    const close = world.close.bind(world);
    world.close = () => this.close().then(close);
  }

  tmux(...args: string[]): string {
    return execFileSync("tmux", ["-u", "-S", this.socket, ...args], {
      env: this.world.env,
      encoding: "utf8",
      stdio: "pipe",
    });
  }

  /** What the user sees; with `colour`, as escape sequences. */
  screen(colour = false): string {
    return this.tmux("capture-pane", "-p", ...(colour ? ["-e"] : [])).trimEnd();
  }

  /** Waits until the screen shows all of `wanted`, and gives it. */
  async shows(...wanted: (string | RegExp)[]): Promise<string> {
    return this.wait(`${wanted.join(" and ")}`, (screen) => wanted.every((it) => has(screen, it)));
  }

  async hides(unwanted: string | RegExp): Promise<string> {
    return this.wait(`the end of ${unwanted}`, (screen) => !has(screen, unwanted));
  }

  /** Presses keys by tmux's names for them. */
  async press(...keys: string[]): Promise<void> {
    for (const key of keys) {
      this.tmux("send-keys", key);
      // A key that follows Esc at once would be read as Alt with that key.
      if (key === "Escape") await sleep(200);
    }
  }

  /** Pastes a line, which opens no autocomplete, and submits it. */
  async enter(line: string): Promise<void> {
    this.tmux("set-buffer", "--", line, ";", "paste-buffer", "-p");
    await this.press("Enter");
  }

  /** Whether its program has ended, which ends the server. */
  get ended(): boolean {
    return spawnSync("tmux", ["-S", this.socket, "has-session"]).status !== 0;
  }

  async close(): Promise<void> {
    if (this.ended) return;
    process.kill(Number(this.tmux("display-message", "-p", "#{pane_pid}")), "SIGKILL");
    await until(() => this.ended);
  }

  private async wait(what: string, matches: (screen: string) => boolean): Promise<string> {
    let screen = "";
    const look = async (): Promise<boolean> => {
      await sleep(60);
      screen = this.screen();
      return matches(screen);
    };
    await until(look, what).catch((error) => Promise.reject(new Error(`${error.message}, and saw:\n${screen}`)));
    if (process.env.SHOW_SCREENS) console.log(screen);
    return screen;
  }
}

function has(screen: string, wanted: string | RegExp): boolean {
  return typeof wanted === "string" ? screen.includes(wanted) : wanted.test(screen);
}

/** Starts Pi at 80 columns and waits for its editor. */
export async function terminal(world: World, args: string[] = [], rows = 40): Promise<Terminal> {
  const made = new Terminal(world, [PI, ...world.loads, ...args], rows);
  await made.shows("[Extensions]");
  return made;
}
