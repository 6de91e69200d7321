//! Applies the matrices of Winograd's minimal filtering to tiles, a vector of channels at a time.

const Window = @import("../../../graph/table.zig").Window;
const simd = @import("../simd.zig");
const Floats = @import("../storage.zig").Floats;
const F = simd.F;
const lanes = simd.lanes;

pub const Transforms = @import("../../../plan/winograd.zig").Transforms;
pub const transposed = @import("../../../plan/winograd.zig").transposed;

/// M x M^T in each lane, where `cells.get(i)` gives x in row-major order and `cells.put(i, value)` takes the result.
pub inline fn sandwich(comptime matrix: anytype, cells: anytype) void {
    @setEvalBranchQuota(100_000);
    const from = matrix[0].len;
    var half: [matrix.len][from]F = undefined;
    inline for (0..from) |column| {
        var x: [from]F = undefined;
        inline for (&x, 0..) |*value, row| value.* = cells.get(row * from + column);
        inline for (apply(matrix, x), &half) |value, *row| row[column] = value;
    }
    inline for (half, 0..) |x, row| {
        inline for (apply(matrix, x), 0..) |value, column| cells.put(row * matrix.len + column, value);
    }
}

/// M x. Points come in opposite pairs, so many neighbouring rows differ only in the signs of every other
/// entry, and share their two half sums.
inline fn apply(comptime matrix: anytype, x: [matrix[0].len]F) [matrix.len]F {
    var result: [matrix.len]F = undefined;
    comptime var row = 0;
    inline while (row < matrix.len) : (row += 1) {
        if (comptime if (row + 1 < matrix.len) halves(matrix[row], matrix[row + 1]) else null) |split| {
            const common = combine(split.common, x);
            const opposed = combine(split.opposed, x);
            result[row] = simd.mulAdd(opposed, simd.splat(@floatCast(split.factor)), common);
            result[row + 1] = simd.mulAdd(opposed, simd.splat(@floatCast(-split.factor)), common);
            row += 1;
        } else result[row] = combine(matrix[row], x);
    }
    return result;
}

/// The two rows as `common + factor * opposed` and `common - factor * opposed`, if that shares the entries out.
fn halves(
    first: anytype,
    second: @TypeOf(first),
) ?struct { common: @TypeOf(first), opposed: @TypeOf(first), factor: f64 } {
    var common: @TypeOf(first) = @splat(0);
    var opposed = common;
    var factor: f64 = 0;
    for (first, second, 0..) |a, b, i| {
        if (a == b) common[i] = a else if (a == -b) opposed[i], factor = .{ a, a } else return null;
    }
    for (&opposed) |*entry| entry.* /= factor;
    return .{ .common = common, .opposed = opposed, .factor = factor };
}

/// Skips the weights that are 0, and starts from one that is 1.
inline fn combine(comptime weights: anytype, x: [weights.len]F) F {
    const first = comptime find: {
        var found = 0;
        for (weights, 0..) |weight, i| if (weight == 1 or weights[found] == 0) {
            found = i;
        };
        break :find found;
    };
    var sum = x[first] * simd.splat(@floatCast(weights[first]));
    inline for (weights, x, 0..) |weight, value, i| {
        if (i == first or weight == 0) continue;
        sum = if (weight == 1)
            sum + value
        else if (weight == -1)
            sum - value
        else
            simd.mulAdd(value, simd.splat(@floatCast(weight)), sum);
    }
    return sum;
}

/// Cells at even steps in memory.
pub const Strided = struct {
    from: [*]const f32,
    from_step: usize,
    to: [*]f32,
    to_step: usize,

    pub inline fn get(cells: Strided, index: usize) F {
        return simd.load(cells.from + index * cells.from_step);
    }

    pub inline fn put(cells: Strided, index: usize, value: F) void {
        simd.store(cells.to + index * cells.to_step, value);
    }
};

pub const max_channels = 1024;
const zeros: [max_channels]f32 = @splat(0);

/// Images that read as 0 outside their bounds.
pub const Images = struct {
    elements: Floats,
    height: usize,
    width: usize,
    channels: usize,
    pad_top: usize = 0,
    pad_left: usize = 0,

    /// The input of a convolution.
    pub fn under(window: Window, elements: Floats) Images {
        return .{
            .elements = elements,
            .height = window.in_h,
            .width = window.in_w,
            .channels = window.in_channels,
            .pad_top = window.pad_top,
            .pad_left = window.pad_left,
        };
    }

    /// `y` and `x` count the padding.
    pub inline fn pixel(images: *const Images, image: usize, y: usize, x: usize) ?Floats {
        if (y -% images.pad_top >= images.height or x -% images.pad_left >= images.width) return null;
        const row = image * images.height + y - images.pad_top;
        return images.elements.from((row * images.width + x - images.pad_left) * images.channels);
    }

    /// Writes M x M^T for `count` channels of the tile at `corner`, its cells `step` apart.
    /// `spare` has room for the tile's values.
    pub fn transform(
        images: *const Images,
        comptime matrix: anytype,
        corner: Corner,
        channel: usize,
        count: usize,
        to: [*]f32,
        step: usize,
        spare: [*]f32,
    ) void {
        const size = matrix[0].len;
        const Cells = struct {
            sources: *const [size * size][*]const f32,
            offset: usize,
            to: [*]f32,
            step: usize,

            inline fn get(cells: @This(), index: usize) F {
                return simd.load(cells.sources[index] + cells.offset);
            }

            inline fn put(cells: @This(), index: usize, value: F) void {
                simd.store(cells.to + index * cells.step, value);
            }
        };
        var sources: [size * size][*]const f32 = undefined;
        if (images.elements.dtype == .f32) {
            const left = corner.x -% images.pad_left;
            for (0..size) |row| {
                const y = (corner.y + row) -% images.pad_top;
                const first =
                    ((corner.image * images.height +% y) *% images.width +% left) *% images.channels +% channel;
                inline for (0..size) |column| {
                    const address = images.elements.address +% (first +% column * images.channels) *% @sizeOf(f32);
                    sources[row * size + column] = if (y < images.height and left +% column < images.width)
                        @ptrFromInt(address)
                    else
                        &zeros;
                }
            }
        } else for (&sources, 0..) |*source, index| {
            const found = images.pixel(corner.image, corner.y + index / size, corner.x + index % size);
            source.* = if (found) |values|
                values.from(channel).read(count, spare + index * simd.padded(count))
            else
                &zeros;
        }
        var offset: usize = 0;
        while (offset < count) : (offset += lanes) {
            sandwich(matrix, Cells{ .sources = &sources, .offset = offset, .to = to + offset, .step = step });
        }
    }
};

/// The first output pixel of a tile.
pub const Corner = struct { image: usize, y: usize, x: usize };

/// The output of a convolution, cut into tiles that are numbered row by row.
pub const Tiling = struct {
    side: usize,
    down: usize,
    across: usize,
    count: usize,

    pub fn of(window: Window, side: usize) Tiling {
        const down = simd.divCeil(window.out_h, side);
        const across = simd.divCeil(window.out_w, side);
        return .{ .side = side, .down = down, .across = across, .count = window.batch * down * across };
    }

    pub fn corner(tiling: Tiling, tile: usize) Corner {
        const row = tile / tiling.across;
        return .{
            .image = row / tiling.down,
            .y = row % tiling.down * tiling.side,
            .x = tile % tiling.across * tiling.side,
        };
    }
};
