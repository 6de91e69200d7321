//! Chooses the shader, the tile and the split of each launch of attention. Shared memory mirrors the shaders' layouts.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Traits = @import("../traits.zig").Traits;
const Pass = @import("../shaders.zig").entries.attention.Pass;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;

/// The numbers to sweep on a GPU. They change no result by more than its rounding.
const tuning = struct {
    /// Of a workgroup on matrix units: a power of two, from 2 up. Each owns a matrix's rows.
    const subgroups = 4;
    /// Up to this sum of the two widths, registers have room for the next tile.
    const prefetched_widths = 320;
    /// A thread's sums for the largest tile, in registers. The plain tier takes half where registers are few.
    const sum_registers = 128;
    /// Workgroups for each multiprocessor that splitting aims at, and the fewest steps in a part.
    const tiled_groups = 2;
    const least_tiled_part = 256;

    /// The most rows of queries that are streamed. Each `stream_rows` of them read the keys again.
    const streamed_rows = 16;
    const stream_rows = 2;
    /// For each multiprocessor.
    const stream_threads = 512;
    /// A thread's 16-byte loads in flight of keys, and as many of values.
    const stream_loads = 4;

    /// Storing moves 8 bytes a score, and saves twice the sum of the widths in operations.
    const least_stored_widths = 128;
    /// What is stored at once: as a multiple of the bytes that the backward pass reads and writes, and at most.
    const stored_share = 3;
    const most_stored_bytes = 512 << 20;
    /// Workgroups for each multiprocessor in one of several rounds. Each round waits for its longest stream, which is
    /// twice the mean under a causal mask, and a workgroup that is left alone cannot keep a multiprocessor busy.
    const least_round_groups = 4;
    /// Matrices of keys for each subgroup, and of queries for each step, in a product with what was stored.
    const stored_key_blocks = 2;
    const stored_query_blocks = 4;
};

/// For shaders/attention_merge.comp. A thread takes `columns` parts, in a team of at most 32.
pub const merge: Tile = .{
    .shader = .attention_merge,
    .rows = 1,
    .columns = 4,
    .width = 0,
    .value_width = 0,
    .threads = 128,
    .shared_quads = 128,
};
const most_parts = 32 * merge.columns;
/// Elements of one launch's partial sums.
const most_partials = 1 << 26;

pub const Tile = struct {
    shader: enum { attention, attention_stream, attention_stored, attention_merge } = .attention,
    rows: u32,
    columns: u32,
    /// Rounded up.
    width: u32,
    value_width: u32,
    threads: u32,
    shared_quads: u32,
    slice: u32 = 0,
    side: u32 = 0,
    prefetches: bool = false,

    pub fn leastPart(tile: Tile) u32 {
        const least: u32 = if (tile.shader == .attention_stream) 1 else tuning.least_tiled_part;
        return roundUp(least, tile.columns);
    }

    /// What a part of attention_stream.comp leaves to be joined.
    pub fn recordQuads(tile: Tile) u32 {
        return tile.rows * tile.width / 4 + 2;
    }

    /// A bound on the turns of a thread's loops in one step.
    pub fn turnsOfStep(tile: Tile) u32 {
        if (tile.shader == .attention_stream) return 8 * tuning.stream_loads;
        const widest = @max(tile.width, tile.value_width);
        const staged_lines = if (tile.slice == 0) tile.columns else 2 * tile.columns + tile.rows;
        const slices = if (tile.slice == 0) 1 else widest / tile.slice;
        return 3 * staged_lines * widest / tile.threads + widest + 4 * tile.columns * slices;
    }

    /// How many parts fill the device, for `heads` of keys and a result of `count` elements. A larger cache adds only
    /// parts that stay empty until the keys reach them.
    pub fn parts(tile: Tile, traits: *const Traits, pass: Pass, work: kernel.Attention, heads: u32, count: u32) u32 {
        const own, const other = stepsOf(pass, work);
        const streams = tile.shader == .attention_stream;
        const each: u32 = if (streams) tuning.stream_threads / tile.threads else tuning.tiled_groups;
        const filling = each * traits.units / heads / divCeil(own, tile.rows);
        return @max(1, @min(filling, divCeil(other, tile.leastPart()), most_parts, most_partials / count));
    }
};

/// The steps of the side that workgroups own, and of the side that they stream.
pub fn stepsOf(pass: Pass, work: kernel.Attention) [2]u32 {
    const rows = work.queries * work.group();
    return if (pass == .key_grad) .{ work.keys, rows } else .{ rows, work.keys };
}

