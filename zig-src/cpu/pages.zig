//! Zeroed memory straight from the operating system.

const std = @import("std");
const builtin = @import("builtin");

const huge_page_bytes = 2 << 20;

/// The first `huge_bytes` are backed by huge pages where the system offers them: they save TLB
/// misses, and spread a packed block evenly over the sets of a physically indexed cache.
pub fn map(bytes: usize, huge_bytes: usize) ?[*]u8 {
    const huge = builtin.os.tag == .linux and huge_bytes >= huge_page_bytes;
    const start = std.heap.PageAllocator.map(bytes, .fromByteUnits(if (huge) huge_page_bytes else 64)) orelse return null;
    if (huge) _ = std.c.madvise(@ptrCast(@alignCast(start)), huge_bytes, std.c.MADV.HUGEPAGE);
    return start;
}

/// The GNU C library keeps what is freed, where it would count as taken.
pub fn trimMalloc() void {
    if (comptime builtin.target.isGnuLibC()) _ = malloc_trim(0);
}

extern "c" fn malloc_trim(keep: usize) c_int;

pub fn unmap(start: [*]u8, bytes: usize) void {
    std.heap.PageAllocator.unmap(@alignCast(start[0..bytes]));
}
