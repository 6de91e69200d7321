const std = @import("std");
const formats = @import("../../graph/formats.zig");
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");
const Case = cases.Case;

/// Random blocks, and their weights by the reference decoder.
const Weights = struct {
    format: table.Format,
    stored: cases.Tensor,
    bytes: []u8,
    values: []f64,

    /// Its scales are of like size, but random bits leave most formats' weights with a large mean.
    fn random(case: *Case, format: table.Format, count: usize) Weights {
        const block = formats.blockOf(format);
        const stored = case.input(.u8, count / block.weights * block.bytes);
        const bytes = case.arena.allocator().alloc(u8, stored.values.len) catch @panic("out of memory");
        case.random.random().bytes(bytes);
        for (0..count / block.weights) |index| for ([_]?formats.Factor{ block.scale, block.minimum }) |factor| {
            const start = bytes[index * block.bytes ..];
            switch (factor orelse continue) {
                .half, .negated_half => |at| start[at + 1] = 0x20 | start[at + 1] & 7,
                .exponent => |at| start[at] = 120 + start[at] % 4,
            }
        };
        const weights: Weights = .{ .format = format, .stored = stored, .bytes = bytes, .values = case.zeros(count) };
        weights.decode();
        return weights;
    }

    /// To be called again after a change to `bytes`.
    fn decode(weights: Weights) void {
        const block = formats.blockOf(weights.format);
        for (weights.stored.values, weights.bytes) |*value, byte| value.* = @as(i8, @bitCast(byte));
        for (weights.values, 0..) |*value, index| {
            const start = weights.bytes.ptr + index / block.weights * block.bytes;
            value.* = block.weight(start, @intCast(index % block.weights));
        }
    }
};

const Shape = struct { m: u32, n: u32, k: u32, experts: u32 = 1, repeats: u32 = 1, along_k: bool = true };

const Product = struct {
    case: *Case,
    shape: Shape,
    x: cases.Tensor,
    weights: Weights,
    ids: ?cases.Tensor,

    fn random(case: *Case, format: table.Format, dtype: table.Dtype, shape: Shape) Product {
        const ids = if (shape.experts > 1) case.input(.i32, shape.m) else null;
        // Some are out of range at either end.
        if (ids) |tensor| for (tensor.values) |*id| {
            id.* = @mod(id.*, @as(f64, shape.experts + 2)) - 1;
        };
        const x = case.input(dtype, shape.m / shape.repeats * shape.k);
        const weights: Weights = .random(case, format, shape.experts * shape.n * shape.k);
        return .{ .case = case, .shape = shape, .x = x, .weights = weights, .ids = ids };
    }

    fn check(product: Product) !void {
        const shape = product.shape;
        const expected = product.case.zeros(shape.m * shape.n);
        for (product.x.values) |*value| value.* = @as(f32, @floatCast(value.*));
        for (0..shape.m) |i| {
            const id = if (product.ids) |ids| ids.values[i] else 0;
            const expert: usize = if (id >= 0 and id < @as(f64, shape.experts)) @intFromFloat(id) else 0;
            const matrix = product.weights.values[expert * shape.n * shape.k ..];
            const row = product.x.values[i / shape.repeats * shape.k ..][0..shape.k];
            for (expected[i * shape.n ..][0..shape.n], 0..) |*sum, j| {
                for (row, 0..) |value, step| {
                    sum.* += value * matrix[if (shape.along_k) j * shape.k + step else step * shape.n + j];
                }
                if (!std.math.isFinite(sum.*)) sum.* = std.math.nan(f64);
            }
        }
        product.case.extensions = true;
        product.case.nmse = 1e-4;
        try product.case.checkResults(.{ .linear = .{
            .m = shape.m,
            .n = shape.n,
            .k = shape.k,
            .repeats = shape.repeats,
            .experts = shape.experts,
            .x = product.x.dense,
            .ids = if (product.ids) |ids| ids.dense else null,
            .weights = .{ .blocks = .{
                .region = product.weights.stored.dense.region,
                .format = product.weights.format,
                .along_k = shape.along_k,
            } },
        } }, expected);
    }
};

/// At least `wanted`, in whole blocks.
fn widthFor(format: table.Format, wanted: u32) u32 {
    return std.mem.alignForward(u32, wanted, formats.blockOf(format).weights);
}

