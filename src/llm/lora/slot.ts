// A model's one adapter, and the rules for changing it.

import { setImmediate } from "node:timers/promises";
import { GabbroError, type Tensor } from "../../../mod.ts";
import { checkPath, type FilePath } from "../../io/errors.ts";
import { type LoadOptions, loadOptions, localPath } from "../../io/source.ts";
import type { History } from "../../model/history.ts";
import { checkOptions, throwIfAborted } from "../../tensor/arguments.ts";
import { inTurn } from "../../tensor/share.ts";
import type { Decoder } from "../decoder/decoder.ts";
import type { Message } from "../text/messages.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import { type Adapter, attach, type LoraOptions, newAdapter, parametersOf, rankOf } from "./adapter.ts";
import { beginInGroup, checkSettings, examplesOf, type FineTuneOptions, train } from "./fine_tune.ts";
import { type Base, readAdapter, writeAdapter } from "./peft.ts";

/** What a slot needs of the model that it belongs to. */
export interface Host {
  readonly decoder: Decoder;
  readonly base: Base | undefined;
  checkLive(op: string): void;
  /** Plans that were traced before no longer compute the model. */
  restart(): void;
}

export class LoraSlot {
  #adapter: Adapter | undefined;
  #parameters: readonly Tensor[] = [];
  #isTuning = false;

  constructor(readonly host: Host) {}

  /** Changes whenever a parameter is assigned, by whomever. */
  get revision(): number {
    return this.#parameters.reduce((sum, { version }) => sum + version, 0);
  }

  add(op: string, options: LoraOptions): Record<string, Tensor> {
    this.#checkFree(op);
    if (!this.#adapter) return this.#use(newAdapter(op, this.host.decoder, options));
    throw new GabbroError("invalid_state", `${op}: the model has an adapter already; call removeLora() first`);
  }

  remove(op: string): void {
    this.#checkFree(op);
    this.release();
    this.host.restart();
  }

  async save(op: string, folder: FilePath): Promise<void> {
    const { decoder, base } = this.host;
    this.host.checkLive(op);
    if (!this.#adapter) throw new GabbroError("invalid_state", `${op}: the model has no adapter; call addLora() first`);
    await writeAdapter(op, checkPath(op, folder), this.#adapter, decoder, base);
  }

  async load(op: string, source: FilePath, options: LoadOptions): Promise<Record<string, Tensor>> {
    this.#checkFree(op);
    const folder = await localPath(op, source, "lora", checkOptions(op, options, loadOptions));
    const loaded = await readAdapter(op, folder, this.host.decoder, options.signal), fresh = parametersOf(loaded);
    using unused = new DisposableStack();
    for (const x of Object.values(fresh)) unused.use(x);
    this.#checkFree(op);
    if (!this.#adapter || layoutOf(this.#adapter) !== layoutOf(loaded) || this.#parameters.some((x) => x.isDisposed)) {
      unused.move();
      return this.#use(loaded);
    }
    // An optimizer or a jitted function that holds the parameters goes on working.
    const parameters = parametersOf(this.#adapter);
    for (const [name, x] of Object.entries(parameters)) x.assign(fresh[name]);
    return parameters;
  }

  async fineTune(
    op: string,
    conversations: readonly (readonly Message[])[],
    text: { tokenizer: Tokenizer; context: number },
    options: FineTuneOptions,
  ): Promise<History> {
    this.#checkFree(op);
    const settings = checkSettings(op, options), { decoder } = this.host, { team } = settings;
    const check = (): void => {
      this.host.checkLive(op);
      throwIfAborted(op, settings.signal);
    };
    this.#isTuning = true;
    const tune = async (): Promise<History> => {
      const examples = await examplesOf(op, conversations, text, settings, () => setImmediate().then(check));
      check();
      team?.shareRandomState(op);
      if (!this.#adapter) this.#use(newAdapter(op, decoder, {}));
      const adapter = this.#adapter as Adapter, parameters = this.#parameters.filter((x) => x.requiresGrad);
      if (parameters.length === 0) {
        throw new GabbroError("invalid_state", `${op}: all the adapter's parameters are frozen`);
      }
      if (team) beginInGroup(op, team, decoder, adapter, examples, settings);
      return await train(op, decoder, { parameters, hasDropout: adapter.dropout > 0 }, examples, settings, check);
    };
    try {
      return await inTurn(op, team, tune);
    } finally {
      this.#isTuning = false;
    }
  }

  /** Takes the adapter off, and frees its parameters. */
  release(): void {
    for (const { projection } of this.#adapter?.pairs ?? []) projection.adapter = undefined;
    for (const x of this.#parameters) x.dispose();
    [this.#adapter, this.#parameters] = [undefined, []];
  }

  #checkFree(op: string): void {
    this.host.checkLive(op);
    if (this.#isTuning) {
      throw new GabbroError("invalid_state", `${op}: the model is being fine-tuned; await that first`);
    }
  }

  #use(adapter: Adapter): Record<string, Tensor> {
    const parameters = parametersOf(adapter);
    this.release();
    attach(adapter);
    [this.#adapter, this.#parameters] = [adapter, Object.values(parameters)];
    this.host.restart();
    return parameters;
  }
}

/** All but its values. */
function layoutOf({ pairs, dropout, isRankStabilized }: Adapter): string {
  const ofPairs = pairs.map((pair) => `${pair.projection.name} ${rankOf(pair)} ${pair.alpha}`);
  return [dropout, isRankStabilized, ...ofPairs.sort()].join();
}
