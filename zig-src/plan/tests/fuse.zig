//! Fusion joins all that it may, keeps programs within their limits, and changes no bit.

const std = @import("std");
const builders = @import("builder.zig");
const compiler = @import("../compile.zig");
const drafts = @import("../draft.zig");
const fusion = @import("../fuse.zig");
const graphs = @import("../../graph/graph.zig");
const legalize = @import("../legalize.zig").legalize;
const limits = @import("../../graph/table.zig").limits;
const random_graph = @import("random_graph.zig");
const rounded = @import("symbols.zig").rounded;
const Builder = builders.Builder;
const Operand = graphs.Operand;
const Symbols = @import("symbols.zig").Symbols;
const testing = std.testing;
const viewed = builders.viewed;

/// `expected` lists each group's nodes by number, with those of each prologue in brackets, as in "0 | 3 4 [2 1]".
fn expectGroups(b: *Builder, expected: []const u8) !void {
    const fused = try fusion.fuse(b.arena(), &b.graph(), true);
    var text: std.Io.Writer.Allocating = .init(b.arena());
    for (fused.groups, 0..) |group, index| {
        if (index > 0) try text.writer.writeAll(" | ");
        try writeNodes(&text.writer, group.nodes);
        const is_read_in_rows = group.anchor != null and b.nodes.items[group.anchor.?].computesRows();
        for (if (is_read_in_rows) &.{} else group.prologues) |prologue| {
            try text.writer.writeAll(" [");
            try writeNodes(&text.writer, prologue.nodes.items);
            try text.writer.writeAll("]");
        }
    }
    try testing.expectEqualStrings(expected, text.written());
}

fn writeNodes(out: *std.Io.Writer, nodes: []const fusion.NodeId) !void {
    for (nodes, 0..) |id, index| try out.print("{s}{d}", .{ if (index > 0) " " else "", id });
}

fn square(x: Operand) Operand {
    return viewed(x, 0, &.{ .{ 4, 4 }, .{ 4, 1 } });
}

test "fuse: chains and diamonds of maps are one kernel, through any reshape" {
    var b: Builder = .{};
    defer b.deinit();
    const top = b.exp(b.input(.f32, 16));
    b.output(b.add(b.exp(square(top)), b.exp(top)));
    try expectGroups(&b, "0 1 2 3");
}

test "fuse: a map that reads other positions starts a kernel" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, 16);
    const y = b.exp(x);
    const mirrored = b.add(y, builders.reversed(y));
    const half = b.exp(viewed(mirrored, 0, &.{.{ 8, 1 }}));
    b.output(b.take(half, x));
    try expectGroups(&b, "0 | 1 | 2 | 3");
}

test "fuse: maps become the epilogue of a product, but not its prologue, nor the epilogue of a scan" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, 16);
    const product = b.matmul(square(b.exp(x)), square(x));
    b.output(b.exp(b.scan(b.exp(b.add(product, b.exp(x))))));
    try expectGroups(&b, "0 | 1 2 3 4 | 5 | 6");
}

test "fuse: a map that reads two products joins the later" {
    var b: Builder = .{};
    defer b.deinit();
    const x = square(b.input(.f32, 16));
    b.output(b.add(b.matmul(x, x), b.matmul(x, x)));
    try expectGroups(&b, "0 | 1 2");
}

test "fuse: a map does not join a kernel that its other operand waits for" {
    var b: Builder = .{};
    defer b.deinit();
    const y = b.exp(b.input(.f32, 16));
    b.output(b.add(y, b.scan(y)));
    try expectGroups(&b, "0 | 1 | 2");
}

test "fuse: maps become the prologue of a reduction, unless something else reads them" {
    var b: Builder = .{};
    defer b.deinit();
    const first = b.exp(b.input(.f32, 16));
    b.output(b.exp(b.reduce(.sum, b.exp(first), 4)));
    try expectGroups(&b, "2 3 [1 0]");
    b.output(first);
    try expectGroups(&b, "0 | 2 3 [1]");
}

test "fuse: each part of a concatenation has its own prologue" {
    var b: Builder = .{};
    defer b.deinit();
    const x = b.input(.f32, 16);
    b.output(b.concat(&.{ b.exp(x), x, b.exp(b.exp(x)) }));
    try expectGroups(&b, "3 [0] [] [2 1]");
}

