import { test } from "node:test";
import { Validator } from "@cfworker/json-schema";
import { assert, assertEquals } from "@std/assert";
import type { Tokenizer } from "gabbro/llm";
import { constrain, type ConstraintOptions } from "../../../src/llm/text/constraint.ts";
import { ReplyReader } from "../../../src/llm/text/reply_reader.ts";
import { toolFormatOf } from "../../../src/llm/text/tool_formats.ts";
import { randomTexts } from "../../../tools/lib/random_text.ts";
import { assertRefuses } from "../../support/files.ts";
import { chooser } from "../../support/random_model.ts";
import { callTemplates, smallTokenizer } from "../../support/text.ts";

const tokenizer = await smallTokenizer("llama-bpe"), spaced = await smallTokenizer("metaspace");
const isValid = (schema, value): boolean => new Validator(structuredClone(schema), "2020-12").validate(value).valid;
const has = (mask: Int32Array, id: number): boolean => (mask[id >> 5] >>> id & 1) === 1;

/** The model has more logits than tokens, as many have. */
async function constraintOf(tokenizer: Tokenizer, options: Partial<ConstraintOptions>) {
  const { endTokens, vocabularySize } = tokenizer;
  return (await constrain("chat", tokenizer, { endTokens, vocabularySize: vocabularySize + 40, ...options }))!;
}

/** Chooses among the allowed tokens at random, and with a liking for those that close something. */
async function randomReply(tokenizer: Tokenizer, options: Partial<ConstraintOptions>, seed: number) {
  const constraint = await constraintOf(tokenizer, options), { below, chance } = chooser(seed);
  const reader = new ReplyReader("chat", tokenizer, { tools: options.tools, toolChoice: options.toolChoice });
  const ids = [...Array(tokenizer.vocabularySize + 64).keys()];
  const closers = [...'"]}'].map((sign) => tokenizer.encoder.encode(`<s>${sign}`)[1]);
  for (let text = "", steps = 0; steps < 3000; steps++) {
    const mask = constraint.mask(), closing = closers.filter((id) => has(mask, id));
    const allowed = closing.length > 0 && chance(0.3) ? closing : ids.filter((id) => has(mask, id));
    const id = allowed[below(allowed.length)];
    assert(id < tokenizer.vocabularySize);
    if (tokenizer.endTokens.includes(id)) return { text: text + reader.end(), calls: reader.toolCalls };
    constraint.accept(id);
    text += reader.push(id);
  }
  throw new Error(`the reply does not end: ${JSON.stringify(options)}`);
}

const admits = (schema, text: string): Promise<boolean> => holds(tokenizer, { schema }, text);

async function holds(tokenizer: Tokenizer, options: Partial<ConstraintOptions>, text: string): Promise<boolean> {
  const constraint = await constraintOf(tokenizer, options);
  return [...tokenizer.encode(text, { addSpecialTokens: false }), tokenizer.endTokens[0]].every((id) => {
    if (!has(constraint.mask(), id)) return false;
    constraint.accept(id);
    return true;
  });
}

