//! Builds small graphs for the planner's tests, and encodes them as graph/decode.zig describes.

const std = @import("std");
const graphs = @import("../../graph/graph.zig");
const table = @import("../../graph/table.zig");
const Layout = @import("../../graph/layout.zig").Layout;
const Dtype = table.Dtype;
const Operand = graphs.Operand;

/// `axes` holds a size and a stride for each.
pub fn layout(start: u32, axes: []const struct { u32, i32 }) Layout {
    var result = Layout.scalar;
    result.start = start;
    for (axes) |axis| result = result.withAxis(axis[0], axis[1]);
    return result;
}

pub fn viewed(x: Operand, start: u32, axes: []const struct { u32, i32 }) Operand {
    return .{ .source = x.source, .dtype = x.dtype, .view = layout(start, axes) };
}

/// Of a whole value.
pub fn reversed(x: Operand) Operand {
    return viewed(x, x.count() - 1, &.{.{ x.count(), -1 }});
}

pub fn constant(number: f32, count: u32) Operand {
    const bits: u32 = @bitCast(number);
    return .{ .source = .{ .constant = bits }, .dtype = .f32, .view = layout(0, &.{.{ count, 0 }}) };
}

/// Each method that adds a node returns its whole first result. Running out of memory is a panic.
pub const Builder = struct {
    memory: std.heap.ArenaAllocator = .init(std.heap.page_allocator),
    values: std.ArrayList(graphs.Value) = .empty,
    input_count: u32 = 0,
    nodes: std.ArrayList(graphs.Node) = .empty,
    outputs: std.ArrayList(Operand) = .empty,
    writes: std.ArrayList(graphs.Write) = .empty,
    encoded: std.ArrayList(u32) = .empty,

    pub fn deinit(b: *Builder) void {
        b.memory.deinit();
    }

    pub fn arena(b: *Builder) std.mem.Allocator {
        return b.memory.allocator();
    }

    pub fn append(b: *Builder, list: anytype, item: std.meta.Child(@TypeOf(list.items))) void {
        list.append(b.arena(), item) catch @panic("out of memory");
    }

    /// Before any node.
    pub fn input(b: *Builder, dtype: Dtype, count: u32) Operand {
        b.input_count += 1;
        return b.value(dtype, count);
    }

    pub fn output(b: *Builder, x: Operand) void {
        b.append(&b.outputs, x);
    }

    pub fn write(b: *Builder, to: Operand, contents: Operand) void {
        b.append(&b.writes, .{ .input = to.source.value, .contents = contents });
    }

    pub fn node(b: *Builder, op: graphs.Op, dtype: Dtype, count: u32, operands: []const Operand) Operand {
        const result = b.value(dtype, count);
        b.append(&b.nodes, .{ .op = op, .operands = b.keep(Operand, operands), .result = result.source.value });
        return result;
    }

    pub fn map(b: *Builder, dtype: Dtype, program: []const table.Instruction, operands: []const Operand) Operand {
        const count = operands[0].count();
        const op: graphs.Op = .{ .map = .{ .count = count, .instructions = b.keep(table.Instruction, program) } };
        return b.node(op, dtype, count, operands);
    }

    /// The sum of the operands, then `opcode` that many times.
    pub fn formula(b: *Builder, dtype: Dtype, operands: []const Operand, opcode: table.Opcode, times: usize) Operand {
        var program: std.ArrayList(table.Instruction) = .empty;
        for (0..operands.len) |index| {
            const next: u8 = @intCast(program.items.len);
            b.append(&program, .{ .opcode = .load, .class = .f32, .imm = index });
            if (index > 0) b.append(&program, .{ .opcode = .add, .class = .f32, .a = next - 1, .b = next });
        }
        for (0..times) |_| {
            b.append(&program, .{ .opcode = opcode, .class = .f32, .a = @intCast(program.items.len - 1) });
        }
        return b.map(dtype, program.items, operands);
    }

    pub fn exp(b: *Builder, x: Operand) Operand {
        return b.formula(x.dtype, &.{x}, .exp, 1);
    }

    pub fn cast(b: *Builder, x: Operand, dtype: Dtype) Operand {
        return b.formula(dtype, &.{x}, .exp, 0);
    }

    pub fn add(b: *Builder, x: Operand, y: Operand) Operand {
        return b.formula(x.dtype, &.{ x, y }, .exp, 0);
    }

    /// Elements of the whole value `from`, at checked indices. Float indices are truncated.
    pub fn take(b: *Builder, from: Operand, indices: Operand) Operand {
        var first = viewed(from, 0, &.{.{ indices.count(), 0 }});
        first.gather_step = 1;
        return b.map(from.dtype, &.{
            .{ .opcode = .load, .class = indices.dtype.class() },
            .{ .opcode = if (indices.dtype.class() == .i32) .abs else .convert, .class = .i32 },
            .{ .opcode = .bound, .class = .i32, .a = 1, .imm = from.count() },
            .{ .opcode = .gather, .class = .f32, .a = 2, .imm = 1 << 32 | 1 },
        }, &.{ indices, first });
    }

    /// Along the first of two axes, to leave `columns` results.
    pub fn reduce(b: *Builder, kind: table.Reduction, x: Operand, columns: u32) Operand {
        const axis: table.Axis = .{ .outer = 1, .size = x.count() / columns, .inner = columns };
        return b.node(.{ .reduce = .{ .kind = kind, .axis = axis } }, x.dtype, columns, &.{x});
    }

    /// Of each of that many rows.
    pub fn sumRows(b: *Builder, x: Operand, rows: u32) Operand {
        const axis: table.Axis = .{ .outer = rows, .size = x.count() / rows, .inner = 1 };
        return b.node(.{ .reduce = .{ .kind = .sum, .axis = axis } }, x.dtype, rows, &.{x});
    }

    /// Of two views of rank 2.
    pub fn matmul(b: *Builder, x: Operand, y: Operand) Operand {
        return b.node(.matmul, x.dtype, x.view.sizes[0] * y.view.sizes[1], &.{ x, y });
    }

    pub fn softmax(b: *Builder, x: Operand) Operand {
        const op: graphs.Op = .{ .softmax = .{ .shape = .{ .rows = 1, .columns = x.count() }, .log = false } };
        return b.node(op, x.dtype, x.count(), &.{x});
    }

    pub fn scan(b: *Builder, x: Operand) Operand {
        return b.node(.{ .scan = .{ .outer = 1, .size = x.count(), .inner = 1 } }, x.dtype, x.count(), &.{x});
    }

    pub fn scatter(b: *Builder, base: Operand, indices: Operand, source: Operand) Operand {
        const axis: table.Axis = .{ .outer = 1, .size = source.count(), .inner = 1 };
        const op: graphs.Op = .{ .scatter = .{ .mode = .set, .axis = axis, .extent = base.count() } };
        return b.node(op, base.dtype, base.count(), &.{ base, indices, source });
    }

    /// Sets one of the rows of `base`.
    pub fn setRow(b: *Builder, base: Operand, index: Operand, row: Operand) Operand {
        const axis: table.Axis = .{ .outer = 1, .size = 1, .inner = row.count() };
        const op: graphs.Op = .{ .scatter = .{ .mode = .set, .axis = axis, .extent = base.count() / row.count() } };
        return b.node(op, base.dtype, base.count(), &.{ base, viewed(index, 0, &.{.{ row.count(), 0 }}), row });
    }

    /// Parts of one size, side by side in that many rows.
    pub fn beside(b: *Builder, rows: u32, parts: []const Operand) Operand {
        const width = parts[0].count() / rows;
        const pitch: u32 = @intCast(width * parts.len);
        var places: std.ArrayList(Layout) = .empty;
        for (0..parts.len) |index| {
            b.append(&places, layout(@intCast(index * width), &.{ .{ rows, @intCast(pitch) }, .{ width, 1 } }));
        }
        const op: graphs.Op = .{ .assemble = .{ .count = rows * pitch, .places = places.items } };
        return b.node(op, parts[0].dtype, rows * pitch, parts);
    }

    pub fn concat(b: *Builder, parts: []const Operand) Operand {
        var places: std.ArrayList(Layout) = .empty;
        var count: u32 = 0;
        for (parts) |*part| {
            b.append(&places, layout(count, &.{.{ part.count(), 1 }}));
            count += part.count();
        }
        return b.node(.{ .assemble = .{ .count = count, .places = places.items } }, parts[0].dtype, count, parts);
    }

    /// As built, with no pass run on it.
    pub fn graph(b: *const Builder) graphs.Graph {
        return .{
            .values = b.values.items,
            .input_count = b.input_count,
            .feed_count = 1,
            .nodes = b.nodes.items,
            .outputs = b.outputs.items,
            .writes = b.writes.items,
        };
    }

    pub fn words(b: *Builder) []u32 {
        b.encoded = .empty;
        for ([_]usize{ b.input_count, 1, b.nodes.items.len, b.outputs.items.len, b.writes.items.len }) |count| {
            b.encode(@as(u32, @intCast(count)));
        }
        for (b.values.items[0..b.input_count]) |each| b.encode(each);
        for (b.nodes.items) |each| {
            b.encode(.{ std.meta.activeTag(each.op), b.values.items[each.result].dtype, each.operands });
            switch (each.op) {
                inline else => |attributes| b.encode(attributes),
            }
        }
        for (b.outputs.items) |each| b.encode(each);
        for (b.writes.items) |each| b.encode(each);
        return b.encoded.items;
    }

    fn encode(b: *Builder, item: anytype) void {
        switch (@TypeOf(item)) {
            void => {},
            bool => b.append(&b.encoded, @intFromBool(item)),
            u32, i32, f32 => b.append(&b.encoded, @bitCast(item)),
            u64 => b.encode(.{ @as(u32, @truncate(item)), @as(u32, @truncate(item >> 32)) }),
            Layout => {
                b.encode(.{ @as(u32, item.rank), item.start });
                for (0..item.rank) |axis| b.encode(.{ item.sizes[axis], item.strides[axis] });
            },
            Operand => switch (item.source) {
                .value => |id| b.encode(.{ id, item.view }),
                .constant => |bits| b.encode(.{ @as(i32, -1), item.dtype, bits, item.view }),
                .feed => |index| b.encode(.{ @as(i32, -2), item.dtype, index, item.view }),
            },
            table.Instruction => b.encode(.{
                @backingInt(item.opcode) | @as(u32, @backingInt(item.class)) << 8,
                item.a | @as(u32, item.b) << 8 | @as(u32, item.c) << 16,
                item.imm,
            }),
            else => |Item| switch (@typeInfo(Item)) {
                .@"enum" => b.append(&b.encoded, @backingInt(item)),
                .@"struct" => |info| inline for (info.field_names) |name| b.encode(@field(item, name)),
                .optional => if (item) |given| b.encode(.{ true, given }) else b.encode(false),
                .pointer => {
                    b.append(&b.encoded, @intCast(item.len));
                    for (item) |each| b.encode(each);
                },
                else => comptime unreachable,
            },
        }
    }

    fn value(b: *Builder, dtype: Dtype, count: u32) Operand {
        b.append(&b.values, .{ .dtype = dtype, .count = count });
        return .whole(@intCast(b.values.items.len - 1), b.values.getLast());
    }

    fn keep(b: *Builder, comptime Item: type, items: []const Item) []const Item {
        return b.arena().dupe(Item, items) catch @panic("out of memory");
    }
};
