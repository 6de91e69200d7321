//! The query heads that share one head of keys and values. Their queries are folded into rows, query by query, so
//! that a block of rows reads each key once for all the heads, and spans few positions.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const widenRun = @import("../program/access.zig").widenRun;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Floats = storage.Floats;
const lanes = simd.lanes;
const signed = simd.signed;

pub const block_rows = @max(32, micro.panel_columns);
pub const max_width = @import("../../../graph/table.zig").limits.attention_width;

/// One batch entry of a tensor.
pub const View = struct {
    elements: Floats,
    head_stride: isize,
    step_stride: isize,
    width: usize,

    pub inline fn row(view: View, head: usize, step: usize) Floats {
        return view.elements.skip(signed(head) * view.head_stride + signed(step) * view.step_stride);
    }

    pub fn rowsFrom(view: View, head: usize, step: usize) micro.Matrix {
        return .{ .elements = view.row(head, step), .row_stride = view.step_stride, .column_stride = 1 };
    }
};

pub const Group = struct {
    job: *const Job,
    work: *const kernel.Attention,
    batch: usize,
    /// Its head of keys and values.
    index: usize,
    /// How many query heads it has.
    size: usize,
    /// How many keys its batch entry has.
    length: usize,
    /// The step of k and v at which they begin.
    start: usize,

    pub fn at(job: *const Job, work: *const kernel.Attention, flat: usize) Group {
        const batch = flat / work.kv_heads;
        const given = if (work.lengths) |lengths| @max(0, job.pointer(i32, lengths.region)[batch]) else work.keys;
        const length = @min(given, work.keys);
        const start = if (work.starts) |starts| @max(0, job.pointer(i32, starts.region)[batch]) else 0;
        return .{
            .job = job,
            .work = work,
            .batch = batch,
            .index = flat % work.kv_heads,
            .size = work.group(),
            .length = length,
            .start = @min(start, work.keys - length),
        };
    }

    pub fn count(work: *const kernel.Attention) usize {
        return @as(usize, work.batch) * work.kv_heads;
    }

    pub fn rowCount(work: *const kernel.Attention) usize {
        return @as(usize, work.queries) * work.group();
    }

    pub fn blockCount(work: *const kernel.Attention) usize {
        return simd.divCeil(rowCount(work), block_rows);
    }

    /// The most keys that the queries of any one block can see between them.
    pub fn longestReach(job: *const Job, work: *const kernel.Attention) usize {
        var longest: usize = 0;
        for (0..if (work.lengths == null) 1 else work.batch) |batch| {
            longest = @max(longest, at(job, work, batch * work.kv_heads).length);
        }
        return reach(work, longest);
    }

    pub fn reach(work: *const kernel.Attention, length: usize) usize {
        return @min(length, @as(usize, work.behind()) + work.ahead() + @min(work.queries, block_rows));
    }

    pub fn input(group: Group, heads: kernel.Heads, width: usize) View {
        const elements = group.job.floats(heads).skip(heads.start + signed(group.batch) * heads.strides[0]);
        return .{
            .elements = elements,
            .head_stride = heads.strides[1],
            .step_stride = heads.strides[2],
            .width = width,
        };
    }

    /// Of a tensor `[batch, steps, heads, width]`.
    pub fn merged(group: Group, dense: kernel.Dense, steps: usize, heads: usize, width: usize) View {
        const elements = group.job.floats(dense).from(group.batch * steps * heads * width);
        return .{
            .elements = elements,
            .head_stride = signed(width),
            .step_stride = signed(heads * width),
            .width = width,
        };
    }

    /// Of a tensor that is laid out as `out` is.
    pub fn likeOut(group: Group, dense: kernel.Dense) View {
        return group.merged(dense, group.work.queries, group.work.heads, group.work.value_width);
    }

    pub fn logSums(group: Group) [*]f32 {
        return group.job.pointer(f32, group.work.log_sums.region);
    }

    pub fn pivots(group: Group) ?[*]f32 {
        const work = group.work;
        return if (work.hasPivots()) group.logSums() + @as(usize, work.batch) * work.heads * work.queries else null;
    }

    pub fn keys(group: Group, first: usize) micro.Matrix {
        return group.input(group.work.k, group.work.width).rowsFrom(group.index, group.start + first);
    }

    pub fn values(group: Group, first: usize) micro.Matrix {
        return group.input(group.work.v, group.work.value_width).rowsFrom(group.index, group.start + first);
    }

    /// The first key that each query sees, and the end of those. Both rise with the query.
    inline fn seenBy(group: Group, comptime n: usize, queries: @Vector(n, u32)) [2]@Vector(n, i32) {
        const I = @Vector(n, i32);
        const length: I = @splat(@intCast(group.length));
        const behind: I = @splat(@intCast(group.work.behind()));
        const ahead: I = @splat(@intCast(group.work.ahead()));
        const after = @as(I, @bitCast(queries)) +% (length - @as(I, @splat(@intCast(group.work.queries - 1))));
        // In this order nothing overflows.
        const first = @max(after -% @as(I, @splat(1)), behind) - behind;
        return .{ first, @max(@min(after, length - ahead) + ahead, @as(I, @splat(0))) };
    }

    /// The keys that any of these rows sees.
    pub fn seenByRows(group: Group, rows: Range) Range {
        const queries = [2]u32{ @intCast(rows.first / group.size), @intCast((rows.end() - 1) / group.size) };
        const firsts, const ends = group.seenBy(2, queries);
        return .{ .first = @intCast(firsts[0]), .count = @intCast(ends[1] - firsts[0]) };
    }

    pub fn rowsOfBlock(group: Group, block: usize) Range {
        return .piece(block, block_rows, group.work.queries * group.size);
    }

    /// Starts to fetch the rows of a block. After the last comes the first of the next group.
    pub fn prefetch(group: Group, view: View, block: usize, comptime to_write: bool) void {
        const is_past = block * block_rows >= group.work.queries * group.size;
        const first = if (is_past) 0 else block * block_rows / group.size;
        const first_head = (group.index + @intFromBool(is_past)) * group.size;
        const queries = @min(simd.divCeil(block_rows, group.size), group.work.queries - first);
        for (0..@min(group.size, block_rows)) |head| {
            view.rowsFrom(first_head + head, first).prefetchRows(queries, view.width, to_write);
        }
    }

    /// The keys and values that a block is the first to need, if they are few.
    pub fn prefetchKeys(group: Group, block: usize, most: usize) void {
        const seen = group.seenByRows(group.rowsOfBlock(block));
        const first = if (block == 0) seen.first else group.seenByRows(group.rowsOfBlock(block - 1)).end();
        group.keys(first).prefetchRows(@min(most, seen.end() - first), group.work.width, false);
        group.values(first).prefetchRows(@min(most, seen.end() - first), group.work.value_width, false);
    }
};

