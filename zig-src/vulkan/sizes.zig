//! Arithmetic on the sizes of launches.

const std = @import("std");

pub fn divCeil(count: u32, by: u32) u32 {
    return @intCast((@as(u64, count) + by - 1) / by);
}

pub fn ceilPowerOfTwo(count: u32) u32 {
    return std.math.ceilPowerOfTwoAssert(u32, @max(count, 1));
}

/// The cost of taking `count` elements from memory or through a program.
pub fn elementCost(count: u64) u64 {
    return count * 128;
}
