import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDollars, call, isChild, PI, story, world } from "../kit/index.ts";

test("a child answers, and Pi's total is the provider's bill", async (t) => {
  const w = await world(t, story({ Delegate: call("rlm_query", { prompt: "What is 2 + 2?" }), "2 + 2": "4" }));
  const run = await w.pi("Delegate.");
  assert.equal(run.stderr, "");
  assert.match(run.answer, /^4\n\n\[c1 ok · \$0\.\d+\]$/);
  const { cost_usd, tokens, ...rest } = run.results[0].structured;
  assert.deepEqual(rest, { id: "c1", status: "ok", answer: "4" });
  assert.ok(tokens > 0);
  assertDollars(cost_usd, w.model.childBill);
  assertDollars(w.sessionCost(), w.model.bill);
});

const ask = (args) => call("rlm_query", args);
const bash = (command) => call("bash", { command });

test("children recurse to RLM_MAX_DEPTH, where the recursion tools and their lessons end", async (t) => {
  const w = await world(t, (request) => {
    if (request.turn > 0) return request.results[0];
    return request.tools.includes("rlm_query") ? ask({ prompt: "Go deeper." }) : "bottom";
  });
  const run = await w.pi("Go deeper.", { RLM_MAX_DEPTH: "2" });
  assert.match(run.answer, /^bottom\n\n\[c2 ok.*\n\n\[c1 ok/);
  const [, first, leaf] = w.model.requests;
  assert.match(first.task, /depth 1 of 2\. Left for the whole tree: \$20\.00, 255 agents/);
  assert.match(leaf.task, /depth 2 of 2/);
  assert.doesNotMatch(leaf.system, /rlm_query|rlm_map|rlm_jobs/);
  assert.deepEqual(leaf.tools.toSorted(), ["bash", "find", "grep", "ls", "read", "rlm_read"]);
  assertDollars(w.sessionCost(), w.model.bill);
  const transcripts = w.files("../agent/sessions").filter((file) => file.includes("/rlm/"));
  assert.deepEqual(transcripts.map((file) => file.match(/\/rlm\/\w{12}(_.*)$/)[1]).sort(), [
    "_d1_c1.jsonl",
    "_d2_c2.jsonl",
  ]);
});

test("siblings run side by side and share one prompt prefix", async (t) => {
  const all = Promise.withResolvers();
  const w = await world(
    t,
    story({
      Fan: { calls: [1, 2, 3].map((n) => ["rlm_query", { prompt: `Part ${n}`, context: `data ${n}` }]) },
      Part: () => (w.model.asked("Part").length === 3 ? all.resolve() : all.promise)?.then(() => "done") ?? "done",
    }),
    {
      files: {
        "AGENTS.md": "Always use tabs.",
        "../agent/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies up\n---\n",
      },
    },
  );
  await w.pi("Fan out.");
  const prefixes = w.model.asked("Part").map(({ system, raw }) => system + JSON.stringify(JSON.parse(raw).tools));
  assert.deepEqual([prefixes.length, new Set(prefixes).size], [3, 1]);
  assert.match(prefixes[0], /Always use tabs\.[\s\S]*Tidies up/);
});

test("a prompt of 1 MB, or one that starts with -, @ or /, reaches the child as plain text", async (t) => {
  const prompts = ["--help me", "@notes.txt", "/skill:tidy", "/new", `${"long é ".repeat(131_072)}end`];
  const w = await world(t, (request) => {
    if (request.task === "Go.")
      return request.turn
        ? "done"
        : { calls: prompts.map((prompt) => ["rlm_query", { prompt, model: "wide" }]), tokens: { output: 100 } };
    return request.turn ? request.results[0] : { ...bash('wc -c < "$RLM_PROMPT_FILE"'), tokens: { input: 100 } };
  });
  const run = await w.pi("Go.");
  for (const prompt of prompts) assert.ok(w.model.requests.some(({ task }) => task.startsWith(`${prompt}\n\n<rlm>`)));
  const sizes = run.results.map(({ structured }) => Number(structured.answer)).sort((a, b) => a - b);
  assert.deepEqual(
    sizes,
    prompts.map((prompt) => Buffer.byteLength(prompt)).sort((a, b) => a - b),
  );
});

test("a prompt that overflows the window is handed over as a file", async (t) => {
  const w = await world(t, (request) => {
    if (request.task === "Go.")
      return request.turn ? request.results[0] : ask({ prompt: `${"x\n".repeat(50_000)}the end` });
    if (request.task.length > 50_000)
      return { status: 400, text: "prompt is too long: 300000 tokens > 200000 maximum" };
    return request.turn ? request.results[0] : bash('wc -l < "$RLM_PROMPT_FILE"');
  });
  assert.match((await w.pi("Go.")).answer, /^50000\s+\[c1 ok/);
});

test("a short context is in the first message and in $CONTEXT, and a grandchild inherits it", async (t) => {
  const w = await world(
    t,
    story({
      Start: ask({ prompt: "Middle", context: 'a $(secret) "word"' }),
      Middle: ask({ prompt: "Bottom" }),
      Bottom: bash('cat "$CONTEXT"; echo " $RLM_DEPTH/$RLM_MAX_DEPTH $RLM_TRACE_ID"'),
    }),
    { env: { RLM_UNSAFE_NO_JJ_WRITE: "1" } },
  );
  assert.match((await w.pi("Start")).answer, /^a \$\(secret\) "word" 2\/3 \w{12}\n/);
  assert.match(w.model.asked("Middle")[0].task, /^<context>\na \$\(secret\) "word"\n<\/context>\n\nMiddle/);
});

test("a context file is a copy, and reads the same however it was saved", async (t) => {
  const text = "línea\n".repeat(10_000);
  const files = ["plain.txt", "bom.txt", "utf16.txt"];
  const w = await world(
    t,
    story({
      Start: { calls: files.map((context_file) => ["rlm_query", { prompt: "Count", context_file }]) },
      Count: bash('grep -c "^línea$" "$CONTEXT"; chmod u+w "$CONTEXT"; echo spoiled > "$CONTEXT"'),
    }),
    { env: { RLM_UNSAFE_NO_JJ_WRITE: "1" } },
  );
  w.write({ "plain.txt": text, "bom.txt": `\ufeff${text}`, "utf16.txt": Buffer.from(`\ufeff${text}`, "utf16le") });
  const run = await w.pi("Start");
  assert.deepEqual(
    run.results.map(({ structured }) => structured.answer.trim()),
    ["10000", "10000", "10000"],
  );
  assert.ok(w.model.asked("Count").every(({ task }) => !task.includes("línea")));
  assert.equal(w.read("plain.txt"), text);
  assert.deepEqual(w.files("../agent/recursive/scratch"), []);
});

test("tools: none is one call with the whole context and no tools", async (t) => {
  const context = "word ".repeat(10_000);
  const w = await world(
    t,
    story({ Start: ask({ prompt: "Sum up", context, tools: "none", model: "other" }), "Sum up": "words" }),
  );
  assert.match((await w.pi("Start")).answer, /^words/);
  const [{ tools, task, model, system }, ...more] = w.model.asked("Sum up");
  assert.deepEqual([tools, task.includes(context), model, more], [[], true, "other", []]);
  assert.ok(system.length < 600);
});

test("outside a repository a child is read-only, unless the user allows more", async (t) => {
  const w = await world(
    t,
    story({
      Start: ask({ prompt: "Write", tools: "write" }),
      Write: {
        calls: [
          ["write", { path: "a.txt", content: "a" }],
          ["bash", { command: "echo b > b.txt" }],
          ["grep", { pattern: "needle" }],
        ],
      },
    }),
    { files: { "hay.txt": "needle\n" } },
  );
  const { answer } = await w.pi("Start");
  assert.match(
    answer,
    /Tool write not found[\s\S]*hay\.txt:1: needle[\s\S]*read-only, because this is no git or jj repository/,
  );
  assert.equal(w.sh("ls"), "hay.txt\n");
  await w.pi("Start", { RLM_UNSAFE_NO_JJ_WRITE: "1" });
  assert.equal(w.sh("ls"), "a.txt\nb.txt\nhay.txt\n");
});

for (const args of [[], ["--no-session"]]) {
  test(`fork works on the first turn with no dangling tool call (${args})`, async (t) => {
    const w = await world(
      t,
      story({ "Recall it": "blue", "The colour is blue": ask({ prompt: "Recall it", fork: true }) }),
    );
    assert.match((await w.pi("The colour is blue.", {}, args)).answer, /^blue/);
    const [{ messages, raw, task }] = w.model.asked("Recall it");
    assert.deepEqual(
      messages.map(({ role }) => role),
      ["user", "user"],
    );
    assert.equal(messages[0].text, "The colour is blue.");
    assert.doesNotMatch(raw, /tool_calls/);
    assert.match(task, /Your one task follows/);
    assert.match(task, /all that your parent sees/);
  });
}

for (const [env, args] of [
  [{ RLM_SHARED_SESSIONS: "0" }, ["--session-dir", "../own"]],
  [{}, ["--no-session"]],
]) {
  test(`no prompt or answer is kept after the run (${Object.keys(env)}${args[0]})`, async (t) => {
    const calls = [
      ["rlm_query", { prompt: "SECRET a" }],
      ["rlm_map", { prompt: "SECRET b", items: ["fine", "broken"] }],
    ];
    const w = await world(
      t,
      story({ Start: { calls }, broken: { status: 400, text: "SECRET" }, SECRET: "SECRET ".repeat(5000) }),
    );
    assert.equal((await w.pi("Start", env, args)).results.length, 2);
    assert.deepEqual(
      w.files("../agent").filter((file) => w.read(file).includes("SECRET")),
      [],
    );
    assert.equal(w.sh("find .. -name '*_d1_*'"), "");
  });
}

test("a schema is checked, and repaired at most twice", async (t) => {
  const schema = { type: "object", required: ["n"], properties: { n: { type: "integer" } } };
  const w = await world(t, ({ messages, turn }) => {
    const first = messages[0].text;
    if (first === "Start")
      return turn ? "done" : { calls: ["Learns", "Never"].map((prompt) => ["rlm_query", { prompt, schema }]) };
    return first.startsWith("Learns") && messages.length === 5 ? '```json\n{"n": 4}\n```' : '{"n": "four"}';
  });
  const results = (await w.pi("Start")).results.sort((a, b) => a.structured.id.localeCompare(b.structured.id));
  assert.deepEqual(results[0].structured.value, { n: 4 });
  assert.deepEqual(
    [results[1].isError, results[1].structured.status, results[1].structured.answer],
    [true, "failed", '{"n": "four"}'],
  );
  assert.match(results[1].text, /^The answer does not fit the schema: .*integer.*"\/n"/);
  assert.equal(w.model.requests.filter(isChild).length, 6);
});

test("bad input gets a clear error before any money is spent", async (t) => {
  const cases = [
    [{ context_file: "missing.txt" }, /^Cannot read the context file missing\.txt: No such file/],
    [{ context_file: "." }, /not a regular file/],
    [{ context: "a", context_file: "b" }, /not both/],
    [{ model: "nonesuch" }, /^Unknown model "nonesuch"/],
    [{ model: "scripted/nonesuch" }, /^Unknown model "scripted\/nonesuch"/],
    [{ schema: { type: "word" } }, /^Bad schema/],
    [{ prompt: " " }, /^The prompt is empty/],
    [{ resume: "c9" }, /^c9 is not one of this agent's children/],
    [{ contxt: "typo" }, /unknown field `contxt`/],
    [{ tools: "none", model: "small", context: "x".repeat(100_000) }, /do not fit the window/],
  ];
  const w = await world(t, story({ Start: cases.map(([args]) => ask({ prompt: "Child", ...args })) }));
  const { results } = await w.pi("Start");
  for (const [index, [, expected]] of cases.entries())
    assert.match(results[index].isError && results[index].text, expected);
  assert.equal(w.model.requests.filter(isChild).length, 0);
});

test("a bad setting is named, Pi still answers, and no child runs", async (t) => {
  const w = await world(t, story({ Start: ask({ prompt: "Child" }) }), {
    settings: { recursive: { timeout: "soon" } },
  });
  const fromFile = await w.pi("Start");
  assert.match(fromFile.answer, /^Bad setting recursive\.timeout: got "soon"/);
  assert.match(fromFile.stderr, /recursive\.timeout/);
  assert.match((await w.pi("Start", { RLM_TIMEOUT: "5m", RLM_BUDGET: "lots" })).answer, /^Bad setting RLM_BUDGET/);
  assert.match(
    (await w.pi("Start", { RLM_TIMEOUT: "off", RLM_SYSTEM_PROMPT: "none.md" })).answer,
    /^Bad setting RLM_SYSTEM_PROMPT/,
  );
  assert.equal(w.model.requests.filter(isChild).length, 0);
});

test("a 400 or a dropped stream is an error result with the provider's message", async (t) => {
  const w = await world(
    t,
    story({
      Start: [ask({ prompt: "Rejected" }), ask({ prompt: "Dropped" })],
      Rejected: { status: 400, text: "no such feature" },
      Dropped: () => ({ text: "half an ans", fault: "drop" }),
    }),
  );
  const [rejected, dropped] = (await w.pi("Start")).results;
  assert.deepEqual([rejected.isError, rejected.structured.status, rejected.structured.cost_usd], [true, "failed", 0]);
  assert.match(rejected.text, /no such feature/);
  assert.deepEqual(
    [dropped.isError, dropped.structured.answer, dropped.structured.cost_usd],
    [true, "half an ans", null],
  );
  assert.match(dropped.text, /terminated[\s\S]*cost unknown \(up to \$[\d.]+ unreported\)/);
  assertDollars(w.sessionCost(), w.model.bill);
});

test("50 answers of 100 KB leave the parent's window whole, and lie in files", async (t) => {
  const answer = "0123456789".repeat(10_000);
  const calls = Array.from({ length: 50 }, () => ["rlm_query", { prompt: "Ramble" }]);
  const w = await world(t, story({ Start: [{ calls }, "done"], Ramble: { text: answer, tokens: { output: 100 } } }));
  const run = await w.pi("Start");
  assert.ok(w.model.requests.at(-1).raw.length < 150_000);
  assert.equal(run.results.length, 50);
  for (const { text } of run.results) assert.equal(w.read(text.match(/Full text: (.*)\]/)[1]), answer);
});

test("while a child streams a large file, progress events stay small and few", async (t) => {
  const w = await world(
    t,
    story({
      Start: ask({ prompt: "Stream" }),
      Stream: [bash("for i in $(seq 20); do head -c 1000000 /dev/zero | tr '\\0' x; echo; sleep 0.1; done"), "done"],
    }),
    { env: { RLM_UNSAFE_NO_JJ_WRITE: "1" } },
  );
  const started = Date.now();
  const run = await w.pi("Start");
  const updates = run.events.filter(({ type }) => type === "tool_execution_update");
  assert.match(run.answer, /^done/);
  assert.ok(updates.length <= (Date.now() - started) / 100, `${updates.length} updates`);
  assert.ok(updates.every((event) => JSON.stringify(event).length < 4000));
});

test("a store that cannot be written costs no answer", async (t) => {
  const w = await world(
    t,
    story({ Start: ask({ prompt: "Child", context: "c" }), Child: { text: "x".repeat(40_000), delay: 100 } }),
  );
  w.write({ "../agent/recursive": "a file where the directory should be" });
  const run = await w.pi("Start");
  assert.equal(run.code, 0);
  assert.match(run.answer, /^x{40000}\n\n\[c1 ok/);
  assert.match(run.stderr, /not being recorded.*Cannot open the store/);
});

test("children follow /model, and the settings that name a model", async (t) => {
  const w = await world(t, story({ Start: ask({ prompt: "Child" }), Child: ({ model }) => model }));
  const pi = w.rpc();
  await pi.send({ type: "set_model", provider: "scripted", modelId: "other" });
  await pi.prompt("Start");
  assert.match(pi.answer, /^other/);
  assert.match((await w.pi("Start", { RLM_MODEL: "free" })).answer, /^free\n\n\[c1 ok · \$0\.00\]/);
  assert.match(
    (await w.pi("Start", { RLM_MODEL: "free", RLM_CHILD_MODEL: "unpriced" })).answer,
    /^unpriced\n\n\[c1 ok · cost unknown\]/,
  );
  assert.match((await w.pi("Start", { RLM_CHILD_PROVIDER: "wire", RLM_CHILD_MODEL: "thinker" })).answer, /^thinker/);
});

test("PI_TRACE_FILE gets a line at each start and end, and RLM_EXTENSIONS=0 stops recursion", async (t) => {
  const w = await world(
    t,
    story({ Start: ask({ prompt: "Child" }), Child: ({ tools }) => `${tools.includes("rlm_query")}` }),
  );
  assert.match((await w.pi("Start", { PI_TRACE_FILE: "trace.log", RLM_EXTENSIONS: "0" })).answer, /^false/);
  assert.match(w.read("trace.log"), /^\[\S+\] depth=0→1 .* prompt: Child\n\[\S+\] depth=0 COMPLETED exit=0 .*\n$/);
});

test("all tools and prompt text add at most 5,800 bytes to a request", async (t) => {
  const w = await world(t, () => "hello", { repo: "git" });
  await w.run(PI, ["-p", "Hi"]);
  await w.pi("Hi", { YPI_SHELL_HELPER: "1" });
  const [plain, ours] = w.model.requests.map(({ raw }) => Buffer.byteLength(raw));
  t.diagnostic(`${ours - plain} bytes`);
  assert.ok(ours - plain <= 5800, `${ours - plain} bytes`);
});

test("a codemode script gets structured results, in the top agent and in a child", async (t) => {
  const script = (prompt) =>
    call("codemode", {
      code: `const r = await tools.rlm_query({ prompt: "${prompt}", schema: { type: "integer" } }); return r.value + 1;`,
    });
  const number = ({ results }) => results[0].match(/\d+\s*$/)[0];
  const w = await world(
    t,
    story({ Start: [script("Middle"), number], Middle: [script("Bottom"), number], Bottom: "40" }),
  );
  assert.equal((await w.pi("Start", {}, ["--tools", "+codemode"])).answer.trim(), "42");
  assertDollars(w.sessionCost(), w.model.bill);
});
