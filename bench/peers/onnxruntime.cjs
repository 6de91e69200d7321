// onnxruntime-node's side of the benchmark. Usage: node onnxruntime.cjs THREADS FOLDER
// It is no dependency: run `npm install onnxruntime-node` in that folder.

const { readFileSync } = require("node:fs");
const process = require("node:process");
const { createInterface } = require("node:readline");

function load() {
  try {
    return require(require.resolve("onnxruntime-node", { paths: [process.argv[3]] }));
  } catch {
    console.error(`it is not installed in ${process.argv[3]}`);
    process.exit(1);
  }
}

const ort = load();
let run;

async function prepare({ kind, settings, file, checkedElements }) {
  if (kind !== "onnx") return {};
  const options = { intraOpNumThreads: Number(process.argv[2]), graphOptimizationLevel: "all" };
  const session = await ort.InferenceSession.create(settings.model, options);
  const inputs = Object.fromEntries(
    JSON.parse(readFileSync(file, "utf8")).map((
      { name, type, shape, values },
    ) => [name, new ort.Tensor(type, values, shape)]),
  );
  run = () => session.run(inputs);
  const { data } = (await run()).output, step = Math.ceil(data.length / checkedElements) | 1;
  return { "": { check: [...data.filter((_, i) => i % step === 0)] } };
}

async function seconds(calls) {
  const start = performance.now();
  for (let i = 0; i < calls; i++) await run();
  return (performance.now() - start) / 1000;
}

async function serve() {
  console.log(JSON.stringify(ort.env.versions.node));
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    console.log(JSON.stringify(await (request.kind ? prepare(request) : seconds(request.calls))));
  }
}

serve().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
