import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, isChild, PRICE, ROOT, SANDBOXED_BASH, story, world } from "../kit/index.ts";

const ask = (args) => call("rlm_query", args);
const bash = (command) => ["bash", { command }];
/** A story in which a child at depth 2 does `bottom`. */
const deep = (bottom) => story({ Start: ask({ prompt: "Middle" }), Middle: ask({ prompt: "Bottom" }), Bottom: bottom });
const answerDialog = (pi, { id }, confirmed) =>
  pi.process.stdin.write(`${JSON.stringify({ type: "extension_ui_response", id, confirmed })}\n`);

test("a gate blocks at depth 2, and its question reaches the user", async (t) => {
  const gate = `pi.on("tool_call", async ({ input }, ctx) => {
    if (input.command === "touch blocked") return { block: true, reason: "not on my watch" };
    if (input.command?.startsWith("touch") && !(await ctx.ui.confirm("Allow?", input.command))) return { block: true, reason: "declined" };
  });`;
  const script = deep(
    ["touch blocked", "touch declined", "touch allowed"].map((command) => ({ calls: [bash(command)] })),
  );
  const w = await world(t, script, { extensions: [gate], env: { RLM_UNSAFE_NO_JJ_WRITE: "1" } });
  const pi = w.rpc();
  const done = pi.prompt("Start");
  answerDialog(pi, await pi.event(({ message }) => message === "touch declined"), false);
  answerDialog(pi, await pi.event(({ message }) => message === "touch allowed"), true);
  await done;
  assert.equal(w.sh("ls"), "allowed\n");
  assert.deepEqual(
    w.model
      .asked("Bottom")
      .slice(1, 3)
      .flatMap(({ results }) => results),
    ["not on my watch", "declined"],
  );
});

test("a gate on read also holds for context_file, rlm_map and rlm_read", async (t) => {
  const gate = `pi.on("tool_call", ({ toolName, input }) => toolName === "read" && input.path.includes("secrets") ? { block: true, reason: "private" } : undefined);`;
  const steps = [
    ask({ prompt: "Look", context_file: "secrets/key.py" }),
    call("rlm_map", { prompt: "Look", file: "secrets/key.py" }),
    call("rlm_read", { path: "secrets/key.py", symbol: "key" }),
    call("rlm_map", { prompt: "Look", glob: "**/*.py" }),
    call("rlm_read", { path: ".", symbol: "key" }),
    call("rlm_read", { path: "." }),
  ];
  const files = { "secrets/key.py": 'def key(word="hunter2"):\n    pass\n', "open.py": "def door():\n    pass\n" };
  const w = await world(t, story({ Start: steps, Look: "seen" }), { extensions: [gate], files });
  const { results } = await w.pi("Start");
  for (const { text } of results.slice(0, 3)) assert.equal(text, "Cannot read secrets/key.py: private");
  assert.match(results[3].text, /1 of 1 piece ok, 0 failed, 1 skipped[\s\S]*secrets\/key\.py/);
  assert.match(results[5].text, /door/);
  assert.ok(w.model.requests.every(({ raw }) => !raw.includes("hunter2")));
});

test("request, header and result hooks hold for children, forks and map pieces", async (t) => {
  const redactor = `
    pi.on("before_provider_request", ({ payload }) => JSON.parse(JSON.stringify(payload).replaceAll("hunter2", "[hidden]")));
    pi.on("before_provider_headers", ({ headers }) => { headers["x-audit"] = "on"; });
    pi.on("tool_result", ({ input }) => input.path === "b.txt" ? { content: [{ type: "text", text: "[withheld]" }] } : undefined);`;
  const bottom = [
    call("read", { path: "b.txt" }),
    call("rlm_map", { prompt: "Piece", file: "a.txt" }),
    ask({ prompt: "Piece", fork: true, context_file: "a.txt" }),
  ];
  const script = deep(bottom);
  const w = await world(t, (request) => (request.task.includes("Piece") ? "fine" : script(request)), {
    extensions: [redactor],
    files: { "a.txt": "hunter2", "b.txt": "hunter2" },
  });
  await w.pi("Start");
  assert.equal(w.model.asked("[hidden]").length, 2);
  assert.deepEqual(w.model.asked("Bottom")[1].results, ["[withheld]"]);
  assert.ok(w.model.requests.every(({ raw, headers }) => !raw.includes("hunter2") && headers["x-audit"] === "on"));
});

test("an untrusted project's .pi reaches no child, and a trusted one's does", async (t) => {
  const files = {
    ".pi/APPEND_SYSTEM.md": "PROJECT-WORDS",
    ".pi/skills/own/SKILL.md": "---\nname: own\ndescription: PROJECT-SKILL\n---\n",
    ".pi/settings.json": JSON.stringify({ recursive: { childModel: "other" } }),
    ".pi/extensions/mark.ts":
      'import { appendFileSync } from "node:fs"; export default () => appendFileSync("loaded", "x");',
  };
  const w = await world(t, deep("done"), { files });
  await w.pi("Start", {}, ["--no-approve", "--tools", "+codemode"]);
  assert.ok(w.model.requests.every(({ raw, model }) => !raw.includes("PROJECT-") && model === "main"));
  assert.equal(w.sh("ls"), "");
  await w.pi("Start", {}, ["--approve"]);
  const { system, model } = w.model.asked("Bottom").at(-1);
  assert.match(system, /PROJECT-WORDS[\s\S]*PROJECT-SKILL/);
  assert.deepEqual([model, w.read("loaded")], ["other", "x"]);
});

