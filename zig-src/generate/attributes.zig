//! Prints a TypeScript type for each primitive's attributes, and a function that encodes it for graph/decode.zig.

const std = @import("std");
const table = @import("../graph/table.zig");
const Layout = @import("../graph/layout.zig").Layout;
const Writer = std.Io.Writer;

const preamble =
    \\// deno-fmt-ignore-file
    \\
    \\import * as codes from "../native/table.generated.ts";
    \\import type { Layout } from "../tensor/layout.ts";
    \\import type { Instructions, Size, Words } from "./words.ts";
    \\
    \\export interface Attributes {
    \\
;

pub fn print(out: *Writer) !void {
    const primitives = @typeInfo(table.Op).@"union";
    try out.writeAll(preamble);
    inline for (primitives.field_names, primitives.field_types) |name, Attributes| {
        try out.print("  {s}: {s};\n", .{ name, comptime typeOf(Attributes) });
    }
    try out.writeAll("}\n\nexport const encoders: { [Name in keyof Attributes]: ");
    try out.writeAll("(out: Words, of: Attributes[Name]) => void } = {\n");
    inline for (primitives.field_names, primitives.field_types) |name, Attributes| {
        const parameters = if (Attributes == void) "" else "out, of";
        try out.print("  {s}({s}): void {{\n{s}  }},\n", .{ name, parameters, comptime encoding(Attributes, "of") });
    }
    try out.writeAll("};\n");
}

fn typeOf(comptime T: type) []const u8 {
    @setEvalBranchQuota(100_000);
    return switch (T) {
        void => "undefined",
        bool => "boolean",
        u32 => "Size",
        f32 => "number",
        []const table.Instruction => "Instructions",
        []const u32 => "ArrayLike<number>",
        []const Layout => "readonly Layout[]",
        else => {
            if (@typeInfo(T) == .optional) return typeOf(@typeInfo(T).optional.child) ++ " | undefined";
            if (@typeInfo(T) == .@"enum") return "keyof typeof " ++ codesOf(T);
            const info = @typeInfo(T).@"struct";
            var text: []const u8 = "{";
            for (info.field_names, info.field_types) |name, Field| {
                text = text ++ " " ++ camelCase(name) ++ ": " ++ typeOf(Field) ++ ";";
            }
            return text ++ " }";
        },
    };
}

/// The statements that write the value at `path`.
fn encoding(comptime T: type, comptime path: []const u8) []const u8 {
    @setEvalBranchQuota(100_000);
    return switch (T) {
        void => "",
        bool => call("push", "Number(" ++ path ++ ")"),
        u32 => call("size", path),
        f32 => call("float", path),
        []const table.Instruction => call("append", path),
        []const u32 => call("list", path),
        []const Layout => call("layouts", path),
        else => {
            if (@typeInfo(T) == .optional) {
                const is_given = path ++ " !== undefined";
                const value = encoding(@typeInfo(T).optional.child, path);
                return encoding(bool, is_given) ++ "    if (" ++ is_given ++ ") {\n  " ++ value ++ "    }\n";
            }
            if (@typeInfo(T) == .@"enum") return call("push", codesOf(T) ++ "[" ++ path ++ "]");
            const info = @typeInfo(T).@"struct";
            var text: []const u8 = "";
            for (info.field_names, info.field_types) |name, Field| {
                text = text ++ encoding(Field, path ++ "." ++ camelCase(name));
            }
            return text;
        },
    };
}

fn call(comptime method: []const u8, comptime argument: []const u8) []const u8 {
    return "    out." ++ method ++ "(" ++ argument ++ ");\n";
}

fn codesOf(comptime Enum: type) []const u8 {
    const name = @typeName(Enum);
    return "codes." ++ name[std.mem.lastIndexOfScalar(u8, name, '.').? + 1 ..] ++ "Code";
}

fn camelCase(comptime name: []const u8) []const u8 {
    const at = std.mem.indexOfScalar(u8, name, '_') orelse return name;
    return name[0..at] ++ [_]u8{std.ascii.toUpper(name[at + 1])} ++ camelCase(name[at + 2 ..]);
}
