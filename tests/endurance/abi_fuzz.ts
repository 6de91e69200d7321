// Corrupts real graphs, handles and sizes, and passes them straight to the C ABI. Any answer but a crash will do.

import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { cutIntoStages } from "../../src/graph/stages.ts";
import { Trace } from "../../src/graph/trace.ts";
import { library } from "../../src/native/library.ts";
import { deviceNumber } from "../../src/tensor/device.ts";
import { dtypeBytes, dtypes } from "../../src/tensor/dtype.ts";
import { drawInputs, seededUniform } from "../../src/testing/case.ts";
import { cases } from "../../src/testing/cases/mod.ts";
import { randomGraph } from "../support/random_graph.ts";
import { assertNoLeak } from "./leaks.ts";

/** Keeps a corrupted size from becoming minutes of honest work. */
const mostBytes = 1 << 20;
const edges = [0, 1, 2, 3, 8, 9, 255, 256, 65_535, 65_536, 2 ** 30, 2 ** 31 - 1, -1, -2, -3, -(2 ** 31)];

/** A graph for each stage: on a GPU, weights are quantised in a stage of their own. */
function wordsOf(run, inputs) {
  const trace = new Trace();
  const results = trace.record(() => [run(...inputs)].flat());
  const { stages } = cutIntoStages(trace.graph("fuzz", results));
  return stages.map(({ words }) => words.array.slice(0, words.length));
}

function corpus(device) {
  const isSmall = ({ inputs }) => inputs.every(({ shape }) => shape.reduce((a, b) => a * b, 1) < 8000);
  const graphs = Array.from({ length: 60 }, (_, seed) => gb.scope(() => randomGraph(seed)));
  return [
    ...cases.filter(isSmall).flatMap((each) =>
      gb.scope(() => wordsOf(each.run, drawInputs(each).map((x) => x.to(device))))
    ),
    ...graphs.flatMap(({ run, inputs }) => gb.scope(() => wordsOf(run, inputs("cpu")))),
  ];
}

export function fuzzAbi(device: string, count: number, seed = 1): { compiled: number; ran: number } {
  const native = library(), { context } = native, number = deviceNumber(device);
  const next = seededUniform(`fuzz ${seed}`);
  const below = (limit) => Math.floor(next() * limit);
  const pick = (items) => items[below(items.length)];
  const graphs = corpus(device);
  const noise = new Uint8Array(mostBytes).map(() => next() < 0.7 ? 0 : below(256)), sink = new Uint8Array(mostBytes);
  const outcome = { compiled: 0, ran: 0 };

  function corrupted() {
    const words = pick(graphs).slice();
    for (let changes = 1 + below(2) * below(4); changes > 0; changes--) {
      const at = below(words.length), old = words[at];
      const value = pick([old + 1, old - 1, -old, old * 2, old >> 1, old ^ 1 << below(32), pick(edges), pick(words)]);
      // Changing a size everywhere keeps the graph consistent, and so gets further.
      if (old > 8 && next() < 0.3) words.forEach((word, i) => words[i] = word === old ? value : word);
      else words[at] = value;
    }
    return next() < 0.02 ? words.subarray(0, 1 + below(words.length)) : words;
  }

  function attempt(words) {
    const plan = native.compile(context, number, words, words.length, below(2));
    if (plan < 0) return;
    outcome.compiled++;
    const [inputs, feeds, , outputs] = words;
    const io = new Int32Array(inputs + 2 * feeds + outputs + 1).map(() => pick(edges));
    const held = [plan];
    for (let i = 0; i < inputs; i++) {
      const bytes = words[6 + 2 * i] * dtypeBytes[dtypes[words[5 + 2 * i]]];
      held.push(io[i] = native.allocate(context, number, bytes));
      if (io[i] > 0) native.write(context, io[i], 0, noise, bytes, 0);
    }
    if (next() < 0.05) io[below(io.length)] = pick([...held, ...edges]);
    const length = io.length - (next() < 0.02 ? below(2) * 2 : 1);
    if (native.run(context, plan, io, Math.max(0, length), below(4)) >= 0) {
      outcome.ran++;
      held.push(...io.subarray(length - outputs, length));
    }
    if (next() < 0.2) misuse(held);
    native.synchronize(context, number);
    for (const handle of held) native.release(context, handle >>> 0);
  }

  /** Handles come from this attempt or are out of range, so that no tensor of the process is touched. */
  function misuse(held) {
    const handle = pick([...held, 0, -1, 2 ** 31 - 1, 1]) >>> 0;
    const size = () => pick([...edges, NaN, Infinity, 0.5, 2 ** 53, below(4096)]);
    const length = below(4096), other = pick([0, number, 40, 2 ** 32 - 1]);
    held.push(
      pick([
        () => native.read(context, handle, size(), sink, length),
        () => native.write(context, handle, size(), noise, length, below(2)),
        () => native.move(context, handle, size(), size(), other),
        () => native.stage(context, handle, size(), size()),
        () => native.allocate(pick([context, 1e6]), other, size()),
        () => native.alias(context, handle),
        () => native.release(context, handle),
        () => native.run(context, handle, new Int32Array(8), below(8), 0),
        () => -native.wait(other, size(), 0),
      ])(),
    );
  }

  assertNoLeak(device, () => {
    native.fail_allocations(0, 0, mostBytes);
    try {
      for (let i = 0; i < count; i++) attempt(corrupted());
    } finally {
      native.fail_allocations(0, 0, 0);
    }
  });
  assert(outcome.ran > count / 50, `only ${outcome.ran} of ${count} graphs ran`);
  assertEquals(gb.ones([3], { device }).sum().item(), 3);
  return outcome;
}
