//! Holds the committed SPIR-V to the shader table: the name, id and type of every constant, and the name, type and
//! offset of every parameter.

const std = @import("std");
const constants = @import("constants.zig");
const instructions = @import("instructions.zig");
const shaders = @import("shaders.zig");
const uniform = @import("uniform.zig");
const Module = @import("recipe.zig").Module;
const Op = instructions.Op;
const decorations = instructions.decorations;

/// Lines such as `constant 8: uint DTYPE` and `16: uint x2 .source`, one for each constant and parameter.
const Listing = struct {
    arena: std.mem.Allocator,
    text: std.ArrayList(u8) = .empty,

    fn constant(listing: *Listing, id: usize, is_bool: bool, name: []const u8) !void {
        const type_name = if (is_bool) "bool" else "uint";
        try listing.text.print(listing.arena, "constant {d}: {s} {s}\n", .{ id, type_name, name });
    }

    fn vector(listing: *Listing, offset: u32, scalar: []const u8, length: u32, path: []const u8) !void {
        try listing.text.print(listing.arena, "{d}: {s} x{d} {s}\n", .{ offset, scalar, length, path });
    }

    fn member(listing: *Listing, path: []const u8, name: []const u8) ![]const u8 {
        return std.fmt.allocPrint(listing.arena, "{s}.{s}", .{ path, name });
    }

    fn element(listing: *Listing, path: []const u8, length: u32, stride: u32) ![]const u8 {
        return std.fmt.allocPrint(listing.arena, "{s}[{d} of {d} bytes]", .{ path, length, stride });
    }

    fn declared(listing: *Listing, comptime T: type, offset: u32, path: []const u8) !void {
        switch (comptime uniform.formOf(T)) {
            .vector => |form| try listing.vector(offset, @tagName(form.scalar), form.length, path),
            .array => |array| {
                const first = try listing.element(path, array.length, uniform.strideOf(array.Element));
                try listing.declared(array.Element, offset, first);
            },
            .structure => {
                const info = @typeInfo(T).@"struct";
                inline for (info.field_names, info.field_types, uniform.offsetsOf(T)) |name, Field, own| {
                    try listing.declared(Field, offset + own, try listing.member(path, name));
                }
            },
        }
    }

    fn compiled(listing: *Listing, code: Code, type_id: u32, offset: u32, path: []const u8) !void {
        const words = code.typeOf(type_id);
        switch (Op.of(words)) {
            .type_vector => try listing.vector(offset, code.scalarName(words[2]), words[3], path),
            .type_array => {
                const length = code.find(.constant, &.{ null, words[3] }).?[3];
                const stride = code.find(.decorate, &.{ type_id, decorations.array_stride }).?[3];
                try listing.compiled(code, words[2], offset, try listing.element(path, length, stride));
            },
            .type_struct => for (words[2..], 0..) |field, place| {
                const index: u32 = @intCast(place);
                const name = instructions.text(code.find(.member_name, &.{ type_id, index }).?[3..]);
                const own = code.find(.member_decorate, &.{ type_id, index, decorations.offset }).?[4];
                try listing.compiled(code, field, offset + own, try listing.member(path, name));
            },
            else => try listing.vector(offset, code.scalarName(type_id), 1, path),
        }
    }
};

const Code = struct {
    words: []const u32,

    /// The first `op` whose operands start with these. Null matches any.
    fn find(code: Code, op: Op, operands: []const ?u32) ?[]const u32 {
        var reader: instructions.Reader = .ofModule(code.words);
        search: while (reader.next()) |words| {
            if (Op.of(words) == .function) break;
            if (Op.of(words) != op or words.len <= operands.len) continue;
            for (operands, words[1..][0..operands.len]) |wanted, word| {
                if ((wanted orelse word) != word) continue :search;
            }
            return words;
        }
        return null;
    }

    fn typeOf(code: Code, id: u32) []const u32 {
        for ([_]Op{ .type_int, .type_float, .type_vector, .type_array, .type_struct }) |op| {
            if (code.find(op, &.{id})) |words| return words;
        }
        unreachable;
    }

    fn scalarName(code: Code, id: u32) []const u8 {
        const words = code.typeOf(id);
        return if (Op.of(words) == .type_float) "float" else if (words[3] == 0) "uint" else "int";
    }
};

