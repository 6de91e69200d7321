const std = @import("std");
const table = @import("../../graph/table.zig");
const Case = @import("case.zig").Case;
const products = @import("products.zig");

const Experts = struct {
    experts: u32,
    tokens: u32,
    used: u32,
    n: u32,
    k: u32,
    /// How many of the rows choose the last expert. The rest choose at random, some out of range.
    skew: f32 = 0,
};

fn checkExperts(shape: Experts, transposed: bool, left: table.Dtype, right: table.Dtype) !void {
    var case: Case = .{ .extensions = left == .bf16 and right == .bf16 };
    defer case.deinit();
    const experts, const repeats, const n, const k = .{ shape.experts, shape.used, shape.n, shape.k };
    const m = shape.tokens * repeats;
    const x = case.input(left, shape.tokens * k);
    const weights = case.input(right, experts * k * n);
    const grad = case.input(right, m * n);
    const ids = case.input(.i32, m);
    const random = case.random.random();
    const matrices = products.stack(weights, experts, k, n, transposed);
    const out = case.zeros(m * n);
    const dw = case.zeros(weights.values.len);
    for (ids.values, 0..) |*id, row| {
        const any = random.intRangeAtMost(i64, -1, experts);
        const chosen = if (random.float(f32) < shape.skew) experts - 1 else any;
        id.* = @floatFromInt(chosen);
        const expert: usize = if (chosen < 0 or chosen >= experts) 0 else @intCast(chosen);
        for (x.values[row / repeats * k ..][0..k], 0..) |value, step| for (0..n) |j| {
            out[row * n + j] += value * weights.values[products.indexOf(matrices, expert, step, j)];
            dw[(expert * k + step) * n + j] += value * grad.values[row * n + j];
        };
    }
    const operands = case.slots.items.len;
    try case.checkResults(.{ .linear = .{
        .m = m,
        .n = n,
        .k = k,
        .repeats = repeats,
        .experts = experts,
        .x = x.dense,
        .ids = ids.dense,
        .weights = .{ .floats = matrices },
    } }, out);
    case.slots.shrinkRetainingCapacity(operands);
    try case.checkResults(.{ .expert_grad = .{
        .experts = experts,
        .m = m,
        .n = n,
        .k = k,
        .repeats = repeats,
        .x = x.dense,
        .grad = grad.dense,
        .ids = ids.dense,
    } }, dw);
}

const dtypes = [_][2]table.Dtype{ .{ .f32, .f32 }, .{ .bf16, .bf16 }, .{ .f32, .f16 } };

test "products by chosen experts, and their gradient" {
    for ([_]Experts{
        .{ .experts = 9, .tokens = 1, .used = 2, .n = 300, .k = 70 },
        .{ .experts = 40, .tokens = 60, .used = 3, .n = 19, .k = 33 },
        .{ .experts = 3, .tokens = 45, .used = 2, .n = 80, .k = 530 },
        .{ .experts = 5, .tokens = 1300, .used = 1, .n = 70, .k = 20, .skew = 0.95 },
        .{ .experts = 4, .tokens = 20, .used = 2, .n = 650, .k = 101, .skew = 1 },
        .{ .experts = 2, .tokens = 30, .used = 2, .n = 1, .k = 90 },
        .{ .experts = 1, .tokens = 30, .used = 1, .n = 40, .k = 1 },
    }) |shape| for (dtypes, 0..) |pair, index| {
        try checkExperts(shape, index == 2, pair[0], pair[1]);
        if (index < 2) try checkExperts(shape, true, pair[0], pair[1]);
    };
}

test "products by chosen experts, at random sizes" {
    var generator: std.Random.DefaultPrng = .init(2);
    const random = generator.random();
    for (0..products.rounds()) |_| for (dtypes) |pair| try checkExperts(.{
        .experts = random.intRangeAtMost(u32, 1, 12),
        .tokens = random.intRangeAtMost(u32, 1, 70),
        .used = random.intRangeAtMost(u32, 1, 3),
        .n = random.intRangeAtMost(u32, 1, 150),
        .k = random.intRangeAtMost(u32, 1, 150),
        .skew = random.float(f32),
    }, random.boolean(), pair[0], pair[1]);
}
