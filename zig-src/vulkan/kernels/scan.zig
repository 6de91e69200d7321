//! Launches shaders/scan.comp and shaders/lattice.comp, whose steps each follow from the one before.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const shaders = @import("../shaders.zig");
const Launch = @import("../launcher.zig").Launch;
const Launcher = @import("../launcher.zig").Launcher;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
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
    // A team adds in a tree. Multiplying so could overflow where a 0 has gone before.
    const has_team = kind == .sum and axis.inner == 1 and axis.size > 64;
    const in_quads = axis.inner == 1 and axis.size % 4 == 0 and dtype.size() == 4;
    const terms: u32 = if (has_team and in_quads) 4 else 8;
    const team = if (has_team) @min(launcher.threads(), ceilPowerOfTwo(divCeil(axis.size, terms))) else 1;
    const alone: u32 = if (lines >= launcher.capacity()) 1024 else if (axis.size <= 64) 64 else 32;
    const run_size = @min(axis.size, if (has_team) 16 * team else alone);
    const runs = divCeil(axis.size, run_size);
    const spec: Launch = .{
        .threads = launcher.threads(),
        .groups = divCeil(lines * runs, launcher.threads() / team),
        .cost = elementCost(@as(u64, lines) * axis.size),
        .uses_subgroups = has_team,
        .shared_quads = if (has_team) launcher.threads() else 1,
    };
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
    const constants: shaders.Entry(.scan).Constants = .{
        .dtype = dtype,
        .kind = kind,
        .in_quads = in_quads,
        .team = team,
        .terms = terms,
    };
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
    const axis = work.axis;
    // Each round of a step waits for its loads.
    const threads = @min(launcher.traits.threads, divCeil(axis.inner, 256) *| 256);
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
