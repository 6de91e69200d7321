//! Launches shaders/reduce.comp. How a sum is split depends on its shape and the device, never on its programs.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const map = @import("map.zig");
const Buffer = @import("../buffer.zig").Buffer;
const Launcher = @import("../launcher.zig").Launcher;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// A thread waits for each of its reads in turn, so past this many a second launch is quicker.
const steps_worth_a_launch = 16;
/// Bounds the rounding error of a thread's own sum.
const max_steps = 1024;
/// In an arg kind, whose reads are single elements, a thread has this many in flight if its prologue is short.
const reads_together = 4;
const most_repeated_instructions = 16;
/// Terms that may be stored before they are reduced.
const most_stored = 1 << 26;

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

    fn dtype(pass: Pass) table.Dtype {
        return switch (pass.class()) {
            inline else => |known| @field(table.Dtype, @tagName(known)),
        };
    }

    fn isArg(pass: Pass) bool {
        return pass.kind == .arg_max or pass.kind == .arg_min;
    }

    /// Whether neighbouring elements lie the other way than in a dense operand, in every load that differs both along
    /// the axis and between results.
    fn isTransposed(pass: Pass) bool {
        const axis = pass.axis;
        if (axis.size == 1 or axis.outer * axis.inner == 1 or pass.epilogue.spread > 1) return false;
        var is_found = false;
        for (pass.prologue.loads) |*load| {
            const start: i64 = load.layout.at(0);
            const next = load.layout.at(1);
            const across = load.layout.at(if (axis.inner == 1) axis.size else axis.inner);
            if (next == start or across == start) continue;
            if (@abs(next - start) <= @abs(across - start)) return false;
            is_found = true;
        }
        return is_found;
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

    fn of(launcher: *const Launcher, pass: Pass) Split {
        const axis = pass.axis;
        const quads = !pass.isArg() and pass.class() != .i64;
        const lanes: u32 = if (quads and axis.inner % 4 == 0) 4 else 1;
        const axis_lanes: u32 = if (quads and axis.inner == 1 and axis.size % 4 == 0) 4 else 1;
        const items = axis.outer * (axis.inner / lanes);
        const reads = if (pass.finalists) |finalists| finalists.count else axis.size / axis_lanes;
        const threads = launcher.threads();
        // Neighbouring threads should read at least 64 bytes together, along the axis or across it.
        const least: u32 = if (axis.inner == 1) 8 else 1;
        // What is too large for a cache wants whole lines of it.
        const abreast: u32 = if (@as(u64, items) * reads >= launcher.capacity() * 8) 32 else 16;
        const most = threads / @min(ceilPowerOfTwo(axis.inner / lanes), abreast / lanes);
        const filling = ceilPowerOfTwo(divCeil(launcher.capacity(), items));
        // An exchange of places costs more than a few reads.
        const useful = if (pass.isArg() and reads <= reads_together) 1 else ceilPowerOfTwo(reads / 2);
        const team = @min(@max(least, filling), most, useful);
        return .{
            .lanes = lanes,
            .axis_lanes = axis_lanes,
            .items = items,
            .reads = reads,
            .team = team,
            .threads = threads,
        };
    }

    fn parts(split: Split, launcher: *const Launcher) u32 {
        const steps = divCeil(split.reads, split.team);
        const spare = launcher.capacity() * 2 / split.team / split.items;
        const for_speed = if (steps > steps_worth_a_launch) @min(spare, steps / 4) else 1;
        return @max(for_speed, divCeil(steps, max_steps));
    }
};

pub fn lower(
    launcher: *Launcher,
    kind: table.Reduction,
    axis: table.Axis,
    prologue: kernel.Program,
    epilogue: kernel.Program,
) Error!void {
    var pass: Pass = .{ .kind = kind, .axis = axis, .prologue = prologue, .epilogue = epilogue };
    if (isBetterStored(launcher, pass)) return storeFirst(launcher, pass);
    const split: Split = .of(launcher, pass);
    const part_reads = divCeil(split.reads, split.parts(launcher));
    const parts = divCeil(split.reads, part_reads);
    if (parts == 1) return launch(launcher, pass, split, 1);
    if (epilogue.spread > 1) return spreadAfterParts(launcher, pass);

    const partials = launcher.scratch(if (pass.isArg()) .i32 else pass.dtype(), axis.outer * parts * axis.inner);
    pass.epilogue = partials.writer();
    try launch(launcher, pass, split, parts);
    launcher.barrier();
    if (!pass.isArg()) {
        const across_parts: table.Axis = .{ .outer = axis.outer, .size = parts, .inner = axis.inner };
        return lower(launcher, kind, across_parts, partials.reader(), epilogue);
    }
    pass.epilogue = epilogue;
    pass.finalists = .{ .region = partials.region(), .count = parts };
    try launch(launcher, pass, .of(launcher, pass), 1);
}

