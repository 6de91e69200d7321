//! Launches shaders/map.comp.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// Below this many positions latency rules, and one position a thread is quicker to run and to compile.
const quads_from = 4096;

pub fn lower(launcher: *Launcher, program: kernel.Program) Error!void {
    const in_quads = if (program.count < quads_from) 0 else program.count / 4 * 4;
    if (in_quads > 0) try launch(launcher, program, 0, in_quads / 4, 4);
    if (in_quads < program.count) try launch(launcher, program, in_quads, program.count - in_quads, 1);
}

fn launch(launcher: *Launcher, program: kernel.Program, first: u32, items: u32, lanes: u32) Error!void {
    try launcher.launch(.map, .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(items * lanes),
        .epilogue = program,
        .lanes = lanes,
    }, .{}, .{ .first_position = first, .items = items });
}
