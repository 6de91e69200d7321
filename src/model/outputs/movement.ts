// What is known after ops that move, pick or join cells. Bounds stay, and totals go where their axes go.

import { hostData } from "../../ops/values.ts";
import { checkAxis, sizeOf } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { gatesOf } from "./elementwise.ts";
import {
  axesAfterReshape,
  axesFromEnd,
  countAlong,
  type Derived,
  each,
  type Facts,
  type Gate,
  joinedOrigin,
  type Known,
  type Rules,
  type Total,
  totalAlong,
  withUnknownSums,
} from "./facts.ts";
import { hull, isPoint, point, slack, unbounded } from "./interval.ts";

/** A larger mixture is not taken apart. */
const mostShares = 256;

function moved({ origin, bounds }: Facts, totals: readonly Total[], gates?: readonly Gate[]): Derived {
  return { origin, bounds, totals, gates };
}

function renumbered(totals: readonly Total[], to: (axis: number) => number): Total[] {
  return totals.map((total) => ({ ...total, axes: total.axes.map(to).sort((a, b) => a - b) }));
}

/** The total of some of the cells, each taken once. */
function partOf(facts: Facts, total: Total): Total {
  return { ...total, sum: facts.bounds[0] >= 0 ? [0, total.sum[1]] : unbounded };
}

/** If `y` is one entry of shares that sum to at most 1, those shares as a gate. `placeAlong` says which entry. */
function shareGates(x: Tensor, y: Tensor, known: Known, placeAlong: (axis: number) => number | undefined): Gate[] {
  const { bounds, totals } = known.of(x);
  return totals.flatMap(({ axes: [axis, ...more], sum }) => {
    const count = x.shape.at(axis) as number;
    if (more.length > 0 || bounds[0] < 0 || sum[1] > 1 + slack || y.size * count !== x.size || count > mostShares) {
      return [];
    }
    const place = placeAlong(axis);
    if (place === undefined) return [];
    // One more corner stands for what the shares may lack of 1.
    const corners = Array.from({ length: count + Number(sum[0] < 1 - slack) }, (_, i) => point(Number(i === place)));
    return [{ id: `${known.record.signatureOf(x)} along ${axis}`, shape: y.shape, corners }];
  });
}

/** For an op that keeps the rank, and leaves out some entries of the axes that it shortens. */
function shortened(x: Tensor, y: Tensor, known: Known, gates?: readonly Gate[]): Derived {
  const facts = known.of(x), isWhole = ({ axes }: Total) => countAlong(axes, x.shape) === countAlong(axes, y.shape);
  return moved(facts, facts.totals.map((total) => isWhole(total) ? total : partOf(facts, total)), gates);
}

/** For an op that may mix the cells of different totals. */
function reordered(x: Tensor, known: Known): Derived {
  return moved(known.of(x), withUnknownSums(known.of(x).totals));
}

/** `totalsOf` gives a part's totals along the axes of the result. */
function joined(parts: readonly Facts[], totalsOf: (part: Facts) => Total[]): Derived {
  const placed = parts.map((part) => ({ ...part, totals: totalsOf(part) }));
  const totals = (placed.find(({ bounds }) => !isPoint(bounds)) ?? placed[0]).totals.flatMap((total) => {
    const all = placed.map((part) => totalAlong(part, total.axes));
    if (all.some((own, i) => !own && !isPoint(parts[i].bounds))) return [];
    return [{ ...total, sum: hull(all.map((own) => own?.sum ?? unbounded)) }];
  });
  return { origin: joinedOrigin(parts), bounds: hull(parts.map(({ bounds }) => bounds)), totals };
}

