//! 3x3 convolutions of bytes by Winograd's F(2x2), in integers. AVX2 has no exact dot product of bytes, so it
//! multiplies i16 in any case, and those have room for the transformed operands. That takes 16 products for 36.
//!
//! The kernel's transform is doubled along each axis to keep it whole. So the sums are four times the convolution's,
//! and exact: the results are those of the direct method.
//!
//! A task transforms some tiles of 2x2 results, and multiplies each of their 16 cells by panels of 16 filters. One
//! cell of a panel stays in the L1 cache while the tiles pass it, six at a time.

const Window = @import("../../../graph/table.zig").Window;
const dot = @import("../dot.zig");
const Range = @import("../gemm/product.zig").Range;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Operands = @import("operands.zig").Operands;
const byteOf = @import("weights.zig").byteOf;
const keyOf = @import("weights.zig").keyOf;
const I = simd.I;
const U = simd.U;
const divCeil = simd.divCeil;
const lanes = simd.lanes;

const cells = 16;
const panel_columns = 2 * lanes;
const strip_tiles = 6;
/// Channels that are transformed together.
const Shorts = @Vector(2 * lanes, i16);
/// With weights whose zero point is 0, four times a sum over this many fits an i32.
const max_channels = 1024;
/// With fewer, reading weights of 3.6 times the size costs what the arithmetic saves.
const min_pixels = 128;
const max_task_tiles = 60;
const min_task_columns = 64;
const max_task_columns = 256;

/// False, with nothing done, unless the shape suits it and a transformed copy of the weights is kept.
pub fn run(operands: *const Operands) bool {
    const job, const window = .{ operands.job, &operands.work.window };
    if (!suits(window) or operands.work.isStack() or !operands.is_symmetric) return false;
    const panels = divCeil(window.out_channels, panel_columns);
    var key = keyOf(operands.work);
    key[key.len - 1] -= 1;
    const copy = job.packedCopy(operands.work.weights.region, key, panels * panelWords(window));
    var convolution: Convolution = .{
        .operands = operands,
        .window = window,
        .weights = @ptrCast(copy.data orelse return false),
        .down = divCeil(window.out_h, 2),
        .across = divCeil(window.out_w, 2),
    };
    if (!copy.filled) job.parallelRanges(panels, panelWords(window), &convolution, Convolution.transformWeights);

    const tiles = convolution.tileCount();
    const fitting = (Worker.band_floats / cells - lanes) / (window.in_channels / 2);
    convolution.task_tiles = simd.evenPiece(tiles, @min(max_task_tiles, fitting), strip_tiles);
    const bands = divCeil(tiles, convolution.task_tiles);
    const wanted = window.out_channels / divCeil(4 * job.host.threads, bands);
    const limit = @min(@max(wanted, min_task_columns), max_task_columns);
    convolution.task_columns = simd.evenPiece(window.out_channels, limit, panel_columns);
    job.parallel(bands * divCeil(window.out_channels, convolution.task_columns), &convolution, Convolution.compute);
    return true;
}

fn suits(w: *const Window) bool {
    const is_plain = w.groups == 1 and w.stride_h == 1 and w.stride_w == 1 and w.dilation_h == 1 and w.dilation_w == 1;
    const has_channels = w.in_channels % (2 * lanes) == 0 and w.in_channels <= max_channels;
    const has_pixels = @min(w.out_h, w.out_w) >= 4 and @as(usize, w.batch) * w.out_h * w.out_w >= min_pixels;
    return is_plain and w.kernel_h == 3 and w.kernel_w == 3 and has_channels and has_pixels and w.out_channels >= lanes;
}

fn panelWords(window: *const Window) usize {
    return cells * @as(usize, window.in_channels / 2) * panel_columns;
}

