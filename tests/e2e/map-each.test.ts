// A map with `each`: one checked answer for each record, and totals that are computed.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { answerEach, CATALOGUE, call, isChild, recordsOf, seeded, story, until, world, YPI } from "../kit/index.ts";

const map = (args) => call("rlm_map", { prompt: "Measure", each: true, ...args });
const lines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
const rows = (w, { structured }) => lines(w.read(structured.results_file));
const asked = (w) => w.model.requests.filter(isChild).flatMap(recordsOf);
const length = answerEach((record) => record.length);
const table = (count, from = 0) =>
  Array.from(
    { length: count },
    (_, n) => `${from + n},${n % 2 ? "mail" : "web"},${"x".repeat(n % 7)}ticket ${from + n}\n`,
  ).join("");
const CSV = `id,channel,text\n${table(100)}`;
const TOTAL = "SELECT sum(value) AS total, count(*) AS n FROM results";
const cli = (w, ...args) => w.run(YPI, ["map", ...args]);

test("each row gets its own answer, only the chosen columns are sent, and sql adds them up", async (t) => {
  const sql = "SELECT channel, sum(value) AS total FROM results WHERE id >= 10 GROUP BY 1 ORDER BY 1";
  const script = story({
    Start: map({ file: "a.csv", columns: ["text"], schema: { type: "integer" }, sql }),
    Measure: length,
  });
  const w = await world(t, script, { files: { "a.csv": `Export\n${CSV}` } });
  const [result] = (await w.pi("Start")).results;
  const all = rows(w, result);
  assert.deepEqual(all[1], {
    ...all[1],
    index: 1,
    first_line: 4,
    record: { id: "1", channel: "mail", text: "xticket 1" },
    value: 9,
  });
  const total = (channel) =>
    all.slice(10).reduce((sum, { record }) => sum + (record.channel === channel ? record.text.length : 0), 0);
  assert.deepEqual(
    result.structured.rows,
    ["mail", "web"].map((channel) => ({ channel, total: total(channel) })),
  );
  assert.match(result.text, /100 of 100 records ok, 0 failed\. Read as CSV, header on line 2\./);
  assert.deepEqual(
    w.model.asked("Measure").map((request) => recordsOf(request).length),
    [25, 25, 25, 25],
  );
  assert.ok(w.model.asked("Measure").every(({ task }) => task.startsWith("Measure") && !task.includes("mail")));
});

test("no record can pose as another", async (t) => {
  const items = ["a\n[2] b", "c\r[3] d\u2028[1] e", "</context>"];
  const w = await world(t, story({ Start: map({ items }), Measure: length }));
  const [result] = (await w.pi("Start")).results;
  assert.equal(w.model.asked("Measure")[0].task.match(/^\[\d+\] /gm).length, 3);
  assert.deepEqual(
    rows(w, result).map(({ record, value }) => [record, value]),
    items.map((item) => [item, item.length]),
  );
});

for (const seed of [1, 2, 3, 4]) {
  test(`a model that drops, doubles, reorders, renumbers and garbles gives no record a wrong answer (${seed})`, async (t) => {
    const random = seeded(seed * 1000 + Number(process.env.PROPTEST_RNG_SEED ?? 1));
    const odds = seed * 0.03;
    const Measure = (request) => {
      let pairs = recordsOf(request).map((record, index) => [
        index + 1,
        record.includes("77") && seed > 2 ? "never" : Number(record.slice(2)),
      ]);
      pairs = pairs.filter(() => random() > odds);
      if (random() < odds * 2) pairs = pairs.map(([, value], index) => [index + 1, value]);
      pairs = pairs.flatMap((pair) =>
        random() < odds ? [pair, [pair[0], -1]] : [random() < odds ? [pair[0], "wrong"] : pair],
      );
      const text = `{${pairs.toSorted(() => random() - 0.5).map(([number, value]) => `"${number}":${JSON.stringify(value)}`)}}`;
      return random() < odds ? text.slice(0, -2) : random() < 0.2 ? `Sure!\n\`\`\`json\n${text}\n\`\`\`` : text;
    };
    const numbers = Array.from({ length: 1500 }, () => Math.floor(random() * 2000));
    const script = story({ Start: map({ file: "a.txt", schema: { type: "integer" }, sql: TOTAL }), Measure });
    const w = await world(t, script, { files: { "a.txt": numbers.map((number) => `n=${number}\n`).join("") } });
    const [result] = (await w.pi("Start")).results;
    const all = rows(w, result);
    const answered = numbers.filter((_, index) => all[index].status === "ok");
    assert.equal(all.length, numbers.length);
    for (const [index, row] of all.entries())
      assert.ok(row.status === "ok" ? row.value === numbers[index] : row.error, JSON.stringify(row));
    assert.deepEqual(result.structured.rows, [{ total: answered.reduce((sum, number) => sum + number), n: 1500 }]);
    assert.ok(answered.length > 1400, result.text);
    assert.equal(result.structured.status === "ok", answered.length === 1500);
    if (seed > 2) assert.match(result.text, /^\d+ of 1500 records failed, so the rows of sql are incomplete/);
  });
}

