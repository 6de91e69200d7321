// The grammar of JSON that satisfies a schema. All that it admits is valid, but it does not admit all that is valid:
// properties come in the schema's order, none is made up beside those that are named, and the only white space is one
// space after a comma or a colon.

import { GabbroError } from "../../../native/error.ts";
import { isRecord, shown } from "../../../tensor/arguments.ts";
import { choice, type Grammar, lazyRules, optional, repeat, type Rule, sequence } from "./grammar.ts";
import {
  both,
  checkSchema,
  isNever,
  type JsonType,
  jsonTypes,
  propertyOf,
  type Schema,
  SchemaFault,
  sharedTypes,
  sharedValues,
  unsupported,
} from "./keywords.ts";
import type { Matches } from "./matches.ts";
import { closedRange, numberGrammar } from "./numbers.ts";
import { stringGrammar } from "./strings.ts";

const comma = sequence(",", optional(" ")), colon = sequence(":", optional(" "));

/** A schema that refers to itself can grow without end when its parts are merged. */
const deepest = 100, mostParts = 50_000;

const keywordsOfTypes: Partial<Record<JsonType, RegExp>> = {
  object: /propert|required/i,
  array: /items/i,
  string: /Length|pattern|format/,
  number: /imum|multipleOf/,
};

/** A schema with no `type` is taken to mean the types that its keywords speak of. */
function typesOf(schema: Schema): readonly JsonType[] {
  const meant = jsonTypes.filter((type) => Object.keys(schema).some((key) => keywordsOfTypes[type]?.test(key)));
  const types = schema.type ?? (meant.length > 0 ? meant : jsonTypes);
  return types.filter((type) => type !== "integer" || !types.includes("number"));
}

function typeOf(value: unknown): JsonType {
  if (value === null || Array.isArray(value)) return value ? "array" : "null";
  return Number.isInteger(value) ? "integer" : typeof value as JsonType;
}

/** The values of an `enum` that the other keywords allow. */
function valuesOf(schema: Schema): unknown[] {
  const { type = jsonTypes, minLength = 0, maxLength = Infinity } = schema, [least, most] = closedRange(schema);
  const other = Object.keys(schema).find((key) => !/^(enum|type|format)$|imum$|Length$/.test(key));
  if (other) throw unsupported(`${other} beside enum or const`);
  return schema.enum!.filter((value) => {
    if (!sharedTypes(type, jsonTypes).includes(typeOf(value))) return false;
    if (typeof value === "number") return value >= least && value <= most;
    return typeof value !== "string" || [...value].length >= minLength && [...value].length <= maxLength;
  });
}

const namedKeys = ({ properties = {}, required = [] }: Schema): string[] => [
  ...new Set([...Object.keys(properties), ...required]),
];

/** The parts of a schema that have an `$id` or an `$anchor`, by what a `$ref` calls them. */
function namedParts(root: unknown): Map<unknown, object> {
  const named = new Map<unknown, object>(), parts = new Set([root]);
  for (const part of parts) {
    if (typeof part !== "object" || part === null) continue;
    const { $id, $anchor } = part as Record<string, unknown>;
    named.set($id, part);
    if (typeof $anchor === "string") named.set(`#${$anchor}`, part);
    for (const inner of Object.values(part)) parts.add(inner);
  }
  return named;
}

class Builder {
  readonly #root: unknown;
  readonly #rules = new Map<unknown, Rule>();
  readonly #matches: Matches;
  #named: Map<unknown, object> | undefined;
  #depth = 0;
  #parts = 0;

  constructor(root: unknown, matches: Matches) {
    this.#matches = matches;
    this.#root = root;
  }

