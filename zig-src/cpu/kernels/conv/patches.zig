//! The matrix of a convolution's patches, which is never stored whole: a row for each output pixel,
//! and a column for each kernel row, kernel column and channel of one group.

const Window = @import("../../../graph/table.zig").Window;
const Range = @import("../gemm/product.zig").Range;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const signed = simd.signed;

pub const Patches = struct {
    window: *const Window,
    images: storage.Floats,

    /// Into f32, or into u16 for 16-bit elements as they are. It writes whole registers from any column on, so
    /// `pitch` leaves all but one element of a register after the last.
    pub fn gather(
        patches: *const Patches,
        to: anytype,
        pitch: usize,
        group: usize,
        pixels: Range,
        columns: Range,
    ) void {
        if (@TypeOf(to) == [*]u16) {
            const copying: Gather(null) = .{ .to = to, .pitch = pitch, .images = patches.images };
            return visit(patches.window, group, pixels, columns, copying);
        }
        switch (patches.images.dtype) {
            inline else => |dtype| {
                const widening: Gather(dtype) = .{ .to = to, .pitch = pitch, .images = patches.images };
                visit(patches.window, group, pixels, columns, widening);
            },
        }
    }
};

fn Gather(comptime widened: ?storage.Float) type {
    return struct {
        const Element = if (widened == null) u16 else f32;
        const step = @sizeOf(simd.F) / @sizeOf(Element);

        to: [*]Element,
        pitch: usize,
        images: storage.Floats,

        inline fn load(gather: @This(), element: usize) simd.F {
            if (widened) |dtype| return gather.images.loadAs(dtype, element);
            return @as(*align(1) const simd.F, @ptrFromInt(gather.images.address + element * @sizeOf(u16))).*;
        }

        inline fn store(to: [*]Element, value: simd.F) void {
            @as(*align(1) simd.F, @ptrCast(to)).* = value;
        }

        inline fn inside(gather: @This(), row: usize, column: usize, element: usize, count: usize) void {
            const to = gather.to + row * gather.pitch + column;
            var i: usize = 0;
            while (i + 4 * step <= count) : (i += 4 * step) {
                inline for (0..4) |j| store(to + i + j * step, gather.load(element + i + j * step));
            }
            while (i < count) : (i += step) {
                store(to + i, gather.load(element + i));
                simd.keepLoop();
            }
        }

        inline fn padding(gather: @This(), row: usize, column: usize, count: usize) void {
            var i: usize = 0;
            while (i < count) : (i += step) {
                store(gather.to + row * gather.pitch + column + i, simd.zero);
                simd.keepLoop();
            }
        }
    };
}

/// Images of bytes. The bits of `flip` are inverted as they are gathered.
pub const Bytes = struct {
    first: [*]const u8,
    flip: u8,
    padding: u8,

    /// As `Patches.gather`.
    pub fn gather(
        images: Bytes,
        window: *const Window,
        to: [*]u8,
        pitch: usize,
        group: usize,
        pixels: Range,
        columns: Range,
    ) void {
        visit(window, group, pixels, columns, GatherBytes{ .to = to, .pitch = pitch, .images = images });
    }
};

const GatherBytes = struct {
    const step = @sizeOf(simd.F);
    const Register = @Vector(step, u8);

    to: [*]u8,
    pitch: usize,
    images: Bytes,

    inline fn inside(gather: GatherBytes, row: usize, column: usize, element: usize, count: usize) void {
        var i: usize = 0;
        while (i < count) : (i += step) {
            const bytes: Register = gather.images.first[element + i ..][0..step].*;
            gather.to[row * gather.pitch + column + i ..][0..step].* =
                bytes ^ @as(Register, @splat(gather.images.flip));
            simd.keepLoop();
        }
    }

    inline fn padding(gather: GatherBytes, row: usize, column: usize, count: usize) void {
        var i: usize = 0;
        while (i < count) : (i += step) {
            gather.to[row * gather.pitch + column + i ..][0..step].* = @as(Register, @splat(gather.images.padding));
            simd.keepLoop();
        }
    }
};

/// The reverse of a gather: adds a block of the matrix to the images' elements that `sums` covers.
pub fn scatterAdd(
    window: *const Window,
    sums: [*]f32,
    covered: Range,
    values: [*]const f32,
    pitch: usize,
    group: usize,
    pixels: Range,
    columns: Range,
) void {
    visit(window, group, pixels, columns, Scatter{
        .sums = sums,
        .covered = covered,
        .values = values,
        .pitch = pitch,
    });
}

