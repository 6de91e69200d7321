//! Tells shaders/blocks.glsl how a format is laid out, and launches shaders/dequantize.comp.

const std = @import("std");
const formats = @import("../../graph/formats.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Block = @import("../shaders.zig").Block;
const Launcher = @import("../launcher.zig").Launcher;
const Traits = @import("../traits.zig").Traits;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const assert = std.debug.assert;

/// Null is for weights that are not blocks.
pub fn constantsOf(traits: *const Traits, format: ?formats.Format) Block {
    var block = switch (format orelse return .{}) {
        inline else => |known| comptime describe(formats.blockOf(known)),
    };
    // A driver that flushed them after all would lose every weight, so its word is taken only where it has been tried.
    block.by_subnormals = traits.keeps_f16_subnormals and (traits.many_registers or traits.software);
    return block;
}

pub fn rowBytes(format: formats.Format, weights: u32) u32 {
    const block = formats.blockOf(format);
    return weights / block.weights * block.bytes;
}

/// It runs at compile time, so a format that the shaders could not read fails the build.
fn describe(block: formats.Block) Block {
    const least, const greatest = block.quants.range();
    var described: Block = .{
        .weights = block.weights,
        .bytes = block.bytes,
        .group = block.group,
        .scale = fieldOf(block, block.scale),
        .minimum = if (block.minimum) |minimum| fieldOf(block, minimum) else .{},
        .quants = numbersOf(block.quants),
        .largest_quant = @max(-least, greatest),
    };
    const quants = described.quants;
    assert(block.quants != .six_bits and quants.low.run % 16 == 0);
    // A piece's bits of the high plane are spread over 16 bytes, or fill an aligned pair of them.
    const high = quants.high;
    assert(high.run % 16 == 0 or (high.run == 1 and high.width == 1 and isAligned(block, high.at, 2)));
    if (block.multipliers) |multipliers| {
        described.packing = if (multipliers == .six_bits) .six_bits else .planes;
        described.multipliers = numbersOf(multipliers);
        assert(multipliers != .six_bits or (block.groups() == 8 and isAligned(block, multipliers.six_bits, 4)));
        assert(block.scale != .exponent);
    }
    if (block.levels) |levels| {
        assert(least == 0 and greatest == 15);
        const words = std.mem.bytesToValue([4]u32, &levels);
        described.has_levels = true;
        described.levels = .{ .x = words[0], .y = words[1], .z = words[2], .w = words[3] };
        described.largest_quant = @max(@abs(std.mem.min(i8, &levels)), @abs(std.mem.max(i8, &levels)));
    }
    return described;
}

fn isAligned(block: formats.Block, at: u32, bytes: u32) bool {
    return (block.bytes | at) % bytes == 0;
}

fn fieldOf(block: formats.Block, factor: formats.Factor) Block.Field {
    switch (factor) {
        inline else => |at, kind| {
            assert(kind == .exponent or isAligned(block, at, 2));
            return .{ .kind = @field(Block.Factor, @tagName(kind)), .at = at };
        },
    }
}

fn numbersOf(numbers: formats.Numbers) Block.Numbers {
    var described: Block.Numbers = .{};
    switch (numbers) {
        .planes => |planes| {
            described = .{ .low = planes.low, .has_high = planes.high != null, .bias = planes.bias };
            if (planes.high) |high| described.high = high;
        },
        .signed_bytes => |at| described = .{ .low = .{ .at = at, .width = 8, .run = 16 }, .sign = 128, .bias = 128 },
        .six_bits => |at| described.low.at = at,
    }
    return described;
}

pub fn dequantize(launcher: *Launcher, work: kernel.WorkOf(.dequantize), epilogue: kernel.Program) Error!void {
    const items = epilogue.count / 4;
    try launcher.launch(.dequantize, .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(epilogue.count),
        .epilogue = epilogue,
        .lanes = 4,
    }, .{ .block = constantsOf(launcher.traits, work.format) }, .{
        .row_quads = .of(work.shape.columns / 4),
        .blocks = .of(work.blocks.region),
        .ids = if (work.ids) |ids| .of(ids.region) else .none,
        .has_ids = work.ids != null,
        .items = items,
        .rows = work.shape.rows,
        .row_bytes = rowBytes(work.format, work.shape.columns),
    });
}
