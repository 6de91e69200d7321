//! Places barriers. Each kernel moves to the earliest level at which all that it must follow is done,
//! and a barrier stands between levels, so independent kernels overlap wherever the plan has them.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");

/// Regions of all slots on one line.
fn ends(region: kernel.Region) [2]u64 {
    const start = @as(u64, region.slot) << 40 | region.offset;
    return .{ start, start + region.bytes };
}

/// The first level at which the bytes between two neighbouring region ends can be read, and written.
const Cell = struct { readable: u32 = 0, writable: u32 = 0 };

const Line = struct {
    points: []const u64,
    cells: []Cell,

    fn under(line: Line, region: kernel.Region) []Cell {
        const start, const end = ends(region);
        return line.cells[std.sort.lowerBound(
            u64,
            line.points,
            start,
            order,
        )..std.sort.lowerBound(u64, line.points, end, order)];
    }

    fn order(wanted: u64, point: u64) std.math.Order {
        return std.math.order(wanted, point);
    }
};

/// `levels` holds how many levels each kernel takes, and receives the first of them.
pub fn place(allocator: std.mem.Allocator, kernels: []const kernel.Kernel, levels: []u32) error{OutOfMemory}!void {
    var points: std.ArrayList(u64) = .empty;
    defer points.deinit(allocator);
    for (kernels) |*one| {
        for (one.reads) |region| try points.appendSlice(allocator, &ends(region));
        for (one.writes) |region| try points.appendSlice(allocator, &ends(region));
    }
    std.mem.sortUnstable(u64, points.items, {}, std.sort.asc(u64));
    var distinct: usize = 0;
    for (points.items) |point| {
        if (distinct > 0 and points.items[distinct - 1] == point) continue;
        points.items[distinct] = point;
        distinct += 1;
    }
    const line: Line = .{ .points = points.items[0..distinct], .cells = try allocator.alloc(Cell, distinct) };
    defer allocator.free(line.cells);
    @memset(line.cells, .{});

    for (kernels, levels) |*one, *level| {
        var first: u32 = 0;
        for (one.reads) |region| for (line.under(region)) |cell| {
            first = @max(first, cell.readable);
        };
        for (one.writes) |region| for (line.under(region)) |cell| {
            first = @max(first, cell.writable);
        };
        const after = first + level.*;
        for (one.reads) |region| for (line.under(region)) |*cell| {
            cell.writable = @max(cell.writable, after);
        };
        for (one.writes) |region| @memset(line.under(region), .{ .readable = after, .writable = after });
        level.* = first;
    }
}

test "kernels wait only for those whose regions they overlap" {
    const low: kernel.Region = .{ .slot = 0, .offset = 0, .bytes = 64 };
    const high: kernel.Region = .{ .slot = 0, .offset = 64, .bytes = 64 };
    const middle: kernel.Region = .{ .slot = 0, .offset = 48, .bytes = 32 };
    const input: kernel.Region = .{ .slot = 3, .offset = 0, .bytes = 64 };
    const kernels = [_]kernel.Kernel{
        .{ .work = .map, .reads = &.{input}, .writes = &.{low} },
        .{ .work = .map, .reads = &.{input}, .writes = &.{high} },
        .{ .work = .map, .reads = &.{middle} },
        .{ .work = .map, .reads = &.{low} },
        .{ .work = .map, .writes = &.{low} },
        .{ .work = .map, .writes = &.{input} },
        .{ .work = .map, .writes = &.{input} },
    };
    var levels = [_]u32{ 1, 2, 1, 1, 1, 1, 1 };
    try place(std.testing.allocator, &kernels, &levels);
    try std.testing.expectEqualSlices(u32, &.{ 0, 0, 2, 1, 3, 2, 3 }, &levels);
}
