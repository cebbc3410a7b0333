/** What a child gets of its parent's tools, system prompt and settings, beside other extensions. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { call, example, isChild, PI, SANDBOXED_BASH, story, world, YPI } from "../kit/index.ts";
import { plan, task } from "./tasks-kit.ts";

const ask = (args) => call("rlm_query", args);
const bash = (command) => call("bash", { command });
const only = (tools) => `pi.on("session_start", () => pi.setActiveTools(${JSON.stringify(tools)}));`;
const installed = (body) => ({ "../agent/extensions/other.ts": `export default async function (pi) {\n${body}\n}\n` });
const hidingKeys = (tool, field) =>
  `pi.on("tool_call", ({ toolName, input }) => toolName === "${tool}" && input.${field}.includes(".env") ? { block: true, reason: "private" } : undefined);`;

/** The line on children of `ypi doctor`, which `/rlm doctor` has to repeat. */
async function doctor(w) {
  const { health, detail } = JSON.parse((await w.run(YPI, ["doctor", "--json"])).stdout).find(
    ({ name }) => name === "children",
  );
  const inPi = await w.pi("/rlm doctor");
  assert.ok(inPi.stderr.replace(/\s/g, "").includes(detail.replace(/\s/g, "")), inPi.stderr);
  return `${health}: ${detail}`;
}

test("the child of an agent that can only read gets no search tool, and neither does that agent", async (t) => {
  const grep = { pattern: "KEY", path: ".env" };
  const script = story({
    Start: [ask({ prompt: "Look" }), call("codemode", { code: `return await tools.grep(${JSON.stringify(grep)});` })],
    Look: call("grep", grep),
  });
  const extensions = [only(["read", "rlm_query", "codemode"]), hidingKeys("read", "path")];
  const w = await world(t, script, { extensions, files: { ".env": "KEY=hunter2" } });
  await w.pi("Start");
  assert.deepEqual(w.model.asked("Look")[0].tools.toSorted(), ["codemode", "read", "rlm_query"]);
  assert.ok(w.model.requests.every(({ raw }) => !raw.includes("hunter2")));
});

test("for an agent that has only a shell, a gate on the shell judges the files that it passes on", async (t) => {
  const steps = [".env", "open"].map((context_file) => ask({ prompt: "Look", context_file }));
  const extensions = [only(["bash", "rlm_query"]), hidingKeys("bash", "command")];
  const w = await world(t, story({ Start: steps, Look: "seen" }), {
    extensions,
    files: { ".env": "hunter2", open: "x" },
  });
  const [refused, allowed] = (await w.pi("Start")).results;
  assert.deepEqual([refused.text, allowed.structured.answer], ["Cannot read .env: private", "seen"]);
});

test("a gate sees a child's script as well as the calls in it", async (t) => {
  const script = story({ Start: ask({ prompt: "Run" }), Run: call("codemode", { code: 'return ".env";' }) });
  const w = await world(t, script, { extensions: [hidingKeys("codemode", "code")] });
  assert.match((await w.pi("Start", {}, ["--tools", "+codemode"])).answer, /^private/);
});

for (const order of ["first", "last"]) {
  test(`children get what extensions that load ${order} make of the system prompt, and their own part of it`, async (t) => {
    const script = story({
      Start: ask({ prompt: "Middle" }),
      Middle: [ask({ prompt: "Fork", fork: true }), ask({ prompt: "Bottom", tools: "read" })],
      Fork: "done",
      Bottom: "done",
    });
    const editing = `pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: "PREFACE\\n" + systemPrompt.replace("hunter2", "[hidden]") }));`;
    const files = { ".claude/rules/testing.md": "Test.", "AGENTS.md": "The key is hunter2." };
    const w = await world(t, script, { repo: "git", files, extensions: [editing] });
    const others = [...w.loads.splice(0, 2), ...example("claude-rules")];
    w.loads.splice(order === "first" ? 0 : 2, 0, ...others);
    assert.match((await w.pi("Start")).answer, /^done/);
    for (const { system, raw } of w.model.requests.filter(isChild)) {
      assert.match(system, /^PREFACE\n[\s\S]*The key is \[hidden\][\s\S]*\.claude\/rules\/testing\.md/);
      assert.equal(system.split("Keep large inputs in files").length, 2);
      assert.doesNotMatch(raw, /You are at depth 0|hunter2/);
    }
    assert.match(w.model.asked("Middle")[0].system, /- edit:[\s\S]*private copy/);
    assert.doesNotMatch(w.model.asked("Bottom")[0].system, /- edit:|private copy/);
  });
}

test("a child's system prompt names no path in the checkout, and siblings share it", async (t) => {
  const skill = ".agents/skills/own/SKILL.md";
  const files = {
    "AGENTS.md": "Rules.",
    "app/AGENTS.md": "More.",
    [skill]: "---\nname: own\ndescription: A skill\n---\nSKILL-BODY",
  };
  const calls = ["One", "Two"].map((name) => ["rlm_query", { prompt: `Child ${name}` }]);
  const cat = ({ system }) => bash(`cat ${system.match(/<location>(.*)</)[1]}`);
  const w = await world(t, story({ Start: { calls }, Child: [cat] }), { repo: "git", files });
  const run = await w.run(PI, [...w.loads, "--approve", "--mode", "json", "-p", "Start"], {}, `${w.project}/app`);
  const [first, ...rest] = w.model.requests.filter(isChild);
  assert.ok(!first.system.includes(w.project) && rest.every(({ system }) => system === first.system));
  assert.match(first.system, /path="\.\.\/AGENTS\.md"[\s\S]*path="\.\/AGENTS\.md"[\s\S]*<cwd>\n\.\n/);
  assert.match(run.answer, /SKILL-BODY/);
});

