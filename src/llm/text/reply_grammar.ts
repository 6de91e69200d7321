// What a reply may be, when it is held to a schema or its calls are held to their tools.

import { shown } from "../../tensor/arguments.ts";
import type { ToolFunction, ToolUse } from "./messages.ts";
import { Automaton } from "./schema/automaton.ts";
import { characters, choice, type Grammar, optional, repeat, sequence } from "./schema/grammar.ts";
import { jsonGrammar } from "./schema/json.ts";
import { Matches } from "./schema/matches.ts";
import { Budget } from "./schema/stacks.ts";
import { jsonCharacter } from "./schema/strings.ts";
import { literalPattern } from "./steps.ts";
import type { Tokenizer } from "./tokenizer.ts";
import { type ToolFormat, toolFormatOf } from "./tool_formats.ts";

/** As a schema, one that names no parameters would allow any, but people mean by it that there are none. */
function takesNothing(parameters: object = {}): boolean {
  const isEmpty = (value: unknown): boolean => ["{}", "[]"].includes(JSON.stringify(value));
  return Object.entries(parameters ?? {}).every(([key, value]) =>
    key === "type" || /^(properties|required)$/.test(key) && isEmpty(value)
  );
}

/** Any text that begins no call, and then any number of calls. */
function textThenCalls({ opener, mayBeBare }: ToolFormat, call: Grammar, budget: Budget): Grammar {
  const bareStart = String.raw`\s*\{\s*"(name|type)"`, barred = `[^]*${literalPattern(opener)}`;
  const matches = new Matches(budget, (ranges) => choice(ranges.flatMap(characters)));
  const text = matches.grammarOf([`^(?!${mayBeBare ? `${bareStart}|` : ""}${barred})`])!;
  const calls = sequence(call, repeat(sequence(optional("\n"), call)));
  return mayBeBare ? choice([calls, sequence(text, optional(opener, calls))]) : sequence(text, optional(calls));
}

export function replyAutomaton(op: string, tokenizer: Tokenizer, schema: unknown, use: ToolUse): Automaton {
  const budget = new Budget(), matches = new Matches(budget, jsonCharacter);
  const mayBeText = schema === undefined && !use.isForced;
  const argumentsOf = ({ parameters, strict }: ToolFunction): object | undefined => {
    if (mayBeText && !strict) return {};
    return takesNothing(parameters) ? { maxProperties: 0 } : parameters;
  };
  const choices = use.allowed.map((tool) => {
    const [before, after] = toolFormatOf(op, tokenizer).frame(tool.name);
    const values = { type: "object", ...argumentsOf(tool) };
    return sequence(before, jsonGrammar(op, `the schema of the tool ${shown(tool.name)}`, values, matches), after);
  });
  if (schema !== undefined && !use.isForced) choices.push(jsonGrammar(op, "the schema", schema, matches));
  const reply = mayBeText ? textThenCalls(toolFormatOf(op, tokenizer), choice(choices), budget) : choice(choices);
  // SentencePiece's models begin with a space, which is no part of the text.
  const [first] = tokenizer.encoder.encode(" a");
  const dropsSpace = tokenizer.spell(first, true).length < tokenizer.spell(first, false).length;
  return new Automaton(sequence(dropsSpace ? optional(" ") : "", reply), budget);
}
