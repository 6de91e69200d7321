const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");

const Shape = struct {
    heads: u32,
    kv_heads: ?u32 = null,
    queries: u32,
    keys: u32,
    width: u32,
    value_width: ?u32 = null,
    causal: bool = false,
    window: u32 = 0,
    softcap: f32 = 0,
    dropout: f32 = 0,
    /// Keys past it hold NaN.
    length: ?i32 = null,
    mask: ?table.Dtype = null,
    mask_rows: bool = true,
    dtype: table.Dtype = .f32,
    key_dtype: table.Dtype = .f32,
};

/// Of one batch entry laid out as `[steps, heads, width]`, like the results.
fn headsOf(tensor: cases.Tensor, heads: u32, width: u32) kernel.Heads {
    const strides = [4]i32{ 0, @intCast(width), @intCast(heads * width), 1 };
    return .{ .region = tensor.dense.region, .dtype = tensor.dense.dtype, .start = 0, .strides = strides };
}

fn dot(a: []const f64, b: []const f64) f64 {
    var sum: f64 = 0;
    for (a, b) |x, y| sum += x * y;
    return sum;
}

fn addScaled(to: []f64, factor: f64, from: []const f64) void {
    for (to, from) |*sum, x| sum.* += factor * x;
}

fn dropoutFactor(rate: f32, seed: f64, key: usize) f64 {
    var x: u32 = @bitCast(@as(i32, @intFromFloat(seed)));
    x +%= @as(u32, @intCast(key)) *% 0x9e3779b9;
    x = (x ^ x >> 16) *% 0x7feb352d;
    x = (x ^ x >> 15) *% 0x846ca68b;
    return if (@as(f64, @floatFromInt(x >> 8)) * 0x1p-24 >= rate) 1 / (1 - @as(f64, rate)) else 0;
}

fn check(shape: Shape) !void {
    const is_narrow = shape.dtype != .f32;
    var case: cases.Case = .{ .extensions = is_narrow, .nmse = if (is_narrow) 2e-5 else 1e-12 };
    defer case.deinit();
    const width = shape.width;
    const value_width = shape.value_width orelse width;
    const kv_heads = shape.kv_heads orelse shape.heads;
    const rows = shape.heads * shape.queries;
    const length: usize = @min(shape.keys, @max(0, shape.length orelse std.math.maxInt(i32)));
    const scale = 1 / @sqrt(@as(f32, @floatFromInt(width)));
    const q = case.input(shape.dtype, rows * width);
    const k = case.input(shape.key_dtype, shape.keys * kv_heads * width);
    const v = case.input(shape.key_dtype, shape.keys * kv_heads * value_width);
    @memset(k.values[length * kv_heads * width ..], std.math.nan(f64));
    @memset(v.values[length * kv_heads * value_width ..], std.math.nan(f64));
    const grad = case.input(shape.dtype, rows * value_width);
    const mask = case.input(shape.mask orelse .f32, shape.queries * shape.keys);
    const mask_pitch = if (shape.mask_rows) shape.keys else 0;
    if (shape.mask == .bool and shape.mask_rows) @memset(mask.values[0..shape.keys], 0);
    const seeds = case.input(.i32, rows);
    const lengths = case.input(.i32, 1);
    lengths.values[0] = @floatFromInt(shape.length orelse 0);
    const inputs = case.slots.items.len;
    const out = case.output(shape.dtype, grad.values.len);
    const log_sums = case.output(.f32, if (shape.mask == .f32) 2 * rows else rows);
    const dq, const dk, const dv = .{ case.zeros(q.values.len), case.zeros(k.values.len), case.zeros(v.values.len) };

    const weights, const slopes = .{ case.zeros(length), case.zeros(length) };
    for (0..shape.heads) |head| for (0..shape.queries) |query| {
        const row = query * shape.heads + head;
        const flat = head * shape.queries + query;
        const kv_head = head / (shape.heads / kv_heads);
        const own_q = q.values[row * width ..][0..width];
        const own_out = out.values[row * value_width ..][0..value_width];
        const own_grad = grad.values[row * value_width ..][0..value_width];
        var total: f64 = 0;
        for (weights, slopes, 0..) |*weight, *slope, key| {
            const cell = mask.values[query * mask_pitch + key];
            const lead = @as(i64, @intCast(key + shape.queries)) - @as(i64, @intCast(query + length));
            const is_far = (shape.causal and lead > 0) or (shape.window > 0 and @abs(lead) >= shape.window);
            var score = scale * dot(own_q, k.values[(key * kv_heads + kv_head) * width ..][0..width]);
            slope.* = scale;
            if (shape.softcap > 0) {
                slope.* /= std.math.pow(f64, std.math.cosh(score / shape.softcap), 2);
                score = shape.softcap * std.math.tanh(score / shape.softcap);
            }
            const is_hidden = is_far or (shape.mask == .bool and cell == 0);
            weight.* = if (is_hidden) 0 else @exp(score + if (shape.mask == .f32) cell else 0);
            total += weight.*;
        }
        const pivot = if (shape.mask == .f32 and total > 0) @log(std.mem.max(f64, weights)) else 0;
        log_sums.values[flat] = @log(total) - pivot;
        if (shape.mask == .f32) log_sums.values[rows + flat] = pivot;
        if (total == 0) continue;
        for (weights, 0..) |weight, key| {
            const share = weight / total * dropoutFactor(shape.dropout, seeds.values[flat], key);
            const at = (key * kv_heads + kv_head) * value_width;
            addScaled(own_out, share, v.values[at..][0..value_width]);
            addScaled(dv[at..][0..value_width], share, own_grad);
        }
        const centre = dot(own_out, own_grad);
        for (weights, slopes, 0..) |weight, slope, key| {
            const at = key * kv_heads + kv_head;
            const kept = dropoutFactor(shape.dropout, seeds.values[flat], key);
            const weight_grad = kept * dot(own_grad, v.values[at * value_width ..][0..value_width]);
            const score_grad = slope * weight / total * (weight_grad - centre);
            addScaled(dq[row * width ..][0..width], score_grad, k.values[at * width ..][0..width]);
            addScaled(dk[at * width ..][0..width], score_grad, own_q);
        }
    };

    const forward: kernel.Attention = .{
        .batch = 1,
        .heads = shape.heads,
        .kv_heads = kv_heads,
        .queries = shape.queries,
        .keys = shape.keys,
        .width = width,
        .value_width = value_width,
        .scale = scale,
        .causal = shape.causal,
        .window = shape.window,
        .softcap = shape.softcap,
        .dropout = shape.dropout,
        .q = headsOf(q, shape.heads, width),
        .k = headsOf(k, kv_heads, width),
        .v = headsOf(v, kv_heads, value_width),
        .mask = if (shape.mask) |dtype| .{
            .region = mask.dense.region,
            .dtype = dtype,
            .start = 0,
            .strides = .{ 0, 0, @intCast(mask_pitch), 1 },
        } else null,
        .lengths = if (shape.length != null) lengths.dense else null,
        .seeds = if (shape.dropout > 0) seeds.dense else null,
        .out = out.dense,
        .log_sums = log_sums.dense,
    };
    try case.check(.{ .attention = forward }, .{});

    for (case.slots.items[inputs..]) |*slot| slot.is_output = false;
    if (shape.key_dtype != .f32) case.nmse = 2e-5;
    var work: kernel.WorkOf(.attention_grad) = undefined;
    work.forward, work.grad = .{ forward, grad.dense };
    for ([_]*kernel.Dense{ &work.dq, &work.dk, &work.dv }, [_][]f64{ dq, dk, dv }, 0..) |dense, expected, i| {
        const tensor = case.output(if (i == 0) shape.dtype else shape.key_dtype, expected.len);
        @memcpy(tensor.values, expected);
        dense.* = tensor.dense;
    }
    try case.check(.{ .attention_grad = work }, .{});
}