/// Whether every step of q, k and v starts and ends on a multiple of `elements`, which is a power of two.
pub fn isAligned(work: kernel.Attention, elements: u32) bool {
    var offsets = work.width | work.value_width;
    for ([_]kernel.Heads{ work.q, work.k, work.v }) |heads| {
        offsets |= heads.start | @as(u32, @bitCast(heads.strides[0] | heads.strides[1] | heads.strides[2]));
    }
    return offsets % elements == 0;
}

fn roundUp(count: u32, multiple: u32) u32 {
    return divCeil(count, multiple) * multiple;
}

/// For shaders/attention_stream.comp, if the forward pass has few queries for its keys.
pub fn streamed(traits: *const Traits, work: kernel.Attention) ?Tile {
    const all_rows = work.queries * work.group();
    const key_bytes: u32 = @intCast(work.k.dtype.size());
    if (all_rows > tuning.streamed_rows or !isAligned(work, 16 / key_bytes)) return null;
    // With lengths, the capacity must not decide the bits.
    if (work.lengths == null and work.keys < 16 * all_rows) return null;
    const width = @max(32, ceilPowerOfTwo(@max(work.width, work.value_width)));
    // A few heads are soonest done by many threads with little each. A batch is better off sharing its keys.
    const is_batch = work.batch * work.kv_heads >= traits.units / 2;
    var threads = @min(traits.threads, @as(u32, tuning.stream_threads) >> @intFromBool(is_batch));
    const most_rows = @as(u32, tuning.stream_rows) << @intFromBool(is_batch);
    while (true) : (threads /= 2) {
        var tile: Tile = .{
            .shader = .attention_stream,
            // A thread joins one quad of one row.
            .rows = @min(most_rows, ceilPowerOfTwo(all_rows), threads * 4 / width),
            .columns = threads / (width / 8) * (tuning.stream_loads * 2 / key_bytes),
            .width = width,
            .value_width = width,
            .threads = threads,
            .shared_quads = if (traits.subgroup < 32) threads else 0,
        };
        tile.shared_quads += threads / 32 * tile.recordQuads();
        if (tile.shared_quads * 16 <= traits.shared_bytes) return tile;
    }
}

/// All three passes take the same tier, so that each works out the same scores.
pub fn tiled(traits: *const Traits, pass: Pass, work: kernel.Attention) Tile {
    return cooperative(traits, work) orelse plain(traits, pass, work);
}

/// For shaders/attention_plain.comp: the largest tile that fits and still leaves a workgroup for each multiprocessor.
fn plain(traits: *const Traits, pass: Pass, work: kernel.Attention) Tile {
    const columns = 32;
    const team = columns / 4;
    const steps = stepsOf(pass, work)[0];
    const width = roundUp(work.width, columns);
    const value_width = roundUp(work.value_width, columns);
    const summed_width = switch (pass) {
        .forward => value_width,
        .query_grad => width,
        .key_grad => width + value_width,
    };
    const most_sums: u32 = if (traits.many_registers) tuning.sum_registers else tuning.sum_registers / 2;
    // Rows, and the slice or 0. One row a thread reads shared memory 2.5 times as often as four, which slicing saves.
    const shapes = [_][2]u32{
        .{ 64, 0 },  .{ 32, 0 },  .{ 64, 64 },
        .{ 32, 64 }, .{ 64, 32 }, .{ 32, 32 },
        .{ 16, 0 },  .{ 16, 64 }, .{ 16, 32 },
    };
    for (shapes) |shape| {
        const rows, const slice = shape;
        const threads = 128;
        if (slice != 0 and (width | value_width) % slice != 0) continue;
        const groups = divCeil(steps, rows) * work.batch * work.kv_heads;
        const fills = rows / 2 < steps and groups >= traits.units;
        if (rows > 16 and (!fills or rows * summed_width / threads > most_sums)) continue;
        const exchange: u32 = if (team > traits.subgroup or threads % traits.subgroup != 0) threads else 0;
        const pair_lines = if (pass == .forward) columns else rows + columns;
        const staged = if (slice != 0)
            (rows + columns) * (slice / 4 + 1)
        else
            (rows + columns) * (width / 4 + 1) + pair_lines * (value_width / 4 + 1);
        const weight_lines = if (pass == .key_grad) 2 * rows else rows;
        const quads = exchange + staged + weight_lines * (team + 1);
        if (quads * 16 <= traits.shared_bytes) return .{
            .rows = rows,
            .columns = columns,
            .width = width,
            .value_width = value_width,
            .threads = threads,
            .shared_quads = quads,
            .slice = slice,
        };
    }
    // The last shape fits Vulkan's least shared memory at any width.
    unreachable;
}

