//! Floats to blocks, for any entry of the table of formats. Each group's best line is found first. Then, of the few
//! lines near it that the block can store, the one with the least error is kept.

const std = @import("std");
const formats = @import("../../../graph/formats.zig");
const kernel = @import("../../../plan/kernel.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const fit = @import("fit.zig");
const F = simd.F;
const lanes = simd.lanes;
const splat = simd.splat;

/// Groups that are fitted together: whole blocks of any format, and whole vectors of any instruction set.
const batch_groups = 16;
const batch_vectors = batch_groups / lanes;

/// A number for each group of a batch.
const PerGroup = [batch_groups]f32;

pub fn run(job: *const Job, work: *const kernel.WorkOf(.quantize)) void {
    const block = formats.blockOf(work.format);
    var task: Task = .{
        .block = block,
        .grid = .of(block),
        .from = job.floats(work.x),
        .to = job.pointer(u8, work.blocks.region),
        .groups = work.blocks.region.bytes / block.bytes * block.groups(),
    };
    for (0..block.weights) |index| task.places[index] = block.quants.places(@intCast(index));
    const least, const most = block.quants.range();
    var stored = most;
    while (stored >= least) : (stored -= 1) {
        const level: i8 = if (block.levels) |levels| levels[@intCast(stored)] else @intCast(stored);
        task.codes[@as(u8, @bitCast(level))] = block.quants.encode(stored);
    }
    job.parallelRanges(simd.divCeil(task.groups, batch_groups), 200 * batch_groups * block.group, &task, Task.run);
}

const Task = struct {
    block: formats.Block,
    grid: fit.Grid,
    from: storage.Floats,
    to: [*]u8,
    groups: usize,
    places: [256]formats.Places = undefined,
    /// The bits that stand for each quant, by its own.
    codes: [256]u8 = @splat(0),

    fn run(task: *const Task, first: usize, end: usize, worker: *Worker) void {
        for (first..end) |index| task.quantizeBatch(index * batch_groups, worker);
    }

    fn quantizeBatch(task: *const Task, first_group: usize, worker: *Worker) void {
        const block = &task.block;
        const present = @min(batch_groups, task.groups - first_group);
        const weights: [*]f32 = &worker.strip;
        task.from.from(first_group * block.group).widenInto(weights, present * block.group);

        var groups: [batch_vectors]fit.Groups = undefined;
        for (&groups, 0..) |*some, vector| {
            some.load(&task.grid, weights + vector * lanes * block.group, block.group, present -| vector * lanes);
        }
        const wanted = wantedLines(block, &groups);

        const blocks = task.to + first_group / block.groups() * block.bytes;
        @memset(blocks[0 .. present / block.groups() * block.bytes], 0);
        var is_spoilt: [batch_groups]bool = @splat(false);
        for (&groups, 0..) |*some, vector| {
            const stored: Storable = .best(block, some, &wanted, vector);
            const line = stored.line;
            const is_stored: [lanes]bool = (stored.squared_error < splat(simd.infinity)) & some.areFinite();
            var quants: [32]F = undefined;
            some.quants(line, quants[0..block.group]);
            const values: *const [32][lanes]f32 = @ptrCast(&quants);
            for (0..@min(lanes, present -| vector * lanes)) |lane| {
                const owner = (vector * lanes + lane) / block.groups();
                const group: u32 = @intCast((vector * lanes + lane) % block.groups());
                const bytes = blocks + owner * block.bytes;
                is_spoilt[owner] |= !is_stored[lane];
                stored.scales.write(bytes, group, line.scale, lane);
                if (stored.minimums) |choices| choices.write(bytes, block.groups() + group, line.minimum, lane);
                for (task.places[group * block.group ..][0..block.group], values[0..block.group]) |places, *row| {
                    const quant: i8 = @intFromFloat(row[lane]);
                    formats.write(bytes, places, task.codes[@as(u8, @bitCast(quant))]);
                }
            }
        }
        for (0..present / block.groups()) |owner| if (is_spoilt[owner]) spoil(block, blocks + owner * block.bytes);
    }
};

const Lines = struct { scales: PerGroup, minimums: PerGroup };

/// The best lines may be far from any that can be stored, as when they differ more than a block's multipliers can
/// follow. So a block takes the plain lines instead, if those come out better.
fn wantedLines(block: *const formats.Block, groups: *const [batch_vectors]fit.Groups) Lines {
    const minimum: fit.Minimum = if (block.minimum == null) .none else if (block.groups() == 1) .any else .not_negative;
    var proposals: [2]Lines = undefined;
    for (groups, 0..) |*some, vector| for (&proposals, some.lines(minimum)) |*proposal, line| {
        proposal.scales[vector * lanes ..][0..lanes].* = line.scale;
        proposal.minimums[vector * lanes ..][0..lanes].* = line.minimum;
    };
    if (block.groups() == 1 and minimum == .none) return proposals[0];

    var gains: [batch_groups]f32 = @splat(0);
    for (groups, 0..) |*some, vector| {
        var errors: [2]F = undefined;
        for (&errors, &proposals) |*found, *lines| found.* = Storable.best(block, some, lines, vector).squared_error;
        const own: [lanes]f32 = (errors[0] - errors[1]) * some.unit * some.unit;
        for (own, vector * lanes..) |gain, group| gains[group / block.groups()] += gain;
    }
    for (0..batch_groups) |group| if (gains[group / block.groups()] > 0) {
        proposals[0].scales[group] = proposals[1].scales[group];
        proposals[0].minimums[group] = proposals[1].minimums[group];
    };
    return proposals[0];
}

/// A line that the block can store, for each group of a vector.
const Storable = struct {
    scales: Choices,
    minimums: ?Choices,
    line: fit.Line = .{ .scale = simd.zero },
    /// Infinite where no line gives finite weights.
    squared_error: F = splat(simd.infinity),

    fn best(block: *const formats.Block, groups: *const fit.Groups, wanted: *const Lines, vector: usize) Storable {
        var found: Storable = .{
            .scales = .around(block, block.scale, &wanted.scales, vector),
            .minimums = if (block.minimum) |factor| .around(block, factor, &wanted.minimums, vector) else null,
        };
        const offsets = [_]f32{ 0, 1, -1 };
        for (offsets) |up| for (offsets[0..if (found.minimums == null) 1 else offsets.len]) |along| {
            const minimum = if (found.minimums) |choices| choices.at(along) else simd.zero;
            const line: fit.Line = .{ .scale = found.scales.at(up), .minimum = minimum };
            const squared_error = groups.squaredError(line);
            found.line = line.where(squared_error < found.squared_error, found.line);
            found.squared_error = simd.smaller(squared_error, found.squared_error);
        };
        return found;
    }
};

/// Bytes of all ones make each factor NaN, or else the largest power of two, by which the quants then overflow.
fn spoil(block: *const formats.Block, bytes: [*]u8) void {
    @memset(bytes[0..block.bytes], 0xff);
}

/// The scales, or the minimums, that a block can store near those wanted for some groups.
const Choices = struct {
    factor: formats.Factor,
    multipliers: ?formats.Numbers,
    wanted: F,
    /// The factor of each group's block, if the groups have multipliers.
    shared: F = undefined,

    fn around(block: *const formats.Block, factor: formats.Factor, all: *const PerGroup, vector: usize) Choices {
        const wanted = simd.load(all[vector * lanes ..].ptr);
        const multipliers = block.multipliers orelse
            return .{ .factor = factor, .multipliers = null, .wanted = wanted };
        var shared: [lanes]f32 = undefined;
        for (&shared, vector * lanes.., 0..) |*own, group, lane| {
            const is_known = lane > 0 and group % block.groups() > 0;
            const siblings = all[group - group % block.groups() ..][0..block.groups()];
            own.* = if (is_known) shared[lane - 1] else commonFactor(siblings, multipliers);
        }
        // Where halves are coarse, rounding down would leave the extreme out of reach.
        const nearest = nearestHalf(shared, 0);
        const falls_short = @abs(nearest) < @abs(@as(F, shared)) * splat(1 - 0x1p-10);
        const outwards = simd.select(@as(F, shared) < simd.zero, nearestHalf(shared, -1), nearestHalf(shared, 1));
        const chosen = simd.select(falls_short, outwards, nearest);
        return .{ .factor = factor, .multipliers = multipliers, .wanted = wanted, .shared = chosen };
    }

    /// The nearest, or one `offset` places from that.
    fn at(choices: Choices, offset: f32) F {
        if (choices.multipliers) |multipliers| {
            const least, const most = multipliers.range();
            const times = fit.quotientOrZero(choices.wanted, choices.shared) + splat(offset);
            return choices.shared * fit.rounded(times, @floatFromInt(least), @floatFromInt(most));
        }
        if (choices.factor != .exponent) return nearestHalf(choices.wanted, offset);
        const raised: simd.U = @bitCast(@abs(choices.wanted) * splat(std.math.sqrt2 * @exp2(offset)));
        return simd.larger(@as(F, @bitCast(raised & simd.words(0x7f80_0000))), splat(0x1p-126));
    }

    /// Stores one lane of what `at` gave.
    fn write(choices: Choices, bytes: [*]u8, index: u32, chosen: F, lane: usize) void {
        const value = if (choices.multipliers == null) chosen else choices.shared;
        switch (choices.factor) {
            .half, .negated_half => |start| {
                const halves: [lanes]u16 = storage.narrow(.f16, if (choices.factor == .half) value else -value);
                std.mem.writeInt(u16, bytes[start..][0..2], halves[lane], .little);
            },
            .exponent => |start| bytes[start] = @truncate((@as([lanes]u32, @bitCast(value))[lane] >> 23) + 1),
        }
        const multipliers = choices.multipliers orelse return;
        const times: [lanes]f32 = fit.rounded(fit.quotientOrZero(chosen, choices.shared), -128, 127);
        formats.write(bytes, multipliers.places(index), multipliers.encode(@intFromFloat(times[lane])));
    }
};

/// The largest value takes the largest multiplier, and the factor is then refitted to them all.
fn commonFactor(values: []const f32, multipliers: formats.Numbers) f32 {
    const least, const most = multipliers.range();
    var extreme: f32 = 0;
    for (values) |value| extreme = if (@abs(value) > @abs(extreme)) value else extreme;
    const first = extreme / @as(f32, @floatFromInt(if (least < 0) least else most));
    if (first == 0) return 0;
    var misses: f32 = 0;
    var squares: f32 = 0;
    for (values) |value| {
        const times = fit.rounded(splat(value / first), @floatFromInt(least), @floatFromInt(most))[0];
        misses += (value - first * times) * times;
        squares += times * times;
    }
    return first + misses / squares;
}

fn nearestHalf(value: F, offset: f32) F {
    const spacing = simd.larger(@abs(value) * splat(0x1.6p-11), splat(0x1p-24));
    return storage.widen(.f16, storage.narrow(.f16, value + spacing * splat(offset)));
}
