//! Sorts the rows of a product by the expert that each has chosen. The sort is stable and counts, so it takes a few
//! cycles for each row and each expert.

const Job = @import("../job.zig").Job;
const Dense = @import("../../../plan/kernel.zig").Dense;
const simd = @import("../simd.zig");

/// Enough rows to pay for packing an expert's matrix again.
pub const max_group_rows = 576;

/// Some rows of one expert: `count` entries of `rows` and `sources`, from `first` on.
pub const Group = extern struct { expert: u32, first: u32, count: u32 };

pub const Routing = struct {
    /// Rows of the result, by expert and then in rising order.
    rows: [*]const u32,
    /// The row of `x` for each of them.
    sources: [*]const u32,
    /// Where each expert's rows start, and where the last one's end.
    starts: [*]const u32,
    /// The rows of the experts that have any, cut evenly where there are more than `max_group_rows`.
    groups: []const Group,

    /// A multiple of 64.
    pub fn scratchBytes(m: usize, experts: usize) u64 {
        const groups = @min(m, experts) + m / max_group_rows;
        return simd.roundUp((2 * m + experts + 2) * @sizeOf(u32) + groups * @sizeOf(Group), 64);
    }

    /// It lives at the start of the job's scratch memory. An id out of range counts as 0.
    pub fn sort(job: *const Job, ids: Dense, m: usize, repeats: u32, experts: usize) Routing {
        const chosen = job.pointer(u32, ids.region)[0..m];
        const rows = job.scratch(u32);
        const sources = rows + m;
        const starts = sources + m;
        const groups: [*]Group = @ptrCast(starts + experts + 2);

        // Counts go two places on, so that each expert's cursor ends up as the start of the next.
        @memset(starts[0 .. experts + 2], 0);
        for (chosen) |id| starts[2 + if (id < experts) id else 0] += 1;
        var group_count: usize = 0;
        for (0..experts) |expert| {
            var first = starts[expert + 1];
            const end = first + starts[expert + 2];
            starts[expert + 2] = end;
            while (first < end) : (group_count += 1) {
                const count: u32 = @intCast(simd.evenPiece(end - first, max_group_rows, 1));
                groups[group_count] = .{ .expert = @intCast(expert), .first = first, .count = count };
                first += count;
            }
        }
        for (chosen, 0..) |id, row| {
            const cursor = &starts[1 + if (id < experts) id else 0];
            rows[cursor.*] = @intCast(row);
            sources[cursor.*] = @as(u32, @intCast(row)) / repeats;
            cursor.* += 1;
        }
        return .{ .rows = rows, .sources = sources, .starts = starts, .groups = groups[0..group_count] };
    }
};
