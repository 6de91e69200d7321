//! What a backend runs: a plan is a list of kernels over numbered memory slots.
//!
//! The planner guarantees that every access lies inside its slot, that every size and count is at
//! least 1 and at most `limits.elements`, and that programs are well typed.

const table = @import("../graph/table.zig");
const Axis = table.Axis;
const Dtype = table.Dtype;
const Window = table.Window;

pub const Layout = @import("../graph/layout.zig").Layout;

/// Slots with a fixed meaning. The graph's inputs follow, then its outputs, then the blocks of the arena.
pub const slots = struct {
    /// One `table.Fault`.
    pub const fault = 0;
    /// The words passed to `Backend.run`. The backend finds room for them itself.
    pub const feeds = 1;
    pub const first_input = 2;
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
    /// Elements between neighbouring indices of a `gather`, or of a store.
    gather_step: i32 = 0,
};

pub const Store = struct {
    /// Its class is that of the dtype. The store narrows, as the `narrow` opcode does.
    register: u8,
    /// Contiguous from element 0, except in a `map` that fills part of a larger result.
    to: Access,
    /// Set for weights and state: nothing is stored while the `Fault` is raised.
    guarded: bool = false,
    /// Only in a `map`. The element is `to.gather_step` times this i32 register further on, and nothing is stored
    /// unless the register is from 0 to below `extent`.
    index: ?struct { register: u8, extent: u32 } = null,
};

/// Elementwise work for each of `count` flat positions. A store may overwrite the very elements
/// that a contiguous load reads at the same position, so a position's loads precede its stores, no
/// position is evaluated twice, and a store's memory is no place for partial results.
pub const Program = struct {
    count: u32 = 0,
    instructions: []const table.Instruction = &.{},
    loads: []const Access = &.{},
    stores: []const Store = &.{},
    /// The neighbouring positions that one result serves. More than 1 only after a reduction of rows of floats, which
    /// are then that long.
    spread: u32 = 1,

    pub fn raisesFault(program: Program) bool {
        for (program.instructions) |instruction| if (instruction.opcode == .bound) return true;
        return false;
    }
};

/// Row-major floats: in memory, or the last register of a program that has no stores and checks no index.
pub const Computable = union(enum) { dense: Dense, prologue: Program };

/// A stack of matrices. `batches` maps a batch entry to its first element.
pub const Matrices = struct { region: Region, dtype: Dtype, batches: Layout, row_stride: i32, column_stride: i32 };

/// `[m, n]`, whose row i is row `i / repeats` of `x` times the `[k, n]` matrix of expert `ids[i]`.
pub const Linear = struct {
    m: u32,
    n: u32,
    k: u32,
    /// Divides m. It is 1 without `ids`.
    repeats: u32,
    experts: u32,
    /// `[m / repeats, k]`, of any float dtype.
    x: Dense,
    /// i32 `[m]`. Where there are none, or one is out of range, the expert is 0.
    ids: ?Dense,
    weights: union(enum) {
        /// Its batch entries are the experts, and there are always `ids`.
        floats: Matrices,
        /// Rows of blocks with no gaps, from the region's start: `[experts, n, k]` if `along_k`, else
        /// `[experts, k, n]`. They hold at most `limits.elements` weights.
        blocks: struct { region: Region, format: table.Format, along_k: bool },
    },
};

/// See `byte_product` in graph/table.zig.
pub const ByteProduct = struct {
    window: Window,
    x: Dense,
    /// The layout keeps its five axes.
    weights: Access,
    weights_zero: Dense,
    /// Null if `x` is floats.
    x_zero: ?Dense,

    /// Whether each image has weights of its own.
    pub fn isStack(product: *const ByteProduct) bool {
        return product.weights.layout.sizes[0] > 1;
    }
};

/// `[batch, heads, steps, width]`, strided. For all but a mask the last stride is 1.
pub const Heads = struct { region: Region, dtype: Dtype, start: u32, strides: [4]i32 };

