//! Packs bf16 operands as words that hold two terms of a sum. Terms past the depth are zero on both sides, because
//! whatever else lay there might be a NaN.

const std = @import("std");
const dot = @import("../dot.zig");
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const micro = @import("micro.zig");
const F = simd.F;
const Matrix = micro.Matrix;
const lanes = simd.lanes;
const strip_rows = @import("tiles.zig").panel_side;

const Halves = @Vector(2 * lanes, u16);

/// The terms of a sum, and the words that they are padded to.
pub const Depth = struct { terms: usize, words: usize };

/// As `micro.pack`.
pub fn packRight(to: [*]f32, matrix: Matrix, depth: Depth, columns: usize, width: usize) void {
    if (matrix.hasContiguousRows()) return interleaveRows(to, matrix, depth, columns, width);
    const lines = matrix.transposed();
    var column: usize = 0;
    while (column < columns) : (column += lanes) {
        const panel = to + column / width * width * depth.words + column % width;
        var starts: [lanes]usize = undefined;
        for (&starts, column..) |*start, line| start.* = lines.rowAt(@min(line, columns - 1)).address;
        const next_lines: usize = @bitCast(lines.row_stride * lanes * @sizeOf(u16));
        var word: usize = 0;
        while (word < depth.words) : (word += lanes) {
            var square: [lanes]F = undefined;
            inline for (&square, starts) |*vector, start| {
                simd.prefetch(start +% next_lines +% word * @sizeOf(f32));
                vector.* = keepTerms(along(start, word), depth.terms - 2 * word);
            }
            simd.transpose(&square);
            inline for (square, 0..) |vector, i| {
                if (word + i < depth.words) simd.store(panel + (word + i) * width, vector);
            }
        }
    }
}

/// Takes a few rows at a time, so that both the reads and the writes come in runs.
fn interleaveRows(to: [*]f32, matrix: Matrix, depth: Depth, columns: usize, width: usize) void {
    const together: usize = if (columns <= 256) 8 else 4;
    var top: usize = 0;
    while (top < depth.words) : (top += together) {
        var column: usize = 0;
        while (column < columns) : (column += width) {
            for (top..@min(depth.words, top + together)) |word| {
                const rows: RowPair = .of(matrix, word, depth.terms);
                const later = [2]usize{ 2 * (word + together), 2 * (word + together) + 1 };
                var j: usize = 0;
                while (j < @min(width, columns - column)) : (j += lanes) {
                    if (j % (2 * lanes) == 0) inline for (later) |row| {
                        simd.prefetch(matrix.rowAt(row).from(column + j).address);
                    };
                    simd.store(to + column * depth.words + word * width + j, rows.load(column + j));
                }
            }
        }
    }
}

/// As `packRight`, from rows of f32 that are `pitch` apart.
pub fn roundRight(to: [*]f32, from: [*]const f32, pitch: usize, depth: Depth, columns: usize, width: usize) void {
    const in_turn = comptime std.simd.interlace(.{ simd.iota, simd.iota + simd.ints(lanes) });
    var column: usize = 0;
    while (column < columns) : (column += lanes) {
        const corner = to + column / width * width * depth.words + column % width;
        for (0..depth.words) |word| {
            var rows: [2]F = @splat(simd.zero);
            inline for (&rows, 0..) |*row, half| {
                const k = 2 * word + half;
                if (k < depth.terms) row.* = simd.load(from + k * pitch + column);
            }
            const halves: Halves = @bitCast(dot.roundToBf16(rows[0], rows[1]));
            simd.store(corner + word * width, @bitCast(@shuffle(u16, halves, undefined, in_turn)));
        }
    }
}

/// Where the words of a left operand go: a vector of them at a time, in strips of as many rows as AMX multiplies.
pub const Strips = struct {
    data: [*]f32,
    pitch: usize,
    /// From one vector of a row to its next, in vectors.
    step: usize,
    strip_words: usize,

    pub fn inRows(data: [*]f32, pitch: usize) Strips {
        return .{ .data = data, .pitch = pitch, .step = 1, .strip_words = strip_rows * pitch };
    }

    /// Tile after tile, in the order that they are read.
    pub fn inTiles(data: [*]f32, words: usize) Strips {
        return .{ .data = data, .pitch = lanes, .step = strip_rows, .strip_words = strip_rows * words };
    }

    inline fn at(strips: Strips, row: usize, word: usize) [*]f32 {
        const strip = strips.data + row / strip_rows * strips.strip_words;
        return strip + row % strip_rows * strips.pitch + word * strips.step;
    }

    pub fn asLeft(strips: Strips) micro.Left {
        return .{
            .data = strips.data,
            .row_stride = simd.signed(strips.pitch),
            .depth_stride = simd.signed(strips.step),
            .panel_stride = simd.signed(strips.strip_words),
        };
    }
};

