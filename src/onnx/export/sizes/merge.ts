// Makes one graph of several that have the same outline. A size or a table that differs among them keeps all its forms.

import { nodeWith } from "../builder.ts";
import { type Graph, sameTable, sizeFrom, type Table, type Value } from "../graph.ts";

function shaped(values: readonly Value[]): Value {
  const { dtype, shape } = values[0], isKnown = values.every((value) => value.shape?.length === shape?.length);
  const sizeOf = (axis: number) => sizeFrom(values.map((value) => value.shape?.[axis] as number));
  return { dtype, shape: isKnown ? shape?.map((_, axis) => sizeOf(axis)) : undefined };
}

/** The items at one place of each list. */
function across<Item>(lists: readonly (readonly Item[])[]): Item[][] {
  return lists[0].map((_, i) => lists.map((items) => items[i]));
}

export function merged(graphs: readonly Graph[], made: Map<Value, Value> = new Map()): Graph {
  const operand = (values: Value[]): Value | undefined => {
    const [first] = values, table = first?.table;
    if (!table) return made.get(first) ?? first;
    const tables = values.map((value) => value.table as Table);
    return tables.every((each) => sameTable(each, table)) ? first : { ...shaped(values), tables };
  };
  const inputs = across(graphs.map((graph) => graph.inputs)).map(shaped);
  inputs.forEach((value, i) => made.set(graphs[0].inputs[i], value));
  const nodes = across(graphs.map((graph) => graph.nodes)).map((alike) => {
    const [first] = alike, body = first.body && merged(alike.map((node) => node.body as Graph), made);
    const operands = across(alike.map((node) => node.inputs as Value[])).map(operand);
    const node = nodeWith({ ...first, inputs: operands, body }, across(alike.map((each) => each.outputs)).map(shaped));
    node.outputs.forEach((value, i) => made.set(first.outputs[i], value));
    return node;
  });
  return { inputs, nodes, outputs: graphs[0].outputs.map((value) => made.get(value) as Value) };
}
