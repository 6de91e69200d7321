//! Placement in one block and in several.

const std = @import("std");
const Arena = @import("../arena.zig").Arena;
const Region = @import("../kernel.zig").Region;
const allocator = std.testing.allocator;
const expect = std.testing.expect;
const expectEqual = std.testing.expectEqual;
const expectEqualSlices = std.testing.expectEqualSlices;

const first_slot = 7;
const unlimited = std.math.maxInt(u64);

fn arenaOf(largest_block: u64) Arena {
    return .{ .allocator = allocator, .first_slot = first_slot, .largest_block = largest_block };
}

test "neighbouring gaps join and are reused" {
    var arena = arenaOf(unlimited);
    defer arena.deinit();
    try arena.expect(100);
    const first = try arena.take(4096);
    _ = try arena.take(100);
    const second = try arena.take(4096);
    const third = try arena.take(4096);
    try arena.give(second);
    try arena.give(first);
    const joined = try arena.take(8192);
    try expect(!joined.overlaps(third));
    try expectEqualSlices(u64, &.{128 + 3 * 4096}, arena.blocks.items);
}

test "a block fills to the limit exactly, and a later small region goes back to one that has room" {
    var arena = arenaOf(8192);
    defer arena.deinit();
    const slots = [_]u32{ 0, 1, 1, 2, 0 };
    for ([_]u64{ 6144, 4096, 4096, 4096, 2048 }, slots) |bytes, slot| {
        try expectEqual(first_slot + slot, (try arena.take(bytes)).slot);
    }
    try expectEqualSlices(u64, &.{ 8192, 8192, 4096 }, arena.blocks.items);
}

test "gaps of different blocks do not join, though their offsets meet" {
    var arena = arenaOf(8192);
    defer arena.deinit();
    var quarters: [4]Region = undefined;
    for (&quarters) |*region| region.* = try arena.take(4096);
    try arena.give(quarters[0]);
    try arena.give(quarters[3]);
    try expectEqual(first_slot + 2, (try arena.take(8192)).slot);
}

test "a region larger than the limit gets a block of just its size" {
    var arena = arenaOf(8192);
    defer arena.deinit();
    try arena.give(try arena.take(4096));
    try expectEqual(Region{ .slot = first_slot + 1, .offset = 0, .bytes = 9000 }, try arena.take(9000));
    try expectEqualSlices(u64, &.{ 4096, 9024 }, arena.blocks.items);
}

const steps = 400;

/// Takes and gives regions of up to `largest_region` bytes at random, checks each, and returns them all.
fn placeAtRandom(arena: *Arena, seed: u64, largest_region: u64) ![steps]Region {
    var generator: std.Random.DefaultPrng = .init(seed);
    const random = generator.random();
    var sizes: [steps]u64 = undefined;
    for (&sizes) |*bytes| {
        bytes.* = random.intRangeAtMost(u64, 1, if (random.boolean()) 1500 else largest_region);
        // Scratch is taken unannounced.
        if (random.uintLessThan(u8, 4) > 0) try arena.expect(bytes.*);
    }
    var placed: [steps]Region = undefined;
    var storage: [steps]Region = undefined;
    var live: std.ArrayList(Region) = .initBuffer(&storage);
    for (sizes, &placed) |bytes, *region| {
        while (live.items.len > 0 and random.uintLessThan(u8, 100) < 45) {
            try arena.give(live.swapRemove(random.uintLessThan(usize, live.items.len)));
        }
        region.* = try arena.take(bytes);
        try expectEqual(bytes, region.bytes);
        try expectEqual(0, region.offset % 64);
        // A kernel may write the rest of its last 64 bytes.
        var whole = region.*;
        whole.bytes = std.mem.alignForward(u64, bytes, 64);
        try expect(whole.offset + whole.bytes <= arena.blocks.items[whole.slot - first_slot]);
        for (live.items) |other| try expect(!whole.overlaps(other));
        live.appendAssumeCapacity(region.*);
    }
    return placed;
}

test "live regions never overlap, and no block passes the limit" {
    for (0..300) |seed| {
        const limit = 1536 + seed * 997;
        var arena = arenaOf(limit);
        defer arena.deinit();
        _ = try placeAtRandom(&arena, seed, limit / 64 * 64);
        try expect(arena.blocks.items.len > 1);
        for (arena.blocks.items) |bytes| try expect(bytes > 0 and bytes <= limit);
    }
}

test "a limit that one block can keep to changes no placement" {
    for (0..100) |seed| {
        var free = arenaOf(unlimited);
        defer free.deinit();
        const expected = try placeAtRandom(&free, seed, 100_000);
        try expectEqual(1, free.blocks.items.len);
        var limited = arenaOf(free.blocks.items[0]);
        defer limited.deinit();
        try expectEqual(expected, try placeAtRandom(&limited, seed, 100_000));
    }
}
