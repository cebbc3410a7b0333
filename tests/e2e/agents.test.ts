// Agent definitions, children's names, and the dialogs that children cause.

import assert from "node:assert/strict";
import { test } from "node:test";
import { call, story, until, world, YPI } from "../kit/index.ts";

const define = (fields, body = "Be stern.") => `---\n${fields}\n---\n\n${body}\n`;
const files = {
  "../agent/agents/scout.md":
    `\ufeff${define("name: scout\ndescription: Looks around\ntools: Read, grep, web\nmodel: other")}`.replaceAll(
      "\n",
      "\r\n",
    ),
  "../agent/agents/fixer.md": define("name: fixer\ndescription: Fixes\ntools: [read, edit, bash]"),
  "../agent/agents/broken.md": define("name: [oops"),
  ".pi/agents/local.md": define("name: local\ndescription: From the project"),
};
const using = (...agents) => agents.map((agent) => call("rlm_query", { prompt: `Child ${agent}`, agent }));

test("a definition gives instructions, a model and no more tools than the parent has", async (t) => {
  const w = await world(t, story({ Child: "done", Start: using("scout", "fixer", "broken", "none") }), {
    files,
    repo: "git",
  });
  const [scout, , broken, none] = (await w.pi("Start", {}, ["--tools", "read,bash,rlm_query"])).results;
  const [[asScout], [asFixer]] = [w.model.asked("Child scout"), w.model.asked("Child fixer")];
  assert.deepEqual(
    [asScout.model, asScout.system.includes("Be stern."), asFixer.tools],
    ["other", true, ["read", "bash"]],
  );
  assert.ok(asScout.tools.includes("read") && !asScout.tools.includes("bash"));
  assert.match(scout.text, /could not be given: .*web/);
  assert.match(broken.text, /broken.md cannot be used/);
  assert.match(none.text, /no agent "none". These are defined: fixer, scout\./);
  assert.match(w.model.requests[0].system, /- fixer: Fixes\n- scout: Looks around/);
  assert.equal((await w.run(YPI, ["query", "--agent", "scout", "Child"])).stdout, "done\n");
});

test("a project's definitions count only once the user trusts it, and without any the prompt lists none", async (t) => {
  const w = await world(t, story({ Child: "done", Start: using("local") }), {
    files: { ".pi/agents/local.md": files[".pi/agents/local.md"] },
  });
  assert.match((await w.pi("Start")).answer, /not trusted/);
  assert.doesNotMatch(w.model.requests[0].system, /has defined/);
  assert.match((await w.pi("Start", {}, ["--approve"])).answer, /^done/);
});

test("the trace shows a child's name, or else where its prompt differs from its siblings'", async (t) => {
  const prompt = (file) => `${"Read the file below with great care. ".repeat(10)}The file is ${file}`;
  const calls = [{ prompt: prompt("a.rs") }, { prompt: prompt("b.rs") }, { prompt: prompt("c.rs"), name: "third" }];
  const w = await world(
    t,
    story({ Read: { text: "done", delay: 200 }, Start: { calls: calls.map((args) => ["rlm_query", args]) } }),
  );
  await w.pi("Start");
  assert.match((await w.run(YPI, ["trace"])).stdout, /…is a\.rs\n.*…is b\.rs\n.*third\n/);
});

test("dialogs that children cause name the child and come one at a time", async (t) => {
  const extensions = [
    `pi.on("tool_call", async ({ toolName }, ctx) => (toolName !== "read" || (await ctx.ui.confirm("Read it?", "")) ? undefined : { block: true }));`,
  ];
  const calls = ["one", "two"].map((name) => ["rlm_query", { prompt: "Child", name }]);
  const script = story({
    Child: [call("read", { path: "a.txt" }), call("bash", { command: "cat a.txt" })],
    Start: { calls },
  });
  const w = await world(t, script, {
    extensions,
    files: { "a.txt": "a" },
    settings: { recursive: { ask: ["cat *"] } },
  });
  const pi = w.rpc();
  const [done, questions] = [pi.prompt("Start"), () => pi.events.filter(({ method }) => method === "confirm")];
  for (let count = 1; count <= 4; count++) {
    await until(() => questions().length >= count);
    await new Promise((resolve) => setTimeout(resolve, 200));
    assert.equal(questions().length, count);
    pi.process.stdin.write(
      `${JSON.stringify({ type: "extension_ui_response", id: questions().at(-1).id, confirmed: true })}\n`,
    );
  }
  await done;
  const titles = ["c1 (one)", "c2 (two)"].flatMap((child) => [
    `${child}: Read it?`,
    `${child}: Run a command that matches \`cat *\`?`,
  ]);
  assert.deepEqual(
    questions()
      .map(({ title }) => title)
      .sort(),
    titles,
  );
});
