import { join as joinPath } from "node:path";
import { test } from "node:test";
import { assert, assertEquals, assertMatch } from "@std/assert";
import * as gb from "gabbro";
import { join } from "gabbro/distributed";
import { assertFails, flat } from "../support/close.ts";
import { assertRefuses } from "../support/files.ts";
import { runCommand, scriptCommand, temporaryFolder } from "../support/subprocess.ts";
import { launch, launcher, mpiTest, resultsOf, sizes } from "./launch.ts";

test("without a launcher the group is of one, and changes nothing", async () => {
  const group = await join(), x = gb.tensor([1, 2]);
  assertEquals([group.rank, group.size, group.localRank, group === await join()], [0, 1, 0, true]);
  for (const y of [group.allReduce(x, { op: "mean" }), group.broadcast(x), group.allGather(x)]) {
    assertEquals(y.toArray(), [1, 2]);
  }
  const trained = async (options: gb.FitOptions) => {
    gb.seed(1);
    const model = gb.sequential([gb.layers.dense({ units: 1 })]).compile({ loss: "mse", device: "cpu" });
    await model.fit(gb.randn([8, 2]), gb.randn([8]), { batchSize: 3, verbose: false, ...options });
    return Object.values(model.weights()).flatMap(flat);
  };
  assertEquals(await trained({ group }), await trained({}));
  await assertRefuses(trained({ group: join() as never }), "invalid_argument", /await join\(\)/);
  assertFails(() => group.broadcast(x, 1), "invalid_argument", /root/);
  assertFails(() => group.allReduce(x, { op: "product" as never }), "invalid_argument", /"sum"/);
  assertFails(gb.jit(() => group.barrier()), "tracing", /outside jit/);
});

test("under a launcher whose MPI is missing, joining says what to install", async () => {
  using folder = temporaryFolder();
  const env = { PMI_RANK: "0", PMI_SIZE: "2", GABBRO_MPI_LIBRARY: joinPath(folder.path, "libmpi.so") };
  const command = scriptCommand(new URL("programs/collectives.ts", import.meta.url), folder.path);
  const { status, stderr } = await runCommand(command, { env });
  assertEquals(status, 1);
  assertMatch(stderr, /install MPICH|on Windows use WSL/);
});

mpiTest("the other MPI's library is an error, whether or not it is installed", async () => {
  using folder = temporaryFolder();
  const isMpich = /HYDRA/.test((await runCommand([launcher as string, "--version"])).stdout);
  const env = { GABBRO_MPI_LIBRARY: isMpich ? "libmpi.so.40" : "libmpich.so.12" };
  const { status, stderr } = await launch(2, "collectives", [folder.path], env);
  assert(status !== 0);
  assertMatch(stderr, isMpich ? /install MPICH/ : /install Open MPI/);
});

for (const size of sizes) {
  mpiTest(`${size} ranks reduce, gather and broadcast`, async () => {
    const { results } = await resultsOf<Record<string, unknown>>(size, "collectives"), sum = size * (size + 1) / 2;
    results.forEach((found, rank) =>
      assertEquals(found, {
        place: [rank, size, rank],
        drawn: results[0].drawn,
        reduced: [[sum, size - sum], [sum / size, (size - sum) / size], [size, 0], [1, 1 - size]],
        integers: [size * (2 ** 24 + 1)],
        withNaN: ["NaN"],
        empty: [0, 2],
        broadcast: [size, 1 - size],
        gathered: results.map((_, each) => [2 * each + 2, 0 - 2 * each]),
        gradient: [sum, sum],
        large: [true, true, true],
      })
    );
  });
}

interface Faults {
  outcomes: Record<string, { error?: string; steps: number; weights: number[] }>;
  files: boolean[];
}

/** The steps that are taken, and the error on each rank. */
const expected: Record<string, [steps: number | undefined, error?: RegExp]> = {
  "weights from before joining": [12],
  stop: [2],
  abort: [2, /^aborted: /],
  callback: [2, /JSON/],
  "early stopping": [8],
  // Later steps are made before the host hears of it, but change nothing.
  overflow: [undefined, /^not_finite: .* batch 2/],
  "bad data": [1, /^not_finite: .*batch 2: x holds -Infinity/],
  "bad index": [1, /^index_out_of_range: /],
  "other shapes": [0, /differ in the weight "dense.kernel": rank 0 has f32 \[3, 2\], but rank \d has f32 \[3, 3\]/],
  "mixed samples of other lengths": [0, /^shape_mismatch: softmax: it mixes the samples .* pad those to one shape/],
  "other activation": [0, /differ in the layer "dense": .*tanh.*relu/],
  "other samples": [0, /differ in the samples: .* pass an iterable/],
  "other calls": [0, /out of step: rank 0 is at the start of predict, but rank \d is at barrier/],
  "other tensors": [0, /out of step: .*\[3\].*\[2\]/],
  checkpoint: [12],
};

for (const size of sizes.filter((each) => each > 1)) {
  mpiTest(`what goes wrong on one of ${size} ranks stops all at the same step, with the same weights`, async () => {
    const { results, stdout } = await resultsOf<Faults>(size, "faults");
    for (const [name, [steps, error = /^$/]] of Object.entries(expected)) {
      const first = results[0].outcomes[name];
      for (const { outcomes: { [name]: found } } of results) {
        assertMatch(found.error ?? "", error, `${name}: ${found.error}`);
        assertEquals(found.steps, steps ?? first.steps, name);
        if (steps !== 0) assertEquals(found.weights, first.weights, name);
        assert(found.weights.every(Number.isFinite), name);
      }
    }
    for (const { files } of results) assertEquals(files, files.map((_, rank) => rank === 0));
    assertEquals(stdout.match(/^Epoch \d/gm), ["Epoch 1", "Epoch 2", "Epoch 3"]);
  });
}

for (const size of sizes.length > 1 ? sizes.filter((each) => each > 1) : [2]) {
  const ways = { throws: /it has had enough/, "is killed": /./, "exits with 0": /rank \d is exiting/ };
  for (const [way, message] of Object.entries(ways)) {
    mpiTest(`one of ${size} ranks ${way}: the job fails, and the last checkpoint is whole`, async () => {
      using folder = temporaryFolder();
      const path = joinPath(folder.path, "model.safetensors");
      const { status, stdout, stderr } = await launch(size, "death", [path, way]);
      assert(status !== 0 && !/time ?(out|limit)|timed out/i.test(stdout + stderr), `${status} ${stdout}${stderr}`);
      assertMatch(stdout + stderr, message);
      using model = await gb.loadModel(path, { device: "cpu" });
      assert([2, 3].includes(model.completedEpochs));
    });
  }
}
