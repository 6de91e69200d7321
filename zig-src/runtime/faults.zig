//! Bad indices that a device has met and nobody has been told of. Used under the device's lock.

const std = @import("std");
const buffers = @import("buffer.zig");
const failure = @import("../system/failure.zig");
const Device = @import("device.zig").Device;
const Fault = @import("../graph/table.zig").Fault;
const Buffer = buffers.Buffer;
const Verdict = buffers.Verdict;
const Error = failure.Error;

/// Each costs a small copy on the device, so a loop that never reads pays for only this many.
const max_snapshots = 8;

pub const Faults = struct {
    /// The `Fault` that kernels raise.
    cell: *Buffer,
    /// Open from a run that checks indices until the next report.
    verdict: ?*Verdict = null,
    /// Earlier verdicts, each with the cell as it was then, so that a later bad index does not spoil their results.
    snapshots: [max_snapshots]struct { verdict: *Verdict, cell: *Buffer } = undefined,
    snapshot_count: usize = 0,

    pub fn init(device: *Device) Error!Faults {
        const cell = try Buffer.create(device, @sizeOf(Fault));
        errdefer cell.release();
        try device.call("fill", .{ cell.memory, 0 });
        return .{ .cell = cell };
    }

    pub fn deinit(faults: *Faults) void {
        faults.close(0, null);
        faults.cell.release();
    }

    /// The verdict for a run that checks indices itself, or only uses results that are still suspect.
    pub fn verdictFor(faults: *Faults, checks: bool) Error!*Verdict {
        const current = faults.verdict orelse {
            faults.verdict = try .create();
            return faults.verdict.?;
        };
        if (!checks or current.references.load(.monotonic) == 1 or faults.snapshot_count == max_snapshots) return current;
        const copy = try Buffer.create(faults.cell.device, @sizeOf(Fault));
        errdefer copy.release();
        try copy.device.call("copy", .{ copy.memory, faults.cell.memory });
        faults.verdict = try .create();
        faults.snapshots[faults.snapshot_count] = .{ .verdict = current, .cell = copy };
        faults.snapshot_count += 1;
        return faults.verdict.?;
    }

    /// Waits for the device if an index has been checked since the last call.
    pub fn report(faults: *Faults) Error!void {
        if (faults.verdict == null) return;
        const fault = try read(faults.cell);
        if (fault.raised == 0) return faults.close(0, null);
        var sound: usize = 0;
        while (sound < faults.snapshot_count and (try read(faults.snapshots[sound].cell)).raised == 0) sound += 1;
        try faults.cell.device.call("fill", .{ faults.cell.memory, 0 });
        const cause: failure.Failure = .init(error.IndexOutOfRange, "index {d} is out of range for an axis of size {d}", .{ fault.index, fault.extent });
        faults.close(sound, cause);
        return cause.raise();
    }

    /// Settles every verdict. The first `sound` snapshots came before the cause.
    fn close(faults: *Faults, sound: usize, cause: ?failure.Failure) void {
        for (faults.snapshots[0..faults.snapshot_count], 0..) |snapshot, index| {
            snapshot.verdict.close(if (index < sound) null else cause);
            snapshot.cell.release();
        }
        if (faults.verdict) |verdict| verdict.close(cause);
        faults.* = .{ .cell = faults.cell };
    }
};

fn read(cell: *Buffer) Error!Fault {
    var fault: Fault = .{};
    try cell.device.call("download", .{ cell.memory, 0, std.mem.asBytes(&fault) });
    return fault;
}
