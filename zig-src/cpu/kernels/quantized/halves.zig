//! Blocks as pairs of bf16, laid out as the right operand of AMX.

const std = @import("std");
const Range = @import("../gemm/product.zig").Range;
const tiles = @import("../gemm/tiles.zig");
const simd = @import("../simd.zig");
const Blocks = @import("expand.zig").Blocks;
const unpack = @import("unpack.zig");
const F = simd.F;
const U = simd.U;
const lanes = simd.lanes;
const run_weights = unpack.run_weights;

/// Of one run of a panel.
pub const run_words = run_weights / 2 * tiles.panel_side;

/// Writes some columns of the first `rows` as panels. The columns start on a chunk.
pub fn decode(blocks: Blocks, to: [*]f32, rows: usize, columns: Range) void {
    const coding = blocks.coding;
    const first = columns.first / run_weights;
    const runs = columns.count / run_weights;
    var row: usize = 0;
    while (row < rows) : (row += lanes) {
        const starts = unpack.evenRows(blocks.from(row).address, blocks.row_bytes, rows - row);
        const panel = to + row / tiles.panel_side * runs * run_words + row % tiles.panel_side;
        for (0..simd.divCeil(runs, unpack.chunk_runs)) |index| {
            const chunk: Range = .piece(index, unpack.chunk_runs, runs);
            var buffer: [unpack.chunk_runs]unpack.Run = undefined;
            blocks.unpacker(&buffer, &starts, first + chunk.first, chunk.count, @intFromPtr(&buffer));
            const below = lanes * blocks.row_bytes + coding.bytes(first + chunk.first);
            for (buffer[0..chunk.count], 0..) |*run, place| {
                for (starts[2 * place ..][0..2]) |start| prefetch(start + below, coding.bytes(unpack.chunk_runs));
                decodeRun(panel + (chunk.first + place) * run_words, run, coding);
            }
        }
    }
}

pub inline fn prefetch(address: usize, bytes: usize) void {
    var line = address;
    while (line < address + bytes) : (line += 64) {
        simd.prefetch(line);
        simd.keepLoop();
    }
}

/// Cutting a float down to bf16 after this gain loses nothing on average, and leaves exact values as they are.
const cutting_gain = 1.0028;

/// A code is put straight into the bits of a float, which makes it `base + code`. So a weight costs one shuffle and
/// one multiply-add, and a pair of them one more shuffle.
pub inline fn decodeRun(to: [*]f32, run: *const unpack.Run, coding: unpack.Coding) void {
    // The smaller base is more exact, but has room for only seven bits.
    const is_short = coding.bias + coding.magnitude < 128;
    const base: f32 = if (is_short) 0x1p7 else 0x1p15;
    const code_bytes: u64 = if (is_short) 0x4444_4444_4444_4444 else 0x2222_2222_2222_2222;
    const zero_code = simd.splat(base + @as(f32, @floatFromInt(coding.bias)));
    const gain = simd.splat(cutting_gain);
    var floats: [4]U = @splat(@bitCast(simd.splat(base)));
    var scale: F = undefined;
    var offset: F = undefined;
    inline for (0..2) |half| {
        if (half == 0 or coding.groups == 2) {
            // With 15 bits its product with `zero_code` is exact, so that a weight of 0 stays 0.
            scale = @bitCast(@as(U, @bitCast(run.scales[half] * gain)) & simd.words(0xffff_fe00));
            offset = -scale * zero_code;
            if (coding.has_minimum) offset = simd.mulAdd(-run.minimums[half], gain, offset);
        }
        inline for (4 * half..4 * half + 4) |step| {
            var weights: [4]U = undefined;
            inline for (&weights, &floats, 0..) |*weight, *float, i| {
                float.* = mergeBytes(float.*, code_bytes, run.codes[step], @splat(i));
                weight.* = @bitCast(simd.mulAdd(@as(F, @bitCast(float.*)), scale, offset));
            }
            inline for (0..2) |i| {
                const pair = mergeBytes(weights[2 * i + 1], 0x3333_3333_3333_3333, weights[2 * i], .{ 2, 3, 2, 3 });
                simd.store(to + (2 * step + i) * tiles.panel_side, @bitCast(pair));
            }
        }
    }
}

/// Replaces the `chosen` bytes of `into`. Byte i of a lane gets byte `sources[i]` of the same lane of `from`.
inline fn mergeBytes(into: U, chosen: u64, from: U, comptime sources: [4]u8) U {
    const lane_starts: U = @bitCast(simd.iota % simd.ints(4) * simd.ints(0x0404_0404));
    const places = comptime lane_starts + simd.words(std.mem.readInt(u32, &sources, .little));
    return asm ("vpshufb %[places], %[from], %[result] {%[chosen]}"
        : [result] "=v" (-> U),
        : [into] "0" (into),
          [from] "v" (from),
          [places] "v" (places),
          [chosen] "^Yk" (chosen),
    );
}
