// The rows of pretrained models. `model` names a folder that peers/pretrained.py makes.

type Shape = readonly number[];

/** One call for each of `shapes`, after one that is not timed for each of `warmUp`. */
interface Encoding {
  readonly shapes: readonly Shape[];
  readonly warmUp?: readonly Shape[];
  readonly timesLoading?: boolean;
}

/** The encoder if there is one, a prompt of 8 and `tokens` steps; or with `cached`, only steps at that length. */
interface Decoding {
  readonly tokens: number;
  readonly cached?: number;
  readonly encoderFile?: string;
  readonly encoderShape?: Shape;
}

export interface PretrainedRow {
  readonly name: string;
  readonly model: string;
  readonly work: (Encoding | Decoding) & { readonly file: string };
  /** The figure is for one of this many calls. */
  readonly calls?: number;
  /** One value that rounds the other way moves all that follow it. */
  readonly isQuantized?: boolean;
}

const seq2seq = { file: "decoder_model_merged.onnx", encoderFile: "encoder_model.onnx" };
const decoders = {
  "smollm2": { file: "model.onnx" },
  "flan-t5-small": { ...seq2seq, encoderShape: [1, 48] },
  "whisper-tiny": { ...seq2seq, encoderShape: [1, 80, 3000] },
};

/** Single sentences, which take `lengths` lengths from 5 on in a scattered order. 37 divides no count here. */
function sentences(count: number, lengths: number): Shape[] {
  return Array.from({ length: count }, (_, i) => [1, 5 + i * 37 % lengths]);
}

function steady(name: string, model: string, file: string, shape: Shape, calls: number): PretrainedRow {
  const work = { file, warmUp: Array(3).fill(shape), shapes: Array(calls).fill(shape) };
  return { name, model, work, calls, isQuantized: file !== "model.onnx" };
}

/** With `quick`, each does about a fifth of its work. */
export function pretrainedRows(quick: boolean): PretrainedRow[] {
  const count = quick ? 40 : 200, few = count / 20;
  return [
    {
      name: `minilm ${count} sentences of ${count / 2} lengths, with loading`,
      model: "minilm",
      work: { file: "model.onnx", shapes: sentences(count, count / 2), timesLoading: true },
    },
    {
      name: `small-encoder ${count} lengths`,
      model: "small-encoder",
      work: { file: "model.onnx", shapes: sentences(count, count), warmUp: [[1, 3], [1, 4]] },
    },
    ...Object.entries(decoders).flatMap(([model, files]) => [
      { name: `${model} ${count} tokens`, model, work: { ...files, tokens: count } },
      { name: `${model} one token after 100`, model, work: { ...files, tokens: count / 2, cached: 100 } },
    ]),
    steady("minilm f32, 16 x 64", "minilm", "model.onnx", [16, 64], few),
    steady("minilm int8, 16 x 64", "minilm", "model_quantized.onnx", [16, 64], few),
    steady("minilm 4-bit, 16 x 64", "minilm", "model_q4.onnx", [16, 64], few),
    steady("resnet18 QDQ", "resnet18", "model_qdq.onnx", [1, 3, 224, 224], 4 * few),
    steady("resnet18 QOperator", "resnet18", "model_qoperator.onnx", [1, 3, 224, 224], 4 * few),
  ].map((row) => ({ ...row, name: `pretrained ${row.name}` }));
}