/// For shaders/attention_cooperative.comp, if the device has such matrices and the tile fits.
fn cooperative(traits: *const Traits, work: kernel.Attention) ?Tile {
    const side = traits.matrixSide(work.q.dtype);
    if (side == 0 or !isAligned(work, 8)) return null;
    const width = roundUp(work.width, side);
    const value_width = roundUp(work.value_width, side);
    const threads = tuning.subgroups * traits.subgroup;
    const rows = tuning.subgroups * side;
    // Longer tiles take registers that are better spent on more workgroups.
    const columns = 2 * side;
    const scratch = side * (side / 4 + 1) + side * side / 8;
    const in_loop = columns * (width / 8 + value_width / 8 + 2) + tuning.subgroups * scratch;
    const quads = 3 * rows / 4 + @max(in_loop, rows * (@max(width, value_width) / 8 + 1));
    if (threads > traits.threads or threads < columns or quads * 16 > traits.shared_bytes) return null;
    return .{
        .rows = rows,
        .columns = columns,
        .width = width,
        .value_width = value_width,
        .threads = threads,
        .shared_quads = quads,
        .side = side,
        .prefetches = width + value_width <= tuning.prefetched_widths,
    };
}

/// For shaders/attention_stored_cooperative.comp, given the tile that stores and the width of the result.
fn storedProduct(traits: *const Traits, storer: Tile, width: u32) ?Tile {
    const side = storer.side;
    const key_blocks = @min(tuning.stored_key_blocks, @max(1, tuning.sum_registers * traits.subgroup / side / width));
    const rows = storer.rows * key_blocks;
    var columns = @min(storer.rows, side * tuning.stored_query_blocks);
    if (width > 128) columns /= 2;
    while (columns >= side) : (columns /= 2) {
        const quads = @max(columns * (width / 8 + rows / 8 + 2), storer.rows * (side / 4 + 1));
        if (quads * 16 <= traits.shared_bytes) return .{
            .shader = .attention_stored,
            .rows = rows,
            .columns = columns,
            .width = width,
            .value_width = width,
            .threads = storer.threads,
            .shared_quads = quads,
            .side = side,
        };
    }
    return null;
}

/// How the pass over queries hands its weights and the scores' gradients to those over keys.
pub const Storing = struct {
    /// Heads of keys that one round takes, and the quads of each of its two matrices.
    heads: u32,
    quads: u32,
    /// See `stored_quad` in shaders/attention_matrices.glsl.
    strip: u32,
    line_chunks: u32,
    key_tile: Tile,
    value_tile: Tile,

    /// Null where working the scores out again is better: where a round that fits would not fill the device.
    pub fn of(traits: *const Traits, work: kernel.Attention, storer: Tile) ?Storing {
        // A software device has matrices only in tests, and takes many seconds to compile wide ones.
        const least_widths: u32 = if (traits.software) 24 else tuning.least_stored_widths;
        if (storer.side == 0 or work.width + work.value_width < least_widths) return null;
        const rows = work.queries * work.group();
        const all_heads = work.batch * work.kv_heads;
        const moved = (@as(u64, rows) + work.keys) * (work.width + work.value_width) * 4 * all_heads;
        const budget = @min(moved * tuning.stored_share, tuning.most_stored_bytes);
        const strips = divCeil(rows, storer.rows);
        const lines = divCeil(strips, 2);
        var line_keys: u64 = 0;
        var head_bytes: u64 = 0;
        for (0..lines) |line| {
            const mirrored = strips - 1 - line;
            const far = if (mirrored == line) 0 else stripKeys(work, storer, mirrored);
            line_keys = @max(line_keys, storer.columns, stripKeys(work, storer, line) + far);
            head_bytes = line_keys * lines * storer.rows * 4;
            if (head_bytes > budget) return null;
        }
        const heads = divCeil(all_heads, divCeil(all_heads, @intCast(budget / head_bytes)));
        const least_groups = if (heads == all_heads) traits.units else tuning.least_round_groups * traits.units;
        if (heads * strips < least_groups) return null;
        return .{
            .heads = heads,
            .quads = @intCast(heads * head_bytes / 32),
            .strip = storer.rows,
            .line_chunks = @intCast(line_keys / 8),
            .key_tile = storedProduct(traits, storer, storer.width) orelse return null,
            .value_tile = storedProduct(traits, storer, storer.value_width) orelse return null,
        };
    }

    /// The most keys that a strip streams, at any length.
    fn stripKeys(work: kernel.Attention, storer: Tile, strip: u64) u64 {
        const last_query = ((strip + 1) * storer.rows - 1) / work.group();
        const end = @min(work.keys, (last_query + 1 + work.ahead() + work.keys) -| work.queries);
        // A window may start anywhere in a tile.
        const band = @as(u64, storer.rows) + work.behind() + work.ahead() + storer.columns;
        return std.mem.alignForward(u64, @min(end, band), storer.columns);
    }
};

