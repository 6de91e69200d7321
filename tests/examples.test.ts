// Runs each example of the model toolkit at a small size, under the runtime that runs this test.

import { Buffer } from "node:buffer";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { assert, assertEquals, assertMatch } from "@std/assert";
import { readDigits } from "../examples/lib/digits.ts";
import { encodeGrey } from "../examples/lib/images.ts";
import { spawnServer } from "../examples/lib/spawn_server.ts";
import { bases, writeWithTokenizer } from "./llm/lora/tuned.ts";
import { testDevices } from "./support/devices.ts";
import { writeScriptedLlm } from "./support/scripted_llm.ts";
import { runCommand, scriptCommand, temporaryFolder } from "./support/subprocess.ts";
import process from "node:process";
import * as gb from "gabbro";

function launch(cwd: string, name: string, ...args: string[]) {
  const script = new URL(`../examples/${name}.ts`, import.meta.url);
  return runCommand(scriptCommand(script, "--device", "cpu", ...args), { cwd });
}

async function run(cwd: string, name: string, ...args: string[]): Promise<string> {
  const { status, stdout, stderr } = await launch(cwd, name, ...args);
  assertEquals(status, 0, stdout + stderr);
  return stdout;
}

function assertAccuracy(output: string, least: number): void {
  assert(Number(/Test accuracy: ([\d.]+)%/.exec(output)?.[1]) >= least, output);
}

function idx(x: gb.Tensor): Uint8Array {
  const header = new DataView(new ArrayBuffer(4 + 4 * x.shape.length));
  [0x800 + x.shape.length, ...x.shape].forEach((word, i) => header.setUint32(4 * i, word));
  return new Uint8Array([...new Uint8Array(header.buffer), ...x.data("u8")]);
}

test("the demo learns and saves a model, which the server then serves under load", async () => {
  using folder = temporaryFolder();
  const output = await run(folder.path, "mnist", "--limit", "1000", "--epochs", "3");
  assertAccuracy(output, 75);
  assertMatch(output, /Device: cpu[^]*Speed: \d+[^]*█[^]* 7 \(\d+%\)/);
  const report = await run(folder.path, "server_load", "--requests", "300", "--clients", "32");
  assertMatch(report, /Answers: 300 of 300 right[^]*Latency[^]*Event-loop delay/);
  assert(Number(/([\d.]+) to a batch/.exec(report)?.[1]) > 1, report);
});

test("the demo reads IDX files as they are downloaded, and names one that is cut short", async () => {
  using folder = temporaryFolder();
  const { images, labels } = readDigits("t10k", undefined, 8);
  const write = (name, bytes) => writeFileSync(join(folder.path, name), bytes);
  mkdirSync(join(folder.path, "t10k-images-idx3-ubyte"));
  write("train-images-idx3-ubyte.gz", gzipSync(idx(images.squeeze(-1))));
  write("train-labels.idx1-ubyte", idx(labels));
  write("t10k-images-idx3-ubyte/t10k-images-idx3-ubyte", idx(images.squeeze(-1)));
  write("t10k-labels-idx1-ubyte.gz", idx(labels));
  assertMatch(await run(folder.path, "mnist", "--data", "."), /of 8 digits/);
  write("train-labels.idx1-ubyte", idx(labels).subarray(0, -1));
  const { status, stderr } = await launch(folder.path, "mnist", "--data", ".");
  assertEquals([status, stderr], [1, "train-labels.idx1-ubyte is cut short; download it again\n"]);
});

test("the table example learns the penguins, and a table as a spreadsheet saves it", async () => {
  using folder = temporaryFolder();
  assertAccuracy(await run(folder.path, "table", "--epochs", "20"), 95);
  assert(existsSync(join(folder.path, "table.svg")));
  const rows = Array.from({ length: 100 }, (_, i) => `"Name, ${i}", ${i % 2 * 10 + i % 3},${i % 2 ? "odd" : "even"}`);
  writeFileSync(join(folder.path, "own.csv"), `\ufeffname,size,kind\r\n${rows.join("\r\n")}\r\nx,,odd\r\n\r\n`);
  assertAccuracy(await run(folder.path, "table", "--csv", "own.csv", "--label", "kind", "--epochs", "40"), 100);
});

test("the table example reads semicolons and an empty column, and refuses a number that it would misread", async () => {
  using folder = temporaryFolder();
  const rows = Array.from({ length: 100 }, (_, i) => `${i % 2 * 10 + i % 3};${i},500;${i % 2 ? "odd" : "even"};`);
  writeFileSync(join(folder.path, "own.csv"), `size;price;kind;\r\n${rows.join("\n")}`);
  const flags = ["--csv", "own.csv", "--label", "kind", "--epochs", "40"];
  assertAccuracy(await run(folder.path, "table", ...flags, "--ignore", "price"), 100);
  const { status, stderr } = await launch(folder.path, "table", ...flags);
  assertEquals(status, 1);
  assertMatch(stderr, /"price" seems to be numbers, but holds "0,500"/);
});

