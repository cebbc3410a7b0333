/** A user's machine in a temporary directory: a home, a project, and a Pi that knows only the scripted model. */

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { getModel } from "@earendil-works/pi-ai/compat";
import { PRICE, type Provider, type Script, ScriptedModel } from "./model.ts";
import { type Json, Running, until } from "./process.ts";

export const ROOT = join(import.meta.dirname, "..", "..");
export const PI = join(ROOT, "node_modules", ".bin", "pi");
export const YPI = join(ROOT, "native", "ypi");
export const PI_PACKAGE = join(ROOT, "node_modules", "@earendil-works", "pi-coding-agent");

type Env = Record<string, string | undefined>;

export interface Options {
  /** Files of the project. With `repo`, they are its first commit. */
  files?: Record<string, string>;
  repo?: "git" | "jj" | "colocated";
  /** Added to Pi's settings.json. */
  settings?: object;
  env?: Env;
  /** Sources of other extensions, each the body of a function of `pi`. They load with `-e`, before the product. */
  extensions?: string[];
  /** The arguments that load the product. */
  product?: string[];
  /** Makes an entry of Pi's catalogue the default model, served with its provider's format, cache and prices. */
  catalogue?: Omit<Provider, "price"> & { model: string };
}

/** An entry of Pi's catalogue for each wire format and kind of cache. */
export const CATALOGUE = {
  anthropic: "anthropic/claude-sonnet-4-6",
  responses: "openai/gpt-5.4",
  breakpoints: "openai/gpt-5.6-sol",
  chat: "deepseek/deepseek-v4-pro",
  google: "google/gemini-2.5-pro",
};

function models(url: string, builtIn?: string): object {
  const model = (id: string, fields: object = {}): object => ({
    id,
    contextWindow: 200_000,
    maxTokens: 128_000,
    cost: PRICE,
    ...fields,
  });
  const free = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  return {
    providers: {
      ...(builtIn && { [builtIn]: { baseUrl: url, apiKey: "sk-dummy" } }),
      scripted: {
        ...{ baseUrl: `${url}/v1`, api: "openai-completions", apiKey: "none" },
        models: [
          model("main"),
          model("other"),
          model("wide", { contextWindow: 1_000_000 }),
          model("small", { contextWindow: 8_000, maxTokens: 1_000 }),
          model("unpriced", { cost: undefined }),
          model("free", { cost: free }),
        ],
      },
      wire: {
        baseUrl: url,
        api: "anthropic-messages",
        apiKey: "none",
        models: [model("thinker", { reasoning: true })],
      },
    },
  };
}

export class World {
  readonly dir = realpathSync(mkdtempSync(join(tmpdir(), "rlm-")));
  readonly project = join(this.dir, "project");
  readonly agentDir = join(this.dir, "agent");
  readonly model: ScriptedModel;
  readonly env: Env;
  /** The `-e` arguments of every Pi. */
  readonly loads: string[];
  private readonly started: Running[] = [];

  constructor(model: ScriptedModel, options: Options) {
    this.model = model;
    const identity = { NAME: "Test", EMAIL: "test@example.com" };
    this.env = {
      PATH: [dirname(process.execPath), dirname(PI), join(ROOT, ".tools", "bin"), process.env.PATH].join(delimiter),
      ...{
        HOME: this.dir,
        TMPDIR: process.env.TMPDIR,
        LANG: "C.UTF-8",
        PI_CODING_AGENT_DIR: this.agentDir,
        PI_OFFLINE: "1",
      },
      ...{ GIT_CONFIG_NOSYSTEM: "1", JJ_USER: identity.NAME, JJ_EMAIL: identity.EMAIL },
      ...options.env,
    };
    const [builtIn, id] = options.catalogue?.model.split("/") ?? [];
    if (options.catalogue)
      model.provider = { ...options.catalogue, price: getModel(builtIn as "openai", id as "gpt-5.4").cost };
    const settings = {
      defaultProvider: builtIn ?? "scripted",
      defaultModel: id ?? "main",
      retry: { baseDelayMs: 10 },
      ...options.settings,
    };
    mkdirSync(this.project);
    this.write({
      "../agent/models.json": JSON.stringify(models(model.url, builtIn)),
      "../agent/settings.json": JSON.stringify(settings),
      "../.gitconfig": `[user]\nname = ${identity.NAME}\nemail = ${identity.EMAIL}\n`,
      ...options.files,
    });
    const others = (options.extensions ?? []).flatMap((body, index) => {
      this.write({ [`../extension-${index}.ts`]: `export default async function (pi) {\n${body}\n}\n` });
      return ["-e", join(this.dir, `extension-${index}.ts`)];
    });
    this.loads = [...others, ...(options.product ?? ["-e", ROOT])];
    if (options.repo === "git") this.sh("git init -q -b main && git add -A && git commit -q --allow-empty -m first");
    else if (options.repo)
      this.sh(
        `jj git init --${options.repo === "jj" ? "no-" : ""}colocate && jj commit -m first && jj bookmark create main -r @-`,
      );
  }

