//! Chooses the shader, the tile and the split of each launch of attention. Shared memory mirrors the shaders' layouts.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Layout = @import("../traits.zig").Layout;
const Traits = @import("../traits.zig").Traits;
const Pass = @import("../shaders.zig").entries.attention.Pass;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;

/// The numbers to sweep on a GPU. They change no result by more than its rounding.
const tuning = struct {
    /// For heads whose two widths add up to at most `widths`: the tiles of the forward pass and of the other two.
    const shapes = [_]struct { widths: u32, forward: Shape, backward: Shape }{
        .{ .widths = 128, .forward = .{}, .backward = .{ .subgroups = 8, .column_blocks = 4, .stages = 2 } },
        .{
            .widths = 256,
            .forward = .{ .subgroups = 8, .column_blocks = 4, .step_blocks = 4 },
            .backward = .{ .subgroups = 8, .stages = 2 },
        },
        .{
            .widths = 512,
            .forward = .{ .subgroups = 8, .prefetches = false },
            .backward = .{ .subgroups = 8, .prefetches = false },
        },
    };
    /// Subgroups that a multiprocessor has registers for, and a thread's registers for its own steps and their sums.
    const resident_subgroups = 8;
    const matrix_registers = 192;
    /// Past this, the planes of f32 leave no registers for sums.
    const most_split_widths = 160;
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

    /// Storing moves 4 bytes a score, and saves twice the sum of the widths in operations.
    const least_stored_widths = 128;
    /// What is stored at once: as a multiple of the bytes that the backward pass reads and writes, and at most.
    const stored_share = 3;
    const most_stored_bytes = 512 << 20;
    /// Strips for each multiprocessor in one of several rounds. Each round waits for its longest stream, which is twice
    /// the mean under a causal mask.
    const least_round_strips = 2;
};

/// A tile on matrix units, counted in matrices. Each subgroup has `row_blocks` of rows.
const Shape = struct {
    subgroups: u32 = 4,
    row_blocks: u32 = 1,
    column_blocks: u32 = 2,
    step_blocks: u32 = 2,
    stages: u32 = 1,
    prefetches: bool = true,
    /// 3 for f32: see shaders/cooperative.glsl.
    planes: u32 = 1,

    /// The lines that each subgroup has to itself: see shaders/attention_matrices.glsl.
    fn ownQuads(shape: Shape, side: u32) u32 {
        return shape.subgroups * side * 9;
    }

    fn sharedQuads(shape: Shape, pass: Pass, side: u32, layout: Layout, widths: u32) u32 {
        const columns = shape.column_blocks * side;
        const stage = columns * (widths / 8 + 2) + if (pass == .key_grad) 3 * columns / 4 else 0;
        const scratch = if (layout.left_agrees) 0 else side * (side / 4 + 1) + side * side / 8;
        return shape.planes * @max(shape.stages * stage + shape.subgroups * scratch, shape.ownQuads(side));
    }

    fn fits(shape: Shape, traits: *const Traits, pass: Pass, side: u32, layout: Layout, widths: u32) bool {
        return shape.subgroups * traits.subgroup <= traits.threads and
            shape.sharedQuads(pass, side, layout, widths) * 16 <= traits.shared_bytes;
    }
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
    layout: Layout = .{},
    step_blocks: u32 = 0,
    stages: u32 = 0,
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
        var each: u32 = if (streams) tuning.stream_threads / tile.threads else tuning.tiled_groups;
        // Where a workgroup runs alone, a second helps only to even out the streams of a causal mask.
        const runs_alone = tile.side != 0 and tile.threads >= tuning.resident_subgroups * traits.subgroup;
        if (runs_alone and (!work.causal or (work.lengths != null and pass == .forward))) each = 1;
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
    return cooperative(traits, pass, work) orelse plain(traits, pass, work);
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
    // Two workgroups side by side hide each other's waits, which is worth thin slices but not fewer rows.
    for ([_]u32{ 2, 1 }) |resident| for (shapes) |shape| {
        const rows, const slice = shape;
        const threads = 128;
        if (resident > 1 and rows < shapes[0][0]) continue;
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
        if (resident * quads * 16 <= traits.shared_bytes) return .{
            .rows = rows,
            .columns = columns,
            .width = width,
            .value_width = value_width,
            .threads = threads,
            .shared_quads = quads,
            .slice = slice,
        };
    };
    // The last shape fits Vulkan's least shared memory at any width.
    unreachable;
}

