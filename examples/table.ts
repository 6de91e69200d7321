// Predicts one column of a CSV table from the others. Its own table is the Palmer penguins, measured by Kristen Gorman
// and the Palmer Station LTER.
//
//   deno run -A examples/table.ts [--device D] [--epochs N] [--csv FILE --label COLUMN] [--plot FILE]

import { parseArgs } from "node:util";
import { parse } from "csv-parse/sync";
import * as gb from "gabbro";
import { inputError, main, packageFile, percent, printDevice, readText, wholeNumber } from "./lib/cli.ts";

type Row = Record<string, string>;

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      epochs: { type: "string", default: "200" },
      csv: { type: "string" },
      label: { type: "string", default: "species" },
      plot: { type: "string", default: "table.svg" },
    },
  });
  const rows = completeRows(flags.csv ?? packageFile("@observablehq/sample-datasets/penguins.csv"), flags.label);
  const classes = [...new Set(rows.map((row) => row[flags.label]))];
  const encoders = Object.keys(rows[0]).filter((column) => column !== flags.label).map((column) =>
    encoder(rows, column)
  );
  const features = (some: Row[]) => some.map((row) => encoders.flatMap((encode) => encode(row)));
  const labels = (some: Row[]) => some.map((row) => classes.indexOf(row[flags.label]));
  const test = rows.filter((_, i) => i % 5 === 0), train = rows.filter((_, i) => i % 5 !== 0);

  gb.seed(1);
  const scaling = gb.layers.normalization();
  scaling.adapt(features(train));
  const model = gb.sequential([
    scaling,
    gb.layers.dense({ units: 32, activation: "relu" }),
    gb.layers.dropout({ rate: 0.2 }),
    gb.layers.dense({ units: classes.length, activation: "softmax" }),
  ]);
  model.compile({
    optimizer: gb.adam({ lr: 3e-3 }),
    loss: "sparseCategoricalCrossentropy",
    metrics: ["accuracy"],
    device: flags.device,
  });
  printDevice(model.device);

  const history = await model.fit(features(train), labels(train), {
    epochs: wholeNumber("epochs", flags.epochs),
    validationSplit: 0.2,
    callbacks: [gb.callbacks.earlyStopping({ patience: 10, minDelta: 1e-3 })],
    verbose: false,
  });
  await history.plot().save(flags.plot);
  console.log("Stopped after %d epochs; the curves are in %s", history.loss.length, flags.plot);
  const { accuracy } = await model.evaluate(features(test), labels(test));
  console.log(`Test accuracy: ${percent(accuracy)} of ${test.length} rows`);
});

function completeRows(path: string, label: string): Row[] {
  const all: Row[] = parse(readText(path), { columns: true, trim: true, skip_empty_lines: true });
  if (all.length > 0 && !Object.hasOwn(all[0], label)) {
    throw inputError(`${path} has no column "${label}"; give --label one of: ${Object.keys(all[0]).join(", ")}`);
  }
  const rows = all.filter((row) => !Object.values(row).some((cell) => /^(|NA|N\/A|NaN|null|\?)$/i.test(cell)));
  if (rows.length < 10) throw inputError(`${path} has ${rows.length} complete rows, and at least 10 are needed`);
  console.log(`Rows: ${rows.length}, after leaving out ${all.length - rows.length} with missing values`);
  return rows;
}

/** A column of numbers is one feature, and any other has one for each of its values. */
function encoder(rows: Row[], column: string): (row: Row) => number[] {
  if (rows.every((row) => Number.isFinite(Number(row[column])))) return (row) => [Number(row[column])];
  const values = [...new Set(rows.map((row) => row[column]))];
  // Names and ids say nothing about other rows.
  return values.length > rows.length / 2 ? () => [] : (row) => values.map((value) => Number(value === row[column]));
}
