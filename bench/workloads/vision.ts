// Training steps of image classifiers.

import * as gb from "gabbro";
import { applyDense, dense, labels, norm, type Tensors, weight, type Workload } from "./workload.ts";

function adamStep(forward: (tensors: Tensors) => gb.Tensor): Workload["build"] {
  return (tensors, options) => {
    const optimizer = gb.adam();
    return () => optimizer.minimize(() => gb.crossEntropy(forward(tensors), tensors.y), options);
  };
}

export function mlp(batch = 128, width = 256): Workload {
  return {
    name: batch === 128 && width === 256 ? "mlp" : `mlp batch ${batch} width ${width}`,
    kind: "mlp",
    settings: {},
    tensors: () => ({
      x: gb.rand([batch, 784]),
      y: labels([batch], 10),
      ...dense("first", 784, width),
      ...dense("second", width, width >> 1),
      ...dense("head", width >> 1, 10),
    }),
    build: adamStep((t) => applyDense(t, "head", applyDense(t, "second", applyDense(t, "first", t.x).relu()).relu())),
  };
}

export function cnn(batch = 128, filters = 32): Workload {
  const stage = (t: Tensors, name: string, x: gb.Tensor) =>
    gb.maxPool2d(gb.conv2d(x, t[`${name}.kernel`]).add(t[`${name}.bias`]).relu());
  const convolution = (name: string, inputs: number, outputs: number) => (
    { [`${name}.kernel`]: weight([3, 3, inputs, outputs]), [`${name}.bias`]: gb.param(gb.zeros([outputs])) }
  );
  return {
    name: batch === 128 && filters === 32 ? "cnn" : `cnn batch ${batch} filters ${filters}`,
    kind: "cnn",
    settings: {},
    tensors: () => ({
      x: gb.rand([batch, 28, 28, 1]),
      y: labels([batch], 10),
      ...convolution("first", 1, filters),
      ...convolution("second", filters, 2 * filters),
      ...dense("hidden", 25 * 2 * filters, 128),
      ...dense("head", 128, 10),
    }),
    build: adamStep((t) => {
      const features = stage(t, "second", stage(t, "first", t.x)).reshape([batch, -1]);
      return applyDense(t, "head", applyDense(t, "hidden", features).relu());
    }),
  };
}

/** The width of each of ResNet-18's blocks. One that widens also halves the image. */
const blockWidths = [64, 64, 128, 128, 256, 256, 512, 512];

/** The norm stays f32, as it does under PyTorch's autocast. */
function convNormTensors(name: string, size: number, inputs: number, outputs: number, dtype: gb.FloatDtype): Tensors {
  const statistics = { [`${name}.mean`]: gb.zeros([outputs]), [`${name}.variance`]: gb.ones([outputs]) };
  return { [`${name}.kernel`]: weight([size, size, inputs, outputs], dtype), ...norm(name, outputs), ...statistics };
}

function convNorm(t: Tensors, name: string, x: gb.Tensor, stride: number): gb.Tensor {
  const kernel = t[`${name}.kernel`];
  return gb.batchNorm(gb.conv2d(x, kernel, { stride, padding: kernel.shape[0] >> 1 }), {
    weight: t[`${name}.weight`],
    bias: t[`${name}.bias`],
    runningMean: t[`${name}.mean`],
    runningVar: t[`${name}.variance`],
    training: true,
  });
}

export function resnet18Train(batch = 64, dtype: gb.FloatDtype = "f32"): Workload {
  return {
    name: `resnet18-train${batch === 64 ? "" : ` batch ${batch}`}${dtype === "f32" ? "" : ` ${dtype}`}`,
    kind: "resnet18_train",
    settings: { dtype },
    gpuOnly: batch > 8,
    tensors: () =>
      Object.assign(
        {
          x: gb.randn([batch, 224, 224, 3], { dtype }),
          y: labels([batch], 1000),
          ...convNormTensors("stem", 7, 3, 64, dtype),
          ...dense("head", 512, 1000, dtype),
        },
        ...blockWidths.map((width, block) => {
          const inputs = blockWidths[block - 1] ?? 64;
          const shortcut = inputs === width ? {} : convNormTensors(`${block}.shortcut`, 1, inputs, width, dtype);
          return {
            ...convNormTensors(`${block}.first`, 3, inputs, width, dtype),
            ...convNormTensors(`${block}.second`, 3, width, width, dtype),
            ...shortcut,
          };
        }),
      ),
    build: adamStep((t) => {
      let x = gb.maxPool2d(convNorm(t, "stem", t.x, 2).relu(), { poolSize: 3, stride: 2, padding: 1 });
      for (const block of blockWidths.keys()) {
        const widens = `${block}.shortcut.kernel` in t;
        const shortcut = widens ? convNorm(t, `${block}.shortcut`, x, 2) : x;
        x = convNorm(t, `${block}.second`, convNorm(t, `${block}.first`, x, widens ? 2 : 1).relu(), 1).add(shortcut)
          .relu();
      }
      return applyDense(t, "head", x.mean([1, 2]));
    }),
  };
}
