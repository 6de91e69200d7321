//! A few vectors times a matrix. The matrix is used so little that packing it would cost more than the
//! arithmetic, so it is streamed once, in its own dtype and along its own rows.

const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const micro = @import("micro.zig");
const F = simd.F;
const lanes = simd.lanes;

pub const max_rows = 4;
/// The same for a large 16-bit matrix that is read along its depth, which packing would have to transpose and widen.
pub const max_dotted_rows = 32;
/// And for one in f32 that gets no packed copy.
pub const max_dotted_f32_rows = if (simd.isa == .avx512) 16 else 24;
/// Rows of the matrix that are read side by side.
const streams = 4;
/// Rows whose sums fit the registers together.
const together = if (simd.isa == .avx512 or simd.isa == .neon) 4 else 2;
/// Columns that all the rows meet before the next are read, so that they come from memory only once.
const swept_columns = 12;
/// How far ahead a stream is prefetched.
const lead_bytes = 1024;

/// Of a block, whose terms are added up in f32. Dot products share them among the lanes, and gain by reading long
/// runs, so they go as deep as leaves `rows` vectors in the L1 cache.
pub fn maxDepth(rows: usize, matrix: micro.Matrix) usize {
    if (matrix.row_stride != 1) return 1024;
    const fitting: usize = if (rows == 1) 8192 else if (rows == 2) 4096 else if (rows <= max_rows) 2048 else 1024;
    return @min(512 * lanes, fitting);
}

/// As `micro.multiply`, with `left` as f32 rows `pitch` apart. Any number of rows is right, but unless the matrix lies
/// along its depth, each `together` of them take their own pass over it, so it should then fit a cache.
pub fn multiply(size: micro.Size, left: [*]const f32, pitch: usize, matrix: micro.Matrix, out: micro.Out) void {
    if (!out.accumulate) for (0..size.rows) |i| simd.fill(out.data + i * out.pitch, simd.padded(size.columns), 0);
    switch (matrix.elements.dtype) {
        // The two round differently, so the choice must not rest on the columns, which threads share out.
        inline else => |dtype| if (matrix.row_stride == 1 and (matrix.column_stride != 1 or size.depth > 1)) {
            addAllDots(dtype, false, size, left, pitch, matrix, out);
        } else for (0..simd.divCeil(size.rows, together)) |pass| {
            const a, const c = .{ left + pass * together * pitch, out.data + pass * together * out.pitch };
            switch (@min(together, size.rows - pass * together)) {
                inline 1...together => |rows| addScaledRows(rows, dtype, size, a, pitch, matrix, c, out.pitch),
                else => unreachable,
            }
        },
    }
}

/// As `micro.multiplyPairs`, for a bf16 matrix whose columns are contiguous and whole words.
pub fn multiplyPairs(size: micro.Size, left: [*]const f32, pitch: usize, matrix: micro.Matrix, out: micro.Out) void {
    for (0..size.rows) |row| simd.fill(out.data + row * out.pitch, simd.padded(size.columns), 0);
    addAllDots(.f32, true, size, left, pitch, matrix, out);
}

fn addAllDots(
    comptime dtype: storage.Float,
    comptime paired: bool,
    size: micro.Size,
    left: [*]const f32,
    pitch: usize,
    matrix: micro.Matrix,
    out: micro.Out,
) void {
    const is_swept = size.rows > max_rows;
    const sweep = if (is_swept) swept_columns else size.columns;
    const column_bytes = matrix.from(0, 1).elements.address -% matrix.elements.address;
    const is_gapless = column_bytes == size.depth * dtype.size();
    const lead = if (is_swept) sweep *% column_bytes else if (is_gapless) lead_bytes else column_bytes;
    var column: usize = 0;
    while (column < size.columns) : (column += sweep) {
        const swept: Columns = .{
            .matrix = matrix.from(0, column),
            .count = @min(sweep, size.columns - column),
            .depth = size.depth,
            .lead = lead,
        };
        var row: usize = 0;
        while (row < size.rows) : (row += max_rows) {
            const a, const c = .{ left + row * pitch, out.data + row * out.pitch + column };
            switch (@min(max_rows, size.rows - row)) {
                inline 1...max_rows => |rows| addDots(rows, dtype, paired, swept, a, pitch, c, out.pitch),
                else => unreachable,
            }
        }
    }
}