/// For shaders/attention_cooperative.comp, if the device has matrices of a known layout, and a tile fits.
fn cooperative(traits: *const Traits, pass: Pass, work: kernel.Attention) ?Tile {
    const layout = traits.matrixLayout(work.q.dtype) orelse return null;
    const side = traits.matrixSide(work.q.dtype);
    const held = side * side / traits.subgroup;
    // The forward pass finds the largest products before it scales them.
    if (!isAligned(work, 8) or held < 2 or held > 8 or !(work.scale >= 1e-30 and work.scale <= 1e30)) return null;
    const width = roundUp(work.width, side);
    const value_width = roundUp(work.value_width, side);
    const widths = width + value_width;
    var shape = for (tuning.shapes) |entry| {
        if (widths <= entry.widths) break if (pass == .forward) entry.forward else entry.backward;
    } else unreachable;
    if (work.q.dtype == .f32) {
        if (work.k.dtype != .f32 or !layout.left_agrees or widths > tuning.most_split_widths) return null;
        shape = if (pass == .forward) .{} else .{ .column_blocks = 1, .step_blocks = 1 };
        shape.planes = 3;
    }
    var least: Shape = .{ .column_blocks = 1, .step_blocks = 1, .prefetches = shape.prefetches };
    least.planes = shape.planes;
    const small: Shape = if (shape.planes > 1) least else .{ .prefetches = shape.prefetches };
    // The least tile of the pass over keys decides for all three.
    if (!least.fits(traits, .key_grad, side, layout, widths)) return null;
    const steps = stepsOf(pass, work)[0];
    const rows = shape.subgroups * shape.row_blocks * side;
    const groups = @as(u64, divCeil(steps, rows)) * work.batch * work.kv_heads;
    const fills = rows / 2 < steps and 3 * groups >= 2 * traits.units;
    if (!fills or !shape.fits(traits, pass, side, layout, widths)) shape = small;
    if (!shape.fits(traits, pass, side, layout, widths)) shape = least;

    // Of a row's numbers, the own steps take half a register for each plane, and the sums a whole one.
    const room = tuning.matrix_registers * traits.subgroup / side -| shape.planes * widths / 2;
    const is_sliced = pass != .forward and (if (pass == .key_grad) widths else width) > room;
    return .{
        .rows = shape.subgroups * shape.row_blocks * side,
        .columns = shape.column_blocks * side,
        .width = width,
        .value_width = value_width,
        .threads = shape.subgroups * traits.subgroup,
        .shared_quads = shape.sharedQuads(pass, side, layout, widths),
        .slice = if (!is_sliced) 0 else if (width <= room) width else roundUp(width / 2, side),
        .side = side,
        .layout = layout,
        .step_blocks = shape.step_blocks,
        .stages = shape.stages,
        .prefetches = shape.prefetches,
    };
}

/// For shaders/attention_stored_cooperative.comp, given the tile that stores.
fn storedProduct(traits: *const Traits, storer: Tile) ?Tile {
    const side = storer.side;
    const is_narrow = 2 * side * storer.width <= tuning.sum_registers * traits.subgroup;
    const shape: Shape = .{ .row_blocks = if (is_narrow) 2 else 1 };
    const rows = shape.subgroups * shape.row_blocks * side;
    const columns = shape.column_blocks * side;
    const quads = @max(columns * (storer.width / 8 + rows / 8 + 2), shape.ownQuads(side));
    if (quads * 16 > traits.shared_bytes) return null;
    return .{
        .shader = .attention_stored,
        .rows = rows,
        .columns = columns,
        .width = storer.width,
        .value_width = storer.width,
        .threads = shape.subgroups * traits.subgroup,
        .shared_quads = quads,
        .side = side,
        .layout = storer.layout,
    };
}

