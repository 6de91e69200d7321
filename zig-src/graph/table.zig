//! The op table: every dtype, scalar opcode, primitive and limit, declared once.
//! `zig build generate` writes the TypeScript types and encoders, and the GLSL constants, from this file.

const std = @import("std");
const Layout = @import("layout.zig").Layout;

pub const Format = @import("formats.zig").Format;

/// Raised whenever the C ABI or the graph encoding changes.
pub const abi_version = 7;

pub const limits = struct {
    /// Axes of a tensor.
    pub const rank = 8;
    /// Elements of a tensor, so that every flat index fits an i32 on every device.
    pub const elements = std.math.maxInt(i32);
    /// Instructions, loads and stores of one program. They bound a kernel's registers.
    pub const instructions = 96;
    pub const loads = 16;
    pub const stores = 6;
    /// Key and value widths of the attention primitive; wider heads are composed from matmul and softmax.
    pub const attention_width = 256;
    /// Columns of a softmax or a norm that computes its operand, so that a row stays in a near cache.
    pub const computed_columns = 1 << 15;
    /// The largest prime factor of a length that a GPU transforms without a convolution.
    pub const gpu_fourier_factor = 13;
    /// Nodes of one graph, which bounds the planner's own memory.
    pub const nodes = 1 << 22;
    /// Loops within one another.
    pub const loop_depth = 16;
    /// Bytes to which each step's memory is aligned, as a slot is.
    pub const step_alignment = 64;
};

/// How elements are stored. A bool is one byte, 0 or 1.
pub const Dtype = enum(u8) {
    f32,
    f16,
    bf16,
    i32,
    i64,
    i8,
    u8,
    bool,

    pub fn size(dtype: Dtype) u32 {
        return switch (dtype) {
            .i64 => 8,
            .f32, .i32 => 4,
            .f16, .bf16 => 2,
            .i8, .u8, .bool => 1,
        };
    }

    pub fn class(dtype: Dtype) Class {
        return switch (dtype) {
            .f32, .f16, .bf16 => .f32,
            .i32, .i8, .u8, .bool => .i32,
            .i64 => .i64,
        };
    }
};

/// How elements are computed: what a register of a program holds.
pub const Class = enum(u8) { f32, i32, i64 };

/// Scalar opcodes. `a`, `b` and `c` name earlier instructions. Integers wrap on overflow, floats
/// follow IEEE 754 with NaN and infinities, and no two instructions contract into one rounding.
pub const Opcode = enum(u8) {
    /// The element of `loads[imm]` at this position, widened to its class.
    load,
    /// The bits in `imm`.
    constant,
    /// The flat position, as an i32.
    position,
    /// What the kernel computed for this position. Only in an epilogue.
    result,
    /// `a` as an i32 when 0 <= a < imm. Otherwise 0, and the run's `Fault` is raised.
    bound,
    /// Like `load`, but `a * Access.gather_step` elements further on. `a` is always a `bound`.
    gather,
    /// `a`, of another class, in this one. A float truncates towards zero and saturates, and NaN
    /// gives 0. An integer rounds to the nearest float, or keeps its low bits.
    convert,
    /// The bits of `a`, an f32 or i32, as the other of the two.
    bitcast,
    /// `a` as it would read back from the `Dtype` in `imm`: floats round to nearest even, i8 and u8
    /// wrap, and bool is `a != 0`.
    narrow,
    /// Threefry-2x32-20 of the counter (a, b) under the key (c, 0); all i32. The top 24 bits of the
    /// first word, as an f32 in [0, 1).
    random,
    /// `b` where the i32 `a` is not 0, else `c`.
    select,

    add,
    sub,
    mul,
    /// Integers truncate towards zero, and dividing one by 0 gives 0.
    div,
    /// As C's `pow`: pow(-2, 3) is -8 and pow(x, 0) is 1. Floats only.
    pow,
    /// NaN if either side is.
    max,
    min,

    /// Comparisons give an i32, 0 or 1. Only `ne` holds for NaN.
    eq,
    ne,
    lt,
    le,

    bit_and,
    bit_or,
    bit_xor,

    neg,
    abs,

    sqrt,
    exp,
    expm1,
    log,
    log1p,
    sin,
    cos,
    tanh,
    erf,
    floor,
    ceil,
    /// Halves go to the even neighbour.
    round,

    /// As C's `fmod`: exact, and with the sign of `a`. Floats only.
    rem,

    /// Opcodes grouped by their operands and result, so that passes keep no lists of their own.
    pub const Form = enum { source, special, arithmetic, float_binary, comparison, bitwise, sign, float_unary };

    pub fn form(opcode: Opcode) Form {
        return switch (opcode) {
            .load, .constant, .position, .result => .source,
            .bound, .gather, .convert, .bitcast, .narrow, .random, .select => .special,
            .add, .sub, .mul, .div, .max, .min => .arithmetic,
            .pow, .rem => .float_binary,
            .eq, .ne, .lt, .le => .comparison,
            .bit_and, .bit_or, .bit_xor => .bitwise,
            .neg, .abs => .sign,
            .sqrt, .exp, .expm1, .log, .log1p, .sin, .cos, .tanh, .erf, .floor, .ceil, .round => .float_unary,
        };
    }

    /// Roughly, in simple operations.
    pub fn cost(opcode: Opcode) u8 {
        return switch (opcode) {
            .load, .constant, .result => 0,
            .pow, .random => 40,
            .sin, .cos, .rem => 20,
            .exp, .expm1, .log, .log1p, .tanh, .erf, .gather => 10,
            .div, .sqrt => 4,
            else => 1,
        };
    }

    /// How many of `a`, `b` and `c` it reads.
    pub fn arity(opcode: Opcode) u8 {
        return switch (opcode.form()) {
            .source => 0,
            .sign, .float_unary => 1,
            .arithmetic, .float_binary, .comparison, .bitwise => 2,
            .special => if (opcode == .random or opcode == .select) 3 else 1,
        };
    }
};

