//! Errors that cross the C ABI: a code, and a message kept for the calling thread.

const std = @import("std");
const Status = @import("../graph/table.zig").Status;

pub const Error = error{ InvalidArgument, InvalidGraph, Disposed, OutOfMemory, IndexOutOfRange, NoDevice, DeviceLost };

/// An error with its message, in a form that can be handed to another thread.
pub const Failure = struct {
    code: Error,
    text: [512]u8 = undefined,
    length: usize = 0,

    pub fn message(failure: *const Failure) []const u8 {
        return failure.text[0..failure.length];
    }

    /// Makes it the calling thread's failure.
    pub fn raise(failure: *const Failure) Error {
        pending = failure.*;
        return failure.code;
    }

    pub fn status(failure: *const Failure) Status {
        return switch (failure.code) {
            error.InvalidArgument => .invalid_argument,
            error.InvalidGraph => .invalid_graph,
            error.Disposed => .disposed,
            error.OutOfMemory => .out_of_memory,
            error.IndexOutOfRange => .index_out_of_range,
            error.NoDevice => .no_device,
            error.DeviceLost => .device_lost,
        };
    }
};

threadlocal var pending: ?Failure = null;

/// Use as `return fail(error.NoDevice, "...", .{})`.
pub fn fail(code: Error, comptime format: []const u8, arguments: anytype) Error {
    @branchHint(.cold);
    var failure: Failure = .{ .code = code };
    var writer: std.Io.Writer = .fixed(&failure.text);
    // A message that does not fit is cut short.
    writer.print(format, arguments) catch {};
    failure.length = writer.end;
    return failure.raise();
}

/// The failure behind an error just caught on this thread.
pub fn take(code: Error) Failure {
    // Allocators return their error without a message.
    if (pending == null or pending.?.code != code) @as(Error!void, fail(code, "the host is out of memory", .{})) catch {};
    defer pending = null;
    return pending.?;
}
