//! Which kernels chains.zig joins. tests/vulkan/chains.test.ts checks their results.

const std = @import("std");
const builders = @import("../plan/tests/builder.zig");
const chains = @import("chains.zig");
const graphs = @import("../graph/graph.zig");
const planOf = @import("../plan/tests/plans.zig").planOf;
const Builder = builders.Builder;
const Operand = graphs.Operand;
const viewed = builders.viewed;

const side = 256;

/// `expected` says what becomes of each kernel, as in "moved | norm 2 taps".
fn expectRoles(b: *Builder, expected: []const u8) !void {
    const chained = try chains.form(b.arena(), &.{}, (try planOf(b, true)).kernels);
    var text: std.Io.Writer.Allocating = .init(b.arena());
    for (chained.roles, 0..) |role, index| {
        if (index > 0) try text.writer.writeAll(" | ");
        if (role == .stream and role.stream.norm != null) try text.writer.writeAll("norm ");
        try switch (role) {
            .stream => |work| text.writer.print("{d} taps", .{work.tapCount()}),
            .small => |work| text.writer.print("{d} blocks", .{work.taps}),
            else => text.writer.writeAll(@tagName(role)),
        };
    }
    try std.testing.expectEqualStrings(expected, text.written());
}

fn norm(b: *Builder, x: Operand) Operand {
    const op: graphs.Op = .{ .norm = .{ .shape = .{ .rows = 1, .columns = side }, .center = false, .eps = 1e-5 } };
    return b.node(op, .f32, side, &.{x});
}

fn product(b: *Builder, x: Operand, weights: Operand) Operand {
    const row = viewed(x, 0, &.{ .{ 1, side }, .{ side, 1 } });
    return b.matmul(row, viewed(weights, 0, &.{ .{ side, 1 }, .{ side, side } }));
}

fn part(y: Operand, start: u32, count: u32) Operand {
    return viewed(y, start, &.{.{ count, 1 }});
}

test "a norm, two products and their gate are one launch" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const gate, const up = .{ b.input(.f32, side), b.input(.f16, side * side), b.input(.f16, side * side) };
    const normed = norm(&b, x);
    b.output(b.add(b.exp(product(&b, normed, gate)), product(&b, normed, up)));
    try expectRoles(&b, "moved | moved | norm 2 taps");
}

test "each map that reads a part of a product sums its own columns, unless they overlap" {
    for ([_]u32{ side / 2, side / 4 }) |second_start| {
        var b: Builder = .{};
        defer b.deinit();
        const x, const weights = .{ b.input(.f32, side), b.input(.f16, side * side) };
        const y = product(&b, x, weights);
        b.output(b.add(part(y, 0, side / 4), part(y, side / 4, side / 4)));
        b.output(b.exp(part(y, second_start, side - second_start)));
        try expectRoles(&b, if (second_start == side / 2) "moved | 2 taps | 1 taps" else "1 taps | alone | alone");
    }
}

test "a norm stays where it is if something else reads it, or if its input is overwritten by its reader" {
    for ([_]bool{ false, true }) |is_overwritten| {
        var b: Builder = .{};
        defer b.deinit();
        const x, const weights = .{ b.input(.f32, side), b.input(.f16, side * side) };
        const normed = norm(&b, x);
        if (is_overwritten) b.write(x, product(&b, normed, weights)) else b.output(product(&b, normed, weights));
        if (!is_overwritten) b.output(b.scan(normed));
        try expectRoles(&b, if (is_overwritten) "alone | 1 taps" else "alone | 1 taps | alone");
    }
}

test "a small product takes in a map over equal blocks of its columns, and no other" {
    for ([_]u32{ side / 2, side / 4 }) |second_start| {
        var b: Builder = .{};
        defer b.deinit();
        const x, const weights = .{ b.input(.f32, 32), b.input(.f32, 32 * side) };
        const row = viewed(x, 0, &.{ .{ 1, 32 }, .{ 32, 1 } });
        const y = b.matmul(row, viewed(weights, 0, &.{ .{ 32, side }, .{ side, 1 } }));
        b.output(y);
        b.output(b.add(part(y, 0, side / 2), part(y, second_start, side / 2)));
        try expectRoles(&b, if (second_start == side / 2) "2 blocks | moved" else "alone | alone");
    }
}
