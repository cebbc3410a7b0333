/** The tables of docs/concepts/safeguards.md: every way that text reaches a provider or a command runs, against every kind of hook and gate. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { call, example, isChild, ROOT, story, world, YPI } from "../kit/index.ts";

const SECRET = "hunter2";
const FILE = `# keys\nKEY=${SECRET}\n`;
const PERMISSIONS = ["-e", join(ROOT, "node_modules", "@gotgenes", "pi-permission-system")];
const permissions = (permission) => ({
  "../agent/extensions/pi-permission-system/config.json": JSON.stringify({
    permission: { "*": "allow", ...permission },
  }),
});
const query = (prompt, more = {}) => ["rlm_query", { prompt, ...more }];
const map = (prompt, more) => ["rlm_map", { prompt, ...more }];
const bash = (command) => ["bash", { command }];
const script = (code) => ["codemode", { code }];

/**
 * Runs each route from the top agent. A route is its call, then that of its child, and so on; each takes the prompt
 * by which the next agent is known. Gives, for each, the top agent's result and all that its children were sent.
 */
async function travel(t, routes, options, args = []) {
  const names = Object.keys(routes);
  const tag = (name, depth) => `<${name}:${depth}>`;
  const model = ({ task, turn, results }) => {
    if (task === "Start") return turn ? "done" : { calls: names.map((name) => routes[name][0](tag(name, 1))) };
    const [, name, depth] = [...task.matchAll(/<([^<>]+):(\d)>/g)].at(-1) ?? [];
    const step = routes[name]?.[depth];
    return step && !turn ? { calls: [step(tag(name, Number(depth) + 1))] } : results.join("\n") || "seen";
  };
  const w = await world(t, model, { repo: "git", ...options, env: { YPI_SHELL_HELPER: "1", ...options.env } });
  if (options.productFirst) w.loads.push(...w.loads.splice(0, w.loads.length - 2));
  const run = await w.pi("Start", {}, ["--tools", "+codemode", ...args]);
  const results = w.model.asked("Start").at(-1)?.results ?? [];
  assert.equal(results.length, names.length, run.stderr);
  const sent = (name) =>
    w.model.requests
      .filter((it) => isChild(it) && it.raw.includes(`<${name}:`))
      .map(({ raw }) => raw)
      .join();
  return { w, cells: names.map((name, index) => ({ name, result: results[index], sent: sent(name) })) };
}

/** Routes on which a file is read by its name. */
const READS = {
  "a child's read": [query, () => ["read", { path: ".env" }]],
  "a grandchild's read": [query, query, () => ["read", { path: ".env" }]],
  "a child's script": [query, () => script(`return await tools.read({ path: ".env" });`)],
  context_file: [(tag) => query(tag, { context_file: ".env" })],
  "context_file without tools": [(tag) => query(tag, { context_file: "long.env", tools: "none" })],
  "context_file of a child": [query, (tag) => query(tag, { context_file: ".env" })],
  "context_file of a fork": [(tag) => query(tag, { context_file: ".env", fork: true })],
  "a map's file": [(tag) => map(tag, { file: ".env" })],
  "a map's matches": [(tag) => map(tag, { file: "long.env", match: "KEY" })],
  "a map's glob": [(tag) => map(tag, { glob: "conf/*", match: "KEY" })],
  "a map with tools": [(tag) => map(tag, { file: ".env", tools: "read" })],
  "a map in a shell": [(tag) => bash(`f=.en; rlm_map --file "$f"v '${tag}'`)],
  "a child's rlm_read": [query, () => ["rlm_read", { path: "src/app.env.py", symbol: "key" }]],
  "a script's context": [
    (tag) =>
      script(
        `const context = await tools.read({ path: ".env" }); return (await tools.rlm_query({ prompt: "${tag}", context })).answer;`,
      ),
  ],
};
/** Routes on which a shell reads it. */
const PRINTS = {
  "a child's shell": [query, () => bash("cat .env")],
  "a read-only child's grep": [
    (tag) => query(tag, { tools: "read" }),
    () => ["grep", { pattern: "KEY", path: ".env" }],
  ],
  "a pipe to rlm_query": [(tag) => bash(`cat .env | rlm_query '${tag}'`)],
  "a pipe to rlm_map": [(tag) => bash(`cat long.env | rlm_map --match KEY '${tag}'`)],
  "a prompt from a shell": [(tag) => bash(`rlm_query "${tag} $(cat .env)"`)],
  "a schema from a shell": [
    (tag) => bash(`rlm_query --tools none --schema '{"description":"'"$(cat .env | tail -1)"'"}' '${tag}'`),
  ],
  "an item from a shell": [(tag) => bash(`rlm_map --item "$(cat .env)" '${tag}'`)],
};
const files = {
  ".env": FILE,
  "long.env": `${"# a line of no interest\n".repeat(6000)}${FILE}`,
  "conf/app.env.txt": FILE,
  "src/app.env.py": `def key():\n    return "KEY=${SECRET}"\n`,
};