/// One step of a program in single-assignment form: instruction i defines register i.
pub const Instruction = extern struct {
    opcode: Opcode,
    /// The class of the register that it defines.
    class: Class,
    a: u8 = 0,
    b: u8 = 0,
    c: u8 = 0,
    imm: u64 = 0,

    pub fn operands(instruction: *const Instruction) []const u8 {
        const all: *const [3]u8 = @ptrCast(&instruction.a);
        return all[0..instruction.opcode.arity()];
    }
};

pub const Rows = struct { rows: u32, columns: u32 };
pub const Softmax = struct { shape: Rows, log: bool };
pub const Norm = struct { shape: Rows, center: bool, eps: f32 };
pub const Pool = struct { kind: Pooling, window: Window };

pub const Factoring = enum(u8) {
    solve,
    inverse,
    determinant,
    /// The determinant times the inverse, which a singular matrix has too.
    adjugate,
    /// The lower factor, from the lower triangle.
    cholesky,
    least_squares,
    /// Q and R, reduced.
    qr,
    /// Rising eigenvalues and their vectors as rows, from the lower triangle.
    eigh,
    /// The left vectors as rows, the falling values, and the right vectors as rows.
    svd,

    /// The shapes of the results for one matrix. Those that it lacks are empty.
    pub fn parts(kind: Factoring, shape: Rows, sides: u32) [3]Rows {
        const m, const n, const k = .{ shape.rows, shape.columns, @min(shape.rows, shape.columns) };
        const none: Rows = .{ .rows = 0, .columns = 0 };
        return switch (kind) {
            .solve, .least_squares => .{ .{ .rows = n, .columns = sides }, none, none },
            .inverse, .adjugate, .cholesky => .{ shape, none, none },
            .determinant => .{ .{ .rows = 1, .columns = 1 }, none, none },
            .qr => .{ .{ .rows = m, .columns = k }, .{ .rows = k, .columns = n }, none },
            .eigh => .{ .{ .rows = 1, .columns = n }, shape, none },
            .svd => .{ .{ .rows = k, .columns = m }, .{ .rows = 1, .columns = k }, .{ .rows = k, .columns = n } },
        };
    }

    pub fn raisesFault(kind: Factoring) bool {
        return kind == .solve or kind == .inverse or kind == .cholesky;
    }
};

/// See `Attention` in plan/kernel.zig.
pub const Attention = struct {
    scale: f32,
    causal: bool,
    window: u32,
    softcap: f32,
    dropout: f32,
    has_mask: bool,
    has_lengths: bool,
    has_starts: bool,

    pub fn takes(attention: Attention, comptime operand: []const u8) bool {
        return switch (@field(enum { mask, lengths, seeds, starts }, operand)) {
            .mask => attention.has_mask,
            .lengths => attention.has_lengths,
            .seeds => attention.dropout > 0,
            .starts => attention.has_starts,
        };
    }
};

