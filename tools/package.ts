// Cross-compiles the library and leaves dist/gabbro-VERSION.tgz for npm and dist/jsr/ for JSR.
// With --host the packages carry only the library that the checkout runs, which is quick and enough for this machine.
import { Buffer } from "node:buffer";
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { brotliCompressSync, constants } from "node:zlib";
import * as esbuild from "esbuild";
import manifest from "../deno.json" with { type: "json" };
import npmManifest from "../package.json" with { type: "json" };
import { sha256 } from "../src/native/cache.ts";
import { libraryPath } from "../src/native/locate.ts";
import { builtLibrary } from "../src/native/source.ts";
import { findZig } from "../src/native/zig.ts";
import { findBun } from "./lib/bun.ts";
import { root, run } from "./lib/command.ts";
import { jsrTree, tarball, tsc } from "./lib/dist.ts";
import { PLATFORMS } from "./lib/platforms.ts";
import { packagedReadme } from "./lib/readme.ts";

const MAX_PACKAGE_BYTES = 10_000_000;
const DOCUMENTS = ["README.md", "CHANGELOG.md", "LICENSE"];
const COMMAND = "gabbro-conformance";
const EMBEDDED = "libraries.js";

/** Each entry point's name, its source, and its bundle and declarations in a package. */
const ENTRIES = Object.entries(manifest.exports).map(([name, source]) => ({
  name,
  source,
  bundle: `./lib/${name === "." ? "mod" : posix.basename(name)}.js`,
  types: `./${posix.join("types", source.replace(/\.ts$/, ".d.ts"))}`,
}));

const { values: { host: hostOnly } } = parseArgs({ args: Deno.args, options: { host: { type: "boolean" } } });
const work = join(root, ".cache", "package");
const lib = join(work, "lib");

const megabytes = (bytes: number): string => `${(bytes / 1e6).toFixed(2)} MB`;

function writeJson(path: string, value: unknown): void {
  writeFileSync(path, `${JSON.stringify(value, null, 2)}\n`);
}

