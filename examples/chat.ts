// Talks with a language model in the terminal. Ctrl-C cuts a reply short, and Ctrl-D or Ctrl-C at the prompt leaves.
//
//   deno run -A examples/chat.ts [--model FOLDER|FILE.gguf|hf:OWNER/NAME] [--device D] [--system TEXT] [--max-tokens N]

import process from "node:process";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { GabbroError } from "gabbro";
import { type Llm, loadLlm, type Message } from "gabbro/llm";
import { main, printDevice, wholeNumber } from "./lib/cli.ts";

/** Prints the reply as it comes, until it ends or `isCutShort` says so. */
async function answer(llm: Llm, messages: Message[], maxTokens: number, isCutShort: () => boolean): Promise<string> {
  const start = performance.now(), reply = llm.chat(messages, { maxTokens });
  for await (const piece of reply) {
    if (isCutShort()) break;
    process.stdout.write(piece);
  }
  const { text, usage } = await reply.result, seconds = (performance.now() - start) / 1000;
  const prompt = `${usage.promptTokens} tokens in, ${usage.cachedTokens} of them cached`;
  console.log(`\n[${prompt}; ${usage.outputTokens} out; ${seconds.toFixed(1)} s]`);
  return text;
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      "model": { type: "string", default: "hf:HuggingFaceTB/SmolLM2-135M-Instruct" },
      "device": { type: "string", default: "auto" },
      "system": { type: "string" },
      "max-tokens": { type: "string", default: "1024" },
    },
  });
  const maxTokens = wholeNumber("max-tokens", flags["max-tokens"]);
  using llm = await loadLlm(flags.model, { device: flags.device });
  printDevice(llm.device);

  let messages: Message[] = flags.system === undefined ? [] : [{ role: "system", content: flags.system }];
  let isAnswering = false;
  const lines = createInterface({ input: process.stdin, output: process.stdout });
  lines.on("SIGINT", () => isAnswering ? isAnswering = false : lines.close());
  process.stdout.write("> ");
  for await (const line of lines) {
    const asked = [...messages, { role: "user", content: line }];
    try {
      isAnswering = line.trim() !== "";
      // The whole conversation is sent each time, and the model reads only what is new.
      if (isAnswering) {
        messages = [...asked, { role: "assistant", content: await answer(llm, asked, maxTokens, () => !isAnswering) }];
      }
    } catch (error) {
      if (!(error instanceof GabbroError && error.code === "invalid_argument")) throw error;
      console.error("%s", error.message);
    }
    isAnswering = false;
    process.stdout.write("> ");
  }
  console.log();
});
