//! An ordered queue of jobs with a thread of its own. Each job has a ticket, and tickets finish in order.

const std = @import("std");
const sync = @import("../system/sync.zig");
const failure = @import("../system/failure.zig");

/// Past this many waiting jobs the submitter waits too, so that queued work cannot hoard memory.
const max_waiting = 256;

pub const Entry = struct {
    link: std.DoublyLinkedList.Node = .{},
    /// Also frees the entry.
    perform: *const fn (*Entry) void,
};

pub const Queue = struct {
    mutex: sync.Mutex = .{},
    entries: std.DoublyLinkedList = .{},
    has_thread: bool = false,
    submitted: u64 = 0,
    finished: std.atomic.Value(u64) = .init(0),
    /// The earliest ticket that someone sleeps on.
    awaited: u64 = std.math.maxInt(u64),
    /// Futex words: one changes when an entry arrives, the other when an awaited ticket finishes.
    arrivals: std.atomic.Value(u32) = .init(0),
    departures: std.atomic.Value(u32) = .init(0),

    pub fn start(queue: *Queue) failure.Error!void {
        queue.mutex.lock();
        defer queue.mutex.unlock();
        if (queue.has_thread) return;
        const thread = std.Thread.spawn(.{}, serve, .{queue}) catch |problem|
            return failure.fail(error.OutOfMemory, "cannot start a thread: {t}", .{problem});
        thread.detach();
        queue.has_thread = true;
    }

    /// After `start`. Returns the entry's ticket.
    pub fn push(queue: *Queue, entry: *Entry) u64 {
        queue.mutex.lock();
        const was_empty = queue.entries.first == null;
        queue.entries.append(&entry.link);
        queue.submitted += 1;
        const ticket = queue.submitted;
        _ = queue.arrivals.fetchAdd(1, .release);
        queue.mutex.unlock();
        if (was_empty) sync.wakeAll(&queue.arrivals);
        if (!queue.isFinished(ticket -| max_waiting)) _ = queue.wait(ticket - max_waiting / 2, null);
        return ticket;
    }

    pub fn isFinished(queue: *const Queue, ticket: u64) bool {
        return queue.finished.load(.acquire) >= ticket;
    }

    /// False if the time ran out. A ticket that was never given counts as finished.
    pub fn wait(queue: *Queue, ticket: u64, nanoseconds: ?u64) bool {
        if (queue.isFinished(ticket)) return true;
        const deadline = if (nanoseconds) |limit| sync.now() +| limit else null;
        while (true) {
            queue.mutex.lock();
            const done = ticket > queue.submitted or queue.isFinished(ticket);
            if (!done) queue.awaited = @min(queue.awaited, ticket);
            const seen = queue.departures.load(.acquire);
            queue.mutex.unlock();
            if (done) return true;
            if (deadline) |end| {
                const left = end -| sync.now();
                if (left == 0) return false;
                sync.waitFor(&queue.departures, seen, left);
            } else sync.wait(&queue.departures, seen);
        }
    }

    fn serve(queue: *Queue) void {
        while (true) {
            queue.mutex.lock();
            const link = queue.entries.popFirst();
            const seen = queue.arrivals.load(.acquire);
            queue.mutex.unlock();
            const entry: *Entry = @fieldParentPtr("link", link orelse {
                sync.wait(&queue.arrivals, seen);
                continue;
            });
            entry.perform(entry);
            queue.finishOne();
        }
    }

    fn finishOne(queue: *Queue) void {
        queue.mutex.lock();
        const is_awaited = queue.finished.fetchAdd(1, .release) + 1 >= queue.awaited;
        if (is_awaited) {
            queue.awaited = std.math.maxInt(u64);
            _ = queue.departures.fetchAdd(1, .release);
        }
        queue.mutex.unlock();
        if (is_awaited) sync.wakeAll(&queue.departures);
    }
};
