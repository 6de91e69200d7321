// Factorisations at sizes that reach their blocked paths, held to the identities that define them, and their errors.
// pytorch.test.ts has the values and gradients.

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import { assertClose, assertFails } from "../support/close.ts";
import { testDevices, vulkanTest } from "../support/devices.ts";
import { numbers } from "../support/fixtures.ts";
import * as gb from "gabbro";

const { cholesky, det, eigh, inv, lstsq, pca, qr, solve, svd } = gb.linalg;
const cpu = { device: "cpu" };
const matrix = (rows) => gb.tensor(rows, cpu);
const seeded = (seed, ...shape) => gb.tensor(numbers(seed, { shape }), { shape, ...cpu });
const gram = (a) => a.transpose().matmul(a);

function hilbert(n) {
  return gb.tensor(Float32Array.from({ length: n * n }, (_, i) => 1 / (Math.floor(i / n) + i % n + 1)), {
    shape: [n, n],
    ...cpu,
  });
}

/** Beside `size`, the difference is no more than the rounding of the f32 products that the test takes. */
function assertNear(found, wanted, what, size = gb.norm(wanted).item()) {
  const error = gb.norm(found.sub(wanted)).item();
  assert(error <= 1e-6 * size, `${what}: off by ${error} in ${size}`);
}

function assertOrthonormal(columns, what) {
  assertNear(gram(columns), gb.eye(columns.shape[1], cpu), what, columns.square().sum().item());
}

/** Of full rank, of rank 3, with every column alike, and all zeros. */
function samples(m, n) {
  const thin = seeded(1, m, 3).matmul(seeded(2, 3, n));
  return [seeded(m + n, m, n), thin, gb.ones([m, n], cpu), gb.zeros([m, n], cpu)];
}

const shapes = [[1, 7], [17, 17], [33, 70], [131, 45], [263, 263], [1500, 70]];

test("solve, inv and cholesky leave only rounding, however ill-conditioned the matrix", () => {
  for (const a of [...[1, 16, 17, 50, 397].map((n) => seeded(n, n, n)), hilbert(8), hilbert(60)]) {
    const [n] = a.shape, b = seeded(3, n, 5), x = solve(a, b), inverse = inv(a), size = gb.norm(a).item();
    assertNear(a.matmul(x), b, `solve ${n}`, size * gb.norm(x).item() / 8);
    assertNear(a.matmul(inverse), gb.eye(n, cpu), `inv ${n}`, size * gb.norm(inverse).item() / 8);
    const positive = gram(a).add(gb.eye(n, cpu)), l = cholesky(positive.tril());
    assertNear(gram(l.tril().transpose()), positive, `cholesky ${n}`);
    assertClose(l.triu(1).abs().max(), [0], 0);
  }
});

test("qr and svd give orthonormal factors whose product is the matrix, at any rank", () => {
  for (const a of [...shapes.flatMap(([m, n]) => samples(m, n)), hilbert(40)]) {
    const { q, r } = qr(a), { u, s, vh } = svd(a), values = Array.from(s.data());
    assertNear(q.matmul(r), a, `qr ${a.shape}`);
    assertClose(r.tril(-1).abs().max(), [0], 0);
    assertNear(u.mul(s).matmul(vh), a, `svd ${a.shape}`);
    for (const columns of [q, u, vh.transpose()]) assertOrthonormal(columns, `a basis of ${a.shape}`);
    assertEquals(values, values.map(Math.abs).sort((x, y) => y - x));
  }
});

test("eigh diagonalises from the lower triangle, with repeated values too", () => {
  for (const n of [1, 2, 9, 40, 263]) {
    for (const a of [...samples(n, n).map((x) => x.add(x.transpose())), gb.eye(n, cpu), hilbert(n)]) {
      const { values, vectors } = eigh(a.tril().add(gb.full([n, n], NaN, cpu).triu(1)));
      assertNear(vectors.mul(values).matmul(vectors.transpose()), a, `eigh ${n}`);
      assertOrthonormal(vectors, `vectors of ${n}`);
      assertEquals(values.data(), values.data().toSorted((x, y) => x - y));
    }
  }
});

test("lstsq leaves a residual that the matrix cannot reach, and takes the shortest solution", () => {
  for (const [m, n] of shapes) {
    for (const a of samples(m, n)) {
      const b = seeded(5, m, 9), x = lstsq(a, b), [size, length] = [a, x].map((each) => gb.norm(each).item());
      const scale = size * (size * length + gb.norm(b).item());
      assertNear(a.transpose().matmul(a.matmul(x)), a.transpose().matmul(b), `normal equations ${a.shape}`, scale);
    }
    assertClose(lstsq(gb.ones([m, n], cpu), gb.full([m], n, cpu)), Array(n).fill(1));
  }
  // A column in small units is no sign of low rank.
  assertClose(lstsq(matrix([[1e6, 0], [1e6, 2 ** -20], [0, 2 ** -20]]), matrix([1e6, 1e6 + 1, 1])), [1, 2 ** 20]);
});

test("huge and tiny elements neither overflow nor vanish", () => {
  for (const scale of [2 ** 120, 2 ** -120]) {
    const a = matrix([[3, 0], [4, 5]]).mul(scale);
    assertClose(svd(a).s.div(scale), [Math.sqrt(45), Math.sqrt(5)]);
    assertClose(qr(a).r.div(scale), [-5, -4, 0, 3]);
    assertClose(inv(a).mul(scale), [1 / 3, 0, -4 / 15, 1 / 5]);
  }
  assertClose(det(gb.diag(matrix([...Array(20).fill(2 ** 100), ...Array(20).fill(2 ** -100)]))), [1]);
});

