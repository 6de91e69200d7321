import * as gb from "../../ops/mod.ts";
import { type Case, forward, type Input, integers, normal, repeating, withBackward } from "../case.ts";

function heads(queries: number, keys: number, width: number, dtype: "f32" | "f16" | "bf16" = "f32"): Input[] {
  return [queries, keys, keys].map((steps) => normal([2, 3, steps, width], dtype));
}

function relPosBias(name: string, batch: number, height: number, width: number, channels: number): Case {
  const inputs = [
    normal([batch, height * width, channels]),
    normal([2 * height - 1, channels]),
    normal([2 * width - 1, channels]),
  ];
  return withBackward(name, inputs, gb.relPosBias);
}

export const attentionCases: readonly Case[] = [
  withBackward("attention", heads(37, 53, 32), (q, k, v) => gb.attention(q, k, v)),
  withBackward("attention_causal", heads(131, 131, 64), (q, k, v) => gb.attention(q, k, v, { causal: true })),
  withBackward("attention_cached", heads(1, 77, 128), (q, k, v) => gb.attention(q, k, v, { causal: true })),
  withBackward(
    "attention_more_queries",
    heads(40, 9, 13),
    (q, k, v) => gb.attention(q, k, v, { causal: true, scale: 0.7 }),
  ),
  // With so few keys, some rows are masked whole.
  withBackward(
    "attention_bool_mask",
    [...heads(35, 3, 20), integers([2, 1, 35, 3], 0, 2, "bool")],
    (q, k, v, mask) => gb.attention(q, k, v, { mask }),
  ),
  withBackward("attention_float_mask", [...heads(19, 70, 16), normal([3, 1, 70])], (q, k, v, mask) => {
    return gb.attention(q, k, v, { mask: mask.detach(), causal: true });
  }),
  withBackward(
    "attention_learned_mask",
    [...heads(9, 11, 8), normal([9, 11])],
    (q, k, v, mask) => gb.attention(q, k, v, { mask }),
  ),
  withBackward("attention_packed", [normal([2, 45, 3, 4, 24])], (packed) => {
    const [q, k, v] = gb.split(packed, [1, 1, 1], 2).map((part) => part.squeeze(2).transpose([0, 2, 1, 3]));
    return gb.attention(q, k, v, { causal: true });
  }),
  withBackward(
    "attention_every_option",
    [normal([3, 4, 21, 12]), normal([3, 2, 50, 12]), normal([3, 2, 50, 20]), repeating([3], [50, 0, 17], "i32")],
    (q, k, v, lengths) => gb.attention(q, k, v, { lengths, window: 9, causal: false, softcap: 2, dropout: 0.25 }),
  ),
  ...([[1, "f32"], [37, "f32"], [37, "f16"]] as const).map(([queries, dtype]) =>
    forward(
      `attention_starts_${queries}${dtype === "f32" ? "" : `_as_${dtype}`}`,
      [normal([3, 4, queries, 32], dtype), normal([1, 2, 400, 32], "f16"), normal([1, 2, 400, 32], "f16")],
      (q, k, v) => gb.attention(q, k, v, { causal: true, starts: [99, 7, 3], lengths: [301, 0, 21] }),
    )
  ),
  ...(["f16", "bf16"] as const).map((dtype) =>
    withBackward(
      `attention_as_${dtype}`,
      heads(70, 70, 64, dtype),
      (q, k, v) => gb.attention(q, k, v, { causal: true }),
    )
  ),
  withBackward(
    "rope",
    [normal([2, 3, 11, 16]), integers([2, 11], 0, 2000)],
    (x, positions) => [gb.rope(x, positions), gb.rope(x, positions, { interleaved: true })],
  ),
  relPosBias("rel_pos_bias", 2, 4, 4, 8),
  relPosBias("rel_pos_bias_rect", 2, 3, 5, 8),
  relPosBias("rel_pos_bias_botnet", 4, 16, 16, 64),
];
