import assert from "node:assert/strict";
import { test } from "node:test";
import { call, story, until, world, YPI } from "../kit/index.ts";
import { NO_TMUX, Terminal } from "../kit/terminal.ts";
import { obedient, plan } from "./tasks-kit.ts";

/** Runs a shell line, and keeps the terminal open after it. */
const shell = (w, line: string) => new Terminal(w, ["bash", "-c", `${line}; echo "exit $?"; read`], 30);

test("--live shows Pi and leaves when done, unless Esc was pressed", { skip: NO_TMUX }, async (t) => {
  const w = await world(t, story({ Quick: "Finished", Slow: { text: "Thinking hard", fault: "hang" } }));
  await shell(w, `${YPI} run --live 'Quick one'`).shows("[success · $", "exit 0");
  const terminal = shell(w, `${YPI} run --live 'Slow one'`);
  await terminal.shows("Slow one", "Thinking hard");
  await terminal.press("Escape");
  await terminal.shows(/aborted/i);
  await terminal.enter("Quick, then");
  assert.doesNotMatch(await terminal.shows("Finished"), /exit \d/);
  await terminal.press("C-d");
  await terminal.shows("exit 0");
});

test("under --live, Esc cancels the background children that the run waits for", { skip: NO_TMUX }, async (t) => {
  const start = [call("rlm_query", { prompt: "Hang", background: true }), "Now waiting"];
  const w = await world(t, story({ Start: start, Hang: { fault: "hang" } }));
  const terminal = shell(w, `${YPI} run --live Start`);
  await terminal.shows("Now waiting", "1 running");
  await terminal.press("Escape");
  await terminal.shows("cancelled");
});

test("--continue belongs to one terminal", { skip: NO_TMUX }, async (t) => {
  const w = await world(t, ({ messages }) => `${messages.filter(({ role }) => role === "user").length} so far`);
  await shell(w, `${YPI} run One; ${YPI} run --continue Two`).shows("2 so far", "exit 0");
  await shell(w, `${YPI} run --continue Three`).shows("no conversation", "exit 1");
});

test("ypi task run shows each worker, and ends with a table", { skip: NO_TMUX }, async (t) => {
  const w = await world(t, obedient(), { repo: "git" });
  const wait = "until [ -e ~/go ]; do sleep 0.1; done";
  await plan(w, [
    { body: `touch a; ${wait}`, check: "true" },
    { body: "touch b", check: `${wait}; false` },
    { body: "touch c", check: "true", blocked_by: ["t2"] },
  ]);
  const terminal = shell(w, `${YPI} task run -j 2 -i 1`);
  await terminal.shows(/t1 .*\$0\.0.* bash touch a/, /t2 .* checking: until/, /0 landed.* 1 to do · \$0\.0/);
  w.write({ "../go": "" });
  const screen = await terminal.shows("1 landed, 1 failed, 1 not started. Cost: $", "exit 1");
  assert.match(screen, /^ID +RESULT/);
  assert.match(screen, /^t1 +landed .* touch a; until.*…$/m);
});

test("a Pi whose runner is killed stops by itself", async (t) => {
  const w = await world(t, () => call("bash", { command: "echo $PPID > pid; sleep 999" }));
  const running = w.start(YPI, ["run", "Sleep."]);
  running.process.stdin.end();
  const pid = await until(() => w.sh("cat pid || true").trim());
  running.process.kill("SIGKILL");
  await until(() => !/^[^Z]/.test(w.sh(`ps -o stat= -p ${pid} || true`)));
  assert.equal(w.model.count, 1);
});
