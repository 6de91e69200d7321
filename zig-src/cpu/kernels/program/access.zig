//! A program's loads and stores, for one block of positions.

const std = @import("std");
const kernel = @import("../../../plan/kernel.zig");
const table = @import("../../../graph/table.zig");
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Operand = @import("opcodes.zig").Operand;
const lanes = simd.lanes;
const signed = simd.signed;

/// The positions `start + row * pitch + column`.
pub const Tile = struct {
    start: usize,
    rows: usize,
    columns: usize,
    pitch: usize,

    pub fn flat(start: usize, count: usize) Tile {
        return .{ .start = start, .rows = 1, .columns = count, .pitch = count };
    }
};

/// The elements `first + row * row_stride + column * stride`.
pub const Grid = struct { first: isize, row_stride: isize, stride: isize };

/// The tile's elements, if they are evenly spaced. They are whenever tiles follow the tensor's rows.
pub inline fn gridOf(layout: *const kernel.Layout, tile: Tile) ?Grid {
    if (layout.rank > 1) return gridOfSeveralAxes(layout, tile);
    const stride: isize = layout.strides[0];
    return .{
        .first = layout.start + signed(tile.start) * stride,
        .row_stride = signed(tile.pitch) * stride,
        .stride = stride,
    };
}

fn gridOfSeveralAxes(layout: *const kernel.Layout, tile: Tile) ?Grid {
    const last = layout.rank - 1;
    const width = layout.sizes[last];
    const stride: isize = layout.strides[last];
    const start: u32 = @intCast(tile.start);
    const column = start % width;
    var line = start / width;
    var first = layout.start + column * stride;
    if (last == 1) {
        first += @as(isize, line) * layout.strides[0];
    } else {
        first = layout.at(start);
        line %= layout.sizes[last - 1];
    }
    if (column + (tile.rows - 1) * tile.pitch + tile.columns <= width) {
        return .{ .first = first, .row_stride = signed(tile.pitch) * stride, .stride = stride };
    }
    if (tile.pitch != width or column + tile.columns > width or line + tile.rows > layout.sizes[last - 1]) return null;
    return .{ .first = first, .row_stride = layout.strides[last - 1], .stride = stride };
}

/// Walks a layout in runs along its last axis.
pub const Cursor = struct {
    layout: *const kernel.Layout,
    element: isize,
    coordinates: [table.limits.rank]u32 = undefined,

    pub const Run = struct { element: isize, count: usize, stride: isize };

    pub fn at(layout: *const kernel.Layout, position: usize) Cursor {
        var cursor: Cursor = .{ .layout = layout, .element = layout.start };
        var rest: u32 = @intCast(position);
        var axis = layout.rank;
        while (axis > 0) {
            axis -= 1;
            cursor.coordinates[axis] = if (axis == 0) rest else rest % layout.sizes[axis];
            cursor.element += @as(isize, cursor.coordinates[axis]) * layout.strides[axis];
            if (axis > 0) rest /= layout.sizes[axis];
        }
        return cursor;
    }

    pub inline fn next(cursor: *Cursor, limit: usize) Run {
        const layout = cursor.layout;
        var axis: usize = layout.rank - 1;
        const count = @min(limit, layout.sizes[axis] - cursor.coordinates[axis]);
        const run: Run = .{ .element = cursor.element, .count = count, .stride = layout.strides[axis] };
        cursor.coordinates[axis] += count;
        cursor.element += count * run.stride;
        while (axis > 0 and cursor.coordinates[axis] == layout.sizes[axis]) : (axis -= 1) {
            cursor.element += layout.strides[axis - 1] - @as(isize, layout.sizes[axis]) * layout.strides[axis];
            cursor.coordinates[axis] = 0;
            cursor.coordinates[axis - 1] += 1;
        }
        return run;
    }

    /// Runs of one length, each `pitch` elements on from the one before.
    pub const Runs = struct { first: Run, repeats: usize = 1, pitch: isize = 0 };

    /// As `next`, but with all the whole runs that follow evenly within the limit.
    pub inline fn nextRuns(cursor: *Cursor, limit: usize) Runs {
        const layout = cursor.layout;
        const last: usize = layout.rank - 1;
        const width = layout.sizes[last];
        const is_single = last == 0 or cursor.coordinates[last] > 0 or limit < 2 * @as(usize, width);
        if (is_single) return .{ .first = cursor.next(limit) };
        const lines = layout.sizes[last - 1] - cursor.coordinates[last - 1];
        const runs: Runs = .{
            .first = .{ .element = cursor.element, .count = width, .stride = layout.strides[last] },
            .repeats = if (@as(usize, lines) * width <= limit) lines else limit / width,
            .pitch = layout.strides[last - 1],
        };
        cursor.coordinates[last - 1] += @intCast(runs.repeats - 1);
        cursor.element += signed(runs.repeats - 1) * runs.pitch;
        _ = cursor.next(width);
        return runs;
    }
};

