//! Rounds rows of activations to integers, with a scale for each run of 32.
//!
//! Eight bits leave a squared error of 3e-5 of a normal row, but more where a few values stand out. So the error of
//! each run is measured, and the worst runs are refined by a second term, their remainder rounded in the same way,
//! until the row is within `tolerance`, both as it stands and with each value weighed by the energy of the weights that
//! it meets. Each lane works on a run of its own, so that little is added up across lanes.

const std = @import("std");
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const unpack = @import("unpack.zig");
const F = simd.F;
const I = simd.I;
const U = simd.U;
const lanes = simd.lanes;
const run_weights = unpack.run_weights;
const splat = simd.splat;

/// The squared error that a row may keep, as a share of its energy. The results' own error scatters about this.
pub const tolerance = 4e-5;

/// Runs that are multiplied together. Sums are cut here on every path, so a row's bits are the same on all.
pub const span_runs = 16;
/// Runs whose errors are weighed together.
const section_runs = 512;

/// 512 activations, with a column for each run.
pub const Span = extern struct {
    scales: [span_runs]f32,
    /// What makes up for the weights' bias or minimum in each half of a run, or in all of it: see `Form.terms`.
    terms: [2][span_runs]u32,
    /// Four bytes to a word. With 16 bits these are the first and third of each four.
    codes: [run_weights / 4][span_runs]u32,
    /// Of `graded` codes, for each two words: as i16, the grade of their first halves and that of their second.
    grades: [if (may_grade) run_weights / 8 else 0][span_runs]u32,
};

/// Only `pmaddubsw` calls for grades.
const may_grade = simd.isa == .avx2 or simd.isa == .avx512;

pub const Pair = extern struct {
    /// The power of two that the row was divided by, or NaN if it has a value that is not finite.
    factor: f32,
    /// A bit for each run.
    refined: u16,
    first: Span align(64),
    /// The remainders of the `refined` runs. With 16 bits there are none, and its codes are the others of each four.
    second: Span,
};

/// What the microkernel wants.
pub const Form = struct {
    codes: enum {
        bytes,
        /// Bytes that count in a whole multiple of the scale, their grade. Four of them share a grade, and it keeps
        /// their positive ones to a sum of 128, and their negative ones too. Their products with any unsigned bytes
        /// then add up within 16 bits.
        graded,
        shorts,
    },
    /// The parts of a run that have a term each: 1 or 2.
    parts: u32,
    terms: enum {
        /// As f32, minus the sum of the rounded values.
        minimum,
        /// As i32, the sum of the codes times minus the bias.
        bias,
        /// The same as two i16, for the first and the last two of each four codes. They may wrap around.
        bias_by_pairs,
    },
    bias: i32,
    /// The share of the energy that the error may be.
    tolerance: f32,
    /// Of the weights' columns, as `load` lays them out.
    energies: ?[*]const Batch = null,
};

pub fn pairsOf(k: usize) usize {
    return simd.divCeil(k, span_runs * run_weights);
}

/// The values of `lanes` runs.
pub const Batch = [run_weights]F;
pub const Room = struct { batches: [section_runs / lanes]Batch, outcomes: [section_runs / lanes]Outcome };

pub fn roundRow(to: [*]Pair, row: Floats, k: usize, form: *const Form, room: *Room) void {
    const factor = factorOf(row, k);
    for (to[0..pairsOf(k)]) |*pair| {
        pair.refined = 0;
        pair.factor = factor;
    }
    const runs = k / run_weights;
    var first: usize = 0;
    while (first < runs) : (first += section_runs) {
        const section = row.from(first * run_weights);
        var own = form.*;
        if (form.energies) |energies| own.energies = energies + first / lanes;
        roundSection(to + first / span_runs, section, @min(section_runs, runs - first), 1 / factor, &own, room);
    }
}

