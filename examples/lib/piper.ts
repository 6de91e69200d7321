// What a Piper voice takes: the numbers of eSpeak's phonemes.

import { phonemize } from "phonemizer";

export const piperVoices = "rhasspy/piper-voices";
export const ljSpeech = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";

/** The JSON file beside a voice. */
export interface Voice {
  readonly audio: { readonly sample_rate: number };
  readonly espeak: { readonly voice: string };
  readonly inference: { readonly noise_scale: number; readonly length_scale: number; readonly noise_w: number };
  readonly phoneme_id_map: Readonly<Record<string, readonly number[]>>;
}

/** One sentence in the International Phonetic Alphabet. */
export async function phonemesOf(sentence: string, language: string): Promise<string> {
  // eSpeak drops the marks that end its clauses, but a voice needs them for its pauses.
  const spoken: string[] = [];
  for (const clause of sentence.trim().split(/(?<=[,;:.!?])\s+/)) {
    spoken.push((await phonemize(clause, language)).join(" ") + (/[,;:.!?]$/.exec(clause)?.[0] ?? ""));
  }
  return spoken.join(" ");
}

/** Of one sentence, with a start, an end, and a blank after each phoneme. */
export async function phonemeIds({ espeak, phoneme_id_map: ids }: Voice, sentence: string): Promise<number[]> {
  const phonemes = (await phonemesOf(sentence, espeak.voice)).normalize("NFD");
  const symbols = ["^", ...phonemes].filter((symbol) => Object.hasOwn(ids, symbol));
  return [...symbols.flatMap((symbol) => [...ids[symbol], ...ids["_"]]), ...ids["$"]];
}
