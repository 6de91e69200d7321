//! What a backend runs: a plan is a list of kernels over numbered memory slots.
//!
//! The planner guarantees that every access lies inside its slot, that every size and count is at
//! least 1 and at most `limits.elements`, and that programs are well typed.

const table = @import("../graph/table.zig");
const Axis = table.Axis;
const Dtype = table.Dtype;
const Window = table.Window;

pub const Layout = @import("../graph/layout.zig").Layout;

/// Slots with a fixed meaning. The graph's inputs follow, then its outputs.
pub const slots = struct {
    /// Intermediates and scratch. Its contents are arbitrary when a run starts.
    pub const arena = 0;
    /// One `table.Fault`.
    pub const fault = 1;
    /// The words passed to `Backend.run`. The backend finds room for them itself.
    pub const feeds = 2;
    pub const first_input = 3;
};

/// A byte range of a slot. Slots start on 64-byte boundaries, and are padded to a multiple of 64.
pub const Region = struct {
    slot: u32,
    offset: u64,
    bytes: u64,

    pub fn overlaps(a: Region, b: Region) bool {
        return a.slot == b.slot and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes;
    }
};

/// Row-major elements that fill their region, which starts on a 16-byte boundary.
pub const Dense = struct { region: Region, dtype: Dtype };

/// Strided elements of a region, counted from the region's start, in a merged layout.
/// The region starts on a 16-byte boundary, except in the feeds slot, where it starts on an 8-byte one.
pub const Access = struct {
    region: Region,
    dtype: Dtype,
    layout: Layout,
    /// Elements between neighbouring indices of a `gather`.
    gather_step: i32 = 0,
};

pub const Store = struct {
    /// Its class is that of the dtype. The store narrows, as the `narrow` opcode does.
    register: u8,
    /// Contiguous from element 0, except in a `map` that fills part of a larger result.
    to: Access,
    /// Set for weights and state: nothing is stored while the `Fault` is raised.
    guarded: bool = false,
};

/// Elementwise work for each of `count` flat positions. A store may overwrite the very elements
/// that a contiguous load reads at the same position, so a position's loads precede its stores, no
/// position is evaluated twice, and a store's memory is no place for partial results.
pub const Program = struct {
    count: u32 = 0,
    instructions: []const table.Instruction = &.{},
    loads: []const Access = &.{},
    stores: []const Store = &.{},

    pub fn raisesFault(program: Program) bool {
        for (program.instructions) |instruction| if (instruction.opcode == .bound) return true;
        return false;
    }
};

/// A stack of matrices. `batches` maps a batch entry to its first element.
pub const Matrices = struct { region: Region, dtype: Dtype, batches: Layout, row_stride: i32, column_stride: i32 };

/// `[batch, heads, steps, width]`, strided. For all but a mask the last stride is 1.
pub const Heads = struct { region: Region, dtype: Dtype, start: u32, strides: [4]i32 };

/// softmax(scale * q k^T + mask) v. A row whose keys are all masked gives zeros.
pub const Attention = struct {
    batch: u32,
    heads: u32,
    queries: u32,
    keys: u32,
    /// Of q, k and v alike; at most `limits.attention_width`.
    width: u32,
    scale: f32,
    /// Query i sees key j only if j <= i + keys - queries.
    causal: bool,
    /// These three share one float dtype.
    q: Heads,
    k: Heads,
    v: Heads,
    /// `[batch, heads, queries, keys]`: bool keeps where true, f32 is added.
    mask: ?Heads,
    /// `[batch, queries, heads, width]`, in q's dtype: heads come out already merged.
    out: Dense,
    /// f32 `[batch, heads, queries]`: the log of each row's sum of exponentials; -inf if all masked.
    /// A float mask may be so large that a sum with it would round the logarithm away. Under one, the exponentials
    /// are of the scores less a pivot, and a second such plane holds those: each row's largest score, or 0 for -inf.
    log_sums: Dense,

    pub fn hasPivots(attention: *const Attention) bool {
        return if (attention.mask) |mask| mask.dtype == .f32 else false;
    }
};

/// Convolution's kernel is `[kernel_h, kernel_w, in_channels / groups, out_channels]`.
pub const Conv = struct { window: Window, a: Dense, b: Dense };

