// Matrix products, attention, loops, factorisations and Fourier transforms.

import * as gb from "gabbro";
import { only, type Op, op } from "../op.ts";

const { fft, linalg } = gb;
const attend = "F.scaled_dot_product_attention";

const multiplying: Op[] = [
  op("matmul", "x @ y", ({ x, y }) => x.matmul(y)),
  op("matmul vector", "x @ row", ({ x, row }) => x.matmul(row)),
  op("matmul 3x3", "threes @ threes", ({ threes }) => threes.matmul(threes)),
  op("matmul dot", "long @ long", ({ long }) => long.matmul(long)),
  op("matmul i32", "whole @ whole", ({ whole }) => whole.matmul(whole), { setup: "whole = whole.int()" }),
  op("linear", "F.linear(x, y, row)", ({ x, y, row }) => gb.linear(x, y, row)),
  op("einsum batch", 'torch.einsum("bhid,bhjd->bhij", q, k)', ({ q, k }) => gb.einsum("bhid,bhjd->bhij", q, k)),
  op("einsum dots", 'torch.einsum("ij,ij->i", x, y)', ({ x, y }) => gb.einsum("ij,ij->i", x, y)),
  op("einsum chain", "x @ (y @ row)", ({ x, y, row }) => gb.einsum("ij,jk,k->i", x, y, row)),
  op("expertMatmul", "by_experts(routed, experts, routes)", (t) => gb.expertMatmul(t.routed, t.experts, t.routes)),
  op("attention", `${attend}(q, k, v)`, ({ q, k, v }) => gb.attention(q, k, v)),
  op("attention causal", `${attend}(q, k, v, is_causal=True)`, (t) => gb.attention(t.q, t.k, t.v, { causal: true })),
  op("relPosBias", "relative_bias(cells, down, across)", (t) => gb.relPosBias(t.cells, t.down, t.across)),
];

const factoring: Op[] = [
  op("linalg.solve", "torch.linalg.solve(positive, row)", ({ positive, row }) => linalg.solve(positive, row)),
  op("linalg.inv", "torch.linalg.inv(positive)", ({ positive }) => linalg.inv(positive)),
  op("linalg.inv batch", "torch.linalg.inv(systems)", ({ systems }) => linalg.inv(systems)),
  op("linalg.det", "torch.linalg.det(positive)", ({ positive }) => linalg.det(positive)),
  op("linalg.cholesky", "torch.linalg.cholesky(positive)", ({ positive }) => linalg.cholesky(positive)),
  op("linalg.qr", "torch.linalg.qr(tall).Q", ({ tall }) => only(linalg.qr(tall), "q")),
  // Its values lie so close together that their gradients are ill-conditioned.
  op("linalg.eigh", "torch.linalg.eigh(positive)[0]", (t) => only(linalg.eigh(t.positive), "values"), {
    isUnchecked: true,
  }),
  op("linalg.svd", "torch.linalg.svd(tall, full_matrices=False).S", ({ tall }) => only(linalg.svd(tall), "s")),
  op("linalg.lstsq", "torch.linalg.lstsq(tall, targets).solution", (t) => linalg.lstsq(t.tall, t.targets)),
  op(
    "linalg.pca",
    "torch.linalg.svd(tall - tall.mean(0), full_matrices=False).S[:2] ** 2 / (len(tall) - 1)",
    ({ tall }) => only(linalg.pca(tall, 2), "variances"),
  ),
];

function decay(carry: gb.Tensor, entry: gb.Tensor): [gb.Tensor, gb.Tensor] {
  const next = carry.mul(0.5).add(entry).tanh();
  return [next, next];
}

export const products: Op[] = [
  ...multiplying.map((each) => ({ ...each, isProduct: true })),
  ...factoring.map((each) => ({ ...each, limit: 512 })),
  op("rope", "rope(q, steps)", ({ q, steps }) => gb.rope(q, steps)),
  op("scan", "decay(x, row)", ({ x, row }) => only(gb.scan(decay, row, x), 1), { limit: 1024 }),
  op("fft.rfft", "torch.view_as_real(torch.fft.rfft(x))", ({ x }) => fft.rfft(x)),
  op("fft.rfft vector", "torch.view_as_real(torch.fft.rfft(long))", ({ long }) => fft.rfft(long)),
  op("fft.rfft of primes", "torch.view_as_real(torch.fft.rfft(prime))", ({ prime }) => fft.rfft(prime)),
  op("fft.irfft", "torch.fft.irfft(torch.view_as_complex(bins.contiguous()))", ({ bins }) => fft.irfft(bins)),
  op(
    "fft.stft",
    "torch.view_as_real(torch.stft(long, n, window=row, return_complex=True))",
    ({ long, row }, { n }) => fft.stft(long, { size: n, window: row }),
  ),
];
