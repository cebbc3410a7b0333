import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { constants, cpSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { homedir } from "node:os";
import { basename, join, resolve } from "node:path";
import { test } from "node:test";
import { call, ROOT, story, until, world } from "../kit/index.ts";
import { equip, WITH_PI } from "../kit/registry.ts";

const script = story({ Delegate: call("rlm_query", { prompt: "What is 2 + 2?" }), "2 + 2": "4", Greet: "Hello" });

/** Commits the checkout's files as they are, and serves the repository. Any other request is a stray. */
async function serveSource(t, w) {
  const listed = execFileSync("git", ["ls-files", "-zco", "--exclude-standard"], { cwd: ROOT, encoding: "utf8" });
  for (const file of listed.split("\0").filter((file) => file && existsSync(join(ROOT, file)))) {
    cpSync(join(ROOT, file), join(w.dir, "source", file));
  }
  const commit = () =>
    w.sh("cd ../source && git init -qb main && git add -A && git commit -qm next && git update-server-info");
  commit();
  const strays = [];
  const server = createServer(({ url }, response) => {
    const path = url.match(/^\/team\/pi-recursive\/([^?]+)/)?.[1];
    if (!path) strays.push(url);
    const file = path && join(w.dir, "source/.git", path);
    if (file && existsSync(file)) response.end(readFileSync(file));
    else response.writeHead(404).end();
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  t.after(() => server.close().closeAllConnections());
  const origin = `http://127.0.0.1:${server.address().port}`;
  return { origin, url: `${origin}/team/pi-recursive`, commit, strays };
}

/** The machine's Rust, with a copy of the dependencies that the checkout has built, which saves minutes. */
function rust(w) {
  const built = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "release");
  const filter = (path) => !/pi[-_]recursive|^ypi/.test(basename(path));
  const options = { recursive: true, preserveTimestamps: true, mode: constants.COPYFILE_FICLONE, filter };
  if (existsSync(built)) cpSync(built, join(w.dir, "target/release"), options);
  w.write({ "../.cargo/config.toml": "[profile.release.package.pi-recursive]\nopt-level = 0\n" });
  return {
    CARGO_HOME: join(homedir(), ".cargo"),
    RUSTUP_HOME: join(homedir(), ".rustup"),
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(CARGO|RUST|CC$|CFLAGS$)/.test(name))),
    CARGO_TARGET_DIR: join(w.dir, "target"),
    CARGO_NET_OFFLINE: "true",
    PATH: `${w.env.PATH}:${process.env.PATH}`,
  };
}

test("pi install from a git URL", async (t) => {
  // RPC mode has no /reload of its own.
  const extensions = ['pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });'];
  const w = await world(t, script, { product: [], extensions });
  const source = await serveSource(t, w);
  equip(w, WITH_PI);
  w.env.npm_config_registry = source.origin;
  const withRust = rust(w);
  const clone = join(w.agentDir, "git/127.0.0.1/team/pi-recursive");
  const pi = async (args, env) => {
    const run = await w.run("pi", args, env);
    assert.equal(run.code, 0, run.stderr);
    return run;
  };
  const ask = (prompt, env) => pi(["--mode", "json", "-p", prompt], env);
  const update = (main) => {
    w.write({ "../source/src/main.rs": main });
    source.commit();
    return pi(["update", "--extensions"]);
  };

  await t.test("needs no script and asks the registry for nothing", async () => {
    await pi(["install", source.url]);
    assert.deepEqual(source.strays, []);
  });

  await t.test("without Rust, Pi starts and one message gives the fix", async () => {
    const run = await ask("Greet.");
    assert.equal(run.answer, "Hello");
    assert.match(run.stderr, /^pi-recursive is off\. .*cargo is not on PATH\. Install Rust 1\.\d+ or later.*\n$/);
  });

  await t.test("the first headless run builds the addon and runs a child; later ones need no Rust", async () => {
    const first = await ask("Delegate.", withRust);
    assert.match(first.stderr, /^pi-recursive is building.*\n$/);
    assert.equal(first.results[0].structured.answer, "4");
    const second = await ask("Delegate.");
    assert.deepEqual([second.stderr, second.results[0].structured.answer], ["", "4"]);
    const [built, loaded] = w.model.asked("Delegate").filter(({ turn }) => turn === 0);
    assert.deepEqual([built.system, built.tools], [loaded.system, loaded.tools]);
  });

  await t.test("an update leaves no stale addon, and a failed build names its error", async () => {
    await update('compile_error!("not finished");');
    const run = await ask("Greet.", withRust);
    assert.equal(run.answer, "Hello");
    assert.match(run.stderr, /\npi-recursive is off\. .*error: not finished.*build\.log.*\n$/);
    assert.ok(!w.model.asked("Greet").at(-1).tools.includes("rlm_query"));
  });

  await t.test("with a UI, the build runs in the background and a reload takes it up", async () => {
    await update('fn main() { println!("updated"); }');
    const running = w.start("pi", [...w.loads, "--mode", "rpc"], { ...withRust, PI_OFFLINE: "1" });
    await running.event(({ message }) => /is building/.test(message));
    await running.prompt("Greet.");
    await until(() => /is built\. Run \/reload/.test(running.stdout), "the build", 600);
    assert.equal((await w.run(join(clone, "native/ypi"), [])).stdout, "updated\n");
    await running.send({ type: "prompt", message: "/again" });
    await running.prompt("Delegate.");
    assert.equal(running.results[0].structured.answer, "4");
  });
});
