//! Runs graphs and programs on hashes in place of numbers. Two elements are equal only if they were computed by the
//! same steps from the same inputs and rounded alike, so a pass that keeps them keeps every bit.

const std = @import("std");
const graphs = @import("../../graph/graph.zig");
const table = @import("../../graph/table.zig");
const Operand = graphs.Operand;

pub const Symbols = struct {
    /// The elements of each value.
    values: []const []u64,

    pub fn evaluate(arena: std.mem.Allocator, graph: *const graphs.Graph) !Symbols {
        const values = try arena.alloc([]u64, graph.values.len);
        for (values, graph.values, 0..) |*elements, value, id| {
            elements.* = try arena.alloc(u64, value.count);
            for (elements.*, 0..) |*element, position| element.* = rounded(hash(.{ id, position }), value.dtype);
        }
        const symbols: Symbols = .{ .values = values };
        for (graph.nodes) |node| {
            symbols.compute(node);
            for (values[node.result]) |*element| element.* = rounded(element.*, graph.values[node.result].dtype);
        }
        return symbols;
    }

    pub fn at(symbols: Symbols, operand: *const Operand, position: usize) u64 {
        return switch (operand.source) {
            .value => |id| symbols.values[id][operand.view.at(@intCast(position))],
            .constant => |bits| rounded(hash(.{ table.Opcode.constant, bits }), operand.dtype),
            .feed => |index| rounded(hash(.{index}), operand.dtype),
        };
    }

    /// Every register at one position. `result` is what the opcode of that name gives.
    pub fn run(
        symbols: Symbols,
        program: []const table.Instruction,
        loads: []const Operand,
        position: usize,
        result: u64,
    ) [table.limits.instructions]u64 {
        var registers: [table.limits.instructions]u64 = undefined;
        for (program, registers[0..program.len]) |*instruction, *register| {
            var sources: [3]u64 = @splat(0);
            for (instruction.operands(), 0..) |source, index| sources[index] = registers[source];
            const low: u32 = @truncate(instruction.imm);
            register.* = switch (instruction.opcode) {
                .load => symbols.at(&loads[low], position),
                .gather => rounded(hash(.{ sources[0], hashAll(symbols.values[loads[low].source.value]) }), .f16),
                .constant => hash(.{ table.Opcode.constant, instruction.imm }),
                .result => result,
                .narrow => rounded(sources[0], @fromBackingInt(@intCast(low))),
                .max => if (sources[0] == sources[1]) sources[0] else hash(sources),
                .position => hash(.{position}),
                else => hash(.{ instruction.opcode, instruction.imm, sources }),
            };
        }
        return registers;
    }

    fn compute(symbols: Symbols, node: graphs.Node) void {
        const result = symbols.values[node.result];
        switch (node.op) {
            .map => |map| for (result, 0..) |*element, position| {
                element.* = symbols.run(map.instructions, node.operands, position, 0)[map.instructions.len - 1];
            },
            .assemble => |assemble| for (node.operands, assemble.places) |*part, *place| {
                for (0..part.count()) |position| result[place.at(@intCast(position))] = symbols.at(part, position);
            },
            else => {
                var all = hash(.{std.meta.activeTag(node.op)});
                for (node.operands) |*operand| {
                    for (0..operand.count()) |position| all = hash(.{ all, symbols.at(operand, position) });
                }
                const spread = if (node.spreads) node.op.reduce.axis.size else 1;
                for (result, 0..) |*element, position| element.* = hash(.{ all, position / spread });
            },
        }
    }
};

/// Like real rounding, it changes nothing the second time.
pub fn rounded(symbol: u64, dtype: table.Dtype) u64 {
    return if (dtype.size() >= 4) symbol else symbol & 0xffff_ffff_ffff;
}

fn hash(parts: anytype) u64 {
    var hasher: std.hash.Wyhash = .init(0);
    std.hash.autoHash(&hasher, parts);
    return hasher.final();
}

fn hashAll(elements: []const u64) u64 {
    return std.hash.Wyhash.hash(0, std.mem.sliceAsBytes(elements));
}
