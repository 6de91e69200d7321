//! Hands each kernel of a plan to the file in kernels/ that turns it into dispatches.

const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const Launcher = @import("launcher.zig").Launcher;
const Traits = @import("traits.zig").Traits;
const attention = @import("kernels/attention.zig");
const blocks = @import("kernels/blocks.zig");
const convolution = @import("kernels/convolution.zig");
const indexing = @import("kernels/indexing.zig");
const linear = @import("kernels/linear.zig");
const map = @import("kernels/map.zig");
const matmul = @import("kernels/matmul.zig");
const reduce = @import("kernels/reduce.zig");
const rows = @import("kernels/rows.zig");
const window = @import("kernels/window.zig");

pub fn lower(launcher: *Launcher) Error!void {
    const epilogue = launcher.kernel.epilogue;
    try switch (launcher.kernel.work) {
        .map => map.lower(launcher, epilogue),
        .assemble => unreachable,
        .reduce => |work| reduce.lower(launcher, work.kind, work.axis, work.prologue, epilogue),
        .scan => |work| indexing.scan(launcher, .sum, work.axis, work.x.dtype, work.x.region, work.out.region),
        .product_scan => |work| indexing.scan(launcher, .product, work.axis, work.x.dtype, work.x.region, work.out.region),
        .lattice => |work| indexing.lattice(launcher, work),
        .top_k => |work| indexing.topK(launcher, work),
        .scatter => |work| indexing.scatter(launcher, work),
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
        .quantize => if (launcher.output != null) fail(error.InvalidGraph, "only the CPU quantises", .{}),
        .attention => |work| attention.forward(launcher, work),
        .attention_grad => |work| attention.backward(launcher, work),
    };
}

pub fn scratchBytes(traits: *const Traits, one: *const kernel.Kernel) u64 {
    var launcher: Launcher = .{ .traits = traits, .kernel = one };
    // Measuring allocates nothing.
    lower(&launcher) catch unreachable;
    return launcher.scratch_bytes;
}