function filesIn(folder: string): string[] {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

function rewrite(file: string, change: (text: string) => string): void {
  writeFileSync(file, change(readFileSync(file, "utf8")));
}

function copy(names: string[], from: string, to: string): void {
  for (const name of names) cpSync(join(from, name), join(to, name), { recursive: true });
}

function copyDocuments(to: string): void {
  copy(DOCUMENTS, root, to);
  rewrite(join(to, "README.md"), packagedReadme);
}

function crossCompile(platform: string): string {
  const { target, extension } = PLATFORMS[platform];
  const prefix = join(work, platform);
  run(findZig(), ["build", `-Dtarget=${target}`, "--prefix", prefix]);
  return builtLibrary(prefix, extension);
}

/**
 * Writes the libraries as one module. They are compressed together, because they have the same shaders, and those of
 * one processor have nearly the same kernels.
 */
function embed(paths: Record<string, string>): void {
  const libraries = Object.entries(paths).map(([platform, path]) => ({ platform, bytes: readFileSync(path) }));
  let end = 0;
  const entries = libraries.map(({ platform, bytes }) => {
    console.log(`${platform}: ${megabytes(bytes.length)}`);
    return `  "${platform}": { sha256: "${sha256(bytes)}", data, start: ${end}, end: ${end += bytes.length} },`;
  });
  // The window reaches back over the previous library. A package for this machine alone need not be the smallest.
  const params = { [constants.BROTLI_PARAM_LGWIN]: 24, [constants.BROTLI_PARAM_QUALITY]: hostOnly ? 9 : 11 };
  const data = brotliCompressSync(Buffer.concat(libraries.map(({ bytes }) => bytes)), { params }).toString("base64");
  // The first line tells Bun that this is plain JavaScript, which saves it a pass over the megabytes at every start.
  writeFileSync(
    join(lib, EMBEDDED),
    ["// @bun", `const data = "${data}";`, "export const embedded = {", ...entries, "};\n"].join("\n"),
  );
  console.log(`embedded: ${megabytes(data.length)}`);
}

/** Fills lib/, which both packages run. It is bundled because Deno takes 30 ms longer to load the sources one by one. */
async function bundle(): Promise<void> {
  const contents = `export { embedded } from "./${EMBEDDED}";`;
  await esbuild.build({
    absWorkingDir: root,
    entryPoints: [
      ...ENTRIES.map(({ source, bundle }) => ({ in: source, out: posix.basename(bundle, ".js") })),
      { in: npmManifest.bin[COMMAND], out: COMMAND },
    ],
    outdir: lib,
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "neutral",
    // Node can then parse it, and gets as far as being told that it is the wrong runtime.
    target: "es2024",
    packages: "external",
    external: [`./${EMBEDDED}`],
    // Conformance cases and stack traces go by the functions' names.
    keepNames: true,
    // The JSR tree's limit counts its bytes uncompressed.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 200,
    plugins: [{
      name: "embed",
      setup: (build) => build.onLoad({ filter: /native.embedded\.ts$/ }, () => ({ contents })),
    }],
  });
  await esbuild.stop();
}

/** Fills types/, from which both packages give their types and documentation. The sources are four times as large. */
function writeDeclarations(): void {
  // Deno has checked the sources already, so tsc only writes their declarations.
  const options = "--ignoreConfig --noCheck --strict --declaration --emitDeclarationOnly --target esnext".split(" ");
  const sources = ENTRIES.map(({ source }) => source);
  run(Deno.execPath(), [...tsc, ...options, "--rootDir", ".", "--outDir", join(work, "types"), ...sources]);
}

function makeJsrTree(): void {
  copy(["lib", "types"], work, jsrTree);
  copyDocuments(jsrTree);
  rmSync(join(jsrTree, "lib", `${COMMAND}.js`));
  for (const { types, bundle } of ENTRIES) {
    rewrite(join(jsrTree, bundle), (text) => `/* @ts-self-types="${posix.join("..", types)}" */\n${text}`);
  }
  // The declarations import one another by the sources' names, and Deno takes a name literally.
  for (const file of filesIn(join(jsrTree, "types"))) {
    rewrite(file, (text) => text.replace(/((?:\bfrom |\bimport[ (])"\.[^"]*)\.ts"/g, '$1.d.ts"'));
  }
  // JSR has no package.json, so each import names its npm package in full.
  const ranges: Record<string, string> = npmManifest.dependencies;
  for (const file of ["lib", "types"].flatMap((folder) => filesIn(join(jsrTree, folder)))) {
    rewrite(file, (text) =>
      text.replace(
        /(\bfrom\s*"|\bimport\(\s*")((?:@[\w.-]+\/)?\w[\w.-]*)/g,
        (whole, keyword, name) => Object.hasOwn(ranges, name) ? `${keyword}npm:${name}@${ranges[name]}` : whole,
      ));
  }
  const { name, version, license } = manifest;
  const exports = Object.fromEntries(ENTRIES.map(({ name, bundle }) => [name, bundle]));
  // Naming the files overrides the checkout's .gitignore, which hides all of dist/.
  const publish = { include: ["deno.json", "lib", "types", ...DOCUMENTS] };
  writeJson(join(jsrTree, "deno.json"), { name, version, license, exports, publish, lock: false });
  run(Deno.execPath(), ["publish", "--dry-run", "--allow-dirty", "--quiet"], { cwd: jsrTree });
}

function makeTarball(): void {
  const tree = join(work, "npm");
  copy(["lib", "types"], work, tree);
  copyDocuments(tree);
  const exports = ENTRIES.map(({ name, types, bundle }) => {
    // Tensors are disposable, whatever `lib` the user's tsconfig.json has.
    rewrite(join(tree, types), (text) => `/// <reference lib="esnext.disposable" />\n${text}`);
    return [name, { types, default: bundle }];
  });
  const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: repository } = process.env;
  writeJson(join(tree, "package.json"), {
    ...npmManifest,
    exports: Object.fromEntries(exports),
    bin: { [COMMAND]: `lib/${COMMAND}.js` },
    devDependencies: undefined,
    private: hostOnly,
    // npm accepts provenance only from the repository that the package names.
    repository: repository && { type: "git", url: `git+${server}/${repository}.git` },
  });
  run(findBun(), ["pm", "pack", "--quiet", "--filename", tarball], {
    cwd: tree,
    stdio: ["ignore", "ignore", "inherit"],
  });
}

for (const folder of [work, join(root, "dist")]) rmSync(folder, { recursive: true, force: true });
mkdirSync(lib, { recursive: true });
const platforms = hostOnly ? [`${process.platform}-${process.arch}`] : Object.keys(PLATFORMS);
embed(Object.fromEntries(platforms.map((name) => [name, hostOnly ? libraryPath() : crossCompile(name)])));
await bundle();
writeDeclarations();
makeJsrTree();
makeTarball();

const sizes = {
  [tarball]: statSync(tarball).size,
  [jsrTree]: filesIn(jsrTree).reduce((sum, file) => sum + statSync(file).size, 0),
};
for (const [path, bytes] of Object.entries(sizes)) console.log(`${path}: ${megabytes(bytes)}`);
if (Math.max(...Object.values(sizes)) > MAX_PACKAGE_BYTES) {
  console.error(`A package must stay under ${megabytes(MAX_PACKAGE_BYTES)}.`);
  Deno.exit(1);
}
