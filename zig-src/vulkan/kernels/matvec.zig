//! Launches shaders/matvec.comp, which multiplies a few rows by weights as they stream from memory.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const blocks = @import("blocks.zig");
const reduce = @import("reduce.zig");
const Choices = @import("routing.zig").Choices;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const Plan = @import("matvec_plan.zig").Plan;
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

    pub fn tapCount(work: Work) u32 {
        return if (work.tapped().second == null) 1 else 2;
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

/// Loads that a thread keeps in registers for a row's norm.
const most_norm_rounds = 8;
/// The weights that a multiprocessor streams past one row in the time of a tiled product's extra launches.
const weights_worth_launches = 1_100_000;

/// Whether the shader can run it, and should beat the tiled product.
pub fn suits(launcher: *const Launcher, work: Work) bool {
    const weights = &work.weights;
    const is_readable = weights.form == .blocks or (weights.access.dtype.size() == 2 and weights.isAligned(8));
    if (!is_readable or !weights.along_k or !work.x.along_k or !work.x.isAligned(4) or work.k % 16 != 0) return false;
    // A tile spends more on decoding a weight than a stream does, and far more without matrix units.
    const has_matrices = launcher.traits.f16_matrix > 0;
    // With experts, rows share nothing.
    if (work.choices) |choices| {
        return divCeil(work.m, if (weights.form != .blocks) 1 else if (has_matrices) 2 else 4) <= choices.experts;
    }
    // A tile also takes a launch before it and one after, which count for more the smaller the weights are.
    const for_launches = @as(u64, launcher.traits.units) * weights_worth_launches / work.n / work.k;
    const format = weights.format orelse {
        const dtype = weights.access.dtype;
        const takes_matrices = work.x.access.dtype == dtype and launcher.traits.matrixSide(dtype) > 0;
        return work.m <= if (takes_matrices) @min(8, 4 + for_launches / 4) else @as(u32, 16);
    };
    if (!has_matrices) return work.m <= 24;
    const has_two_planes = blocks.constantsOf(launcher.traits, format).quants.has_high;
    return work.m <= if (has_two_planes) @min(16, 8 + for_launches / 2) else @min(20, 12 + for_launches);
}

/// Whether one launch does it all, with its norm and its taps.
pub fn isOneLaunch(launcher: *const Launcher, work: Work) bool {
    const plan: Plan = .of(launcher, work);
    return plan.splits == 1 and plan.norm.team <= plan.threads and plan.norm.rounds <= most_norm_rounds;
}

pub fn lower(launcher: *Launcher, work: Work, epilogue: kernel.Program) Error!void {
    const plan: Plan = .of(launcher, work);
    if (plan.splits == 1) return launch(launcher, work, plan, epilogue);
    const partials = launcher.scratch(.f32, plan.splits * work.m * work.n);
    try launch(launcher, work, plan, partials.writer());
    try reduce.finishSplit(launcher, &partials, plan.splits, epilogue);
}

fn launch(launcher: *Launcher, work: Work, plan: Plan, epilogue: kernel.Program) Error!void {
    const taps = work.tapped();
    const second = taps.second orelse taps.first;
    const pitch = work.weights.pitch;
    const item_tiles = divCeil(taps.items.count, plan.group_items);
    const passes = divCeil(plan.group_items * work.tapCount(), plan.threads / plan.team * plan.columns);
    const loops = passes * plan.steps(work) > 1;
    const gains = if (work.norm) |norm| norm.gains else null;
    try launcher.launch(.matvec, .{
        .threads = plan.threads,
        .groups = plan.rowTiles(work) * item_tiles * plan.splits,
        .cost = @as(u64, plan.rowTiles(work)) * taps.items.count * work.tapCount() * work.k * 32,
        .turns = @as(u64, passes) * plan.steps(work) * 128,
        .uses_subgroups = true,
        .shared_quads = plan.sharedQuads(launcher.traits),
        .epilogue = epilogue,
    }, .{
        .x_dtype = work.x.access.dtype,
        .dtype = work.weights.access.dtype,
        .block = plan.block,
        .rows = plan.rows,
        .columns = plan.columns,
        .team = plan.team,
        .pieces = plan.pieces,
        .spacing = plan.spacing,
        .taps = work.tapCount(),
        .by_integers = plan.by_integers,
        .activations = plan.exchangeQuads(launcher.traits),
        .unit_pitch = plan.unitPitch(),
        .staged_steps = plan.staged_steps,
        .loops = loops,
        // A loop for several rows is long, and a copy of it slows a layer by more than it saves.
        .peels = !launcher.traits.software and (plan.rows == 1 or !loops),
        .restages = plan.steps(work) > plan.staged_steps,
        .is_cut = plan.rowTiles(work) * plan.splits > 1 or work.choices != null,
        .fills_steps = work.k % plan.step() == 0,
        .has_runs = taps.items.run < taps.items.count,
        .norm = plan.norm,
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
        .norm_share = 1 / @as(f32, @floatFromInt(work.k)),
        .eps = if (work.norm) |norm| norm.eps else 0,
        .start = taps.first.weights.layout.start +% taps.first.column *% pitch,
        .second_start = second.weights.layout.start +% second.column *% pitch,
        .pitch = taps.items.step *% pitch,
        .run_pitch = taps.items.run_step *% pitch,
        .expert_pitch = @bitCast(work.weights.access.layout.strides[0]),
    });
}
