//! The block formats of quantised weights, each described once. Kernels, shaders, the quantiser and the GGUF reader
//! all follow these entries.
//!
//! A block is a run of groups, and each weight is `scale * quant - minimum` with the scale and minimum of its group.
//! Those are the block's own, times small integers where the block has several groups. Every quant fits an i8.

const std = @import("std");

/// Numbers of `width` bits, from byte `at` on. Each `run` bytes hold `run` numbers in their lowest bits, the next
/// `run` in the bits above, and so on until those bytes are full.
pub const Plane = struct {
    at: u32,
    width: u32,
    run: u32,

    pub fn place(plane: Plane, index: u32) Place {
        const layers = 8 / plane.width;
        return .{
            .byte = plane.at + index / (plane.run * layers) * plane.run + index % plane.run,
            .bit = index / plane.run % layers * plane.width,
            .width = plane.width,
        };
    }
};

/// Some bits of one byte.
pub const Place = struct {
    byte: u32,
    bit: u32,
    width: u32,

    pub fn mask(place: Place) u32 {
        return (@as(u32, 1) << @intCast(place.width)) - 1;
    }

    fn read(place: Place, block: [*]const u8) u32 {
        return block[place.byte] >> @intCast(place.bit) & place.mask();
    }
};

/// Where a number's low bits are, and any others.
pub const Places = struct { Place, ?Place };

/// Sets a number's bits in a block that has zeros there.
pub fn write(block: [*]u8, places: Places, stored: u8) void {
    const low, const rest = places;
    block[low.byte] |= @intCast((stored & low.mask()) << @intCast(low.bit));
    const high = rest orelse return;
    block[high.byte] |= @intCast((stored >> @intCast(low.width) & high.mask()) << @intCast(high.bit));
}

/// A list of small integers in a block.
pub const Numbers = union(enum) {
    /// `high` has the bits above those of `low`, and `bias` is subtracted from the two together.
    planes: struct { low: Plane, high: ?Plane = null, bias: u8 = 0 },
    /// Two's complement bytes, from this one on.
    signed_bytes: u32,
    /// Sixteen unsigned numbers of six bits in the twelve bytes from this one on. Numbers 0 to 3 are the low bits of
    /// bytes 0 to 3, and 8 to 11 those of bytes 4 to 7. The number four after each of these has that byte's top two
    /// bits above a nibble of bytes 8 to 11: the low one for 4 to 7, and the high one for 12 to 15.
    six_bits: u32,

    pub fn places(numbers: Numbers, index: u32) Places {
        switch (numbers) {
            .planes => |both| return .{ both.low.place(index), if (both.high) |high| high.place(index) else null },
            .signed_bytes => |at| return .{ .{ .byte = at + index, .bit = 0, .width = 8 }, null },
            .six_bits => |at| {
                const byte = at + index / 8 * 4 + index % 4;
                if (index % 8 < 4) return .{ .{ .byte = byte, .bit = 0, .width = 6 }, null };
                const nibble: Place = .{ .byte = at + 8 + index % 4, .bit = index / 8 * 4, .width = 4 };
                return .{ nibble, .{ .byte = byte, .bit = 6, .width = 2 } };
            },
        }
    }

    /// The least and the greatest that it can hold.
    pub fn range(numbers: Numbers) [2]i32 {
        const low, const high = numbers.places(0);
        const count = @as(i32, 1) << @intCast(low.width + if (high) |place| place.width else 0);
        const least: i32 = switch (numbers) {
            .planes => |planes| -@as(i32, planes.bias),
            .signed_bytes => -128,
            .six_bits => 0,
        };
        return .{ least, least + count - 1 };
    }

    /// The bits that stand for a number.
    pub fn encode(numbers: Numbers, number: i32) u8 {
        return @truncate(@as(u32, @bitCast(number + if (numbers == .planes) numbers.planes.bias else 0)));
    }

    pub fn read(numbers: Numbers, block: [*]const u8, index: u32) i32 {
        const low, const high = numbers.places(index);
        const stored = low.read(block) | if (high) |place| place.read(block) << @intCast(low.width) else 0;
        if (numbers == .signed_bytes) return @as(i8, @bitCast(@as(u8, @intCast(stored))));
        return @as(i32, @intCast(stored)) + numbers.range()[0];
    }
};

/// A float of the whole block, with the byte that it starts at.
pub const Factor = union(enum) {
    half: u32,
    negated_half: u32,
    /// A byte e, for 2^(e - 128).
    exponent: u32,

    pub fn read(factor: Factor, block: [*]const u8) f32 {
        return switch (factor) {
            .half => |at| @as(f16, @bitCast(std.mem.readInt(u16, block[at..][0..2], .little))),
            .negated_half => |at| -read(.{ .half = at }, block),
            .exponent => |at| std.math.ldexp(@as(f32, 1), @as(i32, block[at]) - 128),
        };
    }
};

