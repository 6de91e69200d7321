// Linear algebra, `gb.linalg`. Every function takes a batch of matrices in the last two axes.

export { type Eigh, eigh, type Pca, pca, type Svd, svd } from "./spectral.ts";
export { det, inv, lstsq, solve } from "./systems.ts";
export { cholesky, type Qr, qr } from "./triangular.ts";
