// What the two examples on all-MiniLM-L6-v2 share.

import type { Tokenizer } from "@huggingface/tokenizers";
import type * as gb from "gabbro";

export const miniLm = "Xenova/all-MiniLM-L6-v2";

export type Tokens = Record<"input_ids" | "attention_mask" | "token_type_ids", number[][]>;

/** The model's three inputs, padded to the longest text. A text of more than `most` tokens loses its end. */
export function tokenize(tokenizer: Tokenizer, texts: readonly string[], most: number): Tokens {
  const encoded = texts.map((text): number[] => {
    const { ids } = tokenizer.encode(text);
    // The last token closes the text, so it stays.
    return ids.length > most ? [...ids.slice(0, most - 1), ...ids.slice(-1)] : ids;
  });
  const length = encoded.reduce((longest, ids) => Math.max(longest, ids.length), 0);
  const padded = (cell: (id: number | undefined) => number) =>
    encoded.map((ids) => Array.from({ length }, (_, i) => cell(ids[i])));
  return {
    input_ids: padded((id) => id ?? 0),
    attention_mask: padded((id) => Number(id !== undefined)),
    token_type_ids: padded(() => 0),
  };
}

/** A text's embedding is the mean over its tokens, without the padding. */
export function meanOfTokens(states: gb.Tensor, mask: gb.Tensor): gb.Tensor {
  const counts = mask.cast("f32").unsqueeze(-1);
  return states.mul(counts).sum(1).div(counts.sum(1).maximum(1));
}