/// How the pass over keys hands the scores' gradients to that over queries.
pub const Storing = struct {
    /// Heads of keys that one round takes, and the words that it stores.
    heads: u32,
    words: u32,
    /// See `stored_quad` in shaders/attention_matrices.glsl. A strip is the rows of one `query_tile`.
    line_blocks: u32,
    query_tile: Tile,

    /// Null where working the scores out again is better: where a round that fits would not fill the device.
    pub fn of(traits: *const Traits, work: kernel.Attention, storer: Tile) ?Storing {
        if (work.q.dtype == .f32) return null;
        // A thread's part of a matrix has to be one quad.
        if (!storer.layout.left_agrees or storer.side * storer.side != 8 * traits.subgroup) return null;
        // A software device has matrices only in tests, and takes many seconds to compile wide ones.
        const least_widths: u32 = if (traits.software) 24 else tuning.least_stored_widths;
        if (work.width + work.value_width < least_widths) return null;
        const tile = storedProduct(traits, storer) orelse return null;
        const rows = work.queries * work.group();
        const all_heads = work.batch * work.kv_heads;
        const moved = (@as(u64, rows) + work.keys) * (work.width + work.value_width) * 4 * all_heads;
        const budget = @min(moved * tuning.stored_share, tuning.most_stored_bytes);
        const strips = divCeil(rows, tile.rows);
        const lines = divCeil(strips, 2);
        var line_keys: u64 = 0;
        var head_bytes: u64 = 0;
        for (0..lines) |line| {
            const mirrored = strips - 1 - line;
            const far = if (mirrored == line) 0 else stripKeys(work, tile, mirrored);
            line_keys = @max(line_keys, tile.side, stripKeys(work, tile, line) + far);
            head_bytes = line_keys * lines * tile.rows * 2;
            if (head_bytes > budget) return null;
        }
        const heads = divCeil(all_heads, divCeil(all_heads, @intCast(budget / head_bytes)));
        const least_strips = if (heads == all_heads) traits.units / 2 else tuning.least_round_strips * traits.units;
        if (heads * strips < least_strips) return null;
        return .{
            .heads = heads,
            .words = @intCast(heads * head_bytes / 4),
            .line_blocks = @intCast(line_keys / tile.side),
            .query_tile = tile,
        };
    }

    /// The most keys that a strip's blocks cover, at any length.
    fn stripKeys(work: kernel.Attention, tile: Tile, strip: u64) u64 {
        const last_query = ((strip + 1) * tile.rows - 1) / work.group();
        const end = @min(work.keys, (last_query + 1 + work.ahead() + work.keys) -| work.queries);
        // A window may start anywhere in a block.
        const band = @as(u64, tile.rows) + work.behind() + work.ahead() + tile.side;
        return std.mem.alignForward(u64, @min(end, band), tile.side);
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

/// As NVIDIA's driver reports.
const example_gpu: Traits = .{
    .threads = 1024,
    .shared_bytes = 49152,
    .subgroup = 32,
    .f16_matrix = 16,
    .matrix_layouts = @splat(.{ .left_agrees = true }),
    .units = 132,
};

test "all widths have tiles that fit, and a GPU keeps its matrix units for the aligned ones" {
    var other_gpu = example_gpu;
    other_gpu.subgroup = 64;
    other_gpu.matrix_layouts = @splat(.{});
    const all = [_]Traits{ .{}, .{ .threads = 1024 }, example_gpu, other_gpu };
    for (all) |traits| for (1..257) |width| for (1..257) |value_width| {
        var work = example(2048, 2048, @intCast(width), @intCast(value_width));
        const is_aligned = (width | value_width) % 8 == 0;
        for (std.enums.values(Pass)) |pass| {
            const tile = tiled(&traits, pass, work);
            try expectFits(traits, tile);
            try std.testing.expectEqual(if (is_aligned) traits.f16_matrix else 0, tile.side);
            // Each column's statistics have a thread.
            try std.testing.expect(tile.columns <= tile.threads);
        }
        const storer = tiled(&traits, .key_grad, work);
        if (Storing.of(&traits, work, storer)) |storing| {
            try expectFits(traits, storing.query_tile);
            // A step writes to one strip only.
            try std.testing.expectEqual(0, storing.query_tile.rows % (storer.step_blocks * storer.side));
        }
        work.queries = 4;
        if (is_aligned) try expectFits(traits, streamed(&traits, work).?);
    };
}

test "matrices of an unknown layout are left unused, as they are for a scale that is not positive" {
    var work = example(2048, 2048, 64, 64);
    var traits = example_gpu;
    traits.matrix_layouts = @splat(null);
    try std.testing.expectEqual(0, tiled(&traits, .forward, work).side);
    for ([_]f32{ 0, -1 }) |scale| {
        work.scale = scale;
        try std.testing.expectEqual(0, tiled(&example_gpu, .forward, work).side);
    }
}

test "scores are stored in several rounds only if each has workgroups to spare" {
    // Heads, steps, and the heads of a round or 0.
    for ([_][3]u32{ .{ 12, 1024, 12 }, .{ 64, 4096, 22 }, .{ 12, 8192, 0 } }) |case| {
        var work = example(case[1], case[1], 64, 64);
        work.batch = case[0];
        const storing = Storing.of(&example_gpu, work, tiled(&example_gpu, .key_grad, work));
        try std.testing.expectEqual(case[2], if (storing) |chosen| chosen.heads else 0);
    }
}

test "the two strips of a line never meet, at any length" {
    var source: std.Random.DefaultPrng = .init(1);
    const random = source.random();
    var traits = example_gpu;
    traits.units = 1;
    for (0..300) |_| {
        var work = example(random.intRangeAtMost(u32, 1, 300), random.intRangeAtMost(u32, 1, 400), 64, 64);
        work.heads = random.intRangeAtMost(u32, 1, 3);
        work.causal = random.boolean();
        work.window = if (random.boolean()) 0 else random.intRangeAtMost(u32, 1, 150);
        const storing = Storing.of(&traits, work, tiled(&traits, .key_grad, work)).?;
        const tile = storing.query_tile;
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
                    @divFloor(last, tile.side) - @divFloor(first, tile.side) + 1;
            }
            try std.testing.expect(std.mem.max(i64, &lines) <= storing.line_blocks);
        }
    }
}
