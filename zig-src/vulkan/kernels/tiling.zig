//! Chooses a product's tile and how often to split k, by estimating the time of each that the device can hold.

const std = @import("std");
const Traits = @import("../traits.zig").Traits;
const Routed = @import("../shaders.zig").entries.product.Routed;
const divCeil = @import("../sizes.zig").divCeil;

pub const Shape = struct { batch: u32, m: u32, n: u32, k: u32 };

pub const Tile = struct {
    m: u32,
    n: u32,
    k: u32,
    /// What one thread holds of it, or one subgroup in the cooperative tier.
    part_m: u32,
    part_n: u32,
    /// Threads that share out k for each part.
    slices: u32 = 1,
    /// Pairs of tiles in shared memory.
    stages: u32 = 1,
    /// It pays only by decoding each weight for more rows.
    needs_blocks: bool = false,

    fn parts(tile: Tile) u32 {
        return tile.m / tile.part_m * (tile.n / tile.part_n);
    }
};

const plain_tiles = [_]Tile{
    .{ .m = 128, .n = 128, .k = 8, .part_m = 16, .part_n = 8, .stages = 2 },
    .{ .m = 128, .n = 128, .k = 16, .part_m = 8, .part_n = 8, .stages = 2 },
    .{ .m = 128, .n = 64, .k = 8, .part_m = 8, .part_n = 8, .stages = 2 },
    .{ .m = 64, .n = 64, .k = 16, .part_m = 8, .part_n = 8, .slices = 2, .stages = 2 },
    .{ .m = 128, .n = 32, .k = 16, .part_m = 8, .part_n = 4, .stages = 2 },
    .{ .m = 32, .n = 32, .k = 32, .part_m = 4, .part_n = 4, .slices = 4, .stages = 2 },
    .{ .m = 16, .n = 32, .k = 64, .part_m = 4, .part_n = 4, .slices = 8, .stages = 2 },
    .{ .m = 16, .n = 16, .k = 64, .part_m = 4, .part_n = 4, .slices = 16, .stages = 2 },
    .{ .m = 16, .n = 16, .k = 128, .part_m = 4, .part_n = 4, .slices = 16 },
    .{ .m = 16, .n = 16, .k = 256, .part_m = 4, .part_n = 4, .slices = 16 },
    .{ .m = 128, .n = 4, .k = 16, .part_m = 4, .part_n = 4, .slices = 4, .stages = 2 },
};

/// With 48 KiB of shared memory, the first four are the largest that are 64 deep. Lines of that depth fill whole lines
/// of the cache, and halve the barriers.
const cooperative_tiles = [_]Tile{
    .{ .m = 192, .n = 128, .k = 64, .part_m = 48, .part_n = 64 },
    .{ .m = 128, .n = 192, .k = 64, .part_m = 64, .part_n = 48 },
    .{ .m = 160, .n = 128, .k = 64, .part_m = 80, .part_n = 32 },
    .{ .m = 256, .n = 64, .k = 64, .part_m = 64, .part_n = 32, .needs_blocks = true },
    .{ .m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 32 },
    .{ .m = 128, .n = 64, .k = 64, .part_m = 32, .part_n = 32 },
    .{ .m = 128, .n = 256, .k = 32, .part_m = 64, .part_n = 64 },
    .{ .m = 256, .n = 128, .k = 32, .part_m = 64, .part_n = 64 },
    .{ .m = 128, .n = 128, .k = 32, .part_m = 64, .part_n = 64 },
    .{ .m = 256, .n = 64, .k = 32, .part_m = 64, .part_n = 64 },
    .{ .m = 192, .n = 64, .k = 32, .part_m = 48, .part_n = 64 },
    .{ .m = 128, .n = 64, .k = 32, .part_m = 64, .part_n = 32 },
    .{ .m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32 },
    .{ .m = 64, .n = 64, .k = 32, .part_m = 32, .part_n = 32 },
    .{ .m = 32, .n = 128, .k = 64, .part_m = 32, .part_n = 32 },
    .{ .m = 32, .n = 32, .k = 64, .part_m = 16, .part_n = 16 },
};

