//! Launches shaders/route.comp, which sorts rows by expert on the device.

const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;

/// An expert for each of `rows` rows. Row i reads line `i / repeats` of the activations.
pub const Choices = struct { ids: kernel.Region, rows: u32, experts: u32, repeats: u32 };

pub const Sorted = struct {
    order: Address = .none,
    spans: Address = .none,
    owners: Address = .none,
    /// Enough for any routing. Those left over have no rows.
    tiles: u32 = 0,
};

/// `tile_rows` is null for exactly one tile for each expert.
pub fn sort(launcher: *Launcher, choices: Choices, tile_rows: ?u32) Error!Sorted {
    const tile = tile_rows orelse choices.rows + 1;
    const tiles = choices.rows / tile + choices.experts;
    const sorted: Sorted = .{
        .order = .of(launcher.scratch(.i32, choices.rows).region()),
        .spans = .of(launcher.scratch(.i64, tiles).region()),
        .owners = .of(launcher.scratch(.i32, tiles).region()),
        .tiles = tiles,
    };
    const threads: u32 = @min(launcher.traits.threads, 512);
    const run = divCeil(choices.rows, threads * 4) * 4;
    try launcher.launch(.route, .{
        .threads = threads,
        .groups = choices.experts,
        .cost = @as(u64, choices.experts) * (run + 64) * threads,
        .turns = run / 2,
        .uses_subgroups = true,
        .shared_quads = threads,
    }, .{}, .{
        .ids = .of(choices.ids),
        .order = sorted.order,
        .spans = sorted.spans,
        .owners = sorted.owners,
        .rows = choices.rows,
        .experts = choices.experts,
        .run = run,
        .tile_rows = .of(tile),
    });
    return sorted;
}