  /** Does a part of the work, and adds `step` to the path of a fault in it. */
  #within<Result>(step: string, work: () => Result): Result {
    if (this.#depth === deepest) throw new SchemaFault(`nests more than ${deepest} deep, or is defined by itself`);
    if (++this.#parts > mostParts) throw unsupported(`more than ${mostParts} parts`);
    this.#depth++;
    try {
      return work();
    } catch (error) {
      if (error instanceof SchemaFault && step) error.path.unshift(step);
      throw error;
    } finally {
      this.#depth--;
    }
  }

  #referred(reference: string): unknown {
    if (!/^#(\/|$)/.test(reference)) {
      const named = (this.#named ??= namedParts(this.#root)).get(reference);
      if (named) return named;
      throw unsupported(`the $ref ${shown(reference)}, which is outside it`);
    }
    return reference.split("/").slice(1).reduce((parent, step) => {
      const key = step.replace(/(%[\da-f]{2})+/gi, decodeURIComponent).replaceAll("~1", "/").replaceAll("~0", "~");
      if (typeof parent === "object" && parent !== null && Object.hasOwn(parent, key)) return Reflect.get(parent, key);
      throw new SchemaFault(`has the $ref ${shown(reference)}, which leads nowhere`);
    }, this.#root);
  }

  /** The alternatives that a schema comes to, none of which has a `$ref`, `allOf`, `anyOf` or `oneOf`. */
  #alternatives(given: unknown): Schema[] {
    const { $ref, allOf = [], anyOf, oneOf, ...own } = checkSchema(given);
    const each = (key: string, schemas: readonly unknown[]): Schema[][] =>
      schemas.map((schema, at) => this.#within(`${key}/${at}`, () => this.#alternatives(schema)));
    const crossed = (left: Schema[], right: Schema[]): Schema[] =>
      left.flatMap((a) => right.map((b) => this.#within("", () => both(a, b))))
        .filter(({ type, enum: values }) => type?.length !== 0 && values?.length !== 0);
    const factors = each("allOf", allOf);
    if ($ref !== undefined) factors.push(this.#within("", () => this.#alternatives(this.#referred($ref))));
    if (anyOf) factors.push(each("anyOf", anyOf).flat());
    const common = factors.reduce(crossed, crossed([own], [{}]));
    if (!oneOf) return common;
    const branches = each("oneOf", oneOf).map((branch) => crossed(common, branch));
    if (branches.every((a) => branches.every((b) => a === b || this.#areApart(a, b)))) return branches.flat();
    throw unsupported("a oneOf whose choices may overlap (anyOf allows that)");
  }

  /** Whether it is plain that nothing written for one of `written` satisfies one of `others`. */
  #areApart(written: readonly Schema[], others: readonly Schema[]): boolean {
    return written.every((a) =>
      others.every((b) => {
        if (a.enum && b.enum) return sharedValues(a.enum, b.enum).length === 0;
        const typesIn = (schema: Schema) => schema.enum?.map(typeOf) ?? schema.type;
        const types = sharedTypes(typesIn(a) ?? typesOf(a), typesIn(b) ?? jsonTypes);
        if (types.length === 0) return true;
        if (types.some((type) => type !== "object") || a.enum) return false;
        const keys = namedKeys(a), of = (schema: Schema, key: string) => this.#alternatives(propertyOf(schema, key));
        if (keys.length > 0 && b.required?.some((key) => !keys.includes(key))) return true;
        // What it says of the values may then hold only for the keys of its pattern.
        if (b.propertyNames) return false;
        // Tags come first, as other properties may lead back to this schema.
        const isTag = (key: string): boolean =>
          of(a, key).every((schema) => !typesOf(schema).includes("object") || schema.enum);
        return (a.required ?? []).some((key) =>
          isTag(key) && this.#within("", () => this.#areApart(of(a, key), of(b, key)))
        );
      })
    );
  }

  value(step: string, given: unknown): Grammar {
    const known = this.#rules.get(given);
    if (known) return known;
    const rule: Rule = { kind: "rule", body: sequence() };
    this.#rules.set(given, rule);
    rule.body = this.#within(step, () => {
      const choices = this.#alternatives(given).flatMap((schema) => {
        if (schema.enum) return valuesOf(schema).map((value) => sequence(JSON.stringify(value)));
        return typesOf(schema).flatMap((type) => this.#ofType(type, schema) ?? []);
      });
      if (choices.length === 0) throw new SchemaFault("is satisfied by no value");
      return choice(choices);
    });
    return rule;
  }

  #ofType(type: JsonType, schema: Schema): Grammar | undefined {
    switch (type) {
      case "object":
        return namedKeys(schema).length > 0 ? this.#record(schema) : this.#dictionary(schema);
      case "array":
        return schema.uniqueItems && schema.maxItems !== 1 ? this.#set(schema) : this.#array(schema);
      case "string":
        return stringGrammar(schema, this.#matches);
      case "number":
      case "integer":
        return numberGrammar(schema, type === "integer");
      case "boolean":
        return choice(["true", "false"]);
      case "null":
        return sequence("null");
    }
  }

  #array({ prefixItems = [], items = true, minItems = 0, maxItems = Infinity }: Schema): Grammar | undefined {
    const most = isNever(items) ? Math.min(maxItems, prefixItems.length) : maxItems;
    if (minItems > most) return undefined;
    if (most === 0) return sequence("[]");
    const first = prefixItems.slice(0, most).map((item, at) => this.value(`prefixItems/${at}`, item));
    if (first.length === 0) first.push(this.value("items", items));
    const others = most > first.length
      ? repeat(sequence(comma, this.value("items", items)), Math.max(0, minItems - first.length), most - first.length)
      : sequence();
    const all = first.reduceRight((rest, item, at) => {
      return repeat(sequence(at > 0 ? comma : "", item, rest), at < minItems ? 1 : 0, 1);
    }, others);
    return sequence("[", all, "]");
  }

  /** A grammar cannot remember the items so far, so they must be of an enum, and come in its order. */
  #set({ prefixItems, items = true, minItems = 0, maxItems = Infinity }: Schema): Grammar | undefined {
    const kinds = this.#within("items", () => this.#alternatives(items));
    const values = kinds.flatMap((kind) => kind.enum ? valuesOf(kind) : [kind]);
    if (prefixItems || values.some(isRecord)) throw unsupported("uniqueItems for items that are not of an enum");
    const texts = [...new Set(values.map((value) => JSON.stringify(value)))], ruleOf = lazyRules();
    const rest = (at: number, count: number): Grammar =>
      ruleOf(`${at} ${count}`, () => {
        const ways: Grammar[] = count >= minItems ? [sequence()] : [];
        if (count < maxItems && at < texts.length) {
          ways.push(sequence(count > 0 ? comma : "", texts[at], rest(at + 1, count + 1)));
          if (count + texts.length - at > minItems) ways.push(rest(at + 1, count));
        }
        return choice(ways);
      });
    return minItems > Math.min(maxItems, texts.length) ? undefined : sequence("[", rest(0, 0), "]");
  }

  #dictionary(schema: Schema): Grammar | undefined {
    const { additionalProperties = true, propertyNames = true, minProperties = 0, maxProperties = Infinity } = schema;
    const most = isNever(additionalProperties) ? 0 : maxProperties;
    if (minProperties > most) return undefined;
    if (most === 0) return sequence("{}");
    // A grammar cannot keep a key from coming twice.
    if (minProperties > 1) throw unsupported("a minProperties above 1");
    const key = this.value("propertyNames", { type: "string", allOf: [propertyNames] });
    const member = sequence(key, colon, this.value("additionalProperties", additionalProperties));
    return sequence("{", repeat(sequence(member, repeat(sequence(comma, member), 0, most - 1)), minProperties, 1), "}");
  }

  #record(schema: Schema): Grammar | undefined {
    const { propertyNames = true, minProperties = 0, maxProperties = Infinity } = schema;
    const required = new Set(schema.required),
      keys = namedKeys(schema).filter((key) => !isNever(propertyOf(schema, key)));
    if (!required.isSubsetOf(new Set(keys))) return undefined;
    if (minProperties > Math.max(1, required.size) || maxProperties < keys.length) {
      throw unsupported("minProperties or maxProperties beside named properties");
    }
    const admits = ({ enum: names, type, ...others }: Schema, key: string): boolean =>
      Object.keys(others).length === 0 && (type?.includes("string") ?? true) && (names?.includes(key) ?? true);
    const names = this.#alternatives(propertyNames);
    if (!keys.every((key) => names.some((name) => admits(name, key)))) {
      throw unsupported("such propertyNames beside named properties");
    }
    // Built from the last property back: `rest` follows a member, and `openings` are the ways to begin.
    let rest = sequence(), openings: Grammar[] = [];
    for (const key of keys.toReversed()) {
      const member = sequence(JSON.stringify(key), colon, this.value(`properties/${key}`, propertyOf(schema, key)));
      if (required.has(key)) openings = [];
      openings.push(sequence(member, rest));
      rest = sequence(repeat(sequence(comma, member), required.has(key) ? 1 : 0, 1), rest);
    }
    return sequence("{", choice(required.size === 0 && minProperties === 0 ? [...openings, ""] : openings), "}");
  }
}

/** `name` is the schema's, for errors. `matches` must spell by `jsonCharacter`. */
export function jsonGrammar(op: string, name: string, schema: unknown, matches: Matches): Grammar {
  try {
    return new Builder(schema, matches).value("", schema);
  } catch (error) {
    if (!(error instanceof SchemaFault)) throw error;
    const place = error.path.length > 0 ? `, at ${shown(error.path.join("/"))},` : "";
    throw new GabbroError(error.code, `${op}: ${name}${place} ${error.message}`);
  }
}
