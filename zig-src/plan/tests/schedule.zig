//! The schedule respects dependencies, and stores in place only where that cannot be told from a copy at the end.

const std = @import("std");
const builders = @import("builder.zig");
const fusion = @import("../fuse.zig");
const graphs = @import("../../graph/graph.zig");
const intoGroups = @import("../compile.zig").intoGroups;
const random_graph = @import("random_graph.zig");
const schedule = @import("../schedule.zig").schedule;
const Builder = builders.Builder;
const reversed = builders.reversed;
const testing = std.testing;

/// Elements of values that are too many for a map to go first, and too many to be copied cheaply.
const medium = 256;
const large = 256 * 256;

/// Schedules the graph unfused, so that each step is one node.
fn expectSchedule(b: *Builder, order: []const u32, in_place: []const bool) !void {
    const graph = b.graph();
    const found = try schedule(b.arena(), &graph, (try fusion.fuse(b.arena(), &graph, false)).groups);
    var nodes: std.ArrayList(u32) = .empty;
    for (found.steps) |step| b.append(&nodes, step.group.nodes[0]);
    try testing.expectEqualSlices(u32, order, nodes.items);
    try testing.expectEqualSlices(bool, in_place, found.in_place);
}

test "schedule: kernels keep the graph's order, but tiny maps go as early as they can" {
    var b: Builder = .{};
    defer b.deinit();
    const x, const rate = .{ b.input(.f32, medium), b.input(.f32, 1) };
    const total = b.reduce(.sum, b.exp(x), 1);
    b.output(b.softmax(x));
    b.output(b.add(total, b.exp(rate)));
    try expectSchedule(&b, &.{ 3, 0, 1, 4, 2 }, &.{});
}

test "schedule: an update waits for a later reader of the old weights, and is stored in place" {
    var b: Builder = .{};
    defer b.deinit();
    const w = b.input(.f32, medium);
    b.write(w, b.exp(w));
    b.output(b.softmax(w));
    try expectSchedule(&b, &.{ 1, 0 }, &.{true});
}

test "schedule: an update waits for an index check that has nothing to do with it" {
    var b: Builder = .{};
    defer b.deinit();
    const w, const x = .{ b.input(.f32, large), b.input(.f32, medium) };
    b.write(w, b.exp(w));
    b.output(b.take(x, x));
    try expectSchedule(&b, &.{ 1, 0 }, &.{true});
}

test "schedule: an update is copied if a reader needs both the old and the new weights" {
    var b: Builder = .{};
    defer b.deinit();
    const w = b.input(.f32, large);
    const new = b.exp(w);
    b.write(w, new);
    b.output(b.add(w, new));
    try expectSchedule(&b, &.{ 0, 1 }, &.{false});
}

test "schedule: of two weights that swap, one is copied" {
    var b: Builder = .{};
    defer b.deinit();
    const v, const w = .{ b.input(.f32, medium), b.input(.f32, medium) };
    b.write(v, b.exp(w));
    b.write(w, b.exp(v));
    try expectSchedule(&b, &.{ 0, 1 }, &.{ false, true });
}

test "schedule: an update is copied if it reads other positions of the weights, or checks an index itself" {
    var b: Builder = .{};
    defer b.deinit();
    var w: [5]graphs.Operand = undefined;
    for (&w) |*each| each.* = b.input(.f32, medium);
    const x, const indices = .{ b.input(.f32, medium), b.input(.i32, medium) };
    b.write(w[0], b.take(x, indices));
    b.write(w[1], b.exp(reversed(w[1])));
    b.write(w[2], b.softmax(w[2]));
    b.write(w[3], b.scatter(x, indices, w[3]));
    b.write(w[4], b.scatter(w[4], indices, x));
    try expectSchedule(&b, &.{ 0, 1, 2, 3, 4 }, &.{ false, false, false, false, true });
}

test "schedule: an update is copied if the prologue of its kernel reads the weights" {
    var b: Builder = .{};
    defer b.deinit();
    const w = b.input(.f32, medium);
    b.write(w, b.reduce(.sum, b.exp(builders.viewed(w, 0, &.{ .{ medium, 1 }, .{ 2, 0 } })), medium));
    const graph = b.graph();
    const found = try schedule(b.arena(), &graph, (try fusion.fuse(b.arena(), &graph, true)).groups);
    try testing.expectEqual(1, found.steps.len);
    try testing.expectEqualSlices(bool, &.{false}, found.in_place);
}

