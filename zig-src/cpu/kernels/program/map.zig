//! A program on its own, cut into rows that follow its broadcast or strided operands.

const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const Tile = @import("access.zig").Tile;
const simd = @import("../simd.zig");
const min_row = @import("frame.zig").min_row;

const Map = struct {
    job: *const Job,
    /// Tasks are made of pieces of this many rows and columns.
    rows: usize,
    columns: usize,
    width: usize,

    fn runPieces(map: *const Map, first: usize, end: usize, worker: *Worker) void {
        const program = map.job.epilogue;
        const height = program.source.count / map.width;
        const across = simd.divCeil(map.width, map.columns);
        var piece = first;
        while (piece < end) {
            const row = piece / across * map.rows;
            const column = piece % across * map.columns;
            const whole_bands = if (column == 0) (end - piece) / across else 0;
            const count = if (whole_bands > 0) whole_bands * across else @min(end - piece, across - piece % across);
            worker.epilogue.run(map.job, program, .{
                .start = row * map.width + column,
                .rows = @min(@max(1, whole_bands) * map.rows, height - row),
                .columns = @min(count * map.columns, map.width - column),
                .pitch = map.width,
            }, .{});
            piece += count;
        }
    }
};

pub fn run(job: *const Job) void {
    const program = job.epilogue;
    const count = program.source.count;
    const width = if (program.width >= min_row) program.width else count;
    if (job.tasksFor(count * program.cost) == 1) {
        const worker: *Worker = @ptrCast(@alignCast(job.host.workspace));
        const own = job.ownOf(count);
        var tile: Tile = .flat(own.first, own.count);
        if (own.count > width and own.first % width == 0 and own.count % width == 0) {
            tile = .{ .start = own.first, .rows = own.count / width, .columns = width, .pitch = width };
        }
        return worker.epilogue.run(job, program, tile, .{});
    }
    const map: Map = .{
        .job = job,
        .rows = if (program.transposes) program.transposingRows() else 1,
        .columns = @min(width, program.capacity),
        .width = width,
    };
    const pieces = simd.divCeil(count / width, map.rows) * simd.divCeil(width, map.columns);
    job.parallelRanges(pieces, count * program.cost / pieces + 1, &map, Map.runPieces);
}
