//! Attention for a block with too few rows to fill the lanes, as when decoding with a cache. Memory is the limit, so
//! keys and values are streamed once, in their own dtype, past up to four rows at a time. The lanes run along the width
//! in both products, and along the keys in between.

const std = @import("std");
const Matrix = @import("../gemm/micro.zig").Matrix;
const Range = @import("../gemm/product.zig").Range;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Sums = @import("forward.zig").Sums;
const groups = @import("group.zig");
const by_key = @import("weights.zig").Of(F);
const F = simd.F;
const lanes = simd.lanes;

const max_rows = lanes;
const pass_rows = 4;
/// Further passes find this many keys in a near cache.
const block_keys = 512;
/// Half of the registers hold sums.
const tile_sums = if (simd.isa == .avx512 or simd.isa == .neon) 16 else 8;
/// How far ahead of its use a 16-bit key or value is fetched. With f32 the processor keeps up unasked.
const fetch_bytes = 8192;
/// One cache line.
const fetch_columns = 32;

pub const Buffers = extern struct {
    queries: [max_rows * groups.max_width]f32,
    scores: [max_rows][block_keys]f32,
    mask: [block_keys]f32,
};

/// A block of keys or values.
const Stream = struct {
    first: usize,
    row_bytes: usize,
    count: usize,
    width: usize,
    /// Bytes from a row to the one that is fetched while it is used.
    lead: usize,

    fn of(matrix: Matrix, count: usize, width: usize) Stream {
        const first = matrix.elements.address;
        const row_bytes = matrix.from(1, 0).elements.address - first;
        const rows_ahead = simd.divCeil(fetch_bytes, matrix.from(0, width).elements.address - first);
        return .{
            .first = first,
            .row_bytes = row_bytes,
            .count = count,
            .width = width,
            .lead = rows_ahead * row_bytes,
        };
    }

    inline fn row(stream: Stream, comptime dtype: storage.Float, index: usize) storage.Floats {
        return .{ .address = stream.first + index * stream.row_bytes, .dtype = dtype };
    }
};

/// Each pass costs a sum across lanes for every score, which pays only if the other way would leave lanes empty.
pub fn suits(rows: usize, width: usize) bool {
    return rows <= max_rows / 2 or (rows <= max_rows and rows * 4 < width);
}

pub fn attend(block: *const groups.Block, all_keys: Range, sums: *Sums, worker: *Worker) void {
    const buffers: *Buffers = @ptrCast(&worker.tile);
    const group = block.group;
    const work = group.work;
    const out_pitch = simd.padded(work.value_width);
    const rows = readQueries(block, buffers);
    simd.fill(&sums.rows, rows * out_pitch, 0);
    var running: [max_rows]by_key.Running = undefined;
    for (running[0..block.count]) |*own| own.* = .{};

    for (0..simd.divCeil(all_keys.count, block_keys)) |piece| {
        var keys: Range = .piece(piece, block_keys, all_keys.count);
        keys.first += all_keys.first;
        multiplyKeys(group, rows, keys, buffers);
        for (running[0..block.count], 0..) |*own, row| {
            const shrink = weigh(block, row, keys, own, buffers);
            var i = row * out_pitch;
            while (piece > 0 and i < (row + 1) * out_pitch) : (i += lanes) {
                simd.store(sums.rows[i..].ptr, simd.load(sums.rows[i..].ptr) * shrink);
            }
        }
        const value_stream: Stream = .of(group.values(keys.first), keys.count, work.value_width);
        inPasses(addValues, rows, .of(work.v.dtype), value_stream, &sums.rows, buffers);
    }
    for (running[0..block.count], 0..) |own, row| {
        sums.largest[row] = own.largest[0];
        sums.totals[row] = simd.sum(own.sum);
    }
}

/// The scaled products with a tile's keys, a line for each, with the very bits that `attend` took the log sums of.
pub fn productLines(block: *const groups.Block, keys: Range, lines: [*]f32, buffers: *Buffers) void {
    multiplyKeys(block.group, readQueries(block, buffers), keys, buffers);
    storage.transposeInto(lines, groups.block_rows, .of(&buffers.scores[0]), block_keys, block.count, keys.count);
}

/// Returns how many rows the passes take: three take the pass for four, with zeros for the last.
fn readQueries(block: *const groups.Block, buffers: *Buffers) usize {
    const work = block.group.work;
    const pitch = simd.padded(work.width);
    const rows = block.count + @intFromBool(block.count % pass_rows == 3);
    block.read(&buffers.queries, block.group.input(work.q, work.width), work.scale);
    simd.fill(buffers.queries[block.count * pitch ..].ptr, (rows - block.count) * pitch, 0);
    return rows;
}

fn multiplyKeys(group: groups.Group, rows: usize, keys: Range, buffers: *Buffers) void {
    const stream: Stream = .of(group.keys(keys.first), keys.count, group.work.width);
    inPasses(addDots, rows, .of(group.work.k.dtype), stream, &buffers.queries, buffers);
}

