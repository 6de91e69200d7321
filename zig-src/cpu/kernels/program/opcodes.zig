//! The loop of each opcode: one pass over a block, a vector at a time.

const std = @import("std");
const table = @import("../../../graph/table.zig");
const math = @import("../math.zig");
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Grid = @import("access.zig").Grid;
const Class = table.Class;
const Vector = simd.Vector;

/// A register's values over a block, as rows of vectors.
pub const Operand = extern struct {
    address: usize,
    /// Bytes from one row to the next, wrapping; 0 if all rows are alike.
    pitch: usize,
    /// Bytes from one vector to the next; 0 if each row is a single vector of equal lanes.
    step: usize,

    /// A grid of neighbouring elements of `size` bytes, where they lie in the tensor at `base`.
    pub inline fn within(base: usize, grid: Grid, size: usize) Operand {
        return .{
            .address = base + @as(usize, @intCast(grid.first)) * size,
            .pitch = @bitCast(grid.row_stride * simd.signed(size)),
            .step = simd.lanes * size,
        };
    }

    /// Whether its rows can be taken as one.
    pub inline fn isGapless(operand: Operand, vectors: usize) bool {
        return operand.pitch == operand.step * vectors;
    }

    pub inline fn row(operand: Operand, comptime T: type, index: usize) [*]T {
        return @ptrFromInt(operand.address +% index *% operand.pitch);
    }
};

pub const Loop = *const fn (
    out: *const Operand,
    a: *const Operand,
    b: *const Operand,
    c: *const Operand,
    rows: usize,
    vectors: usize,
) void;

/// For all but sources, `bound` and `gather`. `from` is the class of `a`.
pub fn loopFor(instruction: table.Instruction, from: Class) Loop {
    @setEvalBranchQuota(100_000);
    switch (instruction.opcode) {
        .load, .constant, .position, .result, .bound, .gather => unreachable,
        .narrow => switch (@as(table.Dtype, @fromBackingInt(@intCast(instruction.imm)))) {
            .f32, .i32, .i64 => return conversion(from, from),
            inline else => |dtype| return loop(Narrow(dtype)),
        },
        .convert => return conversion(from, instruction.class),
        .bitcast => return conversion(.i32, .i32),
        .random => return loop(Random),
        .select => return if (instruction.class == .i64) loop(Select(i64)) else loop(Select(i32)),
        inline else => |opcode| switch (comptime opcode.form()) {
            .float_unary => return loop(Unary(opcode, f32)),
            .float_binary => return loop(Binary(opcode, f32)),
            .bitwise => return if (from == .i64) loop(Binary(opcode, i64)) else loop(Binary(opcode, i32)),
            .sign => switch (from) {
                inline else => |class| return loop(Unary(opcode, storage.Scalar(class))),
            },
            .arithmetic, .comparison => switch (from) {
                inline else => |class| return loop(Binary(opcode, storage.Scalar(class))),
            },
            .source, .special => comptime unreachable,
        },
    }
}

fn conversion(from: Class, to: Class) Loop {
    switch (from) {
        inline else => |source| switch (to) {
            inline else => |target| return loop(Convert(storage.Scalar(source), storage.Scalar(target))),
        },
    }
}

/// `Op.apply` takes a tuple of the vectors of `Op.inputs`.
fn loop(comptime Op: type) Loop {
    return struct {
        fn run(
            out: *const Operand,
            a: *const Operand,
            b: *const Operand,
            c: *const Operand,
            rows: usize,
            vectors: usize,
        ) void {
            @setRuntimeSafety(false);
            const result = out.*;
            const operands = [_]Operand{ a.*, b.*, c.* };
            for (0..rows) |row| for (0..vectors) |index| {
                var values: Values(Op.inputs) = undefined;
                inline for (Op.inputs, operands[0..Op.inputs.len], 0..) |T, input, i| {
                    values[i] = simd.load(@as(
                        [*]const T,
                        @ptrFromInt(@intFromPtr(input.row(T, row)) + index * input.step),
                    ));
                }
                simd.store(result.row(Op.Output, row) + index * simd.lanes, Op.apply(values));
                simd.keepLoop();
            };
        }
    }.run;
}

fn Values(comptime inputs: []const type) type {
    var vectors: [inputs.len]type = undefined;
    for (&vectors, inputs) |*vector, T| vector.* = Vector(T);
    return @Tuple(&vectors);
}

