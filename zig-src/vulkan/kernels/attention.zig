//! Launches attention and its gradients: see shaders/attention.glsl.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const reduce = @import("reduce.zig");
const shader = @import("../shaders.zig").entries.attention;
const tiling = @import("attention_tiling.zig");
const Address = @import("../uniform.zig").Address;
const Buffer = @import("../buffer.zig").Buffer;
const Launch = @import("../launcher.zig").Launch;
const Launcher = @import("../launcher.zig").Launcher;
const Shader = @import("../shaders.zig").Shader;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const productOf = @import("../buffer.zig").productOf;

const Heads = shader.Heads;
const Pass = shader.Pass;
const Tile = tiling.Tile;

const no_heads = strided(.none, 0, @splat(0));

fn strided(address: Address, start: u32, strides: [4]i32) Heads {
    return .{
        .address = address,
        .start = start,
        .batch_stride = @bitCast(strides[0]),
        .head_stride = @bitCast(strides[1]),
        .step_stride = @bitCast(strides[2]),
        .last_stride = @bitCast(strides[3]),
        .part_stride = 0,
    };
}

fn headsOf(heads: kernel.Heads) Heads {
    return strided(.of(heads.region), heads.start, heads.strides);
}

fn scratchDense(launcher: *Launcher, like: kernel.Dense, count: u32) kernel.Dense {
    return .{ .dtype = like.dtype, .region = launcher.scratch(like.dtype, count).region() };
}

/// A dense `[batch, steps, heads, width]`, and the partial sums that a split launch writes in its place.
const Merged = struct {
    dense: kernel.Dense,
    sizes: [4]u32,
    parts: u32 = 1,
    partials: ?Buffer = null,

    fn ofQueries(dense: kernel.Dense, work: kernel.Attention, width: u32) Merged {
        return .{ .dense = dense, .sizes = .{ work.batch, work.queries, work.heads, width } };
    }

    fn ofKeys(dense: kernel.Dense, work: kernel.Attention, width: u32) Merged {
        return .{ .dense = dense, .sizes = .{ work.batch, work.keys, work.kv_heads, width } };
    }

    fn count(merged: Merged) u32 {
        return merged.sizes[0] * merged.sizes[1] * merged.sizes[2] * merged.sizes[3];
    }

    fn split(merged: *Merged, launcher: *Launcher, parts: u32) void {
        merged.parts = parts;
        if (parts > 1) merged.partials = launcher.scratch(.f32, parts * merged.count());
    }

    fn heads(merged: Merged) Heads {
        const step = merged.sizes[2] * merged.sizes[3];
        return .{
            .address = .of(if (merged.partials) |partials| partials.region() else merged.dense.region),
            .start = 0,
            .batch_stride = merged.sizes[1] * step,
            .head_stride = merged.sizes[3],
            .step_stride = step,
            .last_stride = 1,
            .part_stride = merged.count(),
        };
    }

    fn sumParts(merged: Merged, launcher: *Launcher) Error!void {
        const partials = merged.partials orelse return;
        const whole: Buffer = .of(merged.dense, merged.count());
        const across_parts: table.Axis = .{ .outer = 1, .size = merged.parts, .inner = merged.count() };
        try reduce.lower(launcher, .sum, across_parts, partials.reader(), whole.writer());
    }
};

/// One launch, less what follows from the work.
const Step = struct {
    pass: Pass,
    tile: Tile,
    parts: u32,
    /// Heads of keys, numbered through the batch.
    first_head: u32 = 0,
    heads: u32,
    own: Heads = no_heads,
    own_pair: Heads = no_heads,
    other: Heads,
    other_pair: Heads = no_heads,
    result: Heads,
    pair_result: Heads = no_heads,
    deltas: Address = .none,
    part_totals: Address = .none,
    counters: ?Address = null,
    storing: ?tiling.Storing = null,
    stored: Address = .none,
    results: shader.Results = .both,
    first_summed: u32 = 0,
};

pub fn forward(launcher: *Launcher, work: kernel.Attention) Error!void {
    const traits = launcher.traits;
    try attend(launcher, work, tiling.streamed(traits, work) orelse tiling.tiled(traits, .forward, work));
}

