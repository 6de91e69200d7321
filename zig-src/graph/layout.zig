//! Strided views of a flat run of elements.

const std = @import("std");
const limits = @import("table.zig").limits;

/// Maps a flat position to an element: split the position row-major by `sizes`, then add each
/// coordinate times its stride to `start`. Strides may be 0 or negative.
pub const Layout = struct {
    start: u32,
    rank: u8,
    sizes: [limits.rank]u32,
    strides: [limits.rank]i32,

    pub const scalar: Layout = .{ .start = 0, .rank = 0, .sizes = @splat(0), .strides = @splat(0) };

    pub fn contiguous(elements: u32) Layout {
        return scalar.withAxis(elements, 1);
    }

    pub fn withAxis(layout: Layout, size: u32, stride: i32) Layout {
        var longer = layout;
        longer.addAxis(size, stride);
        return longer;
    }

    pub fn addAxis(layout: *Layout, size: u32, stride: i32) void {
        layout.sizes[layout.rank] = size;
        layout.strides[layout.rank] = stride;
        layout.rank += 1;
    }

    /// Row-major strides for the same sizes.
    pub fn packedRowMajor(layout: Layout) Layout {
        var result = layout;
        result.start = 0;
        var stride: u32 = 1;
        var axis = layout.rank;
        while (axis > 0) {
            axis -= 1;
            result.strides[axis] = @intCast(stride);
            stride *= layout.sizes[axis];
        }
        return result;
    }

    /// Saturates rather than overflows, so that it can be asked before validation.
    pub fn count(layout: *const Layout) u64 {
        var product: u64 = 1;
        for (layout.sizes[0..layout.rank]) |size| product *|= size;
        return product;
    }

    /// The same mapping with axes of size 1 dropped and neighbours joined where they can be. The rank
    /// is at least 1. Kernels only see merged layouts.
    pub fn merged(layout: *const Layout) Layout {
        var result = scalar;
        result.start = layout.start;
        for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| {
            if (size == 1) continue;
            if (result.rank > 0 and result.strides[result.rank - 1] == @as(i64, stride) * size) {
                result.sizes[result.rank - 1] *= size;
                result.strides[result.rank - 1] = stride;
            } else result.addAxis(size, stride);
        }
        if (result.rank == 0) result.addAxis(1, 1);
        return result;
    }

    /// Whether neighbouring positions are neighbouring elements, merged or not.
    pub fn isRowMajor(layout: *const Layout) bool {
        var span: i64 = 1;
        var axis = layout.rank;
        while (axis > 0) {
            axis -= 1;
            if (layout.sizes[axis] != 1 and layout.strides[axis] != span) return false;
            span *= layout.sizes[axis];
        }
        return true;
    }

    /// Of a merged layout.
    pub fn isContiguous(layout: Layout) bool {
        return layout.rank == 1 and (layout.strides[0] == 1 or layout.sizes[0] == 1);
    }

    /// Of a merged layout.
    pub fn isScalar(layout: Layout) bool {
        return layout.rank == 1 and (layout.strides[0] == 0 or layout.sizes[0] == 1);
    }

    pub fn at(layout: *const Layout, position: u32) u32 {
        var element: i64 = layout.start;
        var rest = position;
        var axis = layout.rank;
        while (axis > 0) {
            axis -= 1;
            element += @as(i64, rest % layout.sizes[axis]) * layout.strides[axis];
            rest /= layout.sizes[axis];
        }
        return @intCast(element);
    }

    /// Whether every element, also when moved by anything from 0 to `reach`, lies below `elements`.
    pub fn fitsIn(layout: *const Layout, elements: u32, reach: i64) bool {
        if (layout.count() == 0) return true;
        var lowest: i128 = @as(i128, layout.start) + @min(reach, 0);
        var highest: i128 = @as(i128, layout.start) + @max(reach, 0);
        for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| {
            const span = @as(i128, size - 1) * stride;
            if (span < 0) lowest += span else highest += span;
        }
        return lowest >= 0 and highest < elements;
    }
};

test "merging joins neighbours and keeps the mapping" {
    const view = Layout.scalar.withAxis(2, 30).withAxis(1, 99).withAxis(3, 4).withAxis(4, 1);
    const joined = view.merged();
    try std.testing.expectEqualSlices(u32, &.{ 2, 12 }, joined.sizes[0..joined.rank]);
    for (0..24) |position| try std.testing.expectEqual(view.at(@intCast(position)), joined.at(@intCast(position)));
}

test "a reversed view fits only when it starts at its far end" {
    var view = Layout.scalar.withAxis(5, -1);
    try std.testing.expect(!view.fitsIn(5, 0));
    view.start = 4;
    try std.testing.expect(view.fitsIn(5, 0));
    try std.testing.expect(!view.fitsIn(5, 1));
}
