//! The integer microkernels: rounded activations by unpacked weights, with a lane for each column of the result.
//!
//! The sum over a group is exact, and then joins an f32 total. Every kernel here adds to that total in the same order,
//! so a row has the same bits whichever of them computes it.

const std = @import("std");
const formats = @import("../../../graph/formats.zig");
const dot = @import("../dot.zig");
const Job = @import("../job.zig").Job;
const simd = @import("../simd.zig");
const rounding = @import("rounding.zig");
const unpack = @import("unpack.zig");
const F = simd.F;
const I = simd.I;
const U = simd.U;
const Pair = rounding.Pair;
const Run = unpack.Run;
const Span = rounding.Span;
const lanes = simd.lanes;
const span_runs = rounding.span_runs;

/// With 32 registers, 6 by 2 integer sums and their totals fill 24. With 16, the totals of 4 by 2 stay in memory.
pub const strip_rows = if (simd.isa == .avx512 or simd.isa == .neon) 6 else 4;
pub const panel_vectors = 2;
pub const panel_columns = panel_vectors * lanes;

/// One span of a panel's columns. What is used of it takes about 20 KiB of the L1 cache, or half that with AVX2.
pub const Panel = struct {
    runs: [panel_vectors][span_runs]Run,
    widened: [panel_vectors][span_runs]WideRun,
};

/// A run whose codes have 16 bits: the even ones of each four, and then the odd ones.
const WideRun = struct {
    codes: [unpack.run_weights / 2]U,
    scales: [2]F,
    minimums: [2]F,

    inline fn of(comptime kind: Kind, run: *const Run) WideRun {
        const Shorts = @Vector(2 * lanes, u16);
        var wide: WideRun = undefined;
        inline for (run.codes, 0..) |codes, step| {
            wide.codes[2 * step] = codes & simd.words(0x00ff_00ff);
            wide.codes[2 * step + 1] = @bitCast(@as(Shorts, @bitCast(codes)) >> @splat(8));
        }
        inline for (0..kind.groups) |group| {
            wide.scales[group] = run.scales[group];
            if (kind.has_minimum) wide.minimums[group] = run.minimums[group];
        }
        return wide;
    }
};

/// How four codes are multiplied by four and added up.
const Method = enum {
    vnni,
    sdot,
    /// Arm without its dot product.
    widening,
    /// `pmaddubsw`, whose sums of two have 16 bits. Small quants can be added up for a while in those.
    narrow,
    /// The same for large quants, by `graded` activations. Sums of four are widened by the `pmaddwd` that applies their
    /// grades: 5 instructions for the 8 of `wide`.
    graded,
    /// `pmaddwd` alone, which is all that SSE2 has. Activations then have 16 bits at no further cost.
    wide,
};

/// All that a microkernel depends on, so that formats share them.
const Kind = struct {
    method: Method,
    groups: u32,
    has_minimum: bool,
    /// The parts of a run that are summed apart: its groups, or halves that keep `narrow` sums from overflowing.
    parts: u32,

    fn of(coding: unpack.Coding, extended: bool) Kind {
        var kind: Kind = .{
            .method = if (simd.isa == .neon) (if (extended) .sdot else .widening) else if (extended) .vnni else .wide,
            .groups = coding.groups,
            .has_minimum = coding.has_minimum,
            .parts = coding.groups,
        };
        // A 16-bit lane sums 16 products in a whole run.
        const fitting = std.math.maxInt(i16) / (std.math.maxInt(i8) * coding.magnitude);
        if (kind.method == .wide and simd.isa != .baseline) {
            kind.method = if (fitting >= 8) .narrow else .graded;
            if (kind.method == .narrow and fitting < 16) kind.parts = 2;
        }
        return kind;
    }
};

