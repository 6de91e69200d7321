//! Adds up, in order, partial results that lie in scratch as `[parts, entries, rows, padded columns]`.

const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");

/// Where the entries of a stack of matrices lie among the kernel's positions.
pub const Placement = struct {
    pitch: usize,
    entry_step: usize,

    pub fn at(placement: Placement, entry: usize, row: usize, column: usize) usize {
        return entry * placement.entry_step + row * placement.pitch + column;
    }
};

const piece_floats = 2048;

pub fn bytes(parts: usize, entries: usize, rows: usize, columns: usize) u64 {
    return parts * entries * rows * simd.padded(columns) * @sizeOf(f32);
}

pub fn merge(job: *const Job, parts: usize, entries: usize, rows: usize, columns: usize, placement: Placement) void {
    const piece_rows = @max(1, piece_floats / simd.padded(columns));
    const work: Merge = .{
        .job = job,
        .parts = parts,
        .entries = entries,
        .rows = rows,
        .columns = columns,
        .piece_rows = piece_rows,
        .placement = placement,
    };
    const pieces = entries * simd.divCeil(job.ownOf(rows).count, piece_rows);
    job.parallelRanges(pieces, @min(rows, piece_rows) * columns * (2 * parts + job.epilogue.cost), &work, Merge.run);
}

const Merge = struct {
    job: *const Job,
    parts: usize,
    entries: usize,
    rows: usize,
    columns: usize,
    piece_rows: usize,
    placement: Placement,

    fn run(work: *const Merge, first: usize, end: usize, worker: *Worker) void {
        const pitch = simd.padded(work.columns);
        const own = work.job.ownOf(work.rows);
        const down = simd.divCeil(own.count, work.piece_rows);
        for (first..end) |piece| {
            const row = own.first + piece % down * work.piece_rows;
            const rows = @min(work.piece_rows, own.end() - row);
            const totals = work.job.scratch(f32) + (piece / down * work.rows + row) * pitch;
            for (1..work.parts) |part| {
                simd.addInto(totals, totals + part * work.entries * work.rows * pitch, rows * pitch);
            }
            const start = work.placement.at(piece / down, row, 0);
            work.job.emit(
                worker,
                .{ .start = start, .rows = rows, .columns = work.columns, .pitch = work.placement.pitch },
                totals,
                pitch,
            );
        }
    }
};