test("the table example reads a sep= line, a title and decimal commas", async () => {
  using folder = temporaryFolder();
  const rows = Array.from({ length: 100 }, (_, i) => `${i % 2},${i}|${i % 2 ? "odd" : "even"}`);
  writeFileSync(join(folder.path, "own.csv"), `sep=|\nSizes, by kind|\n\nsize|kind\n${rows.join("\n")}`);
  assertAccuracy(await run(folder.path, "table", "--csv", "own.csv", "--label", "kind", "--epochs", "40"), 100);
});

test("the table example refuses a file in which it would lose a column or a letter", async () => {
  using folder = temporaryFolder();
  for (
    const [contents, message] of [
      [Buffer.from("size,size,species\n1,2,a"), /two columns named "size"/],
      [Buffer.from("size,species\n1,\n2,"), /the column "species" of own.csv is empty/],
      [Buffer.from("size,species\n1,Adélie", "latin1"), /own.csv is not UTF-8/],
    ]
  ) {
    writeFileSync(join(folder.path, "own.csv"), contents);
    const { status, stderr } = await launch(folder.path, "table", "--csv", "own.csv");
    assertEquals(status, 1);
    assertMatch(stderr, message);
  }
});

test("the residual example learns digits", async () => {
  using folder = temporaryFolder();
  assertAccuracy(await run(folder.path, "residual", "--limit", "1000", "--epochs", "6"), 80);
});

test("the text example beats always giving the commoner answer", async () => {
  using folder = temporaryFolder();
  assertAccuracy(await run(folder.path, "text", "--limit", "3000"), 75);
});

test("the transformer learns a repeating text and writes its words", async () => {
  using folder = temporaryFolder();
  writeFileSync(join(folder.path, "text.txt"), "gabbro é 🪨\r\n".repeat(200));
  const output = await run(folder.path, "transformer", "--text", "text.txt", "--steps", "40", "--length", "80");
  assertMatch(output, /Test loss: 0\.[01][^]*gabbro é 🪨\n/);
});

/** The answer to each, or the status of its refusal. */
function answersTo(url: string, bodies: string[]): Promise<unknown[]> {
  return Promise.all(bodies.map(async (body) => {
    const response = await fetch(`${url}/predict`, { method: "POST", body });
    const answer = await response.json();
    return response.ok ? answer : response.status;
  }));
}

test("the server refuses a bad request without harming those in its batch", async () => {
  using folder = temporaryFolder();
  const path = join(folder.path, "model.safetensors");
  const embeddingsInitializer = () => gb.tensor([10, 20, 30]);
  await gb.sequential([gb.layers.embedding({ inputDim: 3, outputDim: 1, embeddingsInitializer, inputShape: [1] })])
    .save(path);
  using server = await spawnServer(path, "cpu");
  const bodies = ["[0]", "[3]", "[2]", "[1, 1]", "{", `["1"]`, " ".repeat(2 ** 23 + 1), "[[1]]"];
  assertEquals(await answersTo(server.url, bodies), [[[10]], 400, [[30]], 400, 400, 400, 413, [[20]]]);
});

/** Its model adds up a sample of shape [2, 3, 1]. */
async function summingServer(folder: string) {
  const path = join(folder, "model.safetensors"), kernelInitializer = () => gb.ones([6]);
  await gb.sequential([gb.layers.flatten({ inputShape: [2, 3, 1] }), gb.layers.dense({ units: 1, kernelInitializer })])
    .save(path);
  return await spawnServer(path, "cpu");
}

test("the server refuses a sample of another shape, and numbers that are not finite", async () => {
  using folder = temporaryFolder();
  using server = await summingServer(folder.path);
  const good = ["[1,2,3,4,5,6]", "[[1,2,3],[4,5,6]]", "[[[[1],[2],[3]],[[4],[5],[6]]]]"];
  const bad = ["[[1,2],[3,4],[5,6]]", "[[1],[2,3,4,5,6]]", "[1e39,2,3,4,5,6]", "[3e38,3e38,3,4,5,6]"];
  assertEquals(await answersTo(server.url, [...good, ...bad]), [[21], [21], [21], 400, 400, 400, 422]);
});

// Windows ends a process without a signal that it could catch.
if (process.platform !== "win32") {
  test("the server outlives a client that leaves, and answers a request that has begun before it stops", async () => {
    using folder = temporaryFolder();
    using server = await summingServer(folder.path);
    const body = "[1,2,3,4,5,6]", port = Number(new URL(server.url).port);
    const [leaving, staying] = [0, 1].map(() => connect(port, "127.0.0.1").setEncoding("utf8"));
    const head = `POST /predict HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: ${body.length}\r\n\r\n`;
    for (const socket of [leaving, staying]) {
      socket.write(head);
      await once(socket, "data");
    }
    leaving.destroy();
    assertEquals(await answersTo(server.url, [body]), [[21]]);

    const exit = once(server.child, "exit");
    // After `child.kill`, Deno reports the signal however the child then exits.
    process.kill(server.child.pid, "SIGTERM");
    while (await answersTo(server.url, [body]).catch(() => false));
    staying.write(body);
    assertMatch((await Array.fromAsync(staying)).join(""), /200 OK[^]*\[21\]/);
    assertEquals(await exit, [0, null]);
  });
}

