//! The kernel module's entry points: from a plan's kernels to the code that runs them.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const interface = @import("../interface.zig");
const Level = @import("../isa.zig").Level;
const attention = @import("attention/forward.zig");
const attention_grad = @import("attention/grad.zig");
const byte_channelwise = @import("bytes/channelwise.zig");
const byte_product = @import("bytes/product.zig");
const channelwise = @import("conv/channelwise.zig");
const conv = @import("conv/conv.zig");
const expand = @import("quantized/expand.zig");
const experts = @import("gemm/experts.zig");
const factor = @import("linalg/factor.zig");
const fourier = @import("fourier/fourier.zig");
const indexing = @import("indexing.zig");
const Job = @import("job.zig").Job;
const lattice = @import("lattice.zig");
const map = @import("program/map.zig");
const matmul = @import("gemm/matmul.zig");
const Program = @import("program/compile.zig").Program;
const quantize = @import("quantized/quantize.zig");
const quantized = @import("quantized/linear.zig");
const reduce = @import("reduce.zig");
const Role = @import("program/compile.zig").Role;
const Routing = @import("gemm/routing.zig").Routing;
const rows = @import("rows.zig");
const top_k = @import("top_k.zig");

const Step = struct { kernel: *const kernel.Kernel, prologue: Program, epilogue: Program };

pub fn prepare(plan: *const kernel.Plan, arena: *const interface.Arena) callconv(.c) ?*const interface.Prepared {
    const Allocator = std.mem.Allocator;
    const allocator: Allocator = .{
        .ptr = @constCast(arena),
        .vtable = &.{
            .alloc = allocate,
            .resize = Allocator.noResize,
            .remap = Allocator.noRemap,
            .free = Allocator.noFree,
        },
    };
    const steps = allocator.alloc(Step, plan.kernels.len) catch return null;
    for (steps, plan.kernels) |*step, *source| {
        const role: Role = if (reduce.multiplies(source.work)) .summed else .prologue;
        step.* = .{
            .kernel = source,
            .prologue = Program.compile(allocator, source.prologue(), role) catch return null,
            .epilogue = Program.compile(allocator, source.epilogue, .epilogue) catch return null,
        };
    }
    return @ptrCast(steps.ptr);
}

fn allocate(context: *anyopaque, bytes: usize, _: std.mem.Alignment, _: usize) ?[*]u8 {
    const arena: *const interface.Arena = @ptrCast(@alignCast(context));
    return arena.allocate(arena.state, bytes);
}

pub fn scratchBytes(source: *const kernel.Kernel, level: Level) callconv(.c) u64 {
    return switch (source.work) {
        .reduce => |work| reduce.scratchBytes(work.axis),
        .matmul => |work| matmul.scratchBytes(work, level),
        .linear => |work| switch (work.weights) {
            .floats => Routing.scratchBytes(work.m, work.experts),
            .blocks => quantized.scratchBytes(work, level),
        },
        .expert_grad => |work| Routing.scratchBytes(work.m, work.experts),
        .dequantize, .quantize, .loop => 0,
        .conv => |work| conv.scratchBytes(.forward, work, level),
        .conv_input_grad => |work| conv.scratchBytes(.input_grad, work, level),
        .conv_kernel_grad => |work| conv.scratchBytes(.kernel_grad, work, level),
        .pool_grad => |work| if (work.kind == .max) channelwise.maxPoolGradScratchBytes(work.window) else 0,
        .map, .assemble, .scan, .product_scan, .scatter, .pool, .byte_pool => 0,
        .byte_product => |*work| byte_product.scratchBytes(work),
        .top_k => |work| top_k.scratchBytes(work),
        .factor => |work| factor.scratchBytes(work),
        .fourier => |work| fourier.scratchBytes(work),
        .lattice => |work| lattice.scratchBytes(work),
        .attention => |*work| attention.scratchBytes(work),
        .attention_grad => |*work| attention_grad.scratchBytes(work),
        .softmax, .softmax_grad, .softmax_statistics, .norm, .norm_grad, .norm_statistics => 0,
    };
}

pub fn run(handle: *const interface.Prepared, index: usize, host: *const interface.Host) callconv(.c) void {
    const step = &@as([*]const Step, @ptrCast(@alignCast(handle)))[index];
    const job: *const Job = &.{
        .host = host,
        .kernel = step.kernel,
        .prologue = &step.prologue,
        .epilogue = &step.epilogue,
    };
    switch (step.kernel.work) {
        .map => map.run(job),
        .assemble, .loop => unreachable,
        .reduce => |work| reduce.run(job, work.kind, work.axis),
        inline .scan, .product_scan => |work, primitive| indexing.scan(job, primitive == .product_scan, work),
        .factor => |work| factor.run(job, work),
        .fourier => |work| fourier.run(job, work),
        .lattice => |work| lattice.run(job, work),
        .top_k => |work| top_k.run(job, work),
        .scatter => |*work| indexing.scatter(job, work),
        .matmul => |*work| matmul.run(job, work),
        .linear => |*work| switch (work.weights) {
            .floats => experts.run(job, work),
            .blocks => quantized.run(job, work),
        },
        .expert_grad => |*work| experts.runGrad(job, work),
        .dequantize => |*work| expand.dequantize(job, work),
        .quantize => |*work| quantize.run(job, work),
        .conv => |work| conv.run(job, .forward, work),
        .conv_input_grad => |work| conv.run(job, .input_grad, work),
        .conv_kernel_grad => |work| conv.run(job, .kernel_grad, work),
        .byte_product => |*work| byte_product.run(job, work),
        .byte_pool => |work| byte_channelwise.pool(job, work.window, work.x),
        .pool => |work| channelwise.pool(job, work.kind, work.window, work.x),
        .pool_grad => |work| switch (work.kind) {
            .max => channelwise.maxPoolGrad(job, work.window, work.x.?, work.grad),
            .sum => channelwise.sumPoolGrad(job, work.window, work.grad),
        },
        inline .softmax, .softmax_grad, .softmax_statistics => |work, primitive| rows.run(job, primitive, work),
        inline .norm, .norm_grad, .norm_statistics => |work, primitive| rows.run(job, primitive, work),
        .attention => |*work| attention.run(job, work),
        .attention_grad => |*work| attention_grad.run(job, work),
    }
}
