// Serves a language model on loopback, by OpenAI's protocol. If API_KEY is set, requests must carry it.
//
//   deno run -A examples/serve.ts [--model FOLDER|FILE.gguf|hf:OWNER/NAME] [--device D] [--port N] [--context N]
//
//   curl http://127.0.0.1:8000/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}'

import process from "node:process";
import { parseArgs } from "node:util";
import { loadLlm, openAiHandler } from "gabbro/llm";
import { inputError, main, printDevice, wholeNumber } from "./lib/cli.ts";
import { listen } from "./lib/listen.ts";

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      model: { type: "string", default: "hf:HuggingFaceTB/SmolLM2-135M-Instruct" },
      device: { type: "string", default: "auto" },
      port: { type: "string", default: "8000" },
      context: { type: "string" },
    },
  });
  if (!/^\d+$/.test(flags.port) || Number(flags.port) > 65535) {
    throw inputError(`--port must be from 1 to 65535, or 0 for any free one, not "${flags.port}"`);
  }
  const context = flags.context === undefined ? undefined : wholeNumber("context", flags.context);
  const llm = await loadLlm(flags.model, { device: flags.device, context });
  printDevice(llm.device);
  const { url } = listen(openAiHandler(llm, { apiKey: process.env.API_KEY }), Number(flags.port));
  console.log(`Serving ${llm.name} at ${url}/v1`);
});
