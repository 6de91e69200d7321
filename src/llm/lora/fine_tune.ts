// The loop of fine-tuning: conversations to examples, and examples to epochs of batches.

import { createHash } from "node:crypto";
import { GabbroError, type Tensor } from "../../../mod.ts";
import { rowNumbers, shuffled } from "../../data/shuffle.ts";
import type { Group } from "../../distributed/group.ts";
import type { Team } from "../../distributed/team.ts";
import { emptyHistory, type History } from "../../model/history.ts";
import { Progress } from "../../model/progress.ts";
import {
  checkBoolean,
  checkInteger,
  checkList,
  checkNumber,
  checkOptions,
  checkSignal,
  invalidArgument,
  shown,
} from "../../tensor/arguments.ts";
import { teamOf } from "../../tensor/share.ts";
import type { Decoder } from "../decoder/decoder.ts";
import { encodeConversation } from "../text/chat.ts";
import type { Message, Tool } from "../text/messages.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import { type Adapter, parametersOf } from "./adapter.ts";
import { type Example, exampleOf, total } from "./packing.ts";
import { Steps } from "./steps.ts";

/** Options of `Llm.fineTune`. */
export interface FineTuneOptions {
  /** Passes over the conversations: 1 unless given. */
  epochs?: number;
  /** Adam's learning rate: 2e-4 unless given. */
  lr?: number;
  /** The conversations of one step: 8 unless given. A larger batch takes no more memory. */
  batchSize?: number;
  /** Whether each epoch has a new order, drawn from the stream that `seed` sets. True unless given. */
  shuffle?: boolean;
  /** Whether it prints its progress. True unless given. */
  verbose?: boolean;
  /** The tools that the conversations were offered. */
  tools?: readonly Tool[];
  /** More variables for the chat template. */
  templateVariables?: Readonly<Record<string, unknown>>;
  /** Aborting it rejects the call with the code `"aborted"`. The steps that were finished stay. */
  signal?: AbortSignal;
  /** From `join` in `gabbro/distributed`: its ranks share each batch. Every rank passes the same conversations. */
  group?: Group;
}

export type Settings =
  & FineTuneOptions
  & Required<Pick<FineTuneOptions, "epochs" | "lr" | "batchSize" | "shuffle" | "verbose">>
  & { team: Team | undefined };

export function checkSettings(op: string, options: FineTuneOptions): Settings {
  const { epochs = 1, lr = 2e-4, batchSize = 8, shuffle = true, verbose = true, signal } = checkOptions(op, options, [
    ...["epochs", "lr", "batchSize", "shuffle", "verbose"] as const,
    ...["tools", "templateVariables", "signal", "group"] as const,
  ]);
  return {
    ...options,
    epochs: checkInteger(op, "epochs", epochs, 1),
    lr: checkNumber(op, "lr", lr, 0),
    batchSize: checkInteger(op, "batchSize", batchSize, 1),
    shuffle: checkBoolean(op, "shuffle", shuffle),
    verbose: checkBoolean(op, "verbose", verbose),
    signal: checkSignal(op, signal),
    team: teamOf(op, options.group),
  };
}

/** All are checked before any is learned from. `pause` is awaited between them. */
export async function examplesOf(
  op: string,
  conversations: readonly (readonly Message[])[],
  { tokenizer, context }: { tokenizer: Tokenizer; context: number },
  settings: Settings,
  pause: () => Promise<void>,
): Promise<Example[]> {
  if (checkList(op, "the conversations", conversations).length === 0) {
    throw invalidArgument(op, "there are no conversations");
  }
  const examples: Example[] = [];
  for (const [at, messages] of [...conversations].entries()) {
    const name = `conversations[${at}]`;
    if (!Array.isArray(messages)) {
      throw invalidArgument(op, `${name} must be a list of messages, not ${shown(messages)}`);
    }
    const { ids, isAssistant } = encodeConversation(`${op}: ${name}`, tokenizer, messages, settings);
    const example = exampleOf(ids, isAssistant);
    if (!example) throw invalidArgument(op, `${name} has no message of the assistant's to learn from`);
    if (example.ids.length >= context) {
      throw invalidArgument(op, `${name} has ${example.ids.length + 1} tokens, but the context is ${context}`);
    }
    examples.push(example);
    if (at % 16 === 15) await pause();
  }
  return examples;
}

/** Refuses ranks that differ, and gives all of them rank 0's adapter. */
export function beginInGroup(
  op: string,
  team: Team,
  { config }: Decoder,
  adapter: Adapter,
  examples: readonly Example[],
  { epochs, lr, batchSize, shuffle }: Settings,
): void {
  const parameters = parametersOf(adapter), hash = createHash("sha256");
  for (const { ids, places, targets } of examples) hash.update(ids).update(places).update(targets);
  const shapes = Object.entries(parameters).map((
    [name, x],
  ) => [name, [x.shape, x.requiresGrad ? "trained" : "frozen"]]);
  const { dropout, pairs } = adapter, alphas = [...new Set(pairs.map(({ alpha }) => alpha))];
  const facts = { ...config, ...Object.fromEntries(shapes), dropout, alphas, epochs, lr, batchSize, shuffle };
  const advice = "every rank must load the same model, and pass the same conversations and options";
  team.checkSame(
    op,
    { ...facts, "the conversations": `${examples.length} (${hash.digest("hex").slice(0, 8)})` },
    () => advice,
  );
  for (const x of Object.values(parameters)) team.adopt(op, x);
}

/** `check` throws once the run should not go on. */
export async function train(
  op: string,
  decoder: Decoder,
  { parameters, hasDropout }: { parameters: readonly Tensor[]; hasDropout: boolean },
  examples: readonly Example[],
  { epochs, lr, batchSize, shuffle, verbose, team }: Settings,
  check: () => void,
): Promise<History> {
  using steps = new Steps(decoder, parameters, lr, { hasDropout, team });
  using progress = verbose && (team?.isLeader ?? true) ? new Progress(epochs, team !== undefined) : undefined;
  const history = emptyHistory(["loss", "lr"], 0), rows = rowNumbers(examples.length);
  for (let epoch = 0; epoch < epochs; epoch++) {
    const order = shuffle ? shuffled(rows) : rows;
    let losses = 0, targets = 0;
    progress?.begin(epoch, Math.ceil(order.length / batchSize));
    for (let first = 0, batches = 1; first < order.length; first += batchSize, batches++) {
      const batch = Array.from(order.subarray(first, first + batchSize), (row) => examples[row]);
      const loss = await steps.take(batch, check), count = total(batch, "targets");
      if (Number.isNaN(loss)) {
        const problem = `the loss or its gradient is not finite in batch ${batches} of epoch ${epoch + 1}`;
        throw new GabbroError("not_finite", `${op}: ${problem}, so that step was not taken; try a lower lr`);
      }
      losses += loss * count;
      targets += count;
      progress?.update({ batches, samples: first + batch.length }, { loss: losses / targets });
    }
    history.loss.push(losses / targets);
    history.lr.push(lr);
    progress?.end({ loss: losses / targets });
  }
  return history;
}
