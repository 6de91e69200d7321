const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");

const Shape = struct { heads: u32, queries: u32, keys: u32, width: u32, causal: bool = false, mask: ?table.Dtype = null, mask_rows: bool = true };

/// Of one batch entry laid out as `[steps, heads, width]`, like the results.
fn headsOf(tensor: cases.Tensor, shape: Shape) kernel.Heads {
    return .{ .region = tensor.dense.region, .dtype = .f32, .start = 0, .strides = .{ 0, @intCast(shape.width), @intCast(shape.heads * shape.width), 1 } };
}

fn dot(a: []const f64, b: []const f64, count: usize) f64 {
    var sum: f64 = 0;
    for (a[0..count], b[0..count]) |x, y| sum += x * y;
    return sum;
}

fn check(shape: Shape) !void {
    var case: cases.Case = .{};
    defer case.deinit();
    const width = shape.width;
    const scale = 1 / @sqrt(@as(f32, @floatFromInt(width)));
    const q = case.input(.f32, shape.queries * shape.heads * width);
    const k = case.input(.f32, shape.keys * shape.heads * width);
    const v = case.input(.f32, k.values.len);
    const grad = case.input(.f32, q.values.len);
    const mask = case.input(shape.mask orelse .f32, shape.queries * shape.keys);
    const mask_pitch = if (shape.mask_rows) shape.keys else 0;
    if (shape.mask == .bool and shape.mask_rows) @memset(mask.values[0..shape.keys], 0);
    const inputs = case.slots.items.len;
    const out = case.output(.f32, q.values.len);
    const rows = shape.heads * shape.queries;
    const log_sums = case.output(.f32, if (shape.mask == .f32) 2 * rows else rows);
    const dq, const dk, const dv = .{ case.zeros(q.values.len), case.zeros(k.values.len), case.zeros(k.values.len) };

    const weights = case.zeros(shape.keys);
    for (0..shape.heads) |head| for (0..shape.queries) |query| {
        const row = (query * shape.heads + head) * width;
        var total: f64 = 0;
        for (weights, 0..) |*weight, key| {
            const cell = mask.values[query * mask_pitch + key];
            const hidden = (shape.causal and key + shape.queries > query + shape.keys) or (shape.mask == .bool and cell == 0);
            const score = scale * dot(q.values[row..], k.values[(key * shape.heads + head) * width ..], width);
            weight.* = if (hidden) 0 else @exp(score + if (shape.mask == .f32) cell else 0);
            total += weight.*;
        }
        const pivot = if (shape.mask == .f32) @log(std.mem.max(f64, weights)) else 0;
        log_sums.values[head * shape.queries + query] = @log(total) - pivot;
        if (shape.mask == .f32) log_sums.values[rows + head * shape.queries + query] = pivot;
        if (total == 0) continue;
        for (weights, 0..) |weight, key| for (0..width) |i| {
            out.values[row + i] += weight / total * v.values[(key * shape.heads + head) * width + i];
        };
        const centre = dot(out.values[row..], grad.values[row..], width);
        for (weights, 0..) |weight, key| {
            const key_row = (key * shape.heads + head) * width;
            const score_grad = scale * weight / total * (dot(grad.values[row..], v.values[key_row..], width) - centre);
            for (0..width) |i| {
                dq[row + i] += score_grad * k.values[key_row + i];
                dk[key_row + i] += score_grad * q.values[row + i];
                dv[key_row + i] += weight / total * grad.values[row + i];
            }
        }
    };

    const forward: kernel.Attention = .{
        .batch = 1,
        .heads = shape.heads,
        .kv_heads = shape.heads,
        .queries = shape.queries,
        .keys = shape.keys,
        .width = width,
        .value_width = width,
        .scale = scale,
        .causal = shape.causal,
        .q = headsOf(q, shape),
        .k = headsOf(k, shape),
        .v = headsOf(v, shape),
        .mask = if (shape.mask) |dtype| .{ .region = mask.dense.region, .dtype = dtype, .start = 0, .strides = .{ 0, 0, @intCast(mask_pitch), 1 } } else null,
        .out = out.dense,
        .log_sums = log_sums.dense,
    };
    try case.check(.{ .attention = forward }, .{});

    for (case.slots.items[inputs..]) |*slot| slot.is_output = false;
    var grads: [3]kernel.Dense = undefined;
    for (&grads, [_][]f64{ dq, dk, dv }) |*dense, expected| {
        const tensor = case.output(.f32, expected.len);
        @memcpy(tensor.values, expected);
        dense.* = tensor.dense;
    }
    try case.check(.{ .attention_grad = .{ .forward = forward, .grad = grad.dense, .dq = grads[0], .dk = grads[1], .dv = grads[2] } }, .{});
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
