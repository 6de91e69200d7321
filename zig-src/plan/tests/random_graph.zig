//! Seeded random graphs. Every value is a square of one size, so that any can feed any node.

const std = @import("std");
const builders = @import("builder.zig");
const Operand = @import("../../graph/graph.zig").Operand;
const Builder = builders.Builder;
const viewed = builders.viewed;

/// Calls `check` with a builder that holds each of `count` graphs, of values with `side` rows and columns.
pub fn forEach(count: usize, side: u32, check: fn (*Builder) anyerror!void) !void {
    for (0..count) |seed| {
        errdefer std.debug.print("in the random graph of seed {d}\n", .{seed});
        var b: Builder = .{};
        defer b.deinit();
        var generator: std.Random.DefaultPrng = .init(seed);
        var maker: Maker = .{ .b = &b, .random = generator.random(), .side = side };
        maker.make();
        try check(&b);
    }
}

const Maker = struct {
    b: *Builder,
    random: std.Random,
    side: u32,
    squares: std.ArrayList(Operand) = .empty,
    /// One operand in this many is a strided view, and one node in this many is not a map.
    rarity: u32 = undefined,

    fn make(maker: *Maker) void {
        const b = maker.b;
        const random = maker.random;
        // Graphs of nearly nothing but maps are the ones that reach a program's limits.
        maker.rarity = if (random.boolean()) 3 else 25;
        const indices = b.input(.i32, maker.side * maker.side);
        const input_count = random.intRangeAtMost(usize, 1, 24);
        for (0..input_count) |_| b.append(&maker.squares, b.input(maker.dtype(), indices.count()));
        for (0..random.intRangeAtMost(usize, 1, 70)) |_| b.append(&maker.squares, maker.node(indices));

        b.output(maker.squares.getLast());
        for (0..random.uintAtMost(usize, 12)) |_| b.output(maker.strided(maker.any()));
        for (maker.squares.items[0..input_count]) |weight| {
            if (!maker.oneIn(3)) continue;
            const contents = maker.strided(maker.any());
            const replaces = contents.dtype == weight.dtype and maker.oneIn(2);
            b.write(weight, if (replaces) contents else b.add(weight, contents));
        }
    }

    fn node(maker: *Maker, indices: Operand) Operand {
        const b = maker.b;
        const side = maker.side;
        if (!maker.oneIn(maker.rarity)) {
            var operands: [6]Operand = undefined;
            const count = maker.random.intRangeAtMost(usize, 1, if (maker.oneIn(4)) operands.len else 2);
            for (operands[0..count]) |*each| each.* = maker.operand();
            const length = maker.random.uintAtMost(usize, if (maker.oneIn(8)) 30 else 2);
            return b.formula(maker.dtype(), operands[0..count], if (maker.oneIn(2)) .exp else .neg, length);
        }
        const x = maker.operand();
        const Kind = enum { matmul, softmax, scan, reduce, concat, scatter, take, halves, set_row, norm };
        return switch (maker.random.enumValue(Kind)) {
            .matmul => b.matmul(x, maker.operand()),
            .softmax => b.softmax(x),
            .scan => b.scan(if (x.dtype == .f32) x else b.formula(.f32, &.{x}, .exp, 0)),
            .reduce => b.exp(viewed(b.reduce(.sum, x, side), 0, &.{ .{ side, 0 }, .{ side, 1 } })),
            .concat => concat: {
                const joined = b.concat(&.{ x, viewed(x, 0, &.{.{ 0, 1 }}), b.add(x, maker.operand()) });
                break :concat b.exp(viewed(joined, side, &.{.{ side * side, 1 }}));
            },
            .scatter => b.scatter(x, indices, b.add(x, maker.operand())),
            .norm => norm: {
                const total = b.sumRows(b.exp(x), 1);
                break :norm b.add(x, viewed(if (maker.oneIn(2)) total else b.exp(total), 0, &.{.{ side * side, 0 }}));
            },
            .halves => maker.swappedHalves(b.add(x, maker.operand())),
            .set_row => row: {
                const source = viewed(b.add(x, maker.operand()), 0, &.{.{ side, 1 }});
                const other = if (maker.oneIn(2)) source else maker.swapped(source, 1);
                break :row b.setRow(x, indices, b.add(other, source));
            },
            .take => b.take(maker.any(), if (maker.oneIn(2)) indices else x),
        };
    }

    fn swappedHalves(maker: *Maker, whole: Operand) Operand {
        return maker.b.add(maker.strided(maker.swapped(whole, maker.side)), maker.operand());
    }

    /// Each row of a value with its halves changed over, as RoPE has them. Odd rows stay as they are.
    fn swapped(maker: *Maker, x: Operand, rows: u32) Operand {
        const half = maker.side / 2;
        if (maker.side % 2 == 1) return x;
        const left = viewed(x, 0, &.{ .{ rows, @intCast(maker.side) }, .{ half, 1 } });
        const right = viewed(x, half, &.{ .{ rows, @intCast(maker.side) }, .{ half, 1 } });
        return maker.b.beside(rows, &.{ maker.b.formula(x.dtype, &.{right}, .neg, 1), left });
    }

    /// Of rank 2, and mostly of a recent value.
    fn operand(maker: *Maker) Operand {
        if (maker.oneIn(12)) {
            var number = viewed(builders.constant(0.5, 1), 0, &.{ .{ maker.side, 0 }, .{ maker.side, 0 } });
            if (maker.oneIn(2)) number.source = .{ .feed = 0 };
            return number;
        }
        return maker.strided(if (maker.oneIn(2)) maker.squares.getLast() else maker.any());
    }

    fn strided(maker: *Maker, x: Operand) Operand {
        const side = maker.side;
        const row: i32 = @intCast(side);
        if (!maker.oneIn(maker.rarity)) return viewed(x, 0, &.{ .{ side, row }, .{ side, 1 } });
        return switch (maker.random.enumValue(enum { transposed, flipped, broadcast })) {
            .transposed => viewed(x, 0, &.{ .{ side, 1 }, .{ side, row } }),
            .flipped => viewed(x, side - 1, &.{ .{ side, row }, .{ side, -1 } }),
            .broadcast => viewed(x, 1, &.{ .{ side, 0 }, .{ side, 1 } }),
        };
    }

    fn any(maker: *Maker) Operand {
        return maker.squares.items[maker.random.uintLessThan(usize, maker.squares.items.len)];
    }

    fn dtype(maker: *Maker) @FieldType(Operand, "dtype") {
        return if (maker.oneIn(4)) .f16 else .f32;
    }

    fn oneIn(maker: *Maker, chances: u32) bool {
        return maker.random.uintLessThan(u32, chances) == 0;
    }
};
