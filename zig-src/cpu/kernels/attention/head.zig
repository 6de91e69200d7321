//! One head's operands, and its masked scores for a block of keys by a block of queries.
//!
//! Scores are held transposed, a row for each key. Keys and values are then left operands, which need no
//! packing, and softmax runs down the columns, with a query in each lane and no sums across lanes.

const kernel = @import("../../../plan/kernel.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const widenRun = @import("../program/access.zig").widenRun;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const lanes = simd.lanes;
const signed = simd.signed;

/// A block of scores takes 12 KiB, or 24 with AVX-512.
pub const block_queries = @max(32, micro.panel_columns);
pub const block_keys = 96;
pub const max_width = 128;

/// A value for each query of a block. Lanes past the last query hold anything, and are never written out.
pub const Row = @Vector(block_queries, f32);
pub const expOfNegative = @import("../exponential.zig").Of(Row).expOfNegative;

pub fn ByQuery(comptime rows: usize) type {
    return [rows * block_queries]f32;
}

pub inline fn rowsOf(by_query: [*]f32, count: usize) []align(64) Row {
    return @as([*]align(64) Row, @ptrCast(@alignCast(by_query)))[0..count];
}

pub fn asRight(by_query: [*]const f32) micro.Right {
    return .rowMajor(by_query, block_queries);
}

pub const Head = struct {
    job: *const Job,
    work: *const kernel.Attention,
    batch: usize,
    index: usize,

    pub fn at(job: *const Job, work: *const kernel.Attention, flat: usize) Head {
        return .{ .job = job, .work = work, .batch = flat / work.heads, .index = flat % work.heads };
    }

    fn startOf(head: Head, heads: kernel.Heads, step: usize) isize {
        return heads.start + signed(head.batch) * heads.strides[0] + signed(head.index) * heads.strides[1] + signed(step) * heads.strides[2];
    }

    /// Of q, k or v, from `step` on.
    pub fn input(head: Head, heads: kernel.Heads, step: usize) micro.Matrix {
        return .{ .elements = head.job.floats(heads).skip(head.startOf(heads, step)), .row_stride = heads.strides[2], .column_stride = 1 };
    }

    /// Of a tensor `[batch, steps, heads, width]`, from `step` on.
    pub fn merged(head: Head, dense: kernel.Dense, steps: usize, step: usize) micro.Matrix {
        const work = head.work;
        const first = ((head.batch * steps + step) * work.heads + head.index) * work.width;
        return .{ .elements = head.job.floats(dense).from(first), .row_stride = signed(@as(usize, work.heads) * work.width), .column_stride = 1 };
    }

    pub fn logSums(head: Head) [*]f32 {
        return head.job.pointer(f32, head.work.log_sums.region) + (head.batch * head.work.heads + head.index) * head.work.queries;
    }

    /// If the work `hasPivots`.
    pub fn pivots(head: Head) [*]f32 {
        return head.logSums() + @as(usize, head.work.batch) * head.work.heads * head.work.queries;
    }

    /// How many keys the queries before `end` can see.
    pub fn visibleKeys(head: Head, end: usize) usize {
        return if (head.work.causal) (end + head.work.keys) -| head.work.queries else head.work.keys;
    }

    /// The keys and values that a block of queries is the first to need, if they are few.
    pub fn prefetchKeys(head: Head, queries: Range) void {
        const first = if (queries.first == 0) 0 else head.visibleKeys(queries.first);
        const count = @min(2 * block_keys, head.visibleKeys(queries.end()) - first);
        for ([_]kernel.Heads{ head.work.k, head.work.v }) |heads| head.input(heads, first).prefetchRows(count, head.work.width, false);
    }

    /// A block of keys or values as a left operand, by way of `buffer` if need be.
    pub fn keyRows(head: Head, heads: kernel.Heads, keys: Range, buffer: [*]f32) micro.Left {
        const matrix = head.input(heads, keys.first);
        if (matrix.elements.direct()) |data| if (@abs(matrix.row_stride) % 256 != 0) {
            return .{ .data = data, .row_stride = matrix.row_stride, .depth_stride = 1 };
        };
        const pitch = simd.padded(head.work.width);
        matrix.copyInto(buffer, pitch, keys.count, head.work.width);
        return .{ .data = buffer, .row_stride = signed(pitch), .depth_stride = 1 };
    }

    /// `scaled_queries` is transposed. `spare` has room for two blocks of scores.
    pub fn score(head: Head, scores: [*]f32, key_rows: micro.Left, scaled_queries: [*]const f32, keys: Range, queries: Range, spare: [*]f32) void {
        const work = head.work;
        const size: micro.Size = .{ .rows = keys.count, .columns = queries.count, .depth = work.width };
        micro.multiply(size, key_rows, asRight(scaled_queries), .{ .data = scores, .pitch = block_queries });
        if (work.mask) |mask| {
            const by_key = spare + block_queries * block_keys;
            const alike = mask.strides[2] == 0;
            for (0..if (alike) 1 else queries.count) |row| head.loadMask(spare + row * block_keys, queries.first + row, keys);
            if (!alike) storage.transposeInto(by_key, block_queries, .of(spare), block_keys, queries.count, keys.count);
            for (0..keys.count) |key| {
                var column: usize = 0;
                while (column < queries.count) : (column += lanes) {
                    const cell = key * block_queries + column;
                    simd.store(scores + cell, head.masked(simd.load(scores + cell), if (alike) simd.splat(spare[key]) else simd.load(by_key + cell)));
                }
            }
        }
        for (@min(keys.end(), @max(keys.first, head.visibleKeys(queries.first + 1)))..keys.end()) |key| {
            const first_seeing = key + work.queries - work.keys - queries.first;
            var column: usize = 0;
            while (column < @min(first_seeing, queries.count)) : (column += lanes) {
                const cell = scores + (key - keys.first) * block_queries + column;
                simd.store(cell, simd.keepFirst(simd.splat(-simd.infinity), first_seeing - column, simd.load(cell)));
            }
        }
    }

    /// One query's row of the mask, in the form that `masked` takes.
    pub fn loadMask(head: Head, to: [*]f32, query: usize, keys: Range) void {
        const mask = head.work.mask.?;
        const first = head.startOf(mask, query) + signed(keys.first) * mask.strides[3];
        if (mask.dtype == .bool) {
            widenRun(.bool, @ptrCast(to), simd.offset(head.job.pointer(u8, mask.region), first), mask.strides[3], keys.count);
        } else widenRun(.f32, to, simd.offset(head.job.pointer(f32, mask.region), first), mask.strides[3], keys.count);
    }

    pub inline fn masked(head: Head, scores: simd.F, mask: simd.F) simd.F {
        if (head.work.mask.?.dtype != .bool) return scores + mask;
        return simd.select(@as(simd.I, @bitCast(mask)) != simd.ints(0), scores, simd.splat(-simd.infinity));
    }

    /// Writes the rows of `[width, queries]` out as the columns of `to`. `spare` has room for them.
    pub fn writeTransposed(head: Head, to: micro.Matrix, by_query: [*]const f32, queries: usize, spare: [*]f32) void {
        const width = head.work.width;
        const pitch = simd.padded(width);
        storage.transposeInto(spare, pitch, .of(by_query), block_queries, width, queries);
        for (0..queries) |row| to.from(row, 0).elements.write(spare + row * pitch, width);
    }
};

pub fn transposedLeft(left: micro.Left) micro.Left {
    return .{ .data = left.data, .row_stride = left.depth_stride, .depth_stride = left.row_stride };
}

pub fn scale(values: [*]f32, count: usize, factor: f32) void {
    var i: usize = 0;
    while (i < count) : (i += lanes) simd.store(values + i, simd.load(values + i) * simd.splat(factor));
}
