//! A dataflow graph. Every value is a dense run of elements; operands are strided views of values,
//! so reshapes, transposes, slices and broadcasts are never nodes.

const table = @import("table.zig");
const Layout = @import("layout.zig").Layout;
const Dtype = table.Dtype;

pub const ValueId = u32;

pub const Value = struct {
    dtype: Dtype,
    count: u32,

    pub fn bytes(value: Value) u64 {
        return @as(u64, value.count) * value.dtype.size();
    }
};

pub const Operand = struct {
    source: union(enum) {
        value: ValueId,
        /// One number, in the bits of the dtype's class.
        constant: u64,
        /// One number that is passed anew with each run, in two words.
        feed: u32,
    },
    dtype: Dtype,
    view: Layout,
    /// Set when a `gather` instruction reads it.
    gather_step: ?i32 = null,

    pub fn whole(id: ValueId, of: Value) Operand {
        return .{ .source = .{ .value = id }, .dtype = of.dtype, .view = .contiguous(of.count) };
    }

    pub fn count(operand: *const Operand) u32 {
        return @intCast(operand.view.count());
    }

    pub fn value(operand: *const Operand) ?ValueId {
        return if (operand.source == .value) operand.source.value else null;
    }
};

pub const Rows = extern struct { rows: u32, columns: u32 };
pub const Softmax = extern struct { shape: Rows, log: u32 };
pub const Norm = extern struct { shape: Rows, center: u32, eps: f32 };
pub const Pool = struct { kind: table.Pooling, window: table.Window };
pub const Attention = extern struct { scale: f32, causal: u32 };

/// A primitive with its attributes. plan/kernel.zig says what each computes.
pub const Op = union(table.Primitive) {
    /// Gives the last register. Loads name the node's operands.
    map: struct { count: u32, instructions: []const table.Instruction },
    /// Copies operand i to `places[i]` of the result, in order.
    assemble: struct { count: u32, places: []const Layout },
    reduce: struct { kind: table.Reduction, axis: table.Axis },
    scan: table.Axis,
    top_k: extern struct { shape: Rows, k: u32 },
    /// Operands: base, indices, source.
    scatter: struct { mode: table.ScatterMode, axis: table.Axis, extent: u32 },
    /// Operands: `[...batch, m, k]` and `[...batch, k, n]`.
    matmul,
    conv: table.Window,
    conv_input_grad: table.Window,
    conv_kernel_grad: table.Window,
    pool: Pool,
    /// Operands: grad, and x for `max`.
    pool_grad: Pool,
    softmax: Softmax,
    /// Operands: y, grad.
    softmax_grad: Softmax,
    norm: Norm,
    /// Operands: x, grad.
    norm_grad: Norm,
    /// Operands: q, k, v, perhaps a mask. Results: out, log sums. A mask's axes of size 1 broadcast,
    /// since the scores may be more than a view can count.
    attention: Attention,
    /// Operands: q, k, v, out, log sums, grad, perhaps a mask. Results: dq, dk, dv.
    attention_grad: Attention,

    /// Whether its result passes through a program, to which more maps can be added.
    pub fn hasEpilogue(op: Op) bool {
        return switch (op) {
            .map, .reduce, .matmul, .conv, .conv_input_grad, .conv_kernel_grad => true,
            .pool, .pool_grad, .softmax, .softmax_grad, .norm, .norm_grad => true,
            .assemble, .scan, .top_k, .scatter, .attention, .attention_grad => false,
        };
    }

    /// Whether it reads each operand through a program, into which maps can be moved.
    pub fn hasPrologue(op: Op) bool {
        return op == .reduce or op == .assemble;
    }

    pub fn resultCount(op: Op) u32 {
        return if (op == .attention) 2 else if (op == .attention_grad) 3 else 1;
    }
};

pub const Node = struct {
    op: Op,
    operands: []const Operand,
    /// The first of its results, which are numbered consecutively.
    result: ValueId,

    pub fn raisesFault(node: Node) bool {
        if (node.op != .map) return false;
        for (node.op.map.instructions) |instruction| if (instruction.opcode == .bound) return true;
        return false;
    }
};

/// New contents for an input, which take effect as if after every node.
pub const Write = struct { input: ValueId, contents: Operand };

pub const Graph = struct {
    /// The inputs come first.
    values: []const Value,
    input_count: u32,
    feed_count: u32,
    /// Each comes after the nodes that it reads.
    nodes: []const Node,
    outputs: []const Operand,
    writes: []const Write,

    /// The value, if position i of the operand is exactly element i of it, for all of them.
    pub fn identity(graph: *const Graph, operand: *const Operand) ?ValueId {
        const id = operand.value() orelse return null;
        const same = operand.gather_step == null and operand.view.start == 0 and
            operand.count() == graph.values[id].count and operand.view.merged().isContiguous();
        return if (same) id else null;
    }
};
