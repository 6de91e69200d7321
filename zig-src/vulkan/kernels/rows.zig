//! Launches shaders/rows.comp.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Launcher = @import("../launcher.zig").Launcher;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

fn lanesOf(shape: table.Rows) u32 {
    return if (shape.columns % 4 == 0) 4 else 1;
}

/// A team of 32 needs no shared memory on most devices. It grows when rows are few, or too long to stay cached.
pub fn teamOf(launcher: *const Launcher, shape: table.Rows) u32 {
    const reads = shape.columns / lanesOf(shape);
    const filling = ceilPowerOfTwo(divCeil(launcher.capacity(), shape.rows));
    // Where rows fill the device, more than 256 wait longer for each other than for a second read.
    const caching = @min(ceilPowerOfTwo(reads / 8), @max(filling, 4) * 64);
    const wanted = @max(32, @min(filling, launcher.threads()), caching);
    return @min(wanted, ceilPowerOfTwo(reads), launcher.traits.threads);
}

pub fn lower(
    launcher: *Launcher,
    comptime primitive: table.Primitive,
    work: kernel.WorkOf(primitive),
    epilogue: kernel.Program,
) Error!void {
    const Work = @TypeOf(work);
    const source = if (@hasField(Work, "grad")) work.grad else work.x;
    const last: ?kernel.Dense = if (source == .dense) source.dense else null;
    const x: ?kernel.Dense = if (@hasField(Work, "y")) work.y else if (@hasField(Work, "grad")) work.x else last;
    const rows = work.shape.rows;
    const columns = work.shape.columns;
    const lanes = lanesOf(work.shape);
    const reads = columns / lanes;
    const team = teamOf(launcher, work.shape);
    const threads = @max(team, launcher.threads());
    try launcher.launch(.rows, .{
        .threads = threads,
        .groups = divCeil(rows, threads / team),
        .cost = elementCost(@as(u64, rows) * columns * 2),
        .turns = reads / team * 3,
        .uses_subgroups = true,
        .shared_quads = threads,
        .prologue = if (source == .prologue) source.prologue else null,
        .prologue_lanes = lanes,
        .epilogue = epilogue,
        .lanes = lanes,
    }, .{
        .primitive = primitive,
        .log = @hasField(Work, "log") and work.log,
        .center = @hasField(Work, "center") and work.center,
        .has_prologue = last == null,
        .x_dtype = if (x) |dense| dense.dtype else .f32,
        .grad_dtype = if (last) |dense| dense.dtype else .f32,
    }, .{
        .xs = if (x) |dense| .of(dense.region) else .none,
        .grads = if (last) |dense| .of(dense.region) else .none,
        .statistics = if (@hasField(Work, "out")) .of(work.out.region) else .none,
        .rows = rows,
        .columns = columns,
        .team_shift = @ctz(team),
        .share = 1 / @as(f32, @floatFromInt(columns)),
        .eps = if (@hasField(Work, "eps")) work.eps else 0,
    });
}
