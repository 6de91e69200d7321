//! Launches shaders/pad_lines.comp. A matrix whose lines are not whole quads reaches the matrix units several times
//! more slowly, so one that many tiles read is copied first.

const Error = @import("../../system/failure.zig").Error;
const Launcher = @import("../launcher.zig").Launcher;
const Operand = @import("product.zig").Operand;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const linear = @import("../buffer.zig").linear;

/// With fewer multiply-adds for each multiprocessor, the launch costs more than it saves.
const least_work = 1 << 20;
/// Two such copies fit the least allocation that a device with matrix units allows.
const most_elements = 448 << 20;

pub const Shape = struct { batch: u32, side: u32, k: u32 };

/// Points `operand` at a copy, if that pays when each element is used `uses` times. The caller waits for the launch.
pub fn alignLines(launcher: *Launcher, operand: *Operand, shape: Shape, uses: u32) Error!void {
    if (operand.form != .matrix or !operand.isRagged() or uses < 128) return;
    const layout = &operand.access.layout;
    for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| {
        if (size > 1 and stride == 0) return;
    }
    const lines, const run = if (operand.along_k) .{ shape.side, shape.k } else .{ shape.k, shape.side };
    const pitch = divCeil(run, 8) * 8;
    const elements = @as(u64, shape.batch) * lines * pitch;
    if (elements > most_elements or elements * uses < @as(u64, launcher.traits.units) * least_work) return;
    const padded = launcher.scratch(operand.access.dtype, @intCast(elements)).region();
    const items: u32 = @intCast(elements / 8);
    try launcher.launch(.pad_lines, .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(elements),
        .accesses = &.{operand.access},
    }, .{ .batch_rank = layout.rank }, .{
        .line_quads = .of(pitch / 8),
        .lines = .of(lines),
        .padded = .of(padded),
        .items = items,
        .pitch = operand.pitch,
        .run = run,
    });
    operand.access.region = padded;
    operand.access.layout = linear(0, shape.batch, @intCast(lines * pitch));
    operand.pitch = pitch;
    operand.run = pitch;
}
