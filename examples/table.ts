// Predicts one column of a CSV table from the others. Its own table is the Palmer penguins, measured by Kristen Gorman
// and the Palmer Station LTER.
//
//   deno run -A examples/table.ts [--device D] [--epochs N] [--csv FILE --label COLUMN] [--ignore COLUMN]...
//                                 [--plot FILE]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { inputError, main, packageFile, percent, printDevice, wholeNumber } from "./lib/cli.ts";
import { readCsv, type Row } from "./lib/csv.ts";

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      device: { type: "string", default: "auto" },
      epochs: { type: "string", default: "200" },
      csv: { type: "string" },
      label: { type: "string", default: "species" },
      ignore: { type: "string", multiple: true, default: [] },
      plot: { type: "string", default: "table.svg" },
    },
  });
  const path = flags.csv ?? packageFile("@observablehq/sample-datasets/penguins.csv");
  const { rows, columns } = readTable(path, flags.label, flags.ignore);
  const classes = [...new Set(rows.map((row) => row[flags.label]))];
  const counted = (name: string) => `${JSON.stringify(name)} ${rows.filter((row) => row[flags.label] === name).length}`;
  if (classes.length < 2 || classes.length > rows.length / 2) {
    throw inputError(
      `"${flags.label}" has ${classes.length} values in ${rows.length} rows, so it is no class to predict`,
    );
  }
  console.log("Classes: %s", classes.map(counted).join(", "));
  const encoders = columns.map((column) => encoder(rows, column));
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

/** The complete rows, and the columns to predict from. */
function readTable(path: string, label: string, ignored: string[]): { rows: Row[]; columns: string[] } {
  const all = readCsv(path, label, ignored);
  const names = Object.keys(all[0] ?? {}), unknown = [label, ...ignored].find((name) => !names.includes(name));
  if (all.length > 0 && unknown !== undefined) {
    throw inputError(
      `${path} has no column "${unknown}"; a line at its top must name them, and has: ${names.join(", ")}`,
    );
  }
  const has = (row: Row, column: string) => !/^(|NA|#?N\/A|NaN|null|\?)$/i.test(row[column]);
  if (all.length > 0 && !all.some((row) => has(row, label))) {
    throw inputError(`the column "${label}" of ${path} is empty, so there is nothing to learn`);
  }
  const columns = names.filter((name) =>
    name !== label && !ignored.includes(name) && all.some((row) => has(row, name))
  );
  const rows = all.filter((row) => [label, ...columns].every((column) => has(row, column)));
  if (rows.length < 10) {
    const gappy = columns.find((column) => all.filter((row) => has(row, column)).length < all.length / 2);
    const fix = gappy === undefined ? "" : `; "${gappy}" is mostly empty, so leave it out with --ignore`;
    throw inputError(`${path} has ${rows.length} complete rows, and at least 10 are needed${fix}`);
  }
  console.log(`Rows: ${rows.length}, after leaving out ${all.length - rows.length} with missing values`);
  return { rows, columns };
}

/** A column of numbers is one feature, and any other has one for each of its values. */
function encoder(rows: Row[], column: string): (row: Row) => number[] {
  const cells = rows.map((row) => row[column]), odd = cells.find((cell) => !Number.isFinite(Number(cell)));
  if (odd === undefined) return (row) => [Number(row[column])];
  // As categories, "3,750" or a column with one "#DIV/0!" would lose its meaning unnoticed.
  if (cells.filter((cell) => /^[-+\p{Sc}]?\d[\d., ]*( ?[%\p{Sc}]| \p{L}+)?$/u.test(cell)).length > cells.length / 2) {
    const fix = "write plain numbers such as 1234.5 there, or leave the column out with --ignore";
    throw inputError(`the column "${column}" seems to be numbers, but holds ${JSON.stringify(odd)}; ${fix}`);
  }
  const values = [...new Set(cells)];
  if (values.length <= rows.length / 2) return (row) => values.map((value) => Number(value === row[column]));
  console.log('Leaving out "%s", whose values seldom repeat, like names or ids', column);
  return () => [];
}
