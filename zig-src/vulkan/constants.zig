//! A shader's specialization constants as one list. A constant's place in it is its id.

const std = @import("std");
const Common = @import("shaders.zig").Common;

pub const Constant = struct {
    /// As in GLSL.
    name: []const u8,
    is_bool: bool,
};

/// The common constants, then the fields of `Own`.
pub fn listOf(comptime Own: type) []const Constant {
    return comptime flatten(Common, "") ++ flatten(Own, "");
}

pub fn idOf(comptime common: std.meta.FieldEnum(Common)) u32 {
    return @backingInt(common);
}

/// Sets `words[id]` for each constant.
pub fn write(words: []u32, common: Common, own: anytype) void {
    var list: std.ArrayList(u32) = .initBuffer(words);
    append(&list, common);
    append(&list, own);
}

fn append(list: *std.ArrayList(u32), value: anytype) void {
    switch (@typeInfo(@TypeOf(value))) {
        .@"struct" => |info| inline for (info.field_names) |name| append(list, @field(value, name)),
        .bool => list.appendAssumeCapacity(@intFromBool(value)),
        .@"enum" => list.appendAssumeCapacity(@backingInt(value)),
        else => list.appendAssumeCapacity(value),
    }
}

fn flatten(comptime T: type, comptime prefix: []const u8) []const Constant {
    @setEvalBranchQuota(100_000);
    const info = @typeInfo(T).@"struct";
    var list: []const Constant = &.{};
    for (info.field_names, info.field_types) |field, Field| {
        const name = prefix ++ capitals(field);
        list = list ++ switch (@typeInfo(Field)) {
            .@"struct" => flatten(Field, name ++ "_"),
            else => &[_]Constant{.{ .name = name, .is_bool = Field == bool }},
        };
    }
    return list;
}

pub fn capitals(comptime name: []const u8) []const u8 {
    return comptime upper: {
        @setEvalBranchQuota(100_000);
        var letters: [name.len]u8 = undefined;
        _ = std.ascii.upperString(&letters, name);
        const fixed = letters;
        break :upper &fixed;
    };
}

test "each value lands at the id of its name" {
    const Own = struct { a: struct { along_k: bool, rank: u32 }, pass: enum { forward, backward } };
    var common = std.mem.zeroes(Common);
    common.subgroup = 32;
    var words: [listOf(Own).len]u32 = undefined;
    write(&words, common, Own{ .a = .{ .along_k = true, .rank = 5 }, .pass = .backward });

    const expected: std.StaticStringMap(u32) = .initComptime(.{
        .{ "SUBGROUP", 32 }, .{ "A_ALONG_K", 1 }, .{ "A_RANK", 5 }, .{ "PASS", 1 },
    });
    for (listOf(Own), words) |constant, word| try std.testing.expectEqual(expected.get(constant.name) orelse 0, word);
    try std.testing.expectEqual(32, words[idOf(.subgroup)]);
}
