//! Launches shaders/reduce.comp. How a sum is split depends on its shape and the device, never on its programs.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const Address = @import("../parameters.zig").Address;
const Divisor = @import("../parameters.zig").Divisor;
const Lowering = lowerings.Lowering;
const divCeil = lowerings.divCeil;

/// A thread waits for each of its reads in turn, so past this many a second launch is quicker.
const steps_worth_a_launch = 16;
/// Bounds the rounding error of a thread's own sum.
const max_steps = 1024;

const Pass = struct {
    kind: table.Reduction,
    axis: table.Axis,
    prologue: kernel.Program,
    epilogue: kernel.Program,
    /// For the second pass of an arg kind: the winners of the first, and how many each result has.
    finalists: ?struct { region: kernel.Region, count: u32 } = null,

    fn class(pass: Pass) table.Class {
        return pass.prologue.instructions[pass.prologue.instructions.len - 1].class;
    }

    fn isArg(pass: Pass) bool {
        return pass.kind == .arg_max or pass.kind == .arg_min;
    }
};

/// How the threads share a pass.
const Split = struct {
    lanes: u32,
    axis_lanes: u32,
    /// Groups of `lanes` results, and reads for each.
    items: u32,
    reads: u32,
    team: u32,
    threads: u32,

    fn of(lowering: *const Lowering, pass: Pass) Split {
        const axis = pass.axis;
        const quads = !pass.isArg() and pass.class() != .i64;
        const lanes: u32 = if (quads and axis.inner % 4 == 0) 4 else 1;
        const axis_lanes: u32 = if (quads and axis.inner == 1 and axis.size % 4 == 0) 4 else 1;
        const items = axis.outer * (axis.inner / lanes);
        const reads = if (pass.finalists) |finalists| finalists.count else axis.size / axis_lanes;
        const threads = lowering.threads();
        // Neighbouring threads should read at least 64 bytes together, along the axis or across it.
        const least: u32 = if (axis.inner == 1) 8 else 1;
        const most = threads / @min(lowerings.ceilPowerOfTwo(axis.inner / lanes), 16 / lanes);
        const filling = lowerings.ceilPowerOfTwo(divCeil(lowering.capacity(), items));
        const team = @min(@max(least, filling), most, lowerings.ceilPowerOfTwo(reads / 2));
        return .{ .lanes = lanes, .axis_lanes = axis_lanes, .items = items, .reads = reads, .team = team, .threads = threads };
    }

    fn parts(split: Split, lowering: *const Lowering) u32 {
        const steps = divCeil(split.reads, split.team);
        const spare = lowering.capacity() * 2 / split.team / split.items;
        const for_speed = if (steps > steps_worth_a_launch) @min(spare, steps / 4) else 1;
        return @max(for_speed, divCeil(steps, max_steps));
    }
};

pub fn lower(
    lowering: *Lowering,
    kind: table.Reduction,
    axis: table.Axis,
    prologue: kernel.Program,
    epilogue: kernel.Program,
) Error!void {
    var pass: Pass = .{ .kind = kind, .axis = axis, .prologue = prologue, .epilogue = epilogue };
    const split: Split = .of(lowering, pass);
    const part_reads = divCeil(split.reads, split.parts(lowering));
    const parts = divCeil(split.reads, part_reads);
    if (parts == 1) return launch(lowering, pass, split, 1);

    const partials = lowering.scratch(if (pass.isArg()) .i32 else switch (pass.class()) {
        inline else => |class| @field(table.Dtype, @tagName(class)),
    }, axis.outer * parts * axis.inner);
    pass.epilogue = partials.writer();
    try launch(lowering, pass, split, parts);
    lowering.barrier();
    if (!pass.isArg()) {
        return lower(lowering, kind, .{ .outer = axis.outer, .size = parts, .inner = axis.inner }, partials.reader(), epilogue);
    }
    pass.epilogue = epilogue;
    pass.finalists = .{ .region = partials.region(), .count = parts };
    try launch(lowering, pass, .of(lowering, pass), 1);
}

fn launch(lowering: *Lowering, pass: Pass, split: Split, parts: u32) Error!void {
    const Fields = extern struct {
        inner_items: Divisor,
        parts: Divisor,
        finalists: Address,
        items: u32,
        size: u32,
        inner: u32,
        candidates: u32,
        part_size: u32,
        team_shift: u32,
        spacing_shift: u32,
    };
    const axis = pass.axis;
    const per_group = split.threads / split.team;
    try lowering.launch(.{
        .module = .reduce,
        .threads = split.threads,
        .groups = divCeil(split.items * parts, per_group),
        .cost = lowerings.elementCost(@as(u64, split.items) * split.reads * split.lanes * split.axis_lanes),
        .uses_subgroups = true,
        .shared_quads = split.threads,
        .prologue = pass.prologue,
        .prologue_lanes = split.lanes * split.axis_lanes,
        .epilogue = pass.epilogue,
        .lanes = split.lanes,
    }, .{ pass.kind, pass.class(), split.axis_lanes, pass.finalists != null }, Fields{
        .inner_items = .of(axis.inner / split.lanes),
        .parts = .of(parts),
        .finalists = if (pass.finalists) |finalists| .of(finalists.region) else .none,
        .items = split.items * parts,
        .size = axis.size,
        .inner = axis.inner,
        .candidates = split.reads * split.axis_lanes,
        .part_size = divCeil(split.reads, parts) * split.axis_lanes,
        .team_shift = @ctz(split.team),
        .spacing_shift = if (axis.inner == 1) 0 else @ctz(@min(per_group, lowerings.ceilPowerOfTwo(axis.inner / split.lanes))),
    });
}
