/**
 * The time until a child's first passing test in an installed and built project, against a fresh worktree, install and
 * build. Both make the same edit, which the test needs. The first install needs the network, and leaves the installers'
 * download caches warm for both.
 *
 * node bench/projects.ts [pip] [uv] [rust] [node] [--rounds N]
 */

import { homedir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { providePython } from "../scripts/programs.ts";
import { call, story, type World } from "../tests/kit/index.ts";
import { inWorld, median, round, startPi, verdict } from "./measure.ts";
import { diskMegabytes, emptyPool } from "./pool.ts";

const TARGET = 0.25;

interface Project {
  files: Record<string, string>;
  /** The file in which the edit turns `before` into `after`. */
  source: string;
  /** Installs in a new checkout. */
  install: string;
  /** Builds and tests. */
  test: string;
}

const python = {
  source: "src/shop/__init__.py",
  files: {
    ".gitignore": ".venv\n__pycache__\n*.egg-info\n.pytest_cache\n",
    "pyproject.toml": `[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "shop"
version = "1.0"
dependencies = ["flask~=3.1", "sqlalchemy~=2.0", "requests~=2.32", "numpy~=2.0", "rich~=14.0", "pytest~=8.4"]
`,
    "src/shop/__init__.py": `import flask, numpy, requests, rich, sqlalchemy

app = flask.Flask(__name__)


@app.get("/")
def state():
    return {"state": "before", "total": int(numpy.arange(4).sum())}
`,
    "tests/test_shop.py": `import os
from shop import app


def test_state():
    assert app.test_client().get("/").json == {"state": os.environ["STATE"], "total": 6}
`,
  },
};

const PROJECTS: Record<string, Project> = {
  pip: { ...python, install: '"$PYTHON" -m venv .venv && .venv/bin/pip install -e .', test: ".venv/bin/pytest" },
  uv: { ...python, install: 'uv sync --python "$PYTHON"', test: "uv run pytest" },
  rust: {
    source: "src/lib.rs",
    install: "cargo fetch",
    test: "cargo test",
    files: {
      ".gitignore": "/target\n",
      "Cargo.toml": `[package]
name = "shop"
version = "1.0.0"
edition = "2021"
[dependencies]
anyhow = "1"
clap = { version = "4", features = ["derive"] }
regex = "1"
serde = { version = "1", features = ["derive"] }
serde_json = "1"
`,
      "src/lib.rs": `#[derive(clap::Parser, serde::Serialize)]
pub struct Order {
    #[arg(default_value = "before")]
    state: String,
}

#[test]
fn state() -> anyhow::Result<()> {
    let json = serde_json::to_string(&<Order as clap::Parser>::parse_from(["shop"]))?;
    Ok(assert!(regex::Regex::new(&std::env::var("STATE")?)?.is_match(&json)))
}
`,
    },
  },
  node: {
    source: "src/index.ts",
    install: "if [ -e package-lock.json ]; then npm ci --prefer-offline; else npm install; fi",
    test: "npm run build && npm test",
    files: {
      ".gitignore": "node_modules\ndist\n",
      "package.json": JSON.stringify({
        name: "shop",
        type: "module",
        scripts: { build: "tsc", test: "vitest run" },
        dependencies: { express: "^5", zod: "^4" },
        devDependencies: { "@types/express": "^5", eslint: "^9", prettier: "^3", typescript: "^5", vitest: "^3" },
      }),
      "tsconfig.json": JSON.stringify({
        compilerOptions: { module: "nodenext", strict: true, skipLibCheck: true, rootDir: "src", outDir: "dist" },
        include: ["src"],
      }),
      "src/index.ts": `import express from "express";
import { z } from "zod";

export const state = z.string().parse("before");
export const app = express().get("/", (_, response) => void response.json({ state }));
`,
      "test/index.test.js": `import { expect, test } from "vitest";
import { state } from "../dist/index.js";

test("state", () => expect(state).toBe(process.env.STATE));
`,
    },
  },
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: "string", default: "3" } },
});

/** A world has a home of its own, so it has to be told where the toolchains and the registries are. */
const env = {
  RUSTUP_HOME: process.env.RUSTUP_HOME ?? join(homedir(), ".rustup"),
  CARGO_HOME: process.env.CARGO_HOME ?? join(homedir(), ".cargo"),
  npm_config_userconfig: join(homedir(), ".npmrc"),
  npm_config_audit: "false",
  PYTHON: providePython(),
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => /^(PIP|UV)_|CERT|CA_BUNDLE|_PROXY$/i.test(name)),
  ),
};

function editAndTest({ source, test }: Project): string {
  return `sed -i.old s/before/after/ ${source} && rm ${source}.old && export STATE=after && ${test}`;
}

/** From the answer that starts the child to its request that carries the passing test, in a new Pi. */
async function child(w: World, project: Project): Promise<number> {
  w.model.script = story({
    Top: [call("rlm_query", { prompt: "Child" }), "done"],
    Child: [call("bash", { command: editAndTest(project) }), "done"],
  });
  await startPi(w, "Top").ended;
  const [started, , tested] = w.model.requests.slice(-4);
  if (tested.task === "Top" || !/1 passed/.test(tested.results[0]) || /exited with code/.test(tested.results[0]))
    throw new Error(`The child's test did not pass: ${tested.results}`);
  return tested.at - (started.ended ?? 0);
}

function fresh(w: World, project: Project): number {
  const started = performance.now();
  w.sh(`git worktree add --detach ../fresh && cd ../fresh && ${project.install} && ${editAndTest(project)}`);
  const ms = performance.now() - started;
  w.sh("git worktree remove --force ../fresh; sync");
  return ms;
}

/** The edit, build and test alone, in the installed checkout. No workspace can take less. */
function inPlace(w: World, project: Project): number {
  const started = performance.now();
  w.sh(editAndTest(project));
  const ms = performance.now() - started;
  w.sh(`git checkout -q . && export STATE=before && ${project.test}; sync`);
  return ms;
}

async function measure(w: World, name: string, project: Project): Promise<void> {
  w.sh(`git init -q -b main && ${project.install} && export STATE=before && ${project.test}`);
  w.sh("git add -A && git commit -qm first; sync");
  const [others, firsts, laters, pools, floors]: number[][] = [[], [], [], [], []];
  for (let pass = 0; pass < Number(values.rounds); pass++) {
    others.push(fresh(w, project));
    floors.push(inPlace(w, project));
    firsts.push(await child(w, project));
    pools.push(diskMegabytes(w).pool);
    laters.push(await child(w, project));
    emptyPool(w);
    w.sh("sync");
  }
  console.table({
    [name]: {
      "fresh worktree, ms": round(median(others), 0),
      "in the checkout": round(median(floors), 0),
      "child, empty pool": round(median(firsts), 0),
      "the next child": round(median(laters), 0),
      "checkout, MB": round(diskMegabytes(w).checkout),
      "pool, MB": round(median(pools)),
    },
  });
  const ratio = median(firsts) / median(others);
  verdict(`${name}, with an empty pool`, ratio, `at most ${TARGET}`, ratio <= TARGET);
}

for (const name of positionals.length > 0 ? positionals : Object.keys(PROJECTS)) {
  const project = PROJECTS[name];
  if (!project) throw new Error(`The projects are ${Object.keys(PROJECTS).join(", ")}, not ${name}`);
  await inWorld(
    () => "No script",
    { files: project.files, env },
    (w) => measure(w, name, project),
  ).catch((error) => {
    console.error(`${name}: ${error.message}${error.stdout ?? ""}`);
    process.exitCode = 1;
  });
}
