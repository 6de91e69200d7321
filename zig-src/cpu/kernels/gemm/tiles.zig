//! The microkernel for AMX. Four tiles hold 32 by 32 sums, and two more for each operand make four loads feed four
//! products. Loading and storing sums is slow, so blocks are deep, and both operands stream from the L2 cache.

const amx = @import("../amx.zig");
const simd = @import("../simd.zig");
const micro = @import("micro.zig");

/// Of one tile, in words.
pub const side = amx.rows;
pub const panel_side = 2 * side;
pub const max_depth_words = 1024;
/// A quarter of the L2 cache, which also holds the next block and may be shared with another thread.
pub const block_words = 128 * max_depth_words;
/// Half of the peak, as fetching operands takes the rest.
pub const speed = 8;

/// Words of depth by which prefetching into the L1 cache leads the loads. A load waits for the last product with its
/// tile, so it cannot hide a miss by itself.
const lead = 2 * side;
const word = @sizeOf(f32);
const first_left_tile = 4;
const first_right_tile = 6;

/// As `micro.multiplyPairs`, once `amx.configure` has run. The depth is whole tiles. `left` is laid out as
/// `pairs.Strips`, and can be read up to a whole tile.
pub fn multiply(size: micro.Size, left: micro.Left, right: micro.Right, out: micro.Out, ahead: *micro.Ahead) void {
    // A tile is stored whole, so rows that do not fill one go by way of this.
    var spare: [panel_side * panel_side]f32 align(64) = undefined;
    const strip_stride = left.panel_stride orelse panel_side * left.row_stride;
    var row: usize = 0;
    while (row < size.rows) : (row += panel_side) {
        const rows = @min(panel_side, size.rows - row);
        var a = left;
        a.data = simd.offset(left.data, simd.signed(row / panel_side) * strip_stride);
        for (0..simd.divCeil(size.columns, panel_side)) |panel| {
            const columns = @min(panel_side, simd.padded(size.columns) - panel * panel_side);
            const corner = out.data + row * out.pitch + panel * panel_side;
            const is_ragged = rows % side != 0;
            var sums: micro.Out = .{ .data = corner, .pitch = out.pitch, .accumulate = out.accumulate };
            if (is_ragged) {
                sums.data, sums.pitch = .{ &spare, panel_side };
                if (out.accumulate) copy(&spare, panel_side, corner, out.pitch, rows, columns);
            }
            ahead.results.fetch(rows, panel * panel_side, panel_side);
            const b = right.data + panel * right.panel_stride;
            inline for (1..3) |down| inline for (1..3) |across| {
                if (simd.divCeil(rows, side) == down and columns == across * side) {
                    kernel(down, across, size.depth, a, b, sums, ahead);
                }
            };
            if (is_ragged) copy(corner, out.pitch, &spare, panel_side, rows, columns);
        }
        ahead.results.skipRows(rows);
    }
}

fn kernel(
    comptime down: usize,
    comptime across: usize,
    depth: usize,
    left: micro.Left,
    panel: [*]const f32,
    out: micro.Out,
    ahead: *micro.Ahead,
) void {
    const left_pitch: usize = @intCast(left.row_stride);
    const left_step: usize = @intCast(left.depth_stride);
    begin(down, across, out);
    var k: usize = 0;
    while (k < depth) : (k += side) {
        const columns = panel + k * panel_side;
        // The same rows meet the next panel.
        const later_rows = left.data + (if (k + lead < depth) k + lead else k + lead -| depth) * left_step;
        inline for (0..down) |i| inline for (0..across) |j| {
            step(i, j, left.data + k * left_step, left_pitch, columns);
            if (depth > lead) {
                const lines = panel_side / (down * across);
                fetchLines(columns + lead * panel_side + (i * across + j) * lines * side, side, lines);
                fetchLines(later_rows + (i * side + j * side / across) * left_pitch, left_pitch, side / across);
            }
        };
        inline for (&ahead.rows) |*rows| rows.trickle();
    }
    end(down, across, out);
}

/// Starts `down` by `across` tiles of sums.
pub inline fn begin(comptime down: usize, comptime across: usize, out: micro.Out) void {
    inline for (0..down) |i| inline for (0..across) |j| {
        const sums = @intFromPtr(out.data + (i * out.pitch + j) * side);
        if (out.accumulate) amx.loadOnce(2 * i + j, sums, out.pitch * word) else amx.zero(2 * i + j);
    };
}

/// Adds a tile's depth to the sums at (i, j), which are to be taken in order. Tiles are not renamed, so each is loaded
/// as late as it can be, when its last product has had time to end.
pub inline fn step(comptime i: usize, comptime j: usize, rows: [*]const f32, pitch: usize, columns: [*]const f32) void {
    if (j == 0) amx.load(first_left_tile + i, @intFromPtr(rows + i * side * pitch), pitch * word);
    if (i == 0) amx.load(first_right_tile + j, @intFromPtr(columns + j * side), panel_side * word);
    amx.multiply(.tdpbf16ps, 2 * i + j, first_left_tile + i, first_right_tile + j);
}

pub inline fn end(comptime down: usize, comptime across: usize, out: micro.Out) void {
    inline for (0..down) |i| inline for (0..across) |j| {
        amx.store(2 * i + j, @intFromPtr(out.data + (i * out.pitch + j) * side), out.pitch * word);
    };
}

/// Into the L1 cache.
pub inline fn fetchLines(first: [*]const f32, pitch: usize, comptime count: usize) void {
    inline for (0..count) |line| @prefetch(first + line * pitch, .{});
}

fn copy(to: [*]f32, to_pitch: usize, from: [*]const f32, from_pitch: usize, rows: usize, columns: usize) void {
    for (0..rows) |row| for (0..columns / side) |j| {
        simd.store(to + row * to_pitch + j * side, simd.load(from + row * from_pitch + j * side));
        simd.keepLoop();
    };
}
