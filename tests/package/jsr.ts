import { assertStringIncludes } from "@std/assert";
import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { sha256 } from "../../src/native/cache.ts";
import { jsrTree } from "../../tools/lib/dist.ts";
import { assertChats, assertTrains, deno, leastPermissions, newProject } from "./project.ts";

const { name, version, exports } = JSON.parse(readFileSync(join(jsrTree, "deno.json"), "utf8"));

/** Serves dist/jsr on loopback as JSR serves a published package. */
function serveRegistry() {
  const files = readdirSync(jsrTree, { recursive: true })
    .filter((file) => statSync(join(jsrTree, file)).isFile())
    .map((file) => [`/${file.replaceAll("\\", "/")}`, readFileSync(join(jsrTree, file))]);
  const manifest = files.map(([file, bytes]) => [file, { size: bytes.length, checksum: `sha256-${sha256(bytes)}` }]);
  const routes = new Map([
    [`/${name}/meta.json`, JSON.stringify({ latest: version, versions: { [version]: {} } })],
    [`/${name}/${version}_meta.json`, JSON.stringify({ exports, manifest: Object.fromEntries(manifest) })],
    ...files.map(([file, bytes]) => [`/${name}/${version}${file}`, bytes]),
  ]);
  return Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
    const body = routes.get(new URL(request.url).pathname);
    return new Response(body, { status: body === undefined ? 404 : 200 });
  });
}

test("Deno imports the JSR tree from a registry, and again with the registry gone", async () => {
  await using registry = serveRegistry();
  using project = newProject({ JSR_URL: `http://127.0.0.1:${registry.addr.port}`, DENO_DIR: "deno-cache" });
  project.write("deno.json", JSON.stringify({ imports: { gabbro: `jsr:${name}@${version}` } }));
  const flags = leastPermissions(project.cache, project.path);

  await assertTrains(project, [deno, "run", ...flags, "train.ts"]);
  await assertChats(project, [deno, "run", "-A", "chat.ts"]);
  await project.mustRun([deno, "check", "train.ts", "chat.ts", "types.ts"]);
  const table = [deno, "run", "-A", `jsr:${name}/testing`, "--device", "cpu", "--filter", "mul_mat_vec"];
  assertStringIncludes((await project.mustRun(table)).stdout, "mul_mat_vec_nc");

  await registry.shutdown();
  rmSync(project.cache, { recursive: true });
  await assertTrains(project, [deno, "run", "--cached-only", ...flags, "train.ts"]);
});
