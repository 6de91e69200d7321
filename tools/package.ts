// Cross-compiles the library and leaves dist/gabbro-VERSION.tgz for npm and dist/jsr/ for JSR.
// With --host the packages carry the checkout's own build alone, which is quick and enough for this machine.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { brotliCompressSync, constants } from "node:zlib";
import * as esbuild from "esbuild";
import manifest from "../deno.json" with { type: "json" };
import npmManifest from "../package.json" with { type: "json" };
import { sha256 } from "../src/native/cache.ts";
import { builtLibrary, libraryFromSource } from "../src/native/source.ts";
import { findZig } from "../src/native/zig.ts";
import { findBun } from "./lib/bun.ts";
import { root, run } from "./lib/command.ts";
import { jsrTree, tarball, tsc } from "./lib/dist.ts";
import { PLATFORMS } from "./lib/platforms.ts";
import { packagedReadme } from "./lib/readme.ts";

const MAX_PACKAGE_BYTES = 10_000_000;
const DOCUMENTS = ["README.md", "CHANGELOG.md", "LICENSE"];
const COMMAND = "gabbro-conformance";

/** Each entry point's name, its source, and its bundle in a package. */
const ENTRIES = Object.entries(manifest.exports)
  .map(([name, source]) => ({ name, source, bundle: `./lib/${name === "." ? "mod" : posix.basename(name)}.js` }));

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

/** Writes a platform's library as a module. */
function embed(platform: string, path: string): void {
  const library = readFileSync(path);
  // A window wider than the library lets the kernels of one instruction set refer to those of another.
  const data = brotliCompressSync(library, { params: { [constants.BROTLI_PARAM_LGWIN]: 24 } }).toString("base64");
  const module = `export const sha256 = "${sha256(library)}";\nexport const data = "${data}";\n`;
  writeFileSync(join(lib, "native", `${platform}.js`), module);
  console.log(`${platform}: ${megabytes(library.length)}, ${megabytes(data.length)} embedded`);
}

/** Fills lib/, which both packages run. It is bundled because Deno takes 30 ms longer to load the sources one by one. */
async function bundle(platforms: string[]): Promise<void> {
  // The imports are literal, or a user's bundler would leave the libraries out.
  const contents = [
    ...platforms.map((platform, i) => `import * as library${i} from "./native/${platform}.js";`),
    `export const embedded = { ${platforms.map((platform, i) => `"${platform}": library${i}`).join(", ")} };`,
  ].join("\n");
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
    external: ["./native/*.js"],
    // Conformance cases and stack traces go by the functions' names.
    keepNames: true,
    plugins: [{
      name: "embed",
      setup: (build) => build.onLoad({ filter: /native.embedded\.ts$/ }, () => ({ contents })),
    }],
  });
  await esbuild.stop();
}

function makeJsrTree(): void {
  copy(["lib"], work, jsrTree);
  copy(["mod.ts", "src"], root, jsrTree);
  copyDocuments(jsrTree);
  rmSync(join(jsrTree, "lib", `${COMMAND}.js`));
  // The sources give the types and the documentation.
  for (const { source, bundle } of ENTRIES) {
    rewrite(join(jsrTree, bundle), (text) => `/* @ts-self-types="${posix.join("..", source)}" */\n${text}`);
  }
  // JSR has no package.json, so each import names its npm package in full.
  const ranges: Record<string, string> = npmManifest.dependencies;
  for (const file of ["lib", "src"].flatMap((folder) => filesIn(join(jsrTree, folder)))) {
    rewrite(file, (text) =>
      text.replace(
        /(from "|import\(")((?:@[\w.-]+\/)?\w[\w.-]*)/g,
        (whole, keyword, name) => Object.hasOwn(ranges, name) ? `${keyword}npm:${name}@${ranges[name]}` : whole,
      ));
  }
  const { name, version, license } = manifest;
  const exports = Object.fromEntries(ENTRIES.map(({ name, bundle }) => [name, bundle]));
  // Naming the files overrides the checkout's .gitignore, which hides all of dist/.
  const publish = { include: ["deno.json", "lib", "mod.ts", "src", ...DOCUMENTS] };
  writeJson(join(jsrTree, "deno.json"), { name, version, license, exports, publish, lock: false });
  run(Deno.execPath(), ["publish", "--dry-run", "--allow-dirty", "--quiet"], { cwd: jsrTree });
}

function makeTarball(): void {
  const tree = join(work, "npm");
  copy(["lib"], work, tree);
  copyDocuments(tree);
  // Deno has checked the sources already, so tsc only writes their declarations.
  const options = [
    "--ignoreConfig",
    "--noCheck",
    "--strict",
    "--declaration",
    "--emitDeclarationOnly",
    "--target",
    "esnext",
  ];
  const sources = ENTRIES.map(({ source }) => source);
  run(Deno.execPath(), [...tsc, ...options, "--rootDir", ".", "--outDir", join(tree, "types"), ...sources]);

  const exports = ENTRIES.map(({ name, source, bundle }) => {
    const types = `./${posix.join("types", source.replace(/\.ts$/, ".d.ts"))}`;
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
mkdirSync(join(lib, "native"), { recursive: true });
const platforms = hostOnly ? [`${process.platform}-${process.arch}`] : Object.keys(PLATFORMS);
for (const platform of platforms) embed(platform, hostOnly ? libraryFromSource() : crossCompile(platform));
await bundle(platforms);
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
