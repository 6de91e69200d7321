// Ties the nodes of a file to operators, and gathers all that is unsupported, before any weight is read.

import type { Input } from "../../io/input.ts";
import { shown } from "../../tensor/arguments.ts";
import { elementTypes } from "../file/element_types.ts";
import type { GraphProto, NodeProto, TensorProto, ValueInfoProto } from "../file/schema.ts";
import { dtypeOfType, typeName } from "../file/tensors.ts";
import { floatsOf, Refusal } from "./attributes.ts";
import { withBytesKept } from "./dequantized.ts";
import { operatorOf, typeOf, unknownInput, unsupportedOperator } from "./domains.ts";
import { type Graph, type Step, withWeightWorkLast } from "./graph.ts";
import { withPatterns } from "./patterns.ts";
import { withWideArithmetic } from "./precision.ts";
import { withSizesReadOnce } from "./shared_sizes.ts";
import { Known, type Value } from "./value.ts";
import { wrappingRound } from "./wrapping.ts";

/** A tensor that has yet to be read into its graph. */
export interface Pending {
  readonly proto: TensorProto;
  readonly name: string;
  readonly into: Map<string, Value>;
  /** An initializer of the main graph. */
  readonly isInitializer: boolean;
}

export class Binder {
  readonly pending: Pending[] = [];
  readonly unsupported: Set<string> = new Set();
  #resultTypes: ReadonlyMap<NodeProto, number | undefined> = new Map();

  constructor(readonly file: Input, readonly opset: number) {}

  main(proto: GraphProto): Graph {
    for (const value of [...proto.inputs, ...proto.outputs]) this.#checkValue(value);
    this.#resultTypes = elementTypes(proto).byNode;
    const graph = this.#graph(proto, true);
    if (this.unsupported.size > 0) {
      throw this.file.unsupported(`uses what Gabbro does not support: ${[...this.unsupported].sort().join("; ")}`);
    }
    if (graph.captures.length > 0) throw this.file.damaged(`nothing makes the value ${shown(graph.captures[0])}`);
    if (graph.outputs.length === 0) throw this.file.damaged("its graph has no outputs");
    return graph;
  }

