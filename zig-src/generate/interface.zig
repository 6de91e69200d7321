//! Prints the shader table as GLSL: the common constants, then a section for each shader.

const std = @import("std");
const constants = @import("../vulkan/constants.zig");
const shaders = @import("../vulkan/shaders.zig");
const uniform = @import("../vulkan/uniform.zig");
const Writer = std.Io.Writer;
const capitals = constants.capitals;

pub fn print(out: *Writer) Writer.Error!void {
    const common = comptime constants.listOf(struct {});
    try writeNumbers(out, shaders.Common);
    try out.print("layout(local_size_x_id = {d}) in;\n", .{constants.idOf(.threads)});
    try writeConstants(out, common, 0);
    inline for (comptime std.enums.values(shaders.Shader), 0..) |shader, index| {
        const Entry = shaders.Entry(shader);
        const directive = if (index == 0) "if" else "elif";
        try out.print("\n#{s} defined(SHADER_{s})\n", .{ directive, capitals(@tagName(shader)) });
        try writeNumbers(out, Entry);
        try writeConstants(out, constants.listOf(Entry.Constants), common.len);
        inline for (comptime structsIn(Entry.Parameters)) |Struct| {
            try out.print("struct {s} ", .{nameOf(Struct)});
            try writeMembers(out, Struct);
        }
        try out.writeAll("layout(binding = 0, std140) uniform Parameters ");
        try writeMembers(out, Entry.Parameters);
    }
    try out.writeAll("\n#else\n#error This shader has no entry in the shader table.\n#endif\n");
}

/// The values of its public enums, and its public `u32`s.
fn writeNumbers(out: *Writer, comptime Namespace: type) Writer.Error!void {
    inline for (@typeInfo(Namespace).@"struct".decl_names) |name| {
        const declared = @field(Namespace, name);
        if (@TypeOf(declared) == u32) try out.print("#define {s} {d}u\n", .{ capitals(name), declared });
        if (@TypeOf(declared) == type and @typeInfo(declared) == .@"enum") try writeEnum(out, name, declared);
    }
}

pub fn writeEnum(out: *Writer, comptime name: []const u8, comptime Enum: type) Writer.Error!void {
    inline for (comptime std.enums.values(Enum)) |value| {
        try out.print("#define {s}_{s} {d}u\n", .{ capitals(name), capitals(@tagName(value)), @backingInt(value) });
    }
}

/// The linker gives every constant its value, so the defaults only have to compile.
fn writeConstants(out: *Writer, list: []const constants.Constant, first_id: usize) Writer.Error!void {
    for (list[first_id..], first_id..) |constant, id| {
        const type_name, const default = if (constant.is_bool) .{ "bool", "false" } else .{ "uint", "16u" };
        try out.print("layout(constant_id = {d}) const {s} {s} = {s};\n", .{ id, type_name, constant.name, default });
    }
}

fn writeMembers(out: *Writer, comptime Struct: type) Writer.Error!void {
    const info = @typeInfo(Struct).@"struct";
    try out.writeAll("{\n");
    inline for (info.field_names, info.field_types) |name, Field| switch (comptime uniform.formOf(Field)) {
        .array => |array| try out.print("  {s} {s}[{d}];\n", .{ nameOf(array.Element), name, array.length }),
        .vector, .structure => try out.print("  {s} {s};\n", .{ nameOf(Field), name }),
    };
    try out.writeAll("};\n");
}

fn nameOf(comptime T: type) []const u8 {
    const form = comptime uniform.formOf(T);
    if (form == .vector) return form.vector.name;
    return @typeName(T)[std.mem.findScalarLast(u8, @typeName(T), '.').? + 1 ..];
}

/// The structs that `Outer` is built from, each once and after those that it holds.
fn structsIn(comptime Outer: type) []const type {
    var found: []const type = &.{};
    for (@typeInfo(Outer).@"struct".field_types) |Field| {
        const Held = if (uniform.formOf(Field) == .array) uniform.formOf(Field).array.Element else Field;
        if (uniform.formOf(Held) != .structure) continue;
        for (structsIn(Held) ++ .{Held}) |Struct| {
            if (std.mem.findScalar(type, found, Struct) == null) found = found ++ .{Struct};
        }
    }
    return found;
}