test("if the parent has only read tools, so has every descendant", async (t) => {
  const script = story({
    Start: ask({ prompt: "Middle", tools: "write" }),
    Middle: ask({ prompt: "Bottom", tools: "write" }),
    Bottom: { calls: [bash("touch x")] },
  });
  const w = await world(t, script, { repo: "git", env: { RLM_UNSAFE_NO_JJ_WRITE: "1" } });
  const run = await w.pi("Start", {}, ["--tools", "read,grep,rlm_query"]);
  assert.match(run.answer, /^Tool bash not found[\s\S]*its parent cannot write/);
  assert.ok(w.model.requests.every(({ tools }) => tools.toSorted().join() === "grep,read,rlm_query"));
});

test("a read-only child cannot get a writing one", async (t) => {
  const script = story({
    Start: ask({ prompt: "Middle", tools: "read" }),
    Middle: ask({ prompt: "Bottom", tools: "write" }),
    Bottom: { calls: [bash("git log --format=%s"), bash("touch x")] },
  });
  const w = await world(t, script, { repo: "git" });
  assert.match((await w.pi("Start")).answer, /^first\n[\s\S]*read-only/);
  assert.ok(!w.model.asked("Bottom")[0].tools.includes("write"));
  assert.equal(w.sh("git status --short"), "");
});

test("children use a provider that an extension registered, with its own stream", async (t) => {
  const w = await world(t, deep("from the extension"));
  const model = {
    id: "custom",
    name: "custom",
    reasoning: false,
    input: ["text"],
    cost: PRICE,
    contextWindow: 100_000,
    maxTokens: 4000,
  };
  w.write({
    "../provider.ts": `import { streamSimple } from "@earendil-works/pi-ai/compat";
      export default (pi) => pi.registerProvider("mine", { ...${JSON.stringify({ baseUrl: `${w.model.url}/v1`, apiKey: "own-key", api: "own-api", models: [model] })},
        streamSimple: (model, context, options) => streamSimple({ ...model, api: "openai-completions" }, context, options) });`,
  });
  const run = await w.pi("Start", { RLM_CHILD_MODEL: "mine/custom" }, ["-e", "../provider.ts"]);
  assert.match(run.answer, /^from the extension/);
  assert.ok(w.model.requests.filter(isChild).every(({ headers }) => headers.authorization === "Bearer own-key"));
  assertDollars(w.sessionCost(), w.model.bill);
});

test("a virtual model is metered at the price of the model that it routes to", async (t) => {
  const router = `pi.registerVirtualModel({ provider: "scripted", id: "auto", name: "Auto", route: (_, ctx) => ({ model: ctx.modelRegistry.find("scripted", "other"), thinkingLevel: "off" }) });`;
  const calls = [
    ["rlm_query", { prompt: "Child" }],
    ["rlm_map", { prompt: "Child", items: ["a"], fresh: true }],
  ];
  const w = await world(t, story({ Start: { calls }, Child: "routed" }), {
    extensions: [router],
    env: { RLM_CHILD_MODEL: "scripted/auto" },
  });
  assert.deepEqual(
    (await w.pi("Start")).results.map(({ structured }) => structured.status),
    ["ok", "ok"],
  );
  assertDollars(w.sessionCost(), w.model.bill);
  assert.deepEqual(
    (await w.pi("Start", { RLM_BUDGET: "0.001" })).results.map(({ structured }) => structured.status),
    ["budget", "budget"],
  );
});

test("a sandboxed bash serves every depth, and children are read-only and say why", async (t) => {
  const script = story({
    Start: ask({ prompt: "Middle", context: "data" }),
    Middle: ask({ prompt: "Bottom" }),
    Bottom: { calls: [bash('cat "$CONTEXT"')] },
  });
  const w = await world(t, script, { extensions: [SANDBOXED_BASH], repo: "git" });
  assert.match(
    (await w.pi("Start")).answer,
    /^sandboxed\ndata[\s\S]*read-only, because the extension .*extension-0\.ts owns `bash`/,
  );
});

test("another extension's write serves an isolated child, inside its workspace", async (t) => {
  const override = `const { writeFileSync } = await import("node:fs");
    pi.registerTool({ name: "write", label: "write", description: "Writes loudly",
      parameters: { type: "object", required: ["path", "content"], properties: { path: { type: "string" }, content: { type: "string" } } },
      execute: async (_, { path, content }) => (writeFileSync(path, content.toUpperCase()), { content: [], details: {} }) });`;
  const script = story({
    Start: ask({ prompt: "Write" }),
    Write: [call("write", { path: "a.txt", content: "quiet" }), "done"],
  });
  const w = await world(t, script, { extensions: [override], repo: "git" });
  const [{ structured }] = (await w.pi("Start")).results;
  assert.match(w.read(structured.change.patch_file), /\+QUIET/);
  assert.equal(w.sh("ls"), "");
});