test "fuse: a kernel is filled to each limit, and no further" {
    const Limit = enum { instructions, loads, stores, nodes };
    for (std.enums.values(Limit)) |limit| for (0..2) |excess| {
        var b: Builder = .{};
        defer b.deinit();
        var inputs: [limits.loads + 1]Operand = undefined;
        for (&inputs) |*input| input.* = b.input(.f32, 16);
        var x = b.exp(inputs[0]);
        switch (limit) {
            .instructions => for ([_]usize{ 40, limits.instructions - 42 + excess }) |length| {
                x = b.formula(.f32, &.{x}, .exp, length);
            },
            .loads => for (inputs[1 .. limits.loads + excess]) |input| {
                x = b.add(x, input);
            },
            .stores => for (1..limits.stores + excess) |_| {
                b.output(x);
                x = b.exp(x);
            },
            .nodes => for (1..drafts.max_nodes + excess) |_| {
                x = b.exp(x);
            },
        }
        b.output(x);
        try testing.expectEqual(1 + excess, (try fusion.fuse(b.arena(), &b.graph(), true)).groups.len);
    };
}

test "fuse: a prologue takes no more maps than a program holds" {
    const cases = [_]struct { maps: usize, inputs: usize, length: usize }{
        .{ .maps = 7, .inputs = 3, .length = 0 },
        .{ .maps = 4, .inputs = 0, .length = 30 },
        .{ .maps = 60, .inputs = 0, .length = 0 },
    };
    for (cases) |case| {
        var b: Builder = .{};
        defer b.deinit();
        var inputs: [1 + 7 * 3]Operand = undefined;
        for (&inputs) |*input| input.* = b.input(.f16, 4);
        for (0..case.maps) |index| {
            // Each map reads the one before and the next few inputs, and then takes the place of the last of those.
            const operands = inputs[index * case.inputs ..][0 .. case.inputs + 1];
            operands[case.inputs] = b.formula(.f16, operands, .exp, case.length);
        }
        b.output(b.reduce(.sum, inputs[case.maps * case.inputs], 1));
        try Walk.check(&b);
        try testing.expectEqual(2, (try fusion.fuse(b.arena(), &b.graph(), true)).groups.len);
    }
}

test "fuse: turned off, it leaves every node alone" {
    try random_graph.forEach(50, 3, struct {
        fn check(b: *Builder) !void {
            const graph = try legalize(b.arena(), &b.graph());
            const fused = try fusion.fuse(b.arena(), &graph, false);
            try testing.expectEqual(graph.nodes.len, fused.groups.len);
            for (fused.groups, 0..) |group, id| {
                try testing.expectEqualSlices(u32, &.{@intCast(id)}, try group.allNodes(b.arena()));
            }
        }
    }.check);
}

