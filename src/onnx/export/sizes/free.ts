// Frees a merged graph from the sizes at which it was traced: each table that varied is computed from shapes instead.

import { GabbroError } from "../../../native/error.ts";
import { classOf, type Dtype, isFloat } from "../../../tensor/dtype.ts";
import { sizeOf } from "../../../tensor/layout.ts";
import { list, type Rewriter, rewritten, tableValue } from "../builder.ts";
import {
  advice,
  type Graph,
  type Node,
  op,
  type Samples,
  type Size,
  sizeFrom,
  type Table,
  type Value,
} from "../graph.ts";
import { type Fit, fit, type Formula } from "./fit.ts";

/** A longer table that varies is no list of sizes. */
const mostFittedElements = 32;

/** A number follows the sizes in a way for which no formula was found. */
export class NoFormula extends GabbroError {
  constructor(name: string, what: string) {
    const problem =
      `${name} is given ${what} that JavaScript works out from a free axis, in a way that cannot be exported`;
    super("unsupported", `${op}: ${problem}; work it out with ops, from arange or full of the size, or ${advice}`);
  }
}

/** Where a formula is in doubt: one of the graph's input sizes, and the edges to trace it at. */
export type Doubt = Required<Fit>["doubt"] & { readonly op: string };

/** The entries of tables that all have one shape. */
function entriesOf(tables: readonly Table[]): Size[] {
  return Array.from(tables[0].values, (_, i) => sizeFrom(tables.map(({ values }) => Number(values[i]))));
}

const same = (a: Size | undefined, b: Size): boolean => `${a}` === `${b}`;

class Freer {
  readonly doubts: Doubt[] = [];
  readonly #ofInputs = new Map<string, Value>();
  readonly #samples = new Map<string, Samples>();
  readonly #fits = new Map<string, Formula>();

  constructor(inputs: readonly Value[]) {
    for (const value of inputs.toReversed()) this.#note(this.#ofInputs, value);
  }

  /** Of two values whose sizes agree in every tracing, the later is more likely the one that the code looked at. */
  #note(holders: Map<string, Value>, value: Value): void {
    for (const size of value.shape ?? []) {
      if (typeof size === "number") continue;
      holders.set(`${size}`, value);
      if (!this.#samples.has(`${size}`)) this.#samples.set(`${size}`, size);
    }
  }

