// Picks each failed test, with its error, out of all that a test runner printed.

const MOST_LINES = 16;
const MOST_COLUMNS = 240;

/** The start of an error says the most, and a diff of two tensors can run to thousands of lines. */
function shortened(text: string): string {
  const lines = text.split("\n").filter((line) => line.trim() !== "");
  return lines.slice(0, MOST_LINES).map((line) => line.slice(0, MOST_COLUMNS)).join("\n");
}

/** Deno lists the errors together, each under its test's name and place. */
export function denoFailures(output: string): string[] {
  const errors = output.match(/^ ERRORS $([^]*)^ FAILURES $/m)?.[1] ?? "";
  return errors.split(/^(?=.+\nerror: )/m).map(shortened).filter(Boolean);
}

/** Bun prints an error before its test's name, after a few numbered lines of source. */
export function bunFailures(output: string): string[] {
  const failures: string[] = [];
  let file = "", printed: string[] = [], rules = 0;
  const fail = (name: string): void => {
    const error = printed.slice(printed.findLastIndex((line) => /^ *\^$/.test(line)) + 1);
    failures.push(shortened([`${name} => ${file}`, ...error].join("\n")));
  };
  for (const line of output.split("\n")) {
    // A long run ends with the names once more.
    if (/^\d+ tests? failed:$/.test(line)) break;
    const [, result, name] = line.match(/^\((pass|skip|fail)\) (.*)/) ?? [];
    const path = line.match(/^(?:::group::)?(\S+\.ts):$/)?.[1];
    // An error outside any test stands between two rules.
    const isRule = /^-{20,}$/.test(line);
    if (result === "fail") fail(name);
    if (isRule && ++rules % 2 === 0) fail("outside any test");
    file = path ?? file;
    if (result || path || isRule) printed = [];
    else printed.push(line);
  }
  return failures;
}

export function zigFailures(output: string): string[] {
  return output.split(/^(?=error: ')/m).slice(1).map(shortened);
}
