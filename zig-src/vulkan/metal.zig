//! Rewrites the two kinds of instruction that MoltenVK would turn into calls to unoptimised helpers. No bit changes.
//!
//! - A `precise` add, subtraction or product becomes `fma(a, 1, b)`, `fma(b, -1, a)` or `fma(a, b, -0)`. Dropping
//!   `precise` would not do, as Metal fuses a product with a sum even without fast math. The three numbers are made
//!   from a push constant, so that no compiler can see through them and fold the `fma` back.
//! - `umulExtended` is built from products of 16-bit halves.

const std = @import("std");
const spirv = @import("instructions.zig");
const Allocator = std.mem.Allocator;
const Op = spirv.Op;
const Words = spirv.Words;

/// In GLSL.std.450.
const fma_instruction = 50;

/// The result lives in `arena`.
pub fn rewrite(arena: Allocator, code: []const u32) Allocator.Error![]const u32 {
    var rewriter: Rewriter = .{ .arena = arena, .bound = code[spirv.bound_word] };
    var declarations: Words = .empty;
    try declarations.appendSlice(arena, code[0..spirv.header_words]);
    var reader: spirv.Reader = .ofModule(code);
    while (Op.of(reader.rest) != .function) {
        const words = reader.next().?;
        try rewriter.note(words);
        try declarations.appendSlice(arena, words);
    }
    std.debug.assert(rewriter.push_word_pointer != 0);
    while (reader.next()) |words| try rewriter.translate(words);

    for (rewriter.literals.keys(), rewriter.literals.values()) |number, id| {
        try spirv.write(arena, &declarations, .constant, &.{ rewriter.uint_type, id, number });
    }
    declarations.items[spirv.bound_word] = rewriter.bound;
    return std.mem.concat(arena, u32, &.{ declarations.items, rewriter.functions.items });
}

