//! When a sort or a scatter takes the radix sort, as its scratch shows.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const scratchBytes = @import("../lowering.zig").scratchBytes;

test "a sort or a scatter takes another method where the radix sort's scratch could not be allocated" {
    const count, const least, const ample = .{ 100_000_000, 1 << 30, 1 << 32 };
    const region: kernel.Region = .{ .slot = kernel.slots.first_input, .offset = 0, .bytes = 4 * count };
    const dense: kernel.Dense = .{ .region = region, .dtype = .i32 };
    const access: kernel.Access = .{ .region = region, .dtype = .i32, .layout = .contiguous(count) };
    const works = [_]kernel.Work{
        .{ .top_k = .{ .shape = .{ .rows = 1, .columns = count }, .k = count, .x = dense, .out = dense } },
        .{ .scatter = .{
            .mode = .add,
            .axis = .{ .outer = 1, .size = count, .inner = 1 },
            .extent = 1000,
            .indices = access,
            .source = access,
            .out = dense,
            .guarded = false,
        } },
    };
    for (works) |work| {
        try std.testing.expect(scratchBytes(&.{ .largest_allocation = ample }, &.{ .work = work }) > least);
        try std.testing.expect(scratchBytes(&.{ .largest_allocation = least }, &.{ .work = work }) <= least);
    }
}