/// For a gather: a run is `step` elements further on for each unit of the index at its first position.
const Moves = struct { indices: [*]const i32, step: isize };

/// Writes the runs end to end, and up to a vector past them. They may be as short as a pixel's channels.
inline fn widenRuns(
    comptime dtype: table.Dtype,
    to: [*]storage.Computed(dtype),
    elements: [*]const storage.Stored(dtype),
    runs: Cursor.Runs,
    moves: anytype,
) void {
    const count, const stride = .{ runs.first.count, runs.first.stride };
    const done = if (@TypeOf(moves) != Moves and runs.pitch == 1) interlaceRuns(dtype, to, elements, runs) else 0;
    // A store that is no wider than it need be is less likely to straddle cache lines.
    inline for (.{ 4, 8 }) |width| if (width <= lanes and count <= width) {
        inline for (.{ 0, 1 }) |known| if (stride == known) return for (done..runs.repeats) |run| {
            const from = simd.offset(elements, startOf(runs, run, moves));
            const values = storage.widen(dtype, if (known == 0) @splat(from[0]) else simd.load(from));
            to[run * count ..][0..width].* = std.simd.extract(values, 0, width);
            simd.keepLoop();
        };
    };
    for (done..runs.repeats) |run| {
        widenRun(dtype, to + run * count, simd.offset(elements, startOf(runs, run, moves)), stride, count);
    }
}

/// For runs that each take one element from a few planes, as an image's pixels do. Returns how many it has written.
fn interlaceRuns(
    comptime dtype: table.Dtype,
    to: [*]storage.Computed(dtype),
    elements: [*]const storage.Stored(dtype),
    runs: Cursor.Runs,
) usize {
    if (lanes > 8 and (dtype == .f32 or dtype == .u8) and runs.first.count == 8 and runs.first.stride == 0) {
        for (0..runs.repeats / lanes) |group| {
            const first = simd.offset(elements, runs.first.element + signed(group * lanes));
            const plane = storage.widen(dtype, simd.load(first));
            inline for (0..8) |part| {
                const chosen = comptime (simd.iota + simd.ints(part * lanes)) / simd.ints(8);
                const repeated = @shuffle(storage.Computed(dtype), plane, undefined, chosen);
                simd.store(to + (group * 8 + part) * lanes, repeated);
            }
        }
        return runs.repeats / lanes * lanes;
    }
    inline for (2..5) |count| if (runs.first.count == count) {
        for (0..runs.repeats / lanes) |group| {
            var planes: [count]simd.Vector(storage.Computed(dtype)) = undefined;
            inline for (&planes, 0..) |*plane, index| {
                const first = runs.first.element + signed(index) * runs.first.stride + signed(group * lanes);
                plane.* = storage.widen(dtype, simd.load(simd.offset(elements, first)));
            }
            to[group * lanes * count ..][0 .. lanes * count].* = std.simd.interlace(planes);
        }
        return runs.repeats / lanes * lanes;
    };
    return 0;
}

inline fn startOf(runs: Cursor.Runs, run: usize, moves: anytype) isize {
    const moved = if (@TypeOf(moves) == Moves) moves.indices[run * runs.first.count] * moves.step else 0;
    return runs.first.element + signed(run) * runs.pitch + moved;
}

/// The tile's elements of the tensor at `base`: where they lie if `in_place` and their form allow, else widened into
/// the buffer that `operand` is at first. It is changed in place, as copying a result that was just returned stalls.
pub inline fn load(access: *const kernel.Access, base: usize, tile: Tile, operand: *Operand, in_place: bool) void {
    switch (access.dtype) {
        .f32, .i32 => loadAs(.f32, &access.layout, base, tile, operand, in_place),
        .u8, .bool => loadAs(.u8, &access.layout, base, tile, operand, in_place),
        inline else => |dtype| loadAs(dtype, &access.layout, base, tile, operand, in_place),
    }
}

