//! Vectors of the instruction set being compiled, and the moves that every kernel makes with them.
//!
//! Loads may run up to a vector past the end of a tensor (see `interface.overread_bytes`), so a tail
//! goes through the same arithmetic as any other lane. Only stores need care.

const std = @import("std");
const cpu = @import("builtin").cpu;
const Isa = @import("../isa.zig").Isa;

pub const isa: Isa = if (cpu.arch == .aarch64) .neon else if (cpu.has(
    .x86,
    .avx512f,
)) .avx512 else if (cpu.has(.x86, .avx2)) .avx2 else .baseline;

pub const lanes = switch (isa) {
    .baseline, .neon => 4,
    .avx2 => 8,
    .avx512 => 16,
};

pub fn Vector(comptime T: type) type {
    return @Vector(lanes, T);
}

pub const F = Vector(f32);
pub const I = Vector(i32);
pub const U = Vector(u32);

pub const zero: F = @splat(0);
pub const infinity = std.math.inf(f32);
pub const iota = std.simd.iota(i32, lanes);

pub inline fn splat(value: f32) F {
    return @splat(value);
}

pub inline fn ints(value: i32) I {
    return @splat(value);
}

pub inline fn words(value: u32) U {
    return @splat(value);
}

fn Element(comptime Pointer: type) type {
    return @typeInfo(Pointer).pointer.child;
}

pub inline fn load(from: anytype) Vector(Element(@TypeOf(from))) {
    return @as(*align(1) const Vector(Element(@TypeOf(from))), @ptrCast(from)).*;
}

pub inline fn store(to: anytype, value: Vector(Element(@TypeOf(to)))) void {
    @as(*align(1) Vector(Element(@TypeOf(to))), @ptrCast(to)).* = value;
}

/// Stores the first `count` lanes, or all of them if there are fewer.
pub inline fn storeUpTo(to: anytype, value: Vector(Element(@TypeOf(to))), count: usize) void {
    if (count >= lanes) return store(to, value);
    if (isa == .avx512 and @sizeOf(@TypeOf(value)) == @sizeOf(F)) {
        return asm volatile ("vmovups %[value], (%[to]) {%[mask]}"
            :
            : [value] "v" (value),
              [to] "r" (to),
              [mask] "{k1}" ((@as(u16, 1) << @intCast(count)) - 1),
            : .{ .memory = true });
    }
    const elements: [lanes]Element(@TypeOf(to)) = value;
    var done: usize = 0;
    comptime var piece = lanes / 2;
    inline while (piece > 0) : (piece /= 2) {
        if (count & piece != 0) {
            to[done..][0..piece].* = elements[done..][0..piece].*;
            done += piece;
        }
    }
}

/// The first `count` lanes of `value`, and `rest` in the others.
pub inline fn keepFirst(value: anytype, count: usize, rest: @TypeOf(value)) @TypeOf(value) {
    if (count >= lanes) return value;
    return @select(@typeInfo(@TypeOf(value)).vector.child, iota < ints(@intCast(count)), value, rest);
}

/// Of the first `count` lanes.
pub inline fn allFinite(value: F, count: usize) bool {
    return @reduce(.And, keepFirst(value - value, count, zero) == zero);
}

/// a * b + c, in one rounding where the processor can.
pub inline fn mulAdd(a: anytype, b: @TypeOf(a), c: @TypeOf(a)) @TypeOf(a) {
    return if (isa == .baseline) a * b + c else @mulAdd(@TypeOf(a), a, b, c);
}

pub inline fn select(mask: anytype, yes: anytype, no: @TypeOf(yes)) @TypeOf(yes) {
    return @select(@typeInfo(@TypeOf(yes)).vector.child, mask, yes, no);
}

