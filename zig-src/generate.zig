//! Prints the op table as TypeScript or GLSL.

const std = @import("std");
const table = @import("graph/table.zig");
const Writer = std.Io.Writer;

const header = "// Generated from zig-src/graph/table.zig by `zig build generate`. Do not edit.\n";
const shared_enums = .{ "Dtype", "Class", "Opcode", "Reduction", "ScatterMode", "Pooling" };

pub fn main(init: std.process.Init) !void {
    const arguments = try init.minimal.args.toSlice(init.arena.allocator());
    var buffer: [4096]u8 = undefined;
    var stdout: std.Io.File.Writer = .init(.stdout(), init.io, &buffer);
    const out = &stdout.interface;
    try out.writeAll(header);
    if (std.mem.eql(u8, arguments[1], "glsl")) try glsl(out) else try typescript(out);
    try out.flush();
}

fn typescript(out: *Writer) !void {
    try out.print("\nexport const abiVersion = {d};\n\nexport const limits = {{\n", .{table.abi_version});
    inline for (@typeInfo(table.limits).@"struct".decl_names) |name| {
        try out.print("  {s}: {d},\n", .{ name, @field(table.limits, name) });
    }
    try out.writeAll("} as const;\n");
    inline for (shared_enums ++ .{ "Primitive", "Status" }) |name| {
        try out.print("\nexport const {s}Code = {{\n", .{name});
        for (std.enums.values(@field(table, name))) |value| try out.print("  {t}: {d},\n", .{ value, @backingInt(value) });
        try out.writeAll("} as const;\n");
    }
    try out.writeAll("\nexport const windowFields = [\n");
    inline for (@typeInfo(table.Window).@"struct".field_names) |name| try out.print("  \"{s}\",\n", .{name});
    try out.writeAll("] as const;\n");
}

fn glsl(out: *Writer) !void {
    inline for (@typeInfo(table.limits).@"struct".decl_names) |name| {
        try define(out, "MAX", name, @field(table.limits, name));
    }
    inline for (shared_enums) |name| {
        try out.writeByte('\n');
        for (std.enums.values(@field(table, name))) |value| try define(out, name, @tagName(value), @backingInt(value));
    }
}

fn define(out: *Writer, prefix: []const u8, name: []const u8, value: u32) !void {
    var upper: [2][32]u8 = undefined;
    try out.print("#define {s}_{s} {d}u\n", .{ std.ascii.upperString(&upper[0], prefix), std.ascii.upperString(&upper[1], name), value });
}
