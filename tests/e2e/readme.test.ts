import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { test } from "node:test";
import { call, ROOT, story, world } from "../kit/index.ts";

const readme = readFileSync(join(ROOT, "README.md"), "utf8");
const [first, shell] = [...readme.matchAll(/```sh\n([\s\S]*?)\n```/g)].map(([, block]) => block.split("\n"));

test("the README's first commands run a child and the demo, and its third is what CI runs", async (t) => {
  const w = await world(t, story({ "ask a child": call("rlm_query", { prompt: "What is 2 + 2?" }), "2 + 2": "4" }));
  // The build is current, so cargo only has to find that out.
  const env = { ...process.env, HOME: homedir(), PI_CODING_AGENT_DIR: w.agentDir };
  const [start, demo, tests, ...more] = first;
  const started = await w.run("bash", ["-c", start], env, ROOT);
  assert.match(started.stdout, /^4\n\n\[c1 ok/m, started.stderr);
  const shown = await w.run("bash", ["-c", demo], env, ROOT);
  assert.match(shown.stdout, /model is scripted[\s\S]*✓ c\d/, shown.stderr);
  assert.ok(readFileSync(join(ROOT, ".ci", "run"), "utf8").includes(`\n${tests.split("#")[0].trim()}\n`));
  assert.deepEqual(more, []);
});

test("the README's shell examples work as written", async (t) => {
  const write = (path) => [call("write", { path, content: "x\n" }), "done"];
  const script = story({
    "Fix this bug": ({ task }) => `lines ${task.match(/line (\d+)/g).length}`,
    "Rank the causes": "1. the disk",
    "Name the causes": ({ task }) => (task.includes("INFO") ? "too much" : "the disk"),
    "Make the tests pass": write("fixed"),
    "Parse ISO dates": [call("bash", { command: "touch fixed-too dates.py" }), "done"],
  });
  const files = {
    "app.py": Array.from({ length: 99 }, (_, line) => `# line ${line}\n`).join(""),
    "app.log": "INFO fine\nERROR disk full\n",
    Makefile: "test:\n\ttest -f fixed || test -f fixed-too\n",
  };
  const w = await world(t, script, { repo: "git", files });
  await w.run(join(ROOT, "install.sh"), ["--no-build"]);
  const PATH = `${join(w.dir, ".local", "bin")}${delimiter}${w.env.PATH}`;
  const expected = [/^lines 31\n$/, /^1\. the disk\n$/, /^done\n$/, /^t1\n$/, /t1 +landed/, /\$0\.\d+/];
  assert.equal(shell.length, expected.length);
  for (const [index, line] of shell.entries()) {
    const run = await w.run("bash", ["-c", line], { PATH });
    assert.equal(run.code, 0, `${line}: ${run.stderr}`);
    assert.match(run.stdout, expected[index]);
  }
  assert.equal(w.sh("git show --format=%s --name-only"), "Parse ISO dates\n\ndates.py\nfixed-too\n");
});

const pages = readdirSync(join(ROOT, "docs"), { recursive: true }).filter((name) => name.endsWith(".md"));

test("every link of the manual leads to a page and a heading, and the README lists every page", () => {
  const slug = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .trim()
      .replaceAll(" ", "-");
  for (const page of ["README.md", "CHANGELOG.md", ...pages.map((name) => `docs/${name}`)]) {
    for (const [link, path, heading] of readFileSync(join(ROOT, page), "utf8").matchAll(
      /\]\((?!https:)([^)#]*)#?([^)]*)/g,
    )) {
      const target = path ? join(ROOT, dirname(page), path) : join(ROOT, page);
      assert.ok(existsSync(target), `${page}: ${link}`);
      if (heading)
        assert.ok(readFileSync(target, "utf8").match(/^#.*/gm).map(slug).includes(heading), `${page}: ${link}`);
    }
  }
  for (const page of pages) assert.ok(readme.includes(`(docs/${page})`), page);
});

test("the product has each message that the page on troubleshooting quotes", () => {
  const page = readFileSync(join(ROOT, "docs/reference/troubleshooting.md"), "utf8");
  const quoted = [...page.matchAll(/^\| `([^`]+)`/gm)].map(([, message]) => message);
  const isKnown = (message) => spawnSync("grep", ["-rqF", message, "src", "extensions"], { cwd: ROOT }).status === 0;
  assert.deepEqual(
    quoted.filter((message) => !["Permission denied", "pi-recursive is off"].includes(message) && !isKnown(message)),
    [],
  );
});
