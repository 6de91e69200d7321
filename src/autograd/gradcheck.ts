import { param, tensor } from "../ops/mod.ts";
import {
  checkArguments,
  checkList,
  checkNumber,
  checkOptions,
  checkSynchronous,
  invalidArgument,
} from "../tensor/arguments.ts";
import { isFloat } from "../tensor/dtype.ts";
import { withoutDrawing } from "../tensor/random_state.ts";
import { tidy } from "../tensor/scope.ts";
import { checkTensor, type Tensor } from "../tensor/tensor.ts";
import { backward } from "./backward.ts";
import { untaped, withGradTape } from "./tape.ts";

/** Options of {@linkcode gradcheck}. */
export interface GradcheckOptions {
  /** The largest difference allowed; 1e-3 unless given. */
  atol?: number;
}

/** What {@linkcode gradcheck} found. */
export interface GradcheckResult {
  /** Whether `maxError` is within `atol`. */
  ok: boolean;
  /** The largest difference between a gradient and its estimate. */
  maxError: number;
}

/** In f32 a short step drowns in rounding, and a long one crosses kinks. A wrong gradient agrees with none. */
const stepSizes = [2 ** -7, 2 ** -10, 2 ** -4, 2 ** -13];

/**
 * Compares `backward` with central differences, for every element of every float input, in f32. `fn` returns one
 * number, and sees the same random draws each time.
 *
 * @example
 * ```ts
 * const { ok } = gb.gradcheck((a, b) => a.matmul(b).tanh().sum(), [gb.randn([2, 3]), gb.randn([3, 2])]);
 * ```
 */
export function gradcheck(
  fn: (...inputs: Tensor[]) => Tensor,
  inputs: readonly Tensor[],
  options: GradcheckOptions = {},
): GradcheckResult {
  const op = "gradcheck";
  checkArguments(op, arguments, 3);
  checkSynchronous(op, fn);
  const atol = checkNumber(op, "atol", checkOptions(op, options, ["atol"]).atol ?? 1e-3, 0);
  const points = checkList(op, "the inputs", inputs).map((x) =>
    isFloat(checkTensor(op, x).dtype) ? param(x, { dtype: "f32" }) : x
  );
  if (!points.some((x) => x.requiresGrad)) throw invalidArgument(op, "it needs at least one float input");
  try {
    return tidy(() => {
      const gradients = untaped(() => backward(withoutDrawing(() => withGradTape(() => fn(...points)))));
      let maxError = 0;
      points.forEach((point, position) => {
        if (!point.requiresGrad) return;
        const values = point.data("f32");
        const claimed = gradients.get(point)?.data("f32") ?? new Float32Array(values.length);
        const at = (index: number, value: number) => {
          const moved = () => tensor(values.with(index, value), { shape: point.shape, device: point.device });
          return tidy(() => untaped(() => withoutDrawing(() => fn(...points.with(position, moved())).item())));
        };
        values.forEach((value, index) => {
          let error = Infinity;
          for (const size of stepSizes) {
            const [below, above] = [-size, size].map((step) =>
              Math.fround(value + step * Math.max(1, Math.abs(value)))
            );
            const difference = Math.abs((at(index, above) - at(index, below)) / (above - below) - claimed[index]);
            if (difference < error) error = difference;
            if (error <= atol / 4) break;
          }
          maxError = Math.max(maxError, error);
        });
      });
      return { ok: maxError <= atol, maxError };
    });
  } finally {
    for (const point of points) if (point.requiresGrad) point.dispose();
  }
}