test "dequantize gives the reference's very values for any bytes, for all rows and by id" {
    for (std.enums.values(table.Format)) |format| for ([_]bool{ false, true }) |by_id| {
        var case: Case = .{ .ulps = 0 };
        defer case.deinit();
        const rows, const columns = .{ 19, widthFor(format, if (by_id) 96 else 544) };
        const weights: Weights = .random(&case, format, rows * columns);
        case.random.random().bytes(weights.bytes);
        weights.decode();
        const ids = case.input(.i32, 5);
        @memcpy(ids.values, &[_]f64{ 18, 3, -1, 19, 3 });
        const out = case.output(.f32, if (by_id) 5 * columns else rows * columns);
        for (0..out.values.len / columns) |row| {
            const source = if (by_id) ([_]usize{ 18, 3, 0, 0, 3 })[row] else row;
            @memcpy(out.values[row * columns ..][0..columns], weights.values[source * columns ..][0..columns]);
        }
        try case.check(.{ .dequantize = .{
            .format = format,
            .shape = .{ .rows = rows, .columns = columns },
            .blocks = weights.stored.dense,
            .ids = if (by_id) ids.dense else null,
        } }, .{
            .count = @intCast(out.values.len),
            .instructions = &.{.{ .opcode = .result, .class = .f32 }},
            .stores = &.{.{ .register = 0, .to = cases.contiguous(out) }},
        });
    };
}

test "one row and a few, by every format" {
    for (std.enums.values(table.Format), 0..) |format, index| for ([_]usize{ 1, 2 + index }) |m| {
        var case: Case = .{};
        defer case.deinit();
        const dtype = ([_]table.Dtype{ .f32, .f16, .bf16 })[(index + m) % 3];
        const shape: Shape = .{ .m = @intCast(m), .n = if (m == 1) 131 else 67, .k = widthFor(format, 608) };
        try Product.random(&case, format, dtype, shape).check();
    };
}

test "enough rows for tiles, by every format" {
    for (std.enums.values(table.Format), 0..) |format, index| {
        var case: Case = .{};
        defer case.deinit();
        const dtype = ([_]table.Dtype{ .f32, .f16, .bf16 })[index % 3];
        const shape: Shape = .{ .m = @intCast(16 + 5 * index), .n = 70, .k = widthFor(format, 288) };
        try Product.random(&case, format, dtype, shape).check();
    }
}

test "sums of the largest codes do not saturate" {
    for (std.enums.values(table.Format)) |format| for ([_]u8{ 0, 0x80, 0xff }) |filling| {
        var case: Case = .{};
        defer case.deinit();
        const block = formats.blockOf(format);
        const product: Product = .random(&case, format, .f32, .{ .m = 2, .n = 1, .k = block.weights });
        for (product.x.values, 0..) |*value, index| value.* = if (index < block.weights) 1 else -1;
        for (0..block.weights) |index| {
            const low, const high = block.quants.places(@intCast(index));
            product.weights.bytes[low.byte] = filling;
            if (high) |place| product.weights.bytes[place.byte] = filling;
        }
        product.weights.decode();
        try product.check();
    };
}

test "sums of large codes do not saturate, whatever the signs and sizes of the activations" {
    for ([_]u8{ 0x7f, 0x80 }) |filling| for ([_]u32{ 1, 7 }) |m| {
        var case: Case = .{};
        defer case.deinit();
        const product: Product = .random(&case, .q8_0, .f32, .{ .m = m, .n = 70, .k = 1056 });
        // Each run has one pattern of signs, and values that differ so little that all four may round up.
        for (product.x.values, 0..) |*value, index| {
            const is_negative = index / 32 * 37 >> @intCast(index % 8) & 1 == 1;
            value.* = (1 + value.* / 100) * @as(f64, if (is_negative) -1 else 1);
        }
        // The second row of weights is all of the largest code, or of the least.
        for (0..33) |block| @memset(product.weights.bytes[(33 + block) * 34 + 2 ..][0..32], filling);
        product.weights.decode();
        try product.check();
    };
}

test "8-bit weights stay within the bound for activations of any spread or sign" {
    for ([_]table.Format{ .q8_0, .iq4_xs }) |format| for ([_]f64{ 0, 1.5, 6 }) |spread| for (0..2) |rectified| {
        var case: Case = .{};
        defer case.deinit();
        const product: Product = .random(&case, format, .f32, .{ .m = 9, .n = 67, .k = widthFor(format, 544) });
        for (product.x.values) |*value| {
            value.* *= @exp(spread * case.random.random().floatNorm(f64));
            if (rectified == 1) value.* = @abs(value.*);
        }
        try product.check();
    };
}

