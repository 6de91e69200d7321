//! Groups nodes into kernels. There is one rule and no list of patterns: a map can share a program
//! with a neighbour when it reads that neighbour position for position.
//!
//! First, walking backwards, a map whose only readers lead to one operand of a reduction or an
//! assembly moves into that operand's prologue. Then, walking forwards, each other map merges with the
//! groups that it reads, as long as nothing outside has read them yet; that is what rules out cycles.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const drafts = @import("draft.zig");
const limits = @import("../graph/table.zig").limits;
const Graph = graphs.Graph;
const ValueId = graphs.ValueId;
const Error = std.mem.Allocator.Error;

pub const NodeId = u32;

/// Maps that compute one operand, last first.
pub const Prologue = struct { nodes: std.ArrayList(NodeId) = .empty, instructions: usize = 2, loads: usize = 1 };

pub const Group = struct {
    /// In graph order. Empty once merged into another group.
    nodes: []const NodeId,
    /// The one node that is not a map.
    anchor: ?NodeId,
    /// One for each of the anchor's operands, if it has prologues.
    prologues: []Prologue = &.{},
    /// Whether more maps may still join.
    open: bool,

    /// The anchor comes first in the program, wherever it stands in the graph.
    pub fn draft(group: *const Group, graph: *const Graph, into: *drafts.Draft) drafts.Error!void {
        if (group.anchor) |anchor| try into.add(&graph.nodes[anchor]);
        for (group.nodes) |id| if (id != group.anchor) try into.add(&graph.nodes[id]);
    }

    /// Whether it reads the value only at the position that it is writing.
    pub fn canOverwrite(group: *const Group, graph: *const Graph, value: ValueId) bool {
        for (group.prologues) |prologue| for (prologue.nodes.items) |id| {
            for (graph.nodes[id].operands) |*operand| if (operand.value() == value) return false;
        };
        for (group.nodes) |id| for (graph.nodes[id].operands, 0..) |*operand, index| {
            const positional = graph.nodes[id].op == .map or (graph.nodes[id].op == .scatter and index == 0);
            if (operand.value() == value and !(positional and graph.identity(operand) != null)) return false;
        };
        return true;
    }

    /// Its nodes, then those of its prologues.
    pub fn allNodes(group: *const Group, arena: std.mem.Allocator) Error![]const NodeId {
        var all: std.ArrayList(NodeId) = .empty;
        try all.appendSlice(arena, group.nodes);
        for (group.prologues) |prologue| try all.appendSlice(arena, prologue.nodes.items);
        return all.items;
    }
};

pub const Fused = struct {
    groups: []const Group,
    /// For each value, how many operands, outputs and writes read it.
    uses: []const u32,
};

pub fn fuse(arena: std.mem.Allocator, graph: *const Graph, enabled: bool) Error!Fused {
    var pass: Pass = .{
        .arena = arena,
        .graph = graph,
        .enabled = enabled,
        .uses = try filled(u32, arena, graph.values.len, 0),
        .group_of = try filled(?u32, arena, graph.values.len, null),
        .prologues = try filled([]Prologue, arena, graph.nodes.len, &.{}),
        .in_prologue = try filled(bool, arena, graph.nodes.len, false),
    };
    for (graph.nodes) |node| for (node.operands) |*operand| {
        pass.uses[operand.value() orelse continue] += 1;
    };
    for (graph.outputs) |output| pass.uses[output.source.value] += 1;
    for (graph.writes) |write| pass.uses[write.contents.source.value] += 1;

    try pass.formPrologues();
    for (0..graph.nodes.len) |id| if (!pass.in_prologue[id]) try pass.place(@intCast(id));

    var kept: usize = 0;
    for (pass.groups.items) |group| {
        if (group.nodes.len == 0) continue;
        pass.groups.items[kept] = group;
        kept += 1;
    }
    return .{ .groups = pass.groups.items[0..kept], .uses = pass.uses };
}

pub fn filled(comptime T: type, arena: std.mem.Allocator, length: usize, item: T) Error![]T {
    const items = try arena.alloc(T, length);
    @memset(items, item);
    return items;
}

