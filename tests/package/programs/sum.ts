import * as gb from "gabbro";

console.log(String(gb.sum(gb.tensor([1, 2, 3])).item()));
