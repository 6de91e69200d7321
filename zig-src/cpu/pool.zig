//! The thread pool. Each thread is dealt a contiguous range of a job's tasks, so that it meets the
//! same rows in one kernel after another. It works from the front of its own range, then steals from
//! the back of the others. The caller works too, and waits only for tasks that have been claimed: a
//! worker that is asleep or has lost its core delays nothing.

const std = @import("std");
const failure = @import("../system/failure.zig");
const allocator = @import("../system/heap.zig").allocator;
const sync = @import("../system/sync.zig");
const Mode = @import("float_mode.zig").Mode;
const interface = @import("interface.zig");
const pages = @import("pages.zig");
const placement = @import("placement.zig");

pub const max_threads = 1024;
/// Long enough to bridge the gap between two steps of a training loop.
const spin_nanoseconds = 200_000;
/// After this long a spinning thread offers its core to any other that wants it.
const selfish_nanoseconds = 20_000;

/// The most of its share that a waiting thread prefetches: a part of its L2 cache.
const foreseen_bytes = 256 << 10;

const Range = packed struct(u64) { next: u32, end: u32 };

const Member = struct {
    tasks: std.atomic.Value(u64) align(128) = .init(0),
    workspace: [*]u8,
    thread: ?std.Thread = null,
    seat: placement.Seat = .{},

    fn claim(member: *Member, own: bool) ?u32 {
        var seen = member.tasks.load(.monotonic);
        while (true) {
            var range: Range = @bitCast(seen);
            if (range.next == range.end) return null;
            if (own) range.next += 1 else range.end -= 1;
            seen = member.tasks.cmpxchgWeak(seen, @bitCast(range), .acquire, .monotonic) orelse
                return if (own) range.next - 1 else range.end;
        }
    }
};

/// Memory that a later job will read once, from start to end, and so deal out as it does its tasks.
pub const Stream = struct { address: usize = 0, bytes: usize = 0 };

/// A thread that waits for a job fetches the start of its share of the next stream, so that memory stays busy between
/// kernels. A prefetch cannot fault, so the stream may be stale or torn.
const Foresight = struct {
    stream: usize = 0,
    next: usize = 0,
    end: usize = 0,

    fn follow(foresight: *Foresight, stream: Stream, index: usize, threads: usize) void {
        if (stream.address == foresight.stream) return;
        const share = stream.bytes / threads;
        const start = stream.address +% index *% share;
        foresight.* = .{ .stream = stream.address, .next = start, .end = start +| @min(share, foreseen_bytes) };
    }

    fn fetchWhile(foresight: *Foresight, signal: *const Signal, value: u32) void {
        while (foresight.next < foresight.end and signal.word.load(.monotonic) == value) : (foresight.next += 64) {
            @prefetch(@as([*]allowzero const u8, @ptrFromInt(foresight.next)), .{ .locality = 2 });
        }
    }
};

/// A word that threads wait on: spinning at first, then asleep.
const Signal = struct {
    word: std.atomic.Value(u32) align(128) = .init(0),
    sleepers: std.atomic.Value(u32) = .init(0),

    fn waitWhile(signal: *Signal, value: u32) void {
        const start = sync.now();
        while (true) {
            for (0..32) |_| {
                if (signal.word.load(.acquire) != value) return;
                std.atomic.spinLoopHint();
            }
            const waited = sync.now() - start;
            if (waited > spin_nanoseconds) break;
            if (waited > selfish_nanoseconds) std.Thread.yield() catch {};
        }
        _ = signal.sleepers.fetchAdd(1, .seq_cst);
        while (signal.word.load(.seq_cst) == value) sync.wait(&signal.word, value);
        _ = signal.sleepers.fetchSub(1, .monotonic);
    }

    fn advance(signal: *Signal) void {
        _ = signal.word.fetchAdd(1, .seq_cst);
        if (signal.sleepers.load(.seq_cst) != 0) sync.wakeAll(&signal.word);
    }
};

