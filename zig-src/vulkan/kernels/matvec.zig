//! Launches shaders/matvec.comp, which multiplies a few rows by weights as they stream from memory.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const blocks = @import("blocks.zig");
const reduce = @import("reduce.zig");
const rows = @import("rows.zig");
const tune = @import("../tune.zig").tune; // TUNE
const Block = @import("../shaders.zig").Block;
const Choices = @import("routing.zig").Choices;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const Traits = @import("../traits.zig").Traits;
const divCeil = @import("../sizes.zig").divCeil;

/// `[m, k]` by `[k, n]`. With `choices`, the batch entries of the weights are the experts.
pub const Work = struct {
    m: u32,
    n: u32,
    k: u32,
    x: Operand,
    weights: Operand,
    choices: ?Choices = null,
    /// The product is of this norm of `x`.
    norm: ?Norm = null,
    /// Null if the epilogue takes each result at its own position.
    taps: ?Taps = null,

    pub fn tapped(work: Work) Taps {
        const own: Tap = .{ .weights = work.weights.access, .column = 0 };
        return work.taps orelse .{ .items = .{ .count = work.n, .run = work.n }, .first = own };
    }
};

/// Each row over its root mean square, times `gains`, rounded to `dtype`.
pub const Norm = struct { eps: f32, gains: ?kernel.Dense, dtype: table.Dtype };

/// The epilogue has `[m, items.count]` positions, and each takes one or two sums as its `result` 0 and 1.
pub const Taps = struct { items: Items, first: Tap, second: ?Tap = null };

/// Item i takes column `i / run * run_step + i % run * step`, counted from a tap's own.
pub const Items = struct { count: u32, run: u32, step: u32 = 1, run_step: u32 = 0 };

/// A matrix that is laid out like the work's own.
pub const Tap = struct { weights: kernel.Access, column: u32 };

/// Rows that share one reading of the weights.
const most_rows = 4;
/// A step waits for memory, so past this many a second launch is quicker than leaving the device part idle.
const steps_worth_a_launch = 4;
/// Bounds a workgroup's time, and the rounding error of a thread's own sum.
const most_steps = 256;
/// Threads that a multiprocessor has registers for.
const resident_threads = 512;

/// Whether the shader can run it, and should beat the tiled product.
pub fn suits(launcher: *const Launcher, work: Work) bool {
    const weights = &work.weights;
    const is_readable = weights.form == .blocks or (weights.access.dtype.size() == 2 and weights.isAligned(8));
    if (!is_readable or !weights.along_k or !work.x.along_k or !work.x.isAligned(4) or work.k % 16 != 0) return false;
    // A tile spends more on decoding a weight than a stream does, and far more without matrix units.
    const worth: u32 = if (weights.form != .blocks) 1 else if (launcher.traits.f16_matrix > 0) 2 else 4;
    // With experts, rows share nothing.
    return divCeil(work.m, worth) <= if (work.choices) |choices| choices.experts else 6;
}

/// Whether one launch does it all, with its norm and its taps.
pub fn isOneLaunch(launcher: *const Launcher, work: Work) bool {
    const plan: Plan = .of(launcher, work, blocks.constantsOf(launcher.traits, work.weights.format));
    if (work.norm == null) return plan.splits == 1;
    // The squares must be summed in the order of a norm by itself.
    const norm_team = rows.teamOf(launcher, .{ .rows = work.m, .columns = work.k });
    if (tune("THREADS", 0) != 0) return plan.splits == 1 and plan.steps(work) <= plan.staged_steps; // TUNE
    const sums_alike = norm_team == plan.threads or (norm_team < plan.threads and norm_team * 4 >= work.k);
    return plan.splits == 1 and plan.steps(work) <= plan.staged_steps and sums_alike;
}