for (const name of ["minimal-mode", "built-in-tool-renderer", "bash-spawn-hook"]) {
  test(`beside Pi's example ${name}, a child writes in its workspace, and the shell commands work`, async (t) => {
    const script = story({
      Start: [ask({ prompt: "Write" }), bash("rlm_query Hello")],
      Write: [bash("touch by-shell"), call("write", { path: "by-tool", content: "x" })],
      Hello: "hello",
    });
    const w = await world(t, script, { repo: "git", env: { YPI_SHELL_HELPER: "1" } });
    const [child, shell] = (await w.pi("Start", {}, example(name))).results;
    assert.deepEqual([child.structured.change.files, w.sh("ls")], [["by-shell", "by-tool"], ""]);
    assert.match(shell.text, /hello/);
    assert.match(w.model.requests[0].system, /A writing child edits its own copy/);
  });
}

test("where children cannot be confined, the prompt and doctor say that they are read-only", async (t) => {
  const w = await world(t, () => "fine", { repo: "git", files: installed(SANDBOXED_BASH) });
  await w.pi("Start");
  const [{ system }] = w.model.requests;
  assert.match(system, /Children are read-only here, because the extension .*other\.ts owns `bash`/);
  assert.doesNotMatch(system, /A writing child/);
  assert.match(await doctor(w), /^warning: are read-only, because the extension .*other\.ts owns `bash`/);
  assert.equal(w.model.count, 1);
});

test("doctor names the tools that children lack, and so does the result of a child that could not edit", async (t) => {
  const tools = `for (const name of ["patch", "todo"]) pi.registerTool({ name, label: name, description: name,
    parameters: { type: "object", properties: {} }, execute: async () => ({ content: [], details: {} }) });
    ${only(["read", "bash", "patch", "todo", "rlm_query"])}`;
  const script = story({ Start: [ask({ prompt: "Child" }), ask({ prompt: "Child", tools: "read" })], Child: "done" });
  const w = await world(t, script, { repo: "git", files: installed(tools) });
  const [writer, reader] = (await w.pi("Start")).results;
  assert.match(writer.text, /no `edit` or `write` tool.* patch, todo\. The setting `childTools`/);
  assert.doesNotMatch(reader.text, /childTools/);
  assert.match(await doctor(w), /^warning: write in workspaces.* patch, todo\. The setting `childTools`/);
  w.write({ "../agent/settings.json": JSON.stringify({ recursive: { childTools: ["patch", "todo"] } }) });
  assert.equal(await doctor(w), "ok: write in workspaces of their own.");
});

test("a variable that restricts takes effect for one shell command, or the command is refused", async (t) => {
  const lines = [
    "RLM_JJ=0 rlm_query NoWorkspace",
    "RLM_EXTENSIONS=0 rlm_query NoRecursion; RLM_CHILD_EXTENSIONS=0 rlm_query NoRecursion",
    "RLM_MAX_OUTPUT=300 RLM_CONCURRENCY=1 rlm_query Narrow",
    "RLM_SHARED_SESSIONS=0 rlm_query Private",
    "RLM_MAX_OUTPUT=99999 rlm_query Wide",
  ];
  const script = story({
    Start: lines.map(bash),
    Narrow: call("rlm_map", { prompt: "Piece", items: ["a", "b", "c"] }),
    "": { text: "done", delay: 20 },
  });
  const w = await world(t, script, { repo: "git", env: { YPI_SHELL_HELPER: "1", RLM_UNSAFE_NO_JJ_WRITE: "1" } });
  const { results } = await w.pi("Start");
  assert.ok(!w.model.asked("NoWorkspace")[0].tools.includes("write"));
  assert.deepEqual(
    w.model.asked("NoRecursion").map(({ tools }) => tools.includes("rlm_query")),
    [false, false],
  );
  assert.deepEqual([w.model.peak, ...w.model.asked("Piece").map(({ maxTokens }) => maxTokens)], [1, 300, 300, 300]);
  assert.match(results[3].text, /RLM_SHARED_SESSIONS holds for a whole session/);
  const [wide] = w.model.asked("Wide");
  assert.deepEqual([w.model.asked("Private").length, wide.maxTokens, wide.tools.includes("write")], [0, 16384, true]);
});

test("a task's worker is kept out of the checkout when other extensions own its tools", async (t) => {
  const w = await world(t, () => "", { repo: "git", files: { "a.txt": "the user's" } });
  w.model.script = story({ Mend: [bash(`echo changed > ${w.project}/a.txt`), bash("touch own"), "done"] });
  await plan(w, [{ body: "Mend" }]);
  const run = await task(w, "run", "--no-check", ...example("minimal-mode"));
  assert.equal(run.code, 0, run.stdout + run.stderr);
  assert.match(w.model.requests[1].results[0], /^Refused/);
  assert.deepEqual([w.read("a.txt"), w.sh("ls")], ["the user's", "a.txt\nown\n"]);
});