for (const device of testDevices) {
  test(`ops on five axes agree with the CPU, on ${device}`, async () => {
    using folder = temporaryFolder();
    const output = await run(folder.path, "five_dimensions", "--device", device);
    assertEquals(output.match(/true/g)?.length, 10, output);
  });
}

test("the physics-informed network solves the heat equation", async () => {
  using folder = temporaryFolder();
  const output = await run(folder.path, "heat", "--steps", "1000");
  assert(Number(/exact solution: ([\d.]+)%/.exec(output)?.[1]) < 3, output);
});

test("the recommender learns the hidden tastes", async () => {
  using folder = temporaryFolder();
  const output = await run(folder.path, "recommender", "--users", "20000", "--epochs", "12");
  assert(Number(/Test RMSE: ([\d.]+)/.exec(output)?.[1]) < 0.6, output);
});

test("the diffusion model writes a picture of its samples", async () => {
  using folder = temporaryFolder();
  assertMatch(await run(folder.path, "diffusion", "--steps", "10", "--rows", "1"), /show their digit: \d/);
  assert(existsSync(join(folder.path, "samples.png")));
});

test("transfer learning tells dark pictures from light ones, on a narrow ResNet", async () => {
  using folder = temporaryFolder();
  const blocks = [1, 2, 3, 4].flatMap((stage) => [`layer${stage}.0.`, `layer${stage}.1.`]), weights = {};
  for (const [block, number] of [["", 1], ...blocks.flatMap((block) => [[block, 1], [block, 2]])]) {
    weights[`${block}conv${number}.weight`] = gb.eye(3).reshape([3, 3, 1, 1]).mul(block ? 0.1 : 1);
    for (const name of ["weight", "bias", "running_mean", "running_var"]) {
      weights[`${block}bn${number}.${name}`] = gb.ones([3]);
    }
  }
  await gb.saveSafetensors(join(folder.path, "model.safetensors"), weights);
  writeFileSync(join(folder.path, "config.json"), JSON.stringify({ pretrained_cfg: { mean: [0.5], std: [0.25] } }));
  for (const [name, grey] of Object.entries({ dark: 30, light: 220 })) {
    mkdirSync(join(folder.path, name));
    for (let i = 0; i < 5; i++) {
      writeFileSync(join(folder.path, name, `${i}.png`), encodeGrey(gb.full([9 + i, 9], grey)));
    }
  }
  assertAccuracy(await run(folder.path, "transfer", ".", "--model", ".", "--size", "16", "--epochs", "12"), 100);
});

test("the LoRA example tunes a model and saves its adapter", async () => {
  using folder = temporaryFolder();
  await writeWithTokenizer(folder.path, {
    ...bases.llama,
    config: { ...bases.llama.config, max_position_embeddings: 256 },
  });
  const output = await run(folder.path, "lora", "--model", folder.path, "--orders", "8", "--epochs", "2");
  const [first, second] = Array.from(output.matchAll(/loss ([\d.]+)/g), ([, loss]) => Number(loss));
  assert(second < first, output);
  assert(existsSync(join(folder.path, "tickets-lora", "adapter_model.safetensors")));
});

async function startWithLlm(name: string, folder: string, ...args: string[]) {
  const model = await writeScriptedLlm(folder, [["<|reply|>", "Hello"]]);
  const script = new URL(`../examples/${name}.ts`, import.meta.url);
  const [command, ...rest] = scriptCommand(script, "--device", "cpu", "--model", model, ...args);
  const child = spawn(command, rest, { stdio: ["pipe", "pipe", "ignore"], env: { ...process.env, API_KEY: "key" } });
  return { child, exit: once(child, "exit") };
}

test("the chat reads only what is new in a conversation, and outlives a line that is too long", async () => {
  using folder = temporaryFolder();
  const { child, exit } = await startWithLlm("chat", folder.path);
  child.stdin.end(`Hi\n\n${"long".repeat(200)}\nAgain\n`);
  const output = (await Array.fromAsync(child.stdout.setEncoding("utf8"))).join("");
  assertMatch(output, /Hello\n\[11 tokens in, 0 of[^]*Hello\n\[\d+ tokens in, 10 of/);
  assertEquals(await exit, [0, null]);
});

test("the language model's server answers on loopback those who have its key", async () => {
  using folder = temporaryFolder();
  const { child, exit } = await startWithLlm("serve", folder.path, "--port", "0");
  try {
    let url: string | undefined;
    for await (const line of createInterface(child.stdout)) if ((url = /http:..127.0.0.1:.*/.exec(line)?.[0])) break;
    const ask = async (key: string) => {
      const body = JSON.stringify({ messages: [{ role: "user", content: "Hi" }] });
      const headers = { authorization: `Bearer ${key}` };
      return await (await fetch(`${url}/chat/completions`, { method: "POST", headers, body })).json();
    };
    assertEquals((await ask("key")).choices[0].message.content, "Hello");
    assertEquals((await ask("guess")).error.code, "invalid_api_key");
  } finally {
    child.kill();
    await exit;
  }
});
