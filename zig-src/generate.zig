//! Prints the op table as TypeScript or GLSL, or the shader table as GLSL.

const std = @import("std");
const table = @import("graph/table.zig");
const blockOf = @import("graph/formats.zig").blockOf;
const interface = @import("generate/interface.zig");
const capitals = @import("vulkan/constants.zig").capitals;
const Writer = std.Io.Writer;

const header = "// Generated from zig-src/{s} by `zig build generate`. Do not edit.\n";
const shared_enums = .{ "Dtype", "Class", "Opcode", "Reduction", "ScatterMode", "Pooling", "Primitive" };

pub fn main(init: std.process.Init) !void {
    const arguments = try init.minimal.args.toSlice(init.arena.allocator());
    var buffer: [4096]u8 = undefined;
    var stdout: std.Io.File.Writer = .init(.stdout(), init.io, &buffer);
    const out = &stdout.interface;
    const output = std.meta.stringToEnum(enum { typescript, attributes, glsl, interface }, arguments[1]).?;
    try out.print(header, .{if (output == .interface) "vulkan/shaders.zig" else "graph/table.zig"});
    switch (output) {
        .typescript => try typescript(out),
        .attributes => try @import("generate/attributes.zig").print(out),
        .glsl => try glsl(out),
        .interface => try interface.print(out),
    }
    try out.flush();
}

fn typescript(out: *Writer) !void {
    try out.print("\nexport const abiVersion = {d};\n\nexport const limits = {{\n", .{table.abi_version});
    inline for (@typeInfo(table.limits).@"struct".decl_names) |name| {
        try out.print("  {s}: {d},\n", .{ name, @field(table.limits, name) });
    }
    try out.writeAll("} as const;\n");
    inline for (shared_enums ++ .{ "Format", "Factoring", "Status" }) |name| {
        try out.print("\nexport const {s}Code = {{\n", .{name});
        for (std.enums.values(@field(table, name))) |value| {
            try out.print("  {t}: {d},\n", .{ value, @backingInt(value) });
        }
        try out.writeAll("} as const;\n");
    }
    try out.writeAll("\nexport const blockSizes = {\n");
    for (std.enums.values(table.Format)) |format| {
        const block = blockOf(format);
        try out.print("  {t}: {{ weights: {d}, bytes: {d} }},\n", .{ format, block.weights, block.bytes });
    }
    try out.writeAll("} as const;\n");
}

fn glsl(out: *Writer) !void {
    inline for (@typeInfo(table.limits).@"struct".decl_names) |name| {
        try out.print("#define MAX_{s} {d}u\n", .{ capitals(name), @field(table.limits, name) });
    }
    inline for (shared_enums) |name| {
        try out.writeByte('\n');
        try interface.writeEnum(out, name, @field(table, name));
    }
}