fn loadAs(
    comptime dtype: table.Dtype,
    layout: *const kernel.Layout,
    base: usize,
    tile: Tile,
    operand: *Operand,
    in_place: bool,
) void {
    const T = storage.Computed(dtype);
    const elements: [*]const storage.Stored(dtype) = @ptrFromInt(base);
    const to: [*]T = @ptrFromInt(operand.address);
    const width = simd.padded(tile.columns);

    const grid = gridOf(layout, tile) orelse {
        var cursor: Cursor = undefined;
        for (0..tile.rows) |row| {
            if (row == 0 or tile.pitch != tile.columns) cursor = .at(layout, tile.start + row * tile.pitch);
            var column: usize = 0;
            while (column < tile.columns) {
                const runs = cursor.nextRuns(tile.columns - column);
                widenRuns(dtype, to + row * width + column, elements, runs, {});
                column += runs.repeats * runs.first.count;
            }
        }
        return;
    };
    const first = simd.offset(elements, grid.first);
    if (grid.stride == 1 and T == storage.Stored(dtype) and in_place) {
        operand.* = .within(base, grid, @sizeOf(T));
        return;
    }
    if (T != i64 and grid.row_stride == 1 and grid.stride != 0 and tile.rows >= lanes / 2) {
        return transposeTile(dtype, @ptrCast(to), first, grid.stride, tile);
    }
    const pitch = if (grid.row_stride == 0) 0 else if (grid.stride == 0) lanes else width;
    operand.pitch = pitch * @sizeOf(T);
    if (grid.stride == 0) operand.step = 0;
    for (0..if (grid.row_stride == 0) 1 else tile.rows) |row| {
        const from = simd.offset(first, signed(row) * grid.row_stride);
        if (grid.stride == 0) {
            simd.store(to + row * pitch, storage.widen(dtype, @splat(from[0])));
        } else widenRun(dtype, to + row * pitch, from, grid.stride, tile.columns);
    }
}

/// For a tile whose columns are runs of elements, `stride` apart.
fn transposeTile(
    comptime dtype: table.Dtype,
    to: [*]f32,
    from: [*]const storage.Stored(dtype),
    stride: isize,
    tile: Tile,
) void {
    const width = simd.padded(tile.columns);
    if (storage.Computed(dtype) == f32) {
        const floats: storage.Floats = .{ .address = @intFromPtr(from), .dtype = .of(dtype) };
        return storage.transposeInto(to, width, floats, stride, tile.columns, tile.rows);
    }
    // Bytes are widened a square at a time, and then moved as floats are.
    var square: [lanes]simd.I = undefined;
    for (0..width / lanes) |across| for (0..simd.divCeil(tile.rows, lanes)) |down| {
        const row, const column = .{ down * lanes, across * lanes };
        for (&square, column..) |*vector, line| {
            const run = simd.offset(from, signed(@min(line, tile.columns - 1)) * stride);
            vector.* = storage.widen(dtype, simd.load(run + row));
        }
        const rows = @min(lanes, tile.rows - row);
        storage.transposeInto(to + row * width + column, width, .of(@ptrCast(&square)), lanes, lanes, rows);
    };
}

/// Writes whole vectors.
pub inline fn widenRun(
    comptime dtype: table.Dtype,
    to: [*]storage.Computed(dtype),
    from: [*]const storage.Stored(dtype),
    stride: isize,
    count: usize,
) void {
    var i: usize = 0;
    if (stride == 1) {
        while (i < count) : (i += lanes) {
            simd.store(to + i, storage.widen(dtype, simd.load(from + i)));
            simd.keepLoop();
        }
    } else if (stride == 0) {
        const value = storage.widen(dtype, @splat(from[0]));
        while (i < count) : (i += lanes) {
            simd.store(to + i, value);
            simd.keepLoop();
        }
    } else widenStrided(dtype, to, from, stride, count);
}

