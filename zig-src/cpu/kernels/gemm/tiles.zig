//! The microkernel for AMX. Four tiles hold 32 by 32 sums, and two more for each operand make four loads feed four
//! products. The left operand's 32 rows stay in the L1 cache while the panels stream past from L2.

const amx = @import("../amx.zig");
const simd = @import("../simd.zig");
const micro = @import("micro.zig");

/// Of one tile, in words.
pub const side = amx.rows;
pub const panel_side = 2 * side;
/// Thirty-two rows this deep take 34 of the L1 cache's 48 KiB.
pub const max_depth_words = 256;
/// With blocks 384 columns wide, a worker has room for the sums of as many rows, so that neither operand is fetched
/// more often than the other.
pub const block_words = 384 * max_depth_words;
/// Half of the peak, as fetching operands takes the rest.
pub const speed = 8;

const first_left_tile = 4;
const first_right_tile = 6;

/// As `micro.multiplyPairs`, once `amx.configure` has run. The depth is whole tiles. Rows of `left` are contiguous,
/// and can be read up to a whole tile.
pub fn multiply(size: micro.Size, left: micro.Left, right: micro.Right, out: micro.Out, ahead: *micro.Ahead) void {
    // A tile is stored whole, so rows that do not fill one go by way of this.
    var spare: [panel_side * panel_side]f32 align(64) = undefined;
    var row: usize = 0;
    while (row < size.rows) : (row += panel_side) {
        const rows = @min(panel_side, size.rows - row);
        var a = left;
        a.data = simd.offset(left.data, simd.signed(row) * left.row_stride);
        for (0..simd.divCeil(size.columns, panel_side)) |panel| {
            const columns = @min(panel_side, simd.padded(size.columns) - panel * panel_side);
            const corner = out.data + row * out.pitch + panel * panel_side;
            const is_ragged = rows % side != 0;
            var sums: micro.Out = .{ .data = corner, .pitch = out.pitch, .accumulate = out.accumulate };
            if (is_ragged) {
                sums.data, sums.pitch = .{ &spare, panel_side };
                if (out.accumulate) copy(&spare, panel_side, corner, out.pitch, rows, columns);
            }
            ahead.fetchRows();
            ahead.results.fetch(rows, panel * panel_side, panel_side);
            const b = right.data + panel * right.panel_stride;
            inline for (1..3) |down| inline for (1..3) |across| {
                if (simd.divCeil(rows, side) == down and columns == across * side) {
                    kernel(down, across, size.depth, a, b, sums);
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
) void {
    const word = @sizeOf(f32);
    const left_pitch: usize = @intCast(left.row_stride);
    inline for (0..down) |i| inline for (0..across) |j| {
        const sums = @intFromPtr(out.data + (i * out.pitch + j) * side);
        if (out.accumulate) amx.loadOnce(2 * i + j, sums, out.pitch * word) else amx.zero(2 * i + j);
    };
    var k: usize = 0;
    while (k < depth) : (k += side) {
        // Tiles are not renamed, so each is loaded as late as it can be, when its last product has had time to end.
        inline for (0..down) |i| {
            amx.load(first_left_tile + i, @intFromPtr(left.data + i * side * left_pitch + k), left_pitch * word);
            inline for (0..across) |j| {
                const columns = @intFromPtr(panel + k * panel_side + j * side);
                if (i == 0) amx.loadOnce(first_right_tile + j, columns, panel_side * word);
                amx.multiply(.tdpbf16ps, 2 * i + j, first_left_tile + i, first_right_tile + j);
            }
        }
    }
    inline for (0..down) |i| inline for (0..across) |j| {
        amx.store(2 * i + j, @intFromPtr(out.data + (i * out.pitch + j) * side), out.pitch * word);
    };
}

fn copy(to: [*]f32, to_pitch: usize, from: [*]const f32, from_pitch: usize, rows: usize, columns: usize) void {
    for (0..rows) |row| for (0..columns / side) |j| {
        simd.store(to + row * to_pitch + j * side, simd.load(from + row * from_pitch + j * side));
        simd.keepLoop();
    };
}