/// One span of some rows by a panel.
pub const Step = struct {
    rows: []const [*]const Pair,
    /// Which pair of each row, and how many runs it has.
    pair: usize,
    runs: usize,
    panel: *Panel,
    /// The products are added to these. Their rows are `pitch` apart.
    totals: [*]f32,
    pitch: usize,
    /// Weights to prefetch meanwhile.
    ahead: usize,
    ahead_bytes: usize,
};

/// One row's products with `lanes` rows of blocks. As many bytes as it reads are prefetched from `ahead` on.
const Stream = fn (row: [*]const Pair, weights: *const unpack.Rows, runs: usize, ahead: usize) F;

/// The code for one format on this processor.
pub const Routines = struct {
    form: rounding.Form,
    unpack: *const unpack.Unpack,
    multiply: *const fn (step: *const Step) void,
    /// Each is larger than an unpacker, so older processors have one only where it gains most.
    stream: ?*const Stream,

    pub fn of(job: *const Job, format: formats.Format) Routines {
        switch (format) {
            inline else => |known| {
                const extended = job.has(.avx2_vnni) or job.has(.avx512_vnni) or job.has(.neon_dotprod);
                if (extended) return select(known, true);
                return select(known, false);
            },
        }
    }

    fn select(comptime format: formats.Format, comptime extended: bool) Routines {
        const coding = comptime unpack.Coding.of(format);
        const kind = comptime Kind.of(coding, extended);
        if (kind.has_minimum and coding.bias != 0) @compileError("a run has terms for a bias or for a minimum");
        const is_streamed = extended or simd.isa == .avx2 or kind.method == .graded;
        return .{
            .form = .{
                .codes = if (kind.method == .wide) .shorts else if (kind.method == .graded) .graded else .bytes,
                .parts = if (kind.has_minimum) kind.groups else kind.parts,
                .terms = if (kind.has_minimum) .minimum else if (kind.method == .narrow) .bias_by_pairs else .bias,
                .bias = coding.bias,
                .tolerance = rounding.tolerance,
            },
            .unpack = unpack.unpackerOf(format),
            .multiply = Kernels(kind.method, kind.groups, kind.has_minimum, kind.parts).multiply,
            .stream = if (is_streamed) Streamer(format, kind).stream else null,
        };
    }
};

fn Streamer(comptime format: formats.Format, comptime kind: Kind) type {
    return struct {
        /// As `unpack` and then `multiply`, but the codes never leave the registers.
        fn stream(row: [*]const Pair, weights: *const unpack.Rows, runs: usize, ahead: usize) F {
            @setEvalBranchQuota(400_000);
            simd.alignStack();
            const coding = comptime unpack.Coding.of(format);
            var total = simd.zero;
            var remainders = simd.zero;
            var done: usize = 0;
            while (done < runs) : (done += unpack.chunk_runs) {
                var chunk: unpack.Chunk(format) = .of(weights, done);
                const pair = &row[done / span_runs];
                const column = done % span_runs;
                const refined = pair.refined >> @intCast(column);
                inline for (0..unpack.chunk_runs) |index| {
                    if (coding.block_runs == 1 and done + index == runs) break;
                    unpack.prefetchShare(format, done, runs, index, ahead, lanes, 4);
                    const run = chunk.run(index);
                    addRun(kind, 1, 1, .{&pair.first}, column + index, .{&run}, @ptrCast(&total));
                    if (refined >> index & 1 != 0) {
                        @branchHint(.unlikely);
                        addRun(kind, 1, 1, .{&pair.second}, column + index, .{&run}, @ptrCast(&remainders));
                    }
                }
                if (column != 0 or done + unpack.chunk_runs >= runs) {
                    if (pair.refined != 0) total += remainders;
                    remainders = simd.zero;
                }
            }
            return total;
        }
    };
}