pub const Block = struct {
    /// 32 or 256.
    weights: u32,
    bytes: u32,
    /// The weights that share a scale: 16 or 32.
    group: u32 = 32,
    scale: Factor,
    minimum: ?Factor = null,
    /// What multiplies the scale in each group and then, if there is a minimum, what multiplies that in each.
    multipliers: ?Numbers = null,
    quants: Numbers,
    /// If given, `quants` holds places in this list.
    levels: ?[16]i8 = null,

    pub fn groups(block: Block) u32 {
        return block.weights / block.group;
    }

    /// The definition of a weight, which kernels must match bit for bit. `bytes` is the start of its block.
    pub fn weight(block: Block, bytes: [*]const u8, index: u32) f32 {
        const group = index / block.group;
        const stored = block.quants.read(bytes, index);
        const quant: f32 = @floatFromInt(if (block.levels) |levels| levels[@intCast(stored)] else stored);
        const scaled = block.scale.read(bytes) * block.multiplier(bytes, group) * quant;
        const minimum = block.minimum orelse return scaled;
        return scaled - minimum.read(bytes) * block.multiplier(bytes, block.groups() + group);
    }

    fn multiplier(block: Block, bytes: [*]const u8, index: u32) f32 {
        return @floatFromInt((block.multipliers orelse return 1).read(bytes, index));
    }
};

/// By GGUF's names for them.
pub const blocks = struct {
    pub const q4_0: Block = .{
        .weights = 32,
        .bytes = 18,
        .scale = .{ .half = 0 },
        .quants = .{ .planes = .{ .low = nibbles(2, 16), .bias = 8 } },
    };
    pub const q4_1: Block = .{
        .weights = 32,
        .bytes = 20,
        .scale = .{ .half = 0 },
        .minimum = .{ .negated_half = 2 },
        .quants = .{ .planes = .{ .low = nibbles(4, 16) } },
    };
    pub const q5_0: Block = .{
        .weights = 32,
        .bytes = 22,
        .scale = .{ .half = 0 },
        .quants = .{ .planes = .{ .low = nibbles(6, 16), .high = bits(2, 1), .bias = 16 } },
    };
    pub const q5_1: Block = .{
        .weights = 32,
        .bytes = 24,
        .scale = .{ .half = 0 },
        .minimum = .{ .negated_half = 2 },
        .quants = .{ .planes = .{ .low = nibbles(8, 16), .high = bits(4, 1) } },
    };
    pub const q8_0: Block = .{ .weights = 32, .bytes = 34, .scale = .{ .half = 0 }, .quants = .{ .signed_bytes = 2 } };
    pub const q2_k: Block = .{
        .weights = 256,
        .bytes = 84,
        .group = 16,
        .scale = .{ .half = 80 },
        .minimum = .{ .half = 82 },
        .multipliers = .{ .planes = .{ .low = nibbles(0, 16) } },
        .quants = .{ .planes = .{ .low = pairs(16, 32) } },
    };
    pub const q3_k: Block = .{
        .weights = 256,
        .bytes = 110,
        .group = 16,
        .scale = .{ .half = 108 },
        .multipliers = .{ .planes = .{ .low = nibbles(96, 8), .high = pairs(104, 4), .bias = 32 } },
        .quants = .{ .planes = .{ .low = pairs(32, 32), .high = bits(0, 32), .bias = 4 } },
    };
    pub const q4_k: Block = .{
        .weights = 256,
        .bytes = 144,
        .scale = .{ .half = 0 },
        .minimum = .{ .half = 2 },
        .multipliers = .{ .six_bits = 4 },
        .quants = .{ .planes = .{ .low = nibbles(16, 32) } },
    };
    pub const q5_k: Block = .{
        .weights = 256,
        .bytes = 176,
        .scale = .{ .half = 0 },
        .minimum = .{ .half = 2 },
        .multipliers = .{ .six_bits = 4 },
        .quants = .{ .planes = .{ .low = nibbles(48, 32), .high = bits(16, 32) } },
    };
    pub const q6_k: Block = .{
        .weights = 256,
        .bytes = 210,
        .group = 16,
        .scale = .{ .half = 208 },
        .multipliers = .{ .signed_bytes = 192 },
        .quants = .{ .planes = .{ .low = nibbles(0, 64), .high = pairs(128, 32), .bias = 32 } },
    };
    pub const iq4_nl: Block = .{
        .weights = 32,
        .bytes = 18,
        .scale = .{ .half = 0 },
        .quants = .{ .planes = .{ .low = nibbles(2, 16) } },
        .levels = nonlinear_levels,
    };
    pub const iq4_xs: Block = .{
        .weights = 256,
        .bytes = 136,
        .scale = .{ .half = 0 },
        .multipliers = .{ .planes = .{ .low = nibbles(4, 1), .high = pairs(2, 1), .bias = 32 } },
        .quants = .{ .planes = .{ .low = nibbles(8, 16) } },
        .levels = nonlinear_levels,
    };
    /// The levels are twice the values of a 4-bit float, and the scale half of the stored power of two.
    pub const mxfp4: Block = .{
        .weights = 32,
        .bytes = 17,
        .scale = .{ .exponent = 0 },
        .quants = .{ .planes = .{ .low = nibbles(1, 16) } },
        .levels = .{ 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 },
    };
};

const nonlinear_levels: [16]i8 = .{ -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 };

fn bits(at: u32, run: u32) Plane {
    return .{ .at = at, .width = 1, .run = run };
}

fn pairs(at: u32, run: u32) Plane {
    return .{ .at = at, .width = 2, .run = run };
}

fn nibbles(at: u32, run: u32) Plane {
    return .{ .at = at, .width = 4, .run = run };
}

const names = @typeInfo(blocks).@"struct".decl_names;

pub const Format = @Enum(u32, .exhaustive, names, &std.simd.iota(u32, names.len));

/// At compile time or at run time.
pub fn blockOf(format: Format) Block {
    return switch (format) {
        inline else => |known| @field(blocks, @tagName(known)),
    };
}
