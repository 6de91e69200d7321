//! Launches shaders/radix.comp: a stable sort of long rows, in a time that follows their length alone.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const scan = @import("scan.zig");
const shader = @import("../shaders.zig").entries.radix;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// A shorter row would have more counts than keys.
pub const least_columns = shader.digits;
const digit_bits = std.math.log2(shader.digits);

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
    const count = shape.rows * shape.columns;
    const threads = launcher.threads();
    const rounds = std.math.clamp(count / launcher.capacity(), 4, 32);
    const tiles = divCeil(shape.columns, rounds * threads);
    const by_digit: table.Axis = .{ .outer = shape.rows, .size = shader.digits * tiles, .inner = 1 };
    const counts = launcher.scratch(.i32, by_digit.outer * by_digit.size).region();
    var spares: [2]kernel.Region = undefined;
    for (spares[0..@min(2, keys.passes())]) |*region| region.* = launcher.scratch(.i64, count).region();

    var source = if (keys == .values) keys.values.region else keys.indices.access.region;
    for (0..keys.passes()) |pass| {
        const ending = if (pass + 1 == keys.passes()) kept else null;
        const target = if (ending) |columns| columns.region else spares[pass % 2];
        const indices = if (pass == 0 and keys == .indices) keys.indices else null;
        for ([_]bool{ false, true }) |places| {
            if (places or pass > 0) launcher.barrier();
            try launcher.launch(.radix, .{
                .threads = threads,
                .groups = shape.rows * tiles,
                .cost = elementCost(count),
                .accesses = if (indices) |*given| (&given.access)[0..1] else &.{},
            }, .{
                .dtype = if (pass == 0 and keys == .values) keys.values.dtype else .i32,
                .keys = if (pass > 0) .sorted else if (keys == .values) .values else .indices,
                .index_rank = if (indices) |given| given.access.layout.rank else 1,
                .places = places,
            }, .{
                .tiles = .of(tiles),
                .lines = .of(if (indices) |given| given.lines else 1),
                .xs = .of(source),
                .counts = .of(counts),
                .target = .of(target),
                .columns = shape.columns,
                .tile_size = divCeil(shape.columns, tiles * threads) * threads,
                .shift = @intCast(pass * digit_bits),
                .kept = if (ending) |columns| columns.count else 0,
                .inner = if (indices) |given| given.inner else 1,
                .extent = if (indices) |given| given.extent else 0,
            });
            if (places) break;
            launcher.barrier();
            try scan.lower(launcher, .sum, by_digit, .i32, counts, counts);
        }
        source = target;
    }
    return source;
}
