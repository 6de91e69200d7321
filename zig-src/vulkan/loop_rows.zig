//! Whether a loop's rows can each go through its steps alone, in a workgroup that waits for no other.

const kernel = @import("../plan/kernel.zig");
const matmul = @import("kernels/matmul.zig");
const small_product = @import("kernels/small_product.zig");
const Chained = @import("chains.zig").Chained;
const Launcher = @import("launcher.zig").Launcher;
const Traits = @import("traits.zig").Traits;

/// A step that is one small product by the same weights, and whose rows read no other row of an earlier step.
pub const Step = struct { kernel: *const kernel.Kernel, work: small_product.Work };

pub fn stepOf(traits: *const Traits, loop: *const kernel.Loop, body: Chained) ?Step {
    if (body.kernels.len == 0 or body.kernels[0].work != .matmul) return null;
    for (body.roles[1..]) |role| if (role != .moved) return null;
    const one = &body.kernels[0];
    const launcher: Launcher = .{ .traits = traits, .kernel = one };
    const work = if (body.roles[0] == .small) body.roles[0].small.* else matmul.small(&launcher, one.work.matmul);
    if (work == null or !small_product.suitsSteps(traits, work.?)) return null;
    const step: Step = .{ .kernel = one, .work = work.? };
    return if (keepsRowsApart(loop, step)) step else null;
}

fn keepsRowsApart(loop: *const kernel.Loop, step: Step) bool {
    const work, const program = .{ step.work, step.kernel.epilogue };
    if (portOf(loop, work.weights.access).entries > 1) return false;
    const items = work.n / work.taps;
    var x = work.x.access;
    x.layout = kernel.Layout.scalar.withAxis(work.m, @bitCast(work.x.pitch)).withAxis(work.k, 1).merged();
    x.layout.start = work.x.access.layout.start;
    for (program.stores) |store| {
        if (store.index != null or store.guarded) return false;
        if (!keepsRows(loop, work.m, store.to, items, x, work.k)) return false;
        for (program.loads) |load| if (!keepsRows(loop, work.m, store.to, items, load, items)) return false;
    }
    return true;
}

/// Whether each row reads only what that row has stored, if it reads any of it. The widths are positions of a row.
fn keepsRows(
    loop: *const kernel.Loop,
    rows: u32,
    stored: kernel.Access,
    stored_width: u32,
    read: kernel.Access,
    read_width: u32,
) bool {
    const from, const to = .{ portOf(loop, read), portOf(loop, stored) };
    if (rows == 1 or from.slot != to.slot or from.offset != to.offset) return true;
    if (read.gather_step != 0 or read.region.offset != stored.region.offset) return false;
    const pitch = rowPitch(stored.layout, stored_width) orelse return false;
    return pitch == rowPitch(read.layout, read_width);
}

/// The p for which row r takes elements only from `r * p` to below `(r + 1) * p`.
fn rowPitch(layout: kernel.Layout, width: u32) ?i64 {
    const inner: i64 = layout.strides[layout.rank - 1];
    if (layout.rank > 2 or (layout.rank == 2 and layout.sizes[1] != width) or inner < 0) return null;
    const pitch = if (layout.rank == 2) layout.strides[0] else inner * width;
    return if (layout.start + inner * (width - 1) < pitch) pitch else null;
}

fn portOf(loop: *const kernel.Loop, access: kernel.Access) kernel.Loop.Port {
    return loop.ports[access.region.slot - kernel.slots.first_input];
}
