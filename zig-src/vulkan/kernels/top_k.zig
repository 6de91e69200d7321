//! Orders rows, by shaders/top_few.comp, top_k.comp or radix.comp.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const radix = @import("radix.zig");
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// Runs of up to 2^7 columns are sorted by counting, which takes one launch.
const counted_shift = 7;
/// With fewer keys for each multiprocessor, merging takes less time than a radix sort's launches.
const least_radix_keys = 2500;

pub fn lower(launcher: *Launcher, work: kernel.WorkOf(.top_k)) Error!void {
    if (work.shape.columns > 4 << counted_shift and work.k <= launcher.threads() / 2) return topFew(launcher, work);
    const items = work.shape.rows * work.shape.columns;
    const is_long = work.shape.columns >= 16 * radix.least_columns;
    if (is_long and items >= launcher.traits.units * least_radix_keys and work.x.dtype != .i64) {
        const kept: radix.Kept = .{ .region = work.out.region, .count = work.k };
        _ = try radix.sort(launcher, work.shape, .{ .values = work.x }, kept);
        return;
    }
    const last_shift: u32 = @max(counted_shift, std.math.log2_int_ceil(u32, work.shape.columns));
    var runs: [2]Address = @splat(.none);
    for (runs[0..@min(2, last_shift - counted_shift)]) |*address| {
        address.* = .of(launcher.scratch(.i32, items).region());
    }
    for (counted_shift..last_shift + 1, 0..) |shift, pass| {
        if (pass > 0) launcher.barrier();
        const last = shift == last_shift;
        try launcher.launch(.top_k, launcher.threadEach(items, 16), .{ .dtype = work.x.dtype }, .{
            .columns = .of(work.shape.columns),
            .xs = .of(work.x.region),
            .sorted = runs[1 - pass % 2],
            .target = if (last) .of(work.out.region) else runs[pass % 2],
            .items = items,
            .k = work.k,
            .run_shift = @intCast(shift),
            .first_pass = pass == 0,
            .target_pitch = if (last) work.k else work.shape.columns,
        });
    }
}

/// Each launch leaves k columns of every few thousand.
fn topFew(launcher: *Launcher, work: kernel.WorkOf(.top_k)) Error!void {
    const traits = launcher.traits;
    const most_k = @max(64, std.math.ceilPowerOfTwoAssert(u32, work.k));
    const threads = if (traits.subgroup >= 32 and work.shape.columns > 2048) traits.threads else launcher.threads();
    const team = threads / (2 * most_k);
    const firsts = if (team > traits.subgroup or threads % traits.subgroup != 0) threads else 0;
    const room = (traits.shared_bytes / 16 - 2) - firsts - 2 * most_k;
    const rounds: u32 = @min(4096 / threads, 16, room / (most_k * team));
    var finalists: ?Address = null;
    var candidates = work.shape.columns;
    while (true) : (launcher.barrier()) {
        const parts = divCeil(candidates, rounds * threads);
        const groups = work.shape.rows * parts;
        var target: Address = .of(work.out.region);
        if (parts > 1) target = .of(launcher.scratch(.i32, groups * work.k).region());
        try launcher.launch(.top_few, .{
            .threads = threads,
            .groups = groups,
            .cost = elementCost(@as(u64, groups) * most_k * most_k * 8),
            .uses_subgroups = true,
            .shared_quads = firsts + (2 + rounds * team) * most_k,
        }, .{ .dtype = work.x.dtype, .rounds = rounds, .team = team, .firsts = firsts }, .{
            .parts = .of(parts),
            .xs = .of(work.x.region),
            .finalists = finalists orelse .none,
            .target = target,
            .has_finalists = finalists != null,
            .columns = work.shape.columns,
            .candidates = candidates,
            .k = work.k,
        });
        if (parts == 1) return;
        finalists = target;
        candidates = parts * work.k;
    }
}
