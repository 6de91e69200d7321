//! Joins the programs of several map nodes into one, whose loads and stores still name values.
//! Each node's result is rounded to its dtype on the way, so fusing never changes a number.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const table = @import("../graph/table.zig");
const Operand = graphs.Operand;
const ValueId = graphs.ValueId;
const limits = table.limits;

pub const Error = error{TooLarge};

/// Nodes in one program. It bounds the work of trying a merge, which keeps planning linear.
pub const max_nodes = 48;

pub const Draft = struct {
    graph: *const graphs.Graph,
    instructions: [limits.instructions]table.Instruction = undefined,
    instruction_count: u8 = 0,
    loads: [limits.loads]Operand = undefined,
    load_count: u8 = 0,
    definitions: [max_nodes]Definition = undefined,
    definition_count: u8 = 0,

    pub const Definition = struct {
        value: ValueId,
        register: u8,
        /// How many operands in this program read it.
        uses: u32 = 0,
    };

    /// Any node but a map stands for the `result` of its kernel.
    pub fn add(draft: *Draft, node: *const graphs.Node) Error!void {
        if (draft.definition_count == max_nodes) return error.TooLarge;
        const register = if (node.op == .map)
            try draft.addMap(node)
        else
            try draft.emit(.{ .opcode = .result, .class = draft.graph.values[node.result].dtype.class() });
        draft.definitions[draft.definition_count] = .{ .value = node.result, .register = register };
        draft.definition_count += 1;
    }

    pub fn addPrologue(draft: *Draft, last_first: []const u32) Error!void {
        var nodes = std.mem.reverseIterator(last_first);
        while (nodes.next()) |id| try draft.add(&draft.graph.nodes[id]);
    }

    /// Makes the operand the last register, as a prologue must.
    pub fn finishWith(draft: *Draft, operand: *const Operand) Error!u8 {
        const register = try draft.read(operand, null);
        if (register + 1 == draft.instruction_count) return register;
        return draft.append(.{ .opcode = .max, .class = operand.dtype.class(), .a = register, .b = register });
    }

    pub fn defined(draft: *const Draft) []const Definition {
        return draft.definitions[0..draft.definition_count];
    }

    fn addMap(draft: *Draft, node: *const graphs.Node) Error!u8 {
        for (node.operands) |*operand| (draft.definitionOf(operand) orelse continue).uses += 1;
        const instructions = node.op.map.instructions;
        var registers: [limits.instructions]u8 = undefined;
        for (instructions, registers[0..instructions.len]) |original, *register| {
            const arity = original.opcode.arity();
            const operand_index: u32 = @truncate(original.imm);
            register.* = if (original.opcode == .load or original.opcode == .gather)
                try draft.read(&node.operands[operand_index], if (arity == 1) registers[original.a] else null)
            else
                try draft.emit(.{
                    .opcode = original.opcode,
                    .class = original.class,
                    .a = if (arity > 0) registers[original.a] else 0,
                    .b = if (arity > 1) registers[original.b] else 0,
                    .c = if (arity > 2) registers[original.c] else 0,
                    .imm = original.imm,
                });
        }
        return registers[instructions.len - 1];
    }

    fn definitionOf(draft: *Draft, operand: *const Operand) ?*Definition {
        const id = operand.value() orelse return null;
        for (draft.definitions[0..draft.definition_count]) |*definition| if (definition.value == id) return definition;
        return null;
    }

    /// The register that holds the operand. `index` is that of a gather's index.
    pub fn read(draft: *Draft, operand: *const Operand, index: ?u8) Error!u8 {
        const class = operand.dtype.class();
        if (draft.definitionOf(operand)) |definition| return draft.narrow(definition.register, operand.dtype);
        switch (operand.source) {
            .constant => |bits| return draft.narrow(
                try draft.emit(.{ .opcode = .constant, .class = class, .imm = bits }),
                operand.dtype,
            ),
            .feed => return draft.narrow(
                try draft.emit(.{ .opcode = .load, .class = class, .imm = try draft.load(operand) }),
                operand.dtype,
            ),
            .value => {
                const opcode: table.Opcode = if (index == null) .load else .gather;
                return draft.emit(.{
                    .opcode = opcode,
                    .class = class,
                    .a = index orelse 0,
                    .imm = try draft.load(operand),
                });
            },
        }
    }

    fn load(draft: *Draft, operand: *const Operand) Error!u8 {
        var merged = operand.*;
        merged.view = operand.view.merged();
        for (draft.loads[0..draft.load_count], 0..) |*known, i| if (known.eql(&merged)) return @intCast(i);
        if (draft.load_count == limits.loads) return error.TooLarge;
        draft.loads[draft.load_count] = merged;
        draft.load_count += 1;
        return draft.load_count - 1;
    }

    fn narrow(draft: *Draft, register: u8, dtype: table.Dtype) Error!u8 {
        const is_truth = dtype == .bool and draft.instructions[register].opcode.form() == .comparison;
        if (dtype.size() >= 4 or is_truth) return register;
        return draft.emit(.{ .opcode = .narrow, .class = dtype.class(), .a = register, .imm = @backingInt(dtype) });
    }

    /// Reuses an equal instruction if there is one.
    fn emit(draft: *Draft, instruction: table.Instruction) Error!u8 {
        for (draft.instructions[0..draft.instruction_count], 0..) |known, register| {
            if (std.meta.eql(known, instruction)) return @intCast(register);
        }
        return draft.append(instruction);
    }

    fn append(draft: *Draft, instruction: table.Instruction) Error!u8 {
        if (draft.instruction_count == limits.instructions) return error.TooLarge;
        draft.instructions[draft.instruction_count] = instruction;
        draft.instruction_count += 1;
        return draft.instruction_count - 1;
    }
};
