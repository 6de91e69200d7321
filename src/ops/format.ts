// How a tensor looks in a console and in a notebook. Only the corners of a large one are read.

import { untaped } from "../autograd/tape.ts";
import { isFloat } from "../tensor/dtype.ts";
import { modes } from "../tensor/modes.ts";
import { tidy } from "../tensor/scope.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { take } from "./indexing.ts";
import { withMask } from "./mask.ts";
import { data, nest } from "./read.ts";

/** An axis longer than this is shown as its two ends; in a small tensor, only a much longer one is. */
const longestAxis = 6;
const small = { size: 200, longestAxis: 16 };
const gap = "…";

type Cells = string | Cells[];

function heading(x: Tensor): string {
  return `Tensor [${x.shape.join(", ")}] ${x.dtype} on ${x.device}${x.requiresGrad ? ", requiresGrad" : ""}`;
}

function numberText(value: number | bigint, x: Tensor): string {
  if (x.dtype === "bool") return String(value !== 0);
  if (!isFloat(x.dtype) || typeof value === "bigint" || !Number.isFinite(value) || value === 0) return String(value);
  const plain = Math.abs(value) >= 1e-4 && Math.abs(value) < 1e8;
  if (!plain) return Number(value.toPrecision(5)).toExponential();
  return String(Math.abs(value) >= 1e5 ? Math.round(value) : Number(value.toPrecision(5)));
}

/** The text of each value shown, right-aligned, or a word on why there are none. */
function cells(x: Tensor): { cells: Cells } | { instead: string } {
  if (x.isDisposed) return { instead: "disposed" };
  if (x.traced || modes.trace) return { instead: "traced: it has no values yet" };
  if (x.size === 0) return { instead: "empty" };
  const longest = x.size <= small.size ? small.longestAxis : longestAxis;
  // Outer axes of a high rank would multiply into pages.
  const ends = x.shape.map((size, axis) =>
    axis < x.shape.length - 2 && x.size > small.size ? Math.min(size / 2, 1) : longest / 2
  );
  const isCut = x.shape.map((size, axis) => size > 2 * ends[axis]);
  using corners = untaped(() =>
    tidy(() =>
      x.shape.reduce((part, _, axis) => {
        const indices = Array.from({ length: 2 * ends[axis] }, (_, i) => i < ends[axis] ? i : i - 2 * ends[axis]);
        return isCut[axis] ? take(part, indices, axis) : part;
      }, withMask(x, null))
    )
  );
  const texts = Array.from<number | bigint, string>(data(corners), (value) => numberText(value, x));
  const width = texts.reduce((widest, text) => Math.max(widest, text.length), 0);
  const withGaps = (part: Cells, axis: number): Cells => {
    if (typeof part === "string") return part.padStart(width);
    const entries = part.map((entry) => withGaps(entry, axis + 1));
    return isCut[axis] ? entries.toSpliced(ends[axis], 0, gap) : entries;
  };
  return { cells: withGaps(nest(texts, corners.shape) as Cells, 0) };
}

function lines(part: Cells, depth: number, rank: number): string {
  if (typeof part === "string") return part;
  const separator = depth === rank - 1
    ? ", "
    : `,${"\n".repeat(Math.min(2, rank - 1 - depth))}${" ".repeat(depth + 1)}`;
  return `[${part.map((entry) => lines(entry, depth + 1, rank)).join(separator)}]`;
}

export function tensorText(x: Tensor): string {
  const shown = cells(x);
  if ("instead" in shown) return `${heading(x)} (${shown.instead})`;
  return `${heading(x)}${x.shape.length < 2 ? ": " : "\n"}${lines(shown.cells, 0, x.shape.length)}`;
}

/** A matrix is a table; anything else is its text. Nothing in either comes from a user's string. */
export function tensorHtml(x: Tensor): string {
  const shown = x.shape.length === 2 ? cells(x) : undefined;
  if (!shown || "instead" in shown) return `<pre>${tensorText(x)}</pre>`;
  const table = shown.cells as (string | string[])[];
  const row = (entries: string | string[]) =>
    typeof entries === "string"
      ? `<td colspan="${table[0].length}" style="text-align:center">⋮</td>`
      : entries.map((text) => `<td>${text.trim()}</td>`).join("");
  const style = "text-align:right;font-variant-numeric:tabular-nums";
  return `<code>${heading(x)}</code><table style="${style}">${
    table.map((each) => `<tr>${row(each)}</tr>`).join("")
  }</table>`;
}
