//! The shader table: each shader's constants and parameters, declared once, by name and type.
//! `zig build generate` writes their GLSL declarations from it, and a test holds the SPIR-V to it.
//!
//! `Constants` are fixed when a pipeline is made, and `Parameters` are a dispatch's uniform block. In GLSL the
//! constant `a.along_k` is `A_ALONG_K`, the value `.forward` of an enum `Pass` is `PASS_FORWARD`, a public `u32`
//! is its name in capitals, and a parameter keeps its name.

const std = @import("std");
const table = @import("../graph/table.zig");
const uniform = @import("uniform.zig");
const Address = uniform.Address;
const Divisor = uniform.Divisor;
const Dtype = table.Dtype;
const Pair = uniform.Pair;
const Table = uniform.Table;

/// The constants that every shader has ahead of its own.
pub const Common = struct {
    threads: u32,
    /// The size of the subgroups if all are known to be full, else 1.
    subgroup: u32,
    /// Some region is so large that a byte offset into it may not fit 32 bits.
    huge: bool,
    /// The device is a CPU. It compiles slowly and gains nothing from unrolling.
    software: bool,
    shared_quads: u32,
    /// Neighbouring positions that one call of the epilogue covers: 1 or 4.
    lanes: u32,
    division: Division,
    keeps_f16_subnormals: bool,
    rounds_to_f16: bool,
    /// Comparisons of floats can be trusted with NaN and the infinities.
    compares_nan: bool,

    pub const Division = @import("traits.zig").Division;
    /// The word by which one launch calls for a later one that stands by. Scratch starts out arbitrary, so this is
    /// a word that is unlikely there. Finding it by chance costs time, but changes no result.
    pub const alarm_raised: u32 = 0xffa1_a53d;
    /// Of an epilogue, which may be two programs joined.
    pub const most_loads: u32 = 2 * table.limits.loads;
    /// The most loads that an epilogue makes ahead of its other work, where a thread runs it several times.
    pub const reads_ahead: u32 = 4;
    /// What shaders/tile_sort.glsl sorts by at a time.
    pub const digit_bits: u32 = 8;
};

/// A block format, as shaders/blocks.glsl reads it. kernels/blocks.zig fills it in from graph/formats.zig.
pub const Block = struct {
    weights: u32 = 32,
    bytes: u32 = 32,
    group: u32 = 32,
    scale: Field = .{},
    minimum: Field = .{},
    packing: Packing = .none,
    /// For `six_bits`, only where they start.
    multipliers: Numbers = .{},
    quants: Numbers = .{},
    /// The largest size of a quant.
    largest_quant: u32 = 0,
    has_levels: bool = false,
    /// Four bytes to a word.
    levels: struct { x: u32 = 0, y: u32 = 0, z: u32 = 0, w: u32 = 0 } = .{},
    /// Codes may become floats by way of f16's subnormals.
    by_subnormals: bool = false,

    pub const Factor = enum { none, half, negated_half, exponent };
    /// How the multipliers are stored.
    pub const Packing = enum { none, planes, six_bits };
    pub const Field = struct { kind: Factor = .none, at: u32 = 0 };
    /// A number is its bits, with those of `sign` flipped, less `bias`.
    pub const Numbers = struct {
        low: Plane = bytes_from_start,
        has_high: bool = false,
        high: Plane = bytes_from_start,
        sign: u32 = 0,
        bias: u32 = 0,
    };
    const Plane = @import("../graph/formats.zig").Plane;
    const bytes_from_start: Plane = .{ .at = 0, .width = 8, .run = 16 };
};