const Pass = struct {
    arena: std.mem.Allocator,
    graph: *const Graph,
    enabled: bool,
    uses: []u32,
    group_of: []?u32,
    prologues: [][]Prologue,
    in_prologue: []bool,
    groups: std.ArrayList(Group) = .empty,

    fn formPrologues(pass: *Pass) Error!void {
        // How many of a value's uses come, position for position, from the one prologue named.
        const Wanted = struct { by: ?*Prologue = null, uses: u32 = 0 };
        const wanted = try filled(Wanted, pass.arena, pass.graph.values.len, .{});
        var id: NodeId = @intCast(pass.graph.nodes.len);
        while (id > 0) {
            id -= 1;
            const node = &pass.graph.nodes[id];
            var host: ?*Prologue = null;
            if (node.hasPrologue()) {
                pass.prologues[id] = try filled(Prologue, pass.arena, node.operands.len, .{});
            } else if (pass.enabled and node.op == .map and wanted[node.result].uses == pass.uses[node.result]) {
                host = wanted[node.result].by orelse continue;
                if (!try pass.joinPrologue(host.?, id)) continue;
            } else continue;
            for (node.operands, 0..) |*operand, index| {
                const entry = &wanted[pass.graph.identity(operand) orelse continue];
                const prologue = host orelse &pass.prologues[id][index];
                if (entry.by == null) entry.by = prologue;
                if (entry.by == prologue) entry.uses += 1;
            }
        }
    }

    fn joinPrologue(pass: *Pass, prologue: *Prologue, id: NodeId) Error!bool {
        const node = &pass.graph.nodes[id];
        const instructions = prologue.instructions + node.op.map.instructions.len + node.operands.len;
        const loads = prologue.loads - 1 + node.operands.len;
        if (instructions > limits.instructions or loads > limits.loads or prologue.nodes.items.len == drafts.max_nodes) return false;
        try prologue.nodes.append(pass.arena, id);
        prologue.instructions = instructions;
        prologue.loads = loads;
        pass.in_prologue[id] = true;
        return true;
    }

    fn place(pass: *Pass, id: NodeId) Error!void {
        const node = &pass.graph.nodes[id];
        var group: Group = .{
            .nodes = try pass.arena.dupe(NodeId, &.{id}),
            .anchor = if (node.op == .map) null else id,
            .prologues = pass.prologues[id],
            .open = pass.enabled and node.hasEpilogue(),
        };
        if (node.op == .map) try pass.absorbProducers(node, &group);

        pass.closeProducers(node);
        for (pass.prologues[id]) |prologue| for (prologue.nodes.items) |inner| pass.closeProducers(&pass.graph.nodes[inner]);
        for (group.nodes) |member| {
            const defining = &pass.graph.nodes[member];
            @memset(pass.group_of[defining.result..][0..defining.resultCount()], @intCast(pass.groups.items.len));
        }
        try pass.groups.append(pass.arena, group);
    }

    fn closeProducers(pass: *Pass, node: *const graphs.Node) void {
        for (node.operands) |*operand| pass.groups.items[pass.producer(operand) orelse continue].open = false;
    }

    fn producer(pass: *Pass, operand: *const graphs.Operand) ?u32 {
        return pass.group_of[operand.value() orelse return null];
    }

    fn absorbProducers(pass: *Pass, node: *const graphs.Node, group: *Group) Error!void {
        var buffer: [limits.loads]u32 = undefined;
        var candidates: std.ArrayList(u32) = .initBuffer(&buffer);
        for (node.operands) |*operand| {
            const source = pass.producer(operand) orelse continue;
            if (pass.graph.identity(operand) == null) pass.groups.items[source].open = false;
            candidates.appendAssumeCapacity(source);
        }
        // Latest first: of two anchors, the earlier is then not held back.
        std.mem.sort(u32, candidates.items, {}, std.sort.desc(u32));
        for (candidates.items) |candidate| {
            const other = &pass.groups.items[candidate];
            if (!other.open or (other.anchor != null and group.anchor != null)) continue;
            const nodes = try std.mem.concat(pass.arena, NodeId, &.{ other.nodes, group.nodes });
            std.mem.sort(NodeId, nodes, {}, std.sort.asc(NodeId));
            var merged = if (other.anchor != null) other.* else group.*;
            merged.nodes = nodes;
            if (!pass.fits(&merged)) continue;
            group.* = merged;
            other.* = .{ .nodes = &.{}, .anchor = null, .open = false };
        }
    }

    fn fits(pass: *Pass, group: *const Group) bool {
        var draft: drafts.Draft = .{ .graph = pass.graph };
        group.draft(pass.graph, &draft) catch return false;
        var stores: usize = 0;
        for (draft.defined()) |definition| stores += @intFromBool(isStored(definition, pass.uses));
        return stores <= limits.stores;
    }
};

/// A value that nothing reads is a bare index check; storing it keeps its program from being empty.
pub fn isStored(definition: drafts.Draft.Definition, uses: []const u32) bool {
    return definition.uses < uses[definition.value] or uses[definition.value] == 0;
}
