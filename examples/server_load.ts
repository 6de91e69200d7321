// Starts examples/server.ts with the model that the demo saved, sends it a fixed number of MNIST digits from many
// clients at once, and checks every answer against a prediction of its own. It exits 1 if one is wrong.
//
//   deno run -A examples/server_load.ts [--model FILE] [--device D] [--requests N] [--clients N] [--data DIR]

import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { main, wholeNumber } from "./lib/cli.ts";
import { readDigits } from "./lib/digits.ts";
import { spawnServer } from "./lib/spawn_server.ts";

/** Relative, so that two digits that are both "7 (100%)" still differ in their tiny probabilities. */
function agrees(answer: unknown, expected: number[]): boolean {
  return Array.isArray(answer) && answer.length === expected.length &&
    expected.every((value, i) => Math.abs(answer[i] - value) <= 1e-3 * Math.abs(value) + 1e-30);
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      model: { type: "string", default: "digits.safetensors" },
      device: { type: "string", default: "auto" },
      requests: { type: "string", default: "10000" },
      clients: { type: "string", default: "64" },
      data: { type: "string" },
    },
  });
  const requests = wholeNumber("requests", flags.requests), clients = wholeNumber("clients", flags.clients);
  const { images } = readDigits("t10k", flags.data, Math.min(requests, 1000));
  const bodies = images.reshape([images.shape[0], -1]).toArray<number[][]>().map((pixels) => JSON.stringify(pixels));
  using model = await gb.loadModel(flags.model, { device: "cpu" });
  const expected = (await model.predict(images)).toArray<number[][]>();

  using server = await spawnServer(flags.model, flags.device);
  const latencies: number[] = [];
  let sent = 0, wrong = 0;
  async function client(): Promise<void> {
    while (sent < requests) {
      const digit = sent++ % bodies.length, start = performance.now();
      const response = await fetch(`${server.url}/predict`, { method: "POST", body: bodies[digit] });
      if (!agrees(await response.json(), expected[digit])) wrong++;
      latencies.push(performance.now() - start);
    }
  }
  const began = performance.now();
  await Promise.all(Array.from({ length: clients }, client));
  const seconds = (performance.now() - began) / 1000;

  const { batches, device, loopDelay } = await (await fetch(`${server.url}/stats`)).json();
  latencies.sort((a, b) => a - b);
  const latency = (share: number) => latencies[Math.floor(share * latencies.length)].toFixed(1);
  console.log(`Answers: ${requests - wrong} of ${requests} right, from ${clients} clients, on ${device}`);
  console.log(`Throughput: ${Math.round(requests / seconds)} a second, ${(requests / batches).toFixed(1)} to a batch`);
  console.log(`Latency: median ${latency(0.5)} ms, p99 ${latency(0.99)} ms`);
  console.log(`Event-loop delay: p99 ${loopDelay.p99.toFixed(1)} ms, at most ${loopDelay.max.toFixed(1)} ms`);
  process.exitCode = wrong === 0 ? 0 : 1;
});
