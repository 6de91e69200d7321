/** What went wrong, for programs to branch on. The message is for people. */
export type ErrorCode =
  | "invalid_argument"
  | "shape_mismatch"
  | "dtype_mismatch"
  | "device_mismatch"
  | "index_out_of_range"
  | "disposed"
  | "autograd"
  | "tracing"
  | "invalid_state"
  | "not_finite"
  | "singular_matrix"
  | "aborted"
  | "invalid_file"
  | "io"
  | "unsupported"
  | "invalid_graph"
  | "out_of_memory"
  | "no_device"
  | "device_lost"
  | "library";

/**
 * Every error that Gabbro throws.
 *
 * @example
 * ```ts
 * try {
 *   gb.matmul(gb.ones([2, 3]), gb.ones([4, 5]));
 * } catch (error) {
 *   if (error instanceof gb.GabbroError) console.log(error.code); // shape_mismatch
 * }
 * ```
 */
export class GabbroError extends Error {
  /** Always `"GabbroError"`. */
  override readonly name = "GabbroError";
  /** The kind of error. */
  readonly code: ErrorCode;

  /** `options.cause` is the error behind it, if any. */
  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
