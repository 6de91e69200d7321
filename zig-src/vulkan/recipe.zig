//! All that a pipeline is made from, as plain bytes that also serve as its key.
//! Sizes, strides, addresses and a program's constants are no part of it: they are parameters.

const std = @import("std");

/// The compiled shaders.
pub const Module = enum(u32) {
    map,
    reduce,
    rows,
    window,
    winograd,
    scan,
    top_k,
    scatter,
    product_plain,
    product_cooperative_f16,
    product_cooperative_bf16,
    attention_plain,
    attention_cooperative_f16,
    attention_cooperative_bf16,

    pub fn code(module: Module) []align(1) const u32 {
        return switch (module) {
            inline else => |known| std.mem.bytesAsSlice(u32, @as([]const u8, @embedFile("spirv/" ++ @tagName(known) ++ ".spv"))),
        };
    }
};

/// An argument of a call.
pub const Value = packed struct(u16) {
    index: u14 = 0,
    kind: enum(u2) {
        none,
        /// The unsigned number `index`.
        literal,
        /// A parameter of the function that the calls make up.
        parameter,
        /// What an earlier call returned.
        call,
    } = .none,

    pub fn literal(number: usize) Value {
        return .{ .kind = .literal, .index = @intCast(number) };
    }
};

/// A call to a routine in shaders/program/.
pub const Call = extern struct {
    name: [18]u8 = @splat(0),
    arguments: [5]Value = @splat(.{}),
};

pub const Header = extern struct {
    module: Module,
    /// Specialization constants from 0 on. The first two are the workgroup and subgroup sizes.
    constants: [26]u32 = @splat(0),
    constant_count: u32 = 0,
    prologue_calls: u32 = 0,

    pub fn usesSubgroups(header: Header) bool {
        return header.constants[1] > 1;
    }
};

/// A `Header`, the calls of the prologue, then those of the epilogue.
pub const Recipe = struct {
    bytes: []const u8,

    pub fn header(recipe: Recipe) Header {
        return std.mem.bytesToValue(Header, recipe.bytes[0..@sizeOf(Header)]);
    }

    pub fn calls(recipe: Recipe) []align(1) const Call {
        return std.mem.bytesAsSlice(Call, recipe.bytes[@sizeOf(Header)..]);
    }
};
