//! Legalizing keeps what a graph computes, and leaves only what kernels accept.

const std = @import("std");
const builders = @import("builder.zig");
const graphs = @import("../../graph/graph.zig");
const legalize = @import("../legalize.zig").legalize;
const random_graph = @import("random_graph.zig");
const table = @import("../../graph/table.zig");
const Builder = builders.Builder;
const Operand = graphs.Operand;
const Symbols = @import("symbols.zig").Symbols;
const testing = std.testing;
const viewed = builders.viewed;

fn expectPrimitives(b: *Builder, expected: []const table.Primitive) !void {
    const graph = try legalize(b.arena(), &b.graph());
    var found: std.ArrayList(table.Primitive) = .empty;
    for (graph.nodes) |node| b.append(&found, node.op);
    try testing.expectEqualSlices(table.Primitive, expected, found.items);
}

test "legalize: dead nodes go, but an index check stays with what it reads" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, 8);
    _ = b.scan(b.exp(x));
    _ = b.take(b.softmax(x), x);
    b.output(b.reduce(.sum, x, 1));
    try expectPrimitives(&b, &.{ .softmax, .map, .reduce });
}

test "legalize: a dense operand is copied only if it is strided or misaligned, and once for all its readers" {
    const cases = [_]struct { start: u32, stride: i32, expected: []const table.Primitive }{
        .{ .start = 4, .stride = 1, .expected = &.{ .softmax, .scan } },
        .{ .start = 3, .stride = 1, .expected = &.{ .map, .softmax, .scan } },
        .{ .start = 0, .stride = 2, .expected = &.{ .map, .softmax, .scan } },
    };
    for (cases) |case| {
        var b: Builder = .{};
        defer b.deinit();
        const part = viewed(b.input(.f32, 16), case.start, &.{.{ 8, case.stride }});
        b.output(b.softmax(part));
        b.output(b.scan(part));
        try expectPrimitives(&b, case.expected);
    }
}

test "legalize: matmul reads rows or columns in place, and anything else from a copy" {
    const cases = [_]struct { strides: [2]i32, copied: bool }{
        .{ .strides = .{ 8, 1 }, .copied = false }, .{ .strides = .{ 1, 8 }, .copied = false },
        .{ .strides = .{ 8, 2 }, .copied = true },  .{ .strides = .{ -4, 1 }, .copied = true },
        .{ .strides = .{ 0, 1 }, .copied = true },
    };
    for (cases) |case| {
        var b: Builder = .{};
        defer b.deinit();
        const matrix = viewed(b.input(.f32, 64), 17, &.{ .{ 4, case.strides[0] }, .{ 4, case.strides[1] } });
        b.output(b.matmul(matrix, matrix));
        try expectPrimitives(&b, if (case.copied) &.{ .map, .matmul } else &.{.matmul});
    }
}

test "legalize: a reduction of nothing is its identity" {
    const infinity = std.math.inf(f32);
    for ([_]table.Reduction{ .sum, .product, .max, .min }, [_]f32{ 0, 1, -infinity, infinity }) |kind, identity| {
        var b: Builder = .{};
        defer b.deinit();
        b.output(b.reduce(kind, b.input(.f32, 0), 3));
        try expectPrimitives(&b, &.{.map});
        const graph = try legalize(b.arena(), &b.graph());
        try testing.expectEqualDeep(builders.constant(identity, 3), graph.nodes[0].operands[0]);
    }
}

test "legalize: empty results and writes take no work, and a scatter of nothing is its base" {
    var b: Builder = .{};
    defer b.deinit();
    const base, const no_indices, const nothing = .{ b.input(.f32, 4), b.input(.i32, 0), b.input(.f32, 0) };
    b.output(b.exp(nothing));
    b.write(nothing, b.softmax(nothing));
    b.output(b.scatter(base, no_indices, nothing));
    try expectPrimitives(&b, &.{.map});
    const graph = try legalize(b.arena(), &b.graph());
    try testing.expectEqual(0, graph.writes.len);
    try testing.expectEqualDeep(base, graph.nodes[0].operands[0]);
}

test "legalize: a result is copied only if it is taken, or must be written by a kernel that cannot skip its stores" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const y = .{ b.input(.f32, 4), b.input(.f32, 4) };
    const weights, const sums = .{ b.softmax(x), b.scan(x) };
    b.write(x, weights);
    b.output(sums);
    try expectPrimitives(&b, &.{ .softmax, .scan });
    b.output(weights);
    try expectPrimitives(&b, &.{ .softmax, .scan, .map });
    b.write(y, b.scan(y));
    try expectPrimitives(&b, &.{ .softmax, .scan, .scan, .map, .map });
}

test "legalize: a random graph computes what it did" {
    try random_graph.forEach(400, 3, struct {
        fn check(b: *Builder) !void {
            const given = b.graph();
            const legal = try legalize(b.arena(), &given);
            const symbols = [2]Symbols{ try .evaluate(b.arena(), &given), try .evaluate(b.arena(), &legal) };
            for (given.outputs, legal.outputs) |*before, *after| try expectSame(symbols, before, after);
            for (given.writes, legal.writes) |*before, *after| {
                try testing.expectEqual(before.input, after.input);
                try expectSame(symbols, &before.contents, &after.contents);
            }
            try testing.expectEqual(countChecks(&given), countChecks(&legal));
        }

        fn expectSame(symbols: [2]Symbols, before: *const Operand, after: *const Operand) !void {
            const whole = symbols[1].values[after.source.value];
            try testing.expectEqual(before.count(), whole.len);
            for (whole, 0..) |element, position| try testing.expectEqual(symbols[0].at(before, position), element);
        }

        fn countChecks(graph: *const graphs.Graph) usize {
            var count: usize = 0;
            for (graph.nodes) |node| count += @intFromBool(node.raisesFault());
            return count;
        }
    }.check);
}

test "legalize: a random graph is left with nothing dead, empty, shared between results or laid out wrongly" {
    try random_graph.forEach(400, 3, struct {
        fn check(b: *Builder) !void {
            const graph = try legalize(b.arena(), &b.graph());
            var is_read: std.DynamicBitSetUnmanaged = try .initEmpty(b.arena(), graph.values.len);
            var results: std.ArrayList(Operand) = .fromOwnedSlice(try b.arena().dupe(Operand, graph.outputs));
            for (graph.writes) |write| b.append(&results, write.contents);
            for (results.items) |result| {
                try testing.expect(result.source.value >= graph.input_count and !is_read.isSet(result.source.value));
                is_read.set(result.source.value);
            }
            var nodes = std.mem.reverseIterator(graph.nodes);
            while (nodes.next()) |node| {
                try testing.expect(is_read.isSet(node.result) or node.raisesFault());
                for (node.operands, 0..) |*operand, index| {
                    try testing.expect(operand.count() > 0 and accepts(node.op, index, operand));
                    is_read.set(operand.value() orelse continue);
                }
            }
        }

        /// As plan/kernel.zig promises backends.
        fn accepts(op: graphs.Op, index: usize, operand: *const Operand) bool {
            const view = &operand.view;
            if (op == .map or op == .reduce or op == .assemble or (op == .scatter and index == 0)) return true;
            if (operand.source != .value) return false;
            if (op == .scatter) return true;
            if (op == .matmul) return @min(view.strides[0], view.strides[1]) == 1;
            for (0..operand.count()) |position| if (view.at(@intCast(position)) != view.start + position) return false;
            return view.start * operand.dtype.size() % 16 == 0;
        }
    }.check);
}
