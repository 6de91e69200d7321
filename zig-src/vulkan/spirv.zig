//! Makes the SPIR-V of one pipeline from a compiled shader and the calls of its programs.
//!
//! The calls become the bodies of the shader's `prologue` and `epilogue`, and functions that are then
//! out of reach are dropped. The driver sees a short straight line, where a program passed as
//! specialization constants would have it fold a switch over every opcode for each instruction.
//!
//! The specialization constants become plain ones here too, because they size arrays, and older
//! versions of MoltenVK give such an array its default size.

const std = @import("std");
const Traits = @import("traits.zig").Traits;
const metal = @import("metal.zig");
const recipes = @import("recipe.zig");
const spirv = @import("instructions.zig");
const Allocator = std.mem.Allocator;
const Op = spirv.Op;
const Words = spirv.Words;
const bound_word = spirv.bound_word;
const header_words = spirv.header_words;
const spec_id = spirv.decorations.spec_id;

const shuffle_capability = 65;
const dot_capabilities = [_]u32{ 6016, 6017, 6018, 6019 };
const dot_extension = "SPV_KHR_integer_dot_product";
const FloatControl = struct { capability: u32, mode: u32 };
const keep_subnormals: FloatControl = .{ .capability = 4464, .mode = 4459 };
const keep_nan: FloatControl = .{ .capability = 4466, .mode = 4461 };

/// Whether its result can carry a decoration inside a function.
fn isDecorable(op: Op) bool {
    return switch (op) {
        .function, .function_parameter, .variable, .extended_instruction => true,
        else => op.isArithmetic(),
    };
}

const Function = struct { words: []const u32, reached: bool = false };

/// The result lives in `arena`.
pub fn link(arena: Allocator, recipe: recipes.Recipe, traits: *const Traits) Allocator.Error![]const u32 {
    const header = recipe.header();
    const code = try header.module.copy(arena);
    var linker: Linker = .{
        .arena = arena,
        .bound = code[bound_word],
        .shuffles = header.usesSubgroups(),
        .dots = traits.dot_products,
    };
    try linker.index(code[header_words..]);
    const calls = recipe.calls();
    if (header.prologue_calls > 0) try linker.splice("prologue", calls[0..header.prologue_calls], true);
    const later = calls[header.prologue_calls..];
    if (header.ahead_calls > 0) try linker.splice("read_ahead", later[0..header.ahead_calls], false);
    if (linker.names.contains("epilogue")) try linker.splice("epilogue", later[header.ahead_calls..], false);
    linker.reach(linker.entry_point);

    var out: Words = .empty;
    try out.appendSlice(arena, code[0..header_words]);
    out.items[bound_word] = linker.bound;
    var controls: std.ArrayList(FloatControl) = .empty;
    if (traits.keeps_nan) try controls.append(arena, keep_nan);
    if (traits.keeps_subnormals) try controls.append(arena, keep_subnormals);
    try linker.writeDeclarations(&out, controls.items, &header.constants);
    try linker.writeFunctions(&out);
    return if (traits.becomes_metal) metal.rewrite(arena, out.items) else out.items;
}

