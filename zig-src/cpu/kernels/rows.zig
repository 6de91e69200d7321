//! Softmax, normalisation and their gradients. A row is read in chunks: a first pass or two for its
//! statistics, whose chunk sums add up in f64, and a last pass that writes it. Rows of up to one chunk
//! stay in the L1 cache throughout, and reach the epilogue several at a time.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const Tile = @import("program/access.zig").Tile;
const widenRun = @import("program/access.zig").widenRun;
const math = @import("math.zig");
const simd = @import("simd.zig");
const Floats = @import("storage.zig").Floats;
const F = simd.F;
const lanes = simd.lanes;
const splat = simd.splat;

const chunk = 2048;

const Kind = enum { softmax, log_softmax, softmax_grad, log_softmax_grad, norm, norm_grad };
const NormOptions = struct { center: bool = false, eps: f32 = 0 };

pub fn run(job: *const Job, comptime primitive: table.Primitive, work: kernel.WorkOf(primitive)) void {
    const Work = @TypeOf(work);
    const last = if (@hasField(Work, "grad")) work.grad else work.x;
    const rows: Rows = .{
        .job = job,
        .shape = work.shape,
        .x = if (@hasField(Work, "grad")) job.floats(if (@hasField(Work, "y")) work.y else work.x) else null,
        .last = if (last == .dense) job.floats(last.dense) else null,
        .statistics = if (@hasField(Work, "out")) job.pointer(f32, work.out.region) else null,
        .options = if (@hasField(Work, "eps")) .{ .center = work.center, .eps = work.eps } else .{},
    };
    const kind: Kind = switch (primitive) {
        .softmax => if (work.log) .log_softmax else .softmax,
        .softmax_grad => if (work.log) .log_softmax_grad else .softmax_grad,
        .softmax_statistics => .log_softmax,
        .norm, .norm_statistics => .norm,
        .norm_grad => .norm_grad,
        else => comptime unreachable,
    };
    rows.run(kind);
}

const Rows = struct {
    job: *const Job,
    shape: table.Rows,
    /// The first operand of a gradient.
    x: ?Floats,
    /// The last operand, unless the prologue computes it.
    last: ?Floats,
    /// Where the statistics go, if they are all that is wanted.
    statistics: ?[*]f32,
    options: NormOptions,

    fn run(rows: *const Rows, kind: Kind) void {
        const job = rows.job;
        const operations = (simd.padded(rows.shape.columns) + 2 * lanes) * (9 + job.prologue.cost + job.epilogue.cost);
        switch (kind) {
            inline else => |known| job.parallelRanges(rows.shape.rows, operations, rows, Pass(known).runRows),
        }
    }

    /// Of the last operand, from row `top` on. The prologue runs once, and its blocks are gathered in the strip, past
    /// what `Row.read` uses.
    fn lastOperand(rows: *const Rows, top: usize, count: usize, worker: *Worker) Floats {
        const columns = rows.shape.columns;
        if (rows.last) |stored| return stored.from(top * columns);
        const computed = worker.strip[4 * chunk ..][0 .. table.limits.computed_columns + lanes];
        const block_capacity = rows.job.prologue.capacity;
        const height = @max(1, block_capacity / simd.padded(columns));
        var row: usize = 0;
        while (row < count) : (row += height) {
            var column: usize = 0;
            while (column < columns) : (column += block_capacity) {
                const block: Tile = .{
                    .start = (top + row) * columns + column,
                    .rows = @min(height, count - row),
                    .columns = @min(block_capacity, columns - column),
                    .pitch = columns,
                };
                const values = worker.prologue.lastRegister(rows.job, rows.job.prologue, block);
                const stride = @intFromBool(values.step != 0);
                const is_dense = stride == 1 and (count == 1 or values.pitch == columns * @sizeOf(f32));
                if (is_dense and block.rows == count and block.columns == columns) return .of(values.row(f32, 0));
                for (0..block.rows) |line| {
                    const to = computed[(row + line) * columns + column ..];
                    widenRun(.f32, to.ptr, values.row(f32, line), stride, block.columns);
                }
            }
        }
        return .of(computed.ptr);
    }
};