/// Waits for the earlier launches, and adds up the `splits` partial sums of all the results that they left.
pub fn finishSplit(launcher: *Launcher, partials: *const Buffer, splits: u32, epilogue: kernel.Program) Error!void {
    launcher.barrier();
    const results: u32 = @intCast(partials.store.to.layout.count() / splits);
    try lower(launcher, .sum, .{ .outer = 1, .size = splits, .inner = results }, partials.reader(), epilogue);
}

/// Whether some load is transposed in a way that no order of the threads makes up for.
fn isBetterStored(launcher: *const Launcher, pass: Pass) bool {
    const count = pass.prologue.count;
    if (count < launcher.capacity() * 16 or count > @min(most_stored, launcher.traits.largest_allocation / 16)) {
        return false;
    }
    return map.transposedWidth(pass.prologue) != null and !pass.isTransposed();
}

/// A map reads in tiles, which a sum may not: it has its order to keep.
fn storeFirst(launcher: *Launcher, pass: Pass) Error!void {
    const first = pass.prologue.instructions[0];
    const is_copy = pass.prologue.instructions.len == 1 and first.opcode == .load;
    const dtype = if (is_copy) pass.prologue.loads[first.imm].dtype else pass.dtype();
    const terms = launcher.scratch(dtype, pass.prologue.count);
    var store, var program = .{ terms.store, pass.prologue };
    store.register = @intCast(program.instructions.len - 1);
    program.stores = (&store)[0..1];
    try map.lower(launcher, program);
    launcher.barrier();
    try lower(launcher, pass.kind, pass.axis, terms.reader(), pass.epilogue);
}

/// The launch that adds up the parts has too few threads for whole rows, so a third spreads its results.
fn spreadAfterParts(launcher: *Launcher, whole: Pass) Error!void {
    const totals = launcher.scratch(.f32, whole.axis.outer);
    try lower(launcher, whole.kind, whole.axis, whole.prologue, totals.writer());
    launcher.barrier();
    var pass = whole;
    pass.axis.size = 1;
    pass.prologue = totals.reader();
    var split: Split = .of(launcher, pass);
    split.team = split.threads;
    try launch(launcher, pass, split, 1);
}

fn launch(launcher: *Launcher, pass: Pass, split: Split, parts: u32) Error!void {
    const axis = pass.axis;
    const is_transposed = pass.isTransposed();
    const rows = if (is_transposed and axis.inner == 1) axis.outer else 1;
    // The results that lie side by side in memory.
    const abreast = ceilPowerOfTwo(if (is_transposed) rows else axis.inner / split.lanes);
    const wanted = split.team * ceilPowerOfTwo(@min(rows, 32));
    const threads = std.math.clamp(wanted, split.threads, launcher.traits.threads);
    const per_group, const spread = .{ threads / split.team, pass.epilogue.spread };
    const repeats = pass.isArg() and pass.prologue.instructions.len <= most_repeated_instructions and
        split.reads / parts >= split.team * reads_together;
    try launcher.launch(.reduce, .{
        .threads = threads,
        .groups = divCeil(split.items * parts, per_group),
        .cost = elementCost(@as(u64, split.items) * (split.reads * split.lanes * split.axis_lanes + spread)),
        .uses_subgroups = true,
        .shared_quads = threads,
        .prologue = pass.prologue,
        .prologue_lanes = split.lanes * split.axis_lanes,
        .epilogue = pass.epilogue,
        .lanes = if (spread % 4 == 0) 4 else split.lanes,
    }, .{
        .kind = pass.kind,
        .class = pass.class(),
        .axis_lanes = split.axis_lanes,
        .has_finalists = pass.finalists != null,
        .spreads = spread > 1,
        .reads = if (repeats) reads_together else 1,
    }, .{
        .rows = .of(rows),
        .inner_items = .of(axis.inner / split.lanes),
        .parts = .of(parts),
        .finalists = if (pass.finalists) |finalists| .of(finalists.region) else .none,
        .items = split.items * parts,
        .size = axis.size,
        .inner = axis.inner,
        .candidates = split.reads * split.axis_lanes,
        .part_size = divCeil(split.reads, parts) * split.axis_lanes,
        .spread = spread,
        .team_shift = @ctz(split.team),
        .spacing_shift = @ctz(@min(per_group, abreast)),
    });
}
