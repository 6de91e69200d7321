// ONNX does not say which of its float initializers were trained. PyTorch's newer exporter leaves a note; otherwise
// that is worked out from how each is used, and from its name and contents.

import { sliceAxis } from "../../ops/axes.ts";
import type { Shape } from "../../tensor/layout.ts";
import { tidy } from "../../tensor/scope.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EntryProto, GraphProto } from "../file/schema.ts";
import { type Graph, type Step, usesOf } from "./graph.ts";
import { strongestUses, Use } from "./uses.ts";

/** Training changes only a parameter, and a statistic: the running mean or variance of one batch norm. */
export type Role = "parameter" | "statistic" | "constant" | "mask";

export interface Roles {
  /** False for what decides a shape or how an operator works, and for a plain number. */
  isWeight(name: string, shape: Shape): boolean;
  of(name: string, weight: Tensor): Role;
}

const anyWord = (words: string) => new RegExp(`(?<![a-z])(${words})(?![a-z])`, "i");
const parameterNames = /weight|bias|kernel|gamma|beta|token|emb|^pos$|^log/i;
const scalarParameterNames = /^(weight|bias|gamma|beta|logit_scale)$/i;
const tableNames = anyWord("mask|pe|cos|sin|freqs?|window|mel|fb|basis|anchors?|grid|strides?");
/** A layer that predicts one of these may be named after it. */
const statisticNames = anyWord("mean|std|stddev|var|variance|eps|epsilon");
/** What tools call the numbers of a program, and what people call them. */
const numberNames = /const|^ortshared|^onnx::|^(val_)?\d+$|:\d+$|^(zero|one|two|three|six|half|pi|sqrt)(?![a-z])/i;

/** Where a skeleton, which has no contents to tell them by, lists its masks. */
export const masksKey = "gabbro.masks";

const noteIn = (metadata: readonly EntryProto[], key: string) => metadata.find((entry) => entry.key === key)?.value;

function notedRoles({ metadata, values }: GraphProto): Map<string, Role> {
  const signature = noteIn(metadata, "pkg.torch.export.ExportedProgram.graph_signature") ?? "";
  const roles = new Map<string, Role>(noteIn(metadata, masksKey)?.split("\n").map((name) => [name, "mask"]));
  for (const [, kind, name] of signature.matchAll(/: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='([^'\n]*)'/g)) {
    roles.set(name, kind === "PARAMETER" ? "parameter" : "constant");
  }
  for (const value of signature ? values : []) {
    const sources = noteIn(value.metadata, "pkg.onnxscript.optimizer.folded_from")?.split("'");
    if (sources && !sources.some((name) => roles.get(name) === "parameter")) roles.set(value.name, "constant");
  }
  return roles;
}

/** Zeros with numbers that a softmax turns into nothing, or with ones, unless it stands where a gain or bias would. */
function isMask(weight: Tensor, use: Use): boolean {
  const isMarked = (value: number) => value <= -9e3 || (value === 1 && use !== Use.gainOrBias);
  const fits = (value: number) => value === 0 || isMarked(value);
  // Nearly every weight shows at once that it is none, and need not be read whole.
  if (!tidy(() => sliceAxis(weight.reshape([weight.size]), 0, 0, 4096).data("f32").every(fits))) return false;
  const contents = weight.data("f32");
  return contents.includes(0) && contents.some(isMarked) && contents.every(fits);
}

function settingsIn(steps: readonly Step[], varying: ReadonlySet<string>): Set<string> {
  const settings = new Set<string>();
  for (const { inputs, outputs, operator } of steps.toReversed()) {
    const makesSetting = !operator.isFree && outputs.some((name) => settings.has(name));
    inputs.forEach((name, input) => {
      if (name && !varying.has(name) && (makesSetting || operator.settings?.includes(input))) settings.add(name);
    });
  }
  return settings;
}

const lastPart = (name: string) => name.split(/[./]/).at(-1) ?? "";

function seemsTrained(name: string, shape: Shape, use: Use): boolean {
  const ending = lastPart(name), longAxes = shape.filter((size) => size > 1).length;
  if (parameterNames.test(ending)) return use !== Use.processing || !statisticNames.test(ending);
  if (tableNames.test(ending)) return false;
  if (use === Use.layerWeight) return true;
  if (statisticNames.test(ending)) return use === Use.gainOrBias && anyWord("w|b").test(ending);
  switch (use) {
    case Use.gainOrBias:
      return true;
    case Use.inner:
      return longAxes > 0 || !numberNames.test(ending);
    case Use.other:
      return longAxes > 0;
    case Use.offset:
      return longAxes > 1;
    case Use.doubtful:
      return !numberNames.test(ending);
    case Use.statistic:
    case Use.processing:
    case Use.fixed:
      return false;
  }
}

/** The roles of the float initializers. */
export function rolesIn({ inputs, steps }: Graph, proto: GraphProto): Roles {
  const varying = new Set(inputs);
  for (const { inputs, outputs, operator } of steps) {
    if (!operator.isFree && inputs.some((name) => name && varying.has(name))) {
      outputs.filter(Boolean).forEach((name) => varying.add(name));
    }
  }
  const settings = settingsIn(steps, varying), readers = usesOf(steps), noted = notedRoles(proto);
  // Exporters merge equal numbers, so one that is read twice may stand for a constant too.
  const isLearnedNumber = (name: string) =>
    readers.get(name)?.length === 1 && (noted.get(name) === "parameter" || scalarParameterNames.test(lastPart(name)));
  const isWeight = (name: string, shape: Shape) => !settings.has(name) && (shape.length > 0 || isLearnedNumber(name));
  const weights = proto.initializers.filter(({ name, dims }) => isWeight(name, dims)).map(({ name }) => name);
  const uses = strongestUses(steps, varying, new Set(weights));
  return {
    isWeight,
    of(name, weight) {
      const use = uses.get(name) ?? Use.other, [first, ...others] = readers.get(name) ?? [];
      if (use === Use.statistic) {
        return others.length === 0 && first.step.operator.statistics ? "statistic" : "constant";
      }
      if (noted.has(name)) return noted.get(name) as Role;
      if (!seemsTrained(name, weight.shape, use)) return "constant";
      const isCertain = use === Use.layerWeight || (parameterNames.test(lastPart(name)) && weight.shape.length === 1);
      return !isCertain && isMask(weight, use) ? "mask" : "parameter";
    },
  };
}
