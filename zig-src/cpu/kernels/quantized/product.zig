//! The integer product of rows and blocks. The rows are rounded once, into scratch memory. Threads then share the
//! columns of the result, so that each reads a stretch of the weights from start to end.

const kernel = @import("../../../plan/kernel.zig");
const routing = @import("../gemm/routing.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const Tile = @import("../program/access.zig").Tile;
const simd = @import("../simd.zig");
const micro = @import("micro.zig");
const rounding = @import("rounding.zig");
const Survey = @import("survey.zig").Survey;
const unpack = @import("unpack.zig");
const Pair = rounding.Pair;
const Range = @import("../gemm/product.zig").Range;
const divCeil = simd.divCeil;
const lanes = simd.lanes;

/// Rows that share an unpacked panel. A span of each, and their totals, take about 350 KiB of the L2 cache.
const block_rows = 288;
/// Columns that use a span of the rows before the next one is fetched.
const sweep_columns = 128;
/// Rounded rows of up to this size stay in the L2 cache whole, so a panel can go all the way down the weights' rows.
const resident_bytes = 192 << 10;
/// Without experts, the rounded rows take about this much scratch at a time.
const slab_bytes = 16 << 20;
/// In a row of fewer results than this, the error scatters too widely, so every run is refined.
const min_averaging_columns = 64;

pub fn scratchBytes(work: *const kernel.Linear) u64 {
    return routingBytes(work) + Survey.bytes(work.k) + slabRows(work) * rounding.pairsOf(work.k) * @sizeOf(Pair);
}

fn routingBytes(work: *const kernel.Linear) u64 {
    return if (work.ids == null) 0 else routing.Routing.scratchBytes(work.m, work.experts);
}

/// The rows of `x` that are rounded together.
fn slabRows(work: *const kernel.Linear) usize {
    if (work.ids != null) return work.m / work.repeats;
    return simd.evenPiece(work.m, @max(block_rows, slab_bytes / @sizeOf(Pair) / rounding.pairsOf(work.k)), 1);
}

pub fn run(job: *const Job, work: *const kernel.Linear) void {
    const blocks = work.weights.blocks;
    const coding: unpack.Coding = .of(blocks.format);
    var product: Product = .{
        .job = job,
        .work = work,
        .routines = .of(job, blocks.format),
        .coding = coding,
        .weights = job.address(blocks.region),
        .row_bytes = coding.bytes(work.k / unpack.run_weights),
        .rounded = @ptrCast(@alignCast(job.scratch(u8) + routingBytes(work) + Survey.bytes(work.k))),
        .pairs = rounding.pairsOf(work.k),
        .routed = if (work.ids) |ids| .sort(job, ids, work.m, work.repeats, work.experts) else null,
    };
    const form = &product.routines.form;
    if (form.codes != .shorts and work.n >= min_averaging_columns) {
        const survey = Survey.of(job, work, job.scratch(u8) + routingBytes(work));
        if (survey.is_varied) form.energies = survey.energies();
    }
    if (form.energies == null) form.tolerance = 0;
    const slab_rows = slabRows(work);
    const sources = work.m / work.repeats;
    for (0..divCeil(sources, slab_rows)) |index| {
        product.slab = .piece(index, slab_rows, sources);
        job.parallelRanges(product.slab.count, 8 * @as(usize, work.k), &product, Product.roundRows);
        product.multiply();
    }
}

const Product = struct {
    job: *const Job,
    work: *const kernel.Linear,
    routines: micro.Routines,
    coding: unpack.Coding,
    weights: usize,
    row_bytes: usize,
    rounded: [*]Pair,
    /// Of each rounded row.
    pairs: usize,
    routed: ?routing.Routing,
    /// The rows of `x` that `rounded` holds.
    slab: Range = undefined,
    /// A task is a group of rows by `task_columns` columns. Without experts a group has `group_rows`.
    group_rows: usize = undefined,
    task_columns: usize = undefined,

    fn roundRows(product: *const Product, first: usize, end: usize, worker: *Worker) void {
        const k = product.work.k;
        const x = product.job.floats(product.work.x).from(product.slab.first * k);
        const room: *rounding.Room = @ptrCast(&worker.strip);
        for (first..end) |row| {
            rounding.roundRow(product.rounded + row * product.pairs, x.from(row * k), k, &product.routines.form, room);
        }
    }

    /// Gives every thread a few tasks, by cutting the rows while unpacking stays cheap, and then the columns.
    fn multiply(product: *Product) void {
        const work = product.work;
        const rows = product.slab.count * work.repeats;
        const wanted = 4 * product.job.host.threads;
        const cuts = divCeil(wanted, divCeil(work.n, sweep_columns));
        const most_rows = @min(block_rows, @max(block_rows / 3, rows / cuts));
        product.group_rows = simd.evenPiece(rows, most_rows, micro.strip_rows);
        const groups = if (product.routed) |routed| routed.groups.len else divCeil(rows, product.group_rows);
        const is_wide = groups * divCeil(work.n, sweep_columns) >= wanted and !product.areResident(rows / groups);
        product.task_columns = if (is_wide) sweep_columns else micro.panel_columns;
        const operations = (rows / groups + 3) * product.task_columns * (work.k / 4 + product.job.epilogue.cost);
        product.job.parallelRanges(groups * divCeil(work.n, product.task_columns), operations, product, computeTasks);
    }

    fn areResident(product: *const Product, rows: usize) bool {
        return rows * product.pairs * @offsetOf(rounding.Span, "grades") <= resident_bytes;
    }

    fn computeTasks(product: *const Product, first: usize, end: usize, worker: *Worker) void {
        const n = product.work.n;
        const across = divCeil(n, product.task_columns);
        var task = first;
        while (task < end) {
            const group = product.groupAt(task / across);
            var buffer: [@max(block_rows, routing.max_group_rows)][*]const Pair = undefined;
            const rows = buffer[0..group.count];
            for (rows, group.first..) |*row, place| {
                const source = if (product.routed) |routed| routed.sources[place] else place;
                row.* = product.rounded + source * product.pairs;
            }
            // Neighbouring tasks are joined while their results stay in the L1 cache, to call the epilogue less often.
            const joined = @max(1, (4 << 10) / rows.len / product.task_columns);
            const stop = @min(end, (task / across + 1) * across);
            while (task < stop) {
                const count = @min(joined, stop - task);
                const column = task % across * product.task_columns;
                const columns: Range = .{ .first = column, .count = @min(count * product.task_columns, n - column) };
                product.computeTile(worker, group, rows, columns);
                task += count;
            }
        }
    }

    fn groupAt(product: *const Product, index: usize) routing.Group {
        if (product.routed) |routed| return routed.groups[index];
        const rows: Range = .piece(index, product.group_rows, product.slab.count);
        return .{ .expert = 0, .first = @intCast(rows.first), .count = @intCast(rows.count) };
    }

    fn computeTile(
        product: *const Product,
        worker: *Worker,
        group: routing.Group,
        rows: []const [*]const Pair,
        columns: Range,
    ) void {
        const n: usize = product.work.n;
        const totals: [*]f32 = &worker.tile;
        const pitch = simd.roundUp(columns.count, micro.panel_columns) + lanes;
        const weights = product.weights + (group.expert * n + columns.first) * product.row_bytes;
        if (rows.len == 1 and product.routines.stream != null) {
            product.streamRow(rows[0], weights, columns.count, totals);
        } else product.multiplyRows(worker, rows, weights, columns.count, pitch);

        for (rows, 0..) |row, index| {
            const factor = simd.splat(row[0].factor);
            const vectors: [*]simd.F = @ptrCast(@alignCast(totals + index * pitch));
            for (vectors[0..divCeil(columns.count, lanes)]) |*vector| vector.* *= factor;
        }
        if (product.routed) |routed| {
            for (routed.rows[group.first..][0..rows.len], 0..) |row, index| {
                product.job.emit(worker, .flat(row * n + columns.first, columns.count), totals + index * pitch, pitch);
            }
        } else {
            const start = (product.slab.first + group.first) * n + columns.first;
            const place: Tile = .{ .start = start, .rows = rows.len, .columns = columns.count, .pitch = n };
            product.job.emit(worker, place, totals, pitch);
        }
    }

    /// While it works on some rows of the weights, the next ones are prefetched in the order of their addresses.
    fn streamRow(product: *const Product, row: [*]const Pair, weights: usize, columns: usize, totals: [*]f32) void {
        const runs = product.work.k / unpack.run_weights;
        var column: usize = 0;
        while (column < columns) : (column += lanes) {
            const address = weights + column * product.row_bytes;
            const starts = unpack.evenRows(address, product.row_bytes, columns - column);
            const ahead = address + lanes * product.row_bytes;
            simd.store(totals + column, product.routines.stream.?(row, &starts, runs, ahead));
        }
    }

    fn multiplyRows(
        product: *const Product,
        worker: *Worker,
        rows: []const [*]const Pair,
        weights: usize,
        columns: usize,
        pitch: usize,
    ) void {
        const totals: [*]f32 = &worker.tile;
        const panel: *micro.Panel = @ptrCast(&worker.strip);
        const sweep: usize = if (product.areResident(rows.len)) micro.panel_columns else sweep_columns;
        simd.fill(totals, rows.len * pitch, 0);
        for (0..divCeil(columns, sweep)) |sweep_index| {
            const swept: Range = .piece(sweep_index, sweep, columns);
            var ahead = weights + swept.end() * product.row_bytes;
            for (0..product.pairs) |pair| {
                const runs: Range = .piece(pair, rounding.span_runs, product.work.k / unpack.run_weights);
                const half_bytes = lanes * product.coding.bytes(runs.count) / 2;
                var column = swept.first;
                while (column < swept.end()) : (column += micro.panel_columns) {
                    for (&panel.runs, 0..) |*part, vector| {
                        const first = @min(column + vector * lanes, columns - 1);
                        const address = weights + first * product.row_bytes;
                        const starts = unpack.evenRows(address, product.row_bytes, columns - first);
                        product.routines.unpack(part, &starts, runs.first, runs.count, ahead);
                        ahead += half_bytes;
                    }
                    product.routines.multiply(&.{
                        .rows = rows,
                        .pair = pair,
                        .runs = runs.count,
                        .panel = panel,
                        .totals = totals + column,
                        .pitch = pitch,
                        .ahead = ahead,
                        .ahead_bytes = micro.panel_vectors * half_bytes,
                    });
                    ahead += micro.panel_vectors * half_bytes;
                }
            }
        }
    }
};
