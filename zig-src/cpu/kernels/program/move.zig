//! Copies a block's elements straight from a load or a gather to its store. They are not widened, and a read overlaps
//! with a write, which it would not by way of a register.

const kernel = @import("../../../plan/kernel.zig");
const simd = @import("../simd.zig");
const access = @import("access.zig");
const Operand = @import("opcodes.zig").Operand;

const vector_bytes = @sizeOf(simd.F);

/// A tensor and the address of its region.
pub const End = struct { access: *const kernel.Access, base: usize };

/// False, with nothing done, unless both ends have runs of neighbouring elements. A gather's `indices` must be the same
/// throughout each row, or with `moves_runs` throughout each run.
pub fn move(to: End, from: End, block: access.Tile, indices: ?*const Operand, moves_runs: bool) bool {
    const layout = &from.access.layout;
    if (layout.strides[layout.rank - 1] != 1) return false;
    if (indices != null and indices.?.step != 0 and !moves_runs) return false;
    const target = access.gridOf(&to.access.layout, block) orelse return false;
    if (target.stride != 1) return false;

    const size: usize = from.access.dtype.size();
    const written: Operand = .within(to.base, target, size);
    const step = from.access.gather_step * simd.signed(size);
    const row_bytes = block.columns * size;
    const is_gapless = written.pitch == row_bytes;
    if (indices == null or indices.?.step == 0) if (access.gridOf(layout, block)) |source| {
        const read: Operand = .within(from.base, source, size);
        copyRuns(written.row(u8, 0), if (is_gapless) block.rows * row_bytes else 0, read.row(u8, 0), .{
            .bytes = row_bytes,
            .repeats = block.rows,
            .pitch = @bitCast(read.pitch),
            .written_pitch = @bitCast(written.pitch),
            .indices = if (indices) |chosen| chosen.row(i32, 0) else &no_index,
            .index_pitch = if (indices) |chosen| @divExact(@as(isize, @bitCast(chosen.pitch)), 4) else 0,
            .step = step,
        });
        return true;
    };
    // Without indices, rows that follow one another at both ends are one.
    const is_one_row = indices == null and is_gapless and block.pitch == block.columns;
    const rows, const columns = if (is_one_row) .{ 1, block.rows * block.columns } else .{ block.rows, block.columns };
    const advance: usize = @intFromBool(indices != null and indices.?.step != 0);
    var cursor: access.Cursor = undefined;
    for (0..rows) |row| {
        if (row == 0 or block.pitch != block.columns) cursor = .at(layout, block.start + row * block.pitch);
        const chosen: [*]const i32 = if (indices) |given| given.row(i32, row) else &no_index;
        var column: usize = 0;
        while (column < columns) {
            const runs = cursor.nextRuns(columns - column);
            const first = simd.offset(@as([*]const u8, @ptrFromInt(from.base)), runs.first.element * simd.signed(size));
            copyRuns(written.row(u8, row) + column * size, (columns - column) * size, first, .{
                .bytes = runs.first.count * size,
                .repeats = runs.repeats,
                .pitch = runs.pitch * simd.signed(size),
                .written_pitch = simd.signed(runs.first.count * size),
                .indices = chosen + column * advance,
                .index_pitch = simd.signed(runs.first.count * advance),
                .step = step,
            });
            column += runs.repeats * runs.first.count;
        }
    }
    return true;
}

const no_index = [_]i32{0};

/// All but `repeats` and `index_pitch` count bytes.
const Runs = struct {
    bytes: usize,
    repeats: usize,
    pitch: isize,
    written_pitch: isize,
    indices: [*]const i32,
    index_pitch: isize,
    step: isize,

    inline fn source(runs: Runs, from: [*]const u8, run: usize) [*]const u8 {
        const index = simd.offset(runs.indices, simd.signed(run) * runs.index_pitch)[0];
        return simd.offset(from, simd.signed(run) * runs.pitch + index * runs.step);
    }
};

/// The first `room` bytes at `to` will all be written in order, so a short run may spill over within them.
inline fn copyRuns(to: [*]u8, room: usize, from: [*]const u8, runs: Runs) void {
    var run: usize = 0;
    inline for (.{ 16, 32, 64 }) |width| if (width <= vector_bytes and runs.bytes <= width) {
        while (run < runs.repeats and run * runs.bytes + width <= room) : (run += 1) {
            copy(width, to + run * runs.bytes, runs.source(from, run));
        }
    };
    while (run < runs.repeats) : (run += 1) {
        copyExactly(simd.offset(to, simd.signed(run) * runs.written_pitch), runs.source(from, run), runs.bytes);
    }
}

/// The last piece overlaps the one before it.
inline fn copyExactly(to: [*]u8, from: [*]const u8, bytes: usize) void {
    comptime var width = vector_bytes;
    inline while (width > 0) : (width /= 2) if (bytes >= width) {
        var done: usize = 0;
        while (done + width < bytes) : (done += width) copy(width, to + done, from + done);
        return copy(width, to + bytes - width, from + bytes - width);
    };
}

inline fn copy(comptime bytes: usize, to: [*]u8, from: [*]const u8) void {
    const Piece = @Vector(bytes, u8);
    @as(*align(1) Piece, @ptrCast(to)).* = @as(*align(1) const Piece, @ptrCast(from)).*;
    simd.keepLoop();
}
