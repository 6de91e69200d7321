// The batches of one rank. Each comes with its place in the whole batch, which is what one process would have had.

import { type Examples, mapColumns, rowCount } from "../data/examples.ts";
import type { Feed, Selection } from "../data/feed.ts";
import { portionOf } from "../data/portions.ts";
import type { Network } from "../model/network.ts";
import { enoughValues } from "../model/small_batches.ts";
import type { Tensors } from "../nn/symbolic.ts";
import { persistent } from "../ops/create.ts";
import { ones } from "../ops/mod.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { hashOf } from "./link.ts";
import type { Portion, Sharing } from "./share.ts";
import type { Team } from "./team.ts";

function sharingOf(team: Team, { first, total }: Portion, isUniform: boolean): Sharing {
  return {
    team,
    isUniform,
    totalIfFew: Math.min(total, enoughValues),
    // Read as each step starts, since the one before may have been the first to need it.
    get place(): string | undefined {
      return team.plansForPlaces ? `${first} of ${total}` : undefined;
    },
  };
}

/** All ranks have the same feed, and each takes a run of every batch. */
export function dealtRows(team: Team, feed: Feed): Feed {
  const dealt = ({ start, size: total, ...rest }: Selection): Selection => {
    const [from, to] = portionOf(total, team.link), isIdle = from === to, first = isIdle ? 0 : from;
    const portion = { first, total, isIdle, lead: 0 };
    return { ...rest, start: start + first, size: to - from || 1, sharing: sharingOf(team, portion, true), portion };
  };
  return { ...feed, next: async (most) => (await feed.next(most)).map(dealt) };
}

/** Each rank has batches of its own, and the next of each make one. The pass goes on while any rank has some. */
export function joinedBatches(op: string, team: Team, feed: Feed, model: Network<Tensors>): Feed {
  const { link } = team, made: Tensor[] = [];
  const free = (): void => made.splice(0).forEach((x) => x.dispose());
  const keep = (x: Tensor): Tensor => made[made.push(x) - 1];
  const longest = Math.max(...link.meet(`${op}'s iterable`, [feed.batches ?? NaN]).flat());
  let awaitsShape = link.any(`${op}'s model`, !model.isConnected);

  async function next(): Promise<Selection[]> {
    free();
    const own = (await feed.next(1)).at(0)?.examples;
    const all = link.meet(`${op}'s next batch`, factsOf(own))
      .map(([rows, shapes, masked, hasGaps]) => ({ rows, shapes, masked, hasGaps }));
    const rowsOf = (ranks: typeof all): number => ranks.reduce((sum, { rows }) => sum + rows, 0);
    const total = rowsOf(all), lead = all.findIndex(({ rows }) => rows > 0);
    if (total === 0) return [];
    const lent = all.some(({ rows }) => rows === 0) ? lendRow(op, team, own, lead, keep) : undefined;
    const given = (own ?? lent) as Examples;
    if (awaitsShape) {
      // A sequential model makes its weights when it first meets data, which a rank without batches does only here.
      model.graph(op, given.inputs[0].shape.slice(1));
      team.models.begin(op, model, {});
      awaitsShape = false;
    }
    // Masks and gaps decide which exchanges a step makes, so all ranks have them if one does.
    const masks = given.inputs.map(({ shape, device }, i) => {
      if (given.masks[i] || !all.some(({ masked }) => masked & 1 << i)) return given.masks[i];
      return keep(persistent(() => ones(shape.slice(0, 2), { dtype: "bool", device })));
    });
    const examples = { ...given, masks, ...all.some(({ hasGaps }) => hasGaps) && { hasGaps: true as const } };
    const isUniform = all.every(({ rows, shapes }) => rows === 0 || shapes === all[lead].shapes);
    const portion = { first: own ? rowsOf(all.slice(0, link.rank)) : 0, total, isIdle: !own, lead };
    const sharing = sharingOf(team, portion, isUniform);
    return [{ examples, order: undefined, start: 0, size: rowCount(examples), sharing, portion }];
  }
  const batches = Number.isNaN(longest) ? undefined : longest;
  return {
    ...feed,
    batches,
    next,
    [Symbol.asyncDispose](): PromiseLike<void> {
      free();
      return feed[Symbol.asyncDispose]();
    },
  };
}

function factsOf(examples: Examples | undefined): [rows: number, shapes: number, masked: number, hasGaps: number] {
  if (!examples) return [0, 0, 0, 0];
  const { inputs, masks, targets, hasGaps = false } = examples;
  const shapes = hashOf(JSON.stringify([...inputs, ...targets].map(({ shape }) => shape.slice(1))));
  return [rowCount(examples), shapes, masks.reduce((bits, mask, i) => mask ? bits | 1 << i : bits, 0), Number(hasGaps)];
}

/** The first row of the lender's batch, for the ranks whose iterables have ended. */
function lendRow(
  op: string,
  team: Team,
  own: Examples | undefined,
  lender: number,
  keep: (x: Tensor) => Tensor,
): Examples {
  const row = own && mapColumns(own, (x) => keep(persistent(() => x.slice([0], [1]))));
  const parts = row ? [row.inputs, row.masks, row.targets, [row.weights]] : [];
  const named = parts.flatMap((columns, part) => columns.flatMap((x, i) => x ? [[`${part} ${i}`, x] as const] : []));
  const columns: Tensor[][] = [[], [], [], []];
  for (const [name, x] of Object.entries(team.send(op, Object.fromEntries(named), lender))) {
    const [part, i] = name.split(" ").map(Number);
    columns[part][i] = keep(x);
  }
  const [inputs, masks, targets, [weights]] = columns;
  return { inputs, masks, targets, weights };
}
