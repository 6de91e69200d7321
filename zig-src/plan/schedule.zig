//! Orders the groups, and decides which writes go straight into their input.
//!
//! Groups run in graph order as far as their dependencies allow. A group that writes an input in place
//! also waits for the other readers of the old contents, and for every index check, so that a bad
//! index changes no weight. Where such a wait cannot be met, the new contents go to the arena and are
//! copied at the end.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const fusion = @import("fuse.zig");
const ValueId = graphs.ValueId;
const filled = fusion.filled;
const Error = std.mem.Allocator.Error;

/// Maps this small go first, where a GPU runs them side by side and they hold nothing up.
const tiny_elements = 64;
/// Below this size, a copy at the end costs less than a write that a later index check cannot stop.
const cheap_copy_bytes = 64 << 10;

pub const Step = struct {
    group: *const fusion.Group,
    /// The values that it reads from memory, each once.
    reads: []const ValueId,
};

pub const Schedule = struct {
    steps: []const Step,
    /// For each of the graph's writes.
    in_place: []const bool,
};

const Task = struct {
    step: Step,
    /// Where it stands in graph order.
    position: u32,
    checks_index: bool = false,
    /// Its first node whose check can fail.
    first_check: ?u32 = null,
    waits_for: u32 = 0,
    followers: std.ArrayList(u32) = .empty,
    writes: std.ArrayList(u32) = .empty,
    state: enum { waiting, held, released, done } = .waiting,
};

const Entry = struct {
    priority: u64,
    task: u32,

    fn order(_: void, a: Entry, b: Entry) std.math.Order {
        return std.math.order(a.priority, b.priority);
    }
};
const Queue = std.PriorityQueue(Entry, void, Entry.order);

pub fn schedule(arena: std.mem.Allocator, graph: *const graphs.Graph, groups: []const fusion.Group) Error!Schedule {
    var pass: Pass = .{
        .arena = arena,
        .graph = graph,
        .tasks = try arena.alloc(Task, groups.len),
        .readers_left = try filled(u32, arena, graph.input_count, 0),
        .writer_of = try filled(?u32, arena, graph.input_count, null),
        .in_place = try filled(bool, arena, graph.writes.len, false),
    };
    try pass.link(groups);
    for (pass.tasks, 0..) |task, id| if (task.waits_for == 0) try pass.consider(@intCast(id));

    const steps = try arena.alloc(Step, groups.len);
    for (steps) |*step| {
        const id = if (pass.ready.pop()) |entry| entry.task else pass.breakDeadlock();
        step.* = pass.tasks[id].step;
        try pass.finish(id);
    }
    return .{ .steps = steps, .in_place = pass.in_place };
}

const Pass = struct {
    arena: std.mem.Allocator,
    graph: *const graphs.Graph,
    tasks: []Task,
    readers_left: []u32,
    writer_of: []?u32,
    in_place: []bool,
    ready: Queue = .initContext({}),
    held: Queue = .initContext({}),
    /// Tasks that check indices, by their first check. The top one has not run.
    checks: Queue = .initContext({}),

    fn link(pass: *Pass, groups: []const fusion.Group) Error!void {
        const graph = pass.graph;
        const producer = try filled(?u32, pass.arena, graph.values.len, null);
        const last_reader = try filled(?u32, pass.arena, graph.values.len, null);
        for (groups, pass.tasks, 0..) |*group, *task, index| {
            const id: u32 = @intCast(index);
            task.* = .{
                .step = .{ .group = group, .reads = &.{} },
                .position = group.anchor orelse group.nodes[group.nodes.len - 1],
            };
            const nodes = try group.allNodes(pass.arena);
            for (nodes) |member| {
                const node = &graph.nodes[member];
                @memset(producer[node.result..][0..node.resultCount()], id);
                task.checks_index = task.checks_index or node.raisesFault();
                if (node.canFail()) task.first_check = @min(task.first_check orelse member, member);
            }
            if (task.first_check) |check| try pass.checks.push(pass.arena, .{ .priority = check, .task = id });

            var reads: std.ArrayList(ValueId) = .empty;
            for (nodes) |member| for (graph.nodes[member].operands) |*operand| {
                const value = operand.value() orelse continue;
                if (producer[value] == id or last_reader[value] == id) continue;
                last_reader[value] = id;
                try reads.append(pass.arena, value);
                if (producer[value]) |source| {
                    try pass.tasks[source].followers.append(pass.arena, id);
                    task.waits_for += 1;
                } else pass.readers_left[value] += 1;
            };
            task.step.reads = reads.items;
        }
        for (graph.writes, 0..) |write, index| {
            const id = producer[write.contents.source.value].?;
            if (pass.tasks[id].checks_index or !groups[id].canOverwrite(graph, write.input)) continue;
            pass.in_place[index] = true;
            pass.writer_of[write.input] = id;
            try pass.tasks[id].writes.append(pass.arena, @intCast(index));
        }
    }

    fn hasOtherReaders(pass: *Pass, task: *const Task, write: u32) bool {
        const input = pass.graph.writes[write].input;
        return pass.readers_left[input] > @intFromBool(std.mem.findScalar(ValueId, task.step.reads, input) != null);
    }

    /// Called once its inputs exist, and again whenever what holds it may have changed.
    fn consider(pass: *Pass, id: u32) Error!void {
        const task = &pass.tasks[id];
        for (task.writes.items) |write| {
            if (pass.checks.peek() == null and !pass.hasOtherReaders(task, write)) continue;
            if (task.state != .held) try pass.held.push(pass.arena, .{ .priority = task.position, .task = id });
            task.state = .held;
            return;
        }
        task.state = .released;
        const group = task.step.group;
        const tiny = group.anchor == null and pass.graph.nodes[group.nodes[0]].op.map.count <= tiny_elements;
        try pass.ready.push(pass.arena, .{
            .priority = @as(u64, @intFromBool(!tiny)) << 32 | task.position,
            .task = id,
        });
    }

    fn breakDeadlock(pass: *Pass) u32 {
        var id = pass.held.pop().?.task;
        while (pass.tasks[id].state != .held) id = pass.held.pop().?.task;
        const task = &pass.tasks[id];
        const nodes = task.step.group.nodes;
        for (task.writes.items) |write| {
            const large = pass.graph.values[pass.graph.writes[write].input].bytes() > cheap_copy_bytes;
            const clear_of_checks = if (pass.checks.peek()) |check|
                large and check.priority > nodes[nodes.len - 1]
            else
                true;
            pass.in_place[write] = clear_of_checks and !pass.hasOtherReaders(task, write);
        }
        return id;
    }

    fn finish(pass: *Pass, id: u32) Error!void {
        const task = &pass.tasks[id];
        task.state = .done;
        if (task.first_check != null) {
            while (pass.checks.peek()) |check| {
                if (pass.tasks[check.task].state != .done) break;
                _ = pass.checks.pop();
            } else for (pass.tasks, 0..) |other, index| if (other.state == .held) try pass.consider(@intCast(index));
        }
        for (task.step.reads) |value| {
            if (value >= pass.graph.input_count) continue;
            pass.readers_left[value] -= 1;
            const writer = pass.writer_of[value] orelse continue;
            if (pass.tasks[writer].state == .held) try pass.consider(writer);
        }
        for (task.followers.items) |follower| {
            pass.tasks[follower].waits_for -= 1;
            if (pass.tasks[follower].waits_for == 0) try pass.consider(follower);
        }
    }
};
