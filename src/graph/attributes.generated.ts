// Generated from zig-src/graph/table.zig by `zig build generate`. Do not edit.
// deno-fmt-ignore-file

import * as codes from "../native/table.generated.ts";
import type { Layout } from "../tensor/layout.ts";
import type { Instructions, Size, Words } from "./words.ts";

export interface Attributes {
  map: { count: Size; instructions: Instructions; };
  assemble: { count: Size; places: readonly Layout[]; };
  reduce: { kind: keyof typeof codes.ReductionCode; axis: { outer: Size; size: Size; inner: Size; }; };
  scan: { outer: Size; size: Size; inner: Size; };
  top_k: { shape: { rows: Size; columns: Size; }; k: Size; };
  scatter: { mode: keyof typeof codes.ScatterModeCode; axis: { outer: Size; size: Size; inner: Size; }; extent: Size; };
  matmul: undefined;
  linear: { format: keyof typeof codes.FormatCode | undefined; transposed: boolean; m: Size; repeats: Size; };
  expert_grad: { experts: Size; m: Size; n: Size; k: Size; repeats: Size; };
  dequantize: { format: keyof typeof codes.FormatCode; shape: { rows: Size; columns: Size; }; };
  quantize: { format: keyof typeof codes.FormatCode; };
  conv: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; };
  conv_input_grad: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; };
  conv_kernel_grad: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; };
  pool: { kind: keyof typeof codes.PoolingCode; window: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; }; };
  pool_grad: { kind: keyof typeof codes.PoolingCode; window: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; }; };
  softmax: { shape: { rows: Size; columns: Size; }; log: boolean; };
  softmax_grad: { shape: { rows: Size; columns: Size; }; log: boolean; };
  norm: { shape: { rows: Size; columns: Size; }; center: boolean; eps: number; };
  norm_grad: { shape: { rows: Size; columns: Size; }; center: boolean; eps: number; };
  attention: { scale: number; causal: boolean; window: Size; softcap: number; dropout: number; hasMask: boolean; hasLengths: boolean; hasStarts: boolean; };
  attention_grad: { scale: number; causal: boolean; window: Size; softcap: number; dropout: number; hasMask: boolean; hasLengths: boolean; hasStarts: boolean; };
  softmax_statistics: { shape: { rows: Size; columns: Size; }; };
  norm_statistics: { shape: { rows: Size; columns: Size; }; center: boolean; eps: number; };
  product_scan: { outer: Size; size: Size; inner: Size; };
  lattice: { axis: { outer: Size; size: Size; inner: Size; }; backward: boolean; };
  loop: { steps: Size; reverse: boolean; entries: ArrayLike<number>; body: ArrayLike<number>; };
  factor: { kind: keyof typeof codes.FactoringCode; batch: Size; shape: { rows: Size; columns: Size; }; sides: Size; };
  fourier: { rows: Size; length: Size; inverse: boolean; real: boolean; };
  byte_product: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; };
  byte_pool: { batch: Size; inH: Size; inW: Size; inChannels: Size; outH: Size; outW: Size; outChannels: Size; kernelH: Size; kernelW: Size; strideH: Size; strideW: Size; dilationH: Size; dilationW: Size; padTop: Size; padLeft: Size; groups: Size; };
}

