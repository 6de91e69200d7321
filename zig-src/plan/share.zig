//! Computes once what several maps compute alike from the graph's inputs: a weight's cast, a table of angles, the
//! positions of a cache write.
//!
//! Nothing past another primitive is shared. Work that is repeated there is repeated on purpose, to save memory.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const filled = @import("fuse.zig").filled;
const Node = graphs.Node;
const Operand = graphs.Operand;
const ValueId = graphs.ValueId;
const Error = std.mem.Allocator.Error;

pub fn share(arena: std.mem.Allocator, graph: *const graphs.Graph) Error!graphs.Graph {
    // For a value that only maps have made, the first that is equal to it.
    const firsts = try filled(?ValueId, arena, graph.values.len, null);
    for (firsts[0..graph.input_count], 0..) |*first, input| first.* = @intCast(input);
    var known: std.HashMapUnmanaged(Node, void, SameMap, std.hash_map.default_max_load_percentage) = .empty;
    var nodes: std.ArrayList(Node) = .empty;
    var has_changed = false;
    for (graph.nodes, 0..) |original, id| {
        var node = original;
        if (has_changed) node.operands = try renamed(arena, node.operands, firsts);
        const is_from_inputs = node.op == .map and for (node.operands) |*operand| {
            if (firsts[operand.value() orelse continue] == null) break false;
        } else true;
        if (is_from_inputs) {
            const entry = try known.getOrPutContext(arena, node, .{ .values = graph.values });
            firsts[node.result] = entry.key_ptr.result;
            if (entry.found_existing and !has_changed) {
                nodes = try .initCapacity(arena, graph.nodes.len);
                nodes.appendSliceAssumeCapacity(graph.nodes[0..id]);
                has_changed = true;
            }
            if (entry.found_existing) continue;
        }
        if (has_changed) nodes.appendAssumeCapacity(node);
    }
    if (!has_changed) return graph.*;
    const writes = try arena.dupe(graphs.Write, graph.writes);
    for (writes) |*write| write.contents = (try renamed(arena, &.{write.contents}, firsts))[0];

    var shared = graph.*;
    shared.nodes = nodes.items;
    shared.outputs = try renamed(arena, graph.outputs, firsts);
    shared.writes = writes;
    return shared;
}

/// The same slice, if nothing changes.
fn renamed(arena: std.mem.Allocator, operands: []const Operand, firsts: []const ?ValueId) Error![]const Operand {
    var copy: ?[]Operand = null;
    for (operands, 0..) |*operand, index| {
        const first = firsts[operand.value() orelse continue] orelse continue;
        if (first == operand.source.value) continue;
        copy = copy orelse try arena.dupe(Operand, operands);
        copy.?[index].source.value = first;
    }
    return copy orelse operands;
}

const SameMap = struct {
    values: []const graphs.Value,

    pub fn hash(_: SameMap, node: Node) u64 {
        var hasher: std.hash.Wyhash = .init(node.op.map.count);
        for (node.op.map.instructions) |instruction| {
            std.hash.autoHash(&hasher, instruction.imm *% 256 +% @backingInt(instruction.opcode));
        }
        for (node.operands) |*operand| std.hash.autoHash(&hasher, .{ operand.source, operand.view.start });
        return hasher.final();
    }

    pub fn eql(same: SameMap, a: Node, b: Node) bool {
        const program, const other = .{ a.op.map.instructions, b.op.map.instructions };
        if (program.len != other.len or a.operands.len != b.operands.len) return false;
        for (program, other) |left, right| if (!std.meta.eql(left, right)) return false;
        for (a.operands, b.operands) |*left, *right| if (!left.eql(right)) return false;
        return std.meta.eql(same.values[a.result], same.values[b.result]);
    }
};