/// An operand of a primitive. The planner copies one that is not in the form that its kernel needs.
pub const Input = struct {
    name: []const u8,
    form: Form,
    /// One alone may be left off the end. Where there are several, the function `takes` of the attributes says which a
    /// node has, and later ones close the gaps.
    optional: bool = false,

    pub const Form = enum {
        /// Any view, of a value, a constant or a feed.
        any,
        /// Any view of a value.
        in_memory,
        /// Row-major, from a 16-byte boundary.
        dense,
        /// Dense, unless the kernel computes it from maps as it reads. Only the last operand may be.
        computable,
        /// The last two strides are positive, and one is 1.
        matrices,
        /// `[batch, heads, steps, width]`, where the last stride is 1 and none is negative.
        heads,
    };

    fn of(name: []const u8, form: Form) Input {
        return .{ .name = name, .form = form };
    }

    fn maybe(name: []const u8, form: Form) Input {
        return .{ .name = name, .form = form, .optional = true };
    }
};

/// What a primitive is. Its TypeScript encoder, its `Op`, its `kernel.Work` and its planning follow from this.
/// If an operand is empty and the result is not, the result is zeros: see `emptyResult` in plan/legalize.zig.
pub const Entry = struct {
    /// A `u32` is a size, which may follow the shapes of the operands. Whatever picks a kernel's kind has another type.
    Attributes: type,
    /// Null for any number, in any form.
    operands: ?[]const Input,
    /// The results that its kernel writes for itself. With none, it has one result, which passes through an epilogue:
    /// a program to which maps can be added.
    results: []const []const u8 = &.{},
    /// It reads each operand through a program, into which maps can be moved.
    has_prologue: bool = false,
};

