//! Running sums, top-k and scatter. Each keeps the order along its axis, so threads share the other axes.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const Cursor = @import("program/access.zig").Cursor;
const simd = @import("simd.zig");
const Scalar = @import("storage.zig").Scalar;

const Scan = kernel.WorkOf(.scan);
const TopK = kernel.WorkOf(.top_k);
const Scatter = kernel.WorkOf(.scatter);

/// Columns of `inner` that one piece of a scan or scatter takes.
const piece_columns = 256;

pub fn scan(job: *const Job, work: Scan) void {
    const pieces = work.axis.outer * simd.divCeil(work.axis.inner, piece_columns);
    const operations = @as(usize, work.axis.size) * @min(work.axis.inner, piece_columns) * 8;
    switch (work.x.dtype.class()) {
        inline else => |class| job.parallelRanges(pieces, operations, &Scanner(Scalar(class)){ .job = job, .work = work }, Scanner(Scalar(class)).run),
    }
}

fn Scanner(comptime T: type) type {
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
                    var total: Total = 0;
                    for (x[0..size], out) |value, *result| result.* = advance(&total, value);
                    continue;
                }
                const totals = @as([*]Total, @ptrCast(&worker.tile))[0..@min(piece_columns, inner - column)];
                @memset(totals, 0);
                for (0..size) |row| {
                    for (totals, x + row * inner, out + row * inner) |*total, value, *result| result.* = advance(total, value);
                }
            }
        }

        inline fn advance(total: *Total, value: T) T {
            total.* = if (T == f32) total.* + value else total.* +% value;
            return if (T == f32) @floatCast(total.*) else total.*;
        }
    };
}

pub fn topK(job: *const Job, work: TopK) void {
    const operations = 8 * (work.shape.columns + @as(usize, work.k) * 16);
    switch (work.x.dtype.class()) {
        inline else => |class| {
            const ranker: Ranker(Scalar(class)) = .{ .job = job, .work = work };
            job.parallelRanges(work.shape.rows, operations, &ranker, @TypeOf(ranker).run);
        },
    }
}

/// Keeps the best columns so far in the output row, as a heap with the worst of them on top.
fn Ranker(comptime T: type) type {
    return struct {
        job: *const Job,
        work: TopK,

        fn run(ranker: *const @This(), first: usize, end: usize, _: *Worker) void {
            const work = ranker.work;
            for (first..end) |row| {
                const x = ranker.job.pointer(T, work.x.region) + row * work.shape.columns;
                const heap = (ranker.job.pointer(u32, work.out.region) + row * work.k)[0..work.k];
                for (heap, 0..) |*entry, column| entry.* = @intCast(column);
                for (0..heap.len / 2) |i| sink(x, heap, heap.len / 2 - 1 - i);
                var start: usize = work.k;
                while (start < work.shape.columns) : (start += simd.lanes) {
                    // Most vectors of a long row hold nothing better than the worst so far.
                    if (@reduce(.And, simd.load(x + start) <= @as(simd.Vector(T), @splat(x[heap[0]])))) continue;
                    for (start..@min(start + simd.lanes, work.shape.columns)) |column| {
                        if (x[column] <= x[heap[0]] or !precedes(x, @intCast(column), heap[0])) continue;
                        heap[0] = @intCast(column);
                        sink(x, heap, 0);
                    }
                }
                var left = heap.len;
                while (left > 1) : (left -= 1) {
                    std.mem.swap(u32, &heap[0], &heap[left - 1]);
                    sink(x, heap[0 .. left - 1], 0);
                }
            }
        }

        inline fn precedes(x: [*]const T, a: u32, b: u32) bool {
            const a_is_nan = x[a] != x[a];
            const b_is_nan = x[b] != x[b];
            if (x[a] == x[b] or (a_is_nan and b_is_nan)) return a < b;
            return a_is_nan or x[a] > x[b];
        }

        fn sink(x: [*]const T, heap: []u32, from: usize) void {
            var parent = from;
            while (2 * parent + 1 < heap.len) {
                var child = 2 * parent + 1;
                if (child + 1 < heap.len and precedes(x, heap[child], heap[child + 1])) child += 1;
                if (!precedes(x, heap[parent], heap[child])) return;
                std.mem.swap(u32, &heap[parent], &heap[child]);
                parent = child;
            }
        }
    };
}

pub fn scatter(job: *const Job, work: *const Scatter) void {
    if (work.guarded and job.isFaulted()) return;
    if (work.mode == .add) switch (work.out.dtype.class()) {
        inline else => |class| Scatterer(Scalar(class), true).start(job, work),
    } else switch (work.out.dtype.size()) {
        inline 1, 2, 4, 8 => |size| Scatterer(@Int(.unsigned, 8 * size), false).start(job, work),
        else => unreachable,
    }
}

fn Scatterer(comptime T: type, comptime adds: bool) type {
    return struct {
        job: *const Job,
        work: *const Scatter,

        fn start(job: *const Job, work: *const Scatter) void {
            const pieces = work.axis.outer * simd.divCeil(work.axis.inner, piece_columns);
            const operations = @as(usize, work.axis.size) * (@min(work.axis.inner, piece_columns) + 32) * 2;
            job.parallelRanges(pieces, operations, &@This(){ .job = job, .work = work }, run);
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
                            scatterRun(work, out + done + taken, from, chosen.stride, simd.offset(source, values.element), values);
                            taken += values.count;
                        }
                        done += chosen.count;
                    }
                }
            }
        }

        inline fn scatterRun(work: *const Scatter, out: [*]T, indices: [*]const i32, index_stride: isize, values: [*]const T, of: Cursor.Run) void {
            const inner: usize = work.axis.inner;
            if (index_stride == 0 and of.stride == 1) {
                const index: u32 = @bitCast(indices[0]);
                if (index < work.extent) for (out + index * inner, values[0..of.count]) |*element, value| update(element, value);
                return;
            }
            for (0..of.count) |i| {
                const index: u32 = @bitCast(simd.offset(indices, simd.signed(i) * index_stride)[0]);
                if (index < work.extent) update(&out[index * inner + i], simd.offset(values, simd.signed(i) * of.stride)[0]);
            }
        }

        inline fn update(element: *T, value: T) void {
            element.* = if (!adds) value else if (T == f32) element.* + value else element.* +% value;
        }
    };
}
