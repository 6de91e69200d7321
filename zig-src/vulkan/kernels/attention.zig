//! Launches attention and its gradients: see shaders/attention.glsl.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Traits = @import("../traits.zig").Traits;
const reduce = @import("reduce.zig");
const shader = @import("../shaders.zig").entries.attention;
const Address = @import("../uniform.zig").Address;
const Buffer = @import("../buffer.zig").Buffer;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const productOf = @import("../buffer.zig").productOf;

const Heads = shader.Heads;
const Pass = shader.Pass;

const no_heads = strided(.none, 0, @splat(0));

fn strided(address: Address, start: u32, strides: [4]i32) Heads {
    return .{
        .address = address,
        .start = start,
        .batch_stride = @bitCast(strides[0]),
        .head_stride = @bitCast(strides[1]),
        .step_stride = @bitCast(strides[2]),
        .last_stride = @bitCast(strides[3]),
    };
}

fn headsOf(heads: kernel.Heads) Heads {
    return strided(.of(heads.region), heads.start, heads.strides);
}

/// Dense `[batch, steps, heads, width]`.
fn merged(dense: kernel.Dense, work: kernel.Attention, steps: u32) Heads {
    const step: i32 = @intCast(work.heads * work.width);
    return strided(.of(dense.region), 0, .{ step * @as(i32, @intCast(steps)), @intCast(work.width), step, 1 });
}

/// A multiple of a power of two only if every step starts on one.
fn offsetsOf(heads: Heads) u32 {
    return heads.start | heads.batch_stride | heads.head_stride | heads.step_stride;
}

const Operands = struct {
    own: Heads,
    own_pair: Heads = no_heads,
    other: Heads,
    other_pair: Heads,
    result: Heads,
    pair_result: Heads = no_heads,
};

pub fn forward(launcher: *Launcher, work: kernel.Attention) Error!void {
    const operands: Operands = .{
        .own = headsOf(work.q),
        .other = headsOf(work.k),
        .other_pair = headsOf(work.v),
        .result = merged(work.out, work, work.queries),
    };
    try launch(launcher, .forward, work, operands, .none);
}

pub fn backward(launcher: *Launcher, grads: kernel.WorkOf(.attention_grad)) Error!void {
    const work = grads.forward;
    const rows = work.batch * work.queries * work.heads;
    const deltas = launcher.scratch(.f32, rows);
    const factors = [2]kernel.Access{
        Buffer.of(work.out, rows * work.width).store.to,
        Buffer.of(grads.grad, rows * work.width).store.to,
    };
    try reduce.lower(launcher, .sum, .{
        .outer = rows,
        .size = work.width,
        .inner = 1,
    }, productOf(&factors), deltas.writer());
    launcher.barrier();
    const grad = merged(grads.grad, work, work.queries);
    try launch(launcher, .query_grad, work, .{
        .own = headsOf(work.q),
        .own_pair = grad,
        .other = headsOf(work.k),
        .other_pair = headsOf(work.v),
        .result = merged(grads.dq, work, work.queries),
    }, .of(deltas.region()));
    try launch(launcher, .key_grad, work, .{
        .own = headsOf(work.k),
        .own_pair = headsOf(work.v),
        .other = headsOf(work.q),
        .other_pair = grad,
        .result = merged(grads.dk, work, work.keys),
        .pair_result = merged(grads.dv, work, work.keys),
    }, .of(deltas.region()));
}

const Tile = struct { rows: u32, columns: u32, width: u32, threads: u32, shared_quads: u32, side: u32 = 0 };

