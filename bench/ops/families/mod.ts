import type { Op } from "../op.ts";
import { elementwise } from "./elementwise.ts";
import { allLayers } from "./layers.ts";
import { moves } from "./moves.ts";
import { products } from "./products.ts";
import { reductions } from "./reductions.ts";
import { transfers } from "./transfers.ts";
import { windows } from "./windows.ts";

export const ops: Op[] = [...elementwise, ...reductions, ...moves, ...products, ...windows, ...allLayers, ...transfers];
