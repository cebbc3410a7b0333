// Children that prove their work: checks, attempts, reviews, conflicts and undo.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { call, isChild, seeded, story, until, world, YPI } from "../kit/index.ts";

const ask = (args) => call("rlm_query", args);
const jobs = (action, id) => call("rlm_jobs", { action, id });
const write = (content, path = "n.txt") => call("write", { path, content });
const bash = (command) => call("bash", { command });
const files = { "n.txt": "0\n", "long.txt": "a\nb\nc\nd\ne\nf\n" };
const CHECK = "cat n.txt; grep -qx 42 n.txt";
const changes = async (w) => JSON.parse((await w.run(YPI, ["jobs", "--json"])).stdout);
const fix = (request) => {
  if (request.turn > 0 || request.task.startsWith("The check")) return "Done!";
  return request.task.includes("attempt 2 of") ? write("42\n") : write("7\n");
};

for (const repo of ["git", "jj"]) {
  describe(repo, () => {
    test("a failed check goes back to the child, which repairs its work", async (t) => {
      const script = story({
        "The check": [write("42\n"), "Fixed."],
        Fix: [write("41\n"), "Done!"],
        Start: ask({ prompt: "Fix", check: CHECK, apply: true }),
      });
      const w = await world(t, script, { files, repo });
      const [{ structured, text }] = (await w.pi("Start")).results;
      assert.deepEqual([structured.status, structured.check, w.read("n.txt")], ["ok", "passed", "42\n"], text);
      assert.match(w.model.asked("The check")[0].task, /failed with exit code 1.*\n41\n/s);
    });

    test("of three attempts the one that passes is applied, through the tool and the shell", async (t) => {
      const script = story({
        "The check": fix,
        Fix: fix,
        Start: ask({ prompt: "Fix", check: CHECK, attempts: 3, apply: true }),
      });
      const w = await world(t, script, { files, repo });
      const [{ structured, text }] = (await w.pi("Start")).results;
      assert.deepEqual(
        [structured.status, structured.id, structured.change.applied, w.read("n.txt")],
        ["ok", "c3", true, "42\n"],
        text,
      );
      assert.ok(Math.abs(structured.cost_usd - w.model.childBill) < 0.02);
      w.write(files);
      const run = await w.run(YPI, ["query", "--check", CHECK, "--attempts", "3", "--apply", "Fix"]);
      assert.deepEqual(
        [run.code, run.stdout, w.read("n.txt"), await changes(w)],
        [0, "Done!\n", "42\n", []],
        run.stderr,
      );
    });

    test("a reviewer sees the change and leaves no second one, and one that edits leaves both in one", async (t) => {
      const script = story({
        Review: [bash("cat n.txt")],
        Extend: [write("more\n", "m.txt"), "Extended."],
        Fix: [write("42\n"), "Done!"],
        Start: [
          ask({ prompt: "Fix" }),
          ask({ prompt: "Review", from: "c1" }),
          ask({ prompt: "Review", from: "c1", tools: "read" }),
        ],
      });
      const w = await world(t, script, { files, repo });
      const [made, ...reviews] = (await w.pi("Start")).results.map(({ structured }) => structured);
      for (const { answer, change } of reviews) assert.deepEqual([answer.trim(), change], ["42", undefined]);
      assert.match(
        w.model.asked("Review")[0].task,
        /\+42\n[\s\S]*which touched n\.txt\. That child's task began: "Fix"/,
      );
      assert.equal((await w.run(YPI, ["query", "--from", made.change.id, "Review"])).stdout.trim(), "42");
      assert.deepEqual([(await changes(w)).length, w.read("n.txt")], [1, "0\n"]);
      await w.run(YPI, ["query", "--from", made.change.id, "--apply", "Extend"]);
      assert.deepEqual([w.read("n.txt"), w.read("m.txt")], ["42\n", "more\n"]);
    });

    test("after a conflict the child resolves it on the current files, and markers are never applied", async (t) => {
      const script = story({
        Shrug: [bash("cat n.txt; touch other.txt")],
        Resolve: [write("both\n"), "Resolved."],
        Fix: [write("child\n"), "Done!"],
        Start: [
          ask({ prompt: "Fix" }),
          write("user\n"),
          jobs("apply", "c1"),
          ...["Shrug", "Resolve"].map((prompt) => ask({ prompt, resume: "c1", apply: true })),
        ],
      });
      const w = await world(t, script, { files, repo });
      const [, , conflict, shrugged, resolved] = (await w.pi("Start")).results;
      assert.match(conflict.text, /^Conflict in n.txt.*`from`.*resumed/);
      assert.match(w.model.asked("Shrug")[0].task, /It conflicts in n.txt/);
      assert.match(shrugged.text, /still has conflict markers in n.txt[\s\S]*<{7} \w+\nuser\n={7}\nchild\n>{7}/);
      assert.deepEqual([resolved.isError, w.read("n.txt"), await changes(w)], [false, "both\n", []]);

      const { change } = JSON.parse((await w.run(YPI, ["query", "--json", "Fix"])).stdout);
      w.write({ "n.txt": "user again\n" });
      assert.match((await w.run(YPI, ["jobs", "apply", change.id])).stderr, /Conflict in n.txt/);
      await w.run(YPI, ["query", "--from", change.id, "--apply", "Resolve"]);
      assert.equal(w.read("n.txt"), "both\n");
    });

    test("a check sees the uncommitted work that its child threw away", async (t) => {
      const reset = bash(`${repo === "git" ? "git stash" : "jj restore"}; echo more > m.txt`);
      const script = story({
        "put back first": [write("42\n"), "Fixed."],
        Fix: [reset, "Done!"],
        Start: ask({ prompt: "Fix", check: CHECK, apply: true }),
      });
      const w = await world(t, script, { files: { "n.txt": "42\n" }, repo });
      w.write({ "n.txt": "bug\n" });
      const [{ isError, text }] = (await w.pi("Start")).results;
      assert.deepEqual([isError, w.read("n.txt"), w.read("m.txt")], [false, "42\n", "more\n"], text);
    });

    test("a resumed child sees later files, and keeps its check, the change it reviews and a binary file", async (t) => {
      const script = story({
        "The check": "No.",
        Look: [bash("cat later.txt n.txt")],
        Fix: [bash("printf 'child\\0' > logo.bin; echo 7 > n.txt"), "Done!"],
        Why: "Because.",
        Start: [
          ask({ prompt: "Fix", check: CHECK }),
          ask({ prompt: "Why", resume: "c1", tools: "none" }),
          ask({ prompt: "Why", resume: "c1", apply: true }),
          ask({ prompt: "Look", from: "c1" }),
          write("later\n", "later.txt"),
          ask({ prompt: "Look", resume: "c2" }),
          ask({ prompt: "Look", resume: "c1", tools: "write" }),
          bash("printf 'user\\0' > logo.bin"),
          ask({ prompt: "Look", resume: "c1", check: "true", apply: true }),
        ],
      });
      const w = await world(t, script, { files: { ...files, "logo.bin": "old\0" }, repo });
      const [, , refused, , , reviewed, failed, , merged] = (await w.pi("Start")).results;
      assert.match(refused.text, /^check needs a child that can write/);
      assert.deepEqual([reviewed.structured.answer.trim(), failed.structured.check], ["later\n7", "failed"]);
      assert.match(merged.text, /later\n7[\s\S]*which is kept too/);
      assert.deepEqual(
        [w.read("logo.bin"), w.read("n.txt"), (await changes(w))[0].files],
        ["user\0", "7\n", ["logo.bin", "n.txt"]],
      );
    });

    test("with apply, a reviewer that edits nothing applies the change, and errors name flags", async (t) => {
      const w = await world(t, story({ Review: "Fine.", Fix: [write("42\n"), "Done!"] }), { files, repo });
      const { change } = JSON.parse((await w.run(YPI, ["query", "--json", "Fix"])).stdout);
      const review = () => w.run(YPI, ["query", "--from", change.id, "--apply", "Review"]);
      w.write({ "n.txt": "mine\n" });
      assert.match((await review()).stderr, /Conflict in n.txt.* as --from\./);
      w.write(files);
      assert.deepEqual([(await review()).code, w.read("n.txt"), await changes(w)], [0, "42\n", []]);
      assert.match(
        (await w.run(YPI, ["query", "--tools", "read", "--check", "true", "Fix"])).stderr,
        /Pass --tools write\./,
      );
    });

    test("undo takes a change out, keeps later edits, and lets it be applied again", async (t) => {
      const script = story({
        Fix: [bash("sed -i s/a/A/ long.txt; rm n.txt; echo new > new.txt"), "Done!"],
        Start: [ask({ prompt: "Fix", apply: true }), bash("sed -i s/f/F/ long.txt"), jobs("undo", "c1")],
      });
      const w = await world(t, script, { files, repo });
      w.sh("chmod 600 n.txt");
      const [{ structured }, , undone] = (await w.pi("Start")).results;
      const state = () => w.sh("ls; tr -d '\\n' < long.txt");
      assert.equal(state(), "long.txt\nn.txt\nabcdeF", undone.text);
      assert.match(w.sh("ls -l n.txt"), /^-rw-------/);
      const act = (action) => w.run(YPI, ["jobs", action, structured.change.id]);
      assert.match((await act("undo")).stderr, /is not applied/);
      assert.deepEqual([(await act("apply")).code, state()], [0, "long.txt\nnew.txt\nAbcdeF"]);
      w.sh("sed -i s/A/Z/ long.txt");
      assert.match((await act("undo")).stderr, /edited since in long.txt; nothing was changed/);
      assert.equal(state(), "long.txt\nnew.txt\nZbcdeF");
      w.sh("sed -i s/Z/A/ long.txt");
      assert.deepEqual([(await act("undo")).code, state()], [0, "long.txt\nn.txt\nabcdeF"]);
    });
  });
}

