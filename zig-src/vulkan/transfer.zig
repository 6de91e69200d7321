//! Copies and fills on the queue. The host's bytes pass through each batch's staging memory.

const Error = @import("../system/failure.zig").Error;
const vk = @import("vk.zig");
const barrier = @import("barrier.zig").barrier;
const Queue = @import("queue.zig").Queue;
const Range = @import("block.zig").Range;
const staging_bytes = @import("queue.zig").staging_bytes;

/// Moving a byte takes about as long as this many operations.
const byte_cost = 16;
/// Up to this many bytes travel inside the command, so the device need not fetch them across the bus.
const most_inline_bytes = 4096;

pub fn copy(queue: *Queue, to: Range, from: Range) Error!void {
    recordCopy(queue, try queue.next(.transfer), to, from);
    try queue.charge(byte_cost * 2 * from.bytes);
}

pub fn fill(queue: *Queue, range: Range, byte: u8) Error!void {
    queue.device.commands.CmdFillBuffer(
        try queue.next(.transfer),
        range.block.buffer,
        range.offset,
        range.bytes,
        @as(u32, byte) * 0x01010101,
    );
    try queue.charge(byte_cost * range.bytes);
}

pub fn upload(queue: *Queue, to: Range, bytes: []const u8) Error!void {
    if (bytes.len > 0 and bytes.len <= most_inline_bytes and (to.offset | bytes.len) % 4 == 0) {
        const buffer = try queue.next(.transfer);
        queue.device.commands.CmdUpdateBuffer(buffer, to.block.buffer, to.offset, bytes.len, bytes.ptr);
        return queue.charge(byte_cost * bytes.len);
    }
    var done: usize = 0;
    while (done < bytes.len) : (done += staging_bytes) {
        const staged = try queue.reserveStaging(@min(staging_bytes, bytes.len - done));
        const buffer = try queue.next(.transfer);
        @memcpy(staged.host(), bytes[done..][0..staged.bytes]);
        try staged.flush(queue.device);
        recordCopy(queue, buffer, to.part(done, staged.bytes), staged);
        try queue.charge(byte_cost * staged.bytes);
    }
}

/// The device copies each piece while the host takes the one before.
pub fn download(queue: *Queue, from: Range, bytes: []u8) Error!void {
    var requested: usize = 0;
    var previous: ?Range = null;
    while (requested < bytes.len or previous != null) {
        const arriving = queue.submitted;
        const current = if (requested < bytes.len)
            try request(queue, from.part(requested, @min(staging_bytes, bytes.len - requested)))
        else
            null;
        if (previous) |staged| {
            try queue.wait(arriving);
            try staged.invalidate(queue.device);
            @memcpy(bytes[requested - staged.bytes .. requested], staged.host());
        }
        if (current) |staged| requested += staged.bytes;
        previous = current;
    }
}

fn request(queue: *Queue, from: Range) Error!Range {
    const staged = try queue.reserveStaging(from.bytes);
    const buffer = try queue.next(.transfer);
    recordCopy(queue, buffer, staged, from);
    barrier(queue.device, buffer, .host);
    try queue.submit(.null);
    return staged;
}

fn recordCopy(queue: *Queue, buffer: vk.CommandBuffer, to: Range, from: Range) void {
    const region: vk.BufferCopy = .{ .srcOffset = from.offset, .dstOffset = to.offset, .size = from.bytes };
    queue.device.commands.CmdCopyBuffer(buffer, from.block.buffer, to.block.buffer, 1, &region);
}
