//! Reductions of a program's values. Each block is folded in its own type and blocks are merged in a
//! wider one (f64 for floats), so a long sum is as accurate as a short one. When there are too few
//! results to share among threads, the axis is cut into parts, by shape alone.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const Job = @import("job.zig").Job;
const Worker = @import("job.zig").Worker;
const Tile = @import("program/access.zig").Tile;
const capacity = @import("program/frame.zig").min_capacity;
const Operand = @import("program/opcodes.zig").Operand;
const simd = @import("simd.zig");
const Scalar = @import("storage.zig").Scalar;
const transposeInto = @import("storage.zig").transposeInto;
const widenRun = @import("program/access.zig").widenRun;
const lanes = simd.lanes;

const wanted_pieces = 64;
const min_part_elements = 16 << 10;
/// A part of a column reduction leaves a row of partial results, which must stay small beside it.
const min_part_rows = 64;

/// The work is `groups` of up to `capacity` results, each reduced in `parts` pieces.
const Split = struct {
    /// Results in a group: columns if `inner` is more than 1, else rows.
    width: usize,
    groups: usize,
    parts: usize,
    part_size: usize,

    /// `block` is the positions that the program takes at once. No sum's order depends on it.
    fn of(axis: table.Axis, block: usize) Split {
        const by_rows = axis.inner == 1;
        const width = if (by_rows)
            std.math.clamp(block / if (hasShortRows(axis)) axis.size else simd.padded(axis.size), 1, capacity)
        else
            simd.evenPiece(axis.inner, capacity, lanes);
        const groups = if (by_rows) simd.divCeil(axis.outer, width) else axis.outer * simd.divCeil(axis.inner, width);
        const shortest = if (by_rows)
            min_part_elements
        else
            @max(min_part_rows, min_part_elements / @min(width, axis.inner));
        const parts = std.math.clamp(axis.size / shortest, 1, simd.divCeil(wanted_pieces, groups));
        const part_size = simd.roundUp(simd.divCeil(axis.size, parts), lanes);
        return .{
            .width = width,
            .groups = groups,
            .parts = simd.divCeil(axis.size, part_size),
            .part_size = part_size,
        };
    }
};

/// Such rows would leave most of a vector empty. They are computed end to end, and then turned into columns.
fn hasShortRows(axis: table.Axis) bool {
    return axis.inner == 1 and axis.size <= lanes / 2;
}

pub fn scratchBytes(axis: table.Axis) u64 {
    const split: Split = .of(axis, capacity);
    return if (split.parts == 1)
        0
    else
        split.groups * split.parts * split.width * 2 * @sizeOf(u64) + lanes * @sizeOf(u64);
}

/// Whether it can multiply two of its program's registers as it folds, as a norm or a dot product needs.
pub fn multiplies(work: kernel.Work) bool {
    return work == .reduce and work.reduce.kind == .sum;
}

pub fn run(job: *const Job, kind: table.Reduction, axis: table.Axis) void {
    const instructions = job.prologue.source.instructions;
    switch (instructions[instructions.len - 1].class) {
        inline else => |class| switch (kind) {
            inline else => |known| Reducer(known, Scalar(class)).run(job, axis),
        },
    }
}

/// One group's results so far. Only the `arg` kinds use `positions`.
const Totals = struct {
    /// f64 or i64.
    values: [*]u64,
    positions: [*]i32,

    fn from(totals: Totals, index: usize) Totals {
        return .{ .values = totals.values + index, .positions = totals.positions + index };
    }
};

