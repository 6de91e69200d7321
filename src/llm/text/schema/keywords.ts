// The keywords of JSON Schema: which are kept to, what they must hold, and how two schemas become one.

import { isRecord, shown } from "../../../tensor/arguments.ts";

export const jsonTypes = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type JsonType = typeof jsonTypes[number];

/** A schema whose own keywords have been checked. The schemas within it have not. */
export interface Schema {
  readonly $ref?: string;
  readonly allOf?: readonly unknown[];
  readonly anyOf?: readonly unknown[];
  readonly oneOf?: readonly unknown[];
  readonly type?: readonly JsonType[];
  readonly enum?: readonly unknown[];
  readonly minimum?: number;
  readonly maximum?: number;
  readonly exclusiveMinimum?: number;
  readonly exclusiveMaximum?: number;
  readonly multipleOf?: number;
  readonly minLength?: number;
  readonly maxLength?: number;
  /** All of these must match. */
  readonly pattern?: readonly string[];
  readonly format?: string;
  readonly prefixItems?: readonly unknown[];
  readonly items?: unknown;
  readonly minItems?: number;
  readonly maxItems?: number;
  readonly uniqueItems?: true;
  readonly properties?: Readonly<Record<string, unknown>>;
  readonly required?: readonly string[];
  readonly additionalProperties?: unknown;
  readonly propertyNames?: unknown;
  readonly minProperties?: number;
  readonly maxProperties?: number;
}

/** What is wrong with a schema, or cannot be kept to. The message goes on from the schema's name. */
export class SchemaFault extends Error {
  /** The way down to it. */
  readonly path: string[] = [];
  readonly code: "invalid_argument" | "unsupported";

  constructor(problem: string, code: SchemaFault["code"] = "invalid_argument") {
    super(problem);
    this.code = code;
  }
}

export function unsupported(what: string, advice = ""): SchemaFault {
  return new SchemaFault(`has ${what}, to which a reply cannot be held${advice}`, "unsupported");
}

const unknownKeyword = '; the names of fields go under "properties", and notes of your own begin with "x-"';

type Kind = readonly [description: string, test: (value: unknown) => boolean];

const isString = (value: unknown): boolean => typeof value === "string";
const text: Kind = ["a string", isString], number: Kind = ["a number", Number.isFinite];
const count: Kind = ["a whole number", (value) => Number.isInteger(value) && value as number >= 0];
const list: Kind = ["a list that is not empty", (value) => Array.isArray(value) && value.length > 0];
const schema: Kind = ["a schema", (value) => isRecord(value) || typeof value === "boolean"];

const kinds: Record<keyof Schema, Kind> = {
  $ref: text,
  allOf: list,
  anyOf: list,
  oneOf: list,
  type: [
    `one or more of ${jsonTypes.join(", ")}`,
    (value) => (value as JsonType[]).every((t) => jsonTypes.includes(t)),
  ],
  enum: list,
  minimum: number,
  maximum: number,
  exclusiveMinimum: number,
  exclusiveMaximum: number,
  multipleOf: ["a number above 0", (value) => Number.isFinite(value) && value as number > 0],
  minLength: count,
  maxLength: count,
  pattern: ["a string", (value) => isString((value as unknown[])[0])],
  format: text,
  prefixItems: ["a list", Array.isArray],
  items: schema,
  minItems: count,
  maxItems: count,
  uniqueItems: ["true or false", (value) => value === true],
  properties: ["an object", isRecord],
  required: ["a list of strings", (value) => Array.isArray(value) && value.every(isString)],
  additionalProperties: schema,
  propertyNames: schema,
  minProperties: count,
  maxProperties: count,
};

/** These say nothing of which values are valid. */
const annotations = new Set([
  ...["$schema", "$id", "id", "$anchor", "$comment", "$defs", "definitions", "title", "description", "default"],
  ...["example", "examples", "deprecated", "readOnly", "writeOnly", "discriminator", "propertyOrdering"],
  ...["contentMediaType", "contentSchema"],
]);