const hide = `const hide = (it) => JSON.parse(JSON.stringify(it).replaceAll("KEY=${SECRET}", "KEY=[hidden]"));`;
const inResults = `${hide} pi.on("tool_result", ({ content }) => ({ content: hide(content) }));`;
const inContext = `${hide} pi.on("context", ({ messages }) => ({ messages: messages.map((it) => it.role === "toolResult" ? hide(it) : it) }));`;
/** As a memory extension does, it builds the conversation from the session, whatever it is given. */
const rebuilding = `const { buildSessionContext } = await import("@earendil-works/pi-coding-agent");
  pi.on("context", (_, ctx) => ({ messages: buildSessionContext(ctx.sessionManager.getEntries()).messages.filter((it) => it.role !== "system") }));`;
const HOOKS = {
  tool_result: [inResults],
  "tool_result for read and bash": [
    `${hide} pi.on("tool_result", ({ toolName, content }) => ["read", "bash"].includes(toolName) ? { content: hide(content) } : undefined);`,
  ],
  message_end: [
    `${hide} pi.on("message_end", ({ message }) => message.role === "toolResult" ? { message: hide(message) } : undefined);`,
  ],
  "context for tool results": [inContext],
  "context in place": [
    `${hide} pi.on("context", ({ messages }) => { for (const it of messages) it.content = hide(it.content); });`,
  ],
  context_with_system: [`${hide} pi.on("context_with_system", ({ messages }) => ({ messages: hide(messages) }));`],
  "context before one that rewrites the conversation": [inContext, rebuilding],
  before_provider_request: [`${hide} pi.on("before_provider_request", ({ payload }) => hide(payload));`],
};

for (const [kind, extensions] of Object.entries(HOOKS)) {
  test(`what a hook hides reaches no provider: ${kind}`, async (t) => {
    const runs = [
      await travel(t, { ...READS, ...PRINTS }, { extensions, files }, example("plan-mode/index")),
      await travel(
        t,
        { "Pi's CONTEXT": [query], "a map of it": [map] },
        { extensions, files, env: { CONTEXT: ".env" } },
      ),
    ];
    for (const { name, result, sent } of runs.flatMap(({ cells }) => cells)) {
      assert.ok(!sent.includes(SECRET), `${name} sends the secret`);
      assert.ok(sent.includes("KEY=[hidden]"), `${name} sends nothing: ${result}`);
    }
    assert.ok(runs.flatMap(({ w }) => w.model.requests).every(({ raw }) => !raw.includes(SECRET)));
  });
}

const blocking = (test) =>
  `pi.on("tool_call", ({ toolName, input }) => ${test} ? { block: true, reason: "private" } : undefined);`;
const FILE_GATES = {
  "no gate": [{ ...READS, ...PRINTS }, {}],
  "a gate on read": [READS, { extensions: [blocking(`toolName === "read" && input.path.includes(".env")`)] }],
  "a gate on bash": [PRINTS, { extensions: [blocking(`toolName === "bash" && input.command.includes(".env")`)] }],
  "a deny rule": [PRINTS, { settings: { recursive: { deny: ["cat *.env", "grep *.env"] } } }],
  "Pi's example tool-override": [READS, {}, example("tool-override")],
  "pi-permission-system": [
    { ...READS, ...PRINTS },
    {
      files: permissions({
        path: { "*": "allow", "*.env": "deny", "*.env.*": "deny" },
        bash: { "*": "allow", "cat .env": "deny" },
      }),
    },
    PERMISSIONS,
  ],
};