test "schedule: new weights that a later index check reads are copied if they are small" {
    for ([_]u32{ medium, large }) |count| {
        var b: Builder = .{};
        defer b.deinit();
        const w, const indices = .{ b.input(.f32, count), b.input(.i32, medium) };
        const new = b.exp(w);
        b.write(w, new);
        b.output(b.take(new, indices));
        try expectSchedule(&b, &.{ 0, 1 }, &.{count == large});
    }
}

/// Writes of the random graphs that were copied, and that were stored in place.
var seen: [2]usize = @splat(0);

fn checkRandomSchedule(b: *Builder) !void {
    for ([_]bool{ false, true }) |is_fused| {
        const graph, const fused = try intoGroups(b.arena(), &b.graph(), is_fused);
        const groups = fused.groups;
        const found = try schedule(b.arena(), &graph, groups);
        try testing.expectEqual(groups.len, found.steps.len);
        // The step that makes each value, counted from 1.
        const made_in = try fusion.filled(usize, b.arena(), graph.values.len, 0);
        for (found.steps, 1..) |step, number| for (try step.group.allNodes(b.arena())) |id| {
            try testing.expectEqual(0, made_in[graph.nodes[id].result]);
            made_in[graph.nodes[id].result] = number;
        };
        for (found.steps, 1..) |step, number| {
            var reads: std.AutoHashMapUnmanaged(graphs.ValueId, void) = .empty;
            for (try step.group.allNodes(b.arena())) |id| for (graph.nodes[id].operands) |*operand| {
                const value = operand.value() orelse continue;
                try testing.expect(made_in[value] <= number);
                if (made_in[value] < number) try reads.put(b.arena(), value, {});
            };
            for (step.reads) |value| try testing.expect(reads.remove(value));
            try testing.expectEqual(0, reads.count());
        }
        for (graph.writes, found.in_place) |write, in_place| {
            seen[@intFromBool(in_place)] += 1;
            if (!in_place) continue;
            const writer = found.steps[made_in[write.contents.source.value] - 1].group;
            try checkStoreInPlace(&graph, write, writer, made_in);
        }
    }
}

fn checkStoreInPlace(
    graph: *const graphs.Graph,
    write: graphs.Write,
    writer: *const fusion.Group,
    made_in: []const usize,
) !void {
    const store = made_in[write.contents.source.value];
    for (graph.nodes, 0..) |node, id| {
        const step = made_in[node.result];
        if (node.raisesFault() and step >= store) {
            // Only large weights go ahead of a check, and only of one that eager code would meet after the update.
            try testing.expect(graph.values[write.input].count == large and id > std.mem.max(u32, writer.nodes));
        }
        for (node.operands, 0..) |*operand, index| {
            if (operand.value() != write.input or step < store) continue;
            try testing.expectEqual(store, step);
            try testing.expect(std.mem.findScalar(u32, writer.nodes, @intCast(id)) != null);
            try testing.expect(node.op == .map or (node.op == .scatter and index == 0));
            try testing.expectEqual(write.input, graph.identity(operand));
        }
    }
}

test "schedule: in a random graph, steps follow what they read, and stores in place follow readers and checks" {
    for ([_]u32{ 3, 16, 256 }) |side| try random_graph.forEach(500, side, checkRandomSchedule);
    try testing.expect(std.mem.min(usize, &seen) > 100);
}

test "schedule: an update does not wait for an index that is clamped into its range" {
    for ([_]u64{ medium - 1, medium }) |highest| {
        var b: Builder = .{};
        defer b.deinit();
        const w, const indices = .{ b.input(.f32, large), b.input(.i32, medium) };
        b.write(w, b.exp(w));
        b.output(b.map(.i32, &.{
            .{ .opcode = .load, .class = .i32 },
            .{ .opcode = .constant, .class = .i32, .imm = 0 },
            .{ .opcode = .constant, .class = .i32, .imm = highest },
            .{ .opcode = .max, .class = .i32, .a = 0, .b = 1 },
            .{ .opcode = .min, .class = .i32, .a = 3, .b = 2 },
            .{ .opcode = .bound, .class = .i32, .a = 4, .imm = medium },
        }, &.{indices}));
        try expectSchedule(&b, if (highest < medium) &.{ 0, 1 } else &.{ 1, 0 }, &.{true});
    }
}
