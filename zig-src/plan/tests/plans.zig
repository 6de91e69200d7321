//! The rules that share, recompute and join maps, each by the kernels that a small graph becomes.

const std = @import("std");
const builders = @import("builder.zig");
const compiler = @import("../compile.zig");
const graphs = @import("../../graph/graph.zig");
const kernel = @import("../kernel.zig");
const limits = @import("../../graph/table.zig").limits;
const Backend = @import("../../backend.zig").Backend;
const Builder = builders.Builder;
const Operand = graphs.Operand;
const testing = std.testing;
const viewed = builders.viewed;

/// Large enough for bytes to count for more than launches.
const side = 256;
const count = side * side;

fn noScratch(_: *anyopaque, _: *const kernel.Kernel) u64 {
    return 0;
}

pub fn planOf(b: *Builder, overlaps_kernels: bool) !kernel.Plan {
    var vtable: Backend.VTable = undefined;
    vtable.scratchBytes = noScratch;
    const backend: Backend = .{ .state = undefined, .vtable = &vtable, .overlaps_kernels = overlaps_kernels };
    return (try compiler.compile(b.arena(), backend, b.words(), true)).plan;
}

/// `expected` names each kernel and the dtypes that its epilogue stores, as in "matmul f16 | map f32 f32".
fn expectKernels(b: *Builder, expected: []const u8) !void {
    var text: std.Io.Writer.Allocating = .init(b.arena());
    for ((try planOf(b, false)).kernels, 0..) |each, index| {
        try text.writer.print("{s}{t}", .{ if (index > 0) " | " else "", each.work });
        for (each.epilogue.stores) |store| try text.writer.print(" {t}", .{store.to.dtype});
    }
    try testing.expectEqualStrings(expected, text.written());
}

fn square(x: Operand) Operand {
    return viewed(x, 0, &.{ .{ side, side }, .{ side, 1 } });
}

fn product(b: *Builder, x: Operand) Operand {
    return b.matmul(square(x), square(x));
}

fn softmax(b: *Builder, x: Operand) Operand {
    const op: graphs.Op = .{ .softmax = .{ .shape = .{ .rows = side, .columns = side }, .log = false } };
    return b.node(op, x.dtype, x.count(), &.{x});
}

fn neg(b: *Builder, x: Operand) Operand {
    return b.formula(x.dtype, &.{x}, .neg, 1);
}

/// Of each of that many rows.
fn half(x: Operand, rows: u32, which: u32) Operand {
    const width = x.count() / rows;
    return viewed(x, which * width / 2, &.{ .{ rows, @intCast(width) }, .{ width / 2, 1 } });
}

/// RoPE as it is often written: x + [-second half, first half].
fn rotated(b: *Builder, x: Operand, rows: u32) Operand {
    return b.add(x, b.beside(rows, &.{ neg(b, half(x, rows, 1)), half(x, rows, 0) }));
}

test "share: a weight is cast once, but what follows a product is repeated as written" {
    var b: Builder = .{};
    defer b.deinit();
    const w = b.input(.f32, count);
    for (0..2) |_| b.output(b.scan(b.exp(b.cast(product(&b, b.cast(w, .bf16)), .f32))));
    try expectKernels(&b, "map bf16 | matmul f32 | scan | matmul f32 | scan");
}

test "share: maps that differ in dtype, view or constant stay apart" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, count);
    const maps = [_]Operand{
        b.add(x, builders.constant(1, count)),
        b.add(x, builders.constant(2, count)),
        b.add(builders.reversed(x), builders.constant(1, count)),
        b.formula(.f16, &.{ x, builders.constant(1, count) }, .exp, 0),
    };
    for (maps) |each| b.output(each);
    const shared = try @import("../share.zig").share(b.arena(), &b.graph());
    try testing.expectEqual(maps.len, shared.nodes.len);
}