/// softmax(scale * q k^T + mask) v. For a query and each key that it sees, in this order:
///
///     score  = scale * (q . k)
///     score  = softcap * tanh(score / softcap)             if softcap > 0
///     score += mask, or -inf where a bool mask is false
///     weight = softmax of the scores                       `log_sums` is of this step
///     weight = kept ? weight * keptScale() : 0             if there are `seeds`
///
/// Query i of an entry with `length` keys stands at position p = i + length - queries, which may be negative. It sees
/// key j if 0 <= j < length and p - behind() <= j <= p + ahead(). A query with no key left gives zeros.
pub const Attention = struct {
    batch: u32,
    heads: u32,
    /// It divides `heads`. Query head h reads key-value head h / group().
    kv_heads: u32,
    queries: u32,
    /// The capacity, if there are `lengths`.
    keys: u32,
    /// Of q and k, and of v and `out`. Each is at most `limits.attention_width`.
    width: u32,
    value_width: u32,
    scale: f32,
    causal: bool,
    /// 0 for none. Otherwise a query sees only keys fewer than this many steps away, on either side.
    window: u32 = 0,
    softcap: f32 = 0,
    /// From 0 to 1.
    dropout: f32 = 0,
    /// k and v share a float dtype, which is q's unless q is f32. Any stride but the last may be 0: keys that the whole
    /// batch shares have a batch stride of 0.
    q: Heads,
    k: Heads,
    v: Heads,
    /// `[batch, heads, queries, keys]`: bool keeps where true, f32 is added.
    mask: ?Heads = null,
    /// i32 `[batch]`: each entry's `length`, which a kernel clamps to 0..keys. Nothing that k, v or the mask holds past
    /// it, NaN included, reaches a result, and dk and dv are 0 there. The cost follows it, and not `keys`.
    lengths: ?Dense = null,
    /// i32 `[batch]`, only with `lengths` and never in a gradient: the step of k and v that is each entry's key 0.
    /// A kernel clamps it to 0..keys - length.
    starts: ?Dense = null,
    /// i32 `[batch, heads, queries]`, there if dropout > 0: random bits for each query. In wrapping u32 arithmetic:
    ///
    ///     x = seed + key * 0x9e3779b9;  x ^= x >> 16;  x *= 0x7feb352d;  x ^= x >> 15;  x *= 0x846ca68b
    ///     kept = x >> 8 >= keptFrom()
    seeds: ?Dense = null,
    /// `[batch, queries, heads, value_width]`, in q's dtype: heads come out already merged.
    out: Dense,
    /// f32 `[batch, heads, queries]`: the log of each row's sum of exponentials; -inf if all masked.
    /// A float mask may be so large that a sum with it would round the logarithm away. Under one, the exponentials
    /// are of the scores less a pivot, and a second such plane holds those: each row's largest score, or 0 for -inf.
    log_sums: Dense,

    pub fn group(attention: *const Attention) u32 {
        return attention.heads / attention.kv_heads;
    }

    /// How far before its position a query sees. Never more than `keys`, which hides nothing.
    pub fn behind(attention: *const Attention) u32 {
        return @min(attention.window -% 1, attention.keys);
    }

    /// How far after its position a query sees. Never more than `queries`, which hides nothing.
    pub fn ahead(attention: *const Attention) u32 {
        return if (attention.causal) 0 else @min(attention.window -% 1, attention.queries);
    }

    pub fn keptFrom(attention: *const Attention) u32 {
        return @intFromFloat(@ceil(attention.dropout * (1 << 24)));
    }

    pub fn keptScale(attention: *const Attention) f32 {
        return if (attention.dropout < 1) 1 / (1 - attention.dropout) else 0;
    }

    pub fn hasPivots(attention: *const Attention) bool {
        return if (attention.mask) |mask| mask.dtype == .f32 else false;
    }
};

/// A plan that runs once for each step, with its slots at other addresses. A step starts when the one before has ended.
pub const Loop = struct {
    steps: u32,
    reverse: bool,
    /// It has no feeds, and shares the fault.
    body: *const Plan,
    /// For each of the body's slots from `slots.first_input` on.
    ports: []const Port,

    /// Entries in a slot of the plan around the loop, `pitch` bytes apart. Step s has entry `(s + ahead) % entries`.
    pub const Port = struct { slot: u32, offset: u64, pitch: i64 = 0, entries: u32 = 1, ahead: u32 = 0 };

    /// Where in its slot a port is, when this many steps have run.
    pub fn offsetOf(loop: *const Loop, port: Port, done: usize) u64 {
        const step = if (loop.reverse) loop.steps - 1 - done else done;
        const entry: i64 = @intCast((step + port.ahead) % port.entries);
        return port.offset +% @as(u64, @bitCast(entry * port.pitch));
    }
};

/// The heavy part of a kernel: a primitive, which graph/table.zig describes, with its memory.
/// Nothing that the work reads is overwritten by its own kernel.
pub const Work = table.UnionOf(WorkOf);

pub const Conv = WorkOf(.conv);

