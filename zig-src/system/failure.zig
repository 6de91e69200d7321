//! Errors that cross the C ABI: a code, and a message kept for the calling thread.

const std = @import("std");
const Status = @import("../graph/table.zig").Status;

pub const Error = error{
    InvalidArgument,
    InvalidGraph,
    Disposed,
    OutOfMemory,
    IndexOutOfRange,
    NoDevice,
    DeviceLost,
    WasOutOfMemory,
    SingularMatrix,
};

/// An error with its message, in a form that can be handed to another thread.
pub const Failure = struct {
    code: Error,
    text: [512]u8 = undefined,
    length: usize = 0,

    /// A message that does not fit is cut short.
    pub fn init(code: Error, comptime format: []const u8, arguments: anytype) Failure {
        var failure: Failure = .{ .code = code };
        var writer: std.Io.Writer = .fixed(&failure.text);
        writer.print(format, arguments) catch {};
        failure.length = writer.end;
        return failure;
    }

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
            error.WasOutOfMemory => .was_out_of_memory,
            error.SingularMatrix => .singular_matrix,
        };
    }
};

threadlocal var pending: ?Failure = null;

/// Allocators return their error without a message.
pub const host_exhausted = "the host is out of memory";

/// Use as `return fail(error.NoDevice, "...", .{})`.
pub fn fail(code: Error, comptime format: []const u8, arguments: anytype) Error {
    @branchHint(.cold);
    return Failure.init(code, format, arguments).raise();
}

/// The failure behind an error just caught on this thread.
pub fn take(code: Error) Failure {
    defer pending = null;
    return if (pending != null and pending.?.code == code) pending.? else .init(code, host_exhausted, .{});
}