/// Each lane takes the lane of `value` that `from` names.
pub inline fn permute(value: F, from: I) F {
    switch (isa) {
        .avx2, .avx512 => return asm ("vpermps %[value], %[from], %[result]"
            : [result] "=v" (-> F),
            : [value] "v" (value),
              [from] "v" (from),
        ),
        .neon => return asm ("tbl %[result].16b, { %[value].16b }, %[bytes].16b"
            : [result] "=w" (-> F),
            : [value] "w" (value),
              [bytes] "w" (from *% ints(0x0404_0404) +% ints(0x0302_0100)),
        ),
        .baseline => {
            const elements: [lanes]f32 = value;
            var result: F = undefined;
            inline for (0..lanes) |lane| result[lane] = elements[@intCast(from[lane])];
            return result;
        },
    }
}

/// The larger, or `b` if either is NaN: one instruction on x86.
pub inline fn larger(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
    return select(a > b, a, b);
}

pub inline fn smaller(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
    return select(a < b, a, b);
}

/// NaN if either is.
pub inline fn max(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
    return nanWhere(a != a, larger(a, b));
}

pub inline fn min(a: anytype, b: @TypeOf(a)) @TypeOf(a) {
    return nanWhere(a != a, smaller(a, b));
}

/// Sets the exponent and quiet bits, which is cheaper than a blend.
inline fn nanWhere(mask: anytype, value: anytype) @TypeOf(value) {
    const info = @typeInfo(@TypeOf(value)).vector;
    if (@typeInfo(info.child) != .float) return value;
    const Bits = @Vector(info.len, @Int(.unsigned, @bitSizeOf(info.child)));
    const nan: Bits = @bitCast(@as(@TypeOf(value), @splat(std.math.nan(info.child))));
    return @bitCast(@as(Bits, @bitCast(value)) | select(mask, nan, @as(Bits, @splat(0))));
}

/// Combines the lanes pairwise.
pub inline fn fold(value: anytype, comptime combine: anytype) @typeInfo(@TypeOf(value)).vector.child {
    var folded = value;
    comptime var distance = lanes / 2;
    inline while (distance > 0) : (distance /= 2) {
        folded = combine(folded, @shuffle(@TypeOf(value[0]), folded, undefined, iota ^ ints(distance)));
    }
    return folded[0];
}

inline fn add(a: F, b: F) F {
    return a + b;
}

pub inline fn sum(value: F) f32 {
    return fold(value, add);
}

/// The sum of each vector's lanes. The first two rounds, which are most of the work, stay within fours of lanes.
pub inline fn sumEach(comptime count: usize, vectors: [count]F) @Vector(count, f32) {
    @setEvalBranchQuota(10_000);
    var sums = vectors;
    comptime var left = count;
    inline for (0..comptime std.math.log2(lanes)) |round| {
        const unit, const span = if (round < 2) .{ 1, 4 } else .{ 4, lanes };
        inline for (0..(left + 1) / 2) |i| {
            const a, const b = .{ sums[2 * i], sums[@min(2 * i + 1, left - 1)] };
            sums[i] = @shuffle(f32, a, b, everyOther(unit, span, 0)) + @shuffle(f32, a, b, everyOther(unit, span, 1));
        }
        left = (left + 1) / 2;
    }
    var totals: @Vector(count, f32) = undefined;
    inline for (0..count) |i| totals[i] = sums[i / lanes][i % lanes];
    return totals;
}

/// Within each `span` lanes, takes the even or the odd runs of `unit` lanes from one vector, and then from another.
fn everyOther(unit: usize, span: usize, parity: usize) I {
    var mask: [lanes]i32 = undefined;
    for (&mask, 0..) |*source, lane| {
        const place = (lane % span / unit * 2 + parity) * unit + lane % unit;
        const from: i32 = @intCast(lane / span * span + place % span);
        source.* = if (place < span) from else ~from;
    }
    return mask;
}

/// Keeps the compiler from turning a short loop into a call to `memcpy` or `memset`.
pub inline fn keepLoop() void {
    asm volatile ("");
}

/// For a function that spills vectors. Unless one of its variables needs that, the compiler leaves the stack aligned to
/// 16 bytes, and spills straddle cache lines.
pub inline fn alignStack() void {
    var anchor: F = undefined;
    asm volatile (""
        :
        : [anchor] "r" (&anchor),
    );
}

