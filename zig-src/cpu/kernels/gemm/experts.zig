//! Products by chosen experts. Rows are sorted by expert, and each expert's rows then make an ordinary product that
//! picks them where they lie. No packed copy is kept, so an expert that no row has chosen is never touched.

const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const matmul = @import("matmul.zig");
const products = @import("product.zig");
const Routing = @import("routing.zig").Routing;

/// Streaming an expert's matrix from or to memory takes as long as multiplying about this many rows by it.
const streaming_rows = 16;

pub fn run(job: *const Job, work: *const kernel.Linear) void {
    multiply(job, work, .{ .matrices = &matmul.withUnitStride(work.weights.floats, work.k, work.n) });
}

/// The entries of `weights` are the experts. It takes `Routing.scratchBytes` of scratch memory.
pub fn multiply(job: *const Job, work: *const kernel.Linear, weights: products.Right) void {
    const routing: Routing = .sort(job, work.ids.?, work.m, work.repeats, work.experts);
    var most_rows: usize = 0;
    for (routing.groups) |group| most_rows = @max(most_rows, group.count);
    const split: Split = .of(job, routing.groups.len, work.m, most_rows, work.n, work.k);
    split.run(job, &Forward{ .job = job, .work = work, .weights = weights, .routing = routing }, Forward.compute);
}

const Forward = struct {
    job: *const Job,
    work: *const kernel.Linear,
    weights: products.Right,
    routing: Routing,

    fn compute(forward: *const Forward, worker: *Worker, index: usize, share: matmul.Share) void {
        const work = forward.work;
        const groups = forward.routing.groups;
        const group = groups[index];
        matmul.runShare(.{
            .job = forward.job,
            .m = group.count,
            .n = work.n,
            .k = work.k,
            .left = .{ .matrices = &matmul.columnGroups(work.x, work.k, 1) },
            .right = forward.weights,
            .picks = .{ .left_rows = forward.routing.sources + group.first },
        }, worker, .{
            .index = group.expert,
            .next = if (index + 1 < groups.len and share.count == 1) groups[index + 1].expert else null,
            .placement = .{ .pitch = work.n, .entry_step = 0 },
            .result_rows = forward.routing.rows + group.first,
        }, share);
    }
};

pub fn runGrad(job: *const Job, work: *const kernel.WorkOf(.expert_grad)) void {
    const routing: Routing = .sort(job, work.ids, work.m, work.repeats, work.experts);
    var most_rows: usize = 0;
    for (0..work.experts) |expert| most_rows = @max(most_rows, routing.starts[expert + 1] - routing.starts[expert]);
    const split: Split = .of(job, work.experts, work.m, most_rows, work.n, work.k);
    split.run(job, &Grad{ .job = job, .work = work, .routing = routing }, Grad.compute);
}

const Grad = struct {
    job: *const Job,
    work: *const kernel.WorkOf(.expert_grad),
    routing: Routing,

    fn compute(grad: *const Grad, worker: *Worker, expert: usize, share: matmul.Share) void {
        const work = grad.work;
        const first = grad.routing.starts[expert];
        const count = grad.routing.starts[expert + 1] - first;
        const size = @as(usize, work.k) * work.n;
        if (count == 0) {
            var cells: products.Range = .share(share.index, share.count, size, work.n, size);
            cells.first += expert * size;
            return grad.emitZeros(worker, cells);
        }
        matmul.runShare(.{
            .job = grad.job,
            .m = work.k,
            .n = work.n,
            .k = count,
            .left = .{ .matrices = &matmul.transposed(matmul.columnGroups(work.x, work.k, 1)) },
            .right = .{ .matrices = &matmul.columnGroups(work.grad, work.n, 1) },
            .picks = .{ .left_columns = grad.routing.sources + first, .right_rows = grad.routing.rows + first },
        }, worker, .{ .index = expert, .placement = .{ .pitch = work.n, .entry_step = size } }, share);
    }

    fn emitZeros(grad: *const Grad, worker: *Worker, cells: products.Range) void {
        if (grad.job.destination()) |results| return simd.fill(results + cells.first, cells.count, 0);
        const run_length = 4 << 10;
        simd.fill(&worker.tile, @min(run_length, cells.count), 0);
        var first = cells.first;
        while (first < cells.end()) : (first += run_length) {
            grad.job.emit(worker, .flat(first, @min(run_length, cells.end() - first)), &worker.tile, run_length);
        }
    }
};

/// Cuts every product into as many shares as the largest needs for all threads to end together.
const Split = struct {
    products: usize,
    shares: usize,
    operations: usize,

    fn of(job: *const Job, count: usize, rows: usize, most_rows: usize, n: usize, k: usize) Split {
        const weighed_rows = rows + count * streaming_rows;
        const operations = weighed_rows *| simd.padded(n) *| (k / 2 + job.epilogue.cost);
        const tasks = @min(job.tasksFor(operations), 4 * job.host.threads);
        const shares = simd.divCeil(tasks * (most_rows + streaming_rows), weighed_rows);
        return .{ .products = count, .shares = shares, .operations = operations };
    }

    /// Shares of one product lie far apart among the tasks, so that different threads are dealt them.
    fn run(split: Split, job: *const Job, context: anytype, comptime compute: anytype) void {
        const Tasks = struct {
            split: Split,
            context: @TypeOf(context),

            fn runRange(tasks: *const @This(), first: usize, end: usize, worker: *Worker) void {
                for (first..end) |task| {
                    const share: matmul.Share = .{ .index = task / tasks.split.products, .count = tasks.split.shares };
                    compute(tasks.context, worker, task % tasks.split.products, share);
                }
            }
        };
        const count = split.products * split.shares;
        const tasks: Tasks = .{ .split = split, .context = context };
        job.parallelRanges(count, split.operations / count + 1, &tasks, Tasks.runRange);
    }
};
