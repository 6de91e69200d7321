//! The arithmetic under a product. Its operands are packed as words of 4 bytes, which are typed as f32 throughout:
//! a word is one float, or two bf16 that follow each other in depth.

const Level = @import("../../isa.zig").Level;
const reaches = @import("../job.zig").reaches;
const simd = @import("../simd.zig");
const Float = @import("../storage.zig").Float;
const micro = @import("micro.zig");
const tiles = @import("tiles.zig");
const Rows = micro.Ahead.Rows;

/// A packed block takes about half of the L2 cache: 512 KiB or more, and 1 MiB or more with AVX-512.
const block_floats = if (simd.isa == .avx512) 144 << 10 else 64 << 10;
/// Results in bf16 are summed in the worker's tile, which takes its part of the L2 cache too.
const paired_block_words = 96 << 10;

pub const Engine = enum {
    /// Operands are widened to f32.
    floats,
    /// `vdpbf16ps`, in the same microkernel.
    pairs,
    /// AMX.
    tiles,

    pub inline fn of(level: Level, left: Float, right: Float) Engine {
        if (!reaches(level, .avx512_bf16) or left != .bf16 or right != .bf16) return .floats;
        return if (reaches(level, .amx)) .tiles else .pairs;
    }

    /// Known at compile time where there is only one engine, which leaves out the code of the others.
    pub inline fn is(engine: Engine, comptime wanted: Engine) bool {
        return if (simd.isa == .avx512) engine == wanted else wanted == .floats;
    }

    pub inline fn termsPerWord(engine: Engine) usize {
        return if (engine.is(.floats)) 1 else 2;
    }

    /// The depth is padded with zeros to a multiple of this.
    pub inline fn depthUnit(engine: Engine) usize {
        return if (engine.is(.tiles)) 2 * tiles.side else engine.termsPerWord();
    }

    /// Of one row of the left operand, or one column of the right.
    pub inline fn words(engine: Engine, depth: usize) usize {
        if (engine.is(.floats)) return depth;
        const count = simd.divCeil(depth, 2);
        return if (engine.is(.tiles)) simd.roundUp(count, tiles.side) else count;
    }

    /// Of the right operand, packed at one time.
    pub inline fn blockWords(engine: Engine) usize {
        if (engine.is(.tiles)) return tiles.block_words;
        return if (engine.is(.pairs)) paired_block_words else block_floats;
    }

    pub inline fn panelRows(engine: Engine) usize {
        return if (engine.is(.tiles)) tiles.panel_side else micro.panel_rows;
    }

    /// For a right operand of this many columns. It divides `micro.panel_columns`, or is all of them.
    pub inline fn panelWidth(engine: Engine, columns: usize) usize {
        return if (engine.is(.tiles)) tiles.panel_side else micro.panelWidth(columns);
    }

    /// Multiply-adds in the time that `floats` takes for one, roughly.
    pub inline fn speed(engine: Engine) usize {
        return if (engine.is(.tiles)) tiles.speed else engine.termsPerWord();
    }

    /// A result is cut across at multiples of this.
    pub inline fn panelColumns(engine: Engine) usize {
        return if (engine.is(.tiles)) tiles.panel_side else micro.panel_columns;
    }

    /// Spreads the prefetching of a corner of `matrix` over products that add up to `size`.
    pub fn foresee(engine: Engine, matrix: micro.Matrix, rows: usize, columns: usize, size: micro.Size) Rows {
        const calls = simd.divCeil(size.rows, engine.panelRows()) * simd.divCeil(size.columns, engine.panelColumns());
        const all: Rows = .over(matrix, rows, columns, calls);
        return if (engine.is(.tiles)) all.byLines(calls * size.depth / tiles.side) else all;
    }

    /// The depth is in words.
    pub inline fn multiply(
        engine: Engine,
        size: micro.Size,
        left: micro.Left,
        right: micro.Right,
        out: micro.Out,
        ahead: *micro.Ahead,
    ) void {
        if (engine.is(.floats)) return micro.multiplyFetching(size, left, right, out, ahead);
        if (engine.is(.pairs)) return micro.multiplyPairs(size, left, right, out, ahead);
        tiles.multiply(size, left, right, out, ahead);
    }
};
