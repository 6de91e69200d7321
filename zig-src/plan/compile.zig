//! From words to a plan: decode and validate, share, legalize, fuse, recompute, join, schedule, lower.

const std = @import("std");
const fusion = @import("fuse.zig");
const kernel = @import("kernel.zig");
const legalize = @import("legalize.zig").legalize;
const Allocator = std.mem.Allocator;
const Backend = @import("../backend.zig").Backend;
const Graph = @import("../graph/graph.zig").Graph;
const Error = @import("../system/failure.zig").Error;

/// A plan, with what a run needs to know about its slots.
pub const Compiled = struct {
    plan: kernel.Plan,
    inputs: []const Input,
    output_bytes: []const u64,
    raises_fault: bool,
    writes_state: bool,

    pub const Input = struct { bytes: u64, read: bool = false, written: bool = false };
};

/// The result lives in `lasting`, an arena.
pub fn compile(lasting: Allocator, backend: Backend, words: []const u32, fuse: bool) Error!Compiled {
    var temporary_arena: std.heap.ArenaAllocator = .init(@import("../system/heap.zig").allocator);
    defer temporary_arena.deinit();
    const temporary = temporary_arena.allocator();

    const decoded = try @import("../graph/decode.zig").decode(temporary, words);
    const graph, const plan = try planOf(temporary, lasting, backend, &decoded, fuse);

    const inputs = try lasting.alloc(Compiled.Input, graph.input_count);
    for (inputs, graph.values[0..inputs.len]) |*input, value| input.* = .{ .bytes = value.bytes() };
    for (graph.writes) |write| inputs[write.input].written = true;
    const output_bytes = try lasting.alloc(u64, graph.outputs.len);
    for (output_bytes, graph.outputs) |*bytes, output| bytes.* = graph.values[output.source.value].bytes();
    var raises_fault = false;
    for (graph.nodes) |node| {
        raises_fault = raises_fault or node.raisesFault();
        for (node.operands) |*operand| {
            const value = operand.value() orelse continue;
            if (value < inputs.len) inputs[value].read = true;
        }
    }
    return .{
        .plan = plan,
        .inputs = inputs,
        .output_bytes = output_bytes,
        .raises_fault = raises_fault,
        .writes_state = graph.writes.len > 0,
    };
}

/// The graph as it is to run, which lives in `temporary`, and its plan.
pub fn planOf(
    temporary: Allocator,
    lasting: Allocator,
    backend: Backend,
    decoded: *const Graph,
    fuse: bool,
) Allocator.Error!struct { Graph, kernel.Plan } {
    const graph, const fused = try intoGroups(temporary, decoded, fuse);
    const schedule = try @import("schedule.zig").schedule(temporary, &graph, fused.groups);
    return .{ graph, try @import("lower.zig").lower(temporary, lasting, backend, &graph, fused.uses, schedule, fuse) };
}

/// The graph as it is to run, and its nodes grouped into kernels.
pub fn intoGroups(arena: Allocator, decoded: *const Graph, fuse: bool) Allocator.Error!struct { Graph, fusion.Fused } {
    const has_choices = fuse and decoded.nodes.len > 1;
    var graph = try legalize(arena, &if (has_choices) try @import("share.zig").share(arena, decoded) else decoded.*);
    var fused = try fusion.fuse(arena, &graph, fuse);
    if (!fuse or fused.groups.len < 2) return .{ graph, fused };
    if (try @import("recompute.zig").recompute(arena, &graph, fused)) |rewritten| {
        const again = try fusion.fuse(arena, &rewritten, true);
        // Copies that overflow their readers' programs become kernels of their own.
        if (again.groups.len <= fused.groups.len) graph, fused = .{ rewritten, again };
    }
    return .{ graph, try @import("join.zig").join(arena, &graph, fused) };
}

test {
    _ = @import("../graph/layout.zig");
}
