// Reading weights onto a device. They pass through a chunk at a time, so that no second copy is ever held.

import { basename } from "node:path";
import { GabbroError, memory, quantize, Quantized, type Tensor, zeros } from "../../../mod.ts";
import { allocateTensor, copyToHost, readBytes, writeBytes } from "../../graph/storage.ts";
import { chunkBytes, Input } from "../../io/input.ts";
import type { LoadOptions } from "../../io/source.ts";
import { queuedWork } from "../../native/wait.ts";
import { persistent } from "../../ops/create.ts";
import { inBackground } from "../../ops/read.ts";
import { throwIfAborted } from "../../tensor/arguments.ts";
import { capacityOf, deviceNumber } from "../../tensor/device.ts";
import { type Dtype, dtypeBytes } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/layout.ts";
import { shapeInBytes } from "../../tensor/quantized.ts";
import { op } from "../checkpoint/fields.ts";
import { bytesOf, isFormat, rowsOf, type StoredWeight, type WeightType } from "../checkpoint/stored.ts";
import type { Weight } from "./weights.ts";

/** Chunks in flight at once, so that the files are read while others are being copied to the device. */
const lanes = 4;

/** Some rows of a file, and their place in a weight. */
interface Chunk {
  readonly rows: StoredWeight;
  readonly weight: Weight;
  readonly byteOffset: number;
  /** Once this resolves, the weight can be written to without blocking. */
  readonly allocated: Promise<void>;
}

export function totalBytes(weights: readonly { shape: Shape; type: WeightType }[]): number {
  return weights.reduce((total, { shape, type }) => total + bytesOf(shape, type), 0);
}

/** Gives each weight its value. If it fails, none has one that needs freeing. */
export async function readWeights(
  path: string,
  weights: readonly Weight[],
  device: string,
  options: LoadOptions,
): Promise<void> {
  const { signal, onProgress } = options, sources = weights.flatMap(({ sources }) => sources);
  checkRoom(path, totalBytes(weights), device);
  const files = new Map<string, Input>(), chunks = chunksOf(weights, device), total = totalBytes(sources);
  let loaded = 0;

  // Leaving the loop ends the generator, which stops the other lanes too.
  async function lane(): Promise<void> {
    let buffer = new Uint8Array();
    for (const chunk of chunks) {
      const { shape, type, path, position } = chunk.rows, length = bytesOf(shape, type);
      if (buffer.length < length) buffer = new Uint8Array(Math.max(length, Math.min(total, chunkBytes)));
      await store(chunk, await (files.get(path) as Input).read(position, length, buffer));
      loaded += length;
      onProgress?.({ file: basename(path), loaded, total });
      throwIfAborted(op, signal);
    }
  }

  try {
    throwIfAborted(op, signal);
    for (const { path, edition } of sources) {
      const file = files.get(path) ?? await Input.open(op, path);
      files.set(path, file);
      if (file.edition !== edition) throw file.invalid("has changed since it was opened");
    }
    const outcomes = await Promise.allSettled(Array.from({ length: lanes }, lane));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  } catch (error) {
    for (const { value } of weights) value?.dispose();
    throw error;
  } finally {
    for (const file of files.values()) await file[Symbol.asyncDispose]();
  }
}

function checkRoom(path: string, bytes: number, device: string): void {
  const capacity = capacityOf(device), used = memory(device).bytes;
  if (bytes + used <= capacity) return;
  const size = (count: number): string => `${(count / 1e9).toFixed(1)} GB (${count} bytes)`;
  const has = `${device} has ${size(capacity)}${bytes <= capacity ? `, of which tensors hold ${size(used)}` : ""}`;
  const advice = `try a smaller model, another device, or quantize: "q4_k"`;
  throw new GabbroError("out_of_memory", `${op}: the weights of ${path} need ${size(bytes)}, but ${has}; ${advice}`);
}

/** It allocates each weight as it comes to it. */
function* chunksOf(weights: readonly Weight[], device: string): Generator<Chunk> {
  for (const weight of weights) {
    weight.value = allocate(weight.shape, weight.type, device);
    const allocated = queuedWork(deviceNumber(device));
    let byteOffset = 0;
    for (const source of weight.sources) {
      const count = sizeOf(source.shape.slice(0, -1)), row = source.shape.slice(-1);
      // A conversion goes through f32.
      const rowBytes = bytesOf(row, source.type === weight.type ? source.type : "f32");
      const step = Math.max(1, Math.floor(chunkBytes / rowBytes));
      for (let first = 0; first < count; first += step) {
        const rows = rowsOf(source, first, Math.min(step, count - first));
        yield { rows, weight, byteOffset, allocated };
        byteOffset += bytesOf(rows.shape, weight.type);
      }
    }
  }
}

/** The first touch of host memory can cost many times the copy, so all the CPU's threads zero a large weight. */
function allocate(shape: Shape, type: WeightType, device: string): Tensor | Quantized {
  const storage = (shape: Shape, dtype: Dtype): Tensor =>
    persistent(() => {
      const isLarge = device === "cpu" && sizeOf(shape) * dtypeBytes[dtype] > chunkBytes;
      return isLarge ? inBackground(() => zeros(shape, { dtype, device })) : allocateTensor(op, shape, dtype, device);
    });
  return isFormat(type) ? new Quantized(storage(shapeInBytes(shape, type), "u8"), type, shape) : storage(shape, type);
}

function storageOf(value: Tensor | Quantized): Tensor {
  return value instanceof Quantized ? value.blocks : value;
}

async function store({ rows, weight, byteOffset, allocated }: Chunk, bytes: Uint8Array): Promise<void> {
  const wanted = rows.type === weight.type && weight.offset === 0 ? bytes : await converted(rows, bytes, weight);
  await allocated;
  writeBytes(op, storageOf(weight.value), byteOffset, wanted);
}

/** On the CPU's own thread, so that the event loop stays free and every device gets the same weights. */
async function converted(rows: StoredWeight, bytes: Uint8Array, { type, offset }: Weight): Promise<Uint8Array> {
  using stored = allocate(rows.shape, rows.type, "cpu");
  writeBytes(op, storageOf(stored), 0, bytes);
  using result = persistent(() =>
    inBackground(() => {
      const floats = stored instanceof Quantized ? stored.dequantize({ dtype: "f32" }) : stored.cast("f32");
      const values = offset === 0 ? floats : floats.add(offset);
      return isFormat(type) ? quantize(values, type).blocks : values.cast(type);
    })
  );
  using ready = await copyToHost(op, result);
  const output = new Uint8Array(bytesOf(rows.shape, type));
  readBytes(op, ready, 0, output);
  return output;
}
