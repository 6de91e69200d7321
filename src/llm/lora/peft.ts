// Adapters as PEFT saves them: a folder with adapter_config.json and adapter_model.safetensors.

import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { detach, GabbroError, param, scope, type Tensor } from "../../../mod.ts";
import { withIo } from "../../io/errors.ts";
import { readJsonObject } from "../../io/json.ts";
import { replaceFile } from "../../io/output.ts";
import { readSafetensors, writeSafetensors } from "../../io/safetensors.ts";
import { persistent } from "../../ops/create.ts";
import { isRecord, shown } from "../../tensor/arguments.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { sameShape } from "../../tensor/layout.ts";
import { Fields } from "../checkpoint/fields.ts";
import type { Decoder } from "../decoder/decoder.ts";
import type { Projection } from "../decoder/projection.ts";
import { type Adapter, lastPart, mostRank, type Pair, parametersOf, rankOf } from "./adapter.ts";

const configFile = "adapter_config.json";
const weightsFile = "adapter_model.safetensors";

/** Settings that change no result: notes, ways to begin training, and choices of modules, which the weights show. */
const immaterial: readonly string[] = [
  ...["auto_mapping", "peft_version", "base_model_name_or_path", "revision", "inference_mode", "runtime_config"],
  ...["target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out", "eva_config"],
  ...["megatron_core", "qalora_group_size"],
];

/** The other ways to begin, such as PiSSA, change the base model's weights too. */
const plainBeginnings: readonly unknown[] = [undefined, true, false, "gaussian", "eva", "orthogonal"];

/** The model that PEFT is to load under an adapter. A GGUF file names none. */
export interface Base {
  /** Its repository or folder. */
  readonly name: string;
  /** Its text model lies inside one that also sees images, as Gemma 3's may. */
  readonly isNested: boolean;
}

/** What transformers calls a projection of that model. */
function moduleOf({ name }: Projection, base: Base | undefined): string {
  return base?.isNested ? name.replace(/^model\./, "model.language_model.") : name;
}

export async function writeAdapter(
  op: string,
  folder: string,
  adapter: Adapter,
  decoder: Decoder,
  base?: Base,
): Promise<void> {
  using held = new DisposableStack();
  const snapshots = Object.entries(parametersOf(adapter, (each) => moduleOf(each, base))).map((
    [name, x],
  ) => [name, held.use(persistent(() => detach(x)))]);
  const config = new TextEncoder().encode(`${JSON.stringify(configOf(adapter, decoder, base), null, 2)}\n`);
  await withIo(op, `make the folder ${folder}`, () => mkdir(folder, { recursive: true }));
  await writeSafetensors(op, join(folder, weightsFile), Object.fromEntries(snapshots), { metadata: { format: "pt" } });
  await replaceFile(op, join(folder, configFile), (write) => write(config));
}

function configOf(
  { pairs, dropout, isRankStabilized }: Adapter,
  decoder: Decoder,
  base: Base | undefined,
): object {
  const exceptions = (valueOf: (pair: Pair) => number): Record<string, number> => {
    const others = pairs.filter((pair) => valueOf(pair) !== valueOf(pairs[0]));
    return Object.fromEntries(others.map((pair) => [moduleOf(pair.projection, base), valueOf(pair)]));
  };
  return {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base?.name ?? null,
    r: rankOf(pairs[0]),
    lora_alpha: pairs[0].alpha,
    lora_dropout: dropout,
    use_rslora: isRankStabilized,
    bias: "none",
    // Short names would take in the layers for images too.
    target_modules: base?.isNested
      ? pairs.map(({ projection }) => moduleOf(projection, base))
      : targetsOf(pairs, [...decoder.projections.values()]),
    rank_pattern: exceptions(rankOf),
    alpha_pattern: exceptions(({ alpha }) => alpha),
    inference_mode: true,
  };
}

/** Other programs expect names such as `q_proj`, which serve if every layer has that projection adapted. */
function targetsOf(pairs: readonly Pair[], all: readonly Projection[]): string[] {
  const adapted = new Set(pairs.map(({ projection }) => projection));
  return [...Map.groupBy(all, ({ name }) => lastPart(name))].flatMap(([kind, ofKind]) => {
    const chosen = ofKind.filter((each) => adapted.has(each));
    return chosen.length === ofKind.length ? [kind] : chosen.map(({ name }) => name);
  });
}

