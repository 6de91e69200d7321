// All that an operator can tell about a value while it is traced. Given equal forms, a step does just the same.

import { Scalar } from "../../graph/node.ts";
import { snapshot, type Trace } from "../../graph/trace.ts";
import { identity } from "../../jit/signature.ts";
import type { Dtype } from "../../tensor/dtype.ts";
import { type Layout, rowMajor, sameLayout, sameShape } from "../../tensor/layout.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { contentsText } from "./kinds.ts";
import { Known, type Value } from "./value.ts";

export class TensorForm {
  readonly layout: Layout;
  readonly dtype: Dtype;
  readonly device: string;
  readonly stored: number;
  /** It is a view of a constant of the kernels, which takes no memory. */
  readonly isNumber: boolean;

  constructor(x: Tensor) {
    // A trace makes what it captures dense.
    this.layout = x.traced ? snapshot(x) : rowMajor(x.shape);
    this.dtype = x.dtype;
    this.device = x.deviceId;
    this.stored = x.traced ? x.stored : x.size;
    this.isNumber = x.traced?.origin.kind === "number";
  }

  /** A tensor of this form, which stands for any other. */
  placeholder(trace: Trace): Tensor {
    const { layout, dtype, device, stored, isNumber } = this;
    const value = isNumber
      ? trace.valueOf("run", new Scalar(0, dtype), device)
      : trace.placeholder(dtype, stored, device);
    return trace.tensor(value, layout);
  }
}

/** Any other value is its own form. */
export type Form = TensorForm | Exclude<Value, Tensor> | undefined;

/** A larger known value is told from others by its identity. */
const mostComparedElements = 64;

const isSmall = (form: Form): form is Known => form instanceof Known && form.size <= mostComparedElements;

export function formOf(value: Value | undefined): Form {
  return value instanceof Tensor ? new TensorForm(value) : value;
}

export function valueOfForm(form: Form, trace: Trace): Value | undefined {
  return form instanceof TensorForm ? form.placeholder(trace) : form;
}

/** Whether one could take the other's place in a trace, if sizes and known contents were changed to suit. */
export function isSameKind(a: Form, b: Form): boolean {
  if (a instanceof Known) return b instanceof Known && a.dtype === b.dtype;
  if (!(a instanceof TensorForm && b instanceof TensorForm)) return a === b;
  return a.dtype === b.dtype && a.device === b.device && a.isNumber === b.isNumber;
}

export function isSameForm(a: Form, b: Form): boolean {
  if (a === b || !isSameKind(a, b)) return a === b;
  if (a instanceof TensorForm && b instanceof TensorForm) {
    return a.stored === b.stored && sameLayout(a.layout, b.layout);
  }
  if (!isSmall(a) || !isSmall(b) || a.isConstant !== b.isConstant || !sameShape(a.shape, b.shape)) return false;
  for (let i = 0; i < a.contents.length; i++) if (!Object.is(a.contents[i], b.contents[i])) return false;
  return true;
}

function keyOf(form: NonNullable<Form>): string {
  if (!(form instanceof TensorForm)) return isSmall(form) ? `${form.isConstant} ${contentsText(form)}` : identity(form);
  const { dtype, device, stored, isNumber, layout: { shape, strides, start } } = form;
  return `${dtype} ${device} ${stored} ${isNumber} ${start} ${shape} ${strides}`;
}

/** Gives equal forms one number. 0 is that of a value that is left out. */
export class FormTable {
  readonly forms: Form[] = [undefined];
  readonly #numbers = new Map<string, number>();

  numberOf(form: Form): number {
    if (!form) return 0;
    const key = keyOf(form), number = this.#numbers.get(key) ?? this.forms.push(form) - 1;
    this.#numbers.set(key, number);
    return number;
  }
}