/// For f32, whose tiles have three planes. Larger parts would not fit the registers.
const split_tiles = [_]Tile{
    .{ .m = 128, .n = 128, .k = 16, .part_m = 32, .part_n = 64 },
    .{ .m = 128, .n = 64, .k = 16, .part_m = 32, .part_n = 64 },
    .{ .m = 64, .n = 128, .k = 16, .part_m = 64, .part_n = 32 },
    .{ .m = 64, .n = 64, .k = 16, .part_m = 32, .part_n = 32 },
};

/// A software device takes most of a second to compile each multiply of two matrices.
const emulated_tiles = [_]Tile{.{ .m = 32, .n = 16, .k = 32, .part_m = 16, .part_n = 8 }};

pub const Tiling = struct {
    tile: Tile,
    threads: u32,
    shared_quads: u32,
    drain_rows: u32,
    /// Results that pass through shared memory together.
    drained: u32,
    splits: u32 = 1,
    /// A multiple of the tile's k.
    split_size: u32 = 0,
    cycles: f64 = 0,
};

pub const Request = struct {
    shape: Shape,
    /// The side of the cooperative matrices to use, or 0 for the plain tier.
    side: u32,
    a_along_k: bool,
    b_along_k: bool,
    /// When k may be split.
    splitting: enum { never, if_needed, if_faster },
    /// Both operands are aligned matrices, which take the fewest registers to address.
    lean: bool,
    /// On matrix units, an operand is fetched an element at a time.
    ragged: bool = false,
    is_f32: bool = false,
    /// The second operand is blocks.
    decodes: bool = false,
    /// What the `experts` share among them: m or k.
    routed: Routed = .nothing,
    experts: u32 = 1,

    fn planes(request: Request) u32 {
        return if (request.side > 0 and request.is_f32) 3 else 1;
    }

    /// The k to expect.
    fn depth(request: Request) u32 {
        return if (request.routed == .sums) divCeil(request.shape.k, request.experts) else request.shape.k;
    }

    /// Shared memory that shaders/product_blocks.glsl adds: the levels, a flag and a word for each column.
    fn spareQuads(request: Request, tile: Tile) u32 {
        return if (request.decodes) 5 + tile.n / 4 else 0;
    }
};

/// Null only if no cooperative tile fits the device.
pub fn choose(traits: *const Traits, request: Request) ?Tiling {
    const shape = request.shape;
    const results = @as(u64, shape.batch) * shape.m * shape.n;
    // Splitting bounds a workgroup's time and rounding error, but partial sums take memory and must be countable.
    const longest_split: u32 = if (traits.software) 8192 else 65536;
    const longest_sum = if (traits.limits_loops) shape.k else request.depth();
    const least_splits: u32 = if (request.splitting != .never)
        @intCast(std.math.clamp(divCeil(longest_sum, longest_split), 1, std.math.maxInt(i32) / results))
    else
        1;
    const most_splits = @max(least_splits, if (request.splitting == .if_faster) (1 << 26) / results else 1);
    var best: ?Tiling = null;
    const fit = if (request.side == 0) &fitPlain else &fitCooperative;
    const most_sums: u32 = if (request.side > 0 or (request.lean and traits.many_registers)) 128 else 64;
    for (tilesFor(traits, request)) |tile| {
        var tiling = fit(traits, tile, request) orelse continue;
        if (tile.needs_blocks and !request.decodes) continue;
        // A line of the tile holds whole pieces of 16 weights.
        if (request.decodes and (if (request.b_along_k) tiling.tile.k else tile.n) < 16) continue;
        if (request.decodes and !std.math.isPowerOfTwo(tile.n)) continue;
        // Each element in flight takes a register.
        if (sumsEach(tiling) > if (request.ragged and request.side > 0) most_sums / 4 else most_sums) continue;
        const steps = @max(1, divCeil(longest_sum, tiling.tile.k));
        var splits: u32 = least_splits;
        while (splits <= @min(steps, most_splits)) : (splits += 1 + splits / 8) {
            tiling.split_size = divCeil(steps, splits) * tiling.tile.k;
            tiling.splits = divCeil(steps, divCeil(steps, splits));
            tiling.cycles = estimate(traits, request, tiling);
            if (best == null or tiling.cycles < best.?.cycles) best = tiling;
            if (groupCount(request, tiling) > traits.units * 16) break;
        }
    }
    return best;
}

