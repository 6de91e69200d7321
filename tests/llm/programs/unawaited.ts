// Starts replies that fail and one that does not, awaits none, and disposes nothing. Argument: the model.

import process from "node:process";
import { loadLlm } from "gabbro/llm";

const llm = await loadLlm(process.argv[2], { device: "cpu" }), controller = new AbortController();
llm.generate([-1]);
llm.generate([1], { signal: controller.signal });
llm.generate([2]).result.then(({ tokens }) => console.log(String(tokens.length)));
controller.abort();