/// The nodes of a graph. Results are dense and row-major. Float operands may each be f32, f16 or bf16, and are
/// computed in f32.
pub const primitives = struct {
    /// Gives the last register. Loads name the node's operands.
    pub const map: Entry = .{
        .Attributes = struct { count: u32, instructions: []const Instruction },
        .operands = null,
    };
    /// Copies operand i to `places[i]` of the result, in order.
    pub const assemble: Entry = .{
        .Attributes = struct { count: u32, places: []const Layout },
        .operands = null,
        .results = &.{"out"},
        .has_prologue = true,
    };
    /// Gives `[outer, inner]`, in the class of `x`, or as i32 for the `arg` kinds.
    pub const reduce: Entry = .{
        .Attributes = struct { kind: Reduction, axis: Axis },
        .operands = &.{.of("x", .any)},
        .has_prologue = true,
    };
    /// Running sums of f32, i32 or i64.
    pub const scan: Entry = .{ .Attributes = Axis, .operands = &.{.of("x", .dense)}, .results = &.{"out"} };
    /// The i32 columns of each row's `k` largest, largest first. NaN is the largest, and ties keep their order.
    /// `x` is f32, i32 or i64, and k <= columns.
    pub const top_k: Entry = .{
        .Attributes = struct { shape: Rows, k: u32 },
        .operands = &.{.of("x", .dense)},
        .results = &.{"out"},
    };
    /// `out` starts as `base`, which is `[outer, extent, inner]`. Then, for each s in rising order,
    /// out[o, indices[o, s, i], i] is combined with source[o, s, i]. Indices are i32, often broadcast, and one out of
    /// range is skipped. `source` has out's dtype, which is f32, i32 or i64 for any mode but `set`.
    pub const scatter: Entry = .{
        .Attributes = struct { mode: ScatterMode, axis: Axis, extent: u32 },
        .operands = &.{ .of("base", .any), .of("indices", .in_memory), .of("source", .in_memory) },
        .results = &.{"out"},
    };
    /// `[...batch, m, k]` by `[...batch, k, n]`.
    pub const matmul: Entry = .{ .Attributes = void, .operands = &.{ .of("a", .matrices), .of("b", .matrices) } };
    /// Gives `[m, n]`: row i is row `i / repeats` of `x` times matrix `ids[i]` of `weights`. Without `ids`, or for one
    /// out of range, that is matrix 0. Float weights are `[experts, k, n]`, and need `ids`. Those with a `format` are
    /// the whole of a u8 value, as `[experts, n, bytes of k]` if `transposed`, and else as `[experts, k, bytes of n]`.
    /// With them, `x` may be rounded so far as keeps the result within an NMSE of 1e-4.
    pub const linear: Entry = .{
        .Attributes = struct { format: ?Format, transposed: bool, m: u32, repeats: u32 },
        .operands = &.{ .of("x", .dense), .of("weights", .matrices), ids },
    };
    /// The gradient of `linear`'s float weights, `[experts, k, n]`. Each expert sums its rows in rising order.
    pub const expert_grad: Entry = .{
        .Attributes = struct { experts: u32, m: u32, n: u32, k: u32, repeats: u32 },
        .operands = &.{ .of("x", .dense), .of("grad", .dense), .of("ids", .dense) },
    };
    /// The weights that the u8 `blocks` hold as a matrix of that shape: all its rows, or those that `ids` name.
    /// An id out of range counts as 0.
    pub const dequantize: Entry = .{
        .Attributes = struct { format: Format, shape: Rows },
        .operands = &.{ .of("blocks", .dense), ids },
    };
    /// The u8 blocks nearest to the floats `x`. A block that cannot hold its weights gets a scale of NaN.
    /// Only the CPU runs it, so that weights are the same on every device.
    pub const quantize: Entry = .{
        .Attributes = struct { format: Format },
        .operands = &.{.of("x", .dense)},
        .results = &.{"blocks"},
    };
    /// a: images, b: the kernel, which is `[kernel_h, kernel_w, in_channels / groups, out_channels]`.
    pub const conv: Entry = .{ .Attributes = Window, .operands = &.{ .of("a", .dense), .of("b", .dense) } };
    /// a: gradient of the output, b: kernel. Gives the gradient of the images.
    pub const conv_input_grad: Entry = conv;
    /// a: images, b: gradient of the output. Gives the gradient of the kernel.
    pub const conv_kernel_grad: Entry = conv;
    /// Channels are kept. A `max` window that holds only padding gives -inf.
    pub const pool: Entry = .{ .Attributes = Pool, .operands = &.{.of("x", .dense)} };
    /// Gives the gradient of the images. `max` credits each window's first largest cell (or first NaN) of `x`;
    /// for `sum` there is no `x`.
    pub const pool_grad: Entry = .{
        .Attributes = Pool,
        .operands = &.{ .of("grad", .dense), .maybe("x", .dense) },
    };
    /// A row of nothing but -inf gives NaN.
    pub const softmax: Entry = .{ .Attributes = Softmax, .operands = &.{.of("x", .computable)} };
    /// `y` is the forward result. Gives y * (grad - sum(grad * y)), or with `log`, grad - exp(y) * sum(grad).
    pub const softmax_grad: Entry = .{
        .Attributes = Softmax,
        .operands = &.{ .of("y", .dense), .of("grad", .computable) },
    };
    /// Gives d / sqrt(mean(d^2) + eps), where d is the row, less its mean if `center`. A large mean costs no accuracy.
    pub const norm: Entry = .{ .Attributes = Norm, .operands = &.{.of("x", .computable)} };
    /// `x` is the forward input. Gives its gradient.
    pub const norm_grad: Entry = .{ .Attributes = Norm, .operands = &.{ .of("x", .dense), .of("grad", .computable) } };
    /// See `Attention` in plan/kernel.zig. A mask's axes of size 1 broadcast, since the scores may be more than a view
    /// can count.
    pub const attention: Entry = .{
        .Attributes = Attention,
        .operands = &(queries_keys_values ++ attention_options ++ [_]Input{.maybe("starts", .dense)}),
        .results = &.{ "out", "log_sums" },
    };
    /// `grad` is laid out like `out`. Each result has its operand's dtype, and its shape with steps before heads.
    pub const attention_grad: Entry = .{
        .Attributes = Attention,
        .operands = &(queries_keys_values ++
            [_]Input{ .of("out", .dense), .of("log_sums", .dense), .of("grad", .dense) } ++ attention_options),
        .results = &.{ "dq", "dk", "dv" },
    };
    /// Gives f32 `[2, rows]`: the a and b of each row by which its log-softmax is x - a - b.
    pub const softmax_statistics: Entry = .{
        .Attributes = struct { shape: Rows },
        .operands = &.{.of("x", .computable)},
        .results = &.{"out"},
    };
    /// Gives f32 `[3, rows]`: the a, b and c of each row by which its `norm` is (x - a - b) * c.
    pub const norm_statistics: Entry = .{
        .Attributes = Norm,
        .operands = &.{.of("x", .computable)},
        .results = &.{"out"},
    };
    /// Running products.
    pub const product_scan: Entry = scan;
    /// The logarithm of the summed weights of all paths to each cell of the f32 `x`, which is `[outer, steps, states]`
    /// and holds the logarithm of each cell's own weight. A path starts anywhere in the first step. It then stays in
    /// its state s, or moves to s + 1, or to s + 2 at the further weight `skips[outer, s + 2]`. If `backward`, it
    /// starts in the last step and moves to lower states.
    pub const lattice: Entry = .{
        .Attributes = struct { axis: Axis, backward: bool },
        .operands = &.{ .of("x", .dense), .of("skips", .dense) },
        .results = &.{"out"},
    };
    /// Runs the graph `body`, which has no feeds and no writes, `steps` times: step 0 first, or last if `reverse`.
    /// It has an operand for each of the body's inputs and a result for each of its outputs. A result is a row of
    /// entries, each padded to `Value.pitch`.
    ///
    /// The first inputs and outputs are carries, one for each of `entries`, and start as their operands. Between steps
    /// s - 1 and s, a carry is entry s modulo `entries` of its result, so steps + 1 entries keep all its history.
    /// Every other result has an entry for each step. Every other operand is `[steps, elements]`, or `[elements]` if it
    /// is the same at each step, and those elements are dense from a multiple of `limits.step_alignment`.
    pub const loop: Entry = .{
        .Attributes = struct { steps: u32, reverse: bool, entries: []const u32, body: []const u32 },
        .operands = null,
        .results = &.{"out"},
    };
    /// Takes a batch of f32 matrices `a` of that shape, and for the kinds that solve, `b`, `[batch, rows, sides]`.
    /// Gives each of the kind's `parts` for the whole batch, one after another. Only the CPU runs it.
    pub const factor: Entry = .{
        .Attributes = struct { kind: Factoring, batch: u32, shape: Rows, sides: u32 },
        .operands = &.{ .of("a", .dense), .maybe("b", .dense) },
        .results = &.{"out"},
    };
    /// The Fourier transform of each f32 row of `length` complex numbers, or its inverse. If `real`, the signal has no
    /// imaginary parts, and the spectrum has `length / 2 + 1` bins.
    pub const fourier: Entry = .{
        .Attributes = struct { rows: u32, length: u32, inverse: bool, real: bool },
        .operands = &.{.of("x", .dense)},
        .results = &.{"out"},
    };
    /// `conv` of i8 or u8 images and weights, each less its zero point, which has its dtype. Padding counts as 0, and
    /// the i32 sums are exact unless they wrap around. `weights` is `[entries, kernel_h, kernel_w, in_channels /
    /// groups, out_channels]`, with one entry, or without groups one for each image. It has one zero point, or one for
    /// each output channel. A matmul is a window of one cell. Only there, and with one entry, may `x` be floats with no
    /// zero point, which gives floats. Only the CPU runs it.
    pub const byte_product: Entry = .{
        .Attributes = Window,
        .operands = &.{
            .of("x", .dense),
            .of("weights", .in_memory),
            .of("weights_zero", .dense),
            .maybe("x_zero", .dense),
        },
    };
    /// The largest i8 or u8 of each window, or the least of the dtype if it holds only padding. Only the CPU runs it.
    pub const byte_pool: Entry = .{ .Attributes = Window, .operands = &.{.of("x", .dense)} };

    const ids: Input = .maybe("ids", .dense);
    const queries_keys_values = [_]Input{ .of("q", .heads), .of("k", .heads), .of("v", .heads) };
    const attention_options = [_]Input{
        .maybe("mask", .in_memory),
        .maybe("lengths", .dense),
        .maybe("seeds", .dense),
    };
};

