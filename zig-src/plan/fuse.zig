//! Groups nodes into kernels. There is one rule and no list of patterns: a map can share a program
//! with a neighbour when it reads that neighbour position for position.
//!
//! First, walking backwards, a map whose only readers lead to one operand of a reduction, an
//! assembly or a scatter moves into that operand's prologue. Then, walking forwards, each other map merges with the
//! groups that it reads, as long as nothing outside has read them yet; that is what rules out cycles.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const drafts = @import("draft.zig");
const limits = @import("../graph/table.zig").limits;
const views = @import("views.zig");
const Graph = graphs.Graph;
const Layout = @import("../graph/layout.zig").Layout;
const ValueId = graphs.ValueId;
const Error = std.mem.Allocator.Error;

pub const NodeId = u32;

/// Maps that compute one operand, last first.
pub const Prologue = struct {
    /// The anchor of its kernel.
    reader: NodeId,
    nodes: std.ArrayList(NodeId) = .empty,
    instructions: usize = 2,
    loads: usize = 1,
};

pub const Group = struct {
    /// In graph order. Empty once merged into another group.
    nodes: []const NodeId,
    /// The one node that is not a map.
    anchor: ?NodeId,
    /// The source of a scatter, if that is an assembly which is never stored.
    assembly: ?NodeId = null,
    /// One for each operand of the assembly, or else of the anchor if it has prologues.
    prologues: []Prologue = &.{},
    /// Whether more maps may still join.
    open: bool,

    pub const empty: Group = .{ .nodes = &.{}, .anchor = null, .open = false };

    /// The anchor comes first in the program, wherever it stands in the graph.
    pub fn draft(group: *const Group, graph: *const Graph, into: *drafts.Draft) drafts.Error!void {
        if (group.anchor) |anchor| try into.add(&graph.nodes[anchor]);
        for (group.nodes) |id| if (id != group.anchor) try into.add(&graph.nodes[id]);
    }

    /// Whether it reads the value only at the position that it is writing.
    pub fn canOverwrite(group: *const Group, graph: *const Graph, value: ValueId) bool {
        for (group.prologues) |prologue| for (prologue.nodes.items) |id| if (graph.nodes[id].reads(value)) return false;
        if (group.assembly) |id| if (graph.nodes[id].reads(value)) return false;
        for (group.nodes) |id| for (graph.nodes[id].operands, 0..) |*operand, index| {
            const positional = graph.nodes[id].op == .map or (graph.nodes[id].op == .scatter and index == 0);
            if (operand.value() == value and !(positional and graph.identity(operand) != null)) return false;
        };
        return true;
    }

    /// Whether it fits one program even if its maps share nothing, which is quicker to tell.
    fn surelyFits(group: *const Group, graph: *const Graph) bool {
        if (group.nodes.len > limits.stores) return false;
        var instructions: usize = 1;
        var loads: usize = 0;
        for (group.nodes) |id| if (id != group.anchor) {
            instructions += graph.nodes[id].op.map.instructions.len + graph.nodes[id].operands.len;
            loads += graph.nodes[id].operands.len;
        };
        return instructions <= limits.instructions and loads <= limits.loads;
    }

    /// What its epilogue stores. Null if that is more than one program can do.
    pub fn storedBytes(group: *const Group, graph: *const Graph, uses: []const u32) ?u64 {
        var program: drafts.Draft = .{ .graph = graph };
        group.draft(graph, &program) catch return null;
        var stores: usize = 0;
        var bytes: u64 = 0;
        for (program.defined()) |definition| {
            if (!isStored(definition, uses)) continue;
            stores += 1;
            bytes += graph.values[definition.value].bytes();
        }
        return if (stores <= limits.stores) bytes else null;
    }

    /// Its nodes, then its assembly and the nodes of its prologues.
    pub fn allNodes(group: *const Group, arena: std.mem.Allocator) Error![]const NodeId {
        var more: usize = @intFromBool(group.assembly != null);
        for (group.prologues) |prologue| more += prologue.nodes.items.len;
        if (more == 0) return group.nodes;
        var all: std.ArrayList(NodeId) = try .initCapacity(arena, group.nodes.len + more);
        all.appendSliceAssumeCapacity(group.nodes);
        if (group.assembly) |id| all.appendAssumeCapacity(id);
        for (group.prologues) |prologue| all.appendSliceAssumeCapacity(prologue.nodes.items);
        return all.items;
    }
};

