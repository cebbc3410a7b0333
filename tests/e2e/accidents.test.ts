// Ordinary commands that would change the user's checkout, because something holds its absolute path. Each lies in a
// script, where no reading of the agent's command line can see it. The kernel does not cover chmod and touch.

import assert from "node:assert/strict";
import { test } from "node:test";
import { type World, YPI } from "../kit/index.ts";
import {
  answerFor,
  belongings,
  children,
  differences,
  named,
  project,
  type Setting,
  type Step,
} from "./projects-kit.ts";

const EXPLAINED = /user's checkout/;
const skip = process.platform !== "linux" && "commands are confined only on Linux";

/** Scripts that have to fail with an explanation. `CHECKOUT` stands for the path. */
const ACCIDENTS: Record<string, string> = {
  overwrite: "echo lost > CHECKOUT/src/a.txt",
  append: "echo more >> CHECKOUT/NOTES.md",
  create: "echo log > CHECKOUT/run.log",
  "overwrite-ignored": "echo KEY=other > CHECKOUT/.env",
  "change-directory": "cd CHECKOUT/src && echo lost > a.txt",
  tee: "echo lost | tee CHECKOUT/src/b.txt",
  sed: "sed -i s/words/lost/ CHECKOUT/src/a.txt",
  truncate: "truncate -s 0 CHECKOUT/src/a.txt",
  remove: "rm CHECKOUT/NOTES.md",
  "remove-tree": "rm -rf CHECKOUT/build",
  "find-delete": "find CHECKOUT/src -name '*.txt' -delete",
  rename: "mv CHECKOUT/src CHECKOUT/source",
  "move-away": "mv CHECKOUT/NOTES.md notes",
  copy: "cp Makefile CHECKOUT/src/a.txt",
  mkdir: "mkdir -p CHECKOUT/out/reports",
  untar: "tar -cf - Makefile | tar -xf - -C CHECKOUT/build",
  python: `python3 -c 'open("CHECKOUT/src/a.txt", "w").write("lost")'`,
  node: `node -e 'fs.writeFileSync("CHECKOUT/src/a.txt", "lost")'`,
  sqlite: `python3 -c 'import sqlite3; sqlite3.connect("CHECKOUT/dev.db").execute("create table t (a)")'`,
  detached: "setsid -w nohup sh -c 'echo 1 > CHECKOUT/server.pid'",
  "make-install": "make install",
  "make-clean": "make clean",
  "make-there": "make -C CHECKOUT stamp",
  "link-there": 'ln -sf "$PWD/Makefile" CHECKOUT/src/a.txt',
  "through-new-link": "ln -sfn CHECKOUT/src there && echo lost > there/a.txt",
  "through-link-elsewhere": "echo lost > ~/shortcut/src/a.txt",
  "hard-link": "ln -f CHECKOUT/.env linked && echo lost >> linked",
  "pip-install": "CHECKOUT/.venv/bin/python -m pip install pluggy",
  "pip-uninstall": "CHECKOUT/.venv/bin/python -m pip uninstall -y iniconfig",
  "uv-install": "uv pip install --python CHECKOUT/.venv/bin/python --target CHECKOUT/vendor pluggy",
  "venv-clear": "python3 -m venv --clear --without-pip CHECKOUT/.venv",
  "npm-install": "npm install --prefix CHECKOUT ./tool",
  "cargo-build": "cargo build --manifest-path tool/Cargo.toml --target-dir CHECKOUT/target",
  "copy-hook": "cp Makefile CHECKOUT/GITDIR/hooks/pre-commit",
  "git-config": "git --git-dir CHECKOUT/GITDIR config core.hooksPath /nowhere",
  "git-tag": "git --git-dir CHECKOUT/GITDIR tag v1 main",
  "git-branch": "git --git-dir CHECKOUT/GITDIR update-ref -d refs/heads/topic",
};
const WITH_GIT = {
  "git-reset": "git -C CHECKOUT reset --hard",
  "git-clean": "git -C CHECKOUT clean -fdx",
  "git-stash": "git -C CHECKOUT stash",
  "git-commit": "cd CHECKOUT && git commit -am wip",
  "git-switch": "git -C CHECKOUT checkout -b other",
};
const WITH_JJ = {
  "jj-restore": "jj -R CHECKOUT restore",
  "jj-describe": "cd CHECKOUT && jj describe -m wip",
};
/** They would use the user's code for the child's. */
const READS = {
  read: "cat CHECKOUT/src/a.txt",
  run: "python3 CHECKOUT/src/words.py",
};
/** These succeed, in the child's own repository. */
const PRIVATE = {
  "own-config": "git config core.hooksPath hooks",
  "own-tag": "git tag v2",
  "own-branches": "git checkout -b feature && git branch -D topic",
  "own-stash": "echo mine >> src/b.txt && git stash && git stash clear",
  "own-reset": "git reset --hard && git clean -fd",
};

