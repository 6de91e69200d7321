// Exporters merge equal tensors, such as a new batch norm's bias and running mean, which training must keep apart.

import type { GraphProto, NodeProto } from "./schema.ts";

const statisticsOf = ({ type, inputs }: NodeProto) => type === "BatchNormalization" ? inputs.slice(3, 5) : [];

/** Gives a batch norm its own copy of a mean or variance that it shares with something of another kind. */
export function withOwnStatistics(graph: GraphProto): GraphProto {
  const stored = new Map(graph.initializers.map((tensor) => [tensor.name, tensor]));
  const statistics = new Set(graph.nodes.flatMap(statisticsOf));
  const reads = Map.groupBy(graph.nodes.flatMap(({ inputs }) => inputs), (name) => name);
  const initializers = [...graph.initializers], nodes: NodeProto[] = [];
  // PyTorch's older exporter keeps the name of each merged tensor, as the output of an Identity.
  for (const node of graph.nodes) {
    const { type, inputs: [source], outputs: [name] } = node, tensor = stored.get(source);
    const isMerged = type === "Identity" && tensor && reads.get(source)?.length !== 1;
    if (isMerged && (statistics.has(name) || statistics.has(source))) {
      initializers.push({ ...tensor, name });
    } else nodes.push(node);
  }
  const others = new Set(nodes.flatMap((node) => statisticsOf(node).length ? node.inputs.slice(0, 3) : node.inputs));
  const separated = nodes.map((node) => {
    const inputs = [...node.inputs];
    statisticsOf(node).forEach((source, i) => {
      const tensor = stored.get(source);
      if (!tensor || !others.has(source)) return;
      inputs[3 + i] = `${node.outputs[0]}.${["running_mean", "running_var"][i]}`;
      initializers.push({ ...tensor, name: inputs[3 + i] });
    });
    return { ...node, inputs };
  });
  return { ...graph, nodes: separated, initializers };
}
