//! Rewrites a valid graph into the form that kernels accept: no empty work, no dead nodes, operands
//! laid out as each primitive needs, and a value of its own for each output and write.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const table = @import("../graph/table.zig");
const Layout = @import("../graph/layout.zig").Layout;
const Graph = graphs.Graph;
const Node = graphs.Node;
const Operand = graphs.Operand;
const Error = std.mem.Allocator.Error;

pub fn legalize(arena: std.mem.Allocator, graph: *const Graph) Error!Graph {
    var pass: Pass = .{ .arena = arena, .graph = graph.* };
    try pass.values.appendSlice(arena, graph.values);
    try pass.nodes.ensureTotalCapacityPrecise(arena, graph.nodes.len + graph.nodes.len / 8 + 4);
    for (graph.nodes) |node| try pass.add(node);

    const claimable = try arena.alloc(Claim, pass.values.items.len);
    @memset(claimable, .no);
    for (pass.nodes.items) |node| {
        const guardable = node.hasEpilogue() or node.op == .scatter or node.op == .assemble;
        @memset(claimable[node.result..][0..node.resultCount()], if (guardable) .any else .output);
    }
    var writes: std.ArrayList(graphs.Write) = .empty;
    for (graph.writes) |write| {
        if (write.contents.count() == 0) continue;
        try writes.append(arena, .{
            .input = write.input,
            .contents = try pass.claim(write.contents, claimable, .any),
        });
    }
    const outputs = try arena.dupe(Operand, graph.outputs);
    for (outputs) |*output| output.* = try pass.claim(output.*, claimable, .output);

    pass.graph.values = pass.values.items;
    pass.graph.outputs = outputs;
    pass.graph.writes = writes.items;
    pass.graph.nodes = try liveNodes(arena, &pass.graph, pass.nodes.items);
    return pass.graph;
}

/// What a node's result may become without a copy. A write needs a store that can be guarded.
const Claim = enum { no, output, any };

pub fn satisfies(operand: *const Operand, needed: table.Input.Form) bool {
    if (needed != .any and operand.source != .value) return false;
    const view = &operand.view;
    switch (needed) {
        .any, .in_memory => return true,
        .dense, .computable => return view.isRowMajor() and @as(u64, view.start) * operand.dtype.size() % 16 == 0,
        .matrices => {
            var has_unit_stride = false;
            for (view.rank - 2..view.rank) |axis| {
                if (view.sizes[axis] > 1 and view.strides[axis] <= 0) return false;
                if (view.sizes[axis] == 1 or view.strides[axis] == 1) has_unit_stride = true;
            }
            return has_unit_stride;
        },
        .heads => return view.strides[3] == 1 and std.mem.min(i32, view.strides[0..3]) >= 0,
    }
}