  rewrite(g: Rewriter, node: Node): Value | undefined {
    const [x, target] = node.inputs, sizes = target?.tables && entriesOf(target.tables);
    if (sizes && node.type === "Reshape") return this.#reshape(g, x as Value, sizes, node.outputs[0]);
    if (sizes && node.type === "Expand") {
      const own = (axis: number) => x?.shape?.at(axis - sizes.length);
      node.inputs[1] = this.#vector(g, sizes.map((size, axis) => same(own(axis), size) ? 1 : size), "i64");
    }
    node.inputs.forEach((value, i) => node.inputs[i] = value?.tables ? this.#table(g, value, value.tables) : value);
    for (const value of node.outputs) this.#note(g.noted, value);
  }

  /** 0 copies a size and -1 takes what is left, which spares most reshapes any arithmetic. */
  #reshape(g: Rewriter, x: Value, sizes: Size[], like: Value): Value {
    const copied = sizes.map((size, axis) => typeof size !== "number" && same(x.shape?.[axis], size) ? 0 : size);
    const open = copied.filter((size) => typeof size !== "number" || size === -1);
    if (open.length <= 1 && !sizes.flat().includes(0)) {
      return g.node("Reshape", [x, copied.map((size) => typeof size === "number" ? size : -1)], {}, like);
    }
    return g.node("Reshape", [x, this.#vector(g, sizes, "i64")], sizes.includes(-1) ? {} : { allowzero: 1 }, like);
  }

  #table(g: Rewriter, { dtype, shape = [] }: Value, tables: readonly Table[]): Value {
    const wide = classOf(dtype) === "f32" ? "f32" : "i64", { values: { length } } = tables[0];
    if (shape.some((size) => typeof size !== "number") || length > mostFittedElements) {
      return g.cast(this.#ramp(g, wide, shape, tables), dtype);
    }
    const vector = this.#vector(g, entriesOf(tables), wide);
    return g.cast(shape.length === 1 ? vector : g.node("Reshape", [vector, shape as number[]]), dtype);
  }

  /** A table whose numbers rise evenly along each axis, as positions do, or are all the same. */
  #ramp(g: Rewriter, dtype: Dtype, shape: readonly Size[], tables: readonly Table[]): Value {
    const at = ({ values }: Table, i: number): number => Number(values[i]);
    const slopes = shape.map((_, axis) => {
      const long = tables.find((table) => table.shape[axis] > 1 && table.values.length > 0);
      return long ? at(long, sizeOf(long.shape, axis + 1)) - at(long, 0) || 0 : 0;
    });
    const isRamp = tables.every((table) => {
      const strides = table.shape.map((_, axis) => sizeOf(table.shape, axis + 1));
      const rise = (i: number) =>
        slopes.reduce((sum, slope, axis) => sum + slope * (Math.floor(i / strides[axis]) % table.shape[axis]), 0);
      return table.values.length > 0 &&
        Array.prototype.every.call(table.values, (_, i) => at(table, i) === at(table, 0) + rise(i));
    });
    if (!isRamp) throw new NoFormula(g.op, "a table");
    const single = (size: Size, own: Dtype): Value => g.node("Reshape", [this.#vector(g, [size], own), []]);
    const sum = slopes.reduce((total, slope, axis) => {
      if (slope === 0) return total;
      const places = g.cast(g.node("Range", [0, single(shape[axis], "i64"), 1]), dtype);
      const column = g.node("Reshape", [places, shape.slice(axis).map((_, i) => i === 0 ? -1 : 1)]);
      return g.node("Add", [g.node("Mul", [column, slope]), total]);
    }, single(sizeFrom(tables.map((table) => at(table, 0))), dtype));
    return g.node("Expand", [sum, this.#vector(g, shape, "i64")]);
  }

  #vector(g: Rewriter, entries: readonly Size[], dtype: Dtype): Value {
    if (entries.every((entry) => typeof entry === "number")) return list(entries as number[], dtype);
    const parts = entries.map((entry) => {
      if (typeof entry === "number") return tableValue({ shape: [1], values: [entry] }, dtype);
      return g.cast(this.#write(g, this.#formulaFor(g, entry, isFloat(dtype))) as Value, dtype);
    });
    return parts.length === 1 ? parts[0] : g.node("Concat", parts, { axis: 0 });
  }

  #formulaFor(g: Rewriter, y: Samples, isReal: boolean): Formula {
    const keys = [...new Set([...this.#ofInputs.keys(), ...g.noted.keys()])], key = `${y} ${isReal} ${keys}`;
    const known = this.#fits.get(key);
    if (known !== undefined) return known;
    const sizes = keys.map((each) => this.#samples.get(each) as Samples);
    const found = fit(y, sizes, isReal, (size) => this.#ofInputs.has(`${size}`));
    if (!found) throw new NoFormula(g.op, "a number");
    if (found.doubt) this.doubts.push({ ...found.doubt, op: g.op });
    this.#fits.set(key, found.formula);
    return found.formula;
  }

  /** As a vector of one number, unless it is a constant. */
  #write(g: Rewriter, formula: Formula): Value | number {
    if (typeof formula === "number") return formula;
    if (!("type" in formula)) {
      const holder = (this.#ofInputs.get(`${formula}`) ?? g.noted.get(`${formula}`)) as Value;
      const start = holder.shape?.findIndex((size) => same(size, formula)) as number;
      return g.node("Shape", [holder], { start, end: start + 1 }, { dtype: "i64" });
    }
    const { type } = formula, operands = formula.operands.map((each) => this.#write(g, each));
    if (type === "Cast") return g.cast(operands[0] as Value, "f32");
    return type === "Floor"
      ? g.cast(operands[0] as Value, "i64")
      : g.node(type === "Quotient" ? "Div" : type, operands);
  }
}

export function freed(graph: Graph): { graph: Graph; doubts: readonly Doubt[] } {
  const freer = new Freer(graph.inputs);
  return { graph: rewritten(graph, (g, node) => freer.rewrite(g, node)), doubts: freer.doubts };
}
