//! Launches shaders/fourier.comp: once for rows that fit shared memory, and otherwise once for every 256-fold or so.
//! A length with a larger prime factor than the shader takes becomes a convolution, by Bluestein's method.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const fail = @import("../../system/failure.zig").fail;
const shader = @import("../shaders.zig").entries.fourier;
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// The numbers that a workgroup takes, unless one row has more. They fill the least shared memory.
const tile_size = 2048;
const longest_whole = 6144;
/// Of one pass among several. A tile then reads 64 bytes together.
const largest_radix = tile_size / 8;
/// Rows that need scratch are taken about this many numbers at a time.
const most_numbers = 1 << 24;
/// The convolution's sizes must fit a word.
const longest_chirped = 1 << 28;

/// The rows that a transform reads or writes, and what they are multiplied by on the way.
const Rows = struct {
    region: kernel.Region,
    form: shader.Form = .complex,
    /// Of the signal. A chirped one is padded or cut to the length of the transform.
    size: u32,
    weights: shader.Weights = .none,
    weights_at: Address = .none,

    fn from(rows: Rows, first: u32) Rows {
        var later = rows;
        later.region.offset += @as(u64, first) * switch (rows.form) {
            .real => @as(u64, rows.size) * 4,
            .complex, .paired => @as(u64, rows.size) * 8,
            .half => @as(u64, rows.size / 2 + 1) * 8,
            .folded => @as(u64, rows.size + 1) * 8,
        };
        return later;
    }

    fn times(rows: Rows, weights: shader.Weights, at: Rows) Rows {
        var weighted = rows;
        weighted.weights, weighted.weights_at = .{ weights, .of(at.region) };
        return weighted;
    }

    fn scratch(launcher: *Launcher, count: u32, size: u32) Rows {
        return .{ .region = launcher.scratch(.i64, count * size).region(), .size = size };
    }
};

const Transform = struct { rows: u32, size: u32, direction: f32, scale: f32 = 1, source: Rows, target: Rows };

pub fn lower(launcher: *Launcher, work: kernel.WorkOf(.fourier)) Error!void {
    const length, const half = .{ work.length, work.length / 2 };
    // Pairs of real samples pass for complex numbers.
    const folds = work.real and length % 2 == 0 and isSmooth(half);
    const size = if (folds) half else length;
    const signal: shader.Form = if (work.real and !folds) .real else .complex;
    const spectrum: shader.Form = if (folds) .folded else if (work.real) .half else .complex;
    const all: Transform = .{
        .rows = work.rows,
        .size = size,
        .direction = if (work.inverse) 1 else -1,
        .scale = if (work.inverse) 1 / @as(f32, @floatFromInt(length)) else if (folds) 0.5 else 1,
        .source = .{ .region = work.x.region, .size = size, .form = if (work.inverse) spectrum else signal },
        .target = .{ .region = work.out.region, .size = size, .form = if (work.inverse) signal else spectrum },
    };
    if (isWhole(launcher, size)) return transform(launcher, all);
    if (!isSmooth(size) and size > longest_chirped) {
        if (launcher.output == null) return;
        return fail(error.InvalidGraph, "only the CPU transforms {d} samples", .{length});
    }

    const chirp: ?Chirp = if (isSmooth(size)) null else try .of(launcher, all);
    const numbers: u32 = @min(most_numbers, launcher.traits.largest_allocation / 64);
    const most_rows = @max(1, numbers / if (chirp) |made| made.values.size else size);
    var first: u32 = 0;
    while (first < all.rows) : (first += most_rows) {
        if (first > 0) launcher.barrier();
        var some = all;
        some.rows = @min(most_rows, all.rows - first);
        some.source, some.target = .{ all.source.from(first), all.target.from(first) };
        try if (chirp) |made| made.convolve(launcher, some) else transform(launcher, some);
    }
}

/// A transform is a convolution with a chirp between two products with its conjugate, since
/// 2jk = j^2 + k^2 - (j - k)^2.
const Chirp = struct {
    values: Rows,
    spectrum: Rows,

    fn of(launcher: *Launcher, whole: Transform) Error!Chirp {
        const bins = if (whole.target.form == .half) whole.size / 2 + 1 else whole.size;
        const least = whole.size + bins - 1;
        const size = std.mem.alignForward(u32, least, std.math.floorPowerOfTwo(u32, least) / 4);
        const chirp: Chirp = .{ .values = .scratch(launcher, 1, size), .spectrum = .scratch(launcher, 1, size) };
        try launcher.launch(.chirp, launcher.threadEach(size, 1), .{}, .{
            .target = .of(chirp.values.region),
            .size = size,
            .samples = whole.size,
            .bins = bins,
            .direction = -whole.direction,
        });
        launcher.barrier();
        try transform(launcher, .{
            .rows = 1,
            .size = size,
            .direction = -1,
            .source = chirp.values,
            .target = chirp.spectrum,
        });
        launcher.barrier();
        return chirp;
    }

    fn convolve(chirp: Chirp, launcher: *Launcher, whole: Transform) Error!void {
        const size, const scratch_end = .{ chirp.values.size, launcher.scratch_end };
        defer launcher.scratch_end = scratch_end;
        const spectra: Rows = .scratch(launcher, whole.rows, size);
        try transform(launcher, .{
            .rows = whole.rows,
            .size = size,
            .direction = -1,
            .source = whole.source.times(.chirp, chirp.values),
            .target = spectra,
        });
        launcher.barrier();
        try transform(launcher, .{
            .rows = whole.rows,
            .size = size,
            .direction = 1,
            .scale = whole.scale / @as(f32, @floatFromInt(size)),
            .source = spectra.times(.filter, chirp.spectrum),
            .target = whole.target.times(.chirp, chirp.values),
        });
    }
};

