const std = @import("std");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");
const Case = cases.Case;

test "reductions along short, long and inner axes" {
    const axes = [_][3]u32{
        .{ 1, 1, 1 }, .{ 700, 3, 1 },   .{ 5, 1031, 1 },
        .{
            1, 70_001, 1,
        },
        .{ 3, 7, 5 }, .{ 1, 1100, 37 }, .{ 2, 70, 601 },
    };
    for (axes) |sizes| for ([_]table.Reduction{
        .sum, .max, .arg_min,
    }) |kind| for ([_]table.Dtype{ .f32, .i64 }) |dtype| {
        var case: Case = .{ .nmse = 1e-13 };
        defer case.deinit();
        const axis: table.Axis = .{ .outer = sizes[0], .size = sizes[1], .inner = sizes[2] };
        const x = case.input(dtype, axis.outer * axis.size * axis.inner);
        for (x.values) |*value| value.* = @as(f32, @floatCast(value.* + 1));
        if (dtype == .f32 and kind != .sum) x.values[x.values.len * 2 / 3] = std.math.nan(f64);
        const out = case.output(if (kind == .arg_min) .i32 else dtype, axis.outer * axis.inner);
        for (out.values, 0..) |*result, index| {
            const line = x.values[index / axis.inner * axis.size * axis.inner + index % axis.inner ..];
            var best: usize = 0;
            for (0..axis.size) |step| {
                const value = line[step * axis.inner];
                const leader = line[best * axis.inner];
                result.* += value;
                if (!std.math.isNan(leader) and !(if (kind == .max) value <= leader else value >= leader)) best = step;
            }
            if (kind != .sum) result.* = if (kind == .max) line[best * axis.inner] else @floatFromInt(best);
        }
        try case.check(.{ .reduce = .{ .kind = kind, .axis = axis, .prologue = .{
            .count = @intCast(x.values.len),
            .instructions = &.{.{ .opcode = .load, .class = dtype.class() }},
            .loads = &.{cases.contiguous(x)},
        } } }, .{
            .count = @intCast(out.values.len),
            .instructions = &.{.{ .opcode = .result, .class = out.dense.dtype.class() }},
            .stores = &.{.{ .register = 0, .to = cases.contiguous(out) }},
        });
    };
}

const row_shapes = [_][2]u32{ .{ 300, 3 }, .{ 70, 131 }, .{ 3, 4500 } };

test "softmax and its gradient, for short rows and rows of several chunks" {
    for (row_shapes) |shape| for ([_]bool{ false, true }) |log| {
        var case: Case = .{};
        defer case.deinit();
        const rows, const columns = shape;
        const x = case.input(if (log) .bf16 else .f32, rows * columns);
        const grad = case.input(.f16, rows * columns);
        const y = case.zeros(rows * columns);
        const dx = case.zeros(rows * columns);
        for (0..rows) |row| {
            var total: f64 = 0;
            var grad_total: f64 = 0;
            for (row * columns..(row + 1) * columns) |i| {
                total += @exp(x.values[i]);
                grad_total += grad.values[i] * if (log) 1 else x.values[i];
            }
            for (row * columns..(row + 1) * columns) |i| {
                y[i] = if (log) x.values[i] - @log(total) else @exp(x.values[i]) / total;
                dx[i] = if (log)
                    grad.values[i] - @exp(x.values[i]) * grad_total
                else
                    x.values[i] * (grad.values[i] - grad_total);
            }
        }
        try case.checkResults(.{ .softmax = .{
            .log = log,
            .shape = .{ .rows = rows, .columns = columns },
            .x = .{ .dense = x.dense },
        } }, y);
        case.slots.shrinkRetainingCapacity(2);
        try case.checkResults(.{ .softmax_grad = .{
            .log = log,
            .shape = .{ .rows = rows, .columns = columns },
            .y = x.dense,
            .grad = .{ .dense = grad.dense },
        } }, dx);
    };
}

test "norm and its gradient lose nothing to a large mean" {
    for (row_shapes) |shape| for ([_]bool{ false, true }) |center| {
        var case: Case = .{};
        defer case.deinit();
        const rows, const columns = shape;
        const size: f64 = @floatFromInt(columns);
        const x = case.input(.f32, rows * columns);
        const grad = case.input(.f32, rows * columns);
        for (x.values) |*value| value.* = @as(f32, @floatCast(value.* + 10_000));
        const y = case.zeros(rows * columns);
        const dx = case.zeros(rows * columns);
        for (0..rows) |row| {
            var mean: f64, var grad_mean: f64, var variance: f64, var slope: f64 = .{ 0, 0, 0.25, 0 };
            if (center) for (row * columns..(row + 1) * columns) |i| {
                mean += x.values[i] / size;
                grad_mean += grad.values[i] / size;
            };
            for (x.values[row * columns ..][0..columns]) |value| variance += (value - mean) * (value - mean) / size;
            for (row * columns..(row + 1) * columns) |i| {
                y[i] = (x.values[i] - mean) / @sqrt(variance);
                slope += y[i] * grad.values[i] / size;
            }
            for (row * columns..(row + 1) * columns) |i| {
                dx[i] = (grad.values[i] - grad_mean - y[i] * slope) / @sqrt(variance);
            }
        }
        try case.checkResults(.{ .norm = .{
            .center = center,
            .eps = 0.25,
            .shape = .{ .rows = rows, .columns = columns },
            .x = .{ .dense = x.dense },
        } }, y);
        case.slots.shrinkRetainingCapacity(2);
        try case.checkResults(.{ .norm_grad = .{
            .center = center,
            .eps = 0.25,
            .shape = .{ .rows = rows, .columns = columns },
            .x = x.dense,
            .grad = .{ .dense = grad.dense },
        } }, dx);
    };
}