pub fn Unary(comptime opcode: table.Opcode, comptime T: type) type {
    return struct {
        const inputs: []const type = &.{T};
        const Output = T;

        pub inline fn apply(values: Values(inputs)) Vector(T) {
            const x = values[0];
            return switch (opcode) {
                .neg => if (T == f32) -x else -%x,
                .abs => @bitCast(@abs(x)),
                .sqrt => @sqrt(x),
                else => @field(math, @tagName(opcode))(x),
            };
        }
    };
}

pub fn Binary(comptime opcode: table.Opcode, comptime T: type) type {
    return struct {
        const inputs: []const type = &.{ T, T };
        const Output = if (opcode.form() == .comparison) i32 else T;

        pub inline fn apply(values: Values(inputs)) Vector(Output) {
            const a, const b = values;
            return switch (opcode) {
                .add => if (T == f32) a + b else a +% b,
                .sub => if (T == f32) a - b else a -% b,
                .mul => if (T == f32) a * b else a *% b,
                .div => if (T == f32) a / b else divideIntegers(T, a, b),
                .pow => math.pow(a, b),
                .rem => math.rem(a, b),
                .max => simd.max(a, b),
                .min => simd.min(a, b),
                .eq => @intFromBool(a == b),
                .ne => @intFromBool(a != b),
                .lt => @intFromBool(a < b),
                .le => @intFromBool(a <= b),
                .bit_and => a & b,
                .bit_or => a | b,
                .bit_xor => a ^ b,
                else => comptime unreachable,
            };
        }
    };
}

inline fn divideIntegers(comptime T: type, a: Vector(T), b: Vector(T)) Vector(T) {
    const none: Vector(T) = @splat(0);
    const negates = b == @as(Vector(T), @splat(-1));
    const divisor = simd.select(negates | (b == none), @as(Vector(T), @splat(1)), b);
    // An f64 quotient of 32-bit integers never rounds up to the next integer, and it vectorises.
    const quotient: Vector(T) = if (T == i64)
        @divTrunc(a, divisor)
    else
        @intFromFloat(@as(Vector(f64), @floatFromInt(a)) / @as(Vector(f64), @floatFromInt(divisor)));
    return simd.select(b == none, none, simd.select(negates, -%a, quotient));
}

fn Select(comptime T: type) type {
    return struct {
        const inputs: []const type = &.{ i32, T, T };
        const Output = T;

        pub inline fn apply(values: Values(inputs)) Vector(T) {
            return simd.select(values[0] != simd.ints(0), values[1], values[2]);
        }
    };
}

pub fn Convert(comptime From: type, comptime To: type) type {
    return struct {
        const inputs: []const type = &.{From};
        const Output = To;

        pub inline fn apply(values: Values(inputs)) Vector(To) {
            const x = values[0];
            if (From == To) return x;
            if (To == f32) return @floatFromInt(x);
            if (From != f32) return if (To == i32) @truncate(x) else x;
            const limit = simd.splat(1 << (@bitSizeOf(To) - 1));
            if (To == i32 and (simd.isa == .avx2 or simd.isa == .avx512)) {
                // It gives the least integer for all that do not fit.
                const truncated = asm ("vcvttps2dq %[x], %[result]"
                    : [result] "=v" (-> simd.I),
                    : [x] "v" (x),
                );
                const number = simd.select(x == x, truncated, simd.ints(0));
                return simd.select(x >= limit, simd.ints(std.math.maxInt(i32)), number);
            }
            var result: Vector(To) = @intFromFloat(simd.select(@abs(x) < limit, x, simd.zero));
            result = simd.select(x >= limit, @as(Vector(To), @splat(std.math.maxInt(To))), result);
            return simd.select(x <= -limit, @as(Vector(To), @splat(std.math.minInt(To))), result);
        }
    };
}

pub fn Narrow(comptime dtype: table.Dtype) type {
    return struct {
        const inputs: []const type = &.{Output};
        const Output = storage.Computed(dtype);

        pub inline fn apply(values: Values(inputs)) Vector(Output) {
            return storage.widen(dtype, storage.narrow(dtype, values[0]));
        }
    };
}

const Random = struct {
    const inputs: []const type = &.{ u32, u32, u32 };
    const Output = f32;

    pub inline fn apply(values: Values(inputs)) simd.F {
        return math.random(values[0], values[1], values[2]);
    }
};