const primitive_names = @typeInfo(primitives).@"struct".decl_names;

pub const Primitive = @Enum(u8, .exhaustive, primitive_names, &std.simd.iota(u8, primitive_names.len));

pub fn entryOf(comptime primitive: Primitive) Entry {
    return @field(primitives, @tagName(primitive));
}

pub fn computesRows(comptime primitive: Primitive) bool {
    const operands = entryOf(primitive).operands orelse return false;
    return operands[operands.len - 1].form == .computable;
}

/// A field of a primitive's entry, at run time.
pub fn lookUp(primitive: Primitive, comptime field: std.meta.FieldEnum(Entry)) @FieldType(Entry, @tagName(field)) {
    return switch (primitive) {
        inline else => |known| comptime @field(entryOf(known), @tagName(field)),
    };
}

/// A union with a `Payload(primitive)` for each primitive.
pub fn UnionOf(comptime Payload: fn (comptime Primitive) type) type {
    var types: [primitive_names.len]type = undefined;
    for (&types, std.enums.values(Primitive)) |*Type, primitive| Type.* = Payload(primitive);
    return @Union(.auto, Primitive, primitive_names, &types, &@splat(.{}));
}

fn AttributesOf(comptime primitive: Primitive) type {
    return entryOf(primitive).Attributes;
}