/// `data` has a row of whole vectors for each row of scores.
inline fn inPasses(
    comptime pass: anytype,
    rows: usize,
    dtype: storage.Float,
    stream: Stream,
    data: [*]f32,
    buffers: *Buffers,
) void {
    var row: usize = 0;
    while (row < rows) : (row += pass_rows) switch (@min(pass_rows, rows - row)) {
        inline 1, 2, 4 => |count| switch (dtype) {
            inline else => |known| {
                pass(count, known, stream, data + row * simd.padded(stream.width), buffers.scores[row..].ptr);
            },
        },
        else => unreachable,
    };
}

/// Turns a row's products into weights. Returns the factor by which its earlier sums shrink.
fn weigh(block: *const groups.Block, row: usize, keys: Range, running: *by_key.Running, buffers: *Buffers) F {
    const work = block.group.work;
    const scores = @as([*]F, @ptrCast(@alignCast(&buffers.scores[row])))[0..simd.divCeil(keys.count, lanes)];
    if (work.softcap > 0) for (scores) |*score| {
        score.* = by_key.squashed(score.*, work.softcap) * simd.splat(work.softcap);
    };
    if (work.mask) |mask| {
        block.readMask(&buffers.mask, row, keys);
        for (scores, 0..) |*score, i| {
            score.* = by_key.masked(score.*, simd.load(buffers.mask[i * lanes ..].ptr), mask.dtype == .bool);
        }
    }
    const first = simd.ints(block.firsts[row] - @as(i32, @intCast(keys.first)));
    const end = simd.ints(@min(block.ends[row] - @as(i32, @intCast(keys.first)), @as(i32, @intCast(keys.count))));
    var largest = running.largest;
    for (scores, 0..) |*score, i| {
        score.* = by_key.within(score.*, simd.iota + simd.ints(@intCast(i * lanes)), first, end);
        largest = simd.larger(score.*, largest);
    }
    const shift, const shrink = running.advance(simd.splat(simd.fold(largest, simd.larger)));
    var sum = simd.zero;
    for (scores) |*score| {
        score.* = by_key.expOfNegative(score.* - shift);
        sum += score.*;
    }
    running.sum += sum;
    if (work.seeds != null) for (scores, 0..) |*score, i| {
        const places = @as(simd.U, @bitCast(simd.iota)) + simd.words(@intCast(keys.first + i * lanes));
        score.* = simd.select(by_key.isKept(simd.words(block.seeds[row]), places, work.keptFrom()), score.*, simd.zero);
    };
    return shrink;
}

noinline fn addDots(
    comptime rows: usize,
    comptime dtype: storage.Float,
    keys: Stream,
    queries: [*]const f32,
    scores: [*][block_keys]f32,
) void {
    const across: usize = @min(8, tile_sums / rows);
    const pitch = simd.padded(keys.width);
    const whole = keys.width / lanes * lanes;
    var key: usize = 0;
    while (key < keys.count) : (key += across) {
        var lines: [across]storage.Floats = undefined;
        inline for (&lines, 0..) |*line, j| line.* = keys.row(dtype, @min(key + j, keys.count - 1));
        var column: usize = 0;
        while (dtype != .f32 and column < keys.width) : (column += fetch_columns) {
            inline for (lines) |line| simd.prefetch(line.from(column).address + keys.lead);
        }
        var sums: [rows * across]F = @splat(simd.zero);
        column = 0;
        inline for (.{ whole, keys.width }, .{ false, true }) |end, is_tail| while (column < end) : (column += lanes) {
            inline for (lines, 0..) |line, j| {
                const loaded = line.loadAs(dtype, column);
                const vector = if (is_tail) simd.keepFirst(loaded, end - column, simd.zero) else loaded;
                inline for (0..rows) |i| {
                    const query = simd.load(queries + i * pitch + column);
                    sums[i * across + j] = simd.mulAdd(query, vector, sums[i * across + j]);
                }
            }
        };
        const totals = simd.sumEach(sums.len, sums);
        inline for (0..rows) |i| scores[i][key..][0..across].* = std.simd.extract(totals, i * across, across);
    }
}

noinline fn addValues(
    comptime rows: usize,
    comptime dtype: storage.Float,
    values: Stream,
    out: [*]f32,
    weights: [*]const [block_keys]f32,
) void {
    const pitch = simd.padded(values.width);
    var column: usize = 0;
    comptime var vectors: usize = @min(8, tile_sums / rows);
    inline while (vectors > 0) : (vectors /= 2) while (column + vectors * lanes <= pitch) {
        var sums: [rows][vectors]F = @splat(@splat(simd.zero));
        for (0..values.count) |key| {
            const line = values.row(dtype, key).from(column);
            inline for (0..vectors) |j| {
                const starts_line = j * lanes % fetch_columns == 0;
                if (dtype != .f32 and starts_line) simd.prefetch(line.from(j * lanes).address + values.lead);
                const vector = line.loadAs(dtype, j * lanes);
                inline for (&sums, 0..) |*row, i| row[j] = simd.mulAdd(simd.splat(weights[i][key]), vector, row[j]);
            }
        }
        inline for (sums, 0..) |row, i| inline for (row, 0..) |sum, j| {
            const to = out + i * pitch + column + j * lanes;
            simd.store(to, simd.load(to) + sum);
        };
        column += vectors * lanes;
    };
}
