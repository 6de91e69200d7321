//! Launches shaders/pad_lines.comp. A matrix whose lines are not whole quads reaches the matrix units several times
//! more slowly, so one that many tiles read is copied first.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const divCeil = @import("../sizes.zig").divCeil;
const linear = @import("../buffer.zig").linear;

/// With fewer multiply-adds for each multiprocessor, the launch costs more than it saves.
const least_work = 1 << 20;
/// Two such copies fit the least allocation that a device with matrix units allows.
const most_elements = 448 << 20;

pub const Shape = struct { batch: u32, side: u32, k: u32 };

/// Whether a copy of this many elements pays, when each is used `uses` times.
pub fn pays(launcher: *const Launcher, elements: u64, uses: u64) bool {
    const work = @as(u64, launcher.traits.units) * least_work;
    return uses >= 128 and elements <= most_elements and elements *| uses >= work;
}

/// Points `operand` at a copy, if that pays. The caller waits for the launch.
pub fn alignLines(launcher: *Launcher, operand: *Operand, shape: Shape, uses: u32) Error!void {
    if (operand.form != .matrix or operand.isAligned(8)) return;
    const layout = &operand.access.layout;
    for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| {
        if (size > 1 and stride == 0) return;
    }
    const count, const run = if (operand.along_k) .{ shape.side, shape.k } else .{ shape.k, shape.side };
    const pitch = divCeil(run, 8) * 8;
    if (!pays(launcher, @as(u64, shape.batch) * count * pitch, uses)) return;
    const lines: Lines = .{ .batch = shape.batch, .count = count, .pitch = operand.pitch, .run = run };
    operand.access.region = try copy(launcher, operand.access, lines, pitch);
    operand.access.layout = linear(0, shape.batch, @intCast(count * pitch));
    operand.pitch = pitch;
    operand.run = pitch;
}

/// `count` in each batch entry, `pitch` apart and `run` long.
pub const Lines = struct { batch: u32 = 1, count: u32, pitch: u32, run: u32 };

/// Gives scratch with the lines filled out to `length`, a multiple of 4. The layout of `entries` gives their starts.
pub fn copy(launcher: *Launcher, entries: kernel.Access, lines: Lines, length: u32) Error!kernel.Region {
    const elements = lines.batch * lines.count * length;
    const unit: u32 = if (length % 8 == 0) 8 else 4;
    const padded = launcher.scratch(entries.dtype, elements).region();
    var spec = launcher.threadEach(elements / unit, unit);
    spec.accesses = &.{entries};
    try launcher.launch(.pad_lines, spec, .{ .batch_rank = entries.layout.rank, .unit = unit }, .{
        .line_units = .of(length / unit),
        .lines = .of(lines.count),
        .padded = .of(padded),
        .items = elements / unit,
        .pitch = lines.pitch,
        .run = lines.run,
    });
    return padded;
}
