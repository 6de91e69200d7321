//! The `byte_product` primitive: a stack of products, with an entry for each group or for each image's own weights.

const kernel = @import("../../../plan/kernel.zig");
const matmul = @import("../gemm/matmul.zig");
const micro = @import("../gemm/micro.zig");
const Shape = @import("../gemm/packing.zig").Shape;
const products = @import("../gemm/product.zig");
const Job = @import("../job.zig").Job;
const simd = @import("../simd.zig");
const channelwise = @import("channelwise.zig");
const Operands = @import("operands.zig").Operands;
const Weights = @import("weights.zig").Weights;
const byteOf = @import("weights.zig").byteOf;
const winograd = @import("winograd.zig");
const Range = products.Range;

pub fn scratchBytes(work: *const kernel.ByteProduct) u64 {
    if (work.x_zero == null) return matmul.scratchBytesFor(.floats, shapeWithFloats(work));
    return if (work.window.isDepthwise()) channelwise.depthwiseScratchBytes(work.window) else 0;
}

pub fn run(job: *const Job, work: *const kernel.ByteProduct) void {
    if (work.x_zero == null) return multiplyFloats(job, work);
    if (work.window.isDepthwise()) return channelwise.depthwise(job, work);
    const operands: Operands = .of(job, work);
    if (simd.isa == .avx2 and !job.has(.avx2_vnni) and winograd.run(&operands)) return;
    const window = &operands.window;
    const m, const n = .{ operands.rows(), window.out_channels / window.groups };
    matmul.runStack(
        .{ .job = job, .m = m, .n = n, .k = operands.words(), .left = .bytes, .right = .{ .bytes = &operands } },
        if (work.isStack()) window.batch else window.groups,
        .{ .pitch = window.out_channels, .entry_step = if (work.isStack()) m * n else n },
    );
}

fn shapeWithFloats(work: *const kernel.ByteProduct) Shape {
    const window = &work.window;
    const rows = @as(usize, window.batch) * window.out_h * window.out_w;
    return .{ .m = rows, .n = window.out_channels, .k = window.in_channels };
}

/// Rows of floats meet weights that are widened a block at a time, so no copy of those is kept.
fn multiplyFloats(job: *const Job, work: *const kernel.ByteProduct) void {
    const shape = shapeWithFloats(work);
    const weights: Weights = .of(job, work, 1);
    matmul.runStack(.{
        .job = job,
        .m = shape.m,
        .n = shape.n,
        .k = shape.k,
        .left = .{ .matrices = &matmul.columnGroups(work.x, work.window.in_channels, 1) },
        .right = .{ .decoded = &.{ .context = &weights, .pack = Widening.pack, .depth_unit = 32, .is_exact = true } },
    }, 1, .{ .pitch = shape.n, .entry_step = 0 });
}

const Widening = struct {
    weights: *const Weights,
    to: [*]f32,
    first_column: usize,
    terms: usize,
    width: usize,

    fn pack(context: *const anyopaque, entry: usize, columns: Range, depth: Range, width: usize, to: [*]f32) void {
        const weights = @as(*const Weights, @ptrCast(@alignCast(context))).*;
        weights.visit(entry, columns, depth, Widening{
            .weights = &weights,
            .to = to,
            .first_column = columns.first,
            .terms = depth.count,
            .width = width,
        });
    }

    pub inline fn take(widening: Widening, word: usize, column: usize, words: simd.U) void {
        const within = column % micro.panel_columns;
        const corner = widening.to + (column - within) * widening.terms + within;
        const zeros = widening.weights.zerosAt(0, widening.first_column + column);
        inline for (0..4) |i| if (4 * word + i < widening.terms) {
            simd.store(corner + (4 * word + i) * widening.width, @floatFromInt(byteOf(words, i) - zeros));
        };
    }
};
