//! The few maps that compute a value from what is in memory, and what it costs to run them in another order.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const views = @import("views.zig");
const Layout = @import("../graph/layout.zig").Layout;
const Node = graphs.Node;
const Operand = graphs.Operand;

/// Costs are in bytes moved. This many simple operations take as long as one.
pub const operations_per_byte = 2;

/// A recipe joins another's program, so it may fill only about half of one.
const max_maps = 12;
const max_instructions = 56;
const max_loads = 10;

pub const Recipe = struct {
    /// Each after those that it reads. The last gives the value.
    maps: std.ArrayList(Node),
    /// What they read from memory.
    loads: std.ArrayList(*const Operand),
    instructions: usize = 0,
    /// Simple operations for each position.
    operations: u64 = 0,
    /// Then it holds in its own order only.
    reads_position: bool = false,

    pub const Storage = struct { maps: [max_maps]Node, loads: [max_loads]*const Operand };

    /// `unstored` gives the map that makes a value, unless it is to be loaded. Null if the recipe would be too long,
    /// or would check an index: that must happen once, and for every position.
    pub fn of(storage: *Storage, last: *const Node, unstored: []const ?*const Node) ?Recipe {
        var recipe: Recipe = .{ .maps = .initBuffer(&storage.maps), .loads = .initBuffer(&storage.loads) };
        return if (recipe.add(last, unstored)) recipe else null;
    }

    fn add(recipe: *Recipe, node: *const Node, unstored: []const ?*const Node) bool {
        // This also bounds the recursion.
        recipe.instructions += node.op.map.instructions.len + node.operands.len;
        if (recipe.instructions > max_instructions or node.raisesFault()) return false;
        for (node.operands) |*operand| {
            const value = operand.value() orelse continue;
            if (if (value < unstored.len) unstored[value] else null) |maker| {
                if (recipe.find(operand) == null and !recipe.add(maker, unstored)) return false;
            } else for (recipe.loads.items) |known| {
                if (known.eql(operand)) break;
            } else recipe.loads.appendBounded(operand) catch return false;
        }
        for (node.op.map.instructions) |instruction| {
            recipe.operations += instruction.opcode.cost();
            if (instruction.opcode == .position) recipe.reads_position = true;
        }
        recipe.maps.appendBounded(node.*) catch return false;
        return true;
    }

    /// Which of its maps gives the operand.
    pub fn find(recipe: *const Recipe, operand: *const Operand) ?usize {
        for (recipe.maps.items, 0..) |*node, index| if (operand.value() == node.result) return index;
        return null;
    }

    /// Of computing the value's elements in the order of `view`, `passes` times over. Null if that cannot be done.
    pub fn cost(recipe: *const Recipe, view: Layout, passes: u64) ?u64 {
        if (recipe.reads_position and !(view.start == 0 and view.isRowMajor())) return null;
        var total = recipe.operations * view.count() * passes / operations_per_byte;
        for (recipe.loads.items) |load| {
            total += loadCost(views.compose(view, load.view) orelse return null, load.dtype);
        }
        return total;
    }
};

/// Elements that are not neighbours waste most of each cache line.
pub fn loadCost(view: Layout, dtype: @FieldType(Operand, "dtype")) u64 {
    return views.distinct(view) * dtype.size() * std.math.clamp(@abs(views.innerStride(view)), 1, 8);
}