/// An entry is shaders/NAME.comp or, if it `has_tiers`, NAME_plain.comp and NAME_cooperative.comp.
/// One that `lacks_plain_tier` is only the second, and only for 16-bit floats.
pub const entries = struct {
    pub const map = struct {
        /// The positions are `rows` of `items`, and a workgroup takes `steps` tiles of them.
        pub const Constants = struct { is_tiled: bool, steps: u32 };
        pub const Parameters = struct {
            column_tiles: Divisor,
            first_position: u32,
            rows: u32,
            items: u32,
            table: Table = .{},
        };
    };

    pub const reduce = struct {
        pub const Constants = struct {
            kind: table.Reduction,
            class: table.Class,
            /// Neighbours along the axis that one call of the prologue covers. If 4, then `lanes` is 1.
            axis_lanes: u32,
            /// The second launch of an arg kind, which compares only the positions that won their parts.
            has_finalists: bool,
            /// Each result serves `spread` positions, and `lanes` is of those.
            spreads: bool,
            /// Calls of the prologue that a thread has in flight together.
            reads: u32,
        };
        pub const Parameters = struct {
            /// Unless 1, neighbouring teams take the same part of this many rows.
            rows: Divisor,
            inner_items: Divisor,
            parts: Divisor,
            finalists: Address,
            items: u32,
            size: u32,
            inner: u32,
            candidates: u32,
            part_size: u32,
            team_shift: u32,
            spacing_shift: u32,
            spread: u32,
            table: Table = .{},
        };
    };

    pub const rows = struct {
        pub const Constants = struct {
            primitive: table.Primitive,
            /// For a softmax and its gradient.
            log: bool,
            /// For a norm and its gradient.
            center: bool,
            /// The prologue gives the last operand: the gradient if there is one, and otherwise x.
            has_prologue: bool,
            x_dtype: Dtype,
            grad_dtype: Dtype,
        };
        pub const Parameters = struct {
            xs: Address,
            grads: Address,
            statistics: Address,
            rows: u32,
            columns: u32,
            team_shift: u32,
            /// 1 over `columns`.
            share: f32,
            eps: f32,
            table: Table = .{},
        };
    };

    pub const window = struct {
        pub const Kind = enum { max, sum, depthwise };
        /// `winners` gives the tap of each window's first largest cell.
        /// `kernel_grad` gives partial sums over runs of pixels.
        pub const Pass = enum { forward, winners, input_grad, kernel_grad };
        pub const Constants = struct {
            kind: Kind,
            pass: Pass,
            a_dtype: Dtype,
            b_dtype: Dtype,
            /// The side of a small square window, so that its loads are all in flight at once. Else 0.
            side: u32,
            /// Likewise, for the images' gradient, the side of the square of windows that may lie over a cell.
            reach: u32,
            is_dilated: bool,
            /// For the gradient of `max`: `b` holds what `winners` gave, rather than the images.
            known_winners: bool,
        };
        pub const Parameters = struct {
            /// Results are `[any, grid_h, grid_w, channel_items]`.
            channel_items: Divisor,
            grid_w: Divisor,
            grid_h: Divisor,
            stride_h: Divisor,
            stride_w: Divisor,
            out_h: Divisor,
            out_w: Divisor,
            a: Address,
            b: Address,
            image: Pair,
            kernel: Pair,
            dilation: Pair,
            padding: Pair,
            items: u32,
            channels: u32,
            pixels: u32,
            run: u32,
            table: Table = .{},
        };
    };

    pub const winograd = struct {
        /// What it takes to work out one result of a convolution with no transforms.
        pub const Direct = struct {
            images: Address,
            weights: Address,
            size: Pair,
            padding: Pair,
            inputs: u32,
            first_tap: u32,
            tap_pitch: u32,
            input_pitch: u32,
            output_pitch: u32,
        };
        /// Two quads for each row.
        pub const Matrix = [12][4]f32;
        /// The transforms spread a NaN or an infinity to results that do not depend on it. A launch may guard
        /// against it.
        pub const Guard = enum {
            none,
            /// Works out each result that is not finite from `direct`.
            convolve,
            /// Raises `alarm` for a cell that could lead to such a result.
            watch,
            /// Adds up each result that is not finite from `direct_sums`, and clears `alarm`.
            take_direct_sums,
        };
        pub const Constants = struct { from: u32, to: u32, guard: Guard };
        pub const Parameters = struct {
            channel_quads: Divisor,
            tiles_w: Divisor,
            tiles_h: Divisor,
            source: Address,
            /// Of the side that is images.
            size: Pair,
            padding: Pair,
            items: u32,
            tiles: u32,
            first_position: u32,
            alarm: Address,
            /// `direct_parts` partial sums of all the results.
            direct_sums: Address,
            direct_parts: u32,
            matrix: Matrix,
            direct: Direct,
            table: Table = .{},
        };
    };

    pub const scan = struct {
        pub const Constants = struct { dtype: Dtype, kind: table.Reduction, in_quads: bool, team: u32, terms: u32 };
        pub const Parameters = struct {
            inner: Divisor,
            runs: Divisor,
            source: Address,
            target: Address,
            scanned_totals: Address,
            items: u32,
            size: u32,
            run_size: u32,
            totals_only: bool,
        };
    };

    pub const fourier = struct {
        pub const largest_factor: u32 = table.limits.gpu_fourier_factor;
        pub const most_stages: u32 = 4;
        /// Of a row. `half` is the bins of a real signal's spectrum that do not mirror others. `folded` is the same,
        /// for a real signal that the transform takes as complex numbers, half as many. `paired` is the
        /// spectrum of those, which is read as the real signal's.
        pub const Form = enum { complex, real, half, folded, paired };
        /// What a row is multiplied by: the conjugate of what chirp.comp gives, or a row of complex numbers.
        pub const Weights = enum { none, chirp, filter };
        /// Of unity for each stage, in the first two numbers of each.
        pub const Roots = [most_stages * largest_factor][4]f32;
        pub const Constants = struct {
            /// Those left over are 1.
            factors: struct { x: u32, y: u32, z: u32, w: u32 },
            lines: u32,
            /// Among the passes: `span` is 1, and `row_items` is 1.
            is_first: bool,
            is_whole: bool,
            from: Form,
            to: Form,
            source_weights: Weights,
            chirps_target: bool,
        };
        pub const Parameters = struct {
            row_items: Divisor,
            span: Divisor,
            source: Address,
            target: Address,
            source_weights: Address,
            target_weights: Address,
            items: u32,
            /// Of the transform. A chirped source or target has fewer samples.
            size: u32,
            source_size: u32,
            target_size: u32,
            /// The sign of the exponent.
            direction: f32,
            scale: f32,
            roots: Roots,
        };
    };

    pub const chirp = struct {
        pub const Constants = struct {};
        pub const Parameters = struct { target: Address, size: u32, samples: u32, bins: u32, direction: f32 };
    };

    pub const lattice = struct {
        pub const Constants = struct {};
        pub const Parameters = struct {
            xs: Address,
            skips: Address,
            target: Address,
            steps: u32,
            states: u32,
            /// Steps, counted in the order in which they are taken.
            first_turn: u32,
            end_turn: u32,
            backward: bool,
        };
    };

    pub const top_k = struct {
        /// `slots` is 0 after the first pass.
        pub const Constants = struct { dtype: Dtype, slots: u32 };
        pub const Parameters = struct {
            columns: Divisor,
            /// Of a row.
            runs: Divisor,
            xs: Address,
            /// Runs of half the size, unless this is the first pass.
            sorted: Address,
            target: Address,
            rows: u32,
            k: u32,
            run_shift: u32,
            target_pitch: u32,
        };
    };

    pub const top_few = struct {
        /// In shared memory, `firsts` comes after the room for exchanges.
        pub const Constants = struct { dtype: Dtype, rounds: u32, team: u32, firsts: u32 };
        pub const Parameters = struct {
            parts: Divisor,
            xs: Address,
            /// The candidates are the columns that an earlier launch left.
            finalists: Address,
            target: Address,
            has_finalists: bool,
            columns: u32,
            candidates: u32,
            k: u32,
        };
    };

    pub const radix = struct {
        /// What it reads: the values in `xs`, the indices that start the table, or what an earlier pass left in `xs`.
        pub const Keys = enum { values, indices, sorted };
        pub const Step = enum { count, place, whole };
        pub const Constants = struct { dtype: Dtype, keys: Keys, index_rank: u32, step: Step, rounds: u32 };
        pub const Parameters = struct {
            tiles: Divisor,
            /// As in `Indices` of kernels/radix.zig, like `inner` and `extent`.
            lines: Divisor,
            xs: Address,
            counts: Address,
            target: Address,
            columns: u32,
            shift: u32,
            /// Unless 0, the target gets only this many columns of each row, and no keys.
            kept: u32,
            inner: u32,
            extent: u32,
            table: Table = .{},
        };
    };

    pub const scatter = struct {
        pub const Method = enum { lines, elements, search, tiles, sorted };
        pub const Constants = struct {
            dtype: Dtype,
            mode: table.ScatterMode,
            method: Method,
            index_rank: u32,
            source_rank: u32,
            /// The steps that a thread holds of a tile.
            rounds: u32,
        };
        pub const Parameters = struct {
            /// A block is `block_size` columns that share their indices.
            blocks: Divisor,
            classes: Divisor,
            block_size: Divisor,
            /// From `first_step` to `end_step`.
            steps: Divisor,
            target: Address,
            /// `[outer, blocks, size]` pairs of an index and its step.
            sorted: Address,
            fault: Address,
            items: u32,
            size: u32,
            inner: u32,
            extent: u32,
            first_step: u32,
            end_step: u32,
            guarded: bool,
            table: Table = .{},
        };
    };

    pub const product = struct {
        pub const has_tiers = true;
        pub const Factor = Block.Factor;
        pub const Packing = Block.Packing;
        pub const Form = enum { matrix, patches, taps, blocks };
        /// What is sorted by expert: the rows of the result, or the terms of its sums.
        pub const Routed = enum { nothing, rows, sums };
        pub const Operand = struct {
            form: Form,
            dtype: Dtype,
            along_k: bool,
            /// The elements of a line that one load can read: 1, 4 or on matrices of 16 bits 8.
            unit: u32,
            batch_rank: u32,
            /// Its lines are taken in `order`.
            gathered: bool,
        };
        /// How a convolution's patches map to pixels. Numbers that can be negative wrap.
        pub const Geometry = struct {
            grid_w: Divisor = .{},
            grid_h: Divisor = .{},
            channels: Divisor = .{},
            taps_w: Divisor = .{},
            image: Pair = .{},
            stride: Pair = .{},
            dilation: Pair = .{},
            origin: Pair = .{},
            tap_pitch: Pair = .{},
            out_pixel_pitch: Pair = .{},
        };
        pub const Constants = struct {
            a: Operand,
            b: Operand,
            tile: struct { m: u32, n: u32, k: u32 },
            /// The part of the tile that one thread, or one subgroup, holds.
            part: struct { m: u32, n: u32 },
            /// Rows of each part that pass through shared memory together on their way to the epilogue.
            drain_rows: u32,
            /// Calls of the epilogue whose loads are in flight together.
            drain_batch: u32,
            /// No step reaches past k. Only the cooperative tier gains by knowing.
            whole_steps: bool,
            /// Pairs of tiles in shared memory, in the plain tier. With two, a step needs one barrier and not two.
            stages: u32,
            /// Of the cooperative matrices, or 0.
            side: u32,
            /// It does nothing unless `alarm` is raised.
            stands_by: bool,
            routed: Routed,
            /// narrow.comp has made the first operand.
            a_has_gains: bool,
            block: Block,
        };
        pub const Parameters = struct {
            near_tiles: Divisor,
            far_tiles: Divisor,
            splits: Divisor,
            m: u32,
            n: u32,
            k: u32,
            split_size: u32,
            a_pitch: u32,
            b_pitch: u32,
            rows_are_near: bool,
            out_start: u32,
            out_pitch: u32,
            out_batch_pitch: u32,
            out_split_pitch: u32,
            out_image_pitch: u32,
            geometry: Geometry,
            alarm: Address,
            a_gains: Address,
            /// As `route` leaves them.
            order: Address,
            spans: Address,
            owners: Address,
            /// Rows in `order` for each line of the first operand.
            repeats: Divisor,
            table: Table = .{},
        };
    };

    pub const product_small = struct {
        /// Of the table of a launch that repeats. A thread brings each row's address.
        pub const most_step_rows: u32 = 128;
        pub const Constants = struct {
            x_dtype: Dtype,
            dtype: Dtype,
            /// Four terms can be read with one load.
            x_in_quads: bool,
            in_quads: bool,
            /// Of the weights.
            along_k: bool,
            rows: u32,
            team: u32,
            /// Fours of terms that a thread asks for together.
            rounds: u32,
            held: u32,
            taps: u32,
            /// No round reaches past k.
            fills_steps: bool,
            repeats: bool,
        };
        pub const Parameters = struct {
            row_tiles: Divisor,
            weights: Address,
            /// `[steps, step_rows]`, if it repeats.
            addresses: Address,
            m: u32,
            k: u32,
            items: u32,
            x_start: u32,
            x_pitch: u32,
            /// Of the weights.
            start: u32,
            column_pitch: u32,
            term_pitch: u32,
            steps: u32,
            step_rows: u32,
            table: Table = .{},
        };
    };

    pub const matvec = struct {
        pub const Factor = Block.Factor;
        pub const Packing = Block.Packing;
        pub const Constants = struct {
            x_dtype: Dtype,
            /// Of the weights: u8 for blocks.
            dtype: Dtype,
            block: Block,
            rows: u32,
            columns: u32,
            team: u32,
            pieces: u32,
            spacing: u32,
            taps: u32,
            by_integers: bool,
            /// In quads of shared memory: where the activations start, and from one unit's to the next.
            activations: u32,
            unit_pitch: u32,
            staged_steps: u32,
            /// A workgroup takes more than one step, and more than it can stage at once.
            loops: bool,
            restages: bool,
            /// A copy of the first step stages the activations while the weights are on their way.
            peels: bool,
            /// Workgroups differ in their rows, their expert or their part of k.
            is_cut: bool,
            /// No step has a thread without a unit.
            fills_steps: bool,
            has_runs: bool,
            norm: Norm,
        };
        /// An RMS norm of the activations, whose result is rounded to `dtype`. There is none if `team` is 0.
        pub const Norm = struct {
            team: u32 = 0,
            rounds: u32 = 1,
            has_gains: bool = false,
            gain_dtype: Dtype = .f32,
            dtype: Dtype = .f32,
        };
        pub const Parameters = struct {
            row_tiles: Divisor,
            item_tiles: Divisor,
            /// Items lie in runs. Their weights are `pitch` apart within one, and `run_pitch` from one to the next.
            item_run: Divisor,
            repeats: Divisor,
            xs: Address,
            gains: Address,
            /// Of the two taps.
            weights: Address,
            second_weights: Address,
            ids: Address,
            has_ids: bool,
            experts: u32,
            m: u32,
            k: u32,
            /// Of a row, and of a workgroup.
            items: u32,
            group_items: u32,
            split_size: u32,
            x_start: u32,
            x_pitch: u32,
            /// 1 over k.
            norm_share: f32,
            eps: f32,
            /// Of the weights, in elements of their dtype.
            start: u32,
            second_start: u32,
            pitch: u32,
            run_pitch: u32,
            expert_pitch: u32,
            table: Table = .{},
        };
    };

    pub const dequantize = struct {
        pub const Factor = Block.Factor;
        pub const Packing = Block.Packing;
        pub const Constants = struct { block: Block };
        pub const Parameters = struct {
            row_quads: Divisor,
            blocks: Address,
            ids: Address,
            has_ids: bool,
            items: u32,
            rows: u32,
            row_bytes: u32,
            table: Table = .{},
        };
    };

    pub const narrow = struct {
        pub const Constants = struct { dtype: Dtype };
        pub const Parameters = struct {
            xs: Address,
            /// `[rows, pitch]`, padded with zeros.
            halves: Address,
            /// The exponent of the factor that each row was given.
            gains: Address,
            rows: u32,
            columns: u32,
            pitch: u32,
            team_shift: u32,
        };
    };

    pub const pad_lines = struct {
        pub const Constants = struct { batch_rank: u32, unit: u32 };
        pub const Parameters = struct {
            line_units: Divisor,
            lines: Divisor,
            padded: Address,
            items: u32,
            /// Of the lines that are read: the elements from one to the next, and in each.
            pitch: u32,
            run: u32,
            table: Table = .{},
        };
    };

    pub const route = struct {
        pub const Constants = struct {};
        pub const Parameters = struct {
            tile_rows: Divisor,
            ids: Address,
            /// The rows, sorted.
            order: Address,
            /// For each tile, where its rows start and end in `order`, and its expert.
            spans: Address,
            owners: Address,
            rows: u32,
            experts: u32,
            /// Rows for each thread: a multiple of 4.
            run: u32,
        };
    };

    pub const attention = struct {
        pub const has_tiers = true;
        pub const Pass = enum { forward, query_grad, key_grad };
        pub const Mask = enum { none, keep, add };
        pub const Results = enum { both, first, pair };
        /// `[batch, heads, steps, width]`, strided.
        pub const Heads = struct {
            address: Address,
            start: u32,
            batch_stride: u32,
            head_stride: u32,
            step_stride: u32,
            last_stride: u32,
            /// Between the partial sums of a split launch.
            part_stride: u32,
        };
        pub const Constants = struct {
            pass: Pass,
            /// Of q and the output, and of k and v.
            dtype: Dtype,
            key_dtype: Dtype,
            mask: Mask,
            /// Chunks of a step can be read and written whole.
            aligned: bool,
            /// Query heads for each head of keys.
            group: u32,
            has_lengths: bool,
            has_starts: bool,
            has_window: bool,
            has_softcap: bool,
            has_dropout: bool,
            split: bool,
            joins_parts: bool,
            rows: u32,
            columns: u32,
            /// The two widths, rounded up.
            width: u32,
            value_width: u32,
            /// Elements of a step that the plain tier stages together, or that matrices sum in one launch. 0 is all.
            slice: u32,
            /// Which of its two results a pass over keys sums.
            results: Results,
            /// Of the cooperative matrices, or 0.
            side: u32,
            layout: @import("traits.zig").Layout,
            /// Matrices of columns that a subgroup works on at once, and tiles of columns in shared memory.
            step_blocks: u32,
            stages: u32,
            prefetches: bool,
            /// Rows whose scores' gradients are stored together, or 0 if none are.
            strip: u32,
        };
        pub const Parameters = struct {
            /// A head's scores are own * other^T, and their gradients come from own_pair * other_pair^T:
            /// q goes with the output's gradient, and k with v. The pairs have the value width.
            own: Heads,
            own_pair: Heads,
            other: Heads,
            other_pair: Heads,
            result: Heads,
            pair_result: Heads,
            mask: Heads,
            /// Heads of keys: those of this launch, from `first_head` on through the batch, and those of one entry.
            launch_heads: Divisor,
            heads: Divisor,
            row_tiles: Divisor,
            parts: Divisor,
            log_sums: Address,
            /// `[batch, queries, heads]`: each output row's product with its gradient.
            deltas: Address,
            lengths: Address,
            starts: Address,
            seeds: Address,
            /// `[batch, heads, queries, parts, 2]`: each part's largest score and its sum of weights.
            part_totals: Address,
            /// Where the launch joins its parts, how many of them each tile of rows has left in `part_totals`.
            counters: Address,
            /// The scores' gradients, in 16 bits.
            stored: Address,
            line_blocks: u32,
            /// Where in the width a slice of sums starts.
            first_summed: u32,
            first_head: u32,
            least_part: u32,
            /// Where the second plane of `log_sums` starts.
            pivots_at: u32,
            behind: i32,
            ahead: i32,
            queries: u32,
            keys: u32,
            width: u32,
            value_width: u32,
            kept_from: u32,
            kept_scale: f32,
            softcap: f32,
            scale: f32,
        };
    };

    pub const attention_stream = struct {
        pub const Pass = attention.Pass;
        pub const Mask = attention.Mask;
        pub const Results = attention.Results;
        pub const Constants = attention.Constants;
        pub const Parameters = attention.Parameters;
    };

    pub const attention_merge = attention_stream;

    pub const attention_stored = struct {
        pub const has_tiers = true;
        pub const lacks_plain_tier = true;
        pub const Pass = attention.Pass;
        pub const Mask = attention.Mask;
        pub const Results = attention.Results;
        pub const Constants = attention.Constants;
        pub const Parameters = attention.Parameters;
    };

    pub const layout = struct {
        pub const has_tiers = true;
        pub const lacks_plain_tier = true;
        pub const Constants = struct { dtype: Dtype, side: u32 };
        pub const Parameters = struct { places: Address };
    };
};

pub const Shader = std.meta.DeclEnum(entries);

pub fn Entry(comptime shader: Shader) type {
    return @field(entries, @tagName(shader));
}
