// The vocabulary of a Hugging Face folder: tokenizer.json, and the files that name its tokens and hold its templates.

import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { withIo } from "../../io/errors.ts";
import { readJsonObject, readText } from "../../io/json.ts";
import { GabbroError } from "../../native/error.ts";
import { isRecord, shown } from "../../tensor/arguments.ts";
import { conversionAdvice, readSentencePiece } from "./sentencepiece.ts";
import { buildSteps } from "./steps.ts";
import type { AddedToken, BpeRules, Step, Vocabulary } from "./vocabulary.ts";

type Json = Record<string, unknown>;

/** Far more than any vocabulary has. */
const mostTokens = 2 ** 24;

/** Undefined if the folder has none. */
export async function folderVocabulary(op: string, folder: string): Promise<Vocabulary | undefined> {
  const list = (path: string): Promise<string[]> => withIo(op, `read ${path}`, () => readdir(path));
  const files = await list(folder);
  const main = ["tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"].find((name) => files.includes(name));
  if (!main) return undefined;
  if (!main.startsWith("tokenizer.")) {
    throw new GabbroError("unsupported", `${op}: ${folder} has only a ${main}; ${conversionAdvice}`);
  }
  const optional = async (name: string): Promise<Json> =>
    files.includes(name) ? await readJsonObject(op, join(folder, name)) : {};
  const config = { ...await optional("special_tokens_map.json"), ...await optional("tokenizer_config.json") };

  const templates = listedTemplates(config.chat_template ?? (await optional("chat_template.json")).chat_template);
  const more = "additional_chat_templates";
  if (files.includes("chat_template.jinja")) {
    templates.default = await readText(op, join(folder, "chat_template.jinja"));
  }
  if (files.includes(more) && (await list(join(folder, more))).includes("tool_use.jinja")) {
    templates.tool_use = await readText(op, join(folder, more, "tool_use.jinja"));
  }

  const path = join(folder, main);
  const json = await (main.endsWith(".json") ? readJsonObject(op, path) : readSentencePiece(op, path, config));
  try {
    return { ...vocabularyOf(json, config), templates };
  } catch (cause) {
    throw unreadable(op, path, cause);
  }
}

export function unreadable(op: string, name: string, cause: unknown): GabbroError {
  const reason = (cause as Error).message;
  return new GabbroError("invalid_file", `${op}: cannot use the tokenizer of ${name}: ${reason}`, { cause });
}

/** One template, or a list of `{ name, template }`. */
function listedTemplates(given: unknown): Record<string, string> {
  const named = Array.isArray(given) ? given.filter(isRecord) : [{ name: "default", template: given }];
  return Object.fromEntries(
    named.flatMap(({ name, template }) => typeof template === "string" ? [[name, template]] : []),
  );
}

/** Files give a token as its text, or as an object with more about it. */
function contentOf(token: unknown): string[] {
  const content = isRecord(token) ? token.content : token;
  return typeof content === "string" ? [content] : [];
}

function vocabularyOf(json: Json, config: Json): Omit<Vocabulary, "templates"> {
  const steps = json as Record<string, Step>;
  const { model, normalizer = null, pre_tokenizer = null, post_processor = null, decoder = null } = steps;
  if (typeof model?.vocab !== "object") throw new Error("it has no model.vocab");
  const tokens: string[] = [], vocab = model.vocab as Record<string, number> | [string, number][];
  function define(token: string, id: number): void {
    if (typeof token === "string" && Number.isInteger(id) && id >= 0 && id < mostTokens) tokens[id] = token;
    else throw new Error(`the token ${shown(token)} has the id ${shown(id)}`);
  }
  if (Array.isArray(vocab)) vocab.forEach(([token], id) => define(token, id));
  else for (const token in vocab) define(token, vocab[token]);

  const added = new Map((json.added_tokens as AddedToken[] ?? []).map((token) => [token.content, token]));
  for (const [id, token] of Object.entries(config.added_tokens_decoder as Record<string, AddedToken> ?? {})) {
    added.set(token.content, { ...token, id: added.get(token.content)?.id ?? Number(id) });
  }
  for (const { content, id } of added.values()) define(content, id);
  const idsOf = (contents: readonly string[]): number[] =>
    contents.map((content) => added.get(content)?.id ?? tokens.indexOf(content)).filter((id) => id >= 0);

  const { extra_special_tokens: extra = [], additional_special_tokens: additional } = config;
  const namedTokens: Record<string, string> = Object.fromEntries(
    Object.entries({ ...config, ...isRecord(extra) && extra })
      .flatMap(([key, token]) => key.endsWith("_token") ? contentOf(token).map((content) => [key, content]) : []),
  );
  for (const id of idsOf([...Object.values(namedTokens), ...[extra, additional].flat().flatMap(contentOf)])) {
    added.set(tokens[id], { ...added.get(tokens[id]), id, content: tokens[id], special: true });
  }

  const framed = buildSteps({ post_processor }).post_processor?.([""]).tokens.flatMap(contentOf) ?? [""];
  const isBpe = (model.merges ?? model.scores) && !model.end_of_word_suffix && !model.continuing_subword_prefix;
  const rules = (): BpeRules => ({
    merges: model.merges as BpeRules["merges"],
    scores: model.scores as BpeRules["scores"],
    unknown: idsOf(contentOf(model.unk_token))[0],
    fusesUnknown: model.fuse_unk === true,
    fallsBackToBytes: model.byte_fallback === true,
    ignoresMerges: model.ignore_merges === true,
  });
  return {
    tokens,
    added: [...added.values()],
    normalizer,
    preTokenizer: pre_tokenizer,
    model: isBpe ? rules() : { ...model, type: model.type },
    decoder,
    before: idsOf(framed.slice(0, framed.indexOf(""))),
    after: idsOf(framed.slice(framed.indexOf("") + 1)),
    ends: idsOf(contentOf(config.eos_token)),
    namedTokens,
  };
}
