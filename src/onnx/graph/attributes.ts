// How operators declare their attributes. Each is read and checked once, when the model is loaded.

import { Buffer } from "node:buffer";
import { shown } from "../../tensor/arguments.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import { type AttributeProto, AttributeType, type GraphProto } from "../file/schema.ts";
import { dtypeOfType, inlineTensor, typeName } from "../file/tensors.ts";
import type { Graph } from "./graph.ts";
import { Known } from "./value.ts";

/** Thrown while a node is read. Its message completes the operator's name, as in `Cast with to = STRING`. */
export class Refusal extends Error {}

export type Attribute<Read> = (
  given: AttributeProto | undefined,
  name: string,
  bind: (graph: GraphProto) => Graph,
) => Read;

/** `undefined` as the fallback makes it optional, and no fallback makes it required. */
interface Declare<Read> {
  (): Attribute<Read>;
  (fallback: Read): Attribute<Read>;
  (fallback: undefined): Attribute<Read | undefined>;
}

function kind<Read>(
  type: keyof typeof AttributeType,
  read: (given: AttributeProto, name: string) => Read,
): Declare<Read> {
  return (...fallback: (Read | undefined)[]): Attribute<Read> => (given, name) => {
    if (!given && fallback.length > 0) return fallback[0] as Read;
    if (!given) throw new Refusal(`without the attribute ${name}`);
    // The oldest files leave the type out.
    if (given.type !== AttributeType[type] && given.type !== 0) {
      throw new Refusal(`whose ${name} is not of type ${type}`);
    }
    return read(given, name);
  };
}

export function floatsOf({ floats }: AttributeProto): number[] {
  const bytes = new Uint8Array(Buffer.concat(floats));
  return Array.from(new Float32Array(bytes.buffer, 0, Math.floor(bytes.length / 4)));
}

export const int: Declare<number> = kind("int", (given) => Number(given.int));
export const flag: Declare<boolean> = kind("int", (given) => given.int !== 0n);
export const float: Declare<number> = kind("float", (given) => given.float);
export const text: Declare<string> = kind("string", (given) => given.string);
export const ints: Declare<number[]> = kind("ints", (given) => given.ints.map(Number));
export const floats: Declare<number[]> = kind("floats", floatsOf);
export const texts: Declare<string[]> = kind("strings", (given) => given.strings);

function checkType(name: string, type: number): Dtype {
  const found = dtypeOfType[type];
  if (found) return found;
  throw new Refusal(`with ${name} = ${typeName(type)}`);
}

export const dtype: Declare<Dtype> = kind("int", (given, name) => checkType(name, Number(given.int)));

/** A dtype, where 0 means that none is given. */
export const dtypeIfAny: Attribute<Dtype | undefined> = (given, ...rest) =>
  dtype(undefined)(given?.int === 0n ? undefined : given, ...rest);

/** A tensor of one element. */
export const element: Declare<Known> = kind("tensor", ({ tensor }, name) => {
  checkType(name, tensor?.type ?? 0);
  if (tensor?.external.length) {
    throw new Refusal(`whose ${name} is in an external file (save without convert_attribute)`);
  }
  using x = tensor && inlineTensor("loadOnnx", { ...tensor, dims: [] }, "cpu");
  if (!x) throw new Refusal(`whose ${name} is not one element`);
  return Known.read(x, true);
});

/** The first choice is the default. */
export function oneOf<const Choice extends string | number>(...choices: Choice[]): Attribute<Choice> {
  return (given, name) => {
    if (!given) return choices[0];
    const value = typeof choices[0] === "string" ? given.string : Number(given.int);
    if (choices.includes(value as Choice)) return value as Choice;
    throw new Refusal(`with ${name} = ${shown(value)}`);
  };
}

export const subgraph: Attribute<Graph> = (given, name, bind) => {
  if (given?.graph) return bind(given.graph);
  throw new Refusal(`without the attribute ${name}`);
};

/** For an attribute that cannot change the result with our dtypes. */
export const ignored: Attribute<undefined> = () => undefined;
