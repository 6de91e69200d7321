import { architectures } from "./architectures.ts";
import { experts, manyRows, oneQuery, oneRow } from "./decoding.ts";
import { conv, matmul, multiply } from "./kernels.ts";
import { embedding, gpt, gpt2, llama, llamaTrain, lstm, smallGpt } from "./text.ts";
import { cnn, mlp, resnet18Train } from "./vision.ts";
import type { Workload } from "./workload.ts";

export const standard: Workload[] = [
  multiply(64),
  matmul(1024),
  matmul(4096),
  matmul(4096, 4096, 4096, "f16"),
  matmul(4096, 4096, 4096, "bf16"),
  // Products of a transformer's training step: forward, to the input, to the weight, and over the vocabulary.
  matmul(8192, 1024, 3072, "bf16"),
  matmul(8192, 3072, 1024, "bf16", "b"),
  matmul(1024, 8192, 3072, "bf16", "a"),
  matmul(768, 8192, 768, "bf16", "a"),
  matmul(8192, 768, 50304, "bf16", "b"),
  conv(64, 28, 128, 128),
  oneQuery(),
  oneRow(),
  manyRows("q4_k"),
  manyRows("q8_0"),
  experts(),
  experts("bf16"),
  mlp(),
  cnn(),
  lstm(),
  embedding(),
  gpt("gpt", smallGpt),
  resnet18Train(),
  resnet18Train(64, "bf16"),
  gpt("gpt2-train", gpt2),
  llama("llama-train", llamaTrain),
  ...architectures,
];

/** Odd, small and large sizes around the standard ones, to show any cliff. */
export const sweep: Workload[] = [
  multiply(1),
  ...[64, 255, 1000, 1025].map((size) => matmul(size)),
  matmul(1, 4096, 4096),
  matmul(7, 1024, 1024),
  matmul(33, 20_000, 47),
  matmul(1001, 1003, 1005, "bf16"),
  conv(1, 56, 64, 64),
  conv(7, 13, 35, 77),
  conv(8, 112, 3, 32),
  oneQuery(333),
  manyRows("q4_k", 7),
  ...[1, 33, 1280].map((batch) => mlp(batch)),
  mlp(128, 2500),
  ...[1, 33, 1280].map((batch) => cnn(batch)),
  cnn(128, 21),
  lstm(1),
  lstm(7, 99),
  lstm(320),
  embedding(100_000, 37, 8191),
  gpt("gpt batch 1", { ...smallGpt, batch: 1 }),
  gpt("gpt odd", { ...smallGpt, width: 150, heads: 5, context: 99, vocabulary: 301, batch: 13 }),
  gpt("gpt context 1280", { ...smallGpt, context: 1280, batch: 4 }),
  llama("llama odd", { blocks: 2, width: 168, heads: 3, hidden: 440, context: 99, vocabulary: 1001, batch: 3 }),
  resnet18Train(5),
  resnet18Train(5, "bf16"),
];
