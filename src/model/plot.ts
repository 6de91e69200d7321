// Draws training curves as SVG.

export interface Panel {
  readonly title: string;
  readonly training: readonly number[];
  readonly validation: readonly number[] | undefined;
}

const cell = { width: 420, height: 280 };
const frame = { left: 60, right: cell.width - 20, top: 40, bottom: cell.height - 44 };
const panelsInRow = 2;
/** Blue and orange, which colour-blind readers can tell apart too. */
const colours = { training: "#1f6fc5", validation: "#e07b12" };
/** Beyond this many epochs, dots would merge into a thick line. */
const mostDots = 40;

function escaped(text: string): string {
  return text.replace(/\p{Cc}/gu, " ").replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

function label(x: number, y: number, content: string, attributes = ""): string {
  return `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${escaped(content)}</text>`;
}

/** About five round numbers whose range covers the given one. */
function ticks(low: number, high: number, leastStep = 0): number[] {
  const span = high - low > Math.abs(high) * 1e-6 ? high - low : Math.abs(high) || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = Math.max(leastStep, power * ([1, 2, 5].find((multiple) => power * multiple * 5 >= span) ?? 10));
  const first = Math.floor(low / step), last = Math.max(first + 1, Math.ceil(high / step));
  return Array.from({ length: last - first + 1 }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

function tickText(value: number): string {
  return value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e6) ? value.toExponential() : String(value);
}

/** A value that is not finite leaves a gap. */
function curve(points: readonly (readonly [number, number])[], colour: string): string {
  const isDrawn = (i: number) => Number.isFinite(points[i]?.[1]);
  const drawn = points.flatMap(([x, y], i) =>
    isDrawn(i) ? [{ x: x.toFixed(1), y: y.toFixed(1), joins: isDrawn(i - 1) }] : []
  );
  const path = drawn.map(({ x, y, joins }) => `${joins ? "L" : "M"}${x} ${y}`).join("");
  const dots = points.length > mostDots ? [] : drawn.map(({ x, y }) => `<circle cx="${x}" cy="${y}" r="2.5"/>`);
  return `<g fill="${colour}"><path d="${path}" fill="none" stroke="${colour}" stroke-width="2"/>${dots.join("")}</g>`;
}

function panel({ title, training, validation }: Panel, firstEpoch: number): string[] {
  const { left, right, top, bottom } = frame;
  const values = training.concat(validation ?? []).filter(Number.isFinite).sort((a, b) => a - b);
  const levels = ticks(values[0] ?? 0, values.at(-1) ?? 1), highest = levels[levels.length - 1];
  const lastEpoch = firstEpoch + Math.max(0, training.length - 1);
  const xOf = (epoch: number) =>
    left + (right - left) * (lastEpoch > firstEpoch ? (epoch - firstEpoch) / (lastEpoch - firstEpoch) : 0.5);
  const yOf = (value: number) => bottom - (bottom - top) * (value - levels[0]) / (highest - levels[0]);
  const epochs = ticks(firstEpoch, lastEpoch, 1).filter((epoch) => epoch >= firstEpoch && epoch <= lastEpoch);
  const series = validation ? ["training", "validation"] as const : ["training"] as const;
  return [
    label(left, top - 16, title, `font-size="14" font-weight="bold" fill="#222"`),
    ...levels.flatMap((level) => [
      `<path d="M${left} ${yOf(level).toFixed(1)}H${right}" stroke="#e4e4e4"/>`,
      label(left - 8, yOf(level) + 4, tickText(level), `text-anchor="end"`),
    ]),
    ...epochs.map((epoch) => label(xOf(epoch), bottom + 18, String(epoch), `text-anchor="middle"`)),
    label((left + right) / 2, bottom + 35, "epoch", `text-anchor="middle"`),
    ...series.flatMap((name, i) => [
      curve(
        ({ training, validation }[name] ?? []).map((value, at) => [xOf(firstEpoch + at), yOf(value)]),
        colours[name],
      ),
      validation ? label(right - 70 * (1 - i), top - 16, name, `text-anchor="end" fill="${colours[name]}"`) : "",
    ]),
  ];
}

export function chart(panels: readonly Panel[], firstEpoch: number): string {
  const width = cell.width * Math.min(panelsInRow, panels.length);
  const height = cell.height * Math.ceil(panels.length / panelsInRow);
  const size = `width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="#555">`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    ...panels.flatMap((each, i) => [
      `<g transform="translate(${cell.width * (i % panelsInRow)} ${cell.height * Math.floor(i / panelsInRow)})">`,
      ...panel(each, firstEpoch),
      "</g>",
    ]),
    "</svg>\n",
  ].join("\n");
}