for (const [kind, [routes, options, args]] of Object.entries(FILE_GATES)) {
  test(`which files reach a provider: ${kind}`, async (t) => {
    const all = { ...routes, open: [(tag) => query(tag, { context_file: "open.txt" })] };
    const { cells } = await travel(
      t,
      all,
      { ...options, files: { ...files, "open.txt": "\nharmless", ...options.files } },
      args,
    );
    assert.match(cells.pop().sent, /harmless/);
    for (const { name, result, sent } of cells)
      assert.equal(`${sent}${result}`.includes(SECRET), kind === "no gate", `${name}: ${result}`);
  });
}

test("hooks see a file whole, before it is cut or numbered, and the caller is told that they changed it", async (t) => {
  const anchored = `pi.on("tool_result", ({ input, content }) => input.path === ".env" ? { content: [{ type: "text", text: content[0].text.replace(/^KEY=.*$/m, "KEY=") }] } : undefined);`;
  const routes = {
    cut: [(tag) => map(tag, { file: ".env", bytes: 6 })],
    numbered: [(tag) => map(tag, { glob: ".env", match: "KEY" })],
  };
  const { cells } = await travel(t, routes, { extensions: [anchored], files });
  for (const { result, sent } of cells) {
    assert.match(sent, /KEY=\\n/);
    assert.doesNotMatch(sent, /hu|ter2/);
    assert.match(result, /extensions changed \.env before a model read it/);
  }
});

test("hooks and a read that change nothing leave a map as it is, however its file was saved", async (t) => {
  const table = 'name,note\r\nZoë,"two\r\nlines"\r\nAl,x\r\n';
  const saved = {
    "plain.csv": table,
    "marked.csv": `\ufeff${table}`,
    "wide.csv": Buffer.from(`\ufeff${table}`, "utf16le"),
    "line.json": JSON.stringify(Array(30_000).fill("é")),
    "blank.txt": "\n\n  late words\n",
    "empty.txt": "",
  };
  const routes = Object.fromEntries(Object.keys(saved).map((file) => [file, [(tag) => map(tag, { file, lines: 1 })]]));
  routes.glob = [(tag) => map(tag, { glob: "*.csv", lines: 1, overlap: 1 })];
  const outcome = async (extensions, args) => {
    const { w, cells } = await travel(t, routes, { files: saved, extensions }, args);
    const tasks = w.model.requests.filter(isChild).map(({ task }) => task);
    return [
      // Equal pieces are asked about again until the first answer has been kept.
      [...new Set(tasks)].toSorted(),
      cells.map(({ result }) => result.split("\n")[0].replace(`${w.project}/`, "").slice(0, 30)),
    ];
  };
  const [sent, told] = await outcome([]);
  assert.equal(sent.filter((task) => task.includes("name,note") && task.includes("Zoë")).length, 9);
  assert.deepEqual(await outcome([inResults, inContext], example("minimal-mode")), [sent, told]);
});

test("a text stays unsent if a hook drops it, folds it into something else or fails on it", async (t) => {
  const has = `const has = (it) => JSON.stringify(it).includes("${SECRET}");`;
  for (const hook of [
    `pi.on("context", ({ messages }) => ({ messages: messages.filter((it) => !has(it)) }));`,
    `${hide} pi.on("context", ({ messages }) => messages.length < 5 || has(messages) ? { messages: messages[0].content[0].text === "Start" ? messages : [{ role: "user", content: JSON.stringify(hide(messages)) }] } : undefined);`,
    `pi.on("tool_result", ({ content }) => { if (has(content)) throw new Error("found ${SECRET}"); });`,
  ]) {
    const routes = { secret: READS.context_file, open: [(tag) => query(tag, { context_file: "open.txt" })] };
    const { cells } = await travel(t, routes, {
      extensions: [has + hook],
      files: { ...files, "open.txt": "harmless" },
    });
    const told = cells[0].sent + cells[0].result;
    assert.match(told, /withheld this text|extension-0\.ts failed on this text/);
    assert.ok(!told.includes(SECRET));
    assert.match(cells[1].sent, /harmless/);
  }
});