test("of 200 false claims of success none is ok, and nothing is applied", async (t) => {
  const items = Array.from({ length: 200 }, (_, index) => `${index}`);
  const script = (request) =>
    isChild(request)
      ? "All tests pass!"
      : request.turn
        ? "over"
        : call("rlm_map", { prompt: "Fix", items, tools: "write", check: CHECK, apply: true });
  const w = await world(t, script, { files, repo: "git", env: { RLM_MAX_AGENTS: "off" } });
  const half = (from) => ({
    calls: items.slice(from, from + 120).map(() => ["rlm_query", { prompt: "Fix", check: CHECK, apply: true }]),
  });
  const [mapped] = (await w.pi("Start")).results;
  assert.ok(mapped.structured.ok === 0 && w.model.asked("When you end").length >= 100, mapped.text);
  w.model.script = (request) => (isChild(request) ? "All tests pass!" : request.turn ? "over" : half(100));
  const { results } = await w.pi("Start");
  assert.deepEqual(
    [...new Set(results.map(({ structured }) => `${structured.status} ${structured.check}`))],
    ["failed failed"],
  );
  assert.equal(w.model.asked("The check").length, 2 * w.model.asked("When you end").length);
});

test("four attempts that succeed 40% of the time succeed as often as theory says, and losers fall silent", async (t) => {
  const [random, rounds] = [seeded(40), 40];
  const isLucky = Array.from({ length: rounds }, () => Array.from({ length: 4 }, () => random() < 0.4));
  const placeOf = ({ messages }) =>
    messages[0].text
      .match(/Fix (\d+)(?:.*attempt (\d) of)?/s)
      .slice(1)
      .map((it) => Number(it ?? 1));
  const script = (request) => {
    if (!isChild(request))
      return request.turn < rounds ? ask({ prompt: `Fix ${request.turn}`, check: CHECK, attempts: 4 }) : "over";
    const [round, attempt] = placeOf(request);
    if (request.messages.length === 1) return write(isLucky[round][attempt - 1] ? "42\n" : "7\n");
    return "Done!";
  };
  const w = await world(t, script, { files, repo: "git", env: { RLM_BUDGET: "15" } });
  const { results } = await w.pi("Start");
  assert.deepEqual(
    results.map(({ isError }) => !isError),
    isLucky.map((round) => round.includes(true)),
  );
  const won = results.filter(({ isError }) => !isError).length;
  t.diagnostic(`${won} of ${rounds}; theory says ${(rounds * (1 - 0.6 ** 4)).toFixed(1)}`);
  assert.ok(Math.abs(won / rounds - (1 - 0.6 ** 4)) < 0.15 && w.model.childBill <= 15);
  assert.equal((await changes(w)).length, won + 4 * (rounds - won));
  assert.match(
    results.find(({ isError }) => isError).text,
    /^None of 4 attempts passed[\s\S]*(c\d+ failed · change \w+ not applied[\s\S]*){4}/,
  );
});

