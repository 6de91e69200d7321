//! A stack of products so small, such as 3x3 rotations, that setting up each one would take longer than its
//! arithmetic. A row of results is one vector, and many entries go to the epilogue together.

const kernel = @import("../../../plan/kernel.zig");
const access = @import("../program/access.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");

const Matmul = kernel.WorkOf(.matmul);

const max_side = 8;
const emitted_floats = 2048;

pub fn serves(work: *const Matmul) bool {
    const is_small = @max(work.m, work.k) <= max_side and work.n <= @min(max_side, simd.lanes);
    return work.batch > 1 and is_small and work.a.dtype == .f32 and work.b.dtype == .f32;
}

const Stack = struct { job: *const Job, work: *const Matmul };

pub fn run(job: *const Job, work: *const Matmul) void {
    job.parallelRanges(work.batch, simd.lanes * work.m * work.k, &Stack{ .job = job, .work = work }, multiply);
}

fn multiply(stack: *const Stack, first: usize, end: usize, worker: *Worker) void {
    const job, const work = .{ stack.job, stack.work.* };
    const size: usize = work.m * work.n;
    var lefts: access.Cursor = .at(&work.a.batches, first);
    var rights: access.Cursor = .at(&work.b.batches, first);
    var waiting: usize = 0;
    for (first..end) |entry| {
        const a = simd.offset(job.pointer(f32, work.a.region), lefts.next(1).element);
        const b = simd.offset(job.pointer(f32, work.b.region), rights.next(1).element);
        var rows: [max_side]simd.F = undefined;
        for (rows[0..work.k], 0..) |*row, k| {
            const from = simd.offset(b, simd.signed(k) * work.b.row_stride);
            access.widenRun(.f32, @ptrCast(row), from, work.b.column_stride, work.n);
        }
        for (0..work.m) |i| {
            const terms = simd.offset(a, simd.signed(i) * work.a.row_stride);
            var sum = simd.zero;
            for (rows[0..work.k], 0..) |row, k| {
                sum = simd.mulAdd(simd.splat(simd.offset(terms, simd.signed(k) * work.a.column_stride)[0]), row, sum);
            }
            simd.store(worker.tile[waiting + i * work.n ..].ptr, sum);
        }
        waiting += size;
        if (waiting < emitted_floats and entry + 1 < end) continue;
        job.emit(worker, .flat((entry + 1) * size - waiting, waiting), @as([*]const f32, &worker.tile), waiting);
        waiting = 0;
    }
}
