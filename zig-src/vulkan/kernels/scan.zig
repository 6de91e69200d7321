//! Launches shaders/scan.comp and shaders/lattice.comp, whose steps each follow from the one before.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const shaders = @import("../shaders.zig");
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

pub fn lower(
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
    const spec = launcher.threadEach(lines * runs, @min(axis.size, run_size));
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
    const in_quads = axis.inner == 1 and axis.size % 4 == 0 and dtype.size() == 4;
    const constants: shaders.Entry(.scan).Constants = .{ .dtype = dtype, .kind = kind, .in_quads = in_quads };
    if (runs > 1) {
        const totals = launcher.scratch(dtype, lines * runs).region();
        var first = fields;
        first.target = .of(totals);
        first.totals_only = true;
        try launcher.launch(.scan, spec, constants, first);
        launcher.barrier();
        try lower(launcher, kind, .{ .outer = axis.outer, .size = runs, .inner = axis.inner }, dtype, totals, totals);
        launcher.barrier();
        fields.scanned_totals = .of(totals);
    }
    try launcher.launch(.scan, spec, constants, fields);
}

/// A step reads the whole step before it, so it is a launch of its own unless a workgroup sees its own stores.
pub fn lattice(launcher: *Launcher, work: kernel.WorkOf(.lattice)) Error!void {
    const axis, const threads = .{ work.axis, launcher.threads() };
    const rounds = divCeil(axis.inner, threads);
    // This bounds a workgroup's time, and the turns of its loops on a software device.
    const turns = if (launcher.traits.sees_own_stores) divCeil(4096, rounds) else 1;
    var first: u32 = 0;
    while (first < axis.size) : (first += turns) {
        if (first > 0) launcher.barrier();
        const end = @min(axis.size, first + turns);
        try launcher.launch(.lattice, .{
            .threads = threads,
            .groups = axis.outer,
            .cost = elementCost(@as(u64, axis.outer) * axis.inner * (end - first) * 4),
            .turns = rounds,
        }, .{}, .{
            .xs = .of(work.x.region),
            .skips = .of(work.skips.region),
            .target = .of(work.out.region),
            .steps = axis.size,
            .states = axis.inner,
            .first_turn = first,
            .end_turn = end,
            .backward = work.backward,
        });
    }
}
