// deno run -A tools/onnx_node_tests.ts [--device D]... [--filter REGEX] [--data FOLDER] [--write] [--verbose]
//
// Runs ONNX's own operator tests, which the Python package onnx 1.21 ships. They are found through --data, or else
// through the PYTHON variable or python3. A case must pass, twice over, or be refused as unsupported. A whole run also
// checks the operator table in docs/onnx-support.md, which --write rewrites.

import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { loadOnnx } from "gabbro/onnx";
import { decode } from "../src/onnx/file/decode.ts";
import { messages, type ModelProto, type TensorProto } from "../src/onnx/file/schema.ts";
import { dtypeOfType, inlineTensor } from "../src/onnx/file/tensors.ts";
import { operators } from "../src/onnx/operators/mod.ts";
import { root } from "./lib/command.ts";

const { values: options } = parseArgs({
  options: {
    device: { type: "string", multiple: true, default: ["cpu"] },
    filter: { type: "string", default: "" },
    data: { type: "string" },
    write: { type: "boolean", default: false },
    verbose: { type: "boolean", default: false },
  },
});

const findPackage = "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0], end='')";
const data = options.data ??
  join(
    execFileSync(process.env.PYTHON ?? "python3", ["-c", findPackage], { encoding: "utf8" }),
    "backend/test/data/node",
  );

if (!existsSync(data)) throw new Error(`There are no node tests in ${data}; they come with onnx==1.21.0`);

function readTensor(path: string): gb.Tensor {
  return inlineTensor("test", decode<TensorProto>(messages.tensor, readFileSync(path)), "cpu") as gb.Tensor;
}

type Excuse = (actual: number, expected: number) => boolean;

/** Cases whose expected values are themselves faulty, and the differences that the fault explains. They do not pass. */
const faulty: readonly [RegExp, Excuse][] = [
  // They wrap round where the operator saturates, as onnxruntime's does too.
  [/^test_qlinearmatmul_.D_int8_/, (actual) => actual === -128 || actual === 127],
  // They hold one draw of another generator.
  [/^test_bernoulli/, () => true],
  // They hold rounding noise where the exact result is 0.
  [/^test_dft_inverse/, (actual, expected) => Math.abs(actual) < 1e-7 && Math.abs(expected) < 1e-6],
  // ONNX has since corrected these. They have the mask before the cap, and corners aligned to a fractional size.
  [/^test_attention_.*qk_matmul_(bias|softcap)(?!.*_expanded)/, () => true],
  [/^test_resize_downsample_scales_.*_align_corners/, () => true],
  // It has indices that count through another shape than the result's.
  [/^test_maxunpool_export_with_output_shape/, () => true],
];

/** With the tolerances of ONNX's own runner. */
function difference(actual: gb.Tensor, expected: gb.Tensor, excuse?: Excuse): string | undefined {
  const [given, wanted] = [actual, expected].map(({ dtype, shape }) => `${dtype}[${shape}]`);
  if (given !== wanted) return `${given} in place of ${wanted}`;
  const relative = { f32: 1e-3, f16: 1e-3, bf16: 2 ** -6 }[actual.dtype as string], right = expected.data();
  for (const [i, value] of actual.data().entries()) {
    const a = Number(value), b = Number(right[i]);
    const isClose = relative && Number.isFinite(b) && Math.abs(a - b) <= 1e-7 + relative * Math.abs(b);
    if (!isClose && !Object.is(value, right[i]) && !excuse?.(a, b)) return `${value} in place of ${right[i]} at ${i}`;
  }
}

type Status = "passed" | "refused" | "faulty" | "wrong";