fn tilesFor(traits: *const Traits, request: Request) []const Tile {
    if (request.side == 0) return &plain_tiles;
    if (traits.software and request.side == 8) return &emulated_tiles;
    return if (request.is_f32) &split_tiles else &cooperative_tiles;
}

/// Those that have work to do. An expert's last tile is partly empty, and so counts for less.
fn groupCount(request: Request, tiling: Tiling) u32 {
    const shape = request.shape;
    const used = @min(request.experts, shape.m);
    const whole = divCeil(shape.m, tiling.tile.m);
    const row_tiles = if (request.routed == .rows) @max(used, whole + used / 3) else whole;
    return row_tiles * divCeil(shape.n, tiling.tile.n) * shape.batch * tiling.splits;
}

fn sumsEach(tiling: Tiling) u32 {
    return tiling.tile.m * tiling.tile.n * tiling.tile.slices / tiling.threads;
}

/// Makes the tile shallower until the device can hold it. The sizes mirror shaders/product_plain.comp.
fn fitPlain(traits: *const Traits, wanted: Tile, request: Request) ?Tiling {
    var tile = wanted;
    while (tile.slices > 1 and tile.parts() * tile.slices > traits.threads) tile.slices /= 2;
    const line_quads = tile.stages * (tile.m / 4 + tile.n / 4 + 2);
    while (tile.k > @max(8, tile.slices) and tile.k * line_quads * 16 > traits.shared_bytes) tile.k /= 2;
    const threads = tile.parts() * tile.slices;
    const row_quads = threads * tile.part_n / 4;
    const drain_rows: u32 = if (4 * row_quads <= @max(1024, tile.k * line_quads)) 4 else 2;
    const quads = @max(tile.k * line_quads, drain_rows * row_quads) + request.spareQuads(tile);
    if (threads > traits.threads or quads * 16 > traits.shared_bytes) return null;
    const drained = tile.m / tile.part_m * drain_rows * tile.n;
    return .{ .tile = tile, .threads = threads, .shared_quads = quads, .drain_rows = drain_rows, .drained = drained };
}

/// The sizes mirror shaders/product_cooperative.comp.
fn fitCooperative(traits: *const Traits, tile: Tile, request: Request) ?Tiling {
    const threads = tile.parts() * traits.subgroup;
    const plane = paddedQuads(tile.m, tile.k, request.a_along_k) + paddedQuads(tile.n, tile.k, request.b_along_k);
    const tiles = request.planes() * plane;
    const row_quads = tile.m / tile.part_m * (tile.n / 4 + 2);
    var drain_rows = @as(u32, 1) << @intCast(@ctz(tile.part_m));
    while (drain_rows > request.side and drain_rows * row_quads > tiles) drain_rows /= 2;
    const quads = @max(tiles, drain_rows * row_quads) + request.spareQuads(tile);
    if (threads > traits.threads or quads * 16 > traits.shared_bytes) return null;
    // The threads take whole rounds of chunks, and a panel is at least 64 wide.
    if (tile.m * tile.k / 8 % threads != 0 or tile.n * tile.k / 8 % threads != 0) return null;
    if (!request.a_along_k and tile.m > 64 and tile.m % 64 != 0) return null;
    const drained = tile.m / tile.part_m * drain_rows * tile.n;
    return .{ .tile = tile, .threads = threads, .shared_quads = quads, .drain_rows = drain_rows, .drained = drained };
}

