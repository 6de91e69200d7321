//! Launches attention and its gradients: see shaders/attention.glsl.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const Address = @import("../parameters.zig").Address;
const Divisor = @import("../parameters.zig").Divisor;
const Module = @import("../recipe.zig").Module;
const Traits = @import("../traits.zig").Traits;
const reduce = @import("reduce.zig");
const Lowering = lowerings.Lowering;
const divCeil = lowerings.divCeil;

const Pass = enum { forward, query_grad, key_grad };

const Heads = extern struct {
    address: Address align(16) = .none,
    start: u32 = 0,
    strides: [4]i32 = @splat(0),

    fn of(heads: kernel.Heads) Heads {
        return .{ .address = .of(heads.region), .start = heads.start, .strides = heads.strides };
    }

    /// Dense `[batch, steps, heads, width]`.
    fn merged(dense: kernel.Dense, work: kernel.Attention, steps: u32) Heads {
        const step: i32 = @intCast(work.heads * work.width);
        return .{ .address = .of(dense.region), .strides = .{ step * @as(i32, @intCast(steps)), @intCast(work.width), step, 1 } };
    }

    fn offsets(heads: Heads) u32 {
        return heads.start | @as(u32, @bitCast(heads.strides[0] | heads.strides[1] | heads.strides[2]));
    }
};

const Operands = extern struct {
    own: Heads,
    own_pair: Heads = .{},
    other: Heads,
    other_pair: Heads,
    result: Heads,
    pair_result: Heads = .{},
};

pub fn forward(lowering: *Lowering, work: kernel.Attention) Error!void {
    const operands: Operands = .{
        .own = .of(work.q),
        .other = .of(work.k),
        .other_pair = .of(work.v),
        .result = .merged(work.out, work, work.queries),
    };
    try launch(lowering, .forward, work, operands, .none);
}

pub fn backward(lowering: *Lowering, grads: @FieldType(kernel.Work, "attention_grad")) Error!void {
    const work = grads.forward;
    const rows = work.batch * work.queries * work.heads;
    const deltas = lowering.scratch(.f32, rows);
    const factors = [2]kernel.Access{
        lowerings.Buffer.of(work.out, rows * work.width).store.to,
        lowerings.Buffer.of(grads.grad, rows * work.width).store.to,
    };
    try reduce.lower(lowering, .sum, .{
        .outer = rows,
        .size = work.width,
        .inner = 1,
    }, lowerings.productOf(&factors), deltas.writer());
    lowering.barrier();
    const grad: Heads = .merged(grads.grad, work, work.queries);
    try launch(lowering, .query_grad, work, .{
        .own = .of(work.q),
        .own_pair = grad,
        .other = .of(work.k),
        .other_pair = .of(work.v),
        .result = .merged(grads.dq, work, work.queries),
    }, .of(deltas.region()));
    try launch(lowering, .key_grad, work, .{
        .own = .of(work.k),
        .own_pair = .of(work.v),
        .other = .of(work.q),
        .other_pair = grad,
        .result = .merged(grads.dk, work, work.keys),
        .pair_result = .merged(grads.dv, work, work.keys),
    }, .of(deltas.region()));
}

const Tile = struct { module: Module, rows: u32, columns: u32, width: u32, threads: u32, shared_quads: u32, side: u32 = 0 };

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
        const fills = rows <= 16 or (rows < 2 * steps and divCeil(steps, rows) * work.batch * work.heads >= traits.units);
        if (!fills or quads * 16 > traits.shared_bytes) continue;
        return .{
            .module = .attention_plain,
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
    const desk = side * (side / 4 + 1) + side * side / 8;
    const quads = 2 * columns * (width / 8 + 1) + 32 + 4 * desk;
    if (threads > traits.threads or threads < columns or quads * 16 > traits.shared_bytes) return null;
    const module: Module = if (work.q.dtype == .f16) .attention_cooperative_f16 else .attention_cooperative_bf16;
    return .{
        .module = module,
        .rows = 4 * side,
        .columns = columns,
        .width = width,
        .threads = threads,
        .shared_quads = quads,
        .side = side,
    };
}

fn launch(lowering: *Lowering, pass: Pass, work: kernel.Attention, operands: Operands, deltas: Address) Error!void {
    const Fields = extern struct {
        operands: Operands,
        mask: Heads,
        all_heads: Divisor,
        heads: Divisor,
        log_sums: Address,
        deltas: Address,
        lead: i32,
        queries: u32,
        keys: u32,
        width: u32,
        row_tiles: u32,
        scale: f32,
    };
    const steps, const other_steps = if (pass == .key_grad) .{ work.keys, work.queries } else .{ work.queries, work.keys };
    const offsets = work.width | operands.own.offsets() | operands.own_pair.offsets() |
        operands.other.offsets() | operands.other_pair.offsets();
    const cooperative = if (offsets % 8 == 0) cooperativeTile(lowering.traits, work) else null;
    const tile = cooperative orelse plainTile(lowering.traits, pass, work, steps);
    const row_tiles = divCeil(steps, tile.rows);
    const mask: enum { none, keep, add } = if (work.mask) |given| (if (given.dtype == .bool) .keep else .add) else .none;
    const keys: i32 = @intCast(work.keys);
    try lowering.launch(.{
        .module = tile.module,
        .threads = tile.threads,
        .groups = row_tiles * work.batch * work.heads,
        .cost = @as(u64, work.batch * work.heads * work.queries) * work.keys *| tile.width *| 8,
        .turns = @as(u64, divCeil(other_steps, tile.columns)) *
            (3 * tile.columns * tile.width / tile.threads + tile.width + 4 * tile.columns),
        .uses_subgroups = true,
        .shared_quads = tile.shared_quads,
    }, .{ pass, work.q.dtype, mask, offsets % 4 == 0, tile.rows, tile.columns, tile.width, tile.side }, Fields{
        .operands = operands,
        .mask = if (work.mask) |given| .of(given) else .{},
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