const Pass = struct {
    arena: std.mem.Allocator,
    graph: Graph,
    values: std.ArrayList(graphs.Value) = .empty,
    nodes: std.ArrayList(Node) = .empty,
    /// A forward kernel and its gradients usually need the same copy.
    copies: std.AutoHashMapUnmanaged(Operand, Operand) = .empty,

    fn add(pass: *Pass, node: Node) Error!void {
        const result = pass.values.items[node.result];
        if (result.count == 0) return;
        if (node.op == .assemble) return pass.addAssemble(node);
        for (node.operands) |*operand| {
            if (operand.count() > 0) continue;
            return pass.addCopy(
                if (node.op == .scatter) node.operands[0] else emptyResult(node.op, result),
                node.result,
            );
        }
        const inputs = table.Inputs.of(node.op, node.operands.len) orelse return pass.nodes.append(pass.arena, node);
        var legal = node;
        for (node.operands, inputs.items[0..node.operands.len], 0..) |*operand, input, index| {
            if (satisfies(operand, input.form)) continue;
            const known = try pass.copies.getOrPut(pass.arena, operand.*);
            if (!known.found_existing) known.value_ptr.* = try pass.copy(operand.*);
            const operands = try pass.arena.dupe(Operand, legal.operands);
            operands[index] = known.value_ptr.*;
            legal.operands = operands;
        }
        try pass.nodes.append(pass.arena, legal);
    }

    fn addAssemble(pass: *Pass, node: Node) Error!void {
        var parts: std.ArrayList(Operand) = .empty;
        var places: std.ArrayList(Layout) = .empty;
        for (node.operands, node.op.assemble.places) |part, place| {
            if (part.count() == 0) continue;
            try parts.append(pass.arena, part);
            try places.append(pass.arena, place);
        }
        const op: graphs.Op = .{ .assemble = .{ .count = node.op.assemble.count, .places = places.items } };
        try pass.nodes.append(pass.arena, .{ .op = op, .operands = parts.items, .result = node.result });
    }

    fn addCopy(pass: *Pass, source: Operand, result: graphs.ValueId) Error!void {
        const load = try pass.arena.dupe(table.Instruction, &.{.{ .opcode = .load, .class = source.dtype.class() }});
        try pass.nodes.append(pass.arena, .{
            .op = .{ .map = .{ .count = source.count(), .instructions = load } },
            .operands = try pass.arena.dupe(Operand, &.{source}),
            .result = result,
        });
    }

    /// A row-major copy with the same shape.
    fn copy(pass: *Pass, source: Operand) Error!Operand {
        const id: graphs.ValueId = @intCast(pass.values.items.len);
        const value: graphs.Value = .{ .dtype = source.dtype, .count = source.count() };
        try pass.values.append(pass.arena, value);
        if (value.count == 0) return .whole(id, value);
        try pass.addCopy(source, id);
        return .{ .source = .{ .value = id }, .dtype = source.dtype, .view = source.view.packedRowMajor() };
    }

    fn claim(pass: *Pass, operand: Operand, claimable: []Claim, purpose: Claim) Error!Operand {
        if (operand.count() == 0) return pass.copy(operand);
        const id = pass.graph.identity(&operand) orelse return pass.copy(operand);
        if (@backingInt(claimable[id]) < @backingInt(purpose)) return pass.copy(operand);
        claimable[id] = .no;
        return operand;
    }
};

/// What a primitive gives when it has nothing to combine.
fn emptyResult(op: graphs.Op, result: graphs.Value) Operand {
    const infinity = std.math.inf(f32);
    const number: f32 = if (op == .reduce) switch (op.reduce.kind) {
        .sum, .arg_max, .arg_min => 0,
        .product => 1,
        .max => -infinity,
        .min => infinity,
    } else if (op == .pool and op.pool.kind == .max) -infinity else 0;
    const bits: u64 = switch (result.dtype.class()) {
        .f32 => @as(u32, @bitCast(number)),
        .i32 => @as(u32, @bitCast(std.math.lossyCast(i32, number))),
        .i64 => @bitCast(std.math.lossyCast(i64, number)),
    };
    return .{ .source = .{ .constant = bits }, .dtype = result.dtype, .view = Layout.scalar.withAxis(result.count, 0) };
}

/// A node that checks an index stays, so that a bad index is an error even if nothing uses it.
pub fn liveNodes(arena: std.mem.Allocator, graph: *const Graph, nodes: []Node) Error![]const Node {
    const live = try arena.alloc(bool, graph.values.len);
    @memset(live, false);
    for (graph.outputs) |output| live[output.source.value] = true;
    for (graph.writes) |write| live[write.contents.source.value] = true;
    var first_kept = nodes.len;
    var index = nodes.len;
    while (index > 0) {
        index -= 1;
        const node = nodes[index];
        const used = std.mem.findScalar(bool, live[node.result..][0..node.resultCount()], true) != null;
        if (!used and !node.raisesFault()) continue;
        for (node.operands) |*operand| live[operand.value() orelse continue] = true;
        first_kept -= 1;
        nodes[first_kept] = node;
    }
    return nodes[first_kept..];
}
