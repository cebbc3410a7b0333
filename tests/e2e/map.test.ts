import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { assertDollars, call, isChild, PI, seeded, story, until, world } from "../kit/index.ts";

const map = (args) => call("rlm_map", args);
const rows = (w, { structured }) =>
  w
    .read(structured.results_file)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const piece = ({ messages }) => messages[0].text.match(/^<context.*>\n([\s\S]*)<\/context>/)[1];
const sum = (numbers) => numbers.reduce((total, number) => total + Number(number), 0);

/** The model really counts what it is sent. */
const countErrors = (request) => `${piece(request).split(" ERROR ").length - 1}`;
const addAnswers = (request) => `${sum(piece(request).match(/^\d+$/gm))}`;
const COUNT = { prompt: "Count the errors", file: "big.log", schema: { type: "integer" }, reduce: "Add them up" };

function writeLog(w, bytes) {
  const random = seeded(bytes);
  const lines = [];
  for (let size = 0; size < bytes; size += lines.at(-1).length) {
    lines.push(`${lines.length} ${random() < 0.03 ? "ERROR" : "INFO"} ${"é lorem".repeat(1 + random() * 20)}\n`);
  }
  w.write({ "big.log": lines.join("") });
  return lines.filter((line) => line.includes(" ERROR ")).length;
}

test("a count over 100 MB is exact, with 5% of requests failing with 429 or 500", async (t) => {
  const random = seeded(1);
  let failures = 0;
  const flaky = (answer) => (request) => (random() < 0.05 ? { status: failures++ % 2 ? 429 : 500 } : answer(request));
  const w = await world(
    t,
    story({ "Add them up": flaky(addAnswers), "Count the errors": flaky(countErrors), Start: map(COUNT) }),
  );
  w.model.keep = false;
  const expected = writeLog(w, 100e6);
  const [result] = (await w.pi("Start", { RLM_BUDGET: "200" })).results;
  const { status, answer, total, ok, failed, cost_usd } = result.structured;
  assert.deepEqual([status, answer, ok, failed], ["ok", `${expected}`, total, 0]);
  assert.ok(total > 1000 && failures > 20 && result.text.length < 1000);
  const all = rows(w, result);
  assert.equal(sum(all.map(({ value }) => value)), expected);
  assert.ok(all.every(({ index, first_line }, at) => index === at && first_line === (all[at - 1]?.last_line ?? 0) + 1));
  assertDollars(cost_usd, w.model.childBill);
  assertDollars(w.sessionCost(), w.model.bill);
});

test("after a kill halfway, a repeat over 100 MB is exact and pays only for the missing pieces", async (t) => {
  let answered = 0;
  let stall = true;
  const counting = (request) => (stall && answered >= 550 ? { fault: "hang" } : ++answered && countErrors(request));
  const w = await world(t, story({ "Add them up": addAnswers, "Count the errors": counting, Start: map(COUNT) }), {
    env: { RLM_BUDGET: "200" },
  });
  w.model.keep = false;
  const expected = writeLog(w, 100e6);
  const first = w.start(PI, [...w.loads, "-p", "Start"]);
  first.process.stdin.end();
  await until(() => w.model.count > 600);
  const store = new DatabaseSync(`${w.agentDir}/recursive/store.sqlite`, { timeout: 10_000 });
  await until(() => store.prepare("SELECT count(*) AS kept FROM pieces").get().kept === 550);
  store.close();
  first.process.kill("SIGKILL");
  await first.ended;
  stall = false;
  // Too little for the whole file, so the estimate has to leave out what was paid for.
  const [{ structured, text }] = (await w.pi("Start", { RLM_BUDGET: "55" })).results;
  assert.equal(structured.answer, `${expected}`);
  assert.match(text, /\d+ reused/);
  assert.equal(answered, structured.total);
});

