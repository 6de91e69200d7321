// Uses each of gabbro/llm's dependencies: it downloads a tiny model, teaches it a reply and asks for that.
import * as gb from "gabbro";
import { loadLlm } from "gabbro/llm";

using llm = await loadLlm("hf:me/model", { device: "cpu" });
const question = { role: "user", content: "abc" };
gb.seed(1);
await llm.fineTune([[question, { role: "assistant", content: "fine" }]], { epochs: 60, lr: 0.02, verbose: false });
console.log((await llm.chat([question], { temperature: 0 }).result).text);