/** Writes the keywords of older drafts and of OpenAPI as today's, and leaves out those that ask for nothing. */
function modern({ nullable, additionalItems, ...given }: Record<string, unknown>): Record<string, unknown> {
  const { items, type, pattern, patternProperties, contentEncoding, discriminator, required = [] } = given;
  if (type !== undefined) given.type = [type, nullable === true ? "null" : []].flat();
  if (Array.isArray(items)) Object.assign(given, { prefixItems: items, items: additionalItems });
  for (const [open, closed] of [["exclusiveMinimum", "minimum"], ["exclusiveMaximum", "maximum"]]) {
    if (typeof given[open] === "boolean") given[open] = given[open] ? given[closed] : undefined;
  }
  if (given.uniqueItems === false) given.uniqueItems = undefined;
  if (given.multipleOf === 1 && type === "integer") given.multipleOf = undefined;
  if (pattern !== undefined) given.pattern = [pattern];
  if (contentEncoding === "base64" || contentEncoding === "base64url") {
    Object.assign(given, { format: contentEncoding, contentEncoding: undefined });
  }
  // A dictionary whose keys have a pattern is given no other keys.
  const patterned = isRecord(patternProperties) ? Object.entries(patternProperties) : [];
  if (patterned.length === 1 && given.properties === undefined && given.required === undefined) {
    const [[pattern, additionalProperties]] = patterned,
      propertyNames = allOf(given.propertyNames ?? true, { pattern });
    Object.assign(given, { propertyNames, additionalProperties, patternProperties: undefined });
  }
  // A union's tag must be written, even where each choice has a default for it.
  const tag = isRecord(discriminator) ? discriminator.propertyName : undefined;
  if (typeof tag === "string" && Array.isArray(required)) given.required = [...required, tag];
  return given;
}

/** zod writes `false` as `{ not: {} }`. */
export function isNever(given: unknown): boolean {
  return given === false || isRecord(given) && isRecord(given.not) && Object.keys(given.not).length === 0;
}

/** What to say of a schema that is no plain object. Libraries such as zod mark theirs with `~standard`. */
export function notJsonSchema(given: unknown): string {
  const isOfLibrary = "~standard" in Object(given);
  const advice = isOfLibrary ? "; convert it to JSON Schema, as z.toJSONSchema does for zod" : "";
  return `must be an object, not ${shown(given)}${advice}`;
}

export function checkSchema(given: unknown): Schema {
  if (isNever(given)) return { type: [] };
  if (given === true) return {};
  if (!isRecord(given)) throw new SchemaFault(notJsonSchema(given));
  const { const: constant, ...others } = modern(given);
  const entries = Object.entries(others).filter(([key, value]) => {
    if (value === undefined || annotations.has(key) || key.startsWith("x-")) return false;
    if (!Object.hasOwn(kinds, key)) throw unsupported(`the keyword ${shown(key)}`, unknownKeyword);
    const [description, test] = kinds[key as keyof Schema];
    if (test(value)) return true;
    throw new SchemaFault(`must have ${description} as its ${key}, not ${shown(given[key])}`);
  });
  return both(Object.fromEntries(entries), constant === undefined ? {} : { enum: [constant] });
}

export function sharedTypes(a: readonly JsonType[], b: readonly JsonType[]): JsonType[] {
  const admits = (types: readonly JsonType[], type: JsonType): boolean =>
    types.includes(type) || type === "integer" && types.includes("number");
  return jsonTypes.filter((type) => admits(a, type) && admits(b, type));
}

export function sharedValues(a: readonly unknown[], b: readonly unknown[]): unknown[] {
  const texts = new Set(b.map((value) => JSON.stringify(value)));
  return a.filter((value) => texts.has(JSON.stringify(value)));
}

/** What a schema asks of the property `key`. */
export function propertyOf({ properties = {}, additionalProperties = true }: Schema, key: string): unknown {
  return Object.hasOwn(properties, key) ? properties[key] : additionalProperties;
}

function allOf(a: unknown, b: unknown): unknown {
  return a === true || b === false ? b : b === true || a === false ? a : { allOf: [a, b] };
}

/** The schema of the values that satisfy two. */
export function both(a: Schema, b: Schema): Schema {
  const merged: Record<string, unknown> = { ...a, ...b };
  for (const key of Object.keys(a) as (keyof Schema)[]) {
    if (b[key] === undefined || b[key] === a[key] || key === "properties" || key === "prefixItems") continue;
    if (key === "type") merged.type = sharedTypes(a.type!, b.type!);
    else if (key === "enum") merged.enum = sharedValues(a.enum!, b.enum!);
    else if (key === "required" || key === "pattern") merged[key] = [...new Set([...a[key]!, ...b[key]!])];
    else if (kinds[key] === schema) merged[key] = allOf(a[key], b[key]);
    else if (/min/i.test(key)) merged[key] = Math.max(a[key] as number, b[key] as number);
    else if (/max/i.test(key)) merged[key] = Math.min(a[key] as number, b[key] as number);
    else throw unsupported(`${key} twice for one value`);
  }
  if (merged.properties) {
    const keys = Object.keys({ ...a.properties, ...b.properties });
    merged.properties = Object.fromEntries(keys.map((key) => [key, allOf(propertyOf(a, key), propertyOf(b, key))]));
  }
  if (merged.prefixItems) {
    const itemOf = ({ prefixItems, items = true }: Schema, at: number): unknown => prefixItems?.[at] ?? items;
    const length = Math.max(a.prefixItems?.length ?? 0, b.prefixItems?.length ?? 0);
    merged.prefixItems = Array.from({ length }, (_, at) => allOf(itemOf(a, at), itemOf(b, at)));
  }
  return merged;
}
