//! Launches the shaders that write for themselves: scan.comp, lattice.comp, top_k.comp, top_few.comp and scatter.comp.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const shaders = @import("../shaders.zig");
const Address = @import("../uniform.zig").Address;
const Launch = @import("../launcher.zig").Launch;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

fn threadEach(launcher: *const Launcher, items: u32, steps: u32) Launch {
    return .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(@as(u64, items) * steps),
    };
}

pub fn scan(
    launcher: *Launcher,
    kind: table.Reduction,
    axis: table.Axis,
    dtype: table.Dtype,
    source: kernel.Region,
    target: kernel.Region,
) Error!void {
    const lines = axis.outer * axis.inner;
    const run_size: u32 = if (lines >= launcher.capacity()) 1024 else if (axis.size <= 64) 64 else 32;
    const runs = divCeil(axis.size, run_size);
    const spec = threadEach(launcher, lines * runs, @min(axis.size, run_size));
    var fields: shaders.Entry(.scan).Parameters = .{
        .inner = .of(axis.inner),
        .runs = .of(runs),
        .source = .of(source),
        .target = .of(target),
        .scanned_totals = .none,
        .items = lines * runs,
        .size = axis.size,
        .run_size = run_size,
        .totals_only = false,
    };
    if (runs > 1) {
        const totals = launcher.scratch(dtype, lines * runs).region();
        var first = fields;
        first.target = .of(totals);
        first.totals_only = true;
        try launcher.launch(.scan, spec, .{ .dtype = dtype, .kind = kind }, first);
        launcher.barrier();
        try scan(launcher, kind, .{ .outer = axis.outer, .size = runs, .inner = axis.inner }, dtype, totals, totals);
        launcher.barrier();
        fields.scanned_totals = .of(totals);
    }
    try launcher.launch(.scan, spec, .{ .dtype = dtype, .kind = kind }, fields);
}

/// A launch for each step, since it reads the whole step before it.
pub fn lattice(launcher: *Launcher, work: kernel.WorkOf(.lattice)) Error!void {
    const items = work.axis.outer * work.axis.inner;
    for (0..work.axis.size) |turn| {
        if (turn > 0) launcher.barrier();
        try launcher.launch(.lattice, threadEach(launcher, items, 4), .{}, .{
            .states = .of(work.axis.inner),
            .xs = .of(work.x.region),
            .skips = .of(work.skips.region),
            .target = .of(work.out.region),
            .items = items,
            .steps = work.axis.size,
            .step_number = @intCast(if (work.backward) work.axis.size - 1 - turn else turn),
            .is_first = turn == 0,
            .backward = work.backward,
        });
    }
}

/// Runs of up to 2^7 columns are sorted by counting, which takes one launch.
const counted_shift = 7;

pub fn topK(launcher: *Launcher, work: kernel.WorkOf(.top_k)) Error!void {
    if (work.shape.columns > 4 << counted_shift and work.k <= launcher.threads() / 2) return topFew(launcher, work);
    const items = work.shape.rows * work.shape.columns;
    const last_shift: u32 = @max(counted_shift, std.math.log2_int_ceil(u32, work.shape.columns));
    var runs: [2]Address = @splat(.none);
    for (runs[0..@min(2, last_shift - counted_shift)]) |*address| {
        address.* = .of(launcher.scratch(.i32, items).region());
    }
    for (counted_shift..last_shift + 1, 0..) |shift, pass| {
        if (pass > 0) launcher.barrier();
        const last = shift == last_shift;
        try launcher.launch(.top_k, threadEach(launcher, items, 16), .{ .dtype = work.x.dtype }, .{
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

/// Steps of a scatter's axis in one launch. All may hit one destination, so this bounds a thread's time.
const scatter_steps = 16384;

pub fn scatter(launcher: *Launcher, work: kernel.WorkOf(.scatter)) Error!void {
    const axis = work.axis;
    const lines = axis.outer * axis.inner;
    const layout = &work.indices.layout;
    const rows_share_index = layout.strides[layout.rank - 1] == 0 and layout.sizes[layout.rank - 1] % axis.inner == 0;
    const enough_lines = if (rows_share_index and axis.inner >= 16) launcher.capacity() else launcher.traits.units * 8;
    const by_element = work.mode == .set and axis.size > 1 and axis.size <= 32 and lines < launcher.capacity();
    const search = axis.size > 8 and lines < enough_lines and !by_element;
    const items = if (by_element) lines * axis.size else lines;
    const block_size = if (search and rows_share_index) @min(axis.inner, launcher.threads()) else 1;
    const blocks = divCeil(axis.inner, block_size);
    // Every class searches all the indices, so there are only as many as keep the device full.
    const filling = divCeil(launcher.traits.units * 8, axis.outer * blocks);
    const classes = if (search) @min(work.extent, axis.size, filling) else 1;

    var first: u32 = 0;
    while (first < axis.size) : (first += scatter_steps) {
        if (first > 0) launcher.barrier();
        const steps = @min(scatter_steps, axis.size - first);
        var spec = threadEach(launcher, items, steps);
        if (search) spec.groups = axis.outer * blocks * classes;
        spec.accesses = &.{ work.indices, work.source };
        try launcher.launch(.scatter, spec, .{
            .dtype = work.out.dtype,
            .mode = work.mode,
            .search = search,
            .by_element = by_element,
            .index_rank = layout.rank,
            .source_rank = work.source.layout.rank,
        }, .{
            .blocks = .of(blocks),
            .classes = .of(classes),
            .target = .of(work.out.region),
            .fault = if (work.guarded) .fault else .none,
            .items = items,
            .size = axis.size,
            .inner = axis.inner,
            .extent = work.extent,
            .block_size = block_size,
            .first_step = first,
            .end_step = first + steps,
            .guarded = work.guarded,
        });
    }
}
