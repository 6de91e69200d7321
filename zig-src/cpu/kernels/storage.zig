//! Between how a dtype is stored and how it is computed.

const table = @import("../../graph/table.zig");
const dot = @import("dot.zig");
const simd = @import("simd.zig");
const Dtype = table.Dtype;
const F = simd.F;
const U = simd.U;
const Vector = simd.Vector;
const lanes = simd.lanes;
const words = simd.words;

/// The dtypes that the heavy kernels read.
pub const Float = enum {
    f32,
    f16,
    bf16,

    pub fn of(dtype: Dtype) Float {
        return if (dtype == .f16) .f16 else if (dtype == .bf16) .bf16 else .f32;
    }

    pub inline fn size(float: Float) usize {
        return if (float == .f32) 4 else 2;
    }

    pub fn general(comptime float: Float) Dtype {
        return @field(Dtype, @tagName(float));
    }
};

pub fn Stored(comptime dtype: Dtype) type {
    return switch (dtype) {
        .f32 => f32,
        .f16, .bf16 => u16,
        .i32 => i32,
        .i64 => i64,
        .i8 => i8,
        .u8, .bool => u8,
    };
}

pub fn Scalar(comptime class: table.Class) type {
    return switch (class) {
        .f32 => f32,
        .i32 => i32,
        .i64 => i64,
    };
}

pub fn Computed(comptime dtype: Dtype) type {
    return Scalar(dtype.class());
}

pub inline fn widen(comptime dtype: Dtype, stored: Vector(Stored(dtype))) Vector(Computed(dtype)) {
    return switch (dtype) {
        .f32, .i32, .i64, .i8, .u8, .bool => stored,
        .bf16 => @bitCast(@as(U, stored) << @splat(16)),
        .f16 => if (simd.isa == .baseline) widenHalf(stored) else @floatCast(@as(Vector(f16), @bitCast(stored))),
    };
}

pub inline fn narrow(comptime dtype: Dtype, value: Vector(Computed(dtype))) Vector(Stored(dtype)) {
    switch (dtype) {
        .f32, .i32, .i64 => return value,
        .i8 => return @truncate(value),
        .u8 => return @truncate(@as(U, @bitCast(value))),
        .bool => return @intFromBool(value != simd.ints(0)),
        .f16 => return if (simd.isa == .baseline) narrowHalf(value) else @bitCast(@as(Vector(f16), @floatCast(value))),
        .bf16 => {
            const bits: U = @bitCast(value);
            const rounded = bits +% words(0x7fff) +% (bits >> @splat(16) & words(1));
            return @truncate(simd.select(value != value, bits | words(0x40_0000), rounded) >> @splat(16));
        },
    }
}

inline fn widenHalf(stored: Vector(u16)) F {
    const bits: U = stored;
    const magnitude = bits & words(0x7fff);
    const rebias = simd.select(magnitude >= words(0x7c00), words(224 << 23), words(112 << 23));
    const subnormal = @as(F, @floatFromInt(@as(simd.I, @bitCast(magnitude)))) * simd.splat(0x1p-24);
    const wide = simd.select(magnitude < words(0x400), @as(U, @bitCast(subnormal)), (magnitude << @splat(13)) + rebias);
    return @bitCast(wide | (bits ^ magnitude) << @splat(16));
}

inline fn narrowHalf(value: F) Vector(u16) {
    const magnitude: U = @bitCast(@abs(value));
    // Floats just above a half are spaced like subnormal f16, so this sum does the rounding.
    const subnormal = @as(U, @bitCast(@abs(value) + simd.splat(0.5))) -% @as(U, @bitCast(simd.splat(0.5)));
    const normal = (magnitude -% words(112 << 23) +% words(0xfff) +%
        (magnitude >> @splat(13) & words(1))) >> @splat(13);
    var half = simd.select(@abs(value) < simd.splat(0x1p-14), subnormal, normal);
    half = simd.select(@abs(value) >= simd.splat(0x1p16), words(0x7c00), half);
    half = simd.select(value != value, words(0x7e00), half);
    return @truncate(half | (@as(U, @bitCast(value)) ^ magnitude) >> @splat(16));
}

