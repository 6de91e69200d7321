//! The uniform blocks of a plan's dispatches, laid end to end.
//!
//! Addresses are left blank and listed as patches. Each run writes them in, so a kernel finds its
//! memory with no table between, and the same recorded commands serve every set of bindings.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const uniform = @import("uniform.zig");
const Address = uniform.Address;
const Allocator = std.mem.Allocator;
const row_bytes = uniform.row_bytes;

pub const Patch = struct { at: u32, target: Address };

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

    /// Starts a block with a shader's `Parameters`, and returns its offset.
    pub fn begin(parameters: *Parameters, fields: anytype, alignment: usize) Allocator.Error!u32 {
        const Fields = @TypeOf(fields);
        const table_bytes = if (@hasField(Fields, "table")) uniform.sizeOf(uniform.Table) else 0;
        try parameters.pad(alignment);
        const start = parameters.bytes.items.len;
        try parameters.append(fields, uniform.sizeOf(Fields) - table_bytes);
        parameters.table = parameters.bytes.items.len;
        return @intCast(start);
    }

    /// Adds a row to the table, and returns its index.
    pub fn addRow(parameters: *Parameters, row: anytype) Allocator.Error!u32 {
        comptime std.debug.assert(uniform.sizeOf(@TypeOf(row)) == row_bytes);
        const index = (parameters.bytes.items.len - parameters.table) / row_bytes;
        try parameters.append(row, row_bytes);
        return @intCast(index);
    }

    pub fn setWord(parameters: *Parameters, row: u32, word: u32, value: u32) void {
        parameters.bytes.items[parameters.table + row * row_bytes + word * 4 ..][0..4].* = std.mem.toBytes(value);
    }

    /// Adds the rows that shaders/program/access.glsl reads, and returns the first.
    pub fn addAccess(parameters: *Parameters, access: *const kernel.Access) Allocator.Error!u32 {
        const Head = struct { address: Address, start: u32, stride: i32 };
        const layout = &access.layout;
        const head: Head = .{ .address = .of(access.region), .start = layout.start, .stride = layout.strides[0] };
        const first = try parameters.addRow(head);
        var axis = layout.rank - 1;
        while (axis > 0) : (axis -= 1) {
            var row: uniform.Divisor = .of(layout.sizes[axis]);
            row.spare = @bitCast(layout.strides[axis]);
            _ = try parameters.addRow(row);
        }
        return first;
    }

    /// Adds blocks that were laid out elsewhere, without their patches, and returns their offset.
    pub fn addBytes(parameters: *Parameters, blocks: []const u8, alignment: usize) Allocator.Error!u32 {
        try parameters.pad(alignment);
        const start = parameters.bytes.items.len;
        if (start + blocks.len > std.math.maxInt(i32)) return error.OutOfMemory;
        try parameters.bytes.appendSlice(parameters.allocator, blocks);
        return @intCast(start);
    }

    pub fn pad(parameters: *Parameters, alignment: usize) Allocator.Error!void {
        const length = parameters.bytes.items.len;
        const padding = std.mem.alignForward(usize, length, alignment) - length;
        try parameters.bytes.appendNTimes(parameters.allocator, 0, padding);
    }

    fn append(parameters: *Parameters, value: anytype, bytes: usize) Allocator.Error!void {
        const start = parameters.bytes.items.len;
        // Dynamic offsets are 32 bits.
        if (start > std.math.maxInt(i32)) return error.OutOfMemory;
        try parameters.bytes.appendNTimes(parameters.allocator, 0, bytes);
        try parameters.write(value, start);
    }

    fn write(parameters: *Parameters, value: anytype, at: usize) Allocator.Error!void {
        const T = @TypeOf(value);
        switch (T) {
            uniform.Table => {},
            Address => try parameters.patches.append(parameters.allocator, .{ .at = @intCast(at), .target = value }),
            bool => try parameters.write(@as(u32, @intFromBool(value)), at),
            else => switch (comptime uniform.formOf(T)) {
                .vector => parameters.bytes.items[at..][0..@sizeOf(T)].* = std.mem.toBytes(value),
                .array => |array| for (value, 0..) |element, index| {
                    try parameters.write(element, at + index * uniform.strideOf(array.Element));
                },
                .structure => inline for (@typeInfo(T).@"struct".field_names, uniform.offsetsOf(T)) |name, offset| {
                    try parameters.write(@field(value, name), at + offset);
                },
            },
        }
    }
};

test "fields are written at their std140 offsets, and the table starts on the next row" {
    const Inner = struct { address: Address, count: u32 };
    const Fields = struct { flag: bool, size: uniform.Pair, inner: Inner, lead: i32, table: uniform.Table = .{} };
    var parameters: Parameters = .{ .allocator = std.testing.allocator };
    defer parameters.deinit();
    const inner: Inner = .{ .address = .fault, .count = 7 };
    _ = try parameters.begin(Fields{ .flag = true, .size = uniform.pair(2, 3), .inner = inner, .lead = 9 }, 64);
    try std.testing.expectEqual(0, try parameters.addRow([4]u32{ 4, 5, 6, 8 }));

    const expected = [_]u32{ 1, 0, 2, 3, 0, 0, 7, 0, 9, 0, 0, 0, 4, 5, 6, 8 };
    try std.testing.expectEqualSlices(u8, std.mem.asBytes(&expected), parameters.bytes.items);
    try std.testing.expectEqualSlices(Patch, &.{.{ .at = 16, .target = .fault }}, parameters.patches.items);
}
