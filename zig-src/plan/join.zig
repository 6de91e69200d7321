//! Joins groups of nothing but maps to kernels that fusion's one walk has left apart.
//!
//! - A group moves back into the last kernel that it reads, though others have read that kernel in between. It does
//!   so only if its results take the place of as many bytes, or they would lie in memory for longer.
//! - A group that nothing has read yet moves on into a later one that loads the same elements.
//!
//! Groups that write to an input stay as they are, since whatever joined them could stop a store in place.

const std = @import("std");
const fusion = @import("fuse.zig");
const graphs = @import("../graph/graph.zig");
const views = @import("views.zig");
const Group = fusion.Group;
const Operand = graphs.Operand;
const filled = fusion.filled;
const Error = std.mem.Allocator.Error;

/// Holding this much for longer costs nothing.
const negligible_bytes = 1024;

pub fn join(arena: std.mem.Allocator, graph: *const graphs.Graph, fused: fusion.Fused) Error!fusion.Fused {
    var pass: Pass = .{
        .arena = arena,
        .graph = graph,
        .fused = fused,
        .groups = try arena.dupe(Group, fused.groups),
        .states = try filled(State, arena, fused.groups.len, .{}),
        .group_of = try filled(?u32, arena, graph.values.len, null),
        .last_loads = try filled(?Load, arena, graph.values.len, null),
    };
    for (0..pass.groups.len) |index| pass.claim(@intCast(index));
    for (graph.writes) |write| pass.states[pass.group_of[write.contents.source.value].?].writes = true;
    for (0..pass.groups.len) |index| try pass.visit(@intCast(index));
    var joined = fused;
    joined.groups = fusion.withoutEmpty(pass.groups);
    return joined;
}

const State = struct { writes: bool = false, is_read: bool = false };

const Load = struct { group: u32, operand: *const Operand };

const Pass = struct {
    arena: std.mem.Allocator,
    graph: *const graphs.Graph,
    fused: fusion.Fused,
    groups: []Group,
    states: []State,
    /// For each value that a group's own nodes make.
    group_of: []?u32,
    /// For each value, the last group that loads it and could move on.
    last_loads: []?Load,

    fn claim(pass: *Pass, index: u32) void {
        for (pass.groups[index].nodes) |id| {
            const node = &pass.graph.nodes[id];
            @memset(pass.group_of[node.result..][0..node.resultCount()], index);
        }
    }

    fn visit(pass: *Pass, index: u32) Error!void {
        const group = pass.groups[index];
        const nodes = try group.allNodes(pass.arena);
        var latest: ?u32 = null;
        for (nodes) |id| for (pass.graph.nodes[id].operands) |*operand| {
            const source = pass.group_of[operand.value() orelse continue] orelse continue;
            if (source == index) continue;
            pass.states[source].is_read = true;
            latest = @max(latest orelse 0, source);
        };
        if (pass.states[index].writes) return;
        if (group.anchor) |anchor| {
            if (!pass.graph.nodes[anchor].computesRows()) return;
        } else if (latest != null and try pass.moveBack(index, latest.?)) return;

        const can_move_on = group.anchor == null and pass.canWait(nodes);
        for (nodes) |id| for (pass.graph.nodes[id].operands) |*operand| {
            const value = operand.value() orelse continue;
            if (pass.graph.nodes[id].op != .map or views.distinct(operand.view) < operand.count()) continue;
            if (pass.last_loads[value]) |earlier| try pass.moveOn(earlier, .{ .group = index, .operand = operand });
            if (can_move_on) pass.last_loads[value] = .{ .group = index, .operand = operand };
        };
    }

    fn moveBack(pass: *Pass, index: u32, into: u32) Error!bool {
        for (pass.groups[index].nodes) |id| for (pass.graph.nodes[id].operands) |*operand| {
            const is_from_there = pass.group_of[operand.value() orelse continue] == into;
            if (is_from_there and pass.graph.identity(operand) == null) return false;
        };
        const merged = try pass.merge(index, into) orelse return false;
        const before = pass.groups[into].storedBytes(pass.graph, pass.fused.uses).?;
        if (merged.stored_bytes > before + negligible_bytes) return false;
        pass.replace(index, into, merged.group);
        return true;
    }

    fn moveOn(pass: *Pass, earlier: Load, later: Load) Error!void {
        if (earlier.group == later.group or pass.states[earlier.group].is_read) return;
        if (!std.meta.eql(earlier.operand.view.merged(), later.operand.view.merged())) return;
        const merged = try pass.merge(earlier.group, later.group) orelse return;
        pass.replace(earlier.group, later.group, merged.group);
    }

    /// Null if they cannot be one kernel.
    fn merge(pass: *Pass, maps: u32, into: u32) Error!?struct { group: Group, stored_bytes: u64 } {
        var group = pass.groups[into];
        if (pass.groups[maps].nodes.len == 0 or pass.states[into].writes) return null;
        const first = &pass.graph.nodes[group.nodes[0]];
        const other = &pass.graph.nodes[pass.groups[maps].nodes[0]];
        if (!first.hasEpilogue() or pass.graph.values[first.result].count != other.op.map.count) return null;
        group.nodes = try fusion.mergedNodes(pass.arena, group.nodes, pass.groups[maps].nodes);
        return .{ .group = group, .stored_bytes = group.storedBytes(pass.graph, pass.fused.uses) orelse return null };
    }

    fn replace(pass: *Pass, maps: u32, into: u32, merged: Group) void {
        pass.groups[maps] = .empty;
        pass.groups[into] = merged;
        pass.claim(into);
    }

    /// Stores in place wait for index checks and for the readers of old contents, so those must not be put off.
    fn canWait(pass: *const Pass, nodes: []const fusion.NodeId) bool {
        for (nodes) |id| {
            if (pass.graph.nodes[id].raisesFault()) return false;
            for (pass.graph.nodes[id].operands) |*operand| {
                if (pass.fused.isUrgent(operand.value() orelse continue)) return false;
            }
        }
        return true;
    }
};
