//! Launches the shaders that write for themselves: scan.comp, top_k.comp and scatter.comp.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const Address = @import("../parameters.zig").Address;
const Divisor = @import("../parameters.zig").Divisor;
const Module = @import("../recipe.zig").Module;
const Lowering = lowerings.Lowering;
const divCeil = lowerings.divCeil;

fn threadEach(lowering: *const Lowering, module: Module, items: u32, steps: u32) lowerings.Launch {
    return .{
        .module = module,
        .threads = lowering.threads(),
        .groups = divCeil(items, lowering.threads()),
        .cost = lowerings.elementCost(@as(u64, items) * steps),
    };
}

pub fn scan(lowering: *Lowering, axis: table.Axis, dtype: table.Dtype, source: kernel.Region, target: kernel.Region) Error!void {
    const Fields = extern struct {
        inner: Divisor,
        runs: Divisor,
        source: Address,
        target: Address,
        scanned_totals: Address = .none,
        items: u32,
        size: u32,
        run_size: u32,
        totals_only: u32 = 0,
    };
    const lines = axis.outer * axis.inner;
    const run_size: u32 = if (lines >= lowering.capacity()) 1024 else 32;
    const runs = divCeil(axis.size, run_size);
    const spec = threadEach(lowering, .scan, lines * runs, @min(axis.size, run_size));
    var fields: Fields = .{
        .inner = .of(axis.inner),
        .runs = .of(runs),
        .source = .of(source),
        .target = .of(target),
        .items = lines * runs,
        .size = axis.size,
        .run_size = run_size,
    };
    if (runs > 1) {
        const totals = lowering.scratch(dtype, lines * runs).region();
        var first = fields;
        first.target = .of(totals);
        first.totals_only = 1;
        try lowering.launch(spec, .{dtype}, first);
        lowering.barrier();
        try scan(lowering, .{ .outer = axis.outer, .size = runs, .inner = axis.inner }, dtype, totals, totals);
        lowering.barrier();
        fields.scanned_totals = .of(totals);
    }
    try lowering.launch(spec, .{dtype}, fields);
}

/// Runs of up to 2^7 columns are sorted by counting, which takes one launch.
const counted_shift = 7;

pub fn topK(lowering: *Lowering, work: @FieldType(kernel.Work, "top_k")) Error!void {
    const Fields = extern struct {
        columns: Divisor,
        xs: Address,
        sorted: Address,
        target: Address,
        items: u32,
        k: u32,
        run_shift: u32,
        first_pass: u32,
        target_pitch: u32,
    };
    const items = work.rows * work.columns;
    const last_shift: u32 = @max(counted_shift, std.math.log2_int_ceil(u32, work.columns));
    var runs: [2]Address = @splat(.none);
    for (runs[0..@min(2, last_shift - counted_shift)]) |*address| address.* = .of(lowering.scratch(.i32, items).region());
    for (counted_shift..last_shift + 1, 0..) |shift, pass| {
        if (pass > 0) lowering.barrier();
        const last = shift == last_shift;
        try lowering.launch(threadEach(lowering, .top_k, items, 16), .{work.x.dtype}, Fields{
            .columns = .of(work.columns),
            .xs = .of(work.x.region),
            .sorted = runs[1 - pass % 2],
            .target = if (last) .of(work.out.region) else runs[pass % 2],
            .items = items,
            .k = work.k,
            .run_shift = @intCast(shift),
            .first_pass = @intFromBool(pass == 0),
            .target_pitch = if (last) work.k else work.columns,
        });
    }
}

/// Steps of a scatter's axis in one launch. All may hit one destination, so this bounds a thread's time.
const scatter_steps = 16384;

pub fn scatter(lowering: *Lowering, work: @FieldType(kernel.Work, "scatter")) Error!void {
    const Fields = extern struct {
        blocks: Divisor,
        classes: Divisor,
        target: Address,
        fault: Address,
        items: u32,
        size: u32,
        inner: u32,
        extent: u32,
        block_size: u32,
        first_step: u32,
        end_step: u32,
        guarded: u32,
    };
    const axis = work.axis;
    const lines = axis.outer * axis.inner;
    const layout = &work.indices.layout;
    const rows_share_index = layout.strides[layout.rank - 1] == 0 and layout.sizes[layout.rank - 1] % axis.inner == 0;
    const enough_lines = if (rows_share_index and axis.inner >= 16) lowering.capacity() else lowering.traits.units * 8;
    const search = axis.size > 8 and lines < enough_lines;
    const block_size = if (search and rows_share_index) @min(axis.inner, lowering.threads()) else 1;
    const blocks = divCeil(axis.inner, block_size);
    // Every class searches all the indices, so there are only as many as keep the device full.
    const classes = if (search) @min(work.extent, axis.size, divCeil(lowering.traits.units * 8, axis.outer * blocks)) else 1;

    var first: u32 = 0;
    while (first < axis.size) : (first += scatter_steps) {
        if (first > 0) lowering.barrier();
        const steps = @min(scatter_steps, axis.size - first);
        var spec = threadEach(lowering, .scatter, lines, steps);
        if (search) spec.groups = axis.outer * blocks * classes;
        spec.accesses = &.{ work.indices, work.source };
        try lowering.launch(spec, .{ work.out.dtype, work.mode, search, layout.rank, work.source.layout.rank }, Fields{
            .blocks = .of(blocks),
            .classes = .of(classes),
            .target = .of(work.out.region),
            .fault = if (work.guarded) .fault else .none,
            .items = lines,
            .size = axis.size,
            .inner = axis.inner,
            .extent = work.extent,
            .block_size = block_size,
            .first_step = first,
            .end_step = first + steps,
            .guarded = @intFromBool(work.guarded),
        });
    }
}
