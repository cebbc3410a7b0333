/** The conversation, the footer and Esc, in a terminal of 80 columns. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { type Call, call, story, until, world } from "../kit/index.ts";
import { NO_TMUX, terminal } from "../kit/terminal.ts";

const options = { skip: NO_TMUX };
const NEVER = () => new Promise<string>(() => {});

test("a call is a live tree, then a diff, and is drawn again after /reload and a restart", options, async (t) => {
  const script = story({
    Delegate: [call("rlm_query", { prompt: "Mend it" }), "All done."],
    "Mend it": [
      call("rlm_query", { prompt: "Look around", model: "other" }),
      call("write", { path: "a.txt", content: "new\n" }),
      "Mended.",
    ],
    "Look around": [() => call("bash", { command: `until [ -e ${w.dir}/go ]; do sleep 0.1; done` }), "Seen."],
  });
  const w = await world(t, script, { repo: "git", files: { "a.txt": "old\n" } });
  const pi = await terminal(w);
  assert.doesNotMatch(pi.screen(), /^rlm /m);
  await pi.enter("Delegate.");
  await pi.shows(
    /● c1 running · rlm_query +main +\d+s +\$0\.\d+/,
    /└ ● c2 Look around · bash until .*… +other +\d+s +\$0\.\d+/,
    /^rlm 2 running · \$0\.\d+ of \$20\.00 · you \$0\.\d+$/m,
  );
  const live = await pi.hides("In the background");
  assert.equal(live.split("until").length, 2, "a child's tool call has no box of its own");
  w.write({ "../go": "" });
  const ended = [/✓ c1 ok/, /└ ✓ c2 Look around/, "Mended.", /a\.txt\n.*@@.*\n -old\n \+new/, "All done."];
  const footer = /^rlm \$(\S+) of \$20\.00 · you \$(\S+) · 1 change in \/rlm$/m;
  await pi.shows(...ended, footer);
  await until(() => {
    const [, children, own] = footer.exec(pi.screen()) ?? [];
    return Math.abs(children - w.model.childBill) + Math.abs(own - (w.model.bill - w.model.childBill)) < 0.0011;
  });

  await pi.enter("/rlm set budget $0.90");
  await pi.shows("budget is $0.90");
  await pi.enter("/reload");
  await pi.shows("Reloaded", ...ended, /^rlm \$\S+ of \$0\.90/m);
  await pi.press("C-d");
  await until(() => pi.ended);
  const again = await terminal(w, ["--continue"], 50);
  await again.shows(...ended, "$20.00 left");
  await again.enter("/rlm");
  await again.shows("[all 2]", /› ✓ c1 Mend it · 1 file to apply/);
});

test("a map is a bar with the time and cost that remain", options, async (t) => {
  const rest = Promise.withResolvers<string>();
  let asked = 0;
  const items = Array.from({ length: 40 }, (_, index) => `item ${index + 10}`);
  const script = story({
    Delegate: [call("rlm_map", { prompt: "Weigh this", items }), "All done."],
    "Weigh this": () => (++asked <= 10 ? { text: "1", tokens: { input: 10_000, output: 0 } } : rest.promise),
  });
  const pi = await terminal(await world(t, script, { env: { RLM_CONCURRENCY: "4" } }));
  await pi.enter("Delegate.");
  await pi.shows("rlm_map Weigh this · 40 items", /● m1 █{5}░{15} 10\/40 .*\$0\.30/, /about \d+s and \$0\.90 left/);
  rest.resolve("2");
  await pi.shows(/✓ m1 █{20} 40\/40/, "All done.");
});

test("500 children with wide characters stay readable", options, async (t) => {
  const many = Array.from(
    { length: 500 },
    (_, index): Call => ["rlm_query", { prompt: `Part ${index} ${"漢字🙂".repeat(30)}`, tools: "none" }],
  );
  const script = story({
    Delegate: call("rlm_query", { prompt: "Fan out" }),
    "Fan out": { calls: many, tokens: { output: 100 } },
    "Part 77 ": { status: 400, text: "No such part" },
    "Part 49": NEVER,
    Part: "Fine.",
  });
  const pi = await terminal(await world(t, script));
  await pi.enter("Delegate.");
  const screen = await pi.shows(/✗ c\d+ Part 77 .*… · failed/, "… 491 more: 3 running, 488 ok · /rlm");
  assert.equal(screen.match(/[├└] [●✗] c\d+ Part \d+ 漢字.*… .*\d+s/g)?.length, 9);
  await pi.enter("/rlm");
  await pi.shows("[all 501]  running 12   failed 1", "1/501");
  const wheelDown = "\x1b[<65;20;20M";
  pi.tmux("send-keys", "-l", wheelDown);
  await pi.hides(" 1/501");
  await pi.press("NPage", "End");
  await pi.shows("501/501", /› └ . c501/);
  await pi.press("Tab", "Tab");
  await pi.shows("[failed 1]", "The model request failed: 400");
  await pi.press("Tab", "Tab", "Home", "Left");
  await pi.shows("› ● c1 [+500] Fan out");
  pi.tmux("resize-window", "-x", "24", "-y", "12");
  await pi.shows(/^─{24}$/m, "› ● c1");
});

test("escape sequences in a task, an answer or a file are only shown", options, async (t) => {
  const loud = (word: string) => `${word}\x1b]2;retitled\x07\x1b[2J`;
  const script = story({
    Delegate: [call("rlm_query", { prompt: loud("Task") }), "All done."],
    Task: [call("write", { path: "a.txt", content: loud("File") }), call("read", { path: "a.txt" }), loud("Answer")],
  });
  const pi = await terminal(await world(t, script, { repo: "git" }));
  await pi.enter("Delegate.");
  const shown = ["Task", "Answer", "File"].map((word) => `${word}␛]2;retitled␇␛[2J`);
  await pi.shows(...shown, "All done.");
  await pi.enter("/rlm");
  await pi.shows("enter read");
  await pi.press("Enter");
  await pi.shows(`▌ ${shown[0]}`, `→ ${shown[2]}`);
  assert.doesNotMatch(pi.tmux("display-message", "-p", "#{pane_title}"), /retitled/);
});

for (const tuiMode of ["fullscreen", "regular"]) {
  test(`Esc cancels background children, unless it closes something (${tuiMode})`, options, async (t) => {
    const script = story({
      Delegate: [call("rlm_query", { prompt: "Take long", background: true }), "Started."],
      "Take long": NEVER,
    });
    const w = await world(t, script, { settings: { tuiMode } });
    const pi = await terminal(w);
    await pi.enter("Delegate.");
    const panel = /In the background · escape cancels.*\n ● c1 Take long/;
    await pi.shows("c1 started in the background", "Started.", panel);
    for (const [command, open] of [
      ["/rlm", "[all 1]"],
      ["/rlm limits", "Limits for this session"],
      ["/settings", "Auto-compact"],
    ]) {
      await pi.enter(command);
      await pi.shows(open);
      await pi.press("Escape");
      await pi.hides(open);
    }
    await pi.press("/", "r", "l");
    await pi.shows("Browse children");
    await pi.press("Escape");
    await pi.hides("Browse children");
    await pi.press("C-u");
    await pi.enter("/rlm steer c1 Still there?");
    await pi.shows("c1 gets the message", panel);

    const asked = w.model.count;
    await pi.press("Escape");
    await pi.shows("Result of c1 (Take long):", "[c1 cancelled");
    await pi.hides(/In the background|1 running/);
    await pi.press("C-d");
    await until(() => pi.ended);
    assert.equal(w.model.count, asked);
  });
}

test("a child from the shell is in the panel, and an unknown cost is not zero", options, async (t) => {
  const answer = Promise.withResolvers<string>();
  const script = story({
    Delegate: [call("bash", { command: "rlm_query 'Think it over'" }), "All done."],
    "Think it over": () => answer.promise,
  });
  const w = await world(t, script, { env: { YPI_SHELL_HELPER: "1" } });
  const pi = await terminal(w, ["--model", "unpriced"]);
  await pi.enter("Delegate.");
  await pi.shows(/● c1 Think it over +unpriced/);
  answer.resolve("Done.");
  await pi.shows("All done.", /^rlm cost unknown · [\d,]+ of 50M tokens · you cost unknown$/m);
});

test(
  "twenty calls of a turn share one box with each check's state, and hints can be read at 45 columns",
  options,
  async (t) => {
    const rest = Promise.withResolvers<string>();
    const query = (n): Call => [
      "rlm_query",
      { prompt: `Mend the file that is named part${n}`, check: n ? "true" : "false" },
    ];
    const script = story({
      Delegate: [{ calls: Array.from({ length: 20 }, (_, n) => query(n)) }, "All done."],
      "The check": "No luck.",
      part19: () => rest.promise,
      "Mend the": [call("write", { path: "a.txt", content: "new\n" }), "Mended."],
    });
    const w = await world(t, script, { repo: "git" });
    const pi = await terminal(w);
    await pi.enter("Delegate.");
    const live = await pi.shows(/✗ c\d+ .*check ✗/, /● c\d+ .*part19/, /✓ c\d+ .*check ✓/);
    assert.equal(live.match(/rlm_query/g).length, 1);
    rest.resolve("Mended.");
    await pi.shows("All done.");
    pi.tmux("resize-window", "-x", "45");
    await pi.enter("/rlm");
    await pi.shows("enter read", "tab filter", "esc close");
  },
);
