// CSV as spreadsheets save it: with any usual delimiter, a `sep=` line, a title above the names, or decimal commas.

import { parse } from "csv-parse/sync";
import { inputError, readText } from "./cli.ts";

export type Row = Record<string, string>;

const layout = { record_delimiter: ["\r\n", "\n", "\r"], trim: true, skip_empty_lines: true };
const mostTitleLines = 10;

/** The names of the columns are in the first line that has `label` among its cells. None but `ignored` may repeat. */
export function readCsv(path: string, label: string, ignored: readonly string[]): Row[] {
  const [, declared, text] = /^(?:"?sep=(.)"?[\r\n]+)?(.*)$/si.exec(readText(path).normalize("NFKC")) as string[];
  const lines = text.split(/\r\n?|\n/, mostTitleLines), delimiters = declared ? [declared] : [",", ";", "\t"];
  const cellsOf = (line: string, delimiter: string) =>
    line.split(delimiter).map((cell) => cell.replace(/"/g, "").trim());
  const [header] = lines.flatMap((line, i) => {
    return delimiters.filter((each) => cellsOf(line, each).includes(label)).map((each) => ({ each, line: i + 1 }));
  });
  const rows: Row[] = parse(text, {
    ...layout,
    columns(names: string[]) {
      const repeated = names.find((name, i) => name && names.indexOf(name) < i && !ignored.includes(name));
      if (repeated) throw inputError(`${path} has two columns named "${repeated}"; rename one, or use --ignore`);
      return names;
    },
    delimiter: header?.each ?? declared ?? text.match(/[,;\t]/)?.[0],
    from_line: header?.line,
    skip_records_with_empty_values: true,
  });
  for (const name of Object.keys(rows[0] ?? {})) {
    if (name === label || !hasDecimalCommas(rows.map((row) => row[name]))) continue;
    for (const row of rows) row[name] = row[name].replace(/^([-+]?\d+),(\d+)$/, "$1.$2");
  }
  return rows;
}

/** A comma before just three digits may mark thousands, so it takes one before another number of them. */
function hasDecimalCommas(cells: readonly string[]): boolean {
  return cells.some((cell) => /^[-+]?\d+,(\d\d?|\d{4,})$/.test(cell)) && !cells.some((cell) => /\d\.\d/.test(cell));
}
