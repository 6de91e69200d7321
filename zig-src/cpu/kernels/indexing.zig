//! Running sums and products, and scatter. Each keeps the order along its axis, so threads share the other axes.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const Cursor = @import("program/access.zig").Cursor;
const simd = @import("simd.zig");
const Scalar = @import("storage.zig").Scalar;

const Scan = kernel.WorkOf(.scan);
const Scatter = kernel.WorkOf(.scatter);

/// Columns of `inner` that one piece of a scan or scatter takes.
const piece_columns = 256;

pub fn scan(job: *const Job, comptime multiplies: bool, work: Scan) void {
    const pieces = work.axis.outer * simd.divCeil(work.axis.inner, piece_columns);
    const operations = @as(usize, work.axis.size) * @min(work.axis.inner, piece_columns) * 8;
    switch (work.x.dtype.class()) {
        inline else => |class| {
            const scanner: Scanner(Scalar(class), multiplies) = .{ .job = job, .work = work };
            job.parallelRanges(pieces, operations, &scanner, @TypeOf(scanner).run);
        },
    }
}

fn Scanner(comptime T: type, comptime multiplies: bool) type {
    return struct {
        job: *const Job,
        work: Scan,

        const Total = if (T == f32) f64 else T;

        fn run(scanner: *const @This(), first: usize, end: usize, worker: *Worker) void {
            const size: usize = scanner.work.axis.size;
            const inner: usize = scanner.work.axis.inner;
            const across = simd.divCeil(inner, piece_columns);
            for (first..end) |piece| {
                const column = piece % across * piece_columns;
                const corner = piece / across * size * inner + column;
                const x = scanner.job.pointer(T, scanner.work.x.region) + corner;
                const out = scanner.job.pointer(T, scanner.work.out.region) + corner;
                if (inner == 1) {
                    var total: Total = @intFromBool(multiplies);
                    for (x[0..size], out) |value, *result| result.* = advance(&total, value);
                    continue;
                }
                const totals = @as([*]Total, @ptrCast(&worker.tile))[0..@min(piece_columns, inner - column)];
                @memset(totals, @intFromBool(multiplies));
                for (0..size) |row| {
                    for (totals, x + row * inner, out + row * inner) |*total, value, *result| {
                        result.* = advance(total, value);
                    }
                }
            }
        }

        inline fn advance(total: *Total, value: T) T {
            if (multiplies) {
                total.* = if (T == f32) total.* * value else total.* *% value;
            } else {
                total.* = if (T == f32) total.* + value else total.* +% value;
            }
            return if (T == f32) @floatCast(total.*) else total.*;
        }
    };
}

pub fn scatter(job: *const Job, work: *const Scatter) void {
    if (work.guarded and job.isFaulted()) return;
    switch (work.mode) {
        .set => switch (work.out.dtype.size()) {
            inline 1, 2, 4, 8 => |size| Scatterer(@Int(.unsigned, 8 * size), .set).start(job, work),
            else => unreachable,
        },
        inline else => |mode| switch (work.out.dtype.class()) {
            inline else => |class| Scatterer(Scalar(class), mode).start(job, work),
        },
    }
}

/// Whether each row of a dense source has one index, as in the gradient of `take`.
fn movesRows(work: *const Scatter) bool {
    const layout = &work.indices.layout;
    return layout.rank > 1 and layout.sizes[layout.rank - 1] == work.axis.inner and
        layout.strides[layout.rank - 1] == 0 and work.source.layout.isContiguous();
}

/// Adding a shorter row costs less than guessing wrongly whose it is.
const least_banded_columns = 32;
const rows_ahead = 8;

