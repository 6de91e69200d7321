//! How the threads of shaders/matvec.comp share a product, in the shader's terms.
//!
//! Only the team, the rows and the splits decide a sum's bits, so those follow neither the norm nor the taps.

const std = @import("std");
const table = @import("../../graph/table.zig");
const blocks = @import("blocks.zig");
const rows = @import("rows.zig");
const shaders = @import("../shaders.zig");
const Launcher = @import("../launcher.zig").Launcher;
const Traits = @import("../traits.zig").Traits;
const Work = @import("matvec.zig").Work;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;

/// Rows that share one reading of the weights.
const most_rows = 4;
/// A step waits for memory, so past this many a second launch is quicker than leaving the device part idle.
const steps_worth_a_launch = 4;
/// Bounds a workgroup's time, and the rounding error of a thread's own sum.
const most_steps = 256;
/// Threads that add up their sums by exchanges.
const segment = 32;

pub const Plan = struct {
    block: shaders.Block,
    by_integers: bool,
    pieces: u32 = 1,
    spacing: u32 = 1,
    rows: u32,
    columns: u32,
    team: u32 = 2,
    threads: u32,
    splits: u32 = 1,
    staged_steps: u32 = 1,
    group_items: u32 = 1,
    sum_quads: ?u32 = null,
    norm: shaders.entries.matvec.Norm = .{},

    pub fn of(launcher: *const Launcher, work: Work) Plan {
        const traits = launcher.traits;
        const block = blocks.constantsOf(traits, work.weights.format);
        var plan: Plan = .{
            .block = block,
            .by_integers = traits.dot_products and work.weights.form == .blocks and !block.has_levels,
            .rows = if (work.choices != null) 1 else divCeil(work.m, divCeil(work.m, most_rows)),
            .columns = 2,
            .threads = launcher.threads(),
        };
        if (work.weights.form == .blocks) {
            const low = block.quants.low;
            plan.pieces = @min(4, block.weights / 16);
            plan.spacing = @max(1, low.run * (8 / low.width) / (16 * plan.pieces));
        }
        if (traits.many_registers) {
            // One workgroup fills a multiprocessor, so the activations are staged once there. Its size also tells the
            // compiler how many registers to use.
            const is_light = plan.rows <= 2 and plan.by_integers;
            // One row of floats has little to stage, and is quicker with two workgroups there.
            const is_plain = plan.rows == 1 and work.weights.form != .blocks;
            plan.threads = @min(traits.threads, @as(u32, if (is_light) 1024 else if (is_plain) 256 else 512));
            if (!is_light and !block.quants.has_high) plan.columns = 4;
        }
        if (work.norm) |norm| {
            const team = rows.teamOf(launcher, .{ .rows = work.m, .columns = work.k });
            plan.norm = .{
                .team = team,
                .rounds = divCeil(work.k, team * 4),
                .has_gains = norm.gains != null,
                .gain_dtype = if (norm.gains) |gains| gains.dtype else .f32,
                .dtype = norm.dtype,
            };
        }
        const resident = traits.units * @max(plan.threads, 512);
        plan.widenTeam(traits, work, resident);
        plan.split(launcher, work);
        plan.shrink(launcher, work);
        plan.shareItems(work, resident);
        plan.staged_steps = @min(plan.steps(work), most_steps);
        // Lavapipe takes long over each pipeline, and powers of two leave fewer of them.
        if (traits.software) plan.staged_steps = ceilPowerOfTwo(plan.staged_steps);
        while (!plan.fits(traits)) plan.staged_steps = divCeil(plan.staged_steps, 2);
        return plan;
    }

    /// Until the device is full. Longer runs of memory are a gain too: up to 8 threads always, and up to 32 if none is
    /// left idle.
    fn widenTeam(plan: *Plan, traits: *const Traits, work: Work, resident: u32) void {
        const units = work.k / (16 * plan.pieces);
        const teams: u64 = plan.rowTiles(work) * divCeil(work.n, plan.columns);
        while (plan.team < @min(units, plan.threads, 256)) {
            var wider = plan.*;
            wider.team *= 2;
            const is_full = teams * plan.team >= resident * 3 / 4;
            const reads_better = wider.team <= 8 or (wider.team <= 32 and units % wider.team == 0);
            if (!wider.fits(traits) or (is_full and !reads_better)) return;
            plan.* = wider;
        }
    }

    fn split(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const units = launcher.traits.units;
        const all_steps = divCeil(work.k, plan.step());
        const groups = plan.rowTiles(work) * divCeil(work.n, @max(1, launcher.threads() / plan.team));
        if (all_steps > steps_worth_a_launch and groups < units) plan.splits = @min(units * 4 / groups, all_steps / 2);
        // Partial sums must be countable.
        plan.splits = @max(plan.splits, @min(divCeil(all_steps, most_steps), (1 << 26) / (work.m * work.n)));
        plan.splits = divCeil(all_steps, divCeil(all_steps, plan.splits));
    }

    /// Launches that each tap a part of one product run side by side, so each takes its share of the device.
    fn allColumns(work: Work) u32 {
        return @max(work.n, work.tapped().items.count * work.tapCount());
    }

    /// Until a small product reaches most multiprocessors.
    fn shrink(plan: *Plan, launcher: *const Launcher, work: Work) void {
        const sums = @as(u64, allColumns(work)) * plan.rowTiles(work) * plan.splits;
        while (sums * plan.team < @as(u64, plan.threads) * plan.columns * launcher.traits.units * 3 / 4) {
            if (plan.columns > work.tapCount()) {
                plan.columns /= 2;
            } else if (plan.threads > @max(launcher.threads(), plan.team, plan.norm.team)) {
                plan.threads /= 2;
            } else break;
        }
    }

    /// Staging is repaid by many columns, so there are only as many workgroups as the device runs at once.
    fn shareItems(plan: *Plan, work: Work, resident: u32) void {
        const teams, const team_items = .{ plan.threads / plan.team, plan.columns / work.tapCount() };
        const tiles = @max(1, resident / plan.threads / plan.rowTiles(work) / plan.splits);
        const team_quads = plan.rows * divCeil(plan.team, segment);
        const with_room = plan.sumQuads() / team_quads;
        const wanted = divCeil(allColumns(work), tiles * plan.columns);
        const all_teams = @max(teams, @min(wanted, with_room, teams * most_steps / plan.steps(work)));
        plan.group_items = team_items * all_teams;
        plan.sum_quads = @min(plan.sumQuads(), @max(segment, ceilPowerOfTwo(all_teams * team_quads)));
    }

    /// With the levels. NVIDIA's driver gives a multiprocessor no more than 48 KiB.
    fn fits(plan: Plan, traits: *const Traits) bool {
        return plan.sharedQuads(traits) * 16 + 256 <= @min(traits.shared_bytes, 48 * 1024);
    }

    pub fn sharedQuads(plan: Plan, traits: *const Traits) u32 {
        const activations = plan.rows * plan.staged_steps * plan.team * plan.unitPitch();
        return plan.exchangeQuads(traits) + activations + plan.sumQuads();
    }

    pub fn exchangeQuads(plan: Plan, traits: *const Traits) u32 {
        return if (traits.subgroup < segment) plan.threads else 0;
    }

    /// It is odd, which spreads a team's members over the banks.
    pub fn unitPitch(plan: Plan) u32 {
        const runs = if (plan.spacing == 1) divCeil(plan.pieces * 16, plan.block.group) else plan.pieces;
        return 1 | if (plan.by_integers) 2 * plan.pieces + divCeil(runs, 2) else 4 * plan.pieces;
    }

    /// Until the items are shared, the most that the segments' sums may take.
    fn sumQuads(plan: Plan) u32 {
        if (plan.sum_quads) |known| return known;
        const of_one_pass = plan.threads / @min(plan.team, segment) * plan.rows;
        return @max(of_one_pass, if (plan.rows == 1) plan.threads / 2 else plan.threads);
    }

    pub fn step(plan: Plan) u32 {
        return plan.team * plan.pieces * 16;
    }

    /// Of one split.
    pub fn steps(plan: Plan, work: Work) u32 {
        return divCeil(divCeil(work.k, plan.step()), plan.splits);
    }

    pub fn rowTiles(plan: Plan, work: Work) u32 {
        return divCeil(work.m, plan.rows);
    }
};

