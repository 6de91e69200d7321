// The logits of whole sequences, with no cache.

import { arange, jit, scope, type Tensor, to } from "../../mod.ts";
import { allocateTensor, writeBytes } from "../graph/storage.ts";
import { boundedIndices, indexTensor, type Indices } from "../ops/indexing.ts";
import { inBackground } from "../ops/read.ts";
import { shapeMismatch, shown } from "../tensor/arguments.ts";
import { checkLimits } from "../tensor/layout.ts";
import { outsideScopes } from "../tensor/scope.ts";
import type { Decoder } from "./decoder/decoder.ts";
import { checkLength, type LoadedModel } from "./request.ts";

/** The output head takes about this many logits at a time, so that the device never holds them all. */
const logitsAtOnce = 2 ** 24;

function hiddenOf(decoder: Decoder, ids: Tensor): Tensor {
  return decoder.hidden(ids, arange(ids.shape[1], { device: decoder.device }).broadcastTo(ids.shape));
}

export function applyDecoder(op: string, model: LoadedModel, ids: Indices): Tensor {
  const { decoder } = model;
  return scope(() => {
    const given = to(indexTensor(op, ids, decoder), decoder.device);
    if (given.shape.length !== 2) throw shapeMismatch(op, `the ids have shape ${shown(given.shape)}, not [n, steps]`);
    checkLength(op, model, given.shape[1]);
    // A lookup alone would count a negative id from the end.
    return decoder.logits(hiddenOf(decoder, boundedIndices(op, given, decoder.config.vocabulary, false)));
  });
}

/** `checkLive` throws if the decoder has been disposed meanwhile. */
export async function logitsOnHost(decoder: Decoder, ids: readonly number[], checkLive: () => void): Promise<Tensor> {
  const op = "logits", { vocabulary } = decoder.config, shape = [ids.length, vocabulary];
  checkLimits(op, shape);
  const queued = (work: () => Tensor) => outsideScopes(() => inBackground(work));
  using hidden = queued(() => {
    using forward = jit((x: Tensor) => hiddenOf(decoder, x));
    return forward(indexTensor(op, [[...ids]], decoder)).squeeze(0);
  });
  const result = outsideScopes(() => allocateTensor(op, shape, "f32", "cpu"));
  try {
    for (let row = 0, rows = Math.ceil(logitsAtOnce / vocabulary); row < ids.length; row += rows) {
      checkLive();
      using part = queued(() => decoder.logits(hidden.slice([row], [Math.min(row + rows, ids.length)])));
      writeBytes(op, result, 4 * row * vocabulary, await part.read());
    }
    return result;
  } catch (error) {
    result.dispose();
    throw error;
  }
}