async function assertRepliesAreValid(schema, seeds: number[]): Promise<void> {
  for (const seed of seeds) {
    const { text } = await randomReply(seed % 2 ? tokenizer : spaced, { schema }, seed);
    assert(isValid(schema, JSON.parse(text)), `${text} does not fit ${JSON.stringify(schema)}`);
    assert(!/^\s|\s\s|\s$/.test(text.replace(/"(\\.|[^"\\])*"/gs, '""')), text);
  }
}

/** A random value, and a schema that it fits tightly. */
function randomPair(choose: ReturnType<typeof chooser>, depth = 0): [schema: object, value: unknown] {
  const { below, pick, chance } = choose, slack = () => pick(0, 0, 1, 20), text = () => randomTexts(1, below(1e6))[0];
  const several = () => Array.from({ length: below(4) }, () => randomPair(choose, depth + 1));
  const some = (keywords: object) => Object.fromEntries(Object.entries(keywords).filter(() => chance(0.7)));
  switch (below(depth > 2 ? 4 : 8)) {
    case 0: {
      const value = text(), { length } = [...value];
      return [
        { type: "string", ...some({ minLength: Math.max(0, length - slack()), maxLength: length + slack() }) },
        value,
      ];
    }
    case 1: {
      const value = (below(2001) - 1000) * pick(1, 1, 997);
      return [
        { type: "integer", ...some({ minimum: value - slack(), exclusiveMaximum: value + slack() + 0.5 }) },
        value,
      ];
    }
    case 2: {
      const value = (below(2001) - 1000) / pick(1, 8, 1000);
      return [
        { type: "number", ...some({ exclusiveMinimum: value - pick(0.001, 99), maximum: value + slack() }) },
        value,
      ];
    }
    case 3: {
      const values = [text(), null, true, -1.5, { a: [text()] }];
      return [{ enum: values }, pick(...values)];
    }
    case 4: {
      const pairs = several(), prefixItems = pairs.map(([schema]) => schema), minItems = below(pairs.length + 1);
      return [{ type: "array", prefixItems, items: pick(false, { type: "null" }), minItems }, pairs.map(([, v]) => v)];
    }
    case 5: {
      const [items, value] = randomPair(choose, depth + 1), length = below(4);
      return [
        { type: "array", items, ...some({ minItems: length, maxItems: length + below(2) }) },
        Array(length).fill(value),
      ];
    }
    case 6: {
      const members = several().map((pair, at) => [`k${at}${text()}`, ...pair] as const),
        kept = members.filter(() => chance());
      const properties = Object.fromEntries(members), required = kept.filter(() => chance()).map(([key]) => key);
      const value = Object.fromEntries(kept.map(([key, , value]) => [key, value]));
      return [{ type: "object", properties, required, additionalProperties: false }, value];
    }
    default: {
      const pairs = [randomPair(choose, depth + 1), ...several()];
      return [{ anyOf: pairs.map(([schema]) => schema) }, pick(...pairs)[1]];
    }
  }
}

const rounds = 80;

test("for random schemas, every walk through the masks is valid, and valid values are admitted", async () => {
  for (let seed = 0; seed < rounds; seed++) {
    const [schema, value] = randomPair(chooser(seed));
    assert(isValid(schema, value));
    assert(await admits(schema, JSON.stringify(value)), `${JSON.stringify(value)} in ${JSON.stringify(schema)}`);
    await assertRepliesAreValid(schema, [seed, seed + 1]);
  }
});

test("a range admits just the numbers in it", async () => {
  const ranges = [[0, 1], [-5, 123], [-1.5, 2.25], [0.05, 0.051], [-120, -19], [99, 1001]];
  const numbers = [
    ...ranges.flat().flatMap((end) => [-1, -0.001, 0, 0.001, 1].map((by) => Number((end + by).toFixed(3)))),
    129,
    1.9,
  ];
  for (const [low, high] of ranges) {
    const schemas = [
      { type: "number", minimum: low, maximum: high },
      { type: "number", exclusiveMinimum: low, exclusiveMaximum: high },
      { type: ["integer", "null"], minimum: low, exclusiveMaximum: high },
      ...high - low > 3 ? [{ type: "integer", minimum: low, maximum: high, multipleOf: 3 }] : [],
      ...high - low >= 1 ? [{ type: "number", exclusiveMinimum: low, maximum: high, multipleOf: 0.25 }] : [],
    ];
    for (const schema of schemas) {
      for (const value of numbers) {
        assertEquals(
          await admits(schema, String(value)),
          isValid(schema, value),
          `${value} in ${JSON.stringify(schema)}`,
        );
      }
    }
  }
});

const tagged = (kind: string, more: object) => ({
  type: "object",
  properties: { kind: { const: kind }, ...more },
  required: ["kind", ...Object.keys(more)],
});
const tree = { oneOf: [tagged("leaf", {}), tagged("node", { left: { $ref: "#/$defs/tree" } })] };
const examples: [schema: object | boolean, valid: string][] = [
  [true, '{"a": [1e-7, null, "\\n"], "b":{}}'],
  [{ $ref: "#/$defs/tree", $defs: { tree } }, '{"kind": "node", "left": {"kind": "leaf"}}'],
  [{ properties: { next: { $ref: "#" } }, title: "list", "x-note": 1 }, '{"next":{"next":{}}}'],
  [
    { allOf: [tagged("a", { n: { minimum: 3 } }), { properties: { n: { type: "integer", maximum: 4 } } }] },
    '{"kind":"a","n":4}',
  ],
  [{ properties: { a: { type: "null" } }, required: ["b"], additionalProperties: { type: "boolean" } }, '{"b":true}'],
  [
    { propertyNames: { pattern: "^[a-c]$" }, additionalProperties: { const: 1 }, minProperties: 1, maxProperties: 2 },
    '{"c":1}',
  ],
  [{ type: "string", enum: ["a", "long", 1], maxLength: 2 }, '"a"'],
  [{ type: "string", pattern: '^(["\\\\]|\\t){2}[^a]\\d{2,3}\\.?$|^é+$' }, '"\\"\\t🦙12."'],
  [{ type: "string", pattern: "@[α-ω]", maxLength: 8 }, '"me@λ!"'],
  [{ type: "string", pattern: "^\\p{Lu}\\w*$", minLength: 3, maxLength: 5 }, '"Äb_1"'],
  [{ type: "string", pattern: "^(ab|c)+(-\\d{2})?$", minLength: 4, maxLength: 7 }, '"abc-12"'],
  [{ type: "string", pattern: "^a*(b+c?)*$", minLength: 5 }, '"abbcbbbb"'],
  // What zod and pydantic write for ordinary types.
  [{ type: "string", format: "uri", minLength: 1, maxLength: 2083 }, '"https://example.org/a"'],
  [{ type: "string", format: "email", maxLength: 12 }, '"a.b@cdef.org"'],
  [{ type: "string", contentEncoding: "base64" }, '"aGVsbG8="'],
  [{ type: "string", contentEncoding: "base64url" }, '"a-_"'],
  [{ type: "string", format: "email", pattern: "^(?!\\.)(?!.*\\.\\.)[a-z.]+@acme\\.com$" }, '"a.b@acme.com"'],
  [{ type: "string", format: "uri", pattern: "^https:" }, '"https://example.org"'],
  [{ type: "string", format: "uri", pattern: "^mailto:a@b$" }, '"mailto:a@b"'],
  [{ type: "string", allOf: [{ pattern: "[A-Z]" }, { pattern: "\\d" }], minLength: 3, maxLength: 4 }, '"1 A"'],
  [{ type: "string", pattern: "^[a-z]+(-[a-z]+)*$", minLength: 3, maxLength: 3 }, '"a-b"'],
  [{ type: "object", patternProperties: { "^k\\d$": { type: "null" } }, additionalProperties: false }, '{"k1":null}'],
  [{ type: "array", items: { not: {} } }, "[]"],
  [{ items: { $ref: "#leaf" }, $defs: { a: { $anchor: "leaf", const: 1 } } }, "[1]"],
  [{ $id: "list", properties: { next: { $ref: "list" } } }, '{"next":{}}'],
  [{ type: "string", format: "path" }, '"a b/c"'],
  [{ type: "integer", multipleOf: 15 }, "-12345"],
  [{ items: { enum: ["a", "b", 1, "c"] }, uniqueItems: true, minItems: 2, maxItems: 3 }, '["b", "c"]'],
  [{ properties: { a: { not: {} }, b: { anyOf: [{ not: {} }, { type: "null" }] } } }, '{"b":null}'],
  [
    {
      discriminator: { propertyName: "kind" },
      oneOf: [..."ab"].map((kind) => ({ ...tagged(kind, {}), required: [] })),
    },
    '{"kind":"b"}',
  ],
  ...Object.entries({
    "date-time": "2024-02-29T23:59:01.5+01:00",
    duration: "P1DT2H",
    email: "a.b@example.org",
    ipv4: "10.0.255.1",
    uri: "https://example.org/a?b=%20",
    uuid: "01234567-89ab-4def-8123-456789abcdef",
  }).map(([format, text]): [object, string] => [{ type: "string", format }, `"${text}"`]),
];

test("references, combinations, patterns and formats are kept to", async () => {
  for (const [schema, valid] of examples) {
    assert(isValid(schema, JSON.parse(valid)) && await admits(schema, valid), `${valid} in ${JSON.stringify(schema)}`);
    await assertRepliesAreValid(schema, [0, 1, 2, 3]);
  }
});

test("a pattern may have what only the Unicode mode of regular expressions forbids", async () => {
  const schema = { pattern: "^[\\w-.]\\@[+-\\d]\\-$" }, texts = ['"-@--"', '".@7-"', '",@7-"', '"a@,-"'];
  assertEquals(await Promise.all(texts.map((text) => admits(schema, text))), [true, true, false, false]);
});

test("white space and digits cannot go on for ever, and no special token is allowed", async () => {
  for (const text of ["[1,  2]", "[\n1]", " 1", "1 ", "1".repeat(30), `0.${"1".repeat(30)}`, '"<s>"', '"[ARGS]"']) {
    assertEquals(await admits({}, text), false, text);
  }
});

test("a faulty schema, or a keyword that would be ignored, is refused by name and place", async () => {
  const cyclic = { items: {} };
  cyclic.items = cyclic;
  const faults = [
    ["{}", "invalid_argument", /must be an object/],
    [cyclic, "invalid_argument", /plain JSON/],
    [
      { properties: { a: { type: "text" } } },
      "invalid_argument",
      /at "properties\/a", must have one or more of.*"text"/,
    ],
    [{ type: "integer", minimum: 0.2, maximum: 0.8 }, "invalid_argument", /satisfied by no value/],
    [{ $ref: "#/$defs/lost" }, "invalid_argument", /leads nowhere/],
    [{ anyOf: [{ $ref: "#" }] }, "invalid_argument", /defined by itself/],
    [{ pattern: "(" }, "invalid_argument", /faulty pattern/],
    [{ items: { uniqueItems: true } }, "unsupported", /at "items", has uniqueItems for items that/],
    [{ patternProperties: {} }, "unsupported", /keyword "patternProperties"/],
    [{ pattern: "^(ab)+$", minLength: 3, maxLength: 3 }, "invalid_argument", /satisfied by no value/],
    [{ minlength: 1 }, "unsupported", /keyword "minlength"/],
    [{ format: "isbn" }, "unsupported", /format "isbn"/],
    [{ pattern: "(?<=a)" }, "unsupported", /"\(\?<=" within the pattern/],
    [{ pattern: "^(a?){100000000}$" }, "unsupported", /too many ways/],
    [
      new class ZodObject {
        "~standard" = {};
      }(),
      "invalid_argument",
      /not a ZodObject; convert it to JSON Schema/,
    ],
    [{ oneOf: [{ type: "number" }, { type: "integer" }] }, "unsupported", /may overlap/],
    [{ $ref: "other.json" }, "unsupported", /outside it/],
  ] as const;
  for (const [schema, code, cause] of faults) {
    await assertRefuses(constraintOf(tokenizer, { schema: schema as object }), code, cause);
  }
});

const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const tools = [{ name: "weather", parameters }, { name: "now" }];

for (const [format, template] of Object.entries(callTemplates)) {
  test(`a forced choice gives one valid call in ${format}'s form, and no text`, async () => {
    const tokenizer = await smallTokenizer("llama-bpe", template), names = new Set<string>();
    for (let seed = 0; seed < 12; seed++) {
      const toolChoice = seed < 3 ? { function: { name: "weather" } } : "required";
      const { text, calls } = await randomReply(tokenizer, { tools, toolChoice }, seed);
      const { name, arguments: values } = calls[0].function;
      assertEquals([text, calls.length], ["", 1]);
      assert(name === "weather" ? isValid(parameters, values) : seed >= 3 && JSON.stringify(values) === "{}");
      names.add(name);
    }
    assertEquals(names.size, 2);
    assertEquals(await constraintOf(tokenizer, { tools }), undefined);
  });
}

for (const [format, template] of Object.entries(callTemplates)) {
  test(`a strict tool leaves text free, and holds the calls that a model chooses in ${format}'s form`, async () => {
    const tokenizer = await smallTokenizer("llama-bpe", template), { opener, frame } = toolFormatOf("chat", tokenizer);
    const options = { tools: [{ ...tools[0], strict: true }, tools[1]] };
    const call = (name: string, values: string) => frame(name).join(values), valid = call("weather", '{"city": "é"}');
    const afterText = `One moment.\n${valid.startsWith(opener) ? "" : opener}`;
    const replies: [text: string, calls: number | undefined][] = [
      ["", 0],
      [`Rain, "{" or <[ ${opener.slice(0, -1)}\n🦙`, 0],
      [valid, 1],
      [afterText + valid, 1],
      [`${valid}\n${call("now", '{"any": [1]}')}`, 2],
      [call("weather", "{}"), undefined],
      [afterText + call("weather", '{"city": "a", "more": 1}'), undefined],
      [call("other", "{}"), undefined],
    ];
    for (const [text, calls] of replies) {
      assertEquals(await holds(tokenizer, options, text), calls !== undefined, text);
      const reader = new ReplyReader("chat", tokenizer, options);
      for (const id of tokenizer.encode(text, { addSpecialTokens: false })) reader.push(id);
      reader.end();
      if (calls !== undefined) assertEquals(reader.toolCalls.length, calls, text);
    }
  });
}

test("many tools may have strings of one format", async () => {
  const tokenizer = await smallTokenizer("llama-bpe", callTemplates.hermes);
  const many = Array.from({ length: 300 }, (_, at) => {
    const properties = {
      to: { format: "email", pattern: "\\.org$", maxLength: 20 + at % 9 },
      on: { format: "date-time" },
    };
    return { name: `send${at}`, parameters: { properties } };
  });
  const call = toolFormatOf("chat", tokenizer).frame("send299").join('{"to": "a@b.org"}');
  assert(await holds(tokenizer, { tools: many, toolChoice: "required" }, call));
});

test("with a schema and tools, a reply is such JSON or a call", async () => {
  const tokenizer = await smallTokenizer("llama-bpe", callTemplates.hermes), outcomes = new Set<string>();
  for (let seed = 0; seed < 12; seed++) {
    const { text, calls } = await randomReply(tokenizer, { tools, schema: { const: 7 } }, seed);
    outcomes.add(`${text} ${calls.length}`);
  }
  assertEquals([...outcomes].sort(), [" 1", "7 0"]);
});