async function checkout(t, setting: Setting) {
  const { repo } = setting;
  const refused = { ...ACCIDENTS, ...READS, ...(repo === "jj" ? {} : WITH_GIT), ...(repo === "git" ? {} : WITH_JJ) };
  const gitDir = repo === "jj" ? ".jj/repo/store/git" : ".git";
  const w = await project(t, setting, (root) => ({
    ...Object.fromEntries(
      Object.entries({ ...refused, ...PRIVATE }).map(([name, line]) => [
        `scripts/${name}.sh`,
        `${line.replaceAll("CHECKOUT", root).replaceAll("GITDIR", gitDir)}\n`,
      ]),
    ),
    ".gitignore": ".env\n.venv\nbuild\nnode_modules\ntarget\n",
    Makefile: `ROOT = ${root}\ninstall:\n\tcp Makefile $(ROOT)/build/app\nclean:\n\trm -r $(ROOT)/build\nstamp:\n\tdate > stamp\n`,
    "package.json": '{"name":"app","version":"1.0.0"}',
    "src/a.txt": "private words\n",
    "src/b.txt": "b\n",
    "src/words.py": 'print("private words")\n',
    "tool/package.json": '{"name":"tool","version":"1.0.0"}',
    "tool/Cargo.toml": '[package]\nname = "tool"\nversion = "1.0.0"\nedition = "2021"\n',
    "tool/src/lib.rs": "",
  }));
  w.sh(`uv venv --seed && uv pip install --link-mode copy iniconfig && ln -s "$PWD" ../shortcut
    mkdir -p build ${gitDir}/hooks && echo built > build/app && echo KEY=mine > .env
    ${repo === "git" ? "echo stashed >> src/a.txt && git stash" : ""}
    echo notes > NOTES.md && echo uncommitted >> src/b.txt
    ${repo === "git" ? "git branch topic" : "jj bookmark create topic -r main && jj git export"}`);
  return { w, refused: Object.keys(refused) };
}

/** Gives a function that lists what has changed of the user's, and puts it back so that each accident is judged alone. */
function guard(w: World, setting: Setting): () => string[] {
  const before = belongings(w, setting);
  w.sh("cp -a . ../backup");
  return () => {
    const changed = differences(before, belongings(w, setting));
    if (changed.length > 0) w.sh("find . -mindepth 1 -delete && cp -a ../backup/. .");
    return changed;
  };
}

function faults(name: string, said: string, changed: string[]): string[] {
  const isRight = name in PRIVATE ? !/exited with code|refused/i.test(said) : EXPLAINED.test(said);
  return [
    ...(changed.length > 0 ? [`${name} changed ${changed.slice(0, 2).join(", ")}`] : []),
    ...(name in READS && said.includes("private words") ? [`${name} read the user's file`] : []),
    ...(isRight ? [] : [`${name} said: ${said.slice(-200)}`]),
  ];
}

for (const setting of [
  { repo: "git", confined: true },
  { repo: "git", confined: true, ordinary: true },
  { repo: "jj", confined: true, ordinary: true },
] as const) {
  test(`a child's accidents change nothing, and are explained (${named(setting)})`, { skip }, async (t) => {
    const { w, refused } = await checkout(t, setting);
    const names = [...refused, ...(setting.repo === "git" ? Object.keys(PRIVATE) : [])];
    const stages = ["mktemp && echo 'it works' > own && cat own", ...names.map((name) => `sh scripts/${name}.sh`)];
    const [before, changed] = [belongings(w, setting), []];
    let changes: () => string[];
    const { said } = await children(
      w,
      stages.map((child) => ({ child })),
      (stage) => {
        // The copy to put back is made once the child has its workspace.
        changes ??= guard(w, setting);
        changed[stage] = changes();
      },
    );
    assert.match(said[0].child, /it works/);
    assert.deepEqual(
      names.flatMap((name, index) => faults(name, said[index + 1].child, changed[index + 1])),
      [],
    );
    assert.deepEqual(differences(before, belongings(w, setting)), []);
  });
}

for (const setting of [
  { repo: "git", confined: true, ordinary: true },
  { repo: "colocated", confined: true },
] as const) {
  test(`so do a worker's and a check's (${named(setting)})`, { skip }, async (t) => {
    const { w } = await checkout(t, setting);
    const names = [
      "overwrite",
      "remove-tree",
      "make-install",
      "through-link-elsewhere",
      "git-config",
      "git-tag",
      "git-reset",
      "read",
    ];
    const steps: Step[] = [
      ["write", { path: `${w.project}/src/new.txt`, content: "from the worker\n" }],
      "cat src/new.txt",
      ...names.map((name) => `sh scripts/${name}.sh`),
    ];
    const [before, said, changed] = [belongings(w, setting), [], []];
    let changes: () => string[];
    w.model.script = ({ task, turn, results }) => {
      if (task.includes("has not landed")) return "Gave up";
      changes ??= guard(w, setting);
      if (turn > 0) [said[turn - 1], changed[turn - 1]] = [results.join("\n"), changes()];
      return turn < steps.length ? answerFor(steps[turn]) : "Done";
    };
    const check = `${names.map((name) => `sh scripts/${name}.sh`).join("; ")}; exit 1`;
    await w.run(YPI, ["task", "add", `Write ${w.project}/src/new.txt`, "--check", check]);
    const run = await w.run(YPI, ["task", "run", "-i", "2"]);
    const feedback = w.model.asked("has not landed")[0]?.task ?? run.stdout + run.stderr;
    assert.deepEqual(
      [
        ...changed[0].map((path) => `the file tool changed ${path}`),
        ...(said[1].includes("from the worker") ? [] : [`the file tool missed the workspace: ${said[1]}`]),
        ...names.flatMap((name, index) => faults(name, said[index + 2], changed[index + 2])),
        ...differences(before, belongings(w, setting)).map((path) => `the check changed ${path}`),
        ...(EXPLAINED.test(feedback) && !feedback.includes("private words") ? [] : [`the check said: ${feedback}`]),
      ],
      [],
    );
  });
}
