//! Launches shaders/rows.comp.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const Address = @import("../parameters.zig").Address;

pub const Work = struct {
    kind: enum { softmax, softmax_grad, norm, norm_grad },
    variant: bool,
    eps: f32 = 0,
    of: kernel.Rows,
    grad: ?kernel.Dense = null,
};

pub fn lower(lowering: *lowerings.Lowering, work: Work, epilogue: kernel.Program) Error!void {
    const Fields = extern struct { xs: Address, grads: Address, rows: u32, columns: u32, team_shift: u32, eps: f32 };
    const rows = work.of.rows;
    const columns = work.of.columns;
    const lanes: u32 = if (columns % 4 == 0) 4 else 1;
    const reads = columns / lanes;
    // A team of 32 needs no shared memory on most devices. It grows when rows are few, or too long to stay cached.
    const filling = lowerings.ceilPowerOfTwo(lowerings.divCeil(lowering.capacity(), rows));
    const wanted = @max(32, @min(filling, lowering.threads()), lowerings.ceilPowerOfTwo(reads / 8));
    const team = @min(wanted, lowerings.ceilPowerOfTwo(reads), lowering.traits.threads);
    const threads = @max(team, lowering.threads());
    const grad = work.grad orelse work.of.x;
    try lowering.launch(.{
        .module = .rows,
        .threads = threads,
        .groups = lowerings.divCeil(rows, threads / team),
        .cost = lowerings.elementCost(@as(u64, rows) * columns * 2),
        .turns = reads / team * 3,
        .uses_subgroups = true,
        .shared_quads = threads,
        .epilogue = epilogue,
        .lanes = lanes,
    }, .{ work.kind, work.variant, work.of.x.dtype, grad.dtype }, Fields{
        .xs = .of(work.of.x.region),
        .grads = .of(grad.region),
        .rows = rows,
        .columns = columns,
        .team_shift = @ctz(team),
        .eps = work.eps,
    });
}
