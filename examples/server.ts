// Serves a saved model of one input and one output on loopback. Requests that arrive while the device is busy go
// through it together as the next batch. On SIGINT or SIGTERM it answers those that have begun, and then exits.
//
//   deno run -A examples/server.ts [--model FILE] [--device D] [--port N]
//
//   POST /predict   one sample as JSON arrays, flat or nested in the model's shape; answers with its output
//   GET /stats      requests, batches and how late the event loop has run

import { Buffer } from "node:buffer";
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import process from "node:process";
import { setInterval, setTimeout } from "node:timers";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { inputError, main } from "./lib/cli.ts";

const largestBatch = 64;
const mostWaiting = 4096;
/** Enough for indented JSON. Parsing holds the thread, so a body may not be far larger than a sample needs. */
const mostBytesPerNumber = 128;
const shutdownMilliseconds = 10_000;

const sizeOf = (shape: gb.Shape) => shape.reduce((product, size) => product * size, 1);

class Refusal extends Error {
  constructor(readonly status: number, message: string) {
    super(message);
  }
}

class Batcher {
  readonly counts = { requests: 0, batches: 0 };
  readonly #waiting: ({ sample: Float32Array } & PromiseWithResolvers<gb.NestedNumbers>)[] = [];
  #isRunning = false;

  constructor(readonly model: gb.Model, readonly shape: gb.Shape) {}

  submit(sample: Float32Array): Promise<gb.NestedNumbers> {
    if (this.#waiting.length >= mostWaiting) throw new Refusal(503, "too many requests are waiting");
    const answer = Promise.withResolvers<gb.NestedNumbers>();
    this.#waiting.push({ sample, ...answer });
    if (!this.#isRunning) void this.#drain();
    return answer.promise;
  }

  async #drain(): Promise<void> {
    this.#isRunning = true;
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.splice(0, largestBatch);
      this.counts.requests += batch.length;
      this.counts.batches++;
      try {
        (await this.predict(batch.map(({ sample }) => sample))).forEach((output, i) => batch[i].resolve(output));
      } catch {
        // One bad token id fails its whole batch. Alone, it fails only its own request.
        for (const { sample, resolve, reject } of batch) await this.predict([sample]).then(([y]) => resolve(y), reject);
      }
    }
    this.#isRunning = false;
  }

  /** Pads to a power of two, so that seven plans serve every size of batch. */
  async predict(samples: Float32Array[]): Promise<gb.NestedNumbers[]> {
    const rows = 2 ** Math.ceil(Math.log2(samples.length));
    const values = new Float32Array(rows * sizeOf(this.shape));
    samples.forEach((sample, i) => values.set(sample, i * sample.length));
    using x = gb.tensor(values, { shape: [rows, ...this.shape] });
    using y = await this.model.predict(x, { batchSize: rows });
    return y.toArray<gb.NestedNumbers[]>().slice(0, samples.length);
  }
}

/** Whether it is numbers that an f32 holds, nested in that shape. Axes of size 1 may be left out, or added. */
function isNestedAs(value: unknown, shape: gb.Shape, depthLeft = 8): boolean {
  if (!Array.isArray(value)) return sizeOf(shape) === 1 && typeof value === "number" && isFinite(Math.fround(value));
  const long = shape.filter((size) => size !== 1), inner = value.length === 1 ? long : long.slice(1);
  if (depthLeft === 0 || (value.length !== 1 && value.length !== long[0])) return false;
  return value.every((item) => isNestedAs(item, inner, depthLeft - 1));
}

async function readSample(request: IncomingMessage, shape: gb.Shape): Promise<Float32Array> {
  const size = sizeOf(shape), mostBodyBytes = (size + 1) * mostBytesPerNumber, chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request) if ((bytes += chunk.length) <= mostBodyBytes) chunks.push(chunk);
  if (bytes > mostBodyBytes) throw new Refusal(413, `the body is larger than ${mostBodyBytes} bytes`);
  let body: unknown;
  try {
    body = JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)));
  } catch {
    throw new Refusal(400, "the body is not JSON");
  }
  if (isNestedAs(body, [size]) || isNestedAs(body, shape)) return new Float32Array([body].flat(8) as number[]);
  throw new Refusal(400, `the body must be ${size} finite numbers, in one array or nested as [${shape.join(", ")}]`);
}

/** JSON would pass off NaN and the infinities as null. */
function checkFinite(output: gb.NestedNumbers): gb.NestedNumbers {
  if ([output as unknown].flat(8).every(Number.isFinite)) return output;
  throw new Refusal(422, "the model's output for this sample is not finite");
}

function closeOnSignals(server: Server): void {
  for (const signal of ["SIGINT", "SIGTERM"]) {
    process.once(signal, () => {
      server.close();
      setTimeout(() => process.exit(1), shutdownMilliseconds).unref();
    });
  }
}

/** How late a timer has fired over the last while, in milliseconds. */
function watchEventLoop(): () => { p99: number; max: number } {
  const period = 5, delays: number[] = [];
  let ticks = 0, last = performance.now();
  setInterval(() => {
    delays[ticks++ % 10_000] = Math.max(0, performance.now() - last - period);
    last = performance.now();
  }, period).unref();
  return () => {
    const sorted = delays.toSorted((a, b) => a - b);
    return { p99: sorted[Math.floor(0.99 * sorted.length)] ?? 0, max: sorted.at(-1) ?? 0 };
  };
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      model: { type: "string", default: "digits.safetensors" },
      device: { type: "string", default: "auto" },
      port: { type: "string", default: "8000" },
    },
  });
  const model = await gb.loadModel(flags.model, { device: flags.device });
  const [{ shape }] = model.inputs;
  if (model.inputs.length + model.outputs.length > 2 || !shape.every((size) => size !== null)) {
    throw inputError(`${flags.model} must have one input of a fixed shape, and one output`);
  }
  const batcher = new Batcher(model, shape);
  // Planning takes the JS thread for a moment, so it is done before the first request.
  for (let rows = 1; rows <= largestBatch; rows *= 2) {
    await batcher.predict(Array(rows).fill(new Float32Array(sizeOf(shape))));
  }

  const server = createServer(async (request, response) => {
    const reply = (status: number, body: unknown) => {
      if (!server.listening) response.setHeader("connection", "close");
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
    };
    try {
      const route = `${request.method} ${request.url}`;
      if (route === "GET /stats") reply(200, { ...batcher.counts, device: model.device, loopDelay: loopDelay() });
      else if (route === "POST /predict") {
        reply(200, checkFinite(await batcher.submit(await readSample(request, shape))));
      } else throw new Refusal(404, "use POST /predict or GET /stats");
    } catch (error) {
      const isBadId = error instanceof gb.GabbroError && error.code === "index_out_of_range";
      reply(error instanceof Refusal ? error.status : isBadId ? 400 : 500, { error: (error as Error).message });
    }
  });
  await once(server.listen(Number(flags.port), "127.0.0.1"), "listening");
  const loopDelay = watchEventLoop();
  closeOnSignals(server);
  console.log(`Listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
