// In projects that are installed and built as their developers would have them, children, workers and checks run
// their own code, and leave the user's environment alone. All of it has to hold without the kernel's help too.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { World } from "../kit/index.ts";
import { belongings, children, differences, named, project, type Setting, tasks } from "./projects-kit.ts";

/** Each row is a claim, a tool's result and what that must match. All that fail are shown at once. */
function assertAll(rows: [claim: string, said: string, expected: RegExp][]): void {
  const wrong = rows.filter(([, said, expected]) => !expected.test(said));
  const shown = wrong.map(([claim, said, expected]) => `${claim}: expected ${expected} in\n${said?.slice(-600)}`);
  assert.ok(wrong.length === 0, shown.join("\n\n"));
}

/** Notes what is the user's, and gives a function that makes the row which says that none of it has changed. */
function watch(w: World, setting: Setting, others: string[] = []) {
  const before = belongings(w, setting, others);
  return (): [string, string, RegExp] => [
    "all of the user's is unchanged",
    differences(before, belongings(w, setting, others)).join("\n"),
    /^$/,
  ];
}

function verdict({ outcome, error, checks }): string {
  return `${checks?.map(({ output }) => output).join("") ?? ""}\n${error}\noutcome: ${outcome}`;
}

interface Python extends Setting {
  installer: "pip" | "uv" | "uv pip";
  where: "inside" | "elsewhere";
  /** `PATH` is an environment that is only on the path, as with a version manager. */
  use: "activated" | "PATH" | "not activated";
  /** How setuptools makes the editable install. It takes a finder if the package's directory has another name. */
  style: ".pth" | "finder";
  include?: boolean;
}

const PYTHONS: Python[] = [
  { installer: "pip", where: "inside", use: "activated", style: ".pth", repo: "git", confined: true },
  { installer: "pip", where: "elsewhere", use: "activated", style: "finder", repo: "jj", confined: false },
  {
    installer: "pip",
    where: "inside",
    use: "not activated",
    style: ".pth",
    include: true,
    repo: "git",
    confined: false,
    ordinary: true,
  },
  {
    installer: "uv",
    where: "inside",
    use: "not activated",
    style: "finder",
    repo: "colocated",
    confined: true,
    ordinary: true,
  },
  { installer: "uv", where: "inside", use: "activated", style: ".pth", repo: "git", confined: false },
  { installer: "uv pip", where: "elsewhere", use: "PATH", style: ".pth", repo: "jj", confined: true },
];

