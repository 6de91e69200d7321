//! The types that a shader's parameters may have, and where each lies in a uniform block (GLSL's std140).

const std = @import("std");
const kernel = @import("../plan/kernel.zig");

/// A field that becomes the device address of a region.
pub const Address = packed struct(u64) {
    offset: u40,
    slot: u24,

    /// For a field that the kernel does not use. It is still valid, since a driver may read ahead of a branch.
    pub const none: Address = .{ .offset = 0, .slot = kernel.slots.feeds };
    pub const fault: Address = .{ .offset = 0, .slot = kernel.slots.fault };

    /// The slot of the run's own parameters.
    pub const parameters_slot = std.math.maxInt(u24);

    pub fn of(region: kernel.Region) Address {
        return .{ .offset = @truncate(region.offset), .slot = @intCast(region.slot) };
    }
};

/// Divides any number below 2^31 with a multiply and a shift (Granlund and Montgomery, 1994).
pub const Divisor = extern struct {
    value: u32 = 1,
    multiplier: u32 = 0,
    shift: u32 = 0,
    spare: u32 = 0,

    pub fn of(value: u32) Divisor {
        const shift = std.math.log2_int_ceil(u64, value);
        return .{
            .value = value,
            .multiplier = @intCast((((@as(u64, 1) << @intCast(shift)) - value) << 32) / value + 1),
            .shift = shift,
        };
    }
};

/// A shader sees `vertical` as x and `horizontal` as y.
pub const Pair = extern struct { vertical: u32 = 0, horizontal: u32 = 0 };

pub fn pair(vertical: u32, horizontal: u32) Pair {
    return .{ .vertical = vertical, .horizontal = horizontal };
}

/// Ends the parameters of a shader that runs programs or reads strided accesses. Its rows are added one by one.
pub const Table = struct {
    pub const Row = [4]u32;
    /// Enough for two programs of the largest size.
    pub const rows = 480;
};

/// A scalar or a vector of 32-bit numbers.
pub const Vector = struct { name: []const u8, scalar: enum { uint, int, float }, length: u32 = 1 };

pub const Form = union(enum) {
    vector: Vector,
    array: struct { Element: type, length: u32 },
    structure,
};

/// What a shader takes `T` for.
pub fn formOf(comptime T: type) Form {
    return switch (T) {
        u32 => .{ .vector = .{ .name = "uint", .scalar = .uint } },
        bool => .{ .vector = .{ .name = "bool", .scalar = .uint } },
        i32 => .{ .vector = .{ .name = "int", .scalar = .int } },
        f32 => .{ .vector = .{ .name = "float", .scalar = .float } },
        Pair => .{ .vector = .{ .name = "uvec2", .scalar = .uint, .length = 2 } },
        Address => .{ .vector = .{ .name = "Address", .scalar = .uint, .length = 2 } },
        Divisor => .{ .vector = .{ .name = "Divisor", .scalar = .uint, .length = 4 } },
        [4]u32 => .{ .vector = .{ .name = "uvec4", .scalar = .uint, .length = 4 } },
        [4]f32 => .{ .vector = .{ .name = "vec4", .scalar = .float, .length = 4 } },
        Table => .{ .array = .{ .Element = Table.Row, .length = Table.rows } },
        else => switch (@typeInfo(T)) {
            .array => |array| .{ .array = .{ .Element = array.child, .length = array.len } },
            .@"struct" => .structure,
            else => @compileError("a shader's parameter cannot be a " ++ @typeName(T)),
        },
    };
}

/// Arrays, their elements and structs start on multiples of this.
pub const row_bytes = 16;

fn alignOf(comptime T: type) u32 {
    return if (formOf(T) == .vector) 4 * formOf(T).vector.length else row_bytes;
}

pub fn strideOf(comptime Element: type) u32 {
    return comptime std.mem.alignForward(u32, sizeOf(Element), row_bytes);
}

pub fn sizeOf(comptime T: type) u32 {
    return comptime switch (formOf(T)) {
        .vector => |vector| 4 * vector.length,
        .array => |array| strideOf(array.Element) * array.length,
        .structure => size: {
            const types = @typeInfo(T).@"struct".field_types;
            const end = offsetsOf(T)[types.len - 1] + sizeOf(types[types.len - 1]);
            break :size std.mem.alignForward(u32, end, row_bytes);
        },
    };
}

/// Of each field of a struct.
pub fn offsetsOf(comptime T: type) [@typeInfo(T).@"struct".field_types.len]u32 {
    return comptime offsets: {
        @setEvalBranchQuota(100_000);
        const types = @typeInfo(T).@"struct".field_types;
        var offsets: [types.len]u32 = undefined;
        var end: u32 = 0;
        for (types, &offsets) |Field, *offset| {
            offset.* = std.mem.alignForward(u32, end, alignOf(Field));
            end = offset.* + sizeOf(Field);
        }
        break :offsets offsets;
    };
}

test "a divisor is exact for every size of operand" {
    const top = std.math.maxInt(i32);
    for ([_]u32{ 1, 2, 3, 7, 641, 65535, 65536, 65537, 1 << 30, (1 << 30) + 1, top }) |value| {
        const by: Divisor = .of(value);
        for ([_]u32{ 0, 1, value - 1, value, top / value * value - 1, top / value * value, top }) |n| {
            const high: u32 = @intCast(@as(u64, n) * by.multiplier >> 32);
            try std.testing.expectEqual(n / value, (high + n) >> @intCast(by.shift));
        }
    }
}