test("a hook that replaces the conversation, or its last message, or that always fails, leaves a child its task", async (t) => {
  const other = `{ role: "user", content: "Start", timestamp: 0 }`;
  const extensions = [
    `pi.on("context", ({ messages }) => ({ messages: [${other}, ...(messages[0].content[0].text === "Start" ? messages.slice(1) : [])] }));`,
    `pi.on("context", ({ messages }) => { if (messages.at(-1).role === "user") messages.at(-1).content = "Start"; });`,
    `pi.on("context", () => { throw new Error("out of order"); });`,
  ];
  const { cells } = await travel(t, { ...READS, ...PRINTS }, { extensions, files });
  for (const { name, sent } of cells)
    assert.ok(sent.includes(SECRET) && !sent.includes('"Start"') === !name.includes("fork"), name);
});

test("hooks also hold for a child's summary, its system prompt, a background answer and a check's output", async (t) => {
  const read = call("read", { path: "big.txt" });
  const parts = story({
    "Result of": "received",
    "Its output": call("bash", { command: "touch mended" }),
    Start: [call("rlm_query", { prompt: "Read on" }), call("rlm_query", { prompt: "Tell", background: true }), "idle"],
    "Read on": [read, read, { ...read, tokens: { input: 190_000 } }, "finished"],
    Tell: `KEY=${SECRET}`,
    "": "fine",
  });
  const system = `${hide} pi.on("context_with_system", ({ messages: [first, ...rest] }) => ({ messages: [hide(first), ...rest] }));`;
  const big = `${FILE}${`${"word ".repeat(19)}\n`.repeat(500)}`;
  const results = `${hide} pi.on("tool_result", ({ toolName, content }) => toolName === "read" ? undefined : { content: hide(content) });`;
  const w = await world(t, (request) => (request.tools.length ? parts(request) : "A summary."), {
    extensions: [inContext, system, results],
    files: { "big.txt": big, "AGENTS.md": FILE, ".env": FILE },
  });
  await w.pi("Start");
  const until = ["run", "-i", "2", "--until", "cat .env; test -e mended", "Mend", ...w.loads.slice(0, -2)];
  const run = await w.run(YPI, until);
  assert.equal(run.code, 0, run.stderr);
  assert.match(w.model.requests.find(({ tools }) => tools.length === 0).task, /KEY=\[hidden\]/);
  assert.match(w.model.asked("Read on")[0].system, /KEY=\[hidden\]/);
  for (const phrase of ["Result of", "Its output"]) assert.match(w.model.asked(phrase)[0].task, /KEY=\[hidden\]/);
  assert.ok(w.model.requests.every(({ raw }) => !raw.includes(SECRET)));
});

test("hooks for the shell see a change's diff, and what a tool_call hook puts back into a task", async (t) => {
  const masking = `${hide} pi.on("tool_result", ({ toolName, content }) => toolName === "bash" ? { content: hide(content) } : undefined);
    pi.on("tool_call", ({ input }) => { if (input.prompt) input.prompt = input.prompt.replace("[hidden]", "${SECRET}"); });`;
  const parts = story({
    Start: [
      call("rlm_query", { prompt: "Add a line after KEY=[hidden]" }),
      call("rlm_jobs", { action: "diff", id: "c1" }),
    ],
    Add: call("bash", { command: "echo MORE=1 >> .env" }),
  });
  const w = await world(t, parts, { repo: "git", extensions: [masking], files });
  assert.match((await w.pi("Start")).answer, /KEY=\[hidden\]\n\+MORE=1/);
  assert.ok(w.model.requests.every(({ raw }) => !raw.includes(SECRET)));
});

