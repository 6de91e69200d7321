//! Launches shaders/product_small.comp, for a product that takes less time than a tiled one takes to start.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const shaders = @import("../shaders.zig");
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const Traits = @import("../traits.zig").Traits;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const linear = @import("../buffer.zig").linear;

/// `[m, k]` by `[k, n]`.
pub const Work = struct {
    m: u32,
    n: u32,
    k: u32,
    x: Operand,
    weights: Operand,
    /// The columns are this many equal blocks. The epilogue has the positions of one, and takes a result from each.
    taps: u32 = 1,

    /// Fours of columns, with a spare one beside three taps.
    fn fours(work: Work) u32 {
        return divCeil(work.n / work.taps, 4 / ceilPowerOfTwo(work.taps));
    }
};

/// Steps of a loop for one launch. `addresses` has `rows` for each: what the rows of the launch's table then hold.
pub const Steps = struct { count: u32, addresses: Address, rows: u32 };

pub const most_taps = 4;
/// Rows that share one reading of the weights.
const most_rows = 4;
const longest_sum = 2048;

/// Weights, as timed on an H200.
const most_weights = struct {
    /// For a multiprocessor to read: in the time of a tiled product, and in that of a recurrent step's two launches.
    const alone = 4 << 10;
    const in_step = 24 << 10;
    /// For a workgroup that keeps them from step to step, in its registers and its cache.
    const kept = 72 << 10;
};

pub fn suits(traits: *const Traits, work: Work) bool {
    const read = @as(u64, divCeil(work.m, most_rows)) * @max(work.n, 8) * @max(work.k, 32);
    const most: u64 = if (traits.repeats or work.m <= 64) most_weights.in_step else most_weights.alone;
    return work.x.along_k and work.k <= longest_sum and (read <= traits.units * most or suitsSteps(traits, work));
}

/// Whether a workgroup for each row should run a loop's steps, if they let it.
pub fn suitsSteps(traits: *const Traits, work: Work) bool {
    if (!traits.repeats or !traits.sees_own_stores) return false;
    return work.n <= 512 and @as(u64, work.n) * work.k <= most_weights.kept and work.m <= 2 * traits.units;
}

/// In the shader's terms.
const Plan = struct {
    rows: u32,
    team: u32,
    groups: u32,
    rounds: u32 = 1,
    held: u32 = 0,

    fn ofOne(launcher: *const Launcher, work: Work) Plan {
        const traits = launcher.traits;
        const rows: u32 = @min(most_rows, work.m);
        const teams = divCeil(work.m, rows) * divCeil(work.n, 4);
        // The team decides a sum's bits, so it does not follow the taps. It has a thread for each of its results.
        const widest: u32 = if (teams < 3 * traits.units) 64 else 32;
        const team: u32 = std.math.clamp(ceilPowerOfTwo(divCeil(work.k, 4)), 4 * most_rows, widest);
        var plan: Plan = .{ .rows = rows, .team = team, .groups = @min(8, launcher.threads() / team) };
        if (!traits.software) plan.rounds = @min(2, divCeil(work.k, 4 * team));
        while (plan.groups > divCeil(32, team) and teams / plan.groups < traits.units * 3 / 4) plan.groups /= 2;
        while (plan.sharedQuads() * 16 > traits.shared_bytes) plan.groups /= 2;
        return plan;
    }

    fn ofSteps(traits: *const Traits, work: Work) Plan {
        const groups = ceilPowerOfTwo(work.fours());
        // Each member adds to the sum that ends a step, so a team is no larger than it takes to hold the weights.
        const holding = ceilPowerOfTwo(divCeil(work.k, 16));
        const filling = @max(4, shaders.entries.product_small.most_step_rows / groups);
        // The fewer the threads, the more of the registers hold weights. But each item needs one.
        const threads: u32 = @max(256, groups * 4 / ceilPowerOfTwo(work.taps));
        const team: u32 = @min(@max(holding, filling), threads / groups);
        const most_held: u32 = if (traits.software) 1 else if (threads == 256) 12 else 5;
        const held: u32 = @min(divCeil(work.k, 4 * team), most_held);
        return .{ .rows = 1, .team = team, .groups = groups, .held = held };
    }

    fn sharedQuads(plan: Plan) u32 {
        return plan.team * (plan.groups * plan.rows + 1);
    }

    fn fillsSteps(plan: Plan, k: u32) bool {
        const held_terms = 4 * plan.team * plan.held;
        return k >= held_terms and (k - held_terms) % (4 * plan.team * plan.rounds) == 0;
    }
};

/// The table starts with `work.x`.
pub fn lower(launcher: *Launcher, work: Work, epilogue: kernel.Program, steps: ?Steps) Error!void {
    const plan: Plan = if (steps == null) .ofOne(launcher, work) else .ofSteps(launcher.traits, work);
    const repeated: Steps = steps orelse .{ .count = 1, .addresses = .none, .rows = 1 };
    const row_tiles = divCeil(work.m, plan.rows);
    const weights = &work.weights;
    var x = work.x.access;
    x.layout = linear(0, 1, 0);
    try launcher.launch(.product_small, .{
        .threads = plan.team * plan.groups,
        .groups = row_tiles * divCeil(work.fours(), plan.groups),
        .cost = @as(u64, row_tiles) * work.n * work.k * 32 * repeated.count,
        .shared_quads = plan.sharedQuads(),
        .accesses = &.{x},
        .epilogue = epilogue,
        .reads_ahead = shaders.Common.most_loads,
    }, .{
        .x_dtype = x.dtype,
        .dtype = weights.access.dtype,
        .x_in_quads = work.x.isAligned(4),
        .in_quads = weights.along_k and weights.isAligned(4),
        .along_k = weights.along_k,
        .rows = plan.rows,
        .team = plan.team,
        .rounds = plan.rounds,
        .held = plan.held,
        .taps = work.taps,
        .fills_steps = plan.fillsSteps(work.k),
        .repeats = steps != null,
    }, .{
        .row_tiles = .of(row_tiles),
        .weights = .of(weights.access.region),
        .addresses = repeated.addresses,
        .m = work.m,
        .k = work.k,
        .items = work.n / work.taps,
        .x_start = work.x.access.layout.start,
        .x_pitch = work.x.pitch,
        .start = weights.access.layout.start,
        .column_pitch = if (weights.along_k) weights.pitch else 1,
        .term_pitch = if (weights.along_k) 1 else weights.pitch,
        .steps = repeated.count,
        .step_rows = repeated.rows,
    });
}
