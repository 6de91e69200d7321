//! The microkernel behind every product: 6 rows by one panel of columns, held in registers.
//!
//! A panel is 2 vectors wide where there are 16 registers and 4 where there are 32, which leaves 12 or
//! 24 independent sums: enough to hide the latency of two FMA units. The left operand is broadcast an
//! element at a time, so it can be read where it lies, with any strides. Only the right one is packed.

const std = @import("std");
const Upcoming = @import("../../interface.zig").Upcoming;
const dot = @import("../dot.zig");
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const F = simd.F;
const lanes = simd.lanes;
const prefetch = simd.prefetch;
const signed = simd.signed;

pub const panel_rows = 6;
const panel_vectors = if (simd.isa == .avx512 or simd.isa == .neon) 4 else 2;
pub const panel_columns = panel_vectors * lanes;

pub const Left = struct {
    data: [*]const f32,
    row_stride: isize,
    depth_stride: isize,
    /// From the rows of one microkernel to the next, if packing has made them separate pieces.
    panel_stride: ?isize = null,
};

/// Element (k, column) is at `column / panel_columns * panel_stride + k * depth_stride + column % panel_columns`.
pub const Right = struct {
    data: [*]const f32,
    depth_stride: isize,
    panel_stride: usize,

    pub fn rowMajor(data: [*]const f32, pitch: isize) Right {
        return .{ .data = data, .depth_stride = pitch, .panel_stride = panel_columns };
    }
};

/// Rows are written as whole vectors.
pub const Out = struct { data: [*]f32, pitch: usize, accumulate: bool = false };

pub const Size = struct { rows: usize, columns: usize, depth: usize };