test "recompute: a widening cast is not stored for a softmax, a gather and a later map" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const labels = .{ b.input(.bf16, count), b.input(.i32, side) };
    const wide = b.cast(b.add(product(&b, x), x), .f32);
    b.output(b.add(softmax(&b, wide), wide));
    b.output(b.take(wide, labels));
    try expectKernels(&b, "matmul bf16 | softmax f32 | map f32");
}

test "recompute: a narrowing cast, or a map that a product reads, is stored" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, count);
    const narrow = b.cast(product(&b, x), .bf16);
    b.output(b.reduce(.sum, narrow, side));
    b.output(b.reduce(.max, narrow, side));
    b.output(product(&b, neg(&b, x)));
    try expectKernels(&b, "matmul bf16 | reduce bf16 | reduce bf16 | map f32 | matmul f32");
}

test "recompute: maps fuse through halves and flips, but a costly one is not repeated for a broadcast" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const row = .{ b.input(.f32, count), b.input(.f32, side) };
    const both = b.exp(x);
    const gated = b.add(b.exp(half(both, side, 0)), half(both, side, 1));
    b.output(b.exp(builders.reversed(gated)));
    try expectKernels(&b, "map f32");
    b.output(b.add(builders.reversed(x), viewed(b.exp(row), 0, &.{ .{ side, 0 }, .{ side, 1 } })));
    try expectKernels(&b, "map f32 | map f32 | map f32");
}

test "recompute: a map that checks an index or reads its position keeps its own order" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const indices = .{ b.input(.f32, 16), b.input(.i32, 16) };
    const places = b.map(.f32, &.{
        .{ .opcode = .position, .class = .i32 },
        .{ .opcode = .convert, .class = .f32 },
    }, &.{builders.constant(0, 16)});
    b.output(b.add(viewed(b.take(x, indices), 0, &.{.{ 8, 1 }}), viewed(places, 8, &.{.{ 8, 1 }})));
    try expectKernels(&b, "map f32 | map f32 | map f32");
}

test "recompute: a sum that feeds a softmax is its prologue, and that kernel stores it if it is needed too" {
    var b: Builder = .{};
    defer b.deinit();
    const sum = b.add(b.input(.f16, count), b.input(.f32, count));
    b.output(b.cast(softmax(&b, sum), .f32));
    try expectKernels(&b, "softmax f32");
    b.output(sum);
    try expectKernels(&b, "softmax f16 f32");
}

test "recompute: a softmax leaves its operand to the product before it, and does not compute very long rows" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const long = .{ b.input(.f32, count), b.input(.f32, limits.computed_columns + 1) };
    b.output(softmax(&b, b.add(product(&b, x), x)));
    b.output(b.softmax(neg(&b, long)));
    try expectKernels(&b, "matmul f32 | softmax f32 | map f32 | softmax f32");
}

test "recompute: maps over a concatenation, and a transposed copy of them, are one kernel with its parts" {
    var b: Builder = .{};
    defer b.deinit();
    const turned = rotated(&b, b.input(.bf16, count), side);
    b.output(viewed(turned, 0, &.{ .{ 16, side }, .{ 16, 16 * side }, .{ side, 1 } }));
    try expectKernels(&b, "map bf16 bf16");
}

test "recompute: a concatenation that something else reads stays" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, count);
    const joined = b.beside(side, &.{ half(x, side, 1), half(x, side, 0) });
    b.output(b.exp(joined));
    b.output(product(&b, joined));
    try expectKernels(&b, "map f32 f32 | map f32 | matmul f32");
}

test "recompute: maps that broadcast a reduction along its rows are its epilogue, unless it is needed too" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f16, count);
    const scales = b.exp(b.sumRows(b.cast(x, .f32), side));
    b.output(b.add(x, viewed(scales, 0, &.{ .{ side, 1 }, .{ side, 0 } })));
    try expectKernels(&b, "reduce f16");
    b.output(scales);
    try expectKernels(&b, "reduce f32 | map f16");
}