/// Bringing the row's largest value near 1 keeps squares, and products of scales, within the range of floats.
fn factorOf(row: Floats, k: usize) f32 {
    var largest: I = @splat(0);
    var i: usize = 0;
    while (i < k) : (i += lanes) largest = @max(largest, @as(I, @bitCast(@abs(row.load(i)))));
    const exponent = @reduce(.Max, largest) >> 23;
    return if (exponent == 0xff) std.math.nan(f32) else @bitCast(std.math.clamp(exponent, 1, 253) << 23);
}

/// What rounding did to each of `lanes` runs.
const Outcome = struct {
    squared_error: F,
    /// The sum of the errors.
    drift: F,
    /// Of the rounded values: their sum, and the sum of their squares.
    sum: F,
    energy: F,
    /// The energy about the mean, which weights that sum to nothing cancel.
    spread: F,
    /// The same two measures, with each value weighed by the energy of its column.
    weighed_error: F = simd.zero,
    weighed_spread: F = simd.zero,
};

fn roundSection(to: [*]Pair, values: Floats, runs: usize, gain: f32, form: *const Form, room: *Room) void {
    const outcomes = room.outcomes[0..simd.divCeil(runs, lanes)];
    for (outcomes, 0..) |*outcome, index| {
        const run = index * lanes;
        const batch = &room.batches[index];
        load(batch, values.from(run * run_weights), runs - run, gain);
        const given = batch.*;
        const pair = &to[run / span_runs];
        outcome.* = roundBatch(batch, &pair.first, &pair.second, run % span_runs, form);
        if (form.energies) |energies| weigh(outcome, &given, batch, &energies[index]);
    }
    if (form.codes == .shorts) return;

    const energy = ordinaryEnergy(outcomes, "spread");
    if (form.energies != null) {
        const rate = splat(energy / ordinaryEnergy(outcomes, "weighed_spread"));
        for (outcomes) |*each| {
            each.squared_error = simd.larger(each.weighed_error * rate, each.squared_error);
            each.energy = simd.larger(each.weighed_spread * rate, each.energy);
        }
    }
    const budget = form.tolerance * energy;
    var limit = limitFor(outcomes, budget);
    if (!cancelDrift(to, outcomes, limit, budget / 4, form)) limit = 0;
    for (outcomes, 0..) |*outcome, index| {
        const refined: @Int(.unsigned, lanes) = @bitCast(outcome.squared_error > splat(limit));
        if (refined == 0) continue;
        const pair = &to[index * lanes / span_runs];
        const column = index * lanes % span_runs;
        pair.refined |= @as(u16, refined) << @intCast(column);
        _ = roundBatch(&room.batches[index], &pair.second, &pair.second, column, form);
    }
}

fn weigh(outcome: *Outcome, values: *const Batch, remainders: *const Batch, energies: *const Batch) void {
    const mean = outcome.sum * splat((1.0 - 1e-3) / @as(f32, run_weights));
    var errors = simd.zero;
    var spread = simd.zero;
    var whole = simd.zero;
    for (values, remainders, energies) |value, remainder, energy| {
        errors = simd.mulAdd(remainder * remainder, energy, errors);
        spread = simd.mulAdd((value - mean) * (value - mean), energy, spread);
        whole = simd.mulAdd(value * value, energy, whole);
    }
    outcome.weighed_error = errors;
    // The mean may come from a value that the weights ignore.
    outcome.weighed_spread = simd.smaller(spread, whole);
}

/// Weights with a mean carry the sum of a row's errors into all its results alike, where it does not average out. So
/// the scales of the runs within `limit` are nudged to make that sum 0. False if that would add more error than
/// `budget`.
fn cancelDrift(to: [*]Pair, outcomes: []const Outcome, limit: f32, budget: f32, form: *const Form) bool {
    var drift = simd.zero;
    var effect = simd.zero;
    var cost = simd.zero;
    for (outcomes) |*outcome| {
        const nudge = nudgeOf(outcome, limit);
        drift += simd.select(outcome.squared_error <= splat(limit), outcome.drift, simd.zero);
        effect += nudge * outcome.sum;
        cost += nudge * nudge * outcome.energy;
    }
    if (simd.sum(drift) == 0) return true;
    const size = simd.sum(drift) / simd.sum(effect);
    if (!(size * size * simd.sum(cost) <= budget)) return false;
    for (outcomes, 0..) |*outcome, index| {
        const span = &to[index * lanes / span_runs].first;
        const change = splat(1) + splat(size) * nudgeOf(outcome, limit);
        const lists = [_][*]f32{ &span.scales, @ptrCast(&span.terms[0]), @ptrCast(&span.terms[1]) };
        for (lists[0..if (form.terms == .minimum) 3 else 1]) |list| {
            const place = list + index * lanes % span_runs;
            simd.store(place, simd.load(place) * change);
        }
    }
    return true;
}

