// Elementwise arithmetic written as an expression, and compiled to the program of one `map` node.

import { ClassCode, DtypeCode, OpcodeCode } from "../native/table.generated.ts";
import { classOf, type Dtype, type DtypeClass, promote } from "../tensor/dtype.ts";
import { type Instructions, numberBits } from "./words.ts";

type Opcode = keyof typeof OpcodeCode;
export type Term = Expression | number;

/** One value at each position. Mixed classes promote, and a plain number takes its neighbour's class. */
export class Expression {
  constructor(
    readonly opcode: Opcode,
    readonly type: DtypeClass,
    readonly operands: readonly Expression[] = [],
    readonly low: number = 0,
    readonly high: number = 0,
  ) {}

  to(type: DtypeClass): Expression {
    return type === this.type ? this : new Expression("convert", type, [this]);
  }

  /** As it would read back after being stored in that dtype. */
  storedAs(dtype: Dtype): Expression {
    if (dtype === "bool") return this.ne(0);
    const value = this.to(classOf(dtype));
    return dtype === value.type ? value : new Expression("narrow", value.type, [value], DtypeCode[dtype]);
  }

  /** The bits of an f32 as an i32, or the reverse. */
  bits(): Expression {
    return new Expression("bitcast", this.type === "f32" ? "i32" : "f32", [this]);
  }

  /** Itself as an i32 index. One outside 0 to `extent - 1` is an error. */
  bound(extent: number): Expression {
    return new Expression("bound", "i32", [this], extent);
  }

  /** Of an operand: the element `index * step` further on. `index` comes from `bound`. */
  gather(index: Expression, step: number): Expression {
    return new Expression("gather", this.type, [index], this.low, step);
  }

  /** Of a condition. */
  select(ifTrue: Term, ifFalse: Term): Expression {
    const [a, b] = unify(ifTrue, ifFalse);
    return new Expression("select", a.type, [this.type === "i32" ? this : this.ne(0), a, b]);
  }

  add(other: Term): Expression {
    return binary("add", this, other);
  }
  sub(other: Term): Expression {
    return binary("sub", this, other);
  }
  mul(other: Term): Expression {
    return binary("mul", this, other);
  }
  /** Truncates if both sides are integers. */
  div(other: Term): Expression {
    return binary("div", this, other);
  }
  pow(other: Term): Expression {
    return binary("pow", this.to("f32"), other);
  }
  /** The remainder of floats, as JavaScript's `%`. */
  rem(other: Term): Expression {
    return binary("rem", this.to("f32"), other);
  }
  max(other: Term): Expression {
    return binary("max", this, other);
  }
  min(other: Term): Expression {
    return binary("min", this, other);
  }
  and(other: Term): Expression {
    return binary("bit_and", this, other);
  }
  or(other: Term): Expression {
    return binary("bit_or", this, other);
  }
  xor(other: Term): Expression {
    return binary("bit_xor", this, other);
  }
  eq(other: Term): Expression {
    return comparison("eq", this, other);
  }
  ne(other: Term): Expression {
    return comparison("ne", this, other);
  }
  lt(other: Term): Expression {
    return comparison("lt", this, other);
  }
  le(other: Term): Expression {
    return comparison("le", this, other);
  }
  gt(other: Term): Expression {
    return comparison("lt", other, this);
  }
  ge(other: Term): Expression {
    return comparison("le", other, this);
  }
  neg(): Expression {
    return new Expression("neg", this.type, [this]);
  }
  abs(): Expression {
    return new Expression("abs", this.type, [this]);
  }
  square(): Expression {
    return this.mul(this);
  }
  reciprocal(): Expression {
    return binary("div", 1, this.to("f32"));
  }
  isNaN(): Expression {
    return this.ne(this);
  }
  sqrt(): Expression {
    return floatUnary("sqrt", this);
  }
  exp(): Expression {
    return floatUnary("exp", this);
  }
  expm1(): Expression {
    return floatUnary("expm1", this);
  }
  log(): Expression {
    return floatUnary("log", this);
  }
  log1p(): Expression {
    return floatUnary("log1p", this);
  }
  sin(): Expression {
    return floatUnary("sin", this);
  }
  cos(): Expression {
    return floatUnary("cos", this);
  }
  tanh(): Expression {
    return floatUnary("tanh", this);
  }
  erf(): Expression {
    return floatUnary("erf", this);
  }
  floor(): Expression {
    return this.type === "f32" ? floatUnary("floor", this) : this;
  }
  ceil(): Expression {
    return this.type === "f32" ? floatUnary("ceil", this) : this;
  }
  round(): Expression {
    return this.type === "f32" ? floatUnary("round", this) : this;
  }
}

