//! Prints a C file that compiles only if vk.zig agrees with Khronos's headers. tests/vulkan/ runs it.

const std = @import("std");
const vk = @import("vk.zig");

pub fn main(init: std.process.Init) !void {
    @setEvalBranchQuota(100_000);
    var buffer: [4096]u8 = undefined;
    var stdout = std.Io.File.stdout().writerStreaming(init.io, &buffer);
    const out = &stdout.interface;
    try out.writeAll("#include <stddef.h>\n#include <vulkan/vulkan_core.h>\n" ++
        "#define CHECK(claim) _Static_assert(claim, #claim);\n");
    inline for (@typeInfo(vk).@"struct".decl_names) |name| {
        const declared = @field(vk, name);
        if (@TypeOf(declared) == comptime_int) {
            try out.print("CHECK(VK_{s} == {d}{s})\n", .{ name, declared, if (declared > 0) "ull" else "" });
        } else if (@typeInfo(declared) == .@"struct" and @typeInfo(declared).@"struct".layout == .auto) {
            try checkCommands(out, declared);
        } else {
            try out.print("CHECK(sizeof(Vk{s}) == {d})\n", .{ name, @sizeOf(declared) });
            if (@typeInfo(declared) == .@"struct") try checkFields(out, name, declared);
        }
    }
    try out.flush();
}

fn checkFields(out: *std.Io.Writer, name: []const u8, comptime Struct: type) !void {
    inline for (@typeInfo(Struct).@"struct".field_names) |field| {
        if (!std.mem.startsWith(u8, field, "unused")) {
            try out.print("CHECK(offsetof(Vk{0s}, {1s}) == {2d} && sizeof(((Vk{0s} *)0)->{1s}) == {3d})\n", .{
                name, field, @offsetOf(Struct, field), @sizeOf(@FieldType(Struct, field)),
            });
        }
    }
    if (!@hasField(Struct, "sType")) return;
    try out.writeAll("CHECK(VK_STRUCTURE_TYPE");
    // The headers spell the name in capitals, with a bar before each word.
    for (name, 0..) |letter, at| {
        const before = if (at == 0) 'a' else name[at - 1];
        const ends_acronym = at + 1 < name.len and std.ascii.isLower(name[at + 1]);
        const starts_word = std.ascii.isUpper(letter) and (!std.ascii.isUpper(before) or ends_acronym);
        if (starts_word or (std.ascii.isDigit(letter) and std.mem.indexOf(u8, name, "Bfloat16") == null)) {
            try out.writeByte('_');
        }
        try out.writeByte(std.ascii.toUpper(letter));
    }
    try out.print(" == {d})\n", .{(Struct{}).sType});
}

/// A call with zeros compiles only with the right number of arguments.
fn checkCommands(out: *std.Io.Writer, comptime Commands: type) !void {
    inline for (@typeInfo(Commands).@"struct".field_names) |name| {
        const Field = @FieldType(Commands, name);
        const Pointer = if (@typeInfo(Field) == .optional) @typeInfo(Field).optional.child else Field;
        try out.print("CHECK(sizeof(vk{s}(0", .{name});
        try out.splatBytesAll(", 0", @typeInfo(@typeInfo(Pointer).pointer.child).@"fn".param_types.len - 1);
        try out.writeAll("), 1))\n");
    }
}