fn attend(launcher: *Launcher, work: kernel.Attention, tile: Tile) Error!void {
    const all_heads = work.batch * work.kv_heads;
    const whole: Merged = .ofQueries(work.out, work, work.value_width);
    var step: Step = .{
        .pass = .forward,
        .tile = tile,
        .parts = tile.parts(launcher.traits, .forward, work, all_heads, whole.count()),
        .heads = all_heads,
        .own = headsOf(work.q),
        .other = headsOf(work.k),
        .other_pair = headsOf(work.v),
        .result = whole.heads(),
    };
    if (step.parts > 1 and tile.shader == .attention_stream and launcher.traits.counts_workgroups) {
        const tiles = all_heads * divCeil(work.queries * work.group(), tile.rows);
        step.part_totals = .of(launcher.scratch(.f32, tiles * step.parts * 4 * tile.recordQuads()).region());
        step.counters = try launcher.counters(tiles);
        step.result.part_stride = 0;
        return launch(launcher, work, step);
    }
    var out = whole;
    out.split(launcher, step.parts);
    const rows = out.count() / work.value_width;
    if (out.parts > 1) step.part_totals = .of(launcher.scratch(.f32, 2 * rows * out.parts).region());
    step.result = out.heads();
    try launch(launcher, work, step);
    if (out.parts == 1) return;
    launcher.barrier();
    var unfolded = work;
    unfolded.kv_heads = work.heads;
    try launch(launcher, unfolded, .{
        .pass = .forward,
        .tile = tiling.merge,
        .parts = out.parts,
        .heads = work.batch * work.heads,
        .other = out.heads(),
        .result = whole.heads(),
        .part_totals = step.part_totals,
    });
}

pub fn backward(launcher: *Launcher, grads: kernel.WorkOf(.attention_grad)) Error!void {
    const traits = launcher.traits;
    var work = grads.forward;
    const rows = work.batch * work.queries * work.heads;
    const deltas = launcher.scratch(.f32, rows);
    const factors = [2]kernel.Access{
        Buffer.of(work.out, rows * work.value_width).store.to,
        Buffer.of(grads.grad, rows * work.value_width).store.to,
    };
    try reduce.lower(launcher, .sum, .{
        .outer = rows,
        .size = work.value_width,
        .inner = 1,
    }, productOf(&factors), deltas.writer());
    if (tiling.streamed(traits, work) != null) {
        // Streaming rounds the scores in another way. If they are large, its sums of weights would not fit these.
        work.out = scratchDense(launcher, work.out, rows * work.value_width);
        work.log_sums = scratchDense(launcher, work.log_sums, if (work.hasPivots()) 2 * rows else rows);
        try attend(launcher, work, tiling.tiled(traits, .forward, work));
    }
    launcher.barrier();

    const all_heads = work.batch * work.kv_heads;
    const key_tile = tiling.tiled(traits, .key_grad, work);
    const storing = tiling.Storing.of(traits, work, key_tile);
    const query_tile = if (storing) |chosen| chosen.query_tile else tiling.tiled(traits, .query_grad, work);
    const round = if (storing) |chosen| chosen.heads else all_heads;
    var dq: Merged = .ofQueries(grads.dq, work, work.width);
    var dk: Merged = .ofKeys(grads.dk, work, work.width);
    var dv: Merged = .ofKeys(grads.dv, work, work.value_width);
    dq.split(launcher, query_tile.parts(traits, .query_grad, work, round, dq.count()));
    dk.split(launcher, key_tile.parts(traits, .key_grad, work, round, @max(dk.count(), dv.count())));
    dv.split(launcher, dk.parts);
    var queries: Step = .{
        .pass = .query_grad,
        .tile = query_tile,
        .parts = dq.parts,
        .heads = round,
        .own = headsOf(work.q),
        .own_pair = Merged.ofQueries(grads.grad, work, work.value_width).heads(),
        .other = headsOf(work.k),
        .other_pair = headsOf(work.v),
        .result = dq.heads(),
        .deltas = .of(deltas.region()),
        .storing = storing,
        .stored = if (storing) |chosen| .of(launcher.scratch(.i32, chosen.words).region()) else .none,
    };
    // Side by side, the two passes each work out the scores and their gradients: seven products in all.
    // If the pass over keys stores the gradients, for some heads at a time, that leaves five.
    while (queries.first_head < all_heads) : (queries.first_head += round) {
        if (queries.first_head > 0) launcher.barrier();
        queries.heads = @min(round, all_heads - queries.first_head);
        var keys = queries;
        keys.pass = .key_grad;
        keys.tile = key_tile;
        keys.parts = dk.parts;
        keys.result = dk.heads();
        keys.pair_result = dv.heads();
        std.mem.swap(Heads, &keys.own, &keys.other);
        std.mem.swap(Heads, &keys.own_pair, &keys.other_pair);
        try launchSlices(launcher, work, keys);
        if (storing != null) launcher.barrier();
        try launchSlices(launcher, work, queries);
    }
    if (@max(dq.parts, dk.parts) > 1) launcher.barrier();
    for ([_]Merged{ dq, dk, dv }) |grad| try grad.sumParts(launcher);
}