/// The elements of an operand's tile that neighbouring threads fetch together.
fn fetchedRun(side: u32, k: u32, along_k: bool) u32 {
    return if (along_k) k else @as(u32, 1) << @intCast(@ctz(side));
}

fn paddedQuads(side: u32, k: u32, along_k: bool) u32 {
    return side * k / 8 + side * k / @max(64, fetchedRun(side, k, along_k));
}

fn float(count: anytype) f32 {
    return @floatFromInt(count);
}

/// Cycles of one multiprocessor, fitted to timings of every tile over a few dozen shapes on an H200.
const Costs = struct {
    product: f32,
    /// For an operand's trip from shared memory to a part, and from device memory to shared memory.
    shared_read: f32,
    fetch: f32,
    /// For each run of neighbouring elements that is fetched.
    run: f32,
    /// For a run along k that is half a line of the cache, in the first tile that reads it from memory.
    short_run: f32 = 0,
    /// For a weight from blocks.
    decode: f32,
    /// For each of a tile's results and partial sums.
    result: f32,
    sum: f32,
    /// What a workgroup with the multiprocessor to itself waits: at each step, and in all.
    step_latency: f32,
    group_latency: f32,
    /// How much longer a workgroup of 128 threads takes when it has no neighbours to overlap with.
    lone_step: f32,
    lone_result: f32,
    /// Elements of the operands in flight for each register that they take.
    fetched_per_register: f32,

    const plain: Costs = .{
        .product = 0.0044,
        .shared_read = 0.011,
        .fetch = 0.15,
        .run = 0,
        .decode = 0.04,
        .result = 0.026,
        .sum = 0.23,
        .step_latency = 210,
        .group_latency = 2400,
        .lone_step = 1.1,
        .lone_result = 0.52,
        .fetched_per_register = 0.75,
    };
    const cooperative: Costs = .{
        .product = 0.0003,
        .shared_read = 0.0066,
        .fetch = 0.023,
        .run = 0.53,
        .short_run = 0.63,
        .decode = 0.071,
        .result = 0.36,
        .sum = 0,
        .step_latency = 850,
        .group_latency = 3700,
        .lone_step = 0.43,
        .lone_result = 0.013,
        .fetched_per_register = 2,
    };
    /// Its parts are all of much the same size, so the products count among the reads.
    const split: Costs = .{
        .product = 0,
        .shared_read = 0.121,
        .fetch = 0.032,
        .run = 0,
        .decode = 0,
        .result = 0.44,
        .sum = 0,
        .step_latency = 217,
        .group_latency = 0,
        .lone_step = 1.67,
        .lone_result = 0.02,
        .fetched_per_register = 0.4,
    };
    /// Of the launch that adds up a split product.
    const finish_latency = 7000;
    const finish_sum = 0.25;
};

/// A step's share of them.
fn shortRuns(request: Request, tile: Tile) f32 {
    if (tile.k >= 64) return 0;
    const of_a = float(tile.m) / float(@max(1, divCeil(request.shape.n, tile.n)));
    const of_b = float(tile.n) / float(@max(1, divCeil(request.shape.m, tile.m)));
    return (if (request.a_along_k) of_a else 0) + if (request.b_along_k and !request.decodes) of_b else 0;
}

