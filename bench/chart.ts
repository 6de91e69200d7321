// Draws the results of `deno task bench --json FILE` as an SVG: deno run -A bench/chart.ts FILE... > chart.svg

import { readFileSync } from "node:fs";
import process from "node:process";
import type { Row } from "./measure.ts";

const width = 760, left = 230, rowHeight = 20;
/** The axis is logarithmic, so that twice as fast and half as fast are equally far from a tie. */
const ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32];
function place(speed: number): number {
  const share = Math.log2(speed / ticks[0]) / (ticks.length - 1);
  return left + (width - left - 50) * Math.max(0, Math.min(1, share));
}
const text = (x: number, y: number, content: string, attributes = "") => {
  return `<text x="${x.toFixed(0)}" y="${y}" ${attributes}>${
    content.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)
  }</text>`;
};

const marks: string[] = [];
let y = 50;
for (const file of process.argv.slice(2)) {
  const { machine, rows }: { machine: string; rows: Row[] } = JSON.parse(readFileSync(file, "utf8"));
  marks.push(text(10, y += rowHeight * 1.5, machine, 'font-weight="bold"'));
  for (const { workload, results: [own, peer] } of rows.filter(({ results }) => results[1]?.name === "PyTorch")) {
    const speed = peer.seconds / own.seconds, [from, to] = [place(1), place(speed)].sort((a, b) => a - b);
    y += rowHeight;
    marks.push(
      text(left - 10, y, workload, 'text-anchor="end"'),
      `<rect x="${from.toFixed(1)}" y="${y - 12}" width="${(to - from).toFixed(1)}" height="15" fill="${
        speed >= 1 ? "#1f77b4" : "#d9822b"
      }"/>`,
      text(to + 5, y, `${speed.toFixed(2)}x${peer.name === "PyTorch" ? "" : ` ${peer.name}`}`),
    );
  }
}
const grid = ticks.flatMap((speed) => [
  `<path d="M${place(speed).toFixed(0)} 56V${y + 10}" stroke="${speed === 1 ? "#555" : "#e3e3e3"}"/>`,
  text(place(speed), 50, `${speed}x`, 'text-anchor="middle"'),
]);
console.log(
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${
    y + 20
  }" width="${width}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
${
    [
      text(10, 24, "Gabbro's speed over that of eager PyTorch, or of the peer named", 'font-size="15"'),
      ...grid,
      ...marks,
    ].join("\n")
  }
</svg>`,
);