fn Kernels(comptime method: Method, comptime groups: u32, comptime has_minimum: bool, comptime parts: u32) type {
    const kind: Kind = .{ .method = method, .groups = groups, .has_minimum = has_minimum, .parts = parts };
    const Totals = [panel_vectors]F;
    return struct {
        /// The panel stays in the L1 cache while strips of rows stream past.
        fn multiply(step: *const Step) void {
            if (method == .wide) for (&step.panel.widened, &step.panel.runs) |*to, *from| {
                for (to[0..step.runs], from[0..step.runs]) |*wide, *run| wide.* = .of(kind, run);
            };
            const strips = simd.divCeil(step.rows.len, strip_rows);
            const pace = simd.divCeil(step.ahead_bytes, strips * step.runs);
            var done: usize = 0;
            for (0..strips) |index| {
                const remaining = step.rows.len - done;
                // One or two rows on their own would leave the multipliers waiting.
                const halves = remaining > strip_rows and remaining <= strip_rows + 2;
                const count: usize = if (halves) remaining / 2 else @min(strip_rows, remaining);
                const ahead = step.ahead + index * step.runs * pace;
                switch (count) {
                    inline 1...strip_rows => |known| strip(known, step, done, ahead, pace),
                    else => unreachable,
                }
                if (method != .wide) for (done..done + count) |row| {
                    const pair = &step.rows[row][step.pair];
                    if (pair.refined != 0) refine(pair, step.panel, totalsOf(step, row));
                };
                done += count;
            }
        }

        inline fn totalsOf(step: *const Step, row: usize) *Totals {
            return @ptrCast(@alignCast(step.totals + row * step.pitch));
        }

        /// Prefetches `pace` bytes of weights for each run.
        noinline fn strip(comptime count: usize, step: *const Step, first: usize, ahead: usize, pace: usize) void {
            @setEvalBranchQuota(100_000);
            simd.alignStack();
            var spans: [count]*const Span = undefined;
            var totals: [count]Totals = undefined;
            inline for (&spans, &totals, 0..) |*span, *row_totals, row| {
                span.* = &step.rows[first + row][step.pair].first;
                row_totals.* = totalsOf(step, first + row).*;
            }
            const weights = if (method == .wide) &step.panel.widened else &step.panel.runs;
            const next = step.rows[first + count ..][0..@min(strip_rows, step.rows.len - first - count)];
            var fetched = ahead;
            for (0..step.runs) |run| {
                while (fetched < ahead + (run + 1) * pace) : (fetched += 64) {
                    simd.prefetch(fetched);
                    simd.keepLoop();
                }
                if (run / 2 < next.len) prefetchHalf(&next[run / 2][step.pair], run % 2);
                addRun(kind, count, panel_vectors, spans, run, .{ &weights[0][run], &weights[1][run] }, &totals);
            }
            inline for (totals, 0..) |row_totals, row| totalsOf(step, first + row).* = row_totals;
        }

        inline fn prefetchHalf(pair: *const Pair, half: usize) void {
            const lines = comptime simd.divCeil(switch (method) {
                .wide => @sizeOf(Pair),
                .graded => @offsetOf(Pair, "second"),
                else => @offsetOf(Pair, "first") + @offsetOf(Span, "grades"),
            }, 128);
            const start = @as([*]const u8, @ptrCast(pair)) + half * lines * 64;
            inline for (0..lines) |line| @prefetch(start + line * 64, .{});
        }

        noinline fn refine(pair: *const Pair, panel: *const Panel, totals: *Totals) void {
            @setEvalBranchQuota(100_000);
            var remainders: Totals = @splat(simd.zero);
            var refined = pair.refined;
            while (refined != 0) : (refined &= refined - 1) {
                const run: usize = @ctz(refined);
                const weights = .{ &panel.runs[0][run], &panel.runs[1][run] };
                addRun(kind, 1, panel_vectors, .{&pair.second}, run, weights, @ptrCast(&remainders));
            }
            inline for (totals, remainders) |*total, remainder| total.* += remainder;
        }
    };
}