/// Workgroups either keep a multiprocessor busy or wait on their own latency; the longer of the two rules.
fn estimate(traits: *const Traits, request: Request, tiling: Tiling) f64 {
    const costs: Costs = if (request.side == 0) .plain else if (request.is_f32) .split else .cooperative;
    const tile = tiling.tile;
    const shape = request.shape;
    const area = float(tile.m * tile.n);
    const fetched = float((tile.m + tile.n) * tile.k);
    const threads = float(tiling.threads);
    const steps = float(tiling.split_size / tile.k);
    const reads_per_product = 1 / float(tile.part_m) + 1 / float(tile.part_n);
    const a_runs = float(tile.m * tile.k / fetchedRun(tile.m, tile.k, request.a_along_k));
    const b_runs = float(tile.n * tile.k / fetchedRun(tile.n, tile.k, request.b_along_k));
    const loading = fetched * costs.fetch + a_runs * costs.run +
        if (request.decodes) float(tile.n * tile.k) * costs.decode else b_runs * costs.run;
    const step = area * float(tile.k) * (costs.product + costs.shared_read * reads_per_product) + loading +
        shortRuns(request, tile) * costs.short_run;

    const per_unit = float(divCeil(groupCount(request, tiling), traits.units));
    const registers = @min(255, 48 + 1.5 * float(sumsEach(tiling)) + fetched / threads / costs.fetched_per_register);
    // What one workgroup may have of shared memory is, on NVIDIA's driver, all that a multiprocessor has.
    // The plain tier's costs were fitted without that limit.
    const room = if (request.side > 0) float(traits.shared_bytes / (tiling.shared_quads * 16)) else std.math.inf(f32);
    const rounds = @ceil(per_unit / @max(1, @min(@floor(65536 / threads / registers), room)));
    const busy = per_unit * (steps * step + area * (costs.result + costs.sum * float(tile.slices)));
    const lone = (steps * step * costs.lone_step + area * costs.lone_result) * 128 / threads;
    const waiting = rounds * (lone + steps * costs.step_latency + costs.group_latency);
    const partials = float(shape.batch) * float(shape.m) * float(shape.n) * float(tiling.splits);
    const adding = Costs.finish_latency + Costs.finish_sum * partials / float(traits.units);
    const finish = if (tiling.splits > 1) adding else 0;
    return std.math.cbrt(@as(f64, busy) * busy * busy + @as(f64, waiting) * waiting * waiting) + finish;
}

test "blocks and experts have a tiling that fits each kind of device, and whose splits cover k" {
    const large: Traits = .{ .threads = 1024, .shared_bytes = 49152, .units = 132, .many_registers = true };
    var generator: std.Random.DefaultPrng = .init(1);
    const random = generator.random();
    for (0..2000) |_| {
        var traits: Traits = if (random.boolean()) large else .{};
        traits.subgroup = if (random.boolean()) 32 else 64;
        var sizes: [3]u32 = undefined;
        for (&sizes) |*size| size.* = 1 + (random.int(u32) >> random.intRangeAtMost(u5, 19, 31));
        const routed = random.enumValue(Routed);
        const experts = if (routed == .nothing) 1 else random.intRangeAtMost(u32, 1, 30);
        const request: Request = .{
            .shape = .{ .batch = if (routed == .sums) experts else 1, .m = sizes[0], .n = sizes[1], .k = sizes[2] },
            .side = if (traits.many_registers and random.boolean()) 16 else 0,
            .a_along_k = routed != .sums,
            .b_along_k = routed != .sums and random.boolean(),
            .splitting = .if_faster,
            .lean = false,
            .decodes = routed != .sums and random.boolean(),
            .routed = routed,
            .experts = experts,
        };
        const tiling = choose(&traits, request) orelse return error.TestUnexpectedResult;
        try std.testing.expect(tiling.threads <= traits.threads and tiling.shared_quads * 16 <= traits.shared_bytes);
        try std.testing.expectEqual(tiling.splits, divCeil(request.depth(), tiling.split_size));
        // A thread shares out each level, and no piece of 16 weights is cut by a tile's edge.
        const line = if (request.b_along_k) tiling.tile.k else tiling.tile.n;
        if (request.decodes) try std.testing.expect(tiling.threads >= 16 and line % 16 == 0);
    }
}
