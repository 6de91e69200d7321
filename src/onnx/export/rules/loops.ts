// Loops as Scan, and the usual recurrent cells as LSTM, GRU and RNN.

import type { Trace } from "../../../graph/trace.ts";
import { type Cell, gruCell, type LstmOrder } from "../../../ops/cells.ts";
import * as ops from "../../../ops/mod.ts";
import type { Recurrence } from "../../../ops/recurrence.ts";
import { withMode } from "../../../tensor/modes.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import { nodeWith } from "../builder.ts";
import { type Attributes, numbersOf, type Value } from "../graph.ts";
import type { Emitter, Rules } from "./rule.ts";

const lstmOrder: LstmOrder = ["input", "output", "forget", "candidate"];
const activations: Record<string, string> = { tanh: "Tanh", relu: "Relu", sigmoid: "Sigmoid" };

interface Operator {
  readonly type: string;
  readonly attributes: Attributes;
  /** For each of the operator's gates, its place among the cell's. */
  readonly gates: readonly number[];
}

function operatorFor(cell: Cell): Operator | undefined {
  const { form } = cell;
  if (cell === gruCell) return { type: "GRU", attributes: { linear_before_reset: 1 }, gates: [0, 1, 2] };
  if (typeof form === "object") {
    return {
      type: "LSTM",
      attributes: {},
      gates: lstmOrder.map((gate) => form.indexOf(gate)),
    };
  }
  const activation = activations[form ?? ""];
  return activation ? { type: "RNN", attributes: { activations: [activation] }, gates: [0] } : undefined;
}

/** The operator on `steps`, of which each sequence has the first `lengths`. It gives what `recur` does. */
function recurrentNode(
  g: Emitter,
  operator: Operator,
  recurrence: Recurrence,
  steps: Tensor,
  lengths?: Tensor,
): Tensor[] {
  const { projection, kernel, bias, initial } = recurrence as Required<Recurrence>, [units, width] = kernel.shape;
  const inOrder = (x: Tensor): Tensor => {
    if (operator.gates.every((gate, i) => gate === i)) return x;
    const gates = ops.split(x, operator.gates.map(() => units), -1);
    return ops.concat(operator.gates.map((gate) => gates[gate]), -1);
  };
  const matrices = [projection.kernel, kernel].map((x) => ops.unsqueeze(ops.transpose(inOrder(x)), 0));
  const biases = [projection.bias ?? ops.zerosLike(bias), bias].map((x) => inOrder(ops.reshape(x, [1, width])));
  const states = initial.map((state) => {
    const { node } = g.value(state);
    return node?.type === "Expand" && numbersOf(node.inputs[0])?.join() === "0" ? undefined : ops.unsqueeze(state, 0);
  });
  const operands = [steps, ...matrices, ops.concat(biases, 1), lengths, ...states].map((x) => x && g.wide(x));
  const shapes = [steps.shape.with(2, units), ...initial.map(({ shape }) => shape)];
  const attributes = { ...operator.attributes, hidden_size: units };
  return g.many(operator.type, operands, attributes, shapes.map(() => ({ dtype: "f32" }))).map((value, i) => {
    return g.tensor(g.node("Squeeze", [value, [i === 0 ? 1 : 0]]), shapes[i], steps.device);
  });
}

/** For each sequence of `[steps, n, features]`, its steps at the positions `[count, n, 1]`. */
function stepsAt(x: Tensor, positions: Tensor): Tensor {
  return ops.gather(x, ops.broadcastTo(positions, positions.shape.with(2, x.shape[2])), 0);
}

export const loopRules: Rules<"ports" | "loop" | "recur"> = {
  ports: (_g, ports) => ports.map(({ dtype }): Value => ({ dtype })),
  loop(g, results, ports, initial, sequences, next, outputs, reverse) {
    const trace = ports[0].traced?.trace as Trace;
    const made = withMode("trace", trace, () => [...next, ...outputs].map((y) => g.node("Identity", [g.value(y)])));
    const body = { inputs: ports.map((port) => g.value(port)), nodes: g.nodesIn(trace), outputs: made };
    const attributes = {
      num_scan_inputs: sequences.length,
      ...reverse && { scan_input_directions: sequences.map(() => 1) },
      ...reverse && outputs.length > 0 && { scan_output_directions: outputs.map(() => 1) },
    };
    const inputs = [...initial, ...sequences].map((x) => g.value(x));
    return g.add(nodeWith({ type: "Scan", op: g.op, inputs, attributes, body }, results));
  },
  recur(g, _results, recurrence) {
    const { cell, projection, initial, keep, recurrentScale } = recurrence, operator = operatorFor(cell);
    if (!operator || !projection || recurrentScale) return undefined;
    if (!keep) return recurrentNode(g, operator, recurrence, projection.steps);
    // The operator takes padding only at the end, so the real steps move to the front, and their outputs move back.
    const flags = ops.cast(keep, "i32"), counts = ops.cast(ops.sum(flags, 0), "i32");
    const packed = stepsAt(projection.steps, ops.argSort(flags, { axis: 0, descending: true }));
    const lengths = ops.squeeze(ops.maximum(counts, 1), 1);
    const [outputs, ...last] = recurrentNode(g, operator, recurrence, packed, lengths);
    return [
      stepsAt(ops.concat([ops.unsqueeze(initial[0], 0), outputs]), ops.cumsum(flags, 0)),
      ...last.map((state, i) => ops.where(counts, state, initial[i])),
    ];
  },
};