const Convolution = struct {
    operands: *const Operands,
    window: *const Window,
    /// `[panels, cells, pairs of channels, panel_columns]`.
    weights: [*]u32,
    /// The tiles of one image.
    down: usize,
    across: usize,
    task_tiles: usize = undefined,
    task_columns: usize = undefined,

    fn tileCount(c: *const Convolution) usize {
        return c.window.batch * c.down * c.across;
    }

    /// In words, from one cell of a task's transformed tiles to the next. The excess keeps them in other cache sets.
    fn cellPitch(c: *const Convolution) usize {
        return c.task_tiles * (c.window.in_channels / 2) + lanes;
    }

    fn transformWeights(c: *const Convolution, first: usize, end: usize, worker: *Worker) void {
        const channels: usize = c.window.in_channels;
        const taps: Taps = .{ .data = @ptrCast(&worker.band) };
        for (first..end) |panel| {
            const columns: Range = .piece(panel, panel_columns, c.window.out_channels);
            c.operands.weights.visit(0, columns, .{ .first = 0, .count = 9 * channels }, taps);
            for (0..channels / 2) |pair| for (0..2) |vector| {
                var halves: [2][4][4]I = undefined;
                for (&halves, 2 * pair..) |*half, channel| {
                    var kernel: [3][3]I = undefined;
                    for (0..9) |tap| kernel[tap / 3][tap % 3] = taps.at(tap * channels + channel, vector * lanes);
                    half.* = alongBothAxes(I, 3, 4, kernel, kernelLine);
                }
                const to = c.weights + panel * panelWords(c.window) + pair * panel_columns + vector * lanes;
                for (0..cells) |cell| {
                    const low = halves[0][cell / 4][cell % 4] & simd.ints(0xffff);
                    const words: U = @bitCast(low | halves[1][cell / 4][cell % 4] << @splat(16));
                    simd.store(to + cell * (channels / 2) * panel_columns, words);
                }
            };
        }
    }

    fn compute(c: *const Convolution, task: usize, worker: *Worker) void {
        const pieces = divCeil(c.window.out_channels, c.task_columns);
        const tiles: Range = .piece(task / pieces, c.task_tiles, c.tileCount());
        const columns: Range = .piece(task % pieces, c.task_columns, c.window.out_channels);
        const pairs: usize = c.window.in_channels / 2;
        const transformed: [*]u32 = @ptrCast(&worker.band);
        for (0..tiles.count) |tile| c.transformTile(transformed + tile * pairs, tiles.first + tile);

        const sums: [*]i32 = @ptrCast(&worker.strip);
        const sums_pitch = (c.task_tiles + 1) * panel_columns;
        const results: Results = .{ .data = @ptrCast(&worker.tile), .tiles = tiles.count, .pitch = c.task_columns };
        for (0..divCeil(columns.count, panel_columns)) |panel| {
            const weights = c.weights + (columns.first / panel_columns + panel) * panelWords(c.window);
            for (0..cells) |cell| for (0..divCeil(tiles.count, strip_tiles)) |strip| multiply(
                transformed + cell * c.cellPitch() + strip * strip_tiles * pairs,
                weights + cell * pairs * panel_columns,
                pairs,
                sums + cell * sums_pitch + strip * strip_tiles * panel_columns,
            );
            for (0..tiles.count) |tile| for (0..2) |vector| {
                const from = sums + tile * panel_columns + vector * lanes;
                var square: [4][4]I = undefined;
                inline for (0..cells) |cell| square[cell / 4][cell % 4] = simd.load(from + cell * sums_pitch);
                const pixels = alongBothAxes(I, 4, 2, square, resultLine);
                inline for (0..2) |y| inline for (0..2) |x| {
                    const to = results.at(y, 2 * tile + x) + panel * panel_columns + vector * lanes;
                    simd.store(to, pixels[y][x] >> @splat(2));
                };
            };
        }
        c.emit(worker, tiles, columns, results);
    }

    fn transformTile(c: *const Convolution, to: [*]u32, tile: usize) void {
        const window, const images = .{ c.window, c.operands.images };
        var pixels: [4][4]?[*]const u8 = undefined;
        for (0..4) |dy| for (0..4) |dx| {
            const y = (tile / c.across % c.down * 2 + dy) -% window.pad_top;
            const x = (tile % c.across * 2 + dx) -% window.pad_left;
            const pixel = (tile / c.across / c.down * window.in_h +% y) *% window.in_w +% x;
            const is_inside = y < window.in_h and x < window.in_w;
            pixels[dy][dx] = if (is_inside) images.first + pixel * window.in_channels else null;
        };
        const Bytes = @Vector(2 * lanes, u8);
        const pitch = c.cellPitch();
        var channel: usize = 0;
        while (channel < window.in_channels) : (channel += 2 * lanes) {
            var square: [4][4]Shorts = undefined;
            inline for (0..cells) |cell| square[cell / 4][cell % 4] = if (pixels[cell / 4][cell % 4]) |pixel| inside: {
                const bytes = @as(Bytes, pixel[channel..][0 .. 2 * lanes].*) ^ @as(Bytes, @splat(images.flip));
                break :inside @as(Shorts, bytes) - @as(Shorts, @splat(images.padding));
            } else @splat(0);
            const result = alongBothAxes(Shorts, 4, 4, square, imageLine);
            inline for (0..cells) |cell| {
                simd.store(to + cell * pitch + channel / 2, @as(U, @bitCast(result[cell / 4][cell % 4])));
            }
        }
    }

    /// Tiles that lie side by side in an image make two runs of pixels.
    fn emit(c: *const Convolution, worker: *Worker, tiles: Range, columns: Range, results: Results) void {
        const window = c.window;
        var tile = tiles.first;
        while (tile < tiles.end()) {
            const count = @min(tiles.end() - tile, c.across - tile % c.across);
            const top, const left = .{ tile / c.across % c.down * 2, tile % c.across * 2 };
            for (top..@min(top + 2, window.out_h)) |y| {
                const pixel = (tile / c.across / c.down * window.out_h + y) * window.out_w + left;
                c.operands.job.emit(worker, .{
                    .start = pixel * window.out_channels + columns.first,
                    .rows = @min(2 * count, window.out_w - left),
                    .columns = columns.count,
                    .pitch = window.out_channels,
                }, @as([*]const i32, results.at(y - top, 2 * (tile - tiles.first))), results.pitch);
            }
            tile += count;
        }
    }
};

