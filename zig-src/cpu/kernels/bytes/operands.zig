//! The operands of an exact product of bytes, for the tiling in gemm/.
//!
//! The microkernel multiplies the bytes as they are, and the zero points are taken off afterwards:
//!
//!     sum (x - zx)(w - zw) = sum x w - zx sum w - zw sum (x - zx)
//!
//! So each block of the depth is packed with one more word, which holds the sum of each column. All of it wraps around
//! in i32, which gives the exact result wherever that fits.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Window = @import("../../../graph/table.zig").Window;
const patches = @import("../conv/patches.zig");
const micro = @import("../gemm/micro.zig");
const Part = @import("../gemm/product.zig").Part;
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Weights = @import("weights.zig").Weights;
const I = simd.I;
const U = simd.U;
const lanes = simd.lanes;

/// The dot products of x86 take the left operand unsigned, and those of Arm signed.
const LeftByte = if (simd.isa == .neon) i8 else u8;
/// Six rows this deep take 18 KiB of the L1 cache.
const max_block_terms = 3072;

pub const Operands = struct {
    job: *const Job,
    work: *const kernel.ByteProduct,
    /// With the groups as they are joined.
    window: Window,
    weights: Weights,
    is_symmetric: bool,
    images: patches.Bytes,
    /// Of the images, as a `LeftByte`.
    zero: i32,
    /// Of a sum, and of a block of it.
    terms: usize,
    block_terms: usize,

    pub fn of(job: *const Job, work: *const kernel.ByteProduct) Operands {
        var window = work.window;
        const joined = groupsToJoin(window);
        window.groups /= joined;
        const weights: Weights = .of(job, work, joined);
        const flip: u8 = if ((work.x.dtype == .i8) == (LeftByte == i8)) 0 else 0x80;
        const zero = job.pointer(u8, work.x_zero.?.region)[0] ^ flip;
        const terms = @as(usize, window.kernel_h) * window.kernel_w * (window.in_channels / window.groups);
        return .{
            .job = job,
            .work = work,
            .window = window,
            .weights = weights,
            .is_symmetric = weights.isSymmetric(window.out_channels),
            .images = .{ .first = job.pointer(u8, work.x.region), .flip = flip, .padding = zero },
            .zero = @as(LeftByte, @bitCast(zero)),
            .terms = terms,
            .block_terms = simd.evenPiece(terms, max_block_terms, 4),
        };
    }

    /// The rows of one entry of the stack.
    pub fn rows(operands: *const Operands) usize {
        const window = &operands.window;
        return @as(usize, if (operands.work.isStack()) 1 else window.batch) * window.out_h * window.out_w;
    }

    /// The product's depth, in words.
    pub fn words(operands: *const Operands) usize {
        return simd.divCeil(operands.terms, 4) + simd.divCeil(operands.terms, operands.block_terms);
    }

    pub fn blockWords(operands: *const Operands) usize {
        return operands.block_terms / 4 + 1;
    }

    fn termsOf(operands: *const Operands, block: Range) Range {
        return .piece(block.first / operands.blockWords(), operands.block_terms, operands.terms);
    }

    fn hasDotProduct(operands: *const Operands) bool {
        const job = operands.job;
        return job.has(.avx2_vnni) or job.has(.avx512_vnni) or job.has(.neon_dotprod);
    }

    /// Writes one block as panels of `width` columns.
    pub fn pack(operands: *const Operands, to: [*]f32, entry: usize, columns: Range, block: Range, width: usize) void {
        const panels: Panels = .{ .data = @ptrCast(to), .width = width, .words = block.count };
        operands.weights.visit(entry, columns, operands.termsOf(block), panels);
        // A row of ones sums the columns.
        const ones: [2]u32 = @splat(if (operands.splitsLeft()) 0x0001_0001 else 0x0101_0101);
        const left: micro.Left = .{ .data = @ptrCast(&ones), .row_stride = 0, .depth_stride = 0 };
        var ahead: micro.Ahead = .{ .address = @intFromPtr(to) };
        for (0..simd.divCeil(columns.count, width)) |index| {
            const panel = to + index * width * block.count;
            const count = Range.piece(index, width, columns.count).count;
            const size: micro.Size = .{ .rows = 1, .columns = count, .depth = block.count - 1 };
            const sums: micro.Out = .{ .data = panel + size.depth * width, .pitch = 0 };
            operands.multiplyWords(size, left, micro.panelsAt(panel, block.count, width), sums, &ahead);
        }
    }

    /// Adds up one block for the rows and columns of `strip`. The words of `out` are i32.
    pub fn multiply(
        operands: *const Operands,
        worker: *Worker,
        strip: Part,
        block: Range,
        right: micro.Right,
        out: micro.Out,
        ahead: *micro.Ahead,
    ) void {
        const terms = operands.termsOf(block);
        const size: micro.Size = .{
            .rows = strip.rows.count,
            .columns = strip.columns.count,
            .depth = block.count - 1,
        };
        const bytes = operands.fetch(worker, strip, terms);
        const left = if (operands.splitsLeft()) split(&worker.band, bytes, size) else bytes;
        operands.multiplyWords(size, left, right, out, ahead);

        const sums: [*]i32 = @ptrCast(out.data);
        if (operands.zero != 0) takeOffImagesZero(operands.zero, right, size, sums, out.pitch);
        if (operands.is_symmetric) return;
        for (0..size.rows) |row| {
            const line = simd.offset(bytes.data, simd.signed(row) * bytes.row_stride);
            const centred = sumOf(@ptrCast(line), terms.count) - operands.zero * @as(i32, @intCast(terms.count));
            var column: usize = 0;
            while (column < size.columns) : (column += lanes) {
                const zeros = operands.weights.zerosAt(strip.entry, strip.columns.first + column);
                const place = sums + row * out.pitch + column;
                simd.store(place, simd.load(place) -% zeros *% simd.ints(centred));
            }
        }
    }

    /// Without a dot product of bytes, x86 multiplies them as i16: `vpmaddubsw` would saturate.
    inline fn splitsLeft(operands: *const Operands) bool {
        return simd.isa != .neon and !operands.hasDotProduct();
    }

    fn multiplyWords(
        operands: *const Operands,
        size: micro.Size,
        left: micro.Left,
        right: micro.Right,
        out: micro.Out,
        ahead: *micro.Ahead,
    ) void {
        if (simd.isa != .baseline and operands.hasDotProduct()) {
            return micro.multiplyWords(.bytes, size, left, right, out, ahead);
        }
        micro.multiplyWords(.widened_bytes, size, left, right, out, ahead);
    }

    /// The strip's rows: where they lie if they are whole words there, and else gathered.
    fn fetch(operands: *const Operands, worker: *Worker, strip: Part, terms: Range) micro.Left {
        const window = &operands.window;
        var pixels = strip.rows;
        const group = if (operands.work.isStack()) 0 else strip.entry;
        if (operands.work.isStack()) pixels.first += strip.entry * operands.rows();
        if (window.isPointwise() and operands.images.flip == 0 and operands.terms % 4 == 0) {
            const first = pixels.first * window.in_channels + group * operands.terms + terms.first;
            const data: [*]const f32 = @ptrCast(@alignCast(operands.images.first + first));
            return .{ .data = data, .row_stride = window.in_channels / 4, .depth_stride = 1 };
        }
        const pitch = simd.padded(simd.divCeil(terms.count, 4)) + lanes;
        operands.images.gather(window, @ptrCast(&worker.strip), 4 * pitch, group, pixels, terms);
        return .{ .data = &worker.strip, .row_stride = simd.signed(pitch), .depth_stride = 1 };
    }
};

