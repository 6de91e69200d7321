//! A few vectors times a matrix. The matrix is used so little that packing it would cost more than the
//! arithmetic, so it is streamed once, in its own dtype and along its own rows.

const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const micro = @import("micro.zig");
const F = simd.F;
const lanes = simd.lanes;

pub const max_rows = 4;
/// Rows of the matrix that are read side by side.
const streams = 4;
/// Rows whose sums fit the registers together.
const together = if (simd.isa == .avx512 or simd.isa == .neon) 4 else 2;

/// Of a block, whose terms are added up in f32. Dot products share them among the lanes, and gain by reading long
/// runs, so they go as deep as leaves `rows` vectors in the L1 cache.
pub fn maxDepth(rows: usize, matrix: micro.Matrix) usize {
    if (matrix.row_stride != 1) return 1024;
    return @min(512 * lanes, @as(usize, if (rows == 1) 8192 else if (rows == 2) 4096 else 2048));
}

/// As `micro.multiply`, with `left` as f32 rows `pitch` apart. Any number of rows is right, but each
/// `together` of them take their own pass over the matrix, so the matrix should then fit a cache.
pub fn multiply(size: micro.Size, left: [*]const f32, pitch: usize, matrix: micro.Matrix, out: micro.Out) void {
    var row: usize = 0;
    while (row < size.rows) : (row += together) {
        const a = left + row * pitch;
        const c = out.data + row * out.pitch;
        switch (@min(together, size.rows - row)) {
            inline 1...together => |rows| switch (matrix.elements.dtype) {
                inline else => |dtype| {
                    if (!out.accumulate) for (0..rows) |i| simd.fill(c + i * out.pitch, simd.padded(size.columns), 0);
                    // The two round differently, so the choice must not rest on the columns, which threads share out.
                    if (matrix.row_stride == 1 and (matrix.column_stride != 1 or size.depth > 1)) {
                        addDots(rows, dtype, false, size, a, pitch, matrix, c, out.pitch);
                    } else addScaledRows(rows, dtype, size, a, pitch, matrix, c, out.pitch);
                },
            },
            else => unreachable,
        }
    }
}

/// As `micro.multiplyPairs`, for a bf16 matrix whose columns are contiguous and whole words.
pub fn multiplyPairs(size: micro.Size, left: [*]const f32, pitch: usize, matrix: micro.Matrix, out: micro.Out) void {
    for (0..size.rows) |row| simd.fill(out.data + row * out.pitch, simd.padded(size.columns), 0);
    switch (size.rows) {
        inline 1...max_rows => |rows| addDots(rows, .f32, true, size, left, pitch, matrix, out.data, out.pitch),
        else => unreachable,
    }
}

fn addDots(
    comptime rows: usize,
    comptime dtype: storage.Float,
    comptime paired: bool,
    size: micro.Size,
    a: [*]const f32,
    a_pitch: usize,
    matrix: micro.Matrix,
    c: [*]f32,
    c_pitch: usize,
) void {
    var column: usize = 0;
    while (column < size.columns) : (column += streams) {
        var lines: [streams]storage.Floats = undefined;
        inline for (&lines, 0..) |*line, j| line.* = matrix.from(0, @min(column + j, size.columns - 1)).elements;
        var sums: [rows][streams]F = @splat(@splat(simd.zero));
        var k: usize = 0;
        while (k + lanes <= size.depth) : (k += lanes) {
            inline for (lines, 0..) |line, j| {
                const vector = line.loadAs(dtype, k);
                inline for (&sums, 0..) |*row, i| {
                    row[j] = micro.addProduct(paired, row[j], simd.load(a + i * a_pitch + k), vector);
                }
            }
        }
        if (k < size.depth) {
            inline for (lines, 0..) |line, j| {
                const vector = line.loadAs(dtype, k);
                inline for (&sums, 0..) |*row, i| {
                    const terms = micro.addProduct(paired, simd.zero, simd.load(a + i * a_pitch + k), vector);
                    row[j] += simd.keepFirst(terms, size.depth - k, simd.zero);
                }
            }
        }
        inline for (sums, 0..) |row, i| {
            inline for (row, 0..) |sum, j| c[i * c_pitch + column + j] += simd.sum(sum);
        }
    }
}

fn addScaledRows(
    comptime rows: usize,
    comptime dtype: storage.Float,
    size: micro.Size,
    a: [*]const f32,
    a_pitch: usize,
    matrix: micro.Matrix,
    c: [*]f32,
    c_pitch: usize,
) void {
    var k: usize = 0;
    inline for (.{ streams, 1 }) |count| {
        while (k + count <= size.depth) : (k += count) {
            var lines: [count]storage.Floats = undefined;
            var factors: [rows][count]F = undefined;
            inline for (&lines, 0..) |*line, j| {
                line.* = matrix.from(k + j, 0).elements;
                inline for (&factors, 0..) |*row, i| row[j] = simd.splat(a[i * a_pitch + k + j]);
            }
            var column: usize = 0;
            while (column < size.columns) : (column += lanes) {
                inline for (factors, 0..) |row, i| {
                    var sum = lines[0].loadAs(dtype, column) * row[0];
                    inline for (1..count) |j| sum = simd.mulAdd(lines[j].loadAs(dtype, column), row[j], sum);
                    simd.store(c + i * c_pitch + column, simd.load(c + i * c_pitch + column) + sum);
                }
            }
        }
    }
}