/// Memory that will be needed soon. The kernel prefetches it bit by bit, so that the wait for it is
/// hidden behind arithmetic.
pub const Ahead = struct {
    address: usize = 0,
    /// Bytes to advance for each `prefetch_depth` steps of a kernel.
    step: usize = 0,
    /// If set, it is instead the left operand's next rows.
    follows_left: bool = false,
    /// While any of this is left, it comes first.
    upcoming: ?*Upcoming = null,
    results: Results = .{},
    /// Of operands that will be copied next.
    rows: [2]Rows = @splat(.{}),

    /// Rows of a matrix, of which a few are prefetched before each run of a microkernel. Some processors drop
    /// much of such a burst, so `spread` is better where it can serve. AMX takes them a few cache lines at a time.
    pub const Rows = struct {
        matrix: Matrix = undefined,
        remaining: usize = 0,
        columns: usize = 0,
        each_time: usize = 0,
        /// What `trickle` has left of the row that it is in.
        address: usize = 0,
        end: usize = 0,

        /// Whichever way the corner of `matrix` is contiguous.
        pub fn over(matrix: Matrix, rows: usize, columns: usize, calls: usize) Rows {
            const turned = !matrix.hasContiguousRows();
            const count = if (turned) columns else rows;
            return .{
                .matrix = if (turned) matrix.transposed() else matrix,
                .remaining = count,
                .columns = if (turned) rows else columns,
                .each_time = simd.divCeil(count, calls),
            };
        }

        /// For `trickle`, which is to be called `steps` times.
        pub fn byLines(rows: Rows, steps: usize) Rows {
            var paced = rows;
            if (rows.isGapless()) paced.columns, paced.remaining = .{ rows.columns * rows.remaining, 1 };
            const first = rows.matrix.elements;
            const is_aligned = (first.address | first.dtype.size() * @abs(rows.matrix.row_stride)) % 64 == 0;
            const lines = simd.divCeil(paced.columns * first.dtype.size(), 64) + @intFromBool(!is_aligned);
            paced.each_time = simd.divCeil(paced.remaining * lines, steps);
            return paced;
        }

        /// Prefetches `each_time` cache lines.
        pub inline fn trickle(rows: *Rows) void {
            var address = rows.address;
            for (0..rows.each_time) |_| {
                if (address >= rows.end) address = rows.startRow() orelse return;
                prefetch(address);
                address += 64;
            }
            rows.address = address;
        }

        noinline fn startRow(rows: *Rows) ?usize {
            if (rows.remaining == 0) {
                rows.each_time = 0;
                return null;
            }
            const first = rows.matrix.rowAt(0);
            rows.end = first.from(rows.columns).address;
            rows.matrix = rows.matrix.from(1, 0);
            rows.remaining -= 1;
            return first.address / 64 * 64;
        }

        pub fn isGapless(rows: Rows) bool {
            return rows.matrix.row_stride == rows.columns and rows.matrix.row_picks == null;
        }

        noinline fn fetch(rows: *Rows) void {
            const count = @min(rows.each_time, rows.remaining);
            rows.matrix.prefetchRows(count, rows.columns, false);
            rows.matrix = rows.matrix.from(count, 0);
            rows.remaining -= count;
        }
    };

    /// Shares the six rows after these `rows` among the `panels` that are multiplied by them.
    inline fn followLeft(
        ahead: *Ahead,
        left: *const Left,
        rows: usize,
        depth: usize,
        panel: usize,
        panels: usize,
    ) void {
        const next = simd.offset(left.data, signed(rows) * left.row_stride);
        if (left.row_stride == depth) {
            if (panel > 0) return;
            ahead.address = @intFromPtr(next);
            ahead.step = simd.divCeil(prefetch_depth * @sizeOf(f32) * panel_rows, panels);
            return;
        }
        ahead.address = @intFromPtr(simd.offset(next, signed(@min(panel, panel_rows - 1)) * left.row_stride));
        ahead.step = prefetch_depth * @sizeOf(f32);
        if (panels + panel < panel_rows) {
            const row = @intFromPtr(simd.offset(next, signed(panels + panel) * left.row_stride));
            for (0..simd.divCeil(depth, 16)) |line| prefetch(row +% line * 64);
        }
    }

    /// Takes as much of it as one run of a microkernel can prefetch.
    noinline fn followUpcoming(ahead: *Ahead, upcoming: *Upcoming, depth: usize) void {
        const chances = depth / unroll * (unroll / prefetch_depth);
        if (upcoming.count == 0 or chances == 0) {
            ahead.upcoming, ahead.step = .{ null, 0 };
            return;
        }
        const range = &upcoming.ranges[upcoming.count - 1];
        const bytes = @min(range.bytes, 64 * chances);
        ahead.address, ahead.step = .{ range.address, simd.divCeil(bytes, chances) };
        range.address += bytes;
        range.bytes -= bytes;
        if (range.bytes == 0) upcoming.count -= 1;
    }

    pub inline fn fetchRows(ahead: *Ahead) void {
        inline for (&ahead.rows) |*rows| if (rows.remaining > 0) rows.fetch();
    }

    /// Has `count` elements prefetched in place of the left operand's rows.
    pub fn spread(ahead: *Ahead, elements: storage.Floats, count: usize, size: Size) void {
        ahead.address = elements.address;
        ahead.step = over(elements.address, count * elements.dtype.size(), size).step;
        ahead.follows_left = false;
    }

    /// Spreads `bytes` over products that add up to `size`.
    pub fn over(address: usize, bytes: usize, size: Size) Ahead {
        const chances = simd.divCeil(size.rows, panel_rows) * simd.divCeil(size.columns, panel_columns) *
            (size.depth / unroll) * (unroll / prefetch_depth);
        return .{ .address = address, .step = if (chances == 0) 0 else @min(64, simd.divCeil(bytes, chances)) };
    }
};

/// A tensor that the epilogue will read or write in step with the results. Its elements have `size` bytes.
pub const Stream = extern struct { address: usize, size: usize, written: bool };

/// Where the next rows of results lie in the epilogue's tensors.
pub const Results = struct {
    streams: []const Stream = &.{},
    /// Elements from their start to the results' corner, and from one row to the next.
    corner: usize = 0,
    pitch: usize = 0,
    /// As in `Matrix`.
    row_picks: ?[*]const u32 = null,

    pub inline fn skipRows(results: *Results, rows: usize) void {
        if (results.row_picks) |*picks| picks.* += rows else results.corner += rows * results.pitch;
    }

    pub inline fn fetch(results: *const Results, rows: usize, column: usize, comptime columns: usize) void {
        if (results.streams.len > 0) results.fetchStreams(rows, column, columns);
    }

    noinline fn fetchStreams(results: *const Results, rows: usize, column: usize, comptime columns: usize) void {
        for (results.streams) |stream| for (0..rows) |row| {
            const line: usize = if (results.row_picks) |picks| picks[row] else row;
            const first = stream.address + (results.corner + line * results.pitch + column) * stream.size;
            inline for (0..(columns + 15) / 16) |i| if (i * 64 < columns * stream.size) {
                if (stream.written) simd.prefetchToWrite(first + i * 64) else prefetch(first + i * 64);
            };
        };
    }
};

const unroll = 4;
const prefetch_depth = if (panel_columns > 16) 1 else 2;