/// Adds the products of column `run` of each span with each run of weights.
inline fn addRun(
    comptime kind: Kind,
    comptime rows: usize,
    comptime vectors: usize,
    spans: [rows]*const Span,
    run: usize,
    weights: [vectors]*const if (kind.method == .wide) WideRun else Run,
    totals: *[rows][vectors]F,
) void {
    @setRuntimeSafety(false);
    // Of four codes. With two, the second is in the span that follows.
    const words = if (kind.method == .wide) 2 else 1;
    const steps = unpack.run_weights / 4 * words / kind.parts;
    const group_parts = kind.parts / kind.groups;
    inline for (0..kind.groups) |group| {
        var exact: [rows][vectors]I = @splat(@splat(@splat(0)));
        inline for (group * group_parts..(group + 1) * group_parts) |part| {
            var sums: [rows][vectors]I = undefined;
            inline for (&sums, spans) |*row_sums, span| {
                row_sums.* = @splat(@bitCast(simd.words(if (kind.has_minimum) 0 else span.terms[part][run])));
            }
            inline for (part * steps..(part + 1) * steps) |step| {
                if (kind.method == .graded) {
                    if (step % 2 == 0) addGraded(&sums, spans, run, weights, step);
                    continue;
                }
                var codes: [vectors]U = undefined;
                inline for (&codes, weights) |*vector, from| vector.* = from.codes[step];
                inline for (&sums, spans) |*row_sums, span| {
                    const word = @as([*]const Span, @ptrCast(span))[step % words].codes[step / words][run];
                    const is_first = kind.has_minimum and step == part * steps;
                    inline for (row_sums, codes) |*sum, vector| sum.* = if (is_first and kind.method == .narrow)
                        dot.firstBytePairs(vector, simd.words(word))
                    else
                        addProducts(kind.method, sum.*, vector, word);
                }
            }
            inline for (&exact, sums) |*row_exact, row_sums| inline for (row_exact, row_sums) |*whole, sum| {
                whole.* +%= if (kind.method == .narrow) dot.shorts(@bitCast(sum), simd.words(0x1_0001)) else sum;
            };
        }
        inline for (totals, exact, spans) |*row_totals, row_exact, span| {
            const scale = simd.splat(span.scales[run]);
            inline for (row_totals, row_exact, weights) |*total, sum, from| {
                total.* = simd.mulAdd(@as(F, @floatFromInt(sum)), from.scales[group] * scale, total.*);
                if (!kind.has_minimum) continue;
                total.* = simd.mulAdd(from.minimums[group], simd.splat(@bitCast(span.terms[group][run])), total.*);
            }
        }
    }
}

/// Takes word `step` of the codes, and the next.
inline fn addGraded(sums: anytype, spans: anytype, run: usize, weights: anytype, comptime step: usize) void {
    @setRuntimeSafety(false);
    var codes: [weights.len][2]U = undefined;
    inline for (&codes, weights) |*vectors, from| vectors.* = from.codes[step..][0..2].*;
    inline for (sums, spans) |*row_sums, span| {
        var fours: [weights.len]I = undefined;
        const first, const second = .{ span.codes[step][run], span.codes[step + 1][run] };
        inline for (&fours, codes) |*sum, own| sum.* = dot.firstBytePairs(own[0], simd.words(first));
        inline for (&fours, codes) |*sum, own| sum.* = addProducts(.graded, sum.*, own[1], second);
        const grades = simd.words(span.grades[step / 2][run]);
        inline for (row_sums, fours) |*sum, four| sum.* = dot.addShorts(sum.*, @bitCast(four), grades);
    }
}

inline fn addProducts(comptime method: Method, sum: I, weights: U, activations: u32) I {
    const spread = simd.words(activations);
    return switch (method) {
        .vnni => dot.unsignedBytes(sum, weights, spread),
        .sdot => dot.signedBytes(sum, weights, spread),
        .widening => dot.signedBytesByWidening(sum, weights, spread),
        .narrow, .graded => dot.bytePairs(sum, weights, spread),
        .wide => dot.addShorts(sum, weights, spread),
    };
}