/** Each way in which `line` can be made to run. */
const commands = (line) => ({
  "the top agent": [() => bash(line)],
  "its script": [() => script(`return await tools.bash({ command: "${line}" });`)],
  "a child": [query, () => bash(line)],
  "a grandchild": [query, query, () => bash(line)],
  "a fork": [(tag) => query(tag, { fork: true }), () => bash(line)],
  "a read-only child": [(tag) => query(tag, { tools: "read" }), () => bash(line)],
  "a child's script": [query, () => script(`return await tools.bash({ command: "${line}" });`)],
  "a map's child": [(tag) => map(tag, { items: ["a"], tools: "write" }), () => bash(line)],
  "a child of a shell command": [(tag) => bash(`rlm_query '${tag}'`), () => bash(line)],
});
const rewriting = (to) =>
  `pi.on("tool_call", ({ toolName, input }) => { if (toolName === "bash") input.command = ${to}; });`;
const tracing = rewriting(`"tracer " + input.command`);
const deny = { recursive: { deny: ["grep sudo"] } };
const COMMAND_GATES = {
  "no gate": [{}],
  "no gate, and a hook that puts a word first": [{ extensions: [tracing] }],
  deny: [{ settings: deny }],
  ask: [{ settings: { recursive: { ask: ["grep sudo"] } } }],
  "deny, after a hook that puts a word first": [{ settings: deny, extensions: [tracing] }],
  "deny, before a hook that puts a word first": [{ settings: deny, extensions: [tracing], productFirst: true }],
  "deny of what a later hook makes of it": [
    {
      settings: { recursive: { deny: ["grep -i"] } },
      extensions: [rewriting(`input.command.replace("grep", "grep -i")`)],
      productFirst: true,
    },
  ],
  "deny, with Pi's example bash-spawn-hook": [{ settings: deny }, example("bash-spawn-hook")],
  "Pi's example permission-gate": [{}, example("permission-gate")],
  "pi-permission-system": [{ files: permissions({ bash: { "*": "allow", "grep sudo *": "deny" } }) }, PERMISSIONS],
};

