//! Depthwise convolution and max pooling of bytes. As for floats, lanes run along the channels, up to four vectors at a
//! time. Each lane widens its byte to i32, and windows are clipped to the image, so padding adds nothing.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Window = @import("../../../graph/table.zig").Window;
const walks = @import("../conv/walk.zig");
const dot = @import("../dot.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const Tile = @import("../program/access.zig").Tile;
const simd = @import("../simd.zig");
const weights = @import("weights.zig");
const I = simd.I;
const lanes = simd.lanes;

/// Results that reach the epilogue together.
const group_results = 4 << 10;

pub fn pool(job: *const Job, window: Window, x: kernel.Dense) void {
    Work.start(&.{ .job = job, .window = window, .x = job.pointer(u8, x.region) }, .max, x);
}

pub fn depthwiseScratchBytes(window: Window) u64 {
    return 2 * tapWords(&window) * @sizeOf(i32);
}

fn tapWords(window: *const Window) usize {
    return walks.tapsOf(window) * simd.padded(window.in_channels);
}

pub fn depthwise(job: *const Job, product: *const kernel.ByteProduct) void {
    var work: Work = .{ .job = job, .window = product.window, .x = job.pointer(u8, product.x.region) };
    const zero = job.pointer(u8, product.x_zero.?.region)[0];
    work.zero = if (product.x.dtype == .i8) @as(i8, @bitCast(zero)) else zero;
    work.taps = centredTaps(job, product);
    work.start(.weighted, product.x);
}

/// Each tap's weights less their zero points, as rows of whole vectors.
fn centredTaps(job: *const Job, product: *const kernel.ByteProduct) [*]const i32 {
    const window = &product.window;
    const stored: weights.Weights = .of(job, product, 1);
    const copy = job.packedCopy(product.weights.region, weights.keyOf(product), tapWords(window));
    const plain: Taps = .{
        .data = if (copy.data) |kept| @ptrCast(kept) else job.scratch(i32) + tapWords(window),
        .count = walks.tapsOf(window),
        .pitch = simd.padded(window.in_channels),
    };
    // Each group has one channel, so the terms of a sum are the taps, and the groups' filters are the columns.
    const channels: Range = .{ .first = 0, .count = window.in_channels };
    if (!copy.filled) stored.visit(0, channels, .{ .first = 0, .count = plain.count }, plain);
    if (stored.isSymmetric(channels.count)) return plain.data;
    const centred = job.scratch(i32);
    for (0..plain.count) |tap| for (0..plain.pitch / lanes) |vector| {
        const index = tap * plain.pitch + vector * lanes;
        simd.store(centred + index, simd.load(plain.data + index) - stored.zerosAt(0, vector * lanes));
    };
    return centred;
}

const Taps = struct {
    data: [*]i32,
    count: usize,
    pitch: usize,

    pub inline fn take(taps: Taps, word: usize, column: usize, words: simd.U) void {
        inline for (0..4) |i| if (4 * word + i < taps.count) {
            simd.store(taps.data + (4 * word + i) * taps.pitch + column, weights.byteOf(words, i));
        };
    }
};

const Kind = enum { max, weighted };

const Work = struct {
    job: *const Job,
    window: Window,
    x: [*]const u8,
    zero: i32 = 0,
    taps: [*]const i32 = undefined,

    fn start(work: *const Work, comptime kind: Kind, x: kernel.Dense) void {
        const job, const window = .{ work.job, &work.window };
        const operations = (simd.padded(window.in_channels) + lanes) * (walks.tapsOf(window) + job.epilogue.cost);
        if (x.dtype == .i8) return job.parallelRanges(walks.pixelsOf(window), operations, work, Pixels(kind, i8).run);
        job.parallelRanges(walks.pixelsOf(window), operations, work, Pixels(kind, u8).run);
    }
};

fn Pixels(comptime kind: Kind, comptime Byte: type) type {
    return struct {
        fn run(shared: *const Work, first: usize, end: usize, worker: *Worker) void {
            const work = shared.*;
            const total: usize = work.window.in_channels;
            const out: [*]i32 = @ptrCast(&worker.tile);
            for (0..simd.divCeil(total, group_results)) |piece| {
                const channels: Range = .piece(piece, group_results, total);
                const group = group_results / channels.count;
                var walk: walks.Walk = .from(&work.window, first, false);
                var pixel = first;
                while (pixel < end) : (pixel += group) {
                    const count = @min(group, end - pixel);
                    // A vector that runs past one pixel's channels is overwritten by the next pixel's.
                    for (0..count) |row| overChannels(&work, walk.next(), channels, out + row * channels.count);
                    const start = pixel * total + channels.first;
                    const tile: Tile = .{ .start = start, .rows = count, .columns = channels.count, .pitch = total };
                    work.job.emit(worker, tile, out, channels.count);
                }
            }
        }

        inline fn overChannels(work: *const Work, cells: walks.Cells, channels: Range, out: [*]i32) void {
            var done: usize = 0;
            inline for (.{ 4, 2, 1 }) |vectors| {
                while (done + (vectors - 1) * lanes < channels.count) : (done += vectors * lanes) {
                    step(work, vectors, cells, channels.first + done, out + done);
                }
            }
        }

        inline fn step(
            work: *const Work,
            comptime vectors: usize,
            cells: walks.Cells,
            channel: usize,
            out: [*]i32,
        ) void {
            @setRuntimeSafety(false);
            const images: [*]const Byte = @ptrCast(work.x + channel);
            const pitch = simd.padded(work.window.in_channels);
            var results: [vectors]I = @splat(simd.ints(if (kind == .max) std.math.minInt(Byte) else 0));
            for (0..cells.rows) |row| for (0..cells.columns) |column| {
                inline for (&results, 0..) |*result, j| {
                    const x: I = simd.load(images + cells.elementAt(row, column) + j * lanes);
                    if (kind == .max) {
                        result.* = @max(result.*, x);
                    } else {
                        const weight = simd.load(work.taps + cells.tapAt(row, column) * pitch + channel + j * lanes);
                        result.* +%= multiplySmall(x - simd.ints(work.zero), weight);
                    }
                }
                simd.keepLoop();
            };
            inline for (results, 0..) |result, j| simd.store(out + j * lanes, result);
        }
    };
}

/// Of numbers that fit an i16, which x86 multiplies faster than whole words.
inline fn multiplySmall(a: I, b: I) I {
    return if (simd.isa == .neon) a * b else dot.shorts(@bitCast(a), @bitCast(b & simd.ints(0xffff)));
}
