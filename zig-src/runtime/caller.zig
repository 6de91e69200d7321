//! What belongs to a calling thread: its contexts, and the text of its last answer or error.
//! All of it is freed when the thread ends, however its JavaScript did.

const std = @import("std");
const devices = @import("device.zig");
const failure = @import("../system/failure.zig");
const process = @import("../system/process.zig");
const sync = @import("../system/sync.zig");
const Context = @import("context.zig").Context;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

pub const Caller = struct {
    contexts: std.ArrayList(*Context) = .empty,
    text: std.Io.Writer.Allocating,

    pub fn openContext(caller: *Caller) Error!u32 {
        try caller.contexts.ensureUnusedCapacity(allocator, 1);
        const opened = try allocator.create(Context);
        opened.* = .{};
        caller.contexts.appendAssumeCapacity(opened);
        return @intCast(caller.contexts.items.len - 1);
    }

    pub fn context(caller: *Caller, id: u32) Error!*Context {
        if (id < caller.contexts.items.len) return caller.contexts.items[id];
        return failure.fail(error.InvalidArgument, "this thread has no context {d}", .{id});
    }

    pub fn newText(caller: *Caller) *std.Io.Writer {
        caller.text.clearRetainingCapacity();
        return &caller.text.writer;
    }
};

threadlocal var this_thread: ?*Caller = null;
var setup: sync.Mutex = .{};
var thread_exit: ?process.ThreadExit = null;

pub fn current() Error!*Caller {
    if (this_thread) |caller| return caller;
    setup.lock();
    defer setup.unlock();
    if (thread_exit == null) {
        process.pinLibrary();
        thread_exit = try .init(destroy);
    }
    const caller = try allocator.create(Caller);
    errdefer allocator.destroy(caller);
    // Room for any message, so that running out of memory can be reported.
    caller.* = .{ .text = try .initCapacity(allocator, @sizeOf(failure.Failure)) };
    thread_exit.?.arm(caller);
    process.firstAtExit(exit, caller);
    this_thread = caller;
    return caller;
}

/// Deno calls no JavaScript hook after an uncaught error, and Workers go on until the process is gone.
fn exit(argument: *anyopaque) callconv(.c) void {
    const caller: *Caller = @ptrCast(@alignCast(argument));
    for (caller.contexts.items) |context| context.closeLanes(1);
    devices.forgetUnopened();
    devices.fence();
}

fn destroy(argument: *anyopaque) void {
    const caller: *Caller = @ptrCast(@alignCast(argument));
    for (caller.contexts.items) |context| {
        context.deinit();
        allocator.destroy(context);
    }
    caller.contexts.deinit(allocator);
    caller.text.deinit();
    allocator.destroy(caller);
}
