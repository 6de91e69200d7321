//! Ranks the columns of each row: with a heap when few are wanted, and else by sorting the whole row in linear time.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const simd = @import("simd.zig");
const Scalar = @import("storage.zig").Scalar;

const TopK = kernel.WorkOf(.top_k);

/// Up to this many columns, comparing all pairs in vectors beats the passes of a radix sort.
const counted_columns = 96;
/// From here on, fewer passes are worth their larger tables of counts.
const wide_digit_columns = 2048;

fn sorts(work: TopK) bool {
    return work.k > 1 and work.k >= work.shape.columns / 32;
}

/// A key above its column, twice as wide as an element.
fn entryBytes(work: TopK) usize {
    return 2 * work.x.dtype.size();
}

fn fitsWorker(work: TopK) bool {
    return work.shape.columns * entryBytes(work) <= @sizeOf(f32) * @min(Worker.tile_floats, Worker.band_floats);
}

pub fn scratchBytes(work: TopK) u64 {
    return if (!sorts(work) or fitsWorker(work)) 0 else 2 * entryBytes(work) * work.shape.rows * work.shape.columns;
}

pub fn run(job: *const Job, work: TopK) void {
    const columns: usize = work.shape.columns;
    switch (work.x.dtype.class()) {
        inline else => |class| if (sorts(work)) {
            const sorter: Sorter(Scalar(class)) = .{ .job = job, .work = work };
            job.parallelRanges(work.shape.rows, 64 * columns, &sorter, @TypeOf(sorter).run);
        } else {
            const ranker: Ranker(Scalar(class)) = .{ .job = job, .work = work };
            job.parallelRanges(work.shape.rows, 8 * (columns + @as(usize, work.k) * 16), &ranker, @TypeOf(ranker).run);
        },
    }
}

fn Sorter(comptime T: type) type {
    return struct {
        job: *const Job,
        work: TopK,

        const bits = @bitSizeOf(T);
        const Key = @Int(.unsigned, bits);
        const Entry = @Int(.unsigned, 2 * bits);

        /// Rises as the value falls. NaN comes first, and the two zeros are equal.
        inline fn keyOf(value: T) Key {
            const raw: Key = @bitCast(value);
            const sign: Key = 1 << (bits - 1);
            if (T != f32) return ~raw ^ sign;
            const size = raw & ~sign;
            return if (size > 0x7f80_0000) 0 else if (raw == size) sign - size else sign + size;
        }

        fn run(sorter: *const @This(), first: usize, end: usize, worker: *Worker) void {
            const work = sorter.work;
            const columns: usize = work.shape.columns;
            for (first..end) |row| {
                const buffers: [2][*]Entry = if (fitsWorker(work)) .{
                    @ptrCast(&worker.tile), @ptrCast(&worker.band),
                } else .{
                    sorter.job.scratch(Entry) + 2 * row * columns,
                    sorter.job.scratch(Entry) + (2 * row + 1) * columns,
                };
                const entries, const spare = .{ buffers[0][0..columns], buffers[1][0..columns] };
                for (entries, sorter.job.pointer(T, work.x.region) + row * columns, 0..) |*entry, value, column| {
                    entry.* = @as(Entry, keyOf(value)) << bits | column;
                }
                const sorted = if (columns <= counted_columns)
                    byCounting(entries, spare)
                else if (columns < wide_digit_columns)
                    byDigits(8, entries, spare, worker)
                else
                    byDigits(11, entries, spare, worker);
                const out = sorter.job.pointer(u32, work.out.region) + row * work.k;
                for (out, sorted[0..work.k]) |*column, entry| column.* = @truncate(entry);
            }
        }

        fn byCounting(entries: []const Entry, sorted: []Entry) []const Entry {
            for (entries) |entry| {
                var rank: usize = 0;
                if (bits == 32) {
                    var i: usize = 0;
                    while (i < entries.len) : (i += simd.lanes) {
                        const own: simd.Vector(Entry) = @splat(entry);
                        rank += std.simd.countTrues(simd.keepFirst(
                            simd.load(entries.ptr + i),
                            entries.len - i,
                            own,
                        ) < own);
                    }
                } else for (entries) |other| rank += @intFromBool(other < entry);
                sorted[rank] = entry;
            }
            return sorted;
        }

        /// A radix sort from the lowest digit up, which keeps the order of equal keys.
        fn byDigits(comptime width: u8, entries: []Entry, spare: []Entry, worker: *Worker) []const Entry {
            const Digit = @Int(.unsigned, width);
            const counts: *[(bits + width - 1) / width][1 << width]u32 = @ptrCast(&worker.strip);
            for (counts) |*table| @memset(table, 0);
            for (entries) |entry| {
                inline for (counts, 0..) |*table, pass| table[@as(Digit, @truncate(entry >> bits + pass * width))] += 1;
            }
            var from = entries;
            var to = spare;
            inline for (counts, 0..) |*places, pass| {
                const shift = bits + pass * width;
                // Small integers agree in most of their digits.
                if (places[@as(Digit, @truncate(from[0] >> shift))] < from.len) {
                    var total: u32 = 0;
                    for (places) |*place| {
                        const count = place.*;
                        place.* = total;
                        total += count;
                    }
                    for (from) |entry| {
                        const place = &places[@as(Digit, @truncate(entry >> shift))];
                        to[place.*] = entry;
                        place.* += 1;
                    }
                    std.mem.swap([]Entry, &from, &to);
                }
            }
            return from;
        }
    };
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