test "recompute: a reduction that is broadcast across its rows stays apart" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, count);
    b.output(b.add(x, viewed(b.sumRows(x, side), 0, &.{ .{ side, 0 }, .{ side, 1 } })));
    try expectKernels(&b, "reduce f32 | map f32");
}

test "recompute: a reader of old state is not put off until the new state is needed" {
    var b: Builder = .{};
    defer b.deinit();
    const state = b.input(.f32, count);
    const old = neg(&b, state);
    const new = b.exp(state);
    b.write(state, new);
    b.output(b.add(builders.reversed(old), product(&b, new)));
    try expectKernels(&b, "map f32 | map f32 | matmul f32");
}

test "lower: parts of one size share kernels as far as they fit, and others do not" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f16, count);
    b.output(b.beside(side, &@as([limits.stores + 1]Operand, @splat(x))));
    b.output(b.concat(&.{ x, half(x, 1, 0) }));
    b.output(b.beside(side, &.{ b.formula(.f16, &.{x}, .sin, 60), b.formula(.f16, &.{x}, .cos, 60) }));
    try expectKernels(&b, "map f16 f16 f16 f16 f16 f16 | map f16 | map f16 | map f16 | map f16 | map f16");
}

test "fuse: maps and a concatenation that feed one row of a cache store it in place" {
    var b: Builder = .{};
    defer b.deinit();
    const keys, const values = .{ b.input(.f16, count), b.input(.f16, count) };
    const row, const index = .{ b.input(.f16, side), b.input(.i32, 1) };
    b.write(keys, b.setRow(keys, index, rotated(&b, row, 4)));
    b.write(values, b.setRow(values, index, b.exp(row)));
    try expectKernels(&b, "map f16 f16 | map f16");
    try testing.expectEqual(0, (try planOf(&b, false)).arenaBytes());
}

test "fuse: a row that is made from its cache, or checks an index, is stored first, so that the cache is not copied" {
    var b: Builder = .{};
    defer b.deinit();
    const keys, const values = .{ b.input(.f32, count), b.input(.f32, count) };
    const row, const index = .{ b.input(.f32, side), b.input(.i32, 1) };
    b.write(values, b.setRow(values, index, b.take(row, row)));
    b.write(keys, b.setRow(keys, index, b.exp(viewed(keys, side, &.{.{ side, 1 }}))));
    try expectKernels(&b, "map f32 | scatter | map f32 | scatter");
}

test "join: a map moves back into a product that was read in between, unless more would then be stored" {
    for ([_]bool{ false, true }) |is_needed_too| {
        var b: Builder = .{};
        defer b.deinit();
        const x = b.input(.f32, count);
        const y = product(&b, x);
        const first, const second = .{ b.exp(y), b.formula(.f32, &.{y}, .sin, 1) };
        b.output(b.scan(first));
        b.output(b.scan(b.formula(.f32, &.{ second, x }, .tanh, 1)));
        if (is_needed_too) b.output(second);
        const start = "matmul f32 f32 | scan | ";
        try expectKernels(&b, if (is_needed_too) start ++ "map f32 | scan" else start ++ "scan");
    }
}

test "join: maps that load the same elements are one kernel, unless the first is read before the second" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, count);
    b.output(b.scan(b.exp(x)));
    b.output(b.formula(.f32, &.{x}, .sin, 1));
    b.output(b.formula(.f16, &.{x}, .cos, 1));
    try expectKernels(&b, "map f32 | scan | map f32 f16");
}

test "lower: where kernels overlap, neighbours that do not depend on each other share no small region" {
    for ([_]bool{ false, true }) |overlaps_kernels| {
        var b: Builder = .{};
        defer b.deinit();
        const x = b.input(.f32, count);
        for (0..2) |_| b.output(b.scan(product(&b, x)));
        const kernels = (try planOf(&b, overlaps_kernels)).kernels;
        try testing.expectEqual(!overlaps_kernels, kernels[0].writes[0].overlaps(kernels[2].writes[0]));
    }
}