/// Where matrices cannot hold all of a pass's sums, the values' gradient and each slice of the other has a launch.
fn launchSlices(launcher: *Launcher, work: kernel.Attention, whole: Step) Error!void {
    if (whole.tile.side == 0 or whole.tile.slice == 0) return launch(launcher, work, whole);
    var step = whole;
    step.results = .first;
    while (step.first_summed < work.width) : (step.first_summed += step.tile.slice) {
        try launch(launcher, work, step);
        step.storing = null;
    }
    step.results = .pair;
    if (step.pass == .key_grad) try launch(launcher, work, step);
}

/// A shader is given no constant that it ignores, so that more launches share its pipelines.
fn constantsOf(work: kernel.Attention, step: Step) shader.Constants {
    const tile = step.tile;
    const merges = tile.shader == .attention_merge;
    const scores = !merges and tile.shader != .attention_stored;
    const mask: shader.Mask = if (work.mask == null) .none else if (work.hasPivots()) .add else .keep;
    return .{
        .pass = step.pass,
        .dtype = work.q.dtype,
        .key_dtype = if (merges) work.q.dtype else work.k.dtype,
        .mask = if (scores or (merges and mask == .add)) mask else .none,
        .aligned = tiling.isAligned(work, 4),
        .group = work.group(),
        .has_lengths = work.lengths != null and !merges,
        .has_starts = work.starts != null and !merges,
        .has_window = work.window != 0 and !merges,
        .has_softcap = work.softcap > 0 and scores,
        .has_dropout = work.seeds != null and (scores or merges),
        .split = step.parts > 1 and !merges,
        .joins_parts = step.counters != null,
        .rows = tile.rows,
        .columns = tile.columns,
        .width = tile.width,
        .value_width = tile.value_width,
        .slice = tile.slice,
        .results = step.results,
        .side = tile.side,
        .layout = tile.layout,
        .step_blocks = tile.step_blocks,
        .stages = tile.stages,
        .prefetches = tile.prefetches,
        .strip = if (step.storing) |storing| storing.query_tile.rows else 0,
    };
}

fn launch(launcher: *Launcher, work: kernel.Attention, step: Step) Error!void {
    const tile = step.tile;
    const own_steps, const other_steps = tiling.stepsOf(step.pass, work);
    const row_tiles = divCeil(own_steps, tile.rows);
    const parameters: shader.Parameters = .{
        .own = step.own,
        .own_pair = step.own_pair,
        .other = step.other,
        .other_pair = step.other_pair,
        .result = step.result,
        .pair_result = step.pair_result,
        .mask = if (work.mask) |given| headsOf(given) else no_heads,
        .launch_heads = .of(step.heads),
        .heads = .of(work.kv_heads),
        .row_tiles = .of(row_tiles),
        .parts = .of(step.parts),
        .log_sums = .of(work.log_sums.region),
        .deltas = step.deltas,
        .lengths = if (work.lengths) |given| .of(given.region) else .none,
        .starts = if (work.starts) |given| .of(given.region) else .none,
        .seeds = if (work.seeds) |given| .of(given.region) else .none,
        .part_totals = step.part_totals,
        .counters = step.counters orelse .none,
        .stored = step.stored,
        .line_blocks = if (step.storing) |storing| storing.line_blocks else 0,
        .first_summed = step.first_summed,
        .first_head = step.first_head,
        .least_part = tile.leastPart(),
        .pivots_at = work.batch * work.heads * work.queries,
        .behind = @intCast(work.behind()),
        .ahead = @intCast(work.ahead()),
        .queries = work.queries,
        .keys = work.keys,
        .width = work.width,
        .value_width = work.value_width,
        .kept_from = work.keptFrom(),
        .kept_scale = work.keptScale(),
        .softcap = work.softcap,
        .scale = work.scale,
    };
    const score_cost = if (tile.shader == .attention_stored) 2 * tile.width else 4 * (tile.width + tile.value_width);
    var size: Launch = .{
        .tier = if (tile.side == 0) .plain else .cooperative(work.q.dtype),
        .threads = tile.threads,
        .groups = row_tiles * step.heads * step.parts,
        .cost = @as(u64, step.heads) * own_steps * other_steps *| score_cost,
        .turns = @as(u64, divCeil(other_steps, tile.columns * step.parts) + tile.leastPart() / tile.columns) *
            tile.turnsOfStep(),
        .uses_subgroups = true,
        .shared_quads = tile.shared_quads,
    };
    if (tile.shader == .attention_merge) {
        const quads = step.heads * work.queries * divCeil(work.value_width, 4);
        size.groups = divCeil(quads * ceilPowerOfTwo(divCeil(step.parts, tile.columns)), tile.threads);
        size.cost = elementCost(quads * step.parts);
        size.turns = 0;
    }
    const constants = constantsOf(work, step);
    try switch (tile.shader) {
        inline else => |which| launcher.launch(@field(Shader, @tagName(which)), size, constants, parameters),
    };
}
