// Continues a text with the pretrained distilgpt2, from safetensors, always taking the likeliest token.
// Keys and values go into a cache of fixed size, so one plan serves every token after the prompt.
//
//   deno run -A examples/gpt2.ts [PROMPT] [--tokens N] [--model FOLDER] [--device D]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { inputError, main, printDevice, wholeNumber } from "./lib/cli.ts";
import { loadTokenizer, modelFile, modelJson } from "./lib/hub.ts";

interface Config {
  n_layer: number;
  n_head: number;
  n_embd: number;
  n_positions: number;
  layer_norm_epsilon: number;
  eos_token_id: number;
}

/** From some tokens and the position of the first, the token that follows. It remembers up to `context` of them. */
function decoder(tensors: Record<string, gb.Tensor>, config: Config, context: number) {
  const { n_layer, n_head: heads, n_embd: width, layer_norm_epsilon: eps } = config;
  const weight = (name: string) => tensors[`transformer.${name}`] ?? tensors[name];
  const dense = (name: string, x: gb.Tensor) => x.matmul(weight(`${name}.weight`)).add(weight(`${name}.bias`));
  const norm = (name: string, x: gb.Tensor) =>
    gb.layerNorm(x, { weight: weight(`${name}.weight`), bias: weight(`${name}.bias`), eps });
  const caches = Array.from({ length: n_layer }, () => [0, 1].map(() => gb.zeros([1, heads, context, width / heads])));

  return gb.jit((ids: gb.Tensor, start: gb.Tensor) => {
    const steps = ids.size, positions = gb.arange(steps).add(start);
    const lengths = start.add(steps).reshape([1]);
    let x = weight("wte.weight").take(ids).add(weight("wpe.weight").take(positions));
    caches.forEach(([keys, values], layer) => {
      const block = `h.${layer}`, projected = dense(`${block}.attn.c_attn`, norm(`${block}.ln_1`, x));
      const [q, k, v] = gb.split(projected.reshape([1, steps, 3 * heads, -1]).transpose([0, 2, 1, 3]), [
        heads,
        heads,
        heads,
      ], 1);
      const attended = gb.attention(q, keys.assign(k, { axis: 2, start }), values.assign(v, { axis: 2, start }), {
        causal: true,
        lengths,
      });
      x = x.add(dense(`${block}.attn.c_proj`, attended.transpose([0, 2, 1, 3]).reshape([steps, width])));
      const hidden = dense(`${block}.mlp.c_fc`, norm(`${block}.ln_2`, x)).gelu({ approximate: true });
      x = x.add(dense(`${block}.mlp.c_proj`, hidden));
    });
    return norm("ln_f", x.slice([-1])).matmul(weight("wte.weight").transpose()).argMax(1);
  });
}

await main(async () => {
  const { values: flags, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      tokens: { type: "string", default: "40" },
      model: { type: "string", default: "distilbert/distilgpt2" },
      device: { type: "string", default: "auto" },
    },
  });
  const count = wholeNumber("tokens", flags.tokens);
  gb.setDefaultDevice(flags.device);
  printDevice(gb.defaultDevice());
  const config = await modelJson<Config>(flags.model, "config.json"), tokenizer = await loadTokenizer(flags.model);
  const prompt: number[] = tokenizer.encode(positionals.join(" ") || "The oldest rocks on Earth are found in").ids;
  if (prompt.length + count > config.n_positions) {
    throw inputError(`the prompt's ${prompt.length} tokens and ${count} more exceed the model's ${config.n_positions}`);
  }
  const { tensors } = await gb.loadSafetensors(await modelFile(flags.model, "model.safetensors"));
  const next = decoder(tensors, config, prompt.length + count);

  const ids = [...prompt], started = performance.now();
  for (let cached = 0; ids.length < prompt.length + count;) {
    const id = next(gb.tensor(ids.slice(cached), { dtype: "i32" }), gb.tensor(cached, { dtype: "i32" })).item();
    if (id === config.eos_token_id) break;
    cached = ids.push(id) - 1;
  }
  const made = ids.length - prompt.length, seconds = (performance.now() - started) / 1000;
  console.log("%s", tokenizer.decode(ids, { clean_up_tokenization_spaces: false }));
  console.log(`${made} tokens, ${(made / seconds).toFixed(1)} a second`);
});
