// All that training keeps beside the weights, as tensors under the names that they have in a model file.

import { checkInteger } from "../tensor/arguments.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { folders, type SavedRun } from "./format.ts";
import { bestWeightsOf, decodeRun } from "./run_file.ts";
import type { Trainer } from "./trainer.ts";

type Named = Record<string, Tensor>;

/** Views that later steps leave alone. */
export function trainingTensors(weights: Named, trainer: Trainer): Named {
  const { accumulation, averaging } = trainer;
  const byFolder = {
    [folders.optimizer]: trainer.settings.optimizer.slots(weights),
    [folders.lossScale]: trainer.lossScale.state,
    [folders.best]: bestWeightsOf(trainer.run),
    [folders.accumulated]: accumulation?.batches ? accumulation.sums.saved(weights) : {},
    [folders.averages]: averaging?.averages.saved(weights) ?? {},
    [folders.trained]: averaging?.trained.saved(weights) ?? {},
    [folders.counters]: trainer.counters,
  };
  return Object.fromEntries(
    Object.entries<Named>(byFolder).flatMap(([folder, tensors]) => {
      return Object.entries(tensors).map(([name, x]) => [folder + name, x.detach()]);
    }),
  );
}

/** Replaces whatever state the trainer has. */
export function restoreTraining(
  weights: Named,
  trainer: Trainer,
  saved: SavedRun & { accumulated?: number },
  tensors: Named,
): void {
  const { accumulation, averaging, run, settings: { optimizer, objective, accumulate = 1 } } = trainer;
  const within = (folder: string): Named => {
    const inside = Object.entries(tensors).filter(([name]) => name.startsWith(folder));
    return Object.fromEntries(inside.map(([name, x]) => [name.slice(folder.length), x]));
  };
  optimizer.loadState(weights, within(folders.optimizer));
  if (accumulation) {
    accumulation.batches = checkInteger("training", "accumulated", saved.accumulated, 0, accumulate - 1);
    accumulation.zero();
    accumulation.sums.load(weights, within(folders.accumulated));
  }
  const lossScale = within(folders.lossScale), counters = within(folders.counters);
  for (const [slot, contents] of Object.entries(trainer.lossScale.state)) contents.assign(lossScale[slot]);
  for (const [name, contents] of Object.entries(trainer.counters)) contents.assign(counters[name]);
  averaging?.averages.replace(weights, within(folders.averages));
  averaging?.trained.replace(weights, within(folders.trained));
  run.restart(0);
  decodeRun(run, saved, objective.size, weights, (position) => within(`${folders.best}${position}/`));
}