/// There must be room for whole squares of vectors. Contiguous rows may be of another dtype, and are rounded.
pub fn packLeft(to: Strips, matrix: Matrix, rows: usize, depth: Depth) void {
    if (!matrix.hasContiguousRows()) return turnLeft(to, matrix, rows, depth, false);
    for (0..rows) |row| {
        const line = matrix.rowAt(row);
        var word: usize = 0;
        while (word < depth.words) : (word += lanes) simd.store(to.at(row, word), termsOf(line, word, depth.terms));
    }
}

/// The same from and to memory that is in no near cache. It writes whole tiles in turn, and prefetches.
pub fn streamLeft(to: Strips, matrix: Matrix, rows: usize, depth: Depth) void {
    if (!matrix.hasContiguousRows()) return turnLeft(to, matrix, rows, depth, true);
    const lead = 8 * lanes;
    var word: usize = 0;
    while (word < depth.words) : (word += lanes) {
        for (0..rows) |row| {
            const line = matrix.rowAt(row);
            simd.prefetch(line.from(lead + 2 * word).address);
            if (line.dtype == .f32) simd.prefetch(line.from(lead + 2 * word + lanes).address);
            simd.prefetchToWrite(@intFromPtr(to.at(row, word + lanes)));
            simd.store(to.at(row, word), termsOf(line, word, depth.terms));
        }
    }
}

fn turnLeft(to: Strips, matrix: Matrix, rows: usize, depth: Depth, prefetches: bool) void {
    const next_columns: usize = @bitCast(matrix.column_stride * 2 * lanes * @sizeOf(u16));
    var word: usize = 0;
    while (word < depth.words) : (word += lanes) {
        var columns: [lanes]RowPair = undefined;
        for (&columns, word..) |*pair, index| pair.* = .of(matrix.transposed(), index, depth.terms);
        var row: usize = 0;
        while (row < rows) : (row += lanes) {
            // Two squares read the same cache lines, so each prefetches for one row of every pair.
            if (prefetches) for (&columns, 0..) |*pair, i| {
                simd.prefetch(@intFromPtr((if (row % strip_rows == 0) pair.even else pair.odd) + row) +% next_columns);
                simd.prefetchToWrite(@intFromPtr(to.at(row, word + lanes) + i * to.pitch));
            };
            var square: [lanes]F = undefined;
            inline for (&square, &columns) |*vector, *pair| vector.* = pair.load(row);
            simd.transpose(&square);
            inline for (square, 0..) |vector, i| simd.store(to.at(row, word) + i * to.pitch, vector);
        }
    }
}

inline fn termsOf(line: Floats, word: usize, terms: usize) F {
    const words = if (line.dtype == .bf16) along(line.address, word) else roundedAlong(line, word);
    return keepTerms(words, terms - 2 * word);
}

/// Words of a line whose terms are contiguous, from `word` on.
inline fn along(line: usize, word: usize) F {
    return @as(*align(1) const F, @ptrFromInt(line + word * @sizeOf(f32))).*;
}

inline fn roundedAlong(line: Floats, word: usize) F {
    return @bitCast(dot.roundToBf16(line.load(2 * word), line.load(2 * word + lanes)));
}

inline fn keepTerms(words: F, count: usize) F {
    if (count >= 2 * lanes) return words;
    const inside = std.simd.iota(u16, 2 * lanes) < @as(Halves, @splat(@intCast(count)));
    return @bitCast(simd.select(inside, @as(Halves, @bitCast(words)), @as(Halves, @splat(0))));
}

/// The two rows that make one word of every column.
const RowPair = struct {
    even: [*]const u16,
    odd: [*]const u16,
    /// Clears the halves that are past the depth.
    mask: u32,

    inline fn of(matrix: Matrix, word: usize, terms: usize) RowPair {
        return .{
            .even = @ptrFromInt(matrix.rowAt(@min(2 * word, terms - 1)).address),
            .odd = @ptrFromInt(matrix.rowAt(@min(2 * word + 1, terms - 1)).address),
            .mask = if (2 * word + 1 < terms) 0xffff_ffff else if (2 * word < terms) 0xffff else 0,
        };
    }

    inline fn load(pair: *const RowPair, column: usize) F {
        const even: simd.U = simd.load(pair.even + column);
        const odd: simd.U = simd.load(pair.odd + column);
        return @bitCast((even | odd << @splat(16)) & simd.words(pair.mask));
    }
};
