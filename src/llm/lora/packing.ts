// A batch of conversations as a few rows of few lengths. Conversations lie end to end in a row, each seeing only
// itself, so little is padding, and memory follows the row's length rather than the batch's size.

/** The ids that the model reads, and at some of them the id that it should give next. */
export interface Example {
  readonly ids: Int32Array;
  /** Places in `ids`. */
  readonly places: Int32Array;
  readonly targets: Int32Array;
}

/** Undefined if it has nothing to learn. What follows the last target can change no loss, and is left out. */
export function exampleOf(ids: readonly number[], isTarget: readonly boolean[]): Example | undefined {
  const places = Int32Array.from(ids.keys().filter((at) => isTarget[at + 1]));
  if (places.length === 0) return undefined;
  const read = Int32Array.from(ids.slice(0, places[places.length - 1] + 1));
  return { ids: read, places, targets: places.map((at) => ids[at + 1]) };
}

export function total(examples: readonly Example[], part: keyof Example): number {
  return examples.reduce((sum, example) => sum + example[part].length, 0);
}

/** The next of 32, 48, 64, 96, 128 and so on. Past 512 they lie closer, since padding then costs more than a plan. */
export function bucket(size: number): number {
  const step = 2 ** Math.ceil(Math.log2(size)) / (size > 512 ? 8 : 4);
  return Math.max(32, Math.ceil(size / step) * step);
}

/**
 * Shares the examples out to rows of at most `most` ids, but for one that is longer by itself. No row has lengths on
 * both sides of `longAfter`, where LongRoPE changes its frequencies.
 */
export function packed(examples: readonly Example[], most: number, longAfter = Infinity): Example[][] {
  const rows: { members: Example[]; room: number; isLong: boolean }[] = [];
  for (const example of examples.toSorted((a, b) => b.ids.length - a.ids.length)) {
    const { length } = example.ids, isLong = length >= longAfter;
    let row = rows.find((each) => each.room >= length && each.isLong === isLong);
    if (!row) rows.push(row = { members: [], room: most, isLong });
    row.members.push(example);
    row.room -= length;
  }
  return rows.map(({ members }) => members);
}

/** The examples in so many hands, with about as many ids in each. */
export function dealt(examples: readonly Example[], count: number): Example[][] {
  const hands = Array.from({ length: count }, (): Example[] => []);
  for (const example of examples.toSorted((a, b) => b.ids.length - a.ids.length)) {
    hands.reduce((least, hand) => total(hand, "ids") < total(least, "ids") ? hand : least).push(example);
  }
  return hands;
}

/** What a row's plan takes. */
export interface Row<Values> {
  /** One for each step. A step of padding has the position 0, and so is a conversation of its own. */
  readonly ids: Values;
  readonly positions: Values;
  /** One for each target, and then padding, whose weight is 0. */
  readonly places: Values;
  readonly targets: Values;
}

export function rowOf(examples: readonly Example[], steps: number, targetCount: number): Row<Int32Array> {
  const [ids, positions, places, targets] = [steps, steps, targetCount, targetCount].map((size) =>
    new Int32Array(size)
  );
  let step = 0, target = 0;
  for (const example of examples) {
    ids.set(example.ids, step);
    positions.set(example.ids.map((_, at) => at), step);
    places.set(example.places.map((at) => at + step), target);
    targets.set(example.targets, target);
    step += example.ids.length;
    target += example.targets.length;
  }
  return { ids, positions, places, targets };
}
