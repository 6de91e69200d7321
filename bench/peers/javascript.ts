// The side of TensorFlow.js or jax-js, on WebAssembly: javascript.ts tfjs|jax-js FOLDER
// FOLDER is where `npm install @tensorflow/tfjs @tensorflow/tfjs-backend-wasm @jax-js/jax` was run.
// They run the matmuls up to 1024 and the mlp. The other workloads take them seconds a step, or are beyond them.
// Neither is told how many threads to use, and outside a browser TensorFlow.js has only one.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import * as gb from "gabbro";

type Tensors = Record<string, gb.Tensor>;
/** Makes one call, and gives its output or loss. */
type Call = () => ArrayLike<number>;
interface Library {
  version: string;
  matmul(tensors: Tensors): Call;
  mlp(tensors: Tensors): Call;
}

const [name, folder] = process.argv.slice(2);
const load = createRequire(resolve(folder, "package.json"));
const layers = ["first", "second", "head"];
const mapValues = <From, To>(record: Record<string, From>, fn: (value: From, key: string) => To): Record<string, To> =>
  Object.fromEntries(Object.entries(record).map(([key, value]) => [key, fn(value, key)]));

async function tfjs(): Promise<Library> {
  const tf = load("@tensorflow/tfjs");
  load("@tensorflow/tfjs-backend-wasm");
  await tf.setBackend("wasm");
  const convert = (x: gb.Tensor) => tf.tensor(x.data(), x.shape);
  return {
    version: tf.version.tfjs,
    matmul(tensors) {
      const { a, b } = mapValues(tensors, convert);
      return () => tf.tidy(() => tf.matMul(a, b).dataSync());
    },
    mlp({ x, y, ...weights }) {
      const input = convert(x), target = convert(gb.oneHot(y, 10));
      const w = mapValues(weights, (weight) => tf.variable(convert(weight)));
      const optimizer = tf.train.adam(1e-3, 0.9, 0.999, 1e-8);
      const logits = () =>
        layers.reduce(
          (h, layer, i) => tf.add(tf.matMul(i > 0 ? tf.relu(h) : h, w[`${layer}.kernel`]), w[`${layer}.bias`]),
          input,
        );
      return () =>
        tf.tidy(() => optimizer.minimize(() => tf.losses.softmaxCrossEntropy(target, logits()), true).dataSync());
    },
  };
}

/** jax-js consumes each array that it is given, unless that is taken through `ref`. */
async function jaxJs(): Promise<Library> {
  const { init, defaultDevice, jit, nn, numpy: np, valueAndGrad } = load("@jax-js/jax");
  await init("wasm");
  defaultDevice("wasm");
  const convert = (x: gb.Tensor) => np.array(x.data(), { shape: x.shape });
  type Arrays = Record<string, ReturnType<typeof convert>>;
  return {
    version: load("./node_modules/@jax-js/jax/package.json").version,
    matmul(tensors) {
      const { a, b } = mapValues(tensors, convert);
      return () => np.matmul(a.ref, b.ref).dataSync();
    },
    mlp({ x, y, ...weights }) {
      const batch = mapValues({ x, target: gb.oneHot(y, 10) }, convert);
      const loss = (w: Arrays, data: Arrays) => {
        const logits = layers.reduce(
          (h, layer, i) => np.matmul(i > 0 ? nn.relu(h) : h, w[`${layer}.kernel`]).add(w[`${layer}.bias`]),
          data.x,
        );
        return nn.logSoftmax(logits).mul(data.target).sum().div(-x.shape[0]);
      };
      const step = jit((w: Arrays, m: Arrays, v: Arrays, data: Arrays, corrected: Arrays) => {
        const [value, g] = valueAndGrad(loss)(mapValues(w, (each) => each.ref), data);
        m = mapValues(m, (each, key) => each.mul(0.9).add(g[key].ref.mul(0.1)));
        v = mapValues(v, (each, key) => each.mul(0.999).add(np.square(g[key]).mul(0.001)));
        w = mapValues(
          w,
          (each, key) => each.sub(m[key].ref.mul(corrected.rate.ref).div(np.sqrt(v[key].ref).add(corrected.eps.ref))),
        );
        return [value, w, m, v];
      });
      const zeros = () => mapValues(weights, ({ shape }) => np.zeros(shape));
      let state = [mapValues(weights, convert), zeros(), zeros()], steps = 0;
      return () => {
        const root = Math.sqrt(1 - 0.999 ** ++steps);
        const corrected = { rate: np.array(1e-3 * root / (1 - 0.9 ** steps)), eps: np.array(1e-8 * root) };
        const [value, ...next] = step(...state, mapValues(batch, (each) => each.ref), corrected);
        state = next;
        return value.dataSync();
      };
    },
  };
}

const library = await (name === "tfjs" ? tfjs() : jaxJs());
const answer = (value: unknown) => console.log(JSON.stringify(value));
answer(library.version);
let call: Call = () => [];
for await (const line of createInterface({ input: process.stdin })) {
  const { kind, file, checkedSteps, checkedElements, calls } = JSON.parse(line);
  if (calls) {
    const start = performance.now();
    for (let i = 0; i < calls; i++) call();
    answer((performance.now() - start) / 1000);
    continue;
  }
  const tensors = kind === "matmul" || kind === "mlp" ? (await gb.loadSafetensors(file)).tensors : undefined;
  if (!tensors || Object.values(tensors).some(({ size }) => size > 2 ** 20)) answer({});
  else if (kind === "mlp") {
    call = library.mlp(tensors);
    answer({ "": { check: Array.from({ length: checkedSteps }, () => call()[0]) } });
  } else {
    call = library.matmul(tensors);
    const output = Array.from(call());
    answer({ "": { check: output.filter((_, i) => i % (Math.ceil(output.length / checkedElements) | 1) === 0) } });
  }
}