/// A primitive with its attributes.
pub const Op = UnionOf(AttributesOf);

/// The declared operands that a node has, in order.
pub const Inputs = struct {
    items: [9]Input = undefined,
    count: usize = 0,

    /// Of a node with that many operands. Null if the primitive takes any number.
    pub fn of(op: Op, given: usize) ?Inputs {
        var inputs: Inputs = .{};
        switch (op) {
            inline else => |attributes, primitive| {
                const declared = (comptime entryOf(primitive).operands) orelse return null;
                comptime std.debug.assert(declared.len <= inputs.items.len);
                const chooses = comptime std.meta.hasFn(@TypeOf(attributes), "takes");
                inline for (declared) |input| {
                    const is_there = !input.optional or
                        if (chooses) attributes.takes(input.name) else inputs.count < given;
                    inputs.items[inputs.count] = input;
                    inputs.count += @intFromBool(is_there);
                }
            },
        }
        return inputs;
    }

    pub fn find(inputs: *const Inputs, name: []const u8) ?usize {
        for (inputs.items[0..inputs.count], 0..) |input, index| if (std.mem.eql(u8, input.name, name)) return index;
        return null;
    }
};

/// `max` and `min` give NaN if any element is. The two `arg` kinds give the first best position,
/// and count NaN as best.
pub const Reduction = enum(u32) { sum, product, max, min, arg_max, arg_min };

/// `max` and `min` give NaN if either side is.
pub const ScatterMode = enum(u32) { add, set, max, min };

/// `max` ignores the padding, and gives NaN if any cell is. `sum` counts the padding as 0.
pub const Pooling = enum(u32) { max, sum };

/// A dense tensor seen as `[outer, size, inner]`, worked on along the middle axis.
pub const Axis = extern struct { outer: u32, size: u32, inner: u32 };

/// A window sliding over images `[batch, in_h, in_w, in_channels]` to give
/// `[batch, out_h, out_w, out_channels]`. Output row `y` and kernel row `i` read input row
/// `y * stride_h + i * dilation_h - pad_top`; rows outside the image are padding. Columns likewise.
pub const Window = extern struct {
    batch: u32,
    in_h: u32,
    in_w: u32,
    in_channels: u32,
    out_h: u32,
    out_w: u32,
    out_channels: u32,
    kernel_h: u32,
    kernel_w: u32,
    stride_h: u32,
    stride_w: u32,
    dilation_h: u32,
    dilation_w: u32,
    pad_top: u32,
    pad_left: u32,
    groups: u32,

    /// Whether the images are their own matrix of patches.
    pub fn isPointwise(w: Window) bool {
        return w.kernel_h == 1 and w.kernel_w == 1 and w.stride_h == 1 and w.stride_w == 1 and
            w.pad_top == 0 and w.pad_left == 0 and w.in_h == w.out_h and w.in_w == w.out_w;
    }

    pub fn isDepthwise(w: Window) bool {
        return w.groups > 1 and w.groups == w.in_channels and w.groups == w.out_channels;
    }
};

/// What `bound` leaves behind when an index is out of range, or `factor` when it refuses a matrix of a batch.
/// It stays raised until it is reported.
pub const Fault = extern struct {
    raised: u32 = 0,
    /// One of the offending indices, saturated to an i32, and the size it had to stay below.
    index: i32 = 0,
    extent: u32 = 0,
    cause: Cause = .index,

    pub const Cause = enum(u32) { index, singular, indefinite };
};

/// What a call across the C ABI returns. All but `ok` come with a message.
pub const Status = enum(u8) {
    ok,
    invalid_argument,
    invalid_graph,
    disposed,
    out_of_memory,
    index_out_of_range,
    no_device,
    device_lost,
    /// Queued work ran out of memory. Unlike `out_of_memory`, calling again would hide it.
    was_out_of_memory,
    singular_matrix,
};