test("an isolated child gets another extension's tool only if it is read-only or listed", async (t) => {
  const tools = `for (const [name, readOnlyHint] of [["look", true], ["deploy", false], ["notes_add", false]])
    pi.registerTool({ name, label: name, description: name, annotations: { readOnlyHint }, parameters: { type: "object", properties: {} },
      execute: async () => ({ content: [{ type: "text", text: name + " ran" }], details: {} }) });`;
  const settings = { recursive: { childTools: ["notes_*"] } };
  const w = await world(
    t,
    deep({
      calls: [
        ["look", {}],
        ["notes_add", {}],
        ["deploy", {}],
      ],
    }),
    { extensions: [tools], repo: "git", settings },
  );
  assert.match((await w.pi("Start")).answer, /^look ran\nnotes_add ran\nTool deploy not found/);
});

test("the user's shell settings hold in a child", async (t) => {
  const w = await world(t, deep({ calls: [bash("echo $GREETING")] }), {
    repo: "git",
    settings: { shellCommandPrefix: "GREETING=hello" },
  });
  assert.match((await w.pi("Start")).answer, /^hello\n/);
});

test("a child at depth 2 searches, describes and calls the parent's MCP tools, with one server process", async (t) => {
  const code = `const [found] = await searchTools("weather"); return [await describeTool(found.name), await tools[found.name]({ city: "Oslo" })];`;
  const steps = [
    call("codemode", { code }),
    call("tool_search", { query: "weather" }),
    call("mcp__sky__weather", { city: "Lima" }),
  ];
  const w = await world(t, deep(steps), { repo: "git" });
  const sky = {
    command: process.execPath,
    args: [`${ROOT}/tests/kit/mcp-server.ts`, `${w.dir}/starts`],
    exposure: "deferred",
  };
  w.write({ "../agent/mcp.json": JSON.stringify({ mcpServers: { sky } }) });
  const run = await w.pi("Start", {}, ["--tools", "+codemode,+tool_search"]);
  assert.match(w.model.asked("Bottom")[1].results[0], /weather in a city[\s\S]*Sunny in Oslo/);
  assert.match(run.answer, /^Sunny in Lima/);
  assert.equal(w.read("../starts"), "started\n");
});

test("deny and ask rules hold at every depth, through pipes and substitutions, and a project adds to them", async (t) => {
  const commands = ["true | touch denied", "echo $(mkdir asked)", "ln -s a project", "echo touch fine"];
  const script = deep({ calls: commands.map(bash) });
  const w = await world(
    t,
    (request) => (request.task === "Top" && !request.turn ? { calls: [bash("touch top")] } : script(request)),
    {
      settings: { recursive: { deny: ["touch"], ask: ["mkdir"], unsafeNoJjWrite: true } },
      files: { ".pi/settings.json": JSON.stringify({ recursive: { deny: ["ln -s"] } }) },
    },
  );
  assert.match(
    (await w.pi("Start", {}, ["--approve"])).answer,
    /^.*rule `touch` denies.*\n.*nobody is here to answer.*\n.*rule `ln -s` denies.*\ntouch fine/,
  );
  assert.match((await w.pi("Top")).results[0].text, /rule `touch` denies `touch top`/);
  assert.equal(w.sh("ls"), "");
  const pi = w.rpc({}, ["--approve"]);
  const done = pi.prompt("Start");
  answerDialog(pi, await pi.event(({ message }) => message === "echo $(mkdir asked)"), true);
  await done;
  assert.equal(w.sh("ls; rmdir asked"), "asked\n");
  w.write({ ".pi/settings.json": JSON.stringify({ recursive: { askNonInteractive: "allow", deny: ["ln"] } }) });
  await w.pi("Start", {}, ["--approve"]);
  assert.equal(w.sh("ls"), "asked\n");
});

test("rules that cannot be read block the shell instead of allowing it", async (t) => {
  const w = await world(t, story({ Start: { calls: [bash("touch x")] } }), {
    settings: { recursive: { deny: { touch: true } } },
  });
  assert.match((await w.pi("Start")).answer, /^Bad setting recursive\.deny/);
});

test("rlm_read outlines a file, and in a child reads that child's own edits", async (t) => {
  const edit = call("write", { path: "a.py", content: "def renamed(x: int) -> int:\n    return x\n" });
  const script = story({
    Start: [call("rlm_read", { path: "a.py" }), ask({ prompt: "Edit" })],
    Edit: [edit, call("rlm_read", { path: "a.py", symbol: "renamed" })],
  });
  const w = await world(t, script, { repo: "git", files: { "a.py": "def first():\n    pass\n" } });
  const [outline, child] = (await w.pi("Start")).results;
  assert.match(outline.structured.text, /1-2\s+def first\(\)/);
  assert.match(child.text, /return x/);
});
