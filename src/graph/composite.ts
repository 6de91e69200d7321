// An eager op that is made of other ops would pay for each call and store each intermediate. It is traced once for
// each signature instead, and runs as one fused graph with the same bits. So does its gradient. On the tape it is one
// node, in a trace too, so that gradients are added up in the same order either way.

import { gradientsThrough, type Optionals, Pullback } from "../autograd/pullback.ts";
import { type Edge, edgeTo, isTaped, record, sameAs, TapeNode, untaped } from "../autograd/tape.ts";
import { rowMajor, sameShape, type Shape, sizeOf } from "../tensor/layout.ts";
import { modes, withMode } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import { isDense, Tensor } from "../tensor/tensor.ts";
import { copy, input, isBetterCopied, view } from "./dispatch.ts";
import { FusedGraph, valuesRead } from "./fused_graph.ts";
import { Signatures } from "./signatures.ts";
import { liveNodes, snapshot, Trace, type TraceNode, type TraceValue } from "./trace.ts";
import { whole } from "./wiring.ts";

type Results = Tensor | Tensor[];
type Body<Result = Results> = (...inputs: Tensor[]) => Result;

interface Recorded {
  /** Gives the results, and then what `backward` needs of its work. */
  readonly forward: FusedGraph;
  /** Of a list; undefined for one tensor. */
  readonly length: number | undefined;
  /** From the inputs, that work and the result's gradient, the gradients of the inputs that `receive` one. */
  readonly backward?: { readonly graph: FusedGraph; readonly receives: readonly boolean[] };
  /** Whether an input is better copied first. */
  readonly wantsCopies: boolean;
  readonly bytes: number;
}

const signatures = new Signatures<Recorded>();

const firstOf = (results: Results): Tensor => results instanceof Tensor ? results : results[0];

/** Runs the body on a tape of its own. `pull` gives a gradient or nothing for each input. */
function watch(op: string, inputs: readonly Tensor[], wanted: readonly boolean[], body: Body) {
  const pullback = new Pullback(op);
  const watched = untaped(() => inputs.map((x, i) => wanted[i] ? pullback.watch(x) : x));
  const results = body(...watched);
  pullback.hold([firstOf(results)]);
  const pull = (seed: Tensor): Optionals => {
    const gradients = untaped(() => pullback.pull([seed], true)).values();
    return wanted.map((isWanted) => isWanted ? gradients.next().value : undefined);
  };
  return { results, pull };
}

/** Roughly, how many elements of an input are read in a way that a map does not transpose in tiles. */
function untiledReads(nodes: readonly TraceNode[], input: TraceValue, shape: Shape): number {
  if (nodes.some(({ primitive }) => primitive === "reduce")) return Infinity;
  return nodes.flatMap(({ primitive, operands }) => primitive === "map" ? operands : [])
    .filter(({ value, layout }) => value === input && !sameShape(layout.shape, shape))
    .reduce((reads, { layout }) => reads + sizeOf(layout.shape), 0);
}

function recordBody(op: string, trace: Trace, inputs: readonly Tensor[], body: Body): Recorded {
  const sources = inputs.map((x, i) => trace.valueOf(op, trace.standIn(x, i), x.device));
  const views = sources.map((value, i) => trace.tensor(value, snapshot(inputs[i])));
  const wanted = inputs.map((x) => isTaped([x]));
  const { results, pull } = trace.record(() => watch(op, views, wanted, body));
  const outputs = trace.graph(op, [results].flat()).results, nodes = [...trace.nodes], y = firstOf(results);
  const length = results instanceof Tensor ? undefined : results.length;
  const wantsCopies = inputs.some((x, i) => isBetterCopied(x, untiledReads(nodes, sources[i], x.shape)));
  if (!y.requiresGrad) {
    const forward = new FusedGraph(op, trace, nodes, sources, outputs);
    return { forward, length, wantsCopies, bytes: forward.constantBytes };
  }

  const seed = trace.placeholder(y.dtype, y.size, y.device);
  const gradients = trace.record(() => pull(trace.tensor(seed, rowMajor(y.shape))));
  const ends = trace.graph(op, gradients.filter((gradient) => gradient !== undefined)).results;
  // Maps and moves are done again, which fuses. The results of other primitives are saved.
  const costly = nodes.flatMap(({ primitive, results }) => ["map", "assemble"].includes(primitive) ? [] : results);
  const given = costly.map((initial) => ({ initial, current: initial }));
  const back = liveNodes({ nodes: trace.nodes, inputs: given, feeds: [], results: ends }),
    read = valuesRead(back, ends);
  const saved = costly.filter((value) => read.has(value));
  const forward = new FusedGraph(op, trace, nodes, sources, [...outputs, ...saved.map(whole)]);
  const graph = new FusedGraph(op, trace, back, [...sources, ...saved, seed], ends, true);
  const backward = { graph, receives: gradients.map((gradient) => gradient !== undefined) };
  return { forward, length, backward, wantsCopies, bytes: forward.constantBytes + graph.constantBytes };
}

