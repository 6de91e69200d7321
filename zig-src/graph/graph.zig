//! A dataflow graph. Every value is a dense run of elements; operands are strided views of values,
//! so reshapes, transposes, slices and broadcasts are never nodes.

const std = @import("std");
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

    /// The elements from one entry of a loop's result to the next.
    pub fn pitch(value: Value) u32 {
        return std.mem.alignForward(u32, @max(value.count, 1), table.limits.step_alignment / value.dtype.size());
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

    pub fn eql(a: *const Operand, b: *const Operand) bool {
        return std.meta.eql(a.source, b.source) and std.meta.eql(a.*, b.*);
    }

    pub fn count(operand: *const Operand) u32 {
        return @intCast(operand.view.count());
    }

    /// What a dense copy of it would be.
    pub fn asValue(operand: *const Operand) Value {
        return .{ .dtype = operand.dtype, .count = operand.count() };
    }

    pub fn value(operand: *const Operand) ?ValueId {
        return if (operand.source == .value) operand.source.value else null;
    }
};

pub const Op = table.Op;

pub const Node = struct {
    op: Op,
    operands: []const Operand,
    /// The first of its results, which are numbered consecutively.
    result: ValueId,
    /// A map that the planner has copied, so that its reader need not load its result.
    is_repeat: bool = false,
    /// A reduction of rows that the planner has made give each result at every position of its row.
    spreads: bool = false,
    /// A loop's, decoded.
    body: ?*const Graph = null,

    /// The operand that the table gives this name, if the node has it.
    pub fn named(node: *const Node, name: []const u8) ?*const Operand {
        return &node.operands[table.Inputs.of(node.op, node.operands.len).?.find(name) orelse return null];
    }

    /// Whether its result passes through a program, to which more maps can be added.
    pub fn hasEpilogue(node: *const Node) bool {
        return table.lookUp(node.op, .results).len == 0;
    }

    /// Whether its kernel can compute that operand from maps.
    pub fn hasPrologue(node: *const Node, index: usize) bool {
        return switch (node.op) {
            // With one step along its axis, no two positions reach the same element.
            .scatter => |scatter| index == 2 and scatter.mode == .set and scatter.axis.size == 1,
            inline else => |attributes, primitive| if (comptime table.computesRows(primitive))
                index + 1 == node.operands.len and attributes.shape.columns <= table.limits.computed_columns
            else
                comptime table.entryOf(primitive).has_prologue,
        };
    }

    /// Whether it is a softmax, a norm or their like, whose last operand is `computable`.
    pub fn computesRows(node: *const Node) bool {
        return switch (node.op) {
            inline else => |_, primitive| comptime table.computesRows(primitive),
        };
    }

    pub fn reads(node: *const Node, value: ValueId) bool {
        for (node.operands) |*operand| if (operand.value() == value) return true;
        return false;
    }

    pub fn resultCount(node: *const Node) u32 {
        if (node.body) |body| return @intCast(body.outputs.len);
        return @intCast(@max(1, table.lookUp(node.op, .results).len));
    }

    pub fn raisesFault(node: Node) bool {
        if (node.body) |body| for (body.nodes) |inner| if (inner.raisesFault()) return true;
        if (node.op == .factor) return node.op.factor.kind.raisesFault();
        if (node.op != .map) return false;
        for (node.op.map.instructions) |instruction| if (instruction.opcode == .bound) return true;
        return false;
    }

    /// As `raisesFault`, but false for a map that has clamped each index that it checks.
    pub fn canFail(node: Node) bool {
        if (node.op != .map) return node.raisesFault();
        const program = node.op.map.instructions;
        for (program) |instruction| if (instruction.opcode == .bound and !isClamped(program, instruction)) return true;
        return false;
    }

    /// Whether the index of a `bound` is `min(max(any, low), high)`, for constants that are within its range.
    fn isClamped(program: []const table.Instruction, bound: table.Instruction) bool {
        var index = program[bound.a];
        for ([_]table.Opcode{ .min, .max }) |opcode| {
            if (index.opcode != opcode or index.class != .i32) return false;
            const limit = program[index.b];
            if (limit.opcode != .constant or limit.imm >= bound.imm) return false;
            index = program[index.a];
        }
        return true;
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
            operand.count() == graph.values[id].count and operand.view.isRowMajor();
        return if (same) id else null;
    }
};
