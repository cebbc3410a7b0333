import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { test } from "node:test";
import { call, story, world } from "../kit/index.ts";

const records = (from, to) =>
  Array.from({ length: to - from }, (_, index) => `imported record ${from + index} of the day\n`).join("");
const FAILURE = "error: the ledger is out of balance\n";

const PROGRESS = Array.from({ length: 100 }, (_, index) => `[${index}%] Building C object part${index}.o\n`).join("");

/** `sh import.sh N` prints N lines, with the only failure on stderr in their middle. */
const files = {
  "build.sh": `cat <<'END'\n${PROGRESS}${FAILURE}${PROGRESS}END\nexit 3`,
  "import.sh": `
    lines() { seq -f 'imported record %.0f of the day' "$1" "$2"; }
    lines 0 $(($1 / 2 - 1)); sleep 0.2
    printf '${FAILURE}' >&2; sleep 0.2
    lines $(($1 / 2)) $(($1 - 1))
    exit 3`,
};
const bash = (command) => call("bash", { command });
const savedPath = (text) => /\[Full output: (.*)\]$/.exec(text)?.[1];
/** What the model was given after its first call. */
const read = (w, task) => w.model.asked(task).find((request) => request.turn === 1).results;

for (const [mode, top, child] of [
  [undefined, false, true],
  ["off", false, false],
  ["children", false, true],
  ["all", true, true],
]) {
  test(`RLM_REDUCE=${mode ?? ""} reduces for the top agent: ${top}, for a child: ${child}`, async (t) => {
    const run = bash("sh build.sh");
    const script = story({ Start: [run, call("rlm_query", { prompt: "Import." }), "done"], Import: [run, "done"] });
    const w = await world(t, script, { files, repo: "git" });
    await w.pi("Start.", { RLM_REDUCE: mode });
    const whole = `${PROGRESS}${FAILURE}${PROGRESS}\n\nCommand exited with code 3`;
    for (const [task, reduced] of Object.entries({ Start: top, Import: child })) {
      const [text] = read(w, task);
      if (reduced) assert.ok(text.includes(FAILURE) && text.length < whole.length / 5, text);
      else assert.equal(text, whole);
    }
  });
}

test("a child reads every row that a script prints, also behind make and npm run", async (t) => {
  const commands = ["sh rows.sh", "make -s rows", "npm run -s rows"];
  const script = story({
    Start: [call("rlm_query", { prompt: "Report." }), "done"],
    Report: [{ calls: commands.map((command) => ["bash", { command }]) }, "done"],
  });
  const project = {
    "rows.sh": "seq -f 'imported record %.0f of the day' 0 199",
    Makefile: "rows:\n\tsh rows.sh\n",
    "package.json": JSON.stringify({ scripts: { rows: "sh rows.sh" } }),
  };
  const w = await world(t, script, { files: project, repo: "git", env: { npm_config_update_notifier: "false" } });
  await w.pi("Start.");
  assert.deepEqual(read(w, "Report"), Array(3).fill(records(0, 200)));
});

test("the only failure, on stderr in the middle of 50,000 lines, reaches the model", async (t) => {
  const w = await world(t, story({ Import: [bash("sh import.sh 50000"), "done"] }), { files });
  const [result] = (await w.pi("Import.", { RLM_REDUCE: "all" })).results;
  const [text] = read(w, "Import");
  assert.ok(text.includes(FAILURE) && text.length < 2000, text);
  assert.match(text, /\n\nCommand exited with code 3\n\[Full output: /);
  assert.deepEqual([result.isError, result.structured.exit_code], [true, 3]);
  assert.equal(w.read(savedPath(text)).replace(FAILURE, ""), records(0, 50_000));
  assert.equal(statSync(savedPath(text)).mode & 0o777, 0o600);
});

test("a command that times out still shows its earlier failure", async (t) => {
  const hang = call("bash", { command: "sh import.sh 50000; sleep 600", timeout: 5 });
  const w = await world(t, story({ Import: [hang, "done"] }), { files });
  const [result] = (await w.pi("Import.", { RLM_REDUCE: "all" })).results;
  assert.ok(result.isError && result.text.includes(FAILURE), result.text.slice(-500));
  assert.match(result.text, /record 49999 of the day\n\nCommand timed out after 5 seconds\n\[Full output: /);
});

test("pipes, redirects and here-documents get the same bytes as without the product", async (t) => {
  const commands = [
    "git diff > ../x.patch; cat ../x.patch",
    "git diff",
    "grep -h record log.txt | wc -l",
    "awk '{print $1, $3}' log.txt",
    `cat <<'END'\n${records(0, 200)}END`,
    "sh build.sh > ../import.log 2>&1; cat ../import.log",
    "sh build.sh 2>&1 | tail -n 150",
  ];
  const script = story({ Look: [{ calls: commands.map((command) => ["bash", { command }]) }, "done"] });
  const seen = async (product) => {
    const w = await world(t, script, { files: { ...files, "log.txt": "" }, repo: "git", product });
    w.write({ "log.txt": records(0, 200) });
    await w.pi("Look.", { RLM_REDUCE: "all" });
    return [...read(w, "Look"), w.read("../x.patch"), w.read("../import.log")];
  };
  const [ours, plain] = await Promise.all([seen(undefined), seen([])]);
  assert.deepEqual(ours, plain);
  assert.equal(plain[2], "200\n");
});

test("a codemode script reads whole results, at the top and in a child", async (t) => {
  const code = `const { output } = await tools.bash({ command: "sh build.sh" });
    const found = await tools.grep({ pattern: "record", path: "." });
    return output.split("Building").length - 1 + " records, grouped: " + JSON.stringify(found).includes("Grouped");`;
  const script = story({
    Start: [call("codemode", { code }), call("rlm_query", { prompt: "Count." }), "done"],
    Count: [call("codemode", { code }), "done"],
  });
  const w = await world(t, script, {
    files: { ...files, "logs/of/the/nightly/import.txt": records(0, 60) },
    repo: "git",
    settings: { defaultTools: ["+codemode", "+grep"] },
  });
  await w.pi("Start.", { RLM_REDUCE: "all" });
  for (const task of ["Start", "Count"]) assert.match(read(w, task)[0], /200 records, grouped: false/);
});

test("a child's long grep result is grouped, with every match", async (t) => {
  const script = story({
    Start: [call("rlm_query", { prompt: "Search.", tools: "read" }), "done"],
    Search: [call("grep", { pattern: "record" }), "done"],
  });
  const w = await world(t, script, { files: { "logs/nightly/import.txt": records(0, 60) } });
  await w.pi("Start.");
  const matches = Array.from({ length: 60 }, (_, index) => ` :${index + 1}: imported record ${index} of the day`);
  assert.deepEqual(read(w, "Search"), [["[Grouped by file]", "logs/nightly/import.txt", ...matches].join("\n")]);
});
