//! The gradient of a 3x3 kernel by Winograd's method: G^T (the sum over tiles of (B^T d B) * (A g A^T)) G,
//! where g is a tile of the output's gradient. A task sums one part of the tiles for one block of channels
//! and filters. Parts depend on the shape alone, and are added up in order.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Window = @import("../../../graph/table.zig").Window;
const micro = @import("../gemm/micro.zig");
const partials = @import("../gemm/partials.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const tilePitch = @import("winograd.zig").tilePitch;
const transforms = @import("transforms.zig");
const divCeil = simd.divCeil;

/// Channels, and filters, to a block: its 36 cells of sums fill most of a worker's tile.
const block_side = 64;
/// Tiles that are transformed before they are multiplied, which is the depth of the products.
const block_tiles = 32;

fn partsFor(side: usize, window: Window) usize {
    const wanted_tasks = 16;
    const blocks = divCeil(window.in_channels, block_side) * divCeil(window.out_channels, block_side);
    const tiles = transforms.Tiling.of(window, side).count;
    // Long sums are cut further, for accuracy.
    const most = @max(divCeil(wanted_tasks, blocks), @min(256 / blocks, tiles / (64 * block_tiles)));
    return std.math.floorPowerOfTwo(usize, std.math.clamp(tiles / (2 * block_tiles), 1, most));
}

pub fn scratchBytes(side: usize, window: Window) u64 {
    return partials.bytes(partsFor(side, window), 1, 9 * @as(usize, window.in_channels), window.out_channels);
}

/// Stores nothing and returns false if a sum is not finite: the transforms will have spread it over all nine taps.
pub fn run(job: *const Job, comptime side: usize, work: kernel.Conv) bool {
    const window = work.window;
    var finite: std.atomic.Value(bool) = .init(true);
    const tasks: Tasks(side) = .{
        .job = job,
        .x = .under(window, job.floats(work.a)),
        .grad = .{
            .elements = job.floats(work.b),
            .height = window.out_h,
            .width = window.out_w,
            .channels = window.out_channels,
        },
        .tiling = .of(window, side),
        .parts = partsFor(side, window),
        .finite = &finite,
    };
    const count = tasks.parts * divCeil(window.in_channels, block_side) * divCeil(window.out_channels, block_side);
    job.parallelRanges(
        count,
        tasks.tiling.count * 16 * window.in_channels * window.out_channels / count,
        &tasks,
        Tasks(side).run,
    );
    if (!finite.load(.monotonic)) return false;
    partials.merge(job, tasks.parts, 1, 9 * @as(usize, window.in_channels), window.out_channels, .{
        .pitch = window.out_channels,
        .entry_step = 0,
    });
    return true;
}

/// One vector of filters of one channel.
const Taps = struct {
    cells: transforms.Strided,
    /// Not finite if any tap is not.
    check: simd.F = simd.zero,

    pub inline fn get(taps: *const Taps, index: usize) simd.F {
        return taps.cells.get(index);
    }

    pub inline fn put(taps: *Taps, index: usize, value: simd.F) void {
        taps.cells.put(index, value);
        taps.check += value;
    }
};

fn Tasks(comptime side: usize) type {
    return struct {
        const T = transforms.Transforms(side);

        job: *const Job,
        x: transforms.Images,
        grad: transforms.Images,
        tiling: transforms.Tiling,
        parts: usize,
        finite: *std.atomic.Value(bool),

        fn run(tasks: *const @This(), first: usize, end: usize, worker: *Worker) void {
            const down = divCeil(tasks.x.channels, block_side);
            const across = divCeil(tasks.grad.channels, block_side);
            for (first..end) |task| {
                if (!tasks.finite.load(.monotonic)) return;
                const part = task / across / down;
                const channels: Range = .piece(task / across % down, block_side, tasks.x.channels);
                const filters: Range = .piece(task % across, block_side, tasks.grad.channels);
                const tiles: Range = .share(part, tasks.parts, tasks.tiling.count, 1, tasks.tiling.count);
                const pitch = simd.padded(filters.count);
                const cell_floats = channels.count * pitch + 16;
                const blocks = divCeil(tiles.count, block_tiles);
                for (0..blocks) |index| {
                    var block: Range = .share(index, blocks, tiles.count, 4, block_tiles);
                    block.first += tiles.first;
                    tasks.accumulate(worker, block, channels, filters, cell_floats, index > 0);
                }

                const result_pitch = simd.padded(tasks.grad.channels);
                const results = tasks.job.scratch(f32) +
                    (part * 9 * tasks.x.channels + channels.first) * result_pitch + filters.first;
                for (0..channels.count) |channel| {
                    var filter: usize = 0;
                    while (filter < filters.count) : (filter += simd.lanes) {
                        var taps: Taps = .{ .cells = .{
                            .from = worker.tile[channel * pitch + filter ..].ptr,
                            .from_step = cell_floats,
                            .to = results + channel * result_pitch + filter,
                            .to_step = tasks.x.channels * result_pitch,
                        } };
                        transforms.sandwich(comptime transforms.transposed(T.filter), &taps);
                        if (!simd.allFinite(taps.check, filters.count - filter)) {
                            return tasks.finite.store(false, .monotonic);
                        }
                    }
                }
            }
        }

        fn accumulate(
            tasks: *const @This(),
            worker: *Worker,
            tiles: Range,
            channels: Range,
            filters: Range,
            cell_floats: usize,
            adds: bool,
        ) void {
            const x_pitch = tilePitch(T.cells, channels.count);
            const grad_pitch = tilePitch(T.cells, filters.count);
            const pitch = simd.padded(filters.count);
            for (0..tiles.count) |i| {
                const corner = tasks.tiling.corner(tiles.first + i);
                tasks.x.transform(
                    T.input,
                    corner,
                    channels.first,
                    channels.count,
                    worker.band[i * x_pitch ..].ptr,
                    simd.padded(channels.count),
                    &worker.strip,
                );
                tasks.grad.transform(
                    T.output,
                    corner,
                    filters.first,
                    filters.count,
                    worker.panels[i * grad_pitch ..].ptr,
                    pitch,
                    &worker.strip,
                );
            }
            for (0..T.cells) |cell| micro.multiply(
                .{ .rows = channels.count, .columns = filters.count, .depth = tiles.count },
                .{
                    .data = worker.band[cell * simd.padded(channels.count) ..].ptr,
                    .row_stride = 1,
                    .depth_stride = simd.signed(x_pitch),
                },
                .rowMajor(worker.panels[cell * pitch ..].ptr, simd.signed(grad_pitch)),
                .{ .data = worker.tile[cell * cell_floats ..].ptr, .pitch = pitch, .accumulate = adds },
            );
        }
    };
}
