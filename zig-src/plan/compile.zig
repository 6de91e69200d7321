//! From words to a plan: decode and validate, legalize, fuse, schedule, lower.

const std = @import("std");
const kernel = @import("kernel.zig");
const Backend = @import("../backend.zig").Backend;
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
pub fn compile(lasting: std.mem.Allocator, backend: Backend, words: []const u32, fuse: bool) Error!Compiled {
    var temporary_arena: std.heap.ArenaAllocator = .init(@import("../system/heap.zig").allocator);
    defer temporary_arena.deinit();
    const temporary = temporary_arena.allocator();

    const decoded = try @import("../graph/decode.zig").decode(temporary, words);
    const graph = try @import("legalize.zig").legalize(temporary, &decoded);
    const fused = try @import("fuse.zig").fuse(temporary, &graph, fuse);
    const schedule = try @import("schedule.zig").schedule(temporary, &graph, fused.groups);
    const plan = try @import("lower.zig").lower(temporary, lasting, backend, &graph, fused.uses, schedule);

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
    return .{ .plan = plan, .inputs = inputs, .output_bytes = output_bytes, .raises_fault = raises_fault, .writes_state = graph.writes.len > 0 };
}

test {
    _ = @import("../graph/layout.zig");
}