pub const Pool = struct {
    workspace_bytes: usize,
    /// The first is whichever thread calls `run`. The others start with the first job.
    members: []Member = &.{},
    started: bool = false,
    stopping: std.atomic.Value(bool) = .init(false),
    /// Read only by a thread that has claimed a task, which keeps the job from ending.
    task: interface.Task = undefined,
    context: *const anyopaque = undefined,
    /// The caller's, which every task runs in.
    mode: Mode = undefined,
    unfinished: std.atomic.Value(usize) align(128) = .init(0),
    posted: Signal = .{},
    finished: Signal = .{},
    /// Read and written a field at a time, atomically.
    foreseen: Stream align(128) = .{},

    /// Leaves the pool as it was if it fails.
    pub fn resize(pool: *Pool, count: usize) failure.Error!void {
        if (count == pool.members.len) return;
        const members = try allocator.alloc(Member, count);
        errdefer allocator.free(members);
        for (members, 0..) |*member, index| {
            errdefer for (members[0..index]) |made| pages.unmap(made.workspace, pool.workspace_bytes);
            member.* = .{ .workspace = pages.map(pool.workspace_bytes, interface.workspace_huge_bytes) orelse
                return failure.fail(error.OutOfMemory, "no memory for the workspaces of {d} threads", .{count}) };
        }
        pool.deinit();
        pool.members = members;
    }

    pub fn deinit(pool: *Pool) void {
        pool.stopping.store(true, .seq_cst);
        pool.posted.advance();
        for (pool.members) |member| if (member.thread) |thread| thread.join();
        for (pool.members) |member| pages.unmap(member.workspace, pool.workspace_bytes);
        allocator.free(pool.members);
        pool.* = .{ .workspace_bytes = pool.workspace_bytes };
    }

    pub fn run(pool: *Pool, count: usize, task: interface.Task, context: *const anyopaque) void {
        if (!pool.started) pool.start();
        const jobs_finished = pool.finished.word.load(.monotonic);
        pool.task = task;
        pool.context = context;
        pool.mode = .current();
        pool.unfinished.store(count, .monotonic);
        const sharers = @min(count, pool.members.len);
        for (pool.members[0..sharers], 0..) |*member, index| {
            const range: Range = .{
                .next = @intCast(count * index / sharers),
                .end = @intCast(count * (index + 1) / sharers),
            };
            member.tasks.store(@bitCast(range), .release);
        }
        pool.posted.advance();
        if (!pool.drain(0)) pool.finished.waitWhile(jobs_finished);
    }

    pub fn foresee(pool: *Pool, stream: Stream) void {
        if (stream.address == pool.foreseen.address) return;
        @atomicStore(usize, &pool.foreseen.bytes, stream.bytes, .monotonic);
        @atomicStore(usize, &pool.foreseen.address, stream.address, .release);
    }

    fn start(pool: *Pool) void {
        pool.started = true;
        // If the system refuses a thread, the others steal its share.
        for (pool.members[1..], 1..) |*member, index| {
            member.thread = std.Thread.spawn(.{ .stack_size = 1 << 20 }, serve, .{ pool, index }) catch null;
        }
    }

    fn serve(pool: *Pool, index: usize) void {
        var foresight: Foresight = .{};
        pool.members[index].seat.take();
        while (true) {
            const jobs_posted = pool.posted.word.load(.seq_cst);
            if (pool.stopping.load(.seq_cst)) return;
            pool.members[index].seat.attend(jobs_posted);
            // Read first: once this job is done, the caller looks beyond the stream that is about to be used.
            const address = @atomicLoad(usize, &pool.foreseen.address, .acquire);
            const bytes = @atomicLoad(usize, &pool.foreseen.bytes, .monotonic);
            if (pool.drain(index)) pool.finished.advance();
            foresight.follow(.{ .address = address, .bytes = bytes }, index, pool.members.len);
            foresight.fetchWhile(&pool.posted, jobs_posted);
            pool.posted.waitWhile(jobs_posted);
        }
    }

    /// For a worker whose task the caller has had to take.
    fn summon(pool: *Pool, worker: *Member) void {
        const job = pool.posted.word.load(.monotonic);
        if (!worker.seat.isOverdue(job)) return;
        var move = placement.Move.of(&worker.seat) orelse return;
        pool.members[0].seat.attend(job);
        for (pool.members) |*member| if (member != worker) move.avoid(&member.seat, job);
        move.make();
    }

    /// Runs tasks until none is left to claim. True if that finished the job.
    fn drain(pool: *Pool, index: usize) bool {
        const workspace = pool.members[index].workspace;
        var done: usize = 0;
        for (0..pool.members.len) |distance| {
            const member = &pool.members[(index + distance) % pool.members.len];
            while (member.claim(distance == 0)) |task| : (done += 1) {
                if (done == 0 and index > 0) pool.mode.enter();
                if (placement.is_supported and index == 0 and distance > 0) pool.summon(member);
                pool.task(pool.context, task, workspace);
            }
        }
        return done > 0 and pool.unfinished.fetchSub(done, .acq_rel) == done;
    }
};

test "every task of every job runs exactly once" {
    const Counts = [37]std.atomic.Value(u32);
    const tally = struct {
        fn task(context: *const anyopaque, index: usize, _: *anyopaque) callconv(.c) void {
            const counts: *Counts = @ptrCast(@alignCast(@constCast(context)));
            _ = counts[index].fetchAdd(1, .monotonic);
        }
    };
    var pool: Pool = .{ .workspace_bytes = interface.workspace_huge_bytes };
    defer pool.deinit();
    for ([_]usize{ 1, 2, 5 }) |threads| {
        try pool.resize(threads);
        for (0..2000) |job| {
            var counts: Counts = @splat(.init(0));
            const count = 1 + job % counts.len;
            pool.run(count, tally.task, &counts);
            for (counts, 0..) |runs, index| try std.testing.expectEqual(@intFromBool(index < count), runs.raw);
        }
    }
}
