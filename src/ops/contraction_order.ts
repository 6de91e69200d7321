// The order in which `einsum` multiplies its operands, two at a time.

import { limits } from "../native/table.generated.ts";

type Letters = readonly string[];
type Pair = readonly [first: number, second: number];

/** Pairs to weigh before the best order so far will do. All orders of five operands take fewer. */
const effort = 4000;
/** What storing a number costs, in multiplications. */
const storeCost = 8;

/**
 * Each step puts the product of two operands in the place of the first, and drops the second. The search tries cheap
 * steps first, so its first order is the greedy one, and it follows no order that already costs more than the best.
 */
export function contractionOrder(operands: Letters[], result: Letters, sizeOf: (letter: string) => number): Pair[] {
  const countOf = (letters: Letters) => letters.reduce((count, letter) => count * sizeOf(letter), 1);
  let best: Pair[] | undefined, bestCost = Infinity, weighed = 0;

  function step(terms: Letters[], first: number, second: number) {
    const others = terms.filter((_, i) => i !== first && i !== second), needed = [result, ...others].flat();
    const [a, b] = [terms[first], terms[second]];
    // A letter that only one operand has is summed beforehand.
    const letters = [...new Set([...a, ...b])].filter((each) =>
      needed.includes(each) || a.includes(each) && b.includes(each)
    );
    const kept = letters.filter((letter) => needed.includes(letter));
    const cost = kept.length > limits.rank ? Infinity : countOf(letters) + storeCost * countOf(kept);
    weighed++;
    return { pair: [first, second] as const, cost, left: terms.with(first, kept).toSpliced(second, 1) };
  }

  function search(terms: Letters[], order: Pair[], spent: number): void {
    if (terms.length === 1) [best, bestCost] = [order, spent];
    const steps = terms.flatMap((_, second) => terms.slice(0, second).map((_, first) => step(terms, first, second)));
    for (const { pair, cost, left } of steps.sort((a, b) => a.cost - b.cost || 0)) {
      if (best && (spent + cost >= bestCost || weighed > effort)) return;
      search(left, [...order, pair], spent + cost);
    }
  }

  if (operands.length === 2) return [[0, 1]];
  search(operands, [], 0);
  return best ?? [];
}
