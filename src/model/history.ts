import { checkPath, type FilePath } from "../io/errors.ts";
import { replaceFile } from "../io/output.ts";
import { checkArguments, invalidArgument, shown } from "../tensor/arguments.ts";
import { prefixed } from "./objective.ts";
import { chart, type Panel } from "./plot.ts";

/** A picture of a {@linkcode History}. As the value of a cell, it shows in `deno jupyter`. */
export interface Plot {
  /** A complete SVG document. */
  readonly svg: string;
  /** Writes it to a file. */
  save(path: FilePath): Promise<void>;
  /** The SVG. */
  toString(): string;
}

/** A value for each epoch: `loss`, each metric, the same after `val` (as in `valLoss`), and the last step's `lr`. */
export type History = Record<string, number[]> & {
  /** The curves, with a panel for the loss and for each metric. */
  plot(): Plot;
};

export function emptyHistory(names: readonly string[], initialEpoch: number): History {
  const history = Object.fromEntries(names.map((name) => [name, [] as number[]]));
  return Object.defineProperty(history, "plot", {
    value(): Plot {
      checkArguments("plot", arguments, 0);
      return plot(history, initialEpoch);
    },
  }) as History;
}

function plot(history: Record<string, number[]>, initialEpoch: number): Plot {
  const names = Object.keys(history);
  const validated = new Set(names.map((name) => prefixed("val", name)));
  const isShown = (name: string) => name === "lr" ? new Set(history.lr).size > 1 : !validated.has(name);
  const panels = names.filter(isShown).map((name): Panel => {
    return { title: name, training: history[name], validation: history[prefixed("val", name)] };
  });
  const svg = chart(panels, initialEpoch + 1);
  const picture = {
    svg,
    toString: () => svg,
    async save(path: FilePath): Promise<void> {
      checkArguments("save", arguments, 1);
      const file = checkPath("save", path);
      if (/\.(png|jpe?g|gif|webp|bmp|tiff?|pdf|eps)$/i.test(file)) {
        throw invalidArgument("save", `a plot is saved as SVG, so end ${shown(file)} in .svg`);
      }
      await replaceFile("save", file, (write) => write(new TextEncoder().encode(svg)));
    },
    [Symbol.for("Jupyter.display")]: () => ({ "image/svg+xml": svg }),
  };
  return picture;
}