export const encoders: { [Name in keyof Attributes]: (out: Words, of: Attributes[Name]) => void } = {
  map(out, of): void {
    out.size(of.count);
    out.append(of.instructions);
  },
  assemble(out, of): void {
    out.size(of.count);
    out.layouts(of.places);
  },
  reduce(out, of): void {
    out.push(codes.ReductionCode[of.kind]);
    out.size(of.axis.outer);
    out.size(of.axis.size);
    out.size(of.axis.inner);
  },
  scan(out, of): void {
    out.size(of.outer);
    out.size(of.size);
    out.size(of.inner);
  },
  top_k(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.size(of.k);
  },
  scatter(out, of): void {
    out.push(codes.ScatterModeCode[of.mode]);
    out.size(of.axis.outer);
    out.size(of.axis.size);
    out.size(of.axis.inner);
    out.size(of.extent);
  },
  matmul(): void {
  },
  linear(out, of): void {
    out.push(Number(of.format !== undefined));
    if (of.format !== undefined) {
      out.push(codes.FormatCode[of.format]);
    }
    out.push(Number(of.transposed));
    out.size(of.m);
    out.size(of.repeats);
  },
  expert_grad(out, of): void {
    out.size(of.experts);
    out.size(of.m);
    out.size(of.n);
    out.size(of.k);
    out.size(of.repeats);
  },
  dequantize(out, of): void {
    out.push(codes.FormatCode[of.format]);
    out.size(of.shape.rows);
    out.size(of.shape.columns);
  },
  quantize(out, of): void {
    out.push(codes.FormatCode[of.format]);
  },
  conv(out, of): void {
    out.size(of.batch);
    out.size(of.inH);
    out.size(of.inW);
    out.size(of.inChannels);
    out.size(of.outH);
    out.size(of.outW);
    out.size(of.outChannels);
    out.size(of.kernelH);
    out.size(of.kernelW);
    out.size(of.strideH);
    out.size(of.strideW);
    out.size(of.dilationH);
    out.size(of.dilationW);
    out.size(of.padTop);
    out.size(of.padLeft);
    out.size(of.groups);
  },
  conv_input_grad(out, of): void {
    out.size(of.batch);
    out.size(of.inH);
    out.size(of.inW);
    out.size(of.inChannels);
    out.size(of.outH);
    out.size(of.outW);
    out.size(of.outChannels);
    out.size(of.kernelH);
    out.size(of.kernelW);
    out.size(of.strideH);
    out.size(of.strideW);
    out.size(of.dilationH);
    out.size(of.dilationW);
    out.size(of.padTop);
    out.size(of.padLeft);
    out.size(of.groups);
  },
  conv_kernel_grad(out, of): void {
    out.size(of.batch);
    out.size(of.inH);
    out.size(of.inW);
    out.size(of.inChannels);
    out.size(of.outH);
    out.size(of.outW);
    out.size(of.outChannels);
    out.size(of.kernelH);
    out.size(of.kernelW);
    out.size(of.strideH);
    out.size(of.strideW);
    out.size(of.dilationH);
    out.size(of.dilationW);
    out.size(of.padTop);
    out.size(of.padLeft);
    out.size(of.groups);
  },
  pool(out, of): void {
    out.push(codes.PoolingCode[of.kind]);
    out.size(of.window.batch);
    out.size(of.window.inH);
    out.size(of.window.inW);
    out.size(of.window.inChannels);
    out.size(of.window.outH);
    out.size(of.window.outW);
    out.size(of.window.outChannels);
    out.size(of.window.kernelH);
    out.size(of.window.kernelW);
    out.size(of.window.strideH);
    out.size(of.window.strideW);
    out.size(of.window.dilationH);
    out.size(of.window.dilationW);
    out.size(of.window.padTop);
    out.size(of.window.padLeft);
    out.size(of.window.groups);
  },
  pool_grad(out, of): void {
    out.push(codes.PoolingCode[of.kind]);
    out.size(of.window.batch);
    out.size(of.window.inH);
    out.size(of.window.inW);
    out.size(of.window.inChannels);
    out.size(of.window.outH);
    out.size(of.window.outW);
    out.size(of.window.outChannels);
    out.size(of.window.kernelH);
    out.size(of.window.kernelW);
    out.size(of.window.strideH);
    out.size(of.window.strideW);
    out.size(of.window.dilationH);
    out.size(of.window.dilationW);
    out.size(of.window.padTop);
    out.size(of.window.padLeft);
    out.size(of.window.groups);
  },
  softmax(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.push(Number(of.log));
  },
  softmax_grad(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.push(Number(of.log));
  },
  norm(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.push(Number(of.center));
    out.float(of.eps);
  },
  norm_grad(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.push(Number(of.center));
    out.float(of.eps);
  },
  attention(out, of): void {
    out.float(of.scale);
    out.push(Number(of.causal));
    out.size(of.window);
    out.float(of.softcap);
    out.float(of.dropout);
    out.push(Number(of.hasMask));
    out.push(Number(of.hasLengths));
    out.push(Number(of.hasStarts));
  },
  attention_grad(out, of): void {
    out.float(of.scale);
    out.push(Number(of.causal));
    out.size(of.window);
    out.float(of.softcap);
    out.float(of.dropout);
    out.push(Number(of.hasMask));
    out.push(Number(of.hasLengths));
    out.push(Number(of.hasStarts));
  },
  softmax_statistics(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
  },
  norm_statistics(out, of): void {
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.push(Number(of.center));
    out.float(of.eps);
  },
  product_scan(out, of): void {
    out.size(of.outer);
    out.size(of.size);
    out.size(of.inner);
  },
  lattice(out, of): void {
    out.size(of.axis.outer);
    out.size(of.axis.size);
    out.size(of.axis.inner);
    out.push(Number(of.backward));
  },
  loop(out, of): void {
    out.size(of.steps);
    out.push(Number(of.reverse));
    out.list(of.entries);
    out.list(of.body);
  },
  factor(out, of): void {
    out.push(codes.FactoringCode[of.kind]);
    out.size(of.batch);
    out.size(of.shape.rows);
    out.size(of.shape.columns);
    out.size(of.sides);
  },
  fourier(out, of): void {
    out.size(of.rows);
    out.size(of.length);
    out.push(Number(of.inverse));
    out.push(Number(of.real));
  },
  byte_product(out, of): void {
    out.size(of.batch);
    out.size(of.inH);
    out.size(of.inW);
    out.size(of.inChannels);
    out.size(of.outH);
    out.size(of.outW);
    out.size(of.outChannels);
    out.size(of.kernelH);
    out.size(of.kernelW);
    out.size(of.strideH);
    out.size(of.strideW);
    out.size(of.dilationH);
    out.size(of.dilationW);
    out.size(of.padTop);
    out.size(of.padLeft);
    out.size(of.groups);
  },
  byte_pool(out, of): void {
    out.size(of.batch);
    out.size(of.inH);
    out.size(of.inW);
    out.size(of.inChannels);
    out.size(of.outH);
    out.size(of.outW);
    out.size(of.outChannels);
    out.size(of.kernelH);
    out.size(of.kernelW);
    out.size(of.strideH);
    out.size(of.strideW);
    out.size(of.dilationH);
    out.size(of.dilationW);
    out.size(of.padTop);
    out.size(of.padLeft);
    out.size(of.groups);
  },
};
