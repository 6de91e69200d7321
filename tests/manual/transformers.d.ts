// What the manual uses of @huggingface/transformers, which is too large to install for a check of types.
export function pipeline(
  task: "feature-extraction",
  model: string,
  options: { device: "auto" },
): Promise<(text: string, options: { pooling: "mean" }) => Promise<{ dims: number[] }>>;