export async function readAdapter(
  op: string,
  folder: string,
  decoder: Decoder,
  signal?: AbortSignal,
): Promise<Adapter> {
  const files = await withIo(op, `read the folder ${folder}`, () => readdir(folder));
  if (!files.includes(weightsFile) && files.includes("adapter_model.bin")) {
    throw new GabbroError("unsupported", `${op}: the weights in ${folder} are pickled; save them again with PEFT`);
  }
  const configPath = join(folder, configFile);
  const settings = settingsOf(new Fields(configPath, await readJsonObject(op, configPath), "", op));
  const path = join(folder, weightsFile), { tensors } = await readSafetensors(op, path, { device: "cpu", signal });
  using held = new DisposableStack();
  for (const x of Object.values(tensors)) held.use(x);

  const problem = (code: "invalid_file" | "unsupported" | "shape_mismatch", text: string): GabbroError => {
    return new GabbroError(code, `${op}: ${path} ${text}`);
  };
  const modules = Map.groupBy(Object.keys(tensors), (name) => {
    const module = /^(?:base_model\.model\.)?(.+)\.lora_[AB]\.weight$/.exec(name)?.[1];
    if (module) return module;
    // PEFT adds a copy of lm_head to its adapter, and nothing says whether that has been changed.
    const advice = name.includes(".base_layer.") ? "; if it is unchanged, save with save_embedding_layers=False" : "";
    const supported = "only lora_A and lora_B of projections are supported";
    throw problem("unsupported", `has the weight "${name}", but ${supported}${advice}`);
  });
  if (modules.size === 0) throw problem("invalid_file", "has no weights");
  const stored = Array.from(modules, ([module, names]) => {
    // A nested text model's name has stood at two places in transformers' versions.
    const projection = decoder.projections.get(module.replace("language_model.", ""));
    if (!projection) {
      const reason = module.includes(".experts.")
        ? "but experts cannot be adapted"
        : "which is none of this model's projections";
      throw problem("unsupported", `adapts "${module}", ${reason}`);
    }
    const rank = settings.rankOf(module), shapes = { A: [rank, projection.inputs], B: [projection.outputs, rank] };
    const [a, b] = Object.entries(shapes).map(([half, shape]) => {
      const name = names.find((each) => each.endsWith(`${half}.weight`));
      if (!name || !isFloat(tensors[name].dtype)) {
        throw problem("invalid_file", `has no float lora_${half} for "${module}"`);
      }
      if (sameShape(tensors[name].shape, shape)) return tensors[name];
      const expected = `this model, at rank ${rank}, needs ${shown(shape)}`;
      throw problem("shape_mismatch", `has "${name}" of shape ${shown(tensors[name].shape)}, but ${expected}`);
    });
    return { projection, a, b, alpha: settings.alphaOf(module) };
  });
  const parameter = (x: Tensor): Tensor => persistent(() => scope(() => param(x.cast("f32").to(decoder.device))));
  const pairs = stored.map((pair) => ({ ...pair, a: parameter(pair.a), b: parameter(pair.b) }));
  return { pairs, dropout: settings.dropout, isRankStabilized: settings.isRankStabilized };
}

/** Refuses any setting that is in use and not understood, so that a new variant is never taken for plain LoRA. */
function settingsOf(config: Fields) {
  config.choice("peft_type", { LORA: true });
  config.choice("task_type", { CAUSAL_LM: true }, "CAUSAL_LM");
  config.choice("bias", { none: true }, "none");
  if (!plainBeginnings.includes(config.get("init_lora_weights"))) {
    throw config.unsupported(
      "init_lora_weights",
      "it changes the base model, so convert the adapter to plain LoRA with PEFT",
    );
  }
  const rank = (fields: Fields, key: string): number => fields.integer(key, 1, mostRank);
  const settings = {
    rankOf: byPattern(config.section("rank_pattern"), config.integer("r", 1, mostRank, 8), rank),
    alphaOf: byPattern(
      config.section("alpha_pattern"),
      config.number("lora_alpha", 8),
      (fields, key) => fields.number(key),
    ),
    dropout: config.number("lora_dropout", 0),
    isRankStabilized: config.flag("use_rslora"),
  };
  if (settings.dropout < 0 || settings.dropout >= 1) {
    throw config.invalid("lora_dropout", "it must be from 0 to below 1");
  }
  const isInUse = (value: unknown): boolean => {
    return Array.isArray(value) || isRecord(value) ? Object.keys(value).length > 0 : Boolean(value);
  };
  const unknown = config.unread().find((key) => !immaterial.includes(key) && isInUse(config.get(key)));
  if (unknown !== undefined) throw config.unsupported(unknown, "Gabbro has plain LoRA and rsLoRA");
  return settings;
}

/** Each key of `patterns` is a regular expression for the end of a module's name, and the first that matches counts. */
function byPattern(
  patterns: Fields,
  usual: number,
  read: (fields: Fields, key: string) => number,
): (module: string) => number {
  const rules = Object.keys(patterns.values).map((key) => {
    // A repeated group, or many repeats, could take for ever to match.
    if (!/\)[*+{]/.test(key) && key.split(/[*+{?]/).length <= 4) {
      try {
        return { pattern: new RegExp(`(?:^|\\.)(?:${key})$`), value: read(patterns, key) };
      } catch (error) {
        if (!(error instanceof SyntaxError)) throw error;
      }
    }
    throw patterns.unsupported(key, "its key must be a name or a simple regular expression");
  });
  return (module) => rules.find(({ pattern }) => pattern.test(module))?.value ?? usual;
}
