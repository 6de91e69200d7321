//! Locks, futexes and the clock, without an `Io` to pass around.

const std = @import("std");

/// Only its stateless calls are used, which are safe from any thread.
fn io() std.Io {
    return std.Io.Threaded.global_single_threaded.io();
}

pub const Mutex = struct {
    inner: std.Io.Mutex = .init,

    pub fn lock(mutex: *Mutex) void {
        std.Io.Threaded.mutexLockUncancelable(&mutex.inner);
    }

    pub fn tryLock(mutex: *Mutex) bool {
        return mutex.inner.tryLock();
    }

    pub fn unlock(mutex: *Mutex) void {
        std.Io.Threaded.mutexUnlock(&mutex.inner);
    }
};

/// Sleeps while `word` holds `expected`. It may return early, so call it in a loop.
pub fn wait(word: *const std.atomic.Value(u32), expected: u32) void {
    io().futexWaitUncancelable(u32, &word.raw, expected);
}

pub fn waitFor(word: *const std.atomic.Value(u32), expected: u32, nanoseconds: u64) void {
    const timeout: std.Io.Timeout = .{ .duration = .{ .raw = .fromNanoseconds(nanoseconds), .clock = .awake } };
    io().futexWaitTimeout(u32, &word.raw, expected, timeout) catch {};
}

pub fn wakeAll(word: *const std.atomic.Value(u32)) void {
    io().futexWake(u32, &word.raw, std.math.maxInt(i32));
}

/// Nanoseconds on a monotonic clock.
pub fn now() u64 {
    return @intCast(std.Io.Clock.awake.now(io()).nanoseconds);
}