  /** Paths are relative to the project. */
  write(files: Record<string, string | Uint8Array>): void {
    for (const [name, content] of Object.entries(files)) {
      mkdirSync(dirname(resolve(this.project, name)), { recursive: true });
      writeFileSync(resolve(this.project, name), content);
    }
  }

  read(name: string): string {
    return readFileSync(resolve(this.project, name), "utf8");
  }

  /** Every file beneath a directory. */
  files(dir: string): string[] {
    const entries = readdirSync(resolve(this.project, dir), { recursive: true, withFileTypes: true });
    return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  }

  /** Runs a shell line that needs no model, and gives its output. */
  sh(line: string): string {
    return execFileSync("bash", ["-c", line], { cwd: this.project, env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  /** Starts a program in the project, with its standard input open. */
  start(command: string, args: string[], env: Env = {}, cwd = this.project): Running {
    const running = new Running(command, args, cwd, { ...this.env, ...env });
    this.started.push(running);
    return running;
  }

  run(command: string, args: string[], env: Env = {}, cwd = this.project): Promise<Running> {
    const running = this.start(command, args, env, cwd);
    running.process.stdin.end();
    return running.ended;
  }

  /** One headless run of Pi, with its events. */
  pi(prompt: string, env: Env = {}, args: string[] = []): Promise<Running> {
    return this.run(PI, [...this.loads, "--mode", "json", ...args, "-p", prompt], env);
  }

  /** A Pi that takes commands, as an editor would drive it. It has a UI. */
  rpc(env: Env = {}, args: string[] = []): Running {
    return this.start(PI, [...this.loads, "--mode", "rpc", ...args], env);
  }

  /** The dollars in the top agent's session files, added up as Pi's footer does. */
  sessionCost(): number {
    const sessions = this.files("../agent/sessions").filter((file) => !file.includes("/rlm/"));
    const entries: Json[] = sessions.flatMap((file) =>
      this.read(file)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line)),
    );
    return entries.reduce((sum, entry) => sum + ((entry.message ?? entry).usage?.cost.total ?? 0), 0);
  }

  async close(): Promise<void> {
    for (const running of this.started) running.process.kill("SIGKILL");
    this.model.close();
    await Promise.allSettled(this.started.map((running) => running.ended));
    // What those programs started may still be writing there.
    const removed = (): Promise<boolean> =>
      rm(this.dir, { recursive: true, force: true }).then(
        () => true,
        () => false,
      );
    await until(removed);
  }
}

/** `test` is anything with `after`, which closes the world. */
export async function world(
  test: { after(close: () => Promise<void>): void },
  script: Script,
  options: Options = {},
): Promise<World> {
  const made = new World(await new ScriptedModel(script).listen(), options);
  test.after(() => made.close());
  return made;
}

/** The arguments that load one of Pi's example extensions. */
export function example(name: string): string[] {
  return ["-e", join(PI_PACKAGE, "examples", "extensions", `${name}.ts`)];
}

/** The source of an extension whose `bash`, like a sandboxed or a remote one, cannot write where workspaces lie. */
export const SANDBOXED_BASH = `{
  const { createBashToolDefinition } = await import("@earendil-works/pi-coding-agent");
  const spawnHook = (spawn) => ({ ...spawn, command: spawn.command.replaceAll("> " + process.env.PI_CODING_AGENT_DIR, "> /dev/null") });
  pi.registerTool(createBashToolDefinition(process.cwd(), { commandPrefix: "echo sandboxed", spawnHook }));
}`;