fn listTable(arena: std.mem.Allocator, comptime Constants: type, comptime Parameters: type) ![]const u8 {
    var listing: Listing = .{ .arena = arena };
    for (constants.listOf(Constants), 0..) |each, id| try listing.constant(id, each.is_bool, each.name);
    try listing.declared(Parameters, 0, "");
    return listing.text.items;
}

fn listModule(arena: std.mem.Allocator, module: Module) ![]const u8 {
    const words = try module.copy(arena);
    const code: Code = .{ .words = words };
    var listing: Listing = .{ .arena = arena };
    for (0..256) |id| {
        var reader: instructions.Reader = .ofModule(words);
        while (reader.next()) |decoration| {
            if (Op.of(decoration) == .function) break;
            if (Op.of(decoration) != .decorate or decoration[2] != decorations.spec_id or decoration[3] != id) continue;
            // The workgroup's size is a nameless twin of THREADS.
            const name = code.find(.name, &.{decoration[1]}) orelse continue;
            const is_bool = code.find(.spec_constant, &.{ null, decoration[1] }) == null;
            try listing.constant(id, is_bool, instructions.text(name[2..]));
        }
    }
    const block = code.find(.variable, &.{ null, null, instructions.storage_classes.uniform }).?;
    try listing.compiled(code, code.find(.type_pointer, &.{block[1]}).?[3], 0, "");
    return listing.text.items;
}

test "the committed SPIR-V has the constants and parameters of the shader table (else run `deno task shaders`)" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    for (Module.all) |module| switch (module.shader()) {
        inline else => |shader| {
            const Entry = shaders.Entry(shader);
            const expected = try listTable(arena.allocator(), Entry.Constants, Entry.Parameters);
            try std.testing.expectEqualStrings(expected, try listModule(arena.allocator(), module));
            try std.testing.expect(uniform.sizeOf(Entry.Parameters) <= @import("block.zig").parameter_range);
        },
    };
}

const Change = enum { none, swapped, missing, renamed, mistyped };

/// `T` with its last two fields, or the last, changed.
fn Changed(comptime T: type, comptime change: Change) type {
    const info = @typeInfo(T).@"struct";
    const last = info.field_names.len - 1;
    var names: [last + 1][]const u8 = undefined;
    var types = info.field_types[0 .. last + 1].*;
    for (&names, info.field_names) |*name, original| name.* = original;
    switch (change) {
        .none, .missing => {},
        .swapped => {
            std.mem.swap([]const u8, &names[last - 1], &names[last]);
            std.mem.swap(type, &types[last - 1], &types[last]);
        },
        .renamed => names[last] = "other_name",
        .mistyped => types[last] = if (types[last] == f32) u32 else bool,
    }
    const count = if (change == .missing) last else last + 1;
    return @Struct(.auto, null, names[0..count], types[0..count], &@splat(.{}));
}

test "a swapped, missing, renamed or mistyped field does not match the SPIR-V" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const allocator = arena.allocator();
    const Entry = shaders.Entry(.attention);
    const compiled = try listModule(allocator, .of(.attention, .plain));
    inline for (comptime std.enums.values(Change)) |change| {
        for ([_][]const u8{
            try listTable(allocator, Changed(Entry.Constants, change), Entry.Parameters),
            try listTable(allocator, Entry.Constants, Changed(Entry.Parameters, change)),
        }) |listed| try std.testing.expectEqual(change == .none, std.mem.eql(u8, listed, compiled));
    }
}
