//! The matrix of a convolution's patches, which is never stored whole: a row for each output pixel,
//! and a column for each kernel row, kernel column and channel of one group.

const Window = @import("../../../graph/table.zig").Window;
const Range = @import("../gemm/product.zig").Range;
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const lanes = simd.lanes;
const signed = simd.signed;

pub const Patches = struct {
    window: *const Window,
    images: storage.Floats,

    /// Writes whole vectors from any column on, so `pitch` leaves `lanes - 1` floats after the last.
    pub fn gather(patches: *const Patches, to: [*]f32, pitch: usize, group: usize, pixels: Range, columns: Range) void {
        switch (patches.images.dtype) {
            inline else => |dtype| visit(patches.window, group, pixels, columns, Gather(dtype){ .to = to, .pitch = pitch, .images = patches.images }),
        }
    }
};

fn Gather(comptime dtype: storage.Float) type {
    return struct {
        to: [*]f32,
        pitch: usize,
        images: storage.Floats,

        inline fn inside(gather: @This(), row: usize, column: usize, element: usize, count: usize) void {
            const to = gather.to + row * gather.pitch + column;
            var i: usize = 0;
            while (i + 4 * lanes <= count) : (i += 4 * lanes) {
                inline for (0..4) |j| simd.store(to + i + j * lanes, gather.images.loadAs(dtype, element + i + j * lanes));
            }
            while (i < count) : (i += lanes) {
                simd.store(to + i, gather.images.loadAs(dtype, element + i));
                simd.keepLoop();
            }
        }

        inline fn padding(gather: @This(), row: usize, column: usize, count: usize) void {
            var i: usize = 0;
            while (i < count) : (i += lanes) {
                simd.store(gather.to + row * gather.pitch + column + i, simd.zero);
                simd.keepLoop();
            }
        }
    };
}

/// The reverse of a gather: adds a block of the matrix to the images' elements that `sums` covers.
pub fn scatterAdd(window: *const Window, sums: [*]f32, covered: Range, values: [*]const f32, pitch: usize, group: usize, pixels: Range, columns: Range) void {
    visit(window, group, pixels, columns, Scatter{ .sums = sums, .covered = covered, .values = values, .pitch = pitch });
}

const Scatter = struct {
    sums: [*]f32,
    /// Whole rows of the images, so a run is either in or out.
    covered: Range,
    values: [*]const f32,
    pitch: usize,

    inline fn inside(scatter: Scatter, row: usize, column: usize, element: usize, count: usize) void {
        const index = element -% scatter.covered.first;
        if (index < scatter.covered.count) simd.addInto(scatter.sums + index, scatter.values + row * scatter.pitch + column, count);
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
    const pixel_step = signed(window.stride_w * channels);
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
                var x = (signed(out_x * window.stride_w + kernel_x * window.dilation_w) - window.pad_left) * signed(channels) +
                    signed(group * group_channels + within);
                for (row..row + count) |pixel| {
                    if (x >= 0 and x + signed(length) <= line_length) {
                        @branchHint(.likely);
                        visitor.inside(pixel, column, line + @as(usize, @intCast(x)), length);
                    } else {
                        const before: usize = @intCast(@min(@max(-x, 0), signed(length)));
                        const after: usize = @intCast(@min(@max(x + signed(length) - line_length, 0), signed(length - before)));
                        visitor.padding(pixel, column, before);
                        if (before + after < length) visitor.inside(pixel, column + before, line + @as(usize, @intCast(@max(x, 0))), length - before - after);
                        visitor.padding(pixel, column + length - after, after);
                    }
                    x += pixel_step;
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
