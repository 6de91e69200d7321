//! All that a pipeline is made from, as plain bytes that also serve as its key.
//! Sizes, strides, addresses and a program's constants are no part of it: they are parameters.

const std = @import("std");
const Dtype = @import("../graph/table.zig").Dtype;
const constants = @import("constants.zig");
const shaders = @import("shaders.zig");

/// Which compiled form of a shader, for those that have several.
pub const Tier = enum(u16) {
    plain,
    cooperative_f16,
    cooperative_bf16,
    /// On the matrices of bf16, in three planes: see shaders/cooperative.glsl.
    cooperative_f32,

    pub fn cooperative(dtype: Dtype) Tier {
        return if (dtype == .f16) .cooperative_f16 else if (dtype == .bf16) .cooperative_bf16 else .cooperative_f32;
    }
};

/// A compiled shader.
pub const Module = extern struct {
    shader_index: u16,
    tier: Tier,

    pub const all: []const Module = list: {
        var modules: []const Module = &.{};
        for (std.enums.values(shaders.Shader)) |each| {
            for (std.enums.values(Tier)) |tier| {
                if (exists(each, tier)) modules = modules ++ .{of(each, tier)};
            }
        }
        break :list modules;
    };

    pub fn of(which: shaders.Shader, tier: Tier) Module {
        return .{ .shader_index = @backingInt(which), .tier = tier };
    }

    pub fn shader(module: Module) shaders.Shader {
        return @fromBackingInt(@intCast(module.shader_index));
    }

    /// Its SPIR-V, aligned.
    pub fn copy(module: Module, allocator: std.mem.Allocator) std.mem.Allocator.Error![]u32 {
        const words = try allocator.alloc(u32, module.code().len);
        @memcpy(words, module.code());
        return words;
    }

    fn code(module: Module) []align(1) const u32 {
        return switch (module.shader()) {
            inline else => |known| if (comptime !hasTiers(known)) embed(@tagName(known)) else switch (module.tier) {
                inline else => |tier| if (comptime exists(known, tier))
                    embed(@tagName(known) ++ "_" ++ @tagName(tier))
                else
                    unreachable,
            },
        };
    }

    fn exists(comptime which: shaders.Shader, comptime tier: Tier) bool {
        const takes_f32 = !@hasDecl(shaders.Entry(which), "lacks_plain_tier");
        return switch (tier) {
            .plain => takes_f32,
            .cooperative_f16, .cooperative_bf16 => hasTiers(which),
            .cooperative_f32 => hasTiers(which) and takes_f32,
        };
    }

    fn hasTiers(comptime which: shaders.Shader) bool {
        return @hasDecl(shaders.Entry(which), "has_tiers");
    }

    fn embed(comptime name: []const u8) []align(1) const u32 {
        return std.mem.bytesAsSlice(u32, @as([]const u8, @embedFile("spirv/" ++ name ++ ".spv")));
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

const most_constants = most: {
    var count = 0;
    for (std.enums.values(shaders.Shader)) |shader| {
        count = @max(count, constants.listOf(shaders.Entry(shader).Constants).len);
    }
    break :most count;
};

pub const Header = extern struct {
    module: Module,
    /// The specialization constants, by id.
    constants: [most_constants]u32 = @splat(0),
    prologue_calls: u32 = 0,
    ahead_calls: u32 = 0,

    pub fn usesSubgroups(header: Header) bool {
        return header.constants[constants.idOf(.subgroup)] > 1;
    }
};

/// A `Header`, then the calls of `prologue`, `read_ahead` and `epilogue`.
pub const Recipe = struct {
    bytes: []const u8,

    pub fn header(recipe: Recipe) Header {
        return std.mem.bytesToValue(Header, recipe.bytes[0..@sizeOf(Header)]);
    }

    pub fn calls(recipe: Recipe) []align(1) const Call {
        return std.mem.bytesAsSlice(Call, recipe.bytes[@sizeOf(Header)..]);
    }
};
