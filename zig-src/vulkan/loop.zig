//! A loop's body is lowered once. Its dispatches are then repeated for each step, with parameters that differ only in
//! their addresses, so the whole loop is recorded like any other kernel and the host takes no part in it.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const Address = @import("uniform.zig").Address;
const launchers = @import("launcher.zig");
const lowering = @import("lowering.zig");

pub fn lower(launcher: *launchers.Launcher, loop: *const kernel.Loop) Error!void {
    const output = launcher.output orelse return;
    const allocator = output.parameters.allocator;
    var body: launchers.Output = .{
        .pipelines = output.pipelines,
        .alignment = output.alignment,
        .parameters = .{ .allocator = allocator },
    };
    defer body.recipe.deinit(allocator);
    defer body.dispatches.deinit(allocator);
    defer body.parameters.deinit();
    var arena: std.heap.ArenaAllocator = .init(allocator);
    defer arena.deinit();
    _ = try lowering.lowerPlan(arena.allocator(), launcher.traits, loop.body, &body);
    const levels = 1 + (body.dispatches.getLastOrNull() orelse return).level;

    for (0..loop.steps) |done| {
        if (done > 0) launcher.level += 1;
        const start = try output.parameters.addBytes(body.parameters.bytes.items, @max(output.alignment, 64));
        for (body.parameters.patches.items) |patch| {
            const target = moved(patch.target, loop, done, start);
            try output.parameters.patches.append(allocator, .{ .at = start + patch.at, .target = target });
        }
        for (body.dispatches.items) |original| {
            var dispatch = original;
            dispatch.parameters += start;
            dispatch.level += launcher.level;
            dispatch.kernel = launcher.index;
            try output.dispatches.append(allocator, dispatch);
        }
        launcher.level += levels - 1;
    }
}

/// An address of the body as one of the plan around it, for the step whose parameters begin at `start`.
fn moved(address: Address, loop: *const kernel.Loop, done: usize, start: u32) Address {
    if (address.slot < kernel.slots.first_input) return address;
    if (address.slot == Address.parameters_slot) return .{ .slot = address.slot, .offset = address.offset + start };
    const port = loop.ports[address.slot - kernel.slots.first_input];
    return .of(.{ .slot = port.slot, .offset = loop.offsetOf(port, done) + address.offset, .bytes = 0 });
}
