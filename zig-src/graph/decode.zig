//! Reads a graph from 32-bit words, trusting none of them.
//!
//!     graph    inputs feeds nodes outputs writes, then that many of: input, node, operand, write
//!     input    dtype count
//!     node     primitive dtype operands, then that many operands, then the attributes
//!     operand  value layout | -1 dtype low high layout (a constant) | -2 dtype feed layout
//!     layout   rank start, then a size and a stride for each axis
//!     write    input operand
//!
//! Attributes are the fields of the primitive's `Attributes`, in order, with a length before a list, and a flag before
//! what is optional.
//! An instruction is four words: opcode | class << 8, a | b << 8 | c << 16, and the halves of imm.
//! In a `gather` the high half is the step.

const std = @import("std");
const graphs = @import("graph.zig");
const table = @import("table.zig");
const validate = @import("validate.zig");
const Layout = @import("layout.zig").Layout;
const Error = @import("../system/failure.zig").Error;
const limits = table.limits;
const ensure = validate.ensure;

pub fn decode(arena: std.mem.Allocator, words: []const u32) Error!graphs.Graph {
    return decodeWithin(arena, words, 0);
}

/// `depth` counts the loops around it.
fn decodeWithin(arena: std.mem.Allocator, words: []const u32, depth: u32) Error!graphs.Graph {
    try ensure(depth <= limits.loop_depth, "loops are nested too deeply");
    var reader: Reader = .{ .arena = arena, .words = words, .depth = depth };
    const input_count = try reader.length();
    reader.feed_count = try reader.length();
    const nodes = try arena.alloc(graphs.Node, try reader.length());
    const outputs = try arena.alloc(graphs.Operand, try reader.length());
    const writes = try arena.alloc(graphs.Write, try reader.length());

    for (0..input_count) |_| {
        const value: graphs.Value = .{ .dtype = try reader.read(table.Dtype), .count = try reader.word() };
        try ensure(value.count <= limits.elements, "an input is too large");
        try reader.values.append(arena, value);
    }
    for (nodes) |*node| node.* = try reader.node();
    for (outputs) |*output| output.* = try reader.operand();

    const written = try arena.alloc(bool, input_count);
    @memset(written, false);
    for (writes) |*write| {
        write.* = .{ .input = try reader.word(), .contents = try reader.operand() };
        try ensure(
            write.input < input_count and !written[write.input],
            "a write names no input, or one written before",
        );
        written[write.input] = true;
        const target = reader.values.items[write.input];
        try ensure(
            target.dtype == write.contents.dtype and target.count == write.contents.count(),
            "a write does not fit its input",
        );
    }
    try ensure(reader.words.len == 0, "words follow its end");
    return .{
        .values = reader.values.items,
        .input_count = input_count,
        .feed_count = reader.feed_count,
        .nodes = nodes,
        .outputs = outputs,
        .writes = writes,
    };
}

const constant_source: u32 = @bitCast(@as(i32, -1));
const feed_source: u32 = @bitCast(@as(i32, -2));

