//! Ties the slots of a loop's body, which is a plan of its own, to the memory of the plan around it.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const kernel = @import("kernel.zig");
const Port = kernel.Loop.Port;
const Region = kernel.Region;

/// Where in its result a carry's first contents go.
pub fn firstPlace(node: *const graphs.Node, carry: usize) kernel.Layout {
    const loop = node.op.loop;
    var place: kernel.Layout = .contiguous(node.operands[carry].count());
    if (loop.reverse) place.start = loop.steps % loop.entries[carry] * node.body.?.values[carry].pitch();
    return place;
}

/// `regions` are those of the values, and `arena` has one for each block of the body's arena.
pub fn kernelOf(
    allocator: std.mem.Allocator,
    node: *const graphs.Node,
    body: kernel.Plan,
    regions: []const Region,
    arena: []const Region,
) std.mem.Allocator.Error!kernel.Kernel {
    const loop, const graph = .{ node.op.loop, node.body.? };
    const ports = try allocator.alloc(Port, body.slot_count - kernel.slots.first_input);
    var reads: std.ArrayList(Region) = .empty;
    var writes: std.ArrayList(Region) = .empty;

    const outputs = ports[node.operands.len..][0..graph.outputs.len];
    for (outputs, graph.outputs, regions[node.result..][0..outputs.len], 0..) |*port, *output, region, index| {
        const entries = if (index < loop.entries.len) loop.entries[index] else loop.steps;
        const pitch = @as(i64, output.asValue().pitch()) * output.dtype.size();
        port.* = .{ .slot = region.slot, .offset = region.offset, .pitch = pitch, .entries = entries };
        try writes.append(allocator, region);
        if (index >= loop.entries.len) continue;
        ports[index] = port.*;
        (if (loop.reverse) &ports[index] else port).ahead = 1;
    }
    for (ports[loop.entries.len..node.operands.len], node.operands[loop.entries.len..]) |*port, *operand| {
        const region, const size = .{ regions[operand.source.value], operand.dtype.size() };
        port.* = .{ .slot = region.slot, .offset = region.offset + @as(u64, operand.view.start) * size };
        try reads.append(allocator, region);
        if (operand.view.rank == 1) continue;
        port.pitch = @as(i64, operand.view.strides[0]) * size;
        port.entries = loop.steps;
    }
    for (ports[ports.len - arena.len ..], arena) |*port, region| {
        port.* = .{ .slot = region.slot, .offset = region.offset };
    }
    try writes.appendSlice(allocator, arena);
    if (node.raisesFault()) try writes.append(allocator, @import("work.zig").fault);

    const kept = try allocator.create(kernel.Plan);
    kept.* = body;
    return .{
        .work = .{ .loop = .{ .steps = loop.steps, .reverse = loop.reverse, .body = kept, .ports = ports } },
        .reads = reads.items,
        .writes = writes.items,
    };
}