/// A block of the program's results: one register, or the product of two.
const Values = struct {
    operands: [2]Operand,
    is_product: bool,

    fn of(job: *const Job, worker: *Worker, block: Tile) Values {
        if (job.prologue.leaves_product) {
            return .{ .operands = worker.prologue.factors(job, job.prologue, block), .is_product = true };
        }
        return .{ .operands = @splat(worker.prologue.lastRegister(job, job.prologue, block)), .is_product = false };
    }

    /// Transposes short rows that lie end to end into the columns of `block`, which it keeps in `room`.
    fn turn(values: *Values, class: table.Class, block: Tile, room: [*]align(64) f32) void {
        const width = simd.padded(block.columns);
        for (values.operands[0 .. @as(usize, 1) + @intFromBool(values.is_product)], 0..) |*operand, index| {
            const source = operand.*;
            operand.pitch = 0;
            if (source.step == 0) continue;
            operand.address = @intFromPtr(room + index * 2 * width * block.rows);
            operand.pitch = width / lanes * source.step;
            const stride = simd.signed(block.rows);
            if (class != .i64 and block.rows > 4) {
                transposeInto(operand.row(f32, 0), width, .of(source.row(f32, 0)), stride, block.columns, block.rows);
            } else for (0..block.rows) |row| if (class == .i64) {
                widenRun(.i64, operand.row(i64, row), source.row(i64, 0) + row, stride, block.columns);
            } else widenRun(.f32, operand.row(f32, row), source.row(f32, 0) + row, stride, block.columns);
        }
    }

    inline fn from(values: Values, row: usize, column: usize) Values {
        var later = values;
        for (&later.operands) |*each| each.address +%= row *% each.pitch +% column / lanes * each.step;
        return later;
    }

    /// The vector at its corner.
    inline fn load(values: Values, comptime T: type, comptime is_product: bool) simd.Vector(T) {
        const a = simd.load(values.operands[0].row(T, 0));
        if (!is_product) return a;
        const b = simd.load(values.operands[1].row(T, 0));
        return if (T == f32) a * b else a *% b;
    }

    /// The same, and moves on to the next vector of the row.
    inline fn take(values: *Values, comptime T: type, comptime is_product: bool) simd.Vector(T) {
        defer values.* = values.from(0, lanes);
        return values.load(T, is_product);
    }
};

/// The part of a reduction that depends on its kind and type.
const Steps = struct {
    class: table.Class,
    least_piece_rows: usize,
    start: *const fn (totals: Totals, count: usize) void,
    foldRows: *const fn (totals: Totals, values: *const Values, block: Tile, position: usize) void,
    /// `piece` rows at a time are folded in their own type.
    foldColumns: *const fn (totals: Totals, values: *const Values, block: Tile, position: usize, piece: usize) void,
    merge: *const fn (totals: Totals, later: Totals, count: usize) void,
    emit: *const fn (job: *const Job, worker: *Worker, totals: Totals, tile: Tile) void,
};

