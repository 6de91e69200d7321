//! A sub-allocator over blocks, since drivers allow few allocations and make them slowly.
//!
//! Free spans wait in bins by size, eight to each power of two, and merge with free neighbours,
//! so taking and giving cost constant time whatever the mix of sizes.

const std = @import("std");
const Mutex = @import("../system/sync.zig").Mutex;
const Block = @import("block.zig").Block;
const Range = @import("block.zig").Range;
const allocator = @import("../system/heap.zig").allocator;

pub const Span = struct {
    range: Range,
    free: bool = true,
    below: ?*Span = null,
    above: ?*Span = null,
    in_bin: std.DoublyLinkedList.Node = .{},

    fn isWholeBlock(span: *const Span) bool {
        return span.below == null and span.above == null;
    }
};

const bin_count = 64 * 8;

/// Sizes are at least 8.
fn binOf(bytes: u64) usize {
    const octave = std.math.log2_int(u64, bytes);
    return @as(usize, octave) * 8 + (bytes >> (octave - 3) & 7);
}

/// Safe to call from any thread. Offsets are sums of the sizes asked for, and so share their alignment.
pub const Heap = struct {
    mutex: Mutex = .{},
    bins: [bin_count]std.DoublyLinkedList = @splat(.{}),
    filled_bins: [bin_count / 64]u64 = @splat(0),
    /// Of all its blocks, and of those with nothing in them.
    bytes: std.atomic.Value(u64) = .init(0),
    idle_bytes: std.atomic.Value(u64) = .init(0),

    /// Null when no free span is large enough.
    pub fn take(heap: *Heap, bytes: u64) error{OutOfMemory}!?*Span {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        return try heap.carve(heap.find(bytes) orelse return null, bytes);
    }

    /// Adds a block and takes its first `bytes`. The heap owns the block even if that fails.
    pub fn grow(heap: *Heap, whole: *Span, bytes: u64) error{OutOfMemory}!*Span {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        _ = heap.bytes.fetchAdd(whole.range.bytes, .monotonic);
        heap.file(whole);
        return heap.carve(whole, bytes);
    }

    pub fn give(heap: *Heap, given: *Span) void {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        var span = given;
        if (span.above) |above| if (above.free) {
            heap.unfile(above);
            absorb(span, above);
        };
        if (span.below) |below| if (below.free) {
            heap.unfile(below);
            absorb(below, span);
            span = below;
        };
        heap.file(span);
    }

    /// Removes a block that has nothing in it.
    pub fn popIdle(heap: *Heap) ?*const Block {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        if (heap.idle_bytes.raw == 0) return null;
        var bin: usize = bin_count;
        while (true) {
            bin -= 1;
            var node = heap.bins[bin].first;
            while (node) |current| : (node = current.next) {
                const span: *Span = @fieldParentPtr("in_bin", current);
                if (!span.isWholeBlock()) continue;
                heap.unfile(span);
                _ = heap.bytes.fetchSub(span.range.bytes, .monotonic);
                defer allocator.destroy(span);
                return span.range.block;
            }
        }
    }

    fn find(heap: *Heap, bytes: u64) ?*Span {
        // Only some spans of the size's own bin fit, but an exact fit is the usual case and leaves no sliver.
        const own = binOf(bytes);
        var node = heap.bins[own].first;
        for (0..8) |_| {
            const span: *Span = @fieldParentPtr("in_bin", node orelse break);
            if (span.range.bytes >= bytes) return span;
            node = span.in_bin.next;
        }
        var bin = own + 1;
        while (bin < bin_count) : (bin = (bin / 64 + 1) * 64) {
            const filled = heap.filled_bins[bin / 64] >> @intCast(bin % 64);
            if (filled != 0) return @fieldParentPtr("in_bin", heap.bins[bin + @ctz(filled)].first.?);
        }
        return null;
    }

    fn carve(heap: *Heap, span: *Span, bytes: u64) error{OutOfMemory}!*Span {
        const spare = if (span.range.bytes > bytes) try allocator.create(Span) else null;
        heap.unfile(span);
        if (spare) |rest| {
            rest.* = .{ .range = span.range.part(bytes, span.range.bytes - bytes), .below = span, .above = span.above };
            if (span.above) |above| above.below = rest;
            span.above = rest;
            span.range.bytes = bytes;
            heap.file(rest);
        }
        return span;
    }

    fn absorb(span: *Span, above: *Span) void {
        span.range.bytes += above.range.bytes;
        span.above = above.above;
        if (above.above) |next| next.below = span;
        allocator.destroy(above);
    }

    fn file(heap: *Heap, span: *Span) void {
        const bin = binOf(span.range.bytes);
        span.free = true;
        heap.bins[bin].prepend(&span.in_bin);
        heap.filled_bins[bin / 64] |= @as(u64, 1) << @intCast(bin % 64);
        if (span.isWholeBlock()) _ = heap.idle_bytes.fetchAdd(span.range.bytes, .monotonic);
    }

    fn unfile(heap: *Heap, span: *Span) void {
        const bin = binOf(span.range.bytes);
        span.free = false;
        heap.bins[bin].remove(&span.in_bin);
        if (heap.bins[bin].first == null) heap.filled_bins[bin / 64] &= ~(@as(u64, 1) << @intCast(bin % 64));
        if (span.isWholeBlock()) _ = heap.idle_bytes.fetchSub(span.range.bytes, .monotonic);
    }
};

test "spans never overlap, and merge back into their block" {
    const block: Block = .{ .bytes = 1 << 20 };
    const whole = try allocator.create(Span);
    whole.* = .{ .range = .{ .block = &block, .offset = 0, .bytes = block.bytes } };
    var heap: Heap = .{};
    var held: [64]?*Span = @splat(null);
    held[0] = try heap.grow(whole, 64);
    var generator: std.Random.DefaultPrng = .init(1);
    for (0..5000) |_| {
        const slot = &held[generator.random().uintLessThan(usize, held.len)];
        if (slot.*) |span| heap.give(span);
        slot.* = null;
        const span = try heap.take(64 * (1 + generator.random().uintLessThan(u64, 400))) orelse continue;
        const end = span.range.offset + span.range.bytes;
        try std.testing.expect(span.range.offset % 64 == 0 and end <= block.bytes);
        for (held) |entry| if (entry) |other| {
            try std.testing.expect(end <= other.range.offset or
                other.range.offset + other.range.bytes <= span.range.offset);
        };
        slot.* = span;
    }
    try std.testing.expectEqual(null, heap.popIdle());
    for (held) |entry| if (entry) |span| heap.give(span);
    try std.testing.expectEqual(&block, heap.popIdle());
    try std.testing.expectEqual(0, heap.bytes.raw);
}
