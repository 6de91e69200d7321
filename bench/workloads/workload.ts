import * as gb from "gabbro";

export type Tensors = Record<string, gb.Tensor>;

/** Something to time. A peer is given the same kind, settings and tensors. */
export interface Workload {
  readonly name: string;
  /** Which of a peer's implementations it is. Without one, no peer runs it. */
  readonly kind?: string;
  readonly settings: Record<string, number | string>;
  /** Too large for a CPU. */
  readonly gpuOnly?: boolean;
  /** Floating-point operations, or bytes moved, in one call. A training step has neither. */
  readonly flops?: number;
  readonly bytes?: number;
  /** A call is jitted, and does that work this many times in a row, which hides the cost of the call itself. */
  readonly repeats?: number;
  /** Random inputs and weights, on the default device. */
  tensors(): Tensors;
  /** One call: a kernel's output, or a training step's loss. The mlp, cnn and gpt take a group. */
  build(tensors: Tensors, options?: gb.MinimizeOptions): () => gb.Tensor;
  /** What that call should give, from plainer ops, where no peer checks it. */
  expected?(tensors: Tensors): gb.Tensor;
  /** Other work of Gabbro's to time beside it. */
  readonly yardstick?: Pick<Workload, "name" | "flops" | "build">;
}

export function isTraining({ flops, bytes }: Workload): boolean {
  return flops === undefined && bytes === undefined;
}

/** Scaled so that activations keep their size from layer to layer. The last axis is the output. */
export function weight(shape: number[], dtype: gb.FloatDtype = "f32"): gb.Tensor {
  const fanIn = shape.slice(0, -1).reduce((product, size) => product * size, 1);
  return gb.param(gb.randn(shape).mul(fanIn ** -0.5), { dtype });
}

export function dense(name: string, inputs: number, outputs: number, dtype: gb.FloatDtype = "f32"): Tensors {
  return {
    [`${name}.kernel`]: weight([inputs, outputs], dtype),
    [`${name}.bias`]: gb.param(gb.zeros([outputs]), { dtype }),
  };
}

export function applyDense(tensors: Tensors, name: string, x: gb.Tensor): gb.Tensor {
  return x.matmul(tensors[`${name}.kernel`]).add(tensors[`${name}.bias`]);
}

export function norm(name: string, width: number, dtype: gb.FloatDtype = "f32"): Tensors {
  return {
    [`${name}.weight`]: gb.param(gb.ones([width]), { dtype }),
    [`${name}.bias`]: gb.param(gb.zeros([width]), { dtype }),
  };
}

export function labels(shape: number[], classes: number): gb.Tensor {
  return gb.rand(shape).mul(classes).cast("i32");
}
