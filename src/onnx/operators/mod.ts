import type { Operators } from "../graph/operator.ts";
import { activations } from "./activations.ts";
import { attentions } from "./attention.ts";
import { control } from "./control.ts";
import { convolutions } from "./conv.ts";
import { elementwise } from "./elementwise.ts";
import { indexing } from "./indexing.ts";
import { linear } from "./linear.ts";
import { losses } from "./loss.ts";
import { norms } from "./norm.ts";
import { pools } from "./pool.ts";
import { quantized } from "./quantized.ts";
import { random } from "./random.ts";
import { recurrent } from "./recurrent.ts";
import { reductions } from "./reduce.ts";
import { resizing } from "./resize.ts";
import { sampling } from "./sample.ts";
import { selection } from "./selection.ts";
import { sequences } from "./sequence.ts";
import { shapes } from "./shape.ts";
import { signals } from "./signal.ts";

/** Every operator of the standard domain that Gabbro runs, but for Constant, which is read with the weights. */
export const operators: Operators = {
  ...activations,
  ...attentions,
  ...control,
  ...convolutions,
  ...elementwise,
  ...indexing,
  ...linear,
  ...losses,
  ...norms,
  ...pools,
  ...quantized,
  ...random,
  ...recurrent,
  ...reductions,
  ...resizing,
  ...sampling,
  ...selection,
  ...sequences,
  ...shapes,
  ...signals,
};