noinline fn widenStrided(
    comptime dtype: table.Dtype,
    to: [*]storage.Computed(dtype),
    from: [*]const storage.Stored(dtype),
    stride: isize,
    count: usize,
) void {
    const Stored = storage.Stored(dtype);
    var i: usize = 0;
    while (stride == -1 and i + lanes <= count) : (i += lanes) {
        simd.store(to + i, std.simd.reverseOrder(storage.widen(dtype, simd.load(from - i - (lanes - 1)))));
        simd.keepLoop();
    }
    // Such as one channel of an image. Only with a gap of 2 does a last, partial vector read under 128 bytes too far.
    const end = if (stride == 2) simd.padded(count) else count;
    if (dtype != .i64) inline for (2..5) |gap| while (stride == gap and i + lanes <= end) : (i += lanes) {
        const all: @Vector(gap * lanes, Stored) = (from + gap * i)[0 .. gap * lanes].*;
        simd.store(to + i, storage.widen(dtype, @shuffle(Stored, all, undefined, simd.iota * simd.ints(gap))));
        simd.keepLoop();
    };
    while (i < count) : (i += lanes) {
        var stored: simd.Vector(Stored) = undefined;
        inline for (0..lanes) |lane| stored[lane] = simd.offset(from, signed(@min(i + lane, count - 1)) * stride)[0];
        simd.store(to + i, storage.widen(dtype, stored));
    }
}

/// As `load`, for the elements that lie `indices * gather_step` further on. `moves_runs` is as in `compile.Step`.
pub fn gather(
    access: *const kernel.Access,
    base: usize,
    tile: Tile,
    indices: *const Operand,
    moves_runs: bool,
    operand: *Operand,
) void {
    switch (access.dtype) {
        .f32, .i32 => gatherAs(.f32, access, base, tile, indices.*, moves_runs, operand),
        .u8, .bool => gatherAs(.u8, access, base, tile, indices.*, moves_runs, operand),
        inline else => |dtype| gatherAs(dtype, access, base, tile, indices.*, moves_runs, operand),
    }
}

fn gatherAs(
    comptime dtype: table.Dtype,
    access: *const kernel.Access,
    base: usize,
    tile: Tile,
    indices: Operand,
    moves_runs: bool,
    result: *Operand,
) void {
    const T = storage.Computed(dtype);
    const elements: [*]const storage.Stored(dtype) = @ptrFromInt(base);
    const operand: Operand = .{
        .address = result.address,
        .pitch = simd.padded(tile.columns) * @sizeOf(T),
        .step = lanes * @sizeOf(T),
    };
    const step: isize = access.gather_step;
    // Whole entries, which may be as short as a pixel's channels.
    if (indices.step == 0) if (gridOf(&access.layout, tile)) |grid| {
        if (T == storage.Stored(dtype) and grid.stride == 1 and (tile.rows == 1 or indices.pitch == 0)) {
            result.address = @intFromPtr(simd.offset(elements, grid.first + indices.row(i32, 0)[0] * step));
            result.pitch = @bitCast(grid.row_stride * @sizeOf(T));
            return;
        }
        for (0..tile.rows) |row| {
            const first = grid.first + signed(row) * grid.row_stride + indices.row(i32, row)[0] * step;
            widenRun(dtype, operand.row(T, row), simd.offset(elements, first), grid.stride, tile.columns);
        }
        return;
    };
    var cursor: Cursor = undefined;
    for (0..tile.rows) |row| {
        if (row == 0 or tile.pitch != tile.columns) cursor = .at(&access.layout, tile.start + row * tile.pitch);
        const chosen = indices.row(i32, row);
        var column: usize = 0;
        while (column < tile.columns) {
            const to = operand.row(T, row) + column;
            if (moves_runs and indices.step != 0) {
                const runs = cursor.nextRuns(tile.columns - column);
                widenRuns(dtype, to, elements, runs, Moves{ .indices = chosen + column, .step = step });
                column += runs.repeats * runs.first.count;
                continue;
            }
            const run = cursor.next(tile.columns - column);
            if (indices.step == 0) {
                widenRun(dtype, to, simd.offset(elements, run.element + chosen[0] * step), run.stride, run.count);
            } else gatherRun(dtype, to, simd.offset(elements, run.element), run, chosen + column, step);
            column += run.count;
        }
    }
}

/// Each element at an index of its own. They are fetched as they are stored, and widened together.
fn gatherRun(
    comptime dtype: table.Dtype,
    noalias to: [*]storage.Computed(dtype),
    from: [*]const storage.Stored(dtype),
    run: Cursor.Run,
    indices: [*]const i32,
    step: isize,
) void {
    const count, const stride = .{ run.count, run.stride };
    var i: usize = 0;
    while (i + lanes <= count) : (i += lanes) {
        // Places within a tensor fit 32 bits.
        const along = (simd.iota +% simd.ints(@intCast(i))) *% simd.ints(@truncate(stride));
        const places: [lanes]i32 = along +% simd.load(indices + i) *% simd.ints(@truncate(step));
        var stored: simd.Vector(storage.Stored(dtype)) = undefined;
        inline for (places, 0..) |place, lane| stored[lane] = simd.offset(from, place)[0];
        simd.store(to + i, storage.widen(dtype, stored));
    }
    while (i < count) : (i += 1) {
        to[i] = storage.widen(dtype, @splat(simd.offset(from, signed(i) * stride + indices[i] * step)[0]))[0];
        simd.keepLoop();
    }
}

