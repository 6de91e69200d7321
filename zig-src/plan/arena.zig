//! Places a plan's intermediates, reusing what is dead: best fit over a sorted list of gaps.
//!
//! The arena is one block, unless that would be more than the device can allocate at once. Each block has a slot.

const std = @import("std");
const kernel = @import("kernel.zig");
const Error = std.mem.Allocator.Error;

const alignment = 64;
/// Reusing a region this small saves nothing, and would put a barrier between unrelated kernels.
const never_reused_bytes = 1024;

pub const Arena = struct {
    allocator: std.mem.Allocator,
    first_slot: u32,
    /// No block is larger, unless it was made for a region that is. The device will then refuse it.
    largest_block: u64,
    /// The bytes of each.
    blocks: std.ArrayList(u64) = .empty,
    /// By slot, then by start.
    gaps: std.ArrayList(Gap) = .empty,
    /// Room at the start of the first block for small regions. Among the others they would keep gaps from joining.
    small: struct { start: u64 = 0, end: u64 = 0 } = .{},

    const Gap = struct {
        slot: u32,
        start: u64,
        end: u64,

        fn bytes(gap: Gap) u64 {
            return gap.end - gap.start;
        }

        fn precedes(gap: Gap, other: Gap) bool {
            return if (gap.slot != other.slot) gap.slot < other.slot else gap.start < other.start;
        }

        fn leadsTo(gap: Gap, next: Gap) bool {
            return gap.slot == next.slot and gap.end == next.start;
        }
    };

    pub fn deinit(arena: *Arena) void {
        arena.blocks.deinit(arena.allocator);
        arena.gaps.deinit(arena.allocator);
    }

    pub fn holds(arena: *const Arena, region: kernel.Region) bool {
        return region.slot >= arena.first_slot;
    }

    /// Announces a region, before any is taken.
    pub fn expect(arena: *Arena, bytes: u64) Error!void {
        const end = arena.small.end + padded(bytes);
        if (bytes == 0 or bytes > never_reused_bytes or end > arena.largest_block) return;
        try arena.blocks.resize(arena.allocator, 1);
        arena.blocks.items[0] = end;
        arena.small.end = end;
    }

    pub fn take(arena: *Arena, bytes: u64) Error!kernel.Region {
        const room = padded(bytes);
        const found = if (room <= never_reused_bytes) arena.takeSmall(room) else arena.takeLarge(room);
        const slot, const offset = found orelse try arena.append(room);
        return .{ .slot = slot, .offset = offset, .bytes = bytes };
    }

    /// A slot and an offset.
    const Place = struct { u32, u64 };

    fn takeSmall(arena: *Arena, bytes: u64) ?Place {
        const start = arena.small.start;
        if (start + bytes > arena.small.end) return null;
        arena.small.start += bytes;
        return .{ arena.first_slot, start };
    }

    /// From the smallest gap that fits. Failing that, from the largest gap that ends a block which can grow enough.
    fn takeLarge(arena: *Arena, bytes: u64) ?Place {
        const gaps = arena.gaps.items;
        var fitting: ?usize = null;
        var growing: ?usize = null;
        for (gaps, 0..) |gap, index| {
            if (gap.bytes() >= bytes) {
                if (fitting == null or gap.bytes() < gaps[fitting.?].bytes()) fitting = index;
            } else if (gap.end == arena.blockAt(gap.slot).* and gap.start + bytes <= arena.largest_block) {
                if (growing == null or gap.bytes() > gaps[growing.?].bytes()) growing = index;
            }
        }
        const index = fitting orelse growing orelse return null;
        const gap = gaps[index];
        const block = arena.blockAt(gap.slot);
        block.* = @max(block.*, gap.start + bytes);
        if (bytes < gap.bytes()) gaps[index].start += bytes else _ = arena.gaps.orderedRemove(index);
        return .{ gap.slot, gap.start };
    }

    /// To the end of the first block that has room, or else to a new one.
    fn append(arena: *Arena, bytes: u64) Error!Place {
        const index = for (arena.blocks.items, 0..) |end, index| {
            if (end + bytes <= arena.largest_block) break index;
        } else added: {
            try arena.blocks.append(arena.allocator, 0);
            break :added arena.blocks.items.len - 1;
        };
        const start = arena.blocks.items[index];
        arena.blocks.items[index] += bytes;
        return .{ @intCast(arena.first_slot + index), start };
    }

    pub fn give(arena: *Arena, region: kernel.Region) Error!void {
        const room = padded(region.bytes);
        if (room <= never_reused_bytes) return;
        const gaps = &arena.gaps;
        var gap: Gap = .{ .slot = region.slot, .start = region.offset, .end = region.offset + room };
        var index: usize = 0;
        while (index < gaps.items.len and gaps.items[index].precedes(gap)) index += 1;
        if (index < gaps.items.len and gap.leadsTo(gaps.items[index])) gap.end = gaps.orderedRemove(index).end;
        if (index > 0 and gaps.items[index - 1].leadsTo(gap)) {
            gaps.items[index - 1].end = gap.end;
        } else try gaps.insert(arena.allocator, index, gap);
    }

    fn blockAt(arena: *Arena, slot: u32) *u64 {
        return &arena.blocks.items[slot - arena.first_slot];
    }
};

fn padded(bytes: u64) u64 {
    return std.mem.alignForward(u64, bytes, alignment);
}
