/** Reads the files of agent definitions with Pi's own parser, and hands them to the addon. */

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as Pi from "@earendil-works/pi-coding-agent";
import type { Handles } from "./handles.ts";
import type { DefinitionFile } from "./protocol.d.ts";

const UNTRUSTED = "this project is not trusted. Run /trust, or start Pi with --approve";

function read(path: string): DefinitionFile {
  try {
    return { path, ...Pi.parseFrontmatter(new TextDecoder().decode(readFileSync(path))), error: null };
  } catch (error) {
    return { path, frontmatter: {}, body: "", error: String(error) };
  }
}

function filesIn(dir?: string): string[] {
  try {
    return dir
      ? readdirSync(dir)
          .sort()
          .flatMap((name) => (name.endsWith(".md") ? join(dir, name) : []))
      : [];
  } catch {
    return [];
  }
}

function nearestProjectDir(dir: string): string | undefined {
  const own = join(dir, Pi.CONFIG_DIR_NAME, "agents");
  return existsSync(own) ? own : dirname(dir) === dir ? undefined : nearestProjectDir(dirname(dir));
}

/** Pi calls any project trusted that has nothing which Pi itself would load, so there the user has to have said so. */
function isTrusted({ pi, ctx }: Handles<"pi" | "ctx">): boolean {
  if (!ctx.isProjectTrusted() || Pi.hasTrustRequiringProjectResources(ctx.cwd)) return ctx.isProjectTrusted();
  if (process.argv.includes("--approve") || process.argv.includes("-a")) return true;
  return new Pi.ProjectTrustStore(Pi.getAgentDir()).get(ctx.cwd) ?? pi.getSettings().defaultProjectTrust === "always";
}

export function loadDefinitions(handles: Handles<"pi" | "ctx" | "core">): void {
  const inProject = filesIn(nearestProjectDir(handles.ctx.cwd));
  const refuse = (path: string): DefinitionFile => ({ path, frontmatter: {}, body: "", error: UNTRUSTED });
  const project = inProject.map(inProject.length > 0 && isTrusted(handles) ? read : refuse);
  handles.core.setDefinitions(JSON.stringify([...filesIn(join(Pi.getAgentDir(), "agents")).map(read), ...project]));
}