/// How the threads share the work, in the shader's terms. Only the team and the splits decide a sum's bits, so those
/// do not follow the taps.
const Plan = struct {
    pieces: u32 = 1,
    spacing: u32 = 1,
    rows: u32,
    columns: u32,
    team: u32 = 1,
    threads: u32,
    splits: u32 = 1,
    staged_steps: u32 = 1,
    group_items: u32 = 1,

    fn of(launcher: *const Launcher, work: Work, block: Block) Plan {
        const traits = launcher.traits;
        var plan: Plan = .{
            .rows = if (work.choices != null) 1 else divCeil(work.m, divCeil(work.m, most_rows)),
            // Four columns of one plane take 128 registers, and of two planes up to twice that.
            .columns = if (traits.many_registers and !block.quants.has_high) 4 else 2,
            .threads = launcher.threads(),
        };
        if (work.weights.form == .blocks) {
            const low = block.quants.low;
            plan.pieces = @min(4, block.weights / 16);
            plan.spacing = @max(1, low.run * (8 / low.width) / (16 * plan.pieces));
        }
        if (work.weights.form != .blocks) plan.pieces = tune("PIECES", 1); // TUNE
        plan.threads = tune("THREADS", plan.threads); // TUNE
        plan.columns = tune("COLUMNS", plan.columns); // TUNE
        if (work.m > 1) plan.rows = tune("ROWS", plan.rows); // TUNE
        plan.widenTeam(launcher, work);
        plan.split(launcher, work);
        plan.shareItems(launcher, work);
        // Powers of two leave fewer pipelines to compile.
        while (plan.staged_steps < plan.steps(work)) {
            var longer = plan;
            longer.staged_steps *= 2;
            if (!longer.fits(traits)) break;
            plan = longer;
        }
        return plan;
    }

    /// Until the device is full, which with so many registers takes few threads. Longer runs of memory are a gain too:
    /// up to 8 threads always, and up to 32 if none is left idle.
    fn widenTeam(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const units = work.k / (16 * plan.pieces);
        const teams: u64 = plan.rowTiles(work) * divCeil(work.n, plan.columns);
        while (plan.team < @min(units, plan.threads)) {
            var wider = plan.*;
            wider.team *= 2;
            if (tune("TEAM", 0) != 0) { if (wider.team > tune("TEAM", 0) or !wider.fits(launcher.traits)) return; plan.* = wider; continue; } // TUNE
            const is_full = teams * plan.team >= launcher.capacity() * 3 / 8;
            const reads_better = wider.team <= 8 or (wider.team <= 32 and units % wider.team == 0);
            if (!wider.fits(launcher.traits) or (is_full and !reads_better)) return;
            plan.* = wider;
        }
    }

    fn split(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const units = launcher.traits.units;
        const all_steps = divCeil(work.k, plan.step());
        const most_groups = plan.rowTiles(work) * divCeil(work.n, plan.threads / plan.team);
        if (all_steps > steps_worth_a_launch and most_groups < units) plan.splits = @min(units * 4 / most_groups, all_steps / 2);
        // Partial sums must be countable.
        plan.splits = @max(plan.splits, @min(divCeil(all_steps, most_steps), (1 << 26) / (work.m * work.n)));
        plan.splits = divCeil(all_steps, divCeil(all_steps, plan.splits));
    }

    /// Staging is repaid by many columns, so there are only as many workgroups as the device runs at once.
    fn shareItems(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const taps = work.tapped();
        const tap_count: u32 = if (taps.second == null) 1 else 2;
        const teams = plan.threads / plan.team;
        const copies = plan.rowTiles(work) * plan.splits;
        const units = launcher.traits.units;
        plan.columns = @max(plan.columns, tap_count); // TUNE
        while (plan.columns > tap_count) : (plan.columns /= 2) {
            if (tune("COLUMNS", 0) != 0) break; // TUNE
            if (@as(u64, divCeil(taps.items.count, teams * plan.columns / tap_count)) * copies >= units * 3 / 4) break;
        }
        const team_items = plan.columns / tap_count;
        var tiles = @max(1, units * resident_threads / plan.threads / copies);
        tiles = @max(1, units * tune("RESIDENT", resident_threads) / plan.threads / copies); // TUNE
        const most_teams = @min(plan.sumQuads() / plan.rows / divCeil(plan.team, 32), teams * most_steps / plan.steps(work));
        plan.group_items = team_items * @max(teams, @min(most_teams, divCeil(taps.items.count, tiles * team_items)));
    }

    /// With the levels.
    fn fits(plan: Plan, traits: *const Traits) bool {
        return plan.sharedQuads() * 16 + 256 <= @min(traits.shared_bytes, 48 * 1024);
    }

    fn sumQuads(plan: Plan) u32 {
        return @max(128, plan.threads / @min(plan.team, 32) * plan.rows);
    }

    fn sharedQuads(plan: Plan) u32 {
        return plan.threads + plan.rows * plan.staged_steps * plan.team * (plan.pieces * 4 + 1) + plan.sumQuads();
    }

    fn step(plan: Plan) u32 {
        return plan.team * plan.pieces * 16;
    }

    /// Of one split.
    fn steps(plan: Plan, work: Work) u32 {
        return divCeil(divCeil(work.k, plan.step()), plan.splits);
    }

    fn rowTiles(plan: Plan, work: Work) u32 {
        return divCeil(work.m, plan.rows);
    }
};

pub fn lower(launcher: *Launcher, work: Work, epilogue: kernel.Program) Error!void {
    const block = blocks.constantsOf(launcher.traits, work.weights.format);
    const plan: Plan = .of(launcher, work, block);
    if (plan.splits == 1) return launch(launcher, work, block, plan, epilogue);
    const partials = launcher.scratch(.f32, plan.splits * work.m * work.n);
    try launch(launcher, work, block, plan, partials.writer());
    try reduce.finishSplit(launcher, &partials, plan.splits, epilogue);
}