fn example(queries: u32, keys: u32, width: u32, value_width: u32) kernel.Attention {
    const heads: kernel.Heads = .{ .region = undefined, .dtype = .f16, .start = 0, .strides = @splat(0) };
    return .{
        .batch = 8,
        .heads = 1,
        .kv_heads = 1,
        .queries = queries,
        .keys = keys,
        .width = width,
        .value_width = value_width,
        .scale = 1,
        .causal = true,
        .q = heads,
        .k = heads,
        .v = heads,
        .out = undefined,
        .log_sums = undefined,
    };
}

fn expectFits(traits: Traits, tile: Tile) !void {
    try std.testing.expect(tile.threads <= traits.threads and tile.shared_quads * 16 <= traits.shared_bytes);
}

test "all widths have tiles that fit, and a GPU keeps its matrix units for the aligned ones" {
    // Vulkan's least, with more threads, and then as NVIDIA's and AMD's drivers report.
    for ([_]Traits{
        .{},
        .{ .threads = 1024 },
        .{ .threads = 1024, .shared_bytes = 49152, .subgroup = 32, .f16_matrix = 16, .units = 132 },
        .{ .threads = 1024, .shared_bytes = 65536, .subgroup = 64, .f16_matrix = 16, .units = 48 },
    }) |traits| for (1..257) |width| for (1..257) |value_width| {
        var work = example(2048, 2048, @intCast(width), @intCast(value_width));
        const is_aligned = (width | value_width) % 8 == 0;
        for (std.enums.values(Pass)) |pass| {
            const tile = tiled(&traits, pass, work);
            try expectFits(traits, tile);
            try std.testing.expectEqual(if (is_aligned) traits.f16_matrix else 0, tile.side);
        }
        if (Storing.of(&traits, work, tiled(&traits, .query_grad, work))) |storing| {
            for ([_]Tile{ storing.key_tile, storing.value_tile }) |tile| {
                try expectFits(traits, tile);
                // A step reads from one strip only.
                try std.testing.expectEqual(0, storing.strip % tile.columns);
            }
        }
        work.queries = 4;
        if (is_aligned) try expectFits(traits, streamed(&traits, work).?);
    };
}

test "scores are stored in several rounds only if each has workgroups to spare" {
    const traits: Traits = .{ .subgroup = 32, .f16_matrix = 16, .shared_bytes = 49152, .units = 132 };
    // Heads, steps, and the heads of a round or 0.
    for ([_][3]u32{ .{ 12, 1024, 12 }, .{ 64, 2048, 32 }, .{ 12, 4096, 0 }, .{ 32, 8192, 0 } }) |case| {
        var work = example(case[1], case[1], 64, 64);
        work.batch = case[0];
        const storing = Storing.of(&traits, work, tiled(&traits, .query_grad, work));
        try std.testing.expectEqual(case[2], if (storing) |chosen| chosen.heads else 0);
    }
}

test "the two strips of a line never meet, at any length" {
    var source: std.Random.DefaultPrng = .init(1);
    const random = source.random();
    const traits: Traits = .{ .subgroup = 32, .f16_matrix = 16, .shared_bytes = 49152, .units = 1 };
    for (0..300) |_| {
        var work = example(random.intRangeAtMost(u32, 1, 300), random.intRangeAtMost(u32, 1, 400), 64, 64);
        work.heads = random.intRangeAtMost(u32, 1, 3);
        work.causal = random.boolean();
        work.window = if (random.boolean()) 0 else random.intRangeAtMost(u32, 1, 150);
        const tile = tiled(&traits, .query_grad, work);
        const storing = Storing.of(&traits, work, tile).?;
        const rows = work.queries * work.heads;
        const strips = divCeil(rows, tile.rows);
        for (0..work.keys + 1) |length| {
            var lines: [8]i64 = @splat(0);
            for (0..strips) |strip| {
                // The positions of its first and last queries.
                const lead = @as(i64, @intCast(length)) - work.queries;
                const low = lead + @as(i64, @intCast(strip * tile.rows / work.heads));
                const high = lead + @as(i64, @intCast((@min((strip + 1) * tile.rows, rows) - 1) / work.heads));
                const first = @max(low - work.behind(), 0);
                const last = @min(high + work.ahead(), lead + work.queries - 1);
                if (last >= first) lines[@min(strip, strips - 1 - strip)] +=
                    (@divFloor(last, tile.columns) - @divFloor(first, tile.columns) + 1) * tile.columns;
            }
            try std.testing.expect(std.mem.max(i64, &lines) <= storing.line_chunks * 8);
        }
    }
}