/// The largest tile that fits and still leaves a workgroup for each multiprocessor. The sizes mirror
/// shaders/attention_plain.comp.
fn plainTile(traits: *const Traits, pass: Pass, work: kernel.Attention, steps: u32) Tile {
    // Rows, columns, and rows for each thread.
    const shapes = [_][3]u32{ .{ 64, 32, 4 }, .{ 32, 32, 2 }, .{ 16, 32, 1 }, .{ 8, 16, 1 }, .{ 4, 8, 1 } };
    for (shapes) |shape| {
        const rows, const columns, const own_rows = shape;
        const team = columns / 4;
        const threads = rows / own_rows * team;
        const width = std.mem.alignForward(u32, work.width, columns);
        const pitch = width / 4 + 1;
        const exchange = if (team > traits.subgroup or threads % traits.subgroup != 0) threads else 0;
        const own_lines = if (pass == .forward) rows else 2 * rows;
        const weight_lines = if (pass == .key_grad) 2 * rows else rows;
        const quads = exchange + (own_lines + 2 * columns) * pitch + weight_lines * (team + 1);
        const groups = divCeil(steps, rows) * work.batch * work.heads;
        const fills = rows <= 16 or (rows < 2 * steps and groups >= traits.units);
        if (!fills or quads * 16 > traits.shared_bytes) continue;
        return .{
            .rows = rows,
            .columns = columns,
            .width = width,
            .threads = threads,
            .shared_quads = quads,
        };
    }
    // The last shape fits Vulkan's least shared memory at the widest head.
    unreachable;
}

/// Four subgroups of one matrix's rows each, if the device has such matrices and the tile fits.
/// The sizes mirror shaders/attention_cooperative.comp.
fn cooperativeTile(traits: *const Traits, work: kernel.Attention) ?Tile {
    const side = traits.matrixSide(work.q.dtype);
    if (side == 0) return null;
    const width = std.mem.alignForward(u32, work.width, side);
    const threads = 4 * traits.subgroup;
    // Longer tiles take registers that are better spent on more workgroups.
    const columns = 2 * side;
    const scratch = side * (side / 4 + 1) + side * side / 8;
    const quads = 2 * columns * (width / 8 + 1) + 32 + 4 * scratch;
    if (threads > traits.threads or threads < columns or quads * 16 > traits.shared_bytes) return null;
    return .{
        .rows = 4 * side,
        .columns = columns,
        .width = width,
        .threads = threads,
        .shared_quads = quads,
        .side = side,
    };
}

fn launch(launcher: *Launcher, pass: Pass, work: kernel.Attention, operands: Operands, deltas: Address) Error!void {
    const steps = if (pass == .key_grad) work.keys else work.queries;
    const other_steps = if (pass == .key_grad) work.queries else work.keys;
    const offsets = work.width | offsetsOf(operands.own) | offsetsOf(operands.own_pair) |
        offsetsOf(operands.other) | offsetsOf(operands.other_pair);
    const cooperative = if (offsets % 8 == 0) cooperativeTile(launcher.traits, work) else null;
    const tile = cooperative orelse plainTile(launcher.traits, pass, work, steps);
    const row_tiles = divCeil(steps, tile.rows);
    const keys: i32 = @intCast(work.keys);
    try launcher.launch(.attention, .{
        .tier = if (tile.side == 0) .plain else .cooperative(work.q.dtype),
        .threads = tile.threads,
        .groups = row_tiles * work.batch * work.heads,
        .cost = @as(u64, work.batch * work.heads * work.queries) * work.keys *| tile.width *| 8,
        .turns = @as(u64, divCeil(other_steps, tile.columns)) *
            (3 * tile.columns * tile.width / tile.threads + tile.width + 4 * tile.columns),
        .uses_subgroups = true,
        .shared_quads = tile.shared_quads,
    }, .{
        .pass = pass,
        .dtype = work.q.dtype,
        .mask = if (work.mask) |given| (if (given.dtype == .bool) .keep else .add) else .none,
        .aligned = offsets % 4 == 0,
        .rows = tile.rows,
        .columns = tile.columns,
        .width = tile.width,
        .side = tile.side,
    }, .{
        .own = operands.own,
        .own_pair = operands.own_pair,
        .other = operands.other,
        .other_pair = operands.other_pair,
        .result = operands.result,
        .pair_result = operands.pair_result,
        .mask = if (work.mask) |given| headsOf(given) else no_heads,
        .all_heads = .of(work.batch * work.heads),
        .heads = .of(work.heads),
        .log_sums = .of(work.log_sums.region),
        .deltas = deltas,
        .lead = if (work.causal) keys - @as(i32, @intCast(work.queries)) else keys,
        .queries = work.queries,
        .keys = work.keys,
        .width = work.width,
        .row_tiles = row_tiles,
        .scale = work.scale,
    });
}
