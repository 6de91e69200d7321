// Teaches a small language model to turn a café's orders into tickets, with LoRA. It counts the right tickets for
// orders that the model has not seen, before and after, and saves the adapter in PEFT's layout.
//
//   deno run -A examples/lora.ts [--orders N] [--epochs N] [--out FOLDER] [--model SOURCE] [--device D]

import { parseArgs } from "node:util";
import * as gb from "gabbro";
import { type Llm, loadLlm } from "gabbro/llm";
import { inputError, main, percent, printDevice, wholeNumber } from "./lib/cli.ts";

interface Order {
  readonly words: string;
  readonly ticket: string;
}

const heldOut = 32;
const counts = ["one", "two", "three", "four", "five", "six"];
const sizes = { small: "S", medium: "M", large: "L" };
const drinks = ["coffee", "tea", "latte", "mocha", "espresso", "lemonade", "cocoa", "juice"];
const wordings = [
  { before: "I'd like", after: "to go, please.", place: "out" },
  { before: "Could we have", after: "at our table?", place: "in" },
  { before: "Just", after: "to take away.", place: "out" },
  { before: "We're staying here, so bring us", after: "when you can.", place: "in" },
];

/** Every order once, in a random order. */
function allOrders(): Order[] {
  const orders = counts.flatMap((count, i) =>
    Object.entries(sizes).flatMap(([size, letter]) =>
      drinks.flatMap((drink) =>
        wordings.map(({ before, after, place }) => ({
          words: `${before} ${count} ${size} ${drink}${i > 0 ? "s" : ""} ${after}`,
          ticket: `${i + 1} x ${drink} (${letter}), ${place}`,
        }))
      )
    )
  );
  const keys = gb.rand([orders.length], { device: "cpu" }).data("f32");
  return [...orders.keys()].sort((a, b) => keys[a] - keys[b]).map((at) => orders[at]);
}

const asking = (
  { words }: Order,
) => [{ role: "system", content: "Write the ticket." }, { role: "user", content: words }];

async function report(when: string, llm: Llm, orders: readonly Order[]): Promise<void> {
  const replies = await Promise.all(
    orders.map((order) => llm.chat(asking(order), { temperature: 0, maxTokens: 16 }).result),
  );
  const right = replies.filter(({ text }, i) => text === orders[i].ticket).length;
  console.log(`${when}: ${percent(right / orders.length)} of ${orders.length} tickets are right`);
  console.log(`  ${orders[0].words} -> ${JSON.stringify(replies[0].text)}`);
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      orders: { type: "string", default: "192" },
      epochs: { type: "string", default: "1" },
      out: { type: "string", default: "tickets-lora" },
      model: { type: "string", default: "hf:HuggingFaceTB/SmolLM2-135M-Instruct" },
      device: { type: "string", default: "auto" },
    },
  });
  const count = wholeNumber("orders", flags.orders), epochs = wholeNumber("epochs", flags.epochs);
  gb.seed(1);
  const orders = allOrders(), unseen = orders.splice(0, heldOut);
  if (count > orders.length) throw inputError(`--orders must be at most ${orders.length}`);
  using llm = await loadLlm(flags.model, { device: flags.device });
  printDevice(llm.device);
  await report("Before tuning", llm, unseen);

  llm.addLora({ rank: 8, alpha: 16 });
  const conversations = orders.slice(0, count).map((
    order,
  ) => [...asking(order), { role: "assistant", content: order.ticket }]);
  await llm.fineTune(conversations, { epochs, lr: 1e-3, batchSize: 4 });
  await report("After tuning", llm, unseen);
  await llm.saveLora(flags.out);
  console.log(`Saved the adapter in ${flags.out}`);
});