/// Elements of a float tensor, from some point on.
pub const Floats = struct {
    address: usize,
    dtype: Float,

    pub inline fn of(elements: [*]const f32) Floats {
        return .{ .address = @intFromPtr(elements), .dtype = .f32 };
    }

    pub inline fn skip(floats: Floats, elements: isize) Floats {
        const bytes = elements * @as(isize, if (floats.dtype == .f32) 4 else 2);
        return .{ .address = floats.address +% @as(usize, @bitCast(bytes)), .dtype = floats.dtype };
    }

    pub inline fn from(floats: Floats, element: usize) Floats {
        return floats.skip(@intCast(element));
    }

    /// Null unless they can be used as they are.
    pub inline fn direct(floats: Floats) ?[*]f32 {
        return if (floats.dtype == .f32) @ptrFromInt(floats.address) else null;
    }

    pub inline fn loadAs(floats: Floats, comptime dtype: Float, element: usize) F {
        const elements: [*]align(2) const Stored(dtype.general()) = @ptrFromInt(floats.address);
        return widen(dtype.general(), simd.load(elements + element));
    }

    pub inline fn load(floats: Floats, element: usize) F {
        if (floats.dtype == .f32) {
            @branchHint(.likely);
            return floats.loadAs(.f32, element);
        }
        return if (floats.dtype == .f16) floats.loadAs(.f16, element) else floats.loadAs(.bf16, element);
    }

    /// Writes whole vectors, so `to` needs room for `count` rounded up.
    pub inline fn widenInto(floats: Floats, to: [*]f32, count: usize) void {
        switch (floats.dtype) {
            inline else => |dtype| {
                var i: usize = 0;
                while (i < count) : (i += lanes) {
                    simd.store(to + i, floats.loadAs(dtype, i));
                    simd.keepLoop();
                }
            },
        }
    }

    /// The first `count` as f32, by way of `buffer` if need be.
    pub inline fn read(floats: Floats, count: usize, buffer: [*]f32) [*]const f32 {
        if (floats.direct()) |elements| return elements;
        floats.widenInto(buffer, count);
        return buffer;
    }

    /// As `write` to bf16, at the level `avx512_bf16`. It returns how many it has written, and stops short of the last
    /// few and of any subnormal, which the instruction would flush.
    pub inline fn writeNormal(floats: Floats, values: [*]const f32, count: usize) usize {
        var i: usize = 0;
        while (i + 2 * lanes <= count) : (i += 2 * lanes) {
            const first, const second = .{ simd.load(values + i), simd.load(values + i + lanes) };
            // Doubling drops the sign, and 0 then wraps around to the top.
            const a, const b = .{ @as(U, @bitCast(first)), @as(U, @bitCast(second)) };
            if (@reduce(.Or, @min(a +% a -% words(1), b +% b -% words(1)) < words(0xff_ffff))) break;
            simd.store(@as([*]align(1) u32, @ptrFromInt(floats.address + 2 * i)), dot.roundToBf16(first, second));
        }
        return i;
    }

    pub fn write(floats: Floats, values: [*]const f32, count: usize) void {
        switch (floats.dtype) {
            inline else => |dtype| floats.writeAs(dtype, values, count),
        }
    }

    pub inline fn writeAs(floats: Floats, comptime dtype: Float, values: [*]const f32, count: usize) void {
        const to: [*]Stored(dtype.general()) = @ptrFromInt(floats.address);
        var i: usize = 0;
        while (i < count) : (i += lanes) {
            simd.storeUpTo(to + i, narrow(dtype.general(), simd.load(values + i)), count - i);
        }
    }
};

/// Element (i, j) of `from`, whose rows are `stride` apart, goes to `to[j * pitch + i]`. Whole vectors
/// are written, so `pitch` is at least `rows` rounded up; the excess repeats the last row.
pub fn transposeInto(to: [*]f32, pitch: usize, from: Floats, stride: isize, rows: usize, columns: usize) void {
    var i: usize = 0;
    while (i < rows) : (i += lanes) {
        const first = from.skip(simd.signed(i) * stride);
        var j: usize = 0;
        if (i + lanes <= rows) switch (from.dtype) {
            inline else => |dtype| while (j + lanes <= columns) : (j += lanes) {
                var square: [lanes]F = undefined;
                inline for (0..lanes) |row| {
                    const line = Floats.skip(.{ .address = first.address, .dtype = dtype }, stride * row);
                    // Short runs of many rows are more than the processor foresees.
                    simd.prefetch(line.skip(stride * lanes).from(j).address);
                    square[row] = line.loadAs(dtype, j);
                }
                simd.transpose(&square);
                inline for (0..lanes) |row| simd.store(to + (j + row) * pitch + i, square[row]);
            },
        };
        while (j < columns) : (j += lanes) {
            var square: [lanes]F = undefined;
            for (&square, 0..) |*vector, row| {
                vector.* = first.skip(simd.signed(@min(row, rows - 1 - i)) * stride).load(j);
            }
            simd.transpose(&square);
            for (0..@min(lanes, columns - j)) |row| simd.store(to + (j + row) * pitch + i, square[row]);
        }
    }
}
