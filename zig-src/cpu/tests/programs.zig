const std = @import("std");
const table = @import("../../graph/table.zig");
const cases = @import("case.zig");
const Case = cases.Case;
const contiguous = cases.contiguous;
const layoutOf = cases.layoutOf;

const inf = std.math.inf(f64);
const nan = std.math.nan(f64);
const specials = [_]f64{
    0, -0.0, 1,    -1, inf,   -inf, nan,      0.5,       -0.5,    1.5, 2.5, -2,
    3, -3,   88.5, 89, -87.5, -103, 0x1p-149, -0x1p-130, 0x1p127, 1e7,
};

const libc = struct {
    extern "c" fn erf(f64) f64;
    extern "c" fn pow(f64, f64) f64;
    extern "c" fn rint(f64) f64;
};

/// The special values, then alternately ordinary values and any bits at all.
fn wideInput(case: *Case, count: usize) cases.Tensor {
    const x = case.input(.f32, count);
    @memcpy(x.values[0..specials.len], &specials);
    for (x.values[specials.len..], 0..) |*value, index| {
        const any: f32 = @bitCast(case.random.random().int(u32));
        value.* = if (index % 3 == 0) any else if (index % 3 == 1) value.* else @as(f32, @floatCast(value.* * 40));
    }
    return x;
}

/// Runs one instruction on whole tensors.
fn checkOne(case: *Case, instruction: table.Instruction, a: cases.Tensor, b: cases.Tensor, out: cases.Tensor) !void {
    var last = instruction;
    last.b = 1;
    errdefer std.debug.print("in {t}\n", .{instruction.opcode});
    try case.check(.map, .{
        .count = @intCast(out.values.len),
        .instructions = &.{
            .{ .opcode = .load, .class = a.dense.dtype.class() },
            .{
                .opcode = .load,
                .class = b.dense.dtype.class(),
                .imm = 1,
            },
            last,
        },
        .loads = &.{ contiguous(a), contiguous(b) },
        .stores = &.{.{ .register = 2, .to = contiguous(out) }},
    });
}

test "float functions are within a few ulp over the whole range, with the right special values" {
    inline for (.{ .exp, .expm1, .log, .log1p, .sin, .cos, .tanh, .erf, .sqrt, .floor, .ceil, .round }) |opcode| {
        var case: Case = .{ .ulps = 3 };
        defer case.deinit();
        const x = wideInput(&case, 30_011);
        const out = case.output(.f32, x.values.len);
        for (out.values, x.values) |*expected, value| expected.* = switch (opcode) {
            .erf => libc.erf(value),
            .round => libc.rint(value),
            .log => @log(value),
            else => @field(std.math, @tagName(opcode))(value),
        };
        try checkOne(&case, .{ .opcode = opcode, .class = .f32 }, x, x, out);
    }
}

test "pow follows C" {
    var case: Case = .{ .ulps = 1 };
    defer case.deinit();
    const x = wideInput(&case, 10_007);
    const y = case.input(.f32, x.values.len);
    for (0..specials.len * specials.len) |pair| {
        x.values[pair] = specials[pair / specials.len];
        y.values[pair] = specials[pair % specials.len];
    }
    const out = case.output(.f32, x.values.len);
    for (out.values, x.values, y.values) |*expected, base, exponent| expected.* = libc.pow(base, exponent);
    try checkOne(&case, .{ .opcode = .pow, .class = .f32 }, x, y, out);
}

test "f16 rounds to nearest even and reads back, subnormals included" {
    var case: Case = .{ .ulps = 0 };
    defer case.deinit();
    const x = wideInput(&case, 5003);
    for (x.values[100..4100], 0..) |*value, index| {
        value.* = std.math.ldexp(@as(f64, @floatFromInt(2048 + index)), @as(i32, @intCast(index % 44)) - 39);
    }
    const out = case.output(.f32, x.values.len);
    for (out.values, x.values) |*expected, value| expected.* = @as(f16, @floatCast(value));
    try checkOne(&case, .{ .opcode = .narrow, .class = .f32, .imm = @backingInt(table.Dtype.f16) }, x, x, out);
}

test "floats saturate as integers, and integer division never traps" {
    inline for (.{ i32, i64 }, .{ .i32, .i64 }) |T, dtype| {
        var case: Case = .{ .nmse = 0 };
        defer case.deinit();
        const x = wideInput(&case, 301);
        const out = case.output(dtype, x.values.len);
        for (out.values, x.values) |*expected, value| expected.* = @floatFromInt(std.math.lossyCast(T, value));
        try checkOne(&case, .{ .opcode = .convert, .class = dtype }, x, x, out);

        const a = case.input(dtype, x.values.len);
        const b = case.input(dtype, x.values.len);
        for (out.values, a.values, b.values) |*expected, top, bottom| expected.* = if (bottom == 0)
            0
        else
            @trunc(top / bottom);
        a.values[0], b.values[0], out.values[0] = .{ std.math.minInt(T), -1, std.math.minInt(T) };
        try checkOne(&case, .{ .opcode = .div, .class = dtype }, a, b, out);
    }
}

test "random is Threefry-2x32-20" {
    var case: Case = .{ .nmse = 0 };
    defer case.deinit();
    const zero = case.input(.i32, 3);
    @memset(zero.values, 0);
    const out = case.output(.f32, 3);
    // The published answer for a counter and key of zeros starts with this word.
    @memset(out.values, @as(f64, 0x6b20_0159 >> 8) * 0x1p-24);
    try checkOne(&case, .{ .opcode = .random, .class = .f32 }, zero, zero, out);
}

test "loads follow broadcast, reversed and transposed layouts in every dtype" {
    for ([_]table.Dtype{ .f32, .f16, .bf16, .i8, .bool, .i64 }) |dtype| {
        for ([_][3]u32{ .{ 3, 5, 3 }, .{ 2, 37, 48 }, .{ 5, 19, 531 } }) |sizes| {
            const rows: i32 = @intCast(sizes[1]);
            const columns: i32 = @intCast(sizes[2]);
            for ([_][3]i32{
                .{ 0, 0, 1 }, .{ rows, 1, 0 }, .{ rows * columns, 1, rows }, .{ 0, columns, -1 }, .{ columns, 0, 1 },
            }) |strides| {
                var case: Case = .{ .nmse = 0 };
                defer case.deinit();
                const count = sizes[0] * sizes[1] * sizes[2];
                const layout = layoutOf(sizes[2], &sizes, &strides);
                const x = case.input(dtype, count + sizes[2]);
                const out = case.output(if (dtype == .bool) .i32 else dtype, count);
                for (out.values, 0..) |*expected, position| expected.* = -x.values[layout.at(@intCast(position))];
                try case.check(.map, .{
                    .count = count,
                    .instructions = &.{
                        .{ .opcode = .load, .class = dtype.class() }, .{ .opcode = .neg, .class = dtype.class() },
                    },
                    .loads = &.{cases.strided(x, layout)},
                    .stores = &.{.{ .register = 1, .to = contiguous(out) }},
                });
            }
        }
    }
}