const Linker = struct {
    arena: Allocator,
    bound: u32,
    /// Without subgroups no shuffle ever runs, but the device may not even accept one.
    shuffles: bool,
    /// Likewise for dot products of bytes.
    dots: bool,
    /// Everything before the first function.
    declarations: []const u32 = &.{},
    entry_point: u32 = 0,
    uint_type: u32 = 0,
    names: std.StringHashMapUnmanaged(u32) = .empty,
    functions: std.array_hash_map.Auto(u32, Function) = .empty,
    /// The function in which each decorable result is defined.
    owners: std.AutoHashMapUnmanaged(u32, u32) = .empty,
    /// The id of each number that the calls need.
    literals: std.array_hash_map.Auto(u32, u32) = .empty,

    fn index(linker: *Linker, code: []const u32) Allocator.Error!void {
        var instructions: spirv.Reader = .{ .rest = code };
        var function: ?[]const u32 = null;
        while (instructions.next()) |words| {
            switch (Op.of(words)) {
                .entry_point => linker.entry_point = words[2],
                .type_int => if (words[2] == 32 and words[3] == 0) {
                    linker.uint_type = words[1];
                },
                // glslang follows a function's name with "(" and its parameter types.
                .name => try linker.names.put(linker.arena, std.mem.sliceTo(spirv.text(words[2..]), '('), words[1]),
                .function => {
                    if (function == null) linker.declarations = code[0 .. words.ptr - code.ptr];
                    function = words;
                },
                .function_end => {
                    const start = function.?.ptr;
                    try linker.functions.put(linker.arena, start[2], .{ .words = start[0 .. words.ptr + 1 - start] });
                },
                else => {},
            }
            if (function != null and isDecorable(.of(words))) {
                try linker.owners.put(linker.arena, words[2], function.?[2]);
            }
        }
    }

    fn splice(
        linker: *Linker,
        name: []const u8,
        calls: []align(1) const recipes.Call,
        returns_last: bool,
    ) Allocator.Error!void {
        const arena = linker.arena;
        const hook = linker.functions.getPtr(linker.names.get(name).?).?;
        var body: Words = .empty;
        var parameters: Words = .empty;
        var instructions: spirv.Reader = .{ .rest = hook.words };
        while (instructions.next()) |words| {
            try body.appendSlice(arena, words);
            if (Op.of(words) == .function_parameter) try parameters.append(arena, words[2]);
            if (Op.of(words) == .label) break;
        }
        const first_result = linker.bound;
        linker.bound += @intCast(calls.len);
        for (calls, first_result..) |call, result| {
            const callee = linker.names.get(std.mem.sliceTo(&call.name, 0)).?;
            var operands: Words = .empty;
            try operands.appendSlice(arena, &.{ linker.functions.get(callee).?.words[1], @intCast(result), callee });
            for (call.arguments) |value| try operands.append(arena, switch (value.kind) {
                .none => break,
                .literal => try linker.literal(value.index),
                .parameter => parameters.items[value.index],
                .call => first_result + value.index,
            });
            try linker.write(&body, .function_call, operands.items);
        }
        if (returns_last) try linker.write(
            &body,
            .return_value,
            &.{@intCast(first_result + calls.len - 1)},
        ) else try linker.write(&body, .@"return", &.{});
        try linker.write(&body, .function_end, &.{});
        hook.words = body.items;
    }

    fn literal(linker: *Linker, number: u32) Allocator.Error!u32 {
        const entry = try linker.literals.getOrPutValue(linker.arena, number, linker.bound);
        if (!entry.found_existing) linker.bound += 1;
        return entry.value_ptr.*;
    }

    fn reach(linker: *Linker, id: u32) void {
        const function = linker.functions.getPtr(id).?;
        if (function.reached) return;
        function.reached = true;
        var instructions: spirv.Reader = .{ .rest = function.words };
        while (instructions.next()) |words| if (Op.of(words) == .function_call) linker.reach(words[3]);
    }

    fn writeDeclarations(
        linker: *Linker,
        out: *Words,
        controls: []const FloatControl,
        constants: []const u32,
    ) Allocator.Error!void {
        var values: std.AutoHashMapUnmanaged(u32, u32) = .empty;
        for (controls) |control| try linker.write(out, .capability, &.{control.capability});
        var instructions: spirv.Reader = .{ .rest = linker.declarations };
        while (instructions.next()) |words| {
            switch (Op.of(words)) {
                .name, .member_name => continue,
                .capability => if (!linker.isAllowed(words[1])) continue,
                .extension => if (!linker.dots and std.mem.eql(u8, spirv.text(words[1..]), dot_extension)) continue,
                .decorate => if (words[2] == spec_id) {
                    try values.put(linker.arena, words[1], constants[words[3]]);
                    continue;
                } else if (linker.owners.get(words[1])) |owner| if (!linker.functions.get(owner).?.reached) continue,
                .spec_constant => {
                    try linker.write(out, .constant, &.{ words[1], words[2], values.get(words[2]).? });
                    continue;
                },
                .spec_constant_true, .spec_constant_false => {
                    const op: Op = if (values.get(words[2]).? != 0) .constant_true else .constant_false;
                    try linker.write(out, op, words[1..3]);
                    continue;
                },
                else => {},
            }
            try out.appendSlice(linker.arena, words);
            if (Op.of(words) != .entry_point) continue;
            for (controls) |control| try linker.write(out, .execution_mode, &.{ linker.entry_point, control.mode, 32 });
        }
        for (linker.literals.keys(), linker.literals.values()) |number, id| try linker.write(
            out,
            .constant,
            &.{ linker.uint_type, id, number },
        );
    }

    fn isAllowed(linker: *const Linker, capability: u32) bool {
        if (capability == shuffle_capability) return linker.shuffles;
        return linker.dots or std.mem.findScalar(u32, &dot_capabilities, capability) == null;
    }

    fn writeFunctions(linker: *Linker, out: *Words) Allocator.Error!void {
        for (linker.functions.values()) |function| {
            var instructions: spirv.Reader = .{ .rest = if (function.reached) function.words else &.{} };
            while (instructions.next()) |words| {
                const op: Op = .of(words);
                if (op == .shuffle_xor and !linker.shuffles) {
                    try linker.write(out, .copy_object, &.{ words[1], words[2], words[4] });
                } else if ((op == .signed_dot or op == .unsigned_dot or op == .mixed_dot) and !linker.dots) {
                    try linker.write(out, .undefined, words[1..3]);
                } else {
                    try out.appendSlice(linker.arena, words);
                }
            }
        }
    }

    fn write(linker: *Linker, out: *Words, op: Op, operands: []const u32) Allocator.Error!void {
        try spirv.write(linker.arena, out, op, operands);
    }
};

test "no shader is left with a constant for the driver to specialize" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const threads = 12345;
    for (recipes.Module.all) |module| {
        const header: recipes.Header = .{ .module = module, .constants = @splat(threads) };
        const code = try link(arena.allocator(), .{ .bytes = std.mem.asBytes(&header) }, &.{});
        var instructions: spirv.Reader = .{ .rest = code[header_words..] };
        var has_threads = false;
        while (instructions.next()) |words| switch (Op.of(words)) {
            .spec_constant, .spec_constant_true, .spec_constant_false => return error.TestUnexpectedResult,
            .decorate => try std.testing.expect(words[2] != spec_id),
            .constant => has_threads = has_threads or words[3] == threads,
            else => {},
        };
        try std.testing.expect(has_threads);
    }
}