test("files as people save them give right pieces", async (t) => {
  const text = "a ERROR 1\nb INFO é\nc ERROR 3";
  const files = {
    "plain.log": `${text}\n`,
    "unended.log": text,
    "bom.log": `\ufeff${text}`,
    "crlf.log": text.replaceAll("\n", "\r\n"),
    "wide.log": Buffer.from(`\ufeff${text}`, "utf16le"),
  };
  const w = await world(t, story({ Start: map({ prompt: "Echo", glob: "*.log", lines: 2 }), Echo: piece }));
  w.write({ ...files, "image.log": Buffer.from([137, 80, 0, 0, 1]), ".gitignore": "ignored.log", "ignored.log": "no" });
  const [result] = (await w.pi("Start")).results;
  const shown = rows(w, result).map(({ source, first_line, last_line, answer }) => [
    source,
    first_line,
    last_line,
    answer.replaceAll("\r", "").trim(),
  ]);
  assert.deepEqual(
    shown,
    Object.keys(files)
      .sort()
      .flatMap((name) => [
        [name, 1, 2, "a ERROR 1\nb INFO é"],
        [name, 3, 3, "c ERROR 3"],
      ]),
  );
  assert.match(result.text, /Skipped:\nimage\.log \(.*binary.*\nignored\.log \(an ignore rule/);
});

test("CSV chunks repeat the header and keep quoted records whole; match keeps line numbers", async (t) => {
  const steps = [map({ prompt: "Echo", file: "a.csv", lines: 1 }), map({ prompt: "Echo", file: "a.log", match: "^b" })];
  const w = await world(t, story({ Start: steps, Echo: piece }), {
    files: { "a.csv": 'id;note\n1;"two\nlines"\n2;plain\n', "a.log": "a\nb1\nc\nb2\n" },
  });
  const [csv, matched] = (await w.pi("Start")).results.map((result) => rows(w, result).map(({ answer }) => answer));
  assert.deepEqual(csv, ['id;note\n1;"two\nlines"\n', "id;note\n2;plain\n"]);
  assert.match(matched.join(), /^2\W+b1\n4\W+b2\n$/);
});

test("a piece that overflows the window is split again", async (t) => {
  const narrow = (request) =>
    request.raw.length > 12_000
      ? { status: 400, text: "prompt is too long: 9000 tokens > 8000 maximum" }
      : countErrors(request);
  const w = await world(t, story({ "Add them up": addAnswers, "Count the errors": narrow, Start: map(COUNT) }));
  const expected = writeLog(w, 200_000);
  const [result] = (await w.pi("Start")).results;
  assert.deepEqual([result.structured.answer, result.structured.failed], [`${expected}`, 0]);
  assert.ok(rows(w, result).length > 16 && rows(w, result).length === result.structured.total);
});

test("reduce takes as many rounds as the window needs", async (t) => {
  const items = Array.from({ length: 300 }, (_, index) => `${index}`);
  const padded = (text) => `${text.trim()}\n${"pad ".repeat(400)}`;
  const script = story({
    "Add them up": (request) =>
      request.task.includes("combined with others") ? padded(addAnswers(request)) : addAnswers(request),
    Repeat: (request) => padded(piece(request)),
    Start: map({ prompt: "Repeat", items, model: "small", reduce: "Add them up" }),
  });
  const w = await world(t, script);
  assert.equal((await w.pi("Start")).results[0].structured.answer, `${sum(items)}`);
  assert.ok(
    w.model.asked("Add them up").length > 50 && w.model.asked("Add them up").every(({ task }) => task.length < 12_500),
  );
});

test("a failed piece is stated beside what reduce makes of the others, and a repeat pays only for what is new", async (t) => {
  let broken = true;
  const args = { prompt: "Repeat", items: ["1", "2", "3"], schema: { type: "integer" }, reduce: "Add them up" };
  const repeat = (request) => (broken && piece(request) === "2\n" ? "two" : piece(request));
  const w = await world(t, (request) => {
    if (isChild(request)) return request.task.includes("Add them up") ? addAnswers(request) : repeat(request);
    broken = request.turn === 0;
    return (
      [args, args, args, { ...args, reduce: "Add them up now" }, { ...args, fresh: true }].map(map)[request.turn] ??
      "end"
    );
  });
  const [failed, repeated, again, reworded, anew] = (await w.pi("Start")).results;
  assert.deepEqual(
    [failed.isError, failed.structured.ok, failed.structured.failed, failed.structured.answer],
    [true, 2, 1, "4"],
  );
  assert.match(
    failed.text,
    /^1 of 3 pieces failed, so the answer leaves them out[\s\S]*Failed:\n.* does not fit the schema/,
  );
  assert.match(repeated.text, /^6\n\n3 of 3 pieces ok, 0 failed, 2 reused/);
  for (const { text } of [again, reworded]) assert.match(text, /^6\n\n3 of 3 pieces ok, 0 failed, 3 reused/);
  assert.match(w.model.asked("Add them up")[0].task, /for="3">[\s\S]*question "Repeat". 1 of 3 pieces failed/);
  assert.match(anew.text, /^6\n\n3 of 3 pieces ok, 0 failed\./);
  assert.equal(w.model.requests.filter(isChild).length, 6 + 2 + 0 + 1 + 4);
});

test("a map that cannot fit the budget is refused with the estimate, unless match narrows it", async (t) => {
  const w = await world(
    t,
    story({
      "Count the errors": countErrors,
      Start: [map({ ...COUNT, reduce: undefined }), map({ ...COUNT, reduce: undefined, match: "ERROR" })],
    }),
  );
  const expected = writeLog(w, 5e6);
  const [refused, narrowed] = (await w.pi("Start", { RLM_BUDGET: "1" })).results;
  assert.match(
    refused.text,
    /^Budget exceeded: \$0\.00 of \$1\.00 .* needs room for \$3\.\d\d, a low estimate.*\(\d+ pieces, 5\.\d MB\)\. Nothing was spent/,
  );
  assert.equal(sum(rows(w, narrowed).map(({ value }) => value)), expected);
  assertDollars(narrowed.structured.cost_usd, w.model.childBill);
});

test("a map that meets a limit halfway says how much is missing", async (t) => {
  const items = Array.from({ length: 500 }, (_, index) => `${index}`);
  const w = await world(t, story({ Start: map({ prompt: "Repeat", items, reduce: "Add" }), Repeat: piece }));
  const [{ structured, text }] = (await w.pi("Start", { RLM_MAX_CALLS: "100" })).results;
  assert.deepEqual([structured.status, structured.total, structured.ok, structured.failed], ["budget", 500, 100, 400]);
  assert.match(text, /^Max calls exceeded/);
  assert.equal(rows(w, { structured }).length, 500);
  assert.equal(w.model.requests.filter(isChild).length, 100);
});

test("bad sources are errors that say so", async (t) => {
  const cases = [
    [{ file: "empty.txt" }, /empty/],
    [{ file: "none.txt" }, /none\.txt/],
    [{ glob: "*.none" }, /\*\.none/],
    [{ items: [] }, /empty/],
    [{}, /no \$CONTEXT/],
    [{ file: "a.txt", glob: "*" }, /only one of/],
    [{ file: "a.txt", match: "(" }, /regex|match/],
    [{ file: "a.txt", match: "zzz" }, /zzz/],
    [{ file: "a.txt", lines: 0 }, /lines/],
    [{ file: "a.txt", bytes: -1 }, /-1/],
  ];
  const w = await world(t, story({ Start: cases.map(([args]) => map({ prompt: "Look", ...args })) }), {
    files: { "empty.txt": "", "a.txt": "a\n" },
  });
  const { results } = await w.pi("Start");
  for (const [index, [, expected]] of cases.entries())
    assert.match(results[index].isError && results[index].text, expected);
  assert.equal(w.model.childBill, 0);
});

test("a child maps over its own $CONTEXT in the background", async (t) => {
  const script = story({
    "Result of": ({ task }) => task.split("\n")[1],
    "Add them up": addAnswers,
    Repeat: piece,
    Middle: [map({ prompt: "Repeat", lines: 1, reduce: "Add them up", background: true }), "waiting"],
    Start: call("rlm_query", { prompt: "Middle", context: "10\n20\n12\n" }),
  });
  assert.match((await (await world(t, script)).pi("Start")).answer, /^42\n/);
});

test("a map with writing children edits 30 files, and one apply takes them all", async (t) => {
  const files = Object.fromEntries(
    Array.from({ length: 30 }, (_, index) => [`src/f${index}.js`, `var n = ${index};\n`]),
  );
  const edit = ({ task }) =>
    call("edit", { path: task.match(/Your piece is (.*?):/)[1], edits: [{ oldText: "var", newText: "const" }] });
  const steps = [
    map({ prompt: "Modernise", glob: "src/*.js", tools: "write" }),
    call("bash", { command: "git status --short" }),
    call("rlm_jobs", { action: "apply", id: "m1" }),
  ];
  const w = await world(t, story({ Start: steps, Modernise: [edit, "done"] }), { files, repo: "git" });
  const [mapped, before, applied] = (await w.pi("Start")).results;
  assert.deepEqual(
    rows(w, mapped).map(({ change }) => change.files[0]),
    Object.keys(files).sort(),
  );
  assert.deepEqual([before.text, applied.structured.changes.length], ["(no output)", 30]);
  assert.equal(w.sh("cat src/*.js | grep -c ^const"), "30\n");
});

test("a glob's binary files cost nothing and are counted, and a pipe is refused", async (t) => {
  const script = story({
    Start: [map({ prompt: "Look", glob: "*.*" }), map({ prompt: "Look", file: "pipe" })],
    Look: "seen",
  });
  const w = await world(t, script, { files: { "a.txt": "a\n" }, env: { RLM_BUDGET: "1" } });
  w.write({ "z.png": Buffer.alloc(20e6) });
  w.sh("mkfifo pipe");
  const [{ structured }, pipe] = (await w.pi("Start")).results;
  assert.deepEqual([structured.status, structured.total, structured.skipped], ["ok", 1, 1]);
  assert.match(pipe.text, /^pipe is not a regular file/);
});

test("a map that needs more agents than are left is refused before it spends", async (t) => {
  const script = story({ Start: [map({ prompt: "Look", items: ["a", "b", "c"], tools: "read" })], Look: "seen" });
  const w = await world(t, script, { env: { RLM_MAX_AGENTS: "2" } });
  assert.match((await w.pi("Start")).results[0].text, /RLM_MAX_AGENTS.*Nothing was spent/s);
  assert.equal(w.model.asked("Look").length, 0);
});