/// The most that divide the groups and whose filters fit a vector.
fn groupsToJoin(window: Window) u32 {
    var count = @max(1, lanes / (window.out_channels / window.groups));
    while (window.groups % count != 0) count -= 1;
    return count;
}

const Panels = struct {
    data: [*]u32,
    width: usize,
    words: usize,

    pub inline fn take(panels: Panels, word: usize, column: usize, words: U) void {
        const within = column % micro.panel_columns;
        simd.store(panels.data + (column - within) * panels.words + word * panels.width + within, words);
    }
};

/// Each word becomes two: its even bytes as a pair of i16, and then its odd ones.
fn split(to: [*]f32, bytes: micro.Left, size: micro.Size) micro.Left {
    const pitch = 2 * simd.padded(size.depth) + lanes;
    for (0..size.rows) |row| {
        const line = simd.offset(bytes.data, simd.signed(row) * bytes.row_stride);
        var word: usize = 0;
        while (word < size.depth) : (word += lanes) {
            const words: U = @bitCast(simd.load(line + word));
            const low = simd.words(0x00ff_00ff);
            const halves = std.simd.interlace(.{ words & low, words >> @splat(8) & low });
            @as(*align(4) @TypeOf(halves), @ptrCast(to + row * pitch + 2 * word)).* = halves;
        }
    }
    return .{ .data = to, .row_stride = simd.signed(pitch), .depth_stride = 2 };
}

fn takeOffImagesZero(zero: i32, right: micro.Right, size: micro.Size, sums: [*]i32, pitch: usize) void {
    const column_sums: [*]const i32 = @ptrCast(simd.offset(right.data, simd.signed(size.depth) * right.depth_stride));
    var column: usize = 0;
    while (column < size.columns) : (column += lanes) {
        const panel = column_sums + column / micro.panel_columns * right.panel_stride;
        const excess = simd.load(panel + column % micro.panel_columns) *% simd.ints(zero);
        for (0..size.rows) |row| {
            const place = sums + row * pitch + column;
            simd.store(place, simd.load(place) -% excess);
            simd.keepLoop();
        }
    }
}

fn sumOf(bytes: [*]const LeftByte, count: usize) i32 {
    var total = simd.ints(0);
    var i: usize = 0;
    while (i < count) : (i += lanes) total += simd.keepFirst(@as(I, simd.load(bytes + i)), count - i, simd.ints(0));
    return @reduce(.Add, total);
}
