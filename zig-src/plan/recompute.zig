//! Rewrites the graph so that fusing it again stores less. It looks at each value that a first fusion would store, and
//! has three rules. All copy maps as they are, with other views, so none changes a bit.
//!
//! - Where that costs less than storing and loading a value, each reader gets its own copy of the maps that make it,
//!   in the order in which it reads. So casts vanish, and maps fuse through slices, transposes and broadcasts.
//! - Maps that are the only readers of a concatenation move into its parts, which makes their result a concatenation.
//! - Maps that are the only readers of a reduction of rows, and broadcast it along those rows, become its epilogue.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const fusion = @import("fuse.zig");
const kernel = @import("kernel.zig");
const legalize = @import("legalize.zig");
const limits = @import("../graph/table.zig").limits;
const recipes = @import("recipe.zig");
const views = @import("views.zig");
const Layout = kernel.Layout;
const Node = graphs.Node;
const NodeId = fusion.NodeId;
const Operand = graphs.Operand;
const Recipe = recipes.Recipe;
const ValueId = graphs.ValueId;
const filled = fusion.filled;
const Error = std.mem.Allocator.Error;

/// What starting a kernel costs, in bytes moved. It is far more on a GPU, but one plan serves every device.
const launch_cost = 16 << 10;
/// A softmax or a norm may run its prologue this many times.
const row_passes = 3;
/// Shorter rows would not fill a vector.
const least_spread = 16;

/// Null if no rule applies.
pub fn recompute(arena: std.mem.Allocator, graph: *const graphs.Graph, fused: fusion.Fused) Error!?graphs.Graph {
    var pass: Pass = .{
        .arena = arena,
        .graph = graph,
        .fused = fused,
        .group_of = try arena.alloc(u32, graph.nodes.len),
        .groups = try arena.alloc(GroupFacts, fused.groups.len),
        .facts = try filled(Facts, arena, graph.values.len, .{}),
    };
    try pass.survey();
    try pass.values.appendSlice(arena, graph.values);
    try pass.unstored.appendNTimes(arena, null, graph.values.len);
    for (0..graph.nodes.len) |id| try pass.visit(@intCast(id));
    if (!pass.has_changed) return null;

    var rewritten = graph.*;
    rewritten.values = pass.values.items;
    rewritten.nodes = try legalize.liveNodes(arena, &rewritten, pass.nodes.items);
    return rewritten;
}

/// One operand of a node.
const Read = struct { node: NodeId, index: u32, next: ?*const Read };

/// Of a value of the original graph.
const Facts = struct {
    /// By other kernels than its own, in graph order.
    reads: ?*const Read = null,
    /// It is an input, an output or a write.
    is_kept: bool = false,
    is_write: bool = false,
    is_stored: bool = false,
    /// It is the source of a scatter, which can store the parts of an assembly itself.
    is_scattered: bool = false,
    /// The group that makes it, whose own maps go on reading it whatever other kernels do.
    group: ?u32 = null,
    /// What makes it, if that is a concatenation which takes a kernel.
    assembly: ?*const Node = null,
    /// Set once other kernels are to compute it for themselves.
    recipe: ?*const Recipe = null,
    /// The one node that computes it, if the others still load it.
    only_for: ?NodeId = null,
    /// What its readers are to read in place of a broadcast of it.
    spread: ?ValueId = null,
};

const GroupFacts = struct {
    stores: u32 = 0,
    /// As it is after rewriting.
    anchor: ?*const Node,
};

