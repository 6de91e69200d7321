//! Weights of bytes as the right operand of a product. They are read through any strides, as signed bytes, and in
//! words that hold four terms of one column's sum.
//!
//! Groups with few filters are joined until they fill a vector. Where a filter meets another group's channel, its
//! weight is its zero point, which stands for 0.

const kernel = @import("../../../plan/kernel.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const simd = @import("../simd.zig");
const I = simd.I;
const U = simd.U;
const lanes = simd.lanes;
const signed = simd.signed;

pub const Weights = struct {
    first: [*]const u8,
    zeros: [*]const u8,
    has_one_zero: bool,
    /// Moves unsigned weights and their zero points down by 128.
    flip: u8,
    /// From one entry of the stack of products to the next: in the weights, and in their filters.
    entry_stride: isize,
    entry_filters: usize,
    /// Along the kernel's rows, its columns, a group's channels and the filters.
    strides: [4]isize,
    kernel_w: usize,
    /// Of one group.
    channels: usize,
    filters: usize,
    /// The groups in one entry, and the one that each column belongs to.
    joined: usize,
    owners: I,

    pub fn of(job: *const Job, work: *const kernel.ByteProduct, joined: usize) Weights {
        const view, const window = .{ &work.weights.layout, &work.window };
        const filters = window.out_channels / window.groups;
        const entry_filters = if (work.isStack()) 0 else filters * joined;
        return .{
            .first = job.pointer(u8, work.weights.region) + view.start,
            .zeros = job.pointer(u8, work.weights_zero.region),
            .has_one_zero = work.weights_zero.region.bytes == 1,
            .flip = if (work.weights.dtype == .u8) 0x80 else 0,
            .entry_stride = if (work.isStack()) view.strides[0] else signed(entry_filters) * view.strides[4],
            .entry_filters = entry_filters,
            .strides = .{ view.strides[1], view.strides[2], view.strides[3], view.strides[4] },
            .kernel_w = window.kernel_w,
            .channels = window.in_channels / window.groups,
            .filters = filters,
            .joined = joined,
            .owners = if (joined > 1) @divTrunc(simd.iota, simd.ints(@intCast(filters))) else simd.ints(0),
        };
    }

    /// The zero points of a vector of columns.
    pub inline fn zerosAt(weights: *const Weights, entry: usize, column: usize) I {
        return byteOf(weights.storedZeros(entry, column) ^ simd.words(weights.flip), 0);
    }

    inline fn storedZeros(weights: *const Weights, entry: usize, column: usize) U {
        if (weights.has_one_zero) return simd.words(weights.zeros[0]);
        return simd.load(weights.zeros + entry * weights.entry_filters + column);
    }

    /// Whether every zero point is 0, as a signed byte.
    pub fn isSymmetric(weights: *const Weights, out_channels: usize) bool {
        const count = if (weights.has_one_zero) 1 else out_channels;
        var seen = simd.ints(0);
        var column: usize = 0;
        while (column < count) : (column += lanes) {
            seen |= simd.keepFirst(weights.zerosAt(0, column), count - column, simd.ints(0));
        }
        return @reduce(.Or, seen) == 0;
    }

    /// Calls `visitor.take(word, column, words)` for each vector of a block, counting from its corner. Terms past the
    /// end of `depth` are 0.
    pub inline fn visit(weights: *const Weights, entry: usize, columns: Range, depth: Range, visitor: anytype) void {
        // Whichever way the weights lie, they are read in runs.
        const span = if (weights.strides[3] == 1) columns.count else lanes;
        for (0..simd.divCeil(columns.count, span)) |index| {
            const band: Range = .piece(index, span, columns.count);
            var term: Term = .at(weights, depth.first);
            for (0..simd.divCeil(depth.count, 4)) |word| {
                const count: usize = @min(4, depth.count - 4 * word);
                var four: [4]Term = undefined;
                inline for (&four, 0..) |*each, i| {
                    each.* = if (i < count) term else four[0];
                    term.advance(weights);
                }
                const mask = simd.words(@truncate((@as(u64, 1) << @intCast(8 * count)) - 1));
                var column = band.first;
                while (column < band.end()) : (column += lanes) {
                    const stored = weights.load(&four, entry, columns.first + column, columns.count - column);
                    visitor.take(word, column, (stored ^ simd.words(weights.flip * @as(u32, 0x0101_0101))) & mask);
                }
            }
        }
    }

    /// Only the first `count` lanes are columns.
    inline fn load(weights: *const Weights, four: *const [4]Term, entry: usize, column: usize, count: usize) U {
        const stride = weights.strides[3];
        const corner = simd.offset(weights.first, signed(entry) * weights.entry_stride + signed(column) * stride);
        const is_run = four[1].offset == four[0].offset + 1 and four[2].offset == four[0].offset + 2 and
            four[3].offset == four[0].offset + 3;
        if (is_run and weights.joined == 1) return gather(u32, simd.offset(corner, four[0].offset), stride, count);
        var words = simd.words(0);
        inline for (four, 0..) |*term, i| {
            const row = simd.offset(corner, term.offset);
            var bytes: U = if (stride == 1) simd.load(row) else gather(u8, row, stride, count);
            if (weights.joined > 1) {
                const is_own = weights.owners == simd.ints(@intCast(term.group));
                bytes = simd.select(is_own, bytes, weights.storedZeros(entry, column));
            }
            words |= bytes << @splat(8 * i);
        }
        return words;
    }
};

fn gather(comptime T: type, first: [*]const u8, stride: isize, count: usize) U {
    var values: U = undefined;
    inline for (0..lanes) |lane| {
        const element = simd.offset(first, signed(@min(lane, count - 1)) * stride);
        values[lane] = @as(*align(1) const T, @ptrCast(element)).*;
    }
    return values;
}

/// One of each word's four bytes, as a signed number.
pub inline fn byteOf(words: U, comptime index: usize) I {
    return @as(I, @bitCast(words << @splat(24 - 8 * index))) >> @splat(24);
}

/// Steps through the terms of a sum, in the order of a patch.
const Term = struct {
    y: usize,
    x: usize,
    group: usize,
    channel: usize,
    offset: isize = undefined,

    inline fn at(weights: *const Weights, index: usize) Term {
        const run = index / weights.channels;
        const cell = run / weights.joined;
        var term: Term = .{
            .y = cell / weights.kernel_w,
            .x = cell % weights.kernel_w,
            .group = run % weights.joined,
            .channel = index % weights.channels,
        };
        term.locate(weights);
        return term;
    }

    inline fn advance(term: *Term, weights: *const Weights) void {
        term.channel += 1;
        term.offset += weights.strides[2];
        if (term.channel < weights.channels) return;
        term.channel = 0;
        term.group += 1;
        if (term.group == weights.joined) term.group, term.x = .{ 0, term.x + 1 };
        if (term.x == weights.kernel_w) term.x, term.y = .{ 0, term.y + 1 };
        term.locate(weights);
    }

    inline fn locate(term: *Term, weights: *const Weights) void {
        const strides = weights.strides;
        term.offset = signed(term.y) * strides[0] + signed(term.x) * strides[1] + signed(term.channel) * strides[2];
    }
};

/// Names a packed copy of the weights. Their zero points may change without them, so a copy that is kept has none.
pub fn keyOf(work: *const kernel.ByteProduct) [8]u64 {
    const view = &work.weights.layout;
    var key: [8]u64 = undefined;
    for (key[0..5], view.sizes[0..5], view.strides[0..5]) |*word, size, stride| {
        word.* = @as(u64, size) << 32 | @as(u32, @bitCast(stride));
    }
    // The last word sets it apart from the keys of floats.
    key[5..].* = .{ work.weights.region.offset + view.start, work.window.groups, ~@as(u64, 0) };
    return key;
}