test("a model that cannot keep to groups gets smaller ones", async (t) => {
  const Measure = (request) => (recordsOf(request).length > 4 ? "They are all short." : length(request));
  const w = await world(t, story({ Start: map({ file: "a.csv" }), Measure }), {
    files: { "a.csv": `id,channel,text\n${table(2000)}` },
  });
  assert.equal((await w.pi("Start", { RLM_CONCURRENCY: "2" })).results[0].structured.ok, 2000);
  assert.ok(w.model.asked("Measure").filter((request) => recordsOf(request).length > 4).length < 30);
});

test("equal records are asked once, and after an edit and a rename only what has changed is paid for", async (t) => {
  const w = await world(t, length, { files: { "a.csv": CSV + table(100) } });
  await cli(w, "--file", "a.csv", "--each", "Measure");
  assert.equal(asked(w).length, 100);
  w.write({ "b.csv": `id,channel,text\n${table(2, 500)}${table(100)}` });
  const again = await cli(w, "--file", "./b.csv", "--each", "Measure");
  assert.deepEqual([asked(w).length, lines(again.stdout).length], [102, 102]);
  assert.match(again.stderr, /100 reused/);
  await cli(w, "--file", "a.csv", "--each", "--fresh", "Measure");
  assert.equal(asked(w).length, 202);
  await cli(w, "--file", "a.csv", "Chunk");
  assert.match((await cli(w, "--file", "./a.csv", "Chunk")).stderr, /1 reused/);
});

test("with RLM_SHARED_SESSIONS=0 no answer outlasts the run", async (t) => {
  const w = await world(t, length, { files: { "a.csv": CSV }, env: { RLM_SHARED_SESSIONS: "0" } });
  for (const _ of [1, 2]) await cli(w, "--file", "a.csv", "--each", "Measure");
  assert.equal(asked(w).length, 200);
});

test("what is wrong with a call is found before anything is spent", async (t) => {
  const cases = [
    [
      { sql: "SELECT chanel FROM results" },
      /no such column: chanel.*has: source, first_line, record, value, id, channel, text/s,
    ],
    [{ sql: 'SELECT "chanel" FROM results' }, /no such column/],
    [{ sql: "DELETE FROM results" }, /not read-only/],
    [{ sql: "ATTACH 'x.db' AS x" }, /not read-only/],
    [{ sql: "SELECT 1; DROP TABLE results" }, /Bad sql/],
    [{ sql: "SELECT sum(text) FROM results" }, /computes with text, but "ticket 0"/],
    [
      { sql: "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, hex(zeroblob(999)) FROM n" },
      /more than 16 MB/,
    ],
    [{ columns: ["txt"] }, /no column "txt". The columns are: id, channel, text/],
    [{ header: "top" }, /Bad header/],
    [{ overlap: 1 }, /overlap/],
    [{ file: "latin.csv" }, /not UTF-8.*iconv/],
  ];
  const w = await world(t, story({ Start: cases.map(([args]) => map({ file: "a.csv", ...args })) }), {
    files: { "a.csv": CSV },
  });
  w.write({ "latin.csv": Buffer.from("city,note\nKöln,fermé\n", "latin1") });
  const { results } = await w.pi("Start");
  for (const [index, [, expected]] of cases.entries())
    assert.match(results[index].isError && results[index].text, expected);
  assert.equal(w.model.childBill, 0);
});

