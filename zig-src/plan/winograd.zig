//! The matrices of Winograd's minimal filtering, F(side x side, 3 x 3), for every backend.
//! With d a tile of the image and g a kernel, a tile of the output is A^T ((G g G^T) * (B^T d B)) A.

pub fn Transforms(comptime side: usize) type {
    return struct {
        /// The side of an input tile.
        pub const span = side + 2;
        pub const cells = span * span;

        /// Where the polynomials are evaluated, besides infinity. For a side of 4 these round several
        /// times less than the usual 1 and 2.
        const points: [span - 1]f64 = if (side == 2) .{ 0, 1, -1 } else .{ 0, 0.625, -0.625, 1.5, -1.5 };

        /// B^T: each row is the polynomial that vanishes at all the other points.
        pub const input: [span][span]f64 = rows: {
            var matrix: [span][span]f64 = @splat(@splat(0));
            for (&matrix, 0..) |*row, own| {
                row[0] = 1;
                for (points, 0..) |point, other| if (other != own) {
                    const old = row.*;
                    for (row, 0..) |*entry, power| {
                        entry.* = (if (power > 0) old[power - 1] else 0) - point * old[power];
                    }
                };
            }
            break :rows matrix;
        };
        /// G.
        pub const filter: [span][3]f64 = rows: {
            var matrix = powers(3);
            for (points, 0..) |point, own| for (points, 0..) |other, index| if (index != own) {
                for (&matrix[own]) |*entry| entry.* /= point - other;
            };
            break :rows matrix;
        };
        /// A.
        pub const output: [span][side]f64 = powers(side);

        fn powers(comptime count: usize) [span][count]f64 {
            var matrix: [span][count]f64 = @splat(@splat(0));
            for (points, 0..) |point, row| {
                for (0..count) |power| matrix[row][power] = if (power == 0) 1 else matrix[row][power - 1] * point;
            }
            matrix[span - 1][count - 1] = 1;
            return matrix;
        }
    };
}

pub fn transposed(comptime matrix: anytype) [matrix[0].len][matrix.len]f64 {
    var result: [matrix[0].len][matrix.len]f64 = undefined;
    for (matrix, 0..) |row, i| for (row, 0..) |entry, j| {
        result[j][i] = entry;
    };
    return result;
}