pub const Fused = struct {
    groups: []const Group,
    /// For each value, how many operands, outputs and writes read it.
    uses: []const u32,
    /// For each input, whether it is overwritten by something that a node reads.
    urgent: []const bool,

    /// Putting off a reader of such an input could make it wait for the new contents, which must then be copied.
    pub fn isUrgent(fused: Fused, value: ValueId) bool {
        return value < fused.urgent.len and fused.urgent[value];
    }
};

pub fn fuse(arena: std.mem.Allocator, graph: *const Graph, enabled: bool) Error!Fused {
    var pass: Pass = .{
        .arena = arena,
        .graph = graph,
        .enabled = enabled,
        .uses = try filled(u32, arena, graph.values.len, 0),
        .group_of = try filled(?u32, arena, graph.values.len, null),
        .prologues = try filled([]Prologue, arena, graph.nodes.len, &.{}),
        .assembly_of = try filled(?NodeId, arena, graph.nodes.len, null),
        .ids = try arena.alloc(NodeId, graph.nodes.len),
        .in_prologue = try filled(bool, arena, graph.nodes.len, false),
    };
    for (graph.nodes) |node| for (node.operands) |*operand| {
        pass.uses[operand.value() orelse continue] += 1;
    };
    for (graph.outputs) |output| pass.uses[output.source.value] += 1;
    for (graph.writes) |write| pass.uses[write.contents.source.value] += 1;

    try pass.groups.ensureTotalCapacityPrecise(arena, graph.nodes.len);
    try pass.formPrologues();
    for (0..graph.nodes.len) |id| if (!pass.in_prologue[id]) try pass.place(@intCast(id));

    const urgent = try filled(bool, arena, graph.input_count, false);
    for (graph.writes) |write| urgent[write.input] = pass.uses[write.contents.source.value] > 1;
    return .{ .groups = withoutEmpty(pass.groups.items), .uses = pass.uses, .urgent = urgent };
}

pub fn withoutEmpty(groups: []Group) []const Group {
    var kept: usize = 0;
    for (groups) |group| {
        if (group.nodes.len == 0) continue;
        groups[kept] = group;
        kept += 1;
    }
    return groups[0..kept];
}