/// The upper pixels of all of a task's tiles, and then the lower.
const Results = struct {
    data: [*]i32,
    tiles: usize,
    pitch: usize,

    inline fn at(results: Results, y: usize, x: usize) [*]i32 {
        return results.data + (y * 2 * results.tiles + x) * results.pitch;
    }
};

/// One panel of the weights as they are, four terms to a word.
const Taps = struct {
    data: [*]u32,

    pub inline fn take(taps: Taps, word: usize, column: usize, words: U) void {
        simd.store(taps.data + word * panel_columns + column, words);
    }

    inline fn at(taps: Taps, term: usize, column: usize) I {
        return byteOf(simd.load(taps.data + term / 4 * panel_columns + column) >> @splat(@intCast(term % 4 * 8)), 0);
    }
};

/// Six rows of `pairs` words, by a panel. Rows past a task's last tile give sums that nothing reads.
fn multiply(left: [*]const u32, panel: [*]const u32, pairs: usize, out: [*]i32) void {
    @setRuntimeSafety(false);
    var sums: [strip_tiles][2]I = @splat(@splat(simd.ints(0)));
    for (0..pairs / 2) |round| inline for (0..2) |step| {
        const pair = 2 * round + step;
        const line = panel + pair * panel_columns;
        const right: [2]U = .{ simd.load(line), simd.load(line + lanes) };
        inline for (&sums, 0..) |*row_sums, row| {
            const element = simd.words(left[row * pairs + pair]);
            inline for (row_sums, right) |*sum, vector| sum.* = dot.addShorts(sum.*, element, vector);
        }
    };
    inline for (sums, 0..) |row_sums, row| {
        inline for (row_sums, 0..) |sum, j| simd.store(out + row * panel_columns + j * lanes, sum);
    }
}

inline fn alongBothAxes(
    comptime V: type,
    comptime from: usize,
    comptime to: usize,
    square: [from][from]V,
    comptime transform: anytype,
) [to][to]V {
    var rows: [from][to]V = undefined;
    inline for (&rows, square) |*row, line| row.* = transform(line);
    var result: [to][to]V = undefined;
    inline for (0..to) |x| {
        var column: [from]V = undefined;
        inline for (&column, rows) |*value, row| value.* = row[x];
        inline for (&result, transform(column)) |*row, value| row[x] = value;
    }
    return result;
}

inline fn kernelLine(g: [3]I) [4]I {
    return .{ g[0] + g[0], g[0] + g[1] + g[2], g[0] - g[1] + g[2], g[2] + g[2] };
}

inline fn imageLine(d: [4]Shorts) [4]Shorts {
    return .{ d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3] };
}

inline fn resultLine(m: [4]I) [2]I {
    return .{ m[0] +% m[1] +% m[2], m[1] -% m[2] -% m[3] };
}
