//! Launches shaders/map.comp.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const Lowering = lowerings.Lowering;

/// Below this many positions latency rules, and one position a thread is quicker to run and to compile.
const quads_from = 4096;

pub fn lower(lowering: *Lowering, program: kernel.Program) Error!void {
    const in_quads = if (program.count < quads_from) 0 else program.count / 4 * 4;
    if (in_quads > 0) try launch(lowering, program, 0, in_quads / 4, 4);
    if (in_quads < program.count) try launch(lowering, program, in_quads, program.count - in_quads, 1);
}

fn launch(lowering: *Lowering, program: kernel.Program, first: u32, items: u32, lanes: u32) Error!void {
    const Fields = extern struct { first_position: u32, items: u32 };
    try lowering.launch(.{
        .module = .map,
        .threads = lowering.threads(),
        .groups = lowerings.divCeil(items, lowering.threads()),
        .cost = lowerings.elementCost(items * lanes),
        .epilogue = program,
        .lanes = lanes,
    }, .{}, Fields{ .first_position = first, .items = items });
}