fn launch(launcher: *Launcher, work: Work, block: Block, plan: Plan, epilogue: kernel.Program) Error!void {
    const taps = work.tapped();
    const second = taps.second orelse taps.first;
    const tap_count: u32 = if (taps.second == null) 1 else 2;
    const pitch = work.weights.pitch;
    const item_tiles = divCeil(taps.items.count, plan.group_items);
    const passes = divCeil(plan.group_items * tap_count, plan.threads / plan.team * plan.columns);
    const gains = if (work.norm) |norm| norm.gains else null;
    if (tune("SHOW", 0) != 0 and launcher.output != null and launcher.index < tune("SHOW", 0)) std.debug.print("[t{d} team{d} c{d} r{d} st{d}/{d} p{d} g{d} n{} taps{d}] ", .{ plan.threads, plan.team, plan.columns, plan.rows, plan.staged_steps, plan.steps(work), passes, item_tiles * plan.rowTiles(work) * plan.splits, work.norm != null, tap_count }); // TUNE
    try launcher.launch(.matvec, .{
        .threads = plan.threads,
        .groups = plan.rowTiles(work) * item_tiles * plan.splits,
        .cost = @as(u64, plan.rowTiles(work)) * taps.items.count * tap_count * work.k * 32,
        .turns = @as(u64, passes) * plan.steps(work) * 128,
        .uses_subgroups = true,
        .shared_quads = plan.sharedQuads(),
        .epilogue = epilogue,
    }, .{
        .x_dtype = work.x.access.dtype,
        .dtype = work.weights.access.dtype,
        .block = block,
        .rows = plan.rows,
        .columns = plan.columns,
        .team = plan.team,
        .pieces = plan.pieces,
        .spacing = plan.spacing,
        .staged_steps = plan.staged_steps,
        .taps = tap_count,
        .warm = tune("WARM", 0), // TUNE
        .norm = if (work.norm) |norm| .{
            .is_on = true,
            .has_gains = gains != null,
            .gain_dtype = if (gains) |given| given.dtype else .f32,
            .dtype = norm.dtype,
        } else .{},
    }, .{
        .row_tiles = .of(plan.rowTiles(work)),
        .item_tiles = .of(item_tiles),
        .item_run = .of(taps.items.run),
        .repeats = .of(if (work.choices) |choices| choices.repeats else 1),
        .xs = .of(work.x.access.region),
        .gains = if (gains) |given| .of(given.region) else .none,
        .weights = .of(taps.first.weights.region),
        .second_weights = .of(second.weights.region),
        .ids = if (work.choices) |choices| .of(choices.ids) else .none,
        .has_ids = work.choices != null,
        .experts = if (work.choices) |choices| choices.experts else 1,
        .m = work.m,
        .k = work.k,
        .items = taps.items.count,
        .group_items = plan.group_items,
        .split_size = plan.steps(work) * plan.step(),
        .x_start = work.x.access.layout.start,
        .x_pitch = work.x.pitch,
        .eps = if (work.norm) |norm| norm.eps else 0,
        .start = taps.first.weights.layout.start +% taps.first.column *% pitch,
        .second_start = second.weights.layout.start +% second.column *% pitch,
        .pitch = taps.items.step *% pitch,
        .run_pitch = taps.items.run_step *% pitch,
        .expert_pitch = @bitCast(work.weights.access.layout.strides[0]),
    });
}

test "every plan fits its device, and leaves no split empty" {
    const large: Traits = .{ .threads = 1024, .shared_bytes = 49152, .units = 132, .many_registers = true };
    var generator: std.Random.DefaultPrng = .init(1);
    const random = generator.random();
    for (0..5000) |_| {
        const traits: Traits = if (random.boolean()) large else .{};
        const launcher: Launcher = .{ .traits = &traits, .kernel = &.{ .work = .map } };
        const format = random.enumValue(table.Format);
        const block = blocks.constantsOf(&traits, format);
        const n = 1 + (random.int(u32) >> random.intRangeAtMost(u5, 14, 31));
        const k = block.weights * (1 + random.uintLessThan(u32, ((1 << 30) / n / block.weights >> random.int(u4)) + 1));
        const m = random.intRangeAtMost(u32, 1, 24);
        var work: Work = .{ .m = m, .n = n, .k = k, .x = undefined, .weights = undefined };
        work.weights.form = .blocks;
        const plan: Plan = .of(&launcher, work, block);
        try std.testing.expect(plan.fits(&traits) and plan.threads <= traits.threads);
        try std.testing.expect(plan.spacing <= plan.team and plan.team <= plan.threads);
        const steps = divCeil(k, plan.step());
        try std.testing.expect((plan.splits - 1) * divCeil(steps, plan.splits) < steps);
    }
}