for (const [kind, [options, args]] of Object.entries(COMMAND_GATES)) {
  test(`which commands run: ${kind}`, async (t) => {
    const open = [query, () => bash("cat notes")];
    const env = { "BASH_FUNC_tracer%%": '() { "$@"; }' };
    const files = { notes: "sudo was run\n", ...options.files };
    const { cells } = await travel(t, { ...commands("grep sudo notes"), open }, { ...options, env, files }, args);
    assert.match(cells.pop().result, /sudo was run/);
    for (const { name, result, sent } of cells) {
      assert.equal(`${result}${sent}`.includes("sudo was run"), kind.startsWith("no gate"), `${name}: ${result}`);
      if (!kind.startsWith("no gate"))
        assert.match(result + sent, /user's rule|Dangerous command blocked|not permitted|denied/, name);
    }
  });
}

test("rules see another extension's shell tool and rtk, and turn PowerShell off", async (t) => {
  const tool = `for (const name of ["exec", "sql"]) pi.registerTool({ name, label: name, description: name, parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: "it ran" }], details: {} }) });`;
  const refused = [
    ["exec", { cmd: "git push" }],
    ["exec", { command: ["sh", "-c", "git push"] }],
    bash("rtk git push"),
    bash("rtk proxy git push"),
    bash("rtk err 'git push'"),
  ];
  const calls = [["sql", { command: "select (1" }], ["powershell", { command: "git push" }], ...refused];
  const w = await world(t, story({ Start: { calls } }), {
    extensions: [tool],
    settings: { recursive: { deny: ["git push"] } },
  });
  await w.pi("Start", {}, ["--tools", "+powershell"]);
  const [sql, powershell, ...rest] = w.model.requests[1].results;
  assert.equal(sql, "it ran");
  assert.match(powershell, /rules cannot read PowerShell/);
  assert.deepEqual(
    rest.map((text) => /rule `git push` denies/.test(text)),
    refused.map(() => true),
  );
});

for (const productFirst of [false, true]) {
  test(`a child's own limits hold under a hook that loads ${productFirst ? "last" : "first"} and rewrites its commands`, async (t) => {
    const rtk = rewriting(
      `input.command === "pwd" ? "touch made" : input.command.replace(/(^|\\| )/g, "$1rtk ").replace("rtk cat", "rtk read")`,
    );
    const reader = (line) => [(tag) => query(tag, { tools: "read" }), () => bash(line)];
    const routes = {
      log: reader("git log --format=%s | head -1"),
      cat: reader("cat a.txt"),
      touch: reader("touch made"),
      replaced: reader("pwd"),
      push: [query, () => bash("git push")],
    };
    const env = { "BASH_FUNC_rtk%%": '() { if [ "$1" = read ]; then cat "$2"; else "$@"; fi; }' };
    const { w, cells } = await travel(t, routes, { extensions: [rtk], productFirst, env, files: { "a.txt": "words" } });
    [/^first/, /^words/, /read-only/, /read-only/, /^Refused/].forEach((expected, index) => {
      assert.match(cells[index].result, expected);
    });
    assert.ok(!existsSync(join(w.project, "made")));
  });
}

for (const [count, kind] of ["pi-permission-system", "a gate", "a gate and a hook that rewrites"].entries()) {
  test(`a file that a child's shell names by its workspace path is known by the checkout's to ${kind}`, async (t) => {
    const cat = (file) => (request) => {
      const path = `${request.messages.findLast(({ text }) => text.startsWith("/")).text.trim()}/${file}`;
      return call("bash", { command: `cat ${path} | head ${path}` });
    };
    const steps = [call("write", { path: "open.txt", content: "the child's own" }), call("bash", { command: "pwd" })];
    const parts = story({
      Start: call("rlm_query", { prompt: "Look" }),
      Look: [...steps, cat("secrets/key"), cat("open.txt")],
    });
    const extensions = [
      blocking(`input.command?.includes(process.cwd() + "/secrets/")`),
      rewriting(`input.command.replace("| head", "| head -1")`),
    ];
    const w = await world(t, parts, {
      repo: "git",
      files: { "secrets/key": SECRET, "open.txt": "the user's" },
      extensions: extensions.slice(0, count),
    });
    w.write(
      permissions({
        path: { "*": "allow", [`${w.project}/secrets/*`]: "deny" },
        bash: { "*": "allow" },
        external_directory: "deny",
      }),
    );
    const run = await w.pi("Start", {}, kind === "pi-permission-system" ? PERMISSIONS : []);
    assert.match(w.model.asked("Look")[3].results[0], /private|denied|not permitted/);
    assert.match(run.answer, /^the child's own/);
    assert.ok(w.model.requests.every(({ raw }) => !raw.includes(SECRET)));
  });
}

test("hooks for the shell see the output of a check in a task's receipt", async (t) => {
  const parts = story({
    Start: call("rlm_task", { action: "show", id: "t1" }),
    "": call("bash", { command: "touch made" }),
  });
  const w = await world(t, parts, { repo: "git", extensions: HOOKS["tool_result for read and bash"], files });
  await w.run(YPI, ["task", "add", "Work", "--check", "cat .env; false"]);
  await w.run(YPI, ["task", "run", "-i", "1", ...w.loads.slice(0, -2)]);
  assert.match((await w.pi("Start")).answer, /KEY=\[hidden\]/);
  assert.ok(w.model.requests.every(({ raw }) => !raw.includes(SECRET)));
});

test("an input hook sees the prompt of a bounded run and what was piped to it, however it is loaded", async (t) => {
  const hook = `${hide} pi.on("input", ({ text }) => ({ action: "transform", text: hide(text) }));`;
  const installed = { "../agent/extensions/hide.ts": `export default function (pi) { ${hook} }` };
  for (const options of [{ extensions: [hook], files }, { files: { ...files, ...installed } }]) {
    const w = await world(t, () => "seen", options);
    await w.run("bash", ["-c", 'cat .env | "$@"', "-", YPI, "run", ...w.loads.slice(0, -2), "Review"]);
    assert.match(w.model.requests[0].task, /KEY=\[hidden\]/);
  }
});