/// Its scratch is free again after the next barrier.
fn transform(launcher: *Launcher, whole: Transform) Error!void {
    const scratch_end = launcher.scratch_end;
    defer launcher.scratch_end = scratch_end;
    var spares: [2]?Rows = @splat(null);
    var pass, var span: u32 = .{ whole, 1 };
    for (0..32) |index| {
        const rest = whole.size / span;
        const factors: Factors = .of(rest, if (isWhole(launcher, whole.size)) rest else largest_radix);
        // To part the spectra of pairs takes all of a row, and so one more launch after several passes.
        const unfolds = whole.target.form == .folded and factors.radix < whole.size;
        const is_last, const spare = .{ factors.radix == rest and !unfolds, &spares[index % 2] };
        if (!is_last and spare.* == null) spare.* = .scratch(launcher, whole.rows, whole.size);
        pass.target = if (is_last) whole.target else spare.*.?;
        pass.scale = if (is_last) whole.scale else 1;
        try launch(launcher, pass, factors, span);
        if (is_last) return;
        launcher.barrier();
        pass.source = pass.target;
        span *= factors.radix;
        if (span == whole.size) break;
    }
    pass.source.form, pass.scale = .{ .paired, whole.scale };
    pass.target = .{ .region = whole.target.region, .form = .half, .size = 2 * whole.size };
    try launch(launcher, pass, .{}, 1);
}

fn launch(launcher: *Launcher, pass: Transform, factors: Factors, span: u32) Error!void {
    const lines = @max(1, tile_size / @max(factors.radix, 2));
    const row_items = if (pass.source.form == .paired) pass.size + 1 else pass.size / factors.radix;
    const items, const each = .{ pass.rows * row_items, factors.each };
    // A thread for each butterfly or so, unless they would be too many for their registers.
    const threads = lines * factors.radix / @as(u32, if (factors.radix > 2 * tile_size) 16 else 8);
    try launcher.launch(.fourier, .{
        .threads = @min(launcher.traits.threads, std.mem.alignForward(u32, threads, 64)),
        .groups = divCeil(items, lines),
        .cost = elementCost(@as(u64, items) * factors.radix * 2),
    }, .{
        .factors = .{ .x = each[0], .y = each[1], .z = each[2], .w = each[3] },
        .lines = lines,
        .is_first = span == 1,
        .is_whole = row_items == 1,
        .from = pass.source.form,
        .to = pass.target.form,
        .source_weights = pass.source.weights,
        .chirps_target = pass.target.weights == .chirp,
    }, .{
        .row_items = .of(row_items),
        .span = .of(span),
        .source = .of(pass.source.region),
        .target = .of(pass.target.region),
        .source_weights = pass.source.weights_at,
        .target_weights = pass.target.weights_at,
        .items = items,
        .size = pass.size,
        .source_size = pass.source.size,
        .target_size = pass.target.size,
        .direction = pass.direction,
        .scale = pass.scale,
        .roots = factors.roots(pass.direction),
    });
}

/// Those of a length that one pass takes, a stage for each. Their product is its radix.
const Factors = struct {
    each: [shader.most_stages]u32 = @splat(1),
    radix: u32 = 1,

    fn of(length: u32, most: u32) Factors {
        var factors: Factors = .{};
        for (&factors.each) |*factor| {
            factor.* = @min(shader.largest_factor, most / factors.radix);
            while (length / factors.radix % factor.* != 0) factor.* -= 1;
            factors.radix *= factor.*;
        }
        return factors;
    }

    fn roots(factors: Factors, direction: f64) shader.Roots {
        var all: shader.Roots = @splat(@splat(0));
        for (factors.each, 0..) |factor, stage| {
            for (all[stage * shader.largest_factor ..][0..factor], 0..) |*root, power| {
                const angle = direction * std.math.tau * @as(f64, @floatFromInt(power)) / @as(f64, factor);
                for (root[0..2], [_]f64{ @cos(angle), @sin(angle) }) |*part, exact| {
                    part.* = if (@abs(exact) < 1e-9) 0 else @floatCast(exact);
                }
            }
        }
        return all;
    }
};

/// Whether one pass takes a row of this length.
fn isWhole(launcher: *const Launcher, length: u32) bool {
    return length <= @min(longest_whole, launcher.traits.shared_bytes / 8) and
        Factors.of(length, length).radix == length;
}

fn isSmooth(length: u32) bool {
    var rest = length;
    while (rest > 1) {
        const radix = Factors.of(rest, rest).radix;
        if (radix == 1) return false;
        rest /= radix;
    }
    return true;
}
