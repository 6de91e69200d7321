// Fingerprints the user's layers, and the built-in ones that hold a function of theirs, when a model is saved, and
// verifies them when it is loaded.

import { type AnyLayer, registeredLayers } from "../../nn/layer.ts";
import * as builtIn from "../../nn/layers/mod.ts";
import { listOf, type Tensors } from "../../nn/symbolic.ts";
import { shown } from "../../tensor/arguments.ts";
import { version } from "../../version.ts";
import { Network } from "../network.ts";
import { firstThatWorks } from "../rehearsal.ts";
import { layerCall, type LayerUse, openSizes, specsOf, traceCall } from "./computation.ts";
import { ChangedCode, type Fingerprint, fingerprintOf, matches, mismatch } from "./fingerprint.ts";
import {
  matchesAtOtherLengths,
  mattersAtSomeSize,
  type OutlineAtLength,
  outlinesAtOtherLengths,
  settingsAmong,
} from "./other_sizes.ts";

export interface LayerFingerprint extends LayerUse, Fingerprint {
  readonly atOtherLengths?: readonly OutlineAtLength[];
}

export function builtInMaker(kind: string): ((options: never) => AnyLayer) | undefined {
  return Object.hasOwn(builtIn, kind) ? Reflect.get(builtIn, kind) : undefined;
}

/** Whether its kind and options make another of its class, without any code from the user. */
export function isBuiltIn(layer: AnyLayer): boolean {
  if (Object.hasOwn(layer, "forward")) return false;
  if (layer instanceof Network || registeredLayers.has(layer.kind)) return true;
  const twin = firstThatWorks([builtInMaker(layer.kind)], (make) => make?.(layer.layerOptions as never));
  return twin?.constructor === layer.constructor;
}

/** For each of the layers, and each distinct use of it in the networks: in prediction, in training, and with padding. */
export function fingerprintLayers(
  layers: readonly AnyLayer[],
  networks: readonly Network<Tensors>[],
): Map<AnyLayer, LayerFingerprint[]> {
  const found = new Map(layers.map((layer) => [layer, fingerprintUses(layer, networks, false)]));
  const marksPadding = (layer: AnyLayer) =>
    layer.kind === "masking" || Reflect.get(layer.layerOptions, "maskZero") ||
    found.get(layer)?.some((use) => use.givesMask);
  if (networks.some((network) => network.layers.some(marksPadding))) {
    for (const [layer, uses] of found) uses.push(...fingerprintUses(layer, networks, true));
  }
  return found;
}

function fingerprintUses(layer: AnyLayer, networks: readonly Network<Tensors>[], masked: boolean): LayerFingerprint[] {
  const steps = networks.flatMap((network) => network.graph("save").steps).filter((step) => step.layer === layer);
  const uses = steps.flatMap(({ inputs: given, training: fixed }) => {
    if (masked && listOf(given)[0].shape.length < 2) return [];
    return (fixed === undefined ? [false, true] : [fixed]).map((training) =>
      openSizes.map((size): LayerUse => {
        const inputs = specsOf(listOf(given), size);
        if (masked) inputs.push({ shape: inputs[0].shape.slice(0, 2), dtype: "bool" });
        return { inputs, isList: Array.isArray(given), training, masked };
      })
    );
  });
  const distinct = new Map(uses.map((sizes) => [JSON.stringify(sizes), sizes]));
  return [...distinct.values()].flatMap((sizes) => {
    const [usual, short] = sizes, take = (use: LayerUse) => ({ ...use, ...fingerprintOf(layerCall(layer, use)) });
    const first = firstThatWorks(sizes, take);
    if (!first) return [];
    // A short table of positions fails only when it runs.
    const needsShorter = Object.keys(first.samples).length === 0 &&
      String(usual.inputs[0].shape) !== String(short.inputs[0].shape);
    const atOtherLengths = outlinesAtOtherLengths(layer, first);
    return [{ ...first, atOtherLengths }, ...needsShorter ? [firstThatWorks([short], take) ?? []].flat() : []];
  });
}

/** Makes the weights that the layer makes only in training, as those of an auxiliary head. */
export function buildAsSaved(layer: AnyLayer, saved: readonly LayerFingerprint[]): void {
  for (const use of saved) firstThatWorks([use], () => traceCall(layerCall(layer, use))[Symbol.dispose]());
}

/** Its public fields that are plain values. One that differs is no error alone, since it may only count calls. */
export function fieldsOf(layer: AnyLayer): Record<string, string> {
  const plain = Object.entries(layer).filter(([, value]) => /^(number|boolean|string|undefined)$/.test(typeof value));
  return Object.fromEntries(
    plain.filter(([key]) => !baseFields.includes(key)).map(([key, value]) => [key, shown(rounded(value))]),
  );
}

/** Deno and Bun differ in the last bits of `Math.pow` and its like. */
function rounded(value: unknown): unknown {
  return typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(7)) : value;
}

const baseFields = ["kind", "name", "weightDtype", "containers"];

/** `what` names the layer. */
export function verifyLayer(
  layer: AnyLayer,
  what: string,
  saved: { readonly fingerprints?: readonly LayerFingerprint[]; readonly fields?: Record<string, string> },
): void {
  const fields = fieldsOf(layer);
  const changed = Object.entries(saved.fields ?? {}).filter(([key, text]) => key in layer && fields[key] !== text);
  const changes = changed.map(([key, text]) => `${key} was ${text}, and is now ${fields[key]}`);
  for (const use of saved.fingerprints ?? []) {
    const matchOptions = { isMasked: use.masked, hasOtherFields: changes.length > 0 };
    const outlines = use.writer === version ? use.atOtherLengths ?? [] : [];
    const failure = mismatch(() => {
      let isSame = false;
      const settings = settingsAmong(layer, changed.map(([key]) => key), () => {
        isSame = matches(layerCall(layer, use), use, matchOptions) && matchesAtOtherLengths(layer, use, outlines);
      });
      return isSame &&
        !changed.some(([key, text]) => settings.has(key) && mattersAtSomeSize(layer, use, key, Number(text)));
    });
    if (!failure) continue;
    const details = [use.training ? "in training" : "", use.masked ? "with padding" : "", ...changes, failure.message];
    const detail = details.filter(Boolean).join("; ");
    const advice =
      "give custom the class and functions that it was saved with, or a function from the saved options to " +
      "the layer as it was, with whatever was not passed to super";
    throw new ChangedCode(what, detail && ` (${detail})`, advice, failure.cause);
  }
}