/// A few rows of the left operand stay in L1 while the panels stream past from L2.
pub inline fn multiply(size: Size, left: Left, right: Right, out: Out) void {
    var nothing: Ahead = .{ .address = @intFromPtr(right.data) };
    multiplyFetching(size, left, right, out, &nothing);
}

pub fn multiplyFetching(size: Size, left: Left, right: Right, out: Out, ahead: *Ahead) void {
    multiplyWords(.floats, size, left, right, out, ahead);
}

/// Each f32 of the operands stands for two bf16, and the depth counts those pairs. It needs `avx512_bf16`.
pub fn multiplyPairs(size: Size, left: Left, right: Right, out: Out, ahead: *Ahead) void {
    multiplyWords(.pairs, size, left, right, out, ahead);
}

/// What a word of the operands holds. With bytes, the sums are i32.
pub const Arithmetic = enum {
    floats,
    pairs,
    /// Four, for a dot product instruction. Those of the right operand are signed, and on Arm those of the left too.
    bytes,
    /// The same without that instruction. On x86 a word of the left operand is then given as two, which hold its even
    /// and its odd bytes as i16.
    widened_bytes,

    inline fn leftWords(comptime arithmetic: Arithmetic) usize {
        return if (arithmetic == .widened_bytes and simd.isa != .neon) 2 else 1;
    }

    /// The part of the right operand's words that meets one of the left's.
    inline fn partOf(comptime arithmetic: Arithmetic, words: F, comptime part: usize) F {
        if (arithmetic.leftWords() == 1) return words;
        const halves: @Vector(2 * lanes, i16) = @bitCast(words);
        return @bitCast((if (part == 0) halves << @splat(8) else halves) >> @splat(8));
    }

    inline fn addTerms(comptime arithmetic: Arithmetic, sum: F, a: F, b: F) F {
        const is_arm = simd.isa == .neon;
        const instruction = switch (arithmetic) {
            .floats, .pairs => return addProduct(arithmetic == .pairs, sum, a, b),
            .bytes => if (is_arm) dot.signedBytes else dot.unsignedBytes,
            .widened_bytes => if (is_arm) dot.anySignedBytes else dot.addShorts,
        };
        return @bitCast(instruction(@bitCast(sum), @bitCast(a), @bitCast(b)));
    }

    inline fn add(comptime arithmetic: Arithmetic, a: F, b: F) F {
        if (arithmetic == .floats or arithmetic == .pairs) return a + b;
        return @bitCast(@as(simd.I, @bitCast(a)) +% @as(simd.I, @bitCast(b)));
    }
};

pub inline fn multiplyWords(
    comptime arithmetic: Arithmetic,
    size: Size,
    left: Left,
    right: Right,
    out: Out,
    ahead: *Ahead,
) void {
    const vectors = simd.divCeil(size.columns, lanes);
    var a = left;
    var c = out;
    var remaining = size.rows;
    while (remaining > 0) {
        // One or two rows on their own would leave the FMA units waiting.
        const halves = remaining > panel_rows and remaining <= panel_rows + 2 and left.panel_stride == null;
        const rows: usize = if (halves) 4 else @min(panel_rows, remaining);
        switch (rows) {
            inline 1...panel_rows => |known| sweep(arithmetic, known, vectors, size.depth, &a, &right, &c, ahead),
            else => unreachable,
        }
        a.data = simd.offset(a.data, left.panel_stride orelse signed(rows) * left.row_stride);
        c.data += rows * out.pitch;
        ahead.results.skipRows(rows);
        remaining -= rows;
    }
}

noinline fn sweep(
    comptime arithmetic: Arithmetic,
    comptime rows: usize,
    vectors: usize,
    depth: usize,
    left: *const Left,
    right: *const Right,
    out: *const Out,
    ahead: *Ahead,
) void {
    var b = right.data;
    var c = out.data;
    for (0..vectors / panel_vectors) |panel| {
        if (ahead.follows_left) ahead.followLeft(left, rows, depth, panel, vectors / panel_vectors);
        ahead.results.fetch(rows, panel * panel_columns, panel_columns);
        kernel(arithmetic, rows, panel_vectors, depth, left, b, right.depth_stride, c, out, ahead);
        b += right.panel_stride;
        c += panel_columns;
    }
    if (vectors % panel_vectors > 0) ahead.results.fetch(rows, vectors / panel_vectors * panel_columns, panel_columns);
    inline for (1..panel_vectors) |rest| {
        if (vectors % panel_vectors == rest) {
            kernel(arithmetic, rows, rest, depth, left, b, right.depth_stride, c, out, ahead);
        }
    }
}

