//! Hands each kernel of a plan to the file in kernels/ that turns it into dispatches.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const Allocator = std.mem.Allocator;
const Chained = chains.Chained;
const Dispatch = @import("launcher.zig").Dispatch;
const Output = @import("launcher.zig").Output;
const Launcher = @import("launcher.zig").Launcher;
const Traits = @import("traits.zig").Traits;
const allocator = @import("../system/heap.zig").allocator;
const chains = @import("chains.zig");
const schedule = @import("schedule.zig");
const attention = @import("kernels/attention.zig");
const blocks = @import("kernels/blocks.zig");
const convolution = @import("kernels/convolution.zig");
const fourier = @import("kernels/fourier.zig");
const linear = @import("kernels/linear.zig");
const loop = @import("loop.zig");
const map = @import("kernels/map.zig");
const matmul = @import("kernels/matmul.zig");
const reduce = @import("kernels/reduce.zig");
const rows = @import("kernels/rows.zig");
const scan = @import("kernels/scan.zig");
const scatter = @import("kernels/scatter.zig");
const top_k = @import("kernels/top_k.zig");
const window = @import("kernels/window.zig");

pub fn lower(launcher: *Launcher) Error!void {
    const epilogue = launcher.kernel.epilogue;
    try switch (launcher.kernel.work) {
        .map => map.lower(launcher, epilogue),
        .assemble => unreachable,
        .reduce => |work| reduce.lower(launcher, work.kind, work.axis, work.prologue, epilogue),
        .scan => |work| scan.lower(launcher, .sum, work.axis, work.x.dtype, work.x.region, work.out.region),
        .product_scan => |work| scan.lower(
            launcher,
            .product,
            work.axis,
            work.x.dtype,
            work.x.region,
            work.out.region,
        ),
        .lattice => |work| scan.lattice(launcher, work),
        .top_k => |work| top_k.lower(launcher, work),
        .scatter => |work| scatter.lower(launcher, work),
        .matmul => |work| matmul.lower(launcher, work, epilogue),
        .linear => |work| linear.lower(launcher, work, epilogue),
        .expert_grad => |work| linear.expertGrad(launcher, work, epilogue),
        .dequantize => |work| blocks.dequantize(launcher, work, epilogue),
        .conv => |work| convolution.forward(launcher, work, epilogue),
        .conv_input_grad => |work| convolution.inputGrad(launcher, work, epilogue),
        .conv_kernel_grad => |work| convolution.kernelGrad(launcher, work, epilogue),
        .pool => |work| window.pool(launcher, work, epilogue),
        .pool_grad => |work| window.poolGrad(launcher, work, epilogue),
        inline .softmax, .softmax_grad, .softmax_statistics => |work, tag| rows.lower(launcher, tag, work, epilogue),
        inline .norm, .norm_grad, .norm_statistics => |work, tag| rows.lower(launcher, tag, work, epilogue),
        .fourier => |work| fourier.lower(launcher, work),
        .quantize, .factor, .byte_product, .byte_pool => if (launcher.output != null) {
            return fail(error.InvalidGraph, "only the CPU runs this primitive", .{});
        },
        .loop => |*work| loop.lower(launcher, work),
        .attention => |work| attention.forward(launcher, work),
        .attention_grad => |work| attention.backward(launcher, work),
    };
}

/// Adds the dispatches of a plan's kernels to an empty output, in the order in which they start.
/// What it returns lives in the arena.
pub fn lowerPlan(arena: Allocator, traits: *const Traits, plan: *const kernel.Plan, output: *Output) Error!Chained {
    const chained = try chains.form(arena, traits, plan.kernels);
    try lowerChained(arena, traits, chained, output);
    return chained;
}

pub fn lowerChained(arena: Allocator, traits: *const Traits, chained: Chained, output: *Output) Error!void {
    const levels = try arena.alloc(u32, chained.kernels.len);
    for (chained.kernels, levels, 0..) |*one, *count, index| {
        var launcher: Launcher = .{
            .traits = traits,
            .kernel = one,
            .index = @intCast(index),
            .output = output,
        };
        try chained.lower(&launcher);
        count.* = launcher.level + 1;
    }
    try output.parameters.pad(64);
    try schedule.place(allocator, chained.kernels, levels);
    for (output.dispatches.items) |*dispatch| dispatch.level += levels[dispatch.kernel];
    std.mem.sort(Dispatch, output.dispatches.items, {}, startsEarlier);
}

/// Within a level the longest go first, so that the short ones fill the gaps they leave.
fn startsEarlier(_: void, a: Dispatch, b: Dispatch) bool {
    if (a.level != b.level) return a.level < b.level;
    return if (a.stands_by != b.stands_by) b.stands_by else a.cost > b.cost;
}

pub fn scratchBytes(traits: *const Traits, one: *const kernel.Kernel) u64 {
    var launcher: Launcher = .{ .traits = traits, .kernel = one };
    // Measuring allocates nothing.
    lower(&launcher) catch unreachable;
    return launcher.scratch_bytes;
}