export const movementRules: Rules = {
  ...each(["reshape", "flatten", "squeeze", "unsqueeze"], ({ args: [x] }, y, known) => {
    const facts = known.of(x);
    const totals = facts.totals.map((total) => ({ ...total, axes: axesAfterReshape(total.axes, x.shape, y.shape) }));
    const gates = gatesOf(x, known).filter(({ shape }) => sizeOf(shape) === x.size);
    return moved(facts, totals, gates.map((gate) => ({ ...gate, shape: y.shape })));
  }),
  broadcastTo: ({ args: [x] }, _y, known) => ({ ...known.of(x), gates: gatesOf(x, known) }),
  flip: ({ args: [x] }, _y, known) => moved(known.of(x), known.of(x).totals),
  transpose({ args: [x, order] }, _y, known) {
    const facts = known.of(x), rank = x.shape.length;
    const axes = order?.map((axis) => checkAxis("transpose", axis, x.shape) - rank);
    return moved(facts, renumbered(facts.totals, (axis) => axes ? axes.indexOf(axis) - rank : -1 - rank - axis));
  },
  slice({ args: [x, starts, , steps = []] }, y, known) {
    const placeAlong = (axis: number) => {
      const start = starts[x.shape.length + axis] ?? 0, count = x.shape.at(axis) as number;
      const isEntry = y.shape.at(axis) === 1 && steps.every((step) => step > 0);
      return isEntry ? Math.max(0, start < 0 ? start + count : start) : undefined;
    };
    return shortened(x, y, known, shareGates(x, y, known, placeAlong));
  },
  split({ args: [x, sizes, axis = 0], result }, y, known) {
    const [along] = axesFromEnd(axis, x.shape);
    const before = () => sizes.slice(0, result.indexOf(y)).reduce((a, b) => a + b, 0);
    return shortened(x, y, known, shareGates(x, y, known, (each) => each === along ? before() : undefined));
  },
  topK: ({ args: [x], result }, y, known) => y === result.values ? shortened(x, y, known) : undefined,
  sort: ({ args: [x], result }, y, known) => y === result.values ? reordered(x, known) : undefined,
  roll: ({ args: [x] }, _y, known) => reordered(x, known),
  take({ args: [x, indices, axis = 0] }, y, known) {
    if (!(x instanceof Tensor)) return undefined;
    const facts = known.of(x), [along] = axesFromEnd(axis, x.shape), added = y.shape.length - x.shape.length;
    if (facts.totals.length === 0) return moved(facts, []);
    const count = x.shape.at(along) as number;
    const places = indices instanceof Tensor
      ? undefined
      : Array.from(hostData("take", indices, "i32", true).bytes as Int32Array, (index) => (index + count) % count);
    const totals = facts.totals.flatMap((total) => {
      if (!total.axes.includes(along)) return renumbered([total], (each) => each < along ? each - added : each);
      if (added !== 0) return [];
      return places && new Set(places).size === places.length ? [partOf(facts, total)] : withUnknownSums([total]);
    });
    return moved(facts, totals, shareGates(x, y, known, (each) => each === along ? places?.[0] : undefined));
  },
  gather: ({ args: [x] }, _y, known) => reordered(x, known),
  concat({ args: [xs, axis = 0] }, y, known) {
    const [along] = axesFromEnd(axis, y.shape);
    return joined(xs.map((x) => known.of(x)), ({ totals }) => totals.filter(({ axes }) => !axes.includes(along)));
  },
  stack({ args: [xs, axis = 0] }, y, known) {
    const [along] = axesFromEnd(axis, y.shape), place = (each: number) => each <= along ? each - 1 : each;
    return joined(xs.map((x) => known.of(x)), ({ totals }) => renumbered(totals, place));
  },
  ...each(["tile", "repeat"], ({ args: [x] }, y, known) => {
    const facts = known.of(x), isKept = ({ axes }: Total) => countAlong(axes, x.shape) === countAlong(axes, y.shape);
    return moved(facts, y.shape.length < x.shape.length ? [] : facts.totals.filter(isKept));
  }),
  pad({ args: [x, , options] }, _y, known) {
    const { origin, bounds, totals } = known.of(x);
    return { origin, bounds: hull([bounds, point(options?.value ?? 0)]), totals: withUnknownSums(totals) };
  },
};