for (const python of PYTHONS) {
  const { installer, where, use, style, include } = python;
  test(`Python by ${installer}, ${where}, ${use}, with a ${style} (${named(python)})`, async (t) => {
    const source = `src/${style === ".pth" ? "calc" : "core"}/__init__.py`;
    const w = await project(t, python, () => ({
      ".gitignore": ".venv/\n__pycache__/\n*.egg-info/\n.pytest_cache/\nuv.lock\n",
      ...(include ? { ".worktreeinclude": ".venv/\n" } : {}),
      "pyproject.toml": `[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "calc"
version = "1.0"
scripts = { calc = "calc:main" }
[dependency-groups]
dev = ["pytest"]
${style === "finder" ? '[tool.setuptools]\npackages = ["calc"]\npackage-dir = { calc = "src/core" }' : ""}
`,
      [source]: 'def add(a, b):\n    return a + b\n\n\ndef main():\n    print("sum", add(2, 3))\n',
      "tests/test_add.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    }));
    const venv = where === "inside" ? `${w.project}/.venv` : `${w.dir}/envs/calc`;
    w.sh(
      {
        pip: `python3 -m venv ${venv} && ${venv}/bin/pip install -e . pytest`,
        uv: "uv sync",
        "uv pip": `uv venv --seed ${venv} && uv pip install --python ${venv} -e . pytest`,
      }[installer],
    );
    assert.equal(w.sh(`ls ${venv}/lib/*/site-packages`).includes("_finder.py"), style === "finder");
    if (use !== "not activated") w.env.PATH = `${venv}/bin:${w.env.PATH}`;
    if (use === "activated") w.env.VIRTUAL_ENV = venv;
    const bin = use === "not activated" ? ".venv/bin/" : "";
    const pytest = installer === "uv" ? "uv run pytest -q" : `${bin}pytest -q`;
    const pip = installer === "uv" ? "uv pip" : `${bin}pip`;
    assert.match(w.sh(pytest), /1 passed/);

    const breakIt = `sed -i.old 's/a + b/a * b * 1/' ${source} && rm ${source}.old`;
    const extend = `printf '\\n\\ndef double(a):\\n    return a + a\\n' >> ${source}
      printf 'from calc import double\\n\\n\\ndef test_double():\\n    assert double(2) == 4\\n' > tests/test_double.py`;
    const unchanged = watch(w, python, where === "inside" ? [] : [venv]);
    const { said, results } = await children(w, [
      { broken: `${breakIt}; ${bin}pytest -q`, correct: `${extend}; ${bin}pytest -q` },
      { broken: `${bin}calc; ${bin}python -m pytest -q`, correct: `${bin}calc; ${bin}python -m pytest -q` },
      {
        broken: `${pip} install -e . && ${bin}calc`,
        correct: `${pip} uninstall ${installer === "uv" ? "" : "-y"} pygments`,
      },
      { broken: pytest, correct: `${bin}calc; ${pip} list; ${bin}python -c 'import pygments'` },
    ]);
    assertAll([
      ["broken code fails", said[0].broken, /1 failed/],
      ["correct code passes", said[0].correct, /2 passed/],
      ["a console script and python run the broken code", said[1].broken, /sum 6[\s\S]*1 failed/],
      ["a console script and python run the correct code", said[1].correct, /sum 5[\s\S]*2 passed/],
      ["a child can install its project", said[2].broken, /sum 6/],
      ["a sibling's uninstall takes nothing away", said[3].broken, /1 failed/],
      ["a sibling's install changes nothing", said[3].correct, /sum 5/],
      ["a child lists and removes the user's packages", said[3].correct, /pytest[\s\S]*No module named 'pygments'/],
      ["the change is the child's edit alone", results.broken.text, new RegExp(`1 file \\(${source}\\)`)],
      unchanged(),
    ]);

    const { broken, correct } = await tasks(w, { broken: breakIt, correct: extend }, pytest);
    assertAll([
      ["the broken task fails its check", verdict(broken), /1 failed[\s\S]*outcome: failed$/],
      ["the correct task lands", verdict(correct), /2 passed[\s\S]*outcome: landed$/],
    ]);
    assert.match(w.sh(`${bin}python -c 'import calc; print(calc.__file__)'`), new RegExp(`^${w.project}/${source}\n`));
  });
}

for (const [target, setting] of [
  ["a shared CARGO_TARGET_DIR", { repo: "git", confined: true }],
  ["a shared CARGO_TARGET_DIR", { repo: "jj", confined: false }],
  ["a CARGO_TARGET_DIR in the checkout", { repo: "git", confined: false }],
  ["target/", { repo: "colocated", confined: true, ordinary: true }],
] as const) {
  test(`Rust with ${target} (${named(setting)})`, async (t) => {
    const manifest = (name: string) => `[package]\nname = "${name}"\nversion = "1.0.0"\nedition = "2021"\n`;
    const w = await project(
      t,
      setting,
      () => ({
        ".gitignore": "/target\n/out\n",
        "Cargo.toml": `${manifest("calc")}[lib]\ndoctest = false\n[dependencies]\nnumbers = "1"\n`,
        "src/lib.rs":
          "pub fn add(a: u32, b: u32) -> u32 { a + b }\n#[test]\nfn adds() { assert_eq!(add(2, 3), numbers::FIVE); }\n",
        // A directory of crates stands in for the registry.
        "../.cargo/config.toml": '[source.crates-io]\nreplace-with = "local"\n[source.local]\ndirectory = "crates"\n',
        "../crates/numbers/Cargo.toml": manifest("numbers"),
        "../crates/numbers/src/lib.rs": "pub const FIVE: u32 = 5;\n",
        "../crates/numbers/.cargo-checksum.json": '{"files":{}}',
      }),
      "cargo generate-lockfile",
    );
    const shared = target.includes("shared") ? [`${w.dir}/cache/target`] : [];
    if (target !== "target/") w.env.CARGO_TARGET_DIR = shared[0] ?? `${w.project}/out`;
    assert.match(w.sh("cargo test"), /1 passed/);

    const breakIt = "sed -i.old 's/a + b/a * b/' src/lib.rs && rm src/lib.rs.old";
    const extend = "echo '#[test] fn zero() { assert_eq!(add(0, 0), 0); }' >> src/lib.rs";
    // The reducer would fold the lines that say what was compiled.
    const cargoTest =
      'out=$(cargo test 2>&1); echo "$out" | tail -8; echo "rebuilt: $(echo "$out" | grep -c "Compiling numbers")"';
    const unchanged = watch(w, setting, shared);
    // The broken edit is older than the sibling's binary, so cargo would take that binary for fresh.
    const { said } = await children(w, [
      { broken: breakIt },
      { correct: `${extend}; ${cargoTest}` },
      { broken: cargoTest },
    ]);
    assertAll([
      ["correct code passes", said[1].correct, /2 passed; 0 failed/],
      ["broken code fails", said[2].broken, /0 passed; 1 failed/],
      ["the user's build of a dependency is used", said[1].correct, /rebuilt: 0/],
      unchanged(),
      ["the user still tests their own code", w.sh("cargo test; true"), /1 passed; 0 failed/],
    ]);

    const { broken, correct } = await tasks(w, { broken: breakIt, correct: extend }, "cargo test");
    assertAll([
      ["the broken task fails its check", verdict(broken), /1 failed[\s\S]*outcome: failed$/],
      ["the correct task lands", verdict(correct), /2 passed[\s\S]*outcome: landed$/],
    ]);
  });
}

for (const setting of [
  { repo: "git", confined: false },
  { repo: "colocated", confined: true, ordinary: true },
] as const) {
  test(`npm workspaces with a built dist (${named(setting)})`, async (t) => {
    const member = (name: string, fields: object) => JSON.stringify({ name, version: "1.0.0", ...fields });
    const built = { main: "dist/index.js", scripts: { build: "mkdir -p dist && cp src/index.js dist" } };
    const scripts = { test: "node packages/app/test.js", prepare: 'git config core.hooksPath "$PWD/hooks" || true' };
    const w = await project(
      t,
      setting,
      () => ({
        ".gitignore": "node_modules\ndist\n",
        "package.json": member("root", { private: true, workspaces: ["packages/*"], scripts }),
        "packages/calc/package.json": member("calc", built),
        "packages/calc/src/index.js": "exports.add = (a, b) => a + b;\n\nexports.zero = 0;\n",
        "packages/words/package.json": member("words", built),
        "packages/words/src/index.js": 'exports.sum = "sum";\n',
        "packages/app/package.json": member("app", { dependencies: { calc: "1.0.0", words: "1.0.0" } }),
        "packages/app/test.js": `const sum = require("calc").add(2, 3);
          console.log(require("words").sum, sum);
          process.exitCode = sum === 5 ? 0 : 1;\n`,
      }),
      "npm install --ignore-scripts && npm run build -w calc -w words",
    );
    w.sh("npm run prepare");

    // Nobody builds `words`, whose dist has to come from the user's.
    const check = "npm run -s build -w calc && npm test -s";
    const source = "packages/calc/src/index.js";
    const breakIt = `sed -i.old 's/a + b/a * b/' ${source} && rm ${source}.old`;
    const extend = `echo 'console.log("extended");' >> ${source}`;
    const unchanged = watch(w, setting);
    const { said } = await children(w, [
      { broken: `${breakIt}; ${check}`, correct: `${extend}; ${check}`, release: "npm version patch && git tag" },
      { release: 'npm install && test "$(git config core.hooksPath)" = "$PWD/hooks" && echo "hooks are mine"' },
    ]);
    assertAll([
      ["broken code fails", said[0].broken, /sum 6/],
      ["correct code passes", said[0].correct, /extended\nsum 5/],
      ["a child can tag a version", said[0].release, /v1\.0\.1\s+v1\.0\.1/],
      ["a child's install script can configure git", said[1].release, /hooks are mine/],
      unchanged(),
    ]);

    const { broken, correct } = await tasks(w, { broken: breakIt, correct: extend }, check);
    assertAll([
      ["the broken task fails its check", verdict(broken), /sum 6[\s\S]*outcome: failed$/],
      ["the correct task lands", verdict(correct), /extended\nsum 5[\s\S]*outcome: landed$/],
    ]);
  });
}

for (const setting of [
  { repo: "git", confined: false },
  { repo: "jj", confined: true, ordinary: true },
] as const) {
  test(`variables and absolute links into the checkout lead into the workspace (${named(setting)})`, async (t) => {
    const w = await project(
      t,
      setting,
      () => ({
        ".gitignore": "node_modules\n__pycache__\n",
        "lib/word.py": 'print("old")\n',
        "lib/word.js": 'console.log("old");\n',
        "tools/word": "#!/bin/sh\necho old\n",
        "v2/conf": "old\n",
        "../project-notes/note": "beside\n",
      }),
      'chmod +x tools/word && ln -s "$PWD/v2" current && mkdir node_modules && ln -s "$PWD/lib" node_modules/linked',
    );
    w.sh('ln -s "$PWD/v2" untracked && ln -s "$PWD" ../shortcut');
    if (setting.repo !== "git") w.sh("jj status");
    Object.assign(w.env, {
      PATH: `${w.project}/tools:${w.env.PATH}`,
      PYTHONPATH: `/nowhere:${w.project}/lib`,
      NODE_PATH: `${w.project}/lib`,
      APP_ROOT: w.project,
      APP_CONF: `${w.dir}/shortcut/v2/conf`,
      NOTES: `${w.project}-notes`,
    });
    const edit = "sed -i.old s/old/new/ lib/word.py lib/word.js tools/word && rm lib/*.old tools/*.old";
    const unchanged = watch(w, setting);
    const steps: [string, string | [string, object], RegExp][] = [
      ["PATH", `${edit}; word`, /^new/],
      ["PYTHONPATH", "python3 -m word", /^new/],
      ["NODE_PATH", `node -e 'require("word")'`, /^new/],
      ["a link among the installed packages", `node -e 'require("linked/word")'`, /^new/],
      ["a variable of the project's own", "printenv APP_ROOT | xargs -I{} cat {}/tools/word", /echo new/],
      ["a directory whose name only starts alike", 'cat "$NOTES/note"', /^beside/],
      [
        "a committed link",
        "cat current/conf > copy; echo shell | dd status=none of=current/conf; cat copy v2/conf",
        /^old\nshell/,
      ],
      ["an uncommitted link", "echo again | dd status=none of=untracked/conf; cat v2/conf", /^again/],
      ["a file tool and a link", ["write", { path: "current/conf", content: "tool\n" }], /wrote/i],
      ["what the file tool wrote", "rm copy; cat v2/conf", /^tool/],
      ["a variable that leads there through a link", "printenv APP_CONF | xargs cat", /^tool/],
    ];
    const { said, results } = await children(
      w,
      steps.map(([, child]) => ({ child })),
    );
    assertAll([
      ...steps.map(([claim, , expected], index): [string, string, RegExp] => [claim, said[index].child, expected]),
      ["the links are no part of the change", results.child.text, /: 4 files \((?!.*(current|untracked))/],
      unchanged(),
    ]);

    const check = 'test "$(word) $(python3 -m word) $(cat current/conf)" = "new new new"';
    const { worker } = await tasks(w, { worker: `${edit}; echo new > v2/conf` }, check);
    assertAll([["a check sees the merged result", verdict(worker), /outcome: landed$/]]);
    assert.deepEqual(worker.files, ["lib/word.js", "lib/word.py", "tools/word", "v2/conf"]);
  });
}
