// Cross-compiles the library and leaves dist/gabbro-VERSION.tgz for npm and dist/jsr/ for JSR.
// With --host the packages carry this machine's library alone, which is quicker and enough for the install tests.
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { brotliCompressSync, constants } from "node:zlib";
import manifest from "../deno.json" with { type: "json" };
import npmManifest from "../package.json" with { type: "json" };
import { sha256 } from "../src/native/cache.ts";
import { builtLibrary } from "../src/native/source.ts";
import { findZig } from "../src/native/zig.ts";
import { findBun } from "./lib/bun.ts";
import { root, run } from "./lib/command.ts";
import { jsrTree, tarball, tsc } from "./lib/dist.ts";
import { PLATFORMS } from "./lib/platforms.ts";

const MAX_PACKAGE_BYTES = 10_000_000;
const DOCUMENTS = ["README.md", "CHANGELOG.md", "LICENSE"];
const COMMAND = npmManifest.bin["gabbro-conformance"];

const { values: { host: hostOnly } } = parseArgs({ args: Deno.args, options: { host: { type: "boolean" } } });
const work = join(root, ".cache", "package");
const sources = join(work, "sources");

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

/** Builds one platform's library and writes it as a module. */
function embed(platform: string, folder: string): void {
  const { target, extension } = PLATFORMS[platform];
  const prefix = join(work, platform);
  run(findZig(), ["build", `-Dtarget=${target}`, "--prefix", prefix]);
  const library = readFileSync(builtLibrary(prefix, extension));
  // A window wider than the library lets the kernels of one instruction set refer to those of another.
  const data = brotliCompressSync(library, { params: { [constants.BROTLI_PARAM_LGWIN]: 24 } }).toString("base64");
  writeFileSync(
    join(folder, `${platform}.ts`),
    `export const sha256: string = "${sha256(library)}";\nexport const data: string = "${data}";\n`,
  );
  console.log(`${platform}: ${megabytes(library.length)}, ${megabytes(data.length)} embedded`);
}

/** The sources that both packages are made from: the checkout's, with the libraries embedded. */
function stageSources(): void {
  copy(["mod.ts", "src", COMMAND], root, sources);
  const folder = join(sources, "src", "native", "libraries");
  mkdirSync(folder);
  const platforms = hostOnly ? [`${process.platform}-${process.arch}`] : Object.keys(PLATFORMS);
  for (const platform of platforms) embed(platform, folder);

  // The imports are literal, or a bundler would leave the libraries out.
  const imports = platforms.map((platform, i) => `import * as library${i} from "./libraries/${platform}.ts";\n`);
  const entries = platforms.map((platform, i) => `"${platform}": library${i}`);
  rewrite(
    join(sources, "src", "native", "embedded.ts"),
    (text) => `${imports.join("")}\n${text.replace("= {};", `= { ${entries.join(", ")} };`)}`,
  );
}

function makeJsrTree(): void {
  copy(["mod.ts", "src"], sources, jsrTree);
  copy(DOCUMENTS, root, jsrTree);
  // JSR has no package.json, so each import names its npm package in full.
  const ranges: Record<string, string> = npmManifest.dependencies;
  for (const file of filesIn(join(jsrTree, "src"))) {
    rewrite(file, (text) =>
      text.replace(
        /(from "|import\(")((?:@[\w.-]+\/)?\w[\w.-]*)/g,
        (whole, keyword, name) => Object.hasOwn(ranges, name) ? `${keyword}npm:${name}@${ranges[name]}` : whole,
      ));
  }
  const { name, version, license, exports } = manifest;
  // Naming the files overrides the checkout's .gitignore, which hides all of dist/.
  const publish = { include: ["deno.json", "mod.ts", "src", ...DOCUMENTS] };
  writeJson(join(jsrTree, "deno.json"), { name, version, license, exports, publish, lock: false });
  run(Deno.execPath(), ["publish", "--dry-run", "--allow-dirty", "--quiet"], { cwd: jsrTree });
}

function makeTarball(): void {
  const tree = join(work, "npm");
  const compilerOptions = {
    target: "es2024",
    lib: ["esnext"],
    module: "preserve",
    strict: true,
    declaration: true,
    rewriteRelativeImportExtensions: true,
    // Deno has checked these same files, with its own globals.
    noCheck: true,
    rootDir: ".",
    outDir: tree,
  };
  writeJson(join(sources, "tsconfig.json"), { compilerOptions });
  run(Deno.execPath(), [...tsc, "--project", sources]);
  copy(DOCUMENTS, root, tree);

  const compiled = (path: string, extension = ".js"): string => path.replace(/\.ts$/, extension);
  const exports = Object.entries(manifest.exports).map(([name, path]) => {
    // Tensors are disposable, whatever `lib` the user's tsconfig.json has.
    rewrite(join(tree, compiled(path, ".d.ts")), (text) => `/// <reference lib="esnext.disposable" />\n${text}`);
    return [name, { types: compiled(path, ".d.ts"), default: compiled(path) }];
  });
  const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: repository } = process.env;
  writeJson(join(tree, "package.json"), {
    ...npmManifest,
    exports: Object.fromEntries(exports),
    bin: { "gabbro-conformance": compiled(COMMAND) },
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
stageSources();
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
