//! Launches shaders/radix.comp: a stable sort of rows, in a time that follows their length alone.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const scan = @import("scan.zig");
const shader = @import("../shaders.zig").entries.radix;
const Launcher = @import("../launcher.zig").Launcher;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

const digit_bits = @import("../shaders.zig").Common.digit_bits;
const digits = 1 << digit_bits;
/// A shorter row would have more counts than keys.
pub const least_columns = digits;

/// The keys that a workgroup sorts, by shaders/tile_sort.glsl.
pub const Tile = struct {
    threads: u32,
    rounds: u32,

    const most_rounds = 16;

    /// One that holds all of a row, or else the size that suits a part of one.
    pub fn of(launcher: *const Launcher, columns: u32) Tile {
        // A thread takes 64 bytes of shared memory, and the digits take up to 4 KiB.
        const fitting = std.math.floorPowerOfTwo(u32, (launcher.traits.shared_bytes - 4096) / 64);
        const most: u32 = @min(fitting, launcher.traits.threads, 512);
        if (columns > most * most_rounds) return .{ .threads = @min(most, launcher.threads()), .rounds = most_rounds };
        const threads = std.math.clamp(ceilPowerOfTwo(divCeil(columns, most_rounds)), 64, most);
        return .{ .threads = threads, .rounds = std.mem.alignForward(u32, divCeil(columns, threads), 4) };
    }

    pub fn size(tile: Tile) u32 {
        return tile.threads * tile.rounds;
    }
};

/// A scatter's indices, `[outer, columns, inner]`, as a row for each of the first `lines` places along `inner`.
/// One that is out of range counts as `extent`.
pub const Indices = struct { access: kernel.Access, inner: u32, lines: u32, extent: u32 };

pub const Keys = union(enum) {
    /// Of 32 bits, in the order of shaders/order.glsl.
    values: kernel.Dense,
    indices: Indices,

    pub fn passes(keys: Keys) u32 {
        return if (keys == .values) 32 / digit_bits else std.math.log2(keys.indices.extent) / digit_bits + 1;
    }
};

/// The first `count` columns of each row go to `region`, without their keys.
pub const Kept = struct { region: kernel.Region, count: u32 };

/// Whether the device could allocate its scratch, which is up to four times as large as the keys.
pub fn fits(launcher: *const Launcher, shape: table.Rows, keys: Keys) bool {
    var measuring: Launcher = .{ .traits = launcher.traits, .kernel = launcher.kernel };
    // Measuring allocates nothing.
    _ = sort(&measuring, shape, keys, null) catch unreachable;
    return measuring.scratch_bytes <= launcher.traits.largest_allocation;
}

/// Gives where the last launch leaves the sorted rows, which are (key, column) pairs unless some are `kept`.
pub fn sort(launcher: *Launcher, shape: table.Rows, keys: Keys, kept: ?Kept) Error!kernel.Region {
    const count, const tile = .{ shape.rows * shape.columns, Tile.of(launcher, shape.columns) };
    const tiles = divCeil(shape.columns, tile.size());
    const steps: []const shader.Step = if (tiles == 1) &.{.whole} else &.{ .count, .place };
    const passes = if (tiles == 1) 1 else keys.passes();
    const by_digit: table.Axis = .{ .outer = shape.rows, .size = digits * tiles, .inner = 1 };
    const counts = launcher.scratch(.i32, if (tiles == 1) 0 else by_digit.outer * by_digit.size).region();
    var spares: [2]kernel.Region = undefined;
    const spare_count = @min(2, passes - @intFromBool(kept != null));
    for (spares[0..spare_count]) |*region| region.* = launcher.scratch(.i64, count).region();

    var source = if (keys == .values) keys.values.region else keys.indices.access.region;
    for (0..passes) |pass| {
        const ending = if (pass + 1 == passes) kept else null;
        const target = if (ending) |columns| columns.region else spares[pass % 2];
        const indices = if (pass == 0 and keys == .indices) keys.indices else null;
        for (steps) |step| {
            if (step == .place or pass > 0) launcher.barrier();
            try launcher.launch(.radix, .{
                .threads = tile.threads,
                .groups = shape.rows * tiles,
                .cost = elementCost(count) * (keys.passes() / passes),
                .uses_subgroups = true,
                .accesses = if (indices) |*given| (&given.access)[0..1] else &.{},
            }, .{
                .dtype = if (pass == 0 and keys == .values) keys.values.dtype else .i32,
                .keys = if (pass > 0) .sorted else if (keys == .values) .values else .indices,
                .index_rank = if (indices) |given| given.access.layout.rank else 1,
                .step = step,
                .rounds = tile.rounds,
            }, .{
                .tiles = .of(tiles),
                .lines = .of(if (indices) |given| given.lines else 1),
                .xs = .of(source),
                .counts = if (tiles == 1) .none else .of(counts),
                .target = .of(target),
                .columns = shape.columns,
                .shift = @intCast(pass * digit_bits),
                .kept = if (ending) |columns| columns.count else 0,
                .inner = if (indices) |given| given.inner else 1,
                .extent = if (indices) |given| given.extent else 0,
            });
            if (step != .count) break;
            launcher.barrier();
            try scan.lower(launcher, .sum, by_digit, .i32, counts, counts);
        }
        source = target;
    }
    return source;
}
