//! Launches shaders/map.comp.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const shaders = @import("../shaders.zig");
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;

/// Below this many positions latency rules, and one position a thread is quicker to run and to compile.
const quads_from = 4096;
/// A longer program has work enough to hide its loads, and would be slow to compile twice over.
const most_repeated_instructions = 64;

pub fn lower(launcher: *Launcher, program: kernel.Program) Error!void {
    if (program.count < quads_from) return launch(launcher, program, .{ .items = program.count, .lanes = 1 });
    if (transposedWidth(program)) |width| {
        const lanes: u32 = if (width % 4 == 0) 4 else 1;
        return launch(launcher, program, .{ .rows = program.count / width, .items = width / lanes, .lanes = lanes });
    }
    try launch(launcher, program, .{ .items = program.count / 4, .lanes = 4 });
    const rest = program.count % 4;
    if (rest > 0) try launch(launcher, program, .{ .first = program.count - rest, .items = rest, .lanes = 1 });
}

/// If a load takes neighbouring elements only from positions that lie far apart, how far that is.
pub fn transposedWidth(program: kernel.Program) ?u32 {
    for (program.loads) |*load| {
        const layout, const last = .{ &load.layout, load.layout.rank - 1 };
        // A few neighbours that stay together, as the parts of a complex number do, count as one element.
        const unit = if (last > 1 and layout.strides[last] == 1 and layout.sizes[last] < 4) layout.sizes[last] else 1;
        if (@abs(layout.strides[last - @intFromBool(unit > 1)]) < 8 * unit) continue;
        var width = program.count;
        for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| {
            width /= size;
            if (@abs(stride) == unit and size >= 8 and width >= 24) return width;
        }
    }
    return null;
}

/// Positions from `first` on, as rows of items of `lanes` each. Several rows are taken in tiles.
const Positions = struct { first: u32 = 0, rows: u32 = 1, items: u32, lanes: u32 };

/// Whether a thread with one tile would have too few bytes in flight to keep the memory busy.
fn readsLittle(program: kernel.Program) bool {
    var bytes: u64 = 0;
    for (program.loads) |*load| {
        // Only these are read ahead.
        if (load.layout.strides[load.layout.rank - 1] != 0) bytes += load.dtype.size();
    }
    return bytes > 0 and bytes <= 4 and program.instructions.len <= most_repeated_instructions;
}

fn launch(launcher: *Launcher, program: kernel.Program, positions: Positions) Error!void {
    const threads, const is_tiled = .{ launcher.threads(), positions.rows > 1 };
    const tile_items: u32 = if (!is_tiled) threads else if (positions.lanes == 4) 8 else 16;
    const column_tiles = divCeil(positions.items, tile_items);
    const tiles = column_tiles * divCeil(positions.rows, threads / tile_items);
    const steps: u32 = if (tiles >= launcher.traits.units * 32 and readsLittle(program)) 2 else 1;
    try launcher.launch(.map, .{
        .threads = threads,
        .groups = divCeil(tiles, steps),
        .cost = elementCost(positions.rows * positions.items * positions.lanes),
        .epilogue = program,
        .lanes = positions.lanes,
        .reads_ahead = if (steps > 1) shaders.Common.reads_ahead else 0,
    }, .{ .is_tiled = is_tiled, .steps = steps }, .{
        .column_tiles = .of(column_tiles),
        .first_position = positions.first,
        .rows = positions.rows,
        .items = positions.items,
    });
}
