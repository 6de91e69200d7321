//! Steps through pixels, and gives the cells of each one's window that are not padding. A gradient walks the other way:
//! through the images' pixels, and the cells are the outputs whose windows cover them.

const std = @import("std");
const Window = @import("../../../graph/table.zig").Window;

pub fn tapsOf(window: *const Window) usize {
    return @as(usize, window.kernel_h) * window.kernel_w;
}

pub fn pixelsOf(window: *const Window) usize {
    return @as(usize, window.batch) * window.out_h * window.out_w;
}

pub fn imagePixelsOf(window: *const Window) usize {
    return @as(usize, window.batch) * window.in_h * window.in_w;
}

/// Strides and dilations are nearly always 1 or 2, and a division would take as long as a small window.
inline fn quotient(a: usize, b: usize) usize {
    return if (b <= 2) a >> @intCast(b - 1) else a / b;
}

inline fn quotientUp(a: usize, b: usize) usize {
    return quotient(a + b - 1, b);
}

/// Some of the kernel's rows, or columns.
const Span = struct {
    first: usize,
    count: usize,
    /// Where the first of them falls.
    at: usize,
};

/// The rows, or the columns, of a walk.
const Axis = struct {
    is_reversed: bool,
    /// Of the tensor that is walked through, and of the one that holds the cells.
    size: usize,
    extent: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
    /// From one cell to the next, in the kernel and in that tensor. It wraps around to go back.
    tap_step: usize,
    step: usize,

    inline fn of(window: *const Window, comptime name: []const u8, pad: usize, is_reversed: bool) Axis {
        const in, const out = .{ @field(window, "in_" ++ name), @field(window, "out_" ++ name) };
        const stride, const dilation = .{ @field(window, "stride_" ++ name), @field(window, "dilation_" ++ name) };
        const common: usize = if (is_reversed) std.math.gcd(stride, dilation) else 1;
        return .{
            .is_reversed = is_reversed,
            .size = if (is_reversed) in else out,
            .extent = if (is_reversed) out else in,
            .taps = @field(window, "kernel_" ++ name),
            .stride = stride,
            .dilation = dilation,
            .pad = pad,
            .tap_step = if (is_reversed) stride / common else 1,
            .step = if (is_reversed) 0 -% dilation / common else dilation,
        };
    }

    inline fn spanAt(axis: *const Axis, position: usize) Span {
        return if (axis.is_reversed) axis.covering(position + axis.pad) else axis.under(position * axis.stride);
    }

    /// The taps that fall inside the image, for a window that starts at `origin` of the padded one.
    inline fn under(axis: *const Axis, origin: usize) Span {
        if (origin >= axis.pad and origin + (axis.taps - 1) * axis.dilation < axis.extent + axis.pad) {
            return .{ .first = 0, .count = axis.taps, .at = origin - axis.pad };
        }
        const first = quotientUp(axis.pad -| origin, axis.dilation);
        const end = @min(axis.taps, quotientUp((axis.extent + axis.pad) -| origin, axis.dilation));
        return .{ .first = first, .count = end -| first, .at = origin + first * axis.dilation - axis.pad };
    }

    /// The taps that some output has on `place` of the padded image.
    inline fn covering(axis: *const Axis, place: usize) Span {
        const end = @min(axis.taps, quotient(place, axis.dilation) + 1);
        var tap = quotientUp((place + axis.stride) -| axis.extent * axis.stride, axis.dilation);
        while (tap < end) {
            const origin = place - tap * axis.dilation;
            const out = quotient(origin, axis.stride);
            const excess = origin - out * axis.stride;
            if (excess == 0) return .{ .first = tap, .count = quotientUp(end - tap, axis.tap_step), .at = out };
            tap += quotientUp(excess, axis.dilation);
        }
        return .{ .first = 0, .count = 0, .at = 0 };
    }
};

pub const Walk = struct {
    down: Axis,
    across: Axis,
    /// Of the tensor that holds the cells.
    channels: usize,
    image: usize,
    y: usize,
    x: usize,
    rows: Span,

    pub inline fn from(window: *const Window, pixel: usize, is_reversed: bool) Walk {
        const down: Axis = .of(window, "h", window.pad_top, is_reversed);
        const across: Axis = .of(window, "w", window.pad_left, is_reversed);
        const y = pixel / across.size % down.size;
        return .{
            .down = down,
            .across = across,
            .channels = if (is_reversed) window.out_channels else window.in_channels,
            .image = pixel / across.size / down.size,
            .y = y,
            .x = pixel % across.size,
            .rows = down.spanAt(y),
        };
    }

    pub inline fn next(walk: *Walk) Cells {
        const down, const across = .{ &walk.down, &walk.across };
        const columns = across.spanAt(walk.x);
        const cells: Cells = .{
            .rows = if (columns.count == 0) 0 else walk.rows.count,
            .columns = columns.count,
            .element = ((walk.image * down.extent + walk.rows.at) *% across.extent +% columns.at) *% walk.channels,
            .row_step = walk.channels * across.extent *% down.step,
            .column_step = walk.channels *% across.step,
            .tap = walk.rows.first * across.taps + columns.first,
            .tap_row_step = across.taps * down.tap_step,
            .tap_column_step = across.tap_step,
        };
        walk.x += 1;
        if (walk.x == across.size) {
            walk.x = 0;
            walk.y += 1;
            if (walk.y == down.size) walk.y, walk.image = .{ 0, walk.image + 1 };
            walk.rows = down.spanAt(walk.y);
        }
        return cells;
    }
};

pub const Cells = struct {
    rows: usize,
    columns: usize,
    element: usize,
    row_step: usize,
    column_step: usize,
    tap: usize,
    tap_row_step: usize,
    tap_column_step: usize,

    pub inline fn elementAt(cells: Cells, row: usize, column: usize) usize {
        return cells.element +% row *% cells.row_step +% column *% cells.column_step;
    }

    pub inline fn tapAt(cells: Cells, row: usize, column: usize) usize {
        return cells.tap + row * cells.tap_row_step + column * cells.tap_column_step;
    }
};