/// Rows of a dense float matrix.
pub const Rows = struct { rows: u32, columns: u32, x: Dense };

/// The heavy part of a kernel. Float operands may each be f32, f16 or bf16, and are computed in f32.
/// Results go to the epilogue's `result` opcode, unless a field below says where they are written.
/// Nothing that the work reads is overwritten by its own kernel.
pub const Work = union(enum) {
    /// The epilogue alone.
    map,
    /// Reduces the last register of `prologue`, which has no stores, to `[outer, inner]`. The result
    /// has that register's class, or i32 for the `arg` kinds.
    reduce: struct { kind: table.Reduction, axis: Axis, prologue: Program },
    /// Writes running sums to `out`. Both are f32, i32 or i64.
    scan: struct { axis: Axis, x: Dense, out: Dense },
    /// Writes to `out` the i32 columns of each row's `k` largest, largest first. NaN is the largest,
    /// and ties keep their order. `x` is f32, i32 or i64, and k <= columns.
    top_k: struct { rows: u32, columns: u32, k: u32, x: Dense, out: Dense },
    /// Updates `out`, which is `[outer, extent, inner]`, in place: for each s in rising order,
    /// out[o, indices[o, s, i], i] takes or adds source[o, s, i]. Indices are i32, often broadcast,
    /// and one out of range is skipped. `source` has out's dtype: f32, i32 or i64 for `add`.
    scatter: struct { mode: table.ScatterMode, axis: Axis, extent: u32, indices: Access, source: Access, out: Dense, guarded: bool },
    /// `[batch, m, k]` by `[batch, k, n]`. One of each operand's two strides is 1, unless that
    /// operand is a single row or column.
    matmul: struct { batch: u32, m: u32, n: u32, k: u32, a: Matrices, b: Matrices },
    /// a: images, b: kernel.
    conv: Conv,
    /// a: gradient of the output, b: kernel. Gives the gradient of the images.
    conv_input_grad: Conv,
    /// a: images, b: gradient of the output. Gives the gradient of the kernel.
    conv_kernel_grad: Conv,
    /// Channels are kept. A `max` window that holds only padding gives -inf.
    pool: struct { kind: table.Pooling, window: Window, x: Dense },
    /// Gives the gradient of the images. `max` credits each window's first largest cell (or first
    /// NaN) of `x`; for `sum` there is no `x`.
    pool_grad: struct { kind: table.Pooling, window: Window, x: ?Dense, grad: Dense },
    /// A row of nothing but -inf gives NaN.
    softmax: struct { log: bool, of: Rows },
    /// `of.x` is the forward result y. Gives y * (grad - sum(grad * y)), or with `log`,
    /// grad - exp(y) * sum(grad).
    softmax_grad: struct { log: bool, of: Rows, grad: Dense },
    /// Gives d / sqrt(mean(d^2) + eps), where d is the row, less its mean if `center`. A large mean
    /// costs no accuracy.
    norm: struct { center: bool, eps: f32, of: Rows },
    /// `of.x` is the forward input. Gives its gradient.
    norm_grad: struct { center: bool, eps: f32, of: Rows, grad: Dense },
    /// Writes `out` and `log_sums`.
    attention: Attention,
    /// Reads `forward.out`, `forward.log_sums` and `grad`, which is laid out like `out`. Writes the
    /// gradients as `[batch, steps, heads, width]` in q's dtype.
    attention_grad: struct { forward: Attention, grad: Dense, dq: Dense, dk: Dense, dv: Dense },
};

pub const Kernel = struct {
    work: Work,
    /// Runs once for each position of the work's dense result. Empty if the work writes for itself.
    epilogue: Program = .{},
    /// As many bytes as `Backend.scratchBytes` asked for, in the arena, on a 64-byte boundary.
    scratch: Region = .{ .slot = slots.arena, .offset = 0, .bytes = 0 },
    /// Every region that it reads or writes, the fault and its scratch included, for placing barriers.
    reads: []const Region = &.{},
    writes: []const Region = &.{},
};

pub const Plan = struct {
    kernels: []const Kernel,
    slot_count: u32,
    feed_words: u32,
    arena_bytes: u64,
};