inline fn kernel(
    comptime arithmetic: Arithmetic,
    comptime rows: usize,
    comptime vectors: usize,
    depth: usize,
    left: *const Left,
    panel: [*]const f32,
    panel_step: isize,
    c: [*]f32,
    out: *const Out,
    ahead: *Ahead,
) void {
    @setRuntimeSafety(false);
    @setEvalBranchQuota(200_000);
    if (ahead.upcoming) |upcoming| ahead.followUpcoming(upcoming, depth);
    ahead.fetchRows();
    var sums: [rows][vectors]F = @splat(@splat(simd.zero));
    const row_stride = left.row_stride;
    const depth_stride = left.depth_stride;
    const pitch = out.pitch;
    inline for (0..rows) |row| {
        inline for (0..(vectors * lanes + 15) / 16) |line| {
            simd.prefetchToWrite(@intFromPtr(c + row * pitch + line * 16));
        }
    }
    var a = left.data;
    var b = panel;
    var fetched = ahead.address;
    const fetch_step = ahead.step;
    inline for (.{ unroll, 1 }, .{ depth / unroll, depth % unroll }) |steps, rounds| {
        for (0..rounds) |_| {
            inline for (0..steps) |step| {
                inline for (0..comptime arithmetic.leftWords()) |part| {
                    // Loading the words again is cheaper than holding them in registers, which are all in use.
                    const words = if (part == 0) b else opaquely(b);
                    var right: [vectors]F = undefined;
                    inline for (&right, 0..) |*vector, j| {
                        vector.* = arithmetic.partOf(simd.load(words + j * lanes), part);
                    }
                    inline for (&sums, 0..) |*row_sums, row| {
                        const element = simd.splat(simd.offset(a, row_stride * row)[part]);
                        inline for (row_sums, right) |*sum, vector| sum.* = arithmetic.addTerms(sum.*, element, vector);
                    }
                }
                a = opaquely(simd.offset(a, depth_stride));
                b = opaquely(simd.offset(b, panel_step));
                if (steps == unroll and step % prefetch_depth == 0) {
                    prefetch(fetched);
                    fetched = opaquely(fetched +% fetch_step);
                }
            }
        }
    }
    ahead.address = fetched;
    if (out.accumulate) {
        inline for (&sums, 0..) |*row_sums, row| {
            inline for (row_sums, 0..) |*sum, j| sum.* = arithmetic.add(sum.*, simd.load(c + row * pitch + j * lanes));
        }
    }
    inline for (sums, 0..) |row_sums, row| {
        inline for (row_sums, 0..) |sum, j| simd.store(c + row * pitch + j * lanes, sum);
    }
}

pub inline fn addProduct(comptime paired: bool, sum: F, a: F, b: F) F {
    return if (paired) dot.pairs(sum, @bitCast(a), @bitCast(b)) else simd.mulAdd(a, b, sum);
}

/// Hides where a value came from. The compiler would otherwise work out an address for every load of
/// the unrolled loop, and run out of registers.
inline fn opaquely(value: anytype) @TypeOf(value) {
    return asm volatile (""
        : [result] "=r" (-> @TypeOf(value)),
        : [value] "0" (value),
    );
}

