//! The uniform blocks of a plan's dispatches, laid end to end.
//!
//! Addresses are left blank and listed as patches. Each run writes them in, so a kernel finds its
//! memory with no table between, and the same recorded commands serve every set of bindings.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Allocator = std.mem.Allocator;

/// A field that becomes the device address of a region.
pub const Address = extern struct {
    bits: packed struct(u64) { offset: u40, slot: u24 },

    /// For a field that the kernel does not use. It is still valid, since a driver may read ahead of a branch.
    pub const none: Address = .{ .bits = .{ .offset = 0, .slot = kernel.slots.feeds } };
    pub const fault: Address = .{ .bits = .{ .offset = 0, .slot = kernel.slots.fault } };

    pub fn of(region: kernel.Region) Address {
        return .{ .bits = .{ .offset = @truncate(region.offset), .slot = @intCast(region.slot) } };
    }
};

/// Divides any number below 2^31 with a multiply and a shift (Granlund and Montgomery, 1994).
pub const Divisor = extern struct {
    value: u32 align(16) = 1,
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

/// GLSL's uvec2.
pub const Pair = extern struct { vertical: u32 align(8) = 0, horizontal: u32 = 0 };

pub fn pair(vertical: u32, horizontal: u32) Pair {
    return .{ .vertical = vertical, .horizontal = horizontal };
}

pub const Patch = struct { at: u32, target: Address };

const row_bytes = 16;

pub const Parameters = struct {
    allocator: Allocator,
    bytes: std.ArrayList(u8) = .empty,
    patches: std.ArrayList(Patch) = .empty,
    /// Where the current block's table starts.
    table: usize = 0,

    pub fn deinit(parameters: *Parameters) void {
        parameters.bytes.deinit(parameters.allocator);
        parameters.patches.deinit(parameters.allocator);
    }

    /// Starts a block with an extern struct that mirrors the shader's fields, and returns its offset.
    pub fn begin(parameters: *Parameters, fields: anytype, alignment: usize) Allocator.Error!u32 {
        try parameters.pad(alignment);
        const start = parameters.bytes.items.len;
        try parameters.append(fields);
        try parameters.pad(row_bytes);
        parameters.table = parameters.bytes.items.len;
        return @intCast(start);
    }

    /// Adds 16 bytes to the table, and returns their row.
    pub fn addRow(parameters: *Parameters, row: anytype) Allocator.Error!u32 {
        comptime std.debug.assert(@sizeOf(@TypeOf(row)) == row_bytes);
        const index = (parameters.bytes.items.len - parameters.table) / row_bytes;
        try parameters.append(row);
        return @intCast(index);
    }

    pub fn setWord(parameters: *Parameters, row: u32, word: u32, value: u32) void {
        parameters.bytes.items[parameters.table + row * row_bytes + word * 4 ..][0..4].* = std.mem.toBytes(value);
    }

    /// Adds the rows that shaders/program/access.glsl reads, and returns the first.
    pub fn addAccess(parameters: *Parameters, address: Address, layout: *const kernel.Layout) Allocator.Error!u32 {
        const Head = extern struct { address: Address, start: u32, stride: i32 };
        const first = try parameters.addRow(Head{ .address = address, .start = layout.start, .stride = layout.strides[0] });
        var axis = layout.rank - 1;
        while (axis > 0) : (axis -= 1) {
            var row: Divisor = .of(layout.sizes[axis]);
            row.spare = @bitCast(layout.strides[axis]);
            _ = try parameters.addRow(row);
        }
        return first;
    }

    pub fn pad(parameters: *Parameters, alignment: usize) Allocator.Error!void {
        const length = parameters.bytes.items.len;
        try parameters.bytes.appendNTimes(parameters.allocator, 0, std.mem.alignForward(usize, length, alignment) - length);
    }

    fn append(parameters: *Parameters, value: anytype) Allocator.Error!void {
        // Dynamic offsets are 32 bits.
        if (parameters.bytes.items.len > std.math.maxInt(i32)) return error.OutOfMemory;
        try parameters.findAddresses(value, parameters.bytes.items.len);
        try parameters.bytes.appendSlice(parameters.allocator, std.mem.asBytes(&value));
    }

    fn findAddresses(parameters: *Parameters, value: anytype, at: usize) Allocator.Error!void {
        const Type = @TypeOf(value);
        if (Type == Address) {
            try parameters.patches.append(parameters.allocator, .{ .at = @intCast(at), .target = value });
        } else if (@typeInfo(Type) == .@"struct") {
            inline for (@typeInfo(Type).@"struct".field_names) |name| try parameters.findAddresses(
                @field(value, name),
                at + @offsetOf(Type, name),
            );
        }
    }
};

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
