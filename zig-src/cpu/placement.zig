//! Gets a worker out from behind another of the pool's threads. Linux often wakes a thread on a processor that is busy,
//! above all in a virtual machine, and then leaves it waiting there for milliseconds while another processor is idle.
//! No thread is pinned: its affinity is narrowed only for as long as it takes to move it.

const std = @import("std");
const builtin = @import("builtin");
const sync = @import("../system/sync.zig");
const linux = std.os.linux;

pub const is_supported = builtin.os.tag == .linux;

/// Waking a thread on an idle processor takes less than this.
const grace_nanoseconds = 60_000;
/// On a machine with no idle processor a move gains nothing, so moves must cost little.
const respite_nanoseconds = 2_000_000;

extern "c" fn sched_getcpu() c_int;

/// Where and when a thread last looked for work.
pub const Seat = struct {
    thread: std.atomic.Value(i32) = .init(0),
    processor: std.atomic.Value(c_int) = .init(-1),
    job: std.atomic.Value(u32) = .init(0),
    /// The poster's own: the last job that the thread came to before it was missed, and when it is to be moved.
    missed_after: ?u32 = null,
    deadline: u64 = 0,

    /// By a worker, as it starts.
    pub fn take(seat: *Seat) void {
        if (is_supported) seat.thread.store(linux.gettid(), .monotonic);
    }

    /// By the thread itself.
    pub fn attend(seat: *Seat, job: u32) void {
        if (!is_supported) return;
        seat.processor.store(sched_getcpu(), .monotonic);
        seat.job.store(job, .monotonic);
    }

    /// By the job's poster, whenever it takes one of this thread's tasks.
    pub fn isOverdue(seat: *Seat, job: u32) bool {
        const attended = seat.job.load(.monotonic);
        if (attended == job) return false;
        const now = sync.now();
        if (seat.missed_after != attended) {
            seat.missed_after = attended;
            seat.deadline = @max(seat.deadline, now + grace_nanoseconds);
        }
        if (now < seat.deadline) return false;
        seat.deadline = now + respite_nanoseconds;
        return true;
    }
};

/// The processors that a thread may be moved to.
pub const Move = struct {
    thread: i32,
    allowed: linux.cpu_set_t,
    free: linux.cpu_set_t,

    pub fn of(seat: *const Seat) ?Move {
        const thread = seat.thread.load(.monotonic);
        var allowed: linux.cpu_set_t = @splat(0);
        if (thread == 0 or linux.sched_getaffinity(thread, @sizeOf(linux.cpu_set_t), &allowed) != 0) return null;
        return .{ .thread = thread, .allowed = allowed, .free = allowed };
    }

    /// Rules out the processor of a thread that has come to the job.
    pub fn avoid(move: *Move, other: *const Seat, job: u32) void {
        const word_bits = @bitSizeOf(usize);
        const processor: u32 = @bitCast(other.processor.load(.monotonic));
        if (other.job.load(.monotonic) != job or processor >= move.free.len * word_bits) return;
        move.free[processor / word_bits] &= ~(@as(usize, 1) << @intCast(processor % word_bits));
    }

    /// A thread that is on a free processor stays there. The system refuses if there is none.
    pub fn make(move: *const Move) void {
        for ([_]*const linux.cpu_set_t{ &move.free, &move.allowed }) |set| {
            const thread: usize = @intCast(move.thread);
            if (linux.syscall3(.sched_setaffinity, thread, @sizeOf(linux.cpu_set_t), @intFromPtr(set)) != 0) return;
        }
    }
};

test "a move avoids only threads that have come to the job, and leaves the affinity as it was" {
    if (!is_supported) return error.SkipZigTest;
    var seat: Seat = .{};
    seat.take();
    seat.attend(1);
    var move = Move.of(&seat).?;
    move.avoid(&seat, 2);
    try std.testing.expectEqual(move.allowed, move.free);
    move.avoid(&seat, 1);
    try std.testing.expectEqual(linux.CPU_COUNT(move.allowed) - 1, linux.CPU_COUNT(move.free));
    move.make();
    try std.testing.expectEqual(move.allowed, Move.of(&seat).?.allowed);
    try std.testing.expect(!seat.isOverdue(1));
}
