//! Bad indices and matrices that a device has met and nobody has been told of. Used under the device's lock.

const std = @import("std");
const buffers = @import("buffer.zig");
const failure = @import("../system/failure.zig");
const Device = @import("device.zig").Device;
const Fault = @import("../graph/table.zig").Fault;
const Buffer = buffers.Buffer;
const Validity = buffers.Validity;
const Error = failure.Error;

/// Each costs a small copy on the device, so a loop that never reads pays for only this many.
const max_snapshots = 8;

pub const Faults = struct {
    /// The `Fault` that kernels raise.
    cell: *Buffer,
    /// Pending from a run that checks indices until the next report.
    validity: ?*Validity = null,
    /// Earlier validities, each with the cell as it was then, so that a later bad index does not spoil their results.
    snapshots: [max_snapshots]struct { validity: *Validity, cell: *Buffer } = undefined,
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

    /// The validity for a run that checks indices itself, or only uses results that are still unconfirmed.
    pub fn validityFor(faults: *Faults, checks: bool) Error!*Validity {
        const current = faults.validity orelse {
            faults.validity = try .create();
            return faults.validity.?;
        };
        const is_unused = current.references.load(.monotonic) == 1;
        if (!checks or is_unused or faults.snapshot_count == max_snapshots) return current;
        const copy = try Buffer.create(faults.cell.device, @sizeOf(Fault));
        errdefer copy.release();
        try copy.device.call("copy", .{ copy.memory, faults.cell.memory });
        faults.validity = try .create();
        faults.snapshots[faults.snapshot_count] = .{ .validity = current, .cell = copy };
        faults.snapshot_count += 1;
        return faults.validity.?;
    }

    /// Waits for the device if an index has been checked since the last call.
    pub fn report(faults: *Faults) Error!void {
        if (faults.validity == null) return;
        const fault = try read(faults.cell);
        if (fault.raised == 0) return faults.close(0, null);
        var valid: usize = 0;
        while (valid < faults.snapshot_count and (try read(faults.snapshots[valid].cell)).raised == 0) valid += 1;
        try faults.cell.device.call("fill", .{ faults.cell.memory, 0 });
        const cause = describe(fault);
        faults.close(valid, cause);
        return cause.raise();
    }

    /// Settles every validity. The first `valid` snapshots came before the cause.
    fn close(faults: *Faults, valid: usize, cause: ?failure.Failure) void {
        for (faults.snapshots[0..faults.snapshot_count], 0..) |snapshot, index| {
            snapshot.validity.close(if (index < valid) null else cause);
            snapshot.cell.release();
        }
        if (faults.validity) |validity| validity.close(cause);
        faults.* = .{ .cell = faults.cell };
    }
};

fn describe(fault: Fault) failure.Failure {
    const problem = switch (fault.cause) {
        .index => {
            const message = "index {d} is out of range for an axis of size {d}";
            return .init(error.IndexOutOfRange, message, .{ fault.index, fault.extent });
        },
        .singular => "is singular, so it has no inverse; linalg.lstsq solves with such a matrix",
        .indefinite => "is not positive definite; if it nearly is, add a little to its diagonal",
    };
    if (fault.extent == 1) return .init(error.SingularMatrix, "the matrix {s}", .{problem});
    return .init(error.SingularMatrix, "matrix {d} of the batch {s}", .{ fault.index, problem });
}

fn read(cell: *Buffer) Error!Fault {
    var fault: Fault = .{};
    try cell.device.call("download", .{ cell.memory, 0, std.mem.asBytes(&fault) });
    return fault;
}
