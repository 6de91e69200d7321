// One round of a row of pretrained models. Both sides run this code, so it is JavaScript that Node can load.
//
// An engine is { load(path), tensor(type, data, dims), read(tensor), free(tensor) }, and what it loads is
// { inputs: [{ name, shape }], run(feeds, kept) }, where `kept` are the outputs that will only be fed back.

import { join } from "node:path";
import process from "node:process";

const checkedPerOutput = 64;

const ids = (count, salt) => BigInt64Array.from({ length: count }, (_, i) => BigInt(100 + (i + salt) * 7919 % 1900));
const filled = (count, value) => new BigInt64Array(count).fill(value);
const sizeOf = (dims) => dims.reduce((a, b) => a * b, 1);

function waves(engine, dims) {
  return engine.tensor("float32", Float32Array.from({ length: sizeOf(dims) }, (_, i) => Math.sin(i * i % 1009)), dims);
}

/** Those of these feeds that the model takes. */
function feedsFor(model, feeds) {
  return Object.fromEntries(model.inputs.map(({ name }) => [name, feeds[name]]));
}

/** A model's input of this shape: tokens if it has two axes, and else an image or a spectrogram. */
function sample(engine, model, dims, salt = 0) {
  if (dims.length > 2) return { [model.inputs[0].name]: waves(engine, dims) };
  const count = sizeOf(dims);
  return feedsFor(model, {
    input_ids: engine.tensor("int64", ids(count, salt), dims),
    attention_mask: engine.tensor("int64", filled(count, 1n), dims),
    token_type_ids: engine.tensor("int64", filled(count, 0n), dims),
  });
}

/** Reads an output, frees it, and adds some of it to what the two sides must agree on. */
function consume(engine, output, check) {
  const data = engine.read(output), step = Math.ceil(data.length / checkedPerOutput) | 1;
  for (let i = 0; i < data.length; i += step) check.push(data[i]);
  engine.free(output);
}

/** One call for each of `shapes`. */
async function encode(engine, { folder, file, shapes, warmUp = [], timesLoading }) {
  const loading = performance.now(), model = await engine.load(join(folder, file)), loaded = performance.now();
  const runAll = async (samples) => {
    const check = [];
    for (const feeds of samples) consume(engine, Object.values(await model.run(feeds, []))[0], check);
    return check;
  };
  const [warm, timed] = [warmUp, shapes].map((list) => list.map((dims, i) => sample(engine, model, dims, i)));
  await runAll(warm);
  const start = performance.now(), check = await runAll(timed);
  return { check, milliseconds: performance.now() - start + (timesLoading ? loaded - loading : 0) };
}

/** A decoder with its cache. The tokens that it is fed are fixed, so that both sides do the same work. */
class Decoding {
  length = 0;
  check = [];

  /** `context` has the encoder's output and mask. */
  constructor(engine, model, context) {
    const pasts = model.inputs.filter(({ name }) => name.startsWith("past_key_values"));
    const empty = ({ shape }) => engine.tensor("float32", new Float32Array(), [1, shape[1], 0, shape[3]]);
    Object.assign(this, { engine, model, context });
    this.cache = Object.fromEntries(pasts.map((past) => [past.name, empty(past)]));
    this.presents = pasts.map(({ name }) => name.replace("past_key_values", "present"));
  }

  /** Unless it `advances`, the next step has the same sizes as this one. */
  async step(count, advances = true) {
    const { engine, model, cache, length } = this, total = length + count;
    const positions = BigInt64Array.from({ length: count }, (_, i) => BigInt(length + i));
    const fresh = {
      input_ids: engine.tensor("int64", ids(count, length), [1, count]),
      attention_mask: engine.tensor("int64", filled(total, 1n), [1, total]),
      position_ids: engine.tensor("int64", positions, [1, count]),
      cache_position: engine.tensor("int64", positions, [count]),
      use_cache_branch: engine.tensor("bool", Uint8Array.of(length > 0), [1]),
    };
    const outputs = await model.run(feedsFor(model, { ...fresh, ...this.context, ...cache }), this.presents);
    Object.values(fresh).forEach(engine.free);
    consume(engine, outputs.logits, this.check);
    for (const [i, name] of Object.keys(cache).entries()) {
      // Only the first step makes the encoder's keys and values.
      const present = outputs[this.presents[i]], isNew = advances && (length === 0 || !name.includes("encoder"));
      engine.free(isNew ? cache[name] : present);
      if (isNew) cache[name] = present;
    }
    if (advances) this.length = total;
  }
}

/** The encoder if there is one, a prompt, and `tokens` steps. With `cached`, only steps at that one length. */
async function decode(engine, { folder, file, encoderFile, encoderShape, tokens, cached }) {
  const model = await engine.load(join(folder, file));
  const encoder = encoderFile && await engine.load(join(folder, encoderFile));
  const source = encoder && sample(engine, encoder, encoderShape);
  const begin = async (prompt) => {
    const context = encoder && {
      encoder_hidden_states: (await encoder.run(source, ["last_hidden_state"])).last_hidden_state,
      encoder_attention_mask: source.attention_mask,
    };
    const decoding = new Decoding(engine, model, context);
    await decoding.step(prompt);
    return decoding;
  };
  // Without `cached`, the warm-up's cache stays shorter than the timed prompt, so it plans no timed step.
  const warm = await begin(cached ?? 2);
  for (let i = 0; i < 3; i++) await warm.step(1, !cached);
  const start = performance.now(), decoding = cached ? warm : await begin(8);
  for (let i = 0; i < tokens; i++) await decoding.step(1, !cached);
  return { check: decoding.check, milliseconds: performance.now() - start };
}

/** Does the work that the JSON describes, and prints the outcome as JSON. */
export async function runRound(engine, json) {
  const work = JSON.parse(json), { check, milliseconds } = await (work.shapes ? encode : decode)(engine, work);
  console.log(JSON.stringify({ seconds: milliseconds / 1000, peakBytes: process.memoryUsage().rss, check }));
}