pub inline fn store(access: *const kernel.Access, base: usize, tile: Tile, values: Operand) void {
    switch (access.dtype) {
        .f32, .i32 => storeAs(.f32, &access.layout, base, tile, values),
        .i8, .u8 => storeAs(.u8, &access.layout, base, tile, values),
        inline else => |dtype| storeAs(dtype, &access.layout, base, tile, values),
    }
}

/// Stores the elements `indices * gather_step` further on, in runs of one index. Those out of range are skipped.
pub fn scatter(to: *const kernel.Access, base: usize, tile: Tile, values: Operand, indices: Operand, extent: u32) void {
    const step_bytes = @as(usize, @intCast(to.gather_step)) * to.dtype.size();
    for (0..tile.rows) |row| {
        const chosen = indices.row(i32, row);
        var column: usize = 0;
        while (column < tile.columns) {
            const index = chosen[column];
            var end = if (indices.step == 0) tile.columns else column + 1;
            while (end < tile.columns and chosen[end] == index) end += 1;
            defer column = end;
            if (index < 0 or index >= extent) continue;
            var run = values;
            run.address +%= row *% values.pitch +% column * (values.step / lanes);
            const positions: Tile = .flat(tile.start + row * tile.pitch + column, end - column);
            store(to, base + @abs(index) * step_bytes, positions, run);
        }
    }
}

fn storeAs(comptime dtype: table.Dtype, layout: *const kernel.Layout, base: usize, tile: Tile, values: Operand) void {
    const elements: [*]storage.Stored(dtype) = @ptrFromInt(base);
    const advance: usize = @intFromBool(values.step != 0);
    const grid = gridOf(layout, tile);
    var cursor: Cursor = undefined;
    for (0..tile.rows) |row| {
        const from = values.row(storage.Computed(dtype), row);
        if (grid) |even| {
            narrowRun(
                dtype,
                simd.offset(elements, even.first + signed(row) * even.row_stride),
                even.stride,
                from,
                advance,
                tile.columns,
            );
            continue;
        }
        if (row == 0 or tile.pitch != tile.columns) cursor = .at(layout, tile.start + row * tile.pitch);
        var column: usize = 0;
        while (column < tile.columns) {
            const runs = cursor.nextRuns(tile.columns - column);
            for (0..runs.repeats) |run| {
                const to = simd.offset(elements, startOf(runs, run, {}));
                narrowRun(dtype, to, runs.first.stride, from + column * advance, advance, runs.first.count);
                column += runs.first.count;
            }
        }
    }
}

inline fn narrowRun(
    comptime dtype: table.Dtype,
    to: [*]storage.Stored(dtype),
    stride: isize,
    from: [*]const storage.Computed(dtype),
    advance: usize,
    count: usize,
) void {
    var i: usize = 0;
    if (stride == 1 and advance == 0) {
        // Whole registers, however narrow the dtype.
        const width = @sizeOf(simd.F) / @sizeOf(storage.Stored(dtype));
        const value: @Vector(width, storage.Stored(dtype)) = @splat(storage.narrow(dtype, simd.load(from))[0]);
        while (i + width <= count) : (i += width) {
            to[i..][0..width].* = value;
            simd.keepLoop();
        }
    }
    while (stride == 1 and i + lanes <= count) : (i += lanes) {
        simd.store(to + i, storage.narrow(dtype, simd.load(from + i * advance)));
        simd.keepLoop();
    }
    while (i < count) : (i += lanes) {
        const narrowed = storage.narrow(dtype, simd.load(from + i * advance));
        if (stride == 1) return simd.storeUpTo(to + i, narrowed, count - i);
        const stored: [lanes]storage.Stored(dtype) = narrowed;
        for (0..@min(lanes, count - i)) |lane| simd.offset(to, signed(i + lane) * stride)[0] = stored[lane];
    }
}
