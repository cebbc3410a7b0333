import assert from "node:assert/strict";
import { existsSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { after, test } from "node:test";
import { call, PI, story, until, world } from "../kit/index.ts";
import { BUN, equip, NODE_AND_NPM, openRegistry, WITH_PI } from "../kit/registry.ts";

const registry = await openRegistry();
after(registry.close);
const [prebuilt] = registry.staged.map((dir) => basename(dir));

const script = story({
  Delegate: call("rlm_query", { prompt: "What is 2 + 2?" }),
  Shell: call("bash", { command: "rlm_query 'What is 2 + 2?'" }),
  "2 + 2": "4",
  Echo: ({ task }) => task,
  Hang: { text: "Thinking", fault: "hang" },
  Greet: "Hello",
});
const headless = (prompt) => ["--mode", "json", "-p", prompt];

async function machine(t, programs, settings = {}) {
  const w = await world(t, script, { product: [], env: registry.env, settings });
  equip(w, programs);
  return w;
}

async function succeeds(running) {
  const run = await running;
  assert.equal(run.code, 0, run.stdout + run.stderr);
  return run;
}

/** Also that the program ended by itself, with code 0. */
async function runsChild(w, command, args = []) {
  const run = await succeeds(w.run(command, [...args, ...headless("Delegate.")]));
  assert.equal(run.results[0].structured?.answer, "4", run.answer + run.stderr);
  return run;
}

test("the manifests expose one extension, six commands and no script", () => {
  const [native, extension, commands] = registry.staged.map((dir) =>
    JSON.parse(readFileSync(join(dir, "package.json"), "utf8")),
  );
  assert.deepEqual(extension.pi, { extensions: ["./extensions/recursive.ts"] });
  assert.deepEqual([extension.bin, extension.dependencies], [undefined, undefined]);
  assert.ok(extension.peerDependencies["@earendil-works/pi-coding-agent"]);
  assert.deepEqual(extension.optionalDependencies, { [native.name]: native.version });
  assert.deepEqual([native.os, native.cpu], [[process.platform], [process.arch]]);
  assert.equal(Object.keys(commands.bin).join(" "), "ypi rlm_query rlm_map rlm_cost rlm_sessions rlm_cleanup");
  assert.ok(commands.dependencies["@earendil-works/pi-coding-agent"]);
  for (const { scripts } of [native, extension, commands]) assert.equal(scripts, undefined);
});

test("pi install npm:pi-recursive", async (t) => {
  const w = await machine(t, WITH_PI);
  await succeeds(w.run("pi", ["install", "npm:pi-recursive"]));
  assert.equal((await runsChild(w, "pi")).stderr, "");
  assert.ok(!existsSync(join(w.agentDir, "npm/node_modules/@earendil-works")), "it brought a second Pi");
});

test("pi -e npm:pi-recursive", async (t) => {
  await runsChild(await machine(t, WITH_PI), "pi", ["-e", "npm:pi-recursive"]);
});

test("pi install -l npm:pi-recursive", async (t) => {
  const w = await machine(t, WITH_PI);
  await succeeds(w.run("pi", ["install", "-l", "npm:pi-recursive"]));
  assert.deepEqual(JSON.parse(w.read(".pi/settings.json")).packages, ["npm:pi-recursive"]);
  assert.equal((await runsChild(w, "pi", ["--approve"])).stderr, "");
});

test("without a usable prebuilt package Pi starts, and one message gives a fix that works", async (t) => {
  const w = await machine(t, WITH_PI);
  const message = async () => {
    const run = await succeeds(w.run("pi", headless("Greet.")));
    assert.equal(run.answer, "Hello");
    assert.match(run.stderr, /^pi-recursive is off\. .*\n$/);
    return run.stderr;
  };
  w.write({ "../.npmrc": "omit=optional\n" });
  await succeeds(w.run("pi", ["install", "npm:pi-recursive"]));
  assert.match(await message(), new RegExp(`${prebuilt}@.* is missing.*npm_config_include=optional`));

  await succeeds(w.run("pi", ["remove", "npm:pi-recursive"]));
  await succeeds(w.run("pi", ["install", "npm:pi-recursive"], { npm_config_include: "optional" }));
  await runsChild(w, "pi");

  const installed = `../agent/npm/node_modules/${prebuilt}`;
  w.write({ [`${installed}/recursive.node`]: "damaged" });
  assert.match(await message(), /does not load \(.*recursive\.node.*\)\. Install it again/);
  w.write({ [`${installed}/package.json`]: '{"version": "0.0.1"}' });
  assert.match(await message(), /is missing/);
});

test("npm install -g ypi", async (t) => {
  const w = await machine(t, NODE_AND_NPM);
  await succeeds(w.run("npm", ["install", "-g", "--prefix", w.dir, "ypi"]));
  const modules = join(w.dir, "lib/node_modules/ypi/node_modules");

  await t.test("runs a child on the Pi that it brought, by the tool and from the agent's shell", async () => {
    assert.equal((await runsChild(w, "ypi")).stderr, "");
    assert.match((await succeeds(w.run("ypi", headless("Shell.")))).answer, /^4\n/);
  });

  await t.test("has a bounded run and a healthy installation", async () => {
    assert.match((await succeeds(w.run("ypi", ["run", "Delegate."]))).stdout, /^4\n/);
    assert.doesNotMatch((await succeeds(w.run("ypi", ["doctor"]))).stdout, /^fault/m);
  });

  await t.test("has the shell commands", async () => {
    const piped = await succeeds(w.run("sh", ["-c", `echo piped | rlm_query "$0"`, "Echo 'a  b' $HOME é"]));
    assert.ok(piped.stdout.includes("Echo 'a  b' $HOME é") && piped.stdout.includes("piped"), piped.stdout);
    assert.match((await succeeds(w.run("rlm_cost", []))).stdout, /^\$\d/);
    for (const name of ["map", "sessions", "cleanup"]) {
      assert.match((await succeeds(w.run(`rlm_${name}`, ["--help"]))).stdout, new RegExp(`Usage: .*${name}`));
    }
  });

  w.write({ "../no-execve.cjs": "delete process.execve;" });
  for (const [how, env] of [
    ["replacing itself", {}],
    ["standing in", { NODE_OPTIONS: `--require=${join(w.dir, "no-execve.cjs")}` }],
  ]) {
    await t.test(`passes on exit codes and signals when ${how}`, async () => {
      const refused = await w.run("rlm_query", ["Greet."], { ...env, RLM_MAX_CALLS: "0" });
      assert.deepEqual([refused.code, refused.stderr.match(/Max calls exceeded/)?.length], [1, 1]);
      const running = w.start("rlm_query", [`Hang, ${how}.`], env);
      running.process.stdin.end();
      await until(() => w.model.asked(`Hang, ${how}`).length);
      running.process.kill("SIGINT");
      assert.equal((await running.ended).code, 130);
    });
  }

  await t.test("loads the extension once beside an installed pi-recursive", async () => {
    await succeeds(w.run("ypi", ["install", "npm:pi-recursive"]));
    assert.ok(existsSync(join(w.agentDir, "npm/node_modules/pi-recursive")));
    assert.equal((await runsChild(w, "ypi")).stderr, "");
    const { tools, system } = w.model.asked("Delegate").at(-1);
    assert.equal(tools.filter((name) => name === "rlm_query").length, 1);
    assert.equal(system.split("<recursion>").length, 2);
    assert.ok(system.includes(join(modules, "pi-recursive")), "the copy of ypi is the one that loads");
  });

  await t.test("names a Node that is too old", async () => {
    w.write({ "../old.cjs": 'Object.defineProperty(process.versions, "node", { value: "22.9.0" });' });
    const { code, stderr } = await w.run("ypi", headless("Greet."), { NODE_OPTIONS: `--require=${w.dir}/old.cjs` });
    assert.equal(code, 1);
    assert.match(stderr, /^ypi cannot start\. It needs Node 26\.0\.0 or later, and .* is 22\.9\.0\.\n$/);
  });

  await t.test("names a missing prebuilt package", async () => {
    rmSync(join(modules, prebuilt), { recursive: true });
    const { code, stderr } = await w.run("ypi", ["--version"]);
    assert.equal(code, 1);
    assert.match(stderr, new RegExp(`^ypi cannot start\\. .*${prebuilt}@.* is missing.*\n$`));
  });
});

test("npx ypi", async (t) => {
  await runsChild(await machine(t, NODE_AND_NPM), "npx", ["--yes", "ypi"]);
});

test("under Bun, with no Node", async (t) => {
  const bun = (t) => machine(t, { bun: BUN }, { npmCommand: ["bun"] });
  const pi = realpathSync(PI);

  await t.test("pi install", async (t) => {
    const w = await bun(t);
    await succeeds(w.run("bun", [pi, "install", "npm:pi-recursive"]));
    assert.equal((await runsChild(w, "bun", [pi])).stderr, "");
  });

  await t.test("pi -e", async (t) => {
    await runsChild(await bun(t), "bun", [pi, "-e", "npm:pi-recursive"]);
  });

  await t.test("pi install -l", async (t) => {
    const w = await bun(t);
    await succeeds(w.run("bun", [pi, "install", "-l", "npm:pi-recursive"]));
    await runsChild(w, "bun", [pi, "--approve"]);
  });

  await t.test("bun install -g ypi", async (t) => {
    const w = await bun(t);
    await succeeds(w.run("bun", ["install", "-g", "--ignore-scripts", "ypi"], { BUN_INSTALL: w.dir }));
    assert.equal((await runsChild(w, "bun", [join(w.dir, "bin", "ypi")])).stderr, "");
    assert.equal((await succeeds(w.run("bun", [join(w.dir, "bin", "rlm_query"), "What is 2 + 2?"]))).stdout, "4\n");
  });

  await t.test("bunx ypi", async (t) => {
    const w = await bun(t);
    // bunx keeps what it installs in the temporary directory.
    w.env.TMPDIR = w.dir;
    await runsChild(w, "bun", ["x", "--bun", "ypi"]);
  });
});
