//! Graphs given as words, which graph/decode.zig describes.

const std = @import("std");
const table = @import("../../graph/table.zig");
const compiler = @import("../../plan/compile.zig");
const cpu = @import("../backend.zig");
const Error = @import("../../system/failure.zig").Error;

const float = @backingInt(table.Dtype.f32);

test "deeply nested concatenations are planned on a small stack, each inside the next" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const depth, const piece = .{ 20_000, 16 };
    var words: std.ArrayList(u32) = .empty;
    try words.appendSlice(arena.allocator(), &.{ 1, 0, depth, 1, 0, float, piece });
    for (0..depth) |level| {
        const inner: u32 = @intCast(level);
        const count = (inner + 1) * piece;
        const operands = [_]u32{ 2, inner, 1, 0, count, 1, 0, 1, 0, piece, 1 };
        const places = [_]u32{ 2, 1, 0, count, 1, 1, count, piece, 1 };
        try words.appendSlice(
            arena.allocator(),
            &([_]u32{ @backingInt(table.Primitive.assemble), float } ++ operands ++ [_]u32{count + piece} ++ places),
        );
    }
    try words.appendSlice(arena.allocator(), &.{ depth, 1, 0, (depth + 1) * piece, 1 });

    var compiled: Error!compiler.Compiled = undefined;
    const thread = try std.Thread.spawn(.{ .stack_size = 512 << 10 }, struct {
        fn run(into: *Error!compiler.Compiled, allocator: std.mem.Allocator, graph: []const u32) void {
            into.* = if (cpu.open()) |backend| compiler.compile(allocator, backend, graph, true) else |code| code;
        }
    }.run, .{ &compiled, arena.allocator(), words.items });
    thread.join();

    const plan = (try compiled).plan;
    try std.testing.expectEqual(0, plan.arenaBytes());
    // The innermost two pieces are of one size, and share a kernel.
    try std.testing.expectEqual(depth, plan.kernels.len);
    for (plan.kernels, 1..) |copy, index| {
        try std.testing.expectEqual(index * piece * @sizeOf(f32), copy.writes[copy.writes.len - 1].offset);
    }
}

test "an attention mask broadcasts along its axes of size 1, over more scores than a tensor may hold" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const steps = 1 << 16;
    const inputs = [_]u32{ 2, 0, 1, 1, 0, float, 2 * steps, @backingInt(table.Dtype.bool), 2 * steps };
    const heads = [_]u32{ 0, 4, 0, 1, 0, 2, steps, steps, 1, 1, 1 };
    const node = [_]u32{ @backingInt(table.Primitive.attention), float, 4 } ++ heads ++ heads ++ heads;
    const attributes_and_output = [_]u32{ @bitCast(@as(f32, 1)), 0, 0, 0, 0, 1, 0, 0, 2, 1, 0, 2 * steps, 1 };

    const by_key = [_]u32{ 1, 4, 0, 1, steps, 1, steps, 1, steps, steps, 1 };
    const compiled = try compiler.compile(
        arena.allocator(),
        try cpu.open(),
        &(inputs ++ node ++ by_key ++ attributes_and_output),
        true,
    );
    try std.testing.expectEqual([4]i32{ 0, 0, 0, 1 }, compiled.plan.kernels[0].work.attention.mask.?.strides);

    const two_queries = [_]u32{ 1, 4, 0, 1, steps, 1, steps, 2, steps, steps, 1 };
    const refused = compiler.compile(
        arena.allocator(),
        try cpu.open(),
        &(inputs ++ node ++ two_queries ++ attributes_and_output),
        true,
    );
    try std.testing.expectError(error.InvalidGraph, refused);
}
