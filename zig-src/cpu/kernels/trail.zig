//! Prefetches a tensor that a kernel goes through in order. The processor's own prefetcher works only while the kernel
//! reads, so memory would lie idle whenever the kernel computes on what it has, or turns to another tensor.

const simd = @import("simd.zig");

/// Tensors with fewer elements are likely to be in a near cache.
pub const min_elements = 128 << 10;

pub const Trail = extern struct {
    /// The next line to fetch, and how far fetching is due.
    next: usize = 0,
    due: usize = 0,
    /// Bytes for each call of `advance`.
    pace: usize = 0,
    is_written: bool = false,

    pub inline fn from(address: usize, pace: usize, is_written: bool) Trail {
        return .{ .next = address, .due = address, .pace = pace, .is_written = is_written };
    }

    pub inline fn advance(trail: *Trail) void {
        const due = trail.due + trail.pace;
        var next = trail.next;
        if (trail.is_written) {
            while (next < due) : (next += 64) {
                simd.prefetchToWrite(next);
                simd.keepLoop();
            }
        } else while (next < due) : (next += 64) {
            simd.prefetch(next);
            simd.keepLoop();
        }
        trail.next, trail.due = .{ next, due };
    }
};
