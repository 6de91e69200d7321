// What an exporter is told while it traces. A trace's own record holds only the ops that the user called, but to write
// a function in another op set takes those within them too, and the few steps that are no public op.
import type { Formula } from "../graph/formula.ts";
import type { Operand, Source } from "../graph/node.ts";
import type { ReductionCode } from "../native/table.generated.ts";
import type { Layout } from "../tensor/layout.ts";
import type { Quantized } from "../tensor/quantized.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { OpName } from "./call.ts";
import type { Factor } from "./matmul.ts";
import type { Recurrence } from "./recurrence.ts";
import type { HostData } from "./values.ts";

type Tensors = readonly Tensor[];

/** The arguments of each step that is no public op. */
export interface InnerSteps {
  primitive: [];
  view: [x: Tensor, layout: Layout];
  map: [formula: Formula, sources: readonly (Source | Operand)[]];
  upload: [data: HostData];
  reduce: [kind: keyof typeof ReductionCode, x: Tensor, axes: readonly number[]];
  product: [a: Factor, b: Factor];
  ranking: [x: Tensor, axis: number, k: number, descending: boolean];
  dequantize: [weights: Quantized];
  fourier: [x: Tensor, length: number, isInverse: boolean, isReal: boolean];
  recur: [recurrence: Recurrence];
  /** Opens a loop. Its results are what one turn is given: the carries, then the entries. */
  ports: [];
  loop: [ports: Tensors, initial: Tensors, sequences: Tensors, next: Tensors, outputs: Tensors, reverse: boolean];
}

export interface Exporter {
  /**
   * Called after a step, and so after its parts: a later account of a tensor replaces an earlier one. A helper that
   * does a public op's work gives that op's name and arguments. `op` is the name for errors.
   */
  saw(op: string, name: OpName, args: readonly unknown[], result: unknown): void;
  saw<Name extends keyof InnerSteps>(op: string, name: Name, args: InnerSteps[Name], result: Tensor | Tensors): void;
}