test("a singular or indefinite matrix is an error that names it, eager or jitted", () => {
  const singular = matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]), good = gb.eye(3, cpu);
  assertFails(() => inv(singular), "singular_matrix", /linalg.inv: the matrix is singular/);
  assertFails(() => solve(gb.stack([good, singular]), matrix([1, 2, 3])), "singular_matrix", /matrix 1 of the batch/);
  assertFails(() => inv(seeded(1, 70, 69).round().matmul(seeded(2, 69, 70).round())), "singular_matrix");
  for (const rows of [[[1, 2], [2, 1]], [[2, 2], [2, 2]], [[0]], [[-1]], [[NaN]]]) {
    assertFails(() => cholesky(matrix(rows)), "singular_matrix", /not positive definite/);
  }
  const total = gb.zeros([3, 3], cpu);
  using add = gb.jit((a) => total.assign(total.add(inv(a))).sum());
  assertFails(() => add(singular).item(), "singular_matrix", /singular/);
  assertEquals(add(good).item(), 3);
});

test("the determinant of a singular matrix is 0, and its gradient the cofactors", () => {
  const { value, grad } = gb.valueAndGrad(det)(matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]));
  assertClose(value, [0], 0);
  assertClose(grad, [-3, 6, -3, 6, -12, 6, -3, 6, -3]);
  assertClose(gb.grad(det)(matrix([[0, 1], [0, 0]])), [0, 0, -1, 0]);
});

test("a triangular matrix is solved however ill-conditioned, and its determinant is its diagonal's product", () => {
  gb.seed(3);
  // The inverse of the lower one has elements of up to 3 ** 39.
  const n = 41, lower = gb.tril(gb.full([n, n], -2), -1).add(gb.diag(gb.rand([n]).mul(0.2).add(0.9)));
  for (const given of [lower, lower.transpose()]) {
    const a = gb.param(given), b = gb.param(gb.ones([n]));
    assertClose(gb.linalg.det(a), gb.diag(a).prod(), 1e-5);
    const x = gb.withGradTape(() => gb.linalg.solve(a, b).mul(1e-20).sum());
    // The sum is linear in b, which is ones.
    assertClose((gb.backward(x).get(b) as gb.Tensor).sum(), x, 1e-5);
  }
  const signs = gb.tril(gb.randn([120, 120]).mul(3), -1).add(gb.eye(120));
  assertClose(gb.linalg.det(signs), gb.tensor(1), 0);
});

test("equal values spoil no gradient that does not depend on their vectors", () => {
  assertClose(gb.grad((a) => eigh(a).values.sum())(gb.eye(2, cpu)), [1, 0, 0, 1]);
  assertClose(gb.grad((a) => svd(a).s.sum())(gb.eye(2, cpu)), [1, 0, 0, 1]);
  const line = matrix([[1, 0, 0], [-1, 0, 0], [0, 0, 0], [0, 0, 0]]);
  assertClose(gb.grad((x) => pca(x, 1).components.sum())(line), [0, 0.5, 0.5, 0, -0.5, -0.5, 0, 0, 0, 0, 0, 0]);
});

test("a NaN spoils its own matrix and no other", () => {
  const batch = matrix([[[NaN, 1], [1, 2]], [[2, 0], [0, 2]]]), b = matrix([2, 2]);
  for (const y of [inv(batch), det(batch), qr(batch).r, svd(batch).s, eigh(batch).values, lstsq(batch, b)]) {
    assertEquals(gb.any(gb.isNaN(y.reshape([2, -1])), 1).toArray().map(Number), [1, 0]);
  }
});

test("the bits depend on neither the threads nor the batch", () => {
  for (const batch of [seeded(1, 40, 20, 20), seeded(2, 2, 400, 400)]) {
    const results = (a) => [inv(a), svd(a).u].map((y) => y.slice([-1]).data());
    const previous = gb.setThreads(1), alone = results(batch.slice([-1]));
    gb.setThreads(previous);
    assertEquals(results(batch), alone);
  }
});

test("wrong shapes and counts are refused", () => {
  const wide = seeded(1, 2, 3);
  for (const op of [inv, det, cholesky, eigh]) assertFails(() => op(wide), "shape_mismatch", /square.*\[2, 3\]/);
  for (const op of [qr, svd]) assertFails(() => op(matrix([1, 2])), "shape_mismatch", /needs a matrix/);
  assertFails(() => lstsq(wide, matrix([1, 2, 3])), "shape_mismatch", /b must have shape \[2\]/);
  assertFails(() => pca(wide, 3), "invalid_argument", /at most 2 components/);
  assertFails(() => pca(seeded(1, 1, 3), 1), "shape_mismatch", /at least 2 samples/);
  assertFails(() => qr(wide, "complete"), "invalid_argument", /at most 1 argument/);
});

test("a model may use them on its symbolic tensors", async () => {
  const x = gb.input({ shape: [2, 2] });
  using model = gb.model({ inputs: x, outputs: solve(x, svd(x).u).square().sum([1, 2]) });
  assertClose(await model.predict(gb.tensor([[[2, 0], [0, 4]]], { device: testDevices[0] })), [1 / 4 + 1 / 16]);
});

vulkanTest("a GPU tensor is factorised in a stage on the CPU, and its errors are the same", () => {
  const a = gb.tensor([[1, 2], [2, 4]], { device: "vulkan" });
  assertFails(() => inv(a), "singular_matrix", /singular/);
  assertFails(() => gb.scan((x, each) => [solve(each, x), x], a, gb.stack([a])), "unsupported", /runs on the CPU/);
  using invert = gb.jit((x) => inv(x));
  assertFails(() => invert(a).data(), "singular_matrix", /singular/);
  assertEquals(invert(gb.tensor([[1, 0], [0, 4]], { device: "vulkan" })).device, a.device);
});