/// Up to `block_rows` rows of a group. Entries past the last row mean nothing.
pub const Block = struct {
    group: Group,
    index: usize,
    count: usize,
    heads: [block_rows]u32,
    queries: [block_rows]u32,
    /// The keys that each row sees.
    firsts: [block_rows]i32,
    ends: [block_rows]i32,
    seeds: [block_rows]u32,

    const Unsigned = @Vector(block_rows, u32);

    pub fn init(block: *Block, group: Group, index: usize) void {
        const rows = group.rowsOfBlock(index);
        const size = group.size;
        block.group = group;
        block.index = index;
        block.count = rows.count;
        var query: u32 = @intCast(rows.first / size);
        var head: u32 = @intCast(rows.first % size);
        const first_head: u32 = @intCast(group.index * size);
        if (size == 1) {
            block.heads = @splat(first_head);
            block.queries = @as(Unsigned, @splat(query)) + std.simd.iota(u32, block_rows);
        } else for (&block.heads, &block.queries) |*own_head, *own_query| {
            own_head.* = first_head + head;
            own_query.* = query;
            query += @intFromBool(head + 1 == size);
            head = if (head + 1 == size) 0 else head + 1;
        }
        block.firsts, block.ends = group.seenBy(block_rows, block.queries);
        if (group.work.seeds) |seeds| for (0..rows.count) |row| {
            block.seeds[row] = group.job.pointer(u32, seeds.region)[block.flatRow(row)];
        };
    }

    /// The keys that any of its rows sees.
    pub fn seen(block: *const Block) Range {
        const first = block.firsts[0];
        return .{ .first = @intCast(first), .count = @intCast(block.ends[block.count - 1] - first) };
    }

    /// Where a row lies in `log_sums` and `seeds`.
    pub inline fn flatRow(block: *const Block, row: usize) usize {
        const work = block.group.work;
        return (block.group.batch * work.heads + block.heads[row]) * work.queries + block.queries[row];
    }

    /// Its rows of a tensor times a factor, each filled up to whole vectors with zeros.
    pub fn read(block: *const Block, to: [*]f32, given: View, factor: f32) void {
        var view = given;
        var next = to;
        switch (view.elements.dtype) {
            inline else => |dtype| for (block.heads[0..block.count], block.queries[0..block.count]) |head, query| {
                view.elements.dtype = dtype;
                const from = view.row(head, query);
                var i: usize = 0;
                while (i < view.width) : (i += lanes) {
                    const scaled = from.loadAs(dtype, i) * simd.splat(factor);
                    simd.store(next + i, simd.keepFirst(scaled, view.width - i, simd.zero));
                }
                next += i;
            },
        }
    }

    /// From rows of whole vectors, each times its factor.
    pub fn write(block: *const Block, given: View, from: [*]const f32, factors: *const [block_rows]f32) void {
        var view = given;
        var next = from;
        switch (view.elements.dtype) {
            inline else => |dtype| for (0..block.count) |row| {
                view.elements.dtype = dtype;
                const address = view.row(block.heads[row], block.queries[row]).address;
                const to: [*]storage.Stored(dtype.general()) = @ptrFromInt(address);
                const factor = simd.splat(factors[row]);
                var i: usize = 0;
                while (i < view.width) : (i += lanes) {
                    const stored = storage.narrow(dtype.general(), simd.load(next + i) * factor);
                    simd.storeUpTo(to + i, stored, view.width - i);
                }
                next += i;
            },
        }
    }

    /// One row of the mask, in the form that `weights.masked` takes.
    pub fn readMask(block: *const Block, to: [*]f32, row: usize, keys: Range) void {
        const mask = block.group.work.mask.?;
        const job = block.group.job;
        var first: isize = mask.start;
        const place = [_]usize{ block.group.batch, block.heads[row], block.queries[row], keys.first };
        for (place, mask.strides) |at, stride| first += signed(at) * stride;
        if (mask.dtype == .bool) {
            const from = simd.offset(job.pointer(u8, mask.region), first);
            widenRun(.bool, @ptrCast(to), from, mask.strides[3], keys.count);
        } else widenRun(.f32, to, simd.offset(job.pointer(f32, mask.region), first), mask.strides[3], keys.count);
    }
};