/// A matrix of which one stride is 1, or belongs to an axis of size 1.
pub const Matrix = struct {
    elements: storage.Floats,
    row_stride: isize,
    column_stride: isize,
    /// If set, row i is the one that would otherwise be `row_picks[i]`. Rows are then contiguous, and only `rowAt`
    /// finds them. For prefetching, the list is read a little past its end.
    row_picks: ?[*]const u32 = null,
    column_picks: ?[*]const u32 = null,

    /// One row.
    pub inline fn line(elements: storage.Floats) Matrix {
        return .{ .elements = elements, .row_stride = 0, .column_stride = 1 };
    }

    pub inline fn from(matrix: Matrix, row: usize, column: usize) Matrix {
        var corner = matrix;
        var skipped: isize = 0;
        if (corner.row_picks) |*picks| picks.* += row else skipped += signed(row) * matrix.row_stride;
        if (corner.column_picks) |*picks| picks.* += column else skipped += signed(column) * matrix.column_stride;
        corner.elements = matrix.elements.skip(skipped);
        return corner;
    }

    pub inline fn transposed(matrix: Matrix) Matrix {
        return .{
            .elements = matrix.elements,
            .row_stride = matrix.column_stride,
            .column_stride = matrix.row_stride,
            .row_picks = matrix.column_picks,
            .column_picks = matrix.row_picks,
        };
    }

    pub inline fn hasPicks(matrix: Matrix) bool {
        return matrix.row_picks != null or matrix.column_picks != null;
    }

    pub inline fn hasContiguousRows(matrix: Matrix) bool {
        return matrix.column_stride == 1 and matrix.column_picks == null;
    }

    pub inline fn rowAt(matrix: Matrix, row: usize) storage.Floats {
        const index: usize = if (matrix.row_picks) |picks| picks[row] else row;
        var first = matrix.elements;
        first.address +%= index *% @as(usize, @bitCast(matrix.row_stride)) *% first.dtype.size();
        return first;
    }

    /// Of rows that are contiguous but far apart, which the processor would not see coming.
    pub fn prefetchRows(matrix: Matrix, rows: usize, columns: usize, comptime to_write: bool) void {
        for (0..rows) |row| {
            const first = matrix.rowAt(row);
            var address = first.address;
            while (address < first.from(columns).address) : (address += 64) {
                if (to_write) simd.prefetchToWrite(address) else prefetch(address);
            }
        }
    }

    /// Widens a corner of it into rows `pitch` apart, which is at least `columns` rounded up.
    pub fn copyInto(matrix: Matrix, to: [*]f32, pitch: usize, rows: usize, columns: usize) void {
        if (matrix.column_stride != 1 and columns > 1) {
            return storage.transposeInto(to, pitch, matrix.elements, matrix.column_stride, columns, rows);
        }
        for (0..rows) |row| matrix.rowAt(row).widenInto(to + row * pitch, columns);
    }
};

/// Copies a left operand whose columns are contiguous, so that each six rows are too. `to` has room for
/// whole panels, with `left_gap` floats after each.
pub fn packRows(to: [*]f32, matrix: Matrix, rows: usize, depth: usize) Left {
    const panel_stride = depth * panel_rows + left_gap;
    switch (matrix.elements.dtype) {
        inline else => |dtype| for (0..depth) |k| {
            var columns = matrix.transposed();
            columns.elements.dtype = dtype;
            const column = columns.rowAt(k);
            for (0..rows / 16 + 1) |line| prefetch(columns.rowAt(k + 12).from(line * 16).address);
            for (0..simd.divCeil(rows, panel_rows)) |panel| {
                inline for (0..comptime simd.divCeil(panel_rows, lanes)) |j| {
                    const piece = std.simd.extract(
                        column.loadAs(dtype, panel * panel_rows + j * lanes),
                        0,
                        @min(lanes, 8),
                    );
                    @as(*align(4) @TypeOf(piece), @ptrCast(to + panel * panel_stride + k * panel_rows + j * lanes)).* =
                        piece;
                }
                simd.keepLoop();
            }
        },
    }
    return .{ .data = to, .row_stride = 1, .depth_stride = panel_rows, .panel_stride = signed(panel_stride) };
}

const left_gap = 16;

/// Panels as `pack` lays them out, for a matrix whose widest panel has `width` columns.
pub fn panelsAt(data: [*]const f32, depth: usize, width: usize) Right {
    return .{ .data = data, .depth_stride = signed(width), .panel_stride = depth * width };
}

pub fn panelWidth(columns: usize) usize {
    return @min(panel_columns, simd.padded(columns));
}

pub fn pack(to: [*]f32, matrix: Matrix, depth: usize, columns: usize, width: usize) void {
    var column: usize = 0;
    if (matrix.column_stride == 1 and width == panel_columns) {
        column = columns / panel_columns * panel_columns;
        switch (matrix.elements.dtype) {
            inline else => |dtype| packWholePanels(dtype, to, matrix, depth, column),
        }
    }
    while (column < columns) : (column += width) {
        matrix.from(0, column).copyInto(to + column * depth, width, depth, @min(width, columns - column));
    }
}

/// Takes a few rows at a time, so that both the reads and the writes come in runs.
fn packWholePanels(comptime dtype: storage.Float, to: [*]f32, matrix: Matrix, depth: usize, columns: usize) void {
    const together = 8;
    var rows = matrix;
    rows.elements.dtype = dtype;
    var top: usize = 0;
    while (top < depth) : (top += together) {
        var column: usize = 0;
        while (column < columns) : (column += panel_columns) {
            for (top..@min(depth, top + together)) |k| {
                const row = rows.rowAt(k).from(column);
                const later = rows.rowAt(k + together).from(column);
                inline for (0..panel_vectors) |j| {
                    if (j * lanes % 16 == 0) prefetch(later.from(j * lanes).address);
                    simd.store(to + column * depth + k * panel_columns + j * lanes, row.loadAs(dtype, j * lanes));
                }
            }
        }
    }
}
