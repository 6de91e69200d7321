//! The scores of a block of rows against a block of keys.
//!
//! Scores are held transposed, a line for each key. Keys and values are then left operands, which need no
//! packing, and softmax runs down the columns, with a row in each lane and no sums across lanes.

const Range = @import("../gemm/product.zig").Range;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const groups = @import("group.zig");
const weights = @import("weights.zig");
const Block = groups.Block;
const block_rows = groups.block_rows;
const lanes = simd.lanes;
const signed = simd.signed;

/// A tile of scores takes 12 KiB, or 24 with AVX-512.
pub const block_keys = 96;

/// A value for each row of a block. Lanes past the last row hold anything, and are never written out.
pub const Line = @Vector(block_rows, f32);
pub const by_row = weights.Of(Line);
const by_vector = weights.Of(simd.F);

pub fn Lines(comptime count: usize) type {
    return [count * block_rows]f32;
}

pub inline fn linesOf(data: [*]f32, count: usize) []align(64) Line {
    return @as([*]align(64) Line, @ptrCast(@alignCast(data)))[0..count];
}

/// From a block's rows, of whole vectors each, to a line for each of their columns.
pub fn toLines(lines: [*]f32, rows: [*]const f32, count: usize, width: usize) void {
    storage.transposeInto(lines, block_rows, .of(rows), signed(simd.padded(width)), count, width);
}

pub fn toRows(rows: [*]f32, lines: [*]const f32, count: usize, width: usize) void {
    storage.transposeInto(rows, simd.padded(width), .of(lines), block_rows, width, count);
}

/// Turns products, times `factor`, into scores. Under a softcap, `slopes` gets the derivative of that step.
/// `spare` has room for two tiles.
pub fn finishScores(
    block: *const Block,
    scores: [*]f32,
    factor: f32,
    keys: Range,
    slopes: ?[*]f32,
    spare: [*]f32,
) void {
    const work = block.group.work;
    const lines = linesOf(scores, keys.count);
    if (factor != 1) for (lines) |*line| {
        line.* *= by_row.splat(factor);
    };
    if (work.softcap > 0) for (lines, 0..) |*line, key| {
        const share = by_row.squashed(line.*, work.softcap);
        line.* = share * by_row.splat(work.softcap);
        if (slopes) |kept| linesOf(kept, keys.count)[key] = simd.mulAdd(-share, share, by_row.splat(1));
    };
    if (work.mask) |mask| {
        const by_key = spare + block_rows * block_keys;
        const alike = mask.strides[2] == 0 and (mask.strides[1] == 0 or block.group.size == 1);
        for (0..if (alike) 1 else block.count) |row| block.readMask(spare + row * block_keys, row, keys);
        if (!alike) storage.transposeInto(by_key, block_rows, .of(spare), block_keys, block.count, keys.count);
        for (0..keys.count) |key| {
            var row: usize = 0;
            while (row < block.count) : (row += lanes) {
                const cell = key * block_rows + row;
                const given = if (alike) simd.splat(spare[key]) else simd.load(by_key + cell);
                simd.store(scores + cell, by_vector.masked(simd.load(scores + cell), given, mask.dtype == .bool));
            }
        }
    }
    // Every row sees the keys between these two.
    const from = @min(keys.count, @as(usize, @intCast(block.firsts[block.count - 1])) -| keys.first);
    const to = @max(from, @min(keys.count, @as(usize, @intCast(block.ends[0])) -| keys.first));
    for ([_][2]usize{ .{ 0, from }, .{ to, keys.count } }) |edge| for (edge[0]..edge[1]) |key| {
        lines[key] = by_row.within(lines[key], @splat(@intCast(keys.first + key)), block.firsts, block.ends);
    };
}

pub inline fn isKept(block: *const Block, key: usize, kept_from: u32) @Vector(block_rows, bool) {
    return by_row.isKept(block.seeds, @splat(@intCast(key)), kept_from);
}
