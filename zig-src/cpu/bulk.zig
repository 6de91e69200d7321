//! Large copies between the host's memory and tensors, shared among the threads. One core cannot draw all that memory
//! gives, and each thread takes the faults of the fresh pages that it touches.

const std = @import("std");
const Pool = @import("pool.zig").Pool;

/// Of the source. A piece takes a few microseconds, and so does waking a thread.
const piece_bytes = 128 << 10;
pub const least_shared_bytes = 4 * piece_bytes;

// Unlike `@memcpy`, this is the C library's tuned routine.
extern "c" fn memcpy(to: *anyopaque, from: *const anyopaque, bytes: usize) *anyopaque;

/// Copies bytes, or rounds doubles to f32. Without a pool the caller does it all.
pub fn copy(pool: ?*Pool, comptime To: type, comptime From: type, to: [*]To, from: []const From) void {
    const Copy = struct {
        to: [*]To,
        from: []const From,

        const piece = piece_bytes / @sizeOf(From);

        fn convert(target: [*]To, source: []const From) void {
            if (To == From) {
                _ = memcpy(target, source.ptr, source.len * @sizeOf(From));
                return;
            }
            const lanes = 8;
            var i: usize = 0;
            while (i + lanes <= source.len) : (i += lanes) {
                const wide: @Vector(lanes, From) = source[i..][0..lanes].*;
                target[i..][0..lanes].* = @as(@Vector(lanes, To), @floatCast(wide));
            }
            for (target + i, source[i..]) |*narrow, wide| narrow.* = @floatCast(wide);
        }

        fn task(context: *const anyopaque, index: usize, _: *anyopaque) callconv(.c) void {
            const whole: *const @This() = @ptrCast(@alignCast(context));
            const rest = whole.from[index * piece ..];
            convert(whole.to + index * piece, rest[0..@min(piece, rest.len)]);
        }
    };
    const is_shared = pool != null and pool.?.members.len > 1 and from.len * @sizeOf(From) >= least_shared_bytes;
    if (!is_shared) return Copy.convert(to, from);
    pool.?.run((from.len + Copy.piece - 1) / Copy.piece, Copy.task, &Copy{ .to = to, .from = from });
}
