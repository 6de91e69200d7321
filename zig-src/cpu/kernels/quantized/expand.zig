//! Blocks as f32, a piece at a time: for `dequantize`, and for the packing step of the float product.

const formats = @import("../../../graph/formats.zig");
const kernel = @import("../../../plan/kernel.zig");
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const Tile = @import("../program/access.zig").Tile;
const simd = @import("../simd.zig");
const unpack = @import("unpack.zig");
const F = simd.F;
const I = simd.I;
const chunk_weights = unpack.chunk_weights;
const lanes = simd.lanes;
const run_weights = unpack.run_weights;

/// Where floats go. Element (row, column) is at `column / width * panel_stride + row * pitch + column % width`.
pub const Panels = struct {
    data: [*]f32,
    pitch: usize,
    /// In whole vectors.
    width: usize,
    panel_stride: usize = 0,

    /// As the float product packs them.
    pub fn of(data: [*]f32, width: usize, depth: usize) Panels {
        return .{ .data = data, .pitch = width, .width = width, .panel_stride = depth * width };
    }
};

/// A matrix whose rows are blocks.
pub const Blocks = struct {
    address: usize,
    row_bytes: usize,
    coding: unpack.Coding,
    unpacker: *const unpack.Unpack,

    pub fn of(address: usize, format: formats.Format, columns: usize) Blocks {
        const coding: unpack.Coding = .of(format);
        const row_bytes = coding.bytes(columns / run_weights);
        return .{ .address = address, .row_bytes = row_bytes, .coding = coding, .unpacker = unpack.unpackerOf(format) };
    }

    pub fn from(blocks: Blocks, row: usize) Blocks {
        var rest = blocks;
        rest.address += row * blocks.row_bytes;
        return rest;
    }

    /// Some columns, which are whole vectors, of the first `rows`.
    pub fn expand(blocks: *const Blocks, to: Panels, rows: usize, columns: Range) void {
        var place = to;
        for (0..simd.divCeil(rows, lanes)) |index| {
            const some: Range = .piece(index, lanes, rows);
            const starts = unpack.evenRows(blocks.from(some.first).address, blocks.row_bytes, some.count);
            blocks.expandRows(place, &starts, some.count, columns);
            place.data += lanes * to.pitch;
        }
    }

    fn expandRows(blocks: *const Blocks, to: Panels, starts: *const unpack.Rows, count: usize, columns: Range) void {
        var panel = to.data;
        var within: usize = 0;
        var column = columns.first;
        while (column < columns.end()) {
            const start = column / chunk_weights * chunk_weights;
            var buffer: [unpack.chunk_runs]unpack.Run = undefined;
            const runs = blocks.unpackChunk(&buffer, starts, start, columns.end());
            while (column < @min(start + chunk_weights, columns.end())) : (column += lanes) {
                var square = weightsOf(&runs[(column - start) / run_weights], column % run_weights, blocks.coding);
                simd.transpose(&square);
                inline for (square, 0..) |vector, row| {
                    if (row < count) simd.store(panel + row * to.pitch + within, vector);
                }
                within += lanes;
                if (within == to.width) {
                    panel += to.panel_stride;
                    within = 0;
                }
            }
        }
    }

    /// The chunk at column `start`, as far as `end`. The same piece of the next rows is prefetched.
    fn unpackChunk(
        blocks: *const Blocks,
        buffer: *[unpack.chunk_runs]unpack.Run,
        starts: *const unpack.Rows,
        start: usize,
        end: usize,
    ) []const unpack.Run {
        const runs: usize = @min(unpack.chunk_runs, simd.divCeil(end - start, run_weights));
        blocks.unpacker(buffer, starts, start / run_weights, runs, @intFromPtr(buffer));
        const below = lanes * blocks.row_bytes + blocks.coding.bytes(start / run_weights);
        for (0..blocks.coding.bytes(unpack.chunk_runs) / 64 + 2) |line| {
            for (starts) |row| simd.prefetch(row + below + 64 * line);
        }
        return buffer[0..runs];
    }
};

/// A vector for each of `lanes` weights from `first` on, rounded as `formats.Block.weight` rounds them.
inline fn weightsOf(run: *const unpack.Run, first: usize, coding: unpack.Coding) [lanes]F {
    const group = first * coding.groups / run_weights;
    const minimum = if (coding.has_minimum) run.minimums[group] else simd.zero;
    var weights: [lanes]F = undefined;
    inline for (&weights, 0..) |*weight, i| {
        const codes: I = @bitCast(run.codes[first / 4 + i / 4]);
        const code = if (simd.isa == .neon)
            codes << @splat(24 - i % 4 * 8) >> @splat(24)
        else
            codes >> @splat(i % 4 * 8) & simd.ints(0xff);
        weight.* = run.scales[group] * @as(F, @floatFromInt(code - simd.ints(coding.bias))) - minimum;
    }
    return weights;
}

const Dequantize = kernel.WorkOf(.dequantize);

pub fn dequantize(job: *const Job, work: *const Dequantize) void {
    const rows = job.epilogue.source.count / work.shape.columns;
    const tiles: Tiles = .{ .job = job, .work = work, .rows = rows };
    const operations = @as(usize, 4 + job.epilogue.cost) * @min(rows, lanes) * @min(work.shape.columns, Tiles.columns);
    job.parallelRanges(simd.divCeil(rows, lanes) * tiles.across(), operations, &tiles, Tiles.run);
}

/// Of the result, each `lanes` rows by two chunks, which the L1 cache holds.
const Tiles = struct {
    job: *const Job,
    work: *const Dequantize,
    rows: usize,

    const columns = 2 * chunk_weights;

    fn across(tiles: *const Tiles) usize {
        return simd.divCeil(tiles.work.shape.columns, columns);
    }

    fn run(tiles: *const Tiles, first: usize, end: usize, worker: *Worker) void {
        const job, const work = .{ tiles.job, tiles.work };
        const width = work.shape.columns;
        const blocks: Blocks = .of(job.address(work.blocks.region), work.format, width);
        for (first..end) |tile| {
            const rows: Range = .piece(tile / tiles.across(), lanes, tiles.rows);
            const piece: Range = .piece(tile % tiles.across(), columns, width);
            var starts: unpack.Rows = undefined;
            for (&starts, rows.first..) |*start, row| {
                start.* = blocks.from(tiles.sourceOf(@min(row, rows.end() - 1))).address;
            }
            const to: Panels = .{ .data = &worker.tile, .pitch = columns + lanes, .width = columns };
            blocks.expandRows(to, &starts, rows.count, piece);
            const start = rows.first * width + piece.first;
            const place: Tile = .{ .start = start, .rows = rows.count, .columns = piece.count, .pitch = width };
            job.emit(worker, place, to.data, to.pitch);
        }
    }

    fn sourceOf(tiles: *const Tiles, row: usize) usize {
        const id = tiles.job.pointer(u32, (tiles.work.ids orelse return row).region)[row];
        return if (id < tiles.work.shape.rows) id else 0;
    }
};