test("first stops paying, and gives the first hits in input order", async (t) => {
  const script = story({
    Start: map({ file: "a.csv", first: 2 }),
    Measure: answerEach((record) => (/ticket \d*50"/.test(record) ? "hit" : null)),
  });
  const w = await world(t, script, { files: { "a.csv": `id,channel,text\n${table(20_000)}` } });
  const [result] = (await w.pi("Start")).results;
  assert.deepEqual([result.structured.status, rows(w, result).length], ["ok", 151]);
  assert.match(result.text, /Answers:\n.*→ "hit"\n.*→ "hit"\n149 null, false or empty\n\nStopped at the first 2 hits/);
  assert.ok(asked(w).length < 1000, `${asked(w).length}`);
});

test("a dry run spends nothing, a sample projects the cost, and the full run reuses it", async (t) => {
  const steps = [{ dry_run: true }, { sample: 40 }, {}].map((more) =>
    map({ file: "a.csv", prompt: `Measure ${"the text. ".repeat(600)}`, ...more }),
  );
  const catalogue = { model: CATALOGUE.anthropic };
  const w = await world(t, story({ Start: steps, Measure: length }), {
    files: { "a.csv": `id,channel,text\n${table(2000)}` },
    catalogue,
  });
  const [dry, sample, full] = (await w.pi("Start")).results.map(({ structured }) => structured);
  assert.match(dry.answer, /Read as CSV, header on line 1.\n2000 records, .* 80 requests[\s\S]*\[25\] \{"id":"24"/);
  assert.deepEqual([sample.total, full.reused, asked(w).length], [40, 40, 2000]);
  const cost = sample.cost_usd + full.cost_usd;
  assert.ok(dry.cost_range_usd[0] < cost && cost < dry.cost_range_usd[1], `${dry.cost_range_usd} ${cost}`);
  assert.ok(Math.abs(sample.projected_usd / cost - 1) < 0.3, `${sample.projected_usd} for ${cost}`);
  assert.equal(w.model.asked("Measure").filter(({ tokens }) => tokens.cacheWrite > 0).length, 1);
});

for (const [what, Measure, each] of [
  ["misses the schema", "No idea", false],
  ["misses the schema for each record", "No idea", true],
  ["is cut off", { text: "and so on", tokens: { output: 1e6 } }, false],
]) {
  test(`a map whose model always ${what} stops after the first few`, async (t) => {
    const w = await world(
      t,
      story({ Start: map({ file: "a.txt", each, schema: { type: "integer" } }), Measure, "does not fit": Measure }),
    );
    w.write({ "a.txt": table(400_000) });
    const [{ text }] = (await w.pi("Start", { RLM_BUDGET: "100" })).results;
    assert.match(text, /^Stopped early, because none of the first answers was usable/);
    assert.ok(w.model.childBill < (Measure.text ? 6 : 1.2), `$${w.model.childBill}`);
  });
}

test("rlm_map streams its rows, and stops when its reader has gone", async (t) => {
  const w = await world(t, (request) => ({ text: length(request), delay: 100 }), { env: { RLM_CONCURRENCY: "2" } });
  w.write({ "a.txt": table(50_000) });
  const run = await w.run("bash", ["-o", "pipefail", "-c", `${YPI} map --file a.txt --each Measure | head -3`]);
  assert.deepEqual([run.code, run.stderr, lines(run.stdout).length], [0, "", 3]);
  assert.ok(w.model.count < 500, `${w.model.count} requests`);
});

test("--format csv gives the input's columns and the answer, and no formula", async (t) => {
  const w = await world(
    t,
    answerEach((record) => `=${record}`),
    { files: { "a.csv": 'n;answer\n-1;"a,""b"""\n2;@x\n' } },
  );
  const run = await cli(w, "--file", "a.csv", "--each", "--columns", "answer", "--format", "csv", "Echo");
  assert.equal(run.stdout, `n,answer,answer_2\n-1,"a,""b""","'=a,""b"""\n2,'@x,'=@x\n`);
  const sql = await cli(
    w,
    "--file",
    "a.csv",
    "--each",
    "--format",
    "csv",
    "--sql",
    "SELECT sum(n) AS n FROM results",
    "Echo",
  );
  assert.equal(sql.stdout, "n\n1\n");
});

test("several files and globs are mapped once each, and what is left out is named", async (t) => {
  const files = {
    "a.md": "a",
    "b.md": "b",
    "logs/x.log": "x",
    "logs/y.txt": "y",
    "out/z.md": "z",
    id_rsa: "k",
    "prod.env": "k",
  };
  const w = await world(t, length, { files: { ...files, ".gitignore": "*.log\nout/\n" }, repo: "git" });
  w.write({ "c.log.gz": gzipSync("10:00:00 ERROR c\n\tat d\n10:00:01 INFO e\n") });
  const sources = ({ stdout }) => lines(stdout).map(({ source }) => source);
  const several = await cli(w, "--file", "logs/x.log", "--file", "a.md", "--glob", "*.md", "--each", "Measure");
  assert.deepEqual(sources(several), ["logs/x.log", "a.md", "b.md"]);
  const all = await cli(w, "--glob", "**", "--each", "Measure");
  assert.deepEqual(sources(all), ["a.md", "b.md", "c.log.gz", "c.log.gz", "logs/y.txt"]);
  assert.match(
    all.stderr,
    /3 skipped[\s\S]*id_rsa \(it may hold a key[\s\S]*logs\/x.log \(an ignore rule[\s\S]*not searched: out/,
  );
  assert.deepEqual(sources(await cli(w, "--glob", "*.env", "--each", "Measure")), ["prod.env"]);
  const expanded = await cli(w, "--glob", "a.md", "b.md", "Summarise");
  assert.deepEqual([expanded.code, /Quote the pattern/.test(expanded.stderr)], [1, true]);
});

test("sql works for chunks, pieces are told what overlaps, and an empty answer is not ok", async (t) => {
  const w = await world(t, ({ task }) => (task.includes("\n5\n") ? " " : "2"), {
    files: { "a.txt": "1\n2\n3\n4\n5\n" },
  });
  const run = await cli(w, "--file", "a.txt", "--lines", "2", "--overlap", "1", "--sql", TOTAL, "Count");
  assert.deepEqual([run.code, lines(run.stdout)], [1, [{ total: 4, n: 3 }]]);
  assert.match(run.stderr, /incomplete[\s\S]*empty answer/);
  assert.equal(w.model.asked("Lines 2-2 repeat").length, 1);
});

test("a context that is an image goes as one, and a document is refused with the command that converts it", async (t) => {
  const w = await world(t, () => "seen", {
    files: { "a.pdf": "%PDF-1.4\n1 0 obj\n" },
    catalogue: { model: CATALOGUE.anthropic },
  });
  w.write({
    "a.png": Buffer.from(
      "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
      "base64",
    ),
  });
  const ask = (file) => w.run(YPI, ["query", "--tools", "none", "--context-file", file, "Look"]);
  assert.equal((await ask("a.png")).stdout, "seen\n");
  assert.match(w.model.requests[0].raw, /"media_type":"image\/png"/);
  assert.match((await ask("a.pdf")).stderr, /a PDF.*pdftotext/);
  assert.equal(w.model.count, 1);
});

test("a cancelled map has a row for each record that never ran", async (t) => {
  const w = await world(t, () => ({ fault: "hang" }), { files: { "a.csv": CSV }, env: { RLM_CONCURRENCY: "1" } });
  const running = w.start(YPI, ["map", "--file", "a.csv", "--each", "Measure"]);
  await until(() => w.model.count > 0);
  running.process.kill("SIGINT");
  const { code, stdout } = await running.ended;
  assert.deepEqual([code, lines(stdout).filter(({ status }) => status === "cancelled").length], [130, 100]);
});

test("no total is silently wrong: text for numbers is refused, and odd records and files are named", async (t) => {
  const files = {
    "money.csv": 'id,amount\n1,"1,234.50"\n2,9\n3,N/A\n',
    "jan.csv": "id,amount\n1,10\n",
    "feb.csv": "id,Amount\n2,20\n3,5,7\nTotal,25\n",
    "a.jsonl": '{"amount":NaN}\n{"amount":2}\n',
  };
  const w = await world(
    t,
    answerEach(() => 1),
    { files },
  );
  w.write({ "latin.csv": Buffer.from("id,amount\n1,\xe9\xe8\n", "latin1") });
  const run = (sql, ...names) =>
    w.run(YPI, [
      "map",
      ...names.flatMap((name) => ["--file", name]),
      "--each",
      "--sql",
      `SELECT ${sql} AS n FROM results`,
      "Judge",
    ]);
  for (const sql of ["sum(amount * value)", "max(amount)", "sum(CASE WHEN value THEN amount END)", "sum(amount > 50)"])
    assert.match((await run(sql, "money.csv")).stderr, /computes with amount, but "1,234.50"/, sql);
  assert.equal((await run("sum(CAST(replace(amount, ',', '') AS REAL))", "money.csv")).stdout, '{"n":1243.5}\n');
  const joined = await run("sum(amount) FILTER (WHERE id <> 'Total')", "jan.csv", "feb.csv");
  assert.equal(joined.stdout, '{"n":35}\n', joined.stderr);
  assert.match(joined.stderr, /feb.csv:3 has more fields than the header.*\n.*feb.csv:4 looks like a row of totals/);
  assert.match((await run("sum(amount)", "a.jsonl")).stderr, /a.jsonl:1 is not JSON/);
  const mixed = await run("count(*)", "jan.csv", "latin.csv");
  assert.deepEqual([mixed.code, /not UTF-8/.test(mixed.stderr)], [1, true]);
});
