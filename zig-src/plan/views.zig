//! Arithmetic on strided views, by which the planner moves work from one order of positions to another.

const std = @import("std");
const limits = @import("../graph/table.zig").limits;
const Layout = @import("../graph/layout.zig").Layout;

/// The merged view that takes a position through `first`, and the outcome through `second`. Null where strides cannot
/// say that, as when `first` steps unevenly across an axis of `second`. Neither view is empty.
pub fn compose(first: Layout, second: Layout) ?Layout {
    if (first.start == 0 and first.isRowMajor() and first.count() == second.count()) return second.merged();
    const from = first.merged();
    if (second.start == 0 and second.isRowMajor()) return from;
    const to = second.merged();
    // A position of `to` is a number with a digit for each axis. Strides hold as long as no digit carries.
    const units = to.packedRowMajor().strides;
    var lowest: [limits.rank]i64 = undefined;
    for (0..to.rank) |digit| lowest[digit] = from.start / @abs(units[digit]) % to.sizes[digit];
    var highest = lowest;

    var innermost_first = Layout.scalar;
    var axis = from.rank;
    while (axis > 0) {
        axis -= 1;
        var size = from.sizes[axis];
        var stride: i64 = from.strides[axis];
        while (size > 1) {
            const digit = for (0..to.rank) |each| {
                if (units[each] <= @abs(stride)) break each;
            } else 0;
            const step = std.math.divExact(i64, stride, units[digit]) catch return null;
            const fits = (size - 1) * @abs(step) < to.sizes[digit];
            const taken: u32 = if (fits) size else @intCast(to.sizes[digit] / @abs(step));
            if (taken < 2 or size % taken != 0 or innermost_first.rank == limits.rank) return null;
            (if (step < 0) &lowest else &highest)[digit] += step * (taken - 1);
            if (lowest[digit] < 0 or highest[digit] >= to.sizes[digit]) return null;
            innermost_first.addAxis(taken, @intCast(step * to.strides[digit]));
            size /= taken;
            stride *= taken;
        }
    }
    var result = innermost_first;
    result.start = to.at(from.start);
    std.mem.reverse(u32, result.sizes[0..result.rank]);
    std.mem.reverse(i32, result.strides[0..result.rank]);
    return result.merged();
}

/// The view from elements back to positions, if `view` visits each of the first elements once, and none backwards.
pub fn inverse(view: Layout) ?Layout {
    const forward = view.merged();
    const units = forward.packedRowMajor().strides;
    var result = Layout.scalar;
    var span = forward.count();
    while (span > 1) {
        const axis = for (0..forward.rank) |each| {
            if (@as(i64, forward.strides[each]) * forward.sizes[each] == span) break each;
        } else return null;
        result.addAxis(forward.sizes[axis], units[axis]);
        span /= forward.sizes[axis];
    }
    return if (forward.start == 0) result.merged() else null;
}

/// Whether the places have one shape, and cover the first elements of their value once between them.
pub fn areEvenParts(places: []const Layout) bool {
    const first = places[0].merged();
    if (places.len < 2 or first.rank == limits.rank) return false;
    const spacing = places[1].start;
    for (places, 0..) |place, index| {
        var moved = place.merged();
        if (moved.start != index * spacing) return false;
        moved.start = 0;
        if (!std.meta.eql(moved, first)) return false;
    }
    const all = first.withAxis(@intCast(places.len), @intCast(spacing));
    return all.count() <= limits.elements and inverse(all) != null;
}

/// How many elements a view reads, counting once those that it broadcasts.
pub fn distinct(view: Layout) u64 {
    var count: u64 = 1;
    for (view.sizes[0..view.rank], view.strides[0..view.rank]) |size, stride| count *= if (stride == 0) 1 else size;
    return count;
}

/// The step between neighbouring positions.
pub fn innerStride(view: Layout) i32 {
    var axis = view.rank;
    while (axis > 0) : (axis -= 1) if (view.sizes[axis - 1] != 1) return view.strides[axis - 1];
    return 1;
}
