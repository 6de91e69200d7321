//! Orders rows, by shaders/top_few.comp, top_k.comp or radix.comp.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const radix = @import("radix.zig");
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// Past this many columns, the first few are found sooner than all are sorted.
const most_sorted_for_few = 512;
/// Merging takes less time than a radix sort for shorter rows. It does for rows of several tiles too, unless each
/// multiprocessor has this many keys.
const least_radix_columns = 513;
const least_radix_keys = 3000;

pub fn lower(launcher: *Launcher, work: kernel.WorkOf(.top_k)) Error!void {
    const shape = work.shape;
    if (shape.columns > most_sorted_for_few and work.k <= launcher.threads() / 2) return topFew(launcher, work);
    const are_many = shape.rows * shape.columns >= launcher.traits.units * least_radix_keys;
    const suits = are_many or shape.columns <= radix.Tile.of(launcher, shape.columns).size();
    if (!suits or shape.columns < least_radix_columns or work.x.dtype == .i64) return mergeSort(launcher, work);
    const keys: radix.Keys = .{ .values = work.x };
    if (!radix.fits(launcher, shape, keys)) return mergeSort(launcher, work);
    _ = try radix.sort(launcher, shape, keys, .{ .region = work.out.region, .count = work.k });
}

fn mergeSort(launcher: *Launcher, work: kernel.WorkOf(.top_k)) Error!void {
    const shape, const items = .{ work.shape, work.shape.rows * work.shape.columns };
    const last_shift: u32 = std.math.log2_int_ceil(u32, shape.columns);
    // The first runs take 16 KiB of shared memory, or 12 where that is all there is.
    const has_room = launcher.traits.shared_bytes >= 32 << 10 and work.x.dtype != .i64;
    const first_shift: u32 = @min(last_shift, @as(u32, if (has_room) 11 else 10));
    var runs: [2]Address = @splat(.none);
    for (runs[0..@min(2, last_shift - first_shift)]) |*address| address.* = .of(launcher.scratch(.i32, items).region());
    for (first_shift..last_shift + 1, 0..) |shift, pass| {
        if (pass > 0) launcher.barrier();
        const is_last, const run = .{ shift == last_shift, @as(u32, 1) << @intCast(shift) };
        const slots: u32 = if (pass > 0) 0 else @max(run, 2 * launcher.threads());
        var spec = launcher.threadEach(items, 16);
        if (pass == 0) {
            spec.threads = @min(launcher.traits.threads, 512, slots / 2);
            spec.groups = divCeil(shape.rows * divCeil(shape.columns, run), slots / run);
        }
        try launcher.launch(.top_k, spec, .{ .dtype = work.x.dtype, .slots = slots }, .{
            .columns = .of(shape.columns),
            .runs = .of(divCeil(shape.columns, run)),
            .xs = .of(work.x.region),
            .sorted = runs[1 - pass % 2],
            .target = if (is_last) .of(work.out.region) else runs[pass % 2],
            .rows = shape.rows,
            .k = work.k,
            .run_shift = @intCast(shift),
            .target_pitch = if (is_last) work.k else shape.columns,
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
