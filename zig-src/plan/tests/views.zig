//! Arithmetic on views gives what following them position by position does.

const std = @import("std");
const layout = @import("builder.zig").layout;
const views = @import("../views.zig");
const Layout = @import("../../graph/layout.zig").Layout;
const testing = std.testing;

/// A dense tensor of `count` elements, reshaped and transposed.
fn permutation(random: std.Random, count: u32) Layout {
    var shape = Layout.scalar;
    var rest = count;
    for (0..random.uintAtMost(usize, 3)) |_| {
        const size = random.intRangeAtMost(u32, 1, 6);
        if (rest % size != 0) continue;
        shape = shape.withAxis(size, 0);
        rest /= size;
    }
    var view = shape.withAxis(rest, 0).packedRowMajor();
    for (0..view.rank) |axis| {
        const other = random.uintAtMost(usize, axis);
        std.mem.swap(u32, &view.sizes[axis], &view.sizes[other]);
        std.mem.swap(i32, &view.strides[axis], &view.strides[other]);
    }
    return view;
}

/// A permutation, sliced, flipped and broadcast.
fn anyView(random: std.Random, count: u32) Layout {
    var view = permutation(random, count);
    for (view.sizes[0..view.rank], view.strides[0..view.rank]) |*size, *stride| {
        if (random.boolean()) continue;
        const first = random.uintLessThan(u32, size.*);
        const step = random.intRangeAtMost(i32, -2, 2);
        const room = if (step == 0) 4 else (if (step < 0) first else size.* - 1 - first) / @abs(step) + 1;
        view.start += first * @abs(stride.*);
        size.* = random.intRangeAtMost(u32, 1, room);
        stride.* *= step;
    }
    return view;
}

test "views: a composition reaches the elements that its two views do in turn" {
    var generator: std.Random.DefaultPrng = .init(1);
    var composed: usize = 0;
    for (0..20_000) |_| {
        const second = anyView(generator.random(), 360);
        const first = anyView(generator.random(), @intCast(second.count()));
        const both = views.compose(first, second) orelse continue;
        composed += 1;
        try testing.expectEqual(first.count(), both.count());
        for (0..first.count()) |position| {
            try testing.expectEqual(second.at(first.at(@intCast(position))), both.at(@intCast(position)));
        }
    }
    try testing.expect(composed > 10_000 and composed < 19_000);
}

test "views: half of each head composes with a transpose of the heads, and uneven steps do not" {
    const heads_first = layout(0, &.{ .{ 3, 8 }, .{ 5, 24 }, .{ 8, 1 } });
    const half = layout(4, &.{ .{ 15, 8 }, .{ 4, 1 } });
    try testing.expectEqual(layout(4, &.{ .{ 3, 8 }, .{ 5, 24 }, .{ 4, 1 } }), views.compose(half, heads_first));
    try testing.expectEqual(null, views.compose(layout(0, &.{.{ 10, 3 }}), heads_first));
}

test "views: exactly the permutations have an inverse" {
    var generator: std.Random.DefaultPrng = .init(2);
    for (0..5000) |round| {
        const view = if (round % 2 == 0) permutation(generator.random(), 120) else anyView(generator.random(), 120);
        const back = views.inverse(view) orelse {
            try testing.expect(round % 2 == 1);
            continue;
        };
        try testing.expectEqual(view.count(), back.count());
        for (0..view.count()) |position| try testing.expectEqual(position, back.at(view.at(@intCast(position))));
    }
}

test "views: even parts have one shape, and neither overlap nor leave gaps" {
    const rows = &[_]struct { u32, i32 }{ .{ 3, 8 }, .{ 4, 1 } };
    try testing.expect(views.areEvenParts(&.{ layout(0, rows), layout(4, rows) }));
    try testing.expect(views.areEvenParts(&.{ layout(0, &.{.{ 6, 2 }}), layout(1, &.{.{ 6, 2 }}) }));
    for ([_]u32{ 0, 3, 5, 8, 24 }) |start| {
        try testing.expect(!views.areEvenParts(&.{ layout(0, rows), layout(start, rows) }));
    }
    try testing.expect(!views.areEvenParts(&.{ layout(0, &.{.{ 4, 1 }}), layout(4, &.{.{ 3, 1 }}) }));
}
