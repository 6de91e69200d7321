//! Decoding and validation: what passes is what was sent, and cannot reach outside its values.

const std = @import("std");
const builders = @import("builder.zig");
const decode = @import("../../graph/decode.zig").decode;
const failure = @import("../../system/failure.zig");
const graphs = @import("../../graph/graph.zig");
const random_graph = @import("random_graph.zig");
const table = @import("../../graph/table.zig");
const Builder = builders.Builder;
const Operand = graphs.Operand;
const testing = std.testing;
const viewed = builders.viewed;

test "decode: a random graph comes back as it was built" {
    try random_graph.forEach(200, 3, struct {
        fn check(b: *Builder) !void {
            try testing.expectEqualDeep(b.graph(), try decode(b.arena(), b.words()));
        }
    }.check);
}

test "decode: a graph that is cut short or runs on is refused" {
    try random_graph.forEach(5, 3, struct {
        fn check(b: *Builder) !void {
            const words = b.words();
            for (0..words.len) |length| {
                try testing.expectError(error.InvalidGraph, decode(b.arena(), words[0..length]));
            }
            const longer = try std.mem.concat(b.arena(), u32, &.{ words, &.{0} });
            try testing.expectError(error.InvalidGraph, decode(b.arena(), longer));
        }
    }.check);
}

test "decode: a graph with any word changed is refused, or stays inside its values" {
    try random_graph.forEach(6, 2, struct {
        fn check(b: *Builder) !void {
            var scratch: std.heap.ArenaAllocator = .init(std.heap.page_allocator);
            defer scratch.deinit();
            const words = b.words();
            for (words) |*word| {
                const original = word.*;
                defer word.* = original;
                for ([_]u32{ original +% 1, original -% 1, original ^ 1 << 31 }) |changed| {
                    word.* = changed;
                    _ = scratch.reset(.retain_capacity);
                    const graph = decode(scratch.allocator(), words) catch |code| {
                        try testing.expectEqual(error.InvalidGraph, code);
                        continue;
                    };
                    try expectSafe(&graph);
                }
            }
        }
    }.check);
}

fn expectSafe(graph: *const graphs.Graph) !void {
    for (graph.outputs) |*output| try expectInside(graph, output, 0);
    for (graph.writes) |*write| {
        try expectInside(graph, &write.contents, 0);
        try testing.expect(write.input < graph.input_count);
        try testing.expectEqual(graph.values[write.input].count, write.contents.count());
    }
    for (graph.nodes) |node| {
        for (node.operands) |*operand| {
            if (operand.value()) |id| try testing.expect(id < node.result);
            try expectInside(graph, operand, 0);
        }
        if (node.op != .map) continue;
        const program = node.op.map.instructions;
        for (program, 0..) |*instruction, register| {
            for (instruction.operands()) |source| try testing.expect(source < register);
            const index: u32 = @truncate(instruction.imm);
            if (instruction.opcode == .load or instruction.opcode == .gather) {
                try testing.expect(index < node.operands.len);
            }
            if (instruction.opcode != .gather) continue;
            try testing.expectEqual(.bound, program[instruction.a].opcode);
            const last_index: i64 = @intCast(program[instruction.a].imm - 1);
            try expectInside(graph, &node.operands[index], last_index * node.operands[index].gather_step.?);
        }
    }
}

/// Visits every element, each moved by `offset`.
fn expectInside(graph: *const graphs.Graph, operand: *const Operand, offset: i64) !void {
    const elements = if (operand.value()) |id| graph.values[id].count else 1;
    const view = &operand.view;
    for (0..operand.count()) |position| {
        var element = view.start + offset;
        var rest = position;
        for (0..view.rank) |axis| {
            element += @as(i64, @intCast(rest % view.sizes[axis])) * view.strides[axis];
            rest /= view.sizes[axis];
        }
        try testing.expect(element >= 0 and element < elements);
    }
}

const Fault = enum {
    past_the_end,
    before_the_start,
    unequal_operands,
    long_program,
    many_operands,
    integer_exp,
    unchecked_gather,
    gather_past_the_end,
    inner_sizes,
    uncovered_result,
    too_many_results,
    integer_softmax,
    written_twice,
    wrong_contents,
};

/// Adds the fault to a graph, and returns the words that its error must have.
fn plant(fault: Fault, b: *Builder) []const u8 {
    const x = b.input(.f32, 6);
    const integers = b.input(.i32, 6);
    const load_integer: table.Instruction = .{ .opcode = .load, .class = .i32 };
    const gather: table.Instruction = .{ .opcode = .gather, .class = .f32, .a = 1, .imm = 1 << 32 | 1 };
    const below_seven: table.Instruction = .{ .opcode = .bound, .class = .i32, .imm = 7 };
    const first = viewed(x, 0, &.{.{ 6, 0 }});
    const result: Operand, const problem: []const u8 = switch (fault) {
        .past_the_end => .{ viewed(x, 1, &.{.{ 6, 1 }}), "a view leaves its value" },
        .before_the_start => .{ viewed(x, 4, &.{.{ 6, -1 }}), "a view leaves its value" },
        .unequal_operands => .{ b.add(x, viewed(x, 0, &.{.{ 5, 1 }})), "differ in size" },
        .long_program => .{ b.formula(.f32, &.{x}, .exp, table.limits.instructions - 3), "too long" },
        .many_operands => .{ b.formula(.f32, &@as([table.limits.loads + 1]Operand, @splat(x)), .exp, 0), "too many" },
        .integer_exp => .{
            b.map(.i32, &.{ load_integer, .{ .opcode = .exp, .class = .i32 } }, &.{integers}),
            "wrong classes",
        },
        .unchecked_gather => .{
            b.map(.f32, &.{ load_integer, load_integer, gather }, &.{ integers, first }),
            "not bounded",
        },
        .gather_past_the_end => .{
            b.map(.f32, &.{ load_integer, below_seven, gather }, &.{ integers, first }),
            "a gather leaves its value",
        },
        .inner_sizes => inner_sizes: {
            const wide = viewed(x, 0, &.{ .{ 2, 3 }, .{ 3, 1 } });
            break :inner_sizes .{ b.matmul(wide, wide), "sizes differ" };
        },
        .uncovered_result => .{
            b.node(.{ .assemble = .{ .count = 7, .places = &.{comptime .contiguous(6)} } }, .f32, 7, &.{x}),
            "do not cover",
        },
        .too_many_results => .{ b.node(.matmul, .f32, 0, &.{
            viewed(x, 0, &.{ .{ 1 << 16, 0 }, .{ 1, 0 } }),
            viewed(x, 0, &.{ .{ 1, 0 }, .{ 1 << 16, 0 } }),
        }), "too many elements" },
        .integer_softmax => .{ b.softmax(integers), "gives integers" },
        .written_twice => written_twice: {
            for (0..2) |_| b.write(x, x);
            break :written_twice .{ x, "written before" };
        },
        .wrong_contents => wrong_contents: {
            b.write(x, integers);
            break :wrong_contents .{ x, "does not fit its input" };
        },
    };
    b.output(result);
    return problem;
}

test "validate: each kind of malformed graph is refused, with its reason" {
    for (std.enums.values(Fault)) |fault| {
        errdefer std.debug.print("with the fault {t}\n", .{fault});
        var b: Builder = .{};
        defer b.deinit();
        const problem = plant(fault, &b);
        try testing.expectError(error.InvalidGraph, decode(b.arena(), b.words()));
        const cause = failure.take(error.InvalidGraph);
        try testing.expect(std.mem.find(u8, cause.message(), problem) != null);
    }
}