pub fn WorkOf(comptime primitive: table.Primitive) type {
    const name = @tagName(primitive);
    return if (@hasDecl(strided_work, name)) @field(strided_work, name) else DenseWork(table.entryOf(primitive));
}

/// The work of the primitives whose operands are not all dense.
pub const strided_work = struct {
    /// The epilogue alone.
    pub const map = void;
    /// It becomes a map for each part.
    pub const assemble = noreturn;
    /// Reduces the last register of `prologue`, which has no stores.
    pub const reduce = struct { kind: table.Reduction, axis: Axis, prologue: Program };
    /// Updates `out` in place.
    pub const scatter = struct {
        mode: table.ScatterMode,
        axis: Axis,
        extent: u32,
        indices: Access,
        source: Access,
        out: Dense,
        guarded: bool,
    };
    /// One of each operand's two strides is 1, unless that operand is a single row or column.
    pub const matmul = struct { batch: u32, m: u32, n: u32, k: u32, a: Matrices, b: Matrices };
    pub const linear = Linear;
    pub const byte_product = ByteProduct;
    pub const loop = Loop;
    pub const attention = Attention;
    /// Reads `forward.out` and `forward.log_sums`. `grad` is like `out`; dq is `[batch, queries, heads, width]` in q's
    /// dtype. dk and dv are `[batch, keys, kv_heads, width or value_width]` in k's dtype, summed over each group of
    /// heads but never over the batch, and written in full: zeros for a key that no query sees.
    pub const attention_grad = struct { forward: Attention, grad: Dense, dq: Dense, dk: Dense, dv: Dense };
};

/// The field that holds a primitive's attributes whole, where they have no struct of their own.
pub fn attributesField(comptime Attributes: type) ?[]const u8 {
    return if (Attributes == Window) "window" else if (Attributes == Axis) "axis" else null;
}

/// The entry's attributes, and a field for each operand and result that it names. So the work of `norm_grad` is
/// `struct { shape, center, eps, x, grad }`.
fn DenseWork(comptime entry: table.Entry) type {
    const whole = attributesField(entry.Attributes);
    const attributes = @typeInfo(entry.Attributes).@"struct";
    var names: []const []const u8 = if (whole) |name| &.{name} else attributes.field_names;
    var types: []const type = if (whole != null) &.{entry.Attributes} else attributes.field_types;
    for (entry.operands.?) |operand| {
        const Field = if (operand.form == .computable) Computable else Dense;
        if (Field == Dense and operand.form != .dense) {
            @compileError("`" ++ operand.name ++ "` is not dense: add to `strided_work`");
        }
        names = names ++ .{operand.name};
        types = types ++ .{if (operand.optional) ?Field else Field};
    }
    for (entry.results) |name| {
        names = names ++ .{name};
        types = types ++ .{Dense};
    }
    return @Struct(.auto, null, names, types[0..names.len], &@splat(.{}));
}

pub const Kernel = struct {
    work: Work,
    /// Runs once for each position of the work's dense result. Empty if the work writes for itself.
    epilogue: Program = .{},
    /// As many bytes as `Backend.scratchBytes` asked for, in the arena, on a 64-byte boundary.
    scratch: Region = .{ .slot = slots.fault, .offset = 0, .bytes = 0 },
    /// Every region that it reads or writes, the fault and its scratch included, for placing barriers.
    reads: []const Region = &.{},
    writes: []const Region = &.{},
    /// If its epilogue stores one intermediate and nothing else, the last kernel that may read that.
    last_reader: ?u32 = null,

    /// The program that the work reads through. Empty if it has none.
    pub fn prologue(kernel: *const Kernel) Program {
        switch (kernel.work) {
            .reduce => |work| return work.prologue,
            inline else => |work, primitive| {
                if (comptime !table.computesRows(primitive)) return .{};
                const last = if (@hasField(@TypeOf(work), "grad")) work.grad else work.x;
                return if (last == .prologue) last.prologue else .{};
            },
        }
    }
};

pub const Plan = struct {
    kernels: []const Kernel,
    slot_count: u32,
    feed_words: u32,
    /// The bytes of each block of the arena, which holds intermediates and scratch. They have the last slots, and
    /// their contents are arbitrary when a run starts.
    arena_blocks: []const u64,

    pub fn firstArenaSlot(plan: *const Plan) u32 {
        return @intCast(plan.slot_count - plan.arena_blocks.len);
    }

    pub fn arenaBytes(plan: *const Plan) u64 {
        var total: u64 = 0;
        for (plan.arena_blocks) |bytes| total += bytes;
        return total;
    }
};
