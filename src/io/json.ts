// The JSON files that stand beside a model's weights.

import { isRecord } from "../tensor/arguments.ts";
import { Input } from "./input.ts";

/** Several times the largest tokenizer.json. */
const mostBytes = 2 ** 28;

/** A file of UTF-8, less any byte-order mark. */
export async function readText(op: string, path: string): Promise<string> {
  await using file = await Input.open(op, path);
  return await textOf(file);
}

async function textOf(file: Input): Promise<string> {
  if (file.size > mostBytes) throw file.unsupported(`has ${file.size} bytes; the limit is ${mostBytes}`);
  return new TextDecoder().decode(await file.read(0, file.size));
}

export async function readJsonObject(op: string, path: string): Promise<Record<string, unknown>> {
  await using file = await Input.open(op, path);
  let value: unknown;
  try {
    value = JSON.parse(await textOf(file));
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    const other = await file.otherFormat("JSON");
    throw other?.format ? await file.notOfFormat("JSON") : file.damaged(`it is not JSON: ${error.message}`);
  }
  if (isRecord(value)) return value;
  throw file.damaged("it is not a JSON object");
}
