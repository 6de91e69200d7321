// Ways to tell attention where its tokens are.

import { composite } from "../graph/composite.ts";
import { input } from "../graph/dispatch.ts";
import { limits } from "../native/table.generated.ts";
import { checkBoolean, checkNumber, checkOptions, shapeMismatch, shown } from "../tensor/arguments.ts";
import { canBroadcast, sameShape, sizeOf } from "../tensor/layout.ts";
import { tidy } from "../tensor/scope.ts";
import { checkFloatTensor, Tensor } from "../tensor/tensor.ts";
import { add, mul, sub } from "./binary.ts";
import { runOp } from "./call.ts";
import { cast } from "./convert.ts";
import { tensor } from "./create.ts";
import { gather } from "./indexing.ts";
import { concat, split } from "./join.ts";
import { matmul } from "./matmul.ts";
import { broadcastTo, reshape, transpose, unsqueeze, withShape } from "./shape.ts";
import { cos, sin } from "./unary.ts";
import type { Values } from "./values.ts";

/** Options of {@linkcode rope}. */
export interface RopeOptions {
  /** Pair i of a width d turns by `position * base ** (-2i / d)`; 10000 unless given. */
  base?: number;
  /** Pairs neighbours, as GPT-J does, rather than the two halves, as Llama does. */
  interleaved?: boolean;
}

/**
 * Rotary position embedding of `x`, which is `[..., steps, width]`. The positions are `[steps]`, or `[n, steps]`
 * with one row for each batch entry.
 *
 * @example
 * ```ts
 * gb.rope(gb.randn([1, 4, 6, 32]), gb.arange(6));
 * ```
 */
export function rope(x: Tensor, positions: Tensor | Values, options: RopeOptions = {}): Tensor {
  return runOp("rope", arguments, [x, positions, options], (op) => {
    const { shape, device } = checkFloatTensor(op, input(op, x), "the input");
    const { base = 10_000, interleaved = false } = checkOptions(op, options, ["base", "interleaved"]);
    checkNumber(op, "base", base, Number.MIN_VALUE);
    const half = shape[shape.length - 1] / 2, leading = shape.slice(0, -1);
    if (shape.length < 2 || !Number.isInteger(half)) {
      throw shapeMismatch(op, `${shown(shape)} is not [..., steps, width] with an even width`);
    }
    checkBoolean(op, "interleaved", interleaved);
    const rotated = (x: Tensor, positions: Tensor): Tensor => {
      const given = cast(positions, "f32");
      const places = given.shape.length === 2 && shape.length > 3
        ? withShape(op, given, given.shape.toSpliced(1, 0, ...Array(shape.length - 3).fill(1)))
        : given;
      if (!canBroadcast(places.shape, leading) || (places.shape.at(-1) ?? 1) !== leading.at(-1)) {
        throw shapeMismatch(op, `positions ${shown(given.shape)} are not [steps] or [n, steps] for ${shown(shape)}`);
      }
      const speeds = tensor(Array.from({ length: half }, (_, i) => base ** (-i / half)), { dtype: "f32", device });
      const angles = mul(unsqueeze(places, -1), speeds);
      return rotatePairs(x, cos(angles), sin(angles), interleaved);
    };
    return tidy(() => {
      const given = positions instanceof Tensor ? input(op, positions) : tensor(positions, { dtype: "f32", device });
      return composite(op, `${base} ${interleaved}`, [x, given], rotated);
    });
  });
}

/** Turns each pair on the last axis by an angle, whose cosines and sines broadcast to `[..., width / 2]`. */
export function rotatePairs(x: Tensor, cosines: Tensor, sines: Tensor, interleaved: boolean): Tensor {
  const { shape, dtype } = x, half = shape[shape.length - 1] / 2, leading = shape.slice(0, -1);
  // At the highest rank, the axis of the pairs fits only with the leading axes as one.
  const column = [...shape.length < limits.rank ? leading : [sizeOf(leading)], half, 1];
  const [first, second] = interleaved
    ? split(reshape(x, column.with(-1, 2)), [1, 1], -1).map((part) => reshape(part, [...leading, half]))
    : split(x, [half, half], -1);
  const turned = [sub(mul(first, cosines), mul(second, sines)), add(mul(first, sines), mul(second, cosines))];
  const parts = turned.map((part) => cast(part, dtype));
  return reshape(concat(interleaved ? parts.map((part) => reshape(part, column)) : parts, -1), shape);
}

/**
 * BoTNet's relative position bias. `q` is `[n, h * w, c]`, `rows` `[2h - 1, c]` and `columns` `[2w - 1, c]`. For a
 * query at cell (i, j) and a key at (a, b), the result `[n, h * w, h * w]` holds
 * `q . rows[a - i + h - 1] + q . columns[b - j + w - 1]`.
 */
export function relPosBias(q: Tensor, rows: Tensor, columns: Tensor): Tensor {
  return runOp("relPosBias", arguments, [q, rows, columns], (op) => {
    const [batch, cells, channels] = input(op, q).shape;
    const [height, width] = [rows, columns].map((table) => (input(op, table).shape[0] + 1) / 2);
    const isTable = ({ shape }: Tensor) => sameShape(shape, [shape[0], channels]) && shape[0] % 2 === 1;
    if (q.shape.length !== 3 || !isTable(rows) || !isTable(columns) || height * width !== cells) {
      const given = [q, rows, columns].map(({ shape }) => shown(shape)).join(", ");
      throw shapeMismatch(op, `it needs q [n, h * w, c], rows [2h - 1, c] and columns [2w - 1, c], not ${given}`);
    }
    /** `[n, h * w, size]`: each query against each row, or each column, of keys. */
    const against = (q: Tensor, table: Tensor, size: number, own: (cell: number) => number) => {
      const offsets = new Int32Array(cells * size).map((_, i) => i % size - own(Math.floor(i / size)) + size - 1);
      const indices = broadcastTo(tensor(offsets, { shape: [cells, size], device: q.device }), [batch, cells, size]);
      return gather(matmul(q, transpose(table)), indices, 2);
    };
    return composite(op, "", [q, rows, columns], (q, rows, columns) => {
      const byRow = against(q, rows, height, (cell) => Math.floor(cell / width));
      const byColumn = against(q, columns, width, (cell) => cell % width);
      return withShape(op, add(unsqueeze(byRow, 3), unsqueeze(byColumn, 2)), [batch, cells, cells]);
    });
  });
}