const Reduction = struct {
    job: *const Job,
    axis: table.Axis,
    split: Split,
    steps: *const Steps,

    fn run(reduction: *const Reduction) void {
        const split = reduction.split;
        const epilogue = reduction.job.epilogue;
        const cost = reduction.job.prologue.cost + if (epilogue.source.spread > 1) epilogue.cost else 1;
        const operations = split.part_size * split.width * cost;
        reduction.job.parallelRanges(split.groups * split.parts, operations, reduction, foldPieces);
        if (split.parts > 1) {
            reduction.job.parallelRanges(split.groups, split.parts * split.width * 4, reduction, mergeGroups);
        }
    }

    /// The group's results.
    fn resultsOf(reduction: *const Reduction, group: usize) Tile {
        const axis = reduction.axis;
        const width = reduction.split.width;
        if (axis.inner == 1) return .flat(group * width, @min(width, axis.outer - group * width));
        const across = simd.divCeil(axis.inner, width);
        const column = group % across * width;
        return .flat(group / across * axis.inner + column, @min(width, axis.inner - column));
    }

    fn partial(reduction: *const Reduction, piece: usize) Totals {
        const words = reduction.job.scratch(u64) + piece * reduction.split.width * 2;
        return .{ .values = words, .positions = @ptrCast(words + reduction.split.width) };
    }

    fn foldPieces(reduction: *const Reduction, first: usize, end: usize, worker: *Worker) void {
        const split = reduction.split;
        const steps = reduction.steps;
        // The results of short rows are gathered, so that the epilogue gets full blocks. One that spreads them
        // reads the rows again, which should still be in the cache.
        const enough = @min(capacity, simd.divCeil(8 * capacity, reduction.job.epilogue.source.spread));
        var waiting: Tile = .flat(0, 0);
        const gathered: Totals = .{ .values = @ptrCast(&worker.band), .positions = @ptrCast(&worker.strip) };
        for (first..end) |piece| {
            const results = reduction.resultsOf(piece / split.parts);
            if (waiting.columns == 0) waiting.start = results.start;
            const totals = if (split.parts > 1) reduction.partial(piece) else gathered.from(waiting.columns);
            steps.start(totals, results.columns);
            reduction.fold(worker, totals, results, piece % split.parts * split.part_size);
            if (split.parts > 1) continue;
            waiting.columns += results.columns;
            if (waiting.columns < enough and piece + 1 < end) continue;
            steps.emit(reduction.job, worker, gathered, .flat(waiting.start, waiting.columns));
            waiting.columns = 0;
        }
    }

    fn fold(reduction: *const Reduction, worker: *Worker, totals: Totals, results: Tile, from: usize) void {
        const job = reduction.job;
        const axis = reduction.axis;
        const to = @min(axis.size, from + reduction.split.part_size);
        if (hasShortRows(axis)) {
            const block: Tile = .flat(results.start * axis.size, results.columns * axis.size);
            const turned: Tile = .{ .start = 0, .rows = axis.size, .columns = results.columns, .pitch = 0 };
            var values: Values = .of(job, worker, block);
            values.turn(reduction.steps.class, turned, &worker.tile);
            return reduction.steps.foldColumns(totals, &values, turned, 0, 1);
        }
        // Blocks are computed as large as the program takes, but floats are always folded in the same pieces.
        var position = from;
        if (axis.inner == 1) {
            while (position < to) {
                const block: Tile = .{
                    .start = results.start * axis.size + position,
                    .rows = results.columns,
                    .columns = @min(job.prologue.capacity, to - position),
                    .pitch = axis.size,
                };
                reduction.steps.foldRows(totals, &.of(job, worker, block), block, position);
                position += block.columns;
            }
            return;
        }
        // A block has whole pieces, and if they do not fit its capacity, only some of the columns.
        const program = job.prologue;
        const piece = @max(reduction.steps.least_piece_rows, capacity / simd.padded(results.columns));
        const least_rows = if (program.transposes) simd.roundUp(program.transposingRows(), piece) else piece;
        const rows = @max(least_rows, program.capacity / simd.padded(results.columns) / piece * piece);
        const columns = simd.evenPiece(results.columns, program.capacity / rows, lanes);
        const corner = results.start / axis.inner * axis.size * axis.inner + results.start % axis.inner;
        while (position < to) : (position += rows) {
            var column: usize = 0;
            while (column < results.columns) : (column += columns) {
                const block: Tile = .{
                    .start = corner + position * axis.inner + column,
                    .rows = @min(rows, to - position),
                    .columns = @min(columns, results.columns - column),
                    .pitch = axis.inner,
                };
                reduction.steps.foldColumns(totals.from(column), &.of(job, worker, block), block, position, piece);
            }
        }
    }

    fn mergeGroups(reduction: *const Reduction, first: usize, end: usize, worker: *Worker) void {
        const parts = reduction.split.parts;
        for (first..end) |group| {
            const results = reduction.resultsOf(group);
            const totals = reduction.partial(group * parts);
            for (1..parts) |part| {
                reduction.steps.merge(totals, reduction.partial(group * parts + part), results.columns);
            }
            reduction.steps.emit(reduction.job, worker, totals, results);
        }
    }
};

