// A loop as a taped op. Its step is traced once, under the tape. The gradient is another loop, in the other direction,
// whose step is that tape's backward pass: it works the step out again from the carry, which is all that was kept. If
// the pass is itself taped, so is that loop, and derivatives nest.

import { gradientsAt } from "../autograd/backpropagation.ts";
import { added } from "../autograd/parts.ts";
import type { Optionals } from "../autograd/pullback.ts";
import { edgeTo, isTaped, record, sameAs, TapeNode, tapePosition } from "../autograd/tape.ts";
import { Body } from "../graph/body.ts";
import { commonDevice, filled, input, map, view } from "../graph/dispatch.ts";
import { Formula } from "../graph/formula.ts";
import type { Source } from "../graph/node.ts";
import { type Carry, inSteps, type Loop, portFor, runLoop, type Stepped } from "../graph/loop.ts";
import { type Dtype, isFloat } from "../tensor/dtype.ts";
import { rowMajor, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, type Observer, withMode, withModes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { cast } from "./convert.ts";
import { positionsUpTo } from "./indexing.ts";

/** New carries, with the shapes and dtypes of the old, and outputs. */
export type Step = (carries: Tensor[], entries: Tensor[]) => readonly [readonly Tensor[], readonly Tensor[]];

/**
 * Runs a step for each entry of the sequences, of which there is at least one, all of one length. It gives the last
 * carries and the stacked outputs, as new tensors.
 */
export function repeat(
  op: string,
  step: Step,
  initial: readonly Tensor[],
  sequences: readonly Tensor[],
  reverse = false,
): [last: Tensor[], outputs: Tensor[]] {
  const device = commonDevice(op, [...initial, ...sequences].map((x) => input(op, x))), [length] = sequences[0].shape;
  const body = new Body(op, device), since = tapePosition();
  const anew = (x: Tensor) => sameAs(op, view(op, input(op, x), x), x);
  try {
    return tidy(() => {
      const starts = initial.map(anew), ports = starts.map(({ shape, dtype }) => densePort(body, shape, dtype));
      const inputs = sequences.map((x) => stepped(body, x));
      const given = [...ports, ...inputs.map(({ port }) => port)];
      modes.exporter?.saw(op, "ports", [], given);
      const [next, outputs] = withModes({ trace: body, observer: observerFor(body, length, inputs) }, () => {
        return step(ports.map(anew), inputs.map(({ port }) => anew(port))).map((results) => results.map(anew));
      });
      commonDevice(op, [inputs[0].port, ...next, ...outputs]);
      if (length === 0) return [starts, outputs.map(({ shape, dtype }) => filled(op, [0, ...shape], 0, dtype, device))];
      const carries = starts.map((start, i) => ({ initial: start, from: ports[i], to: next[i] }));
      const results = runTaped({ body, length, reverse, carries, inputs, outputs }, since);
      modes.exporter?.saw(op, "loop", [given, starts, sequences, next, outputs, reverse], results.flat());
      return results;
    });
  } finally {
    body.forgetTensors();
  }
}

/** A pass through the step's tape stops at a port's node. */
function watched(op: string, port: Tensor): Tensor {
  if (modes.taping) withMode("trace", port.traced?.trace, () => new TapeNode(op, [], [], () => []).own([port]));
  return port;
}

function densePort(body: Body, shape: Shape, dtype: Dtype): Tensor {
  return watched(body.op, body.port(rowMajor(shape), sizeOf(shape), dtype));
}

function stepped(body: Body, x: Tensor): Stepped {
  const steps = sameAs(body.op, inSteps(body.op, input(body.op, x)), x);
  return { steps, port: watched(body.op, portFor(body, steps)) };
}

/** The multiplier is odd, so that keys stay distinct, and tells the steps of an inner loop from those of an outer. */
const keyOfStep = new Formula((key, step) => key.mul(0x2545f491).add(step).add(1));

/** A random op in a step takes one draw for the whole loop, and each step has a key of its own. */
function observerFor(body: Body, length: number, inputs: Stepped[]): Observer {
  const outer = modes.observer;
  let counter: Stepped | undefined;
  return {
    read: (x) => outer?.read(x),
    // The body refuses to assign any but its own tensors.
    assign: () => {},
    draw(fresh): Source[] {
      const [key, number] = body.outside(() => outer?.draw(fresh) ?? fresh()).map((each) => body.passed(each));
      if (!counter) {
        const steps = body.provide(() => inSteps(body.op, positionsUpTo(length, body.device)));
        inputs.push(counter = { steps, port: portFor(body, steps) });
      }
      return [map(body.op, keyOfStep, [key, counter.port], "i32"), number];
    },
  };
}

/** `since` is where the body's tape begins. */
function runTaped(loop: Loop, since: number): [last: Tensor[], outputs: Tensor[]] {
  const { body, carries, inputs } = loop;
  const given = [...carries.map(({ initial }) => initial), ...inputs.map(({ steps }) => steps)];
  if (!isTaped([...given, ...body.inputs.keys()])) {
    const { last, outputs } = runLoop(loop);
    return [last, outputs];
  }
  // What each step started from is an output too, since a second derivative flows through it.
  const whole = { ...loop, outputs: [...loop.outputs, ...carries.map(({ from }) => from)] };
  const { last, outputs, captured } = runLoop(whole), starts = outputs.slice(loop.outputs.length);
  const ofBody = [...carries.map(({ to }) => to), ...whole.outputs, ...inputs.map(({ port }) => port)];
  const kept = [...given.slice(carries.length), ...starts, ...body.inputs.keys(), ...ofBody];
  record(body.op, [...last, ...outputs], [...given, ...captured], kept, (gradients, needed) => {
    try {
      return runBackward(whole, since, starts, captured, gradients, needed);
    } finally {
      body.forgetTensors();
    }
  });
  return [last, outputs.slice(0, loop.outputs.length)];
}

/** The gradients of the initial carries, the sequences and the captured tensors, from those of the loop's results. */
function runBackward(
  loop: Loop,
  since: number,
  starts: readonly Tensor[],
  captured: readonly Tensor[],
  gradients: Optionals,
  needed: readonly boolean[],
): Optionals {
  const { body, carries, inputs, outputs } = loop, { op, device } = body;
  const zeros = (shape: Shape, dtype: Dtype) => filled(op, shape, 0, dtype, device);
  const ofNext = carries.map(({ to }) => isFloat(to.dtype) ? densePort(body, to.shape, to.dtype) : undefined);
  const ofOutputs = outputs.map((_, i) => gradients[carries.length + i]).map((g) => g && stepped(body, g));
  const sources = [...carries.map(({ from }) => from), ...inputs.map(({ port }) => port), ...captured];
  const found = body.record(() =>
    gradientsAt(
      op,
      [...carries.map(({ to }) => to), ...outputs].map(edgeTo),
      [...ofNext, ...ofOutputs.map((each) => each?.port)],
      sources.map((x, i) => i < carries.length || needed[i] ? edgeTo(x) : undefined),
      since,
    )
  );

  // The gradient of a carry is carried, that of a sequence stacked, and that of a captured tensor added up.
  const carried = new Map<number, Carry>(), stacked = new Map<number, Tensor>();
  sources.forEach(({ shape, dtype }, i) => {
    const gradient = found[i], seed = ofNext[i];
    if (seed) {
      const to = body.record(() => gradient ? cast(gradient, dtype) : zeros(shape, dtype));
      carried.set(i, { initial: gradients[i] ?? zeros(shape, dtype), from: seed, to });
    } else if (gradient && i < carries.length + inputs.length) stacked.set(i, gradient);
    else if (gradient) {
      const from = densePort(body, shape, "f32");
      carried.set(i, { initial: zeros(shape, "f32"), from, to: body.record(() => added(op, from, gradient)) });
    }
  });
  const [last, steps] = runTaped({
    ...loop,
    reverse: !loop.reverse,
    carries: [...carried.values()],
    inputs: [
      ...inputs,
      ...carries.map(({ from }, i) => ({ steps: starts[i], port: from })),
      ...ofOutputs.filter((each) => each !== undefined),
    ],
    outputs: [...stacked.values()],
  }, since);
  const results = [...last, ...steps], places = [...carried.keys(), ...stacked.keys()];
  return sources.map((_, i) => results[places.indexOf(i)]);
}
