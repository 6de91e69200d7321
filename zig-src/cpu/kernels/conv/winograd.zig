//! 3x3 convolution of stride 1 by Winograd's method, which needs 2.25 or 4 times fewer multiplications.
//!
//! A task transforms a block of tiles, multiplies each of their 16 or 36 cells by that cell of the
//! transformed kernel, and transforms back, all within the L2 cache. The gradient of the images is the
//! same convolution with the kernel flipped. The gradient of the kernel is in `winograd_kernel_grad.zig`.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const Window = @import("../../../graph/table.zig").Window;
const micro = @import("../gemm/micro.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const Pass = @import("conv.zig").Pass;
const transforms = @import("transforms.zig");
const Corner = transforms.Corner;
const Tiling = transforms.Tiling;
const F = simd.F;
const divCeil = simd.divCeil;
const lanes = simd.lanes;

/// Filters whose products are transformed back together.
const block_filters = 64;
/// With fewer tiles in a block, each transformed weight is used too little to be worth fetching.
const min_block_tiles = 12;
/// What a block's transformed tiles and products may take of the L2 cache.
const cached_floats = if (simd.isa == .avx512) 128 << 10 else 64 << 10;
/// Channels of one panel of the kernel that are transformed together.
const piece_channels = @max(lanes, 256 / micro.panel_columns);

pub const Side = enum(u8) { two = 2, four = 4 };

/// Null where the direct method is as fast, if that has `direct_speed` times the arithmetic of f32. Transformed
/// values would lose too much in 16 bits. Threads play no part in the choice, so that bits never vary.
pub fn choose(pass: Pass, given: Window, direct_speed: usize) ?Side {
    if (given.kernel_h != 3 or given.kernel_w != 3 or given.groups != 1 or given.pad_top > 2 or given.pad_left > 2) {
        return null;
    }
    if (given.stride_h != 1 or given.stride_w != 1 or given.dilation_h != 1 or given.dilation_w != 1) return null;
    const window = if (pass == .input_grad) reversed(given) else given;
    const channels: f32 = @floatFromInt(simd.padded(window.in_channels));
    const filters: f32 = @floatFromInt(simd.padded(window.out_channels));
    const pairs = @as(f32, @floatFromInt(window.in_channels)) * filters;

    // Costs are in multiply-adds. Transforming a cell takes about as long as 10 of them, and fetching a
    // weight from memory as long as 8. That is 32 for one that is written too, or was far smaller in bf16.
    var best: ?Side = null;
    const weight_cost: f32 = if (pass == .kernel_grad or direct_speed > 1) 32 else 8;
    var least = 0.9 * 9 * pairs * (@as(f32, @floatFromInt(@as(usize, given.batch) * given.out_h * given.out_w)) + 8);
    // However fast the arithmetic, gathering an element of a patch takes 4, and transposing or scattering one 8.
    const gather_cost: f32 = if (pass == .forward) 4 else 8;
    if (direct_speed > 1) least *= @min(1, 1 / @as(f32, @floatFromInt(direct_speed)) + gather_cost / filters);
    for ([_]Side{ .two, .four }) |side| {
        const tiles: f32 = @floatFromInt(Tiling.of(window, @backingInt(side)).count);
        const cells: usize = (@backingInt(side) + 2) * (@backingInt(side) + 2);
        if (pass != .kernel_grad and
            (window.in_channels > transforms.max_channels or maxBlockTiles(cells, window) < min_block_tiles)) continue;
        const cost = @as(f32, @floatFromInt(cells)) *
            ((tiles + weight_cost) * pairs + 10 * tiles * (channels + filters));
        if (cost < least) best, least = .{ side, cost };
    }
    return best;
}

/// The convolution that gives the gradient of the images.
fn reversed(window: Window) Window {
    var result = window;
    inline for (.{ "h", "w", "channels" }) |name| {
        @field(result, "in_" ++ name) = @field(window, "out_" ++ name);
        @field(result, "out_" ++ name) = @field(window, "in_" ++ name);
    }
    result.pad_top = 2 - window.pad_top;
    result.pad_left = 2 - window.pad_left;
    return result;
}

/// Floats from one tile's cells to the next tile's: an odd number of cache lines, to spread over the sets.
pub fn tilePitch(cells: usize, channels: usize) usize {
    return simd.roundUp(cells * simd.padded(channels), 32) + 16;
}

fn maxBlockTiles(cells: usize, window: Window) usize {
    return @min(
        Worker.panel_floats / tilePitch(cells, window.in_channels),
        Worker.band_floats / tilePitch(cells, block_filters),
    );
}

/// Floats of the transformed kernel: for each block of filters and each cell, packed panels.
fn weightFloats(cells: usize, window: Window) usize {
    return cells * window.in_channels * simd.roundUp(window.out_channels, micro.panelWidth(window.out_channels));
}

/// `flipped` asks for the gradient of the images.
pub fn scratchBytes(side: Side, flipped: bool, window: Window) u64 {
    const span = @backingInt(side) + 2;
    return weightFloats(span * span, if (flipped) reversed(window) else window) * @sizeOf(f32);
}

pub fn Convolution(comptime side: usize) type {
    return struct {
        const Self = @This();
        const T = transforms.Transforms(side);

        job: *const Job,
        window: Window,
        images: transforms.Images,
        kernel: Floats,
        flipped: bool,
        tiling: Tiling,
        weights: [*]f32,
        /// Tasks are `blocks` of tiles by `shares` of the filters.
        blocks: usize = undefined,
        shares: usize = undefined,

        pub fn run(job: *const Job, flipped: bool, work: kernel.Conv) void {
            const window = if (flipped) reversed(work.window) else work.window;
            const key = [8]u64{
                work.b.region.offset,
                @backingInt(work.b.dtype),
                window.in_channels,
                window.out_channels,
                side,
                @intFromBool(flipped),
                0,
                std.math.maxInt(u64),
            };
            const copy = job.packedCopy(work.b.region, key, weightFloats(T.cells, window));
            var self: Self = .{
                .job = job,
                .window = window,
                .images = .under(window, job.floats(work.a)),
                .kernel = job.floats(work.b),
                .flipped = flipped,
                .tiling = .of(window, side),
                .weights = copy.data orelse job.scratch(f32),
            };
            const pieces = divCeil(window.out_channels, micro.panel_columns) *
                divCeil(window.in_channels, piece_channels);
            if (!copy.filled) {
                job.parallelRanges(pieces, weightFloats(T.cells, window) / pieces * 4, &self, transformKernel);
            }
            self.shareOut();
            const operations = self.tiling.count * weightFloats(T.cells, window);
            job.parallelRanges(self.blocks * self.shares, operations / (self.blocks * self.shares), &self, runTasks);
        }

        /// A block's transformed tiles and products should fit the L2 cache, but the more weights there
        /// are to stream past it, the more tiles it takes to pay for them.
        fn shareOut(self: *Self) void {
            const window = self.window;
            const threads = self.job.host.threads;
            const tiles = self.tiling.count;
            const filter_blocks = divCeil(window.out_channels, block_filters);
            const fitting = cached_floats / (T.cells * (window.in_channels + @min(window.out_channels, block_filters)));
            const wanted = @max(fitting, @min(window.in_channels, 256) / 4, min_block_tiles);
            self.blocks = divCeil(tiles, @min(wanted, maxBlockTiles(T.cells, window)));
            if (self.blocks >= threads or filter_blocks == 1) {
                self.blocks = @max(self.blocks, @min(simd.roundUp(self.blocks, threads), tiles / micro.panel_rows));
            }
            self.shares = if (self.blocks % threads == 0) 1 else @min(filter_blocks, divCeil(threads, self.blocks));
            if (self.blocks * self.shares < threads) {
                self.blocks = @max(self.blocks, @min(threads / self.shares, tiles / micro.panel_rows));
            }
        }

        /// One cell of the kernel as a matrix of channels by filters.
        fn tap(self: *const Self, index: usize) micro.Matrix {
            const channels: usize = self.window.in_channels;
            const filters: usize = self.window.out_channels;
            if (self.flipped) {
                return .{
                    .elements = self.kernel.from((8 - index) * channels * filters),
                    .row_stride = 1,
                    .column_stride = simd.signed(channels),
                };
            }
            return .{
                .elements = self.kernel.from(index * channels * filters),
                .row_stride = simd.signed(filters),
                .column_stride = 1,
            };
        }

        /// Floats of one cell of a block of filters.
        fn cellFloats(self: *const Self, filters: Range) usize {
            return self.window.in_channels * simd.roundUp(filters.count, micro.panelWidth(self.window.out_channels));
        }

        fn weightsOf(self: *const Self, filters: Range) [*]f32 {
            return self.weights + filters.first * T.cells * self.window.in_channels;
        }

        fn transformKernel(self: *const Self, first: usize, end: usize, worker: *Worker) void {
            const width = micro.panelWidth(self.window.out_channels);
            const down = divCeil(self.window.in_channels, piece_channels);
            const step = piece_channels * width + 16;
            const taps: [*]f32 = &worker.tile;
            // In the result, cells are far apart and often by a power of two, so they are gathered here first.
            const cells = taps + 9 * step;
            for (first..end) |piece| {
                const columns: Range = .piece(piece / down, micro.panel_columns, self.window.out_channels);
                const channels: Range = .piece(piece % down, piece_channels, self.window.in_channels);
                const filters: Range = .piece(columns.first / block_filters, block_filters, self.window.out_channels);
                for (0..9) |index| {
                    self.tap(index).from(channels.first, columns.first).copyInto(
                        taps + index * step,
                        width,
                        channels.count,
                        columns.count,
                    );
                }
                var i: usize = 0;
                while (i < channels.count * width) : (i += lanes) {
                    transforms.sandwich(T.filter, transforms.Strided{
                        .from = taps + i,
                        .from_step = step,
                        .to = cells + i,
                        .to_step = step,
                    });
                }
                const to = self.weightsOf(filters) + (columns.first - filters.first) * self.window.in_channels +
                    channels.first * width;
                for (0..T.cells) |cell| {
                    Floats.of(cells + cell * step).widenInto(
                        to + cell * self.cellFloats(filters),
                        channels.count * width,
                    );
                }
            }
        }

        fn runTasks(self: *const Self, first: usize, end: usize, worker: *Worker) void {
            const filter_blocks = divCeil(self.window.out_channels, block_filters);
            for (first..end) |task| {
                const tiles: Range = .share(
                    task % self.blocks,
                    self.blocks,
                    self.tiling.count,
                    micro.panel_rows,
                    maxBlockTiles(T.cells, self.window),
                );
                const share: Range = .share(task / self.blocks, self.shares, filter_blocks, 1, filter_blocks);
                const channels = self.window.in_channels;
                for (0..tiles.count) |i| {
                    const to = worker.panels[i * tilePitch(T.cells, channels) ..].ptr;
                    self.images.transform(
                        T.input,
                        self.tiling.corner(tiles.first + i),
                        0,
                        channels,
                        to,
                        simd.padded(channels),
                        &worker.strip,
                    );
                }
                for (share.first..share.end()) |block| {
                    const filters: Range = .piece(block, block_filters, self.window.out_channels);
                    self.multiply(worker, tiles, filters);
                    self.finish(worker, tiles, filters);
                }
            }
        }

        fn multiply(self: *const Self, worker: *Worker, tiles: Range, filters: Range) void {
            const channels = self.window.in_channels;
            const size: micro.Size = .{ .rows = tiles.count, .columns = filters.count, .depth = channels };
            const floats = self.cellFloats(filters);
            for (0..T.cells) |cell| {
                const weights = self.weightsOf(filters) + cell * floats;
                var ahead: micro.Ahead = .over(@intFromPtr(weights + floats), floats * @sizeOf(f32), size);
                micro.multiplyFetching(
                    size,
                    .{
                        .data = worker.panels[cell * simd.padded(channels) ..].ptr,
                        .row_stride = simd.signed(tilePitch(T.cells, channels)),
                        .depth_stride = 1,
                    },
                    micro.panelsAt(weights, channels, micro.panelWidth(self.window.out_channels)),
                    .{
                        .data = worker.band[cell * simd.padded(filters.count) ..].ptr,
                        .pitch = tilePitch(T.cells, filters.count),
                    },
                    &ahead,
                );
            }
        }

        /// Transforms the products back, and hands them on for each run of tiles that lie side by side.
        fn finish(self: *const Self, worker: *Worker, tiles: Range, filters: Range) void {
            const window = &self.window;
            const pitch = simd.padded(filters.count);
            var done: usize = 0;
            while (done < tiles.count) {
                const corner = self.tiling.corner(tiles.first + done);
                const count = @min(tiles.count - done, self.tiling.across - corner.x / side);
                const columns = @min(count * side, window.out_w - corner.x);
                const rows = @min(side, window.out_h - corner.y);
                var out: Outputs = .{
                    .from = undefined,
                    .to = undefined,
                    .pitch = pitch,
                    .line = columns * pitch,
                    .columns = undefined,
                    .check = undefined,
                };
                for (0..count) |i| {
                    var filter: usize = 0;
                    while (filter < filters.count) : (filter += lanes) {
                        out.from = worker.band[(done + i) * tilePitch(T.cells, filters.count) + filter ..].ptr;
                        out.to = worker.tile[i * side * pitch + filter ..].ptr;
                        out.columns = columns - i * side;
                        out.check = simd.zero;
                        transforms.sandwich(comptime transforms.transposed(T.output), &out);
                        if (simd.allFinite(out.check, filters.count - filter)) continue;
                        const place: Corner = .{ .image = corner.image, .y = corner.y, .x = corner.x + i * side };
                        self.redo(
                            worker,
                            place,
                            .{ .first = filters.first + filter, .count = @min(lanes, filters.count - filter) },
                            out,
                        );
                    }
                }
                const start = ((corner.image * window.out_h + corner.y) * window.out_w + corner.x) *
                    window.out_channels + filters.first;
                const together = if (columns == window.out_w) rows else 1;
                for (0..rows / together) |row| self.job.emit(worker, .{
                    .start = start + row * window.out_w * window.out_channels,
                    .rows = together * columns,
                    .columns = filters.count,
                    .pitch = window.out_channels,
                }, worker.tile[row * out.line ..].ptr, pitch);
                done += count;
            }
        }

        /// One vector of filters of one tile.
        const Outputs = struct {
            from: [*]const f32,
            to: [*]f32,
            pitch: usize,
            line: usize,
            columns: usize,
            /// Not finite if any result is not.
            check: F,

            pub inline fn get(out: *const Outputs, index: usize) F {
                return simd.load(out.from + index * out.pitch);
            }

            pub inline fn put(out: *Outputs, index: usize, value: F) void {
                if (index % side >= out.columns) return;
                simd.store(out.to + index / side * out.line + index % side * out.pitch, value);
                out.check += value;
            }
        };

        /// The transforms spread a NaN or an infinity over its whole tile, so such a tile is done directly.
        noinline fn redo(self: *const Self, worker: *Worker, corner: Corner, filters: Range, place: Outputs) void {
            const channels = self.window.in_channels;
            var sums: [side * side]F = @splat(simd.zero);
            for (0..9) |index| {
                const weights: [*]f32 = &worker.strip;
                self.tap(index).from(0, filters.first).copyInto(weights, lanes, channels, filters.count);
                for (&sums, 0..) |*sum, cell| {
                    const pixel = self.images.pixel(
                        corner.image,
                        corner.y + cell / side + index / 3,
                        corner.x + cell % side + index % 3,
                    ) orelse continue;
                    if (@reduce(.And, sum.* != sum.*)) continue;
                    for (pixel.read(channels, weights + channels * lanes)[0..channels], 0..) |x, channel| {
                        sum.* = simd.mulAdd(simd.splat(x), simd.load(weights + channel * lanes), sum.*);
                    }
                }
            }
            var out = place;
            for (sums, 0..) |sum, cell| out.put(cell, sum);
        }
    };
}
