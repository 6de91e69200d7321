//! Places a plan's intermediates in one block of memory, reusing what is dead: best fit over a
//! sorted list of gaps.

const std = @import("std");
const kernel = @import("kernel.zig");
const Error = std.mem.Allocator.Error;

const alignment = 64;
/// Reusing a region this small saves nothing, and would put a barrier between unrelated kernels.
const never_reused_bytes = 1024;

pub const Arena = struct {
    allocator: std.mem.Allocator,
    gaps: std.ArrayList(Gap) = .empty,
    bytes: u64 = 0,
    /// Room at the start for small regions. Among the others they would keep gaps from joining.
    small: Gap = .{ .start = 0, .end = 0 },

    const Gap = struct { start: u64, end: u64 };

    /// Announces a region, before any is taken.
    pub fn expect(arena: *Arena, bytes: u64) void {
        if (bytes > never_reused_bytes) return;
        arena.bytes += std.mem.alignForward(u64, bytes, alignment);
        arena.small.end = arena.bytes;
    }

    pub fn take(arena: *Arena, bytes: u64) kernel.Region {
        const padded = std.mem.alignForward(u64, bytes, alignment);
        const start = if (padded <= never_reused_bytes) arena.takeSmall(padded) else arena.reuse(padded);
        return .{ .slot = kernel.slots.arena, .offset = start, .bytes = bytes };
    }

    fn takeSmall(arena: *Arena, bytes: u64) u64 {
        if (arena.small.start + bytes > arena.small.end) return arena.grow(arena.bytes, bytes);
        arena.small.start += bytes;
        return arena.small.start - bytes;
    }

    fn grow(arena: *Arena, start: u64, bytes: u64) u64 {
        arena.bytes = start + bytes;
        return start;
    }

    fn reuse(arena: *Arena, bytes: u64) u64 {
        const gaps = arena.gaps.items;
        var best: ?usize = null;
        for (gaps, 0..) |gap, index| {
            if (gap.end - gap.start < bytes) continue;
            if (best == null or gap.end - gap.start < gaps[best.?].end - gaps[best.?].start) best = index;
        }
        const index = best orelse {
            const ends_in_gap = gaps.len > 0 and gaps[gaps.len - 1].end == arena.bytes;
            return arena.grow(if (ends_in_gap) arena.gaps.pop().?.start else arena.bytes, bytes);
        };
        const start = gaps[index].start;
        gaps[index].start += bytes;
        if (gaps[index].start == gaps[index].end) _ = arena.gaps.orderedRemove(index);
        return start;
    }

    pub fn give(arena: *Arena, region: kernel.Region) Error!void {
        const padded = std.mem.alignForward(u64, region.bytes, alignment);
        if (padded <= never_reused_bytes) return;
        var gap: Gap = .{ .start = region.offset, .end = region.offset + padded };
        var index: usize = 0;
        while (index < arena.gaps.items.len and arena.gaps.items[index].start < gap.start) index += 1;
        if (index < arena.gaps.items.len and arena.gaps.items[index].start == gap.end) gap.end = arena.gaps.orderedRemove(index).end;
        if (index > 0 and arena.gaps.items[index - 1].end == gap.start) {
            arena.gaps.items[index - 1].end = gap.end;
        } else try arena.gaps.insert(arena.allocator, index, gap);
    }
};

test "neighbouring gaps join and are reused" {
    var arena: Arena = .{ .allocator = std.testing.allocator };
    defer arena.gaps.deinit(std.testing.allocator);
    arena.expect(100);
    const first = arena.take(4096);
    _ = arena.take(100);
    const second = arena.take(4096);
    const third = arena.take(4096);
    try arena.give(second);
    try arena.give(first);
    const joined = arena.take(8192);
    try std.testing.expect(!joined.overlaps(third));
    try std.testing.expectEqual(128 + 3 * 4096, arena.bytes);
}