const Reader = struct {
    arena: std.mem.Allocator,
    words: []const u32,
    depth: u32,
    values: std.ArrayList(graphs.Value) = .empty,
    feed_count: u32 = 0,

    fn word(reader: *Reader) Error!u32 {
        try ensure(reader.words.len > 0, "it is cut short");
        defer reader.words = reader.words[1..];
        return reader.words[0];
    }

    /// The length of a list, bounded so that a wrong one cannot allocate much.
    fn length(reader: *Reader) Error!u32 {
        const items = try reader.word();
        try ensure(items <= reader.words.len and items <= limits.nodes, "a list is longer than the graph");
        return items;
    }

    fn read(reader: *Reader, comptime T: type) Error!T {
        if (T == Layout) return reader.layout();
        if (T == table.Instruction) return reader.instruction();
        switch (@typeInfo(T)) {
            .void => return,
            .bool => return try reader.word() != 0,
            .int, .float => return @bitCast(try reader.word()),
            .@"enum" => return code(T, try reader.word()),
            .optional => |optional| return if (try reader.read(bool)) try reader.read(optional.child) else null,
            .pointer => |pointer| {
                const items = try reader.arena.alloc(pointer.child, try reader.length());
                for (items) |*item| item.* = try reader.read(pointer.child);
                return items;
            },
            .@"struct" => |info| {
                var fields: T = undefined;
                inline for (info.field_names, info.field_types) |name, Field| {
                    @field(fields, name) = try reader.read(Field);
                }
                return fields;
            },
            else => comptime unreachable,
        }
    }

    fn layout(reader: *Reader) Error!Layout {
        const rank = try reader.word();
        try ensure(rank <= limits.rank, "a view has too many axes");
        var view = Layout.scalar;
        view.start = try reader.word();
        for (0..rank) |_| {
            const size = try reader.word();
            try ensure(size <= limits.elements, "an axis is too long");
            view.addAxis(size, try reader.read(i32));
        }
        try ensure(view.count() <= limits.elements, "a view has too many elements");
        return view;
    }

    fn instruction(reader: *Reader) Error!table.Instruction {
        const codes = try reader.word();
        const registers = try reader.word();
        return .{
            .opcode = try code(table.Opcode, codes & 0xff),
            .class = try code(table.Class, codes >> 8),
            .a = @truncate(registers),
            .b = @truncate(registers >> 8),
            .c = @truncate(registers >> 16),
            .imm = try reader.doubleWord(),
        };
    }

    fn doubleWord(reader: *Reader) Error!u64 {
        const low = try reader.word();
        return @as(u64, try reader.word()) << 32 | low;
    }

    fn operand(reader: *Reader) Error!graphs.Operand {
        const source = try reader.word();
        var result: graphs.Operand = .{ .source = undefined, .dtype = undefined, .view = undefined };
        var elements: u32 = 1;
        if (source == constant_source) {
            result.dtype = try reader.read(table.Dtype);
            result.source = .{ .constant = try reader.doubleWord() };
        } else if (source == feed_source) {
            result.dtype = try reader.read(table.Dtype);
            result.source = .{ .feed = try reader.word() };
            try ensure(result.source.feed < reader.feed_count, "an operand names no feed");
        } else {
            try ensure(source < reader.values.items.len, "an operand names no earlier value");
            result.dtype = reader.values.items[source].dtype;
            result.source = .{ .value = source };
            elements = reader.values.items[source].count;
        }
        result.view = try reader.layout();
        try ensure(result.view.fitsIn(elements, 0), "a view leaves its value");
        return result;
    }

    fn node(reader: *Reader) Error!graphs.Node {
        const primitive = try reader.read(table.Primitive);
        const dtype = try reader.read(table.Dtype);
        const operands = try reader.arena.alloc(graphs.Operand, try reader.length());
        for (operands) |*each| each.* = try reader.operand();
        const op = switch (primitive) {
            inline else => |tag| @unionInit(
                graphs.Op,
                @tagName(tag),
                try reader.read(@FieldType(graphs.Op, @tagName(tag))),
            ),
        };
        var decoded: graphs.Node = .{ .op = op, .operands = operands, .result = @intCast(reader.values.items.len) };
        if (op == .loop) {
            const body = try reader.arena.create(graphs.Graph);
            body.* = try decodeWithin(reader.arena, op.loop.body, reader.depth + 1);
            decoded.body = body;
            try validate.loop(&decoded, try reader.values.addManyAsSlice(reader.arena, body.outputs.len));
            return decoded;
        }
        const results = try validate.results(op, dtype, operands, reader.values.items);
        try reader.values.appendSlice(reader.arena, results[0..decoded.resultCount()]);
        return decoded;
    }
};

fn code(comptime Enum: type, number: u32) Error!Enum {
    try ensure(number < @typeInfo(Enum).@"enum".field_names.len, "it holds an unknown " ++ @typeName(Enum));
    return @fromBackingInt(@intCast(number));
}