const Pass = struct {
    arena: std.mem.Allocator,
    graph: *const graphs.Graph,
    fused: fusion.Fused,
    /// For each node.
    group_of: []u32,
    groups: []GroupFacts,
    facts: []Facts,
    values: std.ArrayList(graphs.Value) = .empty,
    /// Empty until the first change, since most graphs need none.
    nodes: std.ArrayList(Node) = .empty,
    /// For each value, old or new, the map that makes it if it is not stored.
    unstored: std.ArrayList(?*const Node) = .empty,
    has_changed: bool = false,

    fn survey(pass: *Pass) Error!void {
        const graph = pass.graph;
        for (pass.fused.groups, pass.groups, 0..) |*group, *facts, index| {
            facts.* = .{ .anchor = if (group.anchor) |id| &graph.nodes[id] else null };
            for (try group.allNodes(pass.arena)) |id| pass.group_of[id] = @intCast(index);
        }
        for (graph.nodes, pass.group_of) |*node, group| {
            for (pass.facts[node.result..][0..node.resultCount()]) |*facts| facts.group = group;
        }
        var operand_count: usize = 0;
        for (graph.nodes) |*node| operand_count += node.operands.len;
        var reads: std.ArrayList(Read) = try .initCapacity(pass.arena, operand_count);
        var id: NodeId = @intCast(graph.nodes.len);
        while (id > 0) {
            id -= 1;
            for (graph.nodes[id].operands, 0..) |*operand, index| {
                const value = operand.value() orelse continue;
                if (value < graph.input_count) continue;
                if (pass.facts[value].group == pass.group_of[id]) {
                    if (graph.nodes[id].op == .scatter) pass.facts[value].is_scattered = true;
                    continue;
                }
                const read = reads.addOneAssumeCapacity();
                read.* = .{ .node = id, .index = @intCast(index), .next = pass.facts[value].reads };
                pass.facts[value].reads = read;
            }
        }
        for (graph.outputs) |output| pass.facts[output.source.value].is_kept = true;
        for (graph.writes) |write| pass.facts[write.contents.source.value].is_write = true;
        for (pass.facts, 0..) |*facts, value| {
            facts.is_kept = facts.is_kept or facts.is_write or value < graph.input_count;
            facts.is_stored = facts.is_kept or facts.reads != null or pass.fused.uses[value] == 0;
            pass.groups[facts.group orelse continue].stores += @intFromBool(facts.is_stored);
        }
    }

    fn visit(pass: *Pass, id: NodeId) Error!void {
        const node = try pass.withRecomputedOperands(id);
        const facts = &pass.facts[node.result];
        const group = pass.group_of[id];
        if (pass.fused.groups[group].anchor == id) pass.groups[group].anchor = node;
        const is_candidate = node.op == .map and (facts.is_stored or facts.is_scattered);
        if (try pass.spreadRows(node, group) or (is_candidate and try pass.applyRules(node, group))) {
            if (!pass.has_changed) {
                try pass.nodes.ensureUnusedCapacity(pass.arena, pass.graph.nodes.len);
                try pass.nodes.insertSlice(pass.arena, 0, pass.graph.nodes[0..id]);
            }
            pass.has_changed = true;
            if (facts.assembly) |assembly| return pass.nodes.append(pass.arena, assembly.*);
        }
        if (node.op == .map and !facts.is_stored) pass.unstored.items[node.result] = node;
        if (node.op == .assemble and pass.takesKernel(node)) facts.assembly = node;
        if (pass.has_changed) try pass.nodes.append(pass.arena, node.*);
    }

    fn withRecomputedOperands(pass: *Pass, id: NodeId) Error!*const Node {
        const node = &pass.graph.nodes[id];
        var operands: ?[]Operand = null;
        for (node.operands, 0..) |*operand, index| {
            const facts = &pass.facts[operand.value() orelse continue];
            if (facts.recipe == null and facts.spread == null) continue;
            const is_served = if (facts.only_for) |only| only == id and index + 1 == node.operands.len else true;
            if (!is_served or pass.group_of[id] == facts.group) continue;
            operands = operands orelse try pass.arena.dupe(Operand, node.operands);
            operands.?[index] = if (facts.recipe) |recipe|
                bypass(recipe, node, index) orelse try pass.repeat(recipe, operand.view, null)
            else
                .whole(facts.spread.?, pass.values.items[facts.spread.?]);
        }
        return pass.keep(Node{ .op = node.op, .operands = operands orelse return node, .result = node.result });
    }

    fn applyRules(pass: *Pass, node: *const Node, group: u32) Error!bool {
        const facts = &pass.facts[node.result];
        if (facts.is_write) return false;
        // The kernel would be left with nothing to do.
        const is_alone = pass.groups[group].anchor == null and pass.groups[group].stores == 1;
        const is_optional = !facts.is_kept and pass.canAllCompute(facts.reads);
        if (!is_alone and !is_optional) return false;
        var storage: Recipe.Storage = undefined;
        const whole = Recipe.of(&storage, node, pass.unstored.items);
        if (facts.is_scattered) return whole != null and try pass.moveIntoParts(&whole.?, group);
        if (is_alone and whole != null and try pass.moveIntoParts(&whole.?, group)) return true;
        if (whole != null and is_alone) {
            if (is_optional and try pass.dissolve(&whole.?, group, true)) return true;
            if (try pass.moveIntoRows(&whole.?)) return true;
        }
        if (!is_optional) return false;
        // A widening cast can go by itself, and leave what made its operand where it is.
        var own_storage: Recipe.Storage = undefined;
        if (isExactCopy(node, pass.values.items[node.result])) {
            if (try pass.dissolve(&Recipe.of(&own_storage, node, &.{}).?, group, false)) return true;
        }
        return whole != null and !is_alone and try pass.dissolve(&whole.?, group, false);
    }

    /// Copies the reduction and its epilogue at the size of its rows, where they fuse with the maps that read them.
    fn spreadRows(pass: *Pass, node: *const Node, group: u32) Error!bool {
        const facts, const reduction = .{ &pass.facts[node.result], pass.groups[group].anchor orelse return false };
        if (reduction.op != .reduce or reduction.spreads) return false;
        if (pass.groups[group].stores != 1 or facts.is_kept) return false;
        const axis, const dtype = .{ reduction.op.reduce.axis, pass.values.items[reduction.result].dtype };
        if (axis.inner != 1 or axis.size < least_spread or axis.size > limits.computed_columns) return false;
        const readers = pass.group_of[(facts.reads orelse return false).node];
        if (dtype.class() != .f32 or pass.groups[readers].anchor != null) return false;
        const along_rows = Layout.scalar.withAxis(axis.outer, 1).withAxis(axis.size, 0).merged();
        var reads = facts.reads;
        while (reads) |read| : (reads = read.next) {
            const operand = pass.operandOf(read);
            if (pass.group_of[read.node] != readers or operand.gather_step != null) return false;
            if (!std.meta.eql(operand.view.merged(), along_rows)) return false;
        }
        // A kernel that writes to an input may have to read it, which its reduction then must not.
        for (pass.fused.groups[readers].nodes) |id| if (pass.facts[pass.graph.nodes[id].result].is_write) return false;
        var storage: Recipe.Storage = undefined;
        const recipe = if (node.op == .map) Recipe.of(&storage, node, pass.unstored.items) else null;
        if (node.op == .map and (recipe == null or recipe.?.cost(along_rows, 1) == null)) return false;

        var spreading = reduction.*;
        spreading.spreads = true;
        const totals = try pass.addNode(&spreading, .{ .dtype = dtype, .count = axis.outer * axis.size });
        const first = pass.nodes.items.len;
        const replacement: Replacement = .{ .value = reduction.result, .by = &totals };
        facts.spread = (if (recipe) |*maps| try pass.repeat(maps, along_rows, replacement) else totals).source.value;
        for (pass.nodes.items[first..]) |*copy| copy.is_repeat = false;
        pass.groups[readers].anchor = try pass.keep(spreading);
        return true;
    }

    /// Gives the node a new result.
    fn addNode(pass: *Pass, node: *Node, result: graphs.Value) Error!Operand {
        node.result = @intCast(pass.values.items.len);
        try pass.values.append(pass.arena, result);
        try pass.unstored.append(pass.arena, if (node.op == .map) try pass.keep(node.*) else null);
        try pass.nodes.append(pass.arena, node.*);
        return .whole(node.result, result);
    }

    fn canAllCompute(pass: *const Pass, first: ?*const Read) bool {
        var reads = first;
        while (reads) |read| : (reads = read.next) {
            const reader = &pass.graph.nodes[read.node];
            if (reader.op != .map and !reader.hasPrologue(read.index) and !reader.computesRows()) return false;
        }
        return true;
    }

    /// Has every reader compute the value, if that is cheaper.
    fn dissolve(pass: *Pass, recipe: *const Recipe, group: u32, is_alone: bool) Error!bool {
        const id = recipe.maps.getLast().result;
        const value, const facts = .{ pass.values.items[id], &pass.facts[id] };
        if (!pass.canWait(recipe)) return false;
        var storing = value.bytes();
        if (is_alone) storing += launch_cost + recipe.cost(.contiguous(value.count), 1).?;
        var computing: u64 = 0;
        var held: u64 = 0;
        for (recipe.loads.items) |load| {
            const source = load.source.value;
            if (!pass.isStored(source)) computing += pass.values.items[source].bytes();
            if (source >= pass.graph.input_count) held += pass.values.items[source].bytes();
        }

        var reads = facts.reads;
        var last: ?*const Read = null;
        while (reads) |read| : (reads = read.next) {
            defer last = read;
            const cost = pass.costFor(recipe, read) orelse return false;
            if (last) |before| {
                const is_same_kernel = pass.group_of[before.node] == pass.group_of[read.node];
                if (is_same_kernel and pass.operandOf(before).eql(pass.operandOf(read))) continue;
                // Several readers may be far apart, and what they load stays in memory all that time.
                if (!is_same_kernel and held > value.bytes() + value.bytes() / 4 + launch_cost) return false;
            }
            computing += cost;
            storing += recipes.loadCost(pass.operandOf(read).view, value.dtype);
        }
        if (computing >= storing) return false;

        for (recipe.loads.items) |load| {
            if (pass.isStored(load.source.value)) continue;
            if (load.source.value < pass.facts.len) pass.facts[load.source.value].is_stored = true;
            pass.unstored.items[load.source.value] = null;
            pass.groups[group].stores += 1;
        }
        pass.groups[group].stores -= 1;
        facts.is_stored = false;
        try pass.adopt(recipe, null);
        return true;
    }

    /// Has a softmax or a norm compute the value, if it is the first to read it. The maps stay for the other readers,
    /// and plan/join.zig then moves them into that kernel's epilogue.
    fn moveIntoRows(pass: *Pass, recipe: *const Recipe) Error!bool {
        const id = recipe.maps.getLast().result;
        const read = pass.facts[id].reads orelse return false;
        const reader, const value = .{ &pass.graph.nodes[read.node], pass.values.items[id] };
        const is_rows = reader.computesRows() and reader.hasEpilogue() and reader.hasPrologue(read.index);
        if (!is_rows or pass.graph.identity(pass.operandOf(read)) == null or !pass.canWait(recipe)) return false;
        const storing = launch_cost + value.bytes() + recipe.cost(.contiguous(value.count), 0).?;
        if ((pass.costFor(recipe, read) orelse return false) >= storing) return false;
        try pass.adopt(recipe, read.node);
        return true;
    }

    /// Null if the reader cannot compute its operand.
    fn costFor(pass: *const Pass, recipe: *const Recipe, read: *const Read) ?u64 {
        const reader, const operand = .{ &pass.graph.nodes[read.node], pass.operandOf(read) };
        if (bypass(recipe, reader, read.index)) |direct| return recipes.loadCost(direct.view, direct.dtype);
        if (reader.op == .map) return if (operand.gather_step == null) recipe.cost(operand.view, 1) else null;
        if (!reader.hasPrologue(read.index)) return null;
        if (reader.op == .assemble and pass.isInPlace(reader, read.index)) return null;
        if (!reader.computesRows()) return recipe.cost(operand.view, 1);
        // Each pass over a row would gather its elements anew.
        for (recipe.loads.items) |load| {
            if (@abs(views.innerStride(views.compose(operand.view, load.view) orelse return null)) > 1) return null;
        }
        return recipe.cost(operand.view, row_passes);
    }

    /// Makes the value an assembly, if the recipe is all that reads one, and reads each of its elements once.
    fn moveIntoParts(pass: *Pass, recipe: *const Recipe, group: u32) Error!bool {
        const id = recipe.maps.getLast().result;
        const joined, const assembly = for (recipe.loads.items) |load| {
            if (pass.assemblyOnlyFor(load, recipe, group)) |found| break .{ load, found };
        } else return false;
        const to_position = views.inverse(joined.view) orelse return false;
        const old_places = assembly.op.assemble.places;
        var places: [limits.stores]Layout = undefined;
        for (old_places, places[0..old_places.len]) |old, *new| {
            new.* = views.compose(old, to_position) orelse return false;
            if (views.innerStride(new.*) != views.innerStride(old) or recipe.cost(new.*, 1) == null) return false;
        }
        if (!views.areEvenParts(places[0..old_places.len])) return false;

        const parts = try pass.arena.alloc(Operand, old_places.len);
        for (parts, assembly.operands, places[0..parts.len]) |*part, *old, place| {
            part.* = try pass.repeat(recipe, place, .{ .value = joined.source.value, .by = old });
        }
        const kept = try pass.arena.dupe(Layout, places[0..parts.len]);
        const op: graphs.Op = .{ .assemble = .{ .count = joined.count(), .places = kept } };
        pass.facts[id].assembly = try pass.keep(Node{ .op = op, .operands = parts, .result = id });
        return true;
    }

    fn assemblyOnlyFor(pass: *const Pass, load: *const Operand, recipe: *const Recipe, group: u32) ?*const Node {
        if (load.source.value >= pass.facts.len) return null;
        const facts = &pass.facts[load.source.value];
        const assembly = facts.assembly orelse return null;
        const of = assembly.op.assemble;
        if (facts.is_kept or of.places.len > limits.stores or of.count != load.count()) return null;
        if (of.places[0].count() * of.places.len != of.count or !views.areEvenParts(of.places)) return null;
        var reads = facts.reads;
        while (reads) |read| : (reads = read.next) if (pass.group_of[read.node] != group) return null;
        for (recipe.loads.items) |other| if (other != load and other.source.value == load.source.value) return null;
        return assembly;
    }

    fn takesKernel(pass: *const Pass, assembly: *const Node) bool {
        for (0..assembly.operands.len) |index| if (!pass.isInPlace(assembly, index)) return true;
        return false;
    }

    /// Whether the part is likely to be computed straight into its range, and so never copied.
    fn isInPlace(pass: *const Pass, assembly: *const Node, index: usize) bool {
        const part = &assembly.operands[index];
        const value = part.value() orelse return false;
        return value < pass.facts.len and pass.facts[value].is_stored and !pass.facts[value].is_kept and
            pass.graph.identity(part) != null and assembly.op.assemble.places[index].isRowMajor();
    }

    const Replacement = struct { value: ValueId, by: *const Operand };

    /// Adds a copy of the recipe's maps that gives the elements of `view`.
    fn repeat(pass: *Pass, recipe: *const Recipe, view: Layout, replacement: ?Replacement) Error!Operand {
        const first: ValueId = @intCast(pass.values.items.len);
        const count: u32 = @intCast(view.count());
        for (recipe.maps.items) |*original| {
            const operands = try pass.arena.dupe(Operand, original.operands);
            for (operands) |*operand| {
                if (recipe.find(operand)) |nth| {
                    operand.* = .whole(@intCast(first + nth), pass.values.items[first + nth]);
                } else if (replacement != null and operand.value() == replacement.?.value) {
                    operand.* = replacement.?.by.*;
                } else if (operand.source == .value) {
                    operand.view = views.compose(view, operand.view).?;
                } else operand.view = Layout.scalar.withAxis(count, 0);
            }
            var copy: Node = .{ .op = original.op, .operands = operands, .result = undefined, .is_repeat = true };
            copy.op.map.count = count;
            _ = try pass.addNode(&copy, .{ .dtype = pass.values.items[original.result].dtype, .count = count });
        }
        return .whole(@intCast(pass.values.items.len - 1), pass.values.getLast());
    }

    fn adopt(pass: *Pass, recipe: *const Recipe, only_for: ?NodeId) Error!void {
        var lasting = recipe.*;
        lasting.maps = try recipe.maps.clone(pass.arena);
        lasting.loads = try recipe.loads.clone(pass.arena);
        const facts = &pass.facts[recipe.maps.getLast().result];
        facts.recipe = try pass.keep(lasting);
        facts.only_for = only_for;
    }

    fn canWait(pass: *const Pass, recipe: *const Recipe) bool {
        for (recipe.loads.items) |load| if (pass.fused.isUrgent(load.source.value)) return false;
        return true;
    }

    fn isStored(pass: *const Pass, value: ValueId) bool {
        return value < pass.facts.len and pass.facts[value].is_stored;
    }

    fn operandOf(pass: *const Pass, read: *const Read) *const Operand {
        return &pass.graph.nodes[read.node].operands[read.index];
    }

    fn keep(pass: *Pass, item: anytype) Error!*const @TypeOf(item) {
        return &(try pass.arena.dupe(@TypeOf(item), &.{item}))[0];
    }
};

/// Whether a map's result reads back as its one operand does.
fn isExactCopy(node: *const Node, result: graphs.Value) bool {
    const program = node.op.map.instructions;
    if (program.len != 1 or program[0].opcode != .load or node.operands.len != 1) return false;
    return node.operands[0].source == .value and (result.dtype.size() >= 4 or result.dtype == node.operands[0].dtype);
}

/// What a gather, a softmax or a norm can read in place of an exact copy. They take any dtype of its class.
fn bypass(recipe: *const Recipe, reader: *const Node, index: usize) ?Operand {
    const copy, const operand = .{ &recipe.maps.items[0], &reader.operands[index] };
    if (recipe.maps.items.len > 1 or !isExactCopy(copy, .{ .dtype = operand.dtype, .count = 0 })) return null;
    var direct = copy.operands[0];
    if (operand.gather_step != null) {
        if (direct.view.start != 0 or !direct.view.isRowMajor()) return null;
        direct.view = operand.view;
        direct.gather_step = operand.gather_step;
        return direct;
    }
    if (!reader.computesRows()) return null;
    direct.view = views.compose(operand.view, direct.view) orelse return null;
    return if (legalize.satisfies(&direct, .dense)) direct else null;
}
