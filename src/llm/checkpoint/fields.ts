// A model's settings, from JSON or from GGUF's metadata. Each is checked as it is read, and an error names its key.

import { GabbroError } from "../../native/error.ts";
import { isRecord, shown } from "../../tensor/arguments.ts";

export const op = "loadLlm";

/** Named values, of which null counts as absent. A reader with no `fallback` refuses an absent one. */
export class Fields {
  readonly #asked = new Set<string>();

  /** `prefix` leads from the top of the file to these values. */
  constructor(
    readonly file: string,
    readonly values: Readonly<Record<string, unknown>>,
    readonly prefix = "",
    readonly caller: string = op,
  ) {}

  /** These values over others. A null stays, since it often turns off what the default turns on. */
  withDefaults(defaults: Readonly<Record<string, unknown>>): Fields {
    return new Fields(this.file, { ...defaults, ...this.values }, this.prefix, this.caller);
  }

  get(key: string): unknown {
    this.#asked.add(key);
    return Object.hasOwn(this.values, key) ? this.values[key] ?? undefined : undefined;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  /** The keys that nothing has asked for. */
  unread(): string[] {
    return Object.keys(this.values).filter((key) => !this.#asked.has(key));
  }

  read<Value>(key: string, wanted: string, fits: (value: unknown) => value is Value, fallback?: Value): Value {
    const value = this.get(key) ?? fallback;
    if (fits(value)) return value;
    throw this.invalid(key, `it must be ${wanted}`);
  }

  integer(key: string, least: number, most: number, fallback?: number): number {
    const fits = (value: unknown): value is number => isWhole(value) && value >= least && value <= most;
    return this.read(key, `a whole number from ${least} to ${most}`, fits, fallback);
  }

  size(key: string, fallback?: number): number {
    return this.integer(key, 1, 2 ** 31 - 1, fallback);
  }

  number(key: string, fallback?: number): number {
    return this.read(key, "a number", (value): value is number => Number.isFinite(value), fallback);
  }

  positive(key: string, fallback?: number): number {
    return this.read(key, "a number above 0", isPositive, fallback);
  }

  flag(key: string, fallback = false): boolean {
    return this.read(key, "true or false", (value) => typeof value === "boolean", fallback);
  }

  text(key: string, fallback?: string): string {
    return this.read(key, "a string", (value) => typeof value === "string", fallback);
  }

  list<Item>(key: string, length: number, items: string, fits: (item: unknown) => item is Item): Item[] {
    const isList = (value: unknown): value is Item[] =>
      Array.isArray(value) && value.length === length && value.every(fits);
    return this.read(key, `a list of ${length} ${items}`, isList);
  }

  /** None, one, or a list. */
  indices(key: string): number[] {
    const found = [this.get(key) ?? []].flat();
    if (found.every(isWhole)) return found;
    throw this.invalid(key, "it must be a whole number, or a list of them");
  }

  /** What `choices` has for the string at `key`. */
  choice<Choice>(key: string, choices: Readonly<Record<string, Choice>>, fallback?: string): Choice {
    const name = this.text(key, fallback);
    if (Object.hasOwn(choices, name)) return choices[name];
    throw this.unsupported(key, `those supported are ${Object.keys(choices).join(", ")}`);
  }

  /** The object at `key`, or an empty one. */
  section(key: string): Fields {
    return new Fields(this.file, this.read(key, "an object", isRecord, {}), `${this.prefix}${key}.`, this.caller);
  }

  /** The values whose keys begin with `prefix`, by the rest of their keys. */
  under(prefix: string): Fields {
    const entries = Object.entries(this.values).filter(([key]) => key.startsWith(prefix));
    const values = Object.fromEntries(entries.map(([key, value]) => [key.slice(prefix.length), value]));
    return new Fields(this.file, values, this.prefix + prefix, this.caller);
  }

  invalid(key: string, problem: string): GabbroError {
    return new GabbroError("invalid_file", `${this.#stated(key)}, but ${problem}`);
  }

  unsupported(key: string, advice: string): GabbroError {
    return new GabbroError("unsupported", `${this.#stated(key)}, which is not supported; ${advice}`);
  }

  #stated(key: string): string {
    const name = this.prefix + key;
    return `${this.caller}: ${this.file} has ${this.has(key) ? `the ${name} ${shown(this.get(key))}` : `no ${name}`}`;
  }
}

function isWhole(value: unknown): value is number {
  return Number.isSafeInteger(value);
}

export function isPositive(value: unknown): value is number {
  return typeof value === "number" && value > 0 && value < Infinity;
}
