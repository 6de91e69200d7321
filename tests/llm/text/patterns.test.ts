import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { Automaton, type State } from "../../../src/llm/text/schema/automaton.ts";
import { Matches } from "../../../src/llm/text/schema/matches.ts";
import { Budget } from "../../../src/llm/text/schema/stacks.ts";
import { jsonCharacter, stringGrammar } from "../../../src/llm/text/schema/strings.ts";
import { chooser } from "../../support/random_model.ts";

const letters = ["a", "b", "-", "é"], longest = 4;
const texts = [""];
for (const text of texts) if (text.length < longest) texts.push(...letters.map((letter) => text + letter));

function randomPattern(choose: ReturnType<typeof chooser>, depth = 0): string {
  const { below, pick, chance } = choose, inner = () => randomPattern(choose, depth + 1);
  const times = () => pick("", "", "", "*", "+?", "?", "{2}", "{0,2}", "{2,}");
  const term = (): string => {
    if (chance(0.2)) return pick("^", "$", "\\b", "\\B");
    if (depth > 1 || chance(0.6)) return pick("a", "b", "-", "[ab]", "[^a]", "[^]", "[b-]", "\\xe9") + times();
    return chance() ? `(${pick("", "?:")}${inner()})${times()}` : `(?${pick("=", "!")}${inner()})`;
  };
  const terms = Array.from({ length: below(4) }, term).join("");
  return depth === 0 && chance() ? `^(?:${terms})$` : chance(0.2) ? `${terms}|${inner()}` : terms;
}

test("strings are held to just what their patterns and lengths allow, and none comes to a dead end", () => {
  let admitted = 0;
  for (let seed = 0; seed < 400; seed++) {
    const choose = chooser(seed), { below, pick } = choose, budget = new Budget();
    const pattern = Array.from({ length: pick(1, 1, 2) }, () => randomPattern(choose));
    const schema = { pattern, minLength: pick(0, 0, 1, 3), maxLength: pick(Infinity, 2 + below(3)) };
    const grammar = stringGrammar(schema, new Matches(budget, jsonCharacter));
    const automaton = grammar && new Automaton(grammar, budget);
    // Some versions of V8 match wrongly where a `^` follows a character within a lookahead.
    const expressions = pattern.map((source) => new RegExp(source.replace(/(?<!\[)\^/g, "(?<![^])"), "u"));
    for (const text of texts) {
      const name = `${JSON.stringify(text)} in ${JSON.stringify(schema)}`;
      let state: State | null | undefined = automaton?.start();
      for (const byte of new TextEncoder().encode(`"${text}"`)) {
        state &&= automaton!.after(state, byte);
        assert(!state || state.isComplete || state.moves.length > 0, `a dead end in ${name}`);
      }
      const hasLength = text.length >= schema.minLength && text.length <= schema.maxLength;
      assertEquals(state?.isComplete ?? false, hasLength && expressions.every((each) => each.test(text)), name);
      if (state) admitted++;
    }
  }
  assert(admitted > 5000);
});