const Scatter = struct {
    sums: [*]f32,
    /// Whole rows of the images, so a run is either in or out.
    covered: Range,
    values: [*]const f32,
    pitch: usize,

    inline fn inside(scatter: Scatter, row: usize, column: usize, element: usize, count: usize) void {
        const index = element -% scatter.covered.first;
        if (index < scatter.covered.count) {
            simd.addInto(scatter.sums + index, scatter.values + row * scatter.pitch + column, count);
        }
    }

    inline fn padding(_: Scatter, _: usize, _: usize, _: usize) void {}
};

/// Cuts a block of the matrix into runs that are contiguous in the images, or all padding. Within a
/// row they come from left to right.
inline fn visit(window: *const Window, group: usize, pixels: Range, columns: Range, visitor: anytype) void {
    const channels: usize = window.in_channels;
    const group_channels = window.in_channels / window.groups;
    // Without groups or dilation, a whole row of the kernel is one run.
    const runs_across = if (window.groups == 1 and window.dilation_w == 1) 1 else window.kernel_w;
    const run_length: usize = group_channels * (window.kernel_w / runs_across);
    const line_length = signed(window.in_w * channels);
    const pixel_step = window.stride_w * channels;
    const first_run = columns.first / run_length;

    var image = pixels.first / window.out_w / window.out_h;
    var out_y = pixels.first / window.out_w % window.out_h;
    var out_x = pixels.first % window.out_w;
    var row: usize = 0;
    while (row < pixels.count) {
        const count = @min(pixels.count - row, window.out_w - out_x);
        var kernel_y = first_run / runs_across;
        var kernel_x = first_run % runs_across;
        var within = columns.first - first_run * run_length;
        var column: usize = 0;
        while (column < columns.count) {
            const length = @min(run_length - within, columns.count - column);
            const y = (out_y * window.stride_h + kernel_y * window.dilation_h) -% window.pad_top;
            if (y < window.in_h) {
                const line = (image * window.in_h + y) * window.in_w * channels;
                const left = (signed(out_x * window.stride_w + kernel_x * window.dilation_w) - window.pad_left) *
                    signed(channels) + signed(group * group_channels + within);
                // A load waits long for a store that it only partly overlaps, so near pixels take turns far apart.
                const adds_unevenly = @TypeOf(visitor) == Scatter and pixel_step % simd.lanes != 0;
                const turns = if (adds_unevenly) @min(count, simd.divCeil(simd.padded(length), pixel_step)) else 1;
                for (0..turns) |turn| {
                    var pixel = row + turn;
                    var x = left + signed(turn * pixel_step);
                    while (pixel < row + count) : (pixel += turns) {
                        visitRun(visitor, pixel, column, length, line, x, line_length);
                        x += signed(turns * pixel_step);
                    }
                }
            } else for (row..row + count) |pixel| visitor.padding(pixel, column, length);
            column += length;
            within = 0;
            kernel_x += 1;
            if (kernel_x == runs_across) kernel_x, kernel_y = .{ 0, kernel_y + 1 };
        }
        row += count;
        out_x = 0;
        out_y += 1;
        if (out_y == window.out_h) out_y, image = .{ 0, image + 1 };
    }
}

/// One pixel's run, which starts at element `x` of the row of the images at `line`, or in the padding beside it.
inline fn visitRun(
    visitor: anytype,
    pixel: usize,
    column: usize,
    length: usize,
    line: usize,
    x: isize,
    line_length: isize,
) void {
    if (x >= 0 and x + signed(length) <= line_length) {
        @branchHint(.likely);
        return visitor.inside(pixel, column, line + @as(usize, @intCast(x)), length);
    }
    const before: usize = @intCast(@min(@max(-x, 0), signed(length)));
    const after: usize = @intCast(@min(@max(x + signed(length) - line_length, 0), signed(length - before)));
    visitor.padding(pixel, column, before);
    if (before + after < length) {
        visitor.inside(pixel, column + before, line + @as(usize, @intCast(@max(x, 0))), length - before - after);
    }
    visitor.padding(pixel, column + length - after, after);
}