/// Walks the groups in order, as a device would, and knows which values are in memory by then.
const Walk = struct {
    graph: *const graphs.Graph,
    symbols: Symbols,
    in_memory: std.DynamicBitSetUnmanaged,

    /// Programs that reached the limit on instructions, on loads and on stores.
    var full: [3]usize = @splat(0);
    /// With fusion alone, and with every pass.
    var kernels: [2]usize = @splat(0);
    /// Prologues of a softmax, assemblies inside a scatter, and reductions that spread.
    var reached: [3]usize = @splat(0);

    fn check(b: *Builder) !void {
        const graph, const fused = try compiler.intoGroups(b.arena(), &b.graph(), true);
        var walk: Walk = .{
            .graph = &graph,
            .symbols = try .evaluate(b.arena(), &graph),
            .in_memory = try .initEmpty(b.arena(), graph.values.len),
        };
        const original: Symbols = try .evaluate(b.arena(), &b.graph());
        for (b.outputs.items, graph.outputs) |*before, *after| try walk.expectSame(original, before, after);
        for (b.writes.items, graph.writes) |*before, *after| {
            try walk.expectSame(original, &before.contents, &after.contents);
        }
        for (graph.nodes) |node| for (node.operands) |*operand| {
            const value = graph.values[operand.value() orelse continue];
            try testing.expect(operand.dtype == value.dtype and operand.view.fitsIn(value.count, 0));
        };
        const first_fusion = try fusion.fuse(b.arena(), &try legalize(b.arena(), &b.graph()), true);
        kernels[0] += first_fusion.groups.len;
        kernels[1] += fused.groups.len;
        for (0..graph.input_count) |input| walk.in_memory.set(input);
        const places = try fusion.filled(u32, b.arena(), graph.nodes.len, 0);
        for (fused.groups) |*group| {
            for (try group.allNodes(b.arena())) |id| places[id] += 1;
            if (group.anchor) |anchor| try walk.checkAnchor(group, &graph.nodes[anchor]);
            try walk.checkEpilogue(group, fused.uses);
        }
        try testing.expect(std.mem.allEqual(u32, places, 1));
        for (graph.outputs) |*output| try walk.expectInMemory(output);
        for (graph.writes) |*write| try walk.expectInMemory(&write.contents);
    }

    fn checkAnchor(walk: *Walk, group: *const fusion.Group, anchor: *const graphs.Node) !void {
        try testing.expect(anchor.hasEpilogue() or group.nodes.len == 1);
        for (anchor.operands, 0..) |*operand, index| if (!anchor.hasPrologue(index)) try walk.expectInMemory(operand);
        const reader = if (group.assembly) |id| &walk.graph.nodes[id] else anchor;
        reached[2] += @intFromBool(anchor.spreads);
        reached[1] += @intFromBool(reader != anchor);
        for (reader.operands[0..group.prologues.len], group.prologues, 0..) |*operand, prologue, index| {
            try testing.expect(reader.hasPrologue(index) or prologue.nodes.items.len == 0);
            reached[0] += @intFromBool(reader.computesRows() and prologue.nodes.items.len > 0);
            var draft: drafts.Draft = .{ .graph = walk.graph };
            try draft.addPrologue(prologue.nodes.items);
            try testing.expectEqual(try draft.finishWith(operand) + 1, draft.instruction_count);
            for (0..operand.count()) |position| {
                const registers = try walk.run(&draft, position, 0);
                try testing.expectEqual(walk.symbols.at(operand, position), registers[draft.instruction_count - 1]);
            }
        }
    }

    fn checkEpilogue(walk: *Walk, group: *const fusion.Group, uses: []const u32) !void {
        const graph = walk.graph;
        for (group.nodes) |id| try testing.expectEqual(id != group.anchor, graph.nodes[id].op == .map);
        var draft: drafts.Draft = .{ .graph = graph };
        try group.draft(graph, &draft);
        const first = walk.symbols.values[draft.defined()[0].value];
        for (first, 0..) |result, position| {
            const registers = try walk.run(&draft, position, result);
            for (draft.defined()) |definition| {
                const expected = walk.symbols.values[definition.value];
                try testing.expectEqual(first.len, expected.len);
                const stored = rounded(registers[definition.register], graph.values[definition.value].dtype);
                try testing.expectEqual(expected[position], stored);
            }
        }
        var stores: usize = 0;
        for (draft.defined()) |definition| {
            if (!fusion.isStored(definition, uses)) continue;
            stores += 1;
            walk.in_memory.set(definition.value);
        }
        const amounts = [3]usize{ draft.instruction_count, draft.load_count, stores };
        for (amounts, [3]usize{ limits.instructions, limits.loads, limits.stores }, &full) |amount, limit, *count| {
            try testing.expect(amount <= limit);
            count.* += @intFromBool(amount == limit);
        }
    }

    fn run(walk: *Walk, draft: *const drafts.Draft, position: usize, result: u64) ![limits.instructions]u64 {
        const loads = draft.loads[0..draft.load_count];
        for (loads) |*load| try walk.expectInMemory(load);
        return walk.symbols.run(draft.instructions[0..draft.instruction_count], loads, position, result);
    }

    fn expectSame(walk: *const Walk, original: Symbols, before: *const Operand, after: *const Operand) !void {
        try testing.expect(before.dtype == after.dtype and before.count() == after.count());
        for (0..before.count()) |position| {
            try testing.expectEqual(original.at(before, position), walk.symbols.at(after, position));
        }
    }

    fn expectInMemory(walk: *const Walk, operand: *const Operand) !void {
        try testing.expect(walk.in_memory.isSet(operand.value() orelse return));
    }
};

test "fuse: the kernels of a random graph keep to the limits, read only what is stored, and compute what it did" {
    try random_graph.forEach(1000, 3, Walk.check);
    try random_graph.forEach(1000, 4, Walk.check);
    // Or the graphs have become too small to say anything about the limits.
    try testing.expect(std.mem.min(usize, &Walk.full) > 0);
    try testing.expect(std.mem.min(usize, &Walk.reached) > 10 and Walk.kernels[1] < Walk.kernels[0]);
}