pub fn fill(to: [*]f32, count: usize, value: f32) void {
    var i: usize = 0;
    while (i < count) : (i += lanes) {
        storeUpTo(to + i, splat(value), count - i);
        keepLoop();
    }
}

pub inline fn addInto(to: [*]f32, from: [*]const f32, count: usize) void {
    var i: usize = 0;
    while (i < count) : (i += lanes) storeUpTo(to + i, load(to + i) + load(from + i), count - i);
}

/// Starts to fetch a line that will be read, into the L2 cache.
pub inline fn prefetch(address: usize) void {
    @prefetch(@as([*]allowzero const u8, @ptrFromInt(address)), .{ .locality = 2 });
}

/// The same, into the L1 cache.
pub inline fn prefetchNear(address: usize) void {
    @prefetch(@as([*]allowzero const u8, @ptrFromInt(address)), .{});
}

/// Starts to take a line that will be written away from other cores.
pub inline fn prefetchToWrite(address: usize) void {
    @prefetch(@as([*]allowzero const u8, @ptrFromInt(address)), .{ .rw = .write });
}

pub inline fn offset(pointer: anytype, elements: isize) @TypeOf(pointer) {
    const bytes: usize = @bitCast(elements *% @sizeOf(Element(@TypeOf(pointer))));
    return @ptrFromInt(@intFromPtr(pointer) +% bytes);
}

pub inline fn signed(value: usize) isize {
    return @intCast(value);
}

pub inline fn divCeil(a: usize, b: usize) usize {
    return (a + b - 1) / b;
}

pub inline fn roundUp(a: usize, multiple: usize) usize {
    return divCeil(a, multiple) * multiple;
}

/// Rounds up to whole vectors.
pub inline fn padded(count: usize) usize {
    return roundUp(count, lanes);
}

/// The size of the fewest equal pieces of `total` that are at most about `limit`, as a multiple of `unit`.
pub inline fn evenPiece(total: usize, limit: usize, unit: usize) usize {
    return roundUp(divCeil(total, divCeil(total, @max(unit, limit / unit * unit))), unit);
}

/// Transposes a square of vectors in place.
pub inline fn transpose(rows: *[lanes]F) void {
    @setEvalBranchQuota(20_000);
    inline for (0..lanes / 4) |block| transposeFours(f32, rows[block * 4 ..][0..4]);
    // The later rounds exchange whole blocks.
    const blocks = lanes / 4;
    inline for (0..comptime std.math.log2(blocks)) |_| {
        const old = rows.*;
        inline for (0..blocks) |block| {
            inline for (0..4) |i| {
                const first = block / 2 * 4 + i;
                rows[block * 4 + i] = @shuffle(
                    f32,
                    old[first],
                    old[first + lanes / 2],
                    interleaving(4, lanes, block % 2),
                );
            }
        }
    }
}

/// Transposes each 4x4 block of four vectors, by two rounds of interleaving.
pub inline fn transposeFours(comptime T: type, four: *[4]Vector(T)) void {
    inline for (0..2) |_| {
        const old = four.*;
        inline for (0..4) |i| four[i] = @shuffle(T, old[i / 2], old[i / 2 + 2], interleaving(1, 4, i % 2));
    }
}

/// Within each `span` lanes, takes `unit` lanes from two vectors in turn, from their lower or upper `half`.
fn interleaving(unit: i32, span: i32, half: i32) I {
    var mask: [lanes]i32 = undefined;
    for (&mask, 0..) |*source, index| {
        const lane: i32 = @intCast(index);
        const turn = @divFloor(@mod(lane, span), unit);
        const from = lane - @mod(lane, span) + half * @divFloor(span, 2) + @divFloor(turn, 2) * unit + @mod(lane, unit);
        source.* = if (@mod(turn, 2) == 0) from else ~from;
    }
    return mask;
}
