//! What it takes for a library with threads to live inside someone else's process.

const std = @import("std");
const builtin = @import("builtin");
const imports = @import("imports.zig");
const os = builtin.os.tag;
const is_windows = os == .windows;

/// Keeps this library loaded for good. Deno unloads it at exit, under the feet of its threads.
pub fn pinLibrary() void {
    if (is_windows) {
        const pin_by_address = 0x1 | 0x4;
        var module: ?*anyopaque = null;
        _ = GetModuleHandleExW(pin_by_address, &pinLibrary, &module);
    } else {
        var found: extern struct { file: [*:0]const u8, rest: [3]usize } = undefined;
        if (dladdr(&pinLibrary, &found) != 0) _ = std.c.dlopen(found.file, .{ .LAZY = true, .NODELETE = true });
    }
}

/// Calls a function when a thread ends, as a terminated Worker's does. Process exit calls nothing.
pub const ThreadExit = struct {
    key: if (is_windows) u32 else std.c.pthread_key_t,

    pub fn init(comptime function: fn (*anyopaque) void) error{OutOfMemory}!ThreadExit {
        const callback = struct {
            fn call(argument: *anyopaque) callconv(.c) void {
                // Windows calls it at exit too, once it has killed the other threads with whatever locks they held.
                if (is_windows and RtlDllShutdownInProgress() != 0) return;
                function(argument);
            }
        }.call;
        var hook: ThreadExit = undefined;
        if (is_windows) {
            hook.key = FlsAlloc(callback);
            if (hook.key == std.math.maxInt(u32)) return error.OutOfMemory;
        } else if (std.c.pthread_key_create(&hook.key, callback) != .SUCCESS) return error.OutOfMemory;
        return hook;
    }

    /// Sets what the callback is given when the calling thread ends.
    pub fn arm(hook: ThreadExit, argument: *anyopaque) void {
        _ = if (is_windows) FlsSetValue(hook.key, argument) else std.c.pthread_setspecific(hook.key, argument);
    }
};

/// Runs at exit, before the handlers and C++ destructors registered so far, but after later ones.
/// Windows ends the other threads before it calls any, so there is nothing to do there.
pub fn beforeExit(callback: *const fn () callconv(.c) void) void {
    if (!is_windows) _ = atexit(callback);
}

/// Runs at exit before all such handlers, as a thread-local's destructor does. Only the main thread can ask for it.
pub fn firstAtExit(callback: *const fn (*anyopaque) callconv(.c) void, argument: *anyopaque) void {
    switch (os) {
        .linux => if ((comptime builtin.target.isGnuLibC()) and std.os.linux.gettid() == std.os.linux.getpid()) {
            is_first_at_exit = __cxa_thread_atexit_impl(callback, argument, &firstAtExit) == 0;
        },
        .macos => if (pthread_main_np() != 0) _tlv_atexit(callback, argument),
        else => {},
    }
}

threadlocal var is_first_at_exit = false;

/// What `firstAtExit` does for the main thread, for any other on Linux: the executable's calls of `exit` come here
/// first. It does nothing if the thread that exits has its own `firstAtExit`. Not for two threads at once.
pub fn interceptExit(comptime callback: fn () callconv(.c) void) void {
    if (os != .linux or is_first_at_exit) return;
    const interception = struct {
        var original: ?*const fn (c_int) callconv(.c) noreturn = null;

        fn exit(status: c_int) callconv(.c) noreturn {
            if (!is_first_at_exit) callback();
            original.?(status);
        }
    };
    if (interception.original != null) return;
    // The executable's own address for it may lead back through the table.
    const next_library: *anyopaque = @ptrFromInt(std.math.maxInt(usize));
    interception.original = @ptrCast(@alignCast(std.c.dlsym(next_library, "exit") orelse return));
    imports.redirect("exit", &interception.exit);
}

extern "c" fn __cxa_thread_atexit_impl(
    callback: *const fn (*anyopaque) callconv(.c) void,
    argument: *anyopaque,
    in_library: *const anyopaque,
) c_int;
extern "c" fn _tlv_atexit(callback: *const fn (*anyopaque) callconv(.c) void, argument: *anyopaque) void;
extern "c" fn pthread_main_np() c_int;
extern "c" fn atexit(callback: *const fn () callconv(.c) void) c_int;
extern "c" fn dladdr(address: *const anyopaque, info: *anyopaque) c_int;
extern "kernel32" fn GetModuleHandleExW(
    flags: u32,
    address: *const anyopaque,
    module: *?*anyopaque,
) callconv(.winapi) c_int;
extern "ntdll" fn RtlDllShutdownInProgress() callconv(.winapi) u8;
extern "kernel32" fn FlsAlloc(callback: *const fn (*anyopaque) callconv(.c) void) callconv(.winapi) u32;
extern "kernel32" fn FlsSetValue(index: u32, value: *anyopaque) callconv(.winapi) c_int;

test {
    if (os == .linux) _ = imports;
}