test "many rows, long rows, few results and experts" {
    const products = [_]struct { table.Format, Shape }{
        .{ .q4_0, .{ .m = 301, .n = 70, .k = 32 } },
        .{ .q4_k, .{ .m = 150, .n = 33, .k = 1024 } },
        .{ .q4_k, .{ .m = 17, .n = 290, .k = 1280 } },
        .{ .q4_1, .{ .m = 70, .n = 520, .k = 96 } },
        .{ .q5_0, .{ .m = 50, .n = 5, .k = 288 } },
        .{ .q5_1, .{ .m = 1, .n = 1, .k = 16 * 1024 + 96 } },
        .{ .q8_0, .{ .m = 3, .n = 2, .k = 16 * 1024 + 96 } },
        .{ .q6_k, .{ .m = 3, .n = 65, .k = 256, .experts = 5, .repeats = 3 } },
        .{ .mxfp4, .{ .m = 1200, .n = 35, .k = 32, .experts = 2, .repeats = 2 } },
        .{ .q8_0, .{ .m = 102, .n = 67, .k = 288, .experts = 3, .repeats = 2 } },
    };
    for (products) |each| {
        var case: Case = .{};
        defer case.deinit();
        try Product.random(&case, each[0], .f32, each[1]).check();
    }
}

test "blocks that lie across the depth" {
    const products = [_]struct { table.Format, Shape }{
        .{ .q4_1, .{ .m = 1, .n = 288, .k = 19, .along_k = false } },
        .{ .q6_k, .{ .m = 17, .n = 512, .k = 37, .along_k = false } },
        .{ .q8_0, .{ .m = 7, .n = 32, .k = 1101, .along_k = false } },
        .{ .iq4_nl, .{ .m = 60, .n = 96, .k = 35, .experts = 3, .repeats = 2, .along_k = false } },
    };
    for (products) |each| {
        var case: Case = .{};
        defer case.deinit();
        try Product.random(&case, each[0], .f32, each[1]).check();
    }
}

test "activations that 8 bits serve badly stay within the bound" {
    const Kind = enum {
        heavy_tails,
        outliers,
        ignored_outliers,
        ignored_offset,
        cancelling,
        offset_weights,
        tiny,
        huge,
        zeros,
    };
    for (std.enums.values(Kind)) |kind| for ([_]u32{ 1, 2, 33 }) |m| {
        var case: Case = .{};
        defer case.deinit();
        const k = 544;
        const product: Product = .random(&case, .q5_0, .f32, .{ .m = m, .n = 96, .k = k });
        const x = product.x.values;
        for (x, 0..) |*value, index| value.* = switch (kind) {
            .heavy_tails => value.* * @exp(1.5 * case.random.random().floatNorm(f64)),
            .outliers => if (index % 32 == 0) 100 else value.*,
            .ignored_outliers => if (index % k % 256 == 0) 1000 else value.*,
            .ignored_offset => value.* + 30,
            .cancelling => if (index % k >= k - 256) -x[index - 256] else if (index % k < 32) 0 else value.*,
            .offset_weights => if (index % 2 == 1) -x[index - 1] else value.*,
            .tiny => value.* * 1e-37,
            .huge => value.* * 1e36,
            .zeros => 0,
        };
        for (0..product.weights.bytes.len / 22) |index| {
            const block = product.weights.bytes[index * 22 ..][0..22];
            const high, const low = .{ block[2..6], block[6..] };
            switch (kind) {
                // The first weight of each block is 0.
                .ignored_outliers => {
                    high[0] |= 1;
                    low[0] &= 0xf0;
                },
                // Each weight is 3 or -3, and the opposite of the one 16 further on.
                .ignored_offset => for (low, 0..) |*byte, i| {
                    high[2 + i / 8] = ~high[i / 8];
                    byte.* = if (high[i / 8] >> @intCast(i % 8) & 1 == 1) 0xd3 else 0x3d;
                },
                // All weights are positive, and alike in scale.
                .cancelling => block[0..6].* = .{ 0, 0x20, 0xff, 0xff, 0xff, 0xff },
                // Every weight is 14 or 15 times a scale that bf16 cannot hold.
                .offset_weights => {
                    block[0..6].* = .{ 0x55, 0x21, 0xff, 0xff, 0xff, 0xff };
                    for (low) |*byte| byte.* |= 0xee;
                },
                else => {},
            }
        }
        product.weights.decode();
        errdefer std.debug.print("for {t}\n", .{kind});
        try product.check();
    };
}

test "a value or a scale that is not finite reaches its own row or column alone" {
    for ([_]table.Format{ .q4_k, .q8_0 }) |format| for ([_]u32{ 1, 5, 33 }) |m| {
        var case: Case = .{};
        defer case.deinit();
        const n, const k = .{ 70, widthFor(format, 288) };
        const product: Product = .random(&case, format, .f32, .{ .m = m, .n = n, .k = k });
        if (m > 1) {
            product.x.values[k + 40] = std.math.inf(f64);
            product.x.values[4 * k - 1] = std.math.nan(f64);
        }
        for ([_]usize{ 1, 69 }) |column| product.weights.bytes[product.weights.bytes.len / n * column + 1] = 0x7e;
        product.weights.decode();
        try product.check();
    };
}