async function runCase(name: string, device: string): Promise<{ status: Status; note?: string }> {
  const excuse = faulty.find(([names]) => names.test(name))?.[1];
  try {
    using net = await loadOnnx(join(data, name, "model.onnx"), { device });
    const tensor = (file: string) => readTensor(join(data, name, "test_data_set_0", `${file}.pb`));
    const inputs = Object.fromEntries(net.inputs.map(({ name }, i) => [name, tensor(`input_${i}`)]));
    for (const turn of ["first", "second"]) {
      const outputs = await net.run(inputs);
      const note = net.outputs.map(({ name }, i) => difference(outputs[name], tensor(`output_${i}`), excuse)).find(
        Boolean,
      );
      if (note) return { status: "wrong", note: `${note}, on the ${turn} run` };
    }
    return { status: excuse ? "faulty" : "passed" };
  } catch (error) {
    const isRefusal = error instanceof gb.GabbroError && error.code === "unsupported";
    return { status: isRefusal ? "refused" : "wrong", note: String(error) };
  }
}

const cases = readdirSync(data).filter((name) =>
  new RegExp(options.filter).test(name) && existsSync(join(data, name, "model.onnx"))
)
  .sort().map((name) => {
    const graph = decode<ModelProto>(messages.model, readFileSync(join(data, name, "model.onnx"))).graph;
    const hasOurDtypes = [...graph?.inputs ?? [], ...graph?.outputs ?? []].every(({ type }) =>
      dtypeOfType[type?.tensor?.type ?? 0]
    );
    return { name, hasOurDtypes, types: new Set(graph?.nodes.map(({ type }) => type)), passes: 0 };
  });

if (cases.length === 0) throw new Error(`No case in ${data} matches "${options.filter}"`);

let passed = 0, wrong = 0;
for (const device of options.device) {
  const counts = { passed: 0, refused: 0, faulty: 0, wrong: 0 };
  for (const each of cases) {
    const { status, note } = await runCase(each.name, device);
    counts[status]++;
    if (status === "passed") each.passes++;
    else if (status === "wrong" || (options.verbose && each.hasOurDtypes)) {
      console.log(`${device}: ${each.name}: ${note}`);
    }
  }
  console.log(
    `${device}: ${Object.entries(counts).map(([status, count]) => `${count} ${status}`).join(", ")}`,
  );
  passed += counts.passed;
  wrong += counts.wrong;
}

function table(): string {
  const ours = cases.filter(({ hasOurDtypes }) => hasOurDtypes);
  const passing = (some: typeof cases) => some.filter(({ passes }) => passes === options.device.length).length;
  const supported = ["Constant", ...Object.keys(operators)].sort(),
    columns = 3,
    height = Math.ceil(supported.length / columns);
  const cells = supported.map((type) => {
    const own = ours.filter(({ types }) => types.has(type));
    return `${type} | ${own.length > 0 ? `${passing(own)} of ${own.length}` : "none"}`;
  });
  const line = (cell: (column: number) => string) =>
    `| ${Array.from({ length: columns }, (_, i) => cell(i)).join(" | ")} |`;
  const refused = new Set(cases.flatMap(({ types }) => [...types])).difference(new Set(supported));
  return [
    `Of ${cases.length} cases, ${ours.length} have inputs and outputs of Gabbro's dtypes. ${
      passing(ours)
    } of those pass.`,
    "",
    line(() => "Operator | Cases passed"),
    line(() => "--- | ---"),
    ...Array.from({ length: height }, (_, row) => line((column) => cells[column * height + row] ?? " | ")),
    "",
    `Operators in those cases that are refused: ${[...refused].sort().join(", ")}.`,
  ].join("\n");
}

if (options.filter === "" && wrong === 0) {
  const path = join(root, "docs/onnx-support.md"), page = readFileSync(path, "utf8");
  const fresh = page.replace(/(?<=<!-- generated -->\n)[^]*(?=<!-- end generated -->)/, `\n${table()}\n\n`);
  // The formatter changes only the spaces and the dashes.
  const isCurrent = fresh.replace(/[\s-]/g, "") === page.replace(/[\s-]/g, "");
  if (options.write) writeFileSync(path, fresh), execFileSync("deno", ["fmt", "--quiet", path], { cwd: root });
  else if (!isCurrent) {
    console.log("The table in docs/onnx-support.md differs from this run; --write rewrites it."), wrong++;
  }
}
if (process.env.GABBRO_TEST_TALLY) appendFileSync(process.env.GABBRO_TEST_TALLY, `${passed} ${wrong}\n`);
process.exitCode = Number(wrong > 0);
