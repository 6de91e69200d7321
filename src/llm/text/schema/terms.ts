// The parts of a pattern, and the grammar of those of its matches that have a length.

import { choice, type Grammar, lazyRules, repeat, sequence } from "./grammar.ts";
import { unsupported } from "./keywords.ts";

/** An item of `shortest` to `longest` characters, `least` to `most` times over. */
export interface Term {
  readonly item: Grammar;
  /** The alternatives of a group. Any other item is one character. */
  readonly inner?: readonly Terms[];
  readonly shortest: number;
  readonly longest: number;
  readonly least: number;
  readonly most: number;
}

type Terms = readonly Term[];

const shortestOf = (terms: Terms): number => terms.reduce((sum, t) => sum + t.shortest * t.least, 0);
const longestOf = (terms: Terms): number => terms.reduce((sum, t) => sum + (t.longest * t.most || 0), 0);
const grammarOf = (terms: Terms): Grammar => sequence(...terms.map((t) => repeat(t.item, t.least, t.most)));

export const one = (item: Grammar): Term => ({ item, shortest: 1, longest: 1, least: 1, most: 1 });

export function group(inner: readonly Terms[]): Term {
  const [shortest, longest] = [Math.min(...inner.map(shortestOf)), Math.max(...inner.map(longestOf))];
  return { ...one(choice(inner.map(grammarOf))), inner, shortest, longest };
}

/** No two neighbours among the lengths that the terms can have are further apart than this. */
function widestGap(terms: Terms): number {
  return Math.max(
    1,
    ...terms.flatMap(({ inner = [] }) => inner.flatMap((each) => [shortestOf(each), widestGap(each)])),
  );
}

/** What is left of a pattern at some place in it. */
interface Rest {
  readonly shortest: number;
  readonly longest: number;
  /** Its grammar, once the string has that many characters. */
  after(used: number): Grammar;
}

/** A grammar cannot count across terms, so there is a rule for each place in the pattern and each length so far. */
function counted(terms: Terms, minLength: number, maxLength: number): Grammar {
  const mostCounted = maxLength < Infinity ? maxLength : minLength;
  const ways = (rests: readonly Rest[], used: number): Grammar[] =>
    rests.filter(({ shortest, longest }) => used + shortest <= maxLength && used + longest >= minLength)
      .map((rest) => rest.after(Math.min(used, mostCounted)));
  const chain = (terms: Terms, last: Rest): Rest => terms.reduceRight((next, term) => restOf(term, next), last);

  function restOf(term: Term, next: Rest): Rest {
    const { item, inner, least, most } = term, ruleAt = lazyRules();
    let again: Rest | undefined, openings: Rest[] | undefined;
    const onceMore = (used: number): Grammar[] => {
      const isSame = least === 0 && most === Infinity;
      const then = again ??= isSame ? rest : restOf({ ...term, least: Math.max(0, least - 1), most: most - 1 }, next);
      if (inner) return ways(openings ??= inner.map((each) => chain(each, then)), used);
      return ways([then], used + 1).map((others) => sequence(item, others));
    };
    const rest: Rest = {
      shortest: shortestOf([term]) + next.shortest,
      longest: longestOf([term]) + next.longest,
      after: (used) =>
        ruleAt(used, () => choice([...least === 0 ? ways([next], used) : [], ...most > 0 ? onceMore(used) : []])),
    };
    return rest;
  }
  return chain(terms, { shortest: 0, longest: 0, after: () => sequence() }).after(0);
}

/** Undefined if no match has such a length. */
export function ofLength(terms: Terms, minLength: number, maxLength: number): Grammar | undefined {
  const [shortest, longest] = [shortestOf(terms), longestOf(terms)];
  const [least, most] = [Math.max(shortest, minLength), Math.min(longest, maxLength)];
  if (least > most) return undefined;
  if (least === shortest && most === longest) return grammarOf(terms);
  if (terms.length === 1 && !terms[0].inner) return repeat(terms[0].item, least, most);
  // A reply could otherwise come to a place from which every way on is too short or too long.
  if (least === shortest || most === longest || most - least + 1 >= widestGap(terms)) {
    return counted(terms, minLength, maxLength);
  }
  throw unsupported("so narrow a range of lengths beside a pattern or format of this kind");
}
