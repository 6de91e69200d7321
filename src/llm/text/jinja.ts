// Templates are written for Python's Jinja. Where the jinja library means something else by an expression (it ignores
// the argument of `strip`, prints a dict as JSON, and fails on much that is undefined), the expression is rewritten.

import { Template } from "@huggingface/jinja";

/** A node of the library's syntax tree. */
interface Node {
  readonly type: string;
  [field: string]: unknown;
}

/** A value of the library's interpreter. */
interface Value {
  readonly type: string;
  readonly value: unknown;
}

const spaces = "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" +
  "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a";

function repr(item: Value): string {
  if (item.type !== "StringValue") return str(item);
  const text = item.value as string, inner = JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"');
  return text.includes("'") && !text.includes('"') ? `"${inner}"` : `'${inner.replaceAll("'", "\\'")}'`;
}

function str(item: Value): string {
  const { type, value } = item;
  if (type === "UndefinedValue") return "";
  if (type === "NullValue") return "None";
  if (type === "BooleanValue") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (!(value instanceof Map)) return String(item);
  const entries = Array.from(value, ([key, each]) => `${repr({ type: "StringValue", value: key })}: ${repr(each)}`);
  return `{${entries.join(", ")}}`;
}

/** The library hands a function only the insides of its arguments, so these take theirs in a list. */
const helpers = {
  _str: ([item]: Value[]): string => str(item),
  _strip([item, characters]: Value[], method: string): string {
    const text = str(item), set = characters?.value as string ?? spaces;
    let start = 0, end = text.length;
    while (method !== "rstrip" && start < end && set.includes(text[start])) start++;
    while (method !== "lstrip" && start < end && set.includes(text[end - 1])) end--;
    return text.slice(start, end);
  },
  _format: ([item, ...items]: Value[]): string => str(item).replace(/\{\}/g, () => str(items.shift()!)),
  _iterable: ([{ type }]: Value[]): boolean => /^(Array|Tuple|Object|String|Undefined)Value$/.test(type),
};

/** Changes each node below `value`, from the leaves up. */
function mapNodes(value: unknown, change: (node: Node) => Node): unknown {
  if (Array.isArray(value)) return value.map((item) => mapNodes(item, change));
  if (value instanceof Map) return new Map(mapNodes([...value], change) as [Node, Node][]);
  if (typeof value !== "object" || value === null) return value;
  const node = value as Node;
  for (const key of Object.keys(node)) node[key] = mapNodes(node[key], change);
  return change(node);
}

/** Parses an expression in which `x0`, `x1` and so on stand for the operands. */
function expression(source: string, ...operands: unknown[]): Node {
  const [parsed] = new Template(`{{ ${source} }}`).parsed.body;
  const operandOf = ({ type, value }: Node) =>
    type === "Identifier" && operands[Number(/^x(\d+)$/.exec(`${value}`)?.[1])];
  return mapNodes(parsed, (node) => operandOf(node) as Node || node) as Node;
}

/** What a filter makes of a value that is undefined, or of none. */
const emptyOperands: Partial<Record<string, string>> = {
  items: "x0 | default({})",
  length: "x0 | default([])",
  list: "x0 | default([])",
  selectattr: "x0 or []",
  rejectattr: "x0 or []",
  map: "x0 or []",
};

const isPrinted = ({ type }: Node): boolean => /Expression$|^Identifier$|^Ternary$/.test(type);

function asInPython(node: Node): Node {
  const { type, operand, filter, callee, args, test, iterable, property } = node as Record<string, Node> & Node;
  for (const block of ["body", "alternate", "defaultBlock"]) {
    const statements = node[block] as Node[] | undefined;
    if (statements) node[block] = statements.map((each) => isPrinted(each) ? expression("_str([x0])", each) : each);
  }
  if (type === "FilterExpression") {
    const name = (filter.callee as Node ?? filter).value as string, empty = emptyOperands[name];
    if (name === "string") return expression("_str([x0])", operand);
    if (name === "trim" && !filter.callee) return expression("_strip([x0], 'strip')", operand);
    if (name === "min" || name === "max") return expression(`(x0 | sort)[${name === "min" ? 0 : -1}]`, operand);
    if (empty) node.operand = expression(empty, operand);
  } else if (type === "CallExpression" && callee.type === "MemberExpression" && !callee.computed) {
    const name = (callee.property as Node).value as string, all = [callee.object, args].flat();
    const list = `[${all.map((_, at) => `x${at}`).join(", ")}]`;
    if (/^[lr]?strip$/.test(name)) return expression(`_strip(${list}, '${name}')`, ...all);
    if (name === "format") return expression(`_format(${list})`, ...all);
    // A schema may have a key of this name.
    if (name === "items") return expression("x0 | items", callee.object);
  } else if (type === "BinaryExpression" && (node.operator as Node).value === "~") {
    return expression("_str([x0]) + _str([x1])", node.left, node.right);
  } else if (type === "TestExpression" && test.value === "iterable") {
    return expression(`${node.negate ? "not " : ""}_iterable([x0])`, operand);
  } else if (type === "MemberExpression" && node.computed && !/Literal|Slice/.test(property.type)) {
    node.property = expression("x0 | default('')", property);
  } else if (type === "For" && iterable.type !== "SelectExpression") {
    node.iterable = expression("x0 | default([])", iterable);
  }
  return node;
}

export type Renderer = (variables: Readonly<Record<string, unknown>>) => string;

export function parseTemplate(source: string): Renderer {
  const template = new Template(source.replace(/\r\n?/g, "\n"));
  mapNodes(template.parsed, asInPython);
  return (variables) => template.render({ ...variables, ...helpers });
}