const Row = struct {
    x: Floats,
    grad: Floats,
    columns: usize,
    worker: *Worker,

    /// Of x and of the gradient.
    inline fn read(row: Row, comptime with_grad: bool, from: usize, count: usize) [2][*]const f32 {
        const x = row.x.from(from).read(count, &row.worker.strip);
        return .{ x, if (with_grad) row.grad.from(from).read(count, row.worker.strip[2 * chunk ..].ptr) else x };
    }

    /// The sums over the row of the terms that `term(x, grad, constants)` gives.
    inline fn sums(
        row: Row,
        comptime with_grad: bool,
        comptime count: usize,
        comptime term: anytype,
        constants: anytype,
    ) [count]f64 {
        var totals: [count]f64 = @splat(0);
        var from: usize = 0;
        while (from < row.columns) : (from += chunk) {
            const length = @min(chunk, row.columns - from);
            const x, const grad = row.read(with_grad, from, length);
            var partial: [2][count]F = @splat(@splat(simd.zero));
            var i: usize = 0;
            while (i + 2 * lanes <= length) : (i += 2 * lanes) {
                inline for (&partial, 0..) |*half, j| {
                    const values = term(simd.load(x + i + j * lanes), simd.load(grad + i + j * lanes), constants);
                    inline for (half, values) |*total, value| total.* += value;
                }
            }
            while (i < length) : (i += lanes) {
                const values = term(simd.load(x + i), simd.load(grad + i), constants);
                inline for (&partial[0], values) |*total, value| {
                    total.* += simd.keepFirst(value, length - i, simd.zero);
                }
            }
            inline for (&totals, partial[0], partial[1]) |*total, even, odd| total.* += simd.sum(even + odd);
        }
        return totals;
    }

    /// It may pass over a NaN, which then spoils the sum of exponentials.
    inline fn largest(row: Row) f32 {
        var best = splat(-simd.infinity);
        var from: usize = 0;
        while (from < row.columns) : (from += chunk) {
            const length = @min(chunk, row.columns - from);
            const x = row.read(false, from, length)[0];
            var i: usize = 0;
            while (i < length) : (i += lanes) {
                best = simd.larger(simd.keepFirst(simd.load(x + i), length - i, best), best);
            }
        }
        return simd.fold(best, simd.larger);
    }
};

/// A row's statistics: each kind's last pass uses those it needs.
const Statistics = struct {
    shift: F = simd.zero,
    /// What rounding left of the mean after `shift` was taken off.
    rest: F = simd.zero,
    scale: F = simd.zero,
    grad_mean: F = simd.zero,
    slope: F = simd.zero,
};

const terms = struct {
    inline fn value(x: F, _: F, _: void) [1]F {
        return .{x};
    }

    inline fn gradient(_: F, grad: F, _: void) [1]F {
        return .{grad};
    }

    inline fn product(x: F, grad: F, _: void) [1]F {
        return .{x * grad};
    }

    inline fn exponential(x: F, _: F, shift: F) [1]F {
        return .{math.expOfNegative(x - shift)};
    }

    inline fn moments(x: F, _: F, shift: F) [2]F {
        const d = x - shift;
        return .{ d, d * d };
    }

    inline fn gradMoments(x: F, grad: F, shift: F) [4]F {
        const d = x - shift;
        return .{ d, d * d, grad, grad * d };
    }
};