  #checkValue({ name, type }: ValueInfoProto): void {
    if (type?.tensor) this.#checkType(type.tensor.type);
    else if (type) this.unsupported.add(`the value ${shown(name)}, which is a sequence, map or optional`);
  }

  #checkType(type: number): void {
    if (!dtypeOfType[type]) this.unsupported.add(`the dtype ${typeName(type)}`);
  }

  #graph(proto: GraphProto, isMain: boolean): Graph {
    if (proto.sparseInitializers.length > 0) this.unsupported.add("sparse initializers");
    const stored = new Map<string, Value>();
    const initialized = new Set(proto.initializers.map(({ name }) => name));
    const inputs = proto.inputs.map(({ name }) => name).filter((name) => !isMain || !initialized.has(name));
    const outputs = proto.outputs.map(({ name }) => name);
    const makers = new Map<string, NodeProto>(), defined = new Set<string>();
    const define = (name: string) => {
      if (defined.has(name)) throw this.file.damaged(`the value ${shown(name)} is defined twice`);
      defined.add(name);
    };
    [...inputs, ...proto.initializers.map(({ name }) => name)].forEach(define);
    for (const node of proto.nodes) {
      for (const name of node.outputs.filter(Boolean)) define(name), makers.set(name, node);
    }
    if (defined.has("") || outputs.includes("")) throw this.file.damaged("a value has no name");

    // From the outputs backwards, so that a node that nothing needs is never looked at.
    const needed = new Set(outputs), steps = new Map<NodeProto, Step | undefined>();
    for (const name of needed) {
      const node = makers.get(name);
      if (!node || steps.has(node)) continue;
      const step = this.#node(node, stored);
      steps.set(node, step);
      for (const input of step?.inputs ?? node.inputs) if (input) needed.add(input);
    }
    for (const tensor of proto.initializers) {
      if (needed.has(tensor.name)) {
        this.#defer({ proto: tensor, name: tensor.name, into: stored, isInitializer: isMain });
      }
    }
    const live = proto.nodes.flatMap((node) => steps.get(node) ?? []).map((step) => {
      return { ...step, outputs: step.outputs.map((name) => needed.has(name) ? name : "") };
    });
    const captures = [...needed.difference(defined)];
    const rewritten = withWideArithmetic(withBytesKept(withPatterns(this.#inOrder(live), outputs), outputs), outputs);
    const ordered = withWeightWorkLast(withSizesReadOnce(rewritten), [...inputs, ...captures]);
    return { inputs, outputs, declared: proto.outputs, stored, captures, steps: ordered };
  }

  #defer(pending: Pending): void {
    this.#checkType(pending.proto.type);
    this.pending.push(pending);
  }

  #node(node: NodeProto, stored: Map<string, Value>): Step | undefined {
    const { name, outputs } = node, type = typeOf(node), operator = operatorOf(node);
    if (type === "Constant") return void this.#constant(node, stored);
    if (!operator) return void this.unsupported.add(unsupportedOperator(node));
    const given = new Map(node.attributes.map((attribute) => [attribute.name, attribute]));
    for (const key of given.keys()) {
      if (!Object.hasOwn(operator.attributes, key)) this.unsupported.add(`${type} with the attribute ${key}`);
    }
    if (unknownInput(node) >= 0) this.unsupported.add(`${type} with input ${unknownInput(node)}`);
    const inputs = [...node.inputs], attributes: Record<string, unknown> = {};
    const bind = (proto: GraphProto) => {
      const graph = this.#graph(proto, false);
      for (const capture of graph.captures) inputs.push(capture);
      return graph;
    };
    for (const [key, read] of Object.entries(operator.attributes)) {
      try {
        attributes[key] = read(given.get(key), key, bind);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.unsupported.add(`${type} ${error.message}`);
      }
    }
    const result = this.#resultTypes.get(node) ?? 0;
    if (type.endsWith("QuantizeLinear") && /INT16/.test(typeName(result))) {
      this.unsupported.add(`${type} to ${typeName(result)}`);
    }
    return {
      type,
      name,
      opset: this.opset,
      operator: wrappingRound(type, operator, result),
      attributes,
      inputs,
      outputs,
    };
  }

  #constant({ attributes: [given], outputs: [name] }: NodeProto, into: Map<string, Value>): void {
    if (given?.name === "value" && given.tensor) this.#defer({ proto: given.tensor, name, into, isInitializer: false });
    else if (given?.name === "value_float") into.set(name, Known.of(given.float, "f32", true));
    else if (given?.name === "value_floats") into.set(name, Known.of(floatsOf(given), "f32", true));
    else if (given?.name === "value_int") into.set(name, Known.of(given.int, "i64", true));
    else if (given?.name === "value_ints") into.set(name, Known.of(given.ints, "i64", true));
    else this.unsupported.add(`Constant with the attribute ${given?.name}`);
  }

  /** The file's order, if that has each step after those it reads, as the standard asks and not every tool does. */
  #inOrder(steps: readonly Step[]): Step[] {
    const unmade = new Set(steps.flatMap(({ outputs }) => outputs.filter(Boolean)));
    const waiting = new Map<string, Step[]>(), ordered: Step[] = [];
    for (const next of steps) {
      const ready = [next];
      for (const step of ready) {
        const missing = step.inputs.find((name) => unmade.has(name));
        if (missing !== undefined) {
          (waiting.get(missing) ?? waiting.set(missing, []).get(missing))?.push(step);
          continue;
        }
        ordered.push(step);
        for (const name of step.outputs) {
          if (unmade.delete(name)) waiting.get(name)?.forEach((each) => ready.push(each));
        }
      }
    }
    if (unmade.size > 0) throw this.file.damaged(`its graph has a cycle before ${shown([...unmade][0])}`);
    return ordered;
  }
}