fn Reducer(comptime kind: table.Reduction, comptime T: type) type {
    return struct {
        const Wide = if (T == f32) f64 else i64;
        const V = simd.Vector(T);
        const finds = kind == .arg_max or kind == .arg_min;
        const identity: T = switch (kind) {
            .sum => 0,
            .product => 1,
            .max, .arg_max => if (T == f32) -simd.infinity else std.math.minInt(T),
            .min, .arg_min => if (T == f32) simd.infinity else std.math.maxInt(T),
        };
        const steps: Steps = .{
            .class = if (T == f32) .f32 else if (T == i32) .i32 else .i64,
            // A product could overflow on its way to a result that does not.
            .least_piece_rows = if (kind == .product) 1 else 4,
            .start = start,
            .foldRows = foldRows,
            .foldColumns = foldColumns,
            .merge = merge,
            .emit = emit,
        };

        fn run(job: *const Job, axis: table.Axis) void {
            const split: Split = .of(axis, job.prologue.capacity);
            Reduction.run(&.{ .job = job, .axis = axis, .split = split, .steps = &steps });
        }

        inline fn combine(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
            return switch (kind) {
                .sum => if (T == f32) a + b else a +% b,
                .product => if (T == f32) a * b else a *% b,
                .max, .arg_max => simd.max(a, b),
                .min, .arg_min => simd.min(a, b),
            };
        }

        inline fn wide(totals: Totals) [*]Wide {
            return @ptrCast(totals.values);
        }

        /// Takes in a value that comes after all those taken so far.
        inline fn absorb(totals: Totals, index: usize, value: Wide, position: usize) void {
            const total = &wide(totals)[index];
            const better = total.* == total.* and
                (value != value or if (kind == .max or kind == .arg_max) value > total.* else value < total.*);
            switch (kind) {
                .sum => total.* = if (T == f32) total.* + value else total.* +% value,
                .product => total.* = if (T == f32) total.* * value else total.* *% value,
                .max, .min, .arg_max, .arg_min => if (better) {
                    total.* = value;
                    if (finds) totals.positions[index] = @intCast(position);
                },
            }
        }

        fn start(totals: Totals, count: usize) void {
            for (0..count) |index| {
                wide(totals)[index] = identity;
                if (finds) totals.positions[index] = 0;
            }
        }

        fn foldRows(totals: Totals, values: *const Values, block: Tile, position: usize) void {
            var done: usize = 0;
            while (done < block.columns) : (done += capacity) {
                const piece, const count = .{ values.from(0, done), @min(capacity, block.columns - done) };
                if (kind == .sum and values.is_product) {
                    foldPiece(true, totals, piece, block.rows, count, position + done);
                } else foldPiece(false, totals, piece, block.rows, count, position + done);
            }
        }

        inline fn foldPiece(
            comptime is_product: bool,
            totals: Totals,
            values: Values,
            rows: usize,
            count: usize,
            position: usize,
        ) void {
            for (0..rows) |row| {
                var next = values.from(row, 0);
                var folded: [4]V = @splat(@splat(identity));
                var i: usize = 0;
                while (i + 4 * lanes <= count) : (i += 4 * lanes) {
                    inline for (&folded) |*vector| vector.* = combine(vector.*, next.take(T, is_product));
                }
                var all = combine(combine(folded[0], folded[1]), combine(folded[2], folded[3]));
                while (i < count) : (i += lanes) {
                    all = combine(all, simd.keepFirst(next.take(T, is_product), count - i, @splat(identity)));
                    simd.keepLoop();
                }
                const value = simd.fold(all, combine);
                absorb(totals, row, value, if (finds) position + find(values.from(row, 0), value) else 0);
            }
        }

        fn find(values: Values, wanted: T) usize {
            var i: usize = 0;
            while (true) : (i += lanes) {
                const vector = values.from(0, i).load(T, false);
                if (std.simd.firstTrue((vector == @as(V, @splat(wanted))) | (vector != vector))) |lane| return i + lane;
            }
        }

        /// Lanes past the last column land on totals that are unused, or not yet started.
        fn foldColumns(totals: Totals, values: *const Values, block: Tile, position: usize, piece: usize) void {
            if (finds) return findInColumns(totals, values.*, block, position);
            if (kind == .sum and values.is_product) return foldColumnsOf(true, totals, values.*, block, piece);
            foldColumnsOf(false, totals, values.*, block, piece);
        }

        fn findInColumns(totals: Totals, values: Values, block: Tile, position: usize) void {
            var column: usize = 0;
            while (column < block.columns) : (column += lanes) {
                const so_far = simd.load(wide(totals) + column);
                var best: V = if (T == f32) @floatCast(so_far) else @truncate(so_far);
                var places = simd.load(totals.positions + column);
                for (0..block.rows) |row| {
                    const value = values.from(row, column).load(T, false);
                    const is_kept = (best != best) | if (kind == .arg_max) value <= best else value >= best;
                    best = simd.select(is_kept, best, value);
                    places = simd.select(is_kept, places, simd.ints(@intCast(position + row)));
                }
                simd.store(wide(totals) + column, if (T == f32) @floatCast(best) else best);
                simd.store(totals.positions + column, places);
            }
        }

        inline fn foldColumnsOf(
            comptime is_product: bool,
            totals: Totals,
            values: Values,
            block: Tile,
            piece: usize,
        ) void {
            const rows = if (T == f32) piece else block.rows;
            var column: usize = 0;
            // Several vectors at a time share the loops' own work, and read whole runs of memory.
            inline for (if (T == f32 and kind != .product) .{ 4, 1 } else .{1}) |across| {
                while (column + (across - 1) * lanes < block.columns) : (column += across * lanes) {
                    foldStrip(is_product, across, wide(totals) + column, values.from(0, column), block.rows, rows);
                }
            }
        }

        inline fn foldStrip(
            comptime is_product: bool,
            comptime across: usize,
            into: [*]Wide,
            values: Values,
            rows: usize,
            piece: usize,
        ) void {
            var totals: [across]simd.Vector(Wide) = undefined;
            inline for (&totals, 0..) |*total, i| total.* = simd.load(into + i * lanes);
            var top: usize = 0;
            while (top < rows) : (top += piece) {
                var folded: [across]V = undefined;
                var next = values.from(top, 0);
                inline for (&folded) |*vector| vector.* = next.take(T, is_product);
                for (top + 1..@min(rows, top + piece)) |row| {
                    next = values.from(row, 0);
                    inline for (&folded) |*vector| vector.* = combine(vector.*, next.take(T, is_product));
                    if (across > 1) simd.keepLoop();
                }
                inline for (&totals, folded) |*total, vector| {
                    total.* = combine(total.*, @as(simd.Vector(Wide), if (T == f32) @floatCast(vector) else vector));
                }
            }
            inline for (totals, 0..) |total, i| simd.store(into + i * lanes, total);
        }

        fn merge(totals: Totals, later: Totals, count: usize) void {
            for (0..count) |index| {
                absorb(totals, index, wide(later)[index], if (finds) @intCast(later.positions[index]) else 0);
            }
        }

        fn emit(job: *const Job, worker: *Worker, totals: Totals, tile: Tile) void {
            if (finds) return job.emit(worker, tile, totals.positions, tile.pitch);
            const results: [*]T = @ptrCast(&worker.tile);
            for (results, wide(totals)[0..tile.columns]) |*result, total| result.* = if (T == f32)
                @floatCast(total)
            else
                @truncate(total);
            const spread = job.epilogue.source.spread;
            if (T != f32 or spread == 1) return job.emit(worker, tile, results, tile.pitch);
            const vectors = results + simd.padded(tile.columns);
            for (results[0..tile.columns], 0..) |result, row| simd.store(vectors + row * lanes, simd.splat(result));
            var rows: Tile = .flat(tile.start * spread, spread);
            rows.rows = tile.columns;
            job.emit(worker, rows, vectors, lanes);
        }
    };
}
