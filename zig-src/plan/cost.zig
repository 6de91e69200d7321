//! How much work a plan's kernels are, from their sizes alone.

const std = @import("std");
const kernel = @import("kernel.zig");

/// The least memory that it must move: each region once.
pub fn traffic(each: *const kernel.Kernel) u64 {
    var bytes: u64 = 0;
    for (each.reads) |region| bytes += region.bytes;
    for (each.writes) |region| bytes += region.bytes;
    return bytes - each.scratch.bytes;
}

/// The multiplies and adds of the direct method, or 0 where memory is the limit.
pub fn flops(each: *const kernel.Kernel) f64 {
    switch (each.work) {
        .matmul => |mm| return product(&.{ 2, mm.batch, mm.m, mm.n, mm.k }),
        inline .linear, .expert_grad => |work| return product(&.{ 2, work.m, work.n, work.k }),
        inline .conv, .conv_input_grad, .conv_kernel_grad, .byte_product => |conv| {
            return windowCells(conv.window) * product(&.{ 2, conv.window.in_channels / conv.window.groups });
        },
        .attention => |forward| return attentionFlops(forward, 2),
        .attention_grad => |backward| return attentionFlops(backward.forward, 5),
        .loop => |loop| {
            var step: f64 = 0;
            for (loop.body.kernels) |*inner| step += flops(inner);
            return step * product(&.{loop.steps});
        },
        else => return 0,
    }
}

// What else a CPU does in the time of one flop of a large product.
const flops_per_byte = 4;
const flops_per_operation = 8;
const flops_per_kernel = 50_000;

/// Roughly the time of a run on a CPU, in flops of a large product. It is infinite if some kernel's has no such rule.
pub fn effort(plan: *const kernel.Plan) f64 {
    var total: f64 = 0;
    for (plan.kernels) |*each| {
        const bytes: f64 = @floatFromInt(traffic(each));
        const programs = operations(each.prologue()) + operations(each.epilogue);
        total += flops_per_kernel + flops_per_byte * bytes + flops_per_operation * programs + switch (each.work) {
            .matmul, .linear, .conv, .conv_input_grad, .byte_product, .attention => flops(each),
            .map, .reduce, .norm, .norm_statistics, .dequantize => 0,
            .softmax, .softmax_statistics, .scan, .product_scan, .scatter => 2 * flops_per_operation * bytes,
            inline .pool, .byte_pool => |pool| flops_per_operation * windowCells(pool.window),
            .loop => |loop| effort(loop.body) * product(&.{@max(1, loop.steps)}),
            else => std.math.inf(f64),
        };
    }
    return total;
}

fn operations(program: kernel.Program) f64 {
    var each: u32 = 0;
    for (program.instructions) |instruction| each += instruction.opcode.cost();
    return product(&.{ program.count, each });
}

fn windowCells(w: @FieldType(kernel.Conv, "window")) f64 {
    return product(&.{ w.batch, w.out_h, w.out_w, w.out_channels, w.kernel_h, w.kernel_w });
}

fn attentionFlops(a: kernel.Attention, products: u32) f64 {
    const halves: u32 = if (a.causal and a.queries == a.keys) 1 else 2;
    return product(&.{ halves, products, a.batch, a.heads, a.queries, a.keys, a.width });
}

fn product(factors: []const u32) f64 {
    var total: f64 = 1;
    for (factors) |factor| total *= @floatFromInt(factor);
    return total;
}
