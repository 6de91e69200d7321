//! Launches shaders/matvec.comp, which multiplies a few rows by weights as they stream from memory.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const blocks = @import("blocks.zig");
const reduce = @import("reduce.zig");
const Block = @import("../shaders.zig").Block;
const Choices = @import("routing.zig").Choices;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const Traits = @import("../traits.zig").Traits;
const divCeil = @import("../sizes.zig").divCeil;

/// `[m, k]` by `[k, n]`. With `choices`, the batch entries of the weights are the experts.
pub const Work = struct { m: u32, n: u32, k: u32, x: Operand, weights: Operand, choices: ?Choices = null };

/// Rows that share one reading of the weights.
const most_rows = 4;
/// A step waits for memory, so past this many a second launch is quicker than leaving the device part idle.
const steps_worth_a_launch = 4;
/// Bounds a workgroup's time, and the rounding error of a thread's own sum.
const most_steps = 256;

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

/// How the threads share the work, in the shader's terms.
const Plan = struct {
    pieces: u32 = 1,
    spacing: u32 = 1,
    rows: u32,
    columns: u32,
    team: u32 = 1,
    threads: u32,
    splits: u32 = 1,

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
        plan.widenTeam(launcher, work);
        // Four teams repay the staging of activations, and smaller workgroups wait less at their barriers.
        if (plan.team * 4 <= 128) plan.threads = 128;
        while (plan.groups(work) < traits.units * 3 / 2) {
            if (plan.threads > @max(128, plan.team)) {
                plan.threads /= 2;
            } else if (plan.columns > 1) {
                plan.columns /= 2;
            } else break;
        }
        const steps = divCeil(work.k, plan.step());
        const for_speed = @min(traits.units * 4 / plan.groups(work), steps / 2);
        if (steps > steps_worth_a_launch and plan.groups(work) < traits.units) plan.splits = for_speed;
        // Partial sums must be countable.
        plan.splits = @max(plan.splits, @min(divCeil(steps, most_steps), (1 << 26) / (work.m * work.n)));
        plan.splits = divCeil(steps, divCeil(steps, plan.splits));
        return plan;
    }

    /// Until the device is full, which with so many registers takes few threads. Longer runs of memory are a gain too:
    /// up to 8 threads always, and up to 32 if none is left idle.
    fn widenTeam(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const units = work.k / (16 * plan.pieces);
        const teams: u64 = divCeil(work.m, plan.rows) * divCeil(work.n, plan.columns);
        while (plan.team < @min(units, plan.threads)) {
            var wider = plan.*;
            wider.team *= 2;
            const is_full = teams * plan.team >= launcher.capacity() * 3 / 8;
            const reads_better = wider.team <= 8 or (wider.team <= 32 and units % wider.team == 0);
            if (!wider.fits(launcher.traits) or (is_full and !reads_better)) return;
            plan.* = wider;
        }
    }

    /// With the levels, in little enough shared memory that several workgroups have room on a multiprocessor.
    fn fits(plan: Plan, traits: *const Traits) bool {
        return plan.sharedQuads() * 16 + 64 <= @min(traits.shared_bytes, 36 * 1024);
    }

    fn sharedQuads(plan: Plan) u32 {
        return @max(plan.threads, plan.rows * plan.team * (plan.pieces * 4 + 1));
    }

    fn step(plan: Plan) u32 {
        return plan.team * plan.pieces * 16;
    }

    fn columnTiles(plan: Plan, work: Work) u32 {
        return divCeil(work.n, plan.threads / plan.team * plan.columns);
    }

    fn groups(plan: Plan, work: Work) u32 {
        return divCeil(work.m, plan.rows) * plan.columnTiles(work) * plan.splits;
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
    const steps = divCeil(divCeil(work.k, plan.step()), plan.splits);
    const weights = &work.weights.access;
    try launcher.launch(.matvec, .{
        .threads = plan.threads,
        .groups = plan.groups(work),
        .cost = @as(u64, divCeil(work.m, plan.rows)) * work.n * work.k * 32,
        .turns = @as(u64, steps) * 128,
        .uses_subgroups = true,
        .shared_quads = plan.sharedQuads(),
        .epilogue = epilogue,
    }, .{
        .x_dtype = work.x.access.dtype,
        .dtype = weights.dtype,
        .block = block,
        .rows = plan.rows,
        .columns = plan.columns,
        .team = plan.team,
        .pieces = plan.pieces,
        .spacing = plan.spacing,
    }, .{
        .row_tiles = .of(divCeil(work.m, plan.rows)),
        .column_tiles = .of(plan.columnTiles(work)),
        .repeats = .of(if (work.choices) |choices| choices.repeats else 1),
        .xs = .of(work.x.access.region),
        .weights = .of(weights.region),
        .ids = if (work.choices) |choices| .of(choices.ids) else .none,
        .has_ids = work.choices != null,
        .experts = if (work.choices) |choices| choices.experts else 1,
        .m = work.m,
        .n = work.n,
        .k = work.k,
        .split_size = steps * plan.step(),
        .x_start = work.x.access.layout.start,
        .x_pitch = work.x.pitch,
        .start = weights.layout.start,
        .pitch = work.weights.pitch,
        .expert_pitch = @bitCast(weights.layout.strides[0]),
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
