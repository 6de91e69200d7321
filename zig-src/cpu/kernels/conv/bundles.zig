//! How narrow groups fill vectors. A bundle is as many whole groups as fit one vector, both with the channels that they
//! read, their members, and with those that they give.

const Window = @import("../../../graph/table.zig").Window;
const Range = @import("../gemm/product.zig").Range;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const tapsOf = @import("walk.zig").tapsOf;
const lanes = simd.lanes;

pub const Form = enum {
    /// Groups of one channel and one filter.
    plain,
    /// Each member of a cell is spread over its group's results.
    spread,
    /// The gradient of groups with one channel. Members are weighted where they lie, and added up after the last cell.
    folded,
};

pub const Bundles = struct {
    form: Form,
    count: usize,
    /// Of a group.
    members: usize,
    /// Channels of a bundle, and of a pixel.
    sources: usize,
    results: usize,
    all_sources: usize,
    all_results: usize,
    /// For each lane of the results, the lane of its group's first member.
    firsts: simd.I,

    /// In reverse, a group reads its filters and gives its channels.
    pub fn of(window: *const Window, groups: usize, is_reversed: bool) Bundles {
        const read: usize = if (is_reversed) window.out_channels else window.in_channels;
        const given: usize = if (is_reversed) window.in_channels else window.out_channels;
        const members, const width = .{ read / groups, given / groups };
        const together = lanes / @max(members, width);
        var firsts: [lanes]i32 = @splat(0);
        for (0..together) |group| @memset(firsts[group * width ..][0..width], @intCast(group * members));
        return .{
            .form = if (width > 1) .spread else if (members == 1) .plain else if (is_reversed) .folded else .spread,
            .count = simd.divCeil(groups, together),
            .members = members,
            .sources = together * members,
            .results = together * width,
            .all_sources = read,
            .all_results = given,
            .firsts = firsts,
        };
    }

    /// The same, with all that follows from its form known at compile time.
    pub inline fn known(bundles: Bundles, comptime form: Form) Bundles {
        var same = bundles;
        same.form = form;
        if (form == .plain) same.members, same.sources, same.results = .{ 1, lanes, lanes };
        return same;
    }

    /// The results of some bundles.
    pub inline fn channelsOf(bundles: *const Bundles, range: Range) Range {
        const first = range.first * bundles.results;
        return .{ .first = first, .count = @min(range.count * bundles.results, bundles.all_results - first) };
    }

    /// One member of each group, in all the lanes of that group's results.
    pub inline fn spread(bundles: *const Bundles, x: simd.F, member: usize) simd.F {
        return if (bundles.form == .plain) x else simd.permute(x, bundles.firsts + simd.ints(@intCast(member)));
    }

    /// The sum of each group's members.
    pub inline fn fold(bundles: *const Bundles, x: simd.F) simd.F {
        var sum = bundles.spread(x, 0);
        for (1..bundles.members) |member| {
            sum += bundles.spread(x, member);
            simd.keepLoop();
        }
        return sum;
    }
};

/// Exchanges each group's channels and filters in a kernel, for a walk in reverse.
pub fn turnWeights(to: [*]f32, weights: Floats, window: *const Window, spare: [*]f32) void {
    const channels: usize = window.in_channels / window.groups;
    const filters: usize = window.out_channels / window.groups;
    for (0..tapsOf(window)) |tap| for (0..channels) |channel| {
        const row = weights.from((tap * channels + channel) * window.out_channels).read(window.out_channels, spare);
        for (0..filters) |filter| {
            const turned = to + (tap * filters + filter) * window.in_channels + channel;
            for (0..window.groups) |group| turned[group * channels] = row[group * filters + filter];
        }
    };
}
