//! Matmul as a tiled product or, with a vector or a few rows on one side, by streaming the other.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const matvec = @import("matvec.zig");
const product = @import("product.zig");
const reduce = @import("reduce.zig");
const small_product = @import("small_product.zig");
const Launcher = @import("../launcher.zig").Launcher;
const productOf = @import("../buffer.zig").productOf;

const Work = kernel.WorkOf(.matmul);

/// Null unless matvec.zig is to run it.
pub fn streamed(launcher: *const Launcher, work: Work) ?matvec.Work {
    const a, const b = operandsOf(work);
    // With one column, the transposed product has the same positions.
    var stream: matvec.Work = if (work.n == 1)
        .{ .m = 1, .n = work.m, .k = work.k, .x = b, .weights = a }
    else
        .{ .m = work.m, .n = work.n, .k = work.k, .x = a, .weights = b };
    if (stream.m == 1) stream.x.pitch = 0;
    return if (work.batch == 1 and matvec.suits(launcher, stream)) stream else null;
}

/// Null unless small_product.zig is to run it.
pub fn small(launcher: *const Launcher, work: Work) ?small_product.Work {
    const a, const b = operandsOf(work);
    const whole: small_product.Work = .{ .m = work.m, .n = work.n, .k = work.k, .x = a, .weights = b };
    const suits = work.batch == 1 and work.n > 1 and small_product.suits(launcher.traits, whole);
    return if (suits and streamed(launcher, work) == null) whole else null;
}

fn operandsOf(work: Work) [2]product.Operand {
    return .{
        operand(work.a, work.m, work.a.row_stride, work.k, work.a.column_stride),
        operand(work.b, work.n, work.b.column_stride, work.k, work.b.row_stride),
    };
}

pub fn lower(launcher: *Launcher, work: Work, epilogue: kernel.Program) Error!void {
    if (streamed(launcher, work)) |stream| return matvec.lower(launcher, stream, epilogue);
    if (small(launcher, work)) |whole| return small_product.lower(launcher, whole, epilogue, null);
    const a, const b = operandsOf(work);
    const products = @as(u64, work.batch) * work.m * work.n * work.k;
    const has_room = @max(work.a.batches.rank, work.b.batches.rank) + 2 <= table.limits.rank and
        products <= table.limits.elements;
    if (has_room and (work.m == 1 or work.n == 1)) return vector(
        launcher,
        work,
        if (work.m == 1) b.along_k else a.along_k,
        epilogue,
    );
    try product.lower(launcher, .{
        .shape = .{ .batch = work.batch, .m = work.m, .n = work.n, .k = work.k },
        .a = a,
        .b = b,
        .out = .{ .pitch = work.n, .batch_pitch = work.m * work.n },
    }, epilogue);
}

/// `size` and `stride` are of the axis that is not k.
pub fn operand(matrices: kernel.Matrices, size: u32, stride: i32, k: u32, k_stride: i32) product.Operand {
    const along_k = if (k > 1 and k_stride == 1) true else !(stride == 1 or size == 1);
    return .{
        .access = .{ .region = matrices.region, .dtype = matrices.dtype, .layout = matrices.batches },
        .along_k = along_k,
        .pitch = @bitCast(if (along_k) stride else k_stride),
        .run = if (along_k) k else size,
    };
}

/// Each element of the matrix is used once, so a tile has nothing to share and the best is to stream
/// it in the order it is stored.
fn vector(launcher: *Launcher, work: Work, along_k: bool, epilogue: kernel.Program) Error!void {
    const size = work.m * work.n;
    const a: Axes = .{
        .size = size,
        .stride = if (work.m == 1) 0 else work.a.row_stride,
        .k = work.k,
        .k_stride = work.a.column_stride,
    };
    const b: Axes = .{
        .size = size,
        .stride = if (work.n == 1) 0 else work.b.column_stride,
        .k = work.k,
        .k_stride = work.b.row_stride,
    };
    const factors = [2]kernel.Access{ a.access(work.a, along_k), b.access(work.b, along_k) };
    const axis: table.Axis = if (along_k) .{
        .outer = work.batch * size,
        .size = work.k,
        .inner = 1,
    } else .{ .outer = work.batch, .size = work.k, .inner = size };
    try reduce.lower(launcher, .sum, axis, productOf(&factors), epilogue);
}

const Axes = struct {
    size: u32,
    stride: i32,
    k: u32,
    k_stride: i32,

    /// The operand as `[batch, size, k]` if `along_k`, else as `[batch, k, size]`.
    fn access(axes: Axes, matrices: kernel.Matrices, along_k: bool) kernel.Access {
        var layout = matrices.batches;
        if (layout.rank == 1 and layout.sizes[0] == 1) layout.rank = 0;
        for ([_]bool{ !along_k, along_k }) |is_k| {
            if ((if (is_k) axes.k else axes.size) == 1) continue;
            layout.sizes[layout.rank] = if (is_k) axes.k else axes.size;
            layout.strides[layout.rank] = if (is_k) axes.k_stride else axes.stride;
            layout.rank += 1;
        }
        layout.rank = @max(layout.rank, 1);
        return .{ .region = matrices.region, .dtype = matrices.dtype, .layout = layout };
    }
};