/// Contiguous columns. As each byte is read, the one `lead` further on is prefetched.
const Columns = struct { matrix: micro.Matrix, count: usize, depth: usize, lead: usize };

/// Each stream takes a stretch of the columns, because memory gives a core more from places that are far apart.
fn addDots(
    comptime rows: usize,
    comptime dtype: storage.Float,
    comptime paired: bool,
    columns: Columns,
    a: [*]const f32,
    a_pitch: usize,
    c: [*]f32,
    c_pitch: usize,
) void {
    @setEvalBranchQuota(20_000);
    simd.alignStack();
    const across: usize = if (rows <= together) streams else 3;
    const line_vectors: usize = comptime @min(lanes / 2, 64 / (lanes * dtype.size()));
    const stretch = simd.divCeil(columns.count, across);
    for (0..stretch) |column| {
        var lines: [across]storage.Floats = undefined;
        inline for (&lines, 0..) |*line, j| {
            line.* = columns.matrix.from(0, @min(j * stretch + column, columns.count - 1)).elements;
        }
        var sums: [rows * across]F = @splat(simd.zero);
        var k: usize = 0;
        inline for (.{ line_vectors, 1 }) |vectors| while (k + vectors * lanes <= columns.depth) {
            inline for (lines) |line| simd.prefetchNear(line.address +% columns.lead +% k * dtype.size());
            inline for (0..vectors) |_| {
                var weights: [across]F = undefined;
                inline for (&weights, lines) |*vector, line| vector.* = line.loadAs(dtype, k);
                inline for (0..rows) |i| {
                    const factors = simd.load(a + i * a_pitch + k);
                    inline for (sums[i * across ..][0..across], weights) |*sum, vector| {
                        sum.* = micro.addProduct(paired, sum.*, factors, vector);
                    }
                }
                k += lanes;
            }
        };
        if (k < columns.depth) inline for (lines, 0..) |line, j| {
            const vector = line.loadAs(dtype, k);
            inline for (0..rows) |i| {
                const terms = micro.addProduct(paired, simd.zero, simd.load(a + i * a_pitch + k), vector);
                sums[i * across + j] += simd.keepFirst(terms, columns.depth - k, simd.zero);
            }
        };
        const totals: [sums.len]f32 = simd.sumEach(sums.len, sums);
        inline for (0..across) |j| if (j * stretch + column < columns.count) {
            inline for (0..rows) |i| c[i * c_pitch + j * stretch + column] += totals[i * across + j];
        };
    }
}

/// Each stream takes a stretch of the depth, and prefetches its next row.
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
    const stretch = size.depth / streams;
    const row_bytes = matrix.from(1, 0).elements.address -% matrix.elements.address;
    inline for (.{ streams, 1 }, .{ 0, streams * stretch }, .{ stretch, size.depth }) |count, first, end| {
        for (first..end) |k| {
            var lines: [count]storage.Floats = undefined;
            var factors: [rows][count]F = undefined;
            inline for (&lines, 0..) |*line, j| {
                line.* = matrix.from(k + j * stretch, 0).elements;
                inline for (&factors, 0..) |*row, i| row[j] = simd.splat(a[i * a_pitch + k + j * stretch]);
            }
            var column: usize = 0;
            while (column < size.columns) : (column += lanes) {
                inline for (lines) |line| simd.prefetchNear(line.address +% row_bytes +% column * dtype.size());
                inline for (factors, 0..) |row, i| {
                    var sum = lines[0].loadAs(dtype, column) * row[0];
                    inline for (1..count) |j| sum = simd.mulAdd(lines[j].loadAs(dtype, column), row[j], sum);
                    simd.store(c + i * c_pitch + column, simd.load(c + i * c_pitch + column) + sum);
                }
            }
        }
    }
}