test "every plan fits its device, and leaves no split empty" {
    const large: Traits = .{ .threads = 1024, .shared_bytes = 49152, .subgroup = 32, .units = 132 };
    var generator: std.Random.DefaultPrng = .init(1);
    const random = generator.random();
    for (0..5000) |_| {
        var traits: Traits = if (random.boolean()) large else .{ .threads = if (random.boolean()) 128 else 256 };
        traits.many_registers = traits.subgroup == 32 and random.boolean();
        traits.dot_products = random.boolean();
        const launcher: Launcher = .{ .traits = &traits, .kernel = &.{ .work = .map } };
        const format = random.enumValue(table.Format);
        const block = blocks.constantsOf(&traits, format);
        const n = 1 + (random.int(u32) >> random.intRangeAtMost(u5, 14, 31));
        const most_blocks = (1 << 30) / n / block.weights >> random.int(u4);
        const k = block.weights * (1 + random.uintAtMost(u32, most_blocks));
        const m = random.intRangeAtMost(u32, 1, 24);
        var work: Work = .{ .m = m, .n = n, .k = k, .x = undefined, .weights = undefined };
        work.weights.form = .blocks;
        work.weights.format = format;
        const plan: Plan = .of(&launcher, work);
        try std.testing.expect(plan.fits(&traits) and plan.threads <= traits.threads);
        try std.testing.expect(plan.spacing <= plan.team and plan.team <= plan.threads);
        const steps = divCeil(k, plan.step());
        try std.testing.expect((plan.splits - 1) * divCeil(steps, plan.splits) < steps);
    }
}