/// The relative changes of scale that move the sum furthest for the error that they add, beside each run's own.
inline fn nudgeOf(outcome: *const Outcome, limit: f32) F {
    const counts = (outcome.squared_error <= splat(limit)) & (outcome.energy > simd.zero);
    return simd.select(counts, outcome.squared_error / outcome.energy * outcome.sum, simd.zero);
}

/// Lanes past `runs` get zeros.
pub fn load(batch: *Batch, values: Floats, runs: usize, gain: f32) void {
    for (0..run_weights / lanes) |part| {
        const square = batch[part * lanes ..][0..lanes];
        for (square, 0..) |*vector, run| {
            vector.* = if (run < runs) values.load(run * run_weights + part * lanes) * splat(gain) else simd.zero;
        }
        simd.transpose(square);
    }
}

/// Adding this leaves the nearest integer in the low bits.
const shifter = splat(0x1.8p23);
/// Rounding adds at most 2 to the sum of four values, which leaves it below 129.
const max_reach = 126.9;
/// Keeps the sum of a run's graded codes below 2^22, as `shifter` needs.
const max_grade = 4095;

/// Of the four values that share a grade, the sum of the positive ones or that of the negative ones: the larger.
inline fn reachOf(batch: *const Batch, eight: usize, half: usize) F {
    const a, const b = batch[8 * eight + 2 * half ..][0..2].*;
    const c, const d = batch[8 * eight + 2 * half + 4 ..][0..2].*;
    return (@abs(a) + @abs(b) + @abs(c) + @abs(d) + @abs(a + b + c + d)) * splat(0.5);
}

/// Leaves the remainders in `batch`.
fn roundBatch(batch: *Batch, span: *Span, others: *Span, column: usize, form: *const Form) Outcome {
    const is_graded = may_grade and form.codes == .graded;
    var largest = splat(0x1p-60);
    if (is_graded) {
        for (0..run_weights / 4) |four| largest = simd.larger(reachOf(batch, four / 2, four % 2), largest);
    } else for (batch) |value| largest = simd.larger(@abs(value), largest);
    const top = splat(switch (form.codes) {
        .bytes => std.math.maxInt(i8),
        .graded => max_reach * (max_grade - 1),
        .shorts => std.math.maxInt(i16),
    });
    const scale = largest / top;
    const gain = top / largest;
    simd.store(span.scales[column..].ptr, scale);

    var grades: [2]F = @splat(splat(1));
    var gains: [2]F = @splat(gain);
    var squared_error = simd.zero;
    var drift = simd.zero;
    var squares = simd.zero;
    var sums: [2][2]F = @splat(@splat(simd.zero));
    for (0..run_weights / 4) |step| {
        if (is_graded and step % 2 == 0) {
            inline for (&grades, &gains, 0..) |*grade, *own_gain, half| {
                const least = reachOf(batch, step / 2, half) * gain * splat(1.0 / max_reach);
                grade.* = simd.larger(least + splat(0.5) + shifter - shifter, splat(1));
                own_gain.* = gain / grade.*;
            }
            const both = join(16, @bitCast(grades[0] + shifter), @bitCast(grades[1] + shifter));
            simd.store(span.grades[step / 2][column..].ptr, both);
        }
        var codes: [4]U = undefined;
        inline for (&codes, batch[4 * step ..][0..4], 0..) |*code, *value, i| {
            const shifted = simd.mulAdd(value.*, gains[i / 2], shifter);
            const rounded = (shifted - shifter) * grades[i / 2];
            code.* = @bitCast(shifted);
            value.* = simd.mulAdd(-rounded, scale, value.*);
            squared_error = simd.mulAdd(value.*, value.*, squared_error);
            drift += value.*;
            squares = simd.mulAdd(rounded, rounded, squares);
            sums[step * form.parts / 8][i / 2] += rounded;
        }
        if (form.codes == .shorts) {
            simd.store(span.codes[step][column..].ptr, join(16, codes[0], codes[2]));
            simd.store(others.codes[step][column..].ptr, join(16, codes[1], codes[3]));
        } else {
            const bytes = join(16, join(8, codes[0], codes[1]), join(8, codes[2], codes[3]));
            simd.store(span.codes[step][column..].ptr, bytes);
        }
    }
    for (&span.terms, sums) |*terms, pairs| simd.store(terms[column..].ptr, switch (form.terms) {
        .minimum => @bitCast(-scale * (pairs[0] + pairs[1])),
        .bias => unbiasing(pairs[0] + pairs[1], form.bias),
        .bias_by_pairs => join(16, unbiasing(pairs[0], form.bias), unbiasing(pairs[1], form.bias)),
    });
    const sum = sums[0][0] + sums[0][1] + sums[1][0] + sums[1][1];
    // A trace of the mean stays in, so that a constant row is not taken for one with no energy.
    const spread = squares - sum * sum * splat((1.0 - 1e-6) / @as(f32, run_weights));
    return .{
        .squared_error = squared_error,
        .drift = drift,
        .sum = sum * scale,
        .energy = squares * scale * scale,
        .spread = spread * scale * scale,
    };
}