function recordedFor(op: string, settings: string, inputs: readonly Tensor[], body: Body): Recorded {
  const known = signatures.get(op, settings, inputs);
  if (known) return known;
  const trace = new Trace();
  try {
    // An observer has seen the inputs, and must not take their stand-ins for tensors that its function reads.
    const recorded = withMode("observer", undefined, () => tidy(() => recordBody(op, trace, inputs, body)));
    return signatures.add(op, settings, inputs, recorded);
  } finally {
    for (const x of trace.constants) x.dispose();
  }
}

/** A view of `x` whose gradient goes along an edge. */
function linked(op: string, x: Tensor, edge: Edge): Tensor {
  const y = view(op, x, x);
  new TapeNode(op, [edge], [], (gradients) => gradients).own([y]);
  return y;
}

/**
 * Tapes `y`. `pull` gives the gradients of all the inputs, from views of them that no assignment changes. For fewer
 * gradients, or ones that are taped in turn, the body runs again.
 */
function tape(
  op: string,
  y: Tensor,
  inputs: readonly Tensor[],
  saved: readonly Tensor[],
  body: Body,
  pull: (kept: readonly Tensor[], seed: Tensor) => Optionals,
): void {
  const edges = inputs.map(edgeTo), views = inputs.map((x) => view(op, x, x)), kept = [...views, ...saved];
  record(op, [y], inputs, kept, ([seed], needed) => {
    const isUsual = !modes.taping && (modes.trace || edges.every((edge, i) => !edge || needed[i]));
    if (isUsual) return pull(kept, seed as Tensor);
    const given = views.map((x, i) => modes.taping && edges[i] ? linked(op, x, edges[i]) : x);
    return gradientsThrough(op, (all) => [firstOf(body(...all as Tensor[]))], given, [seed], needed);
  });
  for (const x of kept) x.dispose();
}

function inTrace(op: string, inputs: readonly Tensor[], body: Body): Results {
  const { results, pull } = watch(op, inputs, inputs.map(({ requiresGrad }) => requiresGrad), body);
  const inner = firstOf(results), y = view(op, inner, inner);
  if (inner.requiresGrad) tape(op, y, inputs, [], body, (_, seed) => pull(seed));
  return results instanceof Tensor ? y : results.with(0, y);
}

/**
 * What `body` gives for these checked inputs. It may read no other tensor, and `settings` must tell apart all else on
 * which its work depends. Of a list of results, only the first has a gradient.
 */
export function composite<Result extends Results>(
  op: string,
  settings: string,
  inputs: readonly Tensor[],
  body: Body<Result>,
): Result {
  const isInline = modes.trace && (modes.exporter || !isTaped(inputs));
  if (isInline || inputs.some((x) => x.masks)) return tidy(() => body(...inputs));
  if (modes.trace) return inTrace(op, inputs, body) as Result;
  const { forward, length, backward, wantsCopies } = recordedFor(op, settings, inputs, body);
  if (wantsCopies) {
    const copied = (x: Tensor): Tensor => isBetterCopied(x) ? sameAs(op, copy(op, x), x) : x;
    return tidy(() => composite(op, settings, inputs.map(copied), body));
  }
  const outputs = forward.run(inputs);
  if (backward) {
    tape(op, outputs[0], inputs, outputs.splice(length ?? 1), body, (kept, seed) => {
      const gradients = backward.graph.run([...kept, isDense(input(op, seed)) ? seed : copy(op, seed)]).values();
      return backward.receives.map((receives) => receives ? gradients.next().value : undefined);
    });
  }
  return (length === undefined ? outputs[0] : outputs) as Result;
}

/** `composite` for work that is no op of its own, whose parts a trace and a tape must each see as they are. */
export function fusedIfEager(name: string, settings: string, inputs: readonly Tensor[], body: Body<Tensor>): Tensor {
  if (modes.trace || modes.share || isTaped(inputs)) return body(...inputs);
  for (let i = 0; i < inputs.length; i++) input(name, inputs[i]);
  return composite(name, settings, inputs, body);
}
