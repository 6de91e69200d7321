// A reader's project: a folder outside the checkout that links Gabbro as the README says.
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import jpeg from "jpeg-js";
import npmManifest from "../../package.json" with { type: "json" };
import { libraryPath } from "../../src/native/locate.ts";
import { mustRun, temporaryFolder } from "../support/subprocess.ts";
import { type Program, root, textOf } from "./pages.ts";

export interface Project extends Disposable {
  /** Runs a program, and then sends it its requests. Gives what it printed. */
  run(program: Program): Promise<string>;
  checkTypes(programs: Program[]): Promise<void>;
}

/** The files that the guides take their reader to have. */
function addReadersFiles(folder: string): void {
  copyFileSync(join(root, "tests/fixtures/types.gguf"), join(folder, "model.gguf"));
  ["roses", "tulips"].forEach((kind, shade) => {
    mkdirSync(join(folder, "flowers", kind), { recursive: true });
    const { data } = jpeg.encode({ data: new Uint8Array(8 * 8 * 4).fill(200 * shade), width: 8, height: 8 });
    for (let i = 0; i < 5; i++) writeFileSync(join(folder, "flowers", kind, `${i}.jpg`), data);
  });
}

/** A server's requests go straight to its handler, so no port is taken. */
function client(file: string, { requests }: Program): string {
  return `import server from "./${file}";
    for (const { url, body } of ${JSON.stringify(requests)}) {
      const response = await server.fetch(new Request(url, { method: "POST", body }));
      const text = await response.text();
      if (!response.ok) throw new Error(text);
      console.log(text);
    }`;
}

/** `transformers` is where the package `@huggingface/transformers` comes from. */
export function newProject(transformers: string): Project {
  const folder = temporaryFolder();
  const write = (name: string, text: string) => (writeFileSync(join(folder.path, name), text), name);
  const save = ({ place, code }: Program) => write(`${place.replace(/\W/g, "_")}.ts`, code);
  const env = { GABBRO_LIBRARY: libraryPath(), GABBRO_DEVICE: "cpu", API_KEY: undefined };
  const deno = (...args: string[]) => mustRun([process.execPath, ...args], { cwd: folder.path, env });

  const config = JSON.parse(/^```json\n(.*)$/m.exec(textOf("README.md"))![1]);
  const imports = {
    ...config.imports,
    "jpeg-js": `npm:jpeg-js@${npmManifest.devDependencies["jpeg-js"]}`,
    "@huggingface/transformers": transformers,
  };
  write("deno.json", JSON.stringify({ ...config, links: [root], imports }));
  addReadersFiles(folder.path);
  return {
    async run(program) {
      const file = save(program);
      const main = program.requests.length > 0 ? write("client.ts", client(file, program)) : file;
      return (await deno("run", "-A", main)).stdout;
    },
    async checkTypes(programs) {
      await deno("check", ...programs.map(save));
    },
    [Symbol.dispose]: folder[Symbol.dispose],
  };
}