/// The low `bits` of `low`, with `high` above them.
inline fn join(comptime bits: u5, low: U, high: U) U {
    return low & simd.words((1 << bits) - 1) | high << @splat(bits);
}

inline fn unbiasing(sum: F, bias: i32) U {
    const whole = @as(I, @bitCast(sum + shifter)) -% @as(I, @bitCast(shifter));
    return @bitCast(whole *% simd.ints(-bias));
}

/// The energy of the runs, less what weights may ignore. Each is held to 8 times their geometric mean, because models
/// have channels far above the rest, and the weights that meet those may be as far below.
fn ordinaryEnergy(outcomes: []const Outcome, comptime measure: []const u8) f32 {
    var logarithms = simd.zero;
    var count = simd.zero;
    for (outcomes) |*outcome| {
        const spread = @field(outcome, measure);
        const counts = spread > simd.zero;
        // The bits of a float are nearly its logarithm.
        logarithms += simd.select(counts, @as(F, @floatFromInt(@as(I, @bitCast(spread)))), simd.zero);
        count += simd.select(counts, splat(1), simd.zero);
    }
    const mean: f32 = @bitCast(@as(i32, @intFromFloat(simd.sum(logarithms) / @max(1, simd.sum(count)))));
    var total = simd.zero;
    for (outcomes) |*outcome| total += simd.smaller(@field(outcome, measure), splat(8 * mean));
    return simd.sum(total);
}

/// Nearly the highest limit such that the errors up to it add up to no more than `budget`.
fn limitFor(outcomes: []const Outcome, budget: f32) f32 {
    if (!(errorUpTo(outcomes, simd.infinity) > budget)) return simd.infinity;
    // The answer is at most the budget, and at least an equal share of it. Each round halves the ratio's logarithm.
    var limit = budget / section_runs;
    var ratio: f32 = section_runs;
    for (0..8) |_| {
        ratio = @sqrt(ratio);
        if (errorUpTo(outcomes, limit * ratio) <= budget) limit *= ratio;
    }
    return limit;
}

fn errorUpTo(outcomes: []const Outcome, limit: f32) f32 {
    var total = simd.zero;
    for (outcomes) |*each| total += simd.select(each.squared_error <= splat(limit), each.squared_error, simd.zero);
    return simd.sum(total);
}