fn Scatterer(comptime T: type, comptime mode: table.ScatterMode) type {
    return struct {
        job: *const Job,
        work: *const Scatter,
        /// With few pieces, each is cut into this many ranges of the indices' values. Every one reads all the indices.
        bands: usize = 1,

        fn start(job: *const Job, work: *const Scatter) void {
            const pieces = work.axis.outer * simd.divCeil(work.axis.inner, piece_columns);
            const operations = @as(usize, work.axis.size) * (@min(work.axis.inner, piece_columns) + 32) * 2;
            var scatterer: @This() = .{ .job = job, .work = work };
            if (!movesRows(work)) return job.parallelRanges(pieces, operations, &scatterer, run);
            if (work.axis.inner >= least_banded_columns and job.tasksFor(pieces * operations) > 1) {
                scatterer.bands = simd.divCeil(job.host.threads, pieces);
            }
            job.parallelRanges(pieces * scatterer.bands, operations / scatterer.bands, &scatterer, runRows);
        }

        fn runRows(scatterer: *const @This(), first: usize, end: usize, _: *Worker) void {
            const work = scatterer.work;
            const inner: usize, const size: usize = .{ work.axis.inner, work.axis.size };
            const extent: usize = work.extent;
            const across = simd.divCeil(inner, piece_columns);
            const indices = scatterer.job.pointer(i32, work.indices.region);
            var lines = work.indices.layout;
            lines.rank -= 1;
            for (first..end) |task| {
                const piece, const band = .{ task / scatterer.bands, task % scatterer.bands };
                const low = extent * band / scatterer.bands;
                const span = extent * (band + 1) / scatterer.bands - low;
                const outer, const column = .{ piece / across, piece % across * piece_columns };
                const columns = @min(piece_columns, inner - column);
                const out = scatterer.job.pointer(T, work.out.region) + outer * extent * inner + column;
                var values = scatterer.job.pointer(T, work.source.region) + work.source.layout.start +
                    outer * size * inner + column;
                var cursor: Cursor = .at(&lines, outer * size);
                var left = size;
                while (left > 0) {
                    const chosen = cursor.next(left);
                    left -= chosen.count;
                    for (0..chosen.count) |i| {
                        const at = simd.offset(indices, chosen.element + simd.signed(i) * chosen.stride);
                        const index: usize = @as(u32, @bitCast(at[0]));
                        if (i + rows_ahead < chosen.count) {
                            const later: usize = @as(u32, @bitCast(simd.offset(at, rows_ahead * chosen.stride)[0]));
                            if (later -% low < span) simd.prefetchToWrite(@intFromPtr(out + later * inner));
                        }
                        if (index -% low < span) updateRow(out + index * inner, values, columns);
                        values += inner;
                    }
                }
            }
        }

        fn run(scatterer: *const @This(), first: usize, end: usize, _: *Worker) void {
            const work = scatterer.work;
            const inner: usize = work.axis.inner;
            const across = simd.divCeil(inner, piece_columns);
            const indices = scatterer.job.pointer(i32, work.indices.region);
            const source = scatterer.job.pointer(T, work.source.region);
            for (first..end) |piece| {
                const column = piece % across * piece_columns;
                const columns = @min(piece_columns, inner - column);
                const out = scatterer.job.pointer(T, work.out.region) + piece / across * work.extent * inner + column;
                var index_cursor: Cursor = undefined;
                var source_cursor: Cursor = undefined;
                if (inner == 1) {
                    scatterLine(work, out, indices, source, piece * work.axis.size);
                    continue;
                }
                for (0..work.axis.size) |row| {
                    if (row == 0 or across > 1) {
                        const position = (piece / across * work.axis.size + row) * inner + column;
                        index_cursor = .at(&work.indices.layout, position);
                        source_cursor = .at(&work.source.layout, position);
                    }
                    var done: usize = 0;
                    while (done < columns) {
                        const chosen = index_cursor.next(columns - done);
                        var taken: usize = 0;
                        while (taken < chosen.count) {
                            const values = source_cursor.next(chosen.count - taken);
                            const from = simd.offset(indices, chosen.element + simd.signed(taken) * chosen.stride);
                            scatterRun(
                                work,
                                out + done + taken,
                                from,
                                chosen.stride,
                                simd.offset(source, values.element),
                                values,
                            );
                            taken += values.count;
                        }
                        done += chosen.count;
                    }
                }
            }
        }

        /// Along the last axis, where the runs of the operands go down the steps.
        fn scatterLine(
            work: *const Scatter,
            out: [*]T,
            indices: [*]const i32,
            source: [*]const T,
            position: usize,
        ) void {
            var index_cursor: Cursor = .at(&work.indices.layout, position);
            var source_cursor: Cursor = .at(&work.source.layout, position);
            const extent = work.extent;
            var left: usize = work.axis.size;
            while (left > 0) {
                const chosen = index_cursor.next(left);
                left -= chosen.count;
                var from = simd.offset(indices, chosen.element);
                var taken: usize = 0;
                while (taken < chosen.count) {
                    const values = source_cursor.next(chosen.count - taken);
                    taken += values.count;
                    for (0..values.count) |i| {
                        const index: u32 = @bitCast(from[0]);
                        if (index < extent) {
                            update(
                                &out[index],
                                simd.offset(source, values.element + simd.signed(i) * values.stride)[0],
                            );
                        }
                        from = simd.offset(from, chosen.stride);
                    }
                }
            }
        }

        inline fn scatterRun(
            work: *const Scatter,
            out: [*]T,
            indices: [*]const i32,
            index_stride: isize,
            values: [*]const T,
            of: Cursor.Run,
        ) void {
            const inner: usize = work.axis.inner;
            if (index_stride == 0 and of.stride == 1) {
                const index: u32 = @bitCast(indices[0]);
                if (index < work.extent) updateRow(out + index * inner, values, of.count);
                return;
            }
            for (0..of.count) |i| {
                const index: u32 = @bitCast(simd.offset(indices, simd.signed(i) * index_stride)[0]);
                if (index < work.extent) {
                    update(&out[index * inner + i], simd.offset(values, simd.signed(i) * of.stride)[0]);
                }
            }
        }

        inline fn updateRow(out: [*]T, values: [*]const T, count: usize) void {
            var done: usize = 0;
            if (mode == .set or (mode == .add and T == f32)) while (done + simd.lanes <= count) : (done += simd.lanes) {
                const Lanes = @Vector(simd.lanes, T);
                const new: Lanes = values[done..][0..simd.lanes].*;
                const elements = out[done..][0..simd.lanes];
                elements.* = if (mode == .set) new else @as(Lanes, elements.*) + new;
            };
            for (out + done, values[done..count]) |*element, value| {
                update(element, value);
                if (T == f32) simd.keepLoop();
            }
        }

        inline fn update(element: *T, value: T) void {
            element.* = switch (mode) {
                .set => value,
                .add => if (T == f32) element.* + value else element.* +% value,
                .max => if (value > element.* or value != value) value else element.*,
                .min => if (value < element.* or value != value) value else element.*,
            };
        }
    };
}
