//! A loop's body is lowered once. Its dispatches are then repeated for each step, with parameters that differ only in
//! their addresses, so the whole loop is recorded like any other kernel and the host takes no part in it.
//!
//! Where loop_rows.zig allows, one dispatch takes many steps instead, and is given a list of each one's addresses.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const launchers = @import("launcher.zig");
const loop_rows = @import("loop_rows.zig");
const lowering = @import("lowering.zig");
const shaders = @import("shaders.zig");
const small_product = @import("kernels/small_product.zig");
const uniform = @import("uniform.zig");
const Address = uniform.Address;
const Launcher = launchers.Launcher;
const Output = launchers.Output;
const Traits = @import("traits.zig").Traits;

pub fn lower(launcher: *Launcher, loop: *const kernel.Loop) Error!void {
    const output = launcher.output orelse return;
    var arena: std.heap.ArenaAllocator = .init(output.parameters.allocator);
    defer arena.deinit();
    var traits = launcher.traits.*;
    traits.repeats = true;
    const chained = try @import("chains.zig").form(arena.allocator(), &traits, loop.body.kernels);
    if (loop_rows.stepOf(&traits, loop, chained)) |step| {
        if (try lowerByRows(launcher, &traits, arena.allocator(), loop, step)) return;
    }
    var body = emptyLike(output, arena.allocator());
    try lowering.lowerChained(arena.allocator(), &traits, chained, &body);
    if (body.dispatches.items.len == 0) return;
    for (0..loop.steps) |done| try append(launcher, loop, &body, done, null);
}

/// Returns false, having added nothing, if the step has more addresses than the shader keeps.
fn lowerByRows(
    launcher: *Launcher,
    traits: *const Traits,
    arena: std.mem.Allocator,
    loop: *const kernel.Loop,
    step: loop_rows.Step,
) Error!bool {
    const parameters = &launcher.output.?.parameters;
    // This bounds a workgroup's time, and the turns of its loops on a software device.
    const most_steps: u32 = if (traits.software) 32 else 4096;
    var steps: small_product.Steps = .{ .count = 1, .addresses = .none, .rows = 1 };
    const sample = (try launchOf(launcher, traits, arena, step, steps)).parameters;
    steps.rows = @intCast((sample.bytes.items.len - sample.table) / uniform.row_bytes);
    if (steps.rows > shaders.entries.product_small.most_step_rows) return false;

    var first: u32 = 0;
    while (first < loop.steps) : (first += steps.count) {
        steps.count = @min(most_steps, loop.steps - first);
        const blank = try arena.alloc(u8, @sizeOf(Address) * steps.rows * steps.count);
        @memset(blank, 0);
        const list = try parameters.addBytes(blank, 64);
        for (0..steps.count) |nth| for (sample.patches.items) |patch| {
            if (patch.at < sample.table) continue;
            const row = nth * steps.rows + (patch.at - sample.table) / uniform.row_bytes;
            const at: u32 = @intCast(list + @sizeOf(Address) * row);
            const target = moved(patch.target, loop, first + nth, 0);
            try parameters.patches.append(parameters.allocator, .{ .at = at, .target = target });
        };
        steps.addresses = .{ .slot = Address.parameters_slot, .offset = 0 };
        try append(launcher, loop, &try launchOf(launcher, traits, arena, step, steps), first, list);
    }
    return true;
}

fn launchOf(
    outer: *const Launcher,
    traits: *const Traits,
    arena: std.mem.Allocator,
    step: loop_rows.Step,
    steps: small_product.Steps,
) Error!Output {
    var output = emptyLike(outer.output.?, arena);
    var launcher: Launcher = .{ .traits = traits, .kernel = step.kernel, .output = &output };
    try small_product.lower(&launcher, step.work, step.kernel.epilogue, steps);
    return output;
}

fn emptyLike(output: *const Output, arena: std.mem.Allocator) Output {
    return .{ .pipelines = output.pipelines, .alignment = output.alignment, .parameters = .{ .allocator = arena } };
}

/// Adds the body's dispatches as they are when `done` steps have run. Its addresses within the parameters count from
/// `origin`, or else from its own.
fn append(launcher: *Launcher, loop: *const kernel.Loop, body: *const Output, done: usize, origin: ?u32) Error!void {
    const output = launcher.output.?;
    const allocator = output.parameters.allocator;
    if (done > 0) launcher.barrier();
    const start = try output.parameters.addBytes(body.parameters.bytes.items, @max(output.alignment, 64));
    for (body.parameters.patches.items) |patch| {
        const target = moved(patch.target, loop, done, origin orelse start);
        try output.parameters.patches.append(allocator, .{ .at = start + patch.at, .target = target });
    }
    for (body.dispatches.items) |original| {
        var dispatch = original;
        dispatch.parameters += start;
        dispatch.level += launcher.level;
        dispatch.kernel = launcher.index;
        try output.dispatches.append(allocator, dispatch);
    }
    launcher.level += body.dispatches.getLastOrNull().?.level;
}

/// An address of the body as one of the plan around it. One within the parameters counts from `origin`.
fn moved(address: Address, loop: *const kernel.Loop, done: usize, origin: u32) Address {
    if (address.slot < kernel.slots.first_input) return address;
    if (address.slot == Address.parameters_slot) return .{ .slot = address.slot, .offset = address.offset + origin };
    const port = loop.ports[address.slot - kernel.slots.first_input];
    return .of(.{ .slot = port.slot, .offset = loop.offsetOf(port, done) + address.offset, .bytes = 0 });
}