const Rewriter = struct {
    arena: Allocator,
    bound: u32,
    functions: Words = .empty,
    precise: std.AutoHashMapUnmanaged(u32, void) = .empty,
    /// The declaration of each vector and struct type.
    types: std.AutoHashMapUnmanaged(u32, []const u32) = .empty,
    literals: std.array_hash_map.Auto(u32, u32) = .empty,
    standard_instructions: u32 = 0,
    uint_type: u32 = 0,
    float_type: u32 = 0,
    push_constants: u32 = 0,
    push_word_pointer: u32 = 0,
    /// A 0 that the compiler does not know to be one, once the current block has made it.
    opaque_zero: ?u32 = null,

    fn note(rewriter: *Rewriter, words: []const u32) Allocator.Error!void {
        const push_constant = spirv.storage_classes.push_constant;
        switch (Op.of(words)) {
            .import_instructions => rewriter.standard_instructions = words[1],
            .decorate => if (words[2] == spirv.decorations.no_contraction) {
                try rewriter.precise.put(rewriter.arena, words[1], {});
            },
            .type_int => if (words[2] == 32 and words[3] == 0) {
                rewriter.uint_type = words[1];
            },
            .type_float => if (words[2] == 32) {
                rewriter.float_type = words[1];
            },
            .type_vector, .type_struct => try rewriter.types.put(rewriter.arena, words[1], words),
            .type_pointer => if (words[2] == push_constant and words[3] == rewriter.uint_type) {
                rewriter.push_word_pointer = words[1];
            },
            .variable => if (words[3] == push_constant) {
                rewriter.push_constants = words[2];
            },
            else => {},
        }
    }

    fn translate(rewriter: *Rewriter, words: []const u32) Allocator.Error!void {
        switch (Op.of(words)) {
            .label => rewriter.opaque_zero = null,
            .multiply_extended => return rewriter.multiplyByHalves(words[1], words[2], words[3], words[4]),
            .float_add, .float_subtract, .float_multiply, .vector_times_scalar => |op| {
                if (rewriter.precise.contains(words[2]) and rewriter.holdsFloats(words[1])) {
                    return rewriter.fuse(op, words[1], words[2], words[3], words[4]);
                }
            },
            else => {},
        }
        try rewriter.functions.appendSlice(rewriter.arena, words);
    }

    /// Whether it is an f32 or a vector of them.
    fn holdsFloats(rewriter: *const Rewriter, type_id: u32) bool {
        return rewriter.float_type == if (rewriter.types.get(type_id)) |vector| vector[2] else type_id;
    }

    fn fuse(rewriter: *Rewriter, op: Op, type_id: u32, result: u32, a: u32, b: u32) Allocator.Error!void {
        const number: f32 = if (op == .float_add) 1 else if (op == .float_subtract) -1 else -0.0;
        const neutral = try rewriter.splat(type_id, try rewriter.opaqueFloat(number));
        const operands: [3]u32 = switch (op) {
            .float_add, .float_subtract => .{ b, neutral, a },
            .vector_times_scalar => .{ a, try rewriter.splat(type_id, b), neutral },
            else => .{ a, b, neutral },
        };
        const call = [_]u32{ type_id, result, rewriter.standard_instructions, fma_instruction };
        try spirv.write(rewriter.arena, &rewriter.functions, .extended_instruction, &(call ++ operands));
    }

    fn opaqueFloat(rewriter: *Rewriter, number: f32) Allocator.Error!u32 {
        const uint = rewriter.uint_type;
        if (rewriter.opaque_zero == null) {
            // The push constant is a dispatch's first workgroup, which is below 2^31.
            const first_member = [_]u32{ rewriter.push_constants, try rewriter.literal(0) };
            const pointer = try rewriter.emit(.access_chain, rewriter.push_word_pointer, &first_member);
            const first_group = try rewriter.emit(.load, uint, &.{pointer});
            rewriter.opaque_zero = try rewriter.emit(.shift_right, uint, &.{ first_group, try rewriter.literal(31) });
        }
        const known = try rewriter.literal(@bitCast(number));
        const bits = try rewriter.emit(.bit_or, uint, &.{ rewriter.opaque_zero.?, known });
        return rewriter.emit(.bitcast, rewriter.float_type, &.{bits});
    }

    /// Long multiplication in base 2^16. No sum here can pass 32 bits.
    fn multiplyByHalves(rewriter: *Rewriter, pair_type: u32, result: u32, a: u32, b: u32) Allocator.Error!void {
        const word = rewriter.types.get(pair_type).?[2];
        const a_low, const a_high = try rewriter.halves(word, a);
        const b_low, const b_high = try rewriter.halves(word, b);
        _, const carry = try rewriter.halves(word, try rewriter.emit(.multiply, word, &.{ a_low, b_low }));
        const crossed = try rewriter.multiplyAdd(word, a_high, b_low, carry);
        const middle, const first_carry = try rewriter.halves(word, crossed);
        _, const second_carry = try rewriter.halves(word, try rewriter.multiplyAdd(word, a_low, b_high, middle));
        const carries = try rewriter.emit(.add, word, &.{ first_carry, second_carry });
        const high = try rewriter.multiplyAdd(word, a_high, b_high, carries);
        const low = try rewriter.emit(.multiply, word, &.{ a, b });
        try spirv.write(rewriter.arena, &rewriter.functions, .composite_construct, &.{ pair_type, result, low, high });
    }

    /// The low and the high 16 bits.
    fn halves(rewriter: *Rewriter, type_id: u32, value: u32) Allocator.Error![2]u32 {
        const mask = try rewriter.splat(type_id, try rewriter.literal(0xffff));
        const shift = try rewriter.splat(type_id, try rewriter.literal(16));
        return .{
            try rewriter.emit(.bit_and, type_id, &.{ value, mask }),
            try rewriter.emit(.shift_right, type_id, &.{ value, shift }),
        };
    }

    fn multiplyAdd(rewriter: *Rewriter, type_id: u32, a: u32, b: u32, c: u32) Allocator.Error!u32 {
        return rewriter.emit(.add, type_id, &.{ try rewriter.emit(.multiply, type_id, &.{ a, b }), c });
    }

    /// The scalar in every lane of the type, which may be the scalar's own.
    fn splat(rewriter: *Rewriter, type_id: u32, scalar: u32) Allocator.Error!u32 {
        const vector = rewriter.types.get(type_id) orelse return scalar;
        const lanes: [4]u32 = @splat(scalar);
        return rewriter.emit(.composite_construct, type_id, lanes[0..vector[3]]);
    }

    fn literal(rewriter: *Rewriter, number: u32) Allocator.Error!u32 {
        const entry = try rewriter.literals.getOrPutValue(rewriter.arena, number, rewriter.bound);
        if (!entry.found_existing) rewriter.bound += 1;
        return entry.value_ptr.*;
    }

    /// Returns the id of its result.
    fn emit(rewriter: *Rewriter, op: Op, type_id: u32, operands: []const u32) Allocator.Error!u32 {
        const result = rewriter.bound;
        rewriter.bound += 1;
        const all = try std.mem.concat(rewriter.arena, u32, &.{ &.{ type_id, result }, operands });
        try spirv.write(rewriter.arena, &rewriter.functions, op, all);
        return result;
    }
};

/// How many instructions MoltenVK would call a helper for.
fn helperCalls(allocator: Allocator, code: []const u32) !usize {
    var precise: std.AutoHashMapUnmanaged(u32, void) = .empty;
    var calls: usize = 0;
    var reader: spirv.Reader = .ofModule(code);
    while (reader.next()) |words| switch (Op.of(words)) {
        .decorate => if (words[2] == spirv.decorations.no_contraction) try precise.put(allocator, words[1], {}),
        .multiply_extended, .signed_multiply_extended => calls += 1,
        .float_add, .float_subtract, .float_multiply, .vector_times_scalar => {
            calls += @intFromBool(precise.contains(words[2]));
        },
        .vector_times_matrix, .matrix_times_vector, .matrix_times_matrix => {
            calls += @intFromBool(precise.contains(words[2]));
        },
        else => {},
    };
    return calls;
}

test "no routine of any shader is left with an instruction that MoltenVK calls a helper for" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    const allocator = arena.allocator();
    for (@import("recipe.zig").Module.all) |module| {
        const code = try module.copy(allocator);
        try std.testing.expect(try helperCalls(allocator, code) > 0);
        try std.testing.expectEqual(0, try helperCalls(allocator, try rewrite(allocator, code)));
    }
}