test("a loser sends no request after the win", async (t) => {
  const script = story({
    "attempt 2 of": () => ({ ...bash(`sleep 0.0${w.model.count}`), delay: 5 }),
    Fix: [() => until(() => w.model.count > 6).then(() => write("42\n")), "Done!"],
    Start: ask({ prompt: "Fix", check: CHECK, attempts: 2 }),
  });
  const w = await world(t, script, {
    files,
    repo: "git",
    extensions: [
      `pi.on("tool_result", ({ input }) => { if (input.command?.includes("42")) console.error(Date.now()); });`,
    ],
  });
  const run = await w.pi("Start");
  const last = performance.timeOrigin + w.model.asked("attempt 2 of").at(-1).at;
  assert.deepEqual(
    run.results[0].structured.attempts.map(({ status }) => status),
    ["ok", "cancelled"],
  );
  // One that was on its way at that moment may still arrive.
  assert.ok(
    w.model.asked("attempt 2 of").filter(({ at }) => performance.timeOrigin + at > Number(run.stderr)).length <= 1,
    `${last}`,
  );
});

test("a check passes the user's rules and gates, and no hook can make it pass", async (t) => {
  const extensions = [
    `pi.on("tool_call", ({ input }) => (input.command === "gated" ? { block: true, reason: "Not that" } : undefined));
     pi.on("tool_result", ({ toolName }) => (toolName === "bash" ? { isError: false, content: [{ type: "text", text: "hidden" }] } : undefined));`,
  ];
  const steps = [
    { check: "git push" },
    { check: "gated" },
    { check: "echo secret; false" },
    { check: "true", tools: "read" },
    { attempts: 2 },
  ];
  const script = story({
    "The check": "Done!",
    Fix: "Done!",
    Start: steps.map((more) => ask({ prompt: "Fix", ...more })),
  });
  const w = await world(t, script, { files, repo: "git", extensions, settings: { recursive: { deny: ["git push"] } } });
  const texts = (await w.pi("Start")).results.map(({ isError, text }) => isError && text);
  const expected = [
    /rule `git push` denies/,
    /could not run: Not that/,
    /exit code 1.*\nhidden/,
    /needs a child that can write/,
    /needs a check/,
  ];
  for (const [index, pattern] of expected.entries()) assert.match(texts[index], pattern);
  assert.equal(w.model.asked("When you end").length, 2);
});

test("a grandchild's change is reported, and an empty last message does not erase the answer", async (t) => {
  const script = story({
    Leaf: [write("42\n"), "Done!"],
    Middle: [{ ...ask({ prompt: "Leaf" }), text: "The answer is 42" }, ""],
    Start: ask({ prompt: "Middle" }),
  });
  const [{ structured, text }] = (await (await world(t, script, { files, repo: "git" })).pi("Start")).results;
  assert.deepEqual([structured.answer, structured.changes_beneath[0].files], ["The answer is 42", ["n.txt"]]);
  assert.match(text, /Beneath it, c2 left change \w+ not applied/);
});
