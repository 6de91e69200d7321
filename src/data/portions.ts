/** The rows of a batch that one rank of a group takes. The first ranks take one more, so only the last go without. */
export function portionOf(rows: number, { rank, size }: { rank: number; size: number }): [from: number, to: number] {
  const edge = (rank: number): number => rank * Math.floor(rows / size) + Math.min(rank, rows % size);
  return [edge(rank), edge(rank + 1)];
}