test "attention and its gradient, causal and masked" {
    for ([_]Shape{
        .{ .heads = 8, .queries = 70, .keys = 101, .width = 32, .causal = true },
        .{ .heads = 2, .queries = 45, .keys = 231, .width = 7, .causal = true, .mask = .f32 },
        .{ .heads = 1, .queries = 77, .keys = 9, .width = 128, .causal = true },
        .{ .heads = 2, .queries = 19, .keys = 100, .width = 20, .mask = .bool },
        .{ .heads = 2, .queries = 33, .keys = 21, .width = 16, .mask = .bool, .mask_rows = false },
        .{ .heads = 3, .queries = 1, .keys = 1100, .width = 24, .causal = true, .mask = .f32 },
        .{ .heads = 1, .queries = 2, .keys = 5, .width = 1, .mask = .bool },
    }) |shape| try check(shape);
}

test "attention with grouped heads, windows, a softcap and dropout" {
    for ([_]Shape{
        .{ .heads = 6, .kv_heads = 2, .queries = 50, .keys = 300, .width = 9, .value_width = 21, .window = 70 },
        .{ .heads = 3, .kv_heads = 1, .queries = 40, .keys = 130, .width = 8, .softcap = 1.5, .dropout = 0.3 },
        .{ .heads = 3, .kv_heads = 1, .queries = 1, .keys = 1300, .width = 40, .softcap = 1.5, .dropout = 0.3 },
        // More keys than a worker holds the gradients of, and a window that some of them lie before.
        .{ .heads = 1, .queries = 66, .keys = 1100, .width = 256, .value_width = 3, .causal = true, .window = 150 },
        .{ .heads = 20, .kv_heads = 1, .queries = 2, .keys = 1100, .width = 3, .value_width = 5, .mask = .f32 },
    }) |shape| try check(shape);
}

test "attention reads nothing past a length, which it clamps" {
    for ([_]i32{ -3, 0, 2, 37, 101, std.math.maxInt(i32) }) |length| for ([_]u32{ 1, 45 }) |queries| {
        try check(.{ .heads = 2, .queries = queries, .keys = 100, .width = 5, .length = length });
    };
}

test "attention over 16-bit keys" {
    const cache: Shape = .{ .heads = 7, .kv_heads = 1, .queries = 1, .keys = 1200, .width = 72, .length = 1111 };
    const prompt: Shape = .{ .heads = 2, .queries = 75, .keys = 210, .width = 37, .value_width = 50, .length = 199 };
    const wide: Shape = .{ .heads = 1, .queries = 70, .keys = 100, .width = 256, .causal = true, .dropout = 0.1 };
    for ([_]Shape{ cache, prompt, wide }) |given| {
        var shape = given;
        for ([_][2]table.Dtype{ .{ .f32, .f16 }, .{ .bf16, .bf16 } }) |dtypes| {
            shape.dtype, shape.key_dtype = dtypes;
            try check(shape);
        }
    }
}