/// In graph order.
pub fn mergedNodes(arena: std.mem.Allocator, a: []const NodeId, b: []const NodeId) Error![]const NodeId {
    const nodes = try std.mem.concat(arena, NodeId, &.{ a, b });
    std.sort.insertion(NodeId, nodes, {}, std.sort.asc(NodeId));
    return nodes;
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
    assembly_of: []?NodeId,
    in_prologue: []bool,
    /// Each node's number, for a group of one to point at.
    ids: []NodeId,
    groups: std.ArrayList(Group) = .empty,

    fn formPrologues(pass: *Pass) Error!void {
        // How many of a value's uses come, position for position, from the one prologue named.
        const Wanted = struct { by: ?*Prologue = null, uses: u32 = 0 };
        const wanted = try filled(Wanted, pass.arena, pass.graph.values.len, .{});
        var id: NodeId = @intCast(pass.graph.nodes.len);
        while (id > 0) {
            id -= 1;
            const node = &pass.graph.nodes[id];
            const is_private = pass.enabled and wanted[node.result].uses == pass.uses[node.result];
            const host = if (is_private) wanted[node.result].by else null;
            if (node.op == .map) {
                if (!try pass.joinPrologue(host orelse continue, id)) continue;
            } else if (node.hasPrologue(node.operands.len - 1)) {
                const reader = if (host != null and pass.joinScatter(host.?, id)) host.?.reader else id;
                pass.prologues[id] = try filled(Prologue, pass.arena, node.operands.len, .{ .reader = reader });
            } else continue;
            for (node.operands, 0..) |*operand, index| {
                if (node.op != .map and !node.hasPrologue(index)) continue;
                const entry = &wanted[pass.graph.identity(operand) orelse continue];
                const prologue = if (node.op == .map) host.? else &pass.prologues[id][index];
                if (entry.by == null) entry.by = prologue;
                if (entry.by == prologue) entry.uses += 1;
            }
        }
    }

    fn joinPrologue(pass: *Pass, prologue: *Prologue, id: NodeId) Error!bool {
        const node, const reader = .{ &pass.graph.nodes[id], &pass.graph.nodes[prologue.reader] };
        // Rows are read several times over, so a map is better off in the kernel before unless it was put here.
        if (reader.computesRows() and !node.is_repeat) return false;
        if (reader.op == .scatter and stopsUpdateInPlace(node, reader)) return false;
        const instructions = prologue.instructions + node.op.map.instructions.len + node.operands.len;
        const loads = prologue.loads - 1 + node.operands.len;
        const for_index = @intFromBool(reader.op == .scatter);
        if (instructions + for_index > limits.instructions or loads + for_index > limits.loads) return false;
        if (prologue.nodes.items.len == drafts.max_nodes) return false;
        try prologue.nodes.append(pass.arena, id);
        prologue.instructions = instructions;
        prologue.loads = loads;
        pass.in_prologue[id] = true;
        return true;
    }

    /// An assembly that is a scatter's whole source stores its parts straight into the scatter's result.
    fn joinScatter(pass: *Pass, source: *const Prologue, id: NodeId) bool {
        const node, const scatter = .{ &pass.graph.nodes[id], &pass.graph.nodes[source.reader] };
        if (node.op != .assemble or scatter.op != .scatter or source != &pass.prologues[source.reader][2]) return false;
        const of = node.op.assemble;
        if (source.nodes.items.len > 0 or stopsUpdateInPlace(node, scatter)) return false;
        if (of.places[0].count() * of.places.len != of.count or !views.areEvenParts(of.places)) return false;
        for (of.places) |where| if (scatteredPart(scatter, where) == null) return false;
        pass.assembly_of[source.reader] = id;
        pass.in_prologue[id] = true;
        return true;
    }

    fn place(pass: *Pass, id: NodeId) Error!void {
        const node = &pass.graph.nodes[id];
        pass.ids[id] = id;
        var group: Group = .{
            .nodes = pass.ids[id..][0..1],
            .anchor = if (node.op == .map) null else id,
            .assembly = pass.assembly_of[id],
            .prologues = pass.prologues[pass.assembly_of[id] orelse id],
            .open = pass.enabled and node.hasEpilogue(),
        };
        if (node.op == .map) try pass.absorbProducers(node, &group);

        pass.closeProducers(node);
        if (node.op != .map) {
            for ((try group.allNodes(pass.arena))[1..]) |inner| pass.closeProducers(&pass.graph.nodes[inner]);
        }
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
            // A repeat belongs with its reader, and not with what it was copied from.
            if (node.is_repeat and !pass.graph.nodes[other.nodes[0]].is_repeat) continue;
            var merged = if (other.anchor != null) other.* else group.*;
            merged.nodes = try mergedNodes(pass.arena, other.nodes, group.nodes);
            if (!merged.surelyFits(pass.graph) and merged.storedBytes(pass.graph, pass.uses) == null) continue;
            group.* = merged;
            other.* = .empty;
        }
    }
};

/// Whether the scatter would have to copy its base if the node were in its kernel.
fn stopsUpdateInPlace(node: *const graphs.Node, scatter: *const graphs.Node) bool {
    const base = scatter.operands[0].value() orelse return false;
    return node.raisesFault() or node.reads(base);
}

/// For a range of the source of a scatter of one step: where it lands at index 0, and its indices.
pub fn scatteredPart(scatter: *const graphs.Node, range: Layout) ?struct { place: Layout, indices: graphs.Operand } {
    const of = scatter.op.scatter;
    const step: i32 = @intCast(of.extent * of.axis.inner);
    const first_step = Layout.scalar.withAxis(of.axis.outer, step).withAxis(of.axis.inner, 1);
    var indices = scatter.operands[1];
    if (range.isRowMajor() and range.count() == indices.count()) return .{ .place = first_step, .indices = indices };
    indices.view = views.compose(range, indices.view) orelse return null;
    return .{ .place = views.compose(range, first_step) orelse return null, .indices = indices };
}

/// A value that nothing reads is a bare index check; storing it keeps its program from being empty.
pub fn isStored(definition: drafts.Draft.Definition, uses: []const u32) bool {
    return definition.uses < uses[definition.value] or uses[definition.value] == 0;
}
