// Sequences and optionals, which live only inside a graph. They hold views, so none of these copies a tensor.

import { moveAxis, unstack } from "../../ops/axes.ts";
import * as ops from "../../ops/mod.ts";
import { modes } from "../../tensor/modes.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { flag, ignored, int } from "../graph/attributes.ts";
import { type Call, operator, type Operators } from "../graph/operator.ts";
import { Sequence } from "../graph/sequence.ts";
import { Known, type Value } from "../graph/value.ts";

/** A position that may count from the end. `last` is the furthest allowed, and the default. */
function position(call: Call, input: number, last: number): number {
  const { size } = call.sequence(0), given = call.number(input, last), at = given < 0 ? given + size : given;
  return at >= 0 && at <= last ? at : call.fail(`a sequence of ${size} has no position ${given}`);
}

function split(call: Call, axis: number, keepsAxis: boolean): Tensor[] {
  const x = call.input(0), size = x.shape[axis];
  if (!call.has(1) && !keepsAxis) return unstack(moveAxis(x, axis, 0));
  if (call.has(1) && call.value(1).shape.length > 0) return ops.split(x, call.numbers(1), axis);
  const each = call.number(1, 1);
  if (each < 1) call.fail(`it cannot make parts of size ${each}`);
  const sizes = Array.from({ length: Math.ceil(size / each) }, (_, part) => Math.min(each, size - part * each));
  return ops.split(x, sizes, axis);
}

/** Outside a trace, a known length would give the nodes after it a plan for each length. */
function length(call: Call): Value {
  const known = Known.of(call.sequence(0).size, "i64");
  return modes.trace ? known : known.upload(call.device);
}

const hasElement = (call: Call) => call.has(0) && call.values[0] !== Sequence.none;

const isImpure = true;

export const sequences: Operators = {
  SequenceEmpty: operator({ dtype: ignored }, () => Sequence.of([]), { isImpure }),
  SequenceConstruct: operator({}, (call) => Sequence.of(call.values.map((_, i) => call.value(i))), { isImpure }),
  SequenceInsert: operator({}, (call) => {
    return call.sequence(0).inserted(position(call, 2, call.sequence(0).size), call.value(1));
  }, { isImpure }),
  SequenceAt: operator({}, (call) => {
    const item = call.sequence(0).at(position(call, 1, call.sequence(0).size - 1));
    return item instanceof Known ? item : ops.reshape(item as Tensor, item.shape);
  }),
  SequenceErase: operator({}, (call) => call.sequence(0).erased(position(call, 1, call.sequence(0).size - 1))),
  SequenceLength: operator({}, length),
  SplitToSequence: operator({ axis: int(0), keepdims: flag(true) }, (call, { axis, keepdims }) => {
    return Sequence.of(split(call, call.axis(axis), keepdims));
  }, { isImpure }),
  ConcatFromSequence: operator({ axis: int(), new_axis: flag(false) }, (call, { axis, new_axis }) => {
    const parts = call.sequence(0).items().map((item) => call.evaluation.tensor(item));
    if (parts.length === 0) call.fail("its sequence is empty");
    return (new_axis ? ops.stack : ops.concat)(parts, axis);
  }),
  Optional: operator({ type: ignored }, (call) => call.values[0] ?? Sequence.none, { isImpure }),
  OptionalHasElement: operator({}, (call) => Known.of(hasElement(call), "bool")),
  OptionalGetElement: operator({}, (call) => hasElement(call) ? call.any(0) : call.fail("its optional is empty")),
};
