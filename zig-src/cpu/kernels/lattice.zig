//! Sums over the paths through a lattice. A step needs the whole step before it, so threads share the batch.

const kernel = @import("../../plan/kernel.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const math = @import("math.zig");
const simd = @import("simd.zig");

const Lattice = kernel.WorkOf(.lattice);

/// A copy of the step before lies between margins of -inf, so that the first and last states need no special case.
const margin = 2;

fn rowFloats(work: Lattice) usize {
    return simd.padded(work.axis.inner + 2 * margin) + simd.lanes;
}

pub fn scratchBytes(work: Lattice) u64 {
    return rowFloats(work) * work.axis.outer * @sizeOf(f32);
}

pub fn run(job: *const Job, work: Lattice) void {
    const operations = 16 * @as(usize, work.axis.size) * simd.padded(work.axis.inner);
    job.parallelRanges(work.axis.outer, operations, &Walk{ .job = job, .work = work }, Walk.run);
}

const Walk = struct {
    job: *const Job,
    work: Lattice,

    fn run(walk: *const Walk, first: usize, end: usize, _: *Worker) void {
        const job, const work = .{ walk.job, walk.work };
        const steps: usize = work.axis.size;
        const states: usize = work.axis.inner;
        const back: isize = if (work.backward) 1 else -1;
        for (first..end) |sequence| {
            const row = job.scratch(f32) + sequence * rowFloats(work);
            @memset(row[0..rowFloats(work)], -simd.infinity);
            const skips = job.pointer(f32, work.skips.region) + sequence * states;
            for (0..steps) |turn| {
                const start = (sequence * steps + if (work.backward) steps - 1 - turn else turn) * states;
                const x = job.pointer(f32, work.x.region) + start;
                const out = job.pointer(f32, work.out.region) + start;
                var state: usize = 0;
                while (state < states) : (state += simd.lanes) {
                    const before = row + margin + state;
                    const skipped = simd.load(simd.offset(before, 2 * back)) + simd.load(skips + state);
                    const arrived = logSumExp(simd.load(before), simd.load(simd.offset(before, back)), skipped);
                    simd.storeUpTo(
                        out + state,
                        simd.load(x + state) + if (turn == 0) simd.zero else arrived,
                        states - state,
                    );
                }
                @memcpy(row[margin..][0..states], out);
            }
        }
    }
};

inline fn logSumExp(a: simd.F, b: simd.F, c: simd.F) simd.F {
    const largest = simd.max(a, simd.max(b, c));
    const peak = simd.select(largest == simd.splat(-simd.infinity), simd.zero, largest);
    return peak + math.log(math.expOfNegative(a - peak) + math.expOfNegative(b - peak) + math.expOfNegative(c - peak));
}