fn Pass(comptime kind: Kind) type {
    return struct {
        const with_grad = kind == .softmax_grad or kind == .log_softmax_grad or kind == .norm_grad;

        fn runRows(rows: *const Rows, first: usize, end: usize, worker: *Worker) void {
            const job = rows.job;
            const columns: usize = rows.shape.columns;
            const destination = job.destination();
            const group = @max(1, chunk / columns);
            var top = first;
            while (top < end) : (top += group) {
                const count = @min(group, end - top);
                const last = rows.lastOperand(top, count, worker);
                for (top..top + count) |index| {
                    const start = index * columns;
                    const own = last.from((index - top) * columns);
                    const x = if (with_grad) rows.x.?.from(start) else own;
                    const row: Row = .{ .x = x, .grad = own, .columns = columns, .worker = worker };
                    const out = if (destination) |all| all + start else worker.tile[(index - top) * columns ..].ptr;
                    if (kind == .softmax and columns <= chunk) {
                        shortSoftmax(row, out);
                        continue;
                    }
                    const statistics = measure(row, rows.options);
                    if (rows.statistics) |planes| {
                        const shift, const rest, const scale = .{ statistics.shift, statistics.rest, statistics.scale };
                        const wanted = if (kind == .norm) [_]F{ shift, rest, scale } else [_]F{ shift, scale };
                        for (wanted, 0..) |value, plane| planes[plane * rows.shape.rows + index] = value[0];
                        continue;
                    }
                    var from: usize = 0;
                    while (from < columns) : (from += chunk) {
                        const length = @min(chunk, columns - from);
                        write(row, statistics, from, length, if (destination != null) out + from else out);
                        if (destination == null and columns > chunk) {
                            job.emit(worker, .flat(start + from, length), out, length);
                        }
                    }
                }
                if (destination != null or columns > chunk or rows.statistics != null) continue;
                job.emit(
                    worker,
                    .{ .start = top * columns, .rows = count, .columns = columns, .pitch = columns },
                    @as([*]f32, &worker.tile),
                    columns,
                );
            }
        }

        inline fn measure(row: Row, options: NormOptions) Statistics {
            switch (kind) {
                .softmax, .log_softmax => {
                    const shift = splat(row.largest());
                    const total = splat(@floatCast(row.sums(false, 1, terms.exponential, shift)[0]));
                    return .{ .shift = shift, .scale = if (kind == .softmax) splat(1) / total else math.log(total) };
                },
                .softmax_grad => return .{ .shift = splat(@floatCast(row.sums(true, 1, terms.product, {})[0])) },
                .log_softmax_grad => return .{ .scale = splat(@floatCast(row.sums(true, 1, terms.gradient, {})[0])) },
                .norm, .norm_grad => {
                    const share = 1 / @as(f64, @floatFromInt(row.columns));
                    const shift = splat(if (options.center) @floatCast(row.sums(
                        false,
                        1,
                        terms.value,
                        {},
                    )[0] * share) else 0);
                    const sums = if (kind == .norm)
                        row.sums(false, 2, terms.moments, shift)
                    else
                        row.sums(true, 4, terms.gradMoments, shift);
                    const rest = if (options.center) sums[0] * share else 0;
                    const variance = sums[1] * share - rest * rest;
                    const scale = 1 / @sqrt((if (variance < 0) 0 else variance) + options.eps);
                    var statistics: Statistics = .{
                        .shift = shift,
                        .rest = splat(@floatCast(rest)),
                        .scale = splat(@floatCast(scale)),
                    };
                    if (kind == .norm_grad) {
                        if (options.center) statistics.grad_mean = splat(@floatCast(sums[2] * share));
                        statistics.slope = splat(@floatCast((sums[3] - rest * sums[2]) * share * scale * scale));
                    }
                    return statistics;
                },
            }
        }

        inline fn write(row: Row, s: Statistics, from: usize, length: usize, out: [*]f32) void {
            const xs, const grads = row.read(with_grad, from, length);
            var i: usize = 0;
            while (i < length) : (i += lanes) {
                const x = simd.load(xs + i);
                const grad = simd.load(grads + i);
                simd.storeUpTo(out + i, switch (kind) {
                    .softmax => math.expOfNegative(x - s.shift) * s.scale,
                    .log_softmax => x - s.shift - s.scale,
                    .softmax_grad => x * (grad - s.shift),
                    .log_softmax_grad => grad - math.exp(x) * s.scale,
                    .norm => (x - s.shift - s.rest) * s.scale,
                    .norm_grad => (grad - s.grad_mean - (x - s.shift - s.rest) * s.slope) * s.scale,
                }, length - i);
            }
        }
    };
}

/// Keeps the exponentials, where a longer row computes them twice.
inline fn shortSoftmax(row: Row, out: [*]f32) void {
    const shift = splat(row.largest());
    const x = row.read(false, 0, row.columns)[0];
    const exponentials: [*]f32 = &row.worker.band;
    var total = simd.zero;
    var i: usize = 0;
    while (i < row.columns) : (i += lanes) {
        const value = math.expOfNegative(simd.keepFirst(
            simd.load(x + i) - shift,
            row.columns - i,
            splat(-simd.infinity),
        ));
        simd.store(exponentials + i, value);
        total += value;
    }
    const scale = splat(1 / simd.sum(total));
    i = 0;
    while (i < row.columns) : (i += lanes) {
        simd.storeUpTo(out + i, simd.load(exponentials + i) * scale, row.columns - i);
    }
}