export function constant(value: number, type: DtypeClass = Number.isInteger(value) ? "i32" : "f32"): Expression {
  const [low, high] = numberBits(value, type);
  return new Expression("constant", type, [], low, high);
}

/** The element of a formula's operand. */
export function load(operand: number, type: DtypeClass): Expression {
  return new Expression("load", type, [], operand);
}

/** The flat row-major position. */
export const position: Expression = new Expression("position", "i32");

/** Uniform in [0, 1): a pure function of three i32s. */
export function uniform(index: Expression, draw: Expression, seed: Expression): Expression {
  return new Expression("random", "f32", [index, draw, seed]);
}

function unify(a: Term, b: Term): [Expression, Expression] {
  const typeOf = (term: Term) => (typeof term === "number" ? constant(term) : term).type;
  const type = promote(typeOf(a), typeOf(b)) as DtypeClass;
  const inType = (term: Term) => typeof term === "number" ? constant(term, type) : term.to(type);
  return [inType(a), inType(b)];
}

function binary(opcode: Opcode, a: Term, b: Term): Expression {
  const operands = unify(a, b);
  return new Expression(opcode, operands[0].type, operands);
}

function comparison(opcode: Opcode, a: Term, b: Term): Expression {
  return new Expression(opcode, "i32", unify(a, b));
}

function floatUnary(opcode: Opcode, x: Expression): Expression {
  return new Expression(opcode, "f32", [x.to("f32")]);
}

export interface Program {
  readonly words: Instructions;
  /** The formula's arguments that it reads, in the order of the node's operands. */
  readonly used: readonly number[];
  readonly expression: Expression;
}

/** An expression of some operands. It is compiled once for each mix of classes, so make it once. */
export class Formula {
  readonly #programs = new Map<number, Program>();

  constructor(readonly build: (...operands: Expression[]) => Expression) {}

  program(operands: readonly { readonly dtype: Dtype }[], result: Dtype): Program {
    let key = result === "bool" ? 4 : ClassCode[classOf(result)] + 1;
    for (let i = 0; i < operands.length; i++) key = key * 5 + ClassCode[classOf(operands[i].dtype)];
    let program = this.#programs.get(key);
    if (!program) {
      const value = this.build(
        ...operands.map(({ dtype }, index) => load(index, classOf(dtype))),
      );
      // Storing an i32 in a bool tests it against 0, but converting another class to i32 would lose bits first.
      program = linearize(result === "bool" && value.type !== "i32" ? value.ne(0) : value.to(classOf(result)));
      this.#programs.set(key, program);
    }
    return program;
  }
}

function linearize(result: Expression): Program {
  const words = [0];
  const used: number[] = [];
  const registers = new Map<Expression, number>();
  const visit = (expression: Expression): number => {
    const known = registers.get(expression);
    if (known !== undefined) return known;
    const { opcode, type, operands, high } = expression;
    const [a = 0, b = 0, c = 0] = operands.map(visit);
    let { low } = expression;
    if (opcode === "load" || opcode === "gather") low = used.includes(low) ? used.indexOf(low) : used.push(low) - 1;
    words.push(OpcodeCode[opcode] | ClassCode[type] << 8, a | b << 8 | c << 16, low, high);
    registers.set(expression, words[0]);
    return words[0]++;
  };
  visit(result);
  return { words, used, expression: result };
}
