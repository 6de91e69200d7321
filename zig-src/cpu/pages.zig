//! Zeroed memory straight from the operating system.

const std = @import("std");
const builtin = @import("builtin");

const huge_page_bytes = 2 << 20;

/// The first `huge_bytes` are backed by as many huge pages as they fill, where the system offers them: they save TLB
/// misses, and spread a packed block evenly over the sets of a physically indexed cache. One that was only begun would
/// be resident in full.
pub fn map(bytes: usize, huge_bytes: usize) ?[*]u8 {
    const huge = builtin.os.tag == .linux and huge_bytes >= huge_page_bytes;
    const start = std.heap.PageAllocator.map(bytes, .fromByteUnits(if (huge) huge_page_bytes else 64)) orelse
        return null;
    if (huge) {
        const filled = std.mem.alignBackward(usize, huge_bytes, huge_page_bytes);
        _ = std.c.madvise(@ptrCast(@alignCast(start)), filled, std.c.MADV.HUGEPAGE);
        _ = std.c.madvise(@ptrCast(@alignCast(start + filled)), bytes - filled, std.c.MADV.NOHUGEPAGE);
    }
    return start;
}

/// Null, with nothing changed, if the system cannot or if it is so large that huge pages would serve better.
pub fn enlarge(start: [*]u8, bytes: usize, wanted: usize) ?[*]u8 {
    if (builtin.os.tag != .linux or wanted >= huge_page_bytes) return null;
    const moved = std.posix.mremap(@alignCast(start), bytes, wanted, .{ .MAYMOVE = true }, null) catch return null;
    return moved.ptr;
}

/// The GNU C library keeps what is freed, where it would count as taken.
pub fn trimMalloc() void {
    if (comptime builtin.target.isGnuLibC()) _ = malloc_trim(0);
}

extern "c" fn malloc_trim(keep: usize) c_int;

pub fn unmap(start: [*]u8, bytes: usize) void {
    std.heap.PageAllocator.unmap(@alignCast(start[0..bytes]));
}
