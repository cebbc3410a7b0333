// Finds this machine's prebuilt package, which holds the addon and the `ypi` program. Both the
// extension and the commands ask at every start, so this is plain CommonJS: it needs no compiling.

const { dirname } = require("node:path");

/** This machine, as the prebuilt packages are named. It takes some milliseconds on Linux. */
function platform() {
  const system = `${process.platform}-${process.arch}`;
  if (process.platform !== "linux") return process.platform === "win32" ? `${system}-msvc` : system;
  const report = /** @type {{ header?: { glibcVersionRuntime?: string } }} */ (process.report.getReport());
  return `${system}-${report.header?.glibcVersionRuntime ? "gnu" : "musl"}`;
}

/** @type {(name: string, version: string) => string[]} */
function installed(name, version) {
  try {
    const manifest = require.resolve(`${name}/package.json`);
    return require(manifest).version === version ? [dirname(manifest)] : [];
  } catch {
    return [];
  }
}

/** The package's directory. Throws the cause and the fix if there is none. */
function directory() {
  /** @type {{ version: string, optionalDependencies?: object }} */
  const { version, optionalDependencies = {} } = require("../package.json");
  const offered = Object.keys(optionalDependencies);
  const found = offered
    .filter((name) => name.includes(`-${process.platform}-${process.arch}`))
    .flatMap((name) => installed(name, version));
  if (found.length === 1) return found[0];

  // Some package managers install the packages of both C libraries.
  const name = `pi-recursive-${platform()}`;
  const [exact] = found.length > 0 ? installed(name, version) : [];
  if (exact) return exact;
  const error = new Error(
    offered.includes(name)
      ? `The optional package ${name}@${version} is missing. Remove this package, then install it with optional dependencies (npm_config_include=optional).`
      : `There is no prebuilt code for ${platform()}. Install from the source instead, which needs Rust (docs/install.md).`,
  );
  throw Object.assign(error, { code: "NO_PREBUILT" });
}

module.exports = { directory, platform };
